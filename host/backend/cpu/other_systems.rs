//! The free memory of systems that have no `/proc` to tell it.

/// What macOS could hand out without swapping: the share that `memory_pressure` calls free.
#[cfg(target_os = "macos")]
pub(super) fn free_bytes() -> Option<usize> {
    let number = |name: &std::ffi::CStr| {
        let (mut value, mut size) = (0usize, size_of::<usize>());
        // SAFETY: it writes at most `size` bytes to `value`. Fewer are its low end.
        let status = unsafe {
            let value = (&raw mut value).cast();
            libc::sysctlbyname(name.as_ptr(), value, &mut size, std::ptr::null_mut(), 0)
        };
        (status == 0 && value > 0).then_some(value)
    };
    (number(c"hw.memsize")? / 100).checked_mul(number(c"kern.memorystatus_level")?)
}

/// What Windows could hand out without swapping, its file cache included.
#[cfg(windows)]
pub(super) fn free_bytes() -> Option<usize> {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

    let length = size_of::<MEMORYSTATUSEX>() as u32;
    let mut status = MEMORYSTATUSEX { dwLength: length, ..Default::default() };
    // SAFETY: it writes only `status`, whose length it is told.
    let is_known = unsafe { GlobalMemoryStatusEx(&mut status) } != 0;
    usize::try_from(status.ullAvailPhys).ok().filter(|_| is_known)
}

#[cfg(not(any(target_os = "macos", windows)))]
pub(super) fn free_bytes() -> Option<usize> {
    None
}
