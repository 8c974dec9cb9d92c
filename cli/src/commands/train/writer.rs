//! The thread that writes the files of results, while the next epoch trains.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use warpmill::store::{Checkpoint, Model, Notes, replace_file};
use warpmill::train::{Epoch, TrainingState};
use warpmill_data::Score;
use warpmill_data::internal::WARNING_NOTE;

use super::{metrics, report};
use crate::model::{self, CHECKPOINT};

pub const LOG: &str = "log.json";

/// Something to write.
pub enum Job {
    /// With any warning for whoever uses its model.
    Checkpoint(Box<TrainingState>, Option<String>),
    Log(Vec<Epoch>),
    /// With the epochs to mark as kept.
    Plots(Vec<Epoch>, Vec<usize>),
    /// The model of the latest checkpoint, if there has been one, with any such warning and score.
    Model(Option<String>, Option<Box<Score>>),
}

/// What a [`Job`] wrote.
#[derive(Clone, Copy)]
pub enum Output {
    Checkpoint,
    Log,
    Plots,
    Model,
}

/// A job that is done.
pub struct Written {
    pub output: Output,
    pub began: Instant,
    pub length: Duration,
}

/// Does its jobs in order, and stops at the first that fails.
pub struct Writer {
    jobs: Sender<Job>,
    written: Receiver<Result<Written>>,
    unfinished: usize,
}

impl Writer {
    pub fn start(folder: PathBuf, notes: Notes) -> Result<Self> {
        let ((jobs, queued), (finished, written)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new().spawn(move || {
            let mut files = Files { folder, notes, latest: None };
            for job in queued {
                let began = Instant::now();
                let result = files.write(job);
                let failed = result.is_err();
                let result =
                    result.map(|output| Written { output, began, length: began.elapsed() });
                if finished.send(result).is_err() || failed {
                    break;
                }
            }
        })?;
        Ok(Self { jobs, written, unfinished: 0 })
    }

    pub fn queue(&mut self, job: Job) {
        // If the thread has stopped, `next_written` says why.
        let _ = self.jobs.send(job);
        self.unfinished += 1;
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished == 0
    }

    /// The oldest job not yet reported, once it is done: at once, unless the caller `waits`.
    pub fn next_written(&mut self, waits: bool) -> Result<Option<Written>> {
        let received = match waits {
            _ if self.is_idle() => return Ok(None),
            true => self.written.recv().map_err(TryRecvError::from),
            false => self.written.try_recv(),
        };
        match received {
            Ok(written) => {
                self.unfinished -= 1;
                written.map(Some)
            }
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => bail!("writing the results failed"),
        }
    }
}

impl Output {
    /// Its name in the profile.
    pub fn name(self) -> &'static str {
        match self {
            Self::Checkpoint => "write checkpoint",
            Self::Log => "write log",
            Self::Plots => "draw plots",
            Self::Model => "write model",
        }
    }
}

struct Files {
    folder: PathBuf,
    notes: Notes,
    latest: Option<Model>,
}

impl Files {
    fn write(&mut self, job: Job) -> Result<Output> {
        let folder = &self.folder;
        match job {
            Job::Checkpoint(state, warning) => {
                let mut checkpoint = Checkpoint::new(*state);
                checkpoint.notes = self.notes.clone();
                checkpoint.notes.extend(warning.map(|warning| (WARNING_NOTE.to_owned(), warning)));
                checkpoint.write(folder.join(CHECKPOINT)).context("cannot save a checkpoint")?;
                self.latest = Some(Model::from(checkpoint));
                Ok(Output::Checkpoint)
            }
            Job::Log(history) => {
                replace_file(&folder.join(LOG), &[report::log_json(&history)?.as_bytes()])?;
                Ok(Output::Log)
            }
            Job::Plots(history, kept) => {
                report::draw_plots(&history, &kept, folder).map(|()| Output::Plots)
            }
            Job::Model(warning, score) => {
                // A resumed run may fail before it has written a checkpoint of its own.
                let resumed =
                    || warning.as_ref().and_then(|_| Model::read(folder.join(CHECKPOINT)).ok());
                if let Some(latest) = self.latest.take().or_else(resumed) {
                    let mut model = model::for_results(latest, warning);
                    model.notes.extend(score.iter().flat_map(|score| score.to_notes()));
                    model.write(folder.join(model::FILE))?;
                    metrics::write(score.as_deref(), folder)?;
                }
                Ok(Output::Model)
            }
        }
    }
}
