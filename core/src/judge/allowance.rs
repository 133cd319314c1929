//! What was accepted on purpose, and what that does to a check.

use serde::{Deserialize, Serialize};

use super::{CheckResult, Finding, Verdict};
use crate::metric::{Check, Unit};

/// With a bound it covers its checks' figures, and without one what else can be intended, such as a leak.
///
/// One that has neither checks nor a bound covers both, and needs a new baseline to take their place.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Acceptance {
    pub reason: String,
    /// Each as `SUBJECT:CHECK`. With none here or in `removed`, it is for all.
    pub checks: Vec<String>,
    /// Checks that the config may do without.
    pub removed: Vec<String>,
    /// As a fraction.
    pub up_to: Option<f64>,
}

impl Acceptance {
    pub fn of_everything(reason: String) -> Self {
        Self { reason, ..Self::default() }
    }

    fn is_for_all(&self) -> bool {
        self.checks.is_empty() && self.removed.is_empty()
    }

    pub fn covers_everything(&self) -> bool {
        self.is_for_all() && self.up_to.is_none()
    }

    /// A bound for all checks is of their speed, and names none of them.
    pub fn names(&self, subject: &str, check: &str) -> bool {
        self.covers_everything() || self.checks.iter().any(|name| name.rsplit_once(':') == Some((subject, check)))
    }

    /// A subject that is gone needs only one of its checks named.
    pub fn covers_removal(&self, subject: &str, check: &str, is_subject_gone: bool) -> bool {
        let mut removed = self.removed.iter().filter_map(|name| name.rsplit_once(':'));
        self.covers_everything() || removed.any(|named| named.0 == subject && (named.1 == check || is_subject_gone))
    }

    pub fn bound_of(&self, subject: &str, check: &Check) -> Option<f64> {
        let is_for_all = self.is_for_all() && check.name.metric.unit() != Unit::Share;
        self.up_to.filter(|_| is_for_all || self.names(subject, &check.name.to_string()))
    }
}

/// The acceptances that lie between the two sides of a comparison.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allowance {
    /// Of each change that had any. The bounds of one change do not add up, and those of several do.
    pub changes: Vec<Vec<Acceptance>>,
    /// Other changes lie between as well. They have the tolerance to spend, so the bounds come on top of it.
    pub is_on_top: bool,
}

