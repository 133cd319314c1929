//! What the next round must hold in order to move the checks that are still open.

use std::collections::BTreeMap;

use crate::judge::soak::{Standing, Symptom};
use crate::judge::{CheckResult, Finding, Verdict};
use crate::metric::{CheckName, Metric, Statistic};
use crate::record::Length;

pub enum Demand {
    Everything,
    /// By scenario.
    Only(BTreeMap<String, Need>),
}

/// What is needed of one scenario. The default is nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Need {
    pub extent: Extent,
    pub lengths: Lengths,
    has_open_ttft: bool,
    /// Another metric looks slower, and its failure would end the run whatever TTFT does.
    has_a_suspect: bool,
    /// The few requests that ran straight through looked slower than the token turns.
    pub more_straight: bool,
    /// The most memory that its process takes.
    pub peaks: bool,
    /// A further start that is traced.
    pub gpu_work: bool,
    pub long_life: bool,
    /// A long life showed a stall about once in this many requests.
    pub stall_period: usize,
}

/// Each includes those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    #[default]
    FirstTokens,
    /// The requests that the sides are compared by.
    Compared,
    /// Also those that run straight through beside token turns.
    Whole,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Lengths {
    All,
    Only(Vec<Length>),
}

impl Default for Lengths {
    fn default() -> Self {
        Self::Only(Vec::new())
    }
}

impl Demand {
    /// `None` if the scenario is not to be measured.
    pub fn of(&self, scenario: &str) -> Option<Need> {
        match self {
            Self::Everything => Some(Need::whole()),
            Self::Only(needs) => needs.get(scenario).cloned(),
        }
    }

    /// That scenario's part alone. `None` if there is nothing to leave out, or the name is a route's.
    pub fn narrowed_to(&self, scenario: &str) -> Option<Self> {
        let Self::Only(needs) = self else { return None };
        let need = needs.get(scenario).filter(|_| needs.len() > 1)?;
        Some(Self::Only([(scenario.to_owned(), need.clone())].into()))
    }
}

impl Need {
    pub fn whole() -> Self {
        Self::default().made_whole()
    }

    pub fn made_whole(self) -> Self {
        Self { extent: Extent::Whole, lengths: Lengths::All, ..self }
    }

    pub fn waits_for_ttft(&self) -> bool {
        self.has_open_ttft && !self.has_a_suspect
    }

    pub fn weighs_stalls(&self) -> bool {
        self.stall_period > 0
    }

    /// Adds what an open result of the scenario needs.
    pub fn add(&mut self, result: &CheckResult) {
        if result.metric.is_some_and(Metric::is_traced) {
            self.gpu_work = true;
            return;
        }
        // A start is all that a load time takes.
        if result.metric == Some(Metric::LoadTime) && result.is_undecided() && result.findings.len() == 1 {
            return self.widen(Extent::FirstTokens, &[]);
        }
        let is_of_ttft = result.metric == Some(Metric::Ttft) && result.evidence.tolerance.is_some();
        self.has_open_ttft |= is_of_ttft && result.is_undecided();
        self.has_a_suspect |= !is_of_ttft && result.is_undecided() && result.looks_slower();
        self.more_straight |= result.findings.contains(&Finding::SlowerStraightThrough);
        self.peaks |= result.metric.is_some_and(Metric::is_of_process);
        self.add_long_life(result);
        if !waits_only_for_its_interval(result) {
            return self.widen(Extent::Whole, &[]);
        }
        let open = result.evidence.lengths.iter().filter(|part| part.verdict != Verdict::Pass);
        let lengths: Vec<Length> = open.map(|part| part.length).collect();
        let is_enough = is_of_ttft && !result.evidence.is_thin;
        self.widen(if is_enough { Extent::FirstTokens } else { Extent::Compared }, &lengths);
    }

    /// Adds what an open result of a route that calls the scenario needs.
    pub fn add_route(&mut self, result: &CheckResult) {
        self.add_long_life(result);
        self.widen(if waits_only_for_its_interval(result) { Extent::Compared } else { Extent::Whole }, &[]);
    }

    /// No `lengths` stand for all.
    fn widen(&mut self, extent: Extent, lengths: &[Length]) {
        self.extent = self.extent.max(extent);
        match &mut self.lengths {
            Lengths::Only(open) if !lengths.is_empty() => open.extend(lengths),
            all => *all = Lengths::All,
        }
    }

    fn add_long_life(&mut self, result: &CheckResult) {
        for finding in &result.findings {
            let Finding::InLongLife { symptom, standing } = *finding else { continue };
            self.long_life |= matches!(standing, Standing::Suspected | Standing::Repeated);
            // One life's stalls are often a busy machine's, and they move no median.
            let is_median = result.check.parse().is_ok_and(|name: CheckName| name.statistic == Statistic::MEDIAN);
            let is_worth_weighing = standing != Standing::Suspected && !is_median;
            if let (Symptom::Stalls { count, of, .. }, true) = (symptom, is_worth_weighing) {
                self.stall_period = self.stall_period.max(of / count.max(1));
            }
        }
    }
}

/// Budgets, shares and most doubts go by the requests that run straight through.
fn waits_only_for_its_interval(result: &CheckResult) -> bool {
    let is_of_the_interval = |finding: &Finding| {
        matches!(finding, Finding::Undecided { .. } | Finding::FarSlowerOnFewSamples | Finding::TailUnseen)
            || matches!(finding, Finding::HeldToAcceptedBound { .. } | Finding::Faster)
    };
    let budget_is_decided = result.evidence.budget.is_none_or(|budget| budget.verdict == Verdict::Pass);
    let is_compared = result.evidence.tolerance.is_some() && result.metric.is_some_and(Metric::is_time);
    is_compared && budget_is_decided && result.findings.iter().all(is_of_the_interval)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::samples::{doubt, result, undecided};

    #[test]
    fn an_undecided_load_time_needs_little_more_than_a_start() {
        let need = |metric, findings: &[Finding]| {
            let mut need = Need::default();
            need.add(&CheckResult { metric: Some(metric), ..result(findings.to_vec()) });
            (need.extent, need.peaks)
        };
        assert_eq!(need(Metric::LoadTime, &[undecided(true)]), (Extent::FirstTokens, false));
        assert_eq!(need(Metric::LoadTime, &[undecided(true), doubt()]), (Extent::Whole, true));
        assert_eq!(need(Metric::Memory, &[undecided(true)]), (Extent::Whole, true));
    }
}
