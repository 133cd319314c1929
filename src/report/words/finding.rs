//! Why a check has its verdict, and what would settle it.

use latency_gate_core::judge::ROUNDS_FOR_A_TAIL;
use latency_gate_core::judge::cross_check::Disagreement;
use latency_gate_core::judge::gpu::TRACES_TO_FAIL;
use latency_gate_core::judge::soak::Symptom;
use latency_gate_core::judge::{About, Advice, CheckResult, Effect, Excuse, Finding, Limit, Shortfall, Verdict};
use latency_gate_core::metric::Metric;
use latency_gate_core::record::Tool;
use latency_gate_core::record::answer::Miscount;
use latency_gate_core::stats::looks::STARTS_TO_FAIL;

use crate::error::Error;
use crate::text::{self, milliseconds};

const SENT_LATE: &str = "the gate could not send its requests on time; a lower load, or a free core, would settle it";

/// What a report gives as the check's `reason`.
pub fn reason(result: &CheckResult) -> Option<String> {
    let remarks =
        result.findings.iter().filter(|found| found.effect() == Effect::Informs && **found != Finding::Faster);
    let chosen: Vec<&Finding> = match result.verdict() {
        Verdict::Pass => Vec::new(),
        Verdict::Inconclusive => {
            let first_failure = remarks.filter(|found| matches!(found, Finding::FirstFailure { .. }));
            first_failure.chain(main_doubt(result)).collect()
        }
        Verdict::Regression | Verdict::Error => {
            failure_without_figures(result).into_iter().chain(remarks.take(1)).collect()
        }
    };
    let clauses: Vec<String> = chosen.into_iter().map(finding).collect();
    (!clauses.is_empty()).then(|| clauses.join("; "))
}

/// An excused failure matters most. Then comes a doubt, since more rounds would not fix that.
fn main_doubt(result: &CheckResult) -> Option<&Finding> {
    let rank = |found: &Finding| match found.effect() {
        Effect::Excuses(_) if matches!(found, Finding::Accepted { .. }) => None,
        Effect::Excuses(Excuse::Void) => Some(0),
        Effect::Excuses(excuse) => result.breaches().any(|breach| excuse.covers(breach)).then_some(0),
        Effect::Withholds(reservation) if reservation.about == About::Measurement => Some(1),
        Effect::Withholds(_) => Some(2),
        Effect::Fails(_) | Effect::Informs => None,
    };
    let ranked = result.findings.iter().filter_map(|found| Some((rank(found)?, found)));
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, found)| found)
}

/// The check's own figures show a broken tolerance or budget, and no other failure.
fn failure_without_figures(result: &CheckResult) -> Option<&Finding> {
    let standing = result.findings.iter().filter_map(|found| match found.effect() {
        Effect::Fails(breach) if result.excuse_for(breach).is_none() => Some((breach.limit, found)),
        _ => None,
    });
    let rank = |limit: Limit| match limit {
        Limit::Tolerance(_) | Limit::Budget => 0,
        Limit::Drift | Limit::Fault => 1,
        Limit::SameWork => 2,
    };
    standing.min_by_key(|&(limit, _)| rank(limit)).filter(|&(limit, _)| rank(limit) > 0).map(|(_, found)| found)
}

