//! What makes up each route's tail, and how far its composition can be trusted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Details, Sides};
use crate::judge::Comparison;
use crate::metric::{Metric, Statistic};
use crate::note::Note;
use crate::observations::{Observations, Subject, Way, load};
use crate::plan::Route;
use crate::record::Record;
use crate::route::{self, Anatomy, Graph};
use crate::stats::Estimate;

const USUAL_PERCENTILE: f64 = 95.0;
/// Composed and executed figures further apart than this are worth a warning.
const AGREEMENT: f64 = 0.05;
/// Of a route's runs.
const OFTEN: f64 = 0.25;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RouteFacts {
    pub graph: Graph,
    /// Where the tail begins: the highest percentile of the total that is checked.
    pub percentile: f64,
    /// With the calls of a round independent of each other. This is what checks judge.
    pub independent_ms: Option<f64>,
    /// With all calls of a run equally far into their tails.
    pub together_ms: Option<f64>,
    pub mean_calls: f64,
    /// That at least one call of a run is past its own p99.
    pub p99_chance: f64,
    /// The share of runs in which a timeout passed, which caps their time and hides what is slow.
    pub fallbacks: Sides<f64>,
    pub shares: Vec<Share>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub executed: Vec<Executed>,
}

/// One part of the critical path of the runs in the tail.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Share {
    /// `call`, `queueing` or `waiting`.
    pub kind: String,
    pub scenario: String,
    /// Such as `2.1`, where the scenario is called at several.
    pub step: String,
    pub tail_ms: f64,
    pub of_tail: f64,
    pub change_ms: Option<f64>,
    /// Given where the tail changed by over 1%.
    pub of_change: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Executed {
    pub check: String,
    pub runs: usize,
    pub composed_ms: Option<f64>,
    pub executed_ms: Estimate,
    /// Of the composed figure against the executed one, as a fraction.
    pub error: Option<f64>,
}

pub fn facts(comparison: &Comparison, route: &Route) -> Option<RouteFacts> {
    let subject = comparison.subject(&route.name);
    let of_totals = route.checks.iter().filter(|check| check.name.metric == Metric::Total);
    let far_percentiles = of_totals.filter_map(|check| match check.name.statistic {
        Statistic::Percentile(percent) if percent > 50.0 => Some(percent),
        _ => None,
    });
    let percentile = far_percentiles.reduce(f64::max).unwrap_or(USUAL_PERCENTILE);
    let anatomy = |side: Observations| side.has(subject).then(|| side.anatomy(subject, percentile / 100.0))?;
    let (before, now) = (comparison.baseline_side().and_then(anatomy), anatomy(comparison.candidate)?);
    let name = Metric::Total.at(Statistic::Percentile(percentile));
    Some(RouteFacts {
        graph: comparison.candidate.graphs.get(&route.name)?.clone(),
        percentile,
        independent_ms: comparison.candidate.route_value(subject, name, route::draw),
        together_ms: comparison.candidate.route_value(subject, name, route::draw_together),
        mean_calls: now.mean_calls,
        p99_chance: now.p99_chance,
        shares: shares(&now, before.as_ref()),
        fallbacks: Sides { baseline: before.map(|before| before.fallbacks), candidate: Some(now.fallbacks) },
        executed: Vec::new(),
    })
}

fn parts(anatomy: &Anatomy) -> Vec<Share> {
    let call = |((scenario, step), tail_ms): &((String, String), f64)| Share {
        kind: "call".into(),
        scenario: scenario.clone(),
        step: step.clone(),
        tail_ms: *tail_ms,
        ..Share::default()
    };
    let others = [("queueing", anatomy.queueing_ms), ("waiting", anatomy.waiting_ms)]
        .into_iter()
        .filter(|(_, time)| *time > 0.0);
    anatomy
        .calls_ms
        .iter()
        .map(call)
        .chain(others.map(|(kind, tail_ms)| Share { kind: kind.into(), tail_ms, ..Share::default() }))
        .collect()
}

fn shares(now: &Anatomy, before: Option<&Anatomy>) -> Vec<Share> {
    let mut shares = parts(now);
    let key = |share: &Share| (share.kind.clone(), share.scenario.clone(), share.step.clone());
    if let Some(before) = before {
        let mut earlier: BTreeMap<_, _> = parts(before).into_iter().map(|share| (key(&share), share)).collect();
        for share in &mut shares {
            share.change_ms = Some(share.tail_ms - earlier.remove(&key(share)).map_or(0.0, |then| then.tail_ms));
        }
        shares.extend(earlier.into_values().map(|gone| Share { tail_ms: 0.0, change_ms: Some(-gone.tail_ms), ..gone }));
    }
    let tail: f64 = shares.iter().map(|share| share.tail_ms).sum();
    let change = Some(shares.iter().filter_map(|share| share.change_ms).sum::<f64>())
        .filter(|change| change.abs() > 0.01 * tail);
    for share in &mut shares {
        share.of_tail = share.tail_ms / tail.max(f64::MIN_POSITIVE);
        share.of_change = share.change_ms.zip(change).map(|(own, all)| own / all);
    }
    shares
}

fn fallback_note((route, facts): (&String, &RouteFacts)) -> Option<Note> {
    let (baseline_share, share) = (facts.fallbacks.baseline, facts.fallbacks.candidate?);
    let has_grown = baseline_share.is_some_and(|before| share > before + OFTEN / 5.0);
    (share > OFTEN || has_grown).then(|| Note::FallsBack { route: route.clone(), share, baseline_share })
}

/// Warnings about timeouts that often pass, and fan-outs that are wider than anything measured.
pub(super) fn notes(comparison: &Comparison, details: &Details) -> Vec<Note> {
    let mut notes: Vec<Note> = details.routes.iter().filter_map(fallback_note).collect();
    for (route, graph) in
        comparison.candidate.graphs.iter().filter(|(name, _)| comparison.candidate.has(comparison.subject(name)))
    {
        for (scenario, width) in graph.widths() {
            let requests = comparison.plan.scenario(scenario).and_then(|found| found.requests.as_ref());
            let at_once = load::peak_concurrency(&comparison.candidate.requests(scenario, Way::Straight)).max(1);
            let measured = at_once * requests.map_or(1, |requests| requests.batch_size);
            if width > measured {
                notes.push(Note::FanOutUnmeasured { route: route.clone(), scenario: scenario.into(), width, measured });
            }
        }
    }
    notes
}

/// Sets real runs beside the composed figures. Each record of `executed` is named for its route.
pub fn add_executed(comparison: &Comparison, executed: &[Record], details: &mut Details) -> Vec<Note> {
    let runs = Observations { records: executed, ..comparison.candidate };
    let at_percentiles = |metric: Metric| [50.0, 95.0].map(|percent| metric.at(Statistic::Percentile(percent)));
    let mut notes = Vec::new();
    for (name, facts) in &mut details.routes {
        for check in [Metric::Total, Metric::Ttft].into_iter().flat_map(at_percentiles) {
            let composed_ms = comparison.candidate.route_value(comparison.subject(name), check, route::draw);
            let executed_ms = runs.absolute(Subject::scenario(name), check, comparison.risk());
            let error = composed_ms.zip(executed_ms.value).map(|(composed, real)| composed / real - 1.0);
            let error = error.filter(|error| error.is_finite());
            if let Some(error) = error.filter(|error| error.abs() > AGREEMENT) {
                notes.push(Note::CompositionDiffers { route: name.clone(), check, error });
            }
            let runs = runs.all_of(name).count();
            facts.executed.push(Executed { check: check.to_string(), runs, composed_ms, executed_ms, error });
        }
    }
    notes
}
