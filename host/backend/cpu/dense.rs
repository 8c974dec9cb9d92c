//! A dense layer's passes.

use warpmill_kernels_cpu::{Isa, dense};

use super::operands::out_of_memory;
use super::{Cores, Cpu};
use crate::backend::Span;
use crate::backend::command::{
    Bfloat16, DenseBackward, DenseForward, DenseGradients, DenseHead, Derivative, Execute, Gather,
    GradientSink, InputGradient, Layout, RoundToBf16,
};
use crate::{Error, Result};

pub(crate) fn panel_width(cores: &Cores, outputs: usize) -> usize {
    // A device with no instruction set has no streams, so its layouts are never used.
    dense::panel_width(cores.isa().unwrap_or(Isa::PORTABLE), outputs)
}

impl Layout {
    pub(super) fn on_cpu(self) -> dense::Layout {
        let Self { inputs, outputs, panel, bias } = self;
        dense::Layout { inputs, outputs, panel, bias }
    }
}

impl InputGradient {
    /// # Safety
    /// It belongs to the CPU command being executed, which has no other live view of its `delta`.
    pub(super) unsafe fn on_cpu<'a>(self) -> dense::InputGradient<'a> {
        // SAFETY: the command writes the delta, and only reads the rest.
        unsafe {
            dense::InputGradient {
                delta: self.delta.matrix_mut(),
                derivative: match self.derivative {
                    Derivative::FromOutput(activation) => dense::Derivative::FromOutput(activation),
                    Derivative::Stored(slope) => dense::Derivative::Stored(slope.matrix()),
                },
                addend: self.addend.map(|addend| addend.matrix()),
            }
        }
    }
}

impl GradientSink {
    /// # Safety
    /// Both belong to the CPU command being executed, which has no other live view of them.
    pub(super) unsafe fn on_cpu<'a>(
        sink: Option<Self>,
        weights: Span<f32>,
    ) -> dense::GradientSink<'a> {
        // SAFETY: the command writes the gradient that it stores, or the weights that it updates.
        unsafe {
            match sink {
                None => dense::GradientSink::Discard { weights: weights.slice() },
                Some(Self::Store { gradient, accumulate, frozen }) => dense::GradientSink::Store {
                    weights: weights.slice(),
                    gradient: gradient.slice_mut(),
                    accumulate,
                    frozen,
                },
                Some(Self::Update(update)) => dense::GradientSink::Update {
                    weights: weights.slice_mut(),
                    update: update.on_cpu(),
                },
            }
        }
    }
}

impl Execute<Cpu> for DenseForward {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        // SAFETY: only the output and the slope are written, and they overlap nothing.
        let forward = unsafe {
            dense::Forward {
                input: self.input.matrix(),
                weights: self.weights.slice(),
                layout: self.layout.on_cpu(),
                addend: self.addend.map(|addend| addend.matrix()),
                activation: self.activation,
                dropout: self.dropout,
                seed: self.step.read().seed,
                output: self.output.matrix_mut(),
                slope: self.slope.map(|slope| slope.matrix_mut()),
            }
        };
        forward.run(&cpu.pool, cpu.isa, &mut cpu.scratch).map_err(out_of_memory)
    }
}

/// Fusing the two would save nothing here: the outputs are still in the cache.
impl Execute<Cpu> for DenseHead {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.execute_in_parts(cpu) }
    }
}

impl Execute<Cpu> for DenseBackward {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        // SAFETY: only the input gradient and the sink's buffers are written, and they overlap nothing.
        let backward = unsafe {
            dense::Backward {
                input: self.input.matrix(),
                delta: self.delta.matrix(),
                layout: self.layout.on_cpu(),
                input_gradient: self.input_gradient.map(|wanted| wanted.on_cpu()),
                sink: GradientSink::on_cpu(self.sink, self.weights),
            }
        };
        backward.run(&cpu.pool, cpu.isa, &mut cpu.scratch).map_err(out_of_memory)
    }
}

impl Execute<Cpu> for DenseGradients {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        // SAFETY: the layers have this command's operands.
        self.0.iter().try_for_each(|layer| unsafe { layer.execute(cpu) })
    }
}

/// No program for the CPU has these.
macro_rules! only_on_cards {
    ($($command:ty),*) => {$(
        impl Execute<Cpu> for $command {
            unsafe fn execute(&self, _: &mut Cpu) -> Result<()> {
                Err(Error::invalid("the CPU has no kernels for bf16; this is a bug in warpmill"))
            }
        }
    )*};
}

only_on_cards!(
    DenseForward<Bfloat16>,
    DenseForward<Bfloat16, f32>,
    DenseHead<Bfloat16>,
    DenseBackward<Bfloat16>,
    DenseGradients<Bfloat16>,
    Gather<Bfloat16>,
    RoundToBf16
);
