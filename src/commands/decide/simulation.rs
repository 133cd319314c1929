//! Error rates of the real schedule, run loop and judge, counted on seeded noise.
//!
//! They give the figures in `docs/benchmarks.md`. `SIMULATED_REPORTS` sets the number of reports.

use std::time::Duration;

use latency_gate_core::judge::Verdict;
use latency_gate_core::plan::Plan;
use latency_gate_core::record::Record;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::noise::{Engine, IN_TIME_TURNS, IN_TOKEN_TURNS, Noise, Recording};
use super::tests::{Checked, check, init_config, pull_request};
use crate::run::scripted::{self, seed_of};

/// Shares of the reports.
#[derive(Debug)]
struct Rates {
    /// Those that do not exit with 0.
    red: f64,
    passed: f64,
}

fn count(name: &str, report: impl Fn(u64) -> Checked) -> Rates {
    let count: u64 = std::env::var("SIMULATED_REPORTS").map_or(100, |count| count.parse().unwrap());
    let of_seed = |seed| Some(report(seed)).map(|checked| (checked.time, checked.verdict()));
    let mut reports: Vec<(Duration, Verdict)> = (0..count).filter_map(of_seed).collect();
    reports.sort();
    let share = |is_counted: fn(Verdict) -> bool| {
        reports.iter().filter(|(_, verdict)| is_counted(*verdict)).count() as f64 / count as f64
    };
    let rates = Rates { red: share(|found| found >= Verdict::Error), passed: share(|found| found == Verdict::Pass) };
    let (red, passed, median) = (rates.red * 100.0, rates.passed * 100.0, reports[reports.len() / 2].0.as_secs());
    println!("{name}: of {count}, {red:.2}% red and {passed:.2}% passed, in a median of {median} s");
    rates
}

fn two_sides(name: &str, plan: &Plan, noise: &Noise, slowdown: f64) -> Rates {
    let name = format!("{name}, +{}%", slowdown * 100.0);
    count(&name, |seed| check(plan, noise.engine(seed, 1), noise.engine(seed, 0).slowed(slowdown)))
}

