//! What each route's tail is made of.

use latency_gate_core::describe::Details;
use latency_gate_core::describe::routes::{Executed, RouteFacts, Share};

use super::document::Block;
use crate::config;
use crate::text::{self, change, milliseconds, or_absent, share};

const MOST_SHARES: usize = 12;

pub fn blocks(details: &Details) -> Vec<Block> {
    details.routes.iter().flat_map(|(name, facts)| of_route(name, facts)).collect()
}

fn name(part: &Share) -> String {
    match (part.kind.as_str(), part.step.as_str()) {
        ("call", "") => format!("`{}`", part.scenario),
        ("call", step) => format!("`{}` at step {step}", part.scenario),
        ("queueing", _) => "queueing for capacity".into(),
        _ => "delays and waits".into(),
    }
}

fn of_route(route: &str, facts: &RouteFacts) -> Vec<Block> {
    let [independent, together] = [facts.independent_ms, facts.together_ms].map(|time| or_absent(time, milliseconds));
    let (percentile, calls) = (facts.percentile, (facts.mean_calls * 10.0).round() / 10.0);
    let mut blocks = match facts.passes {
        Some(_) => vec![
            Block::Paragraph(format!(
                "`{route}`: total.p{percentile} is {independent}, and a pass makes {calls} calls. This is the graph that was seen:"
            )),
            Block::Verbatim(config::graph_text(&facts.graph, 0)),
        ],
        None => vec![Block::Paragraph(format!(
            "`{route}`: total.p{percentile} is {independent} with independent calls, as checks take them, and {together} with calls \
             that are slow together, which is not gated. A run makes {calls} calls, and has a {} chance of meeting at least one call's p99.",
            share(facts.p99_chance),
        ))],
    };
    let executed = |run: &Executed| {
        let (composed, real) =
            (or_absent(run.composed_ms, milliseconds), text::estimate(run.executed_ms, milliseconds));
        vec![run.check.clone(), composed, real, run.runs.to_string(), or_absent(run.error, change)]
    };
    let titles = ["check", ">composed", ">executed", ">runs", ">composed is off by"];
    blocks.extend([critical_path(&facts.shares), Block::table(&titles, facts.executed.iter().map(executed))]);
    blocks
}

pub fn critical_path(shares: &[Share]) -> Block {
    let mut parts: Vec<&Share> = shares.iter().collect();
    if parts.len() > MOST_SHARES {
        let weight = |part: &Share| part.of_tail.max(part.of_change.unwrap_or(0.0).abs());
        parts.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    }
    let whole = |fraction: f64| format!("{:.0}%", (fraction * 100.0).round() + 0.0);
    let signed = |time: f64| format!("{}{}", if time < -1e-6 { "-" } else { "+" }, milliseconds(time.abs()));
    let part = |part: &Share| {
        let [moved, of_change] = [part.change_ms.map(signed), part.of_change.map(whole)].map(Option::unwrap_or_default);
        vec![name(part), milliseconds(part.tail_ms), whole(part.of_tail), moved, of_change]
    };
    let titles = ["on the critical path of its tail", ">time", ">share", ">change", ">share of the change"];
    Block::table(&titles, parts.into_iter().take(MOST_SHARES).map(part))
}
