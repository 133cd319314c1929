//! `migrate`: two live targets on one frozen request set.

use latency_gate_core::metric::{Check, Metric, Statistic};
use latency_gate_core::plan::{Plan, Turns};
use latency_gate_core::record::Record;
use latency_gate_core::stats::looks::{Looks, ROUNDS_TO_FAIL};

use super::Gate;
use super::contender::Contender;
use super::decide::Contest;
use crate::error::{Error, Result};
use crate::measure::Session;
use crate::text::suggest;
use crate::verdict::{Comparison, Report, migration};
use crate::workload::Workload;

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
        if target.endpoint().is_some() && (requests.batch_size > 1 || requests.batching.is_some()) {
            return Err(Error::input(format!(
                "`{}` sends batches, which the endpoint `{name}` cannot take",
                scenario.name
            ))
            .next("name another scenario with `--scenario`"));
        }
        requests.target = name.into();
        if !scenario.checks.iter().any(Check::is_of_speed) {
            let metrics = [Metric::Ttft, Metric::Tpot, Metric::Total]
                .into_iter()
                .filter(|metric| !metric.needs_two_tokens() || requests.output_tokens > 1);
            let check = |metric: Metric| Check {
                name: metric.at(Statistic::MEDIAN),
                tolerance: Some(USUAL_TOLERANCE),
                budget: None,
                line: None,
            };
            scenario.checks.extend(metrics.map(check));
        }
        if target.endpoint().is_some() && scenario.checks.iter().all(Check::is_of_speed) {
            scenario.checks.push(Check::usual_error_rate());
        }
    }
    // Two tokenizers' tokens are not the same work, so they do not alternate.
    plan.measure.turns = plan.measure.turns.filter(|&turns| turns == Turns::Process).or(Some(Turns::Request));
    Ok(plan)
}

/// The gate's plan must be [`on_target`] `to`. `lengths` are output lengths to evaluate besides the traffic's.
pub fn migrate(mut gate: Gate, [from, to]: [&str; 2], lengths: &[usize]) -> Result<(Report, [Vec<Record>; 2])> {
    let rounds = gate.plan.measure.rounds.max(ROUNDS_TO_FAIL).next_multiple_of(2);
    for (name, requests) in gate.plan.requests() {
        gate.workloads.insert(name, Workload::dealt(&requests, gate.plan.folder(), gate.seed, rounds)?);
    }
    let gate = &gate;
    let (old, new) = (Contender::of_plan(gate, &on_target(&gate.plan, from)?)?, Contender::working_tree(gate)?);
    let mut session = Session::open(gate.jobs(Some(&old), &new)?, &gate.plan.measure, &gate.machine, false)?;
    session.allow_other_devices();
    session.run_for(rounds)?;

    let looks = Looks::once();
    let contest = Contest::between(gate, &old, &new, &looks);
    let trial = contest.trial(&session);
    let mut report = Report {
        reference: Some(Comparison::Paired),
        ..trial.report(trial.judge(|_| true)?, gate.notes(&session, &[&old, &new]))
    };
    for (name, workload) in &gate.workloads {
        let logged: Vec<usize> = workload.requests.iter().filter_map(|request| request.logged_tokens).collect();
        let setting = migration::Setting { targets: [from, to], logged_tokens: &logged, more_lengths: lengths };
        report.details.migrations.extend(migration::of(&trial, name, &setting).map(|found| (name.clone(), found)));
    }
    gate.add_details(&mut report.details, &session);
    Ok((report, std::mem::take(&mut session.records)))
}
