//! What shows only after many requests to one process: stalls, failures, ageing and leaks.

use super::{Comparison, Finding};
use crate::metric::{Check, Metric, Unit};
use crate::observations::{Observations, Subject};
use crate::record::soak::{Moment, Soak, Times, rise_bytes};
use crate::record::usage::Usage;
use crate::stats::looks::STARTS_TO_FAIL;
use crate::stats::share::is_surely_more;
use crate::stats::variance::OF_MEMORY;
use crate::stats::{GROSS_FACTOR, Risk};

/// Memory is nearly exact, so a leak needs fewer soaks than what rests on timings.
const SOAKS_TO_CONFIRM_A_LEAK: usize = 3;
/// Stalls that add less to the requests' time are not worth a word.
const NOTABLE_STALLS: f64 = 0.1;
const NOTABLE_AGEING: f64 = 0.3;
const LEAST_AGEING_MS: f64 = 1.0;
/// Memory that climbs too slowly to pass its limit within this many requests has levelled off.
pub const MOST_REQUESTS: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Symptom {
    Stalls { metric: Metric, count: usize, of: usize, stall_ms: f64, usual_ms: f64 },
    Failures { count: usize, of: usize },
    Ageing { metric: Metric, added_ms: f64, usual_ms: f64, of: usize },
    Leak { metric: Metric, bytes_a_request: f64, of: usize },
}

/// A process before its soak, and the soak so far.
pub type Course<'a> = (&'a Usage, &'a [Moment]);

/// Whether a soak must go on, since the candidate's memory still climbs towards the check's limit.
pub fn still_climbs(check: &Check, (usage, moments): Course, baseline: Option<Course>) -> bool {
    let metric = check.name.metric;
    let Some(headroom) = headroom(check, usage, baseline.map(|(usage, _)| usage)) else { return false };
    let added_by = |requests: usize| {
        let rise = |moments: &[Moment]| rise_bytes(&moments[..requests], metric).unwrap_or(0) as f64;
        rise(moments) - baseline.map_or(0.0, |(_, moments)| rise(moments))
    };
    let quarter = (moments.len() / 4).max(1);
    let [earlier, middle, now] = [2, 1, 0].map(|back| added_by(moments.len().saturating_sub(back * quarter)));
    let pace = f64::min(middle - earlier, now - middle) / quarter as f64;
    // Well past the limit, since stored numbers may put it a little further.
    now <= GROSS_FACTOR * headroom && pace > 0.0 && now + pace * (MOST_REQUESTS - moments.len()) as f64 > headroom
}

/// How much more than the baseline's the candidate's memory may rise. `None` unless the check is of memory.
fn headroom(check: &Check, candidate: &Usage, baseline: Option<&Usage>) -> Option<f64> {
    let metric = check.name.metric;
    let now = candidate.value(metric).filter(|_| metric.unit() == Unit::Bytes)?;
    let before = baseline.and_then(|usage| usage.value(metric)).unwrap_or(now);
    // What is over its tolerance before the soak has failed, or was accepted.
    let of_tolerance = |tolerance: f64| match before * (1.0 + tolerance) - now {
        ..0.0 => before * tolerance,
        left => left,
    };
    let limits = check.tolerance.map(of_tolerance).into_iter().chain(check.budget.map(|budget| budget - now));
    Some(limits.reduce(f64::min)?.max(OF_MEMORY * now))
}

/// One clean soak clears a symptom, and enough in a row confirm it.
pub fn findings(comparison: &Comparison, subject: Subject, check: &Check, risk: Risk) -> Vec<Finding> {
    let metric = check.name.metric;
    let mut findings = Vec::new();
    for scenario in comparison.candidate.scenarios_in(subject) {
        let soaks = Soaks::of(comparison, scenario);
        findings.extend(soaks.of_failures(risk));
        if metric.unit() == Unit::Bytes {
            findings.extend(soaks.of_leak(check));
        }
        if metric.is_of_process() || soaks.baseline.is_empty() {
            continue;
        }
        // A stall must also be worth the tolerance in a request of the scenario's own size.
        let least_ms = |stalling: Metric| {
            let whole = if metric == Metric::Ttft && stalling == Metric::Total { metric } else { stalling };
            check.tolerance.unwrap_or(0.0) * comparison.candidate.median_of(scenario, whole).unwrap_or(0.0)
        };
        for symptom in soaks.of_timings(least_ms) {
            let finding = Finding::InSoak(symptom);
            // Stored soaks met another day's machine.
            findings.push(match soaks.are_paired {
                true => finding.confirmed_if(comparison.looks.confirms(soaks.candidate.len())),
                false => finding,
            });
        }
    }
    findings
}

