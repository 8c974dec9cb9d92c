//! Every kernel against a plain `f64` reference, on a device of your choice.
//!
//! ```no_run
//! for check in warpmill::selftest::run(&warpmill::Device::best()?)? {
//!     assert!(check.passed(), "{check:?}");
//! }
//! # Ok::<(), warpmill::Error>(())
//! ```

mod axis;
mod broadcast;
mod dense;
mod dense_options;
mod deviation;
mod elementwise;
mod encoding;
mod gemm;
mod gemm_batched;
mod guarded;
mod index;
mod layer_norm;
mod loss;
mod matrix;
mod network;
mod node;
mod objective;
mod optimize;
mod random;
mod reduce;
mod reference;
mod scale_add;
mod stored_bf16;
mod tiles;
mod train;
mod updates;

use crate::{Device, Error, Result, Stream};
use deviation::Deviation;

/// Each family's name, and the function that lists its checks.
const FAMILIES: &[(&str, Lister)] = &[
    ("elementwise", elementwise::list),
    ("broadcast", broadcast::list),
    ("reduce", reduce::list),
    ("axis", axis::list),
    ("index", index::list),
    ("matrix", matrix::list),
    ("gemm", gemm::list),
    ("batched", gemm_batched::list),
    ("dense", dense::list),
    ("layer_norm", layer_norm::list),
    ("scale_add", scale_add::list),
    ("encoding", encoding::list),
    ("options", dense_options::list),
    ("loss", loss::list),
    ("objective", objective::list),
    ("optimize", optimize::list),
    ("updates", updates::list),
    ("train", train::list),
    ("network", network::list),
    ("tiles", tiles::list),
];

/// How one operation compared with its reference.
#[derive(Debug)]
#[non_exhaustive]
pub struct Check {
    /// The family of kernels, such as `gemm`.
    pub family: &'static str,
    /// What was computed.
    pub name: String,
    /// The largest difference, relative to the size of what was summed. Infinite after a failure.
    pub error: f64,
    /// The largest error that rounding can explain.
    pub tolerance: f64,
    /// Why there was nothing to compare, if the operation failed or wrote outside its output.
    pub failure: Option<Error>,
}

impl Check {
    /// Whether the operation ran, and its error is within the tolerance.
    pub fn passed(&self) -> bool {
        self.failure.is_none() && self.error <= self.tolerance
    }
}

/// The checks for `device`. Each runs when the iterator reaches it, and a failure stops no other.
///
/// Some choose a card's kernels for all its streams, so other work on it may round differently.
pub fn run(device: &Device) -> Result<impl Iterator<Item = Check> + use<>> {
    run_families(device, FAMILIES)
}

fn run_families<'a>(
    device: &Device,
    families: &'a [(&'static str, Lister)],
) -> Result<impl Iterator<Item = Check> + use<'a>> {
    let stream = device.stream()?;
    let device = device.clone();
    let planned = families.iter().flat_map(move |&(family, list)| {
        let mut checks = CheckList { device: device.clone(), pending: Vec::new() };
        list(&mut checks);
        checks.pending.into_iter().map(move |(name, compare)| (family, name, compare))
    });
    Ok(planned.map(move |(family, name, compare)| {
        let (Deviation { error, tolerance }, failure) = match compare(&stream) {
            Ok(deviation) => (deviation, None),
            Err(failure) => (Deviation { error: f64::INFINITY, tolerance: 0.0 }, Some(failure)),
        };
        Check { family, name, error, tolerance, failure }
    }))
}

type Lister = fn(&mut CheckList);
type Checker<Case> = fn(&Case, &Stream) -> Result<Deviation>;
type Comparison = Box<dyn FnOnce(&Stream) -> Result<Deviation>>;

/// The checks that one family has for one device.
struct CheckList {
    device: Device,
    pending: Vec<(String, Comparison)>,
}

impl CheckList {
    fn add(
        &mut self,
        name: impl Into<String>,
        compare: impl FnOnce(&Stream) -> Result<Deviation> + 'static,
    ) {
        self.pending.push((name.into(), Box::new(compare)));
    }

    /// Adds the worse of two `cases` as each of `checks` finds them: in `f32`, and in `f64`.
    fn add_both<C: Clone + 'static>(&mut self, name: &str, cases: [C; 2], checks: [Checker<C>; 2]) {
        for (element, check) in ["f32", "f64"].into_iter().zip(checks) {
            let [first, second] = cases.clone();
            self.add(format!("{name}, {element}"), move |stream| {
                Ok(check(&first, stream)?.worse(check(&second, stream)?))
            });
        }
    }
}

/// What the checks are made of, for warpmill's own tests. It is not part of the API.
#[doc(hidden)]
pub mod parts {
    pub use super::axis::{AxisCase, Statistic};
    pub use super::broadcast::BroadcastCase;
    pub use super::dense::{NetworkCase, compare_parameters, narrow, parameters_of};
    pub use super::deviation::Deviation;
    pub use super::elementwise::{ElementwiseCase, Function};
    pub use super::encoding::{EncodingCase, TableSink};
    pub use super::gemm::{GemmCase, LAYOUTS};
    pub use super::gemm_batched::BatchCase;
    pub use super::guarded::{Guarded, Placement};
    pub use super::index::IndexCase;
    pub use super::loss::{LossCase, score_on_device, targets_for, targets_from};
    pub use super::matrix::{MatrixCase, Pass};
    pub use super::objective::ObjectiveCase;
    pub use super::optimize::{RECIPES, check_steps, optimizer_for};
    pub use super::random::{Data, Random};
    pub use super::reduce::{ReduceCase, Reduction};
    pub use super::train::TrainingCase;
    use super::{Check, FAMILIES};
    use crate::{Device, Result};

    /// The references.
    pub mod reference {
        pub use crate::selftest::reference::*;
    }

    /// The names of the families.
    pub fn families() -> impl Iterator<Item = &'static str> {
        FAMILIES.iter().map(|(name, _)| *name)
    }

    /// The checks of the family at `index` in [`families`].
    pub fn run_family(device: &Device, index: usize) -> Result<Vec<Check>> {
        Ok(super::run_families(device, &FAMILIES[index..=index])?.collect())
    }
}
