//! A safetensors file of floating-point tensors, which are read and written as `f32`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use serde::Serialize;

use super::{Notes, replace_file};
use crate::backend::{vec_of, vec_with_room};
use crate::nn::{HostTensors, TensorShape};
use crate::{Error, ErrorKind, Result};

/// Raised when an older warpmill could not read a file, or would misread it. A file has the lowest
/// version that can hold it.
const LATEST_VERSION: u32 = 3;
/// The version of a file with several members, and of no other.
pub(super) const ENSEMBLE_VERSION: u32 = 3;
const OWN_KEYS: [&str; 5] = ["format", "format_version", "layers", "training", "crc32"];

pub(super) struct Tensors<'a> {
    path: &'a Path,
    pub tensors: BTreeMap<String, Tensor<'a>>,
    pub metadata: BTreeMap<String, String>,
}

pub(super) struct Tensor<'a> {
    pub shape: Vec<usize>,
    dtype: Dtype,
    /// Little-endian.
    bytes: Cow<'a, [u8]>,
}

/// Reads the file at `path`, and makes something of it.
pub(super) fn read<T>(path: &Path, make: fn(Tensors) -> Result<T>) -> Result<T> {
    let made = read_bytes(path).and_then(|bytes| make(Tensors::parse(path, &bytes)?));
    made.map_err(|error| match error.kind() {
        ErrorKind::OutOfMemory { .. } => error.during("load"),
        _ => error,
    })
}

/// What errors call a file that is in memory.
pub(super) fn in_memory() -> &'static Path {
    Path::new("the bytes")
}

/// What the names of a member's tensors start with, as in a `torch.nn.ModuleList`.
pub(super) fn member_prefix(member: usize, members: usize) -> String {
    if members == 1 { String::new() } else { format!("{member}.") }
}

/// The whole file, unless its start shows that it is of another kind.
fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let io = |source| Error::from(ErrorKind::Io { path: path.to_owned(), source });
    let (mut file, mut start) = (File::open(path).map_err(io)?, Vec::new());
    file.by_ref().take(9).read_to_end(&mut start).map_err(io)?;
    if start.get(8) != Some(&b'{') {
        return Ok(start);
    }
    let len = file.metadata().map_err(io)?.len();
    let mut bytes = vec_with_room(usize::try_from(len).unwrap_or(usize::MAX))?;
    bytes.extend(start);
    file.read_to_end(&mut bytes).map_err(io)?;
    Ok(bytes)
}

impl<'a> Tensors<'a> {
    /// A file of this format `version` with no tensors yet, to be written to `path`.
    pub fn new(path: &'a Path, version: u32, notes: &Notes) -> Result<Self> {
        if let Some(key) = OWN_KEYS.iter().find(|key| notes.contains_key(**key)) {
            return Err(Error::invalid(format!("a note cannot be called `{key}`; rename it")));
        }
        let mut metadata = notes.clone();
        metadata.insert("format".into(), "pt".into());
        metadata.insert("format_version".into(), version.to_string());
        Ok(Self { path, tensors: BTreeMap::new(), metadata })
    }

    /// Adds `values` under `prefix` and the names in `shapes`.
    pub fn add(&mut self, prefix: &str, shapes: &[TensorShape], values: &'a [Vec<f32>]) {
        for (TensorShape { name, shape }, values) in shapes.iter().zip(values) {
            self.tensors.insert(format!("{prefix}{name}"), Tensor::new(shape.clone(), values));
        }
    }

    pub fn set_json(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        self.metadata.insert(key.into(), serde_json::to_string(value).map_err(unwritable)?);
        Ok(())
    }

    pub fn write(self) -> Result<()> {
        self.serialize(replace_file)
    }

    pub fn into_bytes(self) -> Result<Vec<u8>> {
        self.serialize(|_, parts| {
            let mut bytes = vec_with_room(parts.iter().map(|part| part.len()).sum())?;
            parts.iter().for_each(|part| bytes.extend_from_slice(part));
            Ok(bytes)
        })
    }

