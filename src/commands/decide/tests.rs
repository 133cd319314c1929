use std::time::Duration;

use latency_gate_core::judge::pull_request::fold;
use latency_gate_core::judge::{Finding, Verdict};
use latency_gate_core::plan::Turns;
use latency_gate_core::record::{Record, Records};
use latency_gate_core::stats::looks::STARTS_TO_FAIL;

use super::noise::{Engine, IN_TIME_TURNS, Noise};
use super::*;
use crate::run::scripted::{Cue, ScriptedHost, plan};

pub struct Checked {
    pub results: Vec<CheckResult>,
    /// The candidate's.
    pub records: Records,
    pub rounds: usize,
    pub time: Duration,
}

impl Checked {
    fn of(results: Vec<CheckResult>, run: &Run) -> Self {
        Self { results, records: run.candidate().into(), rounds: run.rounds, time: run.elapsed() }
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::worst(self.results.iter().map(CheckResult::verdict))
    }

    fn kinds(&self) -> BTreeSet<&str> {
        self.results.iter().flat_map(|result| &result.findings).map(Finding::kind).collect()
    }
}

/// What `check` finds between two scripted sides.
pub fn check(plan: &Plan, baseline: Engine, candidate: Engine) -> Checked {
    let host = ScriptedHost::new();
    let sides = [baseline, candidate].map(|engine| host.side('a', plan, engine));
    let (mut run, comparison) = (host.open(plan, &sides.each_ref()), ComparisonPlan::between([0, 1], plan, 0));
    Checked::of(decide(&mut run, plan, 0, |run| comparison.judge(run)).unwrap(), &run)
}

/// The same for a base, a blessed commit and a candidate.
pub fn pull_request(plan: &Plan, engines: [Engine; 3], accepted: Option<Allowance>) -> Checked {
    let host = ScriptedHost::new();
    let sides = engines.map(|engine| host.side('a', plan, engine));
    let (looks, on_top) = (
        Looks::up_to(plan.measure.max_rounds).for_each_of(2),
        accepted.clone().map(|own| Allowance { is_on_top: true, ..own }),
    );
    let against = |side| ComparisonPlan { looks, ..ComparisonPlan::between([side, 2], plan, 0) };
    let own = ComparisonPlan { is_against_base: true, allowance: accepted.as_ref(), ..against(0) };
    let creep = ComparisonPlan { allowance: on_top.as_ref(), ..against(1) };
    let mut run = host.open(plan, &sides.each_ref());
    let judge = |run: &Run| Ok(fold(own.judge(run)?, creep.judge(run)?, true));
    Checked::of(decide(&mut run, plan, 0, judge).unwrap(), &run)
}

/// The scenarios that `init` writes for a CPU.
pub fn init_config(measure: &str) -> Plan {
    with_scenarios(include_str!("../../../templates/scenarios/cpu.yaml"), "272", measure)
}

fn with_scenarios(template: &str, context: &str, measure: &str) -> Plan {
    let scenarios = template.replace("__NAME__", "engine").replace("__CONTEXT__", context);
    plan(&format!("measure: {{ {measure} }}\nscenarios:\n{}", scenarios.replace("__PREFIX__", "{ tokens: 160 }")))
}

fn engine(side: usize) -> Engine {
    Noise::recorded(&IN_TIME_TURNS).engine(1, side)
}

fn with_init_config(candidate: Engine) -> Checked {
    check(&init_config("cores: 1"), engine(1), candidate)
}

fn slowed_if(is_slower: fn(Cue) -> bool, slowdown: f64) -> Engine {
    engine(0).changed(move |cue, record| if is_slower(cue) { record.scaled(1.0 + slowdown) } else { record })
}

fn chat(keys: &str, measure: &str) -> Plan {
    let chat = "target: engine, prompts: { tokens: [16] }, output_tokens: 4";
    plan(&format!("measure: {{ cores: 1, {measure} }}\nscenarios: {{ chat: {{ {chat}, {keys} }} }}"))
}

#[test]
fn a_pass_rests_on_two_whole_rounds_and_a_failure_on_seven_starts() {
    let unchanged = with_init_config(engine(0));
    assert_eq!((unchanged.verdict(), unchanged.rounds), (Verdict::Pass, 2));
    assert!(unchanged.records.requests.iter().all(|record| !record.partial));

    let slower = with_init_config(slowed_if(|cue| cue.request.size() == 16, 0.3));
    assert_eq!((slower.verdict(), slower.rounds), (Verdict::Regression, STARTS_TO_FAIL));
    let later = slower.records.requests.iter().filter(|record| record.round > 0);
    assert!(later.clone().count() > 0 && later.clone().all(|record| record.partial && record.scenario == "chat"));
}

