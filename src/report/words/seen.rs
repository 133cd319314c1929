//! What a scenario's records show, apart from its checks.

use latency_gate_core::judge::answers::Uncompared;
use latency_gate_core::note::{Oddity, Seen};

use super::finding;
use crate::text::{self, change, milliseconds, quoted};

pub fn seen(seen: &Seen) -> String {
    match seen {
        Seen::InputsDiffer { tokens: [before, after] } => {
            format!("{before:.1} input tokens a request in the baseline, {after:.1} in the candidate")
        }
        Seen::OutputLengthsDiffer { tokens: [before, after] } => {
            format!("{before:.1} output tokens a request in the baseline, {after:.1} in the candidate")
        }
        Seen::AnswersLonger { tokens: [before, after], total, ttft, tpot } => {
            let [total, ttft, tpot] = [*total, *ttft, *tpot].map(change);
            format!(
                "the answers got longer, not slower: the total is {total} with {after:.0} tokens in place of \
                 {before:.0}, while TTFT is {ttft} and TPOT {tpot}"
            )
        }
        Seen::FailedRequests { baseline, candidate } => {
            let baselines = baseline.map(|count| format!(" and {count} of the baseline's")).unwrap_or_default();
            format!("{candidate} of the candidate's requests{baselines} failed")
        }
        Seen::OutputsDiffer { count, of } => {
            format!("the two sides' outputs differ in {count} of {of} requests")
        }
        Seen::AnswersNotCompared(why) => {
            let why = match why {
                Uncompared::OtherModel => "the model has changed",
                Uncompared::OtherRequests => "the sides sent other requests",
                Uncompared::NoAnswers => "the baseline has none on record",
            };
            format!("the answers were not compared, since {why}")
        }
        Seen::ChunksDiffer { tokens: [before, after] } => format!(
            "a chunk holds {before:.1} tokens in the baseline and {after:.1} in the candidate, \
             which moves TBT, and TPOT on short answers"
        ),
        Seen::CacheUseDiffers { shares: [before, after] } => format!(
            "a prefix cache served {:.0}% of the baseline's prompt tokens and {:.0}% of the candidate's, which moves TTFT",
            before * 100.0,
            after * 100.0
        ),
        Seen::ModelChanged { models } => {
            let [before, after] = models.each_ref().map(|names| quoted(names.iter().take(3).map(String::as_str)));
            format!("the baseline was served by {before} and the candidate by {after}")
        }
        Seen::Requests { role, oddity: which, count, of } => {
            let (what, consequence) = oddity(*which);
            format!("the {role} {what} in {count} of {of} requests, {consequence}")
        }
        Seen::ClientBottleneck { role, p99_ms } => format!(
            "the {role}'s requests left up to {} late (p99), so the gate itself was a bottleneck; \
             lower the load, or free a core for it",
            milliseconds(*p99_ms)
        ),
        Seen::Soak(symptom) => finding::symptom(*symptom),
        Seen::UsageGrew { metric, figures } => {
            let ([before, after], name) = (figures.map(text::in_unit(metric.unit())), metric.name());
            format!(
                "{name} grew from {before} to {after}; `{name}: {{ tolerance: 10% }}` among its checks would gate that"
            )
        }
        Seen::TimesOverstated { reported_ms, seen_ms } => format!(
            "the worker reports {} for a request that takes {} by the gate's clock; its times must be in ms",
            milliseconds(*reported_ms),
            milliseconds(*seen_ms)
        ),
    }
}

/// What was done, and what follows from it.
fn oddity(oddity: Oddity) -> (&'static str, &'static str) {
    match oddity {
        Oddity::UsageMissing => ("gave no usage", "so chunks were counted as tokens"),
        Oddity::HiddenReasoning => ("reasoned without streaming it", "which counts in TTFT and not as tokens"),
        Oddity::TokensMiscounted(miscount) => (finding::miscount(miscount), "so their TPOT may be wrong"),
        Oddity::ConnectionClosed => (
            "closed a kept connection without an answer",
            "which were sent again; `connections: new` suits a server that keeps none",
        ),
        Oddity::EndedEarly => (
            "stopped short of `output_tokens`",
            "so lengths vary; `body: { ignore_eos: true }` fixes them on most self-hosted servers",
        ),
        Oddity::CapIgnored => {
            ("went past `output_tokens`", "so it seems to ignore the cap; set the endpoint's `max_tokens_field`")
        }
    }
}
