//! Error rates of the real run loop and judge, counted on seeded noise.
//!
//! The tests run a few hundred reports each. `SIMULATED_REPORTS=1000` gives the figures in `docs/verdict.md`.

use std::path::Path;
use std::rc::Rc;

use latency_gate_core::judge::{CheckResult, Verdict};
use latency_gate_core::plan::Plan;
use latency_gate_core::record::{self, Record, sample_record};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::tests::{check, check_on};
use crate::record::jsonl;
use crate::run::scripted::{self, Cue, ScriptedHost};

const ROUNDS: usize = 40;
const REQUESTS: usize = 4;

/// Baseline and candidate, each in the order of rounds.
type Run = [Vec<Record>; 2];

fn plan(scenario_checks: &str, route_checks: &str) -> Plan {
    let route = "graph: { sequence: [{ call: chat }, { parallel: [{ call: chat }, { call: chat }] }] }";
    let requests = format!("target: engine, prompts: {{ tokens: [16] }}, output_tokens: 9, requests: {REQUESTS}");
    scripted::plan(&format!(
        "measure: {{ max_rounds: {ROUNDS}, time_limit: 100h }}
scenarios: {{ chat: {{ {requests}, checks: {{ {scenario_checks} }} }} }}
routes: {{ answer: {{ {route}, checks: {{ {route_checks} }} }} }}"
    ))
}

fn every_kind_of_check() -> Plan {
    let checks =
        ["ttft.p50", "tpot.p50", "tpot.mean", "tbt.p95", "tbt.tail"].map(|name| format!("{name}: {{ tolerance: 5% }}"));
    plan(&checks.join(", "), "total.p95: { tolerance: 5% }")
}

/// Plays each side's records to the real run loop.
fn decide(plan: &Plan, run: Run) -> Verdict {
    let [baseline, candidate] = run.map(|records| move |cue: Cue| records[cue.life * REQUESTS + cue.number].clone());
    let mut host = ScriptedHost::new();
    host.plays_only_the_workload = true;
    Verdict::worst(check_on(&host, plan, baseline, candidate).0.iter().map(CheckResult::verdict))
}

#[derive(Debug)]
struct Rates {
    failed: f64,
    passed: f64,
}

fn rates(name: &str, plan: &Plan, mut run: impl FnMut(&mut ChaCha8Rng) -> Run) -> Rates {
    count(name, |random| decide(plan, run(random)))
}

fn count(name: &str, mut verdict: impl FnMut(&mut ChaCha8Rng) -> Verdict) -> Rates {
    let reports: u64 = std::env::var("SIMULATED_REPORTS").map_or(400, |count| count.parse().unwrap());
    let verdicts: Vec<Verdict> = (0..reports).map(|seed| verdict(&mut ChaCha8Rng::seed_from_u64(seed))).collect();
    let share = |verdict| verdicts.iter().filter(|&&found| found == verdict).count() as f64 / reports as f64;
    let rates = Rates { failed: share(Verdict::Regression), passed: share(Verdict::Pass) };
    println!("{name}: of {reports}, {:.2}% failed and {:.2}% passed", rates.failed * 100.0, rates.passed * 100.0);
    rates
}

pub fn normal(random: &mut ChaCha8Rng) -> f64 {
    (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * random.random::<f64>()).cos()
}

/// Standard deviations of log times, and chances.
#[derive(Clone, Copy)]
struct Noise {
    token: f64,
    heavy_tails: bool,
    process: f64,
    load_order: f64,
    /// The machine's speed, shared by both sides, and how much of it one round hands to the next.
    drift: f64,
    drift_memory: f64,
    /// For each side, the chance that a time is three times as long.
    stalls: [f64; 2],
}

const PLAIN: Noise = Noise {
    token: 0.04,
    heavy_tails: false,
    process: 0.005,
    load_order: 0.01,
    drift: 0.02,
    drift_memory: 0.0,
    stalls: [0.0; 2],
};

