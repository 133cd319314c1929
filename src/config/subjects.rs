//! The `scenarios` and `routes` sections, and their checks.

use std::collections::BTreeMap;

use super::plan::{MOST_REQUESTS, MOST_TOKENS, Prompts, Requests, Route, Scenario, Target, TargetKind};
use super::yaml::{Fields, Node, Parsed, suggest};
use super::{Purpose, targets, units};
use crate::metric::{Check, CheckName, Metric};
use crate::route::Graph;

pub fn scenario(name: &Node, node: &Node, targets: &BTreeMap<String, Target>, purpose: Purpose) -> Parsed<Scenario> {
    let fields = node.fields(&["target", "prompts", "output_tokens", "batch_size", "requests", "checks"])?;
    let requests = match purpose {
        Purpose::Measure => Some(requests(&fields, targets)?),
        Purpose::JudgeRecords => None,
    };
    let one_token = requests.as_ref().is_some_and(|requests| requests.output_tokens < 2);
    let objection = |metric: Metric| {
        (one_token && metric.needs_two_tokens()).then_some("it needs two tokens or more; raise `output_tokens`")
    };
    Ok(Scenario { name: name.string()?, requests, checks: checks(&fields, objection)? })
}

fn requests(fields: &Fields, targets: &BTreeMap<String, Target>) -> Parsed<Requests> {
    let (name, target) = fields.required("target", "NAME")?.read("a target in this file", |name| {
        targets.get_key_value(name).ok_or_else(|| suggest(name, targets.keys().map(String::as_str)))
    })?;
    let prompts = match fields
        .required("prompts", "{ tokens: [16, 64] }")?
        .fields(&["tokens", "file"])?
        .one_of(&["tokens", "file"])?
    {
        ("tokens", lengths) => Prompts::Tokens(lengths.list(|length| length.count(1, MOST_TOKENS))?),
        (_, file) => Prompts::File(file.text()?.into()),
    };
    let batch_size =
        fields.optional("batch_size", |node| {
            let size = node.count(1, 65_536)?;
            match &target.kind {
                TargetKind::Candle(candle) if size > 1 && targets::is_gguf(candle) => Err(node
                    .problem("Candle's GGUF models cannot decode a batch", "remove `batch_size`, or use safetensors")),
                _ => Ok(size),
            }
        })?;
    Ok(Requests {
        target: name.clone(),
        prompts,
        output_tokens: fields.required("output_tokens", "16")?.count(1, MOST_TOKENS)?,
        batch_size: batch_size.unwrap_or(1),
        count: fields.optional("requests", |node| node.count(1, MOST_REQUESTS))?,
    })
}

/// `objection` says why a metric cannot be checked here, and what to do.
fn checks(fields: &Fields, objection: impl Fn(Metric) -> Option<&'static str>) -> Parsed<Vec<Check>> {
    let mut checks = Vec::<Check>::new();
    for (key, node) in fields.named("checks")? {
        let name: CheckName = key.read("a check", str::parse)?;
        if let Some(fix) = objection(name.metric) {
            return Err(key.problem(format!("`{name}` cannot be checked here"), fix));
        }
        if checks.iter().any(|check| check.name == name) {
            return Err(key.problem(format!("`{name}` is given twice"), "put `tolerance` and `budget` in one entry"));
        }
        let limits = node.fields(&["tolerance", "budget"])?;
        let tolerance = limits.optional("tolerance", |node| node.read("a percentage", units::percentage))?;
        let budget_ms = limits.optional("budget", |node| node.read("a time", units::milliseconds))?;
        if tolerance.is_none() && budget_ms.is_none() {
            return Err(
                key.problem(format!("`{name}` has no limit"), "add `{ tolerance: 5% }`, `{ budget: 150ms }` or both")
            );
        }
        checks.push(Check { name, tolerance, budget_ms, line: Some(key.line()) });
    }
    Ok(checks)
}

pub fn route(name: &Node, node: &Node, scenarios: &[Scenario]) -> Parsed<Route> {
    let text = name.string()?;
    if scenarios.iter().any(|scenario| scenario.name == text) {
        return Err(name.problem(format!("`{text}` is already a scenario"), "give the route another name"));
    }
    let fields = node.fields(&["graph", "checks"])?;
    let graph = graph(fields.required("graph", "{ call: SCENARIO }")?, scenarios)?;
    if graph.calls().is_empty() {
        return Err(name.problem(format!("the route `{text}` calls nothing"), "add a `call` to its graph"));
    }
    if graph.expanded_size() > Graph::MOST_NODES {
        let what = format!("the route `{text}` has more than {} steps", Graph::MOST_NODES);
        return Err(name.problem(what, "lower its `times`"));
    }
    let objection = |metric| (metric != Metric::Total).then_some("a route's metric is `total`, as in `total.p95`");
    Ok(Route { name: text, graph, checks: checks(&fields, objection)? })
}

fn graph(node: &Node, scenarios: &[Scenario]) -> Parsed<Graph> {
    let fields = node.fields(&["call", "sequence", "parallel", "repeat", "delay", "output_tokens"])?;
    let (kind, value) = fields.one_of(&["call", "sequence", "parallel", "repeat", "delay"])?;
    let length = fields.get("output_tokens");
    if let Some(length) = length.filter(|_| kind != "call") {
        return Err(length.problem("`output_tokens` belongs to a `call`", "write `{ call: NAME, output_tokens: 8 }`"));
    }
    Ok(match kind {
        "call" => call(value, length, scenarios)?,
        "sequence" => Graph::Sequence(value.list(|part| graph(part, scenarios))?),
        "parallel" => Graph::Parallel(value.list(|part| graph(part, scenarios))?),
        "repeat" => {
            let fields = value.fields(&["times", "each"])?;
            let times = fields.required("times", "3")?.count(1, Graph::MOST_NODES)?;
            Graph::Repeat { times, each: Box::new(graph(fields.required("each", "{ call: SCENARIO }")?, scenarios)?) }
        }
        _ => Graph::DelayMs(value.read("a time", units::milliseconds)?),
    })
}

fn call(name: &Node, length: Option<&Node>, scenarios: &[Scenario]) -> Parsed<Graph> {
    let scenario = name.read("a scenario in this file", |name| {
        let found = scenarios.iter().find(|scenario| scenario.name == name);
        found.ok_or_else(|| suggest(name, scenarios.iter().map(|scenario| scenario.name.as_str())))
    })?;
    let measured = scenario.requests.as_ref().map_or(MOST_TOKENS, |requests| requests.output_tokens);
    let within_measured = |node: &Node| match node.count(1, MOST_TOKENS)? {
        tokens if tokens <= measured => Ok(tokens),
        tokens => Err(node.problem(
            format!("`{}` measures {measured} output tokens, and later ones are slower", scenario.name),
            format!("raise the scenario's `output_tokens` to {tokens}, or lower this"),
        )),
    };
    Ok(Graph::Call { scenario: scenario.name.clone(), output_tokens: length.map(within_measured).transpose()? })
}
