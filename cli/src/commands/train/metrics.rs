//! The score that a run ends with, on the terminal and in `metrics.json`.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use warpmill::store::replace_file;
use warpmill_data::{Run, Score};

use crate::console::{is_quiet, notice};

pub const FILE: &str = "metrics.json";

/// The score of a finished run. A failure only gets a warning, as the model is still to be saved.
pub fn score(run: &Run) -> Option<Score> {
    run.score().inspect_err(|error| notice!("warning: cannot score the model: {error}")).ok()
}

/// Without a score, removes the one that an earlier model of a resumed run has left.
pub fn write(score: Option<&Score>, folder: &Path) -> Result<()> {
    let path = folder.join(FILE);
    match score {
        Some(score) => Ok(replace_file(&path, &[score.to_json().as_bytes()])?),
        None => fs::remove_file(&path)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
            .with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// `--quiet` leaves only its warning.
pub fn show(score: &Score) {
    if !is_quiet() {
        notice!("{score}");
    } else if let Some(warning) = score.warning() {
        notice!("warning: {warning}");
    }
}
