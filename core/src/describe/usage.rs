//! What the processes' memory, load times and soaks give cause to say, whether or not they are checked.

use super::Details;
use crate::judge::{Comparison, soak};
use crate::metric::Metric;
use crate::note::{Note, Seen};
use crate::plan::{Plan, Scenario};

/// Each must have grown by this share and by this amount. A load time is much the noisier.
const NOTABLE: [(Metric, f64, f64); 4] = [
    (Metric::LoadTime, 0.5, 250.0),
    (Metric::Memory, 0.1, 2e7),
    (Metric::ServingMemory, 0.1, 2e7),
    (Metric::GpuMemory, 0.1, 2e7),
];

pub fn notes(comparison: &Comparison, details: &Details) -> Vec<Note> {
    let mut notes = Vec::new();
    for scenario in &comparison.plan.scenarios {
        let symptoms = soak::symptoms(comparison, &scenario.name).into_iter();
        let mut seen: Vec<Seen> = symptoms.map(Seen::Soak).collect();
        for (metric, share, amount) in NOTABLE {
            let Some([before, after]) = figures(details, &scenario.name, metric) else { continue };
            if !is_checked(comparison.plan, scenario, metric) && after - before > f64::max(share * before, amount) {
                seen.push(Seen::UsageGrew { metric, figures: [before, after] });
            }
        }
        notes.extend(seen.into_iter().map(|seen| Note::OfRecords { scenario: scenario.name.clone(), seen }));
    }
    notes
}

/// One process serves all scenarios of a target, so a tolerance in any of them holds for the others.
fn is_checked(plan: &Plan, scenario: &Scenario, metric: Metric) -> bool {
    let target = |scenario: &Scenario| scenario.requests.as_ref().map(|requests| requests.target.clone());
    let shares_its_process =
        |other: &&Scenario| other.name == scenario.name || target(other).is_some() && target(other) == target(scenario);
    let mut checks = plan.scenarios.iter().filter(shares_its_process).flat_map(|other| &other.checks);
    checks.any(|check| check.name.metric == metric && check.tolerance.is_some())
}

fn figures(details: &Details, scenario: &str, metric: Metric) -> Option<[f64; 2]> {
    let sides = details.scenarios.get(scenario)?;
    Some([sides.baseline.as_ref()?.usage.value(metric)?, sides.candidate.as_ref()?.usage.value(metric)?])
}