impl Allowance {
    fn bounds<'a>(&'a self, subject: &'a str, check: &'a Check) -> impl Iterator<Item = (f64, &'a str)> {
        self.changes.iter().filter_map(move |change| {
            let bounds = change.iter().filter_map(|one| Some((one.bound_of(subject, check)?, one.reason.as_str())));
            bounds.max_by(|a, b| a.0.total_cmp(&b.0))
        })
    }

    pub(super) fn widen(&self, subject: &str, check: &Check) -> Check {
        let bounds = || self.bounds(subject, check).map(|(bound, _)| bound);
        let tolerance = check.tolerance.map(|tolerance| match self.is_on_top || self.changes.len() > 1 {
            true => bounds().fold(tolerance, |so_far, bound| (1.0 + so_far) * (1.0 + bound) - 1.0),
            false => bounds().fold(tolerance, f64::max),
        });
        // A share has no baseline to grow from, so its bound is the share itself.
        let is_a_share = check.name.metric.unit() == Unit::Share;
        let budget = check.budget.map(|budget| if is_a_share { bounds().fold(budget, f64::max) } else { budget });
        Check { tolerance, budget, ..*check }
    }

    /// For a result that needed an acceptance. `check` is as the config has it.
    pub(super) fn findings(&self, result: &CheckResult, check: &Check) -> Vec<Finding> {
        let evidence = &result.evidence;
        let is_over_tolerance = check.tolerance.is_some_and(|tolerance| {
            evidence
                .changes()
                .any(|change| change.value > Some(tolerance) || change.is_over(0.0) && !change.is_under(tolerance))
        });
        let is_over_share =
            evidence.rate.is_some_and(|rate| rate.unit == Unit::Share && rate.candidate.value > check.budget);
        let reasons: Vec<&str> = self.bounds(&result.subject, check).map(|(_, reason)| reason).collect();
        let is_widened = self.widen(&result.subject, check) != *check;
        let bounded = (is_widened && (is_over_tolerance || is_over_share))
            .then(|| Finding::HeldToAcceptedBound { reason: reasons.join("; ") });

        let is_needed = |one: &&Acceptance| match one.covers_everything() {
            true => result.verdict() >= Verdict::Error || result.looks_slower(),
            false => result.findings.iter().any(Finding::can_be_intended),
        };
        let unbounded = self.changes.iter().flatten().filter(|one| one.up_to.is_none());
        let covering = unbounded.filter(|one| one.names(&result.subject, &result.check)).filter(is_needed);
        let accepted =
            |one: &Acceptance| Finding::Accepted { reason: one.reason.clone(), figures: one.covers_everything() };
        bounded.into_iter().chain(covering.map(accepted)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::samples::{over_tolerance, result, tolerance};

    fn accepted(checks: &[&str], up_to: Option<f64>) -> Acceptance {
        Acceptance { checks: checks.iter().map(|&name| name.into()).collect(), up_to, ..Acceptance::default() }
    }

    #[test]
    fn a_bound_replaces_a_narrower_tolerance_of_its_checks_or_comes_on_top_of_it() {
        let limit = |changes: &[&[(&[&str], f64)]], is_on_top| {
            let change =
                |all: &&[(&[&str], f64)]| all.iter().map(|&(checks, up_to)| accepted(checks, Some(up_to))).collect();
            let allowance = Allowance { changes: changes.iter().map(change).collect(), is_on_top };
            (allowance.widen("chat", &tolerance("tpot.p50", 0.05)).tolerance.unwrap() * 1e4).round() / 100.0
        };
        assert_eq!([limit(&[&[(&[], 0.12)]], false), limit(&[&[(&[], 0.01)]], false)], [12.0, 5.0]);
        assert_eq!(limit(&[&[(&["chat:tpot.p50"], 0.12), (&[], 0.1)]], true), 17.6);
        assert_eq!(limit(&[&[(&[], 0.1)], &[(&[], 0.2)]], false), 38.6);
        assert_eq!(limit(&[&[(&["chat:ttft.p50", "long:tpot.p50"], 0.8)]], false), 5.0);
    }

    #[test]
    fn a_bound_covers_only_figures_and_nothing_covers_a_crash() {
        let check = tolerance("tpot.p50", 0.05);
        let verdict = |acceptance: Acceptance, finding: &Finding| {
            let mut result = CheckResult::new("chat", &check, result([]).evidence, vec![finding.clone()]);
            result
                .findings
                .extend(Allowance { changes: vec![vec![acceptance]], is_on_top: false }.findings(&result, &check));
            result.verdict()
        };
        let shorter = Finding::ShorterOutput { baseline_tokens: 16.0, candidate_tokens: 2.0 }.confirmed_if(true);
        let (named, other) = (&["chat:tpot.p50"], &["chat:ttft.p50"]);
        assert_eq!(verdict(accepted(named, None), &shorter), Verdict::Pass);
        assert_eq!(verdict(accepted(other, None), &shorter), Verdict::Error);
        assert_eq!(verdict(accepted(named, Some(0.5)), &shorter), Verdict::Error);
        assert_eq!(verdict(accepted(named, None), &over_tolerance(2.0)), Verdict::Regression);
        assert_eq!(verdict(accepted(&[], None), &over_tolerance(2.0)), Verdict::Pass);
        for fault in [Finding::Crashed { cause: String::new() }, Finding::FailsMoreRequests.confirmed_if(true)] {
            assert_eq!(verdict(accepted(&[], None), &fault), Verdict::Regression);
        }
    }
}
