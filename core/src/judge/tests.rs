//! Each way in which a slower candidate has slipped through, on exact records.

use super::samples::{Pairing, budget, judge, plan, rounds, tolerance};
use super::*;
use crate::metric::{Check, Metric, Sla, Statistic};
use crate::record::{Record, SharedCores, sample_record};

fn steady(record: Record) -> Vec<Record> {
    rounds(10, |_, _| record.clone())
}

fn paired(check: Check, baseline: &[Record], candidate: &[Record]) -> CheckResult {
    judge(&plan([check]), baseline, candidate, Pairing::Paired).remove(0)
}

/// Up to 10% longer, in no step with another `seed`'s.
fn wobble(round: usize, request: usize, seed: usize) -> f64 {
    1.0 + ((round * 7 + request * 13 + seed * round * request + seed) % 11) as f64 / 100.0
}

#[test]
fn a_far_percentile_fails_on_few_samples_when_every_request_is_slower() {
    let side = |factor: f64, seed| {
        rounds(10, |round, request| {
            let length = [16, 64][request % 2];
            let ttft_ms = length as f64 * factor * wobble(round, request, seed);
            Record { input_tokens: Some(length), ..sample_record(ttft_ms, &[1.0]) }
        })
    };
    for name in ["ttft.p95", "ttft.p99.9", "ttft.tail", "total.p90"] {
        for pairing in [Pairing::Paired, Pairing::Unpaired] {
            let verdict =
                |factor| judge(&plan([tolerance(name, 0.1)]), &side(1.0, 0), &side(factor, 1), pairing)[0].verdict();
            assert_eq!(verdict(3.0), Verdict::Regression, "{name} {pairing:?}");
            assert_ne!(verdict(1.0), Verdict::Regression, "{name} {pairing:?}");
        }
    }
}

#[test]
fn a_check_with_too_few_samples_still_looks_slower() {
    let side = |ms: f64, seed| rounds(2, |round, request| sample_record(ms * wobble(round, request, seed), &[1.0]));
    for check in [tolerance("ttft.p95", 0.1), budget("ttft.p95", 20.0)] {
        let slower = paired(check, &side(10.0, 0), &side(40.0, 1));
        assert!(slower.is_open() && slower.looks_slower(), "{slower:?}");
        assert_eq!(paired(check, &side(10.0, 0), &side(10.0, 0)).outlook(), Outlook::WithinLimits);
    }
}

#[test]
fn too_few_stored_samples_are_not_waited_for() {
    let stored = steady(sample_record(10.0, &[1.0]));
    let result = judge(&plan([tolerance("ttft.tail", 0.1)]), &stored, &stored, Pairing::Unpaired).remove(0);
    let advice = Advice::MoreStoredSamples { needed: 500, found: 40, is_short: false };
    assert_eq!(result.findings, [Finding::Undecided { advice, looks_slower: false }]);
    assert!(!result.is_open());
}

#[test]
fn work_that_grows_with_the_answer_fails_at_its_end() {
    // 10% at the last token is 3.3% on average, and 7.7% over the last quarter.
    let answer = |at_the_end: f64| {
        let gap_ms = |token: u16| 50.0 * (1.0 + at_the_end * (f64::from(token) / 256.0).powi(2));
        steady(sample_record(10.0, &Vec::from_iter((2..=256).map(gap_ms))))
    };
    let verdict = |name, at_the_end| paired(tolerance(name, 0.05), &answer(0.0), &answer(at_the_end)).verdict();
    assert_eq!(verdict("tpot.p50", 0.1), Verdict::Pass);
    assert_eq!(verdict("late_tpot.p50", 0.1), Verdict::Regression);
    assert_eq!(verdict("late_tpot.p50", 0.0), Verdict::Pass);
}

fn sent_late(ttft_ms: f64, gap_ms: f64, lag_ms: f64) -> Vec<Record> {
    steady(Record { send_lag_ms: Some(lag_ms), ..sample_record(ttft_ms + lag_ms, &[gap_ms; 7]) })
}

#[test]
fn send_lag_excuses_no_metric_that_it_is_not_part_of() {
    for name in ["tpot.p50", "tbt.mean"] {
        let (before, after) = (sent_late(30.0, 10.0, 0.0), sent_late(30.0, 20.0, 22.0));
        assert_eq!(paired(tolerance(name, 0.05), &before, &after).verdict(), Verdict::Regression);
        assert_eq!(paired(budget(name, 15.0), &before, &after).verdict(), Verdict::Regression);
    }
}

