//! An input encoding's passes. The forward pass checks its input first, so a failure writes nothing.

use warpmill_formulas::encoding::{Encoder, EncoderKind};
use warpmill_kernels_cpu::Matrix;
use warpmill_kernels_cpu::encoding::{self, Encoding, Invalid};

use super::Cpu;
use super::operands::out_of_memory;
use crate::Result;
use crate::backend::command::{
    Encode, EncodeBackward, EncodingOperands, Execute, GradientSink, invalid_input,
};

fn check(encoder: &Encoder, input: Matrix<'_, f32>) -> Result<()> {
    let entries = (encoder.kind() == EncoderKind::Embedding).then_some(encoder.entries());
    match encoding::find_invalid(encoder, input) {
        Some(Invalid { row, column, value }) => Err(invalid_input(row, column, value, entries)),
        None => Ok(()),
    }
}

impl Execute<Cpu> for Encode {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        // SAFETY: only the output is written, and it overlaps nothing.
        let (input, table, output) =
            unsafe { (self.input.matrix(), self.table.slice(), self.output.matrix_mut()) };
        check(&self.encoder, input)?;
        Encoding::new(self.encoder, table).run(&cpu.pool, cpu.isa, input, output);
        Ok(())
    }
}

impl Execute<Cpu> for EncodeBackward {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        let EncodingOperands { encoder, table, sink } = self.encoding;
        // SAFETY: only the input gradient and the sink's buffers are written, and they overlap nothing.
        let backward = unsafe {
            encoding::Backward {
                encoder,
                input: self.input.matrix(),
                delta: self.delta.matrix(),
                input_gradient: self.input_gradient.map(|gradient| gradient.matrix_mut()),
                accumulate: self.accumulate,
                sink: GradientSink::on_cpu(sink, table),
            }
        };
        backward.run(&cpu.pool, cpu.isa, &mut cpu.scratch).map_err(out_of_memory)
    }
}
