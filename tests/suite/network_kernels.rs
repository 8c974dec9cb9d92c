//! What the cards' whole-network kernels take and what they cost, by the simulator's counters.

use warpmill::Activation::{self, Gelu, Relu, Tanh};
use warpmill::Precision::{self, Bf16, F32, Tf32};
use warpmill::selftest::parts::{NetworkCase, RECIPES, TrainingCase};
use warpmill::sim::{Counters, Machine};
use warpmill::{Adam, Batch, Dataset, Features, Loss, Mlp, Scorer, Stream, Targets, Trainer};

use crate::harness::{Outcome, Suite, assert_tolerable, card, simulate};

pub fn register(suite: &mut Suite) {
    suite.once(a_step_is_three_kernels_without_conflicts);
    suite.once(a_trainers_step_is_three_kernels);
    suite.once(inference_is_one_kernel_that_writes_only_its_output);
    suite.once(a_row_costs_under_300_bytes);
    suite.once(blocks_take_many_tiles);
    suite.once(what_fits_is_as_the_manual_says);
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
        ("gtx1080", case(135, NARROW, Relu, F32)),
        ("h100", case(270, NARROW, Relu, Bf16)),
        ("h100", case(100, &[40, 128, 100, 20], Gelu, F32)),
        ("a100", case(100, &[30, 128, 128, 1], Tanh, Tf32)),
    ];
    for (name, network) in cases {
        simulate(Machine::new(vec![card(name).with_multiprocessors(1)]), |simulator| {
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
        ("gtx1080", F32, [8, 3, 1]),
        ("a100", F32, [15, 15, 5]),
        ("a100", Bf16, [15, 15, 14]),
        ("h100", F32, [15, 15, 9]),
        ("h100", Bf16, [15, 15, 15]),
    ];
    for (name, precision, depths) in table {
        simulate(Machine::new(vec![card(name)]), |simulator| {
            let stream = simulator.device(0)?.stream()?;
            for (width, deepest) in [32, 64, 128].into_iter().zip(depths) {
                let fits = |hidden| {
                    let widths = [vec![32], vec![width; hidden], vec![3]].concat();
                    case(0, &widths, Relu, precision).trains_whole(&stream)
                };
                assert!(fits(deepest)? && !fits(deepest + 1)?, "{name}, {precision:?}, {width}");
            }
            Ok(())
        })?;
    }
    Ok(())
}
