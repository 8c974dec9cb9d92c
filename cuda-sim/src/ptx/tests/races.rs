//! Races are found whichever access happens to run first.

use super::{BASE, Probe, probe};
use crate::ptx::FaultKind::*;

#[test]
fn reading_another_warps_word_needs_a_barrier_after_the_write() {
    let kernel = probe(
        "st.shared.u32 [%st], %t;
        bar.warp.sync -1;
        ld.shared.u32 %r0, [%s]; // here",
    )
    .threads(64);
    let fault = kernel.fails(SharedRace);
    assert_eq!((fault.thread, fault.address), ([32, 0, 0], Some(0)));
    assert_eq!(
        fault.detail,
        "thread 0 of this block, at line 14, wrote it, and nothing orders the two"
    );
    kernel.with("bar.warp.sync -1", "bar.sync 0").passes();
}

#[test]
fn reusing_a_tile_needs_a_barrier_after_the_reads() {
    let kernel = probe(
        "st.shared.u32 [%st], %t;
        bar.sync 0;
        xor.b32 %r1, %st, 128;
        ld.shared.u32 %r0, [%r1];
        st.shared.u32 [%st], %r0; // here",
    )
    .threads(64);
    kernel.with("[%r1];", "[%r1]; bar.sync 0;").passes();
    // The first warp's write runs before the second warp's read.
    kernel.with(" // here", "").with("[%r1];", "[%r1]; // here").fails(SharedRace);
    // And here a write runs after the read.
    kernel
        .with("st.shared.u32 [%st], %r0", "setp.ge.u32 %p0, %t, 32; @%p0 st.shared.u32 [%st], %r0")
        .fails(SharedRace);
}

#[test]
fn lanes_of_one_warp_race_too() {
    let kernel = probe(
        "st.shared.u32 [%st], %t;
        xor.b32 %r1, %st, 4;
        ld.shared.u32 %r0, [%r1]; // here",
    );
    kernel.fails(SharedRace);
    kernel.with("xor", "bar.warp.sync -1; xor").passes();
}

#[test]
fn a_writer_races_with_the_others_who_read_the_same_word() {
    for writer in [0, 5, 31] {
        probe(&format!(
            "st.shared.u32 [%st], %t;
            bar.sync 0;
            ld.shared.u32 %r0, [%s];
            setp.eq.u32 %p0, %t, {writer};
            @%p0 ld.shared.u32 %r0, [%s];
            @%p0 st.shared.u32 [%s], 9; // here"
        ))
        .fails(SharedRace);
    }
}

#[test]
fn two_writes_in_a_block_race_unless_they_agree() {
    let kernel = probe("st.shared.u32 [%s], %t; // here");
    kernel.fails(SharedRace);
    kernel.with("%t", "7").threads(64).passes();
    probe("st.global.u32 [%g], %t; // here").fails(GlobalRace);
}

#[test]
fn neighbouring_bytes_do_not_race() {
    let kernel = probe(
        "add.u32 %r1, %s, %t;
        st.shared.u8 [%r1], %t;
        ld.shared.u8 %r0, [%r1]; // here",
    );
    kernel.passes();
    kernel.with("u8 %r0, [%r1]", "u32 %r0, [%s]").fails(SharedRace);
}

#[test]
fn blocks_race_whichever_writes() {
    let both = probe("st.global.u32 [%gt], 1; // here").blocks(2).fails(GlobalRace);
    assert_eq!((both.block, both.address), ([1, 0, 0], Some(BASE)));
    assert!(both.detail.starts_with("thread 0 of block 0,"), "{both}");

    let kernel = probe(
        "setp.eq.u32 %p0, %b, 0;
        bar.sync 0;
        @%p0 st.global.u32 [%gt], 1;
        @!%p0 ld.global.u32 %r0, [%gt];
        bar.sync 0;",
    )
    .blocks(2);
    kernel.with("%r0, [%gt];", "%r0, [%gt]; // here").fails(GlobalRace);
    kernel.with("%b, 0", "%b, 1").with("[%gt], 1;", "[%gt], 1; // here").fails(GlobalRace);
    kernel.with("%r0, [%gt]", "%r0, [%gt+128]").passes();
}

