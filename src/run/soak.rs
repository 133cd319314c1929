//! Many short requests to processes that are about to end, for what shows only after many.

use std::time::Duration;

use latency_gate_core::judge::soak::{MOST_REQUESTS, still_climbs};
use latency_gate_core::metric::{Check, Metric};
use latency_gate_core::record::soak::{Moment, Soak};
use latency_gate_core::record::usage::Usage;

use super::Conditions;
use super::turns::Process;
use super::vitals::{self, Vitals};
use crate::error::Result;
use crate::machine::gpu::Sample;
use crate::workload::Request;

/// Unless the config gives their number, there are as many requests as fit in the time.
const MOST_USUAL_REQUESTS: usize = 128;
pub const USUAL_TIME: Duration = Duration::from_millis(1500);

pub struct Soaking<'a> {
    /// By its number. Each has a new prompt.
    pub request: &'a dyn Fn(usize) -> Request,
    pub batch_size: usize,
    pub fewest: usize,
    pub time: Duration,
    /// Those that limit memory decide how long it goes on.
    pub checks: Vec<&'a Check>,
    pub vitals: &'a Vitals,
    pub conditions: Conditions<'a>,
}

impl Soaking<'_> {
    /// In turns by request. The candidate is last, and `usages` are the processes' so far.
    pub fn run(&self, processes: &mut [&mut Process], usages: &[&Usage]) -> Result<Vec<Soak>> {
        let Conditions { host, settings, .. } = self.conditions;
        let started = host.now();
        let is_usual = |served: usize| match settings.soak {
            Some(requests) => served < requests,
            None => served < self.fewest || served < MOST_USUAL_REQUESTS && host.now() < started + self.time,
        };
        let mut courses: Vec<Vec<Moment>> = vec![Vec::new(); processes.len()];
        let mut card = self.vitals.card_now()?;
        let cut_short = loop {
            let served = courses[0].len();
            if !is_usual(served) {
                let climbs = served < MOST_REQUESTS && self.climbs(usages, &courses);
                // It takes three soaks to confirm a leak.
                if !climbs || host.now() > started + settings.time_limit / 4 {
                    break climbs;
                }
            }
            let request = (self.request)(served);
            for (process, moments) in processes.iter_mut().zip(&mut courses) {
                let record = process.serve_aside(&request, self.batch_size)?;
                let before = std::mem::replace(&mut card, self.vitals.card_now()?);
                let held = moments.last().and_then(|moment| moment.gpu_bytes);
                moments.push(Moment {
                    time_ms: record.value(Metric::Total),
                    step_ms: record.value(Metric::Tpot),
                    bytes: process.running.held_bytes(&process.tree),
                    gpu_bytes: vitals::own_bytes(&card, process)
                        .or_else(|| with_the_cards_change(held, &before, &card)),
                });
            }
        };
        Ok(courses.iter().map(|moments| Soak { cut_short, ..Soak::of(moments) }).collect())
    }

    fn climbs(&self, usages: &[&Usage], courses: &[Vec<Moment>]) -> bool {
        let mut sides: Vec<_> =
            usages.iter().zip(courses).map(|(usage, moments)| Some((*usage, &moments[..]))).collect();
        let Some(candidate) = sides.pop().flatten() else { return false };
        if sides.is_empty() {
            sides.push(None);
        }
        self.checks.iter().any(|check| sides.iter().any(|&baseline| still_climbs(check, candidate, baseline)))
    }
}

/// Where NVML gives nothing by process, what the card gained in a request is of the one process that ran.
fn with_the_cards_change(held: Option<u64>, before: &Sample, after: &Sample) -> Option<u64> {
    let (before, after) = (before.used_bytes?, after.used_bytes?);
    Some((held.unwrap_or(before) + after).saturating_sub(before))
}
