//! Input encodings: their outputs, both their gradients, and the updates of their tables.

use warpmill_formulas::TensorRule;

use super::guarded::{Guarded, Placement};
use super::node::{RULE, STEP, Sink};
use super::random::{Data, Random};
use super::reference::{Sum, Table, encode, encoding_sizes};
use super::{CheckList, Deviation};
use crate::backend::command::{
    Encode, EncodeBackward, EncodingOperands, GradientSink, Optimize, StepSource, Update,
};
use crate::stream::Operation;
use crate::{Encoding, EncodingKind, Error, HashGrid, Result, Stream};

/// Relative to the size of what each element sums, however small that is beside the others.
const TOLERANCE: f64 = 2e-6;

pub(super) fn list(checks: &mut CheckList) {
    let mut add = |name: &str, cases: Vec<(Encoding, usize)>| {
        checks.add(name, move |stream| {
            let mut worst = Deviation { error: 0.0, tolerance: TOLERANCE };
            for (number, &(encoding, rows)) in cases.iter().enumerate() {
                let mut case = EncodingCase::new(encoding, rows, &mut Random::new(number as u64));
                case.placement = Placement { offset: number % 2, gap: number % 3 };
                worst = worst.worse(case.check(stream, &TableSink::ALL)?);
            }
            Ok(worst)
        });
    };
    let grid = HashGrid::new().levels(3).table_size(128).base_resolution(2).growth(2.7);
    let over = |dimensions: usize, grid| Encoding::hash_grid(1..1 + dimensions, grid);
    let dimensions = [(1, 9), (2, 70), (3, 11), (4, 5)];
    add("grids", dimensions.map(|(dimensions, rows)| (over(dimensions, grid), rows)).into());
    let smooth = |features| (over(1 + features % 4, grid.features(features).smoothstep(true)), 3);
    add("features, smoothstep", (1..=8).map(smooth).collect());
    let fine = grid.levels(2).base_resolution(7000).features(1).table_size(1024);
    add("fine grids", vec![(over(2, fine), 5), (over(1, fine.table_size(1)), 5)]);
    let embeddings = [(1, 1, 300), (7, 5, 40), (300, 2, 9), (90, 20, 3)];
    let embedding = |(entries, features, rows)| (Encoding::embedding(1, entries, features), rows);
    add("embeddings", embeddings.map(embedding).into());
    let (waves, identity) = (Encoding::frequency(1..4, 5), Encoding::identity(2..13));
    add(
        "frequencies, identity",
        vec![(waves, 67), (Encoding::frequency(0..1, 32), 4), (identity, 35)],
    );
    add("no rows", vec![(over(2, grid), 0), embedding((7, 5, 0)), (waves, 0)]);
}

/// What becomes of a table's gradient, besides being stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableSink {
    /// It is added to a stored one.
    Accumulate,
    /// The table is frozen, so the stored one becomes zeros.
    Frozen,
    /// It updates every element.
    Update,
    /// It updates the elements where it is not zero.
    SparseUpdate,
}

impl TableSink {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Accumulate, Self::Frozen, Self::Update, Self::SparseUpdate];

    fn sink(self) -> Sink {
        let rule = |sparse| TensorRule { rate_factor: 0.5, sparse, ..TensorRule::DEFAULT };
        match self {
            Self::Accumulate => Sink::Store { accumulate: true, frozen: [false; 2] },
            Self::Frozen => Sink::Store { accumulate: true, frozen: [true, false] },
            Self::Update => Sink::Update([rule(false); 2]),
            Self::SparseUpdate => Sink::Update([rule(true); 2]),
        }
    }
}

/// An encoding and the operands of its two passes. Every value is exactly an `f32`.
#[derive(Clone, Debug)]
pub struct EncodingCase {
    /// The encoding.
    pub encoding: Encoding,
    /// It has a column after the encoding's.
    pub input: Table,
    /// The gradient with respect to the outputs.
    pub delta: Table,
    /// The table, its stored gradient and its two moments, before a pass.
    pub state: [Vec<f64>; 4],
    /// For the matrices. A table is always a whole allocation.
    pub placement: Placement,
}

