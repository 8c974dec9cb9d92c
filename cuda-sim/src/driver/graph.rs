//! Captured graphs, and their launch.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::State;
use super::clock::Clock;
use super::failure::{Failure, Result};
use super::handle::Handle;
use super::schedule::Task;

pub struct Node {
    pub task: Task,
    /// The earlier nodes that it depends on.
    pub after: BTreeSet<usize>,
    pub branch: usize,
}

pub struct Graph {
    pub context: Handle,
    pub nodes: Arc<[Node]>,
    pub branches: usize,
}

/// An instantiated graph. Its branches run as streams of their own, so races among them show.
pub struct Executable {
    pub context: Handle,
    nodes: Arc<[Node]>,
    timelines: Vec<usize>,
    /// A launch follows the graph's previous one, whatever the stream.
    last_launch: Clock,
}

impl State {
    pub fn instantiate(&mut self, graph: Handle, flags: u64) -> Result<Handle> {
        if flags != 0 {
            return Err(Failure::unsupported("flags for instantiating a graph"));
        }
        let &Graph { context, ref nodes, branches } = self.graphs.get(graph)?;
        self.require_current(context, "the graph")?;
        let (nodes, last_launch) = (nodes.clone(), Clock::default());
        let timelines = (0..branches).map(|_| self.schedule.add_timeline(context)).collect();
        Ok(self.executables.insert(Executable { context, nodes, timelines, last_launch }))
    }

    pub fn destroy_graph(&mut self, graph: Handle) -> Result {
        self.graphs.remove(graph).map(drop)
    }

    /// A launch that is under way goes on.
    pub fn destroy_executable(&mut self, executable: Handle) -> Result {
        let context = self.executables.get(executable)?.context;
        self.require_bound_to_release(context, "the graph")?;
        self.executables.remove(executable)?;
        self.alive(context)
    }

    pub fn launch_graph(&mut self, handle: Handle, stream: Handle) -> Result {
        let stream = self.resolve(stream)?;
        self.require_current(self.executables.get(handle)?.context, "the graph")?;
        self.forbid_capture_of(stream, "launching a graph on the stream")?;
        let mut start = self.frontier(stream)?;
        let Executable { nodes, timelines, last_launch, .. } = self.executables.get(handle)?;
        start.join(last_launch);
        let (nodes, timelines) = (nodes.clone(), timelines.clone());
        let stream_name = self.streams.get(stream)?.name.clone();

        let mut end = start.clone();
        let mut clocks = Vec::with_capacity(nodes.len());
        for Node { task, after, branch } in nodes.iter() {
            let mut clock = start.clone();
            after.iter().for_each(|&earlier| clock.join(&clocks[earlier]));
            let by = format!("{} in branch {branch} of a graph on {stream_name}", task.name());
            self.enqueue(timelines[*branch], &mut clock, by.into(), task.clone());
            end.join(&clock);
            clocks.push(clock);
        }
        self.executables.get_mut(handle)?.last_launch = end.clone();
        self.streams.get_mut(stream)?.clock = end;
        self.counters.graph_launches += 1;
        self.counters.chained_nodes += longest_chain(&nodes);
        Ok(())
    }
}

/// The most nodes of which each depends on the one before.
fn longest_chain(nodes: &[Node]) -> u64 {
    let mut ending_at: Vec<u64> = Vec::with_capacity(nodes.len());
    for Node { after, .. } in nodes {
        ending_at.push(1 + after.iter().map(|&earlier| ending_at[earlier]).max().unwrap_or(0));
    }
    ending_at.into_iter().max().unwrap_or(0)
}
