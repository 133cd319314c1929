//! The run loop: rounds of fresh starts, warm-up and requests in turns, over any number of sides.
//!
//! It measures and never judges. It meets the world only through [`Target`](crate::target::Target) and [`Host`].

mod client;
mod execute;
mod group;
pub mod inspection;
pub mod job;
mod load;
mod rehearsal;
#[cfg(test)]
pub mod scripted;
mod side;
mod soak;
#[cfg(test)]
mod tests;
mod turns;
mod vitals;

use std::any::Any;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use group::devices_differ;
use group::{RoundError, WorkerGroup};
pub use job::Job;
use latency_gate_core::batching;
use latency_gate_core::describe::TargetFacts;
use latency_gate_core::judge::CheckResult;
use latency_gate_core::note::{Disturbance, Note, Switch};
use latency_gate_core::observations::Observations;
use latency_gate_core::plan::{Measure, Turns};
use latency_gate_core::record::Records;
use latency_gate_core::schedule::{self, Costs, RoundPlan, Spent};
pub use rehearsal::{files_opened_by, rehearse};
pub use side::Side;

use crate::error::{Error, Result};
use crate::machine::probe::Probe;
use crate::machine::{Cores, Facts, Host};
use crate::target::{Start, Starting, Target};

/// A machine that is always disturbed must still reach a verdict.
const MOST_REDONE: usize = 5;

/// What every round runs under.
#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub settings: &'a Measure,
    pub host: &'a dyn Host,
    pub show: fn(Progress),
    /// Stored numbers are written or judged by, so the machine's own speed matters.
    pub needs_probe: bool,
    /// The sides are meant to be different things.
    pub allows_other_devices: bool,
    /// A side is held to its stored numbers, so it must be measured as `bless` measured it.
    pub as_blessed: bool,
    /// One process of each side goes on to serve many short requests.
    pub soaks: bool,
    /// A crash of the candidate alone takes its scenarios out of the run, which goes on.
    pub blames_crashes: bool,
    /// The side that leaves the run where the sides do not fit in memory.
    pub may_leave: Option<usize>,
    /// How often each round runs each route for real.
    pub executes: usize,
}

impl<'a> Conditions<'a> {
    pub fn new(settings: &'a Measure, host: &'a dyn Host, show: fn(Progress)) -> Self {
        Self {
            settings,
            host,
            show,
            needs_probe: false,
            allows_other_devices: false,
            as_blessed: false,
            soaks: false,
            blames_crashes: false,
            may_leave: None,
            executes: 0,
        }
    }

    fn cores(&self) -> Option<Cores> {
        self.settings.cores.map(|count| self.host.cores(count))
    }

    /// `label` is what errors call it.
    fn start(
        &self,
        target: &dyn Target,
        label: &str,
        batching: Option<&batching::Settings>,
    ) -> Result<Box<dyn Starting>> {
        target.start(&Start { label, batching, cores: self.cores().as_ref(), timeout: self.settings.timeout })
    }
}

/// For whoever waits.
pub enum Progress<'a> {
    WarmingUp,
    Redoing {
        round: usize,
        cause: Disturbance,
    },
    Switching {
        turns: Turns,
        why: &'a Switch,
    },
    Measured {
        round: usize,
        of: usize,
        left: Option<Duration>,
    },
    /// `most` is the longest that the run can still take.
    Judged {
        round: usize,
        most: Option<Duration>,
        results: &'a [CheckResult],
    },
    TryingTheBaseline,
    Explaining,
    Ended,
}

/// The rounds measured so far. It keeps other gates off the device while it lives.
pub struct Run<'a> {
    /// The last one is the candidate.
    pub sides: Vec<&'a Side>,
    pub conditions: Conditions<'a>,
    pub rounds: usize,
    whole_rounds: usize,
    /// Where the candidate ended or hung, and the other sides did not.
    pub crashes: Vec<Error>,
    /// The host's state at the start.
    pub health: Facts,
    /// The side that did not fit.
    pub has_left: Option<usize>,
    records: Vec<Records>,
    groups: Vec<WorkerGroup<'a>>,
    pub notes: Vec<Note>,
    probes: Vec<Probe>,
    disturbed_rounds: usize,
    started: Instant,
    /// It is outside the time limit, so that a slow or hung trace takes no round from the other checks.
    tracing: Duration,
    /// The latest, unless that is the first, which may have waited for a disk or for the driver's compiler.
    usual_round: Option<Duration>,
    reservation: Box<dyn Any>,
}

