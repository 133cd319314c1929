//! A route's latency, composed by drawing measured requests through its call graph. Pure.

mod draw;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use draw::{Calls, draw};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Graph {
    Call {
        scenario: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output_tokens: Option<usize>,
    },
    Sequence(Vec<Graph>),
    /// Waits for all branches, which are assumed not to slow each other.
    Parallel(Vec<Graph>),
    Repeat {
        times: usize,
        each: Box<Graph>,
    },
    DelayMs(f64),
}

impl Graph {
    /// The limit on [`Self::expanded_size`].
    pub const MOST_NODES: usize = 10_000;

    /// How often one run of the route calls each scenario.
    pub fn calls(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::<&str, usize>::new();
        self.visit(1, &mut |node, times| {
            if let Self::Call { scenario, .. } = node {
                let count = counts.entry(scenario).or_default();
                *count = count.saturating_add(times);
            }
        });
        counts
    }

    /// The number of nodes with every `repeat` written out.
    pub fn expanded_size(&self) -> usize {
        let mut size = 0_usize;
        self.visit(1, &mut |_, times| size = size.saturating_add(times));
        size
    }

    /// Shows `see` every node, with the number of times it runs.
    fn visit<'a>(&'a self, times: usize, see: &mut impl FnMut(&'a Self, usize)) {
        see(self, times);
        match self {
            Self::Sequence(parts) | Self::Parallel(parts) => parts.iter().for_each(|part| part.visit(times, see)),
            Self::Repeat { times: count, each } => each.visit(times.saturating_mul(*count), see),
            Self::Call { .. } | Self::DelayMs(_) => {}
        }
    }
}
