//! A whole narrow network.

use super::{Card, Cuda};
use crate::backend::command::{Execute, NetworkShape, WholeNetwork};
use crate::{Error, Result};

pub(crate) fn fuses(_: &Card, _: &NetworkShape<'_>) -> bool {
    false
}

impl Execute<Cuda> for WholeNetwork {
    unsafe fn execute(&self, _: &mut Cuda) -> Result<()> {
        Err(Error::invalid("this device has no whole-network kernel"))
    }
}
