//! Further starts that are not timed, in which the gate looks into its targets. Nothing here can fail a run.

mod access;
mod sampling;
mod tracing;

use std::collections::BTreeMap;
use std::time::Duration;

use latency_gate_core::explain::Window;
use latency_gate_core::explain::functions::Likeness;
use latency_gate_core::metric::Metric;
pub use sampling::Ask;
pub use tracing::Traced;

use super::Conditions;
use crate::error::{Error, Result};
use crate::inspect::now_ns;
use crate::machine::Cores;
use crate::target::{Launch, Running, Start, Target};
use crate::workload::Request;

/// How some sides' targets are started, as their timed rounds have settled it.
pub struct Inspection<'a> {
    /// In the order of the sides that were asked for.
    pub launches: Vec<Launch>,
    pub(super) conditions: Conditions<'a>,
    pub(super) cores: Option<Cores>,
    pub likeness: Likeness,
    pub(super) may_shorten: bool,
    /// What a start has taken to load.
    pub start_time: Duration,
    pub is_on_gpu: bool,
    /// For a target to load or to answer.
    pub timeout: Duration,
}

/// A started target, and the windows of the requests that it has served.
struct InspectedSide {
    running: Box<dyn Running>,
    /// Its prompt's length by the target's own count, and its windows.
    served: Vec<(usize, Vec<Window>)>,
}

impl Inspection<'_> {
    fn start(&self, launches: &[Launch], variables: &BTreeMap<String, String>) -> Result<Vec<InspectedSide>> {
        let (cores, timeout) = (self.conditions.cores(), self.timeout);
        let start = Start { label: "the target", batching: None, cores: cores.as_ref(), timeout };
        let loading =
            launches.iter().map(|launch| launch.apart(variables)?.start(&start)).collect::<Result<Vec<_>>>()?;
        let mut started = Vec::new();
        for starting in loading {
            let running = starting.finish()?;
            running.processes().find_strays();
            started.push(InspectedSide { running, served: Vec::new() });
        }
        Ok(started)
    }
}

/// One request on every side, token by token where they all can, so that each token has its own window.
fn serve(started: &mut [&mut InspectedSide], request: &Request, batch_size: usize) -> Result<()> {
    let is_paced = started.iter().all(|side| side.running.ready().can_pace);
    let is_shared = started.len() > 1;
    let mut unfinished: Vec<_> = started.iter_mut().map(|side| (side, Vec::new())).collect();
    while !unfinished.is_empty() {
        for (side, mut turns) in std::mem::take(&mut unfinished) {
            let start = now_ns();
            side.running.processes().resume();
            let answer = if is_paced {
                side.running.take_turn(request, batch_size)?
            } else {
                Some(side.running.ask(request, batch_size)?)
            };
            let span = start..now_ns();
            turns.push(span.clone());
            if is_shared {
                side.running.processes().pause();
            }
            let Some(record) = answer else {
                unfinished.push((side, turns));
                continue;
            };
            if !record.succeeded() {
                return Err(Error::measure(format!("a request failed: {}", record.fault())));
            }
            // A paced request's first turn only hands it over.
            let windows = match is_paced {
                true => Window::of_turns(&turns[1..]),
                false => Window::of_request(span, record.value(Metric::Ttft).unwrap_or(f64::MAX), record.tokens()),
            };
            side.served.push((record.length().unwrap_or(0), windows));
        }
    }
    Ok(())
}
