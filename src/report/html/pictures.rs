//! Which pictures a report gets.

use std::collections::BTreeSet;

use latency_gate_core::audit::{Audit, Window};
use latency_gate_core::describe::summary::{LengthSummary, Summary};
use latency_gate_core::describe::{Sides, TargetFacts, WorkerFacts};
use latency_gate_core::history::Point;
use latency_gate_core::metric::Metric;

use super::chart::{Chart, Scale, Series};
use super::gauge::Gauge;
use super::{graph, inline};
use crate::report::findings;
use crate::report::model::{Curve, History, Report, ReportedCheck, Shown, Sweep};
use crate::text::{self, change, in_unit, moment, percent};

/// Each check's interval against its limit.
pub fn checks(report: &Report) -> String {
    let rows: String = report.outcome().checks.iter().filter_map(gauge).collect();
    let legend =
        "<p><small>The upright line is the limit, the dotted one is no change, and worse is to the right.</small></p>";
    if rows.is_empty() { rows } else { format!("<div class=\"gauges\">\n{rows}</div>\n{legend}\n") }
}

fn gauge(check: &ReportedCheck) -> Option<String> {
    let gauge = Gauge::of(check)?.fitted();
    let x = |position: f64| format!("{:.1}%", position.clamp(0.0, 1.0) * 100.0);
    let upright = |at: f64, style: &str| format!("<line x1=\"{0}\" x2=\"{0}\" y1=\"-3\" y2=\"27\" {style}/>", x(at));
    let [low, high] = gauge.ends();
    let mut svg = "<line x2=\"100%\" y1=\"12\" y2=\"12\" stroke=\"var(--rule)\"/>".to_owned();
    svg += &upright(0.5, "stroke=\"var(--ink)\" stroke-width=\"2\"");
    svg.extend(gauge.unchanged.map(|at| upright(at, "stroke=\"var(--faint)\" stroke-dasharray=\"2 3\"")));
    svg += &format!(
        "<line x1=\"{}\" x2=\"{}\" y1=\"12\" y2=\"12\" stroke=\"currentColor\" stroke-width=\"6\" opacity=\"0.6\"/>",
        x(low),
        x(high)
    );
    let value = gauge.interval.value.filter(|value| (0.0..=1.0).contains(value));
    svg.extend(value.map(|value| format!("<circle cx=\"{}\" cy=\"12\" r=\"6\" fill=\"currentColor\"/>", x(value))));
    for (is_off, at, sign) in [(low < 0.0, 0.0, "◀"), (high > 1.0, 1.0, "▶")] {
        svg.extend(is_off.then(|| {
            format!("<text x=\"{}\" y=\"17\" text-anchor=\"middle\" fill=\"currentColor\">{sign}</text>", x(at))
        }));
    }
    let Shown { unit, candidate, budget, .. } = check.shown();
    let words = match gauge.unchanged {
        Some(_) => {
            format!("{} against {}", text::estimate(check.shown_change()?, change), percent(check.evidence.tolerance?))
        }
        None => format!("{} against {}", text::estimate(candidate?, in_unit(unit)), in_unit(unit)(budget?)),
    };
    let (name, verdict) = (inline(&findings::name(check)), check.verdict.name());
    Some(format!(
        "<span>{name}</span><svg class=\"{verdict}\" role=\"img\" aria-label=\"{verdict}\">{svg}</svg><span>{words}</span>\n"
    ))
}

pub fn all(report: &Report) -> String {
    let details = &report.outcome().details;
    let section = |title: String, charts: Vec<Chart>| match charts.into_iter().map(Chart::render).collect::<String>() {
        drawn if drawn.is_empty() => drawn,
        drawn => format!("<h2>{}</h2>\n<div class=\"charts\">\n{drawn}</div>\n", inline(&title)),
    };
    let mut page = String::new();
    for (name, sides) in &details.scenarios {
        let mut charts: Vec<Chart> = match report {
            Report::Sweep(report) => report.sweeps.get(name).into_iter().map(against_load).collect(),
            Report::Audit(report) => report.audits.get(name).into_iter().flat_map(trend).collect(),
            _ => Vec::new(),
        };
        charts.extend(
            Metric::times().map(|metric| distribution(sides, metric)).chain([gaps(sides), by_prompt_length(sides)]),
        );
        page += &section(format!("The scenario `{name}`"), charts);
    }
    for (name, facts) in &details.routes {
        page += &format!("<h2>{}</h2>\n{}", inline(&format!("The route `{name}`")), graph::render(facts));
        page.extend(facts.passes.as_ref().map(super::timeline::render));
    }
    let warm_up = |(name, target): (&String, &TargetFacts)| {
        let passes = |facts: &WorkerFacts| (1..).map(f64::from).zip(facts.warm_up.passes_ms.iter().copied()).collect();
        Chart::new(format!("`{name}`: the time of a pass"), "pass", both(&target.sides, passes))
    };
    page + &section("Warm-up".into(), details.targets.iter().map(warm_up).collect())
}

