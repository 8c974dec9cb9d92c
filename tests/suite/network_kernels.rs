//! What the cards' whole-network kernels take and what they cost, by the simulator's counters.

use warpmill::Activation::{self, Gelu, Identity, Relu, Tanh};
use warpmill::Precision::{self, Bf16, F32, Tf32};
use warpmill::selftest::parts::{NetworkCase, RECIPES, TrainingCase};
use warpmill::sim::{Counters, Machine};
use warpmill::{
    Adam, Batch, Dataset, Encoding, Features, HashGrid, Loss, Mlp, Scorer, Stream, Targets, Trainer,
};

use crate::harness::{Outcome, Suite, assert_tolerable, card, simulate};
use crate::parameters::gradients;

pub fn register(suite: &mut Suite) {
    suite.once(a_step_is_three_kernels_without_conflicts);
    suite.once(a_trainers_step_is_three_kernels);
    suite.once(inference_is_one_kernel_that_writes_only_its_output);
    suite.once(a_row_costs_under_300_bytes);
    suite.once(blocks_take_many_tiles);
    suite.once(what_fits_is_as_the_manual_says);
    suite.once(a_step_of_the_image_model_is_four_kernels);
    suite.once(encodings_inside_agree_with_the_layer_path);
}

const NARROW: &[usize] = &[32, 64, 64, 64, 3];
const KERNELS: [(Precision, &str); 3] =
    [(F32, "network_f32"), (Tf32, "network_tf32"), (Bf16, "network_bf16")];

fn case(rows: usize, widths: &[usize], hidden: Activation, precision: Precision) -> NetworkCase {
    NetworkCase { layer_path: false, precision, ..NetworkCase::new(rows, widths, hidden) }
}

/// What `work` does with the narrow network on `machine`, once that has been built.
fn count(
    machine: Machine,
    precision: Precision,
    work: impl FnOnce(&Stream, Mlp) -> Outcome,
) -> Outcome<Counters> {
    simulate(machine, |simulator| {
        let (stream, case) = (simulator.device(0)?.stream()?, case(0, NARROW, Relu, precision));
        let mlp = case.build(&stream, &case.reference())?;
        stream.synchronize()?;
        simulator.machine().take_counters();
        work(&stream, mlp)?;
        stream.synchronize()?;
        Ok(simulator.machine().counters())
    })
}

fn h100() -> Machine {
    Machine::new(vec![card("h100")])
}

fn values(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index % 13) as f32 / 13.0 - 0.5).collect()
}

fn one_step(rows: usize) -> impl FnOnce(&Stream, Mlp) -> Outcome {
    move |stream, mut mlp| {
        let (x, y) = (stream.upload(&values(32 * rows))?, stream.upload(&values(3 * rows))?);
        let (mut scorer, batch) = (Scorer::new(Loss::Mse), Batch::new(&x, &y));
        Ok(Adam::default().train_step(stream, &mut mlp, &mut scorer, batch)?)
    }
}

/// The rows are shuffled.
fn one_epoch(
    rows: usize,
    batch: usize,
    precision: Precision,
) -> impl FnOnce(&Stream, Mlp) -> Outcome {
    move |_, mlp| {
        let targets = Targets::Values { values: values(3 * rows), width: 3 };
        let data = Dataset::new(Features::Floats(values(32 * rows)), 32, targets)?;
        let trainer = Trainer::new(mlp, Adam::default(), Loss::Mse).precision(precision);
        trainer.batch(batch).epochs(1).fit(&data, |_| {})?;
        Ok(())
    }
}

fn runs(counters: &Counters) -> Vec<(&str, u64)> {
    counters.kernels.iter().map(|(name, kernel)| (name.as_str(), kernel.runs)).collect()
}

fn a_step_is_three_kernels_without_conflicts() -> Outcome {
    for (precision, name) in KERNELS {
        let counters = count(h100(), precision, one_step(150))?;
        let mut expected = [("advance", 1), (name, 1), ("network_sums", 1)];
        expected.sort_unstable();
        assert_eq!(runs(&counters), expected);
        let traffic = counters.kernels[name].work.traffic;
        assert!(traffic.shared_requests > 0 && traffic.bank_conflicts == 0, "{name}: {traffic:?}");
    }
    Ok(())
}