impl Noise {
    fn time(self, ms: f64, side: usize, random: &mut ChaCha8Rng) -> f64 {
        let student_3 =
            if self.heavy_tails { ((0..3).map(|_| normal(random).powi(2)).sum::<f64>() / 3.0).sqrt() } else { 1.0 };
        let stall = if random.random_bool(self.stalls[side]) { 3.0 } else { 1.0 };
        ms * (self.token * normal(random) / student_3).min(4.0).exp() * stall
    }

    fn run(self, random: &mut ChaCha8Rng) -> Run {
        let (mut run, mut machine) = (Run::default(), normal(random));
        for round in 0..ROUNDS {
            machine = self.drift_memory * machine + (1.0 - self.drift_memory.powi(2)).sqrt() * normal(random);
            for (side, records) in run.iter_mut().enumerate() {
                let loaded_first = round % 2 == side;
                let speed =
                    (self.drift * machine + self.process * normal(random) + self.load_order * f64::from(loaded_first))
                        .exp();
                for _ in 0..REQUESTS {
                    let gaps: Vec<f64> = (0..8).map(|_| self.time(30.0 * speed, side, random)).collect();
                    records.push(sample_record(self.time(150.0 * speed, side, random), &gaps));
                }
            }
        }
        run
    }
}

fn read(fixture: &str) -> Vec<Record> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{fixture}.jsonl"));
    jsonl::parse(&std::fs::read_to_string(path).unwrap()).unwrap()
}

/// Draws rounds of a recording of unchanged code without replacement, with either side as the baseline.
/// The side that was loaded first goes where the run loop loads first.
fn recording(name: &str) -> impl Fn(&mut ChaCha8Rng) -> Run {
    let sides = ["a", "b"].map(|side| read(&format!("recordings/{name}-{side}")));
    move |random| {
        let rounds = sides.each_ref().map(record::by_round);
        let mut order: Vec<usize> = rounds[0].keys().copied().collect();
        order.shuffle(random);
        let mut run = Run::default();
        for (round, recorded) in order.into_iter().take(ROUNDS).enumerate() {
            let a_was_first = rounds[0][&recorded][0].loaded_first.unwrap_or(random.random_bool(0.5));
            let swap = usize::from(a_was_first != (round % 2 == 0));
            for (side, records) in run.iter_mut().enumerate() {
                records.extend(rounds[side ^ swap][&recorded].iter().copied().cloned());
            }
        }
        run
    }
}

fn slowed([baseline, candidate]: Run, slowdown: f64) -> Run {
    [baseline, candidate.iter().map(|record| record.scaled(1.0 + slowdown)).collect()]
}

/// The allowance for luck is then at its smallest.
fn on_one_core(mut plan: Plan) -> Plan {
    plan.measure.cores = Some(1);
    plan
}

fn assert_few_false_failures(name: &str, run: impl Fn(&mut ChaCha8Rng) -> Run) {
    let plan = if name.starts_with("free-cores") { every_kind_of_check() } else { on_one_core(every_kind_of_check()) };
    let found = rates(&format!("at the tolerance, {name}"), &plan, |random| slowed(run(random), 0.05));
    assert!(found.failed <= 0.01 && found.passed <= 0.05, "{found:?}");
}

/// A lone check spends the whole risk, and can be decided at the earliest looks.
#[test]
fn one_median_holds_its_error_rates_with_any_luck_up_to_free_cores() {
    let on_free_cores = plan("tpot.p50: { tolerance: 5% }", "");
    let on_one = on_one_core(on_free_cores.clone());
    // A pair's luck is 1.4 times a process's.
    for (plan, cores, process, token) in [
        (&on_one, "one core", 0.006, 0.04),
        (&on_one, "one core", 0.006, 0.3),
        (&on_one, "one core", 0.01, 0.02),
        (&on_free_cores, "free cores", 0.03, 0.04),
    ] {
        let name = format!("one median at the tolerance, {cores}, luck {process}, noise {token}");
        let found =
            rates(&name, plan, |random| slowed(Noise { process, token, load_order: 0.003, ..PLAIN }.run(random), 0.05));
        assert!(found.failed <= 0.01 && found.passed <= 0.05, "{found:?}");
    }
}

