//! What the driver says about a card.

use cust::device::{Device, DeviceAttribute};
use cust::sys::{self, CUdevice_attribute};

use super::Checked;
use crate::Result;

#[derive(Clone, Debug)]
pub(crate) struct Card {
    pub ordinal: usize,
    pub device: Device,
    pub name: String,
    /// The architecture: 61 for `sm_61`.
    pub sm: u32,
    pub multiprocessors: u32,
    /// The most that a kernel can ask for.
    pub shared_bytes_per_block: u32,
    pub shared_bytes_per_multiprocessor: u32,
    pub clock_khz: u32,
    /// Whether its memory is the host's, as on a Jetson or a DGX Spark.
    pub integrated: bool,
}

impl Card {
    /// The oldest architecture that the kernels are built for.
    pub const OLDEST_SM: u32 = 52;

    /// Needs the card's platform entered, but no context.
    pub(super) fn query(ordinal: usize) -> Result<Self> {
        let device = Device::get_device(ordinal as u32).check("cuDeviceGet")?;
        let get = |which| attribute(device, which);
        Ok(Self {
            ordinal,
            device,
            name: device.name().check("cuDeviceGetName")?,
            sm: 10 * get(DeviceAttribute::ComputeCapabilityMajor)?
                + get(DeviceAttribute::ComputeCapabilityMinor)?,
            multiprocessors: get(DeviceAttribute::MultiprocessorCount)?,
            shared_bytes_per_block: opt_in_shared_bytes(device)?
                .max(get(DeviceAttribute::MaxSharedMemoryPerBlock)?),
            shared_bytes_per_multiprocessor: get(
                DeviceAttribute::MaxSharedMemoryPerMultiprocessor,
            )?,
            clock_khz: get(DeviceAttribute::ClockRate)?,
            integrated: get(DeviceAttribute::Integrated)? != 0,
        })
    }

    pub fn has_tensor_cores(&self) -> bool {
        self.sm >= 80
    }

    /// The `f32` operations a second that the ordinary cores can do at most.
    pub fn peak_flops(&self) -> f64 {
        let lanes = if matches!(self.sm, 60 | 70..=80) { 64 } else { 128 };
        2e3 * f64::from(self.multiprocessors * lanes) * f64::from(self.clock_khz)
    }
}

/// cust's enum lacks this attribute. Cards that have nothing to opt in to may give zero.
fn opt_in_shared_bytes(device: Device) -> Result<u32> {
    let which = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
    let mut bytes = 0;
    // SAFETY: the call writes one number.
    unsafe { sys::cuDeviceGetAttribute(&mut bytes, which, device.as_raw()) }
        .check("cuDeviceGetAttribute")?;
    Ok(bytes.unsigned_abs())
}

pub(crate) fn attribute(device: Device, which: DeviceAttribute) -> Result<u32> {
    device.get_attribute(which).map(i32::unsigned_abs).check("cuDeviceGetAttribute")
}
