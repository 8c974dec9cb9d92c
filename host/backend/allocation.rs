//! Memory, and the record of who is still using it.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use smallvec::SmallVec;

use super::cpu;
#[cfg(cuda)]
use super::cuda::{self, Context, History};
use super::stamp::WriteStamp;
use crate::Result;

/// Without CUDA, work has always ended by the time its call returns.
#[cfg(not(cuda))]
#[derive(Default)]
pub(crate) struct History;

#[cfg(not(cuda))]
impl History {
    pub fn wait_for_write(&self) -> Result<()> {
        Ok(())
    }

    pub fn settle(&mut self, _writes: bool) -> Result<()> {
        Ok(())
    }
}

/// Where memory is.
#[derive(Clone)]
pub(crate) enum Place {
    Host,
    /// The CPU device's stand-in for pinned memory.
    Staging,
    /// Host memory that every card of this context's driver can copy to and from asynchronously.
    #[cfg(cuda)]
    Pinned(Arc<Context>),
    #[cfg(cuda)]
    Card(Arc<Context>),
}

impl Place {
    /// The number of the card whose memory this is.
    pub fn ordinal(&self) -> Option<usize> {
        match self {
            #[cfg(cuda)]
            Self::Card(context) => Some(context.card.ordinal),
            _ => None,
        }
    }

    /// Whether the host is lent the elements of such memory as a slice.
    pub fn is_staging(&self) -> bool {
        match self {
            Self::Staging => true,
            #[cfg(cuda)]
            Self::Pinned(_) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host | Self::Staging => f.write_str("host memory"),
            #[cfg(cuda)]
            Self::Pinned(_) => f.write_str("pinned host memory"),
            #[cfg(cuda)]
            Self::Card(context) => write!(f, "the memory of {context}"),
        }
    }
}

/// A block of memory that is freed, or reused, after the last reference to it and its queued work.
pub(crate) struct Allocation {
    pub address: u64,
    pub place: Place,
    pub stamp: WriteStamp,
    /// Whether work can touch this outside any borrow, so that users must take `history`'s lock.
    guarded: AtomicBool,
    // Declared before `_owner`: dropping it waits for the work, and only then may the memory go.
    history: RwLock<History>,
    _owner: Box<dyn Send + Sync>,
    /// A card's memory that a later buffer can reuse.
    #[cfg(cuda)]
    block: Option<cuda::Block>,
    /// Whether the address has left the library, so that `history` may not know all the work.
    lent: AtomicBool,
}

impl Allocation {
    /// Uninitialized memory. Nothing is allocated for zero bytes.
    pub fn new(place: Place, bytes: usize) -> Result<Arc<Self>> {
        let (address, owner) = match &place {
            _ if bytes == 0 => (0, Box::new(()) as Box<dyn Send + Sync>),
            Place::Host | Place::Staging => cpu::allocate(bytes)?,
            #[cfg(cuda)]
            Place::Pinned(context) => cuda::allocate_pinned(context, bytes)?,
            #[cfg(cuda)]
            Place::Card(context) => cuda::allocate(context, bytes)?,
        };
        Ok(Self::adopt(place, address, owner))
    }

    /// Memory that stays valid until `owner` is dropped.
    pub fn adopt(place: Place, address: u64, owner: Box<dyn Send + Sync>) -> Arc<Self> {
        Arc::new(Self::owned_by(place, address, owner))
    }

    fn owned_by(place: Place, address: u64, owner: Box<dyn Send + Sync>) -> Self {
        let guarded = AtomicBool::new(!matches!(place, Place::Host));
        Self {
            address,
            place,
            guarded,
            stamp: WriteStamp::default(),
            history: RwLock::default(),
            _owner: owner,
            #[cfg(cuda)]
            block: None,
            lent: AtomicBool::new(false),
        }
    }

    /// Notes that the caller has the address. The memory is then waited for and freed, never reused.
    pub fn lend(&self) {
        self.lent.store(true, Ordering::Relaxed);
    }

