//! Finding the features and labels of each set in a folder or an archive, by the files' names.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use crate::format::Format;
use crate::source::Source;
use crate::text::listed;
use crate::{Error, ReadOptions, Result};

/// How far down files are looked for. `MNIST/raw/FILE` is at depth 3.
const DEPTH: usize = 4;

/// The files of one set of rows.
pub struct Files {
    pub features: Source,
    /// Absent if the labels are columns of `features`, or if there are none.
    pub labels: Option<Source>,
    /// Whether its name says that `features` has no labels among its columns.
    pub only_features: bool,
}

/// Data to read: a set of rows, and perhaps a second one that was kept apart for testing.
///
/// Its format is told by its content, and it may be gzipped.
pub struct Input {
    pub(crate) main: Files,
    pub(crate) held_out: Option<Files>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    Features,
    Labels,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Split {
    Unnamed,
    Training,
    Validation,
    Test,
}

/// What a file's name says.
#[derive(Debug, PartialEq)]
struct Role {
    part: Part,
    split: Split,
    /// Its folder and the rest of its name, which tell one data set from another.
    dataset: (PathBuf, Vec<String>),
}

impl Input {
    /// Whether it has a second set of rows, which training validates on unless told otherwise.
    #[doc(hidden)]
    pub fn has_test_set(&self) -> bool {
        self.held_out.is_some()
    }

    /// A file, a pipe, a zip archive or a folder. In those two, the files' names give their parts.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if !path.is_dir() {
            return Self::of_source(Source::file(path)?, Some(path));
        }
        let name = path.display().to_string();
        let paths = files_under(path, DEPTH).map_err(|error| Error::from(error).in_file(&name))?;
        Self::among(&name, &paths, &|index| Source::array(&path.join(&paths[index])))
    }

    /// What `reader` gives, such as standard input. Messages call it `name`.
    pub fn from_reader(name: &str, reader: impl Read + Send + 'static) -> Result<Self> {
        Self::of_source(Source::pipe(name, Box::new(reader))?, None)
    }

    /// Like a folder called `name` that has these files.
    #[doc(hidden)]
    pub fn from_memory(name: &str, files: &[(&str, &[u8])]) -> Result<Self> {
        let paths: Vec<PathBuf> = files.iter().map(|(path, _)| path.into()).collect();
        Self::among(name, &paths, &|index| Ok(Source::memory(name, files[index].1)))
    }

    /// The files on disk that it was found in.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let sets = [&self.main].into_iter().chain(&self.held_out);
        sets.flat_map(|set| [&set.features].into_iter().chain(&set.labels)).filter_map(Source::path)
    }

    fn of_source(source: Source, path: Option<&Path>) -> Result<Self> {
        let format = source.format()?;
        let mut main = Files { features: source, labels: None, only_features: false };
        if format == Format::Zip {
            let mut members = main.features.members()?;
            members.retain(|(path, _)| !is_hidden(path));
            let (paths, sources): (Vec<_>, Vec<_>) = members.into_iter().unzip();
            main.labels = match paths.as_slice() {
                [_] => None,
                // What `numpy.savez(file, x, y)` writes.
                [x, y] if x.ends_with("arr_0.npy") && y.ends_with("arr_1.npy") => {
                    Some(sources[1].clone())
                }
                _ => {
                    return Self::among(&main.features.name, &paths, &|at| Ok(sources[at].clone()));
                }
            };
            main.features = sources[0].clone();
            main.only_features = Role::of(&paths[0]).is_some();
        }
        if let Some(path) = path.filter(|_| main.labels.is_none())
            && main.features.format()? != Format::Table
        {
            main.labels = labels_beside(path).map(|labels| Source::array(&labels)).transpose()?;
            // The name of an archive says less than that of an array, as it may hold anything.
            main.only_features |= Role::of(path).is_some() && format != Format::Zip;
        }
        Ok(Self { main, held_out: None })
    }

    /// Picks the sets from `paths`, which are relative to the folder or archive `name`.
    fn among(
        name: &str,
        paths: &[PathBuf],
        open: &dyn Fn(usize) -> Result<Source>,
    ) -> Result<Self> {
        // A data set that comes in two formats is read in its own.
        let has_other_format = paths.iter().any(|path| !is_npz(path) && Role::of(path).is_some());
        let role = |path: &PathBuf| Role::of(path).filter(|_| !(has_other_format && is_npz(path)));
        let roles: Vec<_> = paths.iter().map(role).collect();
        let find = |part, split| -> Result<Option<usize>> {
            let has_role = |index: &usize| {
                roles[*index].as_ref().is_some_and(|role| (role.part, role.split) == (part, split))
            };
            let mut found: Vec<usize> = (0..paths.len()).filter(has_role).collect();
            // Of the copies of one file the shortest path is taken, which is the unpacked one.
            found.sort_by_key(|&index| (depth(&paths[index]), paths[index].as_os_str().len()));
            let Some(&best) = found.first() else { return Ok(None) };
            let conflicts = |&&index: &&usize| {
                depth(&paths[index]) == depth(&paths[best]) && roles[index] != roles[best]
            };
            if let Some(&conflicting) = found.iter().find(conflicts) {
                let (one, other) = (paths[best].display(), paths[conflicting].display());
                bail!(
                    Layout,
                    "{name} holds two data sets, with {one} and {other}; name one of them"
                );
            }
            Ok(Some(best))
        };
        let mut sets = Vec::new();
        for split in [Split::Training, Split::Unnamed, Split::Validation, Split::Test] {
            if split == Split::Unnamed && !sets.is_empty() {
                continue;
            }
            match (find(Part::Features, split)?, find(Part::Labels, split)?) {
                (Some(features), labels) => sets.push((features, labels)),
                (None, Some(labels)) if split != Split::Unnamed => {
                    bail!(
                        Layout,
                        "{name} has {}, but not the images for it",
                        paths[labels].display()
                    )
                }
                (None, _) => {}
            }
        }
        let held: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        ensure!(
            !sets.is_empty(),
            Layout,
            "{name} holds no data set: neither train-images-idx3-ubyte and its like, nor x_train \
             and y_train, nor x and y. It has {}; for a table, name the file itself",
            if held.is_empty() { "no files".to_owned() } else { listed(&held, 6) }
        );
        let files = |&(features, labels): &(usize, Option<usize>)| -> Result<Files> {
            let (features, labels) = (open(features)?, labels.map(open).transpose()?);
            Ok(Files { features, labels, only_features: true })
        };
        Ok(Self { main: files(&sets[0])?, held_out: sets.get(1).map(files).transpose()? })
    }

    /// The set to measure or apply a model on.
    pub(crate) fn into_test_set(self) -> Files {
        self.held_out.unwrap_or(self.main)
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the data in {}", self.main.features.name)
    }
}