#[test]
fn atomics_race_only_with_plain_accesses() {
    let kernel = probe("atom.global.add.u32 %r0, [%g], 1; // here").threads(64).blocks(3);
    assert_eq!(kernel.words()[0], 192);
    kernel.with("atom", "ld.global.u32 %r0, [%g];\n atom").fails(GlobalRace);
}

#[test]
fn atomics_take_maxima_and_exchange() {
    let kernel = probe("sub.u32 %r1, %t, 5; red.global.max.s32 [%g+8], %r1;").blocks(2);
    assert_eq!(kernel.words()[2], 26);
    assert_eq!(kernel.with("s32", "u32").words()[2], u32::MAX);
    let claims = probe("atom.global.exch.b32 %r0, [%g+28], 0;");
    assert_eq!((claims.results().iter().sum::<u32>(), claims.words()[7]), (7, 0));
}

#[test]
fn the_read_only_cache_may_not_read_what_the_kernel_wrote() {
    let kernel = probe(
        "st.global.u32 [%gt], 1;
        ld.global.nc.u32 %r0, [%gt]; // here",
    );
    kernel.fails(GlobalRace);
    kernel.with(".nc", "").passes();
}

/// Each thread writes a word. The block that draws the last ticket adds up the first block's and
/// its own, and resets the counter.
fn last_block_sums() -> Probe {
    probe(
        "mad.wide.u32 %d0, %b, 256, %gt;
        st.global.u32 [%d0+4096], %t;
        membar.gl; bar.sync 0;
        @%first atom.global.add.u32 %r1, [%g], 1;
        @%first st.shared.u32 [%s], %r1;
        bar.sync 0;
        ld.shared.u32 %r1, [%s];
        setp.ne.u32 %p0, %r1, 2;
        @%p0 ret;
        fence.acq_rel.gpu;
        ld.global.u32 %r2, [%gt+4096]; // here
        ld.global.u32 %r3, [%d0+4096];
        add.u32 %r2, %r2, %r3;
        st.global.u32 [%gt+4096], %r2;
        @%first st.global.u32 [%g], 0;",
    )
    .threads(64)
    .blocks(3)
}

#[test]
fn fences_and_a_counter_order_blocks() {
    let kernel = last_block_sums();
    let words = kernel.words();
    assert_eq!((words[0], words[1024 + 63]), (0, 126));

    let one_fence = kernel.with("membar.gl; bar.sync 0;", "bar.sync 0; @%first membar.gl;");
    one_fence.passes();
    let unfenced = kernel.with("membar.gl;", "").with("fence.acq_rel.gpu;", "");
    unfenced.with("atom.global", "atom.acq_rel.gpu.global").passes();
}

#[test]
fn every_link_of_that_chain_is_needed() {
    let kernel = last_block_sums();
    kernel.with("membar.gl;", "").fails(GlobalRace);
    kernel.with("membar.gl;", "membar.cta;").fails(GlobalRace);
    kernel.with("fence.acq_rel.gpu;", "").fails(GlobalRace);
    let unpublished = [
        kernel.with("membar.gl; bar.sync 0;", "membar.gl;"),
        kernel.with("membar.gl;", "@%first membar.gl;"),
        kernel.with("fence.acq", "@%first fence.acq"),
    ];
    for kernel in unpublished {
        assert_eq!(kernel.fails(GlobalRace).thread, [1, 0, 0]);
    }
}

#[test]
fn order_passes_along_a_chain_of_flags() {
    let kernel = probe(
        "mad.wide.u32 %d0, %b, 4, %g;
        ld.acquire.gpu.global.u32 %r0, [%d0];
        setp.ne.u32 %p0, %b, 1;
        @%p0 st.global.u32 [%g+64], %b; // here
        st.release.gpu.global.u32 [%d0+4], 1;",
    )
    .threads(1)
    .blocks(3);
    kernel.passes();
    kernel.with("st.release", "@%p0 st.release").fails(GlobalRace);
}
