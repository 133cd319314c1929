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
        /// Where the scenario is a pass of an application, the graph that the config says it has.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stated: Option<Box<Graph>>,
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

/// The fewest and the most that a run can have.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Extent {
    pub calls: [usize; 2],
    /// Of the longest series of calls that wait for each other.
    pub depth: [usize; 2],
}

impl Graph {
    /// The limit on [`Self::expanded_size`].
    pub const MOST_NODES: usize = 10_000;
    pub const DEEPEST: usize = 32;

    pub fn call(scenario: &str, output_tokens: Option<usize>) -> Self {
        Self::Call { scenario: scenario.into(), output_tokens, capacity: None, streams: false, stated: None }
    }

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
        let mut counts = Counts::new();
        if let Self::Call { scenario, .. } = self {
            counts.insert(scenario, 1);
        }
        for (part, copies) in self.parts() {
            for (scenario, count) in part.calls() {
                let all = counts.entry(scenario).or_default();
                let is_a_choice = matches!(self, Self::Branch(_));
                *all = if is_a_choice { count.max(*all) } else { all.saturating_add(count.saturating_mul(copies)) };
            }
        }
        counts
    }

    /// The most calls that one run has in flight.
    pub fn width(&self) -> usize {
        let widths = self.parts().into_iter().map(|(part, copies)| (part.width(), copies));
        match self {
            Self::Call { .. } => 1,
            _ if self.starts_parts_together() => {
                widths.map(|(width, copies)| width.saturating_mul(copies)).fold(0, usize::saturating_add)
            }
            _ => widths.map(|(width, _)| width).max().unwrap_or(0),
        }
    }

    fn starts_parts_together(&self) -> bool {
        matches!(self, Self::Parallel(_) | Self::Quorum { .. } | Self::Hedge { .. })
    }

    /// The outermost nodes whose calls can overlap. Equal ones are given once.
    pub fn fan_outs(&self) -> Vec<&Self> {
        if self.starts_parts_together() && self.calls_overlap_here() {
            return vec![self];
        }
        let mut found = Vec::new();
        for inner in self.parts().into_iter().flat_map(|(part, _)| part.fan_outs()) {
            found.extend((!found.contains(&inner)).then_some(inner));
        }
        found
    }

    /// A delay beside a call makes no fan-out.
    fn calls_overlap_here(&self) -> bool {
        self.parts().into_iter().filter(|(part, _)| part.width() > 0).map(|(_, copies)| copies).sum::<usize>() > 1
    }

    /// With every node for which `other` gives another replaced by that, from the outside in.
    pub fn replaced(&self, other: &impl Fn(&Self) -> Option<Self>) -> Self {
        let all = |parts: &[Self]| parts.iter().map(|part| part.replaced(other)).collect();
        let one = |part: &Self| Box::new(part.replaced(other));
        other(self).unwrap_or_else(|| match self {
            Self::Call { .. } | Self::DelayMs(_) => self.clone(),
            Self::Sequence(parts) => Self::Sequence(all(parts)),
            Self::Parallel(parts) => Self::Parallel(all(parts)),
            Self::Quorum { need, of } => Self::Quorum { need: *need, of: all(of) },
            Self::Repeat { times, each } => Self::Repeat { times: *times, each: one(each) },
            Self::Branch(parts) => Self::Branch(parts.iter().map(|(weight, part)| (*weight, *one(part))).collect()),
            Self::Hedge { after_ms, attempt } => Self::Hedge { after_ms: *after_ms, attempt: one(attempt) },
            Self::Timeout { after_ms, attempt, fallback } => {
                Self::Timeout { after_ms: *after_ms, attempt: one(attempt), fallback: one(fallback) }
            }
        })
    }

    /// With every attempt waited for.
    pub fn without_timeouts(&self) -> Self {
        self.replaced(&|node| match node {
            Self::Timeout { attempt, .. } => Some(attempt.without_timeouts()),
            _ => None,
        })
    }

    pub fn has(&self, is_wanted: impl Fn(&Self) -> bool) -> bool {
        let mut found = false;
        self.visit(&mut |node| found |= is_wanted(node));
        found
    }

    /// The mean over runs of a sum over their calls, if no hedge starts and no timeout passes.
    ///
    /// `value` is given a call's scenario, and the length that it states.
    pub fn expected(&self, value: &impl Fn(&str, Option<usize>) -> Option<f64>) -> Option<f64> {
        match self {
            Self::Call { scenario, output_tokens, .. } => value(scenario, *output_tokens),
            Self::Branch(parts) => parts.iter().map(|(weight, part)| Some(weight * part.expected(value)?)).sum(),
            Self::Hedge { attempt, .. } | Self::Timeout { attempt, .. } => attempt.expected(value),
            _ => self.parts().into_iter().map(|(part, copies)| Some(copies as f64 * part.expected(value)?)).sum(),
        }
    }

    /// The calls in a row, with each branch at its mean, and likewise with no hedge or timeout.
    pub fn usual_depth(&self) -> f64 {
        let depths = self.parts().into_iter().map(|(part, copies)| (part.usual_depth(), copies as f64));
        match self {
            Self::Call { .. } => 1.0,
            Self::Branch(parts) => parts.iter().map(|(weight, part)| weight * part.usual_depth()).sum(),
            Self::Timeout { attempt, .. } => attempt.usual_depth(),
            _ if self.starts_parts_together() => depths.map(|(depth, _)| depth).fold(0.0, f64::max),
            _ => depths.map(|(depth, copies)| depth * copies).sum(),
        }
    }

    pub fn extent(&self) -> Extent {
        let parts = Vec::from_iter(self.parts().into_iter().map(|(part, copies)| (part.extent(), copies)));
        let of = |range: fn(&Extent) -> [usize; 2], adds: bool| {
            let ends = |end: usize| parts.iter().map(move |(part, copies)| (range(part)[end], *copies));
            let sum = |end| ends(end).map(|(count, copies)| count * copies).sum();
            let [least, most] = [0, 1].map(|end| ends(end).map(|(count, _)| count));
            match self {
                Self::Branch(_) => [least.min().unwrap_or(0), most.max().unwrap_or(0)],
                // A part that is cancelled may have made any of its calls.
                Self::Quorum { .. } | Self::Hedge { .. } | Self::Timeout { .. } => {
                    [least.min().unwrap_or(0).min(1), sum(1)]
                }
                _ if adds => [sum(0), sum(1)],
                _ => [least.max().unwrap_or(0), most.max().unwrap_or(0)],
            }
        };
        let may_queue = || self.has(|node| matches!(node, Self::Call { capacity: Some(_), .. }));
        let (calls, mut depth) = (of(|part| part.calls, true), of(|part| part.depth, !self.starts_parts_together()));
        match self {
            Self::Call { .. } => return Extent { calls: [1; 2], depth: [1; 2] },
            Self::Parallel(_) if may_queue() => depth[1] = calls[1],
            _ => {}
        }
        Extent { calls, depth }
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
                Self::Call { capacity, stated, .. } => {
                    *capacity != Some(0) && stated.as_deref().is_none_or(Self::is_sound)
                }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn call() -> Graph {
        Graph::call("chat", None)
    }

    fn twice(each: Graph) -> Graph {
        Graph::Repeat { times: 2, each: each.into() }
    }

    #[test]
    fn a_fan_out_is_the_outermost_node_whose_calls_overlap() {
        let pair = Graph::Parallel(vec![call(); 2]);
        let (nested, hedge) =
            (Graph::Parallel(vec![pair.clone(), call()]), Graph::Hedge { after_ms: 1.0, attempt: call().into() });
        let beside_a_delay = Graph::Parallel(vec![Graph::DelayMs(1.0), twice(pair.clone())]);
        let graph = Graph::Sequence(vec![call(), nested.clone(), beside_a_delay, hedge.clone(), pair.clone()]);
        assert_eq!((graph.fan_outs(), graph.width()), (vec![&nested, &pair, &hedge], 3));
    }

    #[test]
    fn an_extent_spans_every_way_through_a_graph() {
        let tools = Graph::Parallel(vec![call(), call(), twice(call())]);
        let graph = Graph::Sequence(vec![call(), Graph::Branch(vec![(0.5, Graph::DelayMs(0.0)), (0.5, twice(tools))])]);
        assert_eq!(graph.extent(), Extent { calls: [1, 9], depth: [1, 5] });
        assert_eq!((graph.expected(&|_, _| Some(1.0)), graph.usual_depth()), (Some(5.0), 3.0));
    }
}
