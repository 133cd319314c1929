//! Why a check is slower, in words: its functions, the GPU's work, and what differs between the sides.

use latency_gate_core::describe::inventory::{Difference, Topic};
use latency_gate_core::explain::gpu::{self, GpuWork};
use latency_gate_core::explain::{Bottleneck, Cause, CauseKind, Explanation, Stage};
use latency_gate_core::judge::PhaseGrowth;

use super::model::ReportedCheck;
use crate::text::{self, amount, milliseconds};

const MOST_FUNCTIONS: usize = 2;
const MOST_LISTED: usize = 4;
const LONGEST_VALUE: usize = 60;

/// A check's largest causes, a sentence or two each.
pub fn of_check(check: &ReportedCheck) -> Vec<String> {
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
    let mut text = format!("{} {verb} {}", code(&cause.name), growth(cause, more));
    text.extend(cause.share.map(|share| format!(", {:.0}% of the slowdown", share * 100.0)));
    text += ".";
    match &cause.callees[..] {
        [] => {}
        [only] => text += &format!(" Most of that is in {}.", code(only)),
        [first, .., last] => text += &format!(" Most of that is in {}, down to {}.", code(first), code(last)),
    }
    match &cause.callers[..] {
        _ if cause.is_own => {}
        [] => {}
        [only] => text += &format!(" It is called by {}.", code(only)),
        [first, .., last] => text += &format!(" It is called by {}, under {}.", code(first), code(last)),
    }
    text
}

fn operation(cause: &Cause) -> String {
    format!("On the GPU, {} takes {}.", code(&cause.name), growth(cause, "more"))
}

fn growth(cause: &Cause, more: &str) -> String {
    let [growth, before, after] = [cause.growth_ms(), cause.baseline_ms, cause.candidate_ms].map(milliseconds);
    format!("{growth} {more} {} (from {before} to {after})", one(cause.stage))
}

pub fn one(stage: Stage) -> &'static str {
    if stage == Stage::Prefill { "a prefill" } else { "a token" }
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

/// One sentence for each topic. A warning tells of the toolchain.
pub fn of_differences(differences: &[Difference]) -> Vec<String> {
    let sentence = |of_topic: &[Difference]| {
        let topic = match of_topic[0].topic {
            Topic::Model => "The model",
            Topic::Dtype => "The number format",
            Topic::Setting => "The target's settings",
            Topic::Crate => "Cargo.lock",
            Topic::Package => "Python's lock file",
            Topic::Features => "Features",
            Topic::Profile => "The build's settings",
            Topic::Toolchain => return None,
        };
        Some(format!("{topic} changed: {}.", listed(of_topic.iter().map(difference).collect())))
    };
    differences.chunk_by(|a, b| a.topic == b.topic).filter_map(sentence).collect()
}

fn difference(Difference { topic, name, baseline, candidate }: &Difference) -> String {
    let [before, after] = [baseline, candidate].map(|value| Some(text::shortened(value.as_ref()?, LONGEST_VALUE)));
    match (topic, before, after) {
        (Topic::Features, Some(before), Some(after)) => format!("{name} has {after} in place of {before}"),
        (Topic::Features, None, Some(after)) => format!("{name} has gained {after}"),
        (Topic::Features, Some(before), None) => format!("{name} has lost {before}"),
        (_, Some(before), Some(after)) => format!("{name} {before} to {after}"),
        (_, None, after) => format!("{name} {} is new", after.unwrap_or_default()),
        (_, Some(before), None) => format!("{name} {before} is gone"),
    }
}

fn listed(mut items: Vec<String>) -> String {
    if items.len() > MOST_LISTED + 1 {
        let more = items.split_off(MOST_LISTED).len();
        items.push(format!("{more} more"));
    }
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        only => only.unwrap_or_default(),
    }
}

/// A name from a stranger's binary may hold the mark that ends it.
pub fn code(name: &str) -> String {
    format!("`{}`", name.replace('`', "'"))
}
