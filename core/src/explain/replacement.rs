//! A function that runs where the baseline ran another, as when a SIMD path is lost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Cause;
use super::functions::ProfilePair;
use super::profile::{FrameId, Origin, Path};

/// Of the new function's time. One that took less was not doing the same work.
const LEAST_OF_THE_NEW: f64 = 0.05;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    pub baseline: String,
    pub candidate: String,
}

/// The cause itself or the first of its callees that has taken another's place. `profiles` are not yet aligned.
pub fn find(profiles: &ProfilePair, cause: &Cause) -> Option<Replacement> {
    let frames = profiles.frames;
    std::iter::once(&cause.name).chain(&cause.callees).find_map(|name| {
        let old = replaced_by(profiles, frames.id(name)?)?;
        Some(Replacement { baseline: frames.name(old).into(), candidate: name.clone() })
    })
}

fn replaced_by(&ProfilePair { baseline, candidate, frames, stage, .. }: &ProfilePair, new: FrameId) -> Option<FrameId> {
    let [ran, runs] = [baseline, candidate].map(|profile| profile.functions(stage));
    let [before, after] = [baseline, candidate].map(|profile| profile.mean_times_ms(stage));
    let through_it = after.iter().filter(|(path, _)| !ran.contains(&new) && path.stack.contains(&new));
    let (heaviest, _) = through_it.max_by(|a, b| a.1.total_cmp(b.1))?;
    let callers = heaviest.stack.iter().rev().skip_while(|&&frame| frame != new);
    let (depth, &caller) = callers.enumerate().find(|(_, frame)| ran.contains(frame))?;

    let mut gone = BTreeMap::<FrameId, f64>::new();
    for (path, time) in &before {
        let below = path.stack.iter().skip_while(|&&frame| frame != caller).skip(1).take(depth);
        let vanished = below.take_while(|frame| !runs.contains(frame));
        let Some(&old) = vanished.filter(|&&frame| frames.origin(frame) > Origin::Runtime).last() else { continue };
        *gone.entry(old).or_default() += time;
    }
    let (old, old_ms) = gone.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let new_ms = time_under(&after, new);
    // A function that was only inlined has left its time with the caller.
    let freed_ms = time_under(&before, caller) - (time_under(&after, caller) - new_ms);
    (old_ms >= LEAST_OF_THE_NEW * new_ms && freed_ms >= old_ms / 2.0).then_some(old)
}

fn time_under(times_ms: &BTreeMap<&Path, f64>, function: FrameId) -> f64 {
    times_ms.iter().filter(|(path, _)| path.stack.contains(&function)).map(|(_, time)| time).sum()
}
