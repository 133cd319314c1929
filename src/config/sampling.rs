//! A scenario's `sampling`.

use latency_gate_core::plan::{MOST_TOKENS, Sampling};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::apply;

use super::problem::Parsed;
use super::values::{Count, Read, plain, single};
use super::yaml::{Section, given};
use crate::units;

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SamplingKeys {
    /// 1 by default, and 0 is greedy
    temperature: Option<Temperature>,
    /// Draws from the likeliest tokens that together have this probability
    top_p: Option<Probability>,
    /// Draws from this many of the likeliest tokens
    top_k: Option<Count<1, MOST_TOKENS>>,
}

single!(Temperature(f64), "a temperature", temperature, { "type": "number", "minimum": 0, "maximum": 100 });
single!(Probability(f64), "a probability", probability, { "type": "number", "exclusiveMinimum": 0, "maximum": 1 });

fn temperature(text: &str) -> Read<f64> {
    let is_usable = |number: &f64| *number == 0.0 || (0.001..=100.0).contains(number);
    units::amount(text).ok().filter(is_usable).ok_or("write 0, or a number from 0.001 to 100, such as `0.8`".into())
}

fn probability(text: &str) -> Read<f64> {
    let is_usable = |number: &f64| *number > 0.0 && *number <= 1.0;
    units::amount(text).ok().filter(is_usable).ok_or("write a number above 0 and up to 1, such as `0.9`".into())
}

/// `None` is greedy.
pub fn sampling(keys: &Section<SamplingKeys>) -> Parsed<Option<Sampling>> {
    let (top_p, top_k) = (plain(&keys.top_p), plain(&keys.top_k));
    let has_a_cut = top_p.is_some() || top_k.is_some();
    match plain(&keys.temperature) {
        None if !has_a_cut => Err(keys.lacks_one_of(&["temperature", "top_p", "top_k"])),
        Some(0.0) if has_a_cut => Err(keys.problem(
            "a `temperature` of 0 is greedy, so `top_p` and `top_k` would not be measured",
            "raise the temperature, or remove them",
        )),
        Some(0.0) => Ok(None),
        temperature => Ok(Some(Sampling { temperature: temperature.unwrap_or(1.0), top_p, top_k })),
    }
}
