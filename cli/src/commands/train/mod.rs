//! `warpmill train`.

mod budget;
mod divergence;
mod network;
mod objective;
mod options;
mod origin;
mod parallel;
mod report;
mod results;
mod writer;

use std::ops::ControlFlow;

use anyhow::{Result, bail};
use warpmill::train::{Progress, Session};
use warpmill::{Device, ErrorKind, Objective, Trainer};
use warpmill_data::TrainingData;
use warpmill_data::internal::counted;

pub use self::options::Options;
use self::origin::Origin;
use self::results::Results;
use crate::console::{self, OutputClosed, notice};
use crate::devices::DeviceOptions;
use crate::interrupt::{catch_interrupts, is_interrupted};
use crate::ranks;

const BAR: &str = "{prefix} [{bar:40}] {percent:>3}%, {eta} left";

pub fn run(options: Options, devices: &DeviceOptions) -> Result<()> {
    ranks::join()?;
    let options = options.validate()?;
    let devices = options.parallel.open(devices)?;
    let origin = Origin::read(&options)?;
    let data = origin.load_data(&options)?;
    let loss = options.objective.resolve(options.network.loss, &data)?;
    let notes = origin.notes(&options, &data, &loss)?;
    let mut session = start(&options, &devices, origin, data, loss.objective())?;
    parallel::describe(&session, &devices);

    // Of several processes, only the first rank writes files.
    let results = (!console::is_muted()).then(|| Results::open(&options, notes, &session));
    let mut results = results.transpose()?;
    catch_interrupts()?;
    ignore_closed_output(report::print_header(&options, &devices, session.model(), &loss.summary))?;
    let trained = train(&options, &mut session, results.as_mut());
    let cause = trained.as_ref().err().and_then(|error| error.downcast_ref::<warpmill::Error>());
    let has_diverged = cause.is_some_and(|it| matches!(it.kind(), ErrorKind::Diverged { .. }));
    results.as_mut().map_or(Ok(()), |results| results.finish(&mut session, has_diverged))?;
    let profile = session.profile().filter(|profile| profile.steps > 0);
    if let (Some(results), Some(profile)) = (&results, &profile) {
        results.write_profile(profile)?;
    }

    let folder = options.folder();
    if let Err(error) = &trained
        && let Some(advice) =
            results.as_ref().and_then(|it| it.checkpoint_advice(&session, has_diverged))
    {
        bail!("{error:#}. {advice}");
    }
    trained?;
    if let Some(warning) = results.and_then(|results| results.blow_up_warning(&session)) {
        notice!("warning: {warning}; lower the learning rate, or clip the gradients");
    }
    profile.iter().for_each(|profile| notice!("\n{profile}"));
    let (epochs, folder) = (session.history().len(), folder.display());
    if !session.is_finished() {
        let epoch = epochs + 1;
        bail!("interrupted in epoch {epoch}; to go on, add `--resume {folder}` to the same flags");
    }
    if let Some(best) = session.best_epoch() {
        let ended = if epochs < options.epoch { "stopped early" } else { "ended" };
        let has_validation = session.history().iter().any(|epoch| epoch.validation.is_some());
        let set = if has_validation { "validation" } else { "training" };
        notice!(
            "{ended} after epoch {epochs}, and kept the model of epoch {best}, which had the lowest {set} loss"
        );
    }
    notice!("the model and the log are in {folder}");
    Ok(())
}

fn start(
    options: &Options,
    devices: &[Device],
    origin: Origin,
    data: TrainingData,
    objective: Objective,
) -> Result<Session> {
    let learning = &options.learning;
    let (mlp, resumed) = origin.build(options, &data.recipe, &devices[0].stream()?)?;
    let mut trainer = Trainer::with_objective(mlp, learning.optimizer(), objective)
        .batch(learning.batchsize)
        .epochs(options.epoch)
        .seed(learning.seed)
        .shuffle(!learning.no_shuffle)
        .schedule(learning.schedule())
        .precision(learning.precision.on(devices))
        .profile(options.profile);
    if let Some(validation) = &data.validation {
        trainer = trainer.validation(validation);
    }
    if let Some(norm) = learning.clip_norm {
        trainer = trainer.clip_norm(norm);
    }
    if let Some(patience) = learning.early_stopping {
        trainer = trainer.early_stopping(patience);
    }
    if let Some(state) = resumed {
        let done = state.history().len();
        let advice = if done < options.epoch { "" } else { "; give a larger --epoch to train on" };
        notice!("resuming after {}{advice}", counted(done, "epoch"));
        trainer = trainer.resume(state);
    }
    Ok(options.parallel.distribute(trainer, devices).start(&data.training)?)
}

/// Trains until the run is finished or interrupted, and leaves a checkpoint of that moment.
fn train(
    options: &Options,
    session: &mut Session,
    mut results: Option<&mut Results>,
) -> Result<()> {
    for (index, epoch) in session.history().iter().enumerate() {
        ignore_closed_output(report::print_row(epoch, index == 0))?;
    }
    let steps_of = |epochs: usize, steps: usize| (epochs as u64).saturating_mul(steps as u64);
    let bar = console::progress_bar(steps_of(options.epoch, session.steps_per_epoch()), BAR);
    bar.set_position(steps_of(session.history().len(), session.steps_per_epoch()));
    bar.reset_eta();
    loop {
        let number = session.history().len() + 1;
        bar.set_prefix(format!("epoch {number}/{}", options.epoch));
        let ended = session.next_epoch(|Progress { step, steps, .. }| {
            bar.set_position(steps_of(number - 1, steps) + step as u64);
            if is_interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        // An epoch of one step always ends, so the interrupt is checked here.
        let was_interrupted =
            ended.is_none() || session.steps_per_epoch() == 1 && ranks::any(is_interrupted())?;
        let is_last = session.is_finished() || was_interrupted;
        if let Some(results) = &mut results {
            results.record(session, is_last)?;
        }
        if let Some(epoch) = ended {
            ignore_closed_output(bar.suspend(|| report::print_row(&epoch, number == 1)))?;
        }
        if is_last {
            return Ok(());
        }
    }
}

/// Training goes on when nobody reads the table any more, as its results are the files.
fn ignore_closed_output(printed: Result<()>) -> Result<()> {
    printed.or_else(|error| if error.is::<OutputClosed>() { Ok(()) } else { Err(error) })
}