/// What every one of the candidate's soaks has shown beyond the baseline's, whatever is checked.
pub fn symptoms(comparison: &Comparison, scenario: &str) -> Vec<Symptom> {
    let soaks = Soaks::of(comparison, scenario);
    let climbing = |metric: Metric| {
        soaks.in_every_one(|(usage, soak), before| {
            let bytes_a_request = soak.growth(metric) - before.map_or(0.0, |(_, soak)| soak.growth(metric));
            // In a container, NVML gives no memory by process.
            let size = usage.value(metric).or(usage.value(Metric::Memory));
            let would_double = bytes_a_request * MOST_REQUESTS as f64 > size?;
            would_double.then_some(Symptom::Leak { metric, bytes_a_request, of: soak.requests })
        })
    };
    let others = [soaks.in_every_one(failures), climbing(Metric::Memory), climbing(Metric::GpuMemory)];
    soaks.of_timings(|_| 0.0).into_iter().chain(others.into_iter().flatten()).collect()
}

type Soaked<'a> = (&'a Usage, Soak);

struct Soaks<'a> {
    candidate: Vec<Soaked<'a>>,
    baseline: Vec<Soaked<'a>>,
    are_paired: bool,
}

impl<'a> Soaks<'a> {
    fn of(comparison: &Comparison<'a>, scenario: &str) -> Self {
        let of_side = |side: Observations<'a>| -> Vec<Soaked<'a>> {
            side.processes_of(scenario).filter_map(|process| Some((&process.usage, process.usage.soak?))).collect()
        };
        Self {
            candidate: of_side(comparison.candidate),
            baseline: comparison.baseline_side().map(of_side).unwrap_or_default(),
            are_paired: comparison.pair_in_turns().is_some(),
        }
    }

    fn in_every_one(&self, test: impl Fn(Soaked, Option<Soaked>) -> Option<Symptom>) -> Option<Symptom> {
        let beside = self.baseline.iter().copied().map(Some).cycle().chain(std::iter::repeat(None));
        let found = self.candidate.iter().zip(beside).map(|(&now, before)| test(now, before));
        found.collect::<Option<Vec<Symptom>>>()?.pop()
    }

    fn of_timings(&self, least_stall_ms: impl Fn(Metric) -> f64) -> Vec<Symptom> {
        let in_either = |test: &dyn Fn(Soak, Soak, Metric) -> Option<Symptom>| {
            self.in_every_one(|(_, soak), before| {
                let before = before.map(|(_, soak)| soak).unwrap_or_default();
                test(soak, before, Metric::Total).or(test(soak, before, Metric::Tpot))
            })
        };
        let stalling = in_either(&|soak, before, metric| stalls(soak, before, metric, least_stall_ms(metric)));
        stalling.into_iter().chain(in_either(&ageing)).collect()
    }

    fn of_failures(&self, risk: Risk) -> Option<Finding> {
        let counts = |soaks: &[Soaked]| {
            soaks.iter().fold([0, 0], |[failed, of], (_, soak)| [failed + soak.failures, of + soak.requests])
        };
        let finding = Finding::InSoak(self.in_every_one(failures)?);
        let before = (!self.baseline.is_empty()).then(|| counts(&self.baseline));
        let always_fails = self.are_paired && self.candidate.len() >= STARTS_TO_FAIL;
        Some(finding.confirmed_if(always_fails || is_surely_more(counts(&self.candidate), before, risk)))
    }

