//! What a step costs, by the simulator's count and by the profile's.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use approx::assert_relative_eq;
use warpmill::selftest::parts::{Data, Random};
use warpmill::sim::{Counters, Machine};
use warpmill::train::{Epoch, Phase, Profile, Session};
use warpmill::{Activation, Adam, Dataset, Device, Features, Loss, Mlp, Stream, Targets, Trainer};

use crate::harness::{H100, On, Outcome, PORTABLE, Suite, Target, card, simulate};
use crate::train::{loaded_task, next_epoch, task, trainer};

pub fn register(suite: &mut Suite) {
    suite.on(&[H100], an_mnist_step_is_a_few_kernels);
    suite.once(an_mnist_epoch_has_few_launches_and_its_gathers_off_the_chain);
    suite.on(&[H100], nothing_but_graphs_between_the_first_step_and_the_last);
    suite.on(&[H100], the_profile_counts_what_the_simulator_does);
    suite.on(&[PORTABLE, Target::Gpu], a_stalling_loader_is_named);
    suite.on(&[PORTABLE], saving_is_the_verdict_only_if_steps_waited_for_it);
}

/// In a step, with the gather.
const MNIST_KERNELS: u64 = 6;

fn mnist_job(stream: &Stream, values: Vec<u8>) -> warpmill::Result<Session> {
    let classes = Targets::Classes((0..values.len() as u32 / 784).map(|row| row % 10).collect());
    let data = Dataset::new(Features::Bytes { values, scale: 1.0 / 255.0 }, 784, classes)?;
    let hidden = Mlp::builder(784).dense(1000, Activation::Relu).dense(1000, Activation::Relu);
    let mlp = hidden.dense(10, Activation::Identity).build(stream)?;
    Trainer::new(mlp, Adam::default(), Loss::CrossEntropy).start(&data)
}

/// What `machine` does for an epoch's steps, less the first if it is launched alone.
fn count_steps(machine: &Machine, session: &mut Session) -> Outcome<(Counters, Epoch)> {
    let mut counted = Counters::default();
    let epoch = session.next_epoch(|at| {
        if [1, at.steps].contains(&at.step) {
            counted = machine.take_counters();
        }
        ControlFlow::Continue(())
    })?;
    Ok((counted, epoch.ok_or("the run had ended")?))
}

/// On 110 made-up images: a whole step, and a short one.
fn an_mnist_step_is_a_few_kernels(on: &On) -> Outcome {
    let pixels = Random::new(0).values(110 * 784, Data::Sparse);
    let pixels: Vec<_> = pixels.iter().map(|x| (x.abs() * 255.0) as u8).collect();
    let mut session = mnist_job(&on.stream, pixels.clone())?;
    let (counted, ours) = count_steps(on.machine().ok_or("not simulated")?, &mut session)?;
    assert_eq!(counted.kernel_runs(), 2 * MNIST_KERNELS, "{:?}", counted.kernels.keys());
    assert_eq!((counted.graph_launches, counted.launches), (1, 0));

    let theirs = next_epoch(&mut mnist_job(&Device::cpu().stream()?, pixels)?)?;
    let theirs = theirs.ok_or("no epoch")?;
    assert_relative_eq!(ours.training.loss, theirs.training.loss, max_relative = 1e-5);
    Ok(())
}

/// Graphs are counted as they are launched. Running them would take an hour, so the card is killed.
fn an_mnist_epoch_has_few_launches_and_its_gathers_off_the_chain() -> Outcome {
    const STEPS: u64 = 600;
    simulate(Machine::new(vec![card("h100")]), |simulator| {
        let (machine, stream) = (simulator.machine(), simulator.device(0)?.stream()?);
        let mut session = mnist_job(&stream, vec![0; 100 * STEPS as usize * 784])?;
        machine.take_counters();
        let epoch = session.next_epoch(|at| {
            if at.step == at.steps {
                machine.kill(0);
            }
            ControlFlow::Continue(())
        });
        assert!(epoch.is_err());
        let Counters { graph_launches, launches, chained_nodes, .. } = machine.counters();
        assert!(8 * (graph_launches + launches) <= STEPS, "{graph_launches} and {launches}");
        assert_eq!(chained_nodes, STEPS * (MNIST_KERNELS - 1) + 1, "only the first gather");
        Ok(())
    })
}

