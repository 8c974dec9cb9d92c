//! A kernel of the user's own.

use warpmill_kernels_gpu::Kernel;

/// Launches `kernel`. Whoever makes one vouches that it touches only the operation's spans.
#[cfg_attr(not(cuda), expect(dead_code, reason = "there is no card to run it"))]
pub(crate) struct Launch<P> {
    pub ptx: &'static str,
    pub kernel: Kernel<P>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub params: P,
}
