//! Unrecorded passes over every prompt shape, until a target stops getting faster.

use latency_gate_core::describe::WarmUp;
use latency_gate_core::metric::Metric;

use super::Job;
use crate::error::Result;
use crate::target::{Form, Running};
use crate::workload::Workload;

/// A pass that takes at least this share of the one before shows that one to have been warm.
const SETTLED_SHARE: f64 = 0.9;

/// A remote service is warm already, and each request to it may cost money.
const SHAPES_FOR_A_SERVICE: usize = 2;
/// The prefill, and enough steps to have run all of the decoder's code.
const OPENING_TOKENS: usize = 3;

/// A GPU's host moves by nearly this much from one request to the next.
const COLD_FACTOR: f64 = 1.25;

/// How much of each answer a pass asks for.
#[derive(Clone, Copy)]
pub enum Extent {
    Whole,
    Opening,
}

pub fn shapes(form: Form, workload: &Workload) -> usize {
    if form == Form::RemoteService { workload.shapes.min(SHAPES_FOR_A_SERVICE) } else { workload.shapes }
}

/// What one request of each of a job's shapes takes.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub ttft_ms: f64,
    pub total_ms: f64,
    /// The part of that after the answers' opening.
    pub later_ms: f64,
}

/// One request of each shape. Gives each job's cost.
pub fn pass(running: &mut dyn Running, form: Form, jobs: &[Job], extent: Extent) -> Result<Vec<Cost>> {
    let mut costs = Vec::new();
    for job in jobs {
        let (workload, mut cost) = (&job.workload, Cost::default());
        let wanted = (0..shapes(form, workload)).filter(|&shape| job.has_shape_of(shape));
        for request in wanted.filter_map(|shape| workload.requests.get(shape)) {
            let request = match extent {
                Extent::Whole => request.clone(),
                Extent::Opening => request.cut_to(OPENING_TOKENS),
            };
            let record = running.warm(&request, workload.batch_size)?;
            cost.ttft_ms += record.value(Metric::Ttft).unwrap_or(0.0);
            let total_ms = record.value(Metric::Total).unwrap_or(0.0);
            cost.total_ms += total_ms;
            cost.later_ms += total_ms - record.time_to_token(OPENING_TOKENS).unwrap_or(total_ms);
        }
        costs.push(cost);
    }
    Ok(costs)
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

/// Whether all cost of first use lies in an answer's opening, by what the rest of the answers took in each pass.
pub fn only_the_opening_is_cold(first: &WarmUp, later_ms: &[f64]) -> bool {
    let [cold_ms, .., warm_ms] = later_ms else { return false };
    first.settled && *cold_ms <= COLD_FACTOR * warm_ms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_that_is_cold_late_in_its_answers_gets_whole_ones() {
        let settled = WarmUp { passes_ms: vec![900.0, 200.0, 200.0], settled: true };
        assert!(only_the_opening_is_cold(&settled, &[190.0, 170.0, 175.0]));
        assert!(!only_the_opening_is_cold(&settled, &[870.0, 170.0, 175.0]));
    }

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
