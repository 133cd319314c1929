//! The `scenarios` section.

use std::collections::BTreeMap;

use latency_gate_core::metric::{Check, Metric};
use latency_gate_core::plan::{Api, Arrivals, EndpointTarget, Load};
use latency_gate_core::plan::{
    MOST_REQUESTS, MOST_TOKENS, MOST_TURNS, Prefix, Prompts, Requests, Scenario, Target, TargetKind,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::apply;

use super::checks::{self, Checks, SlaKeys};
use super::endpoint::{self, Json};
use super::load::{LoadKeys, load};
use super::problem::{Parsed, Problem};
use super::sampling::{SamplingKeys, sampling};
use super::values::{Count, mappings, plain};
use super::yaml::{At, List, Named, Section, Shape, Text, at_most_one, given, if_measuring};
use super::{Purpose, targets};
use crate::input::mapping::PROMPT_FIELDS;
use crate::text::suggest;

/// `None` too where records are only judged, whatever was written.
type ToMeasure<T> = Option<T>;

#[apply(
    Option => #[serde(default, deserialize_with = "given")] #[schemars(required)],
    ToMeasure => #[serde(default, deserialize_with = "if_measuring")] #[schemars(required)],
)]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScenarioKeys {
    /// A name under targets
    target: ToMeasure<At<Text>>,
    prompts: ToMeasure<Section<PromptKeys>>,
    /// A system prompt that its requests share
    prefix: ToMeasure<Section<PrefixKeys>>,
    /// Each turn sends the earlier ones, with their answers, and a new message
    conversation: ToMeasure<Section<ConversationKeys>>,
    /// Fields of an endpoint's request, over the target's
    body: ToMeasure<At<Named<At<Json>>>>,
    /// The length of every answer
    #[schemars(with = "Count<1, MOST_TOKENS>")]
    output_tokens: ToMeasure<At<Shape>>,
    /// Copies of the prompt that are decoded together, or the texts of a request to embed or rank
    batch_size: ToMeasure<At<Count<1, 65_536>>>,
    /// How tokens are drawn. Without it, each is the likeliest
    sampling: ToMeasure<Section<SamplingKeys>>,
    /// In each round
    requests: ToMeasure<Count<1, MOST_REQUESTS>>,
    load: ToMeasure<Section<LoadKeys>>,
    /// A Triton config.pbtxt, whose batcher stands before the target
    batching: ToMeasure<At<Text>>,
    /// The most calls of it that a route makes at once
    capacity: Option<Count<1, MOST_REQUESTS>>,
    /// Limits on every request, and the share that may break them
    sla: Option<Section<SlaKeys>>,
    #[serde(default)]
    #[schemars(schema_with = "checks::schema_for_scenarios")]
    checks: Checks,
}

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PromptKeys {
    /// The lengths of synthetic prompts
    tokens: Option<At<List<Count<1, MOST_TOKENS>>>>,
    /// Text, JSON or CSV
    file: Option<At<Text>>,
    /// Where the file has the prompt, as in prompt=question
    columns: Option<At<List<At<Text>>>>,
}

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PrefixKeys {
    /// The length of a synthetic one
    tokens: Option<At<Count<1, MOST_TOKENS>>>,
    /// Its text, which each side takes from its own commit
    file: Option<At<Text>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConversationKeys {
    turns: Count<1, MOST_TURNS>,
}

type Targets = BTreeMap<String, Target>;

pub fn scenario(name: &str, keys: &Section<ScenarioKeys>, targets: &Targets, purpose: Purpose) -> Parsed<Scenario> {
    let requests = match purpose {
        Purpose::Measure => Some(requests(keys, targets)?),
        Purpose::JudgeRecords => None,
    };
    let target = requests.as_ref().and_then(|requests| targets.get(&requests.target));
    let endpoint = target.and_then(Target::endpoint);
    let objection = |metric: Metric| {
        if metric.counts_calls() {
            return Some("it adds up the calls of a route; check it under `routes`");
        }
        if metric == Metric::Goodput && keys.sla.is_none() {
            return Some("it counts the requests that meet an `sla`; add one");
        }
        why_unmeasurable(metric, requests.as_ref()?, endpoint)
    };
    let mut checks = checks::checks(&keys.checks, &objection)?;
    let (sla, violations) = keys.sla.as_ref().map(|keys| checks::sla(keys, &objection)).transpose()?.unzip();
    checks.extend(violations);
    let requests_can_fail = endpoint.is_some() || keys.batching.is_some();
    if requests_can_fail && !checks.iter().any(Check::is_of_failures) {
        checks.push(Check::usual_error_rate());
    }
    if requests.is_some() && objection(Metric::OutputMismatch).is_none() && !checks.iter().any(Check::is_of_answers) {
        checks.push(Check::usual_output_mismatch());
    }
    Ok(Scenario { name: name.to_owned(), requests, checks, sla, capacity: plain(&keys.capacity) })
}

fn why_unmeasurable(metric: Metric, requests: &Requests, endpoint: Option<&EndpointTarget>) -> Option<&'static str> {
    let is_of_answers = metric == Metric::OutputMismatch;
    if metric.needs_two_tokens() && endpoint.is_some_and(|endpoint| !endpoint.streams(&requests.body)) {
        return Some("its answer comes in one piece; check `total`");
    }
    if is_of_answers && endpoint.is_some_and(has_no_tokens) {
        return Some("its answer has no tokens; remove this check");
    }
    let given = requests.body.get("temperature").or_else(|| endpoint?.body.get("temperature"));
    if is_of_answers && (requests.sampling.is_some() || given.is_some_and(|value| value.as_f64() != Some(0.0))) {
        return Some("only greedy answers can be compared; check it in a scenario that does not sample");
    }
    if (metric.is_of_process() || is_of_answers) && endpoint.is_some_and(EndpointTarget::is_remote) {
        return Some("the gate does not start a remote service; give the endpoint a `start` command");
    }
    if metric.needs_two_tokens() && requests.output_tokens == 1 {
        return Some("it needs two tokens or more; raise `output_tokens`");
    }
    if metric.needs_load() && requests.load.is_none() && requests.batching.is_none() {
        return Some("give the scenario a `load`");
    }
    if metric == Metric::Queue && endpoint.is_some() && !requests.load.as_ref().is_some_and(Load::can_queue) {
        return Some(
            "a server's own queue is inside `ttft`; the gate has one only with both a schedule and `concurrency`",
        );
    }
    None
}

