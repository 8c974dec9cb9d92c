//! Where bytes come from: a file, memory, a pipe or an archive, under any layers of gzip.

use std::fs::{self, File};
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use flate2::read::MultiGzDecoder;
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::format::{self, Format, HEAD_BYTES};
use crate::{Error, Result, limits, text};

/// No deflate stream grows by more than this, which bounds what a packed file can hold.
const DEFLATE_RATIO: u64 = 1032;
/// This much of a pipe is kept, which shows its format through any gzip.
const PIPE_HEAD_BYTES: u64 = 256 << 10;

/// Bytes that can be read. Unless they come from a pipe, any number of times.
#[derive(Clone)]
pub struct Source {
    /// What messages call it.
    pub name: String,
    store: Store,
    /// Which member it is, if `store` is an archive.
    member: Option<usize>,
    /// What follows the bytes in `store`, if they are only the start of a pipe.
    pipe: Option<Arc<Mutex<Option<Pipe>>>>,
}

type Pipe = Box<dyn Read + Send>;

#[derive(Clone)]
enum Store {
    File(PathBuf),
    Memory(Arc<[u8]>),
}

/// A source, open and unpacked.
pub struct Content<'a> {
    pub format: Format,
    pub reader: Box<dyn Read + 'a>,
    /// The most bytes that `reader` can give: their number, unless they were packed.
    pub most_bytes: u64,
    pub packed: bool,
}

trait Seekable: Read + Seek {}

impl<T: Read + Seek> Seekable for T {}

impl Source {
    /// The file or pipe at `path`.
    pub fn file(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let open = || {
            let metadata = fs::metadata(path)?;
            if !metadata.is_file() {
                return Self::pipe(&name, Box::new(File::open(path)?));
            }
            limits::check_size("the file", metadata.len(), limits::FILE_BYTES)?;
            Ok(Self { store: Store::File(path.to_owned()), ..Self::memory(&name, &[]) })
        };
        open().map_err(|error: Error| error.in_file(&name))
    }

    /// The array at `path`, which may be the only one in an `.npz`.
    pub fn array(path: &Path) -> Result<Self> {
        let source = Self::file(path)?;
        if source.format()? != Format::Zip {
            return Ok(source);
        }
        match source.members()?.as_slice() {
            [(_, only)] => Ok(only.clone()),
            all => {
                let problem = problem!(Layout, "it holds {} arrays, and not one", all.len());
                bail!(problem.in_file(&source.name))
            }
        }
    }

    pub fn pipe(name: &str, mut pipe: Pipe) -> Result<Self> {
        let mut head = Vec::new();
        let read = pipe.by_ref().take(PIPE_HEAD_BYTES).read_to_end(&mut head);
        let goes_on =
            read.map_err(|error| Error::from(error).in_file(name))? as u64 == PIPE_HEAD_BYTES;
        let pipe = goes_on.then(|| Arc::new(Mutex::new(Some(pipe))));
        Ok(Self { pipe, ..Self::memory(name, &head) })
    }

    pub fn memory(name: &str, bytes: &[u8]) -> Self {
        Self { name: name.to_owned(), store: Store::Memory(bytes.into()), member: None, pipe: None }
    }

    pub fn path(&self) -> Option<&Path> {
        if let Store::File(path) = &self.store { Some(path) } else { None }
    }

    /// Whether it can be read only once.
    pub fn is_pipe(&self) -> bool {
        self.pipe.is_some()
    }

    pub fn format(&self) -> Result<Format> {
        Self { pipe: None, ..self.clone() }.read(|content| Ok(content.format))
    }

    /// Gives the content to `read`, and names the source in any error.
    pub fn read<T>(&self, read: impl FnOnce(Content) -> Result<T>) -> Result<T> {
        let open_and_read = || {
            let (bytes, size) = self.store.open()?;
            if let Some(pipe) = &self.pipe {
                let rest = pipe.lock().unwrap_or_else(PoisonError::into_inner).take();
                let Some(rest) = rest else { bail!(Options, "a pipe can be read only once") };
                return read(Content::unpack(Box::new(bytes.chain(rest)), u64::MAX)?);
            }
            let Some(index) = self.member else {
                return read(Content::unpack(bytes, size)?);
            };
            let mut archive = ZipArchive::new(bytes).map_err(damaged)?;
            let member = archive.by_index(index).map_err(damaged)?;
            let packed = member.compression() != CompressionMethod::Stored;
            let ratio = if packed { DEFLATE_RATIO } else { 1 };
            let most_bytes = member.size().min(size.saturating_mul(ratio));
            read(Content::unpack(Box::new(member), most_bytes)?)
        };
        open_and_read().map_err(|error| error.in_file(&self.name))
    }

