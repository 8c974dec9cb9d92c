//! An input encoding's passes.

use super::Cuda;
use crate::backend::command::{Encode, EncodeBackward, Execute};
use crate::{Error, Result};

impl Execute<Cuda> for Encode {
    unsafe fn execute(&self, _: &mut Cuda) -> Result<()> {
        Err(Error::invalid("this device has no kernel for encodings"))
    }
}

impl Execute<Cuda> for EncodeBackward {
    unsafe fn execute(&self, _: &mut Cuda) -> Result<()> {
        Err(Error::invalid("this device has no kernel for encodings"))
    }
}
