//! The commands of an optimizer on their own: updates with a rule for each tensor, arrays of any
//! length and offset, and steps that are counted on the device.

use warpmill_formulas::random::Sequence;
use warpmill_formulas::{Rule, RuleKind, Step, StepFormula, TensorRule};

use super::guarded::Guarded;
use super::optimize::RECIPES;
use super::random::{Data, Random};
use super::reference::{Descent, GOLDEN_GAMMA, Method, Recipe, Table, careful_sum, mix};
use super::{CheckList, Deviation};
use crate::backend::command::{
    Advance, Clip, Layout, Optimize, OptimizerCounter, SeedCounter, StepSource, SumSquares, Update,
};
use crate::stream::Operation;
use crate::{Result, Stream};

const FASTER: TensorRule = TensorRule { rate_factor: 2.5, ..TensorRule::DEFAULT };
const SPARED: TensorRule =
    TensorRule { rate_factor: 0.5, decay_factor: 0.0, ..TensorRule::DEFAULT };
const FROZEN: TensorRule = TensorRule { frozen: true, ..TensorRule::DEFAULT };

/// Rules for a weight and its bias.
pub(super) const TENSOR_RULES: [[TensorRule; 2]; 4] =
    [[FASTER, SPARED], [FROZEN, FASTER], [SPARED, FROZEN], [FROZEN, FROZEN]];

pub(super) fn list(checks: &mut CheckList) {
    for (name, recipe) in RECIPES {
        checks.add(format!("{name}, by tensor"), move |stream| {
            let layout = |outputs, bias| stream.device().0.layout(7, outputs, bias);
            let layouts = [layout(70, true), layout(5, false), Layout::vector(35, true)];
            let cases = layouts.into_iter().flat_map(|it| TENSOR_RULES.map(|rules| (it, rules)));
            worst_of(cases, |(layout, rules)| {
                check_optimize(stream, recipe, rules, Some(layout), tensors_of(layout), 0)
            })
        });
        checks.add(format!("{name}, any length"), move |stream| {
            worst_of([(0, 0), (1, 0), (3, 2), (21, 0), (64, 3), (1043, 1)], |(len, offset)| {
                check_optimize(stream, recipe, TENSOR_RULES[0], None, vec![Some(0); len], offset)
            })
        });
    }
    checks.add("sum of squares, any length", |stream| {
        worst_of([(0, 0), (1, 1), (7, 0), (130, 3), (9001, 1)], |(len, offset)| {
            let values = Random::new(len as u64).values(len, Data::Dense);
            let mut sum = Guarded::<f64>::poisoned(stream, 1, 1)?;
            sum_squares(stream, &Guarded::vector(stream, &values, offset)?, &mut sum)?;
            let squares = careful_sum(values.iter().map(|value| value * value));
            Ok(Deviation::normwise(&sum.read(stream)?, &[squares], 1e-13))
        })
    });
    checks.add("counting steps", |stream| {
        let wanted = [[true, true], [true, false], [false, true], [false, false]];
        let cases = wanted.into_iter().flat_map(|wanted| [0, 700, 1 << 33].map(|at| (wanted, at)));
        worst_of(cases, |(wanted, taken)| check_advance(stream, wanted, taken))
    });
}

/// The worst that `check` finds in any of `cases`.
pub(super) fn worst_of<C>(
    cases: impl IntoIterator<Item = C>,
    mut check: impl FnMut(C) -> Result<Deviation>,
) -> Result<Deviation> {
    let exact = Deviation { error: 0.0, tolerance: 0.0 };
    cases.into_iter().try_fold(exact, |worst, case| Ok(check(case)?.worse(worst)))
}

/// A matrix of parameters, bias last, as a device stores it.
pub(super) fn packed(layout: Layout, matrix: &Table) -> Vec<f64> {
    let mut all = vec![0.0; layout.len()];
    for (index, &value) in matrix.values.iter().enumerate() {
        all[layout.index(index / matrix.cols, index % matrix.cols)] = value;
    }
    all
}

/// For each element of a layer's buffer, whether it is weight (0), bias (1) or padding.
pub(super) fn tensors_of(layout: Layout) -> Vec<Option<usize>> {
    let marks =
        Table::from_fn(
            layout.rows(),
            layout.outputs,
            |row, _| {
                if row < layout.inputs { 1.0 } else { 2.0 }
            },
        );
    packed(layout, &marks).into_iter().map(|mark| (mark as usize).checked_sub(1)).collect()
}

