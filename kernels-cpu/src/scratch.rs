//! Temporary memory that is kept from call to call.

use std::marker::PhantomData;
use std::{error, fmt};

use crate::Caches;

/// Parts start on a pair of cache lines, so that no two threads share one.
const ALIGNMENT: usize = 128;

/// The kernels' temporary memory. It grows with the shapes that it has seen and never with their
/// data, so a loop over the same shapes allocates only in its first pass.
#[derive(Debug, Default)]
pub struct Scratch {
    bytes: Vec<u8>,
    /// The largest layout so far. It places the threads' areas, so that each stays in one cache from
    /// kernel to kernel.
    room: ScratchLayout,
    /// What the kernels size their blocks for.
    pub(crate) caches: Caches,
}

/// A kernel could not get its temporary memory, and wrote nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory {
    /// What it asked for.
    pub bytes: usize,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot allocate {} bytes of temporary memory", self.bytes)
    }
}

impl error::Error for OutOfMemory {}

/// The arrays that a kernel needs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ScratchLayout {
    threads: usize,
    shared_bytes: usize,
    private_bytes: usize,
}

/// One array of a [`ScratchLayout`].
#[derive(Clone, Copy)]
pub(crate) struct Part<T> {
    offset: usize,
    private: bool,
    element: PhantomData<T>,
}

/// Uninitialized memory for a [`ScratchLayout`]: the shared area, then one for each thread.
#[derive(Clone, Copy)]
pub(crate) struct Memory<'a> {
    start: *mut u8,
    room: &'a ScratchLayout,
}

// SAFETY: it only hands out raw pointers.
unsafe impl Sync for Memory<'_> {}

impl ScratchLayout {
    pub fn new(threads: usize) -> Self {
        Self { threads, ..Self::default() }
    }

    /// `len` elements that are the same for every thread.
    pub fn shared<T>(&mut self, len: usize) -> Part<T> {
        Part::append(&mut self.shared_bytes, len, false)
    }

    /// `len` elements for each thread.
    pub fn private<T>(&mut self, len: usize) -> Part<T> {
        Part::append(&mut self.private_bytes, len, true)
    }
}

impl<T> Part<T> {
    fn append(area: &mut usize, len: usize, private: bool) -> Self {
        let offset = *area;
        // A size that saturates is refused by `provide`.
        let bytes = len.saturating_mul(size_of::<T>()).checked_next_multiple_of(ALIGNMENT);
        *area = area.saturating_add(bytes.unwrap_or(usize::MAX));
        Self { offset, private, element: PhantomData }
    }
}

impl Scratch {
    /// Memory for kernels that suit their blocks to `caches`, and not to this processor's.
    pub fn for_caches(caches: Caches) -> Self {
        Self { caches, ..Self::default() }
    }

    pub(crate) fn provide(&mut self, arrays: &ScratchLayout) -> Result<Memory<'_>, OutOfMemory> {
        let room = ScratchLayout {
            threads: arrays.threads.max(self.room.threads),
            shared_bytes: arrays.shared_bytes.max(self.room.shared_bytes),
            private_bytes: arrays.private_bytes.max(self.room.private_bytes),
        };
        let bytes = room
            .private_bytes
            .saturating_mul(room.threads)
            .saturating_add(room.shared_bytes)
            .saturating_add(ALIGNMENT);
        if self.bytes.capacity() < bytes {
            let mut larger = Vec::new();
            larger.try_reserve_exact(bytes).map_err(|_| OutOfMemory { bytes })?;
            self.bytes = larger;
        }
        self.room = room;
        let start = self.bytes.as_mut_ptr().map_addr(|address| address.next_multiple_of(ALIGNMENT));
        Ok(Memory { start, room: &self.room })
    }
}

impl Memory<'_> {
    /// Memory whose thread 0 is this one's `thread`. It has no shared parts.
    pub fn of_thread(self, thread: usize) -> Self {
        Self { start: self.start.wrapping_add(thread * self.room.private_bytes), ..self }
    }

    /// Where `thread` finds `part`.
    #[inline(always)]
    pub fn get<T>(&self, part: Part<T>, thread: usize) -> *mut T {
        let area = if part.private {
            self.room.shared_bytes + thread * self.room.private_bytes
        } else {
            0
        };
        self.start.wrapping_add(area + part.offset).cast()
    }
}
