//! What the commands without a verdict say: `profile`, `bless`, `execute`, `sample`, `calibrate` and `doctor`.

use std::collections::BTreeSet;

use latency_gate_core::describe::calibration::{Calibration, INJECTED};
use latency_gate_core::describe::{CheckedValue, Details};
use latency_gate_core::judge::Verdict;

use super::document::{Block, Item, Row};
use super::model::{Ability, Calibrated, Diagnosis, Overview, WordedNote, baseline_in_a_row};
use super::{details, explanations, load, routes};
use crate::text::{self, change, count, milliseconds, or_absent, percent};
use crate::workload::sample::Sample;

pub fn of_profile(overview: &Overview) -> Vec<Block> {
    let text = format!("{}{}.", count(overview.details.scenarios.len(), "scenario"), circumstances(&overview.details));
    let mut blocks = vec![Block::Headline { verdict: Verdict::Pass, word: "Profiled", text }];
    blocks.extend(details::measurements(&overview.details));
    blocks.extend([details::usage(&overview.details), load::achieved(&overview.details), values(overview, ">value")]);
    blocks.extend(overview.details.explanations.iter().flat_map(explanations::blocks));
    blocks
        .extend(routes::blocks(&overview.details).into_iter().chain([background(&overview.notes, &overview.details)]));
    blocks
}

pub fn of_execution(Overview { details, notes, .. }: &Overview) -> Vec<Block> {
    let text = format!("{}{}.", count(details.routes.len(), "route"), circumstances(details));
    let headline = Block::Headline { verdict: Verdict::Pass, word: "Executed", text };
    [headline].into_iter().chain(routes::blocks(details)).chain([background(notes, details)]).collect()
}

pub fn of_sample(
    Sample { offered, chosen, sizes: [shortest, middle, longest], redacted, unsearched, left_out, .. }: &Sample,
    path: &str,
) -> Vec<Block> {
    let text = format!(
        "{chosen} of {} into {path}, from {shortest} to {longest} bytes with a median of {middle}.",
        count(*offered, "request")
    );
    let names = |names: &BTreeSet<String>| (!names.is_empty()).then(|| text::quoted(names.iter().map(String::as_str)));
    let remarks = [
        names(unsearched)
            .map(|parts| Item { warning: true, text: format!("No pattern can search its {parts} parts.") }),
        names(left_out)
            .map(|keys| Item::plain(format!("The log's {keys} are no part of a request, and are left out."))),
    ];
    vec![
        Block::Headline { verdict: Verdict::Pass, word: "Sampled", text },
        Block::table(
            &["replaced by", ">times"],
            redacted.iter().map(|(kind, times)| vec![format!("[{kind}]"), times.to_string()]),
        ),
        Block::List(remarks.into_iter().flatten().collect()),
        Block::Paragraph(format!(
            "Next: read it, since patterns miss names and addresses; then set `prompts: {{ file: {path} }}`."
        )),
    ]
}

pub fn of_bless(overview: &Overview, path: &str) -> Vec<Block> {
    vec![
        Block::Headline {
            verdict: Verdict::Pass,
            word: "Blessed",
            text: format!("wrote {path}{}.", circumstances(&overview.details)),
        },
        values(overview, ">new"),
        details::usage(&overview.details),
        background(&overview.notes, &overview.details),
        Block::Folded { title: "Measurements".into(), blocks: details::measurements(&overview.details) },
        Block::Paragraph(format!("Next: commit {path}.")),
    ]
}

fn values(overview: &Overview, title: &str) -> Block {
    let row = |CheckedValue { subject, check, budget_ms, figures }: &CheckedValue| {
        let old = baseline_in_a_row(*figures);
        vec![
            format!("`{subject}`"),
            check.clone(),
            old.map(|time| text::value(Some(time), milliseconds)).unwrap_or_default(),
            text::value(figures.candidate_ms, milliseconds),
            text::interval(figures.candidate_ms.unwrap_or_default(), milliseconds),
            figures.change.map(|found| text::value(Some(found), change)).unwrap_or_default(),
            budget_ms.map(milliseconds).unwrap_or_default(),
        ]
    };
    Block::table(
        &["subject", "check", ">old", title, ">interval", ">change, with drift", ">budget"],
        overview.values.iter().map(row),
    )
}

