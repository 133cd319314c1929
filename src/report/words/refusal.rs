//! Why there is no verdict, with the next step and the exit code.

use latency_gate_core::judge::Refusal;

use super::finding::first_failure;
use crate::error::Error;
use crate::text::{self, quoted};

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        match refusal {
            NoRecords { scenario } => Self::measure(format!("the candidate has no records of `{scenario}`"))
                .next("measure that scenario, or remove its checks from the config"),
            RequestsFailed { scenario, failed, of, first_fault } => Self::measure(format!(
                "{failed} of the candidate's {of} requests in `{scenario}` failed; the first: {first_fault}"
            ))
            .next("fix the failures and measure again, or allow a share of them with an `error_rate` check"),
            FailsTooOften { scenario, share, first_fault } => Self::measure(format!(
                "{} of the requests in `{scenario}` failed; the first: {first_fault}",
                text::share(share)
            ))
            .next("fix the failures, or raise the budget of `error_rate`"),
            NoBaselineOrBudget { subject } => {
                Self::input(format!("`{subject}` has no baseline and no budget, so nothing can be checked"))
                    .next("make a baseline with `cargo latency-gate bless`, name a commit with `--base`, or give a check a `budget`")
            }
            AnswersTooShort { route, scenario, stated_tokens, long_enough, of } => Self::measure(format!(
                "`{route}` calls `{scenario}` for {stated_tokens} tokens, \
                 and only {long_enough} of its {of} requests have that many"
            ))
            .next("measure longer answers (a server may need `ignore_eos`), or lower the call's `output_tokens`"),
            NoCalls { role, route } => Self::measure(format!("the {role}'s application of `{route}` made no model call"))
                .next("its client must take its address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL"),
            MetricMissing { role, scenario, metric } if metric.is_of_process() => {
                Self::measure(format!("the {role}'s {} in `{scenario}` was not measured", metric.name())).next(
                    "it takes a target that the gate starts; `memory` and `serving_memory` also take Linux, and `gpu_memory` a card that NVML shows",
                )
            }
            MetricMissing { role, scenario, metric } => {
                let next_step = if metric.needs_load() {
                    "it takes requests that were measured under a `load`"
                } else {
                    "it takes requests that succeeded, with at least two tokens that came one after another"
                };
                Self::measure(format!("no request of the {role} in `{scenario}` has a {}", metric.name()))
                    .next(next_step)
            }
            RequestTwice { scenario, round, request } => {
                Self::input(format!("`{scenario}` has round {round}, request {request} twice"))
                    .next("pairing needs each round and request once on a side")
            }
            RequestMissing { scenario, round, request } => {
                Self::measure(format!("the candidate lacks round {round}, request {request} of `{scenario}`"))
                    .next("measure the same requests on both sides, or compare without `--paired`")
            }

            NothingToAudit => {
                Self::input("no scenario has an `sla` or a `budget`, so there is nothing to hold a log to")
                    .next("add `sla: { ttft: 500ms, tpot: 50ms, violations: 1% }` to a scenario")
            }
            LogLacksScenarios { wanted, other } => {
                let has = other.map(|name| format!("; it has `{name}`")).unwrap_or_default();
                Self::measure(format!("there is no request of {}{has}", quoted(wanted.iter().map(String::as_str))))
                    .next("check that the log has requests, under the names of the config's scenarios")
            }
            LogAllFailed { scenario, requests, line, fault } => Self::measure(format!(
                "all {requests} requests of `{scenario}` failed; {}",
                first_failure(Some(line), &fault)
            ))
            .next("if that is no failure, name the right column with `--column status=NAME` or `--column error=NAME`"),
            LogLacksMetric { scenario, metric } => {
                Self::measure(format!("no request of `{scenario}` has a {}", metric.name())).next(
                    "in a log, name its column with `--column`; TPOT also follows from TTFT, the total and the output tokens",
                )
            }
            WindowsNeedTimes => {
                Self::input("`--window` needs each request's time").next("name its column with `--column time=NAME`")
            }
            TooManyWindows { most } => {
                Self::input(format!("the log has more than {most} windows")).next("widen `--window`, or leave it out")
            }

            NoLimitToSweep { scenario } => {
                Self::input(format!("`{scenario}` has no budget and no `sla`, so no rate is too high"))
                    .next("add a check such as `ttft.p95: { budget: 500ms }`")
            }
            NoAnswerToSweep { first_fault } => {
                Self::measure(format!("no request succeeded: {first_fault}")).next("fix that, or lower `--from`")
            }

            ShardMissing(shard) => {
                let which = shard.map_or("every shard".into(), |shard| format!("shard {shard}"));
                Self::measure(format!("{which} is missing"))
                    .next("give `merge` every shard's report; a job that was cancelled leaves none")
            }
            ShardTwice(shard) => {
                Self::input(format!("shard {shard} is given twice")).next("give each shard's report once")
            }
            ShardsOfOtherRuns => Self::input("the shards are not of one commit, config, baseline and count")
                .next("run them all again, on one testbed"),
            ShardHasBadRoute => damaged_shard("a route is too large or not possible"),
            ShardHasBadRecord(defect) => damaged_shard(&text::defect(defect)),
        }
    }
}

fn damaged_shard(defect: &str) -> Error {
    Error::input(format!("a shard's report is damaged: {defect}")).next("run that shard again")
}
