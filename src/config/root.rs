//! The config's top level.

use std::collections::BTreeMap;
use std::path::PathBuf;

use latency_gate_core::plan::{Plan, Reference, Scenario, Target};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::apply;

use super::Purpose;
use super::measure::{MeasureKeys, measure};
use super::problem::Parsed;
use super::routes::{RouteKeys, routes};
use super::scenarios::{ScenarioKeys, scenario};
use super::targets::{TargetKeys, target};
use super::values::{Read, choice, plain, single};
use super::yaml::{At, Keys, Named, Section, given};

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "thresholds.yaml of cargo latency-gate")]
pub struct ConfigKeys {
    #[serde(rename = "version")]
    _version: Version,
    /// What is measured
    #[serde(default)]
    targets: Named<Section<TargetKeys>>,
    /// Each a target under one fixed request set and load
    scenarios: Option<At<Named<Section<ScenarioKeys>>>>,
    /// Call graphs over scenarios, and applications
    #[serde(default)]
    routes: Named<Keys<RouteKeys>>,
    /// What the candidate is compared with
    reference: Option<ReferenceWord>,
    /// Whether a slower machine fails a check
    drift: Option<FailsOnDrift>,
    /// Names the baseline file
    testbed: Option<Testbed>,
    measure: Option<Keys<MeasureKeys>>,
}

single!(Version(()), "a config version that this release reads", version, { "const": 1 });
single!(Testbed(String), "a testbed's name", testbed_name, { "type": ["string", "number", "boolean"] });
choice!(ReferenceWord(Reference): "replay" => Reference::Replay, "stored" => Reference::Stored);
choice!(FailsOnDrift(bool): "warn" => false, "fail" => true);

pub fn plan(keys: &Section<ConfigKeys>, file: PathBuf, purpose: Purpose) -> Parsed<Plan> {
    let mut targets = BTreeMap::new();
    for (name, own) in &keys.targets.0 {
        let has_application = keys.routes.0.iter().any(|(_, route)| route.runs_against(name));
        targets.insert(name.to_string(), target(own, has_application)?);
    }
    let mut scenarios = Vec::new();
    for (name, keys) in keys.scenarios.iter().flat_map(|scenarios| &scenarios.0) {
        scenarios.push(scenario(name, keys, &targets, purpose)?);
    }
    let (routes, applications) = routes(&keys.routes, &scenarios, &targets)?;
    if scenarios.is_empty() && applications.is_empty() {
        let fix = "add one; `cargo latency-gate init` writes an example";
        let written = keys.scenarios.as_ref();
        return Err(
            written.map_or_else(|| keys.lacks("scenarios"), |empty| empty.problem("there are no scenarios", fix))
        );
    }
    // A remote service has no old self to replay, and an application has.
    let target_of = |scenario: &Scenario| targets.get(&scenario.requests.as_ref()?.target);
    let all_remote = scenarios.iter().all(|scenario| target_of(scenario).is_some_and(Target::is_remote));
    let usual_reference = if all_remote && !scenarios.is_empty() { Reference::Stored } else { Reference::Replay };
    scenarios.extend(applications);
    Ok(Plan {
        file,
        manifest_path: None,
        routes,
        targets,
        scenarios,
        reference: plain(&keys.reference).unwrap_or(usual_reference),
        fail_on_drift: plain(&keys.drift).unwrap_or(false),
        testbed: plain(&keys.testbed),
        measure: keys.measure.as_deref().map(measure).unwrap_or_default(),
        base_workloads: BTreeMap::new(),
    })
}

fn version(text: &str) -> Read<()> {
    if text != "1" {
        return Err("write `version: 1`, or upgrade cargo-latency-gate".into());
    }
    Ok(())
}

/// A testbed's name is also its baseline's file name.
pub fn testbed_name(text: &str) -> Read<String> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_plain || !text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err("use letters, digits, `-`, `_` and `.`, as in `h100-pcie`".into());
    }
    Ok(text.to_owned())
}
