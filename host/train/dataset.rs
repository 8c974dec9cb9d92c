//! Rows to train on, wherever they come from.

use std::fmt;
use std::sync::Arc;

use crate::nn::check_weights;
use crate::{Buffer, Error, Result, Stream, Target, View, ops};

/// Rows of features, each with its target. Clones share the data.
///
/// ```
/// use warpmill::{Dataset, Features, Targets};
///
/// let pixels = Features::Bytes { values: vec![0, 255, 255, 0, 9, 9], scale: 1.0 / 255.0 };
/// let data = Dataset::new(pixels, 2, Targets::Classes(vec![0, 1, 1]))?;
/// assert_eq!(data.rows(), 3);
/// # Ok::<(), warpmill::Error>(())
/// ```
#[derive(Clone)]
pub struct Dataset {
    pub(super) source: Arc<Source>,
    pub(super) rows: usize,
    width: usize,
    /// Classes, or the bits of values. Empty if the source gives them.
    pub(super) targets: Arc<Vec<u32>>,
    pub(super) target_width: usize,
    pub(super) has_classes: bool,
    /// One for each row, unless there are none or the source gives them.
    pub(super) weights: Option<Arc<Vec<f32>>>,
    weighted: bool,
}

pub(super) enum Source {
    Host(Features),
    /// Features, and a stream that can read them.
    Device {
        features: Buffer<f32>,
        stream: Stream,
    },
    Batches(Box<BatchLoader>),
}

/// Fills the features, the words of the targets and any weights of the numbered rows.
type BatchLoader = dyn Fn(&[u32], &mut [f32], &mut [u32], &mut [f32]) -> Result<()> + Send + Sync;

/// Fills the slice with the features of the numbered rows, one row after another.
pub type Loader = dyn Fn(&[u32], &mut [f32]) -> Result<()> + Send + Sync;

/// A data set's inputs, row after row.
#[non_exhaustive]
pub enum Features {
    /// Bytes, which stay bytes on the device.
    Bytes {
        /// The bytes.
        values: Vec<u8>,
        /// What each is multiplied by.
        scale: f32,
    },
    /// Numbers.
    Floats(Vec<f32>),
    /// Made or read a batch at a time. On a card that overlaps the previous batch's work.
    Loader(Box<Loader>),
}

/// What a network should make of each row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Targets {
    /// A class a row, counted from 0. A loss other than cross-entropy takes them as one-hot rows,
    /// or as 0 and 1 if there is one output.
    Classes(Vec<u32>),
    /// A number for each output.
    Values {
        /// The numbers, row after row.
        values: Vec<f32>,
        /// How many there are in a row.
        width: usize,
    },
}

impl Features {
    /// A [`Self::Loader`].
    pub fn loader(load: impl Fn(&[u32], &mut [f32]) -> Result<()> + Send + Sync + 'static) -> Self {
        Self::Loader(Box::new(load))
    }
}

impl Dataset {
    /// Rows of `width` features. There is at least one row, and every number is finite.
    pub fn new(features: Features, width: usize, targets: Targets) -> Result<Self> {
        let len = match &features {
            Features::Bytes { scale, .. } if !scale.is_finite() => {
                return Err(invalid(format!("the bytes' scale is {scale}")));
            }
            Features::Bytes { values, .. } => Some(values.len()),
            Features::Floats(values) => {
                check_finite("feature", values, width, |row| row)?;
                Some(values.len())
            }
            Features::Loader(_) => None,
        };
        Self::with_targets(Source::Host(features), len, width, targets)
    }

