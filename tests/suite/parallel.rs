//! Training on several devices, against one device with the whole batch.

use std::ops::ControlFlow;

use warpmill::parallel::{Shares, Transport, Warning};
use warpmill::train::{Epoch, Phase, Session};
use warpmill::{
    Activation, Adam, Dataset, Device, Features, LayerWeights, Loss, Mlp, Sgd, Targets, Trainer,
};

use crate::group::{LINEUPS, TRANSPORTS, machine};
use crate::harness::{Outcome, Suite, simulate};

const INPUTS: usize = 6;
/// Two full batches, and then one with fewer rows than there are devices.
const BATCH: usize = 11;
const ROWS: usize = 2 * BATCH + 1;

pub fn register(suite: &mut Suite) {
    suite.once(cpus_match_one_device);
    suite.once(cards_match_one_device_over_every_transport);
    suite.once(uneven_shares_and_a_loader_match_one_device);
    suite.once(corrupt_peer_copies_do_not_change_the_result);
    suite.once(a_dead_card_ends_the_run_and_is_named);
    suite.once(a_run_resumes_on_the_same_or_other_devices);
    suite.once(unequal_cards_are_noticed_and_balanced);
    suite.once(cpus_that_take_turns_are_found_slower_than_one);
    suite.once(steps_allocate_nothing_and_the_exchange_is_profiled);
    suite.once(wrong_lineups_are_refused);
    suite.with_two_cards(real_cards_match_one_device);
}

fn feature(row: usize, column: usize) -> f32 {
    ((row * INPUTS + column) as f32 * 0.77).sin()
}

fn dataset(rows: usize, features: Features) -> Dataset {
    let classes = Targets::Classes((0..rows as u32).map(|row| row % 3).collect());
    Dataset::new(features, INPUTS, classes).unwrap()
}

fn in_memory(rows: usize) -> Dataset {
    let values = (0..rows * INPUTS).map(|at| feature(at / INPUTS, at % INPUTS));
    dataset(rows, Features::Floats(values.collect()))
}

fn loaded() -> Dataset {
    let load = |rows: &[u32], batch: &mut [f32]| {
        for (at, value) in batch.iter_mut().enumerate() {
            *value = feature(rows[at / INPUTS] as usize, at % INPUTS);
        }
        Ok(())
    };
    dataset(ROWS, Features::loader(load))
}

fn network() -> Mlp {
    let hidden = Mlp::builder(INPUTS).dense(20, Activation::Tanh).dropout(0.25);
    hidden.dense(3, Activation::Identity).build(&Device::cpu().stream().unwrap()).unwrap()
}

/// Unlike Adam, SGD shows a gradient that is off by a factor.
fn trainer(devices: &[Device]) -> Trainer {
    trainer_of(network(), devices)
}

fn trainer_of(mlp: Mlp, devices: &[Device]) -> Trainer {
    let trainer = Trainer::new(mlp, Sgd::new(0.2).momentum(0.9), Loss::CrossEntropy);
    trainer.batch(BATCH).epochs(2).validation(&in_memory(7)).devices(devices)
}

struct Run {
    epochs: Vec<Epoch>,
    weights: Vec<f32>,
}

fn weights(mlp: &Mlp) -> warpmill::Result<Vec<f32>> {
    let (stream, mut all) = (mlp.device().stream()?, Vec::new());
    for layer in 0..mlp.layers().len() {
        let LayerWeights { weight, bias } = mlp.read_layer(&stream, layer)?;
        all.extend(weight.into_iter().chain(bias));
    }
    Ok(all)
}

/// Trains to the end, and checks that the replicas have the same bits.
fn finish(session: &mut Session) -> warpmill::Result<Run> {
    while session.next_epoch(|_| ControlFlow::Continue(()))?.is_some() {}
    let lead = weights(session.model())?;
    for replica in session.replicas() {
        let bits = |weights: &[f32]| weights.iter().map(|it| it.to_bits()).collect::<Vec<_>>();
        assert_eq!(bits(&weights(replica)?), bits(&lead), "on {}", replica.device());
    }
    Ok(Run { epochs: session.history().to_vec(), weights: lead })
}

fn run(trainer: Trainer) -> warpmill::Result<Run> {
    finish(&mut trainer.start(&in_memory(ROWS))?)
}

