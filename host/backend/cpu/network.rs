//! A whole narrow network.

use smallvec::SmallVec;
use warpmill_kernels_cpu::Isa;
use warpmill_kernels_cpu::encoding::Encoding;
use warpmill_kernels_cpu::gather::Gather;
use warpmill_kernels_cpu::network::{self, Failure};

use super::encoding::refusal;
use super::operands::out_of_memory;
use super::{Cores, Cpu};
use crate::Result;
use crate::backend::command::{
    EncodeBackward, Execute, GradientSink, NetworkEnd, NetworkShape, Selection, WholeNetwork,
};

/// The most inputs. Wider data, such as images, tends to be mostly zeros, which layers can skip.
const MAX_INPUTS: usize = 256;
/// The most weights in any one layer. A larger layer gains more from skipping zeros, and from sharing
/// its outputs among threads when the batch is small.
const MAX_WEIGHTS: usize = 256 * 256;
/// The same with a backward pass, whose transposed weights and sums need room in the cache too.
const MAX_TRAINED_WEIGHTS: usize = 256 * 128;

pub(crate) fn fuses(cores: &Cores, shape: &NetworkShape<'_>) -> bool {
    // On x86-64 the portable kernels serve to repeat a release's bits, and sum in its order.
    if cfg!(target_arch = "x86_64") && cores.isa().is_ok_and(|isa| isa == Isa::PORTABLE) {
        return false;
    }
    let most = if shape.backward { MAX_TRAINED_WEIGHTS } else { MAX_WEIGHTS };
    let fits = |pair: &[usize]| (1..=most).contains(&pair[0].saturating_mul(pair[1]));
    shape.widths[0] <= MAX_INPUTS && shape.widths.windows(2).all(fits)
}

impl Execute<Cpu> for WholeNetwork {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        let loss = if let NetworkEnd::Loss(loss) = self.end { Some(loss) } else { None };
        if let (Some(loss), Some(last)) = (loss, self.layers.last()) {
            loss.check_class_weights(last.layout.outputs)?;
        }
        // SAFETY: the parts have this command's operands, and run one after the other.
        unsafe {
            self.run_layers_on_cpu(cpu)?;
            if let Some(loss) = loss {
                loss.advance_on_cpu();
            }
            self.table_passes().try_for_each(|pass| pass.execute(cpu))
        }
    }
}

impl WholeNetwork {
    /// The backward passes of the tables that have sinks, from what the layers leave behind.
    fn table_passes(&self) -> impl Iterator<Item = EncodeBackward> {
        let mut left = 0;
        self.encodings.iter().filter_map(move |&encoding| {
            let columns = left..left + encoding.encoder.outputs();
            left = columns.end;
            Some(EncodeBackward {
                input: self.input_copy.unwrap_or(self.input),
                encoding,
                delta: encoding.sink.and(self.input_gradient)?.columns(columns),
                input_gradient: None,
                accumulate: false,
            })
        })
    }

    /// # Safety
    /// It is the CPU command being executed.
    unsafe fn run_layers_on_cpu(&self, cpu: &mut Cpu) -> Result<()> {
        // SAFETY: what the command writes overlaps nothing, and each gets one view.
        unsafe {
            let step = self.step.read();
            let mut encodings = SmallVec::<[_; 8]>::new();
            encodings.extend(
                self.encodings.iter().map(|it| Encoding::new(it.encoder, it.table.slice())),
            );
            let network = network::Network {
                rows: self.rows,
                input: self.input.matrix(),
                selection: match self.selection {
                    Selection::All => Gather::From(0),
                    Selection::Ordered(order) => {
                        Gather::ordered(order.map(|order| order.slice()), step.first_row as usize)
                    }
                    Selection::Random => {
                        Gather::Random { seed: step.seed, rows: self.input.rows as u32 }
                    }
                },
                input_copy: self.input_copy.map(|copy| copy.matrix_mut()),
                encodings: &encodings,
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
            let result = network.run(&mut layers, &cpu.pool, cpu.isa, &mut cpu.scratch);
            result.map_err(|failure| match failure {
                Failure::Memory(refused) => out_of_memory(refused),
                Failure::Input(encoder, invalid) => refusal(&encoder, invalid),
            })
        }
    }
}
