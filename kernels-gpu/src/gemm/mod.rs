//! Tiled matrix products: one design, generic over the tile, the cores and the [epilogue].
//!
//! A block computes one [`Tile`] of the output. Each warp sums up to four *patches* of 32 by 32
//! elements in registers, 32 elements a lane. Where a tile has fewer patches than the block has
//! warps, several warps share a patch and each takes a *slice* of every step along `k`. So a small
//! output still keeps eight warps busy on every multiprocessor.
//!
//! ```text
//!    large: 128 x 128          medium: 64 x 64        small: 32 x 32
//!   +---+---+---+---+            +-----+-----+           +------+
//!   | 0   0 | 1   1 |            | 0,4 | 1,5 |           | 0..8 |      the warps that
//!   | 2   2 | 3   3 |            | 2,6 | 3,7 |           +------+      sum each patch
//!   | 4   4 | 5   5 |            +-----+-----+
//!   | 6   6 | 7   7 |
//!   +---+---+---+---+
//! ```
//!
//! | File | Its part |
//! |---|---|
//! | `operand` | Which thread fetches which quads of `a` and `b`, at any offset and any edge |
//! | `ffma` | The main loop on ordinary cores, with two buffers in shared memory |
//! | `ring` | The asynchronous copies and the instructions of both main loops on tensor cores |
//! | `mma` | The one for `f32` factors, which it rounds |
//! | `mma_bf16` | The one for factors that are bf16 in memory |
//! | `block` | Adds the slices in a fixed order, and gives the sums to the epilogue in rows |
//! | `gradients` | Gives the tiles of several layers' weight gradients to one launch |
//! | `finish` | Adds the parts of a product that was split along `k` over several blocks |
//!
//! [epilogue]: crate::epilogue

#[cfg(target_arch = "nvptx64")]
mod block;
#[cfg(target_arch = "nvptx64")]
mod ffma;
#[cfg(any(not(ptx_module), ptx_module = "gemm_finish", ptx_module = "bf16"))]
pub mod finish;
pub mod gradients;
#[cfg(all(target_arch = "nvptx64", target_feature = "sm_80"))]
mod mma;
#[cfg(all(target_arch = "nvptx64", target_feature = "sm_80"))]
mod mma_bf16;
#[cfg(target_arch = "nvptx64")]
mod operand;
#[cfg(all(target_arch = "nvptx64", target_feature = "sm_80"))]
mod ring;
mod tile;

pub use tile::{Cores, PATCH, RESIDENT_BLOCKS, Tile};

use crate::Kernel;
use crate::element::{Bfloat16, Element};
use crate::epilogue::Store;
use crate::group::Group;
use crate::matrix::Matrix;
use gradients::Layer;

/// `epilogue(op(a) * op(b))`, for a grid of tiles along x, of parts of `k` along y, and of a batch's
/// products along z.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Params<T, E> {
    /// The left factor, as it is stored.
    pub a: Matrix<T>,
    /// The right factor, as it is stored.
    pub b: Matrix<T>,
    /// The product's rows.
    pub m: u32,
    /// Its columns.
    pub n: u32,
    /// The terms in each sum.
    pub k: u32,
    /// The terms in each part: whole steps of the tile. Part `p` has rows `p * m..` of the output.
    pub part: u32,
    /// The elements from one product's `a`, `b` and output to the next one's.
    pub strides: [usize; 3],
    /// Whether tensor cores round `f32` factors to bf16 rather than tf32.
    pub bf16: bool,
    /// What becomes of the sums.
    pub epilogue: E,
}

/// A kernel that multiplies tiles of `T`, and stores `O`.
pub type Tiled<T, O> = Kernel<Params<T, Store<O>>>;

/// The kernels that share a tile and a PTX module, for factors of `T`.
#[derive(Debug)]
pub struct Family<T: Element, Products = [[Tiled<T, T>; 2]; 2]> {
    /// Their tile.
    pub tile: Tile,
    /// Indexed by whether `a` is transposed, then by whether `b` is.
    pub products: Products,
    /// Layers' weight gradients. There is none for `f64`.
    pub gradients: Option<Kernel<Group<Layer<T>>>>,
}

/// Only layers have bf16 matrices, so `a` is never transposed. The products store bf16, or `f32`.
pub type Bf16Family = Family<Bfloat16, ([Tiled<Bfloat16, Bfloat16>; 2], [Tiled<Bfloat16, f32>; 2])>;

