//! Computing on PyTorch's OpenMP threads.
//!
//! Those spin for milliseconds after each of PyTorch's operations, so threads of our own would get
//! only a share of the cores.

use std::ffi::{CString, c_int, c_uint, c_void};
use std::sync::OnceLock;

use pyo3::prelude::*;

use crate::backend::Stream;
use crate::device::Device;
use crate::error::Result;
use crate::process::Process;

type Job<'a> = &'a (dyn Fn(usize) + Sync);
type Parallel =
    unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);
type ThreadNumber = unsafe extern "C" fn() -> c_int;

/// `GOMP_parallel`, which GNU's, LLVM's and Intel's runtimes all have, and `omp_get_thread_num`.
static RUNTIME: OnceLock<(Parallel, ThreadNumber)> = OnceLock::new();

/// A stream on `threads` threads of the OpenMP that the loaded `library` uses.
///
/// It is None if there is no such runtime, and in a child of `fork`, where GNU's would hang.
#[pyfunction]
pub fn openmp_stream(py: Python<'_>, library: &str, threads: usize) -> Result<Option<Stream>> {
    let found = CString::new(library).ok().and_then(|library| find(&library));
    let Some(runtime) = found.filter(|_| !is_child_of_fork()) else { return Ok(None) };
    RUNTIME.get_or_init(|| runtime);
    // SAFETY: a parallel region runs its function once on each thread, numbered from 0, and waits.
    let stream =
        unsafe { warpmill::Device::cpu_with_borrowed_threads(threads, region) }?.stream()?;
    Ok(Some(Stream::over(stream, &Device::by_ordinal(py, None)?, false)))
}

/// Linux also knows of a fork from before this module was imported.
fn is_child_of_fork() -> bool {
    const PF_FORKNOEXEC: u32 = 0x40;
    let status = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    // The flags are the seventh field after the program's name, which is in brackets.
    let flags = status.rsplit(')').next().and_then(|fields| fields.split_whitespace().nth(6));
    let flags = flags.and_then(|flags| flags.parse::<u32>().ok()).unwrap_or(0);
    !Process::current().is_first() || flags & PF_FORKNOEXEC != 0
}

fn region(threads: usize, job: Job<'_>) {
    unsafe extern "C" fn run(data: *mut c_void) {
        // SAFETY: `region` passes this pair, and waits for us. The pool's jobs do not unwind.
        unsafe {
            let (job, number) = *data.cast::<(Job<'_>, ThreadNumber)>();
            job(number() as usize);
        }
    }

    match RUNTIME.get().filter(|_| Process::current().is_first()) {
        Some(&(parallel, number)) => {
            let mut data = (job, number);
            // SAFETY: `data` outlives the region, and is what `run` takes.
            unsafe { parallel(run, (&raw mut data).cast(), threads as c_uint, 0) }
        }
        None => job(0),
    }
}

#[cfg(target_os = "linux")]
fn find(library: &CString) -> Option<(Parallel, ThreadNumber)> {
    use std::mem::transmute;
    use std::ptr::NonNull;

    // SAFETY: nothing new is loaded, the handle is never closed, and the types are OpenMP's.
    unsafe {
        let handle =
            NonNull::new(libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
        let [parallel, number] = [c"GOMP_parallel", c"omp_get_thread_num"]
            .map(|name| libc::dlsym(handle.as_ptr(), name.as_ptr()));
        let parallel = transmute::<*mut c_void, Option<Parallel>>(parallel);
        parallel.zip(transmute::<*mut c_void, Option<ThreadNumber>>(number))
    }
}

#[cfg(not(target_os = "linux"))]
fn find(_library: &CString) -> Option<(Parallel, ThreadNumber)> {
    None
}
