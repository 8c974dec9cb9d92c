//! Host allocations, refused before the machine would swap or the cgroup would kill the process.

use std::alloc::{Layout, alloc, dealloc};
use std::cell::Cell;
use std::fs::read_to_string;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::other_systems;
use crate::backend::out_of_memory;
use crate::{Error, Result};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// Asking the kernel what is free takes several file reads, so it is done once in this many bytes.
const BYTES_BETWEEN_CHECKS: usize = 16 << 20;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

/// How many blocks this thread has been given.
pub(crate) fn allocations() -> u64 {
    ALLOCATIONS.get()
}

struct Block {
    address: usize,
    layout: Layout,
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `allocate` got this address with this layout, and nothing refers to it any more.
        unsafe { dealloc(std::ptr::with_exposed_provenance_mut(self.address), self.layout) }
    }
}

/// The address and owner of `bytes` uninitialized bytes, which is more than zero.
pub(crate) fn allocate(bytes: usize) -> Result<(u64, Box<dyn Send + Sync>)> {
    check_room(bytes)?;
    let alignment = if bytes >= HUGE_PAGE { HUGE_PAGE } else { CACHE_LINE };
    let layout = Layout::from_size_align(bytes, alignment).map_err(|_| refusal(bytes))?;
    // SAFETY: the size is not zero.
    let start = unsafe { alloc(layout) };
    if start.is_null() {
        return Err(refusal(bytes));
    }
    ask_for_huge_pages(start, bytes);
    ALLOCATIONS.set(allocations() + 1);
    let address = start.expose_provenance();
    Ok((address as u64, Box::new(Block { address, layout })))
}

/// An empty vector with room for `len` elements, for sizes that a caller decides.
pub fn vec_with_room<T>(len: usize) -> Result<Vec<T>> {
    let (bytes, mut vec) = (len.saturating_mul(size_of::<T>()), Vec::<T>::new());
    check_room(bytes)?;
    vec.try_reserve_exact(len).map_err(|_| refusal(bytes))?;
    ask_for_huge_pages(vec.as_mut_ptr().cast(), bytes);
    Ok(vec)
}

/// For as much of a new block as they can cover. Filling it then takes 512 times fewer faults.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn ask_for_huge_pages(start: *mut u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
        if bytes >= skipped + HUGE_PAGE {
            // SAFETY: the range is ours, and the advice changes no contents. If refused, pages stay small.
            unsafe {
                libc::madvise(start.add(skipped).cast(), bytes - skipped, libc::MADV_HUGEPAGE)
            };
        }
    }
}

/// `values.to_vec()`, with an error where that would abort. For the bindings to other languages.
pub fn try_to_vec<T: Copy>(values: &[T]) -> Result<Vec<T>> {
    let mut copy = vec_with_room(values.len())?;
    copy.extend_from_slice(values);
    Ok(copy)
}

fn check_room(bytes: usize) -> Result<()> {
    static UNCHECKED: AtomicUsize = AtomicUsize::new(0);
    let counted = bytes.min(BYTES_BETWEEN_CHECKS);
    if UNCHECKED.fetch_add(counted, Ordering::Relaxed) + counted >= BYTES_BETWEEN_CHECKS {
        UNCHECKED.store(0, Ordering::Relaxed);
        // The allocator itself keeps to `ulimit`, and may have room that is already mapped.
        if bytes > physical_room(Path::new("/")) {
            return Err(refusal(bytes));
        }
    }
    Ok(())
}

fn refusal(requested: usize) -> Error {
    out_of_memory(requested, available_memory())
}

/// The bytes that this process can still use without swapping; unlimited where that is not known.
pub(crate) fn available_memory() -> usize {
    available_under(Path::new("/"))
}

fn available_under(root: &Path) -> usize {
    physical_room(root).min(virtual_room(root))
}

