//! Which members train side by side, and on how many threads each.
//!
//! A table's steps are too short to split well, so the CPU's threads take a member each. The members
//! that are left over when no whole round remains then share all the threads. For five on two:
//!
//! ```text
//! thread 0   | member 0 | member 2 | 4 |
//! thread 1   | member 1 | member 3 | 4 |
//! ```
//!
//! On a card each member has its own stream, and a host thread that mostly waits for it.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;

use warpmill::Device;
use warpmill::train::{Progress, Session};

use crate::Result;

/// More streams than the driver's default of eight hardware queues would not overlap.
const MOST_STREAMS: usize = 8;

/// Members of which `at_once` train at a time. One wave ends before the next begins.
#[derive(Debug, PartialEq)]
pub struct Wave {
    members: Range<usize>,
    at_once: usize,
}

/// The device for each of `members`, and their waves. Together they use only `device`'s threads.
pub fn divide(device: &Device, members: usize) -> Result<(Vec<Device>, Vec<Wave>)> {
    let Some(threads) = device.threads() else {
        let wave = Wave { members: 0..members, at_once: MOST_STREAMS };
        return Ok((vec![device.clone(); members], vec![wave]));
    };
    let left_over = members % threads;
    let in_rounds = members - left_over;
    let own_device = |member| match (member < in_rounds, left_over) {
        (true, _) => device.with_threads(1),
        (false, 1) => Ok(device.clone()),
        (false, _) => device.with_threads(threads / left_over),
    };
    let waves = vec![
        Wave { members: 0..in_rounds, at_once: threads },
        Wave { members: in_rounds..members, at_once: left_over },
    ];
    Ok(((0..members).map(own_device).collect::<warpmill::Result<_>>()?, waves))
}

/// Takes each session that has yet to end `epoch` to its end, unless `on_step` breaks off.
pub fn advance(
    sessions: &mut [Session],
    waves: &[Wave],
    epoch: usize,
    mut on_step: impl FnMut(Progress) -> ControlFlow<()>,
) -> Result<()> {
    let is_behind = |session: &Session| !session.is_finished() && session.history().len() < epoch;
    let steps = sessions.iter().map(Session::steps_per_epoch).fold(1, usize::max);
    // For each member, how many of those it has taken; one with fewer skips the first.
    let mut taken: Vec<_> =
        sessions.iter().map(|it| if is_behind(it) { 0 } else { steps }).collect();
    let stop = AtomicBool::new(false);
    let mut report = |member: usize, mut progress: Progress| {
        taken[member] = progress.step + steps - progress.steps;
        (progress.step, progress.steps) = (taken.iter().sum::<usize>() / taken.len(), steps);
        if on_step(progress).is_break() {
            stop.store(true, Ordering::Relaxed);
        }
    };
    for Wave { members, at_once } in waves {
        let wave = members.clone().zip(&mut sessions[members.clone()]);
        let behind: Vec<_> = wave.filter(|(_, session)| is_behind(session)).collect();
        let threads = behind.len().min(*at_once);
        let queue = Queue { members: Mutex::new(behind.into_iter()), stop: &stop };
        let failures = match threads {
            0 | 1 => queue.work(&mut report),
            _ => queue.work_on_threads(threads, &mut report)?,
        };
        // The lowest member's, so that the error does not depend on the timing.
        if let Some((_, error)) = failures.into_iter().min_by_key(|(member, _)| *member) {
            return Err(error.into());
        }
    }
    Ok(())
}

/// The members of a wave that no thread has taken yet.
struct Queue<'a> {
    members: Mutex<std::vec::IntoIter<(usize, &'a mut Session)>>,
    stop: &'a AtomicBool,
}

/// Members whose epoch failed, each with its error.
type Failures = Vec<(usize, warpmill::Error)>;

impl Queue<'_> {
    /// Trains one member after another for an epoch, on this thread.
    fn work(&self, mut report: impl FnMut(usize, Progress)) -> Failures {
        let is_stopped = || self.stop.load(Ordering::Relaxed);
        let next = || self.members.lock().unwrap_or_else(PoisonError::into_inner).next();
        let mut failures = Vec::new();
        while let Some((member, session)) = next().filter(|_| !is_stopped()) {
            let ended = session.next_epoch(|progress| {
                report(member, progress);
                if is_stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            failures.extend(ended.err().map(|error| (member, error)));
        }
        failures
    }

    /// The same on new `threads`. This one only calls `report`, which may have to stay on it.
    fn work_on_threads(
        &self,
        threads: usize,
        mut report: impl FnMut(usize, Progress),
    ) -> Result<Failures> {
        thread::scope(|scope| {
            let (sender, steps) = mpsc::channel();
            let spawn = |sender: mpsc::Sender<_>| {
                thread::Builder::new().spawn_scoped(scope, move || {
                    // A thread waits until its first step has been reported, which drops `receipt`.
                    // A short epoch could otherwise always end before a request to stop is seen.
                    let (receipt, reported) = mpsc::channel::<()>();
                    let mut receipt = Some(receipt);
                    self.work(|member, progress| {
                        // This fails only if another thread could not start, which is the error.
                        _ = sender.send((member, progress, receipt.take()));
                        _ = reported.recv();
                    })
                })
            };
            let workers = std::iter::repeat_n(sender, threads).map(spawn);
            let workers = workers.collect::<Result<Vec<_>, _>>();
            let workers = workers.map_err(|it| problem!(Backend, "cannot start a thread: {it}"))?;
            steps.into_iter().for_each(|(member, progress, _receipt)| report(member, progress));
            let ended = workers.into_iter().map(|worker| worker.join());
            Ok(ended.flat_map(|it| it.unwrap_or_else(|it| std::panic::resume_unwind(it))).collect())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_wave_has_more_threads_than_the_device() {
        for (threads, wanted) in
            [(1, [1; 5]), (2, [1, 1, 1, 1, 2]), (3, [1; 5]), (4, [1, 1, 1, 1, 4]), (16, [3; 5])]
        {
            let (devices, waves) = divide(&Device::cpu_with_threads(threads).unwrap(), 5).unwrap();
            let own: Vec<usize> = devices.iter().filter_map(Device::threads).collect();
            assert_eq!(own, wanted);
            for Wave { members, at_once } in waves {
                assert!(own[members].iter().take(at_once).sum::<usize>() <= threads);
            }
        }
    }
}
