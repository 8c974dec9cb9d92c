//! Bringing a data set's rows to a device: all at once if they fit, else a batch at a time.

use std::sync::Arc;

use super::dataset::Source;
use super::labelled::{HostBatch, Labelled};
use super::pipeline::SLOTS;
use super::profiler::{Label, Profiler};
use super::{Features, Phase};
use crate::backend::command::{Gather, Position, Rows};
use crate::buffer::ReadOnly;
use crate::nn::{Labels, SelectionOperand};
use crate::stream::ListOperation;
use crate::{Buffer, Element, Matrix, MatrixMut, Pinned, Result, Stream, View, ViewMut};

pub(super) struct Feed {
    pub data: Labelled,
    supply: Supply,
}

enum Supply {
    /// The whole data set is on the device. One kind of features is empty.
    Resident {
        bytes: ReadOnly<u8>,
        floats: ReadOnly<f32>,
        labels: ReadOnly<u32>,
        order: Option<Buffer<u32>>,
    },
    /// Two batches are: one is filled while the other is used.
    Streamed { copies: Stream, slots: Box<[Slot; SLOTS]> },
}

/// A batch in pinned memory and on the device. One kind of features is empty.
struct Slot {
    bytes: Staged<u8>,
    floats: Staged<f32>,
    labels: Staged<u32>,
}

/// The rows on the device that a batch is taken from. One kind of features is empty.
struct Contents<'a> {
    bytes: View<'a, u8>,
    floats: View<'a, f32>,
    words: View<'a, u32>,
    order: Option<View<'a, u32>>,
    rows: usize,
}

struct Staged<T: Element> {
    host: Pinned<T>,
    device: Buffer<T>,
}

impl Feed {
    /// A feed of up to `batch` rows at a time, in an order to be set if `ordered`.
    pub fn new(stream: &Stream, data: &Labelled, batch: usize, ordered: bool) -> Result<Self> {
        let (rows, source) = (data.rows(), &data.data.source);
        let (cells, words) = (rows * data.data.width(), rows * data.stride());
        let (bytes, floats) = source.in_memory(cells);
        let size = bytes.len() + size_of_val(floats) + 4 * (words + rows);
        let floats = match &**source {
            Source::Device { features, .. } if features.is_on(stream.device()) => {
                features.read_only()
            }
            Source::Device { features, stream: theirs } => {
                stream.share(&Arc::new(theirs.download(features.slice(..cells)?)?), |all| all)?
            }
            // Half is left for the validation set, the kernels and other programs.
            _ if source.is_loaded() || size > stream.room_to_share()? / 2 => {
                return Self::streamed(stream, data, batch);
            }
            _ => stream.share(source, |source| source.in_memory(cells).1)?,
        };
        let supply = Supply::Resident {
            bytes: stream.share(source, |source| source.in_memory(cells).0)?,
            floats,
            labels: stream.share(&data.labels, |labels| &labels[..words])?,
            order: ordered.then(|| stream.zeros(rows)).transpose()?,
        };
        Ok(Self { data: data.clone(), supply })
    }

    fn streamed(stream: &Stream, data: &Labelled, batch: usize) -> Result<Self> {
        let cells = batch * data.data.width();
        let bytes = if data.data.source.byte_scale().is_some() { cells } else { 0 };
        let slot = || -> Result<Slot> {
            Ok(Slot {
                bytes: Staged::new(stream, bytes)?,
                floats: Staged::new(stream, cells - bytes)?,
                labels: Staged::new(stream, batch * data.stride())?,
            })
        };
        let (slots, copies) = (Box::new([slot()?, slot()?]), stream.device().stream()?);
        Ok(Self { data: data.clone(), supply: Supply::Streamed { copies, slots } })
    }

    /// Whether all the rows are on the device.
    pub fn is_resident(&self) -> bool {
        matches!(self.supply, Supply::Resident { .. })
    }

    /// Where the rows from `place` in the order start in their slot.
    pub fn first_row(&self, place: usize) -> usize {
        if self.is_resident() { place } else { 0 }
    }

    pub fn set_order(&mut self, stream: &Stream, rows: &[u32]) -> Result<()> {
        match &mut self.supply {
            Supply::Resident { order: Some(order), .. } => {
                stream.copy(rows, order.slice_mut(..rows.len())?)
            }
            _ => Ok(()),
        }
    }