    fn of_leak(&self, check: &Check) -> Option<Finding> {
        let metric = check.name.metric;
        let leak = |soak: Soak| {
            let bytes_a_request = soak.rise(metric)? / (soak.requests.max(2) - 1) as f64;
            let metric = if metric == Metric::ServingMemory { Metric::Memory } else { metric };
            Some(Symptom::Leak { metric, bytes_a_request, of: soak.requests })
        };
        let past_the_limit = self.in_every_one(|(usage, soak), before| {
            let of_baseline = before.map_or(0.0, |(_, before)| {
                // A stored soak may have been shorter, or have met a garbage collection.
                let at_its_pace = if self.are_paired { 0.0 } else { before.growth(metric) * soak.requests as f64 };
                before.rise(metric).unwrap_or(0.0).max(at_its_pace)
            });
            let headroom = headroom(check, usage, before.map(|(usage, _)| usage))?;
            leak(soak).filter(|_| soak.rise(metric) > Some(of_baseline + headroom))
        });
        let is_comparable = self.baseline.iter().all(|(_, soak)| soak.rise(metric).is_some());
        match past_the_limit {
            Some(symptom) if is_comparable => {
                Some(Finding::InSoak(symptom).confirmed_if(self.candidate.len() >= SOAKS_TO_CONFIRM_A_LEAK))
            }
            Some(symptom) => Some(Finding::InSoak(symptom)),
            None => self.in_every_one(|(_, soak), _| leak(soak).filter(|_| soak.cut_short)).map(Finding::InSoak),
        }
    }
}

fn a_request(total: f64, soak: Soak) -> f64 {
    total / soak.requests.max(1) as f64
}

fn stalls(soak: Soak, before: Soak, metric: Metric, least_ms: f64) -> Option<Symptom> {
    let Times { usual_ms, stalls: count, stalled_ms, .. } = soak.times(metric);
    let added_ms = a_request(stalled_ms, soak) - 2.0 * a_request(before.times(metric).stalled_ms, before);
    let (stall_ms, of) = (usual_ms + stalled_ms / count.max(1) as f64, soak.requests);
    let is_notable = added_ms > least_ms.max(NOTABLE_STALLS * usual_ms);
    is_notable.then_some(Symptom::Stalls { metric, count, of, stall_ms, usual_ms })
}

fn failures((_, soak): Soaked, before: Option<Soaked>) -> Option<Symptom> {
    let is_new = soak.failures > 2 * before.map_or(0, |(_, soak)| soak.failures);
    is_new.then_some(Symptom::Failures { count: soak.failures, of: soak.requests })
}

fn ageing(soak: Soak, before: Soak, metric: Metric) -> Option<Symptom> {
    let Times { usual_ms, ageing_ms, .. } = soak.times(metric);
    let added_ms = ageing_ms - before.times(metric).ageing_ms.max(0.0);
    let is_notable = added_ms > LEAST_AGEING_MS.max(NOTABLE_AGEING * usual_ms);
    is_notable.then_some(Symptom::Ageing { metric, added_ms, usual_ms, of: soak.requests })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::samples::tolerance;

    #[test]
    fn a_step_that_stalls_does_not_hide_behind_a_long_prefill() {
        let soak = |slow_step_ms: f64| {
            let step_ms = |index: usize| if index % 20 == 19 { slow_step_ms } else { 5.0 };
            let moment =
                |step_ms| Moment { time_ms: Some(100.0 + step_ms), step_ms: Some(step_ms), ..Moment::default() };
            Soak::of(&(0..40).map(step_ms).map(moment).collect::<Vec<_>>())
        };
        assert_eq!(stalls(soak(50.0), soak(5.0), Metric::Total, 0.0), None);
        assert_eq!(
            stalls(soak(50.0), soak(5.0), Metric::Tpot, 0.0),
            Some(Symptom::Stalls { metric: Metric::Tpot, count: 2, of: 40, stall_ms: 50.0, usual_ms: 5.0 })
        );
    }

    #[test]
    fn a_soak_goes_on_until_memory_levels_off_or_is_past_its_tolerance() {
        let length = |before: fn(u64) -> u64, after: fn(u64) -> u64| {
            let usage = Usage { memory_bytes: Some(100_000_000), ..Usage::default() };
            let moments = |held: fn(u64) -> u64, count| {
                Vec::from_iter((0..count).map(|index| Moment { bytes: Some(held(index)), ..Moment::default() }))
            };
            let check = tolerance("memory", 0.1);
            let climbs =
                |count| still_climbs(&check, (&usage, &moments(after, count)), Some((&usage, &moments(before, count))));
            (20..).find(|&count| !climbs(count)).unwrap()
        };
        assert_eq!(length(|_| 0, |index| 100_000 * index), 152);
        assert!((160..220).contains(&length(|_| 0, |index| 40_000 * index.min(160))), "a pool");
        assert_eq!(length(|index| 100_000 * index, |index| 100_000 * index), 20, "both leak");
        assert_eq!(length(|_| 0, |index| 500 * index), 20, "too slow to matter");
    }
}
