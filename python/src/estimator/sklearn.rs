//! scikit-learn's reading of the parameters, on the library's own training loop.
//!
//! Its gradient is that of a loss summed over the outputs, with half of a squared error. Ours is
//! `gain` times that, so the penalty and Adam's epsilon are multiplied by `gain`, and SGD's rate is
//! divided by it. The updates are then the same.

use warpmill::store::Model;
use warpmill::train::Session;
use warpmill::{Activation, LayerWeights, Mlp, OptimizerState, Stream};
use warpmill_data::{OutputKind, Plan, Recipe};
use warpmill_formulas::random::Sequence;

use super::console::exception;
use super::fit::{Job, Progress};
use super::settings::{RateRule, SklearnSettings};
use super::validation::{self, Validator};
use crate::error::{Error, Result};

/// The adaptive rate is divided by this when the loss stalls, until it is as low as [`LOWEST_RATE`].
const RATE_DIVISOR: f64 = 5.0;
const LOWEST_RATE: f64 = 1e-6;

/// The factors from its gradient to ours, and from our loss to the one that it reports.
pub struct Factors {
    pub gain: f64,
    loss: f64,
}

impl Factors {
    pub fn of(recipe: &Recipe) -> Self {
        let outputs = recipe.outputs() as f64;
        match recipe.output_kind() {
            OutputKind::Values => Self { gain: 2.0 / outputs, loss: 0.5 },
            OutputKind::Flags => Self { gain: 1.0 / outputs, loss: outputs },
            _ => Self { gain: 1.0, loss: 1.0 },
        }
    }
}

/// A session, and how its numbers compare with scikit-learn's.
struct Fit {
    session: Session,
    stream: Stream,
    validator: Option<Validator>,
    rows: usize,
    first_rate: f64,
    /// The factors from its rate to ours, and from our loss to its.
    rate_factor: f64,
    loss_factor: f64,
    /// What the squares of the weights in one step add to the epoch's loss.
    penalty: f64,
}

pub fn train(job: &mut Job, own: &SklearnSettings) -> Result<(Model, Vec<OptimizerState>)> {
    if !job.settings.is_partial || own.rate_rule() == RateRule::Constant {
        job.report.progress.rate = None;
    }
    let mut fit = Fit::start(job, own)?;
    let Job { console, report, .. } = job;
    let mut best = job.start.map(|it| it.model.clone()).filter(|_| own.early_stopping);
    let (mut squares, mut has_converged) = (fit.squares()?, false);
    while !fit.session.is_finished() && !has_converged {
        let epoch = fit.session.next_epoch(|_| console.poll())?;
        console.check()?;
        let Some(epoch) = epoch else { continue };
        // The steps' weights never reach the host, so their squares are taken to change evenly.
        let (before, steps) = (squares, fit.session.steps_per_epoch() as f64);
        squares = fit.squares()?;
        let all_squares = before * (steps + 1.0) / 2.0 + squares * (steps - 1.0) / 2.0;
        let loss = epoch.training.loss * fit.loss_factor + fit.penalty * all_squares;
        report.losses.push(loss);
        console.say(format_args!("epoch {}: loss {loss:.8}", epoch.number))?;

        let progress = &mut report.progress;
        progress.rows_seen += fit.rows as u64;
        if let Some(validator) = &mut fit.validator {
            let score = validator.score(&fit.stream, fit.session.model())?;
            console.say(format_args!("validation score {score:.6}"))?;
            report.scores.push(score);
            if progress.add_score(score, own.tol) {
                best = Some(Model::of(fit.session.model(), &fit.stream)?);
            }
        } else {
            progress.add_loss(loss, own.tol);
        }
        let rate = progress.rate;
        has_converged = progress.end_epoch(own, fit.first_rate);
        if let Some(rate) = progress.rate.filter(|&new| Some(new) != rate) {
            fit.session.set_learning_rate(rate * fit.rate_factor)?;
        }
    }
    if has_converged {
        let (tol, epochs) = (own.tol, own.n_iter_no_change);
        console.say(format_args!("stopped: no gain of tol={tol} in more than {epochs} epochs"))?;
    }
    report.is_unconverged = !has_converged && !job.settings.is_partial;
    let model = best.map_or_else(|| Model::of(fit.session.model(), &fit.stream), Ok)?;
    Ok((model, vec![fit.session.optimizer_state()?]))
}

