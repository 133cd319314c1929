//! The `scenarios` section, and the checks that routes have too.

use std::collections::BTreeMap;

use latency_gate_core::metric::{Check, CheckName, Metric, Sla, Statistic, Unit};
use latency_gate_core::plan::{Api, Arrivals, Load};
use latency_gate_core::plan::{MOST_REQUESTS, MOST_TOKENS, Prompts, Requests, Scenario, Target, TargetKind};

use super::yaml::{Fields, Node, Parsed};
use super::{Purpose, load, targets};
use crate::text::suggest;
use crate::units;

const KEYS: [&str; 10] =
    ["target", "prompts", "output_tokens", "batch_size", "requests", "load", "batching", "capacity", "sla", "checks"];

pub fn scenario(name: &Node, node: &Node, targets: &BTreeMap<String, Target>, purpose: Purpose) -> Parsed<Scenario> {
    let fields = node.fields(&KEYS)?;
    let requests = match purpose {
        Purpose::Measure => Some(requests(&fields, targets)?),
        Purpose::JudgeRecords => None,
    };
    let endpoint = requests.as_ref().and_then(|requests| targets.get(&requests.target)?.endpoint());
    let has_sla = fields.get("sla").is_some();
    let objection = |metric: Metric| match (&requests, metric) {
        (_, Metric::Goodput) if !has_sla => Some("it counts the requests that meet an `sla`; add one"),
        (None, _) => None,
        _ if metric.needs_two_tokens() && endpoint.is_some_and(|endpoint| endpoint.api == Api::Kserve) => {
            Some("a `kserve` answer comes in one piece; check `total`")
        }
        (Some(Requests { output_tokens: 1, .. }), _) if metric.needs_two_tokens() => {
            Some("it needs two tokens or more; raise `output_tokens`")
        }
        (Some(Requests { load: None, batching: None, .. }), _) if metric.needs_load() => {
            Some("give the scenario a `load`")
        }
        (Some(Requests { load: Some(load), .. }), Metric::Queue) if endpoint.is_some() && !load.can_queue() => {
            Some("a server's own queue is inside `ttft`; the gate has one only with both a schedule and `concurrency`")
        }
        _ => None,
    };
    let mut checks = checks(&fields, objection)?;
    let sla = fields.optional("sla", |node| sla(node, objection))?;
    checks.extend(sla.iter().map(|(_, check)| *check));
    if (endpoint.is_some() || requests.as_ref().is_some_and(|requests| requests.batching.is_some()))
        && checks.iter().all(Check::is_of_speed)
    {
        checks.push(Check::usual_error_rate());
    }
    Ok(Scenario {
        name: name.string()?,
        requests,
        checks,
        sla: sla.map(|(limits, _)| limits),
        capacity: fields.optional("capacity", |node| node.count(1, MOST_REQUESTS))?,
    })
}

fn requests(fields: &Fields, targets: &BTreeMap<String, Target>) -> Parsed<Requests> {
    let (name, target) = fields.required("target", "NAME")?.read("a target in this file", |name| {
        targets.get_key_value(name).ok_or_else(|| suggest(name, targets.keys().map(String::as_str)))
    })?;
    let load = fields.optional("load", load::load)?;
    let has_no_tokens = target.endpoint().is_some_and(|endpoint| endpoint.api == Api::Kserve);
    let prompts = match (fields.get("prompts"), &load) {
        (None, _) if has_no_tokens => Prompts::Tokens(vec![1]),
        (None, Some(Load { arrivals: Some(Arrivals::Trace { .. }), .. })) => Prompts::FromTrace,
        _ => match fields
            .required("prompts", "{ tokens: [16, 64] }")?
            .fields(&["tokens", "file"])?
            .one_of(&["tokens", "file"])?
        {
            ("tokens", lengths) => Prompts::Tokens(lengths.list(|length| length.count(1, MOST_TOKENS))?),
            (_, file) => Prompts::File(file.text()?.into()),
        },
    };
    let batch_size = fields.optional("batch_size", |node| node.count(1, 65_536))?.unwrap_or(1);
    if let Some(node) = fields.get("batching").or(fields.get("batch_size").filter(|_| batch_size > 1)) {
        match &target.kind {
            TargetKind::Candle(candle) if targets::is_gguf(candle) => {
                return Err(
                    node.problem("Candle's GGUF models cannot decode a batch", "remove this key, or use safetensors")
                );
            }
            TargetKind::Endpoint(_) => {
                return Err(
                    node.problem("a server forms its own batches", "remove this key, and give the scenario a `load`")
                );
            }
            _ => {}
        }
    }
    let requests = Requests {
        target: name.clone(),
        prompts,
        output_tokens: if has_no_tokens { 1 } else { fields.required("output_tokens", "16")?.count(1, MOST_TOKENS)? },
        batch_size,
        count: fields.optional("requests", |node| node.count(1, MOST_REQUESTS))?,
        load,
        batching: fields.optional("batching", |node| node.text().map(Into::into))?,
    };
    match fields.get("prompts").filter(|_| !requests.is_sound()) {
        Some(node) => {
            Err(node.problem("a round would have over 100 million prompt tokens", "use fewer or shorter prompts"))
        }
        None => Ok(requests),
    }
}