/// Each with `init`'s config, whose tightest tolerance is 5%.
fn noises() -> [(&'static str, Plan, Noise); 6] {
    [
        ("recorded time turns", "cores: 1", Noise::recorded(&IN_TIME_TURNS)),
        ("recorded token turns", "cores: 1, turns: token", Noise::recorded(&IN_TOKEN_TURNS)),
        ("drift", "cores: 1", Noise { drift: 0.2, slow_drift: (0.15, 0.9), ..Noise::plain() }),
        ("stalls", "cores: 1", Noise { stalls: 0.01, ..Noise::plain() }),
        ("heavy tails", "cores: 1", Noise { heavy_tails: true, ..Noise::plain() }),
        ("free cores", "", Noise { process: 0.025, ..Noise::plain() }),
    ]
    .map(|(name, measure, noise)| (name, init_config(measure), noise))
}

/// The base is slower than the blessed commit by `base`, and the candidate than the base by `own`.
fn three_sides(base: f64, own: f64) -> Rates {
    let (plan, noise) = (init_config("cores: 1"), Noise::recorded(&IN_TIME_TURNS));
    count(&format!("three sides, the base +{}% and its own +{}%", base * 100.0, own * 100.0), |seed| {
        let candidate = noise.engine(seed, 0).slowed((1.0 + base) * (1.0 + own) - 1.0);
        pull_request(&plan, [noise.engine(seed, 1).slowed(base), noise.engine(seed, 2), candidate], None)
    })
}

#[test]
fn unchanged_code_is_not_red_under_any_noise() {
    let found = noises().map(|(name, plan, noise)| two_sides(name, &plan, &noise, 0.0));
    assert!(found.iter().all(|rates| rates.red <= 0.001), "{found:?}");
}

#[test]
fn unchanged_code_is_not_red_with_three_sides() {
    assert!(three_sides(0.0, 0.0).red <= 0.001);
}

#[test]
fn unchanged_code_with_two_speeds_is_not_red() {
    let found = [0.5, 0.15].map(|slow_processes| {
        let noise = Noise { slow_processes, ..Noise::recorded(&IN_TIME_TURNS) };
        two_sides(&format!("two speeds, {slow_processes} slow"), &init_config("cores: 1"), &noise, 0.0)
    });
    assert!(found.iter().all(|rates| rates.red <= 0.005), "{found:?}");
}

#[test]
fn slower_by_half_the_tolerance_is_seldom_red() {
    let found = noises().map(|(name, plan, noise)| two_sides(name, &plan, &noise, 0.025));
    assert!(found.iter().chain([&three_sides(0.0, 0.025)]).all(|rates| rates.red <= 0.01), "{found:?}");
}

#[test]
fn slower_by_one_and_a_half_times_the_tolerance_is_red() {
    let found = noises().map(|(name, plan, noise)| two_sides(name, &plan, &noise, 0.075));
    assert!(found.iter().chain([&three_sides(0.0, 0.075)]).all(|rates| rates.red >= 0.95), "{found:?}");
}

#[test]
fn a_slower_base_makes_a_pull_request_red_only_with_its_own_slowdown() {
    assert!(three_sides(0.05, 0.0).red <= 0.001 && three_sides(0.2, 0.0).red <= 0.001);
    assert!(three_sides(0.04, 0.04).red >= 0.95);
}

fn chat(checks: &str, route_checks: &str, measure: &str) -> Plan {
    let route = "graph: { sequence: [{ call: chat }, { parallel: [{ call: chat }, { call: chat }] }] }";
    scripted::plan(&format!(
        "measure: {{ time_limit: 100h, long_life: 0, {measure} }}
scenarios: {{ chat: {{ target: engine, prompts: {{ tokens: [16] }}, output_tokens: 9, checks: {{ {checks} }} }} }}
routes: {{ answer: {{ {route}, checks: {{ {route_checks} }} }} }}"
    ))
}

#[test]
fn means_tails_and_routes_are_seldom_red_at_half_their_tolerance() {
    let checks = ["ttft.p50", "tpot.mean", "tbt.p95", "tbt.tail"].map(|name| format!("{name}: {{ tolerance: 5% }}"));
    let recorded = |name| Noise::recorded(&Recording::of_records(&format!("recordings/{name}")));
    for (name, measure, noise) in [
        ("stalls", "cores: 1", Noise { stalls: 0.01, ..Noise::plain() }),
        ("recorded token turns", "cores: 1, turns: token", recorded("same-core-token-turns")),
        ("recorded request turns", "cores: 1, turns: request", recorded("same-core-request-turns")),
        ("recorded free cores", "turns: token", recorded("free-cores-token-turns")),
    ] {
        let plan = chat(&checks.join(", "), "total.p95: { tolerance: 5% }", measure);
        assert!(two_sides(&format!("every kind of check, {name}"), &plan, &noise, 0.025).red <= 0.01);
    }
}

#[test]
fn on_the_h200s_recordings_unchanged_code_passes_and_slowdowns_fail() {
    let chat = "target: engine, prompts: { tokens: [128] }, output_tokens: 24";
    let checks = "checks: { ttft.p50: { tolerance: 10% }, tpot.p50: { tolerance: 5% } }";
    let plan = scripted::plan(&format!("measure: {{ cores: 1 }}\nscenarios: {{ chat: {{ {chat}, {checks} }} }}"));
    for name in ["candle-1b-token-turns", "graph-1b-token-turns"] {
        let noise = Noise { process: 0.0035, ..Noise::recorded(&Recording::of_records(&format!("h200/{name}"))) };
        let [unchanged, half, over] = [0.0, 0.025, 0.075].map(|slowdown| {
            count(&format!("H200, {name}, +{}%", slowdown * 100.0), |seed| {
                let on_gpu = |side| Engine { device: "cuda:0", ..noise.engine(seed, side) };
                check(&plan, on_gpu(1), on_gpu(0).slowed(slowdown))
            })
        });
        assert!(unchanged.passed >= 0.95 && half.red <= 0.01 && over.red >= 0.95, "{name}");
    }
}

#[test]
fn rare_long_gaps_never_pass_although_the_median_stands() {
    let plan = chat("tpot.p50: { tolerance: 5% }, tbt.tail: { tolerance: 10% }", "", "cores: 1");
    let noise = Noise::recorded(&Recording::of_records("recordings/same-core-token-turns"));
    let found = count("2% of gaps three times as long", |seed| {
        let stalling = noise.engine(seed, 0).changed(move |cue, record| {
            let mut random = ChaCha8Rng::seed_from_u64(seed_of((seed, cue.life, cue.number)));
            let stall = |gap: &f64| if random.random_bool(0.02) { 3.0 * gap } else { *gap };
            Record { gaps_ms: record.gaps_ms.iter().map(stall).collect(), ..record }
        });
        check(&plan, noise.engine(seed, 1), stalling)
    });
    assert!(found.passed == 0.0 && found.red >= 0.75, "{found:?}");
}

fn stalling(name: &str, plan: &Plan, stalls: [f64; 2], slowdown: f64) -> Rates {
    let [baseline, candidate] =
        stalls.map(|stalls| Noise { stalls, token: 0.04, drift: 0.0, slow_drift: (0.02, 0.0), ..Noise::plain() });
    count(name, |seed| check(plan, baseline.engine(seed, 1), candidate.engine(seed, 0).slowed(slowdown)))
}

/// A mean's interval cannot cover stalls that the sample has not met, which `docs/verdict.md` states as a limit.
#[test]
fn a_mean_errs_only_near_its_tolerance_when_one_side_stalls() {
    let plan = chat("ttft.mean: { tolerance: 5% }", "", "cores: 1");
    // Stalls on 2% of a side's times make its true mean 4% longer.
    assert_eq!(stalling("mean, only the baseline stalls", &plan, [0.02, 0.0], 0.0).red, 0.0);
    assert!(stalling("mean at half the tolerance, baseline stalls", &plan, [0.02, 0.0], 1.025 * 1.04 - 1.0).red < 0.5);
    assert!(stalling("mean at the tolerance, candidate stalls", &plan, [0.0, 0.02], 1.05 / 1.04 - 1.0).passed < 0.6);
    assert!(stalling("mean +20% through stalls alone", &plan, [0.0, 0.1], 0.0).passed < 0.1);
}

#[test]
fn rare_stalls_neither_fail_an_unchanged_route_nor_slip_through_one() {
    let plan = chat("", "total.p95: { tolerance: 5% }", "cores: 1");
    assert!(stalling("route at half the tolerance, both sides stall", &plan, [0.01; 2], 0.025).red <= 0.01);
    assert!(stalling("route, no side stalls", &plan, [0.0; 2], 0.0).passed >= 0.95);
    assert!(stalling("route, both sides stall", &plan, [0.01; 2], 0.0).passed >= 0.5);
    assert_eq!(stalling("route, only the candidate stalls", &plan, [0.0, 0.01], 0.0).passed, 0.0);
}

#[test]
fn a_budget_holds_its_error_rate_unless_the_machine_drifts_slowly() {
    let plan = chat("tpot.p50: { budget: 22ms }", "", "cores: 1");
    for (memory, most_red) in [(0.0, 0.01), (0.5, 0.01), (0.9, 0.1)] {
        let noise = Noise { drift: 0.02, slow_drift: (0.1, memory), ..Noise::plain() };
        let found = two_sides(&format!("budget at the true median, drift memory {memory}"), &plan, &noise, 0.0);
        assert!(found.red <= most_red, "{found:?}");
    }
}
