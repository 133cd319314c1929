use latency_gate_core::stats::Estimate;

use super::*;
use crate::verdict::{CheckResult, Figures, Note, Report, Verdict};

const HOSTILE: &str = "a`|b\n::error::x ##[group] @octocat #12 <img src=x> [link](https://example.com) **bold** https:``//a.example http:``//b.example \x1b[2J ```";

fn failed(subject: &str) -> CheckResult {
    let figures = Figures { change: Some(Estimate::around(0.12, 0.02, 0.02)), ..Figures::default() };
    let (subject, check) = (subject.into(), "tpot.p50".into());
    CheckResult {
        subject,
        check,
        verdict: Verdict::Regression,
        figures,
        tolerance: Some(0.05),
        line: Some(3),
        ..CheckResult::default()
    }
}

fn comment(report: &Report) -> String {
    markdown::render(&of_verdict(report, Audience::Reviewer))
}

fn hostile() -> Report {
    let check = CheckResult { check: HOSTILE.into(), reason: Some(HOSTILE.into()), ..failed(HOSTILE) };
    Report { config: Some(HOSTILE.into()), ..Report::new(vec![check], vec![Note::warning(Note::LOOSENED, HOSTILE)]) }
}

#[test]
fn the_comment_shows_what_failed_and_folds_what_passed() {
    let passed = CheckResult { verdict: Verdict::Pass, tolerance: Some(0.5), ..failed("fine") };
    let text = comment(&Report::new(vec![passed, failed("chat")], Vec::new()));
    let (open, folded) = text.split_once("<details>").unwrap();
    assert!(text.starts_with(
        "🔴 **Regression:** `chat` tpot.p50 changed by +12.0% (+10.0% to +14.0%), over its tolerance of 5%.\n"
    ));
    assert!(!open.contains("fine") && folded.contains("| `fine` |") && folded.contains("cargo latency-gate check"));
}

#[test]
fn five_hundred_checks_with_long_names_fit_in_a_comment() {
    let checks = (0..500).map(|index| failed(&format!("`{index}{}", "<@語".repeat(400)))).collect();
    let text = comment(&Report::new(checks, vec![Note::warning(Note::LOOSENED, "@".repeat(5000)); 500]));
    assert!(
        text.len() <= markdown::MOST_BYTES && text.contains("more are in the JSON report") && text.contains("bless")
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
        assert!(!line.starts_with('|') || line.matches('|').count() == 10, "{line}");
    }
    assert_eq!(comment(&Report::failed(HOSTILE.into())).matches("```").count(), 2);
}

#[test]
fn names_stay_text_in_logs_and_xml() {
    for report in [hostile(), Report::failed(HOSTILE.into())] {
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
        let xml = junit::render(&report);
        assert!(xml.contains("&lt;img") && !xml.contains("<img") && !xml.contains('\x1b'), "{xml}");
    }
}

#[test]
fn names_stay_text_in_html_and_csv() {
    for report in [hostile(), Report::failed(HOSTILE.into())] {
        let page = html::render(&report, &[]);
        assert!(page.contains("&lt;img") && !page.contains("<img") && !page.contains('\x1b'), "{page}");
    }
    let sheet = csv::render(&Report::new(vec![failed("=1+1;@SUM(A1),\"x\"")], Vec::new()));
    assert!(
        sheet.lines().nth(1).unwrap().starts_with(r#""'=1+1;'@SUM(A1),""x""",tpot.p50,regression,ms,,,0.12,"#),
        "{sheet}"
    );
}

#[test]
fn junit_counts_each_verdict() {
    let with = |verdict| CheckResult { verdict, ..failed("chat") };
    let xml = junit::render(&Report::new(
        [Verdict::Pass, Verdict::Regression, Verdict::Inconclusive].map(with).into(),
        Vec::new(),
    ));
    assert!(xml.contains(r#"tests="3" failures="1" errors="0" skipped="1""#), "{xml}");
    assert!(
        xml.contains(r#"<failure message="`chat` tpot.p50 changed by +12.0%"#) && xml.contains("<skipped"),
        "{xml}"
    );
}
