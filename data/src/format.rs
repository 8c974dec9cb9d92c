//! Telling formats apart by their first bytes.

use crate::Result;

/// How many of a file's first bytes [`Format::of`] wants.
pub const HEAD_BYTES: usize = 1024;

/// A format that warpmill reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Gzip,
    Zip,
    Idx,
    Npy,
    Table,
}

/// Formats that people try, by offset and signature, with what to do instead.
const FOREIGN: &[(usize, &[u8], &str)] = &[
    (0, b"\x89HDF", "an HDF5 file; save its arrays with numpy.savez"),
    (0, b"PAR1\x15", "a Parquet file; save the table as CSV"),
    (0, b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (0, b"BZh91AY", "packed with bzip2; unpack it first"),
    (0, b"\xfd7zXZ", "packed with xz; unpack it first"),
    (0, b"\x28\xb5\x2f\xfd", "packed with zstd; unpack it first"),
    (4, b"\0\0\0\0{", "a safetensors file, which holds a model and not data"),
    (257, b"ustar", "a tar archive; unpack it first"),
    (0, b"version https://git-lfs", "a Git LFS pointer, not data; run `git lfs pull`"),
    (0, b"{\"", "JSON; save the table as CSV"),
    (0, b"[{", "JSON; save the table as CSV"),
];

impl Format {
    /// The format of the file that starts with `head`, or what is wrong with that file.
    pub fn of(head: &[u8]) -> Result<Self> {
        match head {
            [] => bail!(Damaged, "the file is empty; download or export it again"),
            [0x1f, 0x8b, ..] => return Ok(Self::Gzip),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => return Ok(Self::Zip),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => return Ok(Self::Npy),
            [0, 0, ..] => return Ok(Self::Idx),
            [0x80, 2..=5, ..] => {
                bail!(
                    Unsupported,
                    "this is a pickle, which could run code; save the arrays with numpy.savez"
                )
            }
            _ => {}
        }
        for (offset, signature, what) in FOREIGN {
            if head.get(*offset..).is_some_and(|rest| rest.starts_with(signature)) {
                bail!(Unsupported, "this is {what}");
            }
        }
        let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head);
        let text = text.trim_ascii_start().to_ascii_lowercase();
        let tags: [&[u8]; 6] = [b"<!doctype", b"<html", b"<head>", b"<body", b"<?xml", b"<!--"];
        if tags.iter().any(|tag| text.starts_with(tag)) {
            bail!(
                Unsupported,
                "this is an HTML or XML page, probably a server's error page; download it again"
            );
        }
        let controls = head.iter().filter(|byte| matches!(byte, 0..=8 | 14..=26 | 28..=31)).count();
        if controls > 2 + head.len() / 32 && utf16_encoding(head).is_none() {
            bail!(Unsupported, "this is not IDX, NumPy, CSV or TSV data, or its start is damaged");
        }
        Ok(Self::Table)
    }
}

/// Refuses a zip archive whose members, at `paths`, show it to be of a format that is not read.
pub fn refuse_foreign_archive(paths: &[String]) -> Result<()> {
    let has = |name: &str| paths.iter().any(|path| path == name);
    let what = if has("xl/workbook.xml") {
        "an Excel workbook; save it as CSV"
    } else if paths.iter().any(|path| path.ends_with("data.pkl")) {
        "a PyTorch pickle, which could run code; save it with numpy.savez"
    } else if ["format.npy", "shape.npy", "data.npy"].into_iter().all(has) {
        "a SciPy sparse matrix; save its `.toarray()` with numpy.save"
    } else {
        return Ok(());
    };
    bail!(Unsupported, "this is {what}")
}

/// Refuses text whose first lines, in `head`, show it to be of a format that is not read.
pub fn refuse_foreign_text(head: &[u8]) -> Result<()> {
    let lines = head.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii);
    let mut lines = lines.filter(|line| !matches!(line, [] | [b'%' | b'#', ..])).take(5).peekable();
    let start = lines.peek().and_then(|line| line.get(..9)).unwrap_or_default();
    ensure!(
        !start.eq_ignore_ascii_case(b"@relation"),
        Unsupported,
        "this is an ARFF file; save it as CSV, for instance after scipy.io.arff.loadarff"
    );
    let pairs: Option<usize> = lines.map(libsvm_pairs).sum();
    ensure!(
        pairs.is_none_or(|pairs| pairs == 0),
        Unsupported,
        "this is a libsvm (svmlight) file; save it with numpy.savez, for instance after \
         sklearn.datasets.load_svmlight_file and `.toarray()`"
    );
    Ok(())
}

/// The number of `index:value` pairs in `line`, if it has only those after its labels.
fn libsvm_pairs(line: &[u8]) -> Option<usize> {
    let mut words = str::from_utf8(line).ok()?.split('#').next()?.split_whitespace();
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    words.next().filter(|labels| labels.split(',').all(is_number))?;
    let is_index = |text: &str| text == "qid" || text.parse::<u64>().is_ok();
    let pair =
        |word: &str| word.split_once(':').filter(|it| is_index(it.0) && is_number(it.1)).map(|_| 1);
    words.map(pair).sum()
}

/// The byte order of UTF-16 text: from its mark, else from where the zeros of ASCII letters lie.
pub fn utf16_encoding(head: &[u8]) -> Option<&'static encoding_rs::Encoding> {
    let mostly_zero = |offset: usize| {
        head.iter().skip(offset).step_by(2).filter(|&&byte| byte == 0).count() * 4 > head.len()
    };
    match (head, mostly_zero(0), mostly_zero(1)) {
        ([0xff, 0xfe, ..], ..) | (_, false, true) => Some(encoding_rs::UTF_16LE),
        ([0xfe, 0xff, ..], ..) | (_, true, false) => Some(encoding_rs::UTF_16BE),
        _ => None,
    }
}
