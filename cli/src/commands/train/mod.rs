//! `warpmill train`.

mod budget;
mod divergence;
mod learning;
mod metrics;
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
use warpmill::train::{Epoch, Progress};
use warpmill::{Device, ErrorKind, Init, Trainer};
use warpmill_data::internal::counted;
use warpmill_data::{Plan, Run, TrainingData};

pub use self::options::Options;
use self::origin::Origin;
use self::report::Header;
use self::results::Results;
use crate::console::{self, OutputClosed, note, notice};
use crate::devices::DeviceOptions;
use crate::interrupt::{catch_interrupts, is_interrupted};
use crate::ranks;

const BAR: &str = "{prefix} [{bar:40}] {percent:>3}%, {eta} left";
/// `--auto` trains for many short epochs, so its table has about this many rows. The log has all.
const AUTO_ROWS: usize = 8;

pub fn run(options: Options, devices: &DeviceOptions) -> Result<()> {
    ranks::join()?;
    console::set_quiet(options.quiet);
    options.check()?;
    if !options.auto && options.resume.is_none() {
        // The plan does not depend on the data, so a mistake in it is found before that is read.
        options.overrule(Plan::default())?;
    }
    let devices = options.parallel.open(devices)?;
    let origin = Origin::read(&options)?;
    let data = origin.load_data(&options)?;
    let mut plan = origin.plan(&options, &data)?;
    parallel::check_members(plan.members, &devices)?;
    plan.precision = options.learning.precision.on(&devices);
    let loss = options.objective.resolve(&plan, &data)?;
    let notes = origin.notes(&options, &plan, &data, &loss)?;
    let (is_saved, auto) = (origin.has_model(), origin.auto);
    let mut run = start(&options, &plan, &devices, origin, data)?;
    parallel::describe(&run.sessions()[0], &devices);

    // Of several processes, only the first rank writes files.
    let results = (!console::is_muted()).then(|| Results::open(&options, notes, &run));
    let mut results = results.transpose()?;
    catch_interrupts()?;
    if !options.quiet {
        let (options, devices, plan, loss) = (&options, &devices[..], &plan, &loss.summary[..]);
        let mlp = run.sessions()[0].model();
        let header = Header { options, devices, plan, mlp, is_saved, auto, loss };
        ignore_closed_output(report::print_header(&header))?;
    }
    let stride = if auto { plan.epochs.max(run.history().len()).div_ceil(AUTO_ROWS) } else { 1 };
    let trained = train(plan.epochs, stride, &mut run, results.as_mut());
    let has_diverged = trained.as_ref().is_err_and(is_divergence);
    // Meanwhile the last checkpoint is being written.
    let is_scored = results.is_some() && trained.is_ok() && run.is_finished();
    let score = is_scored.then(|| metrics::score(&run)).flatten();
    if let Some(results) = &mut results {
        results.finish(&mut run, has_diverged, score.clone())?;
    }
    let profile = run.sessions()[0].profile().filter(|profile| profile.steps > 0);
    if let (Some(results), Some(profile)) = (&results, &profile) {
        results.write_profile(profile)?;
    }

    let folder = options.folder();
    if let Err(error) = &trained
        && let Some(advice) =
            results.as_ref().and_then(|it| it.checkpoint_advice(&run, has_diverged))
    {
        bail!("{error:#}. {advice}");
    }
    trained?;
    if let Some(warning) = results.and_then(|results| results.blow_up_warning(&run)) {
        notice!("warning: {warning}; lower the learning rate, or clip the gradients");
    }
    if let Some(profile) = profile {
        let whose = if plan.members > 1 { "the first network's profile:\n" } else { "" };
        note!("\n{whose}{profile}");
    }
    let folder = folder.display();
    if !run.is_finished() {
        let epoch = run.history().len() + 1;
        bail!("interrupted in epoch {epoch}; to go on, add `--resume {folder}` to the same flags");
    }
    describe_kept_epochs(&run, &plan);
    score.iter().for_each(metrics::show);
    note!("the model and the log are in {folder}");
    Ok(())
}

