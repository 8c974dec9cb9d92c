//! Loads, stores and atomics: between registers and the right kind of memory.

use std::cmp::max_by_key;

use super::Machine;
use super::warp::Warp;
use crate::ptx::check::{Checked, Payload, Request, Violation, read_words, write_words};
use crate::ptx::lanes::{LANES, Mask, Register, Value, each, select};
use crate::ptx::program::{
    Access, Address, AtomicUpdate, Instruction, LOCAL_WINDOW, MemoryOp, PARAM_WINDOW,
    SHARED_WINDOW, Semantics, Space, TABLE_WINDOW, WINDOWS,
};
use crate::ptx::types::Type;
use crate::ptx::{FaultKind, Traffic};

/// Where an address leads.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Global,
    Shared,
    Local,
    Params,
    Tables,
}

impl Warp {
    pub(super) fn memory(
        &mut self,
        machine: &mut Machine<'_>,
        op: &MemoryOp,
        at: usize,
        lanes: Mask,
    ) -> Checked {
        let instruction = &machine.program.instructions[at];
        let (access, len) = match *op {
            MemoryOp::Load(access, ref registers) | MemoryOp::Store(access, ref registers) => {
                (access, registers.len())
            }
            MemoryOp::Atomic { access, .. } => (access, 1),
            MemoryOp::Fence => {
                let fence = machine.clock.event(self.index, lanes);
                machine.clock.acquire_fence(fence);
                machine.clock.release_fence(fence);
                return Ok(());
            }
            MemoryOp::CopyAsync { target, source, size, source_size } => {
                let (targets, sources) = (self.addresses(target), self.addresses(source));
                let target = self.request(instruction, &targets, lanes, size);
                let source_sizes = self.registers.get(source_size);
                return self.copy_async(machine, at, &target, &sources, &source_sizes);
            }
            MemoryOp::CommitCopies => {
                self.copies.commit(lanes);
                return Ok(());
            }
            MemoryOp::AwaitCopies(latest) => {
                self.await_copies(machine, lanes, latest);
                return Ok(());
            }
        };
        let Access { space, address, element, semantics } = access;
        let addresses = self.addresses(address);
        let size = element.size() * len;
        let request = Request { semantics, ..self.request(instruction, &addresses, lanes, size) };
        request.check_alignment()?;
        if semantics.release {
            machine.clock.release_fence(machine.clock.event(self.index, lanes));
        }
        let mut left = lanes;
        while left != 0 {
            let (place, lanes) = next_place(space, &addresses, left);
            self.access(machine, op, at, place, &Request { lanes, ..request })?;
            left &= !lanes;
        }
        if semantics.acquire {
            machine.clock.acquire_fence(machine.clock.event(self.index, lanes));
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn addresses(&self, Address { base, offset }: Address) -> [u64; LANES] {
        let valid = if base.wide { u64::MAX } else { u32::MAX.into() };
        let mut addresses = self.registers.get::<u64>(base);
        addresses.iter_mut().for_each(|address| *address = address.wrapping_add(offset) & valid);
        addresses
    }

    pub(super) fn request<'a>(
        &self,
        instruction: &Instruction,
        addresses: &'a [u64; LANES],
        lanes: Mask,
        size: usize,
    ) -> Request<'a> {
        let semantics = Semantics::default();
        Request { addresses, lanes, size, semantics, warp: self.index, line: instruction.line }
    }

    /// Executes a load, store or atomic for lanes that all address one place.
    fn access(
        &mut self,
        machine: &mut Machine<'_>,
        op: &MemoryOp,
        at: usize,
        place: Place,
        request: &Request<'_>,
    ) -> Checked {
        let mut payload = [[0; 4]; LANES];
        let mut traffic = Traffic::default();
        match *op {
            MemoryOp::Load(access, ref registers) => {
                self.load(machine, place, request, &mut traffic, &mut payload)?;
                self.unpack(&payload, access.element, registers, request.lanes);
            }
            MemoryOp::Store(access, ref registers) => {
                self.pack(&mut payload, access.element, registers);
                self.store(machine, place, request, &mut traffic, &payload)?;
            }
            MemoryOp::Atomic { access, update, result, operand } => {
                let operands = self.registers.get::<u64>(operand);
                let mut updated = payload;
                for lane in each(request.lanes) {
                    let one = Request { lanes: 1 << lane, ..*request };
                    self.load(machine, place, &one, &mut Traffic::default(), &mut payload)?;
                    let old = u64::from_words(payload[lane][0], payload[lane][1]);
                    let new = match update {
                        AtomicUpdate::Add => old.wrapping_add(operands[lane]),
                        AtomicUpdate::Max => {
                            max_by_key(old, operands[lane], |bits| access.element.sort_key(*bits))
                        }
                        AtomicUpdate::Exchange => operands[lane],
                    };
                    updated[lane] = [new as u32, (new >> 32) as u32, 0, 0];
                    self.store(machine, place, &one, &mut traffic, &updated)?;
                }
                self.unpack(&payload, access.element, result.as_slice(), request.lanes);
            }
            _ => unreachable!("other instructions have no access"),
        }
        machine.traffic[at] += traffic;
        Ok(())
    }