    /// Makes sure that `rows`, the next of the order, are on their way to `slot`.
    pub fn stage(&mut self, slot: usize, rows: &[u32], profiler: &mut Profiler) -> Result<()> {
        let Supply::Streamed { copies, slots } = &mut self.supply else { return Ok(()) };
        let (data, Slot { bytes, floats, labels }) = (&self.data, &mut slots[slot]);
        // These wait for the copy of two batches ago, which is not the source's time.
        let batch = HostBatch {
            bytes: bytes.host.as_mut_slice()?,
            floats: floats.host.as_mut_slice()?,
            labels: labels.host.as_mut_slice()?,
        };
        profiler.awaited(None, Label::new(Phase::Data, "load"), || data.load(rows, batch))?;
        profiler.every_step(copies, Label::new(Phase::Copies, "upload"), || {
            bytes.send(copies, rows.len() * data.data.width())?;
            floats.send(copies, rows.len() * data.data.width())?;
            labels.send(copies, rows.len() * data.stride())
        })
    }

    /// Whether the features are numbers on the device, and not bytes that a gather must scale.
    pub fn has_floats(&self) -> bool {
        self.data.data.source.byte_scale().is_none()
    }

    /// The rows in a slot, for a pass that selects its own. The feed [has floats](Self::has_floats).
    pub fn in_place(
        &self,
        slot: usize,
    ) -> Result<(Matrix<'_, f32>, Labels<'_>, SelectionOperand<'_>)> {
        let (Contents { floats, words, order, rows, .. }, width) =
            (self.contents(slot), self.data.data.width());
        let features = Matrix::strided(floats, rows, width, width)?;
        Ok((features, self.data.split(words, rows)?, SelectionOperand::Ordered(order)))
    }

    /// The command that fills `batch` and the start of `labels` from a slot.
    pub fn describe_gather<'a, F: Element>(
        &'a self,
        operation: &mut ListOperation<'a>,
        slot: usize,
        position: Position,
        batch: MatrixMut<'a, F>,
        labels: ViewMut<'a, u32>,
    ) -> Result<Gather<F>> {
        let Contents { bytes, floats, words, order, rows } = self.contents(slot);
        let (width, stride) = (self.data.data.width(), self.data.stride());
        let features = match self.data.data.source.byte_scale() {
            Some(scale) => {
                let values = operation.read_matrix("data", Matrix::new(bytes, rows, width)?)?;
                Rows::Bytes { values, scale }
            }
            None => {
                let values = Matrix::strided(floats, rows, width, width)?;
                Rows::Floats(operation.read_matrix("data", values)?)
            }
        };
        let from = operation.read_matrix("data", Matrix::new(words, rows, stride)?)?;
        let to = MatrixMut::strided(labels, batch.rows(), stride, stride)?;
        Ok(Gather {
            features,
            targets: (from, operation.write_matrix("targets", to)?),
            order: order.map(|order| operation.read("order", order)).transpose()?,
            batch: operation.write_matrix("batch", batch)?,
            position,
        })
    }

    fn contents(&self, slot: usize) -> Contents<'_> {
        let (bytes, floats, words, order) = match &self.supply {
            Supply::Resident { bytes, floats, labels, order } => {
                (bytes.view(), floats.view(), labels.view(), order.as_ref().map(Buffer::view))
            }
            Supply::Streamed { slots, .. } => {
                let Slot { bytes, floats, labels } = &slots[slot];
                (bytes.device.view(), floats.device.view(), labels.device.view(), None)
            }
        };
        Contents { bytes, floats, words, order, rows: words.len() / self.data.stride() }
    }
}

impl Source {
    /// The first `cells` features as bytes or as numbers, if they are in host memory.
    fn in_memory(&self, cells: usize) -> (&[u8], &[f32]) {
        match self {
            Self::Host(Features::Bytes { values, .. }) => (&values[..cells], &[]),
            Self::Host(Features::Floats(values)) => (&[], &values[..cells]),
            _ => (&[], &[]),
        }
    }

    fn byte_scale(&self) -> Option<f32> {
        if let Self::Host(Features::Bytes { scale, .. }) = self { Some(*scale) } else { None }
    }
}

impl<T: Element> Staged<T> {
    fn new(stream: &Stream, len: usize) -> Result<Self> {
        Ok(Self { device: stream.zeros(len)?, host: stream.device().pinned(len)? })
    }

    /// Copies the first `len` elements, unless this is the kind of features that is empty.
    fn send(&mut self, stream: &Stream, len: usize) -> Result<()> {
        if self.host.is_empty() {
            return Ok(());
        }
        stream.copy(self.host.view().slice(..len)?, self.device.slice_mut(..len)?)
    }
}