/// What `ulimit -v` and `ulimit -d` leave for one allocation, which its alignment enlarges.
fn virtual_room(root: &Path) -> usize {
    let limits = read_to_string(root.join("proc/self/limits")).unwrap_or_default();
    let room = |(limit, used)| {
        let soft_and_hard = limits.lines().find_map(|line| line.strip_prefix(limit))?;
        let limit: usize = soft_and_hard.split_whitespace().next()?.parse().ok()?;
        let used = field(&root.join("proc/self/status"), used)? << 10;
        Some(limit.saturating_sub(used).saturating_sub(HUGE_PAGE))
    };
    let kinds = [("Max address space", "VmSize:"), ("Max data size", "VmData:")];
    kinds.into_iter().filter_map(room).min().unwrap_or(usize::MAX)
}

/// What the machine and the cgroups leave.
fn physical_room(root: &Path) -> usize {
    let machine = field(&root.join("proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
    let groups = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let version = [CGROUP_2, CGROUP_1].into_iter().find(|v| v.controller == controllers)?;
        let mount = root.join("sys/fs/cgroup").join(controllers);
        let group = Path::new(group.trim_start_matches('/'));
        group.ancestors().filter_map(|level| version.room(&mount.join(level))).min()
    });
    limits.chain(machine.or_else(other_systems::free_bytes)).min().unwrap_or(usize::MAX)
}

/// The names that one version of cgroups uses.
struct Cgroup {
    controller: &'static str,
    limit: &'static str,
    used: &'static str,
    /// File cache, which is counted as used but is given up on demand.
    cache: [&'static str; 2],
}

const CGROUP_2: Cgroup = Cgroup {
    controller: "",
    limit: "memory.max",
    used: "memory.current",
    cache: ["inactive_file", "active_file"],
};

const CGROUP_1: Cgroup = Cgroup {
    controller: "memory",
    limit: "memory.limit_in_bytes",
    used: "memory.usage_in_bytes",
    cache: ["total_inactive_file", "total_active_file"],
};

impl Cgroup {
    fn room(&self, group: &Path) -> Option<usize> {
        let number = |name| read_to_string(group.join(name)).ok()?.trim().parse::<usize>().ok();
        let (limit, used) = (number(self.limit)?, number(self.used)?);
        let cache = self.cache.iter().filter_map(|name| field(&group.join("memory.stat"), name));
        Some(limit.saturating_sub(used.saturating_sub(cache.sum())))
    }
}

/// The number after `name` in a file of `name number` lines.
fn field(file: &Path, name: &str) -> Option<usize> {
    let text = read_to_string(file).ok()?;
    let mut words = text.split_whitespace().skip_while(|word| *word != name);
    words.nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available(files: &[(&str, &str)]) -> usize {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in
            [("proc/meminfo", "MemFree: 1 kB\nMemAvailable: 8 kB\n")].iter().chain(files)
        {
            let file = root.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        available_under(root.path())
    }

    #[test]
    fn the_tightest_of_the_machine_and_every_enclosing_cgroup_counts() {
        assert_eq!(available(&[]), 8192);
        let version_2 = [
            ("proc/self/cgroup", "0::/outer/inner\n"),
            ("sys/fs/cgroup/outer/inner/memory.max", "max\n"),
            ("sys/fs/cgroup/outer/inner/memory.current", "10\n"),
            ("sys/fs/cgroup/outer/memory.max", "5000\n"),
            ("sys/fs/cgroup/outer/memory.current", "3000\n"),
            ("sys/fs/cgroup/outer/memory.stat", "anon 2500\ninactive_file 400\nactive_file 100\n"),
        ];
        assert_eq!(available(&version_2), 2500);
        // In a container the group's own path is not mounted, and its files are at the top.
        let version_1 = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/job\n4:memory:/job\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"),
        ];
        assert_eq!(available(&version_1), 3000);
    }

    #[test]
    fn the_soft_limits_of_the_process_count() {
        let under = |address_space: &str, data: &str| {
            let limits = format!(
                "Max data size  {data}  unlimited  bytes\nMax address space  {address_space}  unlimited  bytes\n"
            );
            let status = ("proc/self/status", "VmSize:\t3 kB\nVmData:\t1 kB\n");
            available(&[("proc/self/limits", &limits), status])
        };
        let tight = (HUGE_PAGE + 4096).to_string();
        assert_eq!(under("unlimited", "unlimited"), 8192);
        assert_eq!((under(&tight, "unlimited"), under("unlimited", &tight)), (1024, 3072));
    }
}
