//! The folder of results, and when each of its files is written.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use warpmill::store::{Notes, PARTIAL_SUFFIX, replace_file};
use warpmill::train::{Profile, TrainingState};
use warpmill_data::{Run, ScalingChoice, Score};

use super::budget::Budget;
use super::divergence::{blown_up_loss, is_sound};
use super::metrics;
use super::options::Options;
use super::report::{self, PLOTS};
use super::writer::{Job, LOG, Output, Writer, Written};
use crate::console::{note, six_digits};
use crate::model::{self, CHECKPOINT};

const PROFILE: &str = "profile.json";
const TRACE: &str = "trace.json";

// The shares of a run's time that each file may take. Together they stay under 5%.
const CHECKPOINT_SHARE: f64 = 0.03;
const LOG_SHARE: f64 = 0.005;
const PLOTS_SHARE: f64 = 0.01;

// Guesses, which stand until the first write has been timed.
const FILE_COST: Duration = Duration::from_millis(1);
const PLOTS_COST: Duration = Duration::from_millis(50);
/// A weight and Adam's two moments are 12 bytes, copied and written at some 500 MB/s.
const SECONDS_PER_WEIGHT: f64 = 24e-9;

/// A folder of results, which no other run can write to meanwhile.
pub struct Results {
    folder: PathBuf,
    /// `None` once a write has failed.
    writer: Option<Writer>,
    began: Instant,
    /// `--frequency`, which overrules the checkpoints' budget.
    frequency: Option<usize>,
    checkpoints: Budget,
    log: Budget,
    plots: Option<Budget>,
    /// How long the latest checkpoint's state took to copy from the device.
    copy_time: Duration,
    /// The epochs in that checkpoint, or in the one that was resumed.
    saved_epochs: usize,
    scaling: ScalingChoice,
    /// With no validation, only the next epoch shows whether a checkpoint is good. These are the
    /// latest one until then, and the last that was, with its number of epochs.
    unconfirmed: Option<TrainingState>,
    confirmed: Option<(TrainingState, usize)>,
    _lock: Option<File>,
}

impl Results {
    /// Takes over the folder. The results of another run move to a folder inside it.
    pub fn open(options: &Options, notes: Notes, run: &Run) -> Result<Self> {
        let folder = options.folder();
        let cannot = || format!("cannot write to the folder {}", folder.display());
        fs::create_dir_all(&folder).with_context(cannot)?;
        let lock = lock(&folder)?;
        remove_partial_files(&folder).with_context(cannot)?;
        if options.resumed_folder().and_then(|path| path.canonicalize().ok())
            != Some(folder.canonicalize()?)
        {
            move_previous_results(&folder).with_context(cannot)?;
        }
        // A folder that cannot be written is found out now, not after the first epoch.
        if !folder.join(LOG).exists() {
            replace_file(&folder.join(LOG), &[report::log_json(&[])?.as_bytes()])?;
        }
        let parameters = run.sessions().iter().flat_map(|session| session.model().parameters());
        let weights = parameters.map(|it| it.shape().iter().product::<usize>());
        let weights_cost =
            Duration::from_secs_f64(SECONDS_PER_WEIGHT * weights.sum::<usize>() as f64);
        Ok(Self {
            writer: Some(Writer::start(folder.clone(), notes)?),
            folder,
            began: Instant::now(),
            frequency: options.frequency,
            checkpoints: Budget::new(CHECKPOINT_SHARE, FILE_COST + weights_cost),
            log: Budget::new(LOG_SHARE, FILE_COST),
            plots: (!options.noplot).then(|| Budget::new(PLOTS_SHARE, PLOTS_COST)),
            copy_time: Duration::ZERO,
            saved_epochs: run.history().len(),
            scaling: options.scaling,
            unconfirmed: None,
            confirmed: None,
            _lock: lock,
        })
    }

    /// Starts the writes that are due after an epoch. The state that a run ends or stops at is
    /// always saved, and so is its first epoch, so that a later failure leaves something to resume.
    /// On the way, no good checkpoint is replaced by one whose loss has blown up.
    ///
    /// Only a checkpoint that must be written waits for the earlier writes.
    pub fn record(&mut self, run: &mut Run, is_last: bool) -> Result<()> {
        let is_demanded =
            is_last || self.frequency.is_some_and(|n| run.history().len().is_multiple_of(n));
        self.collect(run, is_demanded)?;
        let (history, warning) = (run.history(), self.blow_up_warning(run));
        if self.unconfirmed.is_some() && is_sound(history, self.saved_epochs, self.scaling) {
            self.confirmed = self.unconfirmed.take().map(|state| (state, self.saved_epochs));
        }
        let has_validation = history.last().is_some_and(|epoch| epoch.validation.is_some());
        let Some(writer) = self.writer.as_mut().filter(|writer| writer.is_idle()) else {
            return Ok(());
        };
        let elapsed = self.began.elapsed();
        let is_due = self.saved_epochs == 0 || self.checkpoints.allows_write(elapsed);
        let is_wanted = is_demanded || self.frequency.is_none() && is_due;
        let has_blown_up = |epochs| blown_up_loss(&run.history()[..epochs], self.scaling).is_some();
        let is_worse = self.saved_epochs > 0
            && has_blown_up(run.history().len())
            && !has_blown_up(self.saved_epochs);
        if is_last || is_wanted && !is_worse {
            let began = Instant::now();
            let state = run.state()?;
            self.unconfirmed = (!has_validation && !is_last).then(|| state.clone());
            writer.queue(Job::Checkpoint(Box::new(state), warning));
            self.saved_epochs = run.history().len();
            self.copy_time = began.elapsed();
            run.record_saving("copy state", began, self.copy_time);
        }
        if is_last {
            return Ok(());
        }
        if is_demanded || self.log.allows_write(elapsed) {
            writer.queue(Job::Log(run.history().to_vec()));
        }
        if self.plots.as_ref().is_some_and(|plots| plots.allows_write(elapsed)) {
            writer.queue(Job::Plots(run.history().to_vec(), run.best_epochs()));
        }
        Ok(())
    }

