//! Row numbers that a caller keeps on the device, where the host cannot check them.

use warpmill_formulas::encoding::{Encoder, EncoderKind};

use crate::Global;

/// The first index that was out of range since the host last looked. An encoding's NaN coordinate or
/// bad id counts as one.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct OutOfRange {
    /// How many have been found. The other fields mean nothing while this is zero.
    pub count: u64,
    /// Its place among the indices, or its row of the input.
    pub position: u64,
    /// Its value. For an encoding: the bits of that, with its column in the upper half.
    pub index: u64,
    /// The rows that there were.
    pub rows: u64,
    /// What found it: one of the constants below.
    pub source: u64,
}

impl OutOfRange {
    /// A gather.
    pub const GATHER: u64 = 0;
    /// A scatter.
    pub const SCATTER: u64 = 1;
    /// A hash grid.
    pub const GRID: u64 = 2;
    /// An embedding.
    pub const EMBEDDING: u64 = 3;

    /// A value in a network's input that `encoder` cannot encode.
    #[inline(always)]
    pub fn input(encoder: &Encoder, row: u32, (column, value): (u32, f32)) -> Self {
        Self {
            count: 1,
            position: row.into(),
            index: u64::from(column) << 32 | u64::from(value.to_bits()),
            rows: encoder.entries() as u64,
            source: if encoder.kind() == EncoderKind::HashGrid {
                Self::GRID
            } else {
                Self::EMBEDDING
            },
        }
    }

    /// Counts it in `report`. Only the first to be counted is described.
    ///
    /// # Safety
    /// `report` is live, and initialized.
    #[cfg(target_arch = "nvptx64")]
    #[inline(always)]
    pub unsafe fn report(self, report: Global<Self>) {
        let (words, earlier): (Global<u64>, u64);
        words = report.cast();
        // SAFETY: the count is the first word, and only the thread that finds it zero writes more.
        unsafe {
            core::arch::asm!(
                "atom.global.add.u64 {}, [{}], 1;",
                out(reg64) earlier,
                in(reg64) words.address(),
                options(nostack),
            );
            if earlier == 0 {
                words.add(1).write(self.position);
                words.add(2).write(self.index);
                words.add(3).write(self.rows);
                words.add(4).write(self.source);
            }
        }
    }
}

/// Row numbers of 32 or 64 bits.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Indices {
    /// The first one.
    pub data: Global<u32>,
    /// Whether they have 64 bits.
    pub wide: bool,
    /// Where one that is out of range is reported.
    pub report: Global<OutOfRange>,
}

#[cfg(target_arch = "nvptx64")]
impl Indices {
    /// # Safety
    /// There is an index at `position`, and nothing writes it while the kernel runs.
    #[inline(always)]
    pub unsafe fn read(self, position: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.wide {
                true => self.data.cast::<u64>().add(position).read_only(),
                false => self.data.add(position).read_only().into(),
            }
        }
    }

    /// Reports an index that is out of range.
    ///
    /// # Safety
    /// `report` is live, and initialized.
    #[inline(always)]
    pub unsafe fn reject(self, position: usize, index: u64, rows: u32, scatters: bool) {
        let (position, rows) = (position as u64, rows.into());
        let source = if scatters { OutOfRange::SCATTER } else { OutOfRange::GATHER };
        // SAFETY: the caller's promise.
        unsafe { OutOfRange { count: 1, position, index, rows, source }.report(self.report) }
    }
}