/// As a clause that follows the check's name and a colon.
pub fn finding(finding: &Finding) -> String {
    use Finding::*;
    match finding {
        OverTolerance { .. } => "it is over its tolerance".into(),
        OverBudget { .. } => "it is over its budget".into(),
        Drifted => "the blessed code itself now runs slower on this machine, and `drift: fail` is set".into(),
        Crashed { cause } => format!("on requests that the baseline served, {cause}"),
        RequestsFailed { failed, of, first_fault } => format!(
            "{failed} of the candidate's {of} requests failed, and none of the baseline's; {}",
            first_failure(None, first_fault)
        ),
        Unmeasurable(refusal) => {
            let Error { cause, next_step, .. } = refusal.clone().into();
            [cause].into_iter().chain(next_step).collect::<Vec<_>>().join("; ")
        }
        Confirmed(found) | Unconfirmed(found) => self::finding(found),

        Undecided { advice: what, .. } => advice(*what),
        FarSlowerOnFewSamples => "it looks far slower; more requests or rounds would settle it".into(),
        DriftUndecided { .. } => {
            "`drift: fail` is set and the drift is undecided; `bless --append` at other times would settle it".into()
        }
        RareSlowRequests { change } => format!(
            "it passes round by round, but rare slow requests put it {:.0}% higher over all rounds; \
             more rounds would settle it",
            change * 100.0
        ),
        MoreStalls { baseline, candidate } => format!(
            "its calls stalled {}, against {baseline} in the baseline, which may move its tail; \
             more rounds, or a `tbt.tail` check of their scenarios, would settle it",
            text::count(*candidate, "time")
        ),
        TailUnseen => {
            format!("a route's tail comes from rare slow requests; {ROUNDS_FOR_A_TAIL} rounds would settle it")
        }
        SlowerStraightThrough => "it passes in turns, but requests run straight through were slower; \
                                  more rounds, or `measure: { turns: request }`, would settle it"
            .into(),
        FallsBack { share, baseline_share } => format!(
            "a timeout's fallback is taken in {} of its runs{}, so its time does not show how slow those calls are",
            text::share(*share),
            baseline_share
                .map(|before| format!(", against {} in the baseline", text::share(before)))
                .unwrap_or_default()
        ),
        WithoutTimeouts => "these are its times with no timeout, since a timeout hides a slow call".into(),

        OtherGraph { stated, calls, depth } => {
            let range = |[least, most]: [usize; 2]| {
                if least == most { least.to_string() } else { format!("{least} to {most}") }
            };
            format!(
                "its application and its `graph` disagree: a pass made {}, {depth} in a row, and the graph has {}, {} in \
                 a row; correct the graph from the one that was seen, or remove it",
                text::count(*calls, "call"),
                range(stated.calls),
                range(stated.depth)
            )
        }
        CallsUnanswered { baseline, candidate, first_fault } => {
            let before = baseline.map(|count| format!(", and the baseline's without {count:.1}")).unwrap_or_default();
            let why = first_fault
                .as_ref()
                .map_or("it cancels them, as after a timeout of its own".into(), |fault| first_failure(None, fault));
            format!("its application goes on without the answers to {candidate:.1} calls a pass{before}; {why}")
        }
        FanOutFails { first_fault } => {
            format!("calls fail when they are made together; {}", first_failure(None, first_fault))
        }
        NoBaseline => "there is no baseline to compare with; `cargo latency-gate bless` makes one".into(),
        OverAnotherTestbedsBudget => {
            "it is over a budget that was set on another testbed; `bless` here, or `--strict`, enforces it".into()
        }
        ShareLooksOver => "more requests would settle it".into(),
        SlaTimesMissing { requests } => format!("{requests} requests lack a time that the SLA limits"),
        LogLacksOutcomes => {
            "the log does not show which requests failed; name that column with `--column status=NAME`".into()
        }
        UncheckedFailures => "over 1% of the requests failed; fix that, or allow it with an `error_rate` check".into(),
        FailsMoreRequests => "the candidate fails more requests than the baseline, which leaves it less work; \
                              fewer failures would settle it"
            .into(),
        ClientLagged | SendLag { .. } => SENT_LATE.into(),
        TimeMissing { metric, lacking, of } => {
            format!("{lacking} of {of} requests have no {}, as when an answer comes in one piece", metric.name())
        }
        TimeIsZero { metric } => format!(
            "the candidate's {} is under a microsecond, which no model reaches; time each token as it arrives, in ms",
            metric.name()
        ),
        LooksBuffered => "the candidate's tokens come in a rush after a longer wait, as from a buffering proxy; \
                          check `ttft` and `total`"
            .into(),
        TokensMiscounted { role, miscount: found, answers, of } => format!(
            "the {role} {} in {answers} of {of} requests, so its TPOT may be wrong; `ttft` and `total` need no count",
            miscount(*found)
        ),
        LengthMissing { length } => format!(
            "the baseline has {} and the candidate has none like them; the same prompts would settle it",
            text::length(*length)
        ),
        ShorterOutput { baseline_tokens, candidate_tokens } => format!(
            "the candidate gave {candidate_tokens:.1} tokens a request against {baseline_tokens:.1}, \
             which is less work; equal lengths would settle it"
        ),
        ShorterInput { baseline_tokens, candidate_tokens } => format!(
            "the candidate read {candidate_tokens:.0} prompt tokens and the baseline {baseline_tokens:.0}, \
             so its input seems to be truncated and the times are not comparable"
        ),
        LongerPrefix { baseline_tokens, candidate_tokens } => format!(
            "its system prompt and tools bring a request from about {baseline_tokens:.0} tokens to {candidate_tokens:.0}, \
             and a cache may hide what that costs; `bless` or `accept --check` if it is intended"
        ),
        OtherAnswers => "the candidate's greedy answers are not the baseline's".into(),
        NoAnswers => {
            "a side gave no answers to compare; a worker must send its `tokens`, and a server must be replayed".into()
        }
        FasterWithOtherAnswers => "its time is shorter, but the candidate's answers are not the baseline's".into(),
        TurnsDisagree(found) => format!("{}; `measure: {{ turns: request }}` would settle it", disagreement(*found)),
        NotSlowerStraightThrough { .. } => "it is slower in turns, but not in requests run straight through; \
                                            more rounds, or `measure: { turns: request }`, would settle it"
            .into(),
        ClockDisagrees { role, reported_ms, seen_ms } => format!(
            "the {role} reports {} for a request that takes {} by the gate's clock; \
             it must time all of its work, in ms, up to each token's arrival on the host",
            milliseconds(*reported_ms),
            milliseconds(*seen_ms)
        ),
        UntimedWorkGrew { baseline_ms, candidate_ms } => format!(
            "by the gate's clock, the time of a request that the worker does not report grew from {} to {}; \
             bring that work back into the timed part",
            milliseconds(*baseline_ms),
            milliseconds(*candidate_ms)
        ),
        ResetGrew { baseline_ms, candidate_ms } => format!(
            "the worker's `reset`, or its time after the last token, grew from {} to {}, so work may have moved there, or be left running on the device; \
             read each token back before returning it, or `bless` if that is intended",
            milliseconds(*baseline_ms),
            milliseconds(*candidate_ms)
        ),
        ResetOutlastsRequest { reported_ms, reset_ms } => format!(
            "the worker's `reset`, or its time after the last token, takes {} after a request of {}, as when work is left running on the device; \
             read each token back before returning it, or `bless` if that is intended",
            milliseconds(*reset_ms),
            milliseconds(*reported_ms)
        ),
        MostlyUntimed { reported_ms, untimed_ms } => format!(
            "by the gate's clock, a request that reports {} takes {} more, and no baseline shows that it always did; \
             time that work, or `bless` if it is meant to be left out",
            milliseconds(*reported_ms),
            milliseconds(*untimed_ms)
        ),
        InSoak(found) => format!("{}; fix that, or `bless` if it is intended", symptom(*found)),
        Simulated => "the records are simulated, and those decide no verdict".into(),
        ComparedWithItself => {
            "the blessed sources are gone, and these were compared with themselves; `bless` would settle it".into()
        }
        BaselineNoLongerApplies => {
            "what was blessed does not apply to it now, so only its budget was checked; `bless` would settle it".into()
        }
        UsesWorkingTree { file } => format!(
            "the baseline uses the working tree's `{file}` in place of its own; have the target find it by a relative \
             path or make it with `build`, or name it in its `lend` or `weights` if it is the same for every commit"
        ),
        UsesBaselinesBuild { file } => format!(
            "the sides share `{file}`, which one of them wrote; have each side build into its own folder, \
             or name it in the target's `lend` if it is the same for every commit"
        ),
        UsesInstalledCopy { file, source } => format!(
            "both sides run `{file}`, an installed copy of the changed `{source}`; install it as editable, \
             or have the target's `build` install it inside the repository"
        ),
        GpuUntraced { role, cause: Some(cause) } => format!("the {role}'s GPU could not be traced: {cause}"),
        GpuUntraced { role, cause: None } => {
            format!("the {role}'s numbers have no trace of the GPU; a run with this check makes one, as does `bless`")
        }
        BaseNotMeasured => "the pull request's base could not be measured, so its own change is not known".into(),
        DoubtOfAShard(words) => words.clone(),
        NewSubject => "it has no budget, and nothing earlier to be compared with until this is merged".into(),
        Removed => {
            "the config no longer has it; put it back, or drop it with `accept --check` or with `bless` on this testbed"
                .into()
        }
        NotInLog => "the log has no request of it; `--scenario` audits one alone".into(),
        BeyondTool { tool, metric } => beyond_tool(*tool, *metric).into(),
        RunCutShort { role, file, requests, of } => format!(
            "the {role}'s result file {} has {requests} requests where another run has {of}, \
             so that run seems to have crashed or been stopped; find out why, and repeat it",
            text::code(file)
        ),
        NoRateHolds(why) => shortfall(why),

        Inherited { limit: Limit::Fault | Limit::SameWork, .. } => {
            "the base branch already has this fault; fix it there".into()
        }
        Inherited { .. } => "the base branch already carries this slowdown; fix it there, or `bless` it there".into(),
        Accepted { reason, .. } => format!("it was accepted: `{reason}`"),

        FirstFailure { line, fault } => first_failure(*line, fault),
        HeldToAcceptedBound { reason } => format!("that is the limit with what was accepted for `{reason}`"),
        Faster => "it is faster".into(),
        CrossesLimit => "this change is the one that crosses the limit".into(),
        SendLagTakenOut => "the gate sent the baseline's requests late, so both times are without that lateness".into(),
    }
}

