//! Unrecorded passes over every prompt shape, until a worker stops getting faster.

use super::Job;
use crate::error::Result;
use crate::target::worker::Worker;
use crate::verdict::WarmUp;

/// A pass that takes at least this share of the one before shows that one to have been warm.
const SETTLED_SHARE: f64 = 0.9;

/// The time in ms of one request of each shape.
pub fn pass(worker: &mut Worker, jobs: &[Job]) -> Result<f64> {
    let runs = jobs.iter().flat_map(|job| (0..job.workload.shapes).map(|shape| job.workload.run(shape, false)));
    runs.map(|run| worker.run(&run).map(|timings| timings.ttft_ms + timings.gaps_ms.iter().sum::<f64>())).sum()
}

pub fn until_settled(most: usize, mut pass: impl FnMut() -> Result<f64>) -> Result<WarmUp> {
    let mut warm_up = WarmUp::default();
    while !warm_up.settled && warm_up.passes_ms.len() < most {
        let time = pass()?;
        warm_up.settled = warm_up.passes_ms.last().is_some_and(|before| time >= before * SETTLED_SHARE);
        warm_up.passes_ms.push(time);
    }
    Ok(warm_up)
}

/// What later starts repeat: the passes that the first found to be cold, and at least one.
pub fn passes_needed(first: &WarmUp) -> usize {
    first.passes_ms.len().saturating_sub(if first.settled { 2 } else { 0 }).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warm_up_ends_when_passes_stop_getting_faster_or_at_the_cap() {
        for (times, passes, settled, later) in [
            (&[100.0, 99.0][..], 2, true, 1),
            (&[900.0, 300.0, 100.0, 104.0], 4, true, 2),
            (&[900.0, 700.0, 500.0, 300.0, 200.0], 5, false, 5),
        ] {
            let mut times = times.iter();
            let found = until_settled(5, || Ok(*times.next().unwrap())).unwrap();
            assert_eq!((found.passes_ms.len(), found.settled, passes_needed(&found)), (passes, settled, later));
        }
    }
}
