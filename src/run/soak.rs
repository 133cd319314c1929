//! Many short requests to processes that are about to end, for what shows only after many.

use std::time::Duration;

use latency_gate_core::metric::Metric;
use latency_gate_core::record::usage::{Moment, Soak};

use super::Conditions;
use super::turns::Process;
use super::vitals::{self, Vitals};
use crate::error::Result;
use crate::machine::gpu::Sample;
use crate::workload::Request;

/// Unless the config gives their number, there are as many requests as fit in the time.
pub const FEWEST_REQUESTS: usize = 20;
const MOST_REQUESTS: usize = 128;
pub const USUAL_TIME: Duration = Duration::from_millis(1500);

/// Each process's life, in turns by request.
pub fn live(
    processes: &mut [Process],
    (request, batch_size): (&Request, usize),
    time: Duration,
    vitals: &Vitals,
    conditions: Conditions,
) -> Result<Vec<Soak>> {
    let host = conditions.host;
    let end = host.now() + time;
    let goes_on = |served: usize| match conditions.settings.long_life {
        Some(requests) => served < requests,
        None => served < FEWEST_REQUESTS || served < MOST_REQUESTS && host.now() < end,
    };
    // Its shape is new to them.
    processes.iter_mut().try_for_each(|process| process.serve_aside(request, batch_size).map(drop))?;

    let mut lives: Vec<Vec<Moment>> = vec![Vec::new(); processes.len()];
    let mut card = vitals.card_now()?;
    while goes_on(lives[0].len()) {
        for (process, moments) in processes.iter_mut().zip(&mut lives) {
            let record = process.serve_aside(request, batch_size)?;
            let before = std::mem::replace(&mut card, vitals.card_now()?);
            let held = moments.last().and_then(|moment| moment.gpu_bytes);
            moments.push(Moment {
                time_ms: record.value(Metric::Total),
                step_ms: record.value(Metric::Tpot),
                bytes: process.tree.held_bytes(),
                gpu_bytes: vitals::own_bytes(&card, process).or_else(|| with_the_cards_change(held, &before, &card)),
            });
        }
    }
    Ok(lives.iter().map(|moments| Soak::of(moments)).collect())
}

/// Where NVML gives nothing by process, what the card gained in a request is of the one process that ran.
fn with_the_cards_change(held: Option<u64>, before: &Sample, after: &Sample) -> Option<u64> {
    let (before, after) = (before.used_bytes?, after.used_bytes?);
    Some((held.unwrap_or(before) + after).saturating_sub(before))
}