#[test]
fn send_lag_excuses_the_time_that_it_added_and_no_more() {
    let on_time = sent_late(30.0, 10.0, 0.0);
    for check in [tolerance("ttft.p50", 0.05), tolerance("total.mean", 0.05), budget("ttft.p50", 35.0)] {
        assert_eq!(paired(check, &on_time, &sent_late(30.0, 10.0, 22.0)).verdict(), Verdict::Inconclusive);
        assert_eq!(paired(check, &on_time, &sent_late(45.0, 10.0, 22.0)).verdict(), Verdict::Regression);
    }
    let both_late = paired(tolerance("ttft.p50", 0.05), &sent_late(30.0, 10.0, 22.0), &sent_late(40.0, 10.0, 22.0));
    assert_eq!(both_late.verdict(), Verdict::Regression);
}

#[test]
fn send_lag_is_weighed_against_the_checked_time_and_not_the_whole_request() {
    let long = |ttft_ms, lag_ms| sent_late(ttft_ms, 300.0, lag_ms);
    for pairing in [Pairing::Paired, Pairing::Unpaired] {
        let verdict = |before: Vec<Record>, after: Vec<Record>| {
            judge(&plan([tolerance("ttft.p50", 0.1)]), &before, &after, pairing)[0].verdict()
        };
        assert_eq!(verdict(long(30.0, 60.0), long(90.0, 0.0)), Verdict::Regression, "the baseline's lag hides nothing");
        assert_eq!(verdict(long(30.0, 0.0), long(30.0, 30.0)), Verdict::Inconclusive);
        assert_eq!(verdict(long(30.0, 60.0), long(30.0, 0.0)), Verdict::Pass);
    }
}

#[test]
fn send_lag_alone_breaks_no_sla() {
    for check in
        [Check { name: Metric::Sla.at(Statistic::Mean), ..budget("error_rate", 0.01) }, tolerance("goodput", 0.1)]
    {
        let mut plan = plan([check]);
        plan.scenarios[0].sla = Some(Sla(vec![(Metric::Ttft, 50.0)]));
        let side = |ttft_ms: f64, lag_ms: f64| {
            let late =
                Record { send_lag_ms: Some(lag_ms), open_loop: true, ..sample_record(ttft_ms + lag_ms, &[10.0]) };
            rounds(10, |_, request| Record { start_ms: Some(1e3 * request as f64), ..late.clone() })
        };
        let verdict = |after: Vec<Record>| judge(&plan, &side(30.0, 0.0), &after, Pairing::Paired)[0].verdict();
        assert_eq!(verdict(side(30.0, 30.0)), Verdict::Inconclusive, "{}", check.name);
        assert_eq!(verdict(side(60.0, 30.0)), Verdict::Regression, "{}", check.name);
    }
}

/// A request of 10 ms to the first token and 30 ms after it, with every reported time multiplied by `factor`.
fn clocked(factor: f64, untimed_ms: f64, reset_ms: Option<f64>) -> Vec<Record> {
    steady(Record { untimed_ms: Some(untimed_ms), reset_ms, ..sample_record(10.0, &[10.0; 3]).scaled(factor) })
}

#[test]
fn times_that_the_gates_clock_does_not_bear_out_never_pass() {
    let honest = || clocked(1.0, 0.3, Some(0.1));
    let in_seconds = || clocked(1e-3, 40.0, None);
    let in_microseconds = || clocked(1e3, -39_960.0, None);
    for (what, baseline, candidate, kind) in [
        ("work moved out", honest(), clocked(0.75, 10.3, Some(0.1)), "untimed_work_grew"),
        ("work added outside", honest(), clocked(1.0, 5.0, None), "untimed_work_grew"),
        ("no read-back", honest(), clocked(0.1, 36.3, Some(36.1)), "reset_grew"),
        ("a newly wrong unit", honest(), in_seconds(), "clock_disagrees"),
        ("microseconds all along", in_microseconds(), in_microseconds(), "clock_disagrees"),
        ("made-up times that hide work", clocked(1.0, -39.0, None), clocked(1.0, -10.0, None), "untimed_work_grew"),
        (
            "work beside a long reset",
            clocked(1.0, 200.3, Some(200.0)),
            clocked(1.0, 212.0, Some(200.0)),
            "untimed_work_grew",
        ),
        ("a wrong unit all along", in_seconds(), in_seconds(), "clock_disagrees"),
        ("a baseline in microseconds", in_microseconds(), clocked(2.0, 0.3, None), "clock_disagrees"),
        ("made-up times", honest(), clocked(1.0, -39.0, None), "clock_disagrees"),
    ] {
        for name in ["ttft.p50", "tpot.p50", "total.mean"] {
            for pairing in [Pairing::Paired, Pairing::Unpaired] {
                let result = judge(&plan([tolerance(name, 0.05)]), &baseline, &candidate, pairing).remove(0);
                let is_the_baselines = what.contains("all along") || what.contains("baseline");
                let verdict = if is_the_baselines { Verdict::Inconclusive } else { Verdict::Error };
                assert_eq!(result.verdict(), verdict, "{what}: {name}");
                assert_eq!(result.findings.iter().map(Finding::kind).collect::<Vec<_>>(), [kind], "{what}: {name}");
            }
        }
    }
}

