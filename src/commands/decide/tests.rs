use std::time::Duration;

use latency_gate_core::judge::Verdict;
use latency_gate_core::metric::Metric;
use latency_gate_core::record::Record;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::machine::Host;
use crate::run::scripted::{Cue, ScriptedHost, plan};

fn planned<'a>(plan: &'a Plan, looks: &'a Looks, [baseline, candidate]: [usize; 2]) -> ComparisonPlan<'a> {
    ComparisonPlan {
        plan,
        baseline: Some(baseline),
        candidate,
        stored: None,
        allowance: None,
        subjects: plan.checks().map(|(subject, _)| subject).collect(),
        looks,
        enforce_budgets: true,
        at_failure: AtFailure::Stop,
        seed: 0,
    }
}

/// What `check` finds between two scripted sides.
pub fn check(
    plan: &Plan,
    baseline: impl Fn(Cue) -> Record + 'static,
    candidate: impl Fn(Cue) -> Record + 'static,
) -> Vec<CheckResult> {
    check_on(&ScriptedHost::new(), plan, baseline, candidate).0
}

/// The results, and the candidate's records.
pub fn check_on(
    host: &ScriptedHost,
    plan: &Plan,
    baseline: impl Fn(Cue) -> Record + 'static,
    candidate: impl Fn(Cue) -> Record + 'static,
) -> (Vec<CheckResult>, Vec<Record>) {
    let looks = Looks::up_to(plan.measure.max_rounds).early();
    let sides = [host.side('a', plan, baseline), host.side('b', plan, candidate)];
    let mut run = host.open(plan, &sides.each_ref());
    let results = decide(&mut run, &[&planned(plan, &looks, [0, 1])], &Minimum::default()).unwrap().remove(0).unwrap();
    (results, run.candidate().records.to_vec())
}

/// About 20 ms a prompt token and 30 ms an output token, times `factor`, with 10% of noise.
fn engine(factor: f64, seed: u64) -> impl Fn(Cue) -> Record {
    move |cue| {
        let mut random = ChaCha8Rng::seed_from_u64(seed ^ (cue.life * 10_000 + cue.number) as u64);
        let mut record = cue.answer(20.0 * cue.request.size() as f64, 30.0);
        for time in record.gaps_ms.iter_mut().chain(&mut record.ttft_ms) {
            *time *= factor * random.random_range(1.0..1.1);
        }
        record
    }
}

const CHAT: &str = "target: engine, prompts: { tokens: [16] }, output_tokens: 4";

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_candidate_three_times_as_slow_fails_within_the_runs_own_limits(
        metric in select(Metric::times().filter(|metric| !metric.needs_load()).collect::<Vec<_>>()),
        statistic in select(&["mean", "p1", "p50", "p90", "p95", "p99", "p99.9", "tail"][..]),
        tolerance in 0..=60,
        is_of_route: bool,
        lengths in select(&["16", "16, 64", "8, 16, 32, 64, 128"][..]),
        requests in select(&["", "requests: 1", "requests: 7"][..]),
        measure in select(&["", "max_rounds: 10", "time_limit: 1s", "time_limit: 1m", "turns: process"][..]),
        seed: u64,
    ) {
        let checks = format!("checks: {{ {}.{statistic}: {{ tolerance: {tolerance}% }} }}", metric.name());
        let chat = format!("target: engine, prompts: {{ tokens: [{lengths}] }}, output_tokens: 4");
        let subjects = if is_of_route && metric.definition().of_routes {
            format!("scenarios: {{ chat: {{ {chat}, {requests} }} }}\nroutes: {{ answer: {{ graph: {{ call: chat }}, {checks} }} }}")
        } else {
            format!("scenarios: {{ chat: {{ {chat}, {checks}, {requests} }} }}")
        };
        let results = check(&plan(&format!("measure: {{ {measure} }}\n{subjects}")), engine(1.0, seed), engine(3.0, !seed));
        prop_assert_eq!(results[0].verdict(), Verdict::Regression, "{:?}", results);
    }
}