/// One buffer's optimizer, on a device and in the reference, which has one for each tensor.
pub(super) struct Optimizers {
    recipe: Recipe,
    rules: [TensorRule; 2],
    tensors: Vec<Option<usize>>,
    descents: [Descent; 2],
    moments: [Guarded<f32>; 2],
    taken: u64,
    start: Vec<f64>,
    expected: Vec<f64>,
}

impl Optimizers {
    /// For `weights`, each of which belongs to the one of `tensors` at its index.
    pub fn new(
        stream: &Stream,
        recipe: Recipe,
        rules: [TensorRule; 2],
        tensors: Vec<Option<usize>>,
        weights: &[f64],
        offset: usize,
    ) -> Result<Self> {
        let descents = rules.map(|rule| {
            Descent::new(Recipe {
                learning_rate: recipe.learning_rate * f64::from(rule.rate_factor),
                weight_decay: recipe.weight_decay * f64::from(rule.decay_factor),
                clip_norm: None,
                ..recipe
            })
        });
        let moment = |index| {
            let len = if index < settings(recipe).0.kind.moments() { weights.len() } else { 0 };
            Guarded::vector(stream, &vec![0.0; len], offset * (index + 2))
        };
        let (moments, start, expected) = ([moment(0)?, moment(1)?], weights.into(), weights.into());
        Ok(Self { recipe, rules, tensors, descents, moments, taken: 0, start, expected })
    }

    /// Takes the reference's step with `gradient`, and describes the device's.
    pub fn step<'a>(
        &'a mut self,
        operation: &mut Operation<'a>,
        gradient: &[f64],
    ) -> Result<Update> {
        for (tensor, descent) in self.descents.iter_mut().enumerate() {
            let all = self.expected.iter_mut().zip(gradient.iter().copied()).zip(&self.tensors);
            let own = all.filter(|(_, of)| **of == Some(tensor) && !self.rules[tensor].frozen);
            descent.update(own.map(|(pair, _)| pair).collect());
        }
        let (rule, formula) = settings(self.recipe);
        let step = StepSource::Fixed(formula.step(self.recipe.learning_rate, self.taken));
        self.taken += 1;
        let [first, second] = &mut self.moments;
        let first = operation.write("first", first.view_mut()?)?;
        let moments = [first, operation.write("second", second.view_mut()?)?];
        Ok(Update { rule, step, moments, tensors: self.rules })
    }

    /// Compares `weights` relative to the most that any moved. Padding and frozen tensors must be as
    /// they were, and so must their moments.
    pub fn compare(
        &self,
        stream: &Stream,
        weights: &Guarded<f32>,
        tolerance: f64,
    ) -> Result<Deviation> {
        let moves = |index: usize| self.tensors[index].is_some_and(|it| !self.rules[it].frozen);
        let distances = self.start.iter().zip(&self.expected).map(|(from, to)| (to - from).abs());
        let furthest = distances.fold(0.01, f64::max);
        let scale = |index| if moves(index) { furthest } else { 0.0 };
        let mut worst = Deviation::scaled(&weights.read(stream)?, &self.expected, scale, tolerance);
        for moment in &self.moments {
            let found = moment.read(stream)?;
            let scale = |index| if moves(index) { f64::INFINITY } else { 0.0 };
            worst = worst.worse(Deviation::scaled(&found, &vec![0.0; found.len()], scale, 0.0));
        }
        Ok(worst)
    }
}

/// What the kernels are given for `recipe`.
fn settings(Recipe { method, weight_decay, .. }: Recipe) -> (Rule, StepFormula) {
    let (kind, [first, second], formula) = match method {
        Method::Sgd { momentum: 0.0, .. } => (RuleKind::Sgd, [0.0; 2], StepFormula::default()),
        Method::Sgd { momentum, nesterov } => {
            let kind = if nesterov { RuleKind::Nesterov } else { RuleKind::Momentum };
            (kind, [momentum, 0.0], StepFormula::default())
        }
        Method::Adam { betas, epsilon } => {
            (RuleKind::Adam, betas, StepFormula { betas, epsilon, decoupled_decay: 0.0 })
        }
        Method::AdamW { betas, epsilon } => {
            (RuleKind::Adam, betas, StepFormula { betas, epsilon, decoupled_decay: weight_decay })
        }
    };
    let rule = Rule {
        kind,
        first_decay: first as f32,
        first_gain: (1.0 - first) as f32,
        second_decay: second as f32,
        second_gain: (1.0 - second) as f32,
        weight_decay: (weight_decay - formula.decoupled_decay) as f32,
    };
    (rule, formula)
}