#[track_caller]
fn assert_matches(run: &Run, alone: &Run, case: impl std::fmt::Debug) {
    let differences = run.weights.iter().zip(&alone.weights).map(|(a, b)| (a - b).abs());
    assert!(
        differences.clone().all(|it| it < 1e-5),
        "{case:?}: {:?}",
        differences.reduce(f32::max)
    );
    assert_eq!(run.epochs.len(), alone.epochs.len());
    for (ours, theirs) in run.epochs.iter().zip(&alone.epochs) {
        let both = |epoch: &Epoch| [epoch.training, epoch.validation.unwrap()];
        for (ours, theirs) in both(ours).into_iter().zip(both(theirs)) {
            let close = (ours.loss - theirs.loss).abs() < 1e-5 && ours.accuracy == theirs.accuracy;
            assert!(close, "{case:?}: {ours} against {theirs}");
        }
    }
}

fn cpus_match_one_device() -> Outcome {
    let variants: [fn(&[Device]) -> Trainer; 4] = [
        trainer,
        |devices| trainer(devices).clip_norm(0.1).shuffle(false),
        |devices| trainer(devices).epochs(30).early_stopping(1),
        |devices| {
            let adam = Trainer::new(network(), Adam::new(0.01), Loss::Mse);
            adam.batch(BATCH).epochs(2).validation(&in_memory(7)).devices(devices)
        },
    ];
    for (variant, trainer) in variants.into_iter().enumerate() {
        let alone = run(trainer(&[Device::cpu()]))?;
        assert_ne!(alone.weights, weights(&network())?);
        // Thirteen leave some with no rows even in a full batch.
        for members in [2, 3, 4, 13] {
            let together = run(trainer(&vec![Device::cpu(); members]))?;
            assert_matches(&together, &alone, (variant, members));
        }
    }
    Ok(())
}

