//! Graphs, and the rules of capture.

use std::ptr::null_mut;
use std::thread;

use cust::sys::CUstreamCaptureMode::{self, *};
use cust::sys::{CUgraph, CUgraphExec, CUstream};
use warpmill_cuda_sim::FaultKind::{Capture, FreedInUse, Race};

use crate::rig::*;

pub fn begin(stream: CUstream) {
    ok!(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

pub fn end(stream: CUstream) -> Result<CUgraph, u32> {
    attempt(|out| call!(cuStreamEndCapture(stream, out)))
}

pub fn capture(stream: CUstream, work: impl FnOnce()) -> CUgraphExec {
    begin(stream);
    work();
    let graph = end(stream).unwrap();
    let executable = get(|out| call!(cuGraphInstantiateWithFlags(out, graph, 0)));
    ok!(cuGraphDestroy(graph));
    executable
}

#[test]
fn a_graph_runs_at_each_launch_and_not_at_its_capture() {
    let rig = Rig::one();
    let (kernel, words, [main, side]) = (kernel(), upload(&[0_u32; 2]), [stream(), stream()]);
    let graph = capture(main, || {
        increment(kernel, words, 2, main);
        order(main, side);
        increment(kernel, words + 4, 1, side);
        order(side, main);
    });
    assert_holds(words, [0_u32, 0]);
    // Launches of one graph follow each other even on different streams.
    ok!(cuGraphLaunch(graph, main));
    ok!(cuGraphLaunch(graph, side));
    ok!(cuGraphExecDestroy(graph));
    assert_holds(words, [2_u32, 4]);
    let counters = rig.machine.counters();
    assert_eq!((counters.launches, counters.graph_launches, counters.kernel_runs()), (0, 2, 4));
}

#[test]
fn only_a_graphs_longest_branch_counts_as_its_chain() {
    let rig = Rig::one();
    let (words, [main, side]) = (allocate(8), [stream(), stream()]);
    let graph = capture(main, || {
        fill(words, 0, 2, main);
        order(main, side);
        (0..2).for_each(|_| fill(words, 1, 1, main));
        (0..3).for_each(|_| fill(words + 4, 2, 1, side));
        order(side, main);
        fill(words, 3, 2, main);
    });
    (0..2).for_each(|_| ok!(cuGraphLaunch(graph, main)));
    assert_holds(words, [3_u32, 3]);
    assert_eq!(rig.machine.counters().chained_nodes, 2 * (1 + 3 + 1));
}

#[test]
fn a_graphs_branches_can_race() {
    let rig = Rig::one();
    let (words, [main, side]) = (allocate(4), [stream(), stream()]);
    let graph = capture(main, || {
        order(main, side);
        fill(words, 1, 1, main);
        fill(words, 2, 1, side);
        order(side, main);
    });
    ok!(cuGraphLaunch(graph, main));
    assert_eq!(sync(main), 719);
    rig.caught(Race, "branch 1 of a graph");
}

#[test]
fn a_graph_does_not_keep_its_memory_alive() {
    let rig = Rig::one();
    let (words, stream) = (allocate(4), stream());
    let graph = capture(stream, || fill(words, 1, 1, stream));
    ok!(cuMemFree_v2(words));
    ok!(cuGraphLaunch(graph, stream));
    assert_eq!(sync(stream), 700);
    rig.caught(FreedInUse, "a memset in branch 0");
}

#[test]
fn a_broken_rule_invalidates_the_capture_and_not_the_stream() {
    let rig = Rig::two();
    let (words, there, stream) = (upload(&[0_u32]), rig.on(1, || allocate(4)), stream());
    let (outside, [here, peer]) = (record(stream), [rig.contexts[0], rig.contexts[1]]);
    let violations: [(u32, &str, &dyn Fn() -> u32); 11] = [
        (900, "waiting for the stream", &|| sync(stream)),
        (900, "querying", &|| call!(cuStreamQuery(stream))),
        (900, "waiting for the context", &|| call!(cuCtxSynchronize())),
        (900, "allocating", &|| call!(cuMemAlloc_v2(&mut 0, 4))),
        (900, "freeing", &|| call!(cuMemFree_v2(words))),
        (900, "loading a module", &|| load(INCREMENT).unwrap_err()),
        (900, "pageable", &|| {
            call!(cuMemcpyHtoDAsync_v2(words, c"abc".as_ptr().cast(), 4, stream))
        }),
        (900, "peer copy", &|| call!(cuMemcpyPeerAsync(there, peer, words, here, 4, stream))),
        (905, "outside its capture", &|| call!(cuStreamWaitEvent(stream, outside, 0))),
        (906, "legacy stream", &|| call!(cuMemsetD8_v2(words, 0, 4))),
        (907, "recorded in a capture", &|| call!(cuEventQuery(record(stream)))),
    ];
    for (code, message, violation) in violations {
        begin(stream);
        assert_eq!(violation(), code, "{message}");
        rig.caught(Capture, message);
        assert_eq!(get(|out| call!(cuStreamIsCapturing(stream, out))) as u32, 2);
        assert_eq!((call!(cuMemsetD8Async(words, 0, 4, stream)), end(stream)), (901, Err(901)));
        assert_eq!(sync(stream), 0);
    }
}

#[test]
fn a_capture_must_be_joined_and_end_where_it_began() {
    let rig = Rig::one();
    let (words, [main, side]) = (allocate(4), [stream(), stream()]);
    begin(main);
    order(main, side);
    fill(words, 1, 1, side);
    assert_eq!(end(main), Err(904));
    rig.caught(Capture, "never joined");

    begin(main);
    order(main, side);
    assert_eq!((end(side), end(main)), (Err(903), Err(901)));
    rig.caught(Capture, "the stream that began it");

    assert_eq!(call!(cuStreamBeginCapture_v2(null_mut(), CU_STREAM_CAPTURE_MODE_GLOBAL)), 900);
    rig.caught(Capture, "legacy");
}

#[test]
fn only_a_global_capture_forbids_other_threads_to_allocate() {
    let allocation_during = |mode: CUstreamCaptureMode| {
        let rig = Rig::one();
        ok!(cuStreamBeginCapture_v2(stream(), mode));
        let (machine, context) = (rig.machine.clone(), rig.contexts[0] as usize);
        let other = thread::spawn(move || {
            let _entered = enter(&machine);
            ok!(cuCtxSetCurrent(context as _));
            call!(cuMemAlloc_v2(&mut 0, 4))
        });
        (other.join().unwrap(), rig.machine.take_faults().len())
    };
    assert_eq!(allocation_during(CU_STREAM_CAPTURE_MODE_GLOBAL), (900, 1));
    assert_eq!(allocation_during(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), (0, 0));
}
