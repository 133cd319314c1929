//! The `checks` of scenarios and routes, and a scenario's `sla`.

use latency_gate_core::metric::{Check, CheckName, Metric, Sla, Statistic, Unit};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::MapAccess;
use serde_json::Map;
use serde_with::apply;

use super::problem::Parsed;
use super::values::{Amount, Bytes, Milliseconds, Percentage, Rate, Share, plain, single};
use super::yaml::{At, Entries, Entry, Keys, Section, given};
use crate::units;

pub type Checks = Entries<At<Check>>;

single!(Name(CheckName), "a check", units::check_name, { "type": "string" });

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline, bound = "Tolerance: JsonSchema, Budget: JsonSchema")]
#[serde(bound = "Tolerance: Deserialize<'de>, Budget: Deserialize<'de>")]
struct Limits<Tolerance, Budget> {
    /// Against the baseline, such as 5%
    tolerance: Option<Tolerance>,
    /// Absolute, with its unit
    budget: Option<Budget>,
}

type TimeLimits = Limits<Percentage, Milliseconds>;
type MemoryLimits = Limits<Percentage, Bytes>;
type CountLimits = Limits<Percentage, Amount>;
/// A rate cannot fall by more than the whole.
type RateLimits = Limits<Share, Rate>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ShareLimit {
    /// Of all requests, or for output_mismatch of the tokens, such as 1%
    budget: Share,
}

impl Entry for At<Check> {
    fn next<'de, A: MapAccess<'de>>(map: &mut A) -> Result<Option<Self>, A::Error> {
        let Some(key) = map.next_key::<At<Name>>()? else { return Ok(None) };
        let (tolerance, budget) = match key.0.metric.unit() {
            Unit::Milliseconds => {
                let limits: Keys<TimeLimits> = map.next_value()?;
                (plain(&limits.tolerance), plain(&limits.budget))
            }
            Unit::PerSecond => {
                let limits: Keys<RateLimits> = map.next_value()?;
                (plain(&limits.tolerance), plain(&limits.budget))
            }
            Unit::Bytes => {
                let limits: Keys<MemoryLimits> = map.next_value()?;
                (plain(&limits.tolerance), limits.budget.as_ref().map(|bytes| bytes.0 as f64))
            }
            Unit::Count => {
                let limits: Keys<CountLimits> = map.next_value()?;
                (plain(&limits.tolerance), plain(&limits.budget))
            }
            Unit::Share => (None, Some(map.next_value::<Keys<ShareLimit>>()?.budget.0)),
        };
        Ok(Some(At { value: Check { name: key.0, tolerance, budget, line: Some(key.line()) }, at: key.at }))
    }
}

pub fn schema_for_scenarios(generator: &mut SchemaGenerator) -> Schema {
    schema(generator, Metric::nameable().filter(|metric| !metric.counts_calls()))
}

pub fn schema_for_routes(generator: &mut SchemaGenerator) -> Schema {
    schema(generator, Metric::nameable().filter(|metric| metric.definition().of_routes))
}

fn schema(generator: &mut SchemaGenerator, metrics: impl Iterator<Item = Metric>) -> Schema {
    let (times, others): (Vec<Metric>, Vec<Metric>) = metrics.partition(|metric| metric.is_time());
    let times: Vec<&str> = times.into_iter().map(Metric::name).collect();
    let mut names = format!(r"({})\.(mean|tail|p[0-9.]+)", times.join("|"));
    let mut properties = Map::new();
    for metric in others {
        let limits = match metric.unit() {
            Unit::Milliseconds => generator.subschema_for::<TimeLimits>(),
            Unit::PerSecond => generator.subschema_for::<RateLimits>(),
            Unit::Bytes => generator.subschema_for::<MemoryLimits>(),
            Unit::Count => generator.subschema_for::<CountLimits>(),
            Unit::Share => generator.subschema_for::<ShareLimit>(),
        };
        names = format!("{names}|{}", metric.name());
        properties.insert(metric.name().into(), limits.into());
    }
    json_schema!({
        "type": ["object", "null"],
        "propertyNames": { "pattern": format!("^({names})$") },
        "properties": properties,
        "additionalProperties": generator.subschema_for::<TimeLimits>(),
    })
}

/// Says why a metric cannot be checked here, and what to do.
pub type Objection<'a> = &'a dyn Fn(Metric) -> Option<&'static str>;

fn require_checkable<T>(metric: Metric, key: &At<T>, objection: Objection) -> Parsed<()> {
    match objection(metric) {
        Some(fix) => Err(key.problem(format!("`{}` cannot be checked here", metric.name()), fix)),
        None => Ok(()),
    }
}

pub fn checks(written: &Checks, objection: Objection) -> Parsed<Vec<Check>> {
    let mut checks = Vec::<Check>::new();
    for check in &written.0 {
        let name = check.name;
        require_checkable(name.metric, check, objection)?;
        if checks.iter().any(|earlier| earlier.name == name) {
            return Err(check.problem(format!("`{name}` is given twice"), "put `tolerance` and `budget` in one entry"));
        }
        if check.tolerance.is_none() && check.budget.is_none() {
            return Err(check.problem(format!("`{name}` has no limit"), "add `{ tolerance: 5% }`, a `budget` or both"));
        }
        checks.push(check.value);
    }
    Ok(checks)
}

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SlaKeys {
    ttft: Option<At<Milliseconds>>,
    tpot: Option<At<Milliseconds>>,
    total: Option<At<Milliseconds>>,
    /// The share of requests that may break a limit, such as 1%
    violations: Share,
}

/// The limits, and the check of the share of requests that break them.
pub fn sla(keys: &Section<SlaKeys>, objection: Objection) -> Parsed<(Sla, Check)> {
    let mut limits = Vec::new();
    for (metric, limit) in [(Metric::Ttft, &keys.ttft), (Metric::Tpot, &keys.tpot), (Metric::Total, &keys.total)] {
        if let Some(limit) = limit {
            require_checkable(metric, limit, objection)?;
            limits.push((metric, limit.0));
        }
    }
    if limits.is_empty() {
        return Err(keys.problem("the `sla` has no limit", "add `ttft: 500ms`, `tpot: 50ms` or both"));
    }
    let name = Metric::Sla.at(Statistic::Mean);
    Ok((Sla(limits), Check { name, tolerance: None, budget: Some(keys.violations.0), line: Some(keys.line()) }))
}
