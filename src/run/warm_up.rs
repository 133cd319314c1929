//! Unrecorded passes over every prompt shape, until a target stops getting faster.

use latency_gate_core::describe::WarmUp;

use super::Job;
use crate::error::Result;
use crate::target::{Form, Running};

/// A pass that takes at least this share of the one before shows that one to have been warm.
const SETTLED_SHARE: f64 = 0.9;

/// A server has no use for more, and each request to one may cost money.
pub const SHAPES_FOR_AN_ENDPOINT: usize = 2;

/// The time in ms of one request of each shape.
pub fn pass(running: &mut dyn Running, form: Form, jobs: &[Job]) -> Result<f64> {
    let most = if form == Form::Worker { usize::MAX } else { SHAPES_FOR_AN_ENDPOINT };
    let requests = jobs.iter().flat_map(|Job { workload, .. }| {
        workload.requests.iter().take(workload.shapes.min(most)).map(|request| (request, workload.batch_size))
    });
    requests.map(|(request, batch_size)| running.warm(request, batch_size)).sum()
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
