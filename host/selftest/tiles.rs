//! Each of a card's tiled kernels. The rule picks the large ones only for large products, so here
//! every tiling is forced on shapes that just cross its edges.

use super::dense::NetworkCase;
use super::dense_options::LayerCase;
use super::gemm::{GemmCase, LAYOUTS, precisions};
use super::guarded::Placement;
use super::random::Data;
use super::train::TrainingCase;
use super::{CheckList, Deviation, stored_bf16};
use crate::{Activation, Precision, Result, Stream};

pub(super) fn list(checks: &mut CheckList) {
    for (tiling, name) in checks.device.0.tilings().into_iter().enumerate() {
        for (label, precision) in precisions(&checks.device) {
            checks.add(format!("{name}, {label}"), move |stream| {
                stream.device().0.force_tiling(Some(tiling));
                let deviation = check(stream, precision);
                stream.device().0.force_tiling(None);
                deviation
            });
        }
    }
}

/// The largest tile has 128 rows and columns, and the longest step 128 terms, or 256 of bf16.
fn check(stream: &Stream, precision: Precision) -> Result<Deviation> {
    // With coarse numbers, tensor cores are held to the tolerance of `f32`.
    let data = if precision == Precision::F32 { Data::Dense } else { Data::Coarse };
    // The bias's row follows a whole tile here, and below it lies in one that the weight overhangs.
    let stored = NetworkCase::new(131, &[128, 20], Activation::Identity).rounded_to(precision);
    let mut worst = stored.check(stream)?;
    let network =
        NetworkCase { precision, ..NetworkCase::new(131, &[9, 130, 18], Activation::Tanh) };
    worst = worst.worse(TrainingCase::new(network, 131).check(stream)?);
    worst = worst.worse(LayerCase::check_some(stream, [131, 9, 18], data, precision)?);
    if precision == Precision::Bf16 {
        worst = worst.worse(stored_bf16::check(stream, [259, 261, 258])?);
    }
    for (index, (_, transposed)) in LAYOUTS.into_iter().enumerate() {
        let aligned = GemmCase { transposed, precision, data, ..GemmCase::new([132, 136, 36]) };
        let shape = [[131, 19, 261], [19, 131, 261]][index % 2];
        let placements = [Placement { offset: 1, gap: 2 }; 3];
        let ragged = GemmCase { shape, placements, ..aligned }.with_epilogue();
        worst = worst.worse(aligned.check::<f32>(stream)?).worse(ragged.check::<f32>(stream)?);
    }
    Ok(worst)
}
