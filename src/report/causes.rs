//! Why a check is slower, in words and in the order in which the causes help.

use latency_gate_core::explain::gpu::{self, GpuWork};
use latency_gate_core::explain::replacement::Replacement;
use latency_gate_core::explain::work::{Work, WorkChange};
use latency_gate_core::explain::{Bottleneck, Cause, CauseKind, Explanation, Place, Stage};
use latency_gate_core::judge::{PhaseGrowth, Verdict};
use latency_gate_core::metric::CheckName;
use latency_gate_core::route;

use super::model::{Outcome, ReportedCheck};
use super::{calls, contrasts, findings, settings};
use crate::text::{self, amount, change, code, listed, milliseconds};

/// With the headline and the next step, these make the five lines that get read.
pub const MOST_LINES: usize = 3;
const MOST_FUNCTIONS: usize = 2;

/// What the change did to the work, then the settings that differ, then the code in which the time grew.
pub fn ranked(outcome: &Outcome, check: &ReportedCheck) -> Vec<String> {
    let mut traced = outcome.details.explanations.iter().filter(|found| found.gpu.candidate.is_some());
    let on_the_gpu = traced.find(|found| found.scenario == check.subject).map(of_gpu).unwrap_or_default();
    let work = [of_work(check), on_the_gpu].concat();
    let kinds = [work, settings::sentences(&outcome.details.differences), in_code(check)];
    if kinds.iter().map(Vec::len).sum::<usize>() <= MOST_LINES {
        return kinds.concat();
    }
    kinds.iter().filter(|sentences| !sentences.is_empty()).map(|sentences| sentences.join(" ")).collect()
}

/// Those that are the check's own, and not the whole run's.
pub fn of_check(check: &ReportedCheck) -> Vec<String> {
    [of_work(check), in_code(check)].concat()
}

pub fn of_positions(outcome: &Outcome, check: &ReportedCheck) -> Option<String> {
    let is_of_decoding =
        check.check.parse().is_ok_and(|name: CheckName| Stage::of(name.metric).contains(&Stage::Decoding));
    outcome
        .details
        .positions
        .get(&check.subject)
        .filter(|_| is_of_decoding)
        .map(|split| contrasts::of_positions(&check.subject, split))
}

fn of_work(check: &ReportedCheck) -> Vec<String> {
    let evidence = &check.evidence;
    let driver = evidence.driver.as_ref().map(|driver| {
        let time = milliseconds(driver.ms);
        match &driver.scenario {
            Some(name) if route::is_part_of(&check.subject, name) => {
                format!("The calls that are made together in `{name}` drive this route, with {time}.")
            }
            Some(scenario) => format!("The scenario `{scenario}` drives this route, with {time}."),
            None => format!("The change of its graph drives this route, with {time}."),
        }
    });
    let blame = evidence.blame.filter(|_| check.verdict != Verdict::Pass).map(|blame| {
        let [own, inherited] = [blame.own, blame.inherited].map(|part| text::value(Some(part), change));
        format!("This change accounts for {own}, and the base branch already has {inherited}.")
    });
    let of_calls = calls::sentences(&check.subject, &evidence.call_changes);
    let of_answers = findings::parting([check].into_iter());
    driver.into_iter().chain(of_calls).chain(evidence.work.iter().map(work)).chain(of_answers).chain(blame).collect()
}

fn work(&WorkChange { what, baseline, candidate }: &WorkChange) -> String {
    let counted = |noun| text::count(candidate.round() as usize, noun);
    match what {
        Work::InputTokens if candidate < baseline => {
            format!("The engine now reads {} of a prompt, down from {baseline:.0}.", counted("token"))
        }
        Work::InputTokens => format!("A request now sends {}, up from {baseline:.0}.", counted("token")),
        Work::OutputTokens => format!("An answer now has {}, up from {baseline:.0}.", counted("token")),
        Work::CachedShare => format!(
            "The prefix cache now serves {:.0}% of the prompt tokens, down from {:.0}%.",
            candidate * 100.0,
            baseline * 100.0
        ),
        Work::BusyThreads => format!(
            "The engine now starts {} threads and keeps {candidate:.0} busy in place of {baseline:.0}, so look at the size of its thread pool.",
            if candidate < baseline { "fewer" } else { "more" }
        ),
        Work::DecodedAtOnce => {
            format!(
                "The engine now answers {} at a time, down from {baseline:.0}, so others queue.",
                counted("request")
            )
        }
        Work::QueueMs => {
            format!("A request now queues for {}, up from {}.", milliseconds(candidate), milliseconds(baseline))
        }
    }
}

fn in_code(check: &ReportedCheck) -> Vec<String> {
    let of_kinds =
        |kinds: [CauseKind; 2]| check.evidence.causes.iter().filter(move |cause| kinds.contains(&cause.kind));
    let functions = of_kinds([CauseKind::Function, CauseKind::Waiting]).take(MOST_FUNCTIONS).map(function);
    let operations = of_kinds([CauseKind::Kernel, CauseKind::Copy]).take(1).map(operation);
    let found: Vec<String> = functions.chain(operations).collect();
    if found.is_empty() { Vec::from_iter(phase(check)) } else { found }
}

