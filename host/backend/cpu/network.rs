//! A whole narrow network.

use super::{Cores, Cpu};
use crate::backend::command::{Execute, NetworkShape, WholeNetwork};
use crate::{Error, Result};

pub(crate) fn fuses(_: &Cores, _: &NetworkShape<'_>) -> bool {
    false
}

impl Execute<Cpu> for WholeNetwork {
    unsafe fn execute(&self, _: &mut Cpu) -> Result<()> {
        Err(Error::invalid("this device has no whole-network kernel"))
    }
}
