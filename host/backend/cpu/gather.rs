//! Assembling a batch.

use warpmill_kernels_cpu::gather;

use super::Cpu;
use crate::Result;
use crate::backend::MatrixSpan;
use crate::backend::command::{Execute, Gather, Position, Rows};

impl Execute<Cpu> for Gather {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        let (pool, isa) = (&*cpu.pool, cpu.isa);
        let words = |MatrixSpan { span, rows, cols, ld }: MatrixSpan<f32>| MatrixSpan {
            span: span.cast(),
            rows,
            cols,
            ld,
        };
        // SAFETY: only the batch, its targets and the current step are written, and they overlap nothing.
        unsafe {
            let order = self.order.map(|order| order.slice());
            let rows = match self.position {
                Position::Row(first) => gather::Gather::ordered(order, first),
                Position::Cursor { steps, cursor, current } => {
                    let step = steps.slice()[cursor.slice()[0] as usize];
                    current.slice_mut()[0] = step;
                    gather::Gather::ordered(order, step.first_row as usize)
                }
                Position::Random(step) => {
                    let rows = self.targets.0.rows as u32;
                    gather::Gather::Random { seed: step.slice()[0].seed, rows }
                }
            };
            if self.batch.rows == 0 {
                return Ok(());
            }
            match self.features {
                Rows::Bytes { values, scale } => {
                    rows.bytes(pool, isa, values.matrix(), scale, self.batch.matrix_mut())
                }
                Rows::Floats(values) => {
                    rows.words(pool, isa, words(values).matrix(), words(self.batch).matrix_mut())
                }
            }
            let (from, to) = self.targets;
            rows.words(pool, isa, from.matrix(), to.matrix_mut());
        }
        Ok(())
    }
}