    /// Writes the whole log, the last checkpoint's model with its `score` and the final plots, and
    /// waits for them.
    pub fn finish(
        &mut self,
        run: &mut Run,
        has_diverged: bool,
        score: Option<Score>,
    ) -> Result<()> {
        if has_diverged
            && !is_sound(run.history(), self.saved_epochs, self.scaling)
            && let (Some(writer), Some((state, epochs))) = (&mut self.writer, self.confirmed.take())
        {
            self.saved_epochs = epochs;
            writer.queue(Job::Checkpoint(Box::new(state), None));
        }
        let (epoch, saved) = (run.history().len() + 1, self.saved_epochs);
        let warning =
            format!("the run diverged in epoch {epoch}, and its model is from epoch {saved}");
        if let Some(writer) = &mut self.writer {
            writer.queue(Job::Log(run.history().to_vec()));
            writer.queue(Job::Model(has_diverged.then_some(warning), score.map(Box::new)));
            if self.plots.is_some() {
                // After a divergence the model is a checkpoint's, which had its own best epochs.
                let kept = if has_diverged { Vec::new() } else { run.best_epochs() };
                writer.queue(Job::Plots(run.history().to_vec(), kept));
            }
        }
        self.collect(run, true)
    }

    /// What to know about the run's model, if that is the latest and its loss has blown up.
    pub fn blow_up_warning(&self, run: &Run) -> Option<String> {
        let (history, epoch) = (run.history(), run.history().len());
        let is_latest =
            run.sessions().iter().any(|it| it.best_epoch().is_none_or(|it| it == epoch));
        let loss = six_digits(blown_up_loss(history, self.scaling).filter(|_| is_latest)?);
        Some(format!("the run diverged, as its loss was {loss} in epoch {epoch}"))
    }

    /// What is left to go on from after a failure, if anything is.
    pub fn checkpoint_advice(&self, run: &Run, has_diverged: bool) -> Option<String> {
        let (path, epochs) = (self.folder.join(CHECKPOINT), self.saved_epochs);
        let (exists, path) = (path.exists(), path.display());
        exists.then(|| match has_diverged {
            false => format!("The last good checkpoint is {path}"),
            true if is_sound(run.history(), epochs, self.scaling) => {
                format!("The last good checkpoint is {path}, from epoch {epochs}")
            }
            true => format!("The weights in {path} may have begun to diverge too, so start afresh"),
        })
    }

    pub fn write_profile(&self, profile: &Profile) -> Result<()> {
        replace_file(&self.folder.join(PROFILE), &[profile.to_json().as_bytes()])?;
        Ok(replace_file(&self.folder.join(TRACE), &[profile.trace_json().as_bytes()])?)
    }

    /// Charges the finished writes to their budgets and to the profile.
    fn collect(&mut self, run: &mut Run, waits: bool) -> Result<()> {
        let Some(mut writer) = self.writer.take() else { return Ok(()) };
        while let Some(Written { output, began, length }) = writer.next_written(waits)? {
            run.record_saving(output.name(), began, length);
            match (output, &mut self.plots) {
                (Output::Checkpoint, _) => self.checkpoints.spend(self.copy_time + length),
                (Output::Log, _) => self.log.spend(length),
                (Output::Plots, Some(plots)) => plots.spend(length),
                _ => {}
            }
        }
        self.writer = Some(writer);
        Ok(())
    }
}

/// Locks the folder, where the system can lock one.
fn lock(folder: &Path) -> Result<Option<File>> {
    // Windows locks only files.
    let handle = match cfg!(windows) {
        true => File::options().read(true).append(true).create(true).open(folder.join(".lock")),
        false => File::open(folder),
    };
    let Ok(handle) = handle else { return Ok(None) };
    if let Err(TryLockError::WouldBlock) = handle.try_lock() {
        bail!("another run is writing to {}; give this one its own --out", folder.display());
    }
    Ok(Some(handle))
}

fn remove_partial_files(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.to_string_lossy().ends_with(PARTIAL_SUFFIX) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// Moves the files that a run would overwrite to `previous-N`.
fn move_previous_results(folder: &Path) -> Result<()> {
    let names =
        [model::FILE, CHECKPOINT, LOG, metrics::FILE, PROFILE, TRACE].into_iter().chain(PLOTS);
    let old: Vec<&str> = names.filter(|name| folder.join(name).exists()).collect();
    if old.is_empty() {
        return Ok(());
    }
    let mut places = (1..).map(|number| folder.join(format!("previous-{number}")));
    let place = places.find(|place| !place.exists()).context("it is full")?;
    fs::create_dir(&place)?;
    old.iter().try_for_each(|name| fs::rename(folder.join(name), place.join(name)))?;
    note!("kept the results of an earlier run in {}", place.display());
    Ok(())
}
