//! Many short requests to processes that are about to end, for what shows only after many.

use std::time::Duration;

use latency_gate_core::metric::Metric;
use latency_gate_core::record::usage::{LongLife, Moment};

use super::Conditions;
use super::turns::Process;
use super::vitals::Vitals;
use crate::error::Result;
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
) -> Result<Vec<LongLife>> {
    let (host, is_shared) = (conditions.host, processes.len() > 1);
    let end = host.now() + time;
    let goes_on = |served: usize| match conditions.settings.long_life {
        Some(requests) => served < requests,
        None => served < FEWEST_REQUESTS || served < MOST_REQUESTS && host.now() < end,
    };
    let serve = |process: &mut Process| -> Result<Moment> {
        let time_ms = process.running.warm(request, batch_size)?.value(Metric::Total);
        if is_shared {
            process.running.pause();
        }
        Ok(Moment { time_ms, bytes: process.tree.held_bytes(), gpu_bytes: vitals.gpu_bytes_now(process)? })
    };
    // Its shape is new to them.
    processes.iter_mut().try_for_each(|process| serve(process).map(drop))?;

    let mut lives = vec![Vec::new(); processes.len()];
    while goes_on(lives[0].len()) {
        for (process, moments) in processes.iter_mut().zip(&mut lives) {
            moments.push(serve(process)?);
        }
    }
    Ok(lives.iter().map(|moments| LongLife::of(moments)).collect())
}
