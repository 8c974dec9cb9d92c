//! What training with bf16 matrices needs besides its tiled products. Most are instances for
//! [`Bfloat16`] of kernels that are described elsewhere.

use crate::dense::{self, Head};
use crate::element::Bfloat16;
use crate::epilogue::Store;
use crate::gather;
use crate::gemm::finish;
use crate::group::Group;
use crate::matrix::Matrix;

/// A matrix to round, as the one part, and where it goes.
pub type Rounding = finish::Params<f32, Matrix<Bfloat16>>;

crate::kernels! {
    module "bf16", sm 80;

    /// As [`gather::gather_u8`].
    #[launch_bounds(gather::THREADS)]
    pub kernel gather_u8_bf16(gather::Params<u8, Bfloat16>) = gather::gpu::gather;
    /// As [`gather::gather_f32`].
    #[launch_bounds(gather::THREADS)]
    pub kernel gather_f32_bf16(gather::Params<f32, Bfloat16>) = gather::gpu::gather;
    /// As [`dense::narrow_head`].
    #[launch_bounds(dense::THREADS)]
    pub kernel narrow_head_bf16(Head<Bfloat16>) = dense::gpu::head;
    /// As [`dense::narrow_head_long`].
    #[launch_bounds(dense::THREADS, 2)]
    pub kernel narrow_head_long_bf16(Head<Bfloat16>) = dense::gpu::head_long;
    /// As [`finish::finish_f32`].
    #[launch_bounds(finish::THREADS)]
    pub kernel finish_bf16(finish::Params<f32, Store<Bfloat16>>) = finish::gpu::finish;
    /// As [`finish::finish_gradients`].
    #[launch_bounds(finish::THREADS)]
    pub kernel finish_gradients_bf16(Group<finish::Gradient<Bfloat16>>) = crate::group::grouped!(
        finish_gradients_bf16(finish::Gradient<Bfloat16>) = finish::gpu::gradients
    );
    /// Rounds matrices to nearest.
    #[launch_bounds(finish::THREADS)]
    pub kernel round_to_bf16(Group<Rounding>) =
        crate::group::grouped!(round_to_bf16(Rounding) = gpu::round);
}

#[cfg(target_arch = "nvptx64")]
mod gpu {
    use super::Rounding;
    use crate::element::{Bfloat16, Convert};
    use crate::group::Member;

    #[inline(always)]
    pub unsafe fn round(member: Member<Rounding>) {
        let p @ Rounding { parts: from, epilogue: to, .. } = member.read();
        if let Some((row, col)) = p.place(member.block) {
            // SAFETY: the launch vouches for the matrices, and this place is this thread's.
            unsafe { Bfloat16::store(to.slot(row, col), from.slot(row, col).read(0.0)) }
        }
    }
}
