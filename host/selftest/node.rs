//! What the checks of a single node's commands share: its outputs, and its gradients.

use warpmill_formulas::{Dropout, Rule, RuleKind, Step, TensorRule};

use super::guarded::{Guarded, Placement};
use super::random::{Data, Random};
use super::reference::{Table, activate, is_dropped, slope};
use super::{CheckList, Deviation};
use crate::backend::command::{
    Derivative, Epilogue, GradientSink, InputGradient, StepSource, Update,
};
use crate::backend::{MatrixSpan, Span};
use crate::stream::Operation;
use crate::{Activation, Result, Stream};

const TOLERANCE: f64 = 1e-5;

/// Adam with both kinds of weight decay, so large that a mistake in any setting shows.
pub(super) const RULE: Rule = Rule {
    kind: RuleKind::Adam,
    first_decay: 0.75,
    first_gain: 0.25,
    second_decay: 0.875,
    second_gain: 0.125,
    weight_decay: 0.5,
};
pub(super) const STEP: Step =
    Step { rate: 0.25, epsilon: 0.5, shrink: 0.875, seed: 77, first_row: 0 };
const LAYER: u32 = 3;
const FIRST_ROW: u32 = 5;

/// A batch's shape, and the options of a node's two passes.
#[derive(Clone, Copy, Debug)]
pub(super) struct NodeCase {
    pub rows: usize,
    pub cols: usize,
    pub placement: Placement,
    pub activation: Activation,
    pub dropout: f32,
    pub stores_slope: bool,
    pub addend: Addend,
    pub input_gradient: Slope,
    pub sink: Sink,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Addend {
    None,
    Separate,
    /// The forward pass's input, or the backward pass's delta.
    Own,
}

/// What the input's gradient is multiplied by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Slope {
    /// There is no such gradient.
    Unwanted,
    One,
    Relu,
    Tanh,
    Stored,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Sink {
    None,
    Store { accumulate: bool, frozen: [bool; 2] },
    Update([TensorRule; 2]),
}

/// Adds the checks that every node has.
pub(super) fn list(checks: &mut CheckList, check: fn(NodeCase, &Stream) -> Result<Deviation>) {
    let mut add = |name: &str, cases: Vec<NodeCase>| {
        checks.add(name, move |stream| {
            let exact = Deviation { error: 0.0, tolerance: TOLERANCE };
            cases.iter().try_fold(exact, |worst, &case| Ok(worst.worse(check(case, stream)?)))
        });
    };
    let frozen = TensorRule { frozen: true, ..TensorRule::DEFAULT };
    let slow = TensorRule { rate_factor: 0.5, ..TensorRule::DEFAULT };
    let spared = TensorRule { decay_factor: 0.0, ..TensorRule::DEFAULT };
    let sinks = [
        Sink::None,
        Sink::Store { accumulate: false, frozen: [false; 2] },
        Sink::Store { accumulate: true, frozen: [false; 2] },
        Sink::Store { accumulate: false, frozen: [true, false] },
        Sink::Store { accumulate: true, frozen: [false, true] },
        Sink::Update([slow, spared]),
        Sink::Update([frozen, slow]),
        Sink::Update([spared, frozen]),
    ];
    let (small, placements) = (NodeCase::new(11, 19), [(0, 0), (1, 3)]);
    let placements = placements.map(|(offset, gap)| Placement { offset, gap });

    // Around each size of a card's thread groups, and past one of its blocks and a CPU's tile.
    let shapes = [(5, 1), (261, 3), (13, 7), (9, 16), (37, 31), (9, 128), (5, 131), (3, 521)];
    let shapes = shapes.into_iter().chain([(3, 1024), (3, 1031), (2, 2063)]);
    let placed = |(rows, cols)| {
        let case = NodeCase { dropout: 0.25, stores_slope: true, ..NodeCase::new(rows, cols) };
        let plain = NodeCase { dropout: 0.0, input_gradient: Slope::Tanh, ..case };
        [plain, NodeCase { placement: placements[1], sink: sinks[5], ..case }]
    };
    add("widths", shapes.flat_map(placed).collect());
    // More tiles than a card's backward pass has blocks.
    let tall = [(1031, 68), (131, 132), (130, 1028)].map(|(rows, cols)| NodeCase::new(rows, cols));
    add("many rows", tall.into());
    add("no rows", sinks.map(|sink| NodeCase { sink, rows: 0, ..small }).into());
    add("sinks", sinks.map(|sink| NodeCase { sink, ..small }).into());

    let forward = |&activation| {
        [(0.0, false), (0.0, true), (0.4, false), (0.4, true)].map(|(dropout, stores_slope)| {
            NodeCase { activation, dropout, stores_slope, rows: 3, sink: Sink::None, ..small }
        })
    };
    add("activations, dropout", Activation::ALL.iter().flat_map(forward).collect());

    let mut backward = Vec::new();
    for input_gradient in [Slope::Unwanted, Slope::One, Slope::Relu, Slope::Tanh, Slope::Stored] {
        for addend in [Addend::None, Addend::Separate, Addend::Own] {
            let case = |placement| NodeCase { input_gradient, addend, placement, ..small };
            backward.extend(placements.map(case));
        }
    }
    add("addends, slopes", backward);
}

impl NodeCase {
    pub fn new(rows: usize, cols: usize) -> Self {
        Self {
            rows,
            cols,
            placement: Placement::default(),
            activation: Activation::Identity,
            dropout: 0.0,
            stores_slope: false,
            addend: Addend::Separate,
            input_gradient: Slope::Stored,
            sink: Sink::Store { accumulate: false, frozen: [false; 2] },
        }
    }

