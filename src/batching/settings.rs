//! What a Triton `config.pbtxt` says about batching, checked as Triton checks it at load.

use std::path::Path;

use latency_gate_core::batching::{LARGEST_BATCH, MOST_INSTANCES, Policy, Settings};

use super::pbtxt::{self, Field, Parsed, Value};
use crate::error::{Error, Result};
use crate::text::suggest;

/// In microseconds: eleven days.
const LONGEST_TIME: i64 = 1_000_000_000_000;

const MODEL_FIELDS: &str = "name platform backend runtime version_policy max_batch_size input output batch_input \
    batch_output optimization dynamic_batching sequence_batching ensemble_scheduling instance_group default_model_filename \
    cc_model_filenames metric_tags parameters model_warmup model_operations model_transaction_policy model_repository_agents \
    response_cache model_metrics";
const BATCHING_FIELDS: &str = "preferred_batch_size max_queue_delay_microseconds preserve_ordering priority_levels \
    default_priority_level default_queue_policy priority_queue_policy";
const POLICY_FIELDS: &str = "timeout_action default_timeout_microseconds allow_timeout_override max_queue_size";
const GROUP_FIELDS: &str = "name kind count rate_limiter gpus secondary_devices profile passive host_policy";

/// With a warning for each thing that Triton may do and the file does not show.
pub fn parse(text: &str, path: &Path) -> Result<(Settings, Vec<String>)> {
    let mut warnings = Vec::new();
    let settings = pbtxt::parse(text).and_then(|fields| model(&fields, &mut warnings));
    let settings = settings.map_err(|problem| {
        Error::input(format!("{}:{}: {}", path.display(), problem.line, problem.what)).next(problem.fix)
    })?;
    Ok((settings, warnings))
}

struct Message<'a>(&'a [Field]);

impl<'a> Message<'a> {
    /// A misspelt field would otherwise be taken for its default.
    fn with_only(known: &str, fields: &'a [Field]) -> Parsed<Self> {
        match fields.iter().find(|field| known.split(' ').all(|name| name != field.name)) {
            Some(field) => {
                Err(field.problem(format!("unknown field `{}`", field.name), suggest(&field.name, known.split(' '))))
            }
            None => Ok(Self(fields)),
        }
    }

    fn all(&self, name: &'static str) -> impl Iterator<Item = &'a Field> + use<'a> {
        self.0.iter().filter(move |field| field.name == name)
    }

    fn one<T>(&self, name: &'static str, read: impl FnOnce(&'a Field) -> Parsed<T>) -> Parsed<Option<T>> {
        match self.all(name).nth(1) {
            Some(second) => Err(second.problem(format!("`{name}` is given twice"), "keep one of them")),
            None => self.all(name).next().map(read).transpose(),
        }
    }
}

fn model(fields: &[Field], warnings: &mut Vec<String>) -> Parsed<Settings> {
    let model = Message::with_only(MODEL_FIELDS, fields)?;
    if fields.is_empty() {
        return Err(pbtxt::Problem {
            line: 1,
            what: "the file says nothing".into(),
            fix: "give it the model's config".into(),
        });
    }
    let as_endpoint = "serve the model, and measure it as an `endpoint` with a `load`";
    if let Some(field) = model.all("sequence_batching").chain(model.all("ensemble_scheduling")).next() {
        return Err(field.problem(format!("the scheduler `{}` is not modelled", field.name), as_endpoint));
    }
    let backend = |names: &[&str]| {
        let is_named = |field: &&Field| matches!(&field.value, Value::Text(text) if names.iter().any(|name| text.starts_with(name)));
        model.all("backend").chain(model.all("platform")).find(is_named)
    };
    if let Some(field) = backend(&["vllm", "tensorrtllm"]) {
        return Err(field.problem(
            "this backend batches token by token, which the dynamic batcher's rule does not predict",
            as_endpoint,
        ));
    }
    let largest = model.one("max_batch_size", |field| field.count(0, LARGEST_BATCH))?.unwrap_or(0);
    let mut settings = Settings { max_batch_size: largest.max(1), ..Settings::default() };
    model.one("dynamic_batching", |field| dynamic_batching(field, largest, &mut settings))?;
    if !settings.dynamic && backend(&["onnxruntime", "tensorrt", "tensorflow"]).is_some() {
        warnings.push("The file has no `dynamic_batching`, but this backend's auto-complete may turn it on.".into());
    }
    let usual_on_cpu = if backend(&["onnxruntime", "tensorflow"]).is_some() { 2 } else { 1 };
    let groups: Vec<&Field> = model.all("instance_group").collect();
    if let Some(first) = groups.first() {
        settings.instances = groups.iter().map(|group| instances(group, usual_on_cpu, warnings)).sum::<Parsed<_>>()?;
        if !(1..=MOST_INSTANCES).contains(&settings.instances) {
            let what = format!("the groups have {} active instances", settings.instances);
            return Err(first.problem(what, format!("give them from 1 to {MOST_INSTANCES}")));
        }
    }
    for input in model.all("input") {
        let input = Message(input.message()?);
        let is_ragged = input.one("allow_ragged_batch", Field::flag)?.unwrap_or(false);
        settings.by_shape |= !is_ragged && input.all("dims").any(|size| size.word() == "-1");
    }
    for entry in model.all("model_warmup") {
        let run = Message::with_only("name batch_size inputs count", entry.message()?)?;
        let size = run.one("batch_size", |field| field.count(1, settings.max_batch_size))?;
        let size = size.ok_or_else(|| entry.problem("a warm-up has no `batch_size`", "add `batch_size: 1`"))?;
        let count = run.one("count", |field| field.count(0, 1_000))?.unwrap_or(0);
        settings.warm_up.extend(std::iter::repeat_n(size, count.max(1)));
    }
    warnings.dedup();
    Ok(settings)
}