#[test]
fn overhead_and_a_steady_long_reset_pass() {
    for (baseline, candidate) in [
        (clocked(1.0, 0.1, None), clocked(1.0, 0.4, Some(0.1))),
        (clocked(1.0, 100.0, None), clocked(1.0, 101.0, Some(100.0))),
        (clocked(0.05, 30.0, None), clocked(0.05, 30.0, None)),
        (clocked(1.0, -39.0, None), clocked(1.0, -38.8, None)),
    ] {
        assert_eq!(paired(tolerance("ttft.p50", 0.05), &baseline, &candidate).verdict(), Verdict::Pass);
    }
}

#[test]
fn work_beside_a_long_set_up_is_seen_in_turns_and_taken_for_drift_between_runs() {
    let verdict = |pairing| {
        judge(&plan([tolerance("tpot.p50", 0.05)]), &clocked(1.0, 60.0, None), &clocked(1.0, 72.0, None), pairing)[0]
            .verdict()
    };
    assert_eq!([Pairing::Paired, Pairing::Unpaired].map(verdict), [Verdict::Error, Verdict::Pass]);
}

fn with_untimed(untimed_ms: impl Fn(usize, usize) -> f64) -> Vec<Record> {
    rounds(20, |round, request| Record { untimed_ms: Some(untimed_ms(round, request)), ..sample_record(10.0, &[10.0]) })
}

#[test]
fn untimed_work_on_a_few_requests_counts_for_the_checks_that_it_would_move() {
    let now_and_then = with_untimed(|round, request| if (4 * round + request) % 5 == 0 { 50.0 } else { 0.2 });
    let verdict = |name| paired(tolerance(name, 0.1), &with_untimed(|_, _| 0.2), &now_and_then).verdict();
    assert_eq!(["total.mean", "total.p95"].map(verdict), [Verdict::Error; 2]);
    assert_eq!(verdict("total.p50"), Verdict::Pass);
}

#[test]
fn wake_ups_on_a_busy_machine_are_no_untimed_work() {
    let before = with_untimed(|round, _| if round < 9 { 4.0 } else { 0.2 });
    let after = with_untimed(|round, _| if round < 9 { 0.2 } else { 4.0 });
    assert_eq!(paired(tolerance("ttft.p50", 0.05), &before, &after).verdict(), Verdict::Pass);
}

#[test]
fn numbers_stored_without_the_gates_clock_pass_no_request_that_is_mostly_untimed() {
    let stored = steady(sample_record(10.0, &[10.0; 3]));
    let findings = |untimed_ms| {
        let candidate = clocked(1.0, untimed_ms, None);
        judge(&plan([tolerance("tpot.p50", 0.05)]), &stored, &candidate, Pairing::Unpaired).remove(0).findings
    };
    assert_eq!(findings(3.0), []);
    assert_eq!(findings(70.0), [Finding::MostlyUntimed { reported_ms: 40.0, untimed_ms: 70.0 }]);
}

#[test]
fn untimed_work_on_one_prompt_length_is_seen() {
    let side = |long_untimed_ms| {
        rounds(10, |_, request| {
            let (length, untimed_ms) = if request == 3 { (512, long_untimed_ms) } else { (16, 0.2) };
            Record { input_tokens: Some(length), untimed_ms: Some(untimed_ms), ..sample_record(10.0, &[10.0]) }
        })
    };
    assert_eq!(paired(tolerance("ttft.p50", 0.05), &side(0.2), &side(8.0)).verdict(), Verdict::Error);
}

#[test]
fn work_after_each_token_is_a_slowdown_and_its_last_part_is_not_called_hidden() {
    let has_grown = |factor, reset_ms: f64| {
        let (before, after) = (clocked(1.0, 0.3, Some(0.1)), clocked(factor, reset_ms + 0.2, Some(reset_ms)));
        let result = paired(tolerance("tpot.p50", 0.05), &before, &after);
        (result.verdict(), result.findings.iter().any(|finding| finding.kind() == "reset_grew"))
    };
    assert_eq!(has_grown(1.1, 1.1), (Verdict::Regression, false));
    assert_eq!(has_grown(1.1, 9.1), (Verdict::Regression, true));
    assert_eq!(has_grown(1.03, 1.1), (Verdict::Error, true));
}

