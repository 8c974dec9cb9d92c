//! Letting go of the GIL for the library's work, in a way that `fork` cannot tear.
//!
//! A thread that computes holds the library's locks, and in a child it would hold them for ever. So
//! a fork waits until no thread is between [`detach`] and its end, or its next [`attach`].

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use pyo3::prelude::*;

/// The threads that are computing. These are atomics, since a lock could itself be held in a child.
static WORKING: AtomicUsize = AtomicUsize::new(0);
static IS_FORKING: AtomicBool = AtomicBool::new(false);

/// How often a thread looks whether a fork is over, or may start.
const POLL: Duration = Duration::from_micros(200);

thread_local! {
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
    /// The thread that forks may still work, in another library's hook or a destructor.
    static IS_FORKER: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` without the GIL. Any lock that is held for long must be taken inside.
pub fn detach<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| {
        let _restore = Restore(set_working(true));
        work()
    })
}

/// Runs `work` with the GIL, from inside [`detach`] or not.
pub fn attach<T>(work: impl FnOnce(Python<'_>) -> T) -> T {
    let _restore = Restore(set_working(false));
    Python::attach(work)
}

/// Waits for the other threads' work, and lets no more start. The caller holds the GIL on its return.
pub fn before_fork(py: Python<'_>) {
    py.detach(|| {
        while IS_FORKING.swap(true, SeqCst) {
            std::thread::sleep(POLL);
        }
        while WORKING.load(SeqCst) > 0 {
            std::thread::sleep(POLL);
        }
    });
    IS_FORKER.set(true);
}

pub fn after_fork(is_child: bool) {
    IS_FORKER.set(false);
    if is_child {
        // A thread may have counted itself just before it saw the flag.
        WORKING.store(0, SeqCst);
    }
    IS_FORKING.store(false, SeqCst);
}

/// Counts this thread in or out, and returns what it was.
fn set_working(is_working: bool) -> bool {
    let was_working = IS_WORKING.replace(is_working);
    if was_working && !is_working {
        WORKING.fetch_sub(1, SeqCst);
    } else if is_working && !was_working {
        WORKING.fetch_add(1, SeqCst);
        while IS_FORKING.load(SeqCst) && !IS_FORKER.get() {
            WORKING.fetch_sub(1, SeqCst);
            std::thread::sleep(POLL);
            WORKING.fetch_add(1, SeqCst);
        }
    }
    was_working
}

struct Restore(bool);

impl Drop for Restore {
    fn drop(&mut self) {
        set_working(self.0);
    }
}
