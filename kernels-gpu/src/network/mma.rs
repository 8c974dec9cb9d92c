//! A patch's product on tensor cores. Elements are rounded once, when they are stored.
//!
//! An instruction may number its rows, columns and terms in any order, provided both factors agree.
//! So a group of 16 elements is stored in the order that gives lane `4g + t` the quad `t`: that quad
//! is word `t` of every 16 bytes. One instruction's terms are then 32 bytes of a row.

use core::array::from_fn;
use core::marker::PhantomData;
use core::mem::transmute_copy;

use super::Region;
use super::patch::{Cores, Patch, Sums, weight_row};
use crate::device::Shared;
use crate::device::hint::{anchored, repeat};
use crate::device::tensor::{Factor, load_matrices, load_transposed_matrices};
use crate::matrix::Quad;

#[derive(Clone, Copy)]
pub struct Mma<F> {
    lane: u32,
    factor: PhantomData<F>,
}

/// The row that the lanes `4g..4g + 4` have.
#[inline(always)]
fn row_of(g: u32) -> u32 {
    g / 2 + g % 2 * 4
}

impl<F: Factor> Cores for Mma<F> {
    const BYTES: u32 = 4 / F::TERMS;

    #[inline(always)]
    fn new(lane: u32) -> Self {
        Self { lane, factor: PhantomData }
    }

    #[inline(always)]
    fn row(self) -> u32 {
        row_of(self.lane / 4)
    }

    #[inline(always)]
    fn col(self) -> u32 {
        self.lane % 4 * 4
    }

    #[inline(always)]
    fn transposed_row(self, half: u32) -> u32 {
        weight_row(self.lane / 4, half)
    }

    #[inline(always)]
    unsafe fn read(self, group: Shared<u8>) -> Quad<f32> {
        // SAFETY: the caller's promise.
        let word = |word| unsafe { group.cast::<F>().add(4 * word + self.lane % 4).read() };
        let words: [F; 4] = from_fn(|i| word(i as u32 % (4 / F::TERMS)));
        from_fn(|i| words[i / F::TERMS as usize].widen()[i % F::TERMS as usize])
    }

    #[inline(always)]
    unsafe fn write(self, group: Shared<u8>, quad: Quad<f32>) {
        for word in 0..4 / F::TERMS {
            let values = from_fn(|i| quad[((word * F::TERMS) as usize + i) % 4]);
            // SAFETY: the caller's promise.
            unsafe { group.cast().add(4 * word + self.lane % 4).write(F::round(values)) }
        }
    }

    #[inline(always)]
    unsafe fn write_element(group: Shared<u8>, col: u32, value: f32) {
        let (word, factor) =
            (group.cast::<F>().add(col % 4 / F::TERMS * 4 + col / 4), F::round([value; 2]));
        // SAFETY: the caller's promise. Both halves of a pair are the element.
        unsafe {
            match F::TERMS {
                1 => word.write(factor),
                _ => word.cast::<u16>().add(col % 2).write(transmute_copy(&factor)),
            }
        }
    }

    #[inline(always)]
    unsafe fn multiply<const TRANSPOSE_A: bool, const TRANSPOSE_B: bool>(
        a: Region,
        b: Region,
        terms: u32,
        patch: Patch<Self>,
    ) -> Sums {
        let mut a = Lines::new(patch.cores, a, patch.top, Side::Left, !TRANSPOSE_A);
        let mut b = Lines::new(patch.cores, b, patch.left, Side::Right, TRANSPOSE_B);
        let (to_right, mut halves) = (b.distance::<F>(patch.right()), [[[0.0; 4]; 2]; 2]);
        // SAFETY: the caller's promise.
        repeat(terms / (8 * F::TERMS), || unsafe {
            let (rows, left, right) = (a.load::<F>(0), b.load(0), b.load(to_right));
            add_product(rows, left, &mut halves[0]);
            add_product(rows, right, &mut halves[1]);
            a.advance::<F>();
            b.advance::<F>();
        });
        from_fn(|quad| quad_of(halves[quad / 2], quad % 2))
    }

