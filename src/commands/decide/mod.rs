//! Adding rounds to a run until its planned are answered, or the rounds or the time run out.

#[cfg(test)]
pub mod simulation;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::demand::{Demand, Need};
use latency_gate_core::judge::{
    Allowance, Baseline, CheckResult, Comparison, UNKNOWN_MACHINE_CHANGE, cross_check, drift,
};
use latency_gate_core::note::{Difference, Switch};
use latency_gate_core::observations::Runs;
use latency_gate_core::plan::Plan;
use latency_gate_core::stats::looks::Looks;
use latency_gate_core::stopping::{self, AtFailure, Sequence};

use crate::error::Result;
use crate::machine::probe::Probe;
use crate::machine::{self, Facts, Machine};
use crate::run::{Progress, Run, Wait};

/// At each look that shows notable drift.
const PROBES_OF_DRIFT: usize = 2;

/// Whether one side of a run is within its limits, against another side, stored numbers, or nothing.
#[derive(Clone)]
pub struct ComparisonPlan<'a> {
    pub plan: &'a Plan,
    /// This and `candidate` are places in the run's list of sides.
    pub baseline: Option<usize>,
    pub candidate: usize,
    /// The source of drift beside a baseline side, and the baseline without one.
    pub stored: Option<Stored<'a>>,
    pub allowance: Option<&'a Allowance>,
    pub subjects: BTreeSet<&'a str>,
    pub looks: &'a Looks,
    pub enforce_budgets: bool,
    pub at_failure: AtFailure,
    pub seed: u64,
}

#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub runs: Runs<'a>,
    pub probe: Option<Probe>,
    pub blessed_on: &'a Facts,
    /// Which of its cards counts is known only once the targets have started.
    pub machine: &'a Machine,
}

impl Stored<'_> {
    pub fn differences(&self) -> Vec<Difference> {
        machine::differences(self.blessed_on, &self.machine.fingerprint())
    }

    /// The probe runs on the CPU and cannot tell what another card, driver or power limit does.
    pub fn gpu_changed(&self) -> bool {
        self.differences().iter().any(|fact| machine::gpu::DECISIVE_FACTS.contains(&fact.name.as_str()))
    }

    /// How much slower the machine is than when it was blessed, as a fraction.
    pub fn machine_change(&self, run: &Run) -> f64 {
        if self.gpu_changed() {
            return UNKNOWN_MACHINE_CHANGE;
        }
        Probe::median(run.probes()).zip(self.probe).map_or(0.0, |(now, then)| now.change_since(then))
    }

    /// The same at its worst moment. `None` without a probe.
    pub fn worst_machine_change(&self, run: &Run) -> Option<f64> {
        if self.gpu_changed() {
            return Some(UNKNOWN_MACHINE_CHANGE);
        }
        let then = self.probe?;
        run.probes().iter().map(|now| now.change_since(then)).reduce(f64::max)
    }
}

impl ComparisonPlan<'_> {
    pub fn comparison<'t>(&'t self, run: &'t Run) -> Comparison<'t> {
        let baseline = match (self.baseline, self.stored) {
            (Some(side), _) => Baseline::Paired(run.observations(side)),
            (None, Some(stored)) => {
                Baseline::Unpaired { runs: stored.runs, machine_change: stored.machine_change(run) }
            }
            (None, None) => Baseline::None,
        };
        Comparison {
            stored: self.stored.map(|stored| stored.runs),
            allowance: self.allowance,
            enforce_budgets: self.enforce_budgets,
            ..Comparison::new(self.plan, baseline, run.observations(self.candidate), self.looks, self.seed)
        }
    }

    fn objection_to_token_turns(&self, run: &Run, scenario: &str) -> Option<Switch> {
        let found = cross_check::disagreement(self.comparison(run).pair_in_turns()?, scenario)?;
        Some(Switch::TurnsHideACost { scenario: scenario.into(), found })
    }
}

/// Scenarios that are measured for so many rounds, whatever the answers.
#[derive(Default)]
pub struct Minimum<'a> {
    pub scenarios: BTreeSet<&'a str>,
    pub rounds: usize,
}

/// A planned, and its results so far.
struct Inquiry<'a> {
    planned: &'a ComparisonPlan<'a>,
    sequence: Sequence<'a>,
}

impl<'a> Inquiry<'a> {
    fn new(planned: &'a ComparisonPlan) -> Self {
        Self { planned, sequence: Sequence::new(planned.looks, planned.at_failure) }
    }

    fn is_answered(&self) -> bool {
        self.planned.subjects.is_empty() || self.sequence.is_over()
    }

    fn has_lost_its_side(&self, run: &Run) -> bool {
        !self.is_answered() && run.has_left.is_some() && self.planned.baseline == run.has_left
    }

    fn is_open(&self, run: &Run) -> bool {
        !self.is_answered() && !self.has_lost_its_side(run)
    }

    fn ends_the_run(&self) -> bool {
        self.sequence.is_over() && self.planned.at_failure.ends_the_run(self.sequence.results())
    }