/// Says why a metric cannot be checked here, and what to do.
pub trait Objection: Fn(Metric) -> Option<&'static str> {
    fn raise(&self, metric: Metric, key: &Node) -> Parsed<()> {
        let refuse = |fix| Err(key.problem(format!("`{}` cannot be checked here", metric.name()), fix));
        self(metric).map_or(Ok(()), refuse)
    }
}

impl<F: Fn(Metric) -> Option<&'static str>> Objection for F {}

pub fn checks(fields: &Fields, objection: impl Objection) -> Parsed<Vec<Check>> {
    let mut checks = Vec::<Check>::new();
    for (key, node) in fields.named("checks")? {
        let name: CheckName = key.read("a check", units::check_name)?;
        objection.raise(name.metric, key)?;
        if checks.iter().any(|check| check.name == name) {
            return Err(key.problem(format!("`{name}` is given twice"), "put `tolerance` and `budget` in one entry"));
        }
        let unit = name.metric.unit();
        let limits = node.fields(if unit == Unit::Share { &["budget"] } else { &["tolerance", "budget"] })?;
        let tolerance = limits.optional("tolerance", |node| match unit {
            Unit::PerSecond => node.read("a percentage", units::share),
            _ => node.read("a percentage", units::percentage),
        })?;
        let budget = limits.optional("budget", |node| match unit {
            Unit::Milliseconds => node.read("a time", units::milliseconds),
            Unit::Share => node.read("a percentage", units::share),
            Unit::PerSecond => node.read("a rate", units::per_second),
        })?;
        if tolerance.is_none() && budget.is_none() {
            let fix = if unit == Unit::Share {
                "add `{ budget: 1% }`"
            } else {
                "add `{ tolerance: 5% }`, a `budget` or both"
            };
            return Err(key.problem(format!("`{name}` has no limit"), fix));
        }
        checks.push(Check { name, tolerance, budget, line: Some(key.line()) });
    }
    Ok(checks)
}

/// The limits, and the check of the share of requests that break them.
fn sla(node: &Node, objection: impl Objection) -> Parsed<(Sla, Check)> {
    let fields = node.fields(&["ttft", "tpot", "total", "violations"])?;
    let mut limits = Vec::new();
    for metric in [Metric::Ttft, Metric::Tpot, Metric::Total] {
        if let Some(limit) = fields.get(metric.name()) {
            objection.raise(metric, limit)?;
            limits.push((metric, limit.read("a time", units::milliseconds)?));
        }
    }
    if limits.is_empty() {
        return Err(node.problem("the `sla` has no limit", "add `ttft: 500ms`, `tpot: 50ms` or both"));
    }
    let budget = Some(fields.required("violations", "1%")?.read("a percentage", units::share)?);
    Ok((Sla(limits), Check { name: Metric::Sla.at(Statistic::Mean), tolerance: None, budget, line: Some(node.line()) }))
}