    /// A batch of numbers between -1 and 1.
    pub fn batch(&self, seed: u64) -> Table {
        self.random(self.rows, seed)
    }

    /// Likewise with any number of rows, such as one for each tensor of parameters.
    pub fn random(&self, rows: usize, seed: u64) -> Table {
        let values = Random::new(seed).values(rows * self.cols, Data::Dense);
        Table { rows, cols: self.cols, values }
    }

    pub fn upload(&self, stream: &Stream, table: &Table) -> Result<Guarded<f32>> {
        Guarded::new(stream, &table.values, [table.rows, table.cols], self.placement)
    }

    pub fn poisoned(&self, stream: &Stream, cols: usize) -> Result<Guarded<f32>> {
        Guarded::new(stream, &[], [self.rows, cols], self.placement)
    }

    /// The addend of a pass whose own operand is `own`; zeros if it has none.
    pub fn addend_values(&self, own: &Table) -> Table {
        match self.addend {
            Addend::None => own.map(|_| 0.0),
            Addend::Separate => self.batch(20),
            Addend::Own => own.clone(),
        }
    }

    /// Which of the two, if either, is the addend.
    pub fn choose_addend(&self, [own, separate]: [MatrixSpan<f32>; 2]) -> Option<MatrixSpan<f32>> {
        match self.addend {
            Addend::None => None,
            Addend::Separate => Some(separate),
            Addend::Own => Some(own),
        }
    }
}

/// Parameters on a device: each row of `table` is a tensor.
pub(super) fn upload_parameters(stream: &Stream, table: &Table) -> Result<Guarded<f32>> {
    Guarded::vector(stream, &padded(table).values, 0)
}

fn padded(table: &Table) -> Table {
    let element = |row, col| if col < table.cols { table.at(row, col) } else { 0.0 };
    Table::from_fn(table.rows, table.cols.next_multiple_of(16), element)
}

fn compare(stream: &Stream, found: &Guarded<f32>, expected: &Table) -> Result<Deviation> {
    // The floor is for a tensor of so few elements that they may all cancel.
    let largest = expected.values.iter().fold(0.1, |largest, value| value.abs().max(largest));
    Ok(Deviation::scaled(&found.read(stream)?, &expected.values, |_| largest, TOLERANCE))
}

/// What a forward pass writes.
pub(super) struct Outputs {
    case: NodeCase,
    pub output: Guarded<f32>,
    slope: Guarded<f32>,
}

impl Outputs {
    pub fn new(stream: &Stream, case: NodeCase) -> Result<Self> {
        let poisoned = || case.poisoned(stream, case.cols);
        Ok(Self { case, output: poisoned()?, slope: poisoned()? })
    }

