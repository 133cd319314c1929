//! What makes up each route's tail, and how far its composition can be trusted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Details, Sides};
use crate::explain::calls::{CallName, Kinds};
use crate::judge::{Comparison, FALLS_BACK_OFTEN};
use crate::metric::{Check, Metric, Statistic};
use crate::note::Note;
use crate::observations::{Observations, Subject};
use crate::plan::Route;
use crate::record::Record;
use crate::route::{self, Anatomy, Graph, Span, learn, span};
use crate::stats::Estimate;

const USUAL_PERCENTILE: f64 = 95.0;
/// Composed and executed figures further apart than this are worth a warning.
const AGREEMENT: f64 = 0.05;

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
    /// Of a route with an application, each side's pass of median length. `graph` is then the one that was seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passes: Option<Sides<Vec<Span>>>,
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

/// The highest percentile of the total that is checked.
pub(crate) fn tail_percentile(checks: &[Check]) -> f64 {
    let of_totals = checks.iter().filter(|check| check.name.metric == Metric::Total);
    let far_percentiles = of_totals.filter_map(|check| match check.name.statistic {
        Statistic::Percentile(percent) if percent > 50.0 => Some(percent),
        _ => None,
    });
    far_percentiles.reduce(f64::max).unwrap_or(USUAL_PERCENTILE)
}

pub fn facts(comparison: &Comparison, route: &Route) -> Option<RouteFacts> {
    let (subject, percentile) = (comparison.subject(&route.name), tail_percentile(&route.checks));
    let baseline = comparison.pair_with(subject).map(|pair| pair.baseline);
    let before = baseline.map(|side| side.timed_passes(&route.name)).unwrap_or_default();
    let now = comparison.candidate.timed_passes(&route.name);
    let kinds = Kinds::of(&before, &now);
    let anatomy = |side: Observations, passes: &[&[Span]]| match passes {
        [] => side.has(subject).then(|| side.anatomy(subject, percentile / 100.0))?,
        _ => route::passes::anatomy(&runs(passes), percentile / 100.0, &|call| kinds.label(call)),
    };
    let (then, own) = (baseline.and_then(|side| anatomy(side, &before)), anatomy(comparison.candidate, &now)?);
    let name = Metric::Total.at(Statistic::Percentile(percentile));
    let fallbacks = |side: Observations| side.fallbacks(subject).unwrap_or(0.0);
    Some(RouteFacts {
        graph: match now.is_empty() {
            true => comparison.candidate.graphs.get(&route.name)?.clone(),
            false => learn::graph(&runs(&now), &|call| kinds.label(call)),
        },
        percentile,
        independent_ms: comparison.candidate.route_value(subject, name, route::draw),
        together_ms: comparison.candidate.route_value(subject, name, route::draw_together),
        mean_calls: own.mean_calls,
        p99_chance: own.p99_chance,
        shares: shares(&own, then.as_ref()),
        fallbacks: Sides { baseline: baseline.map(fallbacks), candidate: Some(fallbacks(comparison.candidate)) },
        executed: Vec::new(),
        passes: (!now.is_empty()).then(|| Sides { baseline: typical(before, &kinds), candidate: typical(now, &kinds) }),
    })
}

fn runs<'a>(passes: &[&'a [Span]]) -> Vec<learn::Run<'a>> {
    passes.iter().map(|&calls| calls.into()).collect()
}

fn typical(mut passes: Vec<&[Span]>, kinds: &Kinds) -> Option<Vec<Span>> {
    passes.sort_by(|a, b| span::end_ms(a).total_cmp(&span::end_ms(b)));
    let named =
        |call: &Span| Span { name: Some(kinds.label(call)), request_hash: None, words_hash: None, ..call.clone() };
    Some(passes.get(passes.len() / 2)?.iter().map(named).collect())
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

pub(crate) fn shares(now: &Anatomy, before: Option<&Anatomy>) -> Vec<Share> {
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
    (share > FALLS_BACK_OFTEN).then(|| Note::FallsBack { route: route.clone(), share, baseline_share })
}

/// Warnings about timeouts that often pass, fan-outs that were never made, calls that are gone, and passes that show nothing new.
pub(super) fn notes(comparison: &Comparison, details: &Details) -> Vec<Note> {
    let mut notes: Vec<Note> = details.routes.iter().filter_map(fallback_note).collect();
    for route in details.routes.keys() {
        let widths = comparison.sides().flat_map(|side| side.unmeasured_fan_outs(route)).map(Graph::width);
        notes.extend(widths.max().map(|width| Note::FanOutUnmeasured { route: route.clone(), width }));
        let passes = comparison.candidate.passes(route);
        if let Some(pair) = comparison.pair_with(comparison.subject(route)).filter(|_| !passes.is_empty()) {
            let [before, now] = [pair.baseline, pair.candidate].map(|side| side.calls_of_passes(route));
            let kinds = Kinds::of(&before, &now);
            // One that the baseline made now and then may be missing by chance.
            let is_in_all = |call: &String| before.iter().all(|pass| pass.iter().any(|own| kinds.label(own) == *call));
            let gone = kinds.gone().map(CallName::label).filter(is_in_all);
            notes.extend(gone.map(|call| Note::CallGone { route: route.clone(), call }));
        }
        let repeated = passes.iter().filter(|(record, _)| record.repeated).count();
        notes.extend((repeated > 0).then(|| Note::PassesRepeat { route: route.clone(), repeated, of: passes.len() }));
    }
    notes
}

/// Sets real runs beside the composed figures. Their records are named for their route, or are its application's.
pub fn add_executed(comparison: &Comparison, details: &mut Details) -> Vec<Note> {
    let at_percentiles = |metric: Metric| [50.0, 95.0].map(|percent| metric.at(Statistic::Percentile(percent)));
    let mut notes = Vec::new();
    for (name, facts) in &mut details.routes {
        let is_a_run =
            |record: &&Record| [name, &route::application_name(name)].contains(&&record.scenario) && !record.repeated;
        let real = comparison.candidate.records.iter().filter(is_a_run);
        let real = Vec::from_iter(real.map(|record| Record { scenario: name.clone(), ..record.clone() }));
        let runs = Observations { records: &real, ..comparison.candidate };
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