#[test]
fn a_slowdown_that_goes_away_in_confirming_rounds_is_confirmed_by_whole_ones() {
    // A process that serves only `chat` never gets this far.
    let has_met_a_long_prompt = std::sync::Mutex::new(BTreeSet::new());
    let candidate = engine(0).changed(move |cue, record| {
        let mut lives = has_met_a_long_prompt.lock().unwrap();
        lives.extend((cue.request.size() > 200).then_some(cue.life));
        if cue.request.size() == 16 && lives.contains(&cue.life) { record.scaled(1.15) } else { record }
    });
    assert_eq!(with_init_config(candidate).verdict(), Verdict::Regression);
}

#[test]
fn no_process_meets_a_prompt_twice() {
    let caching = engine(0).changed(|cue, record| {
        assert!(!cue.is_repeated || cue.request.size() <= 2, "{:?}", cue.request);
        record.scaled(1.04)
    });
    assert!(with_init_config(caching).rounds > 2);
}

#[test]
fn a_cost_that_only_straight_requests_have_fails_in_request_turns() {
    let found = with_init_config(slowed_if(|cue| cue.turns == Turns::Request, 1.0));
    assert_eq!(found.verdict(), Verdict::Regression);
    assert!(found.records.requests.last().is_some_and(|record| !record.paced));
}

#[test]
fn a_leak_is_growth_past_the_tolerance_and_nothing_else() {
    let verdict = |before: fn(usize) -> u64, after: fn(usize) -> u64| {
        let found = check(
            &init_config("cores: 1"),
            Engine { bytes: before, ..engine(1) },
            Engine { bytes: after, ..engine(0) },
        );
        (found.verdict(), found.kinds().contains("leaks"))
    };
    const USUAL: u64 = 500_000_000;
    assert_eq!(verdict(|_| USUAL, |served| USUAL + 400_000 * served as u64), (Verdict::Regression, true));
    assert_eq!(verdict(|_| USUAL, |served| USUAL + 400_000 * served.min(90) as u64), (Verdict::Pass, false), "a pool");
    let collected = |served: usize| USUAL + 1_000_000 * (served % 25) as u64;
    assert_eq!(verdict(collected, |served| USUAL + 100_000 * (served % 250) as u64), (Verdict::Pass, false));
}

#[test]
fn an_engine_that_slows_down_over_many_requests_fails() {
    let ageing = engine(0).changed(|cue, record| record.scaled(1.0 + 0.15 * cue.number.saturating_sub(12) as f64));
    assert_eq!(with_init_config(ageing).verdict(), Verdict::Regression);
}

#[test]
fn answers_that_are_cut_short_are_an_error() {
    let cutting = engine(0).changed(|_, record| record.cut_to(2).into_owned());
    let found = check(&chat("checks: { ttft.p50: { tolerance: 10% } }", ""), engine(1), cutting);
    assert!(found.verdict() == Verdict::Error && found.kinds().contains("shorter_output"), "{:?}", found.results);
}

#[test]
fn a_check_without_samples_hides_no_others_failure() {
    let plan = chat("checks: { ttft.p50: { tolerance: 10% }, tpot.p50: { tolerance: 5% } }", "");
    let found = check(&plan, engine(1), engine(0).changed(|_, record| record.cut_to(1).scaled(2.0)));
    assert_eq!(Vec::from_iter(found.results.iter().map(CheckResult::verdict)), [Verdict::Regression, Verdict::Error]);
}

#[test]
fn a_budget_an_sla_or_a_rate_that_is_missed_three_times_over_fails() {
    for keys in [
        "checks: { tpot.p50: { budget: 25ms } }",
        "checks: { ttft.p99: { budget: 140ms } }",
        "checks: { tbt.tail: { budget: 25ms } }",
        "sla: { ttft: 140ms, violations: 1% }",
        "load: { concurrency: 2 }, requests: 4, checks: { throughput: { tolerance: 20% } }",
    ] {
        let noise = Noise { drift: 0.02, ..Noise::plain() };
        let found = check(&chat(keys, "time_limit: 1s"), noise.engine(1, 1), noise.engine(1, 0).slowed(2.0));
        assert_eq!(found.verdict(), Verdict::Regression, "{keys}: {:?}", found.results);
    }
}

