//! Preprocessing with an entry for each column, which knows its inputs and writes them.
//!
//! The network's inputs are those of each column in turn, and then an id for each embedding.

mod bins;
mod date;
mod ids;
mod learn;
mod number;
mod summary;
mod text;

use serde::{Deserialize, Serialize};
use warpmill::Encoding;

use self::date::Date;
pub use self::learn::{Learner, find_new_gaps};
use self::number::{Constant, Number};
pub use self::summary::{notes, scaling_words};
use self::text::{Embedding, OneHot};
use crate::frame::{Cells, Frame};
use crate::poll::Poll;
use crate::scaling::Standard;
use crate::{Result, limits};

/// What is done with one column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Transform {
    Number(Number),
    Constant(Constant),
    Date(Date),
    OneHot(OneHot),
    Embedding(Embedding),
}

impl Transform {
    /// The number of its inputs.
    pub fn width(&self) -> usize {
        match self {
            Self::Number(number) => number.width(),
            Self::Constant(constant) => constant.width(),
            Self::Date(date) => date.width(),
            Self::OneHot(one_hot) => one_hot.width(),
            Self::Embedding(_) => 1,
        }
    }

    /// The numbers that the first layer gets for it.
    fn encoded_width(&self) -> usize {
        if let Self::Embedding(embedding) = self { embedding.features } else { self.width() }
    }

    /// Sets its `inputs`, which are zeros, for a number, a time or a text's code. NaN is a gap.
    #[inline]
    fn write(&self, value: f64, inputs: &mut [f32]) {
        match self {
            Self::Number(number) => number.write(value, inputs),
            Self::Constant(constant) => constant.write(value, inputs),
            Self::Date(date) => date.write(value, inputs),
            Self::OneHot(one_hot) => one_hot.write(value, inputs),
            Self::Embedding(embedding) => inputs[0] = embedding.id(value) as f32,
        }
    }

    /// Whether the training rows had a gap in it, so that the model knows what one means.
    pub fn knows_gaps(&self) -> bool {
        match self {
            Self::Number(Number { indicator, .. })
            | Self::Date(Date { indicator, .. })
            | Self::Constant(Constant { indicator, value: Some(_) }) => *indicator,
            Self::Constant(_) => true,
            Self::OneHot(OneHot { gap, .. }) | Self::Embedding(Embedding { gap, .. }) => *gap,
        }
    }

    /// Where its numbers lie, and how widely.
    pub fn standard(&self) -> Standard {
        match self {
            Self::Number(number) | Self::Date(Date { time: Some(number), .. }) => {
                Standard { mean: number.centre, deviation: number.scale }
            }
            Self::Constant(Constant { value: Some(mean), .. }) => {
                Standard { mean: *mean, deviation: 1.0 }
            }
            _ => Standard::IDENTITY,
        }
    }

    pub fn as_date(&self) -> Option<&Date> {
        if let Self::Date(date) = self { Some(date) } else { None }
    }

    /// Whether no training row had a value in its column.
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Constant(Constant { value: None, .. }))
    }

    pub fn is_embedding(&self) -> bool {
        matches!(self, Self::Embedding(_))
    }

    /// Whether using it cannot go wrong, on a column with this many `texts` if it has any.
    pub fn fits(&self, texts: Option<usize>) -> bool {
        match (self, texts) {
            (Self::Number(number), None) => number.is_sound(),
            (Self::Constant(_), None) => true,
            (Self::Date(date), None) => date.is_sound(),
            (Self::OneHot(one_hot), Some(texts)) => one_hot.values == texts,
            (Self::Embedding(embedding), Some(texts)) => {
                embedding.values == texts && embedding.is_sound()
            }
            _ => false,
        }
    }
}

/// The number of the network's inputs. A network needs one, even where no column gives any.
pub fn width(transforms: &[Transform]) -> usize {
    transforms.iter().map(Transform::width).sum::<usize>().max(1)
}

/// What the network begins with: nothing, unless there is an embedding.
pub fn encodings(transforms: &[Transform]) -> Vec<Encoding> {
    let first_id = first_id(transforms);
    let embeddings = transforms.iter().filter_map(|transform| match transform {
        Transform::Embedding(embedding) => Some(embedding),
        _ => None,
    });
    let mut encodings: Vec<_> =
        embeddings.zip(first_id..).map(|(it, at)| it.encoding(at)).collect();
    if !encodings.is_empty() && first_id > 0 {
        encodings.insert(0, Encoding::identity(0..first_id));
    }
    encodings
}

/// The network's inputs for the rows of `frame`, whose cells are freed.
pub fn apply(transforms: &[Transform], frame: &mut Frame, poll: Poll) -> Result<Vec<f32>> {
    let (width, first_id) = (width(transforms), first_id(transforms));
    limits::check_columns(width)?;
    let mut inputs = limits::zeros(frame.rows.saturating_mul(width))?;
    let mut times = frame.times.values.iter().copied();
    for (row, inputs) in inputs.chunks_exact_mut(width).enumerate() {
        poll.check_row(row, width)?;
        let (mut next, mut next_id) = (0, first_id);
        for (column, transform) in transforms.iter().enumerate() {
            let value = match transform {
                Transform::Date(_) => times.next().unwrap_or(f64::NAN),
                _ => frame.value(row, column),
            };
            let start = if transform.is_embedding() { &mut next_id } else { &mut next };
            let end = *start + transform.width();
            transform.write(value, &mut inputs[*start..end]);
            *start = end;
        }
    }
    frame.cells = Cells::Floats(Vec::new());
    Ok(inputs)
}

fn first_id(transforms: &[Transform]) -> usize {
    transforms.iter().filter(|it| !it.is_embedding()).map(Transform::width).sum()
}
