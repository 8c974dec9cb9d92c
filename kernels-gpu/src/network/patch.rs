//! The unit of a warp's work: 16 rows by 32 columns of a matrix, four quads to a lane.
//!
//! ```text
//!            0    4    8    12   16   20   24   28
//! rows 0-7  |      quad 0       |      quad 2       |    A matrix that ends after 16 of
//! rows 8-15 |      quad 1       |      quad 3       |    these columns has no right half.
//! ```
//!
//! Within each group of 16 rows of weights, shared memory holds row [`weight_row`]`(r, half)` at
//! place `r + 8 half`. In that order, the rows that a warp reads together are in different banks,
//! in both passes and on both kinds of cores, and tensor cores leave each lane with whole quads.

use super::{GROUP, Region, THREADS, patches_across_log2};
use crate::device::Shared;
use crate::device::hint::{anchored, repeat};
use crate::device::shared::dynamic_shared_mem;
use crate::device::warp::{WARP_SIZE, lane_id};
use crate::matrix::Quad;

pub const WARPS: u32 = THREADS / WARP_SIZE;

/// A lane's share of a patch.
pub type Sums = [Quad<f32>; 4];

/// A lane's part in one way to multiply matrices in shared memory, and to store their elements.
pub trait Cores: Copy {
    /// The size of an element.
    const BYTES: u32;

    fn new(lane: u32) -> Self;

    /// This lane's row among 8. Lanes `8i..8i + 8` have rows `i` and `i + 4`, so that their quads
    /// of an `f32` matrix cover all the banks.
    fn row(self) -> u32;

    /// Its first column among 16.
    fn col(self) -> u32;

    /// Its row in one half of a patch, if that is of a product with a transposed `a`.
    fn transposed_row(self, half: u32) -> u32;

    /// Its quad of the 16 elements at `group`.
    ///
    /// # Safety
    /// A barrier separates this from other threads' writes to it.
    unsafe fn read(self, group: Shared<u8>) -> Quad<f32>;

    /// Rounds and stores that quad.
    ///
    /// # Safety
    /// A barrier separates this from other threads' use of it.
    unsafe fn write(self, group: Shared<u8>, quad: Quad<f32>);

    /// The same for one element, from any lane.
    ///
    /// # Safety
    /// As for [`Self::write`].
    unsafe fn write_element(group: Shared<u8>, col: u32, value: f32);

    /// A patch of `op(a) * op(b)` with sums of `terms`, a multiple of [`GROUP`]. `b` is a matrix of
    /// weights unless `a` is transposed. A right half that is absent repeats the left.
    ///
    /// # Safety
    /// The whole warp makes the call, and a barrier separates it from writes to the factors.
    unsafe fn multiply<const TRANSPOSE_A: bool, const TRANSPOSE_B: bool>(
        a: Region,
        b: Region,
        terms: u32,
        patch: Patch<Self>,
    ) -> Sums;

    /// The sum of its quad of the group at `left`, over `rows`, a multiple of [`GROUP`].
    ///
    /// # Safety
    /// As for [`Self::multiply`].
    unsafe fn column_sums(self, matrix: Region, rows: u32, left: u32) -> Quad<f32>;
}

/// Which of a group's 16 rows of weights is stored at place `row + 8 * half`.
#[inline(always)]
pub fn weight_row(row: u32, half: u32) -> u32 {
    row / 2 * 4 + 2 * half + row % 2
}

impl Region {
    /// The address `bytes` into a row.
    #[inline(always)]
    pub fn at(self, row: u32, bytes: u32) -> Shared<u8> {
        dynamic_shared_mem::<u8>().add(self.offset + row * self.pitch + bytes)
    }
}

/// A thread's place in its block.
#[derive(Clone, Copy)]
pub struct Worker<C> {
    pub warp: u32,
    pub cores: C,
}

impl<C: Cores> Worker<C> {
    /// Each stage makes its own, so that its addresses take up no registers during the others.
    #[inline(always)]
    pub fn new(warp: u32) -> Self {
        Self { warp: anchored(warp), cores: C::new(anchored(lane_id())) }
    }

    /// Its warp's patches of a matrix. They are numbered from `first` on, and a warp has the
    /// numbers that equal its own modulo [`WARPS`].
    #[inline(always)]
    pub fn patches(self, rows: u32, cols: u32, first: u32) -> Patches<C> {
        let (across_log2, index) =
            (patches_across_log2(cols), self.warp.wrapping_sub(first) % WARPS);
        let (top, left) =
            ((index >> across_log2) * GROUP, (index & ((1 << across_log2) - 1)) * 2 * GROUP);
        let next = Patch { cores: self.cores, number: first + index, top, left, cols };
        Patches {
            next,
            down: (WARPS * GROUP) >> across_log2,
            rows: if left < cols { rows } else { 0 },
        }
    }
}