/// Declares a [`Family`], in a Rust module and a PTX module of its own.
macro_rules! family {
    (
        $(#[$doc:meta])*
        $name:ident in $module:literal, sm $sm:literal: $cores:ident::$main_loop:ident<$T:ty>, $tile:expr;
        $nn:ident $nt:ident $tn:ident $tt:ident $($gradients:ident)?
    ) => {
        family! {
            @ $(#[$doc])* $name, $module, $sm, $cores::$main_loop<$T>, $tile;
            Family<$T> = [[$nn, $nt], [$tn, $tt]];
            $nn($T, false, false) $nt($T, false, true) $tn($T, true, false) $tt($T, true, true);
            $($gradients)?
        }
    };
    (
        $(#[$doc:meta])*
        $name:ident in $module:literal: $tile:expr;
        $nn:ident $nt:ident $nn_f32:ident $nt_f32:ident $gradients:ident
    ) => {
        family! {
            @ $(#[$doc])* $name, $module, 80, mma_bf16::MmaBf16<Bfloat16>, $tile.of_bf16();
            Bf16Family = ([$nn, $nt], [$nn_f32, $nt_f32]);
            $nn(Bfloat16, false, false) $nt(Bfloat16, false, true)
            $nn_f32(f32, false, false) $nt_f32(f32, false, true);
            $gradients
        }
    };
    (
        @ $(#[$doc:meta])*
        $name:ident, $module:literal, $sm:literal, $cores:ident::$main_loop:ident<$T:ty>, $tile:expr;
        $Family:ty = $products:expr;
        $($product:ident($Out:ty, $transpose_a:literal, $transpose_b:literal))*;
        $($gradients:ident)?
    ) => {
        $(#[$doc])*
        #[cfg(any(not(ptx_module), ptx_module = $module))]
        pub mod $name {
            use super::*;

            const TILE: Tile = $tile;

            /// The host's handles.
            #[cfg(not(target_arch = "nvptx64"))]
            pub const FAMILY: $Family = Family {
                tile: TILE,
                products: $products,
                gradients: [$(Some($gradients),)? None][0],
            };

            #[cfg(target_arch = "nvptx64")]
            struct Shape;
            #[cfg(target_arch = "nvptx64")]
            impl block::Shape for Shape {
                const TILE: Tile = TILE;
                type Element = $T;
                type MainLoop = $cores::$main_loop;
            }

            crate::kernels! {
                module $module, sm $sm;

                $(
                    #[launch_bounds(TILE.threads(), RESIDENT_BLOCKS)]
                    kernel $product(Params<$T, Store<$Out>>) =
                        block::gemm::<Shape, _, $transpose_a, $transpose_b>;
                )*
                $(
                    #[launch_bounds(TILE.threads(), RESIDENT_BLOCKS)]
                    kernel $gradients(Group<Layer<$T>>) =
                        crate::group::grouped!($gradients(Layer<$T>) = gradients::gradients::<Shape>);
                )?
            }
        }
    };
}

family! {
    /// `f32` on ordinary cores, 32 by 32.
    small in "gemm_small", sm 52: ffma::Ffma<f32>, Tile::small(Cores::Ordinary);
    gemm_small_nn gemm_small_nt gemm_small_tn gemm_small_tt gemm_small_gradients
}
family! {
    /// `f32` on ordinary cores, 64 by 64.
    medium in "gemm_medium", sm 52: ffma::Ffma<f32>, Tile::medium(Cores::Ordinary);
    gemm_medium_nn gemm_medium_nt gemm_medium_tn gemm_medium_tt gemm_medium_gradients
}
family! {
    /// `f32` on ordinary cores, 128 by 128.
    large in "gemm_large", sm 52: ffma::Ffma<f32>, Tile::large(Cores::Ordinary);
    gemm_large_nn gemm_large_nt gemm_large_tn gemm_large_tt gemm_large_gradients
}
family! {
    /// `f64`, 64 by 64.
    double in "gemm_double", sm 52: ffma::Ffma<f64>, Tile::DOUBLE;
    gemm_double_nn gemm_double_nt gemm_double_tn gemm_double_tt
}
family! {
    /// tf32 and bf16 on tensor cores, 32 by 32.
    tensor_small in "mma_small", sm 80: mma::Mma<f32>, Tile::small(Cores::Tensor);
    mma_small_nn mma_small_nt mma_small_tn mma_small_tt mma_small_gradients
}
family! {
    /// tf32 and bf16 on tensor cores, 64 by 64.
    tensor_medium in "mma_medium", sm 80: mma::Mma<f32>, Tile::medium(Cores::Tensor);
    mma_medium_nn mma_medium_nt mma_medium_tn mma_medium_tt mma_medium_gradients
}
family! {
    /// tf32 and bf16 on tensor cores, 128 by 128.
    tensor_large in "mma_large", sm 80: mma::Mma<f32>, Tile::large(Cores::Tensor);
    mma_large_nn mma_large_nt mma_large_tn mma_large_tt mma_large_gradients
}
family! {
    /// Factors that are bf16 in memory, 32 by 32.
    bf16_small in "bf16_small": Tile::small(Cores::Tensor);
    bf16_small_nn bf16_small_nt bf16_small_nn_f32 bf16_small_nt_f32 bf16_small_gradients
}
family! {
    /// Factors that are bf16 in memory, 64 by 64.
    bf16_medium in "bf16_medium": Tile::medium(Cores::Tensor);
    bf16_medium_nn bf16_medium_nt bf16_medium_nn_f32 bf16_medium_nt_f32 bf16_medium_gradients
}
family! {
    /// Factors that are bf16 in memory, 128 by 128.
    bf16_large in "bf16_large": Tile::large(Cores::Tensor);
    bf16_large_nn bf16_large_nt bf16_large_nn_f32 bf16_large_nt_f32 bf16_large_gradients
}