    fn load(
        &mut self,
        machine: &mut Machine<'_>,
        place: Place,
        request: &Request<'_>,
        traffic: &mut Traffic,
        payload: &mut Payload,
    ) -> Checked {
        let Machine { clock, global, shared, params, program, .. } = machine;
        let (bytes, len, stride) = match place {
            Place::Shared => return shared.load(request, true, clock, traffic, payload),
            Place::Global => {
                traffic.loads += request.sectors();
                global.load(request, clock, payload)?;
                for lane in strong_lanes(request) {
                    clock.strong_read(request.addresses[lane], request.thread(lane));
                }
                return Ok(());
            }
            Place::Local => (&*self.local, program.local, program.local),
            Place::Params => (*params, params.len(), 0),
            Place::Tables => (&*program.tables, program.tables.len(), 0),
        };
        let mut last = (usize::MAX, [0; 4]);
        for lane in each(request.lanes) {
            let offset = lane * stride + offset_within(len, request, lane)?;
            if offset != last.0 {
                last = (offset, read_words(bytes, offset, request.size));
            }
            payload[lane] = last.1;
        }
        Ok(())
    }

    fn store(
        &mut self,
        machine: &mut Machine<'_>,
        place: Place,
        request: &Request<'_>,
        traffic: &mut Traffic,
        payload: &Payload,
    ) -> Checked {
        let Machine { clock, global, shared, program, .. } = machine;
        match place {
            Place::Shared => shared.store(request, false, clock, traffic, payload)?,
            Place::Global => {
                traffic.stores += request.sectors();
                global.store(request, clock, payload)?;
                for lane in strong_lanes(request) {
                    clock.strong_write(request.addresses[lane], request.thread(lane));
                }
            }
            Place::Local => {
                for lane in each(request.lanes) {
                    let offset =
                        lane * program.local + offset_within(program.local, request, lane)?;
                    write_words(&mut self.local, offset, request.size, payload[lane]);
                }
            }
            Place::Params | Place::Tables => return Err(read_only(request)),
        }
        Ok(())
    }

    fn unpack(&mut self, payload: &Payload, element: Type, registers: &[Register], lanes: Mask) {
        for (index, &register) in registers.iter().enumerate() {
            let (word, shift) = position(element, index);
            if element.bits == 64 {
                let value = |of: [u32; 4]| u64::from_words(of[word], of[(word + 1) % 4]);
                self.registers.set(register, lanes, |lane| value(payload[lane]));
            } else if element.bits == 32 && !register.wide {
                self.registers.set(register, lanes, |lane| payload[lane][word]);
            } else {
                let value = |of: [u32; 4]| element.extend((of[word] >> shift).into());
                self.registers.set(register, lanes, |lane| value(payload[lane]));
            }
        }
    }

    fn pack(&self, payload: &mut Payload, element: Type, registers: &[Register]) {
        for (index, &register) in registers.iter().enumerate() {
            let (word, shift) = position(element, index);
            for (words, value) in payload.iter_mut().zip(self.registers.get::<u64>(register)) {
                words[word] |= ((value & element.mask()) as u32) << shift;
                if element.bits == 64 {
                    words[(word + 1) % 4] = (value >> 32) as u32;
                }
            }
        }
    }
}

/// The word of a vector in which an element starts, and the bit.
#[inline(always)]
fn position(element: Type, index: usize) -> (usize, usize) {
    let bit = index * element.bits as usize;
    (bit / 32 % 4, bit % 32)
}

/// The place that the first of `lanes` addresses, and all the lanes that address it.
fn next_place(space: Space, addresses: &[u64; LANES], lanes: Mask) -> (Place, Mask) {
    if space == Space::Shared {
        return (Place::Shared, lanes);
    }
    let first = addresses[lanes.trailing_zeros() as usize];
    let (any, all) = addresses.iter().fold((0, u64::MAX), |(any, all), at| (any | at, all & at));
    let place = |address: u64| match (space, address >> 32 << 32) {
        (Space::Generic, SHARED_WINDOW) => Place::Shared,
        (Space::Generic, LOCAL_WINDOW) => Place::Local,
        (Space::Generic, PARAM_WINDOW) => Place::Params,
        (_, TABLE_WINDOW) => Place::Tables,
        _ => Place::Global,
    };
    if any < WINDOWS || any >> 32 == all >> 32 {
        return (place(first), lanes);
    }
    (place(first), select(lanes, |lane| place(addresses[lane]) == place(first)))
}

fn strong_lanes(request: &Request<'_>) -> impl Iterator<Item = usize> {
    each(if request.semantics.strong { request.lanes } else { 0 })
}

/// A lane's offset in a window that holds `len` bytes.
fn offset_within(len: usize, request: &Request<'_>, lane: usize) -> Checked<usize> {
    let offset = request.addresses[lane] as u32 as usize;
    if offset + request.size <= len {
        return Ok(offset);
    }
    let detail = format!("offset {offset} in {len} bytes of local, parameter or constant memory");
    Err(request.violation(lane, FaultKind::OutOfBounds, detail))
}

fn read_only(request: &Request<'_>) -> Box<Violation> {
    let detail = "a kernel's parameters and a module's variables are read-only here".into();
    request.violation(request.lanes.trailing_zeros() as usize, FaultKind::OutOfBounds, detail)
}