impl<'a> Run<'a> {
    pub fn open(sides: &[&'a Side], jobs: Vec<Job>, conditions: Conditions<'a>) -> Result<Self> {
        let host = conditions.host;
        let reservation = host.reserve()?;
        Ok(Self {
            sides: sides.to_vec(),
            conditions,
            rounds: 0,
            whole_rounds: 0,
            crashes: Vec::new(),
            health: host.state(),
            has_left: None,
            records: vec![Records::default(); sides.len()],
            groups: WorkerGroup::all(sides, jobs, conditions),
            notes: host.concerns().into_iter().map(Note::Machine).collect(),
            probes: Vec::new(),
            disturbed_rounds: 0,
            started: host.now(),
            tracing: Duration::ZERO,
            usual_round: None,
            reservation,
        })
    }

    /// Measures every scenario for a fixed number of rounds.
    pub fn measure(&mut self, rounds: usize) -> Result<()> {
        self.groups.iter().try_for_each(|group| group.require_requests_for(rounds))?;
        while self.rounds < rounds {
            let so_far = self.rounds;
            self.add_round(&|costs| schedule::usual_round(costs, so_far))?;
            let left = self.time_for(rounds - self.rounds);
            (self.conditions.show)(Progress::Measured { round: self.rounds, of: rounds, left });
        }
        Ok(())
    }

    /// What each scenario has taken, on all sides together.
    pub fn costs(&self) -> Costs {
        self.groups.iter().flat_map(WorkerGroup::costs).filter(|(scenario, _)| !self.has_crashed(scenario)).collect()
    }

    /// Whether the subject rests on a target that is out of the run.
    pub fn has_crashed(&self, subject: &str) -> bool {
        self.crashes.iter().flat_map(|crash| &crash.subjects).any(|hit| hit == subject)
    }

    pub fn spent(&self) -> Spent {
        Spent {
            rounds: self.rounds,
            whole_rounds: self.whole_rounds,
            time: self.elapsed() - self.tracing,
            all_requests: self.groups.iter().any(WorkerGroup::lacks_requests),
        }
    }

    /// Carries out the plan that `plan_for` makes of the costs.
    pub fn add_round(&mut self, plan_for: &dyn Fn(&Costs) -> RoundPlan) -> Result<()> {
        let Conditions { host, show, needs_probe, .. } = self.conditions;
        if self.rounds == 0 {
            show(Progress::WarmingUp);
        }
        loop {
            let (start, before, plan) = (host.now(), host.reading()?, plan_for(&self.costs()));
            let Some((mut records, during)) = self.attempt(&plan, plan_for)? else { continue };
            if self.must_redo(during.or(before.disturbance_until(&host.reading()?))) {
                continue;
            }
            let timed = host.now();
            self.groups.iter_mut().for_each(|group| group.keep_round(&plan, &mut records));
            let tracing = host.now() - timed;
            self.tracing += tracing;
            let is_confirming = records.iter().flat_map(|side| &side.requests).any(|record| record.partial);
            self.whole_rounds += usize::from(!is_confirming);
            self.records.iter_mut().zip(records).for_each(|(all, new)| all.append(new));
            if needs_probe {
                self.take_probe();
            }
            self.count_round(start + tracing);
            return Ok(());
        }
    }

    fn take_probe(&mut self) {
        if self.conditions.settings.probe && !self.is_remote() {
            self.probes.extend(self.conditions.host.probe(self.conditions.cores().as_ref()));
        }
    }

    /// Lets other runs have the devices, once this one needs no more rounds.
    pub fn release(&mut self) {
        self.reservation = Box::new(());
    }

    /// Waits for the devices again, after [`Self::release`].
    pub fn reserve(&mut self) -> Result<()> {
        let (host, asked) = (self.conditions.host, self.conditions.host.now());
        self.reservation = host.reserve()?;
        self.started += host.now() - asked;
        Ok(())
    }

    fn count_round(&mut self, start: Instant) {
        self.rounds += 1;
        if self.rounds > 1 {
            self.usual_round = Some(self.conditions.host.now() - start);
        }
    }

    /// The records by side, and what disturbed them. `None` if the round is to be tried in another way.
    fn attempt(
        &mut self,
        plan: &RoundPlan,
        plan_for: &dyn Fn(&Costs) -> RoundPlan,
    ) -> Result<Option<(Vec<Records>, Option<Disturbance>)>> {
        let (mut records, mut disturbance) = (vec![Records::default(); self.sides.len()], None);
        for place in 0..self.groups.len() {
            let known = self.costs();
            let replan = |own: Costs| plan_for(&known.clone().into_iter().chain(own).collect());
            match self.groups[place].round(self.rounds, plan, &replan, &mut records) {
                Ok(found) => disturbance = disturbance.or(found),
                Err(error) => return self.overcome(place, error).map(|()| None),
            }
        }
        Ok(Some((records, disturbance)))
    }

    fn overcome(&mut self, group: usize, error: RoundError) -> Result<()> {
        let host = self.conditions.host;
        let may_leave = self.conditions.may_leave.filter(|&side| self.groups[group].has_side(side));
        match error {
            RoundError::Failed(error) => return Err(job::in_serving(&self.groups[group].jobs, error)),
            RoundError::Crowded(Switch::DoNotFit | Switch::OutOfMemory) if may_leave.is_some() => {
                self.has_left = may_leave;
                self.groups.iter_mut().for_each(|group| may_leave.into_iter().for_each(|side| group.leave_out(side)));
                self.notes.push(Note::BaseCameFirst);
            }
            RoundError::Crowded(why) => self.groups[group].switch(Turns::Process, why),
            RoundError::Crashed(error) => {
                // Trying it alone was of no use, and is not worth a word.
                self.groups[group]
                    .notes
                    .retain(|note| !matches!(note, Note::TurnsChanged { why: Switch::FailedBesideAnother { .. }, .. }));
                self.crashes.push(job::in_serving(&self.groups[group].jobs, error));
            }
            RoundError::OtherGpu => {
                // Another gate may be waiting for this one's card while it holds the other.
                self.release();
                self.reserve()?;
                self.health = host.state();
                self.notes.retain(|note| !matches!(note, Note::Machine(_)));
                self.notes.extend(host.concerns().into_iter().map(Note::Machine));
            }
        }
        Ok(())
    }

    fn must_redo(&mut self, disturbance: Option<Disturbance>) -> bool {
        let Some(cause) = disturbance else { return false };
        // Turns by time share out what a hypervisor takes, and sending again to a service may cost money.
        let by_time = self.groups.iter().all(|group| group.turns == Some(Turns::Time));
        if self.is_remote() || by_time && matches!(cause, Disturbance::Stolen { .. }) {
            return false;
        }
        self.disturbed_rounds += 1;
        if self.disturbed_rounds <= MOST_REDONE {
            let round = self.rounds + 1;
            (self.conditions.show)(Progress::Redoing { round, cause });
            self.notes.push(Note::RoundRedone { round, cause });
            return true;
        }
        if self.disturbed_rounds == MOST_REDONE + 1 {
            self.notes.push(Note::Disturbed(cause));
        }
        false
    }

    /// This machine's speed and state say nothing of a remote service's.
    fn is_remote(&self) -> bool {
        self.groups.iter().all(WorkerGroup::is_remote)
    }

    pub fn elapsed(&self) -> Duration {
        self.conditions.host.now() - self.started
    }

    /// About how long that many more rounds would take.
    pub fn time_for(&self, rounds: usize) -> Option<Duration> {
        Some(self.usual_round?.mul_f64(rounds as f64))
    }

    /// `side` is its place in the list.
    pub fn observations(&self, side: usize) -> Observations<'_> {
        self.records[side].observe(&self.sides[side].recipe.routes)
    }

    pub fn candidate(&self) -> Observations<'_> {
        self.observations(self.sides.len() - 1)
    }

    pub fn probes(&self) -> &[Probe] {
        &self.probes
    }

    /// The device that the candidate ran each scenario on.
    pub fn devices(&self) -> BTreeMap<String, String> {
        let mut devices = BTreeMap::new();
        for group in &self.groups {
            let Some(facts) = group.facts().sides.candidate else { continue };
            devices.extend(group.jobs.iter().map(|job| (job.scenario.clone(), facts.device.clone())));
        }
        devices
    }

    /// What the candidate had open or mapped once it was first warm.
    pub fn candidates_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.groups.iter().flat_map(|group| &group.candidates_files)
    }

    pub fn targets(&self) -> BTreeMap<String, TargetFacts> {
        // Groups with a baseline sort last, and so replace a one-sided run of the same target.
        self.groups.iter().map(|group| (group.name(), group.facts())).collect()
    }

    pub fn notes(&self) -> impl Iterator<Item = &Note> {
        self.notes.iter().chain(self.groups.iter().flat_map(|group| &group.notes))
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        (self.conditions.show)(Progress::Ended);
    }
}
