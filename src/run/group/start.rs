//! Starting a group's targets. A `place` is a side's among those of the group.

use std::collections::BTreeSet;
use std::time::Duration;

use latency_gate_core::metric::{Check, Metric};
use latency_gate_core::note::Switch;
use latency_gate_core::plan::Turns;

use super::warm_up::Pass;
use super::{Attempt, GroupSide, RoundError, WorkerGroup};
use crate::error::{Error, Exit, Result};
use crate::files;
use crate::machine::{Claim, Whereabouts};
use crate::run::Job;
use crate::run::turns::{self, Process};
use crate::target::{Running, Starting};

/// Sides that hold this much memory load in turns, unless they take longer than this to load.
const LARGE_BYTES: u64 = 100_000_000;
const QUICK_START: Duration = Duration::from_secs(5);

/// Processes that are loaded and warm, and the last pass of their warm-up.
type Started = (Vec<Process>, Option<Pass>);

impl WorkerGroup<'_> {
    pub fn start(&mut self, places: &[usize], jobs: &[Job]) -> Attempt<Started> {
        match self.load_and_warm(places, jobs) {
            Err(RoundError::Failed(error)) if places.len() > 1 && self.may_work_alone(&error) => {
                Err(RoundError::Crowded(Switch::FailedBesideAnother { cause: error.first_line().into() }))
            }
            other => other,
        }
        .and_then(|started| Ok(self.require_like_cards().map(|()| started)?))
    }

    /// A port, a file or a lock that the sides both want shows at their first start. A later failure is the code's.
    fn may_work_alone(&self, error: &Error) -> bool {
        self.rounds == 0 && error.exit == Exit::CouldNotMeasure && !error.out_of_memory && !self.is_remote()
    }

    fn load_and_warm(&mut self, places: &[usize], jobs: &[Job]) -> Attempt<Started> {
        let is_timed = self.checks_load_time(jobs);
        let keeps_caches = self.rounds == 0 && self.sides.iter().any(|side| side.whole.checkout.is_some());
        let started = keeps_caches.then(files::time_of_files);
        // A side's first start may find the disk's cache, or the driver's, empty.
        let can_be_timed = if places.len() > 1 { self.loads_in_turns } else { self.rounds > 0 };
        let mut processes = self.load(places, is_timed && can_be_timed)?;
        if self.rounds == 0 && !self.loads_in_turns && self.gains_by_loading_in_turns(&processes, jobs) {
            self.loads_in_turns = true;
            drop(processes);
            processes = self.load(places, is_timed)?;
            self.loads_on_one_core = processes.iter().all(|process| {
                let time = Duration::from_secs_f64(process.running.load_ms() / 1e3);
                process.tree.usage().threads_since(&Default::default(), time).is_some_and(|threads| threads.cores == 1)
            });
        }
        self.require_one_device(&processes)?;
        let last_pass = self.warm_up(&mut processes, jobs)?;
        for process in &processes {
            started.map_or(Ok(()), |started| self.sides[process.place].whole.keep_caches(started))?;
            if self.rounds == 0 && self.sides[process.place].is_candidate {
                self.candidates_files = process.tree.files();
            }
            // An engine may first touch its GPU for a request.
            self.sides[process.place].cards = self.require_reserved(process)?;
        }
        Ok((processes, last_pass))
    }

    pub(super) fn checks_load_time(&self, jobs: &[Job]) -> bool {
        !self.is_remote() && jobs.iter().any(|job| job.checks(Metric::LoadTime))
    }

    /// From a first start without turns.
    fn gains_by_loading_in_turns(&self, processes: &[Process], jobs: &[Job]) -> bool {
        let loads_ms = || processes.iter().map(|process| process.running.load_ms());
        // Turns would hide a wait that goes on beside work.
        let hide_nothing = |check: &Check| {
            let most = check.tolerance.filter(|_| check.budget.is_none()).map_or(0.0, |tolerance| 1.0 + tolerance);
            loads_ms().all(|one| loads_ms().all(|other| one <= other * most))
        };
        let mut checks = jobs.iter().flat_map(|job| &job.checks).filter(|check| check.name.metric == Metric::LoadTime);
        let is_large = processes.iter().any(|process| process.tree.held_bytes() > Some(LARGE_BYTES));
        let is_worth_it = self.checks_load_time(jobs) || is_large && self.start_time < QUICK_START;
        processes.len() > 1 && self.turns_for(processes) == Turns::Time && checks.all(hide_nothing) && is_worth_it
    }

    /// One after another, or on different cores, the sides would get memory of different speed: the same code has been 9%
    /// faster. So they load at once, and better still in turns by time on one core.
    pub(super) fn load(&mut self, places: &[usize], is_timed: bool) -> Attempt<Vec<Process>> {
        let (started, has_company) = (self.conditions.host.now(), places.len() > 1);
        let loaded =
            if self.loads_in_turns && has_company { self.load_in_turns(places) } else { self.load_at_once(places) };
        self.start_time = self.conditions.host.now() - started;
        let mut processes = Vec::new();
        for (&place, running) in places.iter().zip(loaded?) {
            self.sides[place].loads_ms.push(running.ready().load_ms);
            let process = Process::new(running, place, self.sides[place].side, has_company);
            self.require_reserved(&process)?;
            if has_company {
                process.running.processes().pause();
            }
            processes.push(process);
        }
        if is_timed {
            self.time_first_requests(&mut processes)?;
        }
        Ok(processes)
    }

    fn load_at_once(&self, places: &[usize]) -> Result<Vec<Box<dyn Running>>> {
        let loading = places.iter().map(|&place| self.begin_loading(place)).collect::<Result<Vec<_>>>()?;
        let sides = places.iter().map(|&place| self.sides[place].side);
        sides.zip(loading).map(|(side, starting)| starting.finish().map_err(Error::on_side(side))).collect()
    }

    fn load_in_turns(&self, places: &[usize]) -> Result<Vec<Box<dyn Running>>> {
        let (host, mut loading) = (self.conditions.host, Vec::new());
        // Only sides that have needed no more, since an engine sizes its pools by the cores that it finds.
        let one_core = (self.loads_on_one_core && self.serves_on_one_core).then(|| host.cores(1));
        for &place in places {
            let (starting, side) = (self.begin_loading(place)?, self.sides[place].side);
            let processes = starting.processes().clone();
            processes.pause();
            let tree = processes.tree();
            one_core.iter().for_each(|core| drop(core.deal(&tree.thread_ids())));
            loading.push((processes, tree, move || starting.finish().map_err(Error::on_side(side))));
        }
        let _aside = host.step_aside(&host.cores(1));
        turns::by_time(host, loading).into_iter().collect()
    }

    fn begin_loading(&self, place: usize) -> Result<Box<dyn Starting>> {
        let GroupSide { name, target, batching, is_candidate, .. } = self.sides[place];
        let label = format!("the {} `{name}`", if is_candidate { "target" } else { "baseline's target" });
        self.conditions.start(target, &label, batching)
    }

    /// Gives the models of its GPUs.
    fn require_reserved(&self, process: &Process) -> Attempt<BTreeSet<String>> {
        let target = self.sides[process.place].target;
        let claim = Claim::of_device(&process.running.ready().device, target.view());
        match self.conditions.host.locate(&process.tree, claim.as_ref())? {
            Whereabouts::Reserved(cards) => Ok(cards),
            Whereabouts::Elsewhere => Err(RoundError::OtherGpu),
        }
    }

    fn require_one_device(&self, processes: &[Process]) -> Result<()> {
        let known = self.sides.iter().filter_map(|side| Some(&side.facts.as_ref()?.device));
        let mut devices = Vec::from_iter(known.chain(processes.iter().map(|process| &process.running.ready().device)));
        devices.dedup();
        match devices[..] {
            [one, other, ..] if !self.conditions.allows_other_devices => Err(devices_differ(&self.name(), one, other)),
            _ => Ok(()),
        }
    }

    /// Each side calls its own card `cuda:0`.
    fn require_like_cards(&self) -> Result<()> {
        let cards = self.sides.iter().map(|side| &side.cards).filter(|cards| !cards.is_empty());
        let mut names: Vec<String> = cards.map(|cards| Vec::from_iter(cards.clone()).join(" and ")).collect();
        names.dedup();
        match &names[..] {
            [one, other, ..] if !self.conditions.allows_other_devices => Err(devices_differ(&self.name(), one, other)),
            _ => Ok(()),
        }
    }
}

pub fn devices_differ(name: &str, before: &str, now: &str) -> Error {
    Error::measure(format!("`{name}` ran on {before} and then on {now}, so its timings say nothing about the code"))
        .next("give both sides one device; if the move is intended, run `cargo latency-gate bless`")
}
