use latency_gate_core::describe::Details;
use latency_gate_core::judge::{Advice, Budget, CheckResult, Evidence, Figures, Finding, Limit, Rate, Verdict};
use latency_gate_core::metric::{Metric, Unit};
use latency_gate_core::stats::Estimate;

use super::model::{Outcome, Report, ReportedCheck, WordedNote};
use super::*;

const HOSTILE: &str = "a`|b\n::error::x ##[group] @octocat #12 <img src=x> [link](https://example.com) **bold** https:``//a.example http:``//b.example \x1b[2J ```";

fn changed_by(change: f64, reach: f64) -> Evidence {
    let figures = Figures { change: Some(Estimate::around(change, reach, reach)), ..Figures::default() };
    Evidence { figures, tolerance: Some(0.05), ..Evidence::default() }
}

fn failed(subject: &str) -> ReportedCheck {
    ReportedCheck {
        subject: subject.into(),
        check: "tpot.p50".into(),
        verdict: Verdict::Regression,
        evidence: changed_by(0.12, 0.02),
        line: Some(3),
        ..ReportedCheck::default()
    }
}

fn report(checks: Vec<ReportedCheck>, notes: Vec<WordedNote>) -> Report {
    Report::of_check(Outcome::of_results(checks, notes, Details::default()), None)
}

fn loosened(message: &str) -> WordedNote {
    WordedNote { kind: "loosened".into(), warning: true, message: message.into() }
}

fn comment(report: &Report) -> String {
    markdown::render(&of_verdict(report, Audience::Reviewer))
}

fn hostile() -> Report {
    let check = ReportedCheck { check: HOSTILE.into(), reason: Some(HOSTILE.into()), ..failed(HOSTILE) };
    let outcome = Outcome::of_results(vec![check], vec![loosened(HOSTILE)], Details::default());
    Report::of_check(Outcome { config: Some(HOSTILE.into()), ..outcome }, None)
}

#[test]
fn the_comment_shows_what_failed_and_folds_what_passed() {
    let passed = ReportedCheck { verdict: Verdict::Pass, evidence: changed_by(0.0, 0.02), ..failed("fine") };
    let text = comment(&report(vec![passed, failed("chat")], Vec::new()));
    let (open, folded) = text.split_once("<details>").unwrap();
    assert!(text.starts_with(
        "🔴 **Regression:** `chat` tpot.p50 is 12.0% slower, over its tolerance of 5% (interval +10.0% to +14.0%).\n"
    ));
    assert!(!open.contains("fine") && folded.contains("| `fine` |") && open.contains("cargo latency-gate check"));
}

#[test]
fn five_hundred_checks_with_long_names_fit_in_a_comment() {
    let checks = (0..500).map(|index| failed(&format!("`{index}{}", "<@語".repeat(400)))).collect();
    let text = comment(&report(checks, vec![loosened(&"@".repeat(5000)); 500]));
    assert!(
        text.len() <= markdown::MOST_BYTES
            && text.contains("more are in the JSON report")
            && text.contains("latency-gate check")
    );
}

#[test]
fn names_stay_text_in_markdown() {
    let text = comment(&hostile());
    for line in text.lines().filter(|line| !line.contains("details>")) {
        let outside_code: String = line.split('`').step_by(2).collect();
        assert!(
            !["@", "#12", "<", "[", "://", "**bold"].iter().any(|live| outside_code.replace("&#12", "").contains(live)),
            "{line}"
        );
        assert!(!line.starts_with('|') || line.matches('|').count() == 7, "{line}");
    }
    assert_eq!(comment(&Report::of_error(HOSTILE.into())).matches("```").count(), 2);
}

#[test]
fn names_stay_text_in_logs_and_xml() {
    for report in [hostile(), Report::of_error(HOSTILE.into())] {
        let shown = anstream::adapter::strip_str(&terminal::render(&of_verdict(&report, Audience::Developer), true))
            .to_string();
        assert!(
            shown.contains("\\u{1b}[2J")
                && !shown.contains("##[")
                && !shown.lines().any(|line| line.trim_start().starts_with("::"))
        );
        let commands = annotations::render(&report);
        assert!(
            commands.lines().all(|line| line.contains(" title=latency gate")) && !commands.contains("##["),
            "{commands}"
        );
        let xml = junit::render(&report).unwrap();
        assert!(xml.contains("&lt;img") && !xml.contains("<img") && !xml.contains('\x1b'), "{xml}");
    }
}