impl EncodingCase {
    /// Random operands. Some coordinates are 0, 1, on the border of a cell, or outside the cube.
    pub fn new(encoding: Encoding, rows: usize, random: &mut Random) -> Self {
        let (outputs, len) = encoding_sizes(encoding);
        let input = Table::from_fn(rows, encoding.columns().end + 1, |_, _| {
            let x = random.values(1, Data::Dense)[0];
            match encoding.kind() {
                EncodingKind::Embedding { entries, .. } => random.below(entries) as f64,
                EncodingKind::HashGrid(_) if random.below(4) > 0 => x.abs(),
                _ => random.pick(&[x, x, 0.0, 1.0, 0.5, 4.0 * x]),
            }
        });
        let delta =
            Table { rows, cols: outputs, values: random.values(rows * outputs, Data::Dense) };
        let mut state = [(); 4].map(|()| random.values(len, Data::Dense));
        state[3].iter_mut().for_each(|square| *square = square.abs());
        Self { encoding, input, delta, state, placement: Placement::default() }
    }

    /// Compares the outputs and both gradients with the reference, then what each of `sinks` does.
    pub fn check(&self, stream: &Stream, sinks: &[TableSink]) -> Result<Deviation> {
        let expected = encode(self.encoding, &self.state[0], &self.input, &self.delta);
        let (input_gradient, gradient) = self.gradients(stream)?;
        let mut worst = compare(&self.outputs(stream)?, &expected.output)
            .worse(compare(&input_gradient, &expected.input_gradient))
            .worse(compare(&gradient, &expected.table_gradient));
        for sink in sinks.iter().map(|sink| sink.sink()).filter(|_| !gradient.is_empty()) {
            // From here on the device's own gradient counts, since rounding decides where it is zero.
            let (added, state) = self.backward(stream, sink, true)?;
            let plus_one = |sum: &Sum| Sum { value: sum.value + 1.0, size: sum.size + 1.0 };
            let expected: Vec<_> = expected.input_gradient.iter().map(plus_one).collect();
            worst = worst.worse(compare(&added, &expected));
            let mut expected = [const { Vec::new() }; 4];
            for (element, &gradient) in gradient.iter().enumerate() {
                let [table, stored, first, second] = &self.state;
                let before = [table[element], stored[element], first[element], second[element]];
                let after = sink.apply(0, before, gradient.into());
                let size = if after == before { 0.0 } else { 1.0 + f64::from(gradient).powi(2) };
                (0..4).for_each(|array| expected[array].push(Sum { value: after[array], size }));
            }
            worst = worst.worse(compare(&state.concat(), &expected.concat()));
            if let Sink::Update(tensors) = sink
                && self.optimize(stream, tensors, &gradient)?
                    != [0, 2, 3].map(|at| state[at].clone())
            {
                return Err(Error::invalid("an update from a stored gradient has other bits"));
            }
        }
        Ok(worst)
    }

    /// The outputs.
    pub fn outputs(&self, stream: &Stream) -> Result<Vec<f32>> {
        let input = self.upload(stream, &self.input)?;
        let table = Guarded::vector(stream, &self.state[0], 0)?;
        let mut output = self.upload(stream, &Table { values: Vec::new(), ..self.delta })?;
        let mut operation = stream.operation("encode");
        let command = Encode {
            input: operation.read_matrix("input", input.matrix()?)?,
            first_row: 0,
            encoder: self.encoding.encoder(self.input.cols).map_err(Error::invalid)?,
            table: operation.read("table", table.view()?)?,
            output: operation.write_matrix("output", output.matrix_mut()?)?,
        };
        operation.submit(command)?;
        output.read(stream)
    }

    /// The gradients of the input and of the table.
    pub fn gradients(&self, stream: &Stream) -> Result<(Vec<f32>, Vec<f32>)> {
        let store = Sink::Store { accumulate: false, frozen: [false; 2] };
        let (input_gradient, [_, gradient, ..]) = self.backward(stream, store, false)?;
        Ok((input_gradient, gradient))
    }

