//! Persistent threads for parallel regions that last microseconds.
//!
//! The caller is thread 0. It offers every worker a share, does its own, and then takes back each
//! share that has not been started. A worker that is asleep or has lost its core therefore delays
//! nobody, and with too few cores a region costs what it would on fewer threads.

use std::any::Any;
use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, io, mem, slice};

use crate::sync::{AtomicBool, AtomicU8, AtomicU64, Builder, JoinHandle, UnsafeCell, wait};

/// How long an idle worker keeps its core: the gap between two kernels of a training step.
const WORKER_SPIN: Duration = Duration::from_micros(20);
/// How long it then offers its core to others before it sleeps; waking costs about a tenth of it.
const WORKER_YIELD: Duration = Duration::from_micros(500);
/// How long the caller spins for a running share: about one task. Yielding can cost a time slice.
const CALLER_SPIN: Duration = Duration::from_micros(200);

/// The threads that this process may use: its processors, within cgroup and affinity limits.
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

type Job<'a> = &'a (dyn Fn(usize) + Sync);
type Panic = Box<dyn Any + Send>;

/// Another runtime's parallel region: it calls the job on up to that many threads, with their numbers.
pub type ParallelRegion = fn(usize, Job<'_>);

const IDLE: u8 = 0;
const OFFERED: u8 = 1;
const RUNNING: u8 = 2;
const CLOSED: u8 = 3;

/// Where the caller and one worker meet. Aligned so that no two share a pair of cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    job: UnsafeCell<Option<Job<'static>>>,
    panic: UnsafeCell<Option<Panic>>,
}

// SAFETY: `state` hands the cells over: they are the worker's while it is RUNNING, and otherwise
// belong to the one caller that holds `Pool::busy`.
unsafe impl Sync for Mailbox {}

/// The tasks left in one thread's range, as the first in the low half and the end in the high half.
///
/// Its owner takes from the front and helpers from the back, so the same few tasks change hands
/// from call to call, and the data of the rest stays in one cache.
#[derive(Default)]
#[repr(align(128))]
struct Queue(AtomicU64);

impl Queue {
    fn fill(&self, len: usize) {
        self.0.store((len as u64) << 32, Relaxed);
    }

    fn take(&self, from_front: bool) -> Option<usize> {
        let ends = |both: u64| (both as u32, (both >> 32) as u32);
        let shrink = |both| {
            (ends(both).0 < ends(both).1)
                .then(|| if from_front { both + 1 } else { both - (1 << 32) })
        };
        let (first, end) = ends(self.0.fetch_update(Relaxed, Relaxed, shrink).ok()?);
        Some(if from_front { first } else { end - 1 } as usize)
    }
}

/// A fixed set of threads. No call allocates.
///
/// Several threads may call it at once, and a job may call it again: whoever finds the workers
/// taken does all of its own work.
pub struct Pool {
    workers: Vec<(Arc<Mailbox>, JoinHandle<()>)>,
    queues: Vec<Queue>,
    busy: AtomicBool,
    /// Takes the place of `workers`.
    region: Option<ParallelRegion>,
}

impl Pool {
    /// A pool of `threads` threads, counting the caller's. Zero counts as one.
    ///
    /// # Errors
    /// The system refused to start a thread.
    pub fn new(threads: usize) -> io::Result<Self> {
        let mut pool = Self::without_workers(1, None);
        for index in 1..threads {
            let mailbox = Arc::<Mailbox>::default();
            let theirs = Arc::clone(&mailbox);
            let builder = Builder::new().name(format!("warpmill-{index}"));
            pool.workers.push((mailbox, builder.spawn(move || serve(&theirs, index))?));
            pool.queues.push(Queue::default());
        }
        Ok(pool)
    }

    /// A pool on the `threads` threads of another runtime, such as OpenMP. Threads of our own would
    /// have to share their cores with those, which spin between regions.
    ///
    /// # Safety
    /// `region` calls its job at least once, never twice with one number, with 0 among the numbers,
    /// and returns only when all the calls have.
    pub unsafe fn borrowed(threads: usize, region: ParallelRegion) -> Self {
        Self::without_workers(threads.max(1), Some(region))
    }

    fn without_workers(threads: usize, region: Option<ParallelRegion>) -> Self {
        let queues = (0..threads).map(|_| Queue::default()).collect();
        Self { workers: Vec::new(), queues, busy: AtomicBool::new(false), region }
    }

    /// The number of threads, counting the caller's.
    pub fn threads(&self) -> usize {
        self.queues.len()
    }

    /// Calls `job(thread)` once for each of `0..threads()`, and returns when all are done.
    ///
    /// The calls may run one after another, so they must not wait for each other.
    pub fn run(&self, job: impl Fn(usize) + Sync) {
        self.for_each(self.threads(), |_, share| job(share));
    }

    /// Calls `job(thread, task)` once for each task of `0..tasks`. A single task runs inline.
    ///
    /// Each thread starts on its own contiguous range, the same from call to call so that its data
    /// stays in its cache, and then helps the others. Within one call, no two jobs with the same
    /// `thread` run at once, so it can index scratch memory.
    #[inline]
    pub fn for_each(&self, tasks: usize, job: impl Fn(usize, usize) + Sync) {
        self.distribute(self.threads(), tasks, &job);
    }

