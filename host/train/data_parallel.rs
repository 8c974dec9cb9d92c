//! The replicas that train one network together.
//!
//! Each takes a shard of every batch and divides its gradient by the rows, or the weight, of the
//! whole batch, so the sum of the gradients is the batch's. All then make the same update from it.

use super::config::RunConfig;
use super::model_state::ModelState;
use super::plan::{Launch, LaunchPlan};
use super::profiler::{Label, Profiler};
use super::replica::{Replica, Shard};
use super::{Phase, Position};
use crate::nn::Partial;
use crate::parallel::{Group, Split, Warning, World};
use crate::{Error, Result, Totals};

pub(super) struct DataParallel {
    /// None for a lone replica. It is dropped first, as a failed exchange could hold up the rest.
    pub group: Option<Group>,
    /// Those of this process: at least one. They all hold the same weights.
    pub local: Vec<Replica>,
    pub split: Split,
    /// The first replica's number among those of all ranks.
    first_member: usize,
    plan: LaunchPlan,
    pub warnings: Vec<Warning>,
}

impl DataParallel {
    pub fn alone(model: ModelState, config: &RunConfig) -> Result<Self> {
        Self::new(vec![model], None, Split::equal(1), config)
    }

    /// There is a model for each of the group's devices, and a part of `split` for each member.
    pub fn new(
        models: Vec<ModelState>,
        group: Option<Group>,
        split: Split,
        config: &RunConfig,
    ) -> Result<Self> {
        let first_member = group.as_ref().and_then(Group::world).map_or(0, World::rank);
        let local = models.into_iter().zip(first_member..).map(|(model, member)| {
            let shards =
                config.batch_sizes().map(|rows| Shard::new(split.part(member, rows), rows));
            Replica::new(model, config, shards, group.is_some())
        });
        let local: Vec<_> = local.collect::<Result<_>>()?;
        let is_resident = local.iter().all(|replica| replica.training.feed.is_resident());
        let plan = LaunchPlan::new(&local[0].model.mlp, config.batch, is_resident, group.is_some());
        let mut replicas = Self { group, local, split, first_member, plan, warnings: Vec::new() };
        // Making each exchange once leaves the steps nothing to allocate or load.
        for segment in 0..replicas.segments() {
            replicas.exchange(segment, &mut Profiler::off())?;
        }
        replicas.group.as_ref().map_or(Ok(()), Group::synchronize)?;
        Ok(replicas)
    }

    /// The first replica's network, which stands for all.
    pub fn first(&self) -> &ModelState {
        &self.local[0].model
    }

    pub fn into_first(mut self) -> ModelState {
        self.local.swap_remove(0).model
    }

    /// Does all that the rest of an epoch needs from the host, so that its steps wait for nothing,
    /// and gives the launches that take them.
    pub fn begin_epoch(
        &mut self,
        config: &RunConfig,
        position: &Position,
        order: &[u32],
        profiler: &Profiler,
    ) -> Result<impl Iterator<Item = Launch> + use<>> {
        let (steps, segments) = (config.steps_from(position)?, self.segments());
        let numbers = position.step..config.steps_per_epoch();
        let launches = self.plan.launches(numbers, profiler.samples_from(position.step));
        for replica in &mut self.local {
            replica.begin_epoch(order, config.batch, &steps)?;
            for launch in launches.clone().filter(|launch| !launch.is_sampled) {
                (0..segments).try_for_each(|it| replica.prepare(it, &launch).map(drop))?;
            }
        }
        Ok(launches)
    }

    /// Queues the steps of `launch`, whose rows are in `order`.
    pub fn queue(
        &mut self,
        config: &RunConfig,
        order: &[u32],
        launch: &Launch,
        profiler: &mut Profiler,
    ) -> Result<()> {
        let first = launch.steps.start;
        for replica in &mut self.local {
            replica.stage(first, &order[config.batch_at(first)], profiler)?;
            replica.run(0, launch, profiler)?;
        }
        // An exchange waits for its own sum alone, and so overlaps the segments after it.
        for segment in 1..self.segments() {
            self.exchange(segment - 1, profiler)?;
            self.local.iter_mut().try_for_each(|replica| replica.run(segment, launch, profiler))?;
        }
        Ok(())
    }

    /// Waits for the steps so far, and gives their totals.
    pub fn take_totals(&mut self) -> Result<Totals> {
        self.add_up(Replica::take_totals)
    }

    /// Scores the validation set, which has `rows` rows.
    pub fn validate(&mut self, rows: usize) -> Result<Totals> {
        for (replica, member) in self.local.iter_mut().zip(self.first_member..) {
            replica.validate(self.split.part(member, rows))?;
        }
        self.add_up(Replica::take_validation_totals)
    }

    /// Whether any rank wants to stop. Every rank asks after every step.
    pub fn stops(&self, wanted: bool) -> Result<bool> {
        self.world().map_or(Ok(wanted), |world| world.any(wanted))
    }

    /// Names the device that is at fault in `error`.
    pub fn diagnose(&self, error: Error) -> Error {
        match &self.group {
            Some(group) => group.diagnose(error),
            None => error,
        }
    }

    fn world(&self) -> Option<&World> {
        self.group.as_ref().and_then(Group::world)
    }

    fn segments(&self) -> usize {
        self.local[0].segments.len()
    }

    /// Adds up over all replicas the partial sums that a segment ends with.
    fn exchange(&mut self, segment: usize, profiler: &mut Profiler) -> Result<()> {
        (0..self.local[0].segments[segment].partials.len()).try_for_each(|index| {
            self.all_reduce(self.local[0].segments[segment].partials[index], profiler)
        })
    }

    fn all_reduce(&mut self, partial: Partial, profiler: &mut Profiler) -> Result<()> {
        let Some(group) = &mut self.group else { return Ok(()) };
        let (stream, first) = (group.lead_stream().clone(), &self.local[0].model);
        if profiler.is_sampling() {
            // The exchange's time starts when there is something to send.
            stream.wait(&first.stream.record()?)?;
        }
        let label = Label::new(Phase::Exchange, "exchange");
        match partial {
            Partial::LossWeight => {
                let sums =
                    self.local.iter_mut().flat_map(|it| &mut it.training.scorer.batch_weight);
                profiler.sampled(&stream, label, || group.all_reduce(sums))
            }
            Partial::Gradient { bucket } => {
                let label =
                    Label { node: Some(first.mlp.parameters.buckets[bucket].owner), ..label };
                let buckets = self.local.iter_mut().map(|it| &mut it.model.mlp.parameters.buckets);
                let gradients = buckets.flat_map(|buckets| &mut buckets[bucket].gradient);
                profiler.sampled(&stream, label, || group.all_reduce(gradients))
            }
        }
    }

    /// Every rank adds in the same order, so all get the same bits and make the same decisions.
    fn add_up(&mut self, take: fn(&mut Replica) -> Result<Totals>) -> Result<Totals> {
        let mut totals = Totals::default();
        for replica in &mut self.local {
            totals = totals + take(replica)?;
        }
        if let Some(world) = self.world() {
            for total in [&mut totals.loss, &mut totals.hits, &mut totals.weight, &mut totals.rows]
            {
                *total = world.gather_numbers(*total)?.iter().sum();
            }
        }
        Ok(totals)
    }
}
