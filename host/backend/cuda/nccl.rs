//! NCCL's communicators.
//!
//! A collective whose partner has died never ends, and neither does a wait for anything behind it.
//! So while a card has a communicator, the host [polls](Context::wait) instead of blocking, and
//! aborts the collectives once it finds a card dead or NCCL in error.

use std::collections::VecDeque;
use std::ffi::c_char;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use warpmill_cuda_sys::nccl::Nccl;
use warpmill_cuda_sys::nccl::sys::{self, ncclComm_t, ncclResult_t, ncclUniqueId};

use super::call::Handle;
use super::{Context, Cuda, Mark, teardown};
use crate::backend::allocation::lock_all;
use crate::backend::communicator::CommunicatorId;
use crate::backend::{Access, Collective, Span, lock};
use crate::{Error, ErrorKind, Result};

/// The collectives that may be unfinished. A launch into a full queue would block for good, and a
/// few steps of a network are far from filling it.
const MOST_IN_FLIGHT: usize = 32;
/// How long a wait goes between looks for a failure.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// How long a drop waits for the other ranks to drop theirs. After that it ends in the background.
const TEARDOWN_PATIENCE: Duration = Duration::from_secs(1);

/// One card's share of a collective, which works in place.
pub(crate) struct Participant<'a> {
    pub cuda: &'a mut Cuda,
    pub access: Access<'a>,
    pub bytes: Span<u8>,
}

/// This process's communicators among cards that work together.
pub(crate) struct Clique {
    nccl: Nccl,
    contexts: Vec<Arc<Context>>,
    spans_processes: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One for each context, until they are aborted.
    communicators: Vec<Handle<ncclComm_t>>,
    /// The ends of the latest collectives on each card, oldest first.
    in_flight: VecDeque<Arc<Mark>>,
    /// Why they were aborted.
    failure: Option<String>,
}

/// The cliques that one card is in.
#[derive(Default)]
pub(super) struct Cliques(Vec<Weak<Clique>>);

impl Clique {
    /// A clique of distinct cards of one driver.
    pub fn among(contexts: Vec<Arc<Context>>) -> Result<Arc<Self>> {
        let cards: Vec<i32> = contexts.iter().map(|it| it.card.device.as_raw()).collect();
        Self::new(contexts, false, |nccl, communicators| {
            let (out, count) = (communicators.as_mut_ptr(), cards.len() as i32);
            // SAFETY: there is room for a communicator for each card.
            let result = unsafe { (nccl.functions.ncclCommInitAll)(out, count, cards.as_ptr()) };
            check(nccl, "ncclCommInitAll", result)
        })
    }

    /// An id for [`Self::join`], which one rank makes and sends to all.
    pub fn new_id(context: &Context) -> Result<CommunicatorId> {
        let (nccl, mut id) = (context.platform.nccl()?, ncclUniqueId { internal: [0; _] });
        // SAFETY: the call writes one id.
        let mut call = || unsafe { (nccl.functions.ncclGetUniqueId)(&mut id) };
        context.bound(|| check(&nccl, "ncclGetUniqueId", call()))?;
        Ok(id.internal.map(|byte| byte.to_ne_bytes()[0]))
    }

    /// One card's part in a clique of `ranks` processes. It waits for them all.
    pub fn join(
        context: &Arc<Context>,
        id: CommunicatorId,
        rank: usize,
        ranks: usize,
    ) -> Result<Arc<Self>> {
        let id = ncclUniqueId { internal: id.map(|byte| byte as c_char) };
        Self::new(vec![context.clone()], true, |nccl, communicators| {
            let (init, out) = (nccl.functions.ncclCommInitRank, &mut communicators[0]);
            // SAFETY: the call writes one handle, for the card whose context is current.
            check(nccl, "ncclCommInitRank", unsafe { init(out, ranks as i32, id, rank as i32) })
        })
    }

    fn new(
        contexts: Vec<Arc<Context>>,
        spans_processes: bool,
        init: impl FnOnce(&Nccl, &mut [ncclComm_t]) -> Result<()>,
    ) -> Result<Arc<Self>> {
        let nccl = contexts[0].platform.nccl()?;
        // NCCL allocates as it starts, and one rank cannot retry that alone.
        contexts.iter().for_each(|context| context.release_cached_memory());
        let clique = Arc::new(Self { nccl, contexts, spans_processes, state: Mutex::default() });
        clique.contexts[0].bound(|| {
            let mut communicators = vec![ptr::null_mut(); clique.contexts.len()];
            init(&clique.nccl, &mut communicators)?;
            lock(&clique.state).communicators = communicators.into_iter().map(Handle).collect();
            Ok(())
        })?;
        for context in &clique.contexts {
            let Cliques(cliques) = &mut *lock(&context.cliques);
            cliques.retain(|other| other.strong_count() > 0);
            cliques.push(Arc::downgrade(&clique));
        }
        Ok(clique)
    }

