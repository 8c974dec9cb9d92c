//! Where predictions go, without harm to any file that is there.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use same_file::Handle;
use warpmill::store::Replacement;

use crate::console;
use crate::interrupt::{catch_interrupts, is_interrupted};
use crate::reading::is_standard;

pub enum Output {
    Standard,
    /// A device or a pipe, with its name.
    Direct(File, String),
    /// A file, which stays as it was unless all goes well.
    Replaced(Replacement, String),
}

impl Output {
    /// Opens `path`, unless that is one of the `sources` under any name, or a model.
    pub fn open(path: &Path, sources: &[&Path]) -> Result<Self> {
        let name =
            if is_standard(path) { "standard output".into() } else { path.display().to_string() };
        let target = regular_file(path, Handle::stdout);
        let is_target = |source| target.is_some() && regular_file(source, Handle::stdin) == target;
        ensure!(
            !sources.iter().copied().any(is_target),
            "{name} would overwrite an input; name another file"
        );
        if is_standard(path) || target.is_some() && Handle::stdout().ok() == target {
            return Ok(Self::Standard);
        }
        if target.is_some() && is_model(path) {
            bail!("{name} would overwrite a model; name another file");
        }
        drop(target);
        let open = || -> io::Result<Self> {
            let old = match File::options().write(true).open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return Ok(Self::Replaced(Replacement::new(path)?, name.clone()));
                }
                old => old?,
            };
            let metadata = old.metadata()?;
            if !metadata.is_file() {
                return Ok(Self::Direct(old, name.clone()));
            }
            let replacement = Replacement::new(&path.canonicalize()?)?;
            replacement.file.set_permissions(metadata.permissions())?;
            Ok(Self::Replaced(replacement, name.clone()))
        };
        let output = open().with_context(|| format!("cannot write {name}"))?;
        if let Self::Replaced(..) = output {
            catch_interrupts()?;
        }
        Ok(output)
    }

    pub fn is_terminal(&self) -> bool {
        match self {
            Self::Standard => io::stdout().is_terminal(),
            Self::Direct(file, _) => file.is_terminal(),
            Self::Replaced(..) => false,
        }
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        match self {
            Self::Standard => console::check_output(io::stdout().write_all(text.as_bytes())),
            Self::Direct(file, name) | Self::Replaced(Replacement { file, .. }, name) => {
                ensure!(!is_interrupted(), "interrupted, so {name} is as it was");
                file.write_all(text.as_bytes()).with_context(|| format!("cannot write {name}"))
            }
        }
    }

    pub fn finish(mut self) -> Result<()> {
        // Ctrl-C also ends a pipe's writer, which looks like the end of the data.
        self.write("")?;
        let Self::Replaced(replacement, name) = self else { return Ok(()) };
        replacement.commit().with_context(|| format!("cannot write {name}"))
    }
}

/// Whether two outputs would go to one file, which need not exist yet.
pub fn is_same_place(one: &Path, other: &Path) -> bool {
    let file = |path| regular_file(path, Handle::stdout);
    let place = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    file(one).is_some_and(|it| Some(it) == file(other))
        || place(one).is_some_and(|it| Some(it) == place(other))
}

/// The identity of the file at `path`, unless it is a pipe or the like, which opening would affect.
fn regular_file(path: &Path, standard: fn() -> io::Result<Handle>) -> Option<Handle> {
    if is_standard(path) {
        return standard().ok().filter(|it| it.as_file().metadata().is_ok_and(|it| it.is_file()));
    }
    path.is_file().then(|| Handle::from_path(path).ok())?
}

/// Whether the file starts as safetensors does: with a header's length, and the header.
fn is_model(path: &Path) -> bool {
    let mut start = [0; 9];
    let read =
        fs::File::open(path).and_then(|mut file| io::Read::read_exact(&mut file, &mut start));
    read.is_ok() && start.ends_with(b"\0\0\0\0{")
}
