//! One side's time by call stack.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Stage;

const MOST_HOTSPOTS: usize = 12;
/// Of a token's time.
const LEAST_HOTSPOT: f64 = 0.005;

/// A function's place in [`Frames`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(usize);

/// Whose code a function is, from the least to the most likely to have changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// The language's own library, the C library and the harness.
    Runtime,
    Library,
    /// A dependency that differs between the sides.
    Changed,
    Own,
}

/// The functions of all sides. Those of one name are one.
#[derive(Debug, Default)]
pub struct Frames {
    known: Vec<(String, Origin)>,
    by_name: BTreeMap<String, FrameId>,
}

impl Frames {
    pub fn add(&mut self, name: &str, origin: Origin) -> FrameId {
        if let Some(&id) = self.by_name.get(name) {
            self.known[id.0].1 = self.known[id.0].1.max(origin);
            return id;
        }
        let id = FrameId(self.known.len());
        self.known.push((name.to_owned(), origin));
        self.by_name.insert(name.to_owned(), id);
        id
    }

    pub fn id(&self, name: &str) -> Option<FrameId> {
        self.by_name.get(name).copied()
    }

    pub fn name(&self, frame: FrameId) -> &str {
        &self.known[frame.0].0
    }

    pub fn origin(&self, frame: FrameId) -> Origin {
        self.known[frame.0].1
    }

    /// A place in the stack.
    pub fn innermost_own(&self, stack: &[FrameId]) -> Option<usize> {
        stack.iter().rposition(|&frame| self.origin(frame) == Origin::Own)
    }

    /// The place of the library's function that the innermost own one has called.
    pub fn library_call(&self, stack: &[FrameId]) -> Option<usize> {
        (self.innermost_own(stack)? + 1..stack.len()).find(|&place| self.origin(stack[place]) > Origin::Runtime)
    }

    /// The place of the function that answers for a stack's time: the innermost that a change can have touched,
    /// or else the innermost that is not the runtime's.
    pub fn accountable(&self, stack: &[FrameId]) -> Option<usize> {
        let innermost = |least| stack.iter().rposition(|&frame| self.origin(frame) >= least);
        innermost(Origin::Changed).or(innermost(Origin::Library)).or(innermost(Origin::Runtime))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    /// Outermost first.
    pub stack: Vec<FrameId>,
    pub is_waiting: bool,
}

/// The time of one window.
#[derive(Debug, Clone)]
pub struct Slice {
    pub stage: Stage,
    pub tokens: usize,
    pub times_ms: BTreeMap<Path, f64>,
}

/// The slices of two sides match one to one.
#[derive(Debug, Clone, Default)]
pub struct Profile {
    pub slices: Vec<Slice>,
}

/// A function in which much of a token's time is spent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hotspot {
    pub name: String,
    pub time_ms: f64,
    pub share: f64,
    pub is_waiting: bool,
    /// The project's function that leads there, unless it is that one itself.
    pub called_from: Option<String>,
}

impl Profile {
    pub fn of_stage(&self, stage: Stage) -> impl Iterator<Item = &Slice> {
        self.slices.iter().filter(move |slice| slice.stage == stage)
    }

    pub fn functions(&self, stage: Stage) -> BTreeSet<FrameId> {
        let paths = self.of_stage(stage).flat_map(|slice| slice.times_ms.keys());
        paths.flat_map(|path| path.stack.iter().copied()).collect()
    }

    /// As if those functions had been inlined into their callers.
    pub fn without(&self, functions: &BTreeSet<FrameId>) -> Self {
        let slice = |slice: &Slice| {
            let mut times_ms = BTreeMap::<Path, f64>::new();
            for (path, time) in &slice.times_ms {
                let mut path = path.clone();
                path.stack.retain(|frame| !functions.contains(frame));
                *times_ms.entry(path).or_default() += time;
            }
            Slice { times_ms, ..*slice }
        };
        Self { slices: self.slices.iter().map(slice).collect() }
    }

