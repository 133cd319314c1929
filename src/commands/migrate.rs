//! `migrate`: two live targets on one frozen request set.

use std::collections::BTreeMap;

use latency_gate_core::describe::migration::{self, Setting};
use latency_gate_core::judge::{Baseline, Comparison, ROUNDS_FOR_A_TAIL};
use latency_gate_core::metric::{Check, Metric, Statistic};
use latency_gate_core::plan::{Plan, Turns};
use latency_gate_core::stats::looks::Looks;

use super::{Gate, Measured, measuring, sides};
use crate::error::{Error, Result};
use crate::report::model::{MigrationReport, Outcome, ReferenceKind, Report};
use crate::run::Conditions;
use crate::text::{self, suggest};
use crate::workload::{Files, Workload};

/// For a scenario that has no check of speed.
const USUAL_TOLERANCE: f64 = 0.1;

/// `plan` with every scenario on one target.
pub fn on_target(plan: &Plan, name: &str) -> Result<Plan> {
    let target = plan.targets.get(name).ok_or_else(|| {
        Error::input(format!("the config has no target `{name}`"))
            .next(suggest(name, plan.targets.keys().map(String::as_str)))
    })?;
    let mut plan = plan.clone();
    for scenario in &mut plan.scenarios {
        let Some(requests) = &mut scenario.requests else { continue };
        if target.endpoint().is_some_and(|endpoint| {
            requests.batch_size > 1 && !endpoint.api.takes_batches() || requests.batching.is_some()
        }) {
            return Err(Error::input(format!(
                "`{}` sends batches, which the endpoint `{name}` cannot take",
                scenario.name
            ))
            .next("name another scenario with `--scenario`"));
        }
        requests.target = name.into();
        // Two targets are expected to answer otherwise.
        scenario.checks.retain(|check| !check.is_of_answers());
        if !scenario.checks.iter().any(Check::is_of_speed) {
            let streams = target.endpoint().is_none_or(|endpoint| endpoint.streams(&requests.body));
            let metrics = [Metric::Ttft, Metric::Tpot, Metric::Total]
                .into_iter()
                .filter(|metric| !metric.needs_two_tokens() || requests.output_tokens > 1 && streams);
            let check = |metric: Metric| Check {
                name: metric.at(Statistic::MEDIAN),
                tolerance: Some(USUAL_TOLERANCE),
                budget: None,
                line: None,
            };
            scenario.checks.extend(metrics.map(check));
        }
        if target.endpoint().is_some() && !scenario.checks.iter().any(Check::is_of_failures) {
            scenario.checks.push(Check::usual_error_rate());
        }
    }
    // Two tokenizers' tokens are not the same work, so they do not alternate.
    plan.measure.turns = plan.measure.turns.filter(|&turns| turns == Turns::Process).or(Some(Turns::Request));
    Ok(plan)
}

/// The gate's plan must be [`on_target`] `to`. `lengths` are output lengths to evaluate besides the traffic's.
pub fn migrate(mut gate: Gate, [from, to]: [&str; 2], lengths: &[usize]) -> Result<Measured> {
    let rounds = gate.plan.measure.rounds.max(ROUNDS_FOR_A_TAIL).next_multiple_of(2);
    for (name, requests) in gate.plan.requests() {
        gate.workloads
            .insert(name, Workload::dealt(&requests, Files::in_folder(gate.plan.folder()), gate.seed, rounds)?);
    }
    let old = sides::working_tree_under(&gate, &on_target(&gate.plan, from)?)?;
    let new = sides::working_tree(&gate)?;
    let mut run = gate.open(&[&old, &new], Conditions { allows_other_devices: true, ..gate.conditions() })?;
    run.measure(rounds)?;

    let looks = Looks::once();
    let comparison = Comparison {
        sides_are_other_models: true,
        ..gate.comparison(&run, Baseline::Paired(run.observations(0)), looks)
    };
    let (details, notes) = gate.describe(&run, &comparison);
    let outcome = Outcome::new(&comparison.judge_all()?, &notes, details).against(ReferenceKind::Paired);
    let mut migrations = BTreeMap::new();
    for (name, workload) in &gate.workloads {
        let logged: Vec<usize> = workload.requests.iter().filter_map(|request| request.logged_tokens).collect();
        let load = workload.load.as_ref().map_or("one request at a time".into(), text::load);
        let setting = Setting { targets: [from, to], logged_tokens: &logged, more_lengths: lengths, load };
        migrations.extend(migration::of(&comparison, name, &setting).map(|found| (name.clone(), found)));
    }
    let report = Report::Migration(MigrationReport { outcome, migrations });
    Ok(Measured { report, records: measuring::records(&comparison) })
}
