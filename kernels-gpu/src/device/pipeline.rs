//! Copies from global to shared memory that run while the thread goes on. From `sm_80` on.
//!
//! A thread starts copies, [`commit`]s them as a group, and later waits for its older groups. Other
//! threads see the data after a barrier that follows the wait.

use core::arch::asm;

use super::{Global, Shared};

/// Starts to copy 16 bytes, bypassing the L1 cache.
///
/// # Safety
/// Both addresses are aligned to 16 bytes and have that many. Until the copy is waited for, nothing
/// writes the source or uses the target.
#[inline(always)]
pub unsafe fn copy_16<T>(from: Global<T>, to: Shared<T>) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "cp.async.cg.shared.global [{}], [{}], 16;",
            in(reg32) to.address(), in(reg64) from.address(), options(nostack),
        );
    }
}

/// As [`copy_16`], but reads only the first `bytes`, and fills the rest of the target with zeros.
///
/// # Safety
/// As for [`copy_16`], but the source need have only those bytes, which are at most 16.
#[inline(always)]
pub(crate) unsafe fn copy_16_padded<T>(from: Global<T>, to: Shared<T>, bytes: u32) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "cp.async.cg.shared.global [{}], [{}], 16, {};",
            in(reg32) to.address(), in(reg64) from.address(), in(reg32) bytes, options(nostack),
        );
    }
}

/// Starts to copy 4 bytes.
///
/// # Safety
/// As for [`copy_16`], with 4 for 16.
#[inline(always)]
pub unsafe fn copy_4<T>(from: Global<T>, to: Shared<T>) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "cp.async.ca.shared.global [{}], [{}], 4;",
            in(reg32) to.address(), in(reg64) from.address(), options(nostack),
        );
    }
}

/// Makes a group of the copies that this thread has started since the last, if any.
#[inline(always)]
pub fn commit() {
    // SAFETY: this touches no memory.
    unsafe { asm!("cp.async.commit_group;", options(nostack)) }
}

/// Waits for all of this thread's groups but the `NEWEST`.
#[inline(always)]
pub fn wait_for_all_but<const NEWEST: u32>() {
    // SAFETY: this only waits.
    unsafe { asm!("cp.async.wait_group {};", const NEWEST, options(nostack)) }
}
