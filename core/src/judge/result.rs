//! One check's evidence and findings, and the one function that makes a verdict of them.

use serde::{Deserialize, Serialize};

use super::evidence::Evidence;
use super::finding::{Breach, Effect, Excuse, Finding, Limit, Outlook, Reservation};
use crate::metric::{Check, Metric};

/// Ordered from best to worst. A check that cannot be judged never hides another's failure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Pass,
    #[default]
    Inconclusive,
    Error,
    Regression,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// No checks are no pass.
    pub fn worst(verdicts: impl IntoIterator<Item = Self>) -> Self {
        verdicts.into_iter().max().unwrap_or(Self::Inconclusive)
    }
}

/// It holds no verdict, so there is none to overwrite.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CheckResult {
    pub subject: String,
    pub check: String,
    /// `None` for a check that only a baseline still names.
    pub metric: Option<Metric>,
    /// The check's line in the config.
    pub line: Option<usize>,
    pub evidence: Evidence,
    pub findings: Vec<Finding>,
}

impl CheckResult {
    pub fn new(subject: &str, check: &Check, evidence: Evidence, findings: Vec<Finding>) -> Self {
        let metric = Some(check.name.metric);
        Self { subject: subject.into(), check: check.name.to_string(), metric, line: check.line, evidence, findings }
    }

    /// A check that was not measured, and why.
    pub fn unmeasured(subject: &str, check: &Check, why: Finding) -> Self {
        Self::new(subject, check, Evidence::default(), vec![why])
    }

    /// A check that has neither a baseline nor a budget.
    pub fn of_new_subject(subject: &str, check: &Check) -> Self {
        Self::new(subject, check, Evidence { no_baseline: true, ..Evidence::default() }, vec![Finding::NewSubject])
    }

    pub fn verdict(&self) -> Verdict {
        let has_grounds = self.excuses().any(Excuse::is_intended) || self.evidence.is_held_to_a_limit();
        let least = if has_grounds { Verdict::Pass } else { Verdict::Inconclusive };
        self.findings.iter().map(|finding| self.verdict_of(finding)).fold(least, Verdict::max)
    }

    /// Whether it is inconclusive for something other than a wide interval.
    pub fn is_in_doubt(&self) -> bool {
        let is_a_doubt = |finding: &Finding| {
            !matches!(finding, Finding::Undecided { .. } | Finding::FarSlowerOnFewSamples)
                && self.verdict_of(finding) == Verdict::Inconclusive
        };
        self.verdict() == Verdict::Inconclusive && self.findings.iter().any(is_a_doubt)
    }

    fn verdict_of(&self, finding: &Finding) -> Verdict {
        match finding.effect() {
            Effect::Fails(breach) => match self.excuse_for(breach) {
                None if breach.limit == Limit::SameWork => Verdict::Error,
                None => Verdict::Regression,
                Some(Excuse::Intended { .. }) => Verdict::Pass,
                Some(_) => Verdict::Inconclusive,
            },
            Effect::Withholds(_) if self.excuses().any(|excuse| excuse.lifts(finding)) => Verdict::Pass,
            Effect::Withholds(_) | Effect::Excuses(Excuse::Void) => Verdict::Inconclusive,
            Effect::Excuses(_) | Effect::Informs => Verdict::Pass,
        }
    }

    fn excuses(&self) -> impl Iterator<Item = Excuse> {
        self.findings.iter().filter_map(|finding| match finding.effect() {
            Effect::Excuses(excuse) => Some(excuse),
            _ => None,
        })
    }

    /// The excuse that covers a breach, and of several the one that lets it pass.
    pub fn excuse_for(&self, breach: Breach) -> Option<Excuse> {
        self.excuses().filter(|excuse| excuse.covers(breach)).max_by_key(|excuse| excuse.is_intended())
    }

    /// Excused or not.
    pub fn breaks_budget(&self) -> bool {
        self.breaches().any(|breach| breach.limit == Limit::Budget)
    }