fn phase(check: &ReportedCheck) -> Option<String> {
    let first_cause = check.evidence.causes.first().map(|cause| PhaseGrowth {
        name: Some(cause.name.clone()),
        baseline_ms: cause.baseline_ms,
        candidate_ms: cause.candidate_ms,
    });
    let PhaseGrowth { name, baseline_ms, candidate_ms } = check.evidence.phase.clone().or(first_cause)?;
    let place = name.map_or("outside the named phases".into(), |name| format!("in the phase {}", code(&name)));
    Some(format!("The time grew most {place}, from {} to {}.", milliseconds(baseline_ms), milliseconds(candidate_ms)))
}

fn function(cause: &Cause) -> String {
    let (verb, more) = if cause.kind == CauseKind::Waiting { ("waits", "longer") } else { ("takes", "more") };
    let mut text = placed(&cause.name, cause.place.as_ref());
    text.extend(
        cause.called_from.as_ref().map(|name| format!(", called by {},", placed(name, cause.caller_place.as_ref()))),
    );
    text += &format!(" {verb} {} {more} per {}", milliseconds(cause.growth_ms()), unit(cause.stage));
    text.extend(cause.share.map(|share| format!(", {:.0}% of the slowdown", share * 100.0)));
    text + &match (&cause.replacement, cause.callees.first()) {
        (Some(Replacement { baseline, candidate }), _) if *candidate == cause.name => {
            format!(". It runs in place of {}.", code(baseline))
        }
        (Some(Replacement { baseline, candidate }), _) => {
            format!(". Under it, {} runs in place of {}.", code(candidate), code(baseline))
        }
        (None, Some(callee)) if cause.is_own => format!(". Most of that is in {}.", code(callee)),
        (None, _) => ".".into(),
    }
}

fn placed(name: &str, place: Option<&Place>) -> String {
    let Some(Place { file, line, changed }) = place else { return code(name) };
    format!("{} ({}{})", code(name), code(&format!("{file}:{line}")), if *changed { ", edited" } else { "" })
}

fn operation(cause: &Cause) -> String {
    let (name, growth) = (code(&cause.name), milliseconds(cause.growth_ms()));
    format!("On the GPU, {name} takes {growth} more per {}.", unit(cause.stage))
}

pub fn unit(stage: Stage) -> &'static str {
    if stage == Stage::Prefill { "prefill" } else { "token" }
}

/// What the GPU does more of, and what a token waits for.
pub fn of_gpu(explanation: &Explanation) -> Vec<String> {
    let subject = if explanation.stage == Stage::Prefill { "A prefill" } else { "A token" };
    let mut predicates = Vec::new();
    if let (Some(before), Some(after)) = (&explanation.gpu.baseline, &explanation.gpu.candidate) {
        predicates.extend(more_kernels(before, after));
        predicates.extend(more_copies(before, after));
    }
    predicates.extend(explanation.bottleneck().map(|(bottleneck, share)| match bottleneck {
        Bottleneck::Host => format!("waits for the host: the GPU works for {:.0}% of its time", share * 100.0),
        Bottleneck::Gpu => format!("waits for the GPU, which works for {:.0}% of its time", share * 100.0),
    }));
    predicates.into_iter().map(|predicate| format!("{subject} {predicate}.")).collect()
}

fn more_kernels(before: &GpuWork, after: &GpuWork) -> Option<String> {
    let added = kernels_beyond(before, after)?;
    let replaced = kernels_beyond(after, before).map(|kernels| format!(", in place of {kernels}")).unwrap_or_default();
    let how_many = match after.kernels - before.kernels {
        ..=0.0 => "other kernels".into(),
        1.0 => "1 more kernel".into(),
        more => format!("{} more kernels", amount(more)),
    };
    Some(format!(
        "launches {how_many} (from {} to {}): {added}{replaced}",
        amount(before.kernels),
        amount(after.kernels)
    ))
}

/// Those that `other` launches more often than `one`.
fn kernels_beyond(one: &GpuWork, other: &GpuWork) -> Option<String> {
    let kernels =
        gpu::side_by_side(one, other, Stage::Decoding).into_iter().filter(|row| row.kind == CauseKind::Kernel);
    let mut added: Vec<(f64, String)> = kernels.filter_map(|row| Some((gpu::added_runs(&row)?, row.name))).collect();
    added.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    let named: Vec<String> = added.iter().map(|(runs, name)| format!("{} of {}", amount(*runs), code(name))).collect();
    (!named.is_empty()).then(|| listed(named))
}

fn more_copies(before: &GpuWork, after: &GpuWork) -> Vec<String> {
    /// A few more bytes come with every added kernel's arguments.
    const NOTABLE_BYTES: f64 = 16e3;
    let mut predicates = Vec::new();
    if after.reads > before.reads {
        predicates.push(format!("reads back to the host {} times, not {}", amount(after.reads), amount(before.reads)));
    }
    for (place, before, after) in [
        ("to the host", before.bytes_to_host, after.bytes_to_host),
        ("to the GPU", before.bytes_to_gpu, after.bytes_to_gpu),
        ("within the GPU", before.bytes_within, after.bytes_within),
    ] {
        if after - before > NOTABLE_BYTES.max(before / 100.0) {
            predicates.push(format!("copies {} {place}, not {}", text::bytes(after), text::bytes(before)));
        }
    }
    predicates
}
