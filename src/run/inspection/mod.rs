//! Further starts that are not timed, in which the gate looks into its targets. Nothing here can fail a run.

mod access;
mod sampling;
mod tracing;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use latency_gate_core::explain::functions::Likeness;
use latency_gate_core::explain::{Stage, Window};
use latency_gate_core::metric::Metric;
use latency_gate_core::record::Record;
pub use sampling::Ask;
pub use tracing::Traced;

use super::client::Client;
use super::{Conditions, load};
use crate::error::{Error, Result};
use crate::inspect::now_ns;
use crate::machine::Cores;
use crate::target::{Launch, Running, Start, Target};
use crate::workload::{Request, Workload};

/// How some sides' targets are started, as their timed rounds have settled it.
pub struct Inspection<'a> {
    /// In the order of the sides that were asked for.
    pub launches: Vec<Launch>,
    /// Their places in the run.
    pub(super) sides: Vec<usize>,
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
    /// `places` are in the inspection.
    fn start(&self, places: Range<usize>, variables: &BTreeMap<String, String>) -> Result<Vec<InspectedSide>> {
        let (cores, timeout) = (self.conditions.cores(), self.timeout);
        let start = Start { label: "the target", batching: None, cores: cores.as_ref(), timeout };
        let loading = self.launches[places.clone()]
            .iter()
            .map(|launch| launch.apart(variables)?.start(&start))
            .collect::<Result<Vec<_>>>()?;
        let mut started = Vec::new();
        for (starting, &side) in loading.into_iter().zip(&self.sides[places]) {
            let running = Client::before(starting.finish()?, side);
            running.processes().find_strays();
            started.push(InspectedSide { running, served: Vec::new() });
        }
        Ok(started)
    }
}

/// Requests that only lead up to another, and have no windows.
fn lead_up(started: &mut [&mut InspectedSide], requests: &[Request], batch_size: usize) -> Result<()> {
    each_alone(started, |side| requests.iter().try_for_each(|request| side.running.warm(request, batch_size).map(drop)))
}

/// Its requests overlap, so all of them are one window, in which every token counts alike.
fn serve_load(started: &mut [&mut InspectedSide], workload: &Workload, repeat: usize, stage: Stage) -> Result<()> {
    each_alone(started, |side| {
        let start = now_ns();
        let records = load::run(side.running.as_mut(), workload, repeat * workload.requests.len(), true)?;
        records.iter().try_for_each(require_success)?;
        let tokens = records.iter().map(Record::tokens).sum();
        side.served.push((0, vec![Window { stage, span_ns: start..now_ns(), tokens, is_estimated: false }]));
        Ok(())
    })
}

fn each_alone(started: &mut [&mut InspectedSide], work: impl Fn(&mut InspectedSide) -> Result<()>) -> Result<()> {
    let is_shared = started.len() > 1;
    for side in started {
        side.running.processes().resume();
        work(side)?;
        if is_shared {
            side.running.processes().pause();
        }
    }
    Ok(())
}

fn require_success(record: &Record) -> Result<()> {
    if record.succeeded() { Ok(()) } else { Err(Error::measure(format!("a request failed: {}", record.fault()))) }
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
            require_success(&record)?;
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
