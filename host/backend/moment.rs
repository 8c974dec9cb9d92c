//! A point in a queue's work, on either backend.

#[cfg(cuda)]
use std::sync::Arc;
use std::time::{Duration, Instant};

#[cfg(cuda)]
use super::cuda::Mark;
use crate::Result;

#[derive(Clone)]
pub(crate) enum Moment {
    Past(Instant),
    #[cfg(cuda)]
    Queued(Arc<Mark>),
}

impl Moment {
    pub fn is_past(&self) -> Result<bool> {
        match self {
            Self::Past(_) => Ok(true),
            #[cfg(cuda)]
            Self::Queued(mark) => mark.is_past(),
        }
    }

    pub fn wait(&self) -> Result<()> {
        match self {
            Self::Past(_) => Ok(()),
            #[cfg(cuda)]
            Self::Queued(mark) => mark.wait(),
        }
    }

    /// Waits for both, and gives zero if `earlier` turns out to be later.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        match (self, earlier) {
            (Self::Past(end), Self::Past(start)) => Ok(end.saturating_duration_since(*start)),
            #[cfg(cuda)]
            (Self::Queued(end), Self::Queued(start)) if end.shares_clock_with(start) => {
                end.since(start)
            }
            #[cfg(cuda)]
            _ => Err(crate::Error::invalid("the events are on different devices' clocks")),
        }
    }
}
