//! Matrix products by cuBLAS.
//!
//! cuBLAS is column-major, so it sees each of our matrices transposed. `C = A B` is therefore
//! asked of it as `Cᵀ = Bᵀ Aᵀ`: the factors change places, and no element moves.

use std::ptr;

use warpmill_cuda_sys::cublas::describe;
use warpmill_cuda_sys::cublas::sys::{self, Functions, cublasHandle_t, cublasStatus_t};
use warpmill_kernels_gpu::element::Element;
use warpmill_kernels_gpu::matrix::Matrix;

use super::algorithm::{Arithmetic, Problem};
use super::call::Handle;
use super::gemm::Product;
use super::{Checked, Cuda, Owned, allocate};
use crate::backend::lock;
use crate::{Error, ErrorKind, Result};

/// A stream's handle. It has a workspace of its own, so that no product allocates in a capture.
///
/// Destroying a handle waits for the whole context, so no thread may be capturing then.
pub(super) struct Session {
    handle: Owned<BlasHandle>,
    _workspace: Box<dyn Send + Sync>,
}

struct BlasHandle {
    raw: Handle<cublasHandle_t>,
    functions: Functions,
}

impl Drop for BlasHandle {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and is dropped with the handle's context current.
        unsafe { (self.functions.cublasDestroy_v2)(self.raw.0) };
    }
}

struct Status(cublasStatus_t);

impl Checked for Status {
    type Value = ();

    fn check(self, call: &'static str) -> Result<()> {
        match self.0 {
            sys::CUBLAS_STATUS_SUCCESS => Ok(()),
            code => Err(ErrorKind::Driver { call, code, description: describe(code) }.into()),
        }
    }
}

impl Session {
    fn open(cuda: &Cuda) -> Result<Self> {
        let context = cuda.context();
        let functions = context.platform.cublas(&context.card)?.functions;
        // The sizes that NVIDIA's manual recommends.
        let bytes = if context.card.sm >= 90 { 32 << 20 } else { 4 << 20 };
        let (address, workspace) = allocate(context, bytes)?;
        let _no_capture = lock(&context.capturing);
        let handle = Owned::new(context, || {
            let (mut raw, address) =
                (ptr::null_mut(), ptr::without_provenance_mut(address as usize));
            // SAFETY: the stream and the workspace are of the current context, and outlive the handle.
            unsafe {
                Status((functions.cublasCreate_v2)(&mut raw)).check("cublasCreate")?;
                let handle = BlasHandle { raw: Handle(raw), functions };
                Status((functions.cublasSetStream_v2)(raw, cuda.raw().cast()))
                    .check("cublasSetStream")?;
                // Last, because setting the stream resets it.
                Status((functions.cublasSetWorkspace_v2)(raw, address, bytes))
                    .check("cublasSetWorkspace")?;
                Ok(handle)
            }
        })?;
        Ok(Self { handle, _workspace: workspace })
    }
}

/// Whether there is a cuBLAS that runs on the stream's card.
pub(super) fn is_available(cuda: &Cuda) -> bool {
    cuda.cublas.is_some() || cuda.context().platform.cublas(&cuda.context().card).is_ok()
}

/// Queues `c = alpha * op(a) * op(b) + beta * c`. The bias and the activation are left to the caller.
///
/// # Safety
/// As for `Execute::execute`.
pub(super) unsafe fn gemm<F: Element>(
    cuda: &mut Cuda,
    &Product { problem, a, b }: &Product<F>,
    [alpha, beta]: &[F::Real; 2],
    c: Matrix<F::Real>,
) -> Result<()> {
    let Problem { arithmetic, form, m, n, k } = problem;
    let [transpose_a, transpose_b] = form.transposed();
    let (m, n, k) = (int(m as usize)?, int(n as usize)?, int(k as usize)?);
    let (lda, ldb, ldc) = (ld(a)?, ld(b)?, ld(c)?);
    let session = match cuda.cublas.take() {
        Some(session) => session,
        None => cuda.context().retry_without_cache(|| Session::open(cuda))?,
    };
    let BlasHandle { raw, functions } = *cuda.cublas.insert(session).handle;
    if cuda.is_rehearsing() {
        return Ok(());
    }

    let (factors, sums, compute) = match arithmetic {
        Arithmetic::F32 => (sys::CUDA_R_32F, sys::CUDA_R_32F, sys::CUBLAS_COMPUTE_32F),
        Arithmetic::Tf32 => (sys::CUDA_R_32F, sys::CUDA_R_32F, sys::CUBLAS_COMPUTE_32F_FAST_TF32),
        Arithmetic::Bf16 => (sys::CUDA_R_32F, sys::CUDA_R_32F, sys::CUBLAS_COMPUTE_32F_FAST_16BF),
        Arithmetic::StoredBf16 => (sys::CUDA_R_16BF, sys::CUDA_R_32F, sys::CUBLAS_COMPUTE_32F),
        Arithmetic::F64 => (sys::CUDA_R_64F, sys::CUDA_R_64F, sys::CUBLAS_COMPUTE_64F),
    };
    let op = |transposed| if transposed { sys::CUBLAS_OP_T } else { sys::CUBLAS_OP_N };
    let [alpha, beta] = [alpha, beta].map(|scalar| ptr::from_ref(scalar).cast());
    let [a, b, c] = [a.data.address(), b.data.address(), c.data.address()]
        .map(|address| ptr::without_provenance_mut(address as usize));
    #[rustfmt::skip]
    // SAFETY: the sizes are the matrices', the scalars are read at once, and the rest is the caller's.
    let status = unsafe {
        (functions.cublasGemmEx)(
            raw.0, op(transpose_b), op(transpose_a), n, m, k,
            alpha, b, factors, ldb, a, factors, lda,
            beta, c, sums, ldc,
            compute, sys::CUBLAS_GEMM_DEFAULT,
        )
    };
    Status(status).check("cublasGemmEx")?;
    cuda.count_kernel();
    Ok(())
}

/// cuBLAS checks a leading dimension even where it is never used: in one row, or in none.
fn ld<T>(matrix: Matrix<T>) -> Result<i32> {
    int(if matrix.rows > 1 { matrix.ld } else { matrix.cols as usize }.max(1))
}

fn int(size: usize) -> Result<i32> {
    i32::try_from(size).map_err(|_| {
        Error::invalid(format!("a size of {size} is too large for cuBLAS; use `Engine::Warpmill`"))
    })
}