fn sum_squares(stream: &Stream, values: &Guarded<f32>, sum: &mut Guarded<f64>) -> Result<()> {
    let mut operation = stream.operation("selftest");
    let values = operation.read("values", values.view()?)?;
    let sum = operation.write("sum", sum.view_mut()?)?;
    operation.submit(SumSquares { values, sum })
}

/// Takes three steps from stored gradients. Each array has another multiple of `offset`.
fn check_optimize(
    stream: &Stream,
    recipe: Recipe,
    rules: [TensorRule; 2],
    layout: Option<Layout>,
    tensors: Vec<Option<usize>>,
    offset: usize,
) -> Result<Deviation> {
    let mut random = Random::new(tensors.len() as u64);
    let [start, gradients @ ..] = [(); 4].map(|()| {
        let values = random.values(tensors.len(), Data::Dense).into_iter().zip(&tensors);
        values.map(|(value, tensor)| tensor.map_or(0.0, |_| value)).collect::<Vec<_>>()
    });
    let mut optimizers = Optimizers::new(stream, recipe, rules, tensors, &start, offset)?;
    let mut weights = Guarded::vector(stream, &start, offset)?;
    let mut squares = Guarded::poisoned(stream, 1, 0)?;
    for gradient in gradients {
        let stored = Guarded::vector(stream, &gradient, 4 * offset)?;
        sum_squares(stream, &stored, &mut squares)?;
        let norm = gradient.iter().map(|value| value * value).sum::<f64>().sqrt();
        let factor = recipe.clip_norm.map_or(1.0, |most| (most / (norm + 1e-6)).min(1.0));
        let clipped: Vec<_> = gradient.iter().map(|value| factor * value).collect();

        let mut operation = stream.operation("selftest");
        let squares = operation.read("squares", squares.view()?)?;
        let command = Optimize {
            weights: operation.write("weights", weights.view_mut()?)?,
            gradient: operation.read("gradient", stored.view()?)?,
            update: optimizers.step(&mut operation, &clipped)?,
            clip: recipe.clip_norm.map(|most| Clip { squares, max_norm: most as f32 }),
            layout,
        };
        operation.submit(command)?;
    }
    optimizers.compare(stream, &weights, 1e-4)
}

/// Counts two steps after `taken`, with or without an optimizer and dropout, at two rates.
fn check_advance(stream: &Stream, [optimizes, drops]: [bool; 2], taken: u64) -> Result<Deviation> {
    const SEED: u64 = 11;
    let formula = StepFormula { betas: [0.9, 0.999], epsilon: 1e-8, decoupled_decay: 0.25 };
    let (mut updates, mut passes) = (stream.upload(&[taken])?, stream.upload(&[taken + 5])?);
    let stale = Step { rate: 7.0, epsilon: 7.0, shrink: 7.0, seed: 7, first_row: 7 };
    let mut step = stream.upload(&[stale])?;
    worst_of([(1, 1e-3), (2, 0.2)], |(turn, rate): (u64, f64)| {
        let rates = stream.upload(&[rate])?;
        let mut operation = stream.operation("selftest");
        let optimizer = OptimizerCounter {
            formula,
            rate: operation.read("rate", rates.view())?,
            count: operation.write("updates", updates.view_mut())?,
        };
        let count = operation.write("passes", passes.view_mut())?;
        let command = Advance {
            optimizer: optimizes.then_some(optimizer),
            seed: drops.then_some(SeedCounter { seeds: Sequence::new(SEED), count }),
            step: operation.write("step", step.view_mut())?,
        };
        operation.submit(command)?;

        let [first, second] = formula.betas.map(|beta| 1.0 - beta.powf((taken + turn) as f64));
        let expected = [rate * second.sqrt() / first, 1e-8 * second.sqrt(), 1.0 - 0.25 * rate];
        let expected = if optimizes { expected } else { [0.0; 3] };
        let found = stream.download(&step)?[0];
        let rates = [found.rate, found.epsilon, found.shrink];
        let rounded = Deviation::scaled(&rates, &expected, |index| expected[index], 1e-7);

        let seed = mix(mix(SEED).wrapping_add(GOLDEN_GAMMA.wrapping_mul(taken + 5 + turn))) as u32;
        let counts = [stream.download(&updates)?[0], stream.download(&passes)?[0]];
        let on_host =
            if optimizes { formula.step(rate, taken + turn - 1) } else { Step::default() };
        let is_exact = found == Step { seed: if drops { seed } else { 0 }, ..on_host }
            && counts == [taken + turn * u64::from(optimizes), taken + 5 + turn * u64::from(drops)];
        Ok(if is_exact { rounded } else { Deviation { error: f64::INFINITY, ..rounded } })
    })
}
