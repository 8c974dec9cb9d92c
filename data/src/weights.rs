//! Row weights: where they come from, and which values they may have.

use crate::Message;

/// Where a file's row weights are looked for.
#[derive(Clone, Debug)]
pub enum WeightSource {
    /// A table's column, or the path of an array.
    Given(String),
    /// The column that the training table had them in. A validation table may lack it.
    SameColumn(WeightColumn),
}

/// Where a table has its row weights.
#[derive(Clone, Debug)]
pub struct WeightColumn {
    /// Present if the table has a header.
    pub name: Option<String>,
    pub index: usize,
    /// The number of the table's columns.
    pub columns: usize,
}

/// A weight for each row of a frame.
pub struct RowWeights {
    pub values: Vec<f32>,
    /// What messages call their column or file.
    pub name: String,
    /// Present for a table.
    pub column: Option<WeightColumn>,
}

/// What follows the description of a bad weight.
pub const WEIGHT_RULE: &str = "give a finite number, 0 or more";

/// `value` as a weight, if it can be one.
pub fn checked_weight(value: f64) -> Result<f32, Box<Message>> {
    let weight = value as f32;
    ensure!(value >= 0.0 && weight.is_finite(), Value, "the weight is {value}; {WEIGHT_RULE}");
    Ok(weight.abs())
}