    /// The input's gradient, added to ones if `accumulate`, and the state afterwards.
    fn backward(
        &self,
        stream: &Stream,
        sink: Sink,
        accumulate: bool,
    ) -> Result<(Vec<f32>, [Vec<f32>; 4])> {
        let (input, delta) = (self.upload(stream, &self.input)?, self.upload(stream, &self.delta)?);
        let before = self.input.map(|_| if accumulate { 1.0 } else { f64::NAN });
        let mut input_gradient = self.upload(stream, &before)?;
        let mut state = self.upload_state(stream)?;
        let mut operation = stream.operation("encode");
        let [table, gradient, moments @ ..] = &mut state;
        let gradient = operation.write("gradient", gradient.view_mut()?)?;
        let sink = match sink {
            Sink::Store { accumulate, frozen } => {
                GradientSink::Store { gradient, accumulate, frozen }
            }
            Sink::Update(tensors) => {
                GradientSink::Update(update(&mut operation, moments, tensors)?)
            }
            Sink::None => return Err(Error::invalid("every case has a sink")),
        };
        let command = EncodeBackward {
            input: operation.read_matrix("input", input.matrix()?)?,
            encoding: EncodingOperands {
                encoder: self.encoding.encoder(self.input.cols).map_err(Error::invalid)?,
                table: operation.write("table", table.view_mut()?)?,
                sink: (gradient.len > 0).then_some(sink),
            },
            delta: operation.read_matrix("delta", delta.matrix()?)?,
            input_gradient: Some(operation.write_matrix("out", input_gradient.matrix_mut()?)?),
            accumulate,
        };
        operation.submit(command)?;
        let [table, gradient, first, second] = state.map(|array| array.read(stream));
        Ok((input_gradient.read(stream)?, [table?, gradient?, first?, second?]))
    }

    /// The table and its moments, after an update from a stored `gradient`.
    fn optimize(
        &self,
        stream: &Stream,
        tensors: [TensorRule; 2],
        gradient: &[f32],
    ) -> Result<[Vec<f32>; 3]> {
        let ([mut table, _, mut moments @ ..], gradient) =
            (self.upload_state(stream)?, stream.upload(gradient)?);
        let mut operation = stream.operation("optimize");
        let command = Optimize {
            weights: operation.write("table", table.view_mut()?)?,
            gradient: operation.read("gradient", gradient.view())?,
            update: update(&mut operation, &mut moments, tensors)?,
            clip: None,
            layout: None,
        };
        operation.submit(command)?;
        Ok([table.read(stream)?, moments[0].read(stream)?, moments[1].read(stream)?])
    }

    fn upload(&self, stream: &Stream, table: &Table) -> Result<Guarded<f32>> {
        Guarded::new(stream, &table.values, [table.rows, table.cols], self.placement)
    }

    fn upload_state(&self, stream: &Stream) -> Result<[Guarded<f32>; 4]> {
        let [a, b, c, d] = self.state.each_ref().map(|array| Guarded::vector(stream, array, 0));
        Ok([a?, b?, c?, d?])
    }
}

fn update<'a>(
    operation: &mut Operation<'a>,
    [first, second]: &'a mut [Guarded<f32>; 2],
    tensors: [TensorRule; 2],
) -> Result<Update> {
    let first = operation.write("first", first.view_mut()?)?;
    let moments = [first, operation.write("second", second.view_mut()?)?];
    Ok(Update { rule: RULE, step: StepSource::Fixed(STEP), moments, tensors })
}

/// A sum that is not a finite `f32` may come out as an infinity or as NaN.
fn compare(found: &[f32], expected: &[Sum]) -> Deviation {
    let finite_or_nan = |x: f64| if (x as f32).is_finite() { x } else { f64::NAN };
    let found: Vec<_> = found.iter().map(|&x| finite_or_nan(x.into())).collect();
    let values: Vec<_> = expected.iter().map(|sum| finite_or_nan(sum.value)).collect();
    Deviation::scaled(&found, &values, |index| expected[index].size, TOLERANCE)
}
