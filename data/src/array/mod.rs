//! IDX and NumPy arrays, read as matrices: the first dimension is the row, and the rest are
//! flattened in C order.

mod element;
mod features;
mod idx;
mod labels;
mod npy;

use std::io::Read;

use bytemuck::Zeroable;

use self::element::Element;
pub use self::features::{Centred, handle_gaps, read};
use crate::format::Format;
use crate::source::Content;
use crate::{Result, limits};

/// Elements are converted in pieces of about this size, which stay in the cache.
const PIECE_BYTES: usize = 64 << 10;

struct Header {
    element: Element,
    shape: Vec<u64>,
    fortran_order: bool,
    /// Its own size.
    bytes: u64,
}

/// An array whose header has been checked against its file.
struct Array<'a> {
    reader: Box<dyn Read + 'a>,
    is_idx: bool,
    element: Element,
    shape: Vec<usize>,
    /// If so, its rows can only be read all at once.
    fortran_order: bool,
    rows: usize,
    width: usize,
}

impl<'a> Array<'a> {
    fn open(mut content: Content<'a>) -> Result<Self> {
        let header = match content.format {
            Format::Idx => idx::read_header(&mut content.reader)?,
            Format::Npy => npy::read_header(&mut content.reader)?,
            _ => bail!(Unsupported, "this is not an IDX or NumPy array"),
        };
        let Header { element, shape, fortran_order, .. } = header;
        ensure!(
            !shape.is_empty() && !shape.contains(&0),
            Layout,
            "it holds no rows: its shape is {shape:?}"
        );
        let claimed =
            shape.iter().fold(element.bytes as u64, |all, &size| all.saturating_mul(size));
        let held = content.most_bytes.saturating_sub(header.bytes);
        ensure!(
            claimed <= held,
            Damaged,
            "the file is truncated or damaged: its header claims the shape {shape:?}, which takes \
             {claimed} bytes, but it holds {}{held}",
            if content.packed { "at most " } else { "" }
        );
        limits::check_size("the array", claimed, limits::UNPACKED_BYTES.min(usize::MAX as u64))?;
        let shape: Vec<usize> = shape.into_iter().map(|size| size as usize).collect();
        let (rows, width) = (shape[0], shape[1..].iter().product());
        limits::check_columns(width)?;
        let (reader, is_idx) = (content.reader, content.format == Format::Idx);
        Ok(Self { reader, is_idx, element, shape, fortran_order, rows, width })
    }

    /// The elements of the next `rows`, converted.
    fn values<T: Zeroable>(&mut self, rows: usize, convert: impl Fn(&[u8]) -> T) -> Result<Vec<T>> {
        let (size, width) = (self.element.bytes, self.width);
        let mut values = limits::zeros(rows * width)?;
        if self.fortran_order {
            self.for_each(rows, |row, column, bytes| {
                values[row * width + column] = convert(bytes)
            })?;
        } else {
            let mut places = values.iter_mut();
            self.pieces(rows, |piece| {
                let places = piece.chunks_exact(size).zip(&mut places);
                places.for_each(|(bytes, place)| *place = convert(bytes));
            })?;
        }
        Ok(values)
    }

    /// Gives `visit` each element of the next `rows`, with its row among them and its column. A
    /// column's rows come in order.
    fn for_each(&mut self, rows: usize, mut visit: impl FnMut(usize, usize, &[u8])) -> Result<()> {
        let (size, width) = (self.element.bytes, self.width);
        let columns = self.fortran_order.then(|| fortran_columns(&self.shape[1..]));
        let (mut slow, mut fast) = (0, 0);
        self.pieces(rows, |piece| {
            for bytes in piece.chunks_exact(size) {
                match &columns {
                    Some(columns) => visit(fast, columns[slow], bytes),
                    None => visit(slow, fast, bytes),
                }
                fast += 1;
                if fast == if columns.is_some() { rows } else { width } {
                    (slow, fast) = (slow + 1, 0);
                }
            }
        })
    }

    fn pieces(&mut self, rows: usize, mut take: impl FnMut(&[u8])) -> Result<()> {
        let (size, count) = (self.element.bytes, rows * self.width);
        let per_piece = PIECE_BYTES.div_ceil(size);
        let mut buffer = vec![0; per_piece.min(count) * size];
        for start in (0..count).step_by(per_piece) {
            let piece = &mut buffer[..per_piece.min(count - start) * size];
            self.reader.read_exact(piece)?;
            take(piece);
        }
        Ok(())
    }

    /// Reading to the end also has gzip and zip verify their checksums.
    fn finish(mut self) -> Result<()> {
        ensure!(
            self.reader.read(&mut [0])? == 0,
            Damaged,
            "the file is damaged: it holds more than the shape {:?} that its header claims",
            self.shape
        );
        Ok(())
    }
}

/// The column in C order of each column of rows of this shape that are stored in Fortran order.
fn fortran_columns(row_shape: &[usize]) -> Vec<usize> {
    let column = |stored| {
        let step = |(column, rest), size: &usize| (column * size + rest % size, rest / size);
        row_shape.iter().fold((0, stored), step).0
    };
    (0..row_shape.iter().product()).map(column).collect()
}