fn start(
    options: &Options,
    plan: &Plan,
    devices: &[Device],
    origin: Origin,
    data: TrainingData,
) -> Result<Run> {
    let (model, state) = origin.into_saved(options)?;
    if model.is_none() && plan.init == Init::Zeros && !plan.hidden.is_empty() {
        notice!(
            "warning: hidden units that all start at zero cannot learn different things; \
             --zero-last-layer zeroes the last layer alone"
        );
    }
    let adjust =
        |trainer: Trainer| options.parallel.distribute(trainer.profile(options.profile), devices);
    let run = plan.start_with(&devices[0], &data, model.as_ref(), state, |it| Ok(adjust(it)))?;
    if options.resume.is_some() {
        let done = run.history().len();
        let advice = if done < plan.epochs { "" } else { "; give a larger --epoch to train on" };
        note!("resuming after {}{advice}", counted(done, "epoch"));
    }
    Ok(run)
}

/// Trains until the run is finished or interrupted, and leaves a checkpoint of that moment. The
/// table has the first epoch, the last, and each multiple of `stride`.
fn train(
    epochs: usize,
    stride: usize,
    run: &mut Run,
    mut results: Option<&mut Results>,
) -> Result<()> {
    let steps_of = |epochs: usize, steps: usize| (epochs as u64).saturating_mul(steps as u64);
    let bar = console::progress_bar(steps_of(epochs, run.steps_per_epoch()), BAR);
    let print_rows = |new: &[Epoch], last: Option<usize>| {
        let is_shown =
            |number: usize| number == 1 || number.is_multiple_of(stride) || Some(number) == last;
        let mut shown = new.iter().filter(|it| !console::is_quiet() && is_shown(it.number));
        ignore_closed_output(
            shown.try_for_each(|it| bar.suspend(|| report::print_row(it, it.number == 1))),
        )
    };
    print_rows(run.history(), Some(run.history().len()))?;
    bar.set_position(steps_of(run.history().len(), run.steps_per_epoch()));
    bar.reset_eta();
    loop {
        let done = run.history().len();
        bar.set_prefix(format!("epoch {}/{epochs}", done + 1));
        let ended = run.next_epoch(|Progress { step, steps, .. }| {
            bar.set_position(steps_of(done, steps) + step as u64);
            if is_interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        // An epoch of one step always ends, so the interrupt is checked here.
        let was_interrupted =
            ended.is_none() || run.steps_per_epoch() == 1 && ranks::any(is_interrupted())?;
        let is_last = run.is_finished() || was_interrupted;
        if let Some(results) = &mut results {
            results.record(run, is_last)?;
        }
        print_rows(&run.history()[done..], is_last.then_some(run.history().len()))?;
        if is_last {
            return Ok(());
        }
    }
}

fn is_divergence(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<warpmill_data::Error>().and_then(|error| error.backend());
    cause.is_some_and(|cause| matches!(cause.kind(), ErrorKind::Diverged { .. }))
}

fn describe_kept_epochs(run: &Run, plan: &Plan) {
    let epochs = run.history().len();
    let ended = if epochs < plan.epochs { "stopped early" } else { "ended" };
    let has_validation = run.history().iter().any(|epoch| epoch.validation.is_some());
    let set = if has_validation { "validation" } else { "training" };
    let kept = match &run.best_epochs().iter().map(usize::to_string).collect::<Vec<_>>()[..] {
        [] => return,
        [best] => format!("the model of epoch {best}, which had the lowest {set} loss"),
        each => format!("each network's epoch with the lowest {set} loss: {}", each.join(", ")),
    };
    note!("{ended} after epoch {epochs}, and kept {kept}");
}

/// Training goes on when nobody reads the table any more, as its results are the files.
fn ignore_closed_output(printed: Result<()>) -> Result<()> {
    printed.or_else(|error| if error.is::<OutputClosed>() { Ok(()) } else { Err(error) })
}
