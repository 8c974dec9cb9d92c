//! An input encoding's passes, and the memory in which a table's gradient is summed.

use cust::sys;
use smallvec::SmallVec;
use warpmill_kernels_gpu::Global;
use warpmill_kernels_gpu::encoding::sums::Sums;
use warpmill_kernels_gpu::encoding::{self, Batch, Claim, Encoding, InputGradient, Sweep, THREADS};
use warpmill_kernels_gpu::epilogue::{Gradient, Sink};
use warpmill_kernels_gpu::matrix::Matrix;

use super::graph::Phase;
use super::launch::extent;
use super::{Checked, Cuda};
use crate::Result;
use crate::backend::command::{
    Encode, EncodeBackward, EncodingOperands, Execute, GradientSink, ZeroBytes,
};
use crate::backend::{MatrixSpan, Span};

/// Claiming an element moves a sector, as sweeping over this many does.
const ELEMENTS_PER_CLAIM: usize = 8;

/// A stream's memory for [`Sums`]. It is zero between commands, so that no step has to clear as much
/// as a table. A graph uses it too, since it replays only on the stream that captured it.
#[derive(Default)]
pub(super) struct TableSums {
    address: u64,
    bytes: usize,
    /// Whether it is new, or a command failed between its passes.
    dirty: bool,
}

impl EncodingOperands {
    fn wants_gradient(&self) -> bool {
        match self.sink {
            None => false,
            Some(GradientSink::Store { frozen, .. }) => self.table.len > 0 && !frozen[0],
            Some(GradientSink::Update(update)) => self.table.len > 0 && !update.tensors[0].frozen,
        }
    }
}

impl Cuda {
    /// The encodings, for a kernel's parameters. Each table whose gradient is wanted has sums of its
    /// own for `rows` rows, until [`Self::finish_tables`].
    pub(super) fn encodings(
        &mut self,
        encodings: &[EncodingOperands],
        rows: usize,
    ) -> Result<SmallVec<[Encoding; 4]>> {
        let (rows, report) = (u64::from(extent(rows)?), self.report()?);
        let wanted = encodings.iter().filter(|operands| operands.wants_gradient());
        let mut free = self.zeroed_sums(wanted.map(|it| Sums::bytes(it.table.len)).sum())?;
        let params =
            encodings.iter().map(|operands @ EncodingOperands { encoder, table, .. }| {
                let mut params =
                    Encoding { encoder: *encoder, table: table.global(), sums: Sums::NONE, report };
                if operands.wants_gradient() {
                    params.sums = Sums::new(free, table.len, rows * u64::from(params.corners()));
                    free = free.add(Sums::bytes(table.len));
                }
                params
            });
        Ok(params.collect())
    }

    /// Queues the third pass, which gives each table's gradient to its sink.
    ///
    /// # Safety
    /// As for [`Self::launch`]. `params` came from [`Self::encodings`] for these operands, and the
    /// first two passes over `input` are queued.
    pub(super) unsafe fn finish_tables(
        &mut self,
        encodings: &[EncodingOperands],
        params: &[Encoding],
        input: MatrixSpan<f32>,
    ) -> Result<()> {
        for (operands, &encoding) in encodings.iter().zip(params) {
            // SAFETY: passed on from the caller.
            unsafe { self.finish_table(operands, encoding, input) }?;
        }
        self.table_sums.dirty = false;
        Ok(())
    }

