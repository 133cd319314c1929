//! The batcher in simulated time, with a known cost for each batch size.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use serde::Serialize;

use super::{Batcher, Costs, Outcome, Rejection, Request, Settings, UnmeasuredSize};
use crate::stats::describe::{mean, quantile};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fate {
    Served { queue_ms: f64, latency_ms: f64, batch_size: usize },
    Rejected(Rejection),
}

pub struct Simulation<'a> {
    pub arrivals_ms: &'a [f64],
    /// In the order of the arrivals.
    pub fates: Vec<Fate>,
    batches: usize,
    /// Of one instance, on average.
    busy_ms: f64,
    end_ms: f64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Figures {
    pub requests: usize,
    pub rejected: usize,
    pub mean_ms: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p95_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// Requests a second.
    pub throughput: Option<f64>,
    /// The share of the time that the instances were busy.
    pub utilisation: Option<f64>,
    pub mean_batch_size: Option<f64>,
}

/// Each request is one item. The arrivals must be in order and not negative.
pub fn simulate<'a>(
    settings: &Settings,
    arrivals_ms: &'a [f64],
    costs: &Costs,
) -> Result<Simulation<'a>, UnmeasuredSize> {
    let mut batcher = Batcher::new(settings);
    let fates = vec![Fate::Rejected(Rejection::NeverServed); arrivals_ms.len()];
    let mut run = Simulation { arrivals_ms, fates, batches: 0, busy_ms: 0.0, end_ms: 0.0 };
    // The bits of times that are not negative sort as the times do.
    let mut running = BinaryHeap::<Reverse<(u64, usize)>>::new();
    let mut next = 0;
    loop {
        let ending = running.peek().map(|&Reverse((time, instance))| (f64::from_bits(time), instance));
        let times = [ending.map(|(time, _)| time), arrivals_ms.get(next).copied(), batcher.next_alarm_ms()];
        let Some(now) = times.into_iter().flatten().reduce(f64::min) else { break };
        if let Some((_, instance)) = ending.filter(|&(time, _)| time == now) {
            running.pop();
            batcher.release(instance);
        }
        // Those that arrive together are seen together.
        while arrivals_ms.get(next) == Some(&now) {
            batcher.arrive(Request { id: next, arrival_ms: now, size: 1, shape: 0 });
            next += 1;
        }
        while let Some(outcome) = batcher.poll(now) {
            match outcome {
                Outcome::Rejected { id, why } => run.fates[id] = Fate::Rejected(why),
                Outcome::Started { instance, batch } => {
                    let cost = costs.of(batch.len())?;
                    running.push(Reverse(((now + cost).to_bits(), instance)));
                    run.batches += 1;
                    run.busy_ms += cost / settings.instances as f64;
                    run.end_ms = run.end_ms.max(now + cost);
                    for &Request { id, arrival_ms, .. } in &batch {
                        let queue_ms = now - arrival_ms;
                        run.fates[id] = Fate::Served { queue_ms, latency_ms: queue_ms + cost, batch_size: batch.len() };
                    }
                }
            }
        }
    }
    if settings.preserve_ordering {
        run.hold_back_early_answers();
    }
    Ok(run)
}

impl Simulation<'_> {
    fn hold_back_early_answers(&mut self) {
        let mut latest_ms = 0.0_f64;
        for (fate, arrival_ms) in self.fates.iter_mut().zip(self.arrivals_ms) {
            if let Fate::Served { latency_ms, .. } = fate {
                latest_ms = latest_ms.max(arrival_ms + *latency_ms);
                *latency_ms = latest_ms - arrival_ms;
            }
        }
    }

    pub fn latencies_ms(&self) -> Vec<f64> {
        let latency = |fate: &Fate| if let Fate::Served { latency_ms, .. } = fate { Some(*latency_ms) } else { None };
        self.fates.iter().filter_map(latency).collect()
    }

    pub fn figures(&self) -> Figures {
        let latencies = self.latencies_ms();
        let served = (!latencies.is_empty()).then_some(latencies.len() as f64);
        let span_ms = self.arrivals_ms.first().map(|first| self.end_ms - first).filter(|&span| span > 0.0);
        let [p50_ms, p95_ms, p99_ms] = [0.5, 0.95, 0.99].map(|share| served.map(|_| quantile(&latencies, share)));
        Figures {
            requests: self.fates.len(),
            rejected: self.fates.len() - latencies.len(),
            mean_ms: served.map(|_| mean(&latencies)),
            p50_ms,
            p95_ms,
            p99_ms,
            throughput: served.zip(span_ms).map(|(served, span)| served * 1e3 / span),
            utilisation: span_ms.map(|span| self.busy_ms / span),
            mean_batch_size: served.map(|served| served / self.batches as f64),
        }
    }
}
