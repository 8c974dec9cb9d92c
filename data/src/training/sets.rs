//! Dividing a frame into a training and a validation set, and making a data set of each.

use flate2::Crc;
use warpmill::{Dataset, Features, Targets};
use warpmill_formulas::random::Sequence;

use crate::frame::Frame;
use crate::outputs::Outputs;
use crate::poll::Poll;
use crate::{Error, Recipe, Result};

/// Moves a seeded `share` of the rows out of `frame`: at least one, and never all.
pub fn hold_out(frame: &mut Frame, share: f64, seed: u64) -> Option<Frame> {
    if share == 0.0 || frame.rows < 2 {
        return None;
    }
    let mut wanted = ((frame.rows as f64 * share).round() as usize).clamp(1, frame.rows - 1);
    let random = Sequence::new(seed).branch(u64::from_le_bytes(*b"held out"));
    // Knuth's selection sampling: each row is taken with the chance that leaves the count exact.
    let choose = |row: usize| {
        let is_taken = random.bits(row as u64) % ((frame.rows - row) as u64) < wanted as u64;
        wanted -= usize::from(is_taken);
        is_taken
    };
    let chosen: Vec<bool> = (0..frame.rows).map(choose).collect();
    Some(frame.split_off(&chosen))
}

/// The rows of `frame` as the network takes them, and the weight of each class among them.
pub fn dataset(
    frame: &mut Frame,
    recipe: &Recipe,
    set: &str,
    sum: Option<&mut Crc>,
    poll: Poll,
) -> Result<(Dataset, Vec<f64>)> {
    let weights = frame.weights.take().map(|weights| weights.values);
    let (features, targets) = recipe.examples(frame, poll)?;
    if let Some(sum) = sum {
        add_to_checksum(sum, &features, &targets);
        sum.update(bytemuck::cast_slice(weights.as_deref().unwrap_or_default()));
    }
    let counts = count_classes(&recipe.outputs, &targets, weights.as_deref());
    let invalid = |error: warpmill::Error| Error::from(problem!(Value, "{error}"));
    let mut dataset = Dataset::new(features, recipe.inputs(), targets).map_err(invalid)?;
    if let Some(weights) = weights {
        ensure!(weights.iter().any(|&weight| weight > 0.0), Value, "every {set} row has weight 0");
        dataset = dataset.weights(weights).map_err(invalid)?;
    }
    Ok((dataset, counts))
}

/// The rows of each class, each counted by its weight.
fn count_classes(outputs: &Outputs, targets: &Targets, weights: Option<&[f32]>) -> Vec<f64> {
    let mut counts = vec![0.0; outputs.classes().len()];
    let mut add = |row: usize, class: usize| {
        counts[class] += weights.map_or(1.0, |weights| f64::from(weights[row]));
    };
    match (targets, outputs) {
        (Targets::Classes(classes), _) => {
            classes.iter().enumerate().for_each(|(row, &class)| add(row, class as usize));
        }
        (Targets::Values { values, .. }, Outputs::Binary(_)) => {
            values.iter().enumerate().for_each(|(row, &class)| add(row, class as usize));
        }
        _ => {}
    }
    counts
}

fn add_to_checksum(sum: &mut Crc, features: &Features, targets: &Targets) {
    match features {
        Features::Bytes { values, .. } => sum.update(values),
        Features::Floats(values) => sum.update(bytemuck::cast_slice(values)),
        _ => {}
    }
    match targets {
        Targets::Classes(classes) => sum.update(bytemuck::cast_slice(classes)),
        Targets::Values { values, .. } => sum.update(bytemuck::cast_slice(values)),
        _ => {}
    }
}
