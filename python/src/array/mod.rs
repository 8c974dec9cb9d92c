//! `Array`: a shape and strides over a buffer, which is ours or another library's.

pub mod dlpack;
mod dtype;
mod layout;
mod methods;

use std::ops::Range;
use std::sync::Arc;

use pyo3::prelude::*;
use warpmill::Buffer;

use crate::device::Device;
use crate::error::Result;
pub use dtype::{Dtype, Storage, Stored};
pub(crate) use dtype::{with_element, with_float};
pub use layout::{Layout, Rows, Shape};
pub use methods::{from_dlpack, zeros};

/// An array on one device, made by `zeros`, `array` or `from_dlpack`.
///
/// Indexing, `T` and `reshape` give views of the same memory. Other libraries take it with no copy
/// through their own `from_dlpack`.
#[pyclass(frozen, module = "warpmill")]
#[derive(Clone)]
pub struct Array {
    storage: Arc<Storage>,
    /// The index of the first element. The layout's span from there lies within the storage.
    offset: usize,
    pub layout: Layout,
    pub dtype: Dtype,
    pub device: Device,
    pub is_read_only: bool,
}

impl Array {
    /// `storage` holds `dtype`, and has the `layout`'s span.
    pub fn new(storage: impl Into<Storage>, layout: Layout, dtype: Dtype, device: &Device) -> Self {
        let (storage, device) = (Arc::new(storage.into()), device.clone());
        Self { storage, offset: 0, layout, dtype, device, is_read_only: false }
    }

    /// The elements from the first to the last, if they are `T`.
    ///
    /// # Safety
    /// As for [`Buffer::alias`], and nothing writes a read-only array.
    pub unsafe fn alias<T: Stored>(&self) -> Option<Buffer<T>> {
        // SAFETY: passed on from the caller.
        unsafe { T::buffer(&self.storage)?.alias(self.range()) }.ok()
    }

    /// The bytes that it spans, if they are in host memory.
    pub fn host_addresses(&self) -> Option<Range<usize>> {
        if self.device.ordinal().is_some() {
            return None;
        }
        let base = with_element!(self.dtype, T => T::buffer(&self.storage)?.as_ptr().addr());
        let (Range { start, end }, size) = (self.range(), self.dtype.size());
        Some(base + start * size..base + end * size)
    }

    /// Whether the two are the very same elements, in the same order.
    pub fn is_same(&self, other: &Self) -> bool {
        let is_same_span = with_element!(self.dtype, T => {
            // SAFETY: only the addresses are compared.
            let (ours, theirs) = unsafe { (self.alias::<T>(), other.alias()) };
            ours.zip(theirs).is_some_and(|(ours, theirs)| ours.is_same(&theirs))
        });
        is_same_span
            && self.device.ordinal() == other.device.ordinal()
            && self.layout == other.layout
    }

    fn range(&self) -> Range<usize> {
        match self.layout.span() {
            0 => 0..0,
            span => self.offset..self.offset + span,
        }
    }

    /// A view from `offset` elements further on, which lies within this one.
    fn view(&self, offset: usize, layout: Layout) -> Result<Self> {
        let strides: Vec<_> = layout.strides.iter().map(|&stride| stride as i64).collect();
        let layout = Layout::strided(&layout.shape, &strides)?;
        let offset = if layout.size() == 0 { 0 } else { self.offset + offset };
        Ok(Self { offset, layout, ..self.clone() })
    }
}