fn nothing_but_graphs_between_the_first_step_and_the_last(on: &On) -> Outcome {
    let machine = on.machine().ok_or("not simulated")?;
    for clip in [false, true] {
        let trainer = trainer(&on.stream)?.batch(2);
        let mut session = if clip { trainer.clip_norm(0.1) } else { trainer }.start(&task(37)?)?;
        let (between, _) = count_steps(machine, &mut session)?;
        assert_eq!((between.graph_launches, between.launches), (2, 0), "for 19 steps");
        assert_eq!((between.host_synchronizations, between.allocations), (0, 0));
        assert_eq!((between.bytes_to_device, between.bytes_to_host), (0, 0));
    }
    Ok(())
}

/// The first step is a graph, the second is sampled, and the other 16 are a graph.
fn the_profile_counts_what_the_simulator_does(on: &On) -> Outcome {
    let mut session = trainer(&on.stream)?.batch(2).profile(true).start(&task(35)?)?;
    let (counted, _) = count_steps(on.machine().ok_or("not simulated")?, &mut session)?;
    assert_eq!((counted.graph_launches, 17 * counted.launches), (1, counted.kernel_runs()));
    let profile: serde_json::Value =
        serde_json::from_str(&session.profile().ok_or("no profile")?.to_json())?;
    assert_eq!(profile["steps"], 18);
    for (name, expected) in [
        ("kernels", counted.launches as f64),
        ("launch_calls", 2.0 / 17.0),
        ("host_syncs", counted.host_synchronizations as f64),
        ("allocations", counted.allocations as f64),
        ("host_to_device_bytes", counted.bytes_to_device as f64),
    ] {
        assert_eq!(profile["per_step"][name], expected, "{name}");
    }
    Ok(())
}

fn a_stalling_loader_is_named(on: &On) -> Outcome {
    /// Thousands of times a step, so that no load on the machine changes the verdict.
    const STALL: Duration = Duration::from_millis(150);
    let profile = |data: &Dataset| -> Outcome<Profile> {
        let mut session = trainer(&on.stream)?.profile(true).start(data)?;
        next_epoch(&mut session)?;
        Ok(session.profile().ok_or("no profile")?)
    };
    let calls = AtomicUsize::new(0);
    let stalled = profile(&loaded_task(160, move |_| {
        if calls.fetch_add(1, Ordering::Relaxed) % 4 == 3 {
            std::thread::sleep(STALL);
        }
        Ok(())
    })?)?;
    assert!(stalled.verdict.starts_with("waiting for data"), "{stalled}");
    assert!(stalled.verdict.contains("stalls every 4 steps"), "{stalled}");
    assert!(
        stalled.time_in(Phase::Data) >= 4 * STALL && stalled.worst_step >= STALL / 2,
        "{stalled}"
    );

    let resident = profile(&task(160)?)?;
    assert!(!resident.verdict.contains("data") && resident.steps == 16, "{resident}");
    Ok(())
}

fn saving_is_the_verdict_only_if_steps_waited_for_it(on: &On) -> Outcome {
    /// Hundreds of times an epoch, so that no load on the machine changes the verdict.
    const SAVE: Duration = Duration::from_millis(400);
    let mut session = trainer(&on.stream)?.epochs(2).profile(true).start(&task(20)?)?;
    next_epoch(&mut session)?;
    let began = Instant::now();
    std::thread::sleep(SAVE);
    session.record_saving("checkpoint", began, SAVE);
    let after_the_last_step = session.profile().ok_or("no profile")?;
    assert_eq!(after_the_last_step.time_in(Phase::Saving), SAVE);
    assert!(!after_the_last_step.verdict.contains("saving"), "{after_the_last_step}");

    next_epoch(&mut session)?;
    let between_steps = session.profile().ok_or("no profile")?;
    assert!(between_steps.verdict.starts_with("saving"), "{between_steps}");
    Ok(())
}
