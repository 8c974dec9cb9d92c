//! Element types, and the buffers that hold them.

use std::fmt;

use pyo3::prelude::*;
use warpmill::dlpack::DLDataType;
use warpmill::{Buffer, Element};

use crate::error::{Error, Result};

/// An element type, by NumPy's name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Dtype {
    name: &'static str,
    pub dlpack: DLDataType,
}

impl Dtype {
    pub const U8: Self = Self::of::<u8>("uint8");
    pub const I32: Self = Self::of::<i32>("int32");
    pub const U32: Self = Self::of::<u32>("uint32");
    pub const I64: Self = Self::of::<i64>("int64");
    pub const U64: Self = Self::of::<u64>("uint64");
    pub const F32: Self = Self::of::<f32>("float32");
    pub const F64: Self = Self::of::<f64>("float64");
    const ALL: [Self; 7] =
        [Self::F32, Self::F64, Self::U8, Self::I32, Self::U32, Self::I64, Self::U64];

    const fn of<T: Element>(name: &'static str) -> Self {
        Self { name, dlpack: DLDataType::of::<T>() }
    }

    /// From whatever `numpy.dtype` takes.
    pub fn parse(dtype: &Bound<'_, PyAny>) -> Result<Self> {
        let name = dtype.py().import("numpy")?.call_method1("dtype", (dtype,))?.to_string();
        Self::ALL.into_iter().find(|it| it.name == name).ok_or_else(|| unsupported(&name))
    }

    pub fn from_dlpack(dlpack: DLDataType) -> Result<Self> {
        Self::ALL.into_iter().find(|it| it.dlpack == dlpack).ok_or_else(|| {
            let kinds = ["int", "uint", "float", "opaque", "bfloat", "complex", "bool"];
            match *kinds.get(usize::from(dlpack.code)).unwrap_or(&"float") {
                "bool" => unsupported("bool"),
                kind => unsupported(&format!("{kind}{}", dlpack.bits)),
            }
        })
    }

    pub fn size(self) -> usize {
        usize::from(self.dlpack.bits / 8)
    }

    /// The type of the buffer that holds it. A negative index or class is then one that is too large.
    pub fn stored(self) -> Self {
        match self {
            Self::I32 => Self::U32,
            Self::I64 => Self::U64,
            _ => self,
        }
    }
}

fn unsupported(name: &str) -> Error {
    let known = Dtype::ALL.map(|it| it.name).join(", ");
    Error::of_type(format!("arrays of {name} are not supported; use one of {known}"))
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// An element of a [`Storage`].
pub trait Stored: Element {
    /// The types that it holds, for messages.
    const NAMES: &str;

    fn buffer(storage: &Storage) -> Option<&Buffer<Self>>;
}

macro_rules! storage {
    ($($variant:ident: $element:ty, $names:literal;)*) => {
        /// A buffer of any element.
        pub enum Storage {
            $($variant(Buffer<$element>),)*
        }

        $(impl Stored for $element {
            const NAMES: &str = $names;

            fn buffer(storage: &Storage) -> Option<&Buffer<Self>> {
                if let Storage::$variant(buffer) = storage { Some(buffer) } else { None }
            }
        }

        impl From<Buffer<$element>> for Storage {
            fn from(buffer: Buffer<$element>) -> Self {
                Self::$variant(buffer)
            }
        })*
    };
}

storage! {
    U8: u8, "uint8";
    U32: u32, "int32 or uint32";
    U64: u64, "int64 or uint64";
    F32: f32, "float32";
    F64: f64, "float64";
}

/// Evaluates `$body` with `$T` as the element that stores `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {{
        use $crate::array::Dtype;
        match $dtype.stored() {
            Dtype::U8 => {
                type $T = u8;
                $body
            }
            Dtype::U32 => {
                type $T = u32;
                $body
            }
            Dtype::U64 => {
                type $T = u64;
                $body
            }
            Dtype::F32 => {
                type $T = f32;
                $body
            }
            _ => {
                type $T = f64;
                $body
            }
        }
    }};
}

/// Evaluates `$body` with `$T` as `f64` if `$dtype` is, and else as `f32`, which refuses the others.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::array::Dtype::F64 => {
                type $T = f64;
                $body
            }
            _ => {
                type $T = f32;
                $body
            }
        }
    };
}

pub(crate) use {with_element, with_float};