pub(super) fn disagreement(Disagreement { metric, paced, straight }: Disagreement) -> String {
    format!(
        "{} changed by {} in turns and by {} straight through",
        metric.name(),
        text::change(paced),
        text::change(straight)
    )
}

pub(super) fn symptom(symptom: Symptom) -> String {
    match symptom {
        Symptom::Stalls { metric, count, of, stall_ms, usual_ms } => format!(
            "in a soak, the candidate stalled in {count} of {of} short requests: a {} of {} against the usual {}",
            metric.name(),
            milliseconds(stall_ms),
            milliseconds(usual_ms)
        ),
        Symptom::Failures { count, of } => {
            format!("in a soak, the candidate failed {count} of {of} short requests")
        }
        Symptom::Ageing { metric, added_ms, usual_ms, of } => format!(
            "the candidate gets slower the more it has served: over {of} short requests, a {} of about {} grew by {}",
            metric.name(),
            milliseconds(usual_ms),
            milliseconds(added_ms)
        ),
        Symptom::Leak { metric, bytes_a_request, of } => format!(
            "the candidate seems to leak: its {} grew by {} a request over {of} requests",
            metric.name(),
            text::bytes(bytes_a_request)
        ),
    }
}

fn advice(advice: Advice) -> String {
    let or_wider = |tolerance: Option<f64>| {
        tolerance.map(|tolerance| format!(", or a tolerance of {:.0}%,", tolerance * 100.0)).unwrap_or_default()
    };
    match advice {
        Advice::MoreSamples { needed, found } => {
            format!("it needs {needed} samples and has {found}; more requests or rounds would settle it")
        }
        Advice::MoreStoredSamples { needed, found, .. } => format!(
            "it needs {needed} samples and the baseline has {found}; a longer baseline, as from `bless --append`, would settle it"
        ),
        Advice::MeasureInTurns { would_pass, .. } => format!(
            "timings from different times vary too much; measuring both sides in turns{} would settle it",
            or_wider(would_pass)
        ),
        Advice::RoundsToFail { found } => {
            format!("it looks slower, but failing takes {STARTS_TO_FAIL} rounds and there were {found}")
        }
        Advice::StartsToFail { found } => {
            format!("it is over its limit, but failing takes {TRACES_TO_FAIL} traced starts and there were {found}")
        }
        Advice::LimitInsideRange => "the limit lies within the range that the traced starts allow".into(),
        Advice::MoreRounds { needed, found, would_pass } => {
            format!(
                "its interval is too wide after {}; about {needed} rounds{} would settle it",
                text::count(found, "round"),
                or_wider(would_pass)
            )
        }
        Advice::TooCloseToTolerance { would_pass } => format!(
            "the change is too close to the tolerance for more rounds to help; a faster candidate{} would settle it",
            or_wider(would_pass)
        ),
        Advice::Unbounded => {
            "there are too few rounds or slow samples to bound it; more requests or rounds would settle it".into()
        }
        Advice::BudgetInsideInterval { would_pass_ms } => {
            let or_higher = would_pass_ms.map(|budget| format!(", or a budget of {budget:.0} ms,")).unwrap_or_default();
            format!("the budget lies inside the interval; more rounds{or_higher} would settle it")
        }
        Advice::BudgetUnbounded => {
            "there are too few samples to hold it to its budget; more requests or rounds would settle it".into()
        }
        Advice::MorePasses => "more passes would settle it".into(),
        Advice::MoreRequests => "more rounds, or more requests in each, would settle it".into(),
        Advice::LongerLog => "the limit lies inside the interval; more requests would settle it".into(),
    }
}

