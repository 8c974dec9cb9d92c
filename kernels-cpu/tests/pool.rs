//! The thread pool's promises.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use warpmill_kernels_cpu::{Isa, Pool};

#[test]
fn every_element_is_visited_once() {
    for threads in [0, 1, 2, 7] {
        let pool = Pool::new(threads).unwrap();
        for len in [0, 1, 5, 6, 1009] {
            let mut data = vec![0; len];
            pool.for_each_chunk(&mut data, 5, |start, chunk| {
                chunk.iter_mut().zip(start..).for_each(|(value, index)| *value += index + 1);
            });
            assert_eq!(data, (1..=len).collect::<Vec<_>>());
        }
    }
}

#[test]
fn a_thread_index_is_never_in_use_twice() {
    let pool = Pool::new(3).unwrap();
    let in_use = [const { AtomicBool::new(false) }; 3];
    pool.for_each(50, |thread, _| {
        assert!(!in_use[thread].swap(true, SeqCst));
        thread::yield_now();
        in_use[thread].store(false, SeqCst);
    });
}

#[test]
fn concurrent_and_nested_calls_finish() {
    let pool = Pool::new(3).unwrap();
    let calls = AtomicUsize::new(0);
    let nested = || pool.run(|_| pool.run(|_| _ = calls.fetch_add(1, SeqCst)));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..200).for_each(|_| nested()));
        }
    });
    assert_eq!(calls.into_inner(), 4 * 200 * 3 * 3);
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_survives() {
    let pool = Pool::new(2).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| pool.run(|thread| assert_eq!(thread, 0)))).is_err());
    let calls = AtomicUsize::new(0);
    pool.run(|_| _ = calls.fetch_add(1, SeqCst));
    assert_eq!(calls.into_inner(), 2);
}

#[test]
fn a_payload_that_panics_when_dropped_leaves_no_worker_behind() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            resume_unwind(Box::new(()));
        }
    }

    let pool = Pool::new(3).unwrap();
    // The second round shows that the first gave the workers back: the barrier needs them all.
    for _ in 0..2 {
        let all_started = Barrier::new(3);
        let region = || {
            pool.run(|_| {
                all_started.wait();
                resume_unwind(Box::new(Bomb));
            });
        };
        let payload = catch_unwind(AssertUnwindSafe(region)).unwrap_err();
        assert!(payload.is::<Bomb>(), "a destructor's panic unwound through the pool");
        std::mem::forget(payload);
    }
}

#[test]
fn instruction_sets_parse_by_name() {
    for isa in Isa::available() {
        assert_eq!(isa.name().parse(), Ok(isa));
    }
    assert!("mmx".parse::<Isa>().unwrap_err().to_string().contains("portable"));
}

#[test]
fn borrowed_threads_do_every_task_and_pass_on_a_panic() {
    /// Leaves one thread out, as a runtime may.
    fn region(threads: usize, job: &(dyn Fn(usize) + Sync)) {
        thread::scope(|scope| (0..threads - 1).for_each(|it| drop(scope.spawn(move || job(it)))));
    }

    // SAFETY: `region` numbers its threads from 0, and joins them.
    let pool = unsafe { Pool::borrowed(4, region) };
    let fail = || pool.for_each(9, |_, _| resume_unwind(Box::new(7)));
    assert_eq!(catch_unwind(AssertUnwindSafe(fail)).unwrap_err().downcast_ref(), Some(&7));
    for tasks in [2, 9] {
        let sum = AtomicUsize::new(0);
        pool.for_each(tasks, |thread, task| {
            assert!(thread < tasks);
            sum.fetch_add(1 << task, SeqCst);
        });
        assert_eq!(sum.into_inner(), (1 << tasks) - 1);
    }
}
