//! An input encoding's passes. The forward pass checks its input first, so a failure writes nothing.

use warpmill_formulas::encoding::{Encoder, EncoderKind};
use warpmill_kernels_cpu::encoding::{self, Encoding, Invalid};

use super::Cpu;
use super::operands::out_of_memory;
use crate::backend::command::{
    Encode, EncodeBackward, EncodingOperands, Execute, GradientSink, invalid_input,
};
use crate::{Error, Result};

pub(super) fn refusal(encoder: &Encoder, Invalid { row, column, value }: Invalid) -> Error {
    let entries = (encoder.kind() == EncoderKind::Embedding).then_some(encoder.entries());
    invalid_input(row, column, value, entries)
}

impl Execute<Cpu> for Encode {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        // SAFETY: only the output is written, and it overlaps nothing.
        let (input, table, output) =
            unsafe { (self.input.matrix(), self.table.slice(), self.output.matrix_mut()) };
        if let Some(mut invalid) = encoding::find_invalid(&self.encoder, input) {
            invalid.row += self.first_row;
            return Err(refusal(&self.encoder, invalid));
        }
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
