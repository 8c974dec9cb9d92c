//! Keeping the compiler from optimizations that cost a GPU more than they save.

use core::arch::asm;
use core::ops::Range;

/// `value`, hidden from the compiler at no cost: ptxas drops the copy that hides it.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: this copies a register to itself.
    unsafe { asm!("mov.b64 {0}, {0};", inout(reg64) value, options(pure, nomem, nostack)) };
    value
}

/// `0..count`, for a loop that must not be unrolled, as all but the longest otherwise are.
#[inline(always)]
pub fn rolled(count: u32) -> Range<u32> {
    0..if count <= 1 { count } else { opaque(count.into()) as u32 }
}

/// Keeps the branch that holds this call, where the compiler would run both sides and select.
#[inline(always)]
pub(crate) fn keep_branch() {
    // SAFETY: this does nothing.
    unsafe { asm!("", options(nomem, nostack)) }
}

/// `value`, as if it were first known here. What follows from it is then not computed ahead of an
/// enclosing loop, to take up registers all through it.
#[inline(always)]
pub(crate) fn anchored(mut value: u32) -> u32 {
    // SAFETY: this copies a register to itself.
    unsafe { asm!("mov.b32 {0}, {0};", inout(reg32) value, options(nomem, nostack)) };
    value
}

/// Calls `body` `count` times, which is at least once, in a loop that the compiler does not unroll.
#[inline(always)]
pub(crate) fn repeat(mut count: u32, mut body: impl FnMut()) {
    loop {
        body();
        count = anchored(count - 1);
        if count == 0 {
            return;
        }
    }
}
