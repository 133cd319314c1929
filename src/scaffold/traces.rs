//! A first `thresholds.yaml` from production traces.

use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::route::{Graph, learn};
use latency_gate_core::stats::describe::{mean, quantile, sorted};

use super::fill;
use crate::config::{graph_text, scalar};
use crate::error::{Error, Result};
use crate::record::traces::{Call, Operation, Trace, Traces, name_of};
use crate::text::{self, count, milliseconds};

const MOST_SCENARIOS: usize = 50;
/// Prompts are drawn evenly from a scenario's lengths, so each stands for as many calls.
const LENGTHS: usize = 4;
/// For calls that do not give their tokens.
const USUAL_TOKENS: [usize; 2] = [256, 64];

/// Its text, and what is to be said about it.
pub fn config(traces: &Traces) -> Result<(String, Vec<String>)> {
    let (whole, failed): (Vec<&Trace>, Vec<_>) = traces.all.iter().partition(|trace| trace.error.is_none());
    let calls = Vec::from_iter(whole.iter().flat_map(|trace| &trace.calls).filter(|call| call.record.succeeded()));
    let mut models = BTreeMap::<&str, BTreeSet<_>>::new();
    for call in &calls {
        models.entry(&call.name).or_default().insert(&call.model);
    }
    let scenario_of = |call: &Call| {
        if models.get(&*call.name).is_some_and(|all| all.len() > 1) {
            call.name_with_model()
        } else {
            call.name.clone()
        }
    };
    // The time of an attempt that failed becomes a delay.
    let answered = |trace: &Trace| Vec::from_iter(trace.spans(scenario_of).into_iter().filter(|call| !call.failed()));
    let scenarios = grouped(calls.iter().copied(), |call| scenario_of(call));
    if scenarios.is_empty() {
        return Err(
            Error::input("every trace with a model call failed").next("export traces of requests that were answered")
        );
    } else if scenarios.len() > MOST_SCENARIOS {
        return Err(Error::input(format!(
            "the traces have {} kinds of model call, and at most {MOST_SCENARIOS} can be measured",
            scenarios.len()
        ))
        .next("export the traces of one route, or keep ids and users' text out of the spans' names"));
    }

    let mut remarks = Vec::new();
    if !failed.is_empty() {
        remarks.push(format!("Left out: {} that failed.", count(failed.len(), "trace")));
    }
    let (mut routes, mut graphs) = (String::new(), Vec::new());
    let of_routes = whole.iter().copied().filter(|trace| !trace.is_one_call && !answered(trace).is_empty());
    for (name, own) in grouped(of_routes, |trace| trace.name.clone()) {
        let spans = Vec::from_iter(own.iter().map(|trace| answered(trace)));
        let runs =
            Vec::from_iter(own.iter().zip(&spans).map(|(trace, calls)| learn::Run { calls, total_ms: trace.total_ms }));
        let graph = learn::graph(&runs, &|call| call.kind.clone());
        if !graph.is_sound() {
            remarks.push(format!(
                "Left out: the route `{name}`, whose graph would have over {} steps.",
                Graph::MOST_NODES
            ));
            continue;
        }
        let name = if scenarios.contains_key(&name) { format!("{name}-route") } else { name };
        let seen = as_seen(count(own.len(), "trace"), own.iter().map(|trace| trace.total_ms));
        let checks = "    checks:\n      total.p50: { tolerance: 10% }\n      total.p95: { tolerance: 20% }";
        routes += &format!("  {}:  # {seen}\n{}\n{checks}\n", scalar(&name), graph_text(&graph, 4));
        graphs.push(graph);
    }

    let targets = grouped(scenarios.values().map(|calls| calls[0]), |call| target_of(call));
    let target = |(name, calls): (&String, &Vec<&Call>)| {
        let api = if calls[0].operation == Operation::Embedding { "openai-embeddings" } else { "openai-chat" };
        let model = scalar(calls[0].model.as_deref().unwrap_or("default"));
        format!(
            "  {}: {{ endpoint: {{ url: \"http://127.0.0.1:8080/v1\", api: {api}, model: {model} }} }}",
            scalar(name)
        )
    };
    let uncounted = scenarios.iter().filter(|(_, calls)| calls.iter().all(|call| call.record.input_tokens.is_none()));
    if let names @ [_, ..] = &Vec::from_iter(uncounted.map(|(name, _)| name.as_str()))[..] {
        remarks.push(format!(
            "The traces give no tokens for {}, so correct their lengths.",
            text::quoted(names.iter().copied())
        ));
    }
    remarks.push("First correct the `url` of each target.".into());
    let heading = "\n# What a user waits for. A `delay` is time outside model calls. Traces do not show timeouts or hedges.\nroutes:\n";
    let values = [
        ("TRACES", count(whole.len(), "trace")),
        ("ROUTES", if routes.is_empty() { routes } else { format!("{heading}{routes}") }),
        ("SCENARIOS", Vec::from_iter(scenarios.iter().map(|(name, calls)| scenario(name, calls, &graphs))).join("\n")),
        ("TARGETS", Vec::from_iter(targets.iter().map(target)).join("\n")),
    ];
    Ok((
        fill(
            include_str!("../../templates/traces.yaml"),
            &values.each_ref().map(|(name, text)| (*name, text.as_str())),
        ),
        remarks,
    ))
}

