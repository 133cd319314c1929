//! A slowdown that was accepted up to a bound, which widens the tolerances.

use serde::{Deserialize, Serialize};

use super::{CheckResult, Finding};
use crate::metric::Check;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub reason: String,
    /// As a fraction.
    pub up_to: f64,
    pub span: Span,
}

/// What lies between the two sides of a comparison.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Span {
    /// The bound takes the tolerance's place.
    TheChangeAlone,
    /// Those have the tolerance to spend, so the bound comes on top of it.
    OtherChangesToo,
}

impl Allowance {
    /// Of slowdowns that came one after another.
    pub fn of_all(allowances: impl IntoIterator<Item = Self>) -> Option<Self> {
        allowances.into_iter().reduce(|earlier, later| Self {
            reason: [earlier.reason, later.reason].join("; "),
            up_to: compounded(earlier.up_to, later.up_to),
            span: Span::OtherChangesToo,
        })
    }

    pub fn over(self, span: Span) -> Self {
        Self { span, ..self }
    }

    pub(super) fn widen(&self, check: &Check) -> Check {
        let widened = |tolerance: f64| match self.span {
            Span::TheChangeAlone => tolerance.max(self.up_to),
            Span::OtherChangesToo => compounded(tolerance, self.up_to),
        };
        Check { tolerance: check.tolerance.map(widened), ..*check }
    }

    /// For a result that needed it, by the look of any prompt length. `check` is as the config has it.
    pub(super) fn finding(&self, result: &CheckResult, check: &Check) -> Option<Finding> {
        let tolerance = check.tolerance.filter(|_| result.evidence.tolerance > check.tolerance)?;
        let is_needed = result
            .evidence
            .changes()
            .any(|change| change.value > Some(tolerance) || change.is_over(0.0) && !change.is_under(tolerance));
        is_needed.then(|| Finding::HeldToAcceptedBound { reason: self.reason.clone() })
    }
}

fn compounded(first: f64, second: f64) -> f64 {
    (1.0 + first) * (1.0 + second) - 1.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::samples::tolerance;

    #[test]
    fn a_bound_replaces_a_narrower_tolerance_or_comes_on_top_of_it() {
        let accepted = |up_to| Allowance { reason: "worth it".into(), up_to, span: Span::TheChangeAlone };
        let limit = |allowance: Allowance| {
            (allowance.widen(&tolerance("tpot.p50", 0.05)).tolerance.unwrap() * 1e4).round() / 100.0
        };
        assert_eq!([limit(accepted(0.12)), limit(accepted(0.01))], [12.0, 5.0]);
        assert_eq!(limit(accepted(0.12).over(Span::OtherChangesToo)), 17.6);
        assert_eq!(limit(Allowance::of_all([accepted(0.1), accepted(0.2)]).unwrap()), 38.6);
    }
}
