//! The sizes of a core's caches, from which the blocked kernels derive the sizes of their blocks.
//!
//! Blocks only decide the order in which sums are worked on, never the order of a sum's terms. So
//! a wrong size costs time, and changes no result.

use std::sync::LazyLock;

/// The bytes of one core's data caches. The default is this processor's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caches {
    pub(crate) l1: usize,
    pub(crate) l2: usize,
}

impl Caches {
    /// The largest first-level cache that is believed.
    pub(crate) const MAX_L1: usize = 128 << 10;

    /// Caches of these sizes, within reason: a virtual machine can report anything, and a second
    /// level of more than 2 MB is shared between cores.
    pub fn new(l1: usize, l2: usize) -> Self {
        Self { l1: l1.clamp(16 << 10, Self::MAX_L1), l2: l2.clamp(128 << 10, 2 << 20) }
    }

    /// How many items of `bytes` stay in the second level, and at least one. They get half of it,
    /// since the other operands pass through it too.
    pub(crate) fn kept_in_l2(self, bytes: usize) -> usize {
        (self.l2 / 2 / bytes.max(1)).max(1)
    }
}

impl Default for Caches {
    fn default() -> Self {
        static DETECTED: LazyLock<Caches> = LazyLock::new(|| {
            // Few processors have less than these, and blocks that are too small cost little.
            Caches::new(reported(1).unwrap_or(32 << 10), reported(2).unwrap_or(512 << 10))
        });
        *DETECTED
    }
}

/// The bytes of the cache that holds data at `level`.
fn reported(level: u32) -> Option<usize> {
    cfg_select! {
        target_arch = "x86_64" => { from_cpuid(level) }
        target_os = "macos" => { from_sysctl(level) }
        _ => { from_sysfs(0, level) }
    }
    .filter(|&bytes| bytes > 0)
}

#[cfg(target_arch = "x86_64")]
fn from_cpuid(level: u32) -> Option<usize> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};

    /// Intel's and AMD's lists of caches, which have one format.
    const LEAVES: [u32; 2] = [4, 0x8000_001d];
    const END: u32 = 0;
    const INSTRUCTIONS: u32 = 2;

    let exists = |&leaf: &u32| leaf <= __cpuid(leaf & 0x8000_0000).eax;
    let list = |leaf| {
        (0..8).map(move |index| __cpuid_count(leaf, index)).take_while(|it| it.eax & 31 != END)
    };
    let mut caches = LEAVES.into_iter().filter(exists).flat_map(list);
    let cache = caches.find(|it| it.eax & 31 != INSTRUCTIONS && it.eax >> 5 & 7 == level)?;
    // The ways, partitions, bytes in a line and sets, each less one.
    let factors = [cache.ebx >> 22, cache.ebx >> 12 & 1023, cache.ebx & 4095, cache.ecx];
    factors.into_iter().try_fold(1, |bytes: usize, factor| bytes.checked_mul(factor as usize + 1))
}

/// The caches of the fastest kind of core.
#[cfg(all(target_os = "macos", not(target_arch = "x86_64")))]
fn from_sysctl(level: u32) -> Option<usize> {
    let name =
        if level == 1 { c"hw.perflevel0.l1dcachesize" } else { c"hw.perflevel0.l2cachesize" };
    // The value has four or eight bytes, and the processor is little-endian.
    let (mut bytes, mut len) = (0usize, size_of::<usize>());
    // SAFETY: the name ends in a zero, `bytes` has room for `len`, and no new value is given.
    let status = unsafe {
        libc::sysctlbyname(
            name.as_ptr(),
            (&raw mut bytes).cast(),
            &mut len,
            std::ptr::null_mut(),
            0,
        )
    };
    (status == 0).then_some(bytes)
}

/// What Linux says of a core. Other systems have no such files.
#[cfg(any(test, not(any(target_arch = "x86_64", target_os = "macos"))))]
fn from_sysfs(core: usize, level: u32) -> Option<usize> {
    (0..8).find_map(|index| {
        let folder = format!("/sys/devices/system/cpu/cpu{core}/cache/index{index}");
        let read = |file| std::fs::read_to_string(format!("{folder}/{file}")).ok();
        if read("level")?.trim().parse() != Ok(level) || read("type")?.trim() == "Instruction" {
            return None;
        }
        read("size")?.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1024)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sizes_are_those_that_linux_gives() {
        for level in [1, 2] {
            // Cores can be of several kinds, and this thread may be on any.
            let known: Vec<_> = (0..).map_while(|core| from_sysfs(core, level)).map(Some).collect();
            assert!(known.is_empty() || known.contains(&reported(level)), "{level}: {known:?}");
        }
    }
}