    pub fn describe<'a>(&'a mut self, operation: &mut Operation<'a>) -> Result<Epilogue> {
        let NodeCase { activation, dropout, stores_slope, .. } = self.case;
        let slope = operation.write_matrix("slope", self.slope.matrix_mut()?)?;
        Ok(Epilogue {
            activation,
            dropout: if dropout > 0.0 {
                Dropout::new(dropout, LAYER, FIRST_ROW)
            } else {
                Dropout::NONE
            },
            step: StepSource::Fixed(STEP),
            output: operation.write_matrix("output", self.output.matrix_mut()?)?,
            slope: stores_slope.then_some(slope),
        })
    }

    pub fn compare(&self, stream: &Stream, pre_activations: &Table) -> Result<Deviation> {
        let NodeCase { rows, cols, activation, dropout, stores_slope, .. } = self.case;
        let masked = |function: fn(Activation, f64) -> f64| {
            Table::from_fn(rows, cols, |row, col| {
                let place = [FIRST_ROW + row as u32, col as u32];
                match dropout > 0.0 && is_dropped(dropout.into(), STEP.seed, LAYER, place) {
                    true => 0.0,
                    false => {
                        function(activation, pre_activations.at(row, col))
                            / f64::from(1.0 - dropout)
                    }
                }
            })
        };
        let worst = compare(stream, &self.output, &masked(activate))?;
        if !stores_slope {
            return Ok(worst);
        }
        Ok(worst.worse(compare(stream, &self.slope, &masked(slope))?))
    }
}

/// The operands of a backward pass, but for its input.
pub(super) struct Gradients {
    case: NodeCase,
    /// The loss's gradient with respect to the pre-activations.
    pub delta: Table,
    slopes: Table,
    /// The parameters, their stored gradient and their two moments, before the pass.
    before: [Table; 4],
    /// The same on the device.
    state: [Guarded<f32>; 4],
    /// The delta, the addend and the slopes on the device.
    read: [Guarded<f32>; 3],
    input_gradient: Guarded<f32>,
}

/// [`Gradients`] as a command takes them.
pub(super) struct GradientSpans {
    pub delta: MatrixSpan<f32>,
    pub parameters: Span<f32>,
    pub input_gradient: Option<InputGradient>,
    pub sink: Option<GradientSink>,
}

impl Gradients {
    pub fn new(stream: &Stream, case: NodeCase, parameters: &Table) -> Result<Self> {
        let (delta, slopes) = (case.batch(10), case.batch(11));
        let random = |seed| case.random(parameters.rows, seed);
        let before = [parameters.clone(), random(12), random(13), random(14).map(f64::abs)];
        let [parameters, gradient, first, second] =
            before.each_ref().map(|table| upload_parameters(stream, table));
        let upload = |table| case.upload(stream, table);
        Ok(Self {
            state: [parameters?, gradient?, first?, second?],
            read: [upload(&delta)?, upload(&case.addend_values(&delta))?, upload(&slopes)?],
            input_gradient: case.poisoned(stream, case.cols)?,
            case,
            delta,
            slopes,
            before,
        })
    }