/// A warp's patches. Those across a matrix divide the warps, so they are all in one column.
pub struct Patches<C> {
    next: Patch<C>,
    down: u32,
    rows: u32,
}

impl<C: Cores> Patches<C> {
    /// Whether none of their columns is padding.
    #[inline(always)]
    pub fn are_full(&self) -> bool {
        // The compiler cannot tell that the first test follows from the second.
        self.next.has_right_half() & (self.next.left + 2 * GROUP <= self.next.cols)
    }
}

impl<C: Cores> Iterator for Patches<C> {
    type Item = Patch<C>;

    #[inline(always)]
    fn next(&mut self) -> Option<Patch<C>> {
        let patch = self.next;
        // Hidden, or the compiler would keep a register for each address that moves with it.
        (self.next.top, self.next.number) = (anchored(patch.top + self.down), patch.number + WARPS);
        (patch.top < self.rows).then_some(patch)
    }
}

/// Where a patch is in its matrix.
#[derive(Clone, Copy)]
pub struct Patch<C> {
    pub cores: C,
    pub number: u32,
    pub top: u32,
    pub left: u32,
    /// The matrix's columns.
    cols: u32,
}

impl<C: Cores> Patch<C> {
    #[inline(always)]
    fn has_right_half(self) -> bool {
        self.left + GROUP < self.cols
    }

    /// The same, with [anchored] addresses: for long loops, which have no registers to keep them in.
    #[inline(always)]
    pub fn anchored(self) -> Self {
        Self { cores: C::new(anchored(lane_id())), left: anchored(self.left), ..self }
    }

    /// The columns from the left half to the right one, or zero if that is absent.
    #[inline(always)]
    pub fn right(self) -> u32 {
        if self.has_right_half() { GROUP } else { 0 }
    }

    #[inline(always)]
    pub fn place(self, quad: u32) -> Place<C> {
        let (cores, left) = (self.cores, self.left + quad / 2 * GROUP);
        let row = self.top + quad % 2 * 8 + cores.row();
        Place { cores, quad, row, col: left + cores.col(), left }
    }

    /// A value for each of this lane's quads. All are made before any is used, so loads overlap.
    #[inline(always)]
    pub fn gather(self, value: impl Fn(Place<C>) -> Quad<f32>) -> Sums {
        let half = |first| [value(self.place(first)), value(self.place(first + 1))];
        let ([a, b], [c, d]) =
            (half(0), if self.has_right_half() { half(2) } else { [[0.0; 4]; 2] });
        [a, b, c, d]
    }

    /// Visits this lane's quads.
    #[inline(always)]
    pub fn for_each(self, [a, b, c, d]: Sums, visit: impl Fn(Place<C>, Quad<f32>)) {
        visit(self.place(0), a);
        visit(self.place(1), b);
        if self.has_right_half() {
            visit(self.place(2), c);
            visit(self.place(3), d);
        }
    }

    /// The same in a real loop, so that a kernel holds one copy of a long `visit`.
    #[inline(always)]
    pub fn for_each_rolled(self, sums: Sums, visit: impl Fn(Place<C>, Quad<f32>)) {
        let ([mut a, mut b, mut c, mut d], mut quad) = (sums, 0);
        repeat(
            if self.has_right_half() { 4 } else { 2 },
            #[inline(always)]
            || {
                visit(self.anchored().place(quad), a);
                // With zeros that it could see, the compiler would peel three turns off the loop.
                (a, b, c, d, quad) = (b, c, d, [f32::from_bits(anchored(0)); 4], quad + 1);
            },
        );
    }
}

/// Where one of a lane's quads is in its matrix.
#[derive(Clone, Copy)]
pub struct Place<C> {
    cores: C,
    /// Which of the patch's four it is.
    pub quad: u32,
    pub row: u32,
    pub col: u32,
    /// The first column of its group.
    left: u32,
}

impl<C: Cores> Place<C> {
    /// # Safety
    /// As for [`Cores::read`], and the matrix has this place.
    #[inline(always)]
    pub unsafe fn read(self, matrix: Region) -> Quad<f32> {
        // SAFETY: the caller's promise.
        unsafe { self.cores.read(matrix.at(self.row, self.left * C::BYTES)) }
    }

    /// # Safety
    /// As for [`Cores::write`], and the matrix has this place.
    #[inline(always)]
    pub unsafe fn write(self, matrix: Region, quad: Quad<f32>) {
        // SAFETY: the caller's promise.
        unsafe { self.cores.write(matrix.at(self.row, self.left * C::BYTES), quad) }
    }

    /// Its address in a matrix of plain `f32`.
    #[inline(always)]
    pub fn in_f32(self, matrix: Region) -> Shared<Quad<f32>> {
        matrix.at(self.row, 4 * self.col).cast()
    }
}