/// Answers each request with a recorded one, the same moment on both sides, and gives each process its luck.
fn h200(name: &str) -> impl Fn(&Plan, f64, &mut ChaCha8Rng) -> Verdict {
    let sides = ["a", "b"].map(|side| Rc::new(read(&format!("h200/{name}-{side}"))));
    move |plan, slowdown, random| {
        let (seed, is_unchanged): (u64, bool) = (random.random(), !name.contains("casts"));
        let play = |side: usize, factor: f64| {
            let sides = sides.clone();
            move |cue: Cue| {
                let random =
                    |key: usize| ChaCha8Rng::seed_from_u64(seed.wrapping_add((cue.life * 10_000 + key) as u64));
                let luck = 0.0035 * normal(&mut random(9_000 + side));
                let mut moment = random(cue.number);
                // A recording of unchanged code has a small change of its own, which swapping takes out.
                let records = &sides[side ^ usize::from(is_unchanged && moment.random())];
                records[moment.random_range(0..records.len())]
                    .cut_to(cue.request.output_tokens)
                    .scaled(factor * luck.exp())
            }
        };
        Verdict::worst(check(plan, play(0, 1.0), play(1, 1.0 + slowdown)).iter().map(CheckResult::verdict))
    }
}

fn h200_plan(checks: &str) -> Plan {
    let chat = format!("target: engine, prompts: {{ tokens: [128] }}, output_tokens: 24, checks: {{ {checks} }}");
    scripted::plan(&format!("measure: {{ cores: 1 }}\nscenarios: {{ chat: {{ {chat} }} }}"))
}

#[test]
fn the_h200s_recordings_raise_few_false_failures() {
    let plan = h200_plan("ttft.p50: { tolerance: 5% }, tpot.p50: { tolerance: 5% }");
    for name in ["candle-1b-token-turns", "candle-1b-request-turns", "graph-1b-request-turns"] {
        let run = h200(name);
        let found = count(&format!("at the tolerance, H200, {name}"), |random| run(&plan, 0.05, random));
        assert!(found.failed <= 0.01 && found.passed <= 0.05, "{found:?}");
    }
}

#[test]
fn on_the_h200_unchanged_code_passes_and_the_recorded_casts_fail() {
    let (unchanged, casts) = (h200("candle-1b-token-turns"), h200("candle-1b-casts-token-turns"));
    let plan = h200_plan("ttft.p50: { tolerance: 10% }, tpot.p50: { tolerance: 5% }");
    assert!(count("H200, unchanged", |random| unchanged(&plan, 0.0, random)).passed >= 0.95);
    let plan = h200_plan("tpot.p50: { tolerance: 2% }");
    assert!(count("H200, +4.2% at 2%", |random| casts(&plan, 0.0, random)).failed >= 0.9);
}

#[test]
fn heavy_tails_raise_few_false_failures() {
    assert_few_false_failures("heavy tails", |random| Noise { heavy_tails: true, ..PLAIN }.run(random));
}

#[test]
fn drift_raises_few_false_failures() {
    assert_few_false_failures("drift", |random| Noise { drift: 0.15, drift_memory: 0.9, ..PLAIN }.run(random));
}

#[test]
fn stalls_raise_few_false_failures() {
    assert_few_false_failures("stalls", |random| Noise { stalls: [0.01; 2], ..PLAIN }.run(random));
}

#[test]
fn offsets_of_whole_processes_raise_few_false_failures() {
    assert_few_false_failures("process offsets", |random| {
        Noise { process: 0.04, load_order: 0.02, ..PLAIN }.run(random)
    });
}