    /// For one token.
    pub fn mean_times_ms(&self, stage: Stage) -> BTreeMap<&Path, f64> {
        let tokens: usize = self.of_stage(stage).map(|slice| slice.tokens).sum();
        let mut times = BTreeMap::<&Path, f64>::new();
        for (path, time) in self.of_stage(stage).flat_map(|slice| &slice.times_ms) {
            *times.entry(path).or_default() += time / tokens as f64;
        }
        times
    }

    /// Largest first. The runtime's time, such as `memcpy`'s, counts as its caller's.
    pub fn hotspots(&self, stage: Stage, frames: &Frames) -> Vec<Hotspot> {
        let mut times = BTreeMap::<_, f64>::new();
        for (Path { stack, is_waiting }, time) in self.mean_times_ms(stage) {
            let beyond_runtime = stack.iter().rfind(|&&frame| frames.origin(frame) > Origin::Runtime);
            let Some(&function) = beyond_runtime.or(stack.last()) else { continue };
            let caller = frames.innermost_own(stack).map(|own| stack[own]).filter(|&own| own != function);
            *times.entry((function, caller, *is_waiting)).or_default() += time;
        }
        let total_ms: f64 = times.values().sum();
        let hotspot = |((function, caller, is_waiting), time_ms): ((FrameId, Option<FrameId>, bool), f64)| Hotspot {
            name: frames.name(function).into(),
            time_ms,
            share: time_ms / total_ms,
            is_waiting,
            called_from: caller.map(|caller| frames.name(caller).into()),
        };
        let mut hotspots: Vec<Hotspot> = times.into_iter().map(hotspot).collect();
        hotspots.retain(|hotspot| hotspot.share >= LEAST_HOTSPOT);
        hotspots.sort_by(|a, b| b.time_ms.total_cmp(&a.time_ms));
        hotspots.truncate(MOST_HOTSPOTS);
        hotspots
    }
}

#[cfg(test)]
pub(super) mod samples {
    use super::*;

    pub fn frames() -> Frames {
        let mut frames = Frames::default();
        for (names, origin) in [
            ("step forward sample top_p", Origin::Own),
            ("rope", Origin::Changed),
            ("gemm pool contiguous", Origin::Library),
            ("start memcpy sort sleep", Origin::Runtime),
        ] {
            for name in names.split(' ') {
                frames.add(name, origin);
            }
        }
        frames
    }

    pub fn stack(names: &str) -> Vec<FrameId> {
        let frames = frames();
        names.split(' ').map(|name| frames.by_name[name]).collect()
    }

    pub fn written(path: &Path) -> String {
        let frames = frames();
        let names = path.stack.iter().map(|&frame| frames.name(frame)).chain(path.is_waiting.then_some("waits"));
        names.collect::<Vec<_>>().join(" ")
    }

    /// So many decoded tokens, each with its stacks' times multiplied by `factor` of its position.
    pub fn profile(tokens: usize, times: &[(&str, f64)], mut factor: impl FnMut(usize) -> f64) -> Profile {
        let path =
            |names: &str| Path { stack: stack(names.trim_end_matches(" waits")), is_waiting: names.ends_with("waits") };
        let slice = |position| Slice {
            stage: Stage::Decoding,
            tokens: 1,
            times_ms: times.iter().map(|&(names, time)| (path(names), time * factor(position))).collect(),
        };
        Profile { slices: (0..tokens).map(slice).collect() }
    }

    #[test]
    fn the_runtimes_time_is_its_callers() {
        let times =
            [("step forward contiguous memcpy", 6.0), ("step forward contiguous", 2.0), ("step sleep waits", 2.0)];
        let found = profile(2, &times, |_| 1.0).hotspots(Stage::Decoding, &frames());
        let found: Vec<_> = found.iter().map(|spot| (&*spot.name, spot.share, spot.called_from.as_deref())).collect();
        assert_eq!(found, [("contiguous", 0.8, Some("forward")), ("step", 0.2, None)]);
    }
}
