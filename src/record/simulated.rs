//! The batcher's simulated requests as records.

use latency_gate_core::batching::simulate::{Fate, Simulation};
use latency_gate_core::record::Record;

/// Each one's `ttft_ms` is its request's whole latency.
pub fn records(run: &Simulation, scenario: &str) -> impl Iterator<Item = Record> {
    let rounded = |time: f64| Some((time * 1e6).round() / 1e6);
    run.fates.iter().zip(run.arrivals_ms).enumerate().map(move |(request, (fate, &arrival_ms))| {
        let mut record = match *fate {
            Fate::Rejected(why) => Record::failure("rejected", crate::text::rejection(why)),
            Fate::Served { queue_ms, latency_ms, batch_size } => Record {
                output_tokens: Some(1),
                ttft_ms: rounded(latency_ms),
                queue_ms: rounded(queue_ms),
                batch_size: Some(batch_size),
                ..Record::success()
            },
        };
        (record.scenario, record.request, record.simulated) = (scenario.to_owned(), request, true);
        record.start_ms = rounded(arrival_ms);
        record
    })
}