    /// Queues `collective` on every card, after all earlier conflicting work on its allocations.
    ///
    /// # Safety
    /// There is a participant for each card in order. Their spans are equally long, within their
    /// allocations, and borrowed for writing.
    pub unsafe fn run(&self, collective: Collective, all: &mut [Participant<'_>]) -> Result<()> {
        self.limit_in_flight()?;
        // Every operation takes its locks in the order of the allocations' addresses.
        let mut order: Vec<usize> = (0..all.len()).collect();
        order.sort_by_key(|&member| ptr::from_ref(all[member].access.allocation));
        let take = |member: usize| (member, lock_all::<1>([all[member].access].into_iter()));
        let mut histories: Vec<_> = order.into_iter().map(take).collect();
        for (member, locked) in &histories {
            all[*member].cuda.follow(locked)?;
        }
        // SAFETY: passed on from the caller. The marks make later users wait for this work.
        let queued = unsafe { self.launch(collective, all) }.and_then(|()| {
            histories.iter_mut().try_for_each(|(member, locked)| {
                let cuda = &all[*member].cuda;
                let mark = cuda.context().bound(|| cuda.note(locked))?;
                lock(&self.state).in_flight.push_back(mark);
                Ok(())
            })
        });
        // Work that no mark covers must end here, or its memory could be freed under it.
        queued.inspect_err(|error| {
            self.abort(error);
            all.iter().for_each(|participant| participant.cuda.drain());
        })
    }

    /// # Safety
    /// As for [`Self::run`], and nothing else uses the spans until the work ends.
    unsafe fn launch(&self, collective: Collective, all: &[Participant<'_>]) -> Result<()> {
        let (state, Nccl { functions, .. }) = (lock(&self.state), &self.nccl);
        state.check_running()?;
        let queue = |(participant, communicator): (&Participant<'_>, &Handle<ncclComm_t>)| {
            let (data, bytes) = (participant.bytes.pointer().cast(), participant.bytes.len);
            let (ours, stream) = (communicator.0, participant.cuda.raw().cast());
            // SAFETY: the communicator, the stream and `bytes` bytes of data are one card's.
            let (call, result) = unsafe {
                let sum = |count, element| {
                    let reduce = functions.ncclAllReduce;
                    (
                        "ncclAllReduce",
                        reduce(data, data, count, element, sys::ncclSum, ours, stream),
                    )
                };
                match collective {
                    Collective::SumF32 => sum(bytes / 4, sys::ncclFloat32),
                    Collective::SumF64 => sum(bytes / 8, sys::ncclFloat64),
                    Collective::Broadcast { root } => {
                        let (send, root) = (functions.ncclBroadcast, root as i32);
                        (
                            "ncclBroadcast",
                            send(data, data, bytes, sys::ncclUint8, root, ours, stream),
                        )
                    }
                }
            };
            check(&self.nccl, call, result)
        };
        // One thread drives several cards, so the calls must be one group.
        self.contexts[0].bound(|| {
            // SAFETY: the group is ended below, whatever happens in it.
            check(&self.nccl, "ncclGroupStart", unsafe { (functions.ncclGroupStart)() })?;
            let queued = all.iter().zip(&state.communicators).try_for_each(queue);
            // SAFETY: this thread started it.
            queued.and(check(&self.nccl, "ncclGroupEnd", unsafe { (functions.ncclGroupEnd)() }))
        })
    }

    fn limit_in_flight(&self) -> Result<()> {
        let most = MOST_IN_FLIGHT * self.contexts.len();
        let oldest = || {
            let in_flight = &mut lock(&self.state).in_flight;
            if in_flight.len() > most { in_flight.pop_front() } else { None }
        };
        std::iter::from_fn(oldest)
            .try_for_each(|mark| poll(|| mark.is_past(), || self.check_health()))
    }

    /// Fails, having aborted the collectives, if they may never end.
    pub fn check_health(&self) -> Result<()> {
        let errors = || {
            let state = lock(&self.state);
            state.check_running()?;
            self.contexts.iter().try_for_each(|context| context.check_alive())?;
            self.contexts.iter().zip(&state.communicators).try_for_each(|(context, ours)| {
                let (ask, mut error) = (self.nccl.functions.ncclCommGetAsyncError, 0);
                let asked = context.bound(|| {
                    // SAFETY: the communicator is alive, and the call writes one result.
                    check(&self.nccl, "ncclCommGetAsyncError", unsafe { ask(ours.0, &mut error) })
                });
                asked
                    .and_then(|()| check(&self.nccl, "a collective", error))
                    .map_err(|e| e.on(context))
            })
        };
        errors().inspect_err(|error| self.abort(error))
    }

    /// Ends the collectives that are queued, which leaves their buffers undefined.
    pub fn abort(&self, cause: &Error) {
        let mut state = lock(&self.state);
        state.failure.get_or_insert_with(|| cause.to_string());
        self.release(&mut state, self.nccl.functions.ncclCommAbort);
    }

    /// Takes this off its cards' lists, so that their waits no longer need its lock.
    pub fn detach(&self) {
        for context in &self.contexts {
            lock(&context.cliques).0.retain(|clique| !ptr::eq(clique.as_ptr(), self));
        }
    }

    /// Ends the communicators with `call`, without waiting for another process.
    fn release(&self, state: &mut State, call: unsafe extern "C" fn(ncclComm_t) -> ncclResult_t) {
        for (context, communicator) in self.contexts.iter().zip(state.communicators.drain(..)) {
            let context = context.clone();
            let release = move || {
                // Naming it whole makes the closure take the handle, which is `Send`.
                let Handle(communicator) = { communicator };
                // NCCL ends by selecting the device that it found current. With none, that opens GPU 0.
                // SAFETY: the communicator has left the list, so it is not used again.
                context.release(|| _ = unsafe { call(communicator) });
            };
            // Within one process only the last call frees anything, and none waits for another.
            if self.spans_processes { teardown::start(release) } else { release() }
        }
    }
}

impl Drop for Clique {
    fn drop(&mut self) {
        let in_flight = std::mem::take(&mut lock(&self.state).in_flight);
        let finish = |mark: &Arc<Mark>| poll(|| mark.is_past(), || self.check_health());
        let finished = in_flight.iter().try_for_each(finish);
        if let Err(error) = finished.and_then(|()| lock(&self.state).check_running()) {
            return self.abort(&error);
        }
        self.release(&mut lock(&self.state), self.nccl.functions.ncclCommDestroy);
        // Freeing NCCL's memory waits for the whole card, so it should not overlap the next work.
        if self.spans_processes {
            teardown::wait(TEARDOWN_PATIENCE);
        }
    }
}

impl State {
    fn check_running(&self) -> Result<()> {
        let stopped = |cause| Error::unavailable(format!("the group was stopped by {cause}"));
        self.failure.as_ref().map_or(Ok(()), |cause| Err(stopped(cause)))
    }
}

impl Context {
    /// Whether a call that blocks could be left waiting for a collective.
    pub(super) fn has_collectives(&self) -> bool {
        lock(&self.cliques).0.iter().any(|clique| clique.strong_count() > 0)
    }

    /// Calls `block`, which waits for some work, once it is sure to return: when `is_done`, or when
    /// the collectives have been aborted, which is an error.
    pub(super) fn wait(
        &self,
        is_done: impl Fn() -> Result<bool>,
        block: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !self.has_collectives() {
            return block();
        }
        let cliques: Vec<_> = lock(&self.cliques).0.iter().filter_map(Weak::upgrade).collect();
        let check = || cliques.iter().map(|clique| clique.check_health()).fold(Ok(()), Result::and);
        let polled = poll(is_done, check).or_else(|error| check().and(Err(error)));
        let running = cliques.iter().try_for_each(|clique| lock(&clique.state).check_running());
        polled.and(running).and(block())
    }
}

fn poll(is_done: impl Fn() -> Result<bool>, check: impl Fn() -> Result<()>) -> Result<()> {
    let mut checked = Instant::now();
    while !is_done()? {
        if checked.elapsed() >= CHECK_INTERVAL {
            check()?;
            checked = Instant::now();
        }
        thread::yield_now();
    }
    Ok(())
}

fn check(nccl: &Nccl, call: &'static str, code: ncclResult_t) -> Result<()> {
    if code == sys::ncclSuccess {
        return Ok(());
    }
    Err(ErrorKind::Driver { call, code, description: nccl.describe(code) }.into())
}

#[cfg(all(test, sim))]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::sim::Simulator;

    /// Each rank has a machine of its own, as a process would.
    #[test]
    fn a_rank_leaves_while_the_other_still_holds_its_communicator() {
        for aborts in [true, false] {
            let simulators = [(); 2].map(|()| Simulator::new(["h100"; 2]).unwrap());
            let context = |rank: usize| simulators[rank].platform.open(rank).unwrap();
            let id = Clique::new_id(&context(0)).unwrap();
            let (has_left, first_has_left) = mpsc::channel();
            let join = |rank| Clique::join(&context(rank), id, rank, 2).unwrap();
            thread::scope(|scope| {
                scope.spawn(move || {
                    let _held = join(1);
                    first_has_left.recv().unwrap()
                });
                let clique = join(0);
                if aborts {
                    clique.abort(&Error::invalid("a failure of this rank alone"));
                }
                drop(clique);
                has_left.send(()).unwrap();
            });
            teardown::wait(Duration::MAX);
            for simulator in simulators {
                assert_eq!(simulator.machine().take_faults(), []);
                assert_eq!(simulator.machine().leaks(), []);
            }
        }
    }
}
