//! A whole narrow network.

use warpmill_kernels_cpu::{self as kernels, network};

use super::operands::out_of_memory;
use super::{Cores, Cpu};
use crate::Result;
use crate::backend::command::{
    Execute, GradientSink, NetworkEnd, NetworkShape, Selection, WholeNetwork,
};

/// The widest layer or input. A wider one gains more from skipping zeros, and from being shared
/// among threads by its outputs.
const MAX_WIDTH: usize = 128;

pub(crate) fn fuses(_: &Cores, shape: &NetworkShape<'_>) -> bool {
    shape.encodings.is_empty() && shape.widths.iter().all(|width| (1..=MAX_WIDTH).contains(width))
}

impl Execute<Cpu> for WholeNetwork {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        if let (NetworkEnd::Loss(loss), Some(last)) = (self.end, self.layers.last()) {
            loss.check_class_weights(last.layout.outputs)?;
        }
        // SAFETY: what the command writes overlaps nothing, and each gets one view.
        unsafe {
            let step = self.step.read();
            let network = network::Network {
                rows: self.rows,
                input: self.input.matrix(),
                selection: match self.selection {
                    Selection::All => kernels::Selection::ALL,
                    Selection::Ordered(None) => kernels::Selection::From(step.first_row as usize),
                    Selection::Ordered(Some(order)) => {
                        kernels::Selection::Listed(&order.slice()[step.first_row as usize..])
                    }
                    Selection::Random => {
                        kernels::Selection::Random { seed: step.seed, rows: self.input.rows as u32 }
                    }
                },
                input_copy: self.input_copy.map(|copy| copy.matrix_mut()),
                seed: step.seed,
                end: match self.end {
                    NetworkEnd::Output(output) => network::End::Output(output.matrix_mut()),
                    NetworkEnd::OutputGradient(gradient) => {
                        network::End::OutputGradient(gradient.matrix())
                    }
                    NetworkEnd::Loss(loss) => network::End::Loss(loss.on_cpu()),
                },
                input_gradient: self.input_gradient.map(|gradient| gradient.matrix_mut()),
            };
            let mut layers = self.layers.iter().map(|layer| network::Layer {
                layout: layer.layout.on_cpu(),
                activation: layer.activation,
                dropout: layer.dropout,
                sink: GradientSink::on_cpu(layer.sink, layer.weights),
            });
            network
                .run(&mut layers, &cpu.pool, cpu.isa, &mut cpu.scratch)
                .map_err(out_of_memory)?;
            if let NetworkEnd::Loss(loss) = self.end {
                loss.advance_on_cpu();
            }
        }
        Ok(())
    }
}
