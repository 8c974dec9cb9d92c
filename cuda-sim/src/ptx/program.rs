//! A kernel as the interpreter runs it: every operand a register, every call inlined.

use std::fmt;

use super::lanes::{Compute, Register};
use super::types::Type;

/// Generic addresses from here on are not in device memory. Each window is 4 GiB.
pub(super) const WINDOWS: u64 = 1 << 62;
pub(super) const SHARED_WINDOW: u64 = WINDOWS;
pub(super) const LOCAL_WINDOW: u64 = WINDOWS + (1 << 32);
pub(super) const PARAM_WINDOW: u64 = WINDOWS + (2 << 32);
pub(super) const TABLE_WINDOW: u64 = WINDOWS + (3 << 32);

#[derive(Default)]
pub(super) struct Program {
    pub instructions: Vec<Instruction>,
    /// The rows of registers that a warp needs.
    pub rows: u32,
    /// Registers that hold a value before the first instruction, and are never written.
    pub presets: Vec<(Register, Preset)>,
    /// Where dynamic shared memory starts.
    pub dynamic_shared: usize,
    /// The bytes of local memory that a thread needs.
    pub local: usize,
    /// The module's initialized variables, which kernels may only read.
    pub tables: Vec<u8>,
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} instructions", self.instructions.len())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Preset {
    Constant(u64),
    DynamicShared,
    Lane,
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
}

pub(super) struct Instruction {
    pub op: Op,
    pub guard: Option<Predicate>,
    /// Of a warp's diverged lanes, those at the lowest rank run first.
    pub rank: u32,
    pub line: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Predicate {
    pub register: Register,
    pub negated: bool,
}

pub(super) enum Op {
    Compute(Compute),
    Memory(Box<MemoryOp>),
    /// Waits until the lanes that the register names have all arrived.
    Warp(Register, Box<WarpOp>),
    Barrier,
    Branch(usize),
    /// Branches to the target that the register indexes.
    Switch(Register, Box<[usize]>),
    Exit,
    Trap,
}

pub(super) enum MemoryOp {
    Load(Access, Vec<Register>),
    Store(Access, Vec<Register>),
    /// `result` receives the old value.
    Atomic {
        access: Access,
        update: AtomicUpdate,
        result: Option<Register>,
        operand: Register,
    },
    /// Orders accesses for the whole device.
    Fence,
    /// Copies `size` bytes, of which `source_size` come from global memory and the rest are zero.
    CopyAsync {
        target: Address,
        source: Address,
        size: usize,
        source_size: Register,
    },
    CommitCopies,
    /// Waits for all but this many of the latest groups.
    AwaitCopies(u64),
}

#[derive(Clone, Copy)]
pub(super) enum AtomicUpdate {
    Add,
    Max,
    Exchange,
}

pub(super) enum WarpOp {
    Sync,
    Shuffle(Shuffle),
    LoadMatrices(Matrices),
    StoreMatrices(Matrices),
    MultiplyMatrices(Compute),
}

/// Matrices of 8 by 8 halves in shared memory. Eight lanes a matrix give the addresses of its rows.
pub(super) struct Matrices {
    pub rows: Address,
    pub fragments: Vec<Register>,
    pub transposed: bool,
}

pub(super) struct Shuffle {
    pub mode: ShuffleMode,
    pub result: Register,
    pub in_range: Option<Register>,
    pub value: Register,
    pub lane: Register,
    pub bounds: Register,
}

#[derive(Clone, Copy)]
pub(super) enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy)]
pub(super) struct Address {
    pub base: Register,
    pub offset: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Space {
    Global,
    Shared,
    /// Also `.local`, `.param` and `.const`, whose addresses are kept in generic form.
    Generic,
}

#[derive(Clone, Copy)]
pub(super) struct Access {
    pub space: Space,
    pub address: Address,
    pub element: Type,
    pub semantics: Semantics,
}

/// An access's place in the memory model.
#[derive(Clone, Copy, Default)]
pub(super) struct Semantics {
    /// Volatile or atomic: two such accesses do not race.
    pub strong: bool,
    pub acquire: bool,
    pub release: bool,
    /// Through the read-only cache, which does not see the kernel's own writes.
    pub read_only: bool,
}