fn grouped<T>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> String) -> BTreeMap<String, Vec<T>> {
    let mut groups = BTreeMap::<_, Vec<T>>::new();
    items.for_each(|item| groups.entry(key(&item)).or_default().push(item));
    groups
}

fn target_of(call: &Call) -> String {
    let purpose = if call.operation == Operation::Embedding { "-embeddings" } else { "" };
    name_of(call.model.as_deref().unwrap_or("model"), true) + purpose
}

fn as_seen(how_many: String, totals_ms: impl Iterator<Item = f64>) -> String {
    let totals_ms = Vec::from_iter(totals_ms);
    let [usual, slow] = [0.5, 0.95].map(|share| milliseconds(quantile(&totals_ms, share)));
    format!("{how_many}, with a total.p50 of {usual} and a total.p95 of {slow}")
}

fn scenario(name: &str, calls: &[&Call], graphs: &[Graph]) -> String {
    let tokens = |count: fn(&Call) -> Option<usize>| {
        sorted(&Vec::from_iter(calls.iter().filter_map(|call| Some(count(call)? as f64))))
    };
    let (inputs, outputs) = (tokens(|call| call.record.input_tokens), tokens(|call| call.record.output_tokens));
    let lengths = match (inputs.first(), inputs.last()) {
        (Some(least), Some(most)) if *most > 1.25 * least => {
            let part =
                |part: usize| &inputs[part * inputs.len() / LENGTHS..((part + 1) * inputs.len()).div_ceil(LENGTHS)];
            Vec::from_iter((0..LENGTHS).map(|number| mean(part(number)).round().to_string())).join(", ")
        }
        (Some(_), _) => mean(&inputs).round().to_string(),
        _ => USUAL_TOKENS[0].to_string(),
    };
    let usual = if outputs.is_empty() { USUAL_TOKENS[1] } else { quantile(&outputs, 0.5).round() as usize };
    let output_tokens = graphs.iter().filter_map(|graph| graph.longest_output(name)).max().unwrap_or(usual);
    let checks = match calls[0].operation {
        Operation::Embedding => "    checks:\n      total.p50: { tolerance: 15% }".into(),
        Operation::Generation => {
            let of_decoding = if output_tokens > 1 { "\n      tpot.p50: { tolerance: 10% }" } else { "" };
            format!(
                "    output_tokens: {output_tokens}\n    checks:\n      ttft.p50: {{ tolerance: 15% }}{of_decoding}"
            )
        }
    };
    let totals_ms = calls.iter().map(|call| call.record.total_ms.unwrap_or(0.0));
    let (seen, target) = (as_seen(count(calls.len(), "call"), totals_ms), scalar(&target_of(calls[0])));
    format!("  {}:  # {seen}\n    target: {target}\n    prompts: {{ tokens: [{lengths}] }}\n{checks}", scalar(name))
}
