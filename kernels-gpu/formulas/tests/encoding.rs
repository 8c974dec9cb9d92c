//! The encodings' formulas against values worked out from their definitions.

use std::f64::consts::PI;

use warpmill_formulas::encoding::grid::{Axis, Coordinate, weight, weight_slope};
use warpmill_formulas::encoding::{Encoder, frequency};
use warpmill_formulas::random::Sequence;

fn image_grid() -> Encoder {
    Encoder::hash_grid(0, 2, 16, 2, 1 << 15, 16, 1.5, false).unwrap()
}

/// A stored table means what these numbers say.
#[test]
fn levels_and_entries_never_change() {
    let grid = image_grid();
    let levels: Vec<_> = (0..16).map(|level| grid.level(level)).collect();
    let resolutions = [16, 24, 36, 54, 81, 121, 182, 273, 410, 615, 922, 1383, 2075, 3113, 4670];
    assert!(levels.iter().zip(resolutions).all(|(level, cells)| level.resolution == cells));
    assert_eq!(levels.iter().position(|level| level.hashed), Some(6));
    let dense = 17 * 17 + 25 * 25 + 37 * 37 + 55 * 55 + 82 * 82 + 122 * 122;
    assert_eq!((levels[6].first_entry, grid.entries()), (dense, dense as usize + (10 << 15)));

    let corners = |level: usize, point: [f32; 2]| {
        let axes = [0, 1].map(|d| levels[level].axis(d, Coordinate::new(point[d])));
        [0, 1, 2, 3].map(|corner| (levels[level].entry(&axes, corner), weight(&axes, corner)))
    };
    let (x, y) = (3.25 / 16.0, 5.5 / 16.0);
    assert_eq!(corners(0, [x, y]), [(88, 0.375), (89, 0.125), (105, 0.375), (106, 0.125)]);
    assert_eq!(corners(0, [1.0, 7.0]), [(270, 0.0), (271, 0.0), (287, 0.0), (288, 1.0)]);
    assert_eq!(corners(0, [f32::NAN, -1.0])[0], (0, 1.0));
    assert_eq!(corners(6, [0.5, 0.5])[0], ((91 ^ 91u32.wrapping_mul(2654435761)) % 32768, 1.0));
}

#[test]
fn absent_axes_change_nothing() {
    let level = image_grid().level(9);
    let [x, y] = [0, 1].map(|d| level.axis(d, Coordinate::new([0.3, 0.8][d])));
    let (two, four) = ([x, y], [x, y, Axis::ABSENT, Axis::ABSENT]);
    for corner in 0..4 {
        assert_eq!(level.entry(&two, corner), level.entry(&four, corner));
        assert_eq!(weight(&two, corner), weight(&four, corner));
        assert_eq!(weight_slope(&two, corner, 1), weight_slope(&four, corner, 1));
    }
}

#[test]
fn grids_beyond_the_limits_are_refused() {
    let grid =
        |features, size, growth| Encoder::hash_grid(0, 4, 4, features, size, 256, growth, true);
    assert_eq!(grid(1, 1 << 29, 2.0).map(|grid| grid.entries()), Some(1 << 31));
    for (features, size, growth) in [(2, 1 << 29, 2.0), (1, 3, 2.0), (1, 4, 41.0), (1, 4, f32::NAN)]
    {
        assert_eq!(grid(features, size, growth), None);
    }
}

#[test]
fn ids_are_whole_numbers_in_range() {
    let embedding = Encoder::embedding(0, 5, 3);
    assert_eq!([-0.0, 4.0].map(|id| embedding.entry_of(id)), [Some(0), Some(4)]);
    for id in [5.0, -1.0, -0.5, 0.5, 1e30, f32::INFINITY, f32::NAN] {
        assert_eq!(embedding.entry_of(id), None, "{id}");
    }
}

#[test]
fn frequencies_are_accurate_for_any_argument() {
    let points = Sequence::new(1);
    for index in 0..40_000 {
        let x =
            (points.uniform::<f32>(index) - 0.5) * [1e-6, 2.0, 1e3, 1e7, 3e38][index as usize % 5];
        let k = index as u32 % 32;
        let (sine, cosine) = (f64::from(x) * f64::from(k).exp2() % 2.0 * PI).sin_cos();
        let [ours, our_cosine] = frequency(x, k).map(f64::from);
        assert!((ours - sine).abs().max((our_cosine - cosine).abs()) < 1.5e-7, "{x} at {k}");
    }
    assert!([f32::NAN, f32::INFINITY].iter().flat_map(|&x| frequency(x, 3)).all(f32::is_nan));
}
