//! The job and the line protocol that `job.py` describes.

use std::path::PathBuf;
use std::time::Instant;
use std::{fs, io};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A `predict` makes at most this many calls.
pub const MOST_CALLS: usize = 500;

pub struct Job {
    pub widths: Vec<usize>,
    pub relu: bool,
    pub batch: usize,
    pub classifies: bool,
    directory: PathBuf,
}

impl Job {
    fn read(directory: PathBuf) -> Result<Self> {
        let mut job: serde_json::Value =
            serde_json::from_slice(&fs::read(directory.join("job.json"))?)?;
        Ok(Self {
            widths: serde_json::from_value(job["widths"].take())?,
            relu: job["activation"] == "relu",
            batch: serde_json::from_value(job["batch"].take())?,
            classifies: job["classifies"] == true,
            directory,
        })
    }

    pub fn outputs(&self) -> usize {
        self.widths[self.widths.len() - 1]
    }

    pub fn has(&self, file: &str) -> bool {
        self.directory.join(file).exists()
    }

    pub fn words(&self, file: &str) -> Result<Vec<u32>> {
        let bytes = fs::read(self.directory.join(file))?;
        Ok(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
    }

    pub fn floats(&self, file: &str) -> Result<Vec<f32>> {
        Ok(self.words(file)?.into_iter().map(f32::from_bits).collect())
    }

    fn score(&self, outputs: &[f32]) -> Result<f64> {
        let targets = self.words("test.y")?;
        let per_target = if self.classifies { self.outputs() } else { 1 };
        let terms = outputs.chunks(per_target).zip(&targets).map(|(outputs, &target)| {
            match self.classifies {
                true => f64::from(outputs.iter().all(|logit| *logit <= outputs[target as usize])),
                false => f64::from(outputs[0] - f32::from_bits(target)).powi(2),
            }
        });
        Ok(terms.sum::<f64>() / targets.len() as f64)
    }
}

pub trait Learner: Sized {
    fn start(job: &Job, seed: u64) -> Result<Self>;
    fn epoch(&mut self, job: &Job) -> Result<()>;
    /// Runs the test set forward, `rows` at a time, and gives the number of calls.
    fn predict(&mut self, job: &Job, rows: usize) -> Result<usize>;
    /// The outputs for the whole test set.
    fn outputs(&mut self, job: &Job) -> Result<Vec<f32>>;
}

pub fn serve<L: Learner>() -> Result<()> {
    let (mut job, mut learner) = (None, None);
    for line in io::stdin().lines() {
        let line = line?;
        let (command, argument) = line.split_once(' ').ok_or("a command needs an argument")?;
        let began = Instant::now();
        let answer = match (command, &job, &mut learner) {
            ("load", ..) => {
                (job, learner) = (Some(Job::read(argument.into())?), None);
                0.0
            }
            ("start", Some(job), learner) => {
                *learner = None;
                *learner = Some(L::start(job, argument.parse()?)?);
                0.0
            }
            ("epoch", Some(job), Some(learner)) => {
                learner.epoch(job).map(|()| began.elapsed().as_secs_f64())?
            }
            ("score", Some(job), Some(learner)) => job.score(&learner.outputs(job)?)?,
            ("predict", Some(job), Some(learner)) => {
                let calls = learner.predict(job, argument.parse()?)?;
                began.elapsed().as_secs_f64() / calls as f64
            }
            _ => return Err(format!("cannot do {line:?}").into()),
        };
        println!("{answer}");
    }
    Ok(())
}
