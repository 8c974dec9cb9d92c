//! A CUDA stream, and the working memory that its kernels share.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cust::sys::{self, CUstream, CUstream_flags};
use warpmill_kernels_gpu::Global;

use super::cache::Cache;
use super::call::{Handle, is_done};
use super::graph::Phase;
use super::{Checked, Context, Owned, allocate};
use crate::Result;
use crate::backend::lock;

pub(crate) struct Cuda {
    /// Unlike the driver's handle, never used again.
    pub(super) id: u64,
    pub(super) phase: Phase,
    /// Opened by the first product that needs it.
    pub(super) cublas: Option<super::cublas::Session>,
    /// For the side branches of graphs, with working memory of its own. The first one makes it.
    pub(super) side: Option<Box<Cuda>>,
    pub(super) cache: Arc<Cache>,
    pub(super) index_report: super::index::IndexReport,
    pub(super) table_sums: super::encoding::TableSums,
    scratch: ScratchBlock,
    /// Every block so far, since a graph may still refer to one that was outgrown.
    blocks: Vec<Box<dyn Send + Sync>>,
    raw: Handle<CUstream>,
    /// Keeps `raw` alive, unless the caller does.
    _stream: Option<Owned<Stream>>,
    context: Arc<Context>,
}

/// A stream that is apart from the legacy default one, which cust cannot make.
///
/// Any other kind would take turns with a program's work on that stream, and would make the driver
/// refuse such work during a capture.
pub(super) struct Stream(Handle<CUstream>);

impl Stream {
    fn new() -> Result<Self> {
        let (mut raw, flags) = (ptr::null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING);
        // SAFETY: the call writes one handle.
        unsafe { sys::cuStreamCreate(&mut raw, flags as u32) }.check("cuStreamCreate")?;
        Ok(Self(Handle(raw)))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and is dropped with the stream's context current.
        unsafe { sys::cuStreamDestroy_v2(self.0.0) };
    }
}

#[derive(Clone, Copy, Default)]
struct ScratchBlock {
    address: u64,
    bytes: usize,
}

impl Cuda {
    const SMALLEST_SCRATCH: usize = 64 << 10;

    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let stream = context.retry_without_cache(|| Owned::new(context, Stream::new))?;
        Ok(Self::over(context, stream.0.0, Some(stream)))
    }

    /// `raw` belongs to `context`, and `stream` or the caller keeps it alive.
    pub(super) fn over(
        context: &Arc<Context>,
        raw: CUstream,
        stream: Option<Owned<Stream>>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            phase: Phase::Running,
            cublas: None,
            side: None,
            cache: Cache::of(context),
            index_report: Default::default(),
            table_sums: Default::default(),
            scratch: ScratchBlock::default(),
            blocks: Vec::new(),
            raw: Handle(raw),
            _stream: stream,
            context: context.clone(),
        }
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn raw(&self) -> CUstream {
        self.raw.0
    }

    pub fn synchronize(&self) -> Result<()> {
        self.context.count(|activity| activity.host_syncs += 1);
        // SAFETY: the stream is alive.
        let query = || is_done(unsafe { sys::cuStreamQuery(self.raw()) }, "cuStreamQuery");
        // SAFETY: as above.
        let block = || unsafe { sys::cuStreamSynchronize(self.raw()) }.check("cuStreamSynchronize");
        self.context.bound(|| self.context.wait(query, block))
    }

    /// Waits where there is nobody to tell of a failure. Two mean a dead context, which does no work.
    pub(super) fn drain(&self) {
        let _ = self.synchronize().or_else(|_| self.synchronize());
    }

    /// Room for `len` elements, uninitialized, that one command's kernels have to themselves.
    pub fn scratch<T>(&mut self, len: usize) -> Result<Global<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        if bytes > self.scratch.bytes {
            // Doubling keeps all the outgrown blocks together smaller than the last.
            let grown = bytes.max(2 * self.scratch.bytes).max(Self::SMALLEST_SCRATCH);
            self.scratch = self.block(grown)?;
        }
        Ok(Global::new(self.scratch.address))
    }

    /// The address of `bytes` uninitialized bytes that last as long as the stream.
    pub(super) fn permanent(&mut self, bytes: usize) -> Result<u64> {
        Ok(self.block(bytes)?.address)
    }

    fn block(&mut self, bytes: usize) -> Result<ScratchBlock> {
        let (address, owner) = allocate(&self.context, bytes)?;
        self.blocks.push(owner);
        Ok(ScratchBlock { address, bytes })
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        self.drain();
        if let Some(session) = self.cublas.take() {
            let _no_capture = lock(&self.context.capturing);
            drop(session);
        }
    }
}
