//! Steps that share a graph give the bits of steps that are taken one at a time, and rows that
//! are read in place those of gathered ones.

use std::ops::ControlFlow;

use warpmill::sim::{Counters, Machine};
use warpmill::train::Session;
use warpmill::{
    Activation, Adam, Dataset, Features, Loss, Mlp, Schedule, Stream, Targets, Trainer,
};

use crate::harness::{EACH_BACKEND, H100, On, Outcome, Suite, card, simulate};
use crate::train::{Ending, loaded_task, next_epoch, task};

pub fn register(suite: &mut Suite) {
    suite.on(EACH_BACKEND, however_steps_are_launched_they_give_the_same_bits);
    suite.on(EACH_BACKEND, a_run_stops_after_exactly_the_step_that_broke_off);
    suite.once(several_cards_gather_ahead_with_the_same_bits);
    suite.on(EACH_BACKEND, rows_read_in_place_give_the_bits_of_gathered_ones);
    suite.on(&[H100], a_narrow_step_is_three_kernels_of_which_none_gathers_rows);
}

/// In batches of 2, they fill one graph, and leave two steps and a short one for another.
const ROWS: usize = 37;
const STEPS: usize = ROWS.div_ceil(2);

/// Every step differs by its rows, its dropout and its rate. No whole-network kernel has LayerNorm.
fn trainer(stream: &Stream, normalizes: bool) -> warpmill::Result<Trainer> {
    let hidden = Mlp::builder(6).dense(8, Activation::Relu).dropout(0.2);
    let hidden = if normalizes { hidden.layer_norm() } else { hidden };
    let mlp = hidden.dense(3, Activation::Identity).build(stream)?;
    let trainer = Trainer::new(mlp, Adam::new(0.02), Loss::CrossEntropy);
    Ok(trainer.batch(2).epochs(2).schedule(Schedule::cosine(2).warmup(5)))
}

/// Gives the steps that the caller was told of.
fn break_off(session: &mut Session, when: impl Fn(usize) -> bool) -> Outcome<Vec<usize>> {
    let mut heard = Vec::new();
    session.next_epoch(|at| {
        heard.push(at.step);
        if when(at.step) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(heard)
}

fn however_steps_are_launched_they_give_the_same_bits(on: &On) -> Outcome {
    for (normalizes, clips) in [(false, false), (true, false), (false, true)] {
        let fresh = || {
            let trainer = trainer(&on.stream, normalizes);
            trainer.map(|trainer| if clips { trainer.clip_norm(0.5) } else { trainer })
        };
        // The host loads each batch, so it takes one step at a time, from one graph.
        let singly = Ending::of(fresh()?, &loaded_task(ROWS, |_| Ok(()))?)?;
        assert_eq!(Ending::of(fresh()?, &task(ROWS)?)?, singly, "together");
        assert_eq!(Ending::of(fresh()?.profile(true), &task(ROWS)?)?, singly, "with a profile");
    }
    Ok(())
}

fn a_run_stops_after_exactly_the_step_that_broke_off(on: &On) -> Outcome {
    let (data, fresh) = (task(ROWS)?, || trainer(&on.stream, true));
    let (mut singly, mut session) = (fresh()?.start(&data)?, fresh()?.start(&data)?);
    let mut taken = 0;
    // Within a graph, at the end of the next, and before the short batch.
    for stop in [1, 17, STEPS - 1] {
        let heard = break_off(&mut session, |step| step == stop)?;
        assert!(heard.into_iter().eq(taken + 1..=stop));
        for step in taken + 1..=stop {
            assert_eq!(break_off(&mut singly, |_| true)?, [step]);
        }
        let [ours, theirs] = [&session, &singly].map(|it| it.model().read_layer(&on.stream, 0));
        assert_eq!(ours?, theirs?, "after {stop} steps");
        taken = stop;
    }

    let unbroken = Ending::of(fresh()?, &data)?;
    let mut session = fresh()?.start(&data)?;
    break_off(&mut session, |step| step == 7)?;
    assert_eq!(Ending::of(fresh()?.resume(session.state()?), &data)?, unbroken);
    Ok(())
}

fn several_cards_gather_ahead_with_the_same_bits() -> Outcome {
    simulate(Machine::new(vec![card("gtx1080"); 2]), |simulator| {
        let devices = simulator.devices()?;
        let stream = devices[0].stream()?;
        for normalizes in [false, true] {
            // One card has no rows of the last batch.
            let fresh = || trainer(&stream, normalizes).map(|it| it.batch(9).devices(&devices));
            let singly = Ending::of(fresh()?, &loaded_task(ROWS, |_| Ok(()))?)?;
            assert_eq!(Ending::of(fresh()?, &task(ROWS)?)?, singly);
        }
        Ok(())
    })
}

/// The same rows as bytes, which are always gathered, and as numbers.
fn bytes_and_floats() -> warpmill::Result<[Dataset; 2]> {
    const SCALE: f32 = 1.0 / 128.0;
    let values: Vec<_> = (0..6 * ROWS).map(|index| (index * 89 % 251) as u8).collect();
    let floats = Features::Floats(values.iter().map(|&byte| f32::from(byte) * SCALE).collect());
    let classes = || Targets::Classes((0..ROWS as u32).map(|row| row % 3).collect());
    let bytes = Dataset::new(Features::Bytes { values, scale: SCALE }, 6, classes())?;
    Ok([bytes, Dataset::new(floats, 6, classes())?])
}

fn rows_read_in_place_give_the_bits_of_gathered_ones(on: &On) -> Outcome {
    let [bytes, floats] = bytes_and_floats()?;
    for shuffle in [true, false] {
        let run = |data| Ending::of(trainer(&on.stream, false)?.batch(10).shuffle(shuffle), data);
        assert_eq!(run(&floats)?, run(&bytes)?);
    }
    let narrow =
        if on.has_whole_network_kernel() { "whole-network kernel" } else { "layer by layer" };
    for (normalizes, path) in [(false, narrow), (true, "layer by layer")] {
        let session = trainer(&on.stream, normalizes)?.profile(true).start(&floats)?;
        let profile = session.profile().ok_or("no profile")?;
        assert!(
            profile.to_string().contains(path) && profile.to_json().contains(path),
            "{profile}"
        );
    }
    Ok(())
}

fn a_narrow_step_is_three_kernels_of_which_none_gathers_rows(on: &On) -> Outcome {
    let (machine, [_, floats]) = (on.machine().ok_or("not simulated")?, bytes_and_floats()?);
    let count = |batch| -> Outcome<Counters> {
        let mut session = trainer(&on.stream, false)?.batch(batch).start(&floats)?;
        machine.take_counters();
        next_epoch(&mut session)?;
        Ok(machine.take_counters())
    };
    // An epoch of one step and one of four, over the same rows.
    let (one, four) = (count(ROWS)?, count(10)?);
    assert_eq!(four.kernel_runs() - one.kernel_runs(), 3 * 3, "{:?}", four.kernels.keys());
    assert_eq!((four.graph_launches, four.chained_nodes), (1, 1 + 4 * 2));
    let stored = |all: &Counters| all.kernels["gather_f32"].work.traffic.stores.bytes_used;
    assert_eq!(stored(&four), 4 * stored(&one), "only each step's entry of the table");
    Ok(())
}
