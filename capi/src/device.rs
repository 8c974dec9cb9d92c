//! Devices.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use warpmill::Device;

use crate::arguments::{create, need, text};
use crate::status::{c_string, free, guarded, warpmill_status};

/// The CPU, or one CUDA card.
pub struct warpmill_device {
    pub(crate) device: Device,
    name: CString,
}

impl From<Device> for warpmill_device {
    fn from(device: Device) -> Self {
        Self { name: c_string(&device.to_string()), device }
    }
}

/// The CPU with `threads` threads; with 0, one for each core that the process may use.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_device_cpu(
    threads: usize,
    out: Option<&mut MaybeUninit<*mut warpmill_device>>,
) -> warpmill_status {
    create(out, || {
        Ok(if threads == 0 { Device::cpu() } else { Device::cpu_with_threads(threads)? }.into())
    })
}

/// The CUDA card numbered `ordinal`.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_device_cuda(
    ordinal: usize,
    out: Option<&mut MaybeUninit<*mut warpmill_device>>,
) -> warpmill_status {
    create(out, || Ok(Device::cuda(ordinal)?.into()))
}

/// The fastest CUDA card, or the CPU if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_device_best(
    out: Option<&mut MaybeUninit<*mut warpmill_device>>,
) -> warpmill_status {
    create(out, || Ok(Device::best()?.into()))
}

/// A simulated card such as "gtx1080" or "h100", for testing without a GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_device_simulated(
    card: *const c_char,
    out: Option<&mut MaybeUninit<*mut warpmill_device>>,
) -> warpmill_status {
    create(out, || {
        // SAFETY: the header's contract.
        let card = unsafe { text("card", card) }?;
        #[cfg(sim)]
        return Ok(warpmill::sim::Simulator::new([card])?.device(0)?.into());
        #[cfg(not(sim))]
        Err(warpmill::Error::invalid(format!(
            "cannot simulate {card}: that needs 64-bit Linux and a build with the `sim` feature"
        )))
    })
}

/// The number of CUDA cards: 0 where there is no driver.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_device_cuda_count() -> usize {
    let mut count = 0;
    guarded(|| {
        count = Device::cuda_count();
        Ok(())
    });
    count
}

/// The device's name, valid for as long as the handle is. Empty for null.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_device_name(device: Option<&warpmill_device>) -> *const c_char {
    device.map_or(c"", |device| &device.name).as_ptr()
}

/// The bytes of a card's memory that freed buffers have left for later ones; 0 for the CPU or null.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_device_cached_memory(device: Option<&warpmill_device>) -> usize {
    device.map_or(0, |device| device.device.cached_memory())
}

/// Waits for the work on that memory, and gives it back to the driver for other libraries to use.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_device_release_cached_memory(
    device: Option<&warpmill_device>,
) -> warpmill_status {
    guarded(|| need!(device).device.release_cached_memory())
}

/// Frees the handle. What was made from it stays usable.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_device_free(device: Option<Box<warpmill_device>>) {
    free(device);
}