fn has_no_tokens(endpoint: &EndpointTarget) -> bool {
    !endpoint.api.generates()
}

fn requests(keys: &Section<ScenarioKeys>, targets: &Targets) -> Parsed<Requests> {
    let name = keys.target.as_ref().ok_or_else(|| keys.lacks("target"))?;
    let target = name.read("a target in this file", |name| {
        targets.get(name).ok_or_else(|| suggest(name, targets.keys().map(String::as_str)))
    })?;
    let has_no_tokens = target.endpoint().is_some_and(has_no_tokens);
    let load = keys.load.as_ref().map(load).transpose()?;
    let prompts = match (&keys.prompts, &load) {
        (Some(keys), _) => prompts(keys)?,
        (None, _) if target.endpoint().is_some_and(|endpoint| endpoint.api == Api::Kserve) => Prompts::Tokens(vec![1]),
        (None, Some(Load { arrivals: Some(Arrivals::Trace { .. }), .. })) => Prompts::FromTrace,
        (None, _) => return Err(keys.lacks("prompts")),
    };
    require_batches(keys, target)?;
    if let (Some(sampling), true) = (&keys.sampling, has_no_tokens) {
        return Err(sampling.problem("this API has no sampling", "put its settings in the endpoint's `body`"));
    }
    if let (Some(conversation), true) = (&keys.conversation, has_no_tokens) {
        return Err(conversation.problem("this API gives no answer to go on from", "remove this key"));
    }
    if let (Some(body), None) = (&keys.body, target.endpoint()) {
        return Err(body.problem("`body` is for an endpoint's requests", "remove this key"));
    }
    let output_tokens = match &keys.output_tokens {
        _ if has_no_tokens => 1,
        Some(length) => length.text()?.count(1, MOST_TOKENS)?,
        None => return Err(keys.lacks("output_tokens")),
    };
    let requests = Requests {
        target: name.to_string(),
        prompts,
        prompt_columns: keys.prompts.as_ref().map_or(Ok(Vec::new()), |keys| mappings(&keys.columns, PROMPT_FIELDS))?,
        output_tokens,
        batch_size: keys.batch_size.as_deref().map_or(1, usize::from),
        count: plain(&keys.requests),
        load,
        batching: keys.batching.as_ref().map(|file| file.to_string().into()),
        sampling: keys.sampling.as_ref().map(sampling).transpose()?.flatten(),
        run: Vec::new(),
        turns: keys.conversation.as_ref().map(|keys| keys.turns.0),
        prefix: keys.prefix.as_ref().map(prefix).transpose()?,
        body: keys.body.as_deref().map(endpoint::body).transpose()?.unwrap_or_default(),
    };
    if let Some(prompts) = &keys.prompts
        && !requests.is_sound()
    {
        return Err(
            prompts.problem("a round would have over 100 million prompt tokens", "use fewer or shorter prompts")
        );
    }
    Ok(requests)
}

fn prompts(keys: &Section<PromptKeys>) -> Parsed<Prompts> {
    at_most_one!(keys: tokens, file);
    if let (Some(columns), None) = (&keys.columns, &keys.file) {
        return Err(columns.problem("`columns` belongs to `file`", "add `file`, or remove this"));
    }
    match (&keys.tokens, &keys.file) {
        (Some(lengths), _) => Ok(Prompts::Tokens(lengths.0.iter().map(usize::from).collect())),
        (_, Some(file)) => Ok(Prompts::File(file.to_string().into())),
        _ => Err(keys.lacks_one_of(&["tokens", "file"])),
    }
}

fn prefix(keys: &Section<PrefixKeys>) -> Parsed<Prefix> {
    at_most_one!(keys: tokens, file);
    match (&keys.tokens, &keys.file) {
        (Some(length), _) => Ok(Prefix::Tokens(length.0)),
        (_, Some(file)) => Ok(Prefix::File(file.to_string().into())),
        _ => Err(keys.lacks_one_of(&["tokens", "file"])),
    }
}

/// Refuses batches for a target that cannot be given any.
fn require_batches(keys: &ScenarioKeys, target: &Target) -> Parsed<()> {
    let at = match (&keys.batching, &keys.batch_size) {
        (Some(batching), _) => batching.at,
        (_, Some(size)) if size.0 > 1 => size.at,
        _ => return Ok(()),
    };
    match &target.kind {
        TargetKind::Candle(candle) if targets::is_gguf(candle) => {
            Err(Problem::new(at, "Candle's GGUF models cannot decode a batch", "remove this key, or use safetensors"))
        }
        TargetKind::Endpoint(endpoint) if !endpoint.api.takes_batches() || keys.batching.is_some() => {
            Err(Problem::new(at, "a server forms its own batches", "remove this key, and give the scenario a `load`"))
        }
        _ => Ok(()),
    }
}