fn a_trainers_step_is_three_kernels() -> Outcome {
    for (precision, name) in KERNELS {
        let [two, three] =
            [2, 3].map(|steps| count(h100(), precision, one_epoch(20 * steps, 20, precision)));
        let (two, three) = (two?, three?);
        assert_eq!((two.kernels[name].runs, three.kernels[name].runs), (2, 3));
        assert!(three.kernel_runs() - two.kernel_runs() <= 3, "{:?}", runs(&three));
    }
    Ok(())
}

fn inference_is_one_kernel_that_writes_only_its_output() -> Outcome {
    const ROWS: usize = 150;
    for (precision, name) in KERNELS {
        let counters = count(h100(), precision, |stream, mut mlp| {
            let (x, mut y) =
                (stream.upload(&values(32 * ROWS))?, stream.upload(&values(3 * ROWS))?);
            Ok(mlp.predict(stream, &x, &mut y)?)
        })?;
        assert_eq!(runs(&counters), [(name, 1)]);
        let traffic = counters.traffic();
        assert_eq!((traffic.stores.bytes_used, traffic.bank_conflicts), (4 * 3 * ROWS as u64, 0));
    }
    Ok(())
}

/// Both batches fill the card with its tallest tiles, so the blocks' own traffic is the same in each.
/// Two multiprocessors are full sooner than 132.
fn a_row_costs_under_300_bytes() -> Outcome {
    const ROWS: usize = 2 * 2 * 384;
    let small_h100 = || Machine::new(vec![card("h100").with_multiprocessors(2)]);
    for (precision, name) in KERNELS {
        for trainer in [false, true] {
            let [short, long] = [ROWS / 2, ROWS].map(|rows| match trainer {
                true => count(small_h100(), precision, one_epoch(rows, rows, precision)),
                false => count(small_h100(), precision, one_step(rows)),
            });
            let (short, long) = (short?, long?);
            let per_row =
                |bytes: fn(&Counters) -> u64| (bytes(&long) - bytes(&short)) / (ROWS as u64 / 2);
            let loaded = per_row(|all| 32 * all.traffic().loads.requested);
            let stored = per_row(|all| 32 * all.traffic().stores.requested);
            // A row's four totals are all that is written for it: no activation, and no delta.
            assert!(stored == 32 && loaded + stored <= 300, "{name}: {loaded} and {stored} bytes");
            let kernel = &long.kernels[name];
            assert_eq!((kernel.work.blocks, kernel.work.traffic.bank_conflicts), (4, 0), "{name}");
            assert!(kernel.shared_bytes <= 99 << 10, "{name}: {} bytes", kernel.shared_bytes);
        }
    }
    Ok(())
}

/// With sums in registers and in memory, and with weights that stay and that do not.
fn blocks_take_many_tiles() -> Outcome {
    let cases = [
        (card("gtx1080"), case(135, NARROW, Relu, F32)),
        (card("h100"), case(270, NARROW, Relu, Bf16)),
        (card("h100"), case(100, &[40, 128, 100, 20], Gelu, F32)),
        (card("a100").with_shared_kib(80), case(70, NARROW, Tanh, Tf32)),
    ];
    for (card, network) in cases {
        simulate(Machine::new(vec![card.with_multiprocessors(1)]), |simulator| {
            let (stream, rows) = (simulator.device(0)?.stream()?, network.rows);
            let network = network.clone().rounded_to(network.precision);
            assert!(network.trains_whole(&stream)?, "{network:?}");
            assert_tolerable(network.check(&stream), &network);
            let run = TrainingCase { recipe: RECIPES[1].1, ..TrainingCase::new(network, rows) };
            assert_tolerable(run.check(&stream), &run);
            assert_eq!(simulator.machine().counters().traffic().bank_conflicts, 0, "{run:?}");
            Ok(())
        })?;
    }
    Ok(())
}

