//! A call graph as the config gives it and baselines store it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Graph {
    Call {
        scenario: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output_tokens: Option<usize>,
        /// The scenario's. It is kept here so that each side is composed with its own.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        capacity: Option<usize>,
        /// Its first token is the route's.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        streams: bool,
    },
    Sequence(Vec<Graph>),
    /// Waits for all its parts.
    Parallel(Vec<Graph>),
    /// Waits for `need` of its parts, and cancels the rest.
    Quorum {
        need: usize,
        of: Vec<Graph>,
    },
    Repeat {
        times: usize,
        each: Box<Graph>,
    },
    /// Takes one part, by weight.
    Branch(Vec<(f64, Graph)>),
    /// Starts a second copy if the first is not done in time, and takes whichever ends first.
    Hedge {
        after_ms: f64,
        attempt: Box<Graph>,
    },
    Timeout {
        after_ms: f64,
        attempt: Box<Graph>,
        fallback: Box<Graph>,
    },
    DelayMs(f64),
}

type Counts<'a> = BTreeMap<&'a str, usize>;

impl Graph {
    /// The limit on [`Self::expanded_size`].
    pub const MOST_NODES: usize = 10_000;
    pub const DEEPEST: usize = 32;

    /// Each direct part, and how many copies of it can run.
    pub fn parts(&self) -> Vec<(&Self, usize)> {
        match self {
            Self::Call { .. } | Self::DelayMs(_) => Vec::new(),
            Self::Sequence(parts) | Self::Parallel(parts) | Self::Quorum { of: parts, .. } => {
                parts.iter().map(|part| (part, 1)).collect()
            }
            Self::Branch(parts) => parts.iter().map(|(_, part)| (part, 1)).collect(),
            Self::Repeat { times, each } => vec![(each, *times)],
            Self::Hedge { attempt, .. } => vec![(attempt, 2)],
            Self::Timeout { attempt, fallback, .. } => vec![(attempt, 1), (fallback, 1)],
        }
    }

    /// The most often that one run of the route calls each scenario.
    pub fn calls(&self) -> Counts<'_> {
        self.count(&|node| !matches!(node, Self::Branch(_)))
    }

    /// The most calls of each scenario that one run has in flight.
    pub fn widths(&self) -> Counts<'_> {
        let mut widths =
            self.count(&|node| matches!(node, Self::Parallel(_) | Self::Quorum { .. } | Self::Hedge { .. }));
        self.visit(&mut |node| {
            if let Self::Call { scenario, capacity: Some(capacity), .. } = node {
                widths.entry(scenario).and_modify(|width| *width = (*width).min(*capacity));
            }
        });
        widths
    }

    /// The calls of a node's parts are added where `adds` says so, and elsewhere the largest counts.
    fn count(&self, adds: &impl Fn(&Self) -> bool) -> Counts<'_> {
        let mut counts = Counts::new();
        if let Self::Call { scenario, .. } = self {
            counts.insert(scenario, 1);
        }
        for (part, copies) in self.parts() {
            for (scenario, count) in part.count(adds) {
                let all = counts.entry(scenario).or_default();
                *all = if adds(self) { all.saturating_add(count.saturating_mul(copies)) } else { count.max(*all) };
            }
        }
        counts
    }

    /// The longest output that any call of a scenario states.
    pub fn longest_output(&self, of: &str) -> Option<usize> {
        let mut longest = None;
        self.visit(&mut |node| match node {
            Self::Call { scenario, output_tokens, .. } if scenario == of => longest = longest.max(*output_tokens),
            _ => {}
        });
        longest
    }

    /// Of the least likely part that a run can reach by its branches.
    pub fn rarest_chance(&self) -> f64 {
        match self {
            Self::Branch(parts) => parts
                .iter()
                .filter(|(weight, _)| *weight > 0.0)
                .map(|(weight, part)| weight * part.rarest_chance())
                .fold(1.0, f64::min),
            _ => self.parts().into_iter().map(|(part, _)| part.rarest_chance()).fold(1.0, f64::min),
        }
    }

    /// Lowers the capacity of each scenario to what `most` gives for it.
    pub fn limit_capacities(&mut self, most: &impl Fn(&str) -> Option<usize>) {
        match self {
            Self::Call { scenario, capacity, .. } => *capacity = capacity.iter().copied().chain(most(scenario)).min(),
            Self::Sequence(parts) | Self::Parallel(parts) | Self::Quorum { of: parts, .. } => {
                parts.iter_mut().for_each(|part| part.limit_capacities(most))
            }
            Self::Branch(parts) => parts.iter_mut().for_each(|(_, part)| part.limit_capacities(most)),
            Self::Repeat { each: part, .. } | Self::Hedge { attempt: part, .. } => part.limit_capacities(most),
            Self::Timeout { attempt, fallback, .. } => {
                [attempt, fallback].into_iter().for_each(|part| part.limit_capacities(most))
            }
            Self::DelayMs(_) => {}
        }
    }

    /// The number of nodes with every copy written out.
    pub fn expanded_size(&self) -> usize {
        let sizes = self.parts().into_iter().map(|(part, copies)| part.expanded_size().saturating_mul(copies));
        sizes.fold(1, usize::saturating_add)
    }

    /// Whether a config could have said this; a stored copy may have been edited.
    pub fn is_sound(&self) -> bool {
        let is_time = |time: &f64| (0.0..=1e9).contains(time);
        let mut sound = self.expanded_size() <= Self::MOST_NODES;
        self.visit(&mut |node| {
            sound &= match node {
                Self::Call { capacity, .. } => *capacity != Some(0),
                Self::Sequence(parts) | Self::Parallel(parts) => !parts.is_empty(),
                Self::Quorum { need, of } => (1..=of.len()).contains(need),
                Self::Repeat { times, .. } => *times > 0,
                Self::Branch(parts) => {
                    !parts.is_empty() && parts.iter().all(|(weight, _)| (0.0..=1.0).contains(weight))
                }
                Self::Hedge { after_ms: time, .. } | Self::Timeout { after_ms: time, .. } | Self::DelayMs(time) => {
                    is_time(time)
                }
            }
        });
        sound
    }

    fn visit<'a>(&'a self, see: &mut impl FnMut(&'a Self)) {
        see(self);
        self.parts().into_iter().for_each(|(part, _)| part.visit(see));
    }
}
