//! A function that runs where the baseline ran another, as when a SIMD path is lost.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Cause;
use super::functions::ProfilePair;
use super::profile::{FrameId, Frames, Origin, Path};

/// Of the new function's time. One that took less was not doing the same work.
const LEAST_OF_THE_NEW: f64 = 0.05;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    pub baseline: String,
    pub candidate: String,
}

/// What one side ran, and for how long a token.
struct Side<'a> {
    functions: BTreeSet<FrameId>,
    times_ms: BTreeMap<&'a Path, f64>,
}

/// The cause itself or the first of its callees that has taken another's place. `profiles` are not yet aligned.
pub fn find(profiles: &ProfilePair, cause: &Cause) -> Option<Replacement> {
    let &ProfilePair { baseline, candidate, frames, stage, .. } = profiles;
    let sides = [baseline, candidate]
        .map(|profile| Side { functions: profile.functions(stage), times_ms: profile.mean_times_ms(stage) });
    std::iter::once(&cause.name).chain(&cause.callees).find_map(|name| {
        let old = replaced_by(&sides, frames, frames.id(name)?)?;
        Some(Replacement { baseline: frames.name(old).into(), candidate: name.clone() })
    })
}

fn replaced_by([before, after]: &[Side; 2], frames: &Frames, new: FrameId) -> Option<FrameId> {
    if before.functions.contains(&new) {
        return None;
    }
    let through_it = after.times_ms.iter().filter(|(path, _)| path.stack.contains(&new));
    let (heaviest, _) = through_it.max_by(|a, b| a.1.total_cmp(b.1))?;
    let callers = heaviest.stack.iter().rev().skip_while(|&&frame| frame != new);
    let (depth, &caller) = callers.enumerate().find(|(_, frame)| before.functions.contains(frame))?;

    let mut gone = BTreeMap::<FrameId, f64>::new();
    for (path, time) in &before.times_ms {
        let below = path.stack.iter().skip_while(|&&frame| frame != caller).skip(1).take(depth);
        let vanished = below.take_while(|frame| !after.functions.contains(frame));
        let Some(&old) = vanished.filter(|&&frame| frames.origin(frame) > Origin::Runtime).last() else { continue };
        *gone.entry(old).or_default() += time;
    }
    let (old, old_ms) = gone.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let new_ms = after.time_under(new);
    // A function that was only inlined has left its time with the caller.
    let freed_ms = before.time_under(caller) - (after.time_under(caller) - new_ms);
    (old_ms >= LEAST_OF_THE_NEW * new_ms && freed_ms >= old_ms / 2.0).then_some(old)
}

impl Side<'_> {
    fn time_under(&self, function: FrameId) -> f64 {
        self.times_ms.iter().filter(|(path, _)| path.stack.contains(&function)).map(|(_, time)| time).sum()
    }
}