    pub fn describe<'a>(&'a mut self, operation: &mut Operation<'a>) -> Result<GradientSpans> {
        let [delta, addend, slopes] =
            self.read.each_ref().map(|read| operation.read_matrix("operand", read.matrix()?));
        let [parameters, gradient, first, second] =
            self.state.each_mut().map(|state| operation.write("state", state.view_mut()?));
        let out = operation.write_matrix("input_gradient", self.input_gradient.matrix_mut()?)?;
        let (delta, moments) = (delta?, [first?, second?]);
        let derivative = match self.case.input_gradient {
            Slope::Unwanted => None,
            Slope::One => Some(Derivative::FromOutput(Activation::Identity)),
            Slope::Relu => Some(Derivative::FromOutput(Activation::Relu)),
            Slope::Tanh => Some(Derivative::FromOutput(Activation::Tanh)),
            Slope::Stored => Some(Derivative::Stored(slopes?)),
        };
        let addend = self.case.choose_addend([delta, addend?]);
        let sink = match self.case.sink {
            Sink::None => None,
            Sink::Store { accumulate, frozen } => {
                Some(GradientSink::Store { gradient: gradient?, accumulate, frozen })
            }
            Sink::Update(tensors) => {
                let step = StepSource::Fixed(STEP);
                Some(GradientSink::Update(Update { rule: RULE, step, moments, tensors }))
            }
        };
        let input_gradient =
            derivative.map(|derivative| InputGradient { delta: out, derivative, addend });
        Ok(GradientSpans { delta, parameters: parameters?, input_gradient, sink })
    }

    /// `product` is the input's gradient before any addend and slope. `terms` has a matrix for each
    /// tensor, whose column sums are its gradient.
    pub fn compare(
        &self,
        stream: &Stream,
        [input, product]: [&Table; 2],
        terms: &[&Table],
    ) -> Result<Deviation> {
        let NodeCase { rows, cols, .. } = self.case;
        let addend = self.case.addend_values(&self.delta);
        let expected = Table::from_fn(rows, cols, |row, col| {
            let slope = match self.case.input_gradient {
                Slope::Unwanted => f64::NAN,
                Slope::One => 1.0,
                Slope::Relu => f64::from(input.at(row, col) > 0.0),
                Slope::Tanh => 1.0 - input.at(row, col).powi(2),
                Slope::Stored => self.slopes.at(row, col),
            };
            (product.at(row, col) + addend.at(row, col)) * slope
        });
        let mut worst = compare(stream, &self.input_gradient, &expected)?;

        let gradient = Table::from_fn(terms.len(), cols, |tensor, col| {
            (0..rows).map(|row| terms[tensor].at(row, col)).sum()
        });
        for (index, found) in self.state.iter().enumerate() {
            let expected = Table::from_fn(terms.len(), cols, |tensor, col| {
                let before = self.before.each_ref().map(|table| table.at(tensor, col));
                self.case.sink.apply(tensor, before, gradient.at(tensor, col))[index]
            });
            worst = worst.worse(compare(stream, found, &padded(&expected))?);
        }
        Ok(worst)
    }
}

impl Sink {
    /// One parameter, its stored gradient and its moments, after this has taken `gradient`.
    pub fn apply(self, tensor: usize, before: [f64; 4], gradient: f64) -> [f64; 4] {
        let [value, stored, mean, square] = before;
        match self {
            Self::Store { frozen, .. } if frozen[tensor] => [value, 0.0, mean, square],
            Self::Store { accumulate: true, .. } => [value, stored + gradient, mean, square],
            Self::Store { .. } => [value, gradient, mean, square],
            Self::Update(tensors) if tensors[tensor].sparse && gradient == 0.0 => before,
            Self::Update(tensors) if !tensors[tensor].frozen => {
                let TensorRule { rate_factor, decay_factor, .. } = tensors[tensor];
                let gradient = gradient + f64::from(RULE.weight_decay * decay_factor) * value;
                let mean = mean + f64::from(RULE.first_gain) * (gradient - mean);
                let square = square + f64::from(RULE.second_gain) * (gradient.powi(2) - square);
                let decay = f64::from((1.0 - STEP.shrink) * decay_factor) * value;
                let step = f64::from(STEP.rate) * mean / (square.sqrt() + f64::from(STEP.epsilon));
                [value - f64::from(rate_factor) * (decay + step), stored, mean, square]
            }
            Self::Update(_) | Self::None => before,
        }
    }
}
