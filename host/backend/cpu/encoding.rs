//! An input encoding's passes.

use super::Cpu;
use crate::backend::command::{Encode, EncodeBackward, Execute};
use crate::{Error, Result};

impl Execute<Cpu> for Encode {
    unsafe fn execute(&self, _: &mut Cpu) -> Result<()> {
        Err(Error::invalid("this device has no kernel for encodings"))
    }
}

impl Execute<Cpu> for EncodeBackward {
    unsafe fn execute(&self, _: &mut Cpu) -> Result<()> {
        Err(Error::invalid("this device has no kernel for encodings"))
    }
}
