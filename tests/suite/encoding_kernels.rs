//! The encodings' kernels: edges, extreme gradients, and bits that repeat.

use warpmill::selftest::parts::reference::{Table, encode};
use warpmill::selftest::parts::{EncodingCase, Placement, TableSink};
use warpmill::{Device, Encoding, HashGrid, Result};

use crate::harness::{
    CARDS, CPUS, EACH_BACKEND, EVERYWHERE, H100, On, Outcome, Suite, assert_fails, assert_tolerable,
};
use crate::parameters::assert_close;

pub fn register(suite: &mut Suite) {
    suite.on(EVERYWHERE, random_encodings_match_the_reference);
    suite.on(EACH_BACKEND, borders_and_points_outside_the_cube_match_the_reference);
    suite.on(EACH_BACKEND, gradients_match_finite_differences);
    suite.on(EACH_BACKEND, invalid_rows_are_reported_and_add_nothing);
    suite.on(EACH_BACKEND, extreme_gradients_are_neither_lost_nor_wrapped);
    suite.on(EACH_BACKEND, every_row_may_collide);
    suite.on(CPUS, large_tables_have_the_same_bits_on_any_threads);
    suite.on(CARDS, the_order_of_rows_changes_no_bit);
    suite.on(&[H100], a_failed_launch_leaves_no_sums_behind);
}

/// Levels of 2, 5 and 14 cells. In two dimensions, only the last is hashed.
pub const GRID: HashGrid = HashGrid::new().levels(3).table_size(64).base_resolution(2).growth(2.7);