    /// Rows whose `features` are on `stream`'s device already, and stay there.
    ///
    /// `targets` are a `u32` class for each row, or equally many `f32` values. They are read once,
    /// to be checked.
    pub fn from_buffers<'a, T: Target>(
        stream: &Stream,
        features: Buffer<f32>,
        width: usize,
        targets: impl Into<View<'a, T>>,
    ) -> Result<Self> {
        let mut sum = stream.zeros(1)?;
        ops::sum(stream, &features, &mut sum)?;
        if !stream.download_one(&sum)?.is_finite() {
            check_finite("feature", &stream.download(&features)?, width, |row| row)?;
        }
        let (len, targets) = (features.len(), targets.into());
        let targets = match T::IS_CLASS {
            true => Targets::Classes(stream.download(targets.cast::<u32>())?),
            false => Targets::Values {
                values: stream.download(targets.cast::<f32>())?,
                width: (targets.len() / (len / width.max(1)).max(1)).max(1),
            },
        };
        let source = Source::Device { features, stream: stream.device().stream()? };
        Self::with_targets(source, Some(len), width, targets)
    }

    /// `rows` rows of `width` features and `target_width` targets, which `load` makes or reads a
    /// batch at a time. It is given the rows' numbers, and fills in their features and targets.
    ///
    /// ```
    /// let squares = warpmill::Dataset::from_loader(1000, 1, 1, |rows, features, targets| {
    ///     for ((row, x), y) in rows.iter().zip(features).zip(targets) {
    ///         *x = *row as f32 / 1000.0;
    ///         *y = *x * *x;
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), warpmill::Error>(())
    /// ```
    pub fn from_loader<T: Target>(
        rows: usize,
        width: usize,
        target_width: usize,
        load: impl Fn(&[u32], &mut [f32], &mut [T]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let load = move |rows: &[u32], x: &mut [f32], y: &mut [T], _: &mut [f32]| load(rows, x, y);
        Ok(Self { weighted: false, ..Self::from_weighted_loader(rows, width, target_width, load)? })
    }

    /// Like [`Self::from_loader`], and `load` also fills in a [weight](Self::weights) for each row.
    pub fn from_weighted_loader<T: Target>(
        rows: usize,
        width: usize,
        target_width: usize,
        load: impl Fn(&[u32], &mut [f32], &mut [T], &mut [f32]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        if T::IS_CLASS && target_width != 1 {
            return Err(invalid(format!("a row has one class, not {target_width}")));
        }
        check_shape(rows, width, target_width)?;
        let source = Arc::new(Source::Batches(Box::new(move |rows, features, words, weights| {
            load(rows, features, T::from_words(words), weights)
        })));
        let (targets, has_classes) = (Arc::default(), T::IS_CLASS);
        let (weights, weighted) = (None, true);
        Ok(Self { source, rows, width, targets, target_width, has_classes, weights, weighted })
    }

    /// Gives each row a weight, which is finite and not negative. One of 2 counts as that row twice,
    /// in the loss and in the accuracy.
    pub fn weights(self, weights: Vec<f32>) -> Result<Self> {
        if matches!(*self.source, Source::Batches(_)) {
            return Err(invalid("a loader of targets gives its weights too".into()));
        }
        if weights.len() != self.rows {
            let given = format!("there are {} weights", weights.len());
            return Err(Error::shape(given, format!("{} rows", self.rows)).during("dataset"));
        }
        check_weights("row", &weights).map_err(|error| error.during("dataset"))?;
        Ok(Self { weights: Some(Arc::new(weights)), weighted: true, ..self })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of features in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    pub(super) fn is_weighted(&self) -> bool {
        self.weighted
    }

    /// `source` has `len` features, if that is known.
    fn with_targets(
        source: Source,
        len: Option<usize>,
        width: usize,
        targets: Targets,
    ) -> Result<Self> {
        let (targets, target_width, has_classes) = match targets {
            Targets::Classes(classes) => (classes, 1, true),
            Targets::Values { values, width } => {
                check_finite("target", &values, width, |row| row)?;
                (values.into_iter().map(f32::to_bits).collect(), width, false)
            }
        };
        if width == 0 || target_width == 0 || !targets.len().is_multiple_of(target_width) {
            let targets = targets.len();
            return Err(invalid(format!(
                "rows of {width} features, with {targets} targets in rows of {target_width}, are not a table"
            )));
        }
        let rows = targets.len() / target_width;
        check_shape(rows, width, target_width)?;
        if let Some(len) = len.filter(|len| rows.checked_mul(width) != Some(*len)) {
            let features = format!("there are {len} features in rows of {width}");
            let error = Error::shape(features, format!("targets for {rows} rows"));
            return Err(error.during("dataset"));
        }
        let (source, targets) = (Arc::new(source), Arc::new(targets));
        let (weights, weighted) = (None, false);
        Ok(Self { source, rows, width, targets, target_width, has_classes, weights, weighted })
    }
}

impl Source {
    /// Whether the caller's code gives the rows, a batch at a time.
    pub fn is_loaded(&self) -> bool {
        matches!(self, Self::Host(Features::Loader(_)) | Self::Batches(_))
    }
}

fn check_shape(rows: usize, width: usize, target_width: usize) -> Result<()> {
    if !(1..=u32::MAX as usize).contains(&rows) {
        Err(invalid(format!("there are {rows} rows; a data set has 1 to {}", u32::MAX)))
    } else if width == 0 || target_width == 0 {
        Err(invalid(format!("rows of {width} features and {target_width} targets are not a table")))
    } else {
        Ok(())
    }
}

/// `number` gives the number in the data set of a row of `values`.
pub(super) fn check_finite(
    name: &str,
    values: &[f32],
    width: usize,
    number: impl Fn(usize) -> usize,
) -> Result<()> {
    // With no early exit, this pass is vectorized.
    if values.iter().fold(true, |all, value| all & value.is_finite()) {
        return Ok(());
    }
    let Some(at) = values.iter().position(|value| !value.is_finite()) else { return Ok(()) };
    let (row, column) = (number(at / width.max(1)), at % width.max(1));
    Err(invalid(format!("{name} {column} of row {row} is {}", values[at])))
}

fn invalid(problem: String) -> Error {
    Error::invalid(problem).during("dataset")
}

impl fmt::Debug for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes { values, .. } => write!(f, "{} bytes", values.len()),
            Self::Floats(values) => write!(f, "{} numbers", values.len()),
            Self::Loader(_) => f.write_str("a loader"),
        }
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows of {} features", self.rows(), self.width)
    }
}
