//! The laws of a verdict, through the schedule, the run loop and the judge.

use latency_gate_core::judge::{Acceptance, Allowance, Verdict};
use latency_gate_core::metric::Metric;
use latency_gate_core::plan::Plan;
use latency_gate_core::record::Record;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::noise::{Engine, Noise};
use super::tests::{check, pull_request};
use crate::run::scripted::plan;

#[derive(Debug, Clone)]
struct Setting {
    config: String,
    /// What a pull request's base has added since the blessed commit. `None` for a run of two sides.
    base: Option<f64>,
    accepted: Option<f64>,
    seed: u64,
}

prop_compose! {
    fn setting()(
        metric in select(Metric::times().filter(|metric| !metric.needs_load()).collect::<Vec<_>>()),
        statistic in select(&["mean", "p1", "p50", "p50", "p50", "p90", "p95", "p99", "p99.9", "tail"][..]),
        tolerance in 2..=60,
        budget in select(&["", "", "budget: 10ms", "budget: 1h"][..]),
        is_of_route: bool,
        lengths in select(&["16", "16, 64", "8, 16, 32, 64, 128"][..]),
        requests in select(&["", "requests: 1", "requests: 7"][..]),
        measure in select(&["", "max_rounds: 10", "time_limit: 1s", "time_limit: 1m", "turns: token", "turns: process"][..]),
        base in prop::option::of(-0.2..0.5),
        accepted in prop::option::of(0.0..0.3),
        seed: u64,
    ) -> Setting {
        let checks = format!("checks: {{ {}.{statistic}: {{ tolerance: {tolerance}%, {budget} }} }}", metric.name());
        let chat = format!("target: engine, prompts: {{ tokens: [{lengths}] }}, output_tokens: 4");
        let subjects = if is_of_route && metric.definition().of_routes {
            format!("scenarios: {{ chat: {{ {chat}, {requests} }} }}\nroutes: {{ answer: {{ graph: {{ call: chat }}, {checks} }} }}")
        } else {
            format!("scenarios: {{ chat: {{ {chat}, {checks}, {requests} }} }}")
        };
        Setting { config: format!("measure: {{ cores: 1, {measure} }}\n{subjects}"), base, accepted, seed }
    }
}

impl Setting {
    fn engine(&self, side: usize) -> Engine {
        Noise { drift: 0.02, ..Noise::plain() }.engine(self.seed, side)
    }

    fn plan(&self) -> Plan {
        plan(&self.config)
    }

    /// For a candidate that takes `factor` times as long as what it was made from, and is changed further by `more`.
    fn verdict_with(&self, factor: f64, more: fn(Record) -> Record) -> Verdict {
        let base = self.base.unwrap_or(0.0);
        let candidate = self.engine(0).changed(move |_, record| more(record.scaled((1.0 + base) * factor)));
        let acceptance = |up_to| Acceptance { up_to: Some(up_to), ..Acceptance::default() };
        let allowance =
            self.accepted.map(|up_to| Allowance { changes: vec![vec![acceptance(up_to)]], is_on_top: false });
        match self.base {
            None => check(&self.plan(), self.engine(1), candidate),
            Some(_) => pull_request(&self.plan(), [self.engine(1).slowed(base), self.engine(2), candidate], allowance),
        }
        .verdict()
    }

    fn verdict(&self, factor: f64) -> Verdict {
        self.verdict_with(factor, |record| record)
    }
}

proptest! {
    #![proptest_config(Config { cases: 60, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_slower_candidate_never_gets_a_better_verdict(setting in setting(), factor in 0.9..1.6, more in 1.05..1.5) {
        prop_assert!(setting.verdict(factor) <= setting.verdict(factor * more));
    }

    #[test]
    fn a_candidate_three_times_as_slow_fails_within_the_runs_own_limits(setting in setting()) {
        prop_assert_eq!(setting.verdict(3.0), Verdict::Regression);
    }

    #[test]
    fn swapping_the_sides_never_gives_two_failures(setting in setting(), slowdown in -0.3..0.5) {
        // A budget is of one side alone, so both can be over it.
        let plan = plan(&setting.config.replace("budget: 10ms", ""));
        let (one, other) = (setting.engine(0), setting.engine(1).slowed(slowdown));
        let verdicts = [check(&plan, one.clone(), other.clone()).verdict(), check(&plan, other, one).verdict()];
        prop_assert_ne!(verdicts, [Verdict::Regression; 2]);
    }

    #[test]
    fn a_doubt_never_makes_a_pass_or_hides_a_failure(setting in setting(), factor in select(&[1.0, 3.0][..])) {
        let with_untimed_work = setting.verdict_with(factor, |record| Record { untimed_ms: Some(1e5), ..record });
        prop_assert!(with_untimed_work >= setting.verdict(factor).max(Verdict::Inconclusive));
    }

    #[test]
    fn a_pull_request_that_changes_nothing_is_never_red(setting in setting(), base in -0.5..2.0) {
        let setting = Setting { base: Some(base), ..setting };
        prop_assert!(setting.verdict(1.0) <= Verdict::Inconclusive);
    }
}
