//! What shows only after many requests to one process: stalls, failures, ageing and leaks.

use super::{Comparison, Finding};
use crate::metric::Metric;
use crate::observations::Subject;
use crate::record::usage::{Soak, Times};

/// A busy machine can spoil a life, and hardly this many on one side alone.
const LIVES_TO_CONFIRM: usize = 3;
/// Stalls that add less to the requests' time are not worth a word.
const NOTABLE_STALLS: f64 = 0.1;
const NOTABLE_AGEING: f64 = 0.3;
const LEAST_AGEING_MS: f64 = 1.0;
/// A small model's KV cache for one short request.
const LEAST_LEAK_A_REQUEST: f64 = 32e3;
/// Over a whole life, an allocator takes the first before it settles, and the second is a leak at any pace.
const UNCLEAR_GROWTH: (f64, f64) = (1e6, 4e6);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Symptom {
    Stalls { metric: Metric, count: usize, of: usize, stall_ms: f64, usual_ms: f64 },
    Failures { count: usize, of: usize },
    Ageing { metric: Metric, added_ms: f64, usual_ms: f64, of: usize },
    Leak { metric: Metric, bytes_a_request: f64, of: usize },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Standing {
    /// In one life. This and the next may yet be cleared by further lives.
    Suspected,
    Repeated,
    Confirmed,
    /// The baseline has no long life to tell whether it is new.
    Uncompared,
}

/// What every one of the candidate's long lives has shown, well beyond the baseline's.
pub fn symptoms(comparison: &Comparison, scenario: &str) -> Vec<(Symptom, Standing)> {
    let lives = comparison.candidate.long_lives(scenario);
    let earlier = comparison.baseline_side().map(|side| side.long_lives(scenario)).unwrap_or_default();
    let standing = match lives.len() {
        _ if earlier.is_empty() => Standing::Uncompared,
        LIVES_TO_CONFIRM.. => Standing::Confirmed,
        2 => Standing::Repeated,
        _ => Standing::Suspected,
    };
    let tests: [fn(Soak, Soak) -> Option<Symptom>; 5] = [
        |life, before| stalls(life, before, Metric::Total).or(stalls(life, before, Metric::Tpot)),
        failures,
        |life, before| ageing(life, before, Metric::Total).or(ageing(life, before, Metric::Tpot)),
        |life, before| leak(life, before, Metric::Memory),
        |life, before| leak(life, before, Metric::GpuMemory),
    ];
    let in_every_life = |test: fn(Soak, Soak) -> Option<Symptom>| {
        let beside = earlier.iter().copied().cycle().chain(std::iter::repeat(Soak::default()));
        let found: Option<Vec<Symptom>> = lives.iter().zip(beside).map(|(&life, before)| test(life, before)).collect();
        Some((found?.pop()?, standing))
    };
    tests.into_iter().filter_map(in_every_life).collect()
}

/// A leak has no bound, so it fails the check of its memory. Otherwise a symptom keeps a check from passing.
pub fn findings(comparison: &Comparison, subject: Subject, metric: Metric) -> Vec<Finding> {
    let scenarios = comparison.candidate.scenarios_in(subject);
    let limited = if metric == Metric::ServingMemory { Metric::Memory } else { metric };
    let finding = |(symptom, standing): (Symptom, Standing)| {
        let is_its_leak = matches!(symptom, Symptom::Leak { metric: leaking, .. } if leaking == limited);
        match standing {
            Standing::Confirmed if is_its_leak => Some(Finding::Leaks(symptom)),
            Standing::Uncompared if !is_its_leak => None,
            _ if metric.is_of_process() && !is_its_leak => None,
            _ => Some(Finding::InLongLife { symptom, standing }),
        }
    };
    scenarios.into_iter().flat_map(|scenario| symptoms(comparison, scenario)).filter_map(finding).collect()
}

fn a_request(total: f64, life: Soak) -> f64 {
    total / life.requests.max(1) as f64
}

fn stalls(life: Soak, before: Soak, metric: Metric) -> Option<Symptom> {
    let Times { usual_ms, stalls: count, stalled_ms, .. } = life.times(metric);
    let added_ms = a_request(stalled_ms, life) - 2.0 * a_request(before.times(metric).stalled_ms, before);
    let (stall_ms, of) = (usual_ms + stalled_ms / count.max(1) as f64, life.requests);
    (added_ms > NOTABLE_STALLS * usual_ms).then_some(Symptom::Stalls { metric, count, of, stall_ms, usual_ms })
}

fn failures(life: Soak, before: Soak) -> Option<Symptom> {
    (life.failures > 0 && before.failures == 0).then_some(Symptom::Failures { count: life.failures, of: life.requests })
}

fn ageing(life: Soak, before: Soak, metric: Metric) -> Option<Symptom> {
    let Times { usual_ms, ageing_ms, .. } = life.times(metric);
    let added_ms = ageing_ms - before.times(metric).ageing_ms.max(0.0);
    let is_notable = added_ms > LEAST_AGEING_MS.max(NOTABLE_AGEING * usual_ms);
    is_notable.then_some(Symptom::Ageing { metric, added_ms, usual_ms, of: life.requests })
}

fn leak(life: Soak, before: Soak, metric: Metric) -> Option<Symptom> {
    let (bytes_a_request, of) = (life.growth(metric), life.requests);
    let is_new = bytes_a_request > 2.0 * before.growth(metric);
    let least_bytes = (LEAST_LEAK_A_REQUEST * of as f64).clamp(UNCLEAR_GROWTH.0, UNCLEAR_GROWTH.1);
    (is_new && bytes_a_request * of as f64 >= least_bytes).then_some(Symptom::Leak { metric, bytes_a_request, of })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::usage::Moment;

    #[test]
    fn a_step_that_stalls_does_not_hide_behind_a_long_prefill() {
        let life = |slow_step_ms: f64| {
            let step_ms = |index: usize| if index % 20 == 19 { slow_step_ms } else { 5.0 };
            let moment =
                |step_ms| Moment { time_ms: Some(100.0 + step_ms), step_ms: Some(step_ms), ..Moment::default() };
            Soak::of(&(0..40).map(step_ms).map(moment).collect::<Vec<_>>())
        };
        assert_eq!(stalls(life(50.0), life(5.0), Metric::Total), None);
        assert_eq!(
            stalls(life(50.0), life(5.0), Metric::Tpot),
            Some(Symptom::Stalls { metric: Metric::Tpot, count: 2, of: 40, stall_ms: 50.0, usual_ms: 5.0 })
        );
    }

    #[test]
    fn a_kv_cache_that_is_kept_is_a_leak_in_the_shortest_life() {
        let is_leak = |requests, memory_growth| {
            leak(Soak { requests, memory_growth, ..Soak::default() }, Soak::default(), Metric::Memory).is_some()
        };
        assert!(is_leak(20, 4.0 * 32e3) && is_leak(1000, 5e3));
        assert!(!is_leak(20, 40e3) && !is_leak(128, 20e3));
    }
}
