//! The header of an IDX file: two zeros, the element type, the rank, then each dimension.

use std::io::Read;

use super::Header;
use super::element::{Element, Kind};
use crate::Result;

pub fn read_header(reader: &mut dyn Read) -> Result<Header> {
    let mut word = [0; 4];
    reader.read_exact(&mut word)?;
    let [_, _, code, rank] = word;
    let (kind, bytes) = match code {
        0x08 => (Kind::Unsigned, 1),
        0x09 => (Kind::Signed, 1),
        0x0b => (Kind::Signed, 2),
        0x0c => (Kind::Signed, 4),
        0x0d => (Kind::Float, 4),
        0x0e => (Kind::Float, 8),
        _ => bail!(Damaged, "it starts like an IDX file, but {code:#04x} is no IDX element type"),
    };
    let mut shape = Vec::new();
    for _ in 0..rank {
        reader.read_exact(&mut word)?;
        shape.push(u32::from_be_bytes(word).into());
    }
    let element = Element { kind, bytes, big_endian: true };
    Ok(Header { element, shape, fortran_order: false, bytes: 4 + 4 * u64::from(rank) })
}
