//! The numbers that a layer's matrices hold: `f32` and `f64` as they are, or bf16 in place of `f32`.

use warpmill_formulas::Real;

#[cfg(target_arch = "nvptx64")]
use crate::matrix::{Quad, QuadAccess, Slot};

/// The upper half of an `f32`.
///
/// A matrix of them is always warpmill's own. Its rows start on 16 bytes and are padded with zeros
/// to a multiple of that, so kernels may move whole quads at the edge, and keep the zeros.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bfloat16(u16);

impl From<Bfloat16> for f32 {
    fn from(value: Bfloat16) -> Self {
        Self::from_bits(u32::from(value.0) << 16)
    }
}

/// A number in memory.
pub trait Element: Copy + Send + Sync + 'static {
    /// What it is in arithmetic.
    type Real: Real;
    /// Whether it is [`Bfloat16`].
    const BF16: bool;
}

impl<T: Real> Element for T {
    type Real = T;
    const BF16: bool = false;
}

impl Element for Bfloat16 {
    type Real = f32;
    const BF16: bool = true;
}

/// Moves quads between memory and arithmetic.
#[cfg(target_arch = "nvptx64")]
pub(crate) trait Convert: Element {
    /// A quad as it was loaded. Widening it is what waits for the load.
    type Loaded: Copy;
    const ZEROS: Self::Loaded;

    /// The quad, with zeros for the elements that are outside the matrix.
    ///
    /// # Safety
    /// The matrix is readable, no other thread is writing the quad, and a quad of bf16 is aligned.
    unsafe fn load(slot: Slot<Self>) -> Self::Loaded;

    fn widen(loaded: Self::Loaded) -> Quad<Self::Real>;

    /// Stores the elements that are inside the matrix, rounded to nearest.
    ///
    /// # Safety
    /// The matrix is writable, no other thread is using the quad, and a quad of bf16 is aligned.
    unsafe fn store(slot: Slot<Self>, quad: Quad<Self::Real>);

    /// As [`Self::load`], with less code.
    ///
    /// # Safety
    /// Likewise, and the quad is aligned, and either outside its row's memory or wholly inside.
    unsafe fn load_whole(slot: Slot<Self>) -> Self::Loaded;
}

#[cfg(target_arch = "nvptx64")]
impl<T: Real> Convert for T {
    type Loaded = Quad<T>;
    const ZEROS: Quad<T> = [T::ZERO; 4];

    #[inline(always)]
    unsafe fn load(slot: Slot<T>) -> Quad<T> {
        // SAFETY: the caller's promise.
        unsafe { slot.read(T::ZERO) }
    }

    #[inline(always)]
    fn widen(loaded: Quad<T>) -> Quad<T> {
        loaded
    }

    #[inline(always)]
    unsafe fn store(slot: Slot<T>, quad: Quad<T>) {
        // SAFETY: the caller's promise.
        unsafe { slot.write(quad) }
    }

    #[inline(always)]
    unsafe fn load_whole(slot: Slot<T>) -> Quad<T> {
        // SAFETY: the caller's promise.
        if slot.room > 0 { unsafe { slot.start.read_quad() } } else { Self::ZEROS }
    }
}

#[cfg(all(target_arch = "nvptx64", target_feature = "sm_80"))]
impl Convert for Bfloat16 {
    type Loaded = [u32; 2];
    const ZEROS: [u32; 2] = [0; 2];

    #[inline(always)]
    unsafe fn load(slot: Slot<Self>) -> [u32; 2] {
        // SAFETY: the caller's promise. A row's last quad is whole in memory, and ends in zeros.
        if slot.room > 0 { unsafe { slot.start.cast().read() } } else { Self::ZEROS }
    }

    #[inline(always)]
    fn widen([low, high]: [u32; 2]) -> Quad<f32> {
        [low << 16, low & 0xffff_0000, high << 16, high & 0xffff_0000].map(f32::from_bits)
    }

    #[inline(always)]
    unsafe fn store(slot: Slot<Self>, quad: Quad<f32>) {
        use crate::device::tensor::{Bf16, Factor};

        if slot.room > 0 {
            let [a, b, c, d] =
                core::array::from_fn(|i| if (i as i32) < slot.room { quad[i] } else { 0.0 });
            // SAFETY: the caller's promise. A row's last quad is whole in memory.
            unsafe { slot.start.cast().write([Bf16::round([a, b]), Bf16::round([c, d])]) }
        }
    }

    #[inline(always)]
    unsafe fn load_whole(slot: Slot<Self>) -> [u32; 2] {
        // SAFETY: the caller's promise.
        unsafe { Self::load(slot) }
    }
}