fn cards_match_one_device_over_every_transport() -> Outcome {
    for cards in LINEUPS {
        simulate(machine(cards), |simulator| {
            let devices = simulator.devices()?;
            let alone = run(trainer(&devices[..1]))?;
            for transport in TRANSPORTS {
                let mut session = trainer(&devices).transport(transport).start(&in_memory(ROWS))?;
                assert_eq!(session.transport(), Some(transport));
                assert_eq!(session.replicas().count(), cards.len());
                assert_matches(&finish(&mut session)?, &alone, (cards, transport));
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn real_cards_match_one_device(devices: &[Device]) -> Outcome {
    let alone = run(trainer(&devices[..1]))?;
    assert_matches(&run(trainer(devices))?, &alone, "the best transport");
    assert_matches(&run(trainer(devices).transport(Transport::Host))?, &alone, "host memory");
    Ok(())
}

fn uneven_shares_and_a_loader_match_one_device() -> Outcome {
    let alone = run(trainer(&[Device::cpu()]).clip_norm(0.5))?;
    let check = |devices: &[Device]| -> Outcome {
        let shares = Shares::Given(vec![8.0, 0.01, 3.0]);
        let mut session = trainer(devices).clip_norm(0.5).shares(shares).start(&loaded())?;
        assert_eq!(session.shares(), [8, 0, 3]);
        assert_matches(&finish(&mut session)?, &alone, devices);
        Ok(())
    };
    check(&vec![Device::cpu(); 3])?;
    simulate(machine(&["h100", "titanx", "gtx1080"]), |simulator| check(&simulator.devices()?))
}

fn corrupt_peer_copies_do_not_change_the_result() -> Outcome {
    let machine = machine(&["gtx1080"; 2]).without_nccl();
    machine.corrupt_peer_copies();
    simulate(machine, |simulator| {
        let mut session = trainer(&simulator.devices()?).start(&in_memory(ROWS))?;
        assert!(matches!(session.warnings()[0], Warning::CorruptLink { .. }));
        assert_matches(&finish(&mut session)?, &run(trainer(&[Device::cpu()]))?, "corrupt");
        Ok(())
    })
}

/// The simulator reports a wait that would never end as a fault.
fn a_dead_card_ends_the_run_and_is_named() -> Outcome {
    const MOMENTS: u64 = 7;
    for transport in TRANSPORTS {
        let attempt = |death: Option<(usize, u64)>| {
            simulate(machine(&["gtx1080"; 2]), |simulator| {
                let trainer = trainer(&simulator.devices()?).transport(transport);
                let mut session = trainer.start(&in_memory(ROWS))?;
                simulator.machine().take_counters();
                if let Some((card, calls)) = death {
                    simulator.machine().kill_later(card, calls);
                }
                let ended = session.next_epoch(|_| ControlFlow::Continue(()));
                Ok((ended, simulator.machine().counters().calls))
            })
        };
        let (_, calls) = attempt(None)?;
        for moment in 0..MOMENTS {
            let card = moment as usize % 2;
            let error = attempt(Some((card, calls * moment / MOMENTS)))?.0.unwrap_err();
            let named = error.device().is_some_and(|it| it.starts_with(&format!("GPU {card}")));
            assert!(named, "{transport}, card {card} at moment {moment}: {error}");
        }
    }
    Ok(())
}

fn a_run_resumes_on_the_same_or_other_devices() -> Outcome {
    let cpus = vec![Device::cpu(); 3];
    let unbroken = run(trainer(&cpus))?;
    let mut session = trainer(&cpus).start(&in_memory(ROWS))?;
    assert_eq!(session.next_epoch(|_| ControlFlow::Break(()))?, None);
    let state = session.state()?;
    assert_eq!(run(trainer(&cpus).resume(state.clone()))?.weights, unbroken.weights);
    assert_matches(&run(trainer(&cpus[..2]).resume(state))?, &unbroken, "two of three");
    Ok(())
}

fn unequal_cards_are_noticed_and_balanced() -> Outcome {
    simulate(machine(&["gtx1050ti", "titanx"]), |simulator| {
        let (devices, data) = (simulator.devices()?, in_memory(100));
        let equal = trainer(&devices).batch(100).start(&data)?;
        let [warning] = equal.warnings() else { panic!("{:?}", equal.warnings()) };
        assert!(matches!(
            warning,
            Warning::SlowerThanAlone { member: 1, unbalanced: true, measured: false, .. }
        ));
        assert!(warning.to_string().contains("slower than GPU 1"), "{warning}");

        let balanced = trainer(&devices).batch(100).shares(Shares::Measured).start(&data)?;
        assert_eq!(balanced.warnings(), []);
        assert!(matches!(balanced.shares()[..], [20..=28, 72..=80]), "{:?}", balanced.shares());
        Ok(())
    })
}

/// So many devices do some hundred times the work of one, which no noise hides.
fn cpus_that_take_turns_are_found_slower_than_one() -> Outcome {
    let trainer = trainer(&vec![Device::cpu(); 24]).shares(Shares::Measured);
    let mut session = trainer.start(&loaded())?;
    assert!(matches!(session.warnings(), [Warning::SlowerThanAlone { measured: true, .. }]));
    assert_eq!(session.shares().iter().sum::<usize>(), BATCH);
    // The trial has left no trace in the weights.
    assert_matches(&finish(&mut session)?, &run(self::trainer(&[Device::cpu()]))?, "measured");
    Ok(())
}

fn steps_allocate_nothing_and_the_exchange_is_profiled() -> Outcome {
    simulate(machine(&["gtx1080"; 2]), |simulator| {
        for transport in TRANSPORTS {
            // Layer by layer, each gradient is exchanged as soon as it is ready.
            let mut mlp = network();
            mlp.force_layer_path();
            let trainer = trainer_of(mlp, &simulator.devices()?).transport(transport).profile(true);
            let mut session = trainer.start(&in_memory(ROWS))?;
            finish(&mut session)?;
            let profile = session.profile().unwrap();
            let exchanges = profile.kernels.iter().filter(|kernel| kernel.phase == Phase::Exchange);
            let names: Vec<_> = exchanges.map(|kernel| kernel.name.as_str()).collect();
            assert_eq!(names, ["layer 1 exchange", "layer 0 exchange"]);
            let step = profile.per_step;
            assert_eq!((step.allocations, step.host_syncs), (0.0, 0.0), "{transport}");
        }
        Ok(())
    })
}

fn wrong_lineups_are_refused() -> Outcome {
    simulate(machine(&["h100"]), |simulator| {
        let (card, cpus) = (simulator.device(0)?, vec![Device::cpu(); 2]);
        let given = |shares: &[f64]| trainer(&cpus).shares(Shares::Given(shares.to_vec()));
        for (trainer, complaint) in [
            (trainer(&[]), "no devices"),
            (trainer(&[card.clone(), Device::cpu()]), "cannot train together"),
            (trainer(&[card.clone(), card.clone()]), "given twice"),
            (given(&[1.0, 2.0, 3.0]), "for 3 devices, but there are 2"),
            (given(&[1.0, 0.0]), "above 0"),
            (given(&[1.0, f64::NAN]), "above 0"),
            (given(&[1.0, f64::INFINITY]), "above 0"),
        ] {
            let error = trainer.start(&in_memory(ROWS)).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
        Ok(())
    })
}
