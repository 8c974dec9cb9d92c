//! The header of a `.npy` file.

use std::io::Read;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::Header;
use super::element::{Element, Kind};
use crate::Result;

/// NumPy's own limit.
const HEADER_BYTES: usize = 10_000;
/// The longest class name.
const TEXT_BYTES: usize = 4096;
const STRUCTURED: &str = "it holds records with named fields; save a plain array, or a CSV file";

pub fn read_header(reader: &mut dyn Read) -> Result<Header> {
    let bytes = checked_header(reader)?;
    let header = NpyHeader::from_reader(bytes.as_slice());
    let header = header.map_err(|_| problem!(Damaged, "its NumPy header is damaged"))?;
    ensure!(
        !header.uses_pickled_array(),
        Unsupported,
        "it holds pickled objects, which could run code; save it after `.astype(float)` or \
         `.astype(str)`"
    );
    let DType::Plain(dtype) = header.dtype() else { bail!(Unsupported, "{STRUCTURED}") };
    let size = dtype.num_bytes().unwrap_or(0);
    let kind = match (dtype.type_char(), size) {
        (TypeChar::Bool, 1) => Kind::Bool,
        (TypeChar::Uint, 1 | 2 | 4 | 8) => Kind::Unsigned,
        (TypeChar::Int, 1 | 2 | 4 | 8) => Kind::Signed,
        (TypeChar::Float, 2 | 4 | 8) => Kind::Float,
        (TypeChar::ByteStr, 1..=TEXT_BYTES) => Kind::Ascii,
        (TypeChar::UnicodeStr, 1..=TEXT_BYTES) => Kind::Unicode,
        _ => bail!(
            Unsupported,
            "its dtype {dtype} is not read; save it after `.astype(\"float32\")`"
        ),
    };
    Ok(Header {
        element: Element { kind, bytes: size, big_endian: dtype.endianness() == Endianness::Big },
        shape: header.shape().to_vec(),
        fortran_order: header.order() == Order::Fortran,
        bytes: bytes.len() as u64,
    })
}

/// The header's bytes, if they are safe to parse: `npyz` allocates whatever length is claimed,
/// recurses into brackets, and multiplies dimensions unchecked.
fn checked_header(reader: &mut dyn Read) -> Result<Vec<u8>> {
    let mut bytes = vec![0; 12];
    reader.read_exact(&mut bytes)?;
    let start = if bytes[6] == 1 { 10 } else { 12 };
    let length = bytes[8..start].iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
    ensure!((2..=HEADER_BYTES).contains(&length), Damaged, "its NumPy header is damaged");
    bytes.resize(start + length, 0);
    reader.read_exact(&mut bytes[12..])?;

    let text = String::from_utf8_lossy(&bytes[start..]);
    ensure!(text.matches(['(', '[', '{']).count() <= 2, Unsupported, "{STRUCTURED}");
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty());
    let product =
        numbers.try_fold(1u64, |all, run| all.checked_mul(run.parse::<u64>().ok()?.max(1)));
    ensure!(product.is_some(), Damaged, "its header claims more than any file holds");
    Ok(bytes)
}
