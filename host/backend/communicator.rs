//! Collectives that the devices' own library runs: NCCL, for cards.
#![cfg_attr(not(cuda), expect(unused_variables, reason = "there are no cards"))]

#[cfg(cuda)]
use std::sync::Arc;
use std::time::Duration;

#[cfg(cuda)]
use super::cuda::{self, Clique, Context, Participant};
use super::{Access, Collective, Processor, Queue, RankInfo, Span};
use crate::{Error, Result};

/// What lets the ranks of a communicator find each other.
pub(crate) type CommunicatorId = [u8; 128];

/// This process's part in a set of devices that run collectives together. Clones are the same one.
#[derive(Clone)]
pub(crate) struct Communicator(Library);

#[derive(Clone)]
enum Library {
    #[cfg(cuda)]
    Nccl(Arc<Clique>),
}

impl Communicator {
    /// Joins distinct cards of this process.
    pub fn among(devices: &[Processor]) -> Result<Self> {
        #[cfg(cuda)]
        return Clique::among(devices.iter().map(context).collect::<Result<_>>()?)
            .map(|clique| Self(Library::Nccl(clique)));
        #[cfg(not(cuda))]
        Err(not_a_card())
    }

    /// A new id in rank 0, which sends it to all. The other ranks only check that they can join.
    pub fn propose_id(device: &Processor, rank: usize) -> Result<CommunicatorId> {
        #[cfg(cuda)]
        return match (context(device)?, rank) {
            (context, 0) => Clique::new_id(&context),
            (context, _) => context.platform.nccl().map(|_| [0; _]),
        };
        #[cfg(not(cuda))]
        Err(not_a_card())
    }

    /// Joins one card in each rank. It waits for them all.
    pub fn join(device: &Processor, id: CommunicatorId, info: RankInfo) -> Result<Self> {
        #[cfg(cuda)]
        return Clique::join(&context(device)?, id, info.rank, info.size)
            .map(|clique| Self(Library::Nccl(clique)));
        #[cfg(not(cuda))]
        Err(not_a_card())
    }

    /// Queues `collective` in place on each device's operand, after all work that conflicts with it.
    ///
    /// # Safety
    /// There is an operand for each of this process's devices, in order, with a queue on it. The
    /// spans are equally long, within their allocations, and borrowed for writing.
    pub unsafe fn run<'a>(
        &self,
        collective: Collective,
        operands: impl Iterator<Item = (&'a mut Queue, Access<'a>, Span<u8>)>,
    ) -> Result<()> {
        match self.0 {
            #[cfg(cuda)]
            Library::Nccl(ref clique) => {
                let participants = operands.map(|(queue, access, bytes)| match queue {
                    Queue::Cuda(cuda) => Ok(Participant { cuda, access, bytes }),
                    Queue::Cpu(_) => Err(not_a_card()),
                });
                // SAFETY: passed on from the caller.
                unsafe { clique.run(collective, &mut participants.collect::<Result<Vec<_>>>()?) }
            }
        }
    }

    /// Fails, having aborted the collectives, if a device or another rank is known to have failed.
    pub fn check_health(&self) -> Result<()> {
        match self.0 {
            #[cfg(cuda)]
            Library::Nccl(ref clique) => clique.check_health(),
        }
    }

    /// Ends the queued collectives, which leaves their buffers undefined. It waits for no other rank.
    pub fn abort(&self, cause: &Error) {
        match self.0 {
            #[cfg(cuda)]
            Library::Nccl(ref clique) => clique.abort(cause),
        }
    }

    /// Stops waits on its devices from asking about its health, since another thread is stuck in it.
    pub fn detach(&self) {
        match self.0 {
            #[cfg(cuda)]
            Library::Nccl(ref clique) => clique.detach(),
        }
    }

    /// Waits, for at most `patience`, until the communicators that this rank has dropped are gone.
    pub fn await_teardown(patience: Duration) {
        #[cfg(cuda)]
        cuda::teardown::wait(patience);
    }
}

#[cfg(cuda)]
fn context(device: &Processor) -> Result<Arc<Context>> {
    device.context().cloned().ok_or_else(not_a_card)
}

fn not_a_card() -> Error {
    Error::unavailable("NCCL is for cards")
}
