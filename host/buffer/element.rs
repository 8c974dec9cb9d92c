//! The types that buffers hold.

use std::fmt::Debug;

use warpmill_formulas::{Real, Step};
use warpmill_kernels_cpu::vector::HasKernels;
use warpmill_kernels_gpu::element::Bfloat16;

/// A number that a [`Buffer`](crate::Buffer) can hold: `u8`, `i32`, `u32`, `i64`, `u64`, `f32` or `f64`.
pub trait Element: Sealed + Copy + Default + Debug + PartialEq + Send + Sync + 'static {}

/// A number that the arithmetic works on: `f32` or `f64`.
pub trait Float: Element + Real + HasKernels {}

/// Plain data with no padding, for which every bit pattern is a value.
pub trait Sealed {
    const KIND: Kind;
}

/// What an element's bits mean, numbered as in DLPack.
#[derive(Clone, Copy)]
pub enum Kind {
    Signed = 0,
    Unsigned = 1,
    Float = 2,
    Opaque = 3,
}

macro_rules! elements {
    ($($kind:ident: $($(#[$attribute:meta])* $name:ty),*;)*) => {$($(
        impl Sealed for $name {
            const KIND: Kind = Kind::$kind;
        }
        $(#[$attribute])*
        impl Element for $name {}
    )*)*};
}

elements! {
    Signed: i32, i64;
    Unsigned: u8, u32, u64;
    Float: f32, f64;
    Opaque: #[doc(hidden)] Step, #[doc(hidden)] Bfloat16;
}

impl Float for f32 {}
impl Float for f64 {}
