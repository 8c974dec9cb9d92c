//! The labels and weights that go beside the rows.

use super::{Labels, Rows};
use crate::frame::Frame;
use crate::labels::{self, LabelKind};
use crate::message::Place;
use crate::reading::Reading;
use crate::text::{counted, listed};
use crate::weights::{RowWeights, checked_weight};
use crate::{Error, Result};

const LABELS: &str = "y";
const WEIGHTS: &str = "the row weights";

impl Labels<'_> {
    fn width(self) -> usize {
        match self {
            Self::Classes { .. } => 1,
            Self::Flags { width, .. } | Self::Values { width, .. } => width,
        }
    }

    /// Those of the `kept` rows, among `rows`.
    fn of(self, kept: &[u32], rows: usize, reading: &Reading) -> Result<labels::Labels> {
        let (width, kept) = (self.width(), kept.iter().map(|&row| row as usize));
        let check_count = |count: usize| -> Result<()> {
            let (labels, wanted) = (counted(count, "label"), counted(rows, "row"));
            let fits = width > 0 && rows.checked_mul(width) == Some(count);
            ensure!(fits, Layout, "it has {labels}, but there are {wanted} of {width}");
            Ok(())
        };
        match self {
            Self::Classes { indices, classes } => {
                check_count(indices.len())?;
                if let Some(row) = indices.iter().position(|&it| it as usize >= classes.len()) {
                    let problem = problem!(Labels, "there is no class {}", indices[row]);
                    bail!(problem.at(Place::Row(row as u64)));
                }
                if let Some(recipe) = reading.recipe().filter(|it| it.classes() != classes) {
                    let [ours, its] = [classes, recipe.classes()].map(|names| listed(names, 10));
                    bail!(Mismatch, "its classes are {ours}, but the model's are {its}");
                }
                let values = kept.map(|row| indices[row].into()).collect();
                let empty = labels::Labels::new(LABELS, LabelKind::Classes, 1);
                Ok(labels::Labels { values, names: classes.to_vec(), ..empty })
            }
            Self::Flags { values, .. } | Self::Values { values, .. } => {
                check_count(values.len())?;
                let is_one_flag = width == 1 && matches!(self, Self::Flags { .. });
                ensure!(!is_one_flag, Labels, "give one yes-or-no label as two classes");
                if let Some(at) = values.iter().position(|&value| !crate::table::fits(value)) {
                    let problem = problem!(Labels, "the label is {:e}", values[at]);
                    bail!(problem.at(Place::Row((at / width) as u64)));
                }
                let values = kept.flat_map(|row| &values[row * width..][..width]).copied();
                let empty = labels::Labels::new(LABELS, LabelKind::Numbers, width);
                Ok(labels::Labels { values: values.collect(), ..empty })
            }
        }
    }
}

impl Rows<'_> {
    /// A name for each column of labels, unlike those of the `others`.
    pub(crate) fn names_of_labels(&self, others: &[String]) -> Vec<String> {
        let width = self.labels.map_or(0, Labels::width);
        let mut names: Vec<String> = Vec::new();
        for index in 0..width {
            let given = self.label_names.and_then(|names| names.get(index));
            let mut name = match given.map(|name| name.trim()).filter(|name| !name.is_empty()) {
                Some(name) => name.to_owned(),
                None if width == 1 => "label".to_owned(),
                None => format!("label{index}"),
            };
            while others.contains(&name) || names.contains(&name) {
                name.push('_');
            }
            names.push(name);
        }
        names
    }

    /// Gives `frame`, which has what is left of `rows` rows, their labels and weights.
    pub(super) fn attach_labels(
        &self,
        frame: &mut Frame,
        rows: usize,
        reading: &Reading,
    ) -> Result<()> {
        let kept = &frame.places.numbers;
        let labels = self.labels.map(|labels| labels.of(kept, rows, reading)).transpose();
        frame.labels = labels.map_err(|error| error.in_file(LABELS))?;
        let Some(weights) = self.weights else { return Ok(()) };
        let count = counted(weights.len(), "weight");
        ensure!(weights.len() == rows, Layout, "it has {}, but {count}", counted(rows, "row"));
        let check = |&row: &u32| {
            let located = |it: Box<crate::Message>| it.in_file(WEIGHTS).at(Place::Row(row.into()));
            checked_weight(weights[row as usize]).map_err(|it| Error::from(located(it)))
        };
        let values = kept.iter().map(check).collect::<Result<_>>()?;
        frame.weights = Some(RowWeights { values, name: WEIGHTS.to_owned(), column: None });
        Ok(())
    }
}