fn check(on: &On, case: &EncodingCase, sinks: &[TableSink]) {
    assert_tolerable(case.check(&on.stream, sinks), &(case.encoding, case.input.rows));
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

fn random_encodings_match_the_reference(on: &On) -> Outcome {
    let mut random = on.random();
    for _ in 0..12 {
        let (first, columns) = (random.below(3), 1 + random.below(4));
        let grid = HashGrid::new()
            .levels(1 + random.below(5))
            .features(1 + random.below(8))
            .table_size(1 << random.below(9))
            .base_resolution(1 + random.below(9))
            .growth(random.pick(&[1.0, 1.26, 2.0, 19.0]))
            .smoothstep(random.below(2) == 1);
        let encoding = match random.below(6) {
            0 => Encoding::frequency(first..first + columns, 1 + random.below(12)),
            1 => Encoding::embedding(first, 1 + random.below(200), 1 + random.below(40)),
            _ => Encoding::hash_grid(first..first + columns, grid),
        };
        let mut case = EncodingCase::new(encoding, random.pick(&[1, 2, 17, 65]), &mut random);
        case.placement = Placement { offset: random.below(4), gap: random.below(4) };
        check(on, &case, &[random.pick(&TableSink::ALL)]);
    }
    Ok(())
}

fn borders_and_points_outside_the_cube_match_the_reference(on: &On) -> Outcome {
    let mut edges = vec![-0.0, 1e-42, 1e-20, -3.0, 7.0, f32::MAX, f32::INFINITY, f32::NEG_INFINITY];
    for cells in [2, 5, 14] {
        let borders = (0..=cells).map(|border| border as f32 / cells as f32);
        edges.extend(borders.flat_map(|x| [x.next_down(), x, x.next_up()]));
    }
    let mut random = on.random();
    let finest = HashGrid::new().levels(2).table_size(64).base_resolution(1 << 23);
    let grids = [(1, GRID), (2, GRID), (2, GRID.smoothstep(true)), (3, GRID), (2, finest)];
    let grids = grids.map(|(dimensions, grid)| Encoding::hash_grid(0..dimensions, grid));
    for encoding in
        grids.into_iter().chain([Encoding::frequency(0..1, 9), Encoding::identity(0..1)])
    {
        let mut case = EncodingCase::new(encoding, edges.len(), &mut random);
        case.input = Table::from_fn(edges.len(), case.input.cols, |row, col| {
            if col == 0 { edges[row] } else { random.pick(&edges) }.into()
        });
        check(on, &case, &[]);
    }
    Ok(())
}

fn gradients_match_finite_differences(on: &On) -> Outcome {
    const STEP: f64 = 1.0 / 2048.0;
    let mut random = on.random();
    let grid = |dimensions, grid: HashGrid| Encoding::hash_grid(0..dimensions, grid.table_size(16));
    let smooth = GRID.smoothstep(true);
    let grids = [grid(1, smooth), grid(2, GRID), grid(3, smooth), grid(4, GRID.features(1))];
    for encoding in
        grids.into_iter().chain([Encoding::frequency(0..2, 3), Encoding::identity(1..2)])
    {
        let mut case = EncodingCase::new(encoding, 2, &mut random);
        // Every border is a multiple of 1/70, and these stay clear of those.
        let inside = |_, _| ((random.below(70) as f64 + 0.5) / 70.0 / STEP).round() * STEP;
        case.input = Table::from_fn(2, case.input.cols, inside);
        let slope = |nudge: &dyn Fn(&mut EncodingCase, f64)| -> Result<f64> {
            let loss = |step| -> Result<f64> {
                let mut case = case.clone();
                nudge(&mut case, step);
                let outputs = case.outputs(&on.stream)?.into_iter().map(f64::from);
                Ok(outputs.zip(&case.delta.values).map(|(output, delta)| output * delta).sum())
            };
            Ok((loss(STEP)? - loss(-STEP)?) / (2.0 * STEP))
        };
        let (input_gradient, table_gradient) = case.gradients(&on.stream)?;
        for (at, &found) in input_gradient.iter().enumerate() {
            let expected = slope(&|case, step| case.input.values[at] += step)?;
            assert!((f64::from(found) - expected).abs() < 0.02, "{found}, {expected}: {encoding}");
        }
        for (at, &found) in table_gradient.iter().enumerate().step_by(5) {
            let expected = slope(&|case, step| case.state[0][at] += step)?;
            assert!((f64::from(found) - expected).abs() < 1e-3, "{found}, {expected}: {encoding}");
        }
    }
    Ok(())
}

fn invalid_rows_are_reported_and_add_nothing(on: &On) -> Outcome {
    let ids = [9.0, -1.0, 0.5, 1e30, f64::INFINITY, f64::NAN];
    let ids = ids.map(|id| (Encoding::embedding(1, 9, 3), id, "a whole number from 0 to 8"));
    let grids = [0..2, 1..5].map(|it| (Encoding::hash_grid(it, GRID), f64::NAN, "a hash grid"));
    for (encoding, value, wanted) in ids.into_iter().chain(grids) {
        let mut case = EncodingCase::new(encoding, 70, &mut on.random());
        case.input.values[66 * case.input.cols + 1] = value;
        let place = format!("row 66, column 1 of the input is {}", value as f32);
        assert_fails(case.outputs(&on.stream), &["encode", &place, wanted]);

        let (outputs, inputs) = (case.delta.cols, case.input.cols);
        case.delta.values[66 * outputs..][..outputs].fill(f64::NAN);
        let (input_gradient, table_gradient) = case.gradients(&on.stream)?;
        let expected = encode(encoding, &case.state[0], &case.input, &case.delta).table_gradient;
        assert_close(&[table_gradient], &[expected.iter().map(|sum| sum.value as f32).collect()]);
        assert_eq!(input_gradient[66 * inputs..][..inputs], vec![0.0; inputs]);
    }
    Ok(())
}

fn extreme_gradients_are_neither_lost_nor_wrapped(on: &On) -> Outcome {
    let (nan, infinity, most, least) = (f32::NAN, f32::INFINITY, f32::MAX, f32::from_bits(1));
    // The terms of each entry's first feature, and their sum. The second feature's are all one.
    let entries = [
        ([least, least, 5.0 * least], 7.0 * least),
        ([1e-30, -3e-30, 1e-30], -1e-30),
        ([most / 2.0, most / 4.0, most / 4.0], most),
        ([1e30, 1e-30, 0.0], 1e30),
        ([1e6, -1e6, 1e-3], 1e-3),
        ([2.0, -2.0, 0.0], 0.0),
        ([most, most, most], nan),
        ([1.0, infinity, 1.0], nan),
        ([infinity, -infinity, 1.0], nan),
        ([most, 1.0, nan], nan),
    ];
    let (mut random, rows) = (on.random(), 3 * entries.len());
    let mut case = EncodingCase::new(Encoding::embedding(0, entries.len(), 2), rows, &mut random);
    case.input = Table::from_fn(rows, 2, |row, _| (row / 3) as f64);
    case.delta = Table::from_fn(rows, 2, |row, col| [entries[row / 3].0[row % 3], 1.0][col].into());
    let found = case.gradients(&on.stream)?.1;
    for ((terms, sum), found) in entries.into_iter().zip(found.chunks(2)) {
        let is_close = (found[0] - sum).abs() <= 1e-6 * sum.abs();
        let is_right = if sum.is_nan() { !found[0].is_finite() } else { is_close };
        assert!(is_right && found[1] == 3.0, "{found:?} from {terms:?}");
    }

    let grid = Encoding::hash_grid(0..2, GRID.table_size(256));
    let scales: [&[f32]; 4] =
        [&[1e-41], &[1e35], &[1e-35, 1e-10, 1.0, 1e30], &[1.0, nan, infinity]];
    for scales in scales {
        let mut case = EncodingCase::new(grid, 12, &mut random);
        for delta in &mut case.delta.values {
            *delta = (*delta as f32 * random.pick(scales)).into();
        }
        check(on, &case, &[]);
    }
    Ok(())
}

/// The most terms that the sums have room for, each with the largest significand.
fn every_row_may_collide(on: &On) -> Outcome {
    let (rows, delta) = (2048, 2f32.next_down());
    let one_entry = GRID.levels(1).features(1).table_size(1);
    for encoding in [Encoding::embedding(0, 1, 1), Encoding::hash_grid(0..2, one_entry)] {
        for delta in [delta, -delta] {
            let mut case = EncodingCase::new(encoding, rows, &mut on.random());
            case.delta = case.delta.map(|_| delta.into());
            let found = case.gradients(&on.stream)?.1[0];
            assert!((found / (rows as f32 * delta) - 1.0).abs() < 1e-5, "{found} for {encoding}");
        }
    }
    Ok(())
}

/// These levels are cut into several tasks, and a sparse update sums only their touched entries.
fn large_tables_have_the_same_bits_on_any_threads(on: &On) -> Outcome {
    let grid = GRID.levels(2).base_resolution(9).growth(30.0).table_size(1 << 16);
    for (encoding, rows) in
        [(Encoding::hash_grid(0..2, grid), 700), (Encoding::embedding(0, 5000, 24), 2000)]
    {
        let case = EncodingCase::new(encoding, rows, &mut on.random());
        let (outputs, (to_input, to_table)) =
            (case.outputs(&on.stream)?, case.gradients(&on.stream)?);
        for threads in [1, 5] {
            let stream = Device::cpu_with_isa(threads, on.target.name())?.stream()?;
            let found = case.gradients(&stream)?;
            assert!(bits(&found.0) == bits(&to_input) && bits(&found.1) == bits(&to_table));
            assert!(bits(&case.outputs(&stream)?) == bits(&outputs));
        }
        check(on, &case, &[TableSink::SparseUpdate]);
    }
    Ok(())
}

/// Other rows reach an entry first, as they would with another order of blocks.
fn the_order_of_rows_changes_no_bit(on: &On) -> Outcome {
    let (mut random, rows) = (on.random(), 300);
    let mut case = EncodingCase::new(Encoding::hash_grid(0..2, GRID), rows, &mut random);
    case.delta.values.iter_mut().for_each(|delta| *delta *= 0.5f64.powi(random.below(50) as i32));
    let expected = bits(&case.gradients(&on.stream)?.1);
    for matrix in [&mut case.input, &mut case.delta] {
        *matrix = Table::from_fn(rows, matrix.cols, |row, col| matrix.at(row * 127 % rows, col));
    }
    assert!(bits(&case.gradients(&on.stream)?.1) == expected);
    Ok(())
}

fn a_failed_launch_leaves_no_sums_behind(on: &On) -> Outcome {
    let case = EncodingCase::new(Encoding::hash_grid(0..2, GRID), 9, &mut on.random());
    let expected = case.gradients(&on.stream)?;
    for skip in 1..4 {
        on.machine().ok_or("not simulated")?.fail_function("cuLaunchKernel", skip, 999);
        assert_fails(case.gradients(&on.stream), &["cuLaunchKernel"]);
        assert!(case.gradients(&on.stream)? == expected);
    }
    Ok(())
}
