//! Both sides' call stacks as one tree, for a differential flame graph.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Stage;
use super::profile::{FrameId, Frames, Origin, Profile};

/// Of the candidate's token. A narrower box could not be seen.
const LEAST_SHARE: f64 = 0.004;

/// One box. A list holds each before its callees, since JSON readers limit how deep they nest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flame {
    pub depth: usize,
    pub name: String,
    /// With its callees. `None` for a side alone.
    pub baseline_ms: Option<f64>,
    pub candidate_ms: f64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_waiting: bool,
}

#[derive(Default)]
struct Node {
    /// The baseline's and the candidate's.
    times_ms: [f64; 2],
    /// A function where a stack waits stands apart from where it runs.
    callees: BTreeMap<(FrameId, bool), Node>,
}

pub fn flames(baseline: Option<&Profile>, candidate: &Profile, stage: Stage, frames: &Frames) -> Vec<Flame> {
    let mut root = Node::default();
    for (side, profile) in [baseline, Some(candidate)].into_iter().enumerate() {
        for (path, time_ms) in profile.map(|profile| profile.mean_times_ms(stage)).unwrap_or_default() {
            let stack = worth_drawing(&path.stack, frames);
            let mut node = &mut root;
            node.times_ms[side] += time_ms;
            for (place, &frame) in stack.iter().enumerate() {
                node = node.callees.entry((frame, path.is_waiting && place + 1 == stack.len())).or_default();
                node.times_ms[side] += time_ms;
            }
        }
    }

    let mut flames = Vec::new();
    let mut pending: Vec<_> = root.callees.iter().rev().map(|callee| (0, callee)).collect();
    while let Some((depth, (&(frame, is_waiting), node))) = pending.pop() {
        let [baseline_ms, candidate_ms] = node.times_ms;
        if candidate_ms > LEAST_SHARE * root.times_ms[1] {
            let (name, baseline_ms) = (frames.name(frame).into(), baseline.map(|_| baseline_ms));
            flames.push(Flame { depth, name, baseline_ms, candidate_ms, is_waiting });
            pending.extend(node.callees.iter().rev().map(|callee| (depth + 1, callee)));
        }
    }
    flames
}

/// Of the runtime's functions, only the one that the others call last.
fn worth_drawing(stack: &[FrameId], frames: &Frames) -> Vec<FrameId> {
    let is_runtime = |&frame: &FrameId| frames.origin(frame) == Origin::Runtime;
    let last_call =
        stack.iter().rposition(|frame| !is_runtime(frame)).map_or(stack.last(), |place| stack.get(place + 1));
    stack.iter().filter(|frame| !is_runtime(frame)).chain(last_call).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explain::profile::samples::{frames, profile};

    #[test]
    fn each_box_holds_its_callees_and_both_sides_times() {
        let before = profile(2, &[("start step forward gemm", 8.0), ("start step top_p", 1.0)], |_| 1.0);
        let after =
            [("start step forward gemm", 8.0), ("start step sample sort memcpy", 3.0), ("start step pool", 0.01)];
        let found = flames(Some(&before), &profile(2, &after, |_| 1.0), Stage::Decoding, &frames());
        let found: Vec<_> = found.iter().map(|flame| (flame.depth, &*flame.name, flame.baseline_ms.unwrap())).collect();
        assert_eq!(
            found,
            [(0, "step", 9.0), (1, "forward", 8.0), (2, "gemm", 8.0), (1, "sample", 0.0), (2, "sort", 0.0)]
        );
    }
}
