//! A data set with its targets in the form that one network's loss reads.

use std::iter::repeat_n;
use std::sync::Arc;

use super::dataset::{Source, check_finite};
use super::{Dataset, Features};
use crate::backend::vec_of;
use crate::nn::{Labels, check_weight};
use crate::{Error, Loss, Matrix, Mlp, Result, View};

/// A row's labels are its targets and then any weight, as 32-bit words, so one gather takes both.
#[derive(Clone)]
pub(super) struct Labelled {
    pub data: Dataset,
    /// `training` or `validation`, for errors.
    name: &'static str,
    /// How many classes there are, if the data's targets are classes.
    classes: Option<usize>,
    /// Whether the loss reads each as a value for every output.
    one_hot: bool,
    target_width: usize,
    /// Of every row, unless a loader gives them.
    pub labels: Arc<Vec<u32>>,
}

/// Host memory for a batch. One kind of features is empty.
pub(super) struct HostBatch<'a> {
    pub bytes: &'a mut [u8],
    pub floats: &'a mut [f32],
    pub labels: &'a mut [u32],
}

impl Labelled {
    /// Fails unless `data` fits `mlp` and `loss`.
    pub fn new(name: &'static str, data: &Dataset, mlp: &Mlp, loss: Loss) -> Result<Self> {
        let (inputs, outputs, by_class) = (mlp.inputs(), mlp.outputs(), loss == Loss::CrossEntropy);
        if data.width() != inputs {
            let has = format!("the {name} set has {} features", data.width());
            return Err(Error::shape(has, format!("the network has {inputs} inputs")));
        }
        if !data.has_classes {
            let has = format!("the {name} set has {} values a row", data.target_width);
            if by_class {
                return Err(Error::invalid(format!("cross-entropy needs classes, but {has}")));
            } else if data.target_width != outputs {
                return Err(Error::shape(has, format!("the network has {outputs} outputs")));
            }
        }
        let mut this = Self {
            data: data.clone(),
            name,
            classes: data.has_classes.then_some(if by_class { outputs } else { outputs.max(2) }),
            one_hot: data.has_classes && !by_class,
            target_width: if by_class { 1 } else { outputs },
            labels: data.targets.clone(),
        };
        if !matches!(*data.source, Source::Batches(_)) {
            this.check_classes(0.., &data.targets)?;
            if this.one_hot || data.is_weighted() {
                let mut labels = vec_of(repeat_n(0, data.rows().saturating_mul(this.stride())))?;
                let weights = data.weights.as_ref().map_or(&[][..], |weights| weights);
                this.encode(&data.targets, weights, &mut labels);
                this.labels = Arc::new(labels);
            }
        }
        Ok(this)
    }

    pub fn rows(&self) -> usize {
        self.data.rows()
    }

    /// The words in a row's labels.
    pub fn stride(&self) -> usize {
        self.target_width + usize::from(self.data.is_weighted())
    }

    /// The targets and weights in the first `rows` rows of `words`.
    pub fn split<'a>(&self, words: View<'a, u32>, rows: usize) -> Result<Labels<'a>> {
        let (width, stride) = (self.target_width, self.stride());
        let weights = self.data.is_weighted().then(|| {
            Matrix::strided(words.slice(width.min(words.len())..)?.cast(), rows, 1, stride)
        });
        let targets = Matrix::strided(words, rows, width, stride)?;
        Ok(Labels { targets, weights: weights.transpose()? })
    }

    /// Fills the start of `batch` with the numbered `rows`, which are not on a device.
    pub fn load(&self, rows: &[u32], batch: HostBatch<'_>) -> Result<()> {
        let (HostBatch { bytes, floats, labels }, width) = (batch, self.data.width());
        match &*self.data.source {
            _ if rows.is_empty() => {}
            Source::Host(Features::Bytes { values, .. }) => pick(values, width, rows, bytes),
            Source::Host(Features::Floats(values)) => pick(values, width, rows, floats),
            Source::Host(Features::Loader(load)) => load(rows, &mut floats[..rows.len() * width])?,
            Source::Device { .. } => return Err(Error::invalid("the rows are on a device")),
            Source::Batches(load) => {
                let weighted = self.data.is_weighted();
                let mut targets = vec_of(repeat_n(0, rows.len() * self.data.target_width))?;
                let mut weights = vec_of(repeat_n(1.0, if weighted { rows.len() } else { 0 }))?;
                load(rows, &mut floats[..rows.len() * width], &mut targets, &mut weights)?;
                self.check_loaded(rows, &targets, &weights)?;
                self.encode(&targets, &weights, labels);
                return Ok(());
            }
        }
        pick(&self.labels, self.stride(), rows, labels);
        Ok(())
    }

    /// The first `rows` rows, with no loader behind them.
    pub fn head(&self, rows: usize) -> Result<Self> {
        let mut head = self.clone();
        head.data.rows = rows;
        if self.data.source.is_loaded() {
            let mut floats = vec_of(repeat_n(0.0, rows * self.data.width()))?;
            let mut labels = vec_of(repeat_n(0, rows * self.stride()))?;
            let batch = HostBatch { bytes: &mut [], floats: &mut floats, labels: &mut labels };
            self.load(&vec_of(0..rows as u32)?, batch)?;
            head.data.source = Arc::new(Source::Host(Features::Floats(floats)));
            head.labels = Arc::new(labels);
        }
        Ok(head)
    }

    fn check_loaded(&self, rows: &[u32], targets: &[u32], weights: &[f32]) -> Result<()> {
        let numbers = || rows.iter().map(|row| *row as usize);
        self.check_classes(numbers(), targets)?;
        if self.classes.is_none() {
            let values: &[f32] = bytemuck::cast_slice(targets);
            check_finite("target", values, self.data.target_width, |at| rows[at] as usize)?;
        }
        numbers().zip(weights).try_for_each(|(row, weight)| check_weight("row", row, *weight))
    }

    fn check_classes(&self, rows: impl Iterator<Item = usize>, targets: &[u32]) -> Result<()> {
        let Some(classes) = self.classes else { return Ok(()) };
        let Some((row, class)) = rows.zip(targets).find(|(_, class)| **class as usize >= classes)
        else {
            return Ok(());
        };
        let (name, last) = (self.name, classes - 1);
        Err(Error::invalid(format!(
            "row {row} of the {name} set has label {class}, but the network's are 0 to {last}"
        )))
    }

    /// Writes the labels of rows with these targets, and these weights if there are any.
    fn encode(&self, targets: &[u32], weights: &[f32], labels: &mut [u32]) {
        let rows = targets.chunks(self.data.target_width).zip(labels.chunks_mut(self.stride()));
        for (row, (targets, labels)) in rows.enumerate() {
            let (ours, weight) = labels.split_at_mut(self.target_width);
            match self.classes.filter(|_| self.one_hot) {
                // One output stands for the second of two classes.
                Some(classes) => {
                    ours.iter_mut().rev().zip((0..classes).rev()).for_each(|(word, class)| {
                        *word = f32::from(class == targets[0] as usize).to_bits()
                    })
                }
                None => ours.copy_from_slice(targets),
            }
            weight.iter_mut().for_each(|word| *word = weights[row].to_bits());
        }
    }
}

pub(super) fn pick<T: Copy>(table: &[T], width: usize, rows: &[u32], batch: &mut [T]) {
    for (&row, place) in rows.iter().zip(batch.chunks_exact_mut(width)) {
        place.copy_from_slice(&table[row as usize * width..][..width]);
    }
}