    /// Adds the checksum. The same tensors and metadata always give the same bytes.
    fn serialize<T>(mut self, take: impl FnOnce(&Path, &[&[u8]]) -> Result<T>) -> Result<T> {
        self.metadata.insert("crc32".into(), self.checksum());
        let mut end = 0;
        let infos = self.tensors.iter().map(|(name, Tensor { shape, dtype, bytes })| {
            let data_offsets = (end, end + bytes.len());
            end = data_offsets.1;
            (name.clone(), TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets })
        });
        let header = Metadata::new(None, infos.collect()).map_err(unwritable)?;
        let mut header = serde_json::to_value(header).map_err(unwritable)?;
        header["__metadata__"] = serde_json::to_value(&self.metadata).map_err(unwritable)?;
        let mut header = header.to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        let length = (header.len() as u64).to_le_bytes();
        let data = self.tensors.values().map(|tensor| &*tensor.bytes);
        take(self.path, &[&length[..], &header].into_iter().chain(data).collect::<Vec<_>>())
    }

    pub fn verify_checksum(&self) -> Result<()> {
        match self.metadata.get("crc32") == Some(&self.checksum()) {
            true => Ok(()),
            false => Err(self.problem("the file is damaged: its checksum is wrong")),
        }
    }

    /// A model from release 0.1.0 or from PyTorch has no checksum.
    pub fn verify_any_checksum(&self) -> Result<()> {
        match self.metadata.get("crc32").is_none_or(|sum| *sum == self.checksum()) {
            true => Ok(()),
            false => Err(self.problem(
                "the file is damaged: its checksum is wrong; if it was changed on purpose, remove \
                 `crc32` from its metadata",
            )),
        }
    }

    /// `None` for a file that is not warpmill's.
    pub fn version(&self) -> Option<u32> {
        self.metadata.get("format_version")?.parse().ok()
    }

    /// The networks that it holds. An ensemble's are numbered from 0, and there are at least two.
    pub fn members(&self) -> usize {
        let has = |member: &usize| {
            let prefix = format!("{member}.");
            let next = self.tensors.range(prefix.clone()..).next();
            next.is_some_and(|(name, _)| name.starts_with(&prefix))
        };
        match self.version() {
            Some(ENSEMBLE_VERSION) => 2 + (2..).take_while(has).count(),
            _ => 1,
        }
    }

    /// The metadata under `key`, which must be there.
    pub fn json<T: serde::de::DeserializeOwned>(&self, key: &str) -> Result<T> {
        let json = self.metadata.get(key).map_or("", String::as_str);
        serde_json::from_str(json).map_err(|error| self.damaged(error))
    }

    /// Takes out the tensors that have `prefix` and the names in `shapes`. PyTorch's layers may
    /// lack a bias, which before format 2 means zeros.
    pub fn take(&mut self, prefix: &str, shapes: &[TensorShape]) -> Result<HostTensors> {
        let take = |wanted: &TensorShape| {
            let (name, shape) = (format!("{prefix}{}", wanted.name), &wanted.shape);
            match self.tensors.remove(&name) {
                Some(tensor) if tensor.shape == *shape => tensor.values().unwrap_or_else(|| {
                    let dtype = tensor.dtype;
                    Err(self.problem(format!("{name:?} is {dtype}, not F16, BF16, F32 or F64")))
                }),
                Some(Tensor { shape: found, .. }) => {
                    Err(self.problem(format!("{name:?} has the shape {found:?}, not {shape:?}")))
                }
                None if name.ends_with("bias") && self.version() < Some(2) => {
                    vec_of(std::iter::repeat_n(0.0, wanted.len()))
                }
                None => Err(self.problem(format!("it lacks the tensor {name:?}"))),
            }
        };
        shapes.iter().map(take).collect()
    }

    pub fn into_notes(mut self) -> Notes {
        self.metadata.retain(|key, _| !OWN_KEYS.contains(&key.as_str()));
        self.metadata
    }

    /// The error that says what is wrong with this file.
    pub fn problem(&self, problem: impl Into<String>) -> Error {
        ErrorKind::Format { path: self.path.to_owned(), problem: problem.into() }.into()
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        self.problem(format!("its metadata is damaged ({cause})"))
    }

    /// The CRC-32 of everything but itself.
    fn checksum(&self) -> String {
        let mut sum = crc32fast::Hasher::new();
        for (key, value) in self.metadata.iter().filter(|(key, _)| *key != "crc32") {
            sum.update(key.as_bytes());
            sum.update(value.as_bytes());
        }
        self.tensors.values().for_each(|tensor| sum.update(&tensor.bytes));
        format!("{:08x}", sum.finalize())
    }

    pub fn parse(path: &'a Path, bytes: &'a [u8]) -> Result<Self> {
        let mut file = Self { path, tensors: BTreeMap::new(), metadata: BTreeMap::new() };
        let header = match bytes {
            [] => Err("the file is empty".into()),
            [_, _, _, _, _, _, _, _, b'{', ..] => SafeTensors::read_metadata(bytes)
                .map_err(|error| format!("the file is truncated or damaged ({error})")),
            [b'P', b'K', ..] | [0x80, 2..=5, ..] => Err("this is a pickle, which could run code; \
                save the model with safetensors.torch.save_file"
                .into()),
            _ => Err("this is not a safetensors file".into()),
        };
        let (header_bytes, header) = header.map_err(|problem| file.problem(problem))?;
        file.metadata.extend(header.metadata().clone().into_iter().flatten());
        if let Some(version) = file.metadata.get("format_version")
            && !file.version().is_some_and(|number| (1..=LATEST_VERSION).contains(&number))
        {
            return Err(file.problem(format!(
                "it has format version {version:?}, and this warpmill reads up to \
                 {LATEST_VERSION}; use a newer one"
            )));
        }
        for (name, TensorInfo { dtype, shape, data_offsets: (start, end) }) in header.tensors() {
            let bytes = bytes[8 + header_bytes..][*start..*end].into();
            file.tensors.insert(name, Tensor { shape: shape.clone(), dtype: *dtype, bytes });
        }
        Ok(file)
    }
}