    #[inline(always)]
    unsafe fn column_sums(self, matrix: Region, rows: u32, left: u32) -> Quad<f32> {
        let mut b = Lines::new(self, matrix, left, Side::Right, false);
        let mut half = [[0.0; 4]; 2];
        repeat(rows / (8 * F::TERMS), || {
            // SAFETY: the caller's promise.
            unsafe { add_product([F::round([1.0; 2]); 4], b.load(0), &mut half) };
            b.advance::<F>();
        });
        quad_of(half, 0)
    }
}

/// 16 by 16 sums, as the results of two instructions.
type Half = [[f32; 4]; 2];

/// # Safety
/// The whole warp calls this.
#[inline(always)]
unsafe fn add_product<F: Factor>(a: [F; 4], b: [F; 4], half: &mut Half) {
    // SAFETY: the caller's promise.
    *half = from_fn(|j| unsafe { F::multiply_add(a, [b[2 * j], b[2 * j + 1]], half[j]) });
}

/// A lane's quad in the upper or the lower eight rows.
#[inline(always)]
fn quad_of(half: Half, lower: usize) -> Quad<f32> {
    from_fn(|i| half[i / 2][2 * lower + i % 2])
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
}

impl Side {
    /// Which eight lines, and which half of the terms, one of an instruction's four registers has.
    #[inline(always)]
    fn halves(self, register: u32) -> (u32, u32) {
        if self == Self::Left { (register % 2, register / 2) } else { (register / 2, register % 2) }
    }
}

/// Where this lane loads 16 rows of a left factor from, or 16 columns of a right one.
#[derive(Clone, Copy)]
struct Lines {
    first: Shared<u8>,
    pitch: u32,
    side: Side,
    /// Whether they are rows of the matrix as it is stored.
    are_rows: bool,
}

impl Lines {
    #[inline(always)]
    fn new<F: Factor>(
        Mma { lane, .. }: Mma<F>,
        matrix: Region,
        line: u32,
        side: Side,
        are_rows: bool,
    ) -> Self {
        let ((lines, terms), i) = (side.halves(lane / 8), lane % 8);
        let first = match (are_rows, side) {
            (true, Side::Left) => matrix.at(line + 8 * lines + row_of(i), 16 * terms),
            (true, Side::Right) => matrix.at(line + 8 * lines + i, 16 * terms),
            (false, _) if F::TERMS == 2 => matrix.at(8 * terms + i, 2 * (line + 8 * lines)),
            (false, _) => matrix.at(lane % 4 * 2, 4 * (line + row_of(lane / 4))),
        };
        Self { first, pitch: matrix.pitch, side, are_rows }
    }

    /// The bytes from these lines to those that are `lines` further on.
    #[inline(always)]
    fn distance<F: Factor>(self, lines: u32) -> u32 {
        lines * if self.are_rows { self.pitch } else { 4 / F::TERMS }
    }

    /// Moves on by the terms of one instruction.
    #[inline(always)]
    fn advance<F: Factor>(&mut self) {
        let bytes = if self.are_rows { 32 } else { 8 * F::TERMS * self.pitch };
        self.first = Shared::new(anchored(self.first.address() + bytes));
    }

    /// Those terms, of the lines at a [distance](Self::distance).
    ///
    /// # Safety
    /// The whole warp calls this, the matrix has these terms, and nothing is writing them.
    #[inline(always)]
    unsafe fn load<F: Factor>(self, distance: u32) -> [F; 4] {
        let first = self.first.add(distance);
        // SAFETY: the caller's promise. A factor is any 32 bits.
        unsafe {
            match self.are_rows {
                true => transmute_copy(&load_matrices(first.cast())),
                false if F::TERMS == 2 => transmute_copy(&load_transposed_matrices(first.cast())),
                // `ldmatrix` transposes only halves of words.
                false => from_fn(|register| {
                    let (lines, terms) = self.side.halves(register as u32);
                    first.add(terms * self.pitch).cast().add(8 * lines).read()
                }),
            }
        }
    }
}