pub fn of_calibration(Calibrated { checks, notes, details, .. }: &Calibrated) -> Vec<Block> {
    let too_tight: Vec<&Calibration> =
        checks.iter().filter(|check| check.holds_tolerance.is_none_or(|held| held > check.tolerance + 1e-9)).collect();
    let rounds = count(checks.iter().map(|check| check.rounds).max().unwrap_or(0), "round");
    let text = format!(
        "{} of {} can hold their tolerance in {rounds}{}.",
        checks.len() - too_tight.len(),
        count(checks.len(), "check"),
        circumstances(details)
    );

    let row = |check: &Calibration| {
        let caught = check.injected.iter().find(|injected| injected.verdict == Verdict::Regression);
        let cells = vec![
            format!("`{}`", check.subject),
            check.check.clone(),
            percent(check.tolerance),
            or_absent(check.noise, |noise| format!("{:.1}%", noise * 100.0)),
            or_absent(check.detectable, change),
            caught.map_or("none".into(), |injected| change(injected.slowdown)),
            or_absent(check.holds_tolerance, percent),
            format!("{} {}", text::value(check.change, change), check.verdict.name()),
        ];
        Row { cells, verdict: Some(check.verdict) }
    };
    let titles = [
        "subject",
        "check",
        ">tolerance",
        ">noise",
        ">detectable",
        ">injected, caught from",
        ">can hold",
        "unchanged code",
    ];
    let injected: Vec<String> = INJECTED.into_iter().map(percent).collect();
    let legend = format!(
        "Noise is the standard deviation of one round's change. Detectable is the smallest slowdown caught 9 times in 10. \
         Slowdowns of {} were multiplied into one side's timings.",
        injected.join(", ")
    );
    let next =
        "Next: widen the tolerances that are under what can be held, or see what more rounds give with `--rounds`.";
    vec![
        Block::Headline {
            verdict: if too_tight.is_empty() { Verdict::Pass } else { Verdict::Inconclusive },
            word: "Calibrated",
            text,
        },
        Block::table(&titles, checks.iter().map(row)),
        Block::Paragraph(legend),
        background(notes, details),
        Block::Paragraph(if too_tight.is_empty() { "" } else { next }.into()),
    ]
}

pub fn of_diagnosis(Diagnosis { testbed, machine, health, concerns, sampling, gpu_tracing }: &Diagnosis) -> Vec<Block> {
    let (verdict, word, text) = match concerns.len() {
        0 if gpu_tracing.as_ref().is_some_and(|tracing| !tracing.works) => {
            (Verdict::Inconclusive, "Usable", format!("`{testbed}` can be timed, and no GPU can be traced on it."))
        }
        0 => (Verdict::Pass, "Healthy", format!("nothing stands in the way of measuring on `{testbed}`.")),
        number => (
            Verdict::Inconclusive,
            "Usable",
            format!("{} would make `{testbed}` noisier than it need be.", count(number, "thing")),
        ),
    };
    let tracing = gpu_tracing.as_ref().map(|found| ability("Tracing, which the `gpu_` checks of a token need,", found));
    vec![
        Block::Headline { verdict, word, text },
        Block::table(
            &["fact", "value"],
            machine.iter().chain(health).map(|(name, value)| vec![name.clone(), value.clone()]),
        ),
        Block::List(
            [ability("Sampling, which names the function that grew,", sampling)].into_iter().chain(tracing).collect(),
        ),
        Block::List(concerns.iter().map(|concern| Item { warning: true, text: concern.clone() }).collect()),
    ]
}

fn ability(name: &str, Ability { works, detail }: &Ability) -> Item {
    let detail = detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
    Item { warning: !works, text: format!("{name} {}{detail}.", if *works { "can be used" } else { "cannot be used" }) }
}

fn circumstances(details: &Details) -> String {
    let time = details.seconds.map(|time| format!(" ({})", text::seconds(time)));
    details.testbed.iter().map(|testbed| format!(" on `{testbed}`")).chain(time).collect()
}

fn background(notes: &[WordedNote], details: &Details) -> Block {
    Block::List(details::targets(details).into_iter().chain(notes.iter().map(Item::from)).collect())
}
