//! The steps of a route's graph, as they are written.

use latency_gate_core::route::Graph;
use schemars::{JsonSchema, json_schema};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_with::apply;

use super::values::{Count, Flag, Milliseconds, PERCENTAGE, Share, read};
use super::yaml::{At, Keys, List, Named, Section, Shape, Text, given, schema};
use crate::units;

pub type Step = Section<StepKeys>;

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StepKeys {
    /// A scenario or route
    pub call: Option<At<Text>>,
    /// Another route
    pub route: Option<At<Text>>,
    /// One after another
    pub sequence: Option<At<List<Step>>>,
    /// All at once, until the last ends
    pub parallel: Option<At<FanOut>>,
    /// All at once, until the first ends
    pub first_of: Option<At<FanOut>>,
    pub k_of_n: Option<Section<QuorumKeys>>,
    pub repeat: Option<Section<RepeatKeys>>,
    /// One of these, by weight
    pub branch: Option<At<List<Keys<BranchKeys>>>>,
    pub cache: Option<Section<CacheKeys>>,
    pub hedge: Option<Section<HedgeKeys>>,
    pub timeout: Option<Section<TimeoutKeys>>,
    pub delay: Option<At<Milliseconds>>,
    /// A length, or lengths with their weights
    pub output_tokens: Option<At<Counts>>,
    /// This call's first token is the route's
    pub streams: Option<At<Flag>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QuorumKeys {
    /// How many must end
    #[schemars(with = "Count<1, { Graph::MOST_NODES }>")]
    pub k: At<Text>,
    pub of: FanOut,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RepeatKeys {
    /// A count, or counts with their weights
    pub times: At<Counts>,
    pub each: Step,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BranchKeys {
    pub weight: Weight,
    pub then: Step,
}

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CacheKeys {
    pub hit_rate: Share,
    pub hit: Option<Step>,
    pub miss: Step,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HedgeKeys {
    pub after: Milliseconds,
    pub r#try: Step,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimeoutKeys {
    pub after: Milliseconds,
    pub r#try: Step,
    pub fallback: Step,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
pub enum FanOut {
    Listed(List<Step>),
    Copies(CopyKeys),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CopyKeys {
    /// The number of copies
    pub times: Count<1, { Graph::MOST_NODES }>,
    pub each: Step,
}

impl<'de> Deserialize<'de> for FanOut {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        match Shape::<Vec<Step>, CopyKeys>::deserialize(value)? {
            Shape::Map(copies) => Ok(Self::Copies(copies)),
            other => other.into_list().map(Self::Listed),
        }
    }
}

/// One count, or counts with their weights as in `{ 1: 70%, 3: 30% }`. Their range depends on what they count.
pub enum Counts {
    One(At<Text>),
    Weighted(Named<Weight>),
}

impl<'de> Deserialize<'de> for Counts {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        let At { value, at } = At::<Shape<IgnoredAny, Named<Weight>>>::deserialize(value)?;
        match value {
            Shape::Map(counts) => Ok(Self::Weighted(counts)),
            other => Ok(Self::One(At { value: Text(other.into_text()?), at })),
        }
    }
}

schema!(Counts, |generator| {
    json_schema!({ "anyOf": [{ "type": "integer", "minimum": 1 }, generator.subschema_for::<Named<Weight>>()] })
});

#[derive(Clone, Copy)]
pub enum Weight {
    Percentage(f64),
    Plain(f64),
}

impl<'de> Deserialize<'de> for Weight {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        read(value, "a weight", |text| match text.trim().ends_with('%') {
            true => units::share(text).map(Self::Percentage),
            false => units::factor(text).map(Self::Plain),
        })
    }
}

schema!(Weight, |_| json_schema!({ "type": ["string", "number"], "pattern": PERCENTAGE, "exclusiveMinimum": 0 }));