#[test]
fn a_budget_an_sla_or_a_rate_that_is_missed_three_times_over_fails() {
    for keys in [
        "checks: { tpot.p50: { budget: 35ms } }",
        "checks: { ttft.p99: { budget: 400ms } }",
        "checks: { tbt.tail: { budget: 35ms } }",
        "sla: { ttft: 400ms, violations: 1% }",
        "load: { concurrency: 2 }, requests: 4, checks: { throughput: { tolerance: 20% } }",
    ] {
        let plan = plan(&format!("measure: {{ time_limit: 1s }}\nscenarios: {{ chat: {{ {CHAT}, {keys} }} }}"));
        let results = check(&plan, engine(1.0, 1), engine(3.0, 2));
        assert_eq!(
            Verdict::worst(results.iter().map(CheckResult::verdict)),
            Verdict::Regression,
            "{keys}: {results:?}"
        );
    }
}

#[test]
fn a_slow_tail_alone_gets_the_samples_to_fail_when_time_has_run_out() {
    let checks = "requests: 4, checks: { ttft.p95: { tolerance: 10% } }";
    let plan = plan(&format!("measure: {{ time_limit: 1s }}\nscenarios: {{ chat: {{ {CHAT}, {checks} }} }}"));
    let with_stalls = |cue: Cue| engine(if (cue.life * 5 + cue.number).is_multiple_of(7) { 10.0 } else { 1.0 }, 2)(cue);
    assert_eq!(check(&plan, engine(1.0, 1), with_stalls)[0].verdict(), Verdict::Regression);
}

#[test]
fn the_manuals_far_percentile_passes_unchanged_code_in_the_usual_rounds() {
    let chat = "target: engine, prompts: { tokens: [16, 64] }, output_tokens: 2";
    let plan = plan(&format!("scenarios: {{ chat: {{ {chat}, checks: {{ ttft.p95: {{ tolerance: 10% }} }} }} }}"));
    assert_eq!(check(&plan, engine(1.0, 1), engine(1.0, 2))[0].verdict(), Verdict::Pass);
}

/// The verdicts against the first two sides, and the rounds that each side took part in.
fn three_sides(factors: [f64; 3]) -> (Vec<Verdict>, [usize; 3]) {
    let plan = on_one_core("128", "tpot.p50: { tolerance: 5% }");
    let (host, looks) = (ScriptedHost::new(), Looks::up_to(40).early().for_each_of(2));
    let sides = [0, 1, 2].map(|side| host.side('a', &plan, steady(move |_| factors[side], side as u64)));
    let mut run = host.open(&plan, &sides.each_ref());
    let second = ComparisonPlan { at_failure: AtFailure::GoOn, ..planned(&plan, &looks, [1, 2]) };
    let answers = decide(&mut run, &[&planned(&plan, &looks, [0, 2]), &second], &Minimum::default()).unwrap();
    let rounds = |side| BTreeSet::from_iter(run.observations(side).records.iter().map(|record| record.round)).len();
    (answers.into_iter().flatten().flatten().map(|result| result.verdict()).collect(), [0, 1, 2].map(rounds))
}

#[test]
fn a_side_sits_out_once_its_question_is_answered_unless_it_must_explain_the_others() {
    let (verdicts, [base, blessed, candidate]) = three_sides([1.0, 1.5, 1.04]);
    assert!(verdicts == [Verdict::Pass; 2] && blessed == 2 && base == candidate && base > 4);
    let (verdicts, [base, blessed, candidate]) = three_sides([1.065, 1.0, 1.065]);
    assert!(verdicts == [Verdict::Pass, Verdict::Regression] && [base, blessed] == [candidate; 2] && base > 4);
}

#[test]
fn a_failure_against_the_base_does_not_wait_for_the_other_question() {
    assert_eq!(three_sides([0.5, 1.0, 1.05]), (vec![Verdict::Regression, Verdict::Inconclusive], [2; 3]));
}

/// About 1% of noise on each request.
fn steady(factor: impl Fn(&Cue) -> f64, seed: u64) -> impl Fn(Cue) -> Record {
    move |cue| {
        let mut random = ChaCha8Rng::seed_from_u64(seed ^ (cue.life * 10_000 + cue.number) as u64);
        cue.answer(11.0, 8.7).scaled(factor(&cue) * random.random_range(1.0..1.03))
    }
}

