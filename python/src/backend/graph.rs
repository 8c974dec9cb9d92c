//! Capturing a Python function's operations, and replaying them.

use std::cell::RefCell;

use pyo3::prelude::*;

use super::Stream;
use super::claims::{self, Claim};
use crate::error::{Error, Result};
use crate::gil;

thread_local! {
    /// This thread's unfinished captures, each with the host memory that its operations use.
    static CAPTURES: RefCell<Vec<(Stream, Vec<Claim>)>> = const { RefCell::new(Vec::new()) };
}

/// Operations that run again, with one launch, on whatever their arrays then hold.
///
/// It is made by `Stream.capture`, and keeps its arrays alive. Numbers stay as they were captured,
/// but an optimizer's steps follow its learning rate.
#[pyclass(frozen, module = "warpmill")]
pub struct Graph {
    graph: warpmill::Graph,
    stream: Stream,
    claims: Vec<Claim>,
}

#[pymethods]
impl Graph {
    /// Runs the operations on the stream that captured them.
    fn replay(&self, py: Python<'_>) -> Result<()> {
        gil::detach(py, || {
            let _held = claims::hold(&self.claims);
            Ok(self.stream.get()?.replay(&self.graph)?)
        })
    }
}

pub fn capture(stream: &Stream, work: &Bound<'_, PyAny>) -> Result<Graph> {
    let (py, work) = (work.py(), work.as_unbound());
    let mut claims = Vec::new();
    let call = || {
        stream.enter();
        CAPTURES.with_borrow_mut(|captures| captures.push((stream.clone(), Vec::new())));
        let result = gil::attach(|py| work.call0(py).map(drop));
        claims = CAPTURES.with_borrow_mut(Vec::pop).map(|(_, claims)| claims).unwrap_or_default();
        stream.exit();
        Ok(result.map_err(Error::from)?)
    };
    let graph = gil::detach(py, || Ok::<_, Error>(stream.get()?.capture(call)?))?;
    Ok(Graph { graph, stream: stream.clone(), claims })
}

pub fn is_capturing(stream: &Stream) -> bool {
    note_claims(stream, &[])
}

/// Adds `claims` to this thread's capture on `stream`, and says whether there is one.
pub fn note_claims(stream: &Stream, claims: &[Claim]) -> bool {
    CAPTURES.with_borrow_mut(|captures| {
        let capture = captures.iter_mut().find(|(capturing, _)| capturing.is(stream));
        capture.map(|(_, noted)| noted.extend_from_slice(claims)).is_some()
    })
}
