//! Networks, in three parts that know nothing of each other's insides.
//!
//! ```text
//! Architecture         Program                      Parameters
//! a list of nodes  ->  instructions for one     ->  named tensors on a device,
//!                      purpose, fused               with their gradients and settings
//! ```
//!
//! A `Pass` is a program with memory for its matrices, and turns instructions into commands.
//! [`Mlp`], the optimizers' fused steps and the trainer all run passes.

mod access;
mod architecture;
mod backward;
mod batch;
mod builder;
mod encoding;
mod functional;
mod init;
mod lowering;
mod mlp;
mod objective;
mod padded;
mod parameters;
mod pass;
mod predict;
mod program;
mod sample;
mod scorer;

pub use access::LayerWeights;
pub(crate) use architecture::{Architecture, NodeName, TensorShape};
pub use architecture::{Layer, Node, NodeKind};
pub(crate) use batch::Labels;
pub use batch::{Batch, Target};
pub use builder::MlpBuilder;
pub use encoding::{Encoding, EncodingKind, HashGrid};
pub use functional::{Functional, Tape};
pub use init::Init;
pub use mlp::Mlp;
pub use objective::Objective;
pub(crate) use objective::{check_weight, check_weights};
pub(crate) use padded::PaddedMatrix;
pub(crate) use parameters::{HostTensors, Packing, Parameters};
pub use parameters::{Parameter, ParameterSettings};
pub(crate) use pass::{Operands, Pass, SelectionOperand, StepOperand, UpdateOperands};
pub use predict::Workspace;
pub(crate) use program::{Instruction, Partial, Purpose, Sink};
pub(crate) use sample::Sample;
pub(crate) use scorer::Scoring;
pub use scorer::{Scorer, Totals};