    /// The files in this zip archive, with their paths there.
    pub fn members(&self) -> Result<Vec<(PathBuf, Self)>> {
        self.read(|content| {
            // An archive's index is at its end.
            let store = match content.packed || self.is_pipe() {
                true => Store::Memory(buffer(content.reader, Vec::new())?.into()),
                false => self.store.clone(),
            };
            let mut archive = ZipArchive::new(store.open()?.0).map_err(damaged)?;
            let (mut members, mut paths) = (Vec::new(), Vec::new());
            for index in 0..archive.len() {
                let entry = archive.by_index_raw(index).map_err(damaged)?;
                let path = String::from_utf8_lossy(entry.name_raw()).into_owned();
                if !entry.is_dir() {
                    let name = format!("{} ({})", self.name, text::printable(&path));
                    let member =
                        Self { name, store: store.clone(), member: Some(index), pipe: None };
                    members.push((path.as_str().into(), member));
                    paths.push(path);
                }
            }
            format::refuse_foreign_archive(&paths).map(|()| members)
        })
    }
}

impl Store {
    fn open(&self) -> io::Result<(Box<dyn Seekable>, u64)> {
        Ok(match self {
            Self::File(path) => {
                let file = File::open(path)?;
                let size = file.metadata()?.len();
                (Box::new(BufReader::new(file)), size)
            }
            Self::Memory(bytes) => (Box::new(Cursor::new(bytes.clone())), bytes.len() as u64),
        })
    }
}

impl<'a> Content<'a> {
    fn unpack(mut reader: Box<dyn Read + 'a>, mut most_bytes: u64) -> Result<Self> {
        for layer in 0..=limits::GZIP_LAYERS {
            let mut head = Vec::new();
            reader.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
            let format = Format::of(&head)?;
            let whole = Cursor::new(head).chain(reader);
            if format != Format::Gzip {
                let reader = Box::new(Limited { inner: whole, left: limits::UNPACKED_BYTES });
                return Ok(Self { format, reader, most_bytes, packed: layer > 0 });
            }
            reader = Box::new(MultiGzDecoder::new(whole));
            most_bytes = most_bytes.saturating_mul(DEFLATE_RATIO);
        }
        bail!(TooLarge, "it is gzipped more than {} times; unpack it first", limits::GZIP_LAYERS)
    }
}

/// A reader that gives an error at the limit, where `Take` would end silently.
struct Limited<R> {
    inner: R,
    left: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.left = self.left.checked_sub(count as u64).ok_or_else(|| {
            let limit = text::bytes(limits::UNPACKED_BYTES);
            let problem = format!("it unpacks to more than the limit of {limit}");
            io::Error::new(io::ErrorKind::FileTooLarge, problem)
        })?;
        Ok(count)
    }
}

/// At most `most` of the bytes that the data file in `packed` holds under any gzip.
pub fn unpack(name: &str, packed: &[u8], most: u64) -> Result<Vec<u8>> {
    Source::memory(name, packed).read(|content| {
        let mut bytes = Vec::new();
        content.reader.take(most).read_to_end(&mut bytes)?;
        Ok(bytes)
    })
}

/// `bytes`, and all that `reader` has after them.
pub fn buffer(reader: impl Read, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    reader.take(limits::BUFFERED_BYTES + 1).read_to_end(&mut bytes)?;
    let what = "a pipe or gzipped archive that has to be held whole";
    limits::check_size(what, bytes.len() as u64, limits::BUFFERED_BYTES).map(|()| bytes)
}

fn damaged(error: ZipError) -> Error {
    problem!(Damaged, "the archive is truncated or damaged: {error}").into()
}