    /// Makes every later use take the lock. A graph does this, since it outlives its borrows.
    pub fn guard(&self) {
        self.guarded.store(true, Ordering::Release);
    }

    /// Waits until the host may read this, or write it.
    pub fn settle(&self, writes: bool) -> Result<()> {
        self.lock().settle(writes)
    }

    /// Runs `work` once all queued work on this has ended, and lets no other start meanwhile.
    pub fn exclusively<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut history = self.lock();
        history.settle(true)?;
        self.stamp.note();
        work()
    }

    fn lock(&self) -> RwLockWriteGuard<'_, History> {
        self.history.write().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(cuda)]
impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(block) = self.block.take_if(|_| !*self.lent.get_mut()) {
            let history = self.history.get_mut().unwrap_or_else(PoisonError::into_inner);
            block.recycle(std::mem::take(history));
        }
    }
}

impl super::Queue {
    /// Uninitialized memory on this queue's device. On a card, earlier work may still be using it,
    /// which its history says.
    pub fn allocate(&self, bytes: usize) -> Result<Arc<Allocation>> {
        match self {
            Self::Cpu(_) => Allocation::new(Place::Host, bytes),
            #[cfg(cuda)]
            Self::Cuda(cuda) => {
                let place = Place::Card(cuda.context().clone());
                if bytes == 0 {
                    return Allocation::new(place, 0);
                }
                let (history, block) = cuda.take_block(bytes)?;
                let mut allocation = Allocation::owned_by(place, block.address, Box::new(()));
                (allocation.history, allocation.block) = (history.into(), Some(block));
                Ok(Arc::new(allocation))
            }
        }
    }
}

/// One allocation that an operation uses.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub allocation: &'a Allocation,
    pub writes: bool,
}

/// The locked history of an operation's guarded allocation, and whether the operation writes it.
#[cfg(cuda)]
pub(super) type Locked<'a> = (RwLockWriteGuard<'a, History>, bool);

/// A guarded allocation that the host is working on. Threads that only read it do not take turns.
#[expect(dead_code, reason = "the guards are only held")]
pub(super) enum Held<'a> {
    Read(RwLockReadGuard<'a, History>),
    Write(RwLockWriteGuard<'a, History>),
}

/// Locks the histories of the guarded allocations, for work that is queued and noted in them.
#[cfg(cuda)]
pub(super) fn lock_all<'a, const N: usize>(
    accesses: impl Iterator<Item = Access<'a>>,
) -> SmallVec<[Locked<'a>; N]> {
    let mut guarded = SmallVec::<[_; N]>::new();
    in_lock_order(accesses, &mut guarded);
    guarded.iter().map(|access| (access.allocation.lock(), access.writes)).collect()
}

/// Waits for conflicting work on the guarded allocations, and lets no more start while they are held.
pub(super) fn hold_all<'a, const N: usize>(
    accesses: impl Iterator<Item = Access<'a>>,
    held: &mut SmallVec<[Held<'a>; N]>,
) -> Result<()> {
    let mut guarded = SmallVec::<[_; N]>::new();
    in_lock_order(accesses, &mut guarded);
    for &Access { allocation, writes } in &guarded {
        held.push(if writes {
            let mut history = allocation.lock();
            history.settle(true)?;
            Held::Write(history)
        } else {
            let history = allocation.history.read().unwrap_or_else(PoisonError::into_inner);
            history.wait_for_write()?;
            Held::Read(history)
        });
    }
    Ok(())
}

/// Lists each guarded allocation once, in one global order so that two operations cannot deadlock.
/// The list is the caller's, since moving it would cost more than a small operation.
fn in_lock_order<'a, const N: usize>(
    accesses: impl Iterator<Item = Access<'a>>,
    guarded: &mut SmallVec<[Access<'a>; N]>,
) {
    let identity = |access: &Access<'_>| std::ptr::from_ref(access.allocation);
    guarded.extend(accesses.filter(|access| access.allocation.guarded.load(Ordering::Acquire)));
    guarded.sort_unstable_by_key(|access| (identity(access), !access.writes));
    guarded.dedup_by_key(|access| identity(access));
}