    /// Excused or not.
    pub fn breaches(&self) -> impl Iterator<Item = Breach> {
        self.findings.iter().filter_map(|finding| match finding.effect() {
            Effect::Fails(breach) => Some(breach),
            _ => None,
        })
    }

    pub fn reservations(&self) -> impl Iterator<Item = Reservation> {
        self.findings.iter().filter_map(|finding| match finding.effect() {
            Effect::Withholds(reservation) => Some(reservation),
            _ => None,
        })
    }

    /// Whether more rounds could still decide it. They may take an excused breach past its excuse.
    pub fn is_open(&self) -> bool {
        let may_outgrow =
            |breach| matches!(self.excuse_for(breach), Some(Excuse::Explains { more_rounds_help: true, .. }));
        let may_change = self.breaches().any(may_outgrow) || self.reservations().any(|found| found.more_rounds_help);
        match self.verdict() {
            Verdict::Pass => self.evidence.is_thin,
            // An error can still turn out to be a failure as well.
            Verdict::Inconclusive | Verdict::Error => may_change,
            Verdict::Regression => false,
        }
    }

    /// By the best guess, whatever the interval.
    pub fn outlook(&self) -> Outlook {
        let by_breaches = if self.breaches().any(|breach| breach.limit != Limit::SameWork) {
            Outlook::Slower
        } else {
            Outlook::WithinLimits
        };
        self.reservations().map(|found| found.outlook).fold(by_breaches, Outlook::max)
    }

    pub fn looks_slower(&self) -> bool {
        self.outlook() > Outlook::WithinLimits
    }

    /// Whether it is surely slower than its baseline, and does not pass.
    pub fn is_slower(&self) -> bool {
        self.verdict() != Verdict::Pass
            && self.evidence.rounds > 1
            && self.evidence.changes().any(|change| change.is_over(0.0))
    }

