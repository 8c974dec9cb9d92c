//! Steps that share a graph give the bits of steps that are taken one at a time.

use std::ops::ControlFlow;

use warpmill::train::Session;
use warpmill::{Activation, Adam, Loss, Mlp, Schedule, Stream, Trainer};

use crate::harness::{EACH_BACKEND, On, Outcome, Suite};
use crate::train::{Ending, loaded_task, task};

pub fn register(suite: &mut Suite) {
    suite.on(EACH_BACKEND, however_steps_are_launched_they_give_the_same_bits);
    suite.on(EACH_BACKEND, a_run_stops_after_exactly_the_step_that_broke_off);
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