impl<'a> Tensor<'a> {
    fn new(shape: Vec<usize>, values: &'a [f32]) -> Self {
        let bytes = match cfg!(target_endian = "little") {
            true => bytemuck::cast_slice(values).into(),
            false => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        };
        Self { shape, dtype: Dtype::F32, bytes }
    }

    /// `None` for a type that is not read.
    fn values(&self) -> Option<Result<Vec<f32>>> {
        Some(match self.dtype {
            Dtype::F32 => self.converted(f32::from_le_bytes),
            Dtype::F64 => self.converted(|bytes| f64::from_le_bytes(bytes) as f32),
            Dtype::F16 => self.converted(|bytes| f16_to_f32(u16::from_le_bytes(bytes))),
            Dtype::BF16 => self.converted(|[low, high]| f32::from_le_bytes([0, 0, low, high])),
            _ => return None,
        })
    }

    fn converted<const N: usize>(&self, convert: impl Fn([u8; N]) -> f32) -> Result<Vec<f32>> {
        vec_of(self.bytes.as_chunks().0.iter().map(|bytes| convert(*bytes)))
    }
}

/// The number that an IEEE 754 half has the `bits` of.
pub fn f16_to_f32(bits: u16) -> f32 {
    let (exponent, fraction) = (u32::from(bits >> 10 & 31), bits & 1023);
    let magnitude = match exponent {
        0 => f32::from(fraction) / (1 << 24) as f32,
        31 if fraction == 0 => f32::INFINITY,
        31 => f32::NAN,
        _ => f32::from_bits((exponent + 127 - 15) << 23 | u32::from(fraction) << 13),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

fn unwritable(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("this cannot be written as safetensors: {error}"))
}
