//! A whole narrow network.

use warpmill_kernels_cpu::gather::Gather;
use warpmill_kernels_cpu::network;

use super::operands::out_of_memory;
use super::{Cores, Cpu};
use crate::Result;
use crate::backend::command::{
    Execute, GradientSink, NetworkEnd, NetworkShape, Selection, WholeNetwork,
};

/// The most inputs. Wider data, such as images, tends to be mostly zeros, which layers can skip.
const MAX_INPUTS: usize = 256;
/// The most weights in any one layer. A larger layer gains more from skipping zeros, and from sharing
/// its outputs among threads when the batch is small.
const MAX_WEIGHTS: usize = 256 * 256;
/// The same with a backward pass, whose transposed weights and sums need room in the cache too.
const MAX_TRAINED_WEIGHTS: usize = 256 * 128;

pub(crate) fn fuses(_: &Cores, shape: &NetworkShape<'_>) -> bool {
    let most = if shape.backward { MAX_TRAINED_WEIGHTS } else { MAX_WEIGHTS };
    let fits = |pair: &[usize]| (1..=most).contains(&pair[0].saturating_mul(pair[1]));
    shape.encodings.is_empty() && shape.widths[0] <= MAX_INPUTS && shape.widths.windows(2).all(fits)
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
                    Selection::All => Gather::From(0),
                    Selection::Ordered(order) => Gather::ordered(order.map(|order| order.slice()), step.first_row as usize),
                    Selection::Random => Gather::Random { seed: step.seed, rows: self.input.rows as u32 },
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