#[test]
fn names_stay_text_in_html_and_csv() {
    for report in [hostile(), Report::of_error(HOSTILE.into())] {
        let page = html::render(&report);
        assert!(page.contains("&lt;img") && !page.contains("<img") && !page.contains('\x1b'), "{page}");
    }
    let sheet = csv::render(&report(vec![failed("=1+1;@SUM(A1),\"x\"")], Vec::new()));
    assert!(
        sheet.lines().nth(1).unwrap().starts_with(r#""'=1+1;'@SUM(A1),""x""",tpot.p50,regression,ms,,,0.12,"#),
        "{sheet}"
    );
}

#[test]
fn junit_counts_each_verdict() {
    let with = |verdict| ReportedCheck { verdict, ..failed("chat") };
    let xml = junit::render(&report(
        [Verdict::Pass, Verdict::Regression, Verdict::Inconclusive].map(with).into(),
        Vec::new(),
    ))
    .unwrap();
    for total in [r#"tests="3""#, r#"failures="1""#, r#"errors="0""#, r#"skipped="1""#] {
        assert!(xml.contains(total), "{xml}");
    }
    assert!(xml.contains(r#"<failure message="`chat` tpot.p50 is 12.0% slower"#) && xml.contains("<skipped"), "{xml}");
}

#[test]
fn the_two_times_in_a_row_agree_with_its_change() {
    let mut check = ReportedCheck { verdict: Verdict::Pass, evidence: changed_by(-0.006, 0.01), ..failed("chat") };
    check.evidence.figures.baseline_ms = Some(Estimate::around(25.2, 1.0, 1.0));
    check.evidence.figures.candidate_ms = Some(Estimate::around(27.1, 1.0, 1.0));
    let mut with_budget = check.clone();
    let candidate_ms = Estimate::around(27.1, 1.0, 1.0);
    with_budget.evidence.budget = Some(Budget { limit_ms: 30.0, candidate_ms, verdict: Verdict::Pass, enforced: true });
    let report = report(vec![check, with_budget], Vec::new());
    assert!(comment(&report).contains("| 25.2 ms | 25.0 ms | -0.6% |"), "{}", comment(&report));
    assert!(comment(&report).contains("| 27.3 ms | 27.1 ms | -0.6% |"), "{}", comment(&report));
    assert!(csv::render(&report).contains(",ms,25.2,27.1,"));
    assert_eq!(serde_json::to_value(&report).unwrap()["checks"][0]["baseline_ms"]["value"], 25.2);
}

#[test]
fn a_pass_says_what_it_rules_out_and_a_short_run_claims_no_sensitivity() {
    let says = |verdict, reach, rounds| {
        let evidence = Evidence { rounds, detectable: Some(0.09), ..changed_by(0.0, reach) };
        sensitivity::sentences(&[ReportedCheck { verdict, evidence, ..failed("chat") }])
    };
    assert_eq!(says(Verdict::Pass, 0.04, 6), "What passed has changed by at most: +4.0% in `chat` tpot.p50.");
    assert!(says(Verdict::Inconclusive, 0.06, 10).ends_with("9 times in 10: +9.0% in `chat` tpot.p50."));
    assert!(says(Verdict::Inconclusive, 0.06, 2).starts_with("This run was too short"));
    let evidence = Evidence { rounds: 10, detectable: Some(443.0), ..changed_by(0.0, 0.9) };
    let noisy = ReportedCheck { verdict: Verdict::Inconclusive, evidence, ..failed("chat") };
    assert_eq!(sensitivity::sentences(&[noisy]), "This run was too noisy to be sure of a doubled time.");
}

#[test]
fn a_bound_to_accept_is_offered_only_where_it_would_cover_the_failure() {
    let offers_one = |further: Option<Finding>| {
        let findings = [Finding::OverTolerance { length: None, excess: 1.07 }].into_iter().chain(further).collect();
        let result = CheckResult { evidence: changed_by(0.12, 0.02), findings, ..CheckResult::default() };
        comment(&report(vec![ReportedCheck::from(&result)], Vec::new())).contains(" --up-to 16%")
    };
    let faults = [Finding::Drifted, Finding::FailsMoreRequests.confirmed_if(true)];
    assert!(offers_one(None) && !faults.map(Some).into_iter().any(offers_one));
}

#[test]
fn the_reason_is_the_finding_that_more_rounds_would_not_fix() {
    let reason = |findings: &[Finding]| {
        let (metric, evidence) = (Some(Metric::Ttft), changed_by(0.0, 0.1));
        words::reason(&CheckResult { metric, evidence, findings: findings.to_vec(), ..CheckResult::default() })
    };
    let undecided = Finding::Undecided { advice: Advice::Unbounded, looks_slower: false };
    let over = Finding::OverTolerance { length: None, excess: 1.1 };
    let inherited = Finding::Inherited { limit: Limit::Tolerance(None), up_to: 2.0, is_open: false };
    assert_eq!(reason(&[undecided, Finding::LooksBuffered]), Some(words::finding(&Finding::LooksBuffered)));
    assert_eq!(reason(&[Finding::LooksBuffered, over.clone(), inherited.clone()]), Some(words::finding(&inherited)));
    assert_eq!(reason(&[over.clone(), inherited, Finding::Drifted]), Some(words::finding(&Finding::Drifted)));
    assert_eq!(reason(&[over, Finding::Drifted, Finding::LooksBuffered]), None);
}

#[test]
fn an_interval_is_shown_as_wide_on_one_side_as_on_the_other_and_without_ends_that_say_nothing() {
    let shown = |value, low, high| {
        let found = Estimate { value: Some(value), low: Some(low), high: Some(high) };
        crate::text::estimate(model::balanced(found, 0.05), crate::text::change)
    };
    assert_eq!(shown(0.0, -0.092, 0.02), "+0.0% (-2.0% to +2.0%)");
    assert_eq!(shown(0.06, -0.2, 0.12), "+6.0% (+0.3% to +12.0%)");
    assert_eq!(shown(0.2, 0.0, 0.25), "+20.0% (+0.0% to +44.0%)");
    assert_eq!(shown(0.2, -0.999_999, 2298.0), "+20.0%");
    assert_eq!(shown(19.0, 1.0, 99.0), "20x (+100.0% or more)");
    assert_eq!(shown(3e6, 1e6, 4e6), "over 1000x");
}

#[test]
fn a_rate_that_fell_is_lower_and_an_undecided_row_has_its_reason() {
    let mut check = ReportedCheck { check: "goodput".into(), ..failed("chat") };
    let found = Estimate::around(8.8, 0.1, 0.1);
    check.evidence.rate =
        Some(Rate { unit: Unit::PerSecond, baseline: None, candidate: found, limit: None, broken: false });
    assert!(
        comment(&report(vec![check.clone()], Vec::new()))
            .contains("goodput is 12.0% lower, over its tolerance of 5% (interval -14.0% to -10.0%)")
    );
    (check.verdict, check.evidence.rounds) = (Verdict::Inconclusive, 3);
    check.reason = Some("it looks slower".into());
    let text = comment(&report(vec![check], Vec::new()));
    assert!(
        text.contains("but is undecided: it looks slower.") && text.contains("inconclusive: too few rounds"),
        "{text}"
    );
}

#[test]
fn what_a_failure_left_undecided_gets_one_line() {
    let open = |subject, change| ReportedCheck {
        verdict: Verdict::Inconclusive,
        evidence: changed_by(change, 0.1),
        ..failed(subject)
    };
    let text = comment(&report(vec![open("quiet", 0.0), failed("chat"), open("long", 0.5)], Vec::new()));
    let line = "left 2 other checks undecided. Also likely to be worse: `long` tpot.p50 (+50.0%).";
    assert!(text.contains(line) && !text.contains("quiet"), "{text}");
}

#[test]
fn accept_promises_a_pass_only_where_every_check_is_decided() {
    let open = ReportedCheck { verdict: Verdict::Inconclusive, evidence: changed_by(0.0, 0.1), ..failed("quiet") };
    let text = comment(&report(vec![failed("chat"), open], Vec::new()));
    assert!(text.contains("which lets it pass unless an undecided check fails too."), "{text}");
    assert!(comment(&report(vec![failed("chat")], Vec::new())).contains("which lets it pass."));
}
