//! What the next round must hold in order to move the checks that are still open.

use std::collections::BTreeMap;

use crate::judge::long_life::{Standing, Symptom};
use crate::judge::{Case, Finding};
use crate::metric::{CheckName, Statistic};

pub enum Demand {
    Everything,
    /// By scenario.
    Only(BTreeMap<String, Need>),
}

/// What is needed of one scenario.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Need {
    /// What its process takes from the machine.
    pub usage: bool,
    pub long_life: bool,
    /// A long life showed a stall about once in this many requests.
    pub stall_period: usize,
}

impl Demand {
    /// `None` if the scenario is not to be measured.
    pub fn of(&self, scenario: &str) -> Option<Need> {
        match self {
            Self::Everything => Some(Need::default()),
            Self::Only(needs) => needs.get(scenario).cloned(),
        }
    }
}

impl Need {
    pub fn weighs_stalls(&self) -> bool {
        self.stall_period > 0
    }

    /// Adds what an open case of the scenario, or of a route that calls it, needs.
    pub fn add(&mut self, case: &Case) {
        self.usage |= case.metric.is_some_and(|metric| metric.is_of_process());
        for finding in &case.findings {
            let Finding::InLongLife { symptom, standing } = *finding else { continue };
            self.long_life |= matches!(standing, Standing::Suspected | Standing::Repeated);
            // One life's stalls are often a busy machine's, and they move no median.
            let is_median = case.check.parse().is_ok_and(|name: CheckName| name.statistic == Statistic::MEDIAN);
            let is_worth_weighing = standing != Standing::Suspected && !is_median;
            if let (Symptom::Stalls { count, of, .. }, true) = (symptom, is_worth_weighing) {
                self.stall_period = self.stall_period.max(of / count.max(1));
            }
        }
    }
}