#[test]
fn recordings_raise_few_false_failures() {
    for name in ["same-core-token-turns", "same-core-request-turns", "free-cores-token-turns"] {
        assert_few_false_failures(name, recording(name));
    }
}

#[test]
fn on_recorded_token_turns_unchanged_code_passes_and_real_slowdowns_fail() {
    let run = recording("same-core-token-turns");
    let at = |tolerance: &str| on_one_core(plan(&format!("tpot.p50: {{ tolerance: {tolerance} }}"), ""));
    assert!(rates("unchanged at 5%", &at("5%"), &run).passed >= 0.9);
    assert!(rates("+10% at 5%", &at("5%"), |random| slowed(run(random), 0.1)).failed >= 0.95);
    assert!(rates("+4% at 2%", &at("2%"), |random| slowed(run(random), 0.04)).failed >= 0.9);
}

#[test]
fn rare_long_gaps_never_pass_although_the_median_stands() {
    let run = recording("same-core-token-turns");
    let found = rates(
        "2% of gaps three times as long",
        &plan("tpot.p50: { tolerance: 5% }, tbt.tail: { tolerance: 10% }", ""),
        |random| {
            let mut run = run(random);
            for gap in run[1].iter_mut().flat_map(|record| &mut record.gaps_ms) {
                if random.random_bool(0.02) {
                    *gap *= 3.0;
                }
            }
            run
        },
    );
    assert!(found.passed == 0.0 && found.failed >= 0.75, "{found:?}");
}

/// A mean's interval cannot cover stalls that the sample has not met, which `docs/verdict.md` states as a limit.
#[test]
fn a_mean_errs_only_near_its_tolerance_when_one_side_stalls() {
    let plan = plan("ttft.mean: { tolerance: 5% }", "");
    let stalling =
        |stalls, slowdown| move |random: &mut ChaCha8Rng| slowed(Noise { stalls, ..PLAIN }.run(random), slowdown);
    // Stalls on 2% of a side's times make its true mean 4% longer.
    assert_eq!(rates("mean, only the baseline stalls", &plan, stalling([0.02, 0.0], 0.0)).failed, 0.0);
    assert!(
        rates("mean at the tolerance, baseline stalls", &plan, stalling([0.02, 0.0], 1.05 * 1.04 - 1.0)).failed < 0.5
    );
    assert!(
        rates("mean at the tolerance, candidate stalls", &plan, stalling([0.0, 0.02], 1.05 / 1.04 - 1.0)).passed < 0.6
    );
    assert!(rates("mean +20% through stalls alone", &plan, stalling([0.0, 0.1], 0.0)).passed < 0.1);
}

#[test]
fn rare_stalls_neither_fail_an_unchanged_route_nor_mostly_slip_through_one() {
    let plan = plan("", "total.p95: { tolerance: 5% }");
    let both = |random: &mut ChaCha8Rng| slowed(Noise { stalls: [0.01; 2], ..PLAIN }.run(random), 0.05);
    assert!(rates("route at the tolerance, both sides stall", &plan, both).failed <= 0.01);
    assert!(
        rates("route, only the candidate stalls", &plan, |random| Noise { stalls: [0.0, 0.01], ..PLAIN }.run(random))
            .passed
            < 0.3
    );
}

#[test]
fn a_budget_holds_its_error_rate_unless_the_machine_drifts_slowly() {
    let plan = plan("tpot.p50: { budget: 30ms }", "");
    for (drift_memory, most_failed) in [(0.0, 0.01), (0.5, 0.01), (0.9, 0.1)] {
        let noise = Noise { drift: 0.1, drift_memory, load_order: 0.0, ..PLAIN };
        let found = rates(&format!("budget at the true median, drift memory {drift_memory}"), &plan, |random| {
            noise.run(random)
        });
        assert!(found.failed <= most_failed, "{found:?}");
    }
}