    /// # Safety
    /// As for [`Self::finish_tables`].
    unsafe fn finish_table(
        &mut self,
        operands: &EncodingOperands,
        encoding: Encoding,
        input: MatrixSpan<f32>,
    ) -> Result<()> {
        let flat = |span: Span<f32>| Matrix { data: span.global(), ..Matrix::NONE };
        let sink = match operands.sink {
            Some(GradientSink::Store { gradient, frozen: [true, _], .. }) => {
                // SAFETY: the gradient is the command's to write.
                return unsafe { ZeroBytes(gradient.cast()).execute(self) };
            }
            Some(GradientSink::Store { gradient, accumulate, frozen }) if encoding.has_sums() => {
                Sink::Store(Gradient { out: flat(gradient), weight_rows: 0, accumulate, frozen })
            }
            Some(GradientSink::Update(update)) if encoding.has_sums() => {
                Sink::Update(update.params(flat(operands.table), 0))
            }
            _ => return Ok(()),
        };
        let (len, outputs) = (operands.table.len, encoding.encoder.outputs());
        let claims = input.rows * outputs * encoding.corners() as usize;
        match sink {
            Sink::Update(update)
                if update.tensors[0].sparse && claims < len / ELEMENTS_PER_CLAIM =>
            {
                let input = input.params()?;
                let values = Matrix { rows: input.rows, cols: extent(outputs)?, ..Matrix::NONE };
                let claim = Claim { batch: Batch { encoding, input, values }, update };
                let blocks = encoding::blocks(&claim.batch);
                // SAFETY: passed on from the caller.
                unsafe { self.launch(encoding::table_claim, [blocks, 1, 1], &claim) }
            }
            _ => {
                let blocks = extent(len.div_ceil(4 * THREADS as usize))?;
                let sweep = Sweep { sums: encoding.sums, len, sink };
                // SAFETY: passed on from the caller.
                unsafe { self.launch(encoding::table_sweep, [blocks, 1, 1], &sweep) }
            }
        }
    }

    /// Zeros that last as long as the stream, and that the caller's kernels leave zero.
    fn zeroed_sums(&mut self, bytes: usize) -> Result<Global<u8>> {
        // A graph may use the block that is outgrown here. A capture has been rehearsed, so it finds
        // nothing to clear or allocate.
        self.clear_table_sums()?;
        if bytes > self.table_sums.bytes {
            // Doubling keeps all the outgrown blocks together smaller than the last.
            let doubled = bytes.max(2 * self.table_sums.bytes);
            let mut allocate = |bytes| self.permanent(bytes).map(|address| (address, bytes));
            let (address, bytes) = allocate(doubled).or_else(|_| allocate(bytes))?;
            self.table_sums = TableSums { address, bytes, dirty: true };
            self.clear_table_sums()?;
        }
        self.table_sums.dirty = bytes > 0 && self.phase == Phase::Running;
        Ok(Global::new(self.table_sums.address))
    }

    /// Makes the sums zero, if they might not be.
    pub(super) fn clear_table_sums(&mut self) -> Result<()> {
        if let TableSums { address, bytes, dirty: true } = self.table_sums {
            // SAFETY: the block lives as long as the stream, whose kernels alone use it.
            unsafe { sys::cuMemsetD8Async(address, 0, bytes, self.raw()) }
                .check("cuMemsetD8Async")?;
            self.table_sums.dirty = false;
        }
        Ok(())
    }
}

impl Execute<Cuda> for Encode {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        let (table, report) = (self.table.global(), cuda.report()?);
        let encoding = Encoding { encoder: self.encoder, table, sums: Sums::NONE, report };
        let batch = Batch { encoding, input: self.input.params()?, values: self.output.params()? };
        let (kernel, threads) = match encoding.has_pairs() {
            true => (encoding::encode_pairs, batch.values.cols / 2),
            false => (encoding::encode, batch.values.cols),
        };
        let blocks = encoding::blocks_for(batch.values.rows, threads);
        let params = encoding::Forward { batch, first_row: self.first_row as u32 };
        // SAFETY: every operand is this command's, and a table is a whole allocation.
        unsafe { cuda.launch(kernel, [blocks, 1, 1], &params) }
    }
}

impl Execute<Cuda> for EncodeBackward {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        let (operands, input, values) =
            ([self.encoding], self.input.params()?, self.delta.params()?);
        let params = cuda.encodings(&operands, self.input.rows)?;
        let batch = Batch { encoding: params[0], input, values };
        // SAFETY: every operand is this command's, and the passes are queued in order.
        unsafe {
            if let Some(out) = self.input_gradient {
                let params =
                    InputGradient { batch, out: out.params()?, accumulate: self.accumulate };
                let blocks = encoding::blocks_for(input.rows, input.cols);
                cuda.launch(encoding::encode_input_gradient, [blocks, 1, 1], &params)?;
            }
            if batch.encoding.has_sums() {
                for pass in [encoding::table_bound, encoding::table_add] {
                    cuda.launch(pass, [encoding::blocks(&batch), 1, 1], &batch)?;
                }
            }
            cuda.finish_tables(&operands, &params, self.input)
        }
    }
}
