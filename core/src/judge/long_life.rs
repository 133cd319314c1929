//! What shows only after many requests to one process: stalls, failures, ageing and leaks.

use super::{Finding, Trial};
use crate::metric::Metric;
use crate::observations::Subject;
use crate::record::usage::LongLife;

/// A busy machine can spoil a life, and hardly this many on one side alone.
const LIVES_TO_CONFIRM: usize = 3;
/// Stalls that add less to the requests' time are not worth a word.
const NOTABLE_STALLS: f64 = 0.1;
const NOTABLE_AGEING: f64 = 0.3;
const LEAST_AGEING_MS: f64 = 1.0;
/// Over a whole life. An allocator or a garbage collector takes as much before it settles.
const LEAST_LEAK_BYTES: f64 = 4e6;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Symptom {
    Stalls { count: usize, of: usize, stall_ms: f64, usual_ms: f64 },
    Failures { count: usize, of: usize },
    Ageing { added_ms: f64, usual_ms: f64, of: usize },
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
pub fn symptoms(trial: &Trial, scenario: &str) -> Vec<(Symptom, Standing)> {
    let lives = trial.candidate.long_lives(scenario);
    let earlier = trial.baseline_side().map(|side| side.long_lives(scenario)).unwrap_or_default();
    let standing = match lives.len() {
        _ if earlier.is_empty() => Standing::Uncompared,
        LIVES_TO_CONFIRM.. => Standing::Confirmed,
        2 => Standing::Repeated,
        _ => Standing::Suspected,
    };
    let tests: [fn(LongLife, LongLife) -> Option<Symptom>; 5] = [
        stalls,
        failures,
        ageing,
        |life, before| leak(life, before, Metric::Memory),
        |life, before| leak(life, before, Metric::GpuMemory),
    ];
    let in_every_life = |test: fn(LongLife, LongLife) -> Option<Symptom>| {
        let beside = earlier.iter().copied().cycle().chain(std::iter::repeat(LongLife::default()));
        let found: Option<Vec<Symptom>> = lives.iter().zip(beside).map(|(&life, before)| test(life, before)).collect();
        Some((found?.pop()?, standing))
    };
    tests.into_iter().filter_map(in_every_life).collect()
}

/// A leak has no bound, so it fails the check of its memory. Otherwise a symptom keeps a check from passing.
pub fn findings(trial: &Trial, subject: Subject, metric: Metric) -> Vec<Finding> {
    let scenarios = trial.candidate.scenarios_in(subject);
    let finding = |(symptom, standing): (Symptom, Standing)| {
        let is_its_leak = matches!(symptom, Symptom::Leak { metric: leaking, .. } if leaking == metric);
        match standing {
            Standing::Confirmed if is_its_leak => Some(Finding::Leaks(symptom)),
            Standing::Uncompared if !is_its_leak => None,
            _ if metric.is_of_process() && !is_its_leak => None,
            _ => Some(Finding::InLongLife { symptom, standing }),
        }
    };
    scenarios.into_iter().flat_map(|scenario| symptoms(trial, scenario)).filter_map(finding).collect()
}

fn a_request(total: f64, life: LongLife) -> f64 {
    total / life.requests.max(1) as f64
}

fn stalls(life: LongLife, before: LongLife) -> Option<Symptom> {
    let added_ms = a_request(life.stalled_ms, life) - 2.0 * a_request(before.stalled_ms, before);
    let LongLife { stalls: count, requests: of, usual_ms, .. } = life;
    let stall_ms = usual_ms + life.stalled_ms / count.max(1) as f64;
    (added_ms > NOTABLE_STALLS * usual_ms).then_some(Symptom::Stalls { count, of, stall_ms, usual_ms })
}

fn failures(life: LongLife, before: LongLife) -> Option<Symptom> {
    (life.failures > 0 && before.failures == 0).then_some(Symptom::Failures { count: life.failures, of: life.requests })
}

fn ageing(life: LongLife, before: LongLife) -> Option<Symptom> {
    let LongLife { usual_ms, requests: of, .. } = life;
    let added_ms = life.ageing_ms - before.ageing_ms.max(0.0);
    (added_ms > LEAST_AGEING_MS.max(NOTABLE_AGEING * usual_ms)).then_some(Symptom::Ageing { added_ms, usual_ms, of })
}

fn leak(life: LongLife, before: LongLife, metric: Metric) -> Option<Symptom> {
    let (bytes_a_request, of) = (life.growth(metric), life.requests);
    let is_new = bytes_a_request > 2.0 * before.growth(metric);
    (is_new && bytes_a_request * of as f64 >= LEAST_LEAK_BYTES).then_some(Symptom::Leak { metric, bytes_a_request, of })
}
