//! The shapes of tiles, and all that follows from them.

/// The side of the square that a warp sums in registers.
pub const PATCH: u32 = 32;

/// The blocks that must fit in a multiprocessor's registers, so that one computes while the other
/// waits at a barrier.
pub const RESIDENT_BLOCKS: u32 = 2;

/// Which of a multiprocessor's units multiply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cores {
    /// Fused multiply-adds.
    Ordinary,
    /// `mma.sync`, from `sm_80` on.
    Tensor,
}

/// The part of the output that a block computes, and how its warps share the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// Its rows, a multiple of [`PATCH`].
    pub rows: u32,
    /// Its columns, likewise.
    pub cols: u32,
    /// How many patches a warp sums, down and across: one or two each way.
    pub patches: [u32; 2],
    /// How many warps share a patch.
    pub slices: u32,
    /// What multiplies.
    pub cores: Cores,
    /// The size of a factor in memory.
    pub element_bytes: u32,
}

impl Tile {
    /// For `f64`: half the warps of the medium tile, so the same shared memory.
    pub const DOUBLE: Self = Self { slices: 1, element_bytes: 8, ..Self::medium(Cores::Ordinary) };

    /// Makes 128 blocks of a 100 by 1000 output, one for each multiprocessor of the largest cards.
    pub const fn small(cores: Cores) -> Self {
        Self { rows: 32, cols: 32, patches: [1, 1], slices: 8, cores, element_bytes: 4 }
    }

    /// Fetches half as much as the small tile for each product.
    pub const fn medium(cores: Cores) -> Self {
        Self { rows: 64, cols: 64, slices: 2, ..Self::small(cores) }
    }

    /// The largest whose sums leave registers for two blocks on a multiprocessor. Tensor cores
    /// outrun shared memory, so there fewer warps sum more each, and load less for each product.
    pub const fn large(cores: Cores) -> Self {
        let patches = if matches!(cores, Cores::Tensor) { [2, 2] } else { [1, 2] };
        Self { rows: 128, cols: 128, patches, slices: 1, ..Self::small(cores) }
    }

    /// The same for factors that are bf16 in memory. A step has as many bytes, so twice the terms.
    pub const fn of_bf16(self) -> Self {
        Self { element_bytes: 2, ..self }
    }

    /// The patches that a warp sums.
    pub const fn patches_in_warp(self) -> u32 {
        self.patches[0] * self.patches[1]
    }

    /// The warps that cover the tile once.
    pub const fn warps_in_slice(self) -> u32 {
        self.rows * self.cols / (PATCH * PATCH * self.patches_in_warp())
    }

    /// The threads in a block.
    pub const fn threads(self) -> u32 {
        32 * self.slices * self.warps_in_slice()
    }

    /// The terms that a warp adds to each sum in a step: a 32-byte sector of `f32` on ordinary
    /// cores, and two sectors on tensor cores.
    pub const fn slice_depth(self) -> u32 {
        match self.cores {
            Cores::Ordinary => 8,
            Cores::Tensor => 64 / self.element_bytes,
        }
    }

    /// The terms that a block adds in a step.
    pub const fn depth(self) -> u32 {
        self.slices * self.slice_depth()
    }

    /// The steps that shared memory holds. Three of the small tile's are all that `sm_86` allows.
    pub const fn stages(self) -> u32 {
        match self.cores {
            Cores::Ordinary => 2,
            Cores::Tensor => 3,
        }
    }

    /// The elements that a step of one operand takes, where it spans `span` rows or columns of the
    /// tile. Ordinary cores skew theirs, by less than 64 in all.
    pub const fn operand_len(self, span: u32) -> u32 {
        span * self.depth() + if matches!(self.cores, Cores::Ordinary) { 64 } else { 0 }
    }

    /// The elements that a step of both operands takes.
    pub const fn stage_len(self) -> u32 {
        self.operand_len(self.rows) + self.operand_len(self.cols)
    }

    /// The shared memory that holds first the stages, and then a patch of sums from each warp.
    pub const fn working_bytes(self) -> u32 {
        let stages = self.stages() * self.stage_len() * self.element_bytes;
        let patches = self.threads() * PATCH * if self.element_bytes == 8 { 8 } else { 4 };
        if stages > patches { stages } else { patches }
    }

    /// The dynamic shared memory of a block: those bytes, and the tile's first row and column.
    pub const fn shared_bytes(self) -> u32 {
        self.working_bytes() + size_of::<[u32; 2]>() as u32
    }
}
