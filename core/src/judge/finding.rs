//! What the judge can find about a check, and the one effect that each finding has.

use super::Refusal;
use super::cross_check::Disagreement;
use super::soak::Symptom;
use crate::metric::Metric;
use crate::record::answer::Miscount;
use crate::record::{Length, Tool};
use crate::route::Extent;

#[derive(Debug, Clone, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Finding {
    /// `excess` is the factor by which the interval's low end is past the limit.
    OverTolerance {
        length: Option<Length>,
        excess: f64,
    },
    OverBudget {
        excess: f64,
    },
    /// The replayed baseline is over the tolerance of its own stored numbers, under `drift: fail`.
    Drifted,
    /// The candidate ended or hung, where the baseline served the same round.
    Crashed {
        cause: String,
    },
    /// The baseline answered them all.
    RequestsFailed {
        failed: usize,
        of: usize,
        first_fault: String,
    },
    Unmeasurable(Refusal),
    /// A doubt that is the candidate's alone, and is beyond chance. It has the doubt's kind.
    Confirmed(Box<Finding>),
    /// One that further rounds will confirm or clear. Likewise.
    Unconfirmed(Box<Finding>),

    /// A limit lies inside the interval.
    Undecided {
        advice: Advice,
        looks_slower: bool,
    },
    /// It looks grossly slower, and lacks the samples to fail.
    FarSlowerOnFewSamples,
    DriftUndecided {
        more_rounds_help: bool,
    },
    /// A route passes round by round, and its percentile over all rounds is `change` higher.
    RareSlowRequests {
        change: f64,
    },
    /// Of a route's calls, often and long enough to move its tail.
    MoreStalls {
        baseline: usize,
        candidate: usize,
    },
    /// A route's tail has had too few rounds to show.
    TailUnseen,
    SlowerStraightThrough,
    /// The share of a route's runs in which a timeout passes.
    FallsBack {
        share: f64,
        baseline_share: Option<f64>,
    },

    /// A pass of the application had `calls`, of which `depth` waited for each other.
    OtherGraph {
        stated: Extent,
        calls: usize,
        depth: usize,
    },
    /// Means over an application's passes. Without a fault, it cancelled them.
    CallsUnanswered {
        baseline: Option<f64>,
        candidate: f64,
        first_fault: Option<String>,
    },
    FanOutFails {
        first_fault: String,
    },
    NoBaseline,
    OverAnotherTestbedsBudget,
    ShareLooksOver,
    SlaTimesMissing {
        requests: usize,
    },
    /// No column of the log tells a failed request from one that was answered.
    LogLacksOutcomes,
    /// Over 1% of the requests failed, and no check allows that.
    UncheckedFailures,
    FailsMoreRequests,
    ClientLagged,
    TimeMissing {
        metric: Metric,
        lacking: usize,
        of: usize,
    },
    TimeIsZero {
        metric: Metric,
    },
    LooksBuffered,
    /// `miscount` is of the first such answer.
    TokensMiscounted {
        role: Role,
        miscount: Miscount,
        answers: usize,
        of: usize,
    },
    LengthMissing {
        length: Length,
    },
    ShorterOutput {
        baseline_tokens: f64,
        candidate_tokens: f64,
    },
    /// By the target's own count, of prompts that were no shorter.
    ShorterInput {
        baseline_tokens: f64,
        candidate_tokens: f64,
    },
    /// A cache served it, and no request shows what it costs otherwise.
    LongerPrefix {
        baseline_tokens: f64,
        candidate_tokens: f64,
    },
    OtherAnswers,
    NoAnswers,
    FasterWithOtherAnswers,
    TurnsDisagree(Disagreement),
    /// A side's typical request, by its own clock and by the gate's.
    ClockDisagrees {
        role: Role,
        reported_ms: f64,
        seen_ms: f64,
    },
    UntimedWorkGrew {
        baseline_ms: f64,
        candidate_ms: f64,
    },
    ResetGrew {
        baseline_ms: f64,
        candidate_ms: f64,
    },
    ResetOutlastsRequest {
        reported_ms: f64,
        reset_ms: f64,
    },
    MostlyUntimed {
        reported_ms: f64,
        untimed_ms: f64,
    },
    #[strum(serialize = "in_long_life")]
    InSoak(Symptom),
    Simulated,
    ComparedWithItself,
    BaselineNoLongerApplies,
    /// A replayed side uses this file of the candidate's.
    UsesWorkingTree {
        file: String,
    },
    /// The sides share this file of code, which one of them wrote.
    UsesBaselinesBuild {
        file: String,
    },
    /// Both sides use this copy of a `source` that differs between them.
    UsesInstalledCopy {
        file: String,
        source: String,
    },
    BaseNotMeasured,
    /// A doubt that a shard has already put into words.
    DoubtOfAShard(String),
    /// `cause` is `None` for records from a run that did not try.
    GpuUntraced {
        role: Role,
        cause: Option<String>,
    },
    NewSubject,
    Removed,
    NotInLog,
    BeyondTool {
        tool: Tool,
        metric: Metric,
    },
    /// The run in `file` has `requests` of a scenario, and another run has `of`.
    RunCutShort {
        role: Role,
        file: String,
        requests: usize,
        of: usize,
    },
    /// Even a sweep's lowest rate was too high.
    NoRateHolds(Shortfall),

    /// The gate's own lateness in sending made the time longer by the factor `up_to`.
    SendLag {
        limit: Limit,
        up_to: f64,
    },
    /// Only turns that interrupt its requests show it to be slower.
    NotSlowerStraightThrough {
        limit: Limit,
    },
    /// The pull request's base is already slower, by the factor `up_to` at most.
    Inherited {
        limit: Limit,
        up_to: f64,
        /// The base looks within the limit, so further rounds may show that this change crosses it.
        is_open: bool,
    },
    Accepted {
        reason: String,
        /// Its tolerance too, since a new baseline takes the old one's place.
        figures: bool,
    },

    FirstFailure {
        line: Option<usize>,
        fault: String,
    },
    CrossesLimit,
    /// The tolerance is the one that `accept` has widened.
    HeldToAcceptedBound {
        reason: String,
    },
    Faster,
    /// The figures are without the gate's own lateness, which on the baseline hid the change.
    SendLagTakenOut,
    /// The figures are those of the route with no timeouts.
    WithoutTimeouts,
}