fn milliseconds(field: &Field) -> Parsed<f64> {
    field.integer(0, LONGEST_TIME).map(|microseconds| microseconds as f64 / 1e3)
}

fn dynamic_batching(field: &Field, largest: usize, settings: &mut Settings) -> Parsed<()> {
    let block = Message::with_only(BATCHING_FIELDS, field.message()?)?;
    settings.dynamic = true;
    for size in block.all("preferred_batch_size") {
        let too_large =
            |_| size.problem("a preferred size must be from 1 to `max_batch_size`", "change one of the two");
        settings.preferred.push(size.count(1, largest).map_err(too_large)?);
    }
    settings.preferred.sort_unstable();
    settings.preferred.dedup();
    settings.delay_ms = block.one("max_queue_delay_microseconds", milliseconds)?.unwrap_or(0.0);
    settings.preserve_ordering = block.one("preserve_ordering", Field::flag)?.unwrap_or(false);

    let levels = block.one("priority_levels", |field| field.count(0, u32::MAX as usize))?.unwrap_or(0);
    let level = |at: &Field, found: Option<usize>| {
        let fix = format!("give one from 1 to `priority_levels`, which is {levels}");
        found
            .filter(|level| (1..=levels).contains(level))
            .ok_or_else(|| at.problem("a priority level is missing or out of range", fix))
    };
    let any_level = |field: &Field| field.count(0, u32::MAX as usize);
    let stated = block.one("default_priority_level", any_level)?;
    let usual_level =
        (levels > 0).then(|| level(block.all("default_priority_level").next().unwrap_or(field), stated)).transpose()?;
    let (usual, can_be_overridden) = block.one("default_queue_policy", policy)?.unwrap_or_default();
    settings.policy = usual;
    for entry in block.all("priority_queue_policy") {
        let pair = Message::with_only("key value", entry.message()?)?;
        let (own, _) = pair.one("value", policy)?.unwrap_or_default();
        if levels > 0
            && Some(level(pair.all("key").next().unwrap_or(entry), pair.one("key", any_level)?)?) == usual_level
        {
            settings.policy = own;
        }
    }
    settings.forms_ahead =
        levels == 0 && !can_be_overridden && usual.timeout_ms.is_none() && usual.max_queue_size.is_none();
    let reorders = levels > 1 || settings.policy.delays && settings.policy.timeout_ms.is_some();
    match block.all("preserve_ordering").next() {
        Some(field) if settings.preserve_ordering && reorders => {
            Err(field.problem("order cannot be preserved with priorities or `DELAY` timeouts", "remove one of them"))
        }
        _ => Ok(()),
    }
}

/// The policy, and whether requests may override its timeout.
fn policy(field: &Field) -> Parsed<(Policy, bool)> {
    let block = Message::with_only(POLICY_FIELDS, field.message()?)?;
    let policy = Policy {
        max_queue_size: block
            .one("max_queue_size", |field| field.count(0, u32::MAX as usize))?
            .filter(|&size| size > 0),
        timeout_ms: block.one("default_timeout_microseconds", milliseconds)?.filter(|&time| time > 0.0),
        delays: block.one("timeout_action", |field| field.choice(&["REJECT", "DELAY"]))? == Some("DELAY"),
    };
    Ok((policy, block.one("allow_timeout_override", Field::flag)?.unwrap_or(false)))
}

fn instances(field: &Field, usual_on_cpu: usize, warnings: &mut Vec<String>) -> Parsed<usize> {
    let group = Message::with_only(GROUP_FIELDS, field.message()?)?;
    let kind = group.one("kind", |field| field.choice(&["KIND_AUTO", "KIND_GPU", "KIND_CPU", "KIND_MODEL"]))?;
    let uses_gpus = !matches!(kind, Some("KIND_CPU" | "KIND_MODEL"));
    match group.all("gpus").next() {
        Some(gpus) if !uses_gpus => {
            return Err(gpus.problem("`gpus` cannot stand with this `kind`", "remove one of them"));
        }
        None if uses_gpus => {
            warnings.push("A group without `gpus` has its instances on every GPU; one GPU is assumed.".into())
        }
        _ => {}
    }
    let count = group.one("count", |field| field.count(0, MOST_INSTANCES))?.filter(|&count| count > 0);
    let count = count.unwrap_or(if kind == Some("KIND_CPU") { usual_on_cpu } else { 1 });
    let is_passive = group.one("passive", Field::flag)?.unwrap_or(false);
    Ok(if is_passive { 0 } else { count * group.all("gpus").count().max(1) })
}

/// The part of a `config.pbtxt` that tuning sets.
pub fn to_pbtxt(settings: &Settings) -> String {
    let mut lines = vec![format!("max_batch_size: {}", settings.max_batch_size), "dynamic_batching {".into()];
    lines.extend((!settings.preferred.is_empty()).then(|| format!("  preferred_batch_size: {:?}", settings.preferred)));
    lines.push(format!("  max_queue_delay_microseconds: {:.0}", settings.delay_ms * 1e3));
    lines.extend(settings.preserve_ordering.then(|| "  preserve_ordering: true".into()));
    lines.extend((!settings.forms_ahead).then(|| "  # keep your own priorities and queue policies here".into()));
    lines.extend([
        "}".into(),
        format!("instance_group [ {{ count: {} }} ]  # keep your own `kind` and `gpus`", settings.instances),
    ]);
    lines.join("\n")
}
