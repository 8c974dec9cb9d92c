//! Input encodings, one output at a time.

use std::f64::consts::PI;

use super::Table;
use crate::{Encoding, EncodingKind, HashGrid};

/// A sum beside the size of what was summed, which its error is measured against.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    /// The sum.
    pub value: f64,
    /// Zero if nothing was added.
    pub size: f64,
}

impl Sum {
    fn add(&mut self, term: f64, size: f64) {
        self.value += term;
        self.size += size.abs() + f64::from(f32::MIN_POSITIVE);
    }
}

/// The results of an encoding's two passes, each row by row.
#[derive(Clone, Debug)]
pub struct Encoded {
    /// The outputs.
    pub output: Vec<Sum>,
    /// The gradient with respect to the whole input.
    pub input_gradient: Vec<Sum>,
    /// The gradient with respect to the table.
    pub table_gradient: Vec<Sum>,
}

/// One level of a hash grid.
struct Level {
    cells: u64,
    first_entry: usize,
    entries: usize,
    dense: bool,
}

fn levels(grid: HashGrid, dimensions: usize) -> Vec<Level> {
    let (mut levels, mut scale, mut first_entry) = (Vec::new(), grid.base_resolution as f32, 0);
    for _ in 0..grid.levels {
        let cells = scale.floor() as u64;
        let vertices = (cells as f64 + 1.0).powi(dimensions as i32);
        let dense = vertices <= grid.table_size as f64;
        let entries = if dense { vertices as usize } else { grid.table_size };
        levels.push(Level { cells, first_entry, entries, dense });
        (scale, first_entry) = (scale * grid.growth, first_entry + entries);
    }
    levels
}

/// The outputs of `encoding`, and the elements of its table.
pub fn encoding_sizes(encoding: Encoding) -> (usize, usize) {
    let columns = encoding.columns().len();
    match encoding.kind() {
        EncodingKind::Identity => (columns, 0),
        EncodingKind::Frequency { frequencies } => (2 * columns * frequencies, 0),
        EncodingKind::Embedding { entries, features } => (features, entries * features),
        EncodingKind::HashGrid(grid) => {
            let entries: usize = levels(grid, columns).iter().map(|level| level.entries).sum();
            (grid.levels * grid.features, entries * grid.features)
        }
    }
}

/// Encodes `input`, and goes backward from `delta`. A row that is not valid gives and takes nothing.
pub fn encode(encoding: Encoding, table: &[f64], input: &Table, delta: &Table) -> Encoded {
    let zeros = |len| vec![Sum::default(); len];
    let (mut output, mut input_gradient) = (zeros(delta.values.len()), zeros(input.values.len()));
    let mut table_gradient = zeros(table.len());
    for row in 0..input.rows {
        let (x, delta) = (&input.row(row)[encoding.columns()], delta.row(row));
        let output = &mut output[row * delta.len()..];
        let input_gradient = &mut input_gradient[row * input.cols + encoding.columns().start..];
        match encoding.kind() {
            EncodingKind::Identity => (0..x.len()).for_each(|column| {
                output[column].value = x[column];
                input_gradient[column].add(delta[column], delta[column]);
            }),
            EncodingKind::Frequency { frequencies } => (0..delta.len()).for_each(|out| {
                let (column, octave) = (out / 2 / frequencies, out / 2 % frequencies);
                let factor = 2f64.powi(octave as i32);
                let (sine, cosine) = (x[column] * factor % 2.0 * PI).sin_cos();
                let (value, slope) = if out % 2 == 0 { (sine, cosine) } else { (cosine, -sine) };
                let size = delta[out] * factor * PI;
                output[out].add(value, 1.0);
                input_gradient[column].add(size * slope, size);
            }),
            EncodingKind::Embedding { entries, features } => {
                if x[0].fract() == 0.0 && x[0] >= 0.0 && x[0] < entries as f64 {
                    for (feature, element) in
                        (x[0] as usize * features..).take(features).enumerate()
                    {
                        output[feature].value = table[element];
                        table_gradient[element].add(delta[feature], delta[feature]);
                    }
                }
            }
            EncodingKind::HashGrid(_) if x.iter().any(|x| x.is_nan()) => {}
            EncodingKind::HashGrid(grid) => {
                for (number, level) in levels(grid, x.len()).iter().enumerate() {
                    for corner in 0..1 << x.len() {
                        let (entry, weight, slopes) = locate(level, grid.smoothstep, x, corner);
                        for feature in 0..grid.features {
                            let out = number * grid.features + feature;
                            let element = entry * grid.features + feature;
                            output[out].add(weight * table[element], table[element]);
                            table_gradient[element].add(weight * delta[out], delta[out]);
                            let product = table[element] * delta[out];
                            for axis in (0..x.len()).filter(|&axis| (0.0..=1.0).contains(&x[axis]))
                            {
                                let size = product * level.cells as f64;
                                input_gradient[axis].add(product * slopes[axis], size);
                            }
                        }
                    }
                }
            }
        }
    }
    Encoded { output, input_gradient, table_gradient }
}

/// The entry at one corner of the cell around `point`, its weight, and that weight's derivatives.
fn locate(level: &Level, smoothstep: bool, point: &[f64], corner: usize) -> (usize, f64, [f64; 4]) {
    const PRIMES: [u64; 4] = [1, 2_654_435_761, 805_459_861, 3_674_653_429];
    const STEPS: f64 = (1 << 30) as f64;

    let cells = level.cells as f64;
    let (mut index, mut stride, mut hash) = (0u64, 1u64, 0);
    let (mut weight, mut slopes) = (1.0, [1.0; 4]);
    for (axis, x) in point.iter().enumerate() {
        let position = (x.clamp(0.0, 1.0) * STEPS).floor() / STEPS * cells;
        let cell = position.floor().min(cells - 1.0);
        let t = position - cell;
        let (blend, slope) = if smoothstep {
            (3.0 * t * t - 2.0 * t * t * t, 6.0 * t - 6.0 * t * t)
        } else {
            (t, 1.0)
        };
        let upper = corner >> axis & 1 == 1;
        let (factor, slope) = if upper { (blend, slope) } else { (1.0 - blend, -slope) };
        weight *= factor;
        for (along, product) in slopes.iter_mut().enumerate() {
            *product *= if along == axis { slope * cells } else { factor };
        }
        let vertex = cell as u64 + u64::from(upper);
        hash ^= vertex * PRIMES[axis];
        if level.dense {
            (index, stride) = (index + vertex * stride, stride * (level.cells + 1));
        }
    }
    let entry = if level.dense { index } else { hash % level.entries as u64 };
    (level.first_entry + entry as usize, weight, slopes)
}
