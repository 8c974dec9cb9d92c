//! Loads, stores, atomics, fences and asynchronous copies.

use super::operands::{Decoded, Decoding, Problem};
use crate::ptx::program::{Access, AtomicUpdate, MemoryOp, Op, Semantics, Space};
use crate::ptx::syntax::Operand;

impl<'a> Decoding<'_, 'a> {
    pub(super) fn load_or_store(&mut self) -> Decoded {
        let len = self.take_any(&["v2", "v4"]).map_or(1, |v| if v == "v2" { 2 } else { 4 });
        self.take_cache_hints();
        let [first, second] = self.exactly()?;
        let access = self.access(if self.name == "ld" { second } else { first })?;
        if access.element.size() * len > 16 {
            return Err(Problem::Unsupported);
        }
        let op = match self.name {
            "ld" => MemoryOp::Load(access, self.outputs(first, len)?),
            _ => MemoryOp::Store(access, self.inputs(second, len)?),
        };
        self.emit_memory(op)
    }

    pub(super) fn atomic(&mut self) -> Decoded {
        let (result, operands) = match (self.name, self.operands) {
            ("atom", [result, operands @ ..]) => (Some(self.output(result)?), operands),
            (_, operands) => (None, operands),
        };
        let [address, operand] = operands else { return Err(Problem::Operands) };
        let update = match self.take_any(&["add", "max", "exch"]) {
            Some("add") => AtomicUpdate::Add,
            Some("max") => AtomicUpdate::Max,
            Some("exch") if result.is_some() => AtomicUpdate::Exchange,
            _ => return Err(Problem::Unsupported),
        };
        let mut access = self.access(address)?;
        access.semantics.strong = true;
        // A sum of floats would depend on timing, which no run here could show.
        if access.element.is_float() {
            return Err(Problem::Unsupported);
        }
        let operand = self.input(operand)?;
        self.emit_memory(MemoryOp::Atomic { access, update, result, operand })
    }

    pub(super) fn fence(&mut self) -> Decoded {
        self.take_any(&["sc", "acq_rel"]);
        match self.take_any(&["cta", "gl", "gpu", "sys"]).ok_or(Problem::Unsupported)? {
            "cta" => Ok(()),
            _ => self.emit_memory(MemoryOp::Fence),
        }
    }

    pub(super) fn copy_async(&mut self) -> Decoded {
        self.require(&["async"])?;
        let step = self.take_any(&["ca", "cg", "commit_group", "wait_group", "wait_all"]);
        match (step.ok_or(Problem::Unsupported)?, self.operands) {
            ("commit_group", []) => self.emit_memory(MemoryOp::CommitCopies),
            ("wait_group", &[Operand::Bits(n)]) => self.emit_memory(MemoryOp::AwaitCopies(n)),
            ("wait_all", []) => {
                self.emit_memory(MemoryOp::CommitCopies)?;
                self.emit_memory(MemoryOp::AwaitCopies(0))
            }
            ("ca", [target, source, Operand::Bits(size @ (4 | 8 | 16)), rest @ ..])
            | ("cg", [target, source, Operand::Bits(size @ 16), rest @ ..]) => {
                self.require_shared()?;
                self.require(&["global"])?;
                self.take_cache_hints();
                let source_size = match rest {
                    [] => self.constant(*size),
                    [given] => self.input(given)?,
                    _ => return Err(Problem::Operands),
                };
                let (target, source) = (self.address(target)?, self.address(source)?);
                let size = *size as usize;
                self.emit_memory(MemoryOp::CopyAsync { target, source, size, source_size })
            }
            _ => Err(Problem::Operands),
        }
    }

    pub(super) fn require_shared(&mut self) -> Decoded {
        if self.take_space() == Space::Shared { Ok(()) } else { Err(Problem::Unsupported) }
    }

    fn take_space(&mut self) -> Space {
        match self.take_any(&["global", "shared", "shared::cta", "local", "param", "const"]) {
            Some("global") => Space::Global,
            Some("shared" | "shared::cta") => Space::Shared,
            _ => Space::Generic,
        }
    }

    fn take_cache_hints(&mut self) {
        let hint = |modifier: &str| {
            let operator = ["ca", "cg", "cs", "lu", "cv", "wb", "wt"].contains(&modifier);
            (operator || modifier.starts_with("L1::") || modifier.starts_with("L2::")).then_some(())
        };
        while self.take_with(hint).is_some() {}
    }

    fn access(&mut self, address: &'a Operand<'a>) -> Decoded<Access> {
        let order = self.take_any(&["volatile", "relaxed", "acquire", "release", "acq_rel"]);
        self.take_any(&["gpu", "sys"]);
        let semantics = Semantics {
            strong: order.is_some(),
            acquire: matches!(order, Some("acquire" | "acq_rel")),
            release: matches!(order, Some("release" | "acq_rel")),
            read_only: self.take("nc"),
        };
        let (space, element) = (self.take_space(), self.take_type()?);
        Ok(Access { space, address: self.address(address)?, element, semantics })
    }

    fn emit_memory(&mut self, op: MemoryOp) -> Decoded {
        self.emit(Op::Memory(Box::new(op)))
    }
}