/// The most hidden ReLU layers of 32, 64 and 128 that train between 32 inputs and 3 outputs.
fn what_fits_is_as_the_manual_says() -> Outcome {
    let table = [
        (48, F32, [8, 3, 1]),
        (99, F32, [11, 3, 1]),
        (99, Bf16, [15, 7, 2]),
        (163, Tf32, [15, 6, 2]),
        (163, Bf16, [15, 11, 4]),
        (227, Tf32, [15, 8, 3]),
        (227, Bf16, [15, 15, 5]),
    ];
    for (kib, precision, depths) in table {
        simulate(Machine::new(vec![card("h100").with_shared_kib(kib)]), |simulator| {
            let stream = simulator.device(0)?.stream()?;
            for (width, deepest) in [32, 64, 128].into_iter().zip(depths) {
                let fits = |hidden| {
                    let widths = [vec![32], vec![width; hidden], vec![3]].concat();
                    case(0, &widths, Relu, precision).trains_whole(&stream)
                };
                assert!(fits(deepest)? && !fits(deepest + 1)?, "{kib} KB, {precision:?}, {width}");
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn a_step_of_the_image_model_is_four_kernels() -> Outcome {
    for (precision, name) in KERNELS {
        simulate(h100(), |simulator| {
            let stream = simulator.device(0)?.stream()?;
            let grid = HashGrid::new().levels(16).features(2).table_size(1 << 10);
            let mlp = Mlp::builder(2)
                .encode(Encoding::hash_grid(0..2, grid.base_resolution(16).growth(1.5)));
            let mut mlp = mlp.dense(64, Relu).dense(64, Relu).dense(3, Identity).build(&stream)?;
            mlp.set_precision(precision);
            let (x, y) = (stream.upload(&values(2 * 500))?, stream.upload(&values(3 * 500))?);
            let (mut adam, mut scorer) = (Adam::default(), Scorer::new(Loss::Mse));
            let batch = Batch::new(&x, &y).sample(70, 0);
            let step = stream.capture(|| adam.train_step(&stream, &mut mlp, &mut scorer, batch))?;
            stream.synchronize()?;
            simulator.machine().take_counters();
            stream.replay(&step)?;
            stream.synchronize()?;

            let counters = simulator.machine().counters();
            let mut expected = ["advance", name, "network_sums", "table_sweep"].map(|it| (it, 1));
            expected.sort_unstable();
            assert_eq!((runs(&counters), counters.graph_launches), (expected.to_vec(), 1));
            Ok(())
        })?;
    }
    Ok(())
}

/// Pairs that start at an odd column, single columns and padding, over several tiles.
fn encodings_inside_agree_with_the_layer_path() -> Outcome {
    const ROWS: usize = 270;
    let grid = HashGrid::new().levels(5).table_size(32).base_resolution(2).growth(2.0);
    let encodings = [
        Encoding::identity(0..1),
        Encoding::hash_grid(0..3, grid),
        Encoding::frequency(1..3, 3),
        Encoding::hash_grid(1..3, grid.features(3)),
    ];
    for ((precision, name), tolerance) in KERNELS.into_iter().zip([1e-5, 2e-3, 2e-2]) {
        simulate(Machine::new(vec![card("h100").with_multiprocessors(1)]), |simulator| {
            let stream = simulator.device(0)?.stream()?;
            let x = stream.upload(&values(3 * ROWS).iter().map(|x| x + 0.5).collect::<Vec<_>>())?;
            let run = |layer_path| -> Outcome<Vec<Vec<f32>>> {
                let mlp = encodings.into_iter().fold(Mlp::builder(3), |mlp, it| mlp.encode(it));
                let mut mlp = mlp.dense(20, Tanh).dense(2, Identity).build(&stream)?;
                for table in ["2.weight", "6.weight"] {
                    let len = mlp.read_parameter(&stream, table)?.len();
                    mlp.write_parameter(&stream, table, &values(len))?;
                }
                match layer_path {
                    true => mlp.force_layer_path(),
                    false => mlp.set_precision(precision),
                }
                let mut y = stream.zeros(2 * ROWS)?;
                mlp.forward(&stream, &x, &mut y)?;
                mlp.backward(&stream, &y)?;
                Ok([vec![stream.download(&y)?], gradients(&stream, &mlp)?].concat())
            };
            let whole = run(false)?;
            let kernels = simulator.machine().take_counters().kernels;
            assert!(kernels[name].runs == 2 && !kernels.keys().any(|it| it.starts_with("encode")));
            for (whole, layered) in whole.iter().zip(run(true)?) {
                let largest = layered.iter().fold(0.0, |largest, it| it.abs().max(largest));
                let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance * largest;
                assert!(largest > 0.0 && whole.iter().zip(&layered).all(is_close), "{name}");
            }
            Ok(())
        })?;
    }
    Ok(())
}
