//! Assembling a batch.

use warpmill_kernels_gpu::gather::{self, THREADS};
use warpmill_kernels_gpu::{Global, Kernel, bf16};

use super::Cuda;
use crate::Result;
use crate::backend::command::{Bfloat16, Execute, Gather, Position, Rows};
use crate::backend::{MatrixSpan, Span};

impl Execute<Cuda> for Gather {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.features {
                Rows::Bytes { values, scale } => {
                    self.launch(cuda, gather::gather_u8, values, scale)
                }
                Rows::Floats(values) => self.launch(cuda, gather::gather_f32, values, 1.0),
            }
        }
    }
}

impl Execute<Cuda> for Gather<Bfloat16> {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.features {
                Rows::Bytes { values, scale } => {
                    self.launch(cuda, bf16::gather_u8_bf16, values, scale)
                }
                Rows::Floats(values) => self.launch(cuda, bf16::gather_f32_bf16, values, 1.0),
            }
        }
    }
}

impl<F: Copy> Gather<F> {
    /// # Safety
    /// As for [`Execute::execute`], with `features` as this command's.
    unsafe fn launch<T>(
        &self,
        cuda: &mut Cuda,
        kernel: Kernel<gather::Params<T, F>>,
        features: MatrixSpan<T>,
        scale: f32,
    ) -> Result<()> {
        let batch = self.batch.params()?;
        let row_threads = batch.cols.div_ceil(4).next_power_of_two().min(THREADS);
        let (first_row, cursor, steps, current) = match self.position {
            Position::Row(first) => (first, Global::NULL, Global::NULL, Global::NULL),
            Position::Random(_) => (0, Global::NULL, Global::NULL, Global::NULL),
            Position::Cursor { steps, cursor, current } => {
                (0, cursor.global(), steps.global(), current.global())
            }
        };
        let params = gather::Params {
            features: features.params()?,
            scale,
            batch,
            targets: self.targets.0.params()?,
            batch_targets: self.targets.1.params()?,
            order: self.order.map_or(Global::NULL, Span::global),
            first_row,
            cursor,
            steps,
            current,
            random: match self.position {
                Position::Random(step) => step.global(),
                _ => Global::NULL,
            },
            row_threads_log2: row_threads.ilog2(),
        };
        // A device's share of a short batch may be empty, and still needs its step.
        let blocks = batch.rows.div_ceil(THREADS / row_threads).max(1);
        // SAFETY: passed on from the caller.
        unsafe { cuda.launch(kernel, [blocks, 1, 1], &params) }
    }
}
