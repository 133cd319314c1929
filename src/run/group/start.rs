//! Starting a group's targets. A `place` is a side's among those of the group.

use std::collections::BTreeSet;

use latency_gate_core::metric::Metric;
use latency_gate_core::note::Switch;

use super::warm_up::Pass;
use super::{Attempt, GroupSide, RoundError, WorkerGroup};
use crate::error::{Error, Exit, Result};
use crate::machine::{Claim, Whereabouts};
use crate::run::Job;
use crate::run::turns::Process;
use crate::target::{Start, Starting};

/// Processes that are loaded and warm.
pub struct Started {
    pub processes: Vec<Process>,
    pub(super) last_pass: Option<Pass>,
    /// Of a process that was started alone, where its load time is checked.
    pub(super) first_request_ms: Option<f64>,
}

impl WorkerGroup<'_> {
    pub fn start(&mut self, places: &[usize], jobs: &[Job]) -> Attempt<Started> {
        if let Some(cores) = self.conditions.cores() {
            self.cores = Some(cores);
        }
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
        let started = self.conditions.host.now();
        let mut processes = self.load(places)?;
        self.start_time = self.conditions.host.now() - started;
        self.require_one_device(&processes)?;
        let times_its_load =
            !self.runs_together() && !self.is_remote() && jobs.iter().any(|job| job.checks(Metric::LoadTime));
        let first_request_ms = times_its_load.then(|| self.first_request_ms(&mut processes[0])).transpose()?;

        let last_pass = self.warm_up(&mut processes, jobs)?;
        for process in &processes {
            if self.rounds == 0 && self.sides[process.place].is_candidate {
                self.candidates_files = process.tree.files();
            }
            // An engine may first touch its GPU for a request.
            self.sides[process.place].cards = self.require_reserved(process)?;
        }
        Ok(Started { processes, last_pass, first_request_ms })
    }

    /// They load at once. In turn, the first would get the system's scattered free pages and the others whole
    /// blocks, which has made the same code 9% faster.
    pub(super) fn load(&mut self, places: &[usize]) -> Attempt<Vec<Process>> {
        let loading = places.iter().map(|&place| self.begin_loading(place)).collect::<Result<Vec<_>>>()?;
        let mut processes = Vec::new();
        for (&place, starting) in places.iter().zip(loading) {
            let side = self.sides[place].side;
            let running = starting.finish().map_err(Error::on_side(side))?;
            self.sides[place].loads_ms.push(running.ready().load_ms);
            let mut process = Process { tree: Default::default(), running, place, side, has_company: places.len() > 1 };
            process.find_its_tree();
            self.require_reserved(&process)?;
            if let (Some(cores), None) = (&self.cores, self.conditions.settings.cores) {
                process.tree.confine(cores);
            }
            processes.push(process);
        }
        processes.iter().filter(|process| process.has_company).for_each(|process| process.running.processes().pause());
        Ok(processes)
    }

    fn begin_loading(&self, place: usize) -> Result<Box<dyn Starting>> {
        let GroupSide { name, target, batching, is_candidate, .. } = self.sides[place];
        let label = format!("the {} `{name}`", if is_candidate { "target" } else { "baseline's target" });
        let (cores, timeout) = (self.conditions.cores(), self.conditions.settings.timeout);
        target.start(&Start { label: &label, batching, cores: cores.as_ref(), timeout })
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