fn both<T>(sides: &Sides<T>, points: impl Fn(&T) -> Vec<(f64, f64)>) -> Vec<Series> {
    let series = |(name, side): (&str, &Option<T>)| Series {
        name: name.into(),
        points: side.as_ref().map(&points).unwrap_or_default(),
    };
    [("baseline", &sides.baseline), ("candidate", &sides.candidate)].map(series).into()
}

/// Each further nine of the percentile gets as much room, so the tail can be read.
fn distribution(sides: &Sides<Summary>, metric: Metric) -> Chart {
    let points = |summary: &Summary| {
        let curve = summary.overall.metrics.get(metric.name()).into_iter().flat_map(|found| &found.curve);
        curve.map(|&(percent, time)| (-(1.0 - percent / 100.0).log10() - 1e-9, time)).collect()
    };
    let x_label = Box::new(|nines: f64| format!("p{}", (1e6 - 1e6 / 10_f64.powf(nines)).round() / 1e4));
    Chart { x_label, ..Chart::new(format!("{} by percentile", metric.name()), "percentile", both(sides, points)) }
}

fn gaps(sides: &Sides<Summary>) -> Chart {
    let points = |summary: &Summary| summary.gaps_by_position.iter().map(|&(token, gap)| (token as f64, gap)).collect();
    let stalls = sides
        .candidate
        .iter()
        .flat_map(|summary| &summary.worst_stalls)
        .map(|stall| (stall.token as f64, stall.gap_ms));
    let marks = Some(Series { name: "the candidate's worst stalls".into(), points: stalls.collect() });
    Chart { marks, ..Chart::new("The median gap before each token".into(), "token", both(sides, points)) }
}

fn by_prompt_length(sides: &Sides<Summary>) -> Chart {
    let point = |part: &LengthSummary| {
        Some((part.length.min.midpoint(part.length.max) as f64, part.pools.metrics.get("ttft")?.mean_ms))
    };
    Chart::new(
        "The mean ttft by prompt length".into(),
        "prompt tokens",
        both(sides, |summary| summary.lengths.iter().filter_map(point).collect()),
    )
}

fn against_load(sweep: &Sweep) -> Chart {
    // Slow rates are counted by the minute, since only whole numbers are labelled.
    let (scale, x_title) = if sweep.steps.iter().all(|step| step.achieved.rate < 3.0) {
        (60.0, "requests a minute")
    } else {
        (1.0, "requests a second")
    };
    let checks: BTreeSet<&String> = sweep.steps.iter().flat_map(|step| step.achieved.times_ms.keys()).collect();
    let series = |check: &String| Series {
        name: check.clone(),
        points: sweep
            .steps
            .iter()
            .filter_map(|step| Some((step.achieved.rate * scale, *step.achieved.times_ms.get(check)?)))
            .collect(),
    };
    let too_high = sweep.steps.iter().filter(|step| step.shortfall.is_some());
    let points = too_high
        .flat_map(|step| step.achieved.times_ms.values().map(move |&time| (step.achieved.rate * scale, time)))
        .collect();
    let series = [Series::default()].into_iter().chain(checks.into_iter().map(series));
    Chart {
        marks: Some(Series { name: "too high a rate".into(), points }),
        ..Chart::new("Latency against load".into(), x_title, series.collect())
    }
}

fn trend(audit: &Audit) -> [Chart; 2] {
    let from = match (audit.windows.first(), audit.window_ms) {
        (Some(first), Some(_)) => format!(" from {}", moment(first.start)),
        _ => String::new(),
    };
    let chart = |name: &str, time: fn(&Window) -> Option<f64>| {
        let points = (1..)
            .map(f64::from)
            .zip(&audit.windows)
            .filter_map(|(number, window)| Some((number, time(window)?)))
            .collect();
        Chart::new(format!("The trend{from}"), "window", vec![Series::default(), Series { name: name.into(), points }])
    };
    [chart("ttft.p95", |window| window.ttft_p95_ms), chart("tpot.p95", |window| window.tpot_p95_ms)]
}

/// A chart for each check that has results.
pub fn history(history: &History) -> String {
    let chart = |curve: &Curve| {
        let known = || (0..).map(f64::from).zip(&curve.points).filter_map(|(x, point)| Some((x, (*point)?)));
        let place = |(x, point): (f64, Point)| Some((x, point.change.value?));
        let steps = known().filter(|(_, point)| point.step.is_some()).filter_map(place).collect();
        let changes = Series { name: "change, with its interval".into(), points: known().filter_map(place).collect() };
        let commits: Vec<String> = history.commits.iter().map(|commit| format!("{:.6}", commit.id)).collect();
        Chart {
            scale: Scale::Changes,
            x_label: Box::new(move |number| commits.get(number as usize).cloned().unwrap_or_default()),
            marks: Some(Series { name: "step".into(), points: steps }),
            intervals: known().filter_map(|(x, point)| Some((x, point.change.low?, point.change.high?))).collect(),
            ..Chart::new(format!("`{}` {}", curve.subject, curve.check), "commit", vec![Series::default(), changes])
        }
    };
    let curves = history.checks.iter().filter(|curve| curve.points.iter().flatten().count() > 1);
    format!("<div class=\"charts\">\n{}</div>\n", curves.map(chart).map(Chart::render).collect::<String>())
}