#[test]
fn a_budget_does_not_pass_on_a_request_that_ends_in_its_reset() {
    let result = paired(budget("tpot.p50", 5.0), &[], &clocked(0.1, 36.3, Some(36.1)));
    assert_eq!(result.findings, [Finding::ResetOutlastsRequest { reported_ms: 4.0, reset_ms: 36.1 }]);
}

#[test]
fn gaps_of_zero_never_pass() {
    let zero = steady(sample_record(40.0, &[0.0; 3]));
    for check in [tolerance("tpot.p50", 0.05), budget("tpot.mean", 5.0)] {
        assert_eq!(paired(check, &zero, &zero).findings, [Finding::TimeIsZero { metric: Metric::Tpot }]);
    }
}

#[test]
fn the_two_times_count_failures_as_the_change_does_and_a_budget_ranks_them_slowest() {
    let side = |usual_ms, slowest_ms| {
        rounds(20, |round, request| match (round * 4 + request) % 5 {
            0 | 1 => Record { scenario: "chat".into(), input_tokens: Some(16), ..Record::failure("error", "busy") },
            2 => sample_record(slowest_ms, &[1.0]),
            _ => sample_record(usual_ms, &[1.0]),
        })
    };
    let plan = plan([Check { budget: Some(1e3), ..tolerance("ttft.p50", 0.1) }, budget("error_rate", 0.6)]);
    let evidence = judge(&plan, &side(100.0, 900.0), &side(200.0, 300.0), Pairing::Unpaired).remove(0).evidence;
    let Figures { baseline_ms, candidate_ms, change } = evidence.figures;
    let [before, after, change] =
        [baseline_ms, candidate_ms, change].map(|found| found.unwrap().value.unwrap().round());
    assert_eq!((before, after, change), (100.0, 200.0, 1.0));
    assert_eq!(evidence.budget.unwrap().candidate_ms.value, Some(300.0));
}

#[test]
fn a_queue_that_builds_on_both_sides_does_not_hide_a_slowdown() {
    let side = |factor: f64, seed| {
        rounds(10, |round, request| {
            let ttft_ms = (200.0 + 900.0 * (4 * round + request) as f64) * factor * wobble(round, request, seed).sqrt();
            Record { process: Some(0), ..sample_record(ttft_ms, &[1.0]) }
        })
    };
    let verdict = |factor| {
        judge(&plan([tolerance("ttft.p50", 0.1)]), &side(1.0, 0), &side(factor, 1), Pairing::Unpaired)[0].verdict()
    };
    assert_eq!([0.9, 1.4].map(verdict), [Verdict::Pass, Verdict::Regression]);
}

#[test]
fn advice_names_no_tolerance_over_the_whole_and_no_sensitivity_from_two_rounds() {
    let side = |times: [f64; 2]| rounds(2, |round, _| sample_record(times[round], &[1.0]));
    let result = paired(tolerance("ttft.p50", 0.05), &side([100.0, 100.0]), &side([90.0, 110.0]));
    let [Finding::Undecided { advice: Advice::MoreRounds { needed, found: 2, would_pass: None }, .. }] =
        result.findings[..]
    else {
        panic!("{result:?}")
    };
    assert!((30..100).contains(&needed), "{needed}");
    assert_eq!(result.evidence.detectable, None);
}

#[test]
fn no_wider_tolerance_is_offered_for_a_change_that_looks_over_it() {
    let is_offered = |typical_ms: f64| {
        let candidate =
            rounds(10, |round, _| sample_record(typical_ms + [-15.0, -15.0, 0.0, 15.0, 15.0][round % 5], &[1.0]));
        match paired(tolerance("ttft.p50", 0.05), &steady(sample_record(100.0, &[1.0])), &candidate).findings[..] {
            [
                Finding::Undecided {
                    advice: Advice::MoreRounds { would_pass, .. } | Advice::TooCloseToTolerance { would_pass },
                    ..
                },
            ] => would_pass.is_some(),
            ref other => panic!("{other:?}"),
        }
    };
    assert_eq!([102.0, 109.0].map(is_offered), [true, false]);
}

#[test]
fn a_median_of_one_round_is_told_to_get_a_second_and_not_more_samples() {
    let side = |ms| rounds(1, |_, _| Record { cores: Some(SharedCores::Same), ..sample_record(ms, &[1.0]) });
    let findings = |ms| paired(tolerance("ttft.p50", 0.05), &side(100.0), &side(ms)).findings;
    let advice = Advice::MoreRounds { needed: 2, found: 1, would_pass: None };
    assert_eq!(findings(100.0), [Finding::Undecided { advice, looks_slower: false }]);
    assert_eq!(findings(110.0), [Finding::Undecided { advice: Advice::RoundsToFail { found: 1 }, looks_slower: true }]);
}