#[test]
fn one_slow_process_breaks_no_budget_and_no_sla() {
    for keys in ["checks: { tpot.p50: { budget: 30ms } }", "sla: { tpot: 30ms, violations: 20% }"] {
        let noise = Noise { drift: 0.0, ..Noise::plain() };
        let first_is_slow =
            noise.engine(1, 0).changed(|cue, record| record.scaled(if cue.life < 2 { 2.0 } else { 1.0 }));
        let found = check(&chat(&format!("requests: 30, {keys}"), ""), noise.engine(1, 1), first_is_slow);
        assert!(found.verdict() <= Verdict::Inconclusive && found.rounds > 1, "{keys}: {:?}", found.results);
    }
}

#[test]
fn one_request_that_fails_in_every_process_fails_in_seven_starts_although_time_has_run_out() {
    let plan = |measure| chat("checks: { ttft.p50: { tolerance: 10% } }", measure);
    let is_the_first: fn(Cue) -> bool = |cue| cue.number == 0;
    for fails in [is_the_first, |cue| cue.request.output_tokens == 1] {
        let failing = |side| {
            engine(side).changed(move |cue, record| if fails(cue) { Record::failure("503", "") } else { record })
        };
        let found = check(&plan("time_limit: 1s"), engine(1), failing(0));
        assert_eq!((found.verdict(), found.rounds), (Verdict::Regression, STARTS_TO_FAIL), "{:?}", found.results);
        assert_eq!(check(&plan(""), failing(1), failing(0)).verdict(), Verdict::Pass);
    }
}

#[test]
fn a_slow_tail_alone_gets_the_samples_to_fail_when_time_has_run_out() {
    let plan = chat("requests: 4, checks: { ttft.p95: { tolerance: 10% } }", "time_limit: 1s, long_life: 0");
    let with_stalls = slowed_if(|cue| (cue.life * 5 + cue.number).is_multiple_of(7), 9.0);
    assert_eq!(check(&plan, engine(1), with_stalls).verdict(), Verdict::Regression);
}

#[test]
fn the_manuals_far_percentile_passes_unchanged_code_in_the_usual_rounds() {
    let chat = "target: engine, prompts: { tokens: [16, 64] }, output_tokens: 2";
    let plan = plan(&format!("scenarios: {{ chat: {{ {chat}, checks: {{ ttft.p95: {{ tolerance: 10% }} }} }} }}"));
    assert_eq!(check(&plan, Noise::plain().engine(1, 1), Noise::plain().engine(1, 0)).verdict(), Verdict::Pass);
}

#[test]
fn a_slow_start_up_gets_more_requests_and_no_more_starts() {
    let plan = chat("checks: { ttft.p50: { tolerance: 5% }, tpot.p50: { tolerance: 5% } }", "turns: token");
    let found = |load_time: Duration| {
        let noise = Noise { drift: 0.04, ..Noise::plain() };
        let [candidate, baseline] = [0, 1].map(|side| Engine { load_time, ..noise.engine(1, side) });
        check(&plan, baseline, candidate)
    };
    let (quick, slow) = (found(Duration::from_millis(10)), found(Duration::from_secs(60)));
    assert_eq!([quick.verdict(), slow.verdict()], [Verdict::Pass; 2]);
    assert!(slow.rounds <= 3 && slow.rounds < quick.rounds, "{} {}", slow.rounds, quick.rounds);
}

#[test]
fn sides_that_cannot_share_a_quiet_card_pass_within_four_rounds_and_a_restless_one_hides_nothing() {
    let template = include_str!("../../../templates/scenarios/gpu.yaml");
    let template: String = template.split_inclusive('\n').filter(|line| !line.contains("gpu_")).collect();
    let plan = with_scenarios(&template, "7680", "turns: process, time_limit: 2h");
    let run = |noise: &Noise, seed, slowdown| {
        let on_a_gpu = |side| Engine { device: "cuda:0", ..noise.engine(seed, side) };
        check(&plan, on_a_gpu(1), on_a_gpu(0).slowed(slowdown))
    };
    let quiet = Noise { token: 0.005, process: 0.004, drift: 0.004, ..Noise::default() };
    let restless = Noise { drift: 0.05, slow_drift: (0.05, 0.5), ..quiet.clone() };
    for seed in 0..5 {
        let unchanged = run(&quiet, seed, 0.0);
        assert!(unchanged.verdict() == Verdict::Pass && unchanged.rounds <= 4, "{} rounds", unchanged.rounds);
        assert_eq!(run(&quiet, seed, 0.075).verdict(), Verdict::Regression);
        assert_ne!(run(&restless, seed, 0.075).verdict(), Verdict::Pass);
    }
}
