//! A scenario's `load`.

use latency_gate_core::plan::{Arrivals, Load, MOST_REQUESTS};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::apply;

use super::problem::Parsed;
use super::values::{Count, Factor, Milliseconds, Rate, choice, mappings, plain};
use super::yaml::{At, List, Section, Text, at_most_one, given};
use crate::input::mapping::{Mapping, TRACE_FIELDS};

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoadKeys {
    /// The most requests in flight
    concurrency: Option<Count<1, MOST_REQUESTS>>,
    /// Requests in a time, such as 5/s or 300/min
    rate: Option<At<Rate>>,
    /// How a rate is spread
    arrivals: Option<At<Spread>>,
    bursts: Option<Section<BurstKeys>>,
    /// A file of arrival times
    trace: Option<At<Text>>,
    /// Where the trace has a field, as in time=sent:ms
    columns: Option<At<List<At<Text>>>>,
    /// Plays the trace so many times as fast
    scale: Option<At<Factor>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BurstKeys {
    /// Requests in a burst
    size: Count<1, MOST_REQUESTS>,
    every: Milliseconds,
}

choice!(Spread(fn(f64) -> Arrivals): "poisson" => Arrivals::Poisson as fn(_) -> _, "constant" => Arrivals::Constant);

pub fn load(keys: &Section<LoadKeys>) -> Parsed<Load> {
    if let (Some(arrivals), None) = (&keys.arrivals, &keys.rate) {
        return Err(arrivals.problem("`arrivals` belongs to `rate`", "add `rate`, or remove this"));
    }
    if let (Some(scale), None) = (&keys.scale, &keys.trace) {
        return Err(scale.problem("`scale` belongs to `trace`", "add `trace`, or remove this"));
    }
    if let (Some(columns), None) = (&keys.columns, &keys.trace) {
        return Err(columns.problem("`columns` belongs to `trace`", "add `trace`, or remove this"));
    }
    at_most_one!(keys: rate, bursts, trace);
    let columns = mappings(&keys.columns, TRACE_FIELDS)?;
    let load = Load { arrivals: arrivals(keys, columns), concurrency: plain(&keys.concurrency) };
    if !load.is_sound() {
        return Err(keys.problem("the `load` is empty", "add `concurrency`, `rate`, `bursts` or `trace`"));
    }
    Ok(load)
}

fn arrivals(keys: &LoadKeys, columns: Vec<Mapping>) -> Option<Arrivals> {
    match keys {
        LoadKeys { rate: Some(rate), arrivals: Some(spread), .. } => Some(spread.0(rate.0)),
        LoadKeys { rate: Some(rate), .. } => Some(Arrivals::Poisson(rate.0)),
        LoadKeys { bursts: Some(bursts), .. } => {
            Some(Arrivals::Bursts { size: bursts.size.0, every_ms: bursts.every.0 })
        }
        LoadKeys { trace: Some(file), scale, .. } => {
            let scale = scale.as_deref().map_or(1.0, f64::from);
            Some(Arrivals::Trace { file: file.to_string().into(), scale, columns })
        }
        _ => None,
    }
}