impl Files {
    /// The same, with any array of labels that `options` name.
    pub fn with_labels(self, options: &ReadOptions) -> Result<Self> {
        let given = options.labels.as_deref().map(Source::array).transpose()?;
        Ok(Self { labels: given.or(self.labels), ..self })
    }
}

impl Role {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let (mut part, mut split, mut rest) = (None, Split::Unnamed, Vec::new());
        let mut is_array = !name.contains('.');
        for word in name.split(|letter: char| !letter.is_alphanumeric()) {
            match word {
                "x" | "images" | "image" | "imgs" | "features" | "inputs" => {
                    part = Some(Part::Features)
                }
                "y" | "labels" | "label" | "targets" | "target" => part = Some(Part::Labels),
                "train" | "training" => split = Split::Training,
                "val" | "valid" | "validation" => split = Split::Validation,
                "test" | "t10k" => split = Split::Test,
                "npy" | "npz" | "gz" | "ubyte" => is_array = true,
                "int" if is_array => {}
                _ if word.starts_with("idx") => is_array = true,
                _ => rest.push(word.to_owned()),
            }
        }
        let dataset = (dataset_folder(path).to_owned(), rest);
        is_array.then_some(Self { part: part?, split, dataset })
    }
}

/// The folder that `path` belongs to, looking through one that is named after the file itself.
fn dataset_folder(path: &Path) -> &Path {
    let letters = |path: &Path| -> String {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.trim_end_matches(".gz").chars().filter(|letter| letter.is_alphanumeric()).collect()
    };
    let folder = path.parent().unwrap_or(path);
    if letters(folder) == letters(path) { folder.parent().unwrap_or(folder) } else { folder }
}

fn depth(path: &Path) -> usize {
    dataset_folder(path).components().count()
}

/// The file of labels that goes with the features at `path`.
fn labels_beside(path: &Path) -> Option<PathBuf> {
    let role = Role::of(path).filter(|role| role.part == Part::Features)?;
    let wanted = Some(Role { part: Part::Labels, ..role });
    let folder = dataset_folder(path);
    let listing = files_under(&Path::new(".").join(folder), 2).ok()?;
    let found = listing.into_iter().map(|file| folder.join(file));
    found.filter(|file| Role::of(file) == wanted).min_by_key(|file| is_npz(file) != is_npz(path))
}

fn is_npz(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz"))
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// The files down to `depth` in `folder`, relative to it and sorted.
fn files_under(folder: &Path, depth: usize) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = PathBuf::from(entry?.file_name());
        let path = folder.join(&name);
        if is_hidden(&name) {
        } else if path.is_file() {
            files.push(name);
        } else if depth > 1 {
            let below = files_under(&path, depth - 1).unwrap_or_default();
            files.extend(below.into_iter().map(|file| name.join(file)));
        }
    }
    files.sort();
    Ok(files)
}
