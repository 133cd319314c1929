//! JUnit XML: a test case for each check. An inconclusive one counts as skipped.

use std::time::Duration;

use latency_gate_core::judge::Verdict;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::findings;
use super::model::Report;
use crate::error::{Error, Result};
use crate::text::printable;

const SUITE: &str = "latency-gate";

pub fn render(report: &Report) -> Result<String> {
    let outcome = report.outcome();
    let mut suite = TestSuite::new(SUITE);
    suite.set_time(Duration::try_from_secs_f64(outcome.details.seconds.unwrap_or(0.0)).unwrap_or_default());
    suite.add_test_cases(report.error().map(|error| case(SUITE, "measure", Verdict::Error, error)));
    for check in &outcome.checks {
        let message = findings::explained(check).unwrap_or_default();
        suite.add_test_case(case(&check.subject, &check.check, check.verdict, &message));
    }
    let mut document = quick_junit::Report::new(SUITE);
    document.add_test_suite(suite).to_string().map_err(Error::measure)
}

fn case(subject: &str, name: &str, verdict: Verdict, message: &str) -> TestCase {
    let mut status = match verdict {
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Inconclusive => TestCaseStatus::skipped(),
        Verdict::Regression => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    status.set_message(xml_text(message));
    let mut case = TestCase::new(xml_text(name), status);
    case.set_classname(xml_text(subject));
    case
}

/// Without the characters that XML cannot hold even when escaped.
fn xml_text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