    /// Calls `job(start, chunk)` for each `chunk_len` elements of `data`; the last may be fewer.
    ///
    /// Choose `chunk_len` so that a chunk is some microseconds of work: data of one chunk or less
    /// is then handled inline.
    #[inline]
    pub fn for_each_chunk<T: Send>(
        &self,
        data: &mut [T],
        chunk_len: usize,
        job: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let (len, chunk_len) = (data.len(), chunk_len.max(1));
        let base = SharedPtr(data.as_mut_ptr());
        self.for_each(len.div_ceil(chunk_len), |_, task| {
            let start = task * chunk_len;
            let len = chunk_len.min(len - start);
            // SAFETY: each task runs once, and the chunks are disjoint parts of `data`.
            job(start, unsafe { slice::from_raw_parts_mut(base.get().add(start), len) });
        });
    }

    /// [`Self::for_each`] on no more than the first `threads` threads.
    pub(crate) fn distribute(
        &self,
        threads: usize,
        tasks: usize,
        job: &(dyn Fn(usize, usize) + Sync),
    ) {
        let threads = self.threads().min(threads).min(tasks);
        if threads <= 1 || u32::try_from(tasks).is_err() || self.busy.swap(true, Acquire) {
            return (0..tasks).for_each(|task| job(0, task));
        }
        let first_task = |thread: usize| thread * (tasks / threads) + thread.min(tasks % threads);
        for (thread, queue) in self.queues[..threads].iter().enumerate() {
            queue.fill(first_task(thread + 1) - first_task(thread));
        }
        let panicked = self.fork_join(threads, &|thread| {
            for owner in (thread..threads).chain(0..thread) {
                while let Some(task) = self.queues[owner].take(owner == thread) {
                    job(thread, first_task(owner) + task);
                }
            }
        });
        self.busy.store(false, Release);
        if let Some(payload) = panicked {
            panic::resume_unwind(payload);
        }
    }

    /// Runs `job` here and on those of the first `threads` that start in time. Needs `busy` held.
    fn fork_join(&self, threads: usize, job: Job<'_>) -> Option<Panic> {
        if let Some(region) = self.region {
            return self.run_in_region(region, threads, job);
        }
        // SAFETY: this function neither returns nor unwinds until every offer is withdrawn or done.
        let job = unsafe { mem::transmute::<Job<'_>, Job<'static>>(job) };
        let workers = &self.workers[..threads - 1];
        for (mailbox, handle) in workers {
            // SAFETY: the worker is IDLE and we hold `busy`.
            mailbox.job.with_mut(|cell| unsafe { *cell = Some(job) });
            mailbox.state.store(OFFERED, Release);
            handle.thread().unpark();
        }
        let mut panicked = panic::catch_unwind(AssertUnwindSafe(|| job(0))).err();
        for (mailbox, _) in workers {
            if mailbox.state.compare_exchange(OFFERED, IDLE, Relaxed, Relaxed).is_err() {
                wait(CALLER_SPIN, Duration::MAX, || mailbox.state.load(Acquire) == IDLE);
            }
            // SAFETY: the worker is IDLE again and we hold `busy`.
            let theirs = unsafe {
                mailbox.job.with_mut(|cell| *cell = None);
                mailbox.panic.with_mut(|cell| (*cell).take())
            };
            match (&panicked, theirs) {
                (Some(_), Some(second)) => discard(second),
                (None, first) => panicked = first,
                (Some(_), None) => {}
            }
        }
        panicked
    }

    fn run_in_region(&self, region: ParallelRegion, threads: usize, job: Job<'_>) -> Option<Panic> {
        let panicked = Mutex::new(None);
        // Always the whole team: GNU OpenMP ends the threads that a smaller one leaves out.
        region(self.threads(), &|thread| {
            if thread < threads
                && let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| job(thread)))
            {
                let earlier =
                    panicked.lock().unwrap_or_else(PoisonError::into_inner).replace(payload);
                earlier.into_iter().for_each(discard);
            }
        });
        panicked.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Drops a payload without unwinding. Its destructor is the job's code, and can panic too.
fn discard(payload: Panic) {
    // The payload of that second panic could do the same, so it is leaked.
    mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(payload))));
}

fn serve(mailbox: &Mailbox, thread: usize) {
    loop {
        wait(WORKER_SPIN, WORKER_YIELD, || mailbox.state.load(Relaxed) != IDLE);
        match mailbox.state.compare_exchange(OFFERED, RUNNING, Acquire, Relaxed) {
            Ok(_) => {
                // SAFETY: the cells are ours while the state is RUNNING.
                if let Some(job) = mailbox.job.with_mut(|cell| unsafe { *cell }) {
                    let panicked = panic::catch_unwind(AssertUnwindSafe(|| job(thread))).err();
                    // SAFETY: as above. The caller emptied the cell, so no payload is dropped here.
                    mailbox.panic.with_mut(|cell| unsafe { *cell = panicked });
                }
                mailbox.state.store(IDLE, Release);
            }
            Err(CLOSED) => return,
            Err(_) => {}
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for (mailbox, handle) in self.workers.drain(..) {
            mailbox.state.store(CLOSED, Release);
            handle.thread().unpark();
            // Workers catch their jobs' panics, so there is no failure to report.
            let _ = handle.join();
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads()).finish()
    }
}

/// A pointer through which the tasks of one region write disjoint elements.
pub(crate) struct SharedPtr<T>(pub *mut T);

// SAFETY: sharing the address is harmless; whoever dereferences it shows that tasks are disjoint.
unsafe impl<T: Send> Sync for SharedPtr<T> {}

impl<T> SharedPtr<T> {
    /// The pointer. A method, so that closures capture the wrapper and not its field.
    #[inline(always)]
    pub fn get(&self) -> *mut T {
        self.0
    }
}