    /// Whether a result may yet fail, so that the other sides will be needed to say whose failure it is.
    fn is_near_a_limit(&self) -> bool {
        let is_near = |result: &CheckResult| {
            let half = result.evidence.tolerance.map(|tolerance| tolerance / 2.0);
            result.looks_slower() || half.is_some() && result.evidence.changes().any(|change| change.value > half)
        };
        self.sequence.open_results().is_none_or(|mut results| results.any(is_near))
    }

    fn look(&mut self, run: &Run, progress: stopping::Progress) -> Result<()> {
        if !self.is_open(run) || !self.sequence.is_look(progress) {
            return Ok(());
        }
        let open = self.sequence.open_subjects().unwrap_or_else(|| self.planned.subjects.clone());
        let results = self.planned.comparison(run).judge(|subject| open.contains(subject))?;
        self.sequence.look(results, progress);
        Ok(())
    }
}

/// Each planned's results, or `None` where its side had to leave the run.
///
/// The first planned's side also serves to explain the others' failures.
pub fn decide(run: &mut Run, planned: &[&ComparisonPlan], minimum: &Minimum) -> Result<Vec<Option<Vec<CheckResult>>>> {
    let begin = || -> Vec<Inquiry> { planned.iter().map(|planned| Inquiry::new(planned)).collect() };
    let mut inquiries = begin();
    loop {
        let owed = if run.rounds < minimum.rounds { &minimum.scenarios } else { &BTreeSet::new() };
        let has_failed = inquiries.iter().any(Inquiry::ends_the_run);
        let open: Vec<&Inquiry> = inquiries.iter().filter(|inquiry| !has_failed && inquiry.is_open(run)).collect();
        if open.is_empty() && owed.is_empty() {
            run.call_up(&(0..run.sides.len()).collect());
            let answer = |inquiry: Inquiry| (!inquiry.has_lost_its_side(run)).then(|| inquiry.sequence.into_results());
            return Ok(inquiries.into_iter().map(answer).collect());
        }
        if let (Some(inquiry), 1..) = (open.first(), run.rounds) {
            (run.conditions.show)(Progress::Undecided { round: run.rounds, wait: wait(run, inquiry.planned.looks) });
        }
        let mut sides: BTreeSet<usize> = open.iter().filter_map(|inquiry| inquiry.planned.baseline).collect();
        sides.extend(open.iter().map(|inquiry| inquiry.planned.candidate));
        if open.iter().any(|inquiry| inquiry.is_near_a_limit()) {
            sides.extend(planned[0].baseline);
        }
        if !owed.is_empty() || run.rounds == 0 {
            sides.extend(0..run.sides.len());
        }
        run.call_up(&sides);
        let mut demand = demand(run, &open, owed);
        let suspect = prime_suspect(&open).filter(|_| owed.is_empty() && run.may_narrow());
        if let Some(narrowed) = suspect.and_then(|scenario| demand.narrowed_to(scenario)) {
            demand = narrowed;
            inquiries.iter_mut().for_each(|inquiry| inquiry.sequence.count_narrow_round());
        }
        run.add_round(&demand)?;

        let progress = stopping::Progress { rounds: run.rounds, room: run.room() };
        let objection = |run: &Run, scenario: &str| {
            planned.iter().find_map(|planned| planned.objection_to_token_turns(run, scenario))
        };
        if !inquiries.iter().any(|inquiry| inquiry.sequence.is_look(progress)) {
            continue;
        }
        // What token turns seemed to show is void, and one round of request turns makes the records say so.
        if run.review_token_turns(objection) {
            inquiries = begin();
            continue;
        }
        inquiries.iter_mut().try_for_each(|inquiry| inquiry.look(run, progress))?;
        if inquiries.iter().flat_map(|inquiry| inquiry.sequence.results()).any(drift::is_notable) {
            (0..PROBES_OF_DRIFT).for_each(|_| run.take_probe());
        }
    }
}

/// The subject whose failure would make all other measuring needless.
fn prime_suspect<'a>(open: &[&'a Inquiry]) -> Option<&'a str> {
    let suspects = open.iter().filter_map(|inquiry| inquiry.sequence.prime_suspect());
    suspects.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(result, _)| result.subject.as_str())
}

fn demand(run: &Run, open: &[&Inquiry], owed: &BTreeSet<&str>) -> Demand {
    let mut needs: BTreeMap<String, Need> = owed.iter().map(|&scenario| (scenario.into(), Need::whole())).collect();
    for inquiry in open {
        let Some(results) = inquiry.sequence.open_results() else { return Demand::Everything };
        for result in results {
            let subject = BTreeSet::from([result.subject.as_str()]);
            let scenarios: BTreeSet<&str> = run.sides.iter().flat_map(|side| side.scenarios_in(&subject)).collect();
            for scenario in scenarios {
                let need = needs.entry(scenario.into()).or_default();
                if scenario == result.subject { need.add(result) } else { need.add_route(result) }
            }
        }
    }
    Demand::Only(needs)
}

fn wait(run: &Run, looks: &Looks) -> Option<Wait> {
    let settings = run.conditions.settings;
    let time_to = |rounds: usize| run.time_for(rounds.saturating_sub(run.rounds));
    let most = time_to(settings.max_rounds)?.min(settings.time_limit.saturating_sub(run.elapsed()));
    Some(Wait { next_look: time_to(looks.after(run.rounds)?)?.min(most), most })
}
