//! The laws of the judge, on seeded noise and over every kind of check that a config can state.

#![allow(clippy::disallowed_macros, reason = "proptest formats its own messages")]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::samples::{self, Pairing, judge, plan, rounds};
use super::{About, Advice, CheckResult, Effect, Finding, Limit, Verdict};
use crate::metric::{Check, CheckName, Metric, Sla, Statistic, Unit};
use crate::plan::{Plan, Route};
use crate::record::usage::{GpuToken, Usage};
use crate::record::{Length, Record, Records, sample_record};

fn settings() -> ProptestConfig {
    ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// A check of speed on a scenario or a route, and a noisy run of unchanged code to hold it to.
#[derive(Debug, Clone)]
struct Setting {
    check: CheckName,
    on_route: bool,
    tolerance: Option<f64>,
    /// The room that the budget leaves over the baseline's own figure.
    headroom: Option<f64>,
    pairing: Pairing,
    rounds: usize,
    lengths: usize,
    noise: f64,
    seed: u64,
}

fn checks() -> impl Strategy<Value = CheckName> {
    let metrics: Vec<Metric> = Metric::nameable()
        .filter(|metric| !metric.counts_calls() && ![Metric::ErrorRate, Metric::OutputMismatch].contains(metric))
        .collect();
    let statistics = prop_oneof![
        Just(Statistic::MEDIAN),
        Just(Statistic::Mean),
        Just(Statistic::Tail),
        prop::sample::select(vec![0.01, 1.0, 90.0, 95.0, 99.0, 99.99]).prop_map(Statistic::Percentile),
        (1.0..99.0).prop_map(Statistic::Percentile),
    ];
    (prop::sample::select(metrics), statistics)
        .prop_map(|(metric, statistic)| metric.at(if metric.is_time() { statistic } else { Statistic::Mean }))
}

prop_compose! {
    fn setting(fewest_rounds: usize)(
        check in checks(),
        on_route: bool,
        (tolerance, headroom) in prop_oneof![
            (0.0..0.5).prop_map(|tolerance| (Some(tolerance), None)),
            (0.0..0.5).prop_map(|headroom| (None, Some(headroom))),
            (0.0..0.5, 0.0..0.5).prop_map(|(tolerance, headroom)| (Some(tolerance), Some(headroom))),
        ],
        pairing in prop::sample::select(vec![Pairing::Paired, Pairing::Unpaired]),
        rounds in fewest_rounds..=26,
        lengths in prop::sample::select(vec![1, 2, 4]),
        noise in 0.0..0.05,
        seed: u64,
    ) -> Setting {
        let on_route = on_route && check.metric.definition().of_routes;
        Setting { check, on_route, tolerance, headroom, pairing, rounds, lengths, noise, seed }
    }
}

const GPU_WORK: f64 = 600.0;

impl Setting {
    /// One side's records, in which everything takes `factor` times as long.
    fn side(&self, stream: u64, factor: f64) -> Vec<Record> {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(stream);
        let of_process: Vec<f64> = (0..self.rounds).map(|_| random.random_range(-1.0..=1.0)).collect();
        rounds(self.rounds, |round, request| {
            let mut time =
                |ms: f64| ms * factor * (self.noise * (of_process[round] + random.random_range(-1.0..=1.0))).exp();
            let length = 16 * (1 + request % self.lengths);
            let (load_ms, bytes) = (Some(time(500.0)), Some(time(1e9) as u64));
            let exact = GPU_WORK * factor;
            let gpu_tokens =
                vec![GpuToken { start: 0, prompt_tokens: 16, time_ms: exact, kernels: exact, reads: exact }];
            let usage = Usage {
                load_ms,
                gpu_tokens,
                memory_bytes: bytes,
                serving_memory_bytes: bytes,
                gpu_memory_bytes: bytes,
                ..Usage::default()
            };
            Record {
                process_usage: (request == 0).then(|| Box::new(usage)),
                input_tokens: Some(length),
                loaded_first: Some(round as u64 % 2 == stream),
                start_ms: Some(500.0 * factor * request as f64),
                queue_ms: Some(time(20.0)),
                send_lag_ms: Some(time(0.1)),
                ..sample_record(time(50.0 + length as f64), &[10.0; 8].map(&mut time))
            }
        })
    }

    fn plan_with(&self, tolerance: Option<f64>, budget: Option<f64>) -> Plan {
        let check = Check { name: self.check, tolerance, budget, line: None };
        let mut plan = plan((!self.on_route).then_some(check));
        plan.scenarios[0].sla = Some(Sla(vec![(Metric::Ttft, 1e6)]));
        if self.on_route {
            let graph = serde_json::json!({ "sequence": [{ "call": { "scenario": "chat" } }, { "call": { "scenario": "chat" } }] });
            plan.routes.push(Route {
                name: "answer".into(),
                graph: serde_json::from_value(graph).unwrap(),
                checks: vec![check],
            });
        }
        plan
    }

    /// The budget that leaves its headroom over the slowest that unchanged code could be.
    fn budget(&self) -> Option<f64> {
        let room = 1.0 + self.headroom?;
        if self.check.metric.is_traced() {
            return Some(room * GPU_WORK);
        }
        let plan = self.plan_with(Some(0.0), None);
        let (records, graphs, looks) = (self.side(0, 1.0), plan.graphs(), crate::stats::looks::Looks::once());
        let records = Records::from(records);
        let side = records.observe(&graphs);
        let comparison = super::Comparison::new(&plan, super::Baseline::None, side, looks, 0);
        let limit_ms =
            room * side.best_guess(comparison.subject(if self.on_route { "answer" } else { "chat" }), self.check)?;
        Some(if self.check.metric.unit() == Unit::PerSecond { 1e3 / limit_ms } else { limit_ms })
    }

    fn judge(&self, baseline: &[Record], candidate: &[Record]) -> CheckResult {
        // A rate's tolerance is the share that may be lost.
        let tolerance = self
            .tolerance
            .map(|more| if self.check.metric.unit() == Unit::PerSecond { more / (1.0 + more) } else { more });
        judge(&self.plan_with(tolerance, self.budget()), baseline, candidate, self.pairing).remove(0)
    }

    fn verdict_at(&self, factor: f64) -> Verdict {
        self.judge(&self.side(0, 1.0), &self.side(1, factor)).verdict()
    }
}

fn findings() -> impl Strategy<Value = Finding> {
    let limits = vec![Limit::Tolerance(None), Limit::Tolerance(Some(Length::between(8, 8))), Limit::Budget];
    let excuse = || (prop::sample::select(limits.clone()), 1.0..2.0);
    prop_oneof![
        (1.0..2.0).prop_map(samples::over_tolerance),
        (1.0..2.0).prop_map(|excess| Finding::OverBudget { excess }),
        excuse().prop_map(|(limit, up_to)| Finding::SendLag { limit, up_to }),
        excuse().prop_map(|(limit, up_to)| Finding::Inherited { limit, up_to, is_open: false }),
        prop::sample::select(vec![
            Finding::Drifted,
            Finding::Accepted { reason: String::new(), figures: true },
            Finding::CrossesLimit,
        ]),
        doubts(),
    ]
}

fn doubts() -> impl Strategy<Value = Finding> {
    prop::sample::select(vec![
        Finding::Undecided { advice: Advice::Unbounded, looks_slower: true },
        Finding::TailUnseen,
        Finding::ShareLooksOver,
        Finding::ClientLagged,
        Finding::UncheckedFailures,
        Finding::UntimedWorkGrew { baseline_ms: 0.0, candidate_ms: 9.0 },
        Finding::ComparedWithItself,
    ])
}

proptest! {
    #![proptest_config(settings())]

    #[test]
    fn a_slower_candidate_never_gets_a_better_verdict(setting in setting(2), factor in 0.8..2.0, more in 1.0..1.5) {
        prop_assert!(setting.verdict_at(factor) <= setting.verdict_at(factor * more));
    }

    #[test]
    fn more_failed_or_late_requests_never_get_a_better_verdict(
        metric in prop::sample::select(vec![Metric::ErrorRate, Metric::Sla]),
        limit in 0.0..0.5,
        bad in 0..40_usize,
        more in 1..39_usize,
    ) {
        let mut plan = plan([Check { name: metric.at(Statistic::Mean), tolerance: None, budget: Some(limit), line: None }]);
        plan.scenarios[0].sla = Some(Sla(vec![(Metric::Ttft, 100.0)]));
        let side = |bad: usize| rounds(20, |round, request| match (4 * round + request < bad, metric) {
            (true, Metric::ErrorRate) => Record { scenario: "chat".into(), ..Record::failure("error", "busy") },
            (true, _) => sample_record(150.0, &[1.0]),
            (false, _) => sample_record(50.0, &[1.0]),
        });
        let verdict = |bad| judge(&plan, &side(0), &side(bad), Pairing::Paired)[0].verdict();
        prop_assert!(verdict(bad) <= verdict(bad + more));
        prop_assert_eq!(verdict(79), Verdict::Regression);
    }

    #[test]
    fn a_candidate_three_times_as_slow_fails(setting in setting(10)) {
        prop_assert_eq!(setting.verdict_at(3.0), Verdict::Regression);
    }

    #[test]
    fn swapping_the_sides_never_gives_two_failures(setting in setting(2), factor in 0.5..2.0) {
        // A budget is of one side alone, so both can be over it.
        let setting = Setting { tolerance: setting.tolerance.or(Some(0.0)), headroom: None, ..setting };
        let (one, other) = (setting.side(0, 1.0), setting.side(1, factor));
        let verdicts = [setting.judge(&one, &other).verdict(), setting.judge(&other, &one).verdict()];
        prop_assert_ne!(verdicts, [Verdict::Regression; 2]);
    }

    #[test]
    fn adding_a_doubt_never_makes_a_pass_or_hides_a_failure(
        findings in prop::collection::vec(findings(), 0..5),
        doubt in doubts(),
        place: prop::sample::Index,
    ) {
        let Effect::Withholds(why) = doubt.effect() else { panic!("{doubt:?}") };
        let is_of_the_interval = why.about == About::Interval;
        let before = samples::result(findings);
        let mut after = before.clone();
        after.findings.insert(place.index(before.findings.len() + 1), doubt);
        // A new baseline's intervals take the place of the old one's.
        let is_accepted = before.findings.iter().any(|finding| matches!(finding, Finding::Accepted { .. }));
        let least = if is_accepted && is_of_the_interval { Verdict::Pass } else { Verdict::Inconclusive };
        prop_assert_eq!(after.verdict(), before.verdict().max(least));
    }
}