impl Fit {
    fn start(job: &Job, own: &SklearnSettings) -> Result<Self> {
        let (mut plan, stream) = (job.settings.sklearn_plan(own), job.device.stream()?);
        let (data, mlp) = (&job.data, network(job, &plan, &stream)?);
        let fraction = own.early_stopping.then_some(own.validation_fraction);
        let (rows, held_out) = validation::split(job, fraction)?;
        let (training, validator) = match fraction {
            Some(_) => {
                (data.training.select(&rows)?, Some(Validator::new(job, &held_out, &stream, &mlp)?))
            }
            None => (data.training.clone(), None),
        };
        let weight: f64 = rows.iter().copied().map(job.weight_of_row(&plan)?).sum();

        let Factors { gain, loss: loss_factor } = Factors::of(&data.recipe);
        let (first_rate, rate_factor) = (plan.rate, if own.is_sgd() { 1.0 / gain } else { 1.0 });
        plan.rate = job.report.progress.rate.unwrap_or(first_rate) * rate_factor;
        plan.epsilon *= gain;
        // The trainer divides this by a batch's rows, which are taken to have the mean weight.
        plan.weight_decay = gain * own.alpha * rows.len() as f64 / weight;

        // Each further call takes the rows in another order.
        let seed = plan.seed.wrapping_add(job.report.progress.rows_seen);
        let trainer = plan.trainer(mlp, data, seed).map_err(exception)?.scikit_learn_rules();
        let session = trainer.optimizer_state(job.optimizers().next()).start(&training)?;
        let (rows, penalty) = (rows.len(), 0.5 * own.alpha / weight);
        Ok(Self { session, stream, validator, rows, first_rate, rate_factor, loss_factor, penalty })
    }

    /// The sum of the squares of the dense layers' weights, if they are penalized.
    fn squares(&self) -> Result<f64> {
        /// Sums of this many lanes are vectorized.
        const LANES: usize = 8;
        let (mlp, mut sums) = (self.session.model(), [0.0; LANES]);
        for layer in (0..mlp.layers().len()).filter(|_| self.penalty > 0.0) {
            for weights in mlp.read_layer(&self.stream, layer)?.weight.chunks(LANES) {
                sums.iter_mut().zip(weights).for_each(|(sum, &it)| *sum += f64::from(it).powi(2));
            }
        }
        Ok(sums.iter().sum())
    }
}

impl Progress {
    fn add_loss(&mut self, loss: f64, tolerance: f64) {
        let best = self.best_loss.unwrap_or(f64::INFINITY);
        self.stalled_epochs = if loss > best - tolerance { self.stalled_epochs + 1 } else { 0 };
        self.best_loss = Some(best.min(loss));
    }

    /// Says whether `score` is the best so far.
    fn add_score(&mut self, score: f64, tolerance: f64) -> bool {
        let best = self.best_score.unwrap_or(f64::NEG_INFINITY);
        self.stalled_epochs = if score < best + tolerance { self.stalled_epochs + 1 } else { 0 };
        self.best_score = Some(best.max(score));
        score > best
    }

    /// Changes the rate by its rule, and says whether training has converged.
    fn end_epoch(&mut self, own: &SklearnSettings, first_rate: f64) -> bool {
        let has_stalled = self.stalled_epochs as f64 > own.n_iter_no_change;
        let rate = self.rate.unwrap_or(first_rate);
        match own.rate_rule() {
            RateRule::InverseScaling => {
                let rate = first_rate / (self.rows_seen as f64 + 1.0).powf(own.power_t);
                // The momentum is kept in units of the rate, and must stay within an `f32`.
                self.rate = Some(rate.max(first_rate * 1e-20));
            }
            RateRule::Adaptive if has_stalled && rate > LOWEST_RATE => {
                (self.rate, self.stalled_epochs) = (Some(rate / RATE_DIVISOR), 0);
                return false;
            }
            _ => {}
        }
        has_stalled
    }
}

/// The network to go on from, or a new one with Glorot's uniform weights, and biases like them.
fn network(job: &Job, plan: &Plan, stream: &Stream) -> Result<Mlp> {
    if let Some(start) = job.start {
        let problem = "the fitted model is an ensemble; to train it further, set recipe='auto'";
        return match start.model.members().len() {
            1 => Ok(start.model.build(stream)?),
            _ => Err(Error::value(problem)),
        };
    }
    let mut plan = plan.clone();
    plan.init = warpmill::Init::Zeros;
    let mut mlp = plan.network(stream, &job.data.recipe, plan.seed).map_err(exception)?;
    let spread = if plan.activation == Activation::Sigmoid { 2.0 } else { 6.0 };
    for (index, layer) in mlp.layers().to_vec().into_iter().enumerate() {
        let random = Sequence::new(plan.seed).branch(index as u64);
        let bound = (spread / (layer.inputs + layer.outputs) as f32).sqrt();
        let draw = |at: usize| bound * (2.0 * random.uniform::<f32>(at as u64) - 1.0);
        let count = layer.inputs * layer.outputs;
        let [weight, bias] =
            [0..count, count..count + layer.outputs].map(|each| each.map(draw).collect());
        mlp.write_layer(stream, index, &LayerWeights { weight, bias })?;
    }
    Ok(mlp)
}
