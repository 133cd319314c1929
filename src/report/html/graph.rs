//! A route's graph as nested boxes, with each call's share of the tail.

use latency_gate_core::describe::routes::RouteFacts;
use latency_gate_core::route::Graph;

use super::escaped;
use crate::text::{milliseconds, percent};

pub fn render(facts: &RouteFacts) -> String {
    format!("<div class=\"wide\">{}</div>\n", node(&facts.graph, facts, ""))
}

/// `step` is the node's place in the sequences around it, such as `2.1`.
fn node(graph: &Graph, facts: &RouteFacts, step: &str) -> String {
    let inner = |part: &Graph| node(part, facts, step);
    let at = |number: usize, part: &Graph| node(part, facts, format!("{step}.{number}").trim_start_matches('.'));
    let group = |title: String, parts: String| {
        format!("<div class=\"node\"><div class=\"node group\"><small>{title}</small>{parts}</div></div>")
    };
    // Equal parts side by side share one figure, so they are one box.
    let side_by_side = |parts: &[Graph]| {
        let copies = |run: &[Graph]| {
            if run.len() > 1 { group(format!("{} times", run.len()), inner(&run[0])) } else { inner(&run[0]) }
        };
        parts.chunk_by(|a, b| a == b).map(copies).collect()
    };
    match graph {
        Graph::Call { scenario, output_tokens, .. } => call(scenario, *output_tokens, facts, step),
        Graph::DelayMs(delay) => {
            format!("<div class=\"node\"><div class=\"call\">{}<small>delay</small></div></div>", milliseconds(*delay))
        }
        Graph::Sequence(parts) => {
            let steps: String = (1..).zip(parts).map(|(number, part)| at(number, part)).collect();
            format!("<div class=\"node\"><div class=\"node steps\">{steps}</div></div>")
        }
        Graph::Parallel(parts) => group("in parallel".into(), side_by_side(parts)),
        Graph::Quorum { need, of } => group(format!("the first {need} of {}", of.len()), side_by_side(of)),
        Graph::Repeat { times, each } => group(format!("{times} in a row"), inner(each)),
        Graph::Branch(parts) => {
            let option = |(weight, part): &(f64, Graph)| {
                format!(
                    "<div class=\"node\"><small>{}</small>{}</div>",
                    percent((weight * 1e3).round() / 1e3),
                    inner(part)
                )
            };
            group("one of".into(), parts.iter().map(option).collect())
        }
        Graph::Hedge { after_ms, attempt } => {
            group(format!("hedged after {}", milliseconds(*after_ms)), inner(attempt))
        }
        Graph::Timeout { after_ms, attempt, fallback } => group(
            format!("for up to {}", milliseconds(*after_ms)),
            format!("{}<small>or else</small>{}", at(1, attempt), at(2, fallback)),
        ),
    }
}

fn call(scenario: &str, output_tokens: Option<usize>, facts: &RouteFacts, step: &str) -> String {
    let share =
        facts.shares.iter().find(|share| share.scenario == scenario && ["", step].contains(&share.step.as_str()));
    let mut lines: String = output_tokens.iter().map(|tokens| format!("<small>{tokens} tokens</small>")).collect();
    lines.extend(share.map(|share| {
        format!(
            "<meter value=\"{:.3}\"></meter><small>{:.0}% of the tail</small>",
            share.of_tail,
            share.of_tail * 100.0
        )
    }));
    lines.extend(
        share
            .and_then(|share| share.of_change)
            .map(|part| format!("<small>{:.0}% of the change</small>", (part * 100.0).round() + 0.0)),
    );
    format!("<div class=\"node\"><div class=\"call\"><code>{}</code>{lines}</div></div>", escaped(scenario))
}
