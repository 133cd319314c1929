//! Cases for tests.

use super::{Advice, Case, Evidence, Figures, Finding};
use crate::metric::Metric;
use crate::stats::Estimate;

/// A TTFT that is unchanged at a tolerance of 5%, with these findings.
pub fn case(findings: impl IntoIterator<Item = Finding>) -> Case {
    let figures = Figures { change: Some(Estimate::around(0.0, 0.01, 0.01)), ..Figures::default() };
    Case {
        subject: "chat".into(),
        check: "ttft.p50".into(),
        metric: Some(Metric::Ttft),
        line: None,
        evidence: Evidence { figures, tolerance: Some(0.05), ..Evidence::default() },
        findings: findings.into_iter().collect(),
    }
}

pub fn over_tolerance(excess: f64) -> Finding {
    Finding::OverTolerance { length: None, excess }
}

pub fn undecided(looks_slower: bool) -> Finding {
    Finding::Undecided { advice: Advice::Unbounded, looks_slower }
}

pub fn doubt() -> Finding {
    Finding::LooksBuffered
}
