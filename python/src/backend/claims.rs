//! Keeping threads from racing on host memory, as Rust's borrows would.
//!
//! It goes by address, since two arrays of any library may share memory. A card needs none of this:
//! its work is queued, and the library orders it.

use std::ops::Range;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::lock;

/// Bytes that a call reads, or writes.
#[derive(Clone, PartialEq, Eq)]
pub struct Claim {
    pub addresses: Range<usize>,
    pub writes: bool,
}

struct Table {
    held: Vec<Claim>,
    waiting: usize,
}

static TABLE: Mutex<Table> = Mutex::new(Table { held: Vec::new(), waiting: 0 });
static RELEASED: Condvar = Condvar::new();

impl Claim {
    fn conflicts(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.addresses, &other.addresses);
        (self.writes || other.writes) && ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }
}

/// Claims that are held until it is dropped.
pub struct Held<'a>(&'a [Claim]);

/// Waits until no other call conflicts with `claims`, and takes them all at once.
pub fn hold(claims: &[Claim]) -> Held<'_> {
    let mut table = lock(&TABLE);
    while table.held.iter().any(|held| claims.iter().any(|claim| claim.conflicts(held))) {
        table.waiting += 1;
        table = RELEASED.wait(table).unwrap_or_else(PoisonError::into_inner);
        table.waiting -= 1;
    }
    table.held.extend_from_slice(claims);
    Held(claims)
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let mut table = lock(&TABLE);
        for claim in self.0 {
            let at = table.held.iter().position(|held| held == claim);
            at.map(|at| table.held.swap_remove(at));
        }
        if table.waiting > 0 {
            RELEASED.notify_all();
        }
    }
}
