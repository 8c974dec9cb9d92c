//! A fault at every point of a whole training run: no panic, hang, leak or wrong answer.

use warpmill::sim::{Machine, Simulator};
use warpmill::{Activation, Adam, ErrorKind, Loss, Mlp, Trainer};

use crate::harness::{Outcome, Suite, card};
use crate::train::{Ending, loaded_task, task};

pub fn register(suite: &mut Suite) {
    suite.once(each_driver_call_fails_in_turn);
    suite.once(each_allocation_fails_in_turn);
    suite.once(the_card_dies_at_each_call);
    suite.once(each_call_that_captures_a_side_branch_fails_in_turn);
}

/// `CUDA_ERROR_UNKNOWN`, and a code newer than cust, whose enum must never hold it.
const CODES: [u32; 2] = [999, 914];

/// From starting the driver to reading the weights, with resident and streamed data, two graphs,
/// and a profile's events.
fn train(machine: &Machine) -> warpmill::Result<Ending> {
    let stream = Simulator::with_machine(machine.clone())?.device(0)?.stream()?;
    let mlp = Mlp::builder(6).dense(4, Activation::Relu).dense(3, Activation::Identity);
    let trainer = Trainer::new(mlp.build(&stream)?, Adam::default(), Loss::CrossEntropy);
    let trainer = trainer.batch(2).epochs(1).profile(true).validation(&loaded_task(2, |_| Ok(()))?);
    Ending::of(trainer, &task(5)?)
}

/// Two steps in one graph, with the second one's gather on a side branch.
fn train_in_one_graph(machine: &Machine) -> warpmill::Result<Ending> {
    let stream = Simulator::with_machine(machine.clone())?.device(0)?.stream()?;
    let mlp = Mlp::builder(6).dense(3, Activation::Identity).build(&stream)?;
    let trainer = Trainer::new(mlp, Adam::default(), Loss::CrossEntropy);
    Ending::of(trainer.batch(2).epochs(1), &task(3)?)
}

/// Plants a fault after 0, 1, 2, ... good calls until the run ends before it. Gives the errors by
/// that number, and the number of faults.
fn sweep(
    train: fn(&Machine) -> warpmill::Result<Ending>,
    plant: impl Fn(&Machine, u64),
) -> Outcome<(Vec<(u64, warpmill::Error)>, u64)> {
    let machine = || Machine::new(vec![card("gtx1080")]);
    let (sound, mut errors) = (train(&machine())?, Vec::new());
    for skip in 0.. {
        let machine = machine();
        plant(&machine, skip);
        let result = train(&machine);
        let context = format!("with a fault after {skip} calls, which gave {result:?}");
        assert_eq!(machine.take_faults(), [], "{context}");
        assert_eq!(machine.leaks(), [], "{context}");
        match result {
            Err(error) => errors.push((skip, error)),
            // A destructor has nobody to tell, and its failure must then do no harm.
            Ok(ending) => assert_eq!(ending, sound, "{context}"),
        }
        if machine.counters().injected_failures == 0 {
            return Ok((errors, skip));
        }
    }
    unreachable!("a run makes fewer than 2^64 calls")
}

fn each_driver_call_fails_in_turn() -> Outcome {
    let planted = |skip| CODES[skip as usize % CODES.len()];
    let (errors, faults) = sweep(train, |machine, skip| machine.fail_call(skip, planted(skip)))?;
    assert!(
        2 * errors.len() as u64 > faults,
        "only {} of {faults} faults were reported",
        errors.len()
    );
    for (skip, error) in errors {
        let is_planted =
            matches!(error.kind(), ErrorKind::Driver { code, .. } if *code == planted(skip));
        assert!(is_planted, "after {skip} calls: {error}");
    }
    Ok(())
}

fn each_allocation_fails_in_turn() -> Outcome {
    let (errors, faults) = sweep(train, Machine::fail_allocation)?;
    // The others came while memory was cached, and passed at the second attempt.
    assert!(errors.len() > 20 && errors.len() as u64 <= faults, "{} of {faults}", errors.len());
    for (skip, error) in errors {
        let explained =
            matches!(error.kind(), ErrorKind::OutOfMemory { .. }) && error.device().is_some();
        assert!(explained, "after {skip} allocations: {error}");
    }
    Ok(())
}

fn the_card_dies_at_each_call() -> Outcome {
    let (errors, faults) = sweep(train, |machine, skip| machine.kill_later(0, skip))?;
    // Only a death after the weights were read goes unreported.
    assert!(errors.iter().map(|(skip, _)| *skip).eq(0..errors.len() as u64));
    assert!(
        2 * errors.len() as u64 > faults,
        "only {} of {faults} deaths were reported",
        errors.len()
    );
    for (skip, error) in errors {
        assert!(matches!(error.kind(), ErrorKind::Driver { .. }), "after {skip} calls: {error}");
    }
    Ok(())
}

fn each_call_that_captures_a_side_branch_fails_in_turn() -> Outcome {
    for name in ["cuStreamCreate", "cuEventRecord", "cuStreamWaitEvent", "cuLaunchKernel"] {
        let plant = |machine: &Machine, skip| machine.fail_function(name, skip, CODES[0]);
        let (errors, faults) = sweep(train_in_one_graph, plant)?;
        assert!(faults >= 2 && errors.len() as u64 == faults, "{} of {faults}", errors.len());
    }
    Ok(())
}