    pub fn is_same_check(&self, other: &Self) -> bool {
        self.subject == other.subject && self.check == other.check
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::finding::Limit;
    use crate::judge::samples::{doubt, over_tolerance, result, tolerance, undecided};
    use crate::record::Length;

    fn accepted() -> Finding {
        Finding::Accepted { reason: "it is worth it".into(), figures: true }
    }

    fn lag(up_to: f64) -> Finding {
        Finding::SendLag { limit: Limit::Tolerance(None), up_to }
    }

    #[test]
    fn a_pass_needs_evidence_and_nothing_against_it() {
        assert_eq!(result([]).verdict(), Verdict::Pass);
        assert_eq!(result([Finding::CrossesLimit, lag(2.0)]).verdict(), Verdict::Pass);
        assert_eq!(result([doubt()]).verdict(), Verdict::Inconclusive);
        assert_eq!(CheckResult::default().verdict(), Verdict::Inconclusive);
        assert_eq!(Verdict::worst([]), Verdict::Inconclusive);
        assert_eq!(Verdict::worst([Verdict::Pass, Verdict::Regression, Verdict::Inconclusive]), Verdict::Regression);
    }

    #[test]
    fn only_what_withholds_a_pass_is_a_doubt() {
        let bounded = Finding::HeldToAcceptedBound { reason: "exact top-p".into() };
        for harmless in [bounded, Finding::SendLagTakenOut, Finding::FarSlowerOnFewSamples, lag(2.0)] {
            assert!(!result([undecided(true), harmless.clone()]).is_in_doubt(), "{harmless:?}");
        }
        assert!(result([undecided(true), doubt()]).is_in_doubt());
        assert!(result([over_tolerance(1.1), lag(2.0)]).is_in_doubt());
        assert!(!result([over_tolerance(1.1), doubt()]).is_in_doubt());
    }

    #[test]
    fn a_doubt_does_not_hide_a_failure() {
        assert_eq!(result([doubt(), over_tolerance(1.1)]).verdict(), Verdict::Regression);
    }

    #[test]
    fn an_excuse_covers_only_its_limit_and_its_amount() {
        let verdict = |breach: Finding| result([breach, lag(1.2)]).verdict();
        let of_one_length = Finding::OverTolerance { length: Some(Length::between(8, 8)), excess: 1.1 };
        assert_eq!(verdict(over_tolerance(1.2)), Verdict::Inconclusive);
        assert_eq!(verdict(over_tolerance(1.1)), Verdict::Inconclusive);
        assert_eq!(verdict(over_tolerance(1.21)), Verdict::Regression);
        assert_eq!(verdict(Finding::OverBudget { excess: 1.1 }), Verdict::Regression);
        assert_eq!(verdict(of_one_length), Verdict::Regression);
    }

    #[test]
    fn an_inherited_slowdown_does_not_excuse_another_breach() {
        let inherited = Finding::Inherited { limit: Limit::Tolerance(None), up_to: 2.0, is_open: false };
        assert_eq!(result([over_tolerance(1.5), inherited.clone()]).verdict(), Verdict::Inconclusive);
        assert_eq!(result([over_tolerance(1.5), inherited, Finding::Drifted]).verdict(), Verdict::Regression);
    }

    #[test]
    fn only_an_accepted_slowdown_passes() {
        assert_eq!(result([over_tolerance(9.0), accepted()]).verdict(), Verdict::Pass);
        assert_eq!(result([over_tolerance(1.1), accepted(), lag(2.0)]).verdict(), Verdict::Pass);
        assert_eq!(result([over_tolerance(9.0), accepted(), doubt()]).verdict(), Verdict::Inconclusive);
        assert_eq!(
            result([over_tolerance(9.0), accepted(), Finding::OverBudget { excess: 1.1 }]).verdict(),
            Verdict::Regression
        );
        assert_eq!(CheckResult { findings: vec![accepted()], ..CheckResult::default() }.verdict(), Verdict::Pass);
    }

    #[test]
    fn a_result_is_open_while_more_rounds_could_change_it() {
        assert!(result([undecided(false)]).is_open() && result([doubt(), undecided(false)]).is_open());
        assert!(result([over_tolerance(1.1), lag(2.0)]).is_open());
        assert!(!result([]).is_open() && !result([doubt()]).is_open());
        assert!(!result([over_tolerance(1.1), undecided(true)]).is_open());
    }

    #[test]
    fn a_result_looks_slower_by_a_breach_or_by_its_best_guess() {
        assert_eq!(result([undecided(true)]).outlook(), Outlook::Slower);
        assert_eq!(result([over_tolerance(1.1), lag(2.0)]).outlook(), Outlook::Slower);
        assert_eq!(result([undecided(true), Finding::FarSlowerOnFewSamples]).outlook(), Outlook::FarSlower);
        assert_eq!(result([undecided(false), doubt()]).outlook(), Outlook::WithinLimits);
        assert!(result([undecided(true)]).looks_slower() && !result([undecided(false)]).looks_slower());
    }

    #[test]
    fn each_reservation_says_whether_to_go_on_and_for_how_long() {
        for (finding, is_open, looks_slower) in [
            (Finding::DriftUndecided { more_rounds_help: false }, false, false),
            (Finding::DriftUndecided { more_rounds_help: true }, true, false),
            (Finding::UntimedWorkGrew { baseline_ms: 0.0, candidate_ms: 9.0 }.confirmed_if(false), true, true),
            (Finding::SlowerStraightThrough, true, true),
            (Finding::ShareLooksOver, true, true),
            (Finding::UncheckedFailures, false, true),
        ] {
            let result = result([finding]);
            assert_eq!((result.is_open(), result.looks_slower()), (is_open, looks_slower), "{:?}", result.findings);
        }
    }

    #[test]
    fn an_unmeasured_check_keeps_its_name_and_its_reason() {
        let result = CheckResult::unmeasured("chat", &tolerance("tpot.p50", 0.05), Finding::NotInLog);
        assert_eq!((result.subject.as_str(), result.check.as_str()), ("chat", "tpot.p50"));
        assert_eq!((result.verdict().name(), result.findings), ("inconclusive", vec![Finding::NotInLog]));
    }
}