/// A side's place in a comparison.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Baseline,
    Candidate,
}

/// What would settle an undecided check. A `would_pass` is a limit that a user could sensibly set.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Advice {
    MoreSamples { needed: usize, found: usize },
    MoreStoredSamples { needed: usize, found: usize, is_short: bool },
    MeasureInTurns { would_pass: Option<f64>, is_short: bool },
    RoundsToFail { found: usize },
    StartsToFail { found: usize },
    LimitInsideRange,
    MoreRounds { needed: usize, found: usize, would_pass: Option<f64> },
    TooCloseToTolerance { would_pass: Option<f64> },
    Unbounded,
    BudgetInsideInterval { would_pass_ms: Option<f64> },
    BudgetUnbounded,
    MoreRequests,
    MorePasses,
    LongerLog,
}

/// Why a sweep's rate is too high.
#[derive(Debug, Clone, PartialEq)]
pub enum Shortfall {
    EveryRequestFailed,
    GateTooSlow,
    /// The names of the checks.
    OverLimits(Vec<String>),
    QueueGrows,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Effect {
    Fails(Breach),
    Withholds(Reservation),
    Excuses(Excuse),
    Informs,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limit {
    /// Of one prompt length, or of all together.
    Tolerance(Option<Length>),
    Budget,
    Drift,
    /// It crashes, fails requests, gives other answers, leaks or slows down over many requests.
    Fault,
    /// The sides did not do the same work, or the times are not of that work. This one is an error.
    SameWork,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Breach {
    pub limit: Limit,
    pub excess: f64,
    /// An acceptance without a bound covers it.
    pub can_be_intended: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Reservation {
    pub about: About,
    pub more_rounds_help: bool,
    pub outlook: Outlook,
}

/// Where the best guess lies, which says how long a run that is out of time goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    WithinLimits,
    /// It gets the rounds that failing takes.
    Slower,
    /// It gets the samples that failing takes.
    FarSlower,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum About {
    /// The timings are sound, and do not yet decide.
    Interval,
    /// The timings may not be of what they claim.
    Measurement,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Excuse {
    /// Covers one limit up to a factor, and leaves the check inconclusive.
    Explains { limit: Limit, up_to: f64, more_rounds_help: bool },
    /// Covers everything, and lets nothing pass.
    Void,
    /// Covers what can be intended, with `figures` a tolerance too, and lets the check pass.
    Intended { figures: bool },
}

impl Excuse {
    pub fn covers(self, breach: Breach) -> bool {
        match self {
            Self::Explains { limit, up_to, .. } => breach.limit == limit && breach.excess <= up_to,
            Self::Void => true,
            Self::Intended { figures } => {
                breach.can_be_intended || figures && matches!(breach.limit, Limit::Tolerance(_) | Limit::Drift)
            }
        }
    }

    pub fn is_intended(self) -> bool {
        matches!(self, Self::Intended { .. })
    }

    /// Whether a finding that withholds a pass could only turn into a breach that this lets pass.
    pub(super) fn lifts(self, finding: &Finding) -> bool {
        let Self::Intended { figures } = self else { return false };
        let is_of_a_tolerance = match finding {
            Finding::Undecided { advice: Advice::BudgetInsideInterval { .. } | Advice::BudgetUnbounded, .. } => false,
            _ => matches!(finding.effect(), Effect::Withholds(Reservation { about: About::Interval, .. })),
        };
        finding.can_be_intended() || figures && is_of_a_tolerance
    }
}

impl Advice {
    /// Stored numbers keep their own noise, however long the candidate is measured, and a range never narrows.
    fn more_rounds_help(self) -> bool {
        !matches!(
            self,
            Self::MeasureInTurns { is_short: false, .. }
                | Self::MoreStoredSamples { is_short: false, .. }
                | Self::LimitInsideRange
        )
    }
}

impl Finding {
    /// A stable name for scripts.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Confirmed(found) if matches!(**found, Self::InSoak(Symptom::Leak { .. })) => "leaks",
            Self::Confirmed(found) | Self::Unconfirmed(found) => found.kind(),
            _ => self.into(),
        }
    }

    /// For a doubt that is the candidate's alone.
    pub fn confirmed_if(self, is_beyond_chance: bool) -> Self {
        if is_beyond_chance { Self::Confirmed(self.into()) } else { Self::Unconfirmed(self.into()) }
    }

    pub fn is_of_other_answers(&self) -> bool {
        matches!(self, Self::Confirmed(found) | Self::Unconfirmed(found) if **found == Self::OtherAnswers)
    }

    /// A leak, a slowing over many requests, other answers or other work than the baseline's. Nobody intends a request to fail.
    pub fn can_be_intended(&self) -> bool {
        let (Self::Confirmed(found) | Self::Unconfirmed(found)) = self else {
            return matches!(self, Self::LongerPrefix { .. });
        };
        !matches!(
            **found,
            Self::FailsMoreRequests
                | Self::CallsUnanswered { first_fault: Some(_), .. }
                | Self::OtherGraph { .. }
                | Self::InSoak(Symptom::Failures { .. })
                | Self::DoubtOfAShard(_)
        )
    }

    pub fn effect(&self) -> Effect {
        use Effect::{Excuses, Fails, Informs, Withholds};
        const UNDECIDED: Reservation =
            Reservation { about: About::Interval, more_rounds_help: true, outlook: Outlook::WithinLimits };
        const DOUBT: Reservation =
            Reservation { about: About::Measurement, more_rounds_help: false, outlook: Outlook::WithinLimits };
        const PASSING_DOUBT: Reservation = Reservation { more_rounds_help: true, ..DOUBT };
        let by = |limit, excess| Fails(Breach { limit, excess, can_be_intended: self.can_be_intended() });
        let outright = |limit| by(limit, f64::INFINITY);
        match *self {
            Self::OverTolerance { length, excess } => by(Limit::Tolerance(length), excess),
            Self::OverBudget { excess } => by(Limit::Budget, excess),
            Self::Drifted => outright(Limit::Drift),
            Self::Crashed { .. } | Self::RequestsFailed { .. } => outright(Limit::Fault),
            Self::Confirmed(ref found)
                if matches!(
                    **found,
                    Self::InSoak(_)
                        | Self::FailsMoreRequests
                        | Self::CallsUnanswered { first_fault: Some(_), .. }
                        | Self::OtherAnswers
                ) =>
            {
                outright(Limit::Fault)
            }
            Self::Confirmed(_)
            | Self::Unmeasurable(_)
            | Self::UsesWorkingTree { .. }
            | Self::UsesBaselinesBuild { .. }
            | Self::UsesInstalledCopy { .. } => outright(Limit::SameWork),

            Self::Undecided { advice, looks_slower } => {
                let outlook = if looks_slower { Outlook::Slower } else { Outlook::WithinLimits };
                Withholds(Reservation { more_rounds_help: advice.more_rounds_help(), outlook, ..UNDECIDED })
            }
            Self::FarSlowerOnFewSamples => Withholds(Reservation { outlook: Outlook::FarSlower, ..UNDECIDED }),
            Self::DriftUndecided { more_rounds_help } => Withholds(Reservation { more_rounds_help, ..UNDECIDED }),
            Self::TailUnseen => Withholds(UNDECIDED),
            Self::RareSlowRequests { .. } | Self::MoreStalls { .. } | Self::SlowerStraightThrough => {
                Withholds(Reservation { outlook: Outlook::Slower, ..UNDECIDED })
            }

            Self::ShareLooksOver | Self::Unconfirmed(_) => {
                Withholds(Reservation { outlook: Outlook::Slower, ..PASSING_DOUBT })
            }
            Self::UncheckedFailures => Withholds(Reservation { outlook: Outlook::Slower, ..DOUBT }),
            Self::SlaTimesMissing { .. }
            | Self::TurnsDisagree(_)
            | Self::FallsBack { .. }
            | Self::CallsUnanswered { .. } => Withholds(PASSING_DOUBT),
            Self::NoBaseline
            | Self::OtherGraph { .. }
            | Self::FanOutFails { .. }
            | Self::OverAnotherTestbedsBudget
            | Self::LogLacksOutcomes
            | Self::FailsMoreRequests
            | Self::ClientLagged
            | Self::TimeMissing { .. }
            | Self::TimeIsZero { .. }
            | Self::LooksBuffered
            | Self::TokensMiscounted { .. }
            | Self::LengthMissing { .. }
            | Self::ShorterOutput { .. }
            | Self::ShorterInput { .. }
            | Self::LongerPrefix { .. }
            | Self::OtherAnswers
            | Self::NoAnswers
            | Self::FasterWithOtherAnswers
            | Self::UntimedWorkGrew { .. }
            | Self::ResetGrew { .. }
            | Self::ClockDisagrees { .. }
            | Self::ResetOutlastsRequest { .. }
            | Self::MostlyUntimed { .. }
            | Self::InSoak(_)
            | Self::ComparedWithItself
            | Self::BaselineNoLongerApplies
            | Self::BaseNotMeasured
            | Self::DoubtOfAShard(_)
            | Self::GpuUntraced { .. }
            | Self::NewSubject
            | Self::Removed
            | Self::NotInLog
            | Self::BeyondTool { .. }
            | Self::RunCutShort { .. }
            | Self::NoRateHolds(_) => Withholds(DOUBT),

            Self::SendLag { limit, up_to } => Excuses(Excuse::Explains { limit, up_to, more_rounds_help: true }),
            Self::NotSlowerStraightThrough { limit } => {
                Excuses(Excuse::Explains { limit, up_to: f64::INFINITY, more_rounds_help: true })
            }
            Self::Inherited { limit, up_to, is_open } => {
                Excuses(Excuse::Explains { limit, up_to, more_rounds_help: is_open })
            }
            Self::Simulated => Excuses(Excuse::Void),
            Self::Accepted { figures, .. } => Excuses(Excuse::Intended { figures }),

            Self::FirstFailure { .. }
            | Self::CrossesLimit
            | Self::HeldToAcceptedBound { .. }
            | Self::Faster
            | Self::WithoutTimeouts
            | Self::SendLagTakenOut => Informs,
        }
    }
}