fn on_one_core(prompts: &str, checks: &str) -> Plan {
    let chat = format!("target: engine, prompts: {{ tokens: [{prompts}] }}, output_tokens: 24, checks: {{ {checks} }}");
    plan(&format!("measure: {{ cores: 1 }}\nscenarios: {{ chat: {{ {chat} }} }}"))
}

#[test]
fn a_dear_start_serves_many_blocks_and_is_decided_within_four_load_times() {
    let plan = on_one_core("128", "ttft.p50: { tolerance: 5% }, tpot.p50: { tolerance: 5% }");
    for (factor, verdict) in [(1.0, Verdict::Pass), (1.15, Verdict::Regression)] {
        let host = ScriptedHost::new();
        host.world.load_time.set(Duration::from_secs(60));
        let start = host.now();
        let (results, records) = check_on(&host, &plan, steady(|_| 1.0, 1), steady(move |_| factor, 2));
        assert_eq!(Verdict::worst(results.iter().map(CheckResult::verdict)), verdict);
        assert!(host.now() - start < Duration::from_secs(240) && records.iter().any(|record| record.block > Some(3)));
    }
}

#[test]
fn later_rounds_hold_only_the_undecided_prompt_length() {
    let near_the_limit = steady(|cue| if cue.request.size() == 16 { 1.035 } else { 1.0 }, 2);
    let plan = on_one_core("16, 2048", "tpot.p50: { tolerance: 5% }");
    let (results, records) = check_on(&ScriptedHost::new(), &plan, steady(|_| 1.0, 1), near_the_limit);
    assert_eq!((results[0].verdict(), results[0].evidence.lengths.len()), (Verdict::Pass, 2));
    let partial: Vec<&Record> = records.iter().filter(|record| record.partial).collect();
    assert!(!partial.is_empty() && partial.iter().all(|record| record.input_tokens == Some(16)));
}

#[test]
fn an_open_ttft_gets_requests_of_one_token_in_place_of_whole_ones() {
    let plan = on_one_core("128", "ttft.p50: { tolerance: 5% }");
    let (results, records) = check_on(&ScriptedHost::new(), &plan, steady(|_| 1.0, 1), steady(|_| 1.035, 2));
    assert_eq!(results[0].verdict(), Verdict::Pass);
    let third_round: Vec<usize> =
        records.iter().filter(|record| record.round == 2).map(|record| record.first_tokens_ms.len()).collect();
    assert_eq!(third_round, [32]);
}

#[test]
fn where_rounds_are_dear_the_scenario_nearest_to_failing_is_measured_first() {
    let scenarios_of_the_third_round = |measure: &str, output_tokens: usize| {
        let rest =
            format!("target: engine, output_tokens: {output_tokens}, checks: {{ tpot.p50: {{ tolerance: 5% }} }}");
        let plan = plan(&format!(
            "measure: {{ cores: 1, {measure} }}\nscenarios:
  chat: {{ prompts: {{ tokens: [16] }}, {rest} }}
  long: {{ prompts: {{ tokens: [512] }}, {rest} }}"
        ));
        let candidate = steady(|cue| if cue.request.size() == 16 { 1.09 } else { 1.055 }, 2);
        let (results, records) = check_on(&ScriptedHost::new(), &plan, steady(|_| 1.0, 1), candidate);
        assert_eq!(results[0].verdict(), Verdict::Regression);
        let third_round = records.into_iter().filter(|record| record.round == 2);
        Vec::from_iter(third_round.map(|record| record.scenario).collect::<BTreeSet<_>>())
    };
    assert_eq!(scenarios_of_the_third_round("", 128), ["chat"]);
    for (measure, output_tokens) in [("", 8), ("max_rounds: 10", 128), ("time_limit: 60s", 128)] {
        assert_eq!(scenarios_of_the_third_round(measure, output_tokens), ["chat", "long"], "{measure}");
    }
}

#[test]
fn a_cost_that_only_whole_requests_have_does_not_drown_among_those_of_one_token() {
    let plan = on_one_core("128", "ttft.p50: { tolerance: 10% }");
    let candidate = steady(|cue| if cue.request.output_tokens > 1 { 1.3 } else { 1.0 }, 2);
    assert_eq!(check(&plan, steady(|_| 1.0, 1), candidate)[0].verdict(), Verdict::Regression);
}
