//! Plans that were timed on a card, and the file that keeps them for later runs.
//!
//! The file is a cache. One that cannot be read, or that another version wrote for its own kernels,
//! counts as empty, and the fixed rule applies.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::algorithm::{Algorithm, Problem, Tiling};
use super::{Card, Cuda, cublas};
use crate::backend::command::Engine;
use crate::backend::lock;
use crate::files::{cache_folder, replace_file};
use crate::{ErrorKind, Result};

const FORMAT: u64 = 2;
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The exceptions to the fixed rule on one card.
#[derive(Debug, Default)]
pub(crate) struct Tuning {
    pub algorithms: BTreeMap<Problem, Algorithm>,
    /// Overrides everything but a call for cuBLAS, so that small shapes can test every kernel.
    pub forced: Option<Tiling>,
    /// While it is there, collects the products that are queued.
    pub seen: Option<BTreeSet<Problem>>,
}

impl Cuda {
    /// How to compute `problem` with `engine`.
    pub(super) fn algorithm(&self, problem: Problem, engine: Engine) -> Algorithm {
        if engine == Engine::Cublas {
            return Algorithm::Cublas;
        }
        let tuned = self.tuned_tiling(problem);
        if engine == Engine::Automatic && self.takes_cublas(problem) {
            return Algorithm::Cublas;
        }
        let by_rule = || problem.tiling(self.context().card.multiprocessors);
        Algorithm::Tiles(tuned.unwrap_or_else(by_rule))
    }

    /// Whether cuBLAS is the choice for `problem`, and is installed.
    pub(super) fn takes_cublas(&self, problem: Problem) -> bool {
        let tuned = self.tuned(problem, problem.prefers_cublas());
        // Loading cuBLAS takes long, so only a product that would use it asks for it.
        tuned.map_or(problem.prefers_cublas(), |tuned| tuned == Algorithm::Cublas)
            && cublas::is_available(self)
    }

    /// What takes the place of the rule's tiling for `problem`, if anything does.
    pub(super) fn tuned_tiling(&self, problem: Problem) -> Option<Tiling> {
        match self.tuned(problem, true)? {
            Algorithm::Tiles(tiling) => Some(tiling),
            Algorithm::Cublas => None,
        }
    }

    fn tuned(&self, problem: Problem, is_worth_tuning: bool) -> Option<Algorithm> {
        let mut tuning = lock(&self.context().tuning);
        if let Some(seen) = tuning.seen.as_mut().filter(|_| is_worth_tuning) {
            seen.insert(problem);
        }
        tuning.forced.map(Algorithm::Tiles).or_else(|| tuning.algorithms.get(&problem).copied())
    }
}

impl Tuning {
    /// What was stored for `card`.
    pub fn stored(card: &Card) -> Self {
        let algorithms = file(card).ok().and_then(|file| read(&file, card.multiprocessors));
        Self { algorithms: algorithms.unwrap_or_default(), ..Self::default() }
    }

    /// Replaces what was stored for `card`, and gives the file's name.
    pub fn store(&self, card: &Card) -> Result<PathBuf> {
        let path = file(card)?;
        write(&path, &self.algorithms).map(|()| path)
    }
}

/// Cards of one model share a file.
fn file(card: &Card) -> Result<PathBuf> {
    let model = card.name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let name = format!("{model}-sm{}-{}.json", card.sm, card.multiprocessors);
    Ok(cache_folder()?.join("tuning").join(name))
}

fn read(path: &Path, multiprocessors: u32) -> Option<BTreeMap<Problem, Algorithm>> {
    let file: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    if file["format"] != FORMAT || file["warpmill"] != VERSION {
        return None;
    }
    let entry = |(problem, algorithm): (&String, &Value)| {
        let problem = Problem::parse(problem)?;
        // Only an algorithm that tuning could have chosen is known to be one that can be launched.
        let algorithm =
            problem.candidates(multiprocessors).find(|known| *algorithm == known.to_string())?;
        Some((problem, algorithm))
    };
    Some(file["plans"].as_object()?.iter().filter_map(entry).collect())
}

fn write(path: &Path, algorithms: &BTreeMap<Problem, Algorithm>) -> Result<()> {
    let entry = |(problem, algorithm): (&Problem, &Algorithm)| {
        (problem.to_string(), algorithm.to_string().into())
    };
    let algorithms: Map<String, Value> = algorithms.iter().map(entry).collect();
    let file = json!({ "format": FORMAT, "warpmill": VERSION, "plans": algorithms });
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map_err(|source| ErrorKind::Io { path: folder.into(), source })?;
    replace_file(path, &[format!("{file:#}\n").as_bytes()])
}

#[cfg(test)]
mod tests {
    use super::*;

    const MULTIPROCESSORS: u32 = 132;

    fn algorithms() -> BTreeMap<Problem, Algorithm> {
        let problems = ["f32 nn 100x1000x784", "bf16 gradient 785x1008x100", "f64 tn 64x64x9000"];
        let last =
            |problem: Problem| (problem, problem.candidates(MULTIPROCESSORS).last().unwrap());
        problems.map(|text| last(Problem::parse(text).unwrap())).into()
    }

    /// What is read after the text of a stored file has had `from` replaced with `to`.
    fn read_edited(from: &str, to: &str) -> Option<BTreeMap<Problem, Algorithm>> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tuning/card.json");
        write(&path, &algorithms()).unwrap();
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.contains(from), "{text}");
        fs::write(&path, text.replace(from, to)).unwrap();
        read(&path, MULTIPROCESSORS)
    }

    #[test]
    fn stored_plans_come_back() {
        assert_eq!(read_edited("", ""), Some(algorithms()));
    }

    #[test]
    fn a_damaged_file_or_another_versions_is_ignored() {
        assert_eq!(read_edited("}", ""), None);
        assert_eq!(read_edited("\"format\": 2", "\"format\": 1"), None);
        assert_eq!(read_edited(VERSION, "0.0.0"), None);
    }

    #[test]
    fn an_entry_that_cannot_run_is_dropped_alone() {
        for (from, to) in [("small", "cuBLAS"), ("small", "small/70000"), ("x1008x", "x-1x")] {
            let mut rest = algorithms();
            rest.remove(&Problem::parse("bf16 gradient 785x1008x100").unwrap());
            assert_eq!(read_edited(from, to), Some(rest), "{to}");
        }
    }
}