/// What a side did.
pub(super) fn miscount(miscount: Miscount) -> &'static str {
    match miscount {
        Miscount::TooMany => "counted more tokens than its chunks and their text can hold",
        Miscount::TooFew => "counted fewer tokens than it sent chunks or words",
        Miscount::WentOn => "went on long after its last timed token",
    }
}

fn beyond_tool(tool: Tool, metric: Metric) -> &'static str {
    match tool {
        _ if metric.is_of_process() => "the gate records it only of a target that it starts",
        _ if metric.needs_load() => "only the gate's own load records it",
        Tool::Guidellm => "GuideLLM does not record the gaps between tokens",
        Tool::LlamaBench => "llama-bench times whole repetitions, and only of the tests that it was asked for",
        Tool::Llmperf => "LLMPerf does not record the gaps between tokens",
        Tool::Vllm | Tool::Sglang | Tool::Aiperf => "the tool does not record it",
    }
}

pub(super) fn first_failure(line: Option<usize>, fault: &str) -> String {
    let place = line.map(|line| format!(", on line {line},")).unwrap_or_default();
    format!("the first failure{place} was `{}`", fault.replace('`', "'"))
}

pub fn shortfall(shortfall: &Shortfall) -> String {
    match shortfall {
        Shortfall::EveryRequestFailed => "every request failed".into(),
        Shortfall::GateTooSlow => "the gate itself could not send that fast".into(),
        Shortfall::OverLimits(checks) => format!("over the limit in {}", checks.join(", ")),
        Shortfall::QueueGrows => "its queue keeps growing".into(),
    }
}
