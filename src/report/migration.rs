//! Two providers side by side.

use std::collections::BTreeMap;

use latency_gate_core::describe::migration::{AtLength, Migration, Provider, Tail};

use super::document::{Block, Item};
use super::model::times_in_a_row;
use crate::text::{self, ABSENT, change, milliseconds, moment, or_absent};

pub fn blocks(migrations: &BTreeMap<String, Migration>) -> Vec<Block> {
    migrations.iter().filter_map(|(scenario, found)| of_scenario(scenario, found)).flatten().collect()
}

fn of_scenario(scenario: &str, found: &Migration) -> Option<Vec<Block>> {
    let (old, new) = found.sides.baseline.as_ref().zip(found.sides.candidate.as_ref())?;
    let mut rows = Vec::new();
    for (metric, figures) in
        ["ttft", "tpot", "total"].into_iter().filter_map(|name| Some((name, found.medians.get(name)?)))
    {
        let [before, after] =
            times_in_a_row(*figures).map(|time| text::estimate(time.unwrap_or_default(), milliseconds));
        rows.push(vec![
            format!("{metric}.p50"),
            before,
            after,
            text::estimate(figures.change.unwrap_or_default(), change),
        ]);
    }
    let mut both = |title: &str, cell: &dyn Fn(&Provider) -> String| {
        rows.push(vec![title.into(), cell(old), cell(new), String::new()])
    };
    let tail = |tail: Option<Tail>, thin: bool| {
        let rough = if thin { "~" } else { "" };
        tail.map_or(ABSENT.into(), |tail| {
            format!("{rough}{:.2}, {rough}{}", tail.p99_over_p50, milliseconds(tail.timeout_ms))
        })
    };
    both("ttft: p99/p50, timeout", &|side| tail(side.ttft, side.thin));
    both("total: p99/p50, timeout", &|side| tail(side.total, side.thin));
    both("tokens an answer", &|side| format!("{:.1}", side.mean_output_tokens));
    both("characters a second", &|side| or_absent(side.characters_per_second, |rate| format!("{rate:.0}")));
    both("served by", &|side| {
        if side.models.is_empty() {
            ABSENT.into()
        } else {
            text::quoted(side.models.iter().take(3).map(String::as_str))
        }
    });
    rows.extend(found.at_lengths.iter().map(|at| at_length(at, found.measured_tokens)));

    let window =
        found.window_ms.map(|[from, to]| format!(", from {} to {}", moment(from), moment(to))).unwrap_or_default();
    let thin = if old.thin || new.thin { " ~ marks one from under 299 requests, which is likely too low." } else { "" };
    let remarks = [
        winner(found, old, new),
        Some(format!("A timeout is 1.5 times the p99.{thin}")),
        Some(format!(
            "This shows {} requests a side, {}{window}. Under another load or at another hour, it may not hold.",
            new.requests, found.load
        )),
    ];
    Some(vec![
        Block::Paragraph(format!("`{scenario}`, from `{}` to `{}`:", old.target, new.target)),
        Block::table(&["figure", ">from", ">to", ">change"], rows),
        Block::List(remarks.into_iter().flatten().map(Item::plain).collect()),
    ])
}

fn at_length(at: &AtLength, measured_tokens: usize) -> Vec<String> {
    let of_traffic = if at.kind == "asked" { String::new() } else { format!(", the traffic's {}", at.kind) };
    let beyond = if at.output_tokens > measured_tokens { " (extrapolated)" } else { "" };
    let title = format!("total at {} tokens{of_traffic}{beyond}", at.output_tokens);
    vec![
        title,
        milliseconds(at.baseline_ms),
        milliseconds(at.candidate_ms),
        change(at.candidate_ms / at.baseline_ms - 1.0),
    ]
}

fn winner(found: &Migration, old: &Provider, new: &Provider) -> Option<String> {
    let ttft = found.medians.get("ttft")?;
    let starts_sooner = ttft.candidate_ms?.value? < ttft.baseline_ms?.value?;
    let [short, long] = if starts_sooner { [&new.target, &old.target] } else { [&old.target, &new.target] };
    let differs = |metric: &str| {
        found
            .medians
            .get(metric)
            .and_then(|figures| figures.change)
            .is_some_and(|change| change.is_over(0.0) || change.is_under(-1e-6))
    };
    let at = found.at_lengths.first()?;
    Some(match (found.crossover_tokens, differs("ttft"), differs("tpot")) {
        (_, false, false) => "Neither is shown to be faster, at any length.".into(),
        (Some(tokens), true, true) => {
            format!("`{short}` is faster under about {tokens:.0} output tokens, and `{long}` over that.")
        }
        (Some(tokens), ..) => format!(
            "`{short}` looks faster under about {tokens:.0} output tokens and `{long}` over that, but that length is within the noise."
        ),
        (None, ..) => format!(
            "`{}` is faster at every length.",
            if at.candidate_ms < at.baseline_ms { &new.target } else { &old.target }
        ),
    })
}
