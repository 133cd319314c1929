//! Starting a group's targets and warming them up. A `member` is a place in the group.

use std::collections::BTreeSet;

use latency_gate_core::describe::WorkerFacts;
use latency_gate_core::note::{Note, Switch};

use super::shortening::Shortening;
use super::{Attempt, Member, Setback, WorkerGroup};
use crate::error::{Error, Exit, Result};
use crate::machine::{Claim, EarlierPeaks, Tree, Whereabouts};
use crate::run::Job;
use crate::run::turns::Process;
use crate::run::warm_up::{self, Extent};
use crate::target::{Form, Start, Starting};

impl WorkerGroup<'_> {
    /// Loaded and warm.
    ///
    /// A group loads at once. In turn, the first would get the system's scattered free pages and the others whole
    /// blocks, which has made the same code 9% faster.
    pub fn start(&mut self, group: &[usize], round: usize, jobs: &[Job]) -> Attempt<Vec<Process>> {
        if let Some(cores) = self.conditions.cores() {
            self.cores = Some(cores);
        }
        match self.load_and_warm(group, round, jobs) {
            Err(Setback::Failed(error)) if group.len() > 1 && self.may_work_alone(&error) => {
                Err(Setback::Crowded(Switch::FailedBesideAnother { cause: error.first_line().into() }))
            }
            Err(setback) => Err(setback),
            Ok(processes) => {
                self.require_like_cards()?;
                Ok(processes)
            }
        }
    }

    /// A port, a file or a lock that the sides both want shows at their first start. A later failure is the code's.
    fn may_work_alone(&self, error: &Error) -> bool {
        self.rounds == 0 && error.exit == Exit::CouldNotMeasure && !error.out_of_memory && !self.is_remote()
    }

    fn load_and_warm(&mut self, group: &[usize], round: usize, jobs: &[Job]) -> Attempt<Vec<Process>> {
        let started = self.conditions.host.now();
        let loading = group.iter().map(|&member| self.load(member)).collect::<Result<Vec<_>>>()?;
        let mut processes = Vec::new();
        for (&member, starting) in group.iter().zip(loading) {
            processes.push(self.finish_loading(member, round, starting)?);
        }
        self.start_time = self.conditions.host.now() - started;
        let pause = |process: &Process| {
            if group.len() > 1 {
                process.running.pause();
            }
        };
        processes.iter().for_each(pause);

        let mut passes = Vec::new();
        for process in &mut processes {
            self.require_one_device(process)?;
            passes.push(self.first_warm_up(process, jobs)?);
            pause(process);
        }
        // As many on every side, or one would be the warmer.
        let most = passes.iter().copied().fold(self.passes_needed(), usize::max);
        for (process, done) in processes.iter_mut().zip(passes) {
            self.repeat_warm_up(process, jobs, most - done)?;
            pause(process);
            // An engine may first touch its GPU, or start its helpers, for a request.
            process.tree = Tree::of(&process.running.leaders());
            if self.rounds == 0 && self.members[process.member].is_candidate {
                self.candidates_files = process.tree.files();
            }
            self.members[process.member].cards = self.require_reserved(process)?;
        }
        Ok(processes)
    }

    pub(super) fn load(&self, member: usize) -> Result<Box<dyn Starting>> {
        let Member { name, target, batching, is_candidate, .. } = self.members[member];
        let label = format!("the {} `{name}`", if is_candidate { "target" } else { "baseline's target" });
        let (cores, timeout) = (self.conditions.cores(), self.conditions.settings.timeout);
        target.start(&Start { label: &label, batching, cores: cores.as_ref(), timeout })
    }

    fn finish_loading(&mut self, member: usize, round: usize, starting: Box<dyn Starting>) -> Attempt<Process> {
        let running = starting.finish()?;
        self.members[member].loads_ms.push(running.ready().load_ms);
        let Member { side, target, .. } = self.members[member];
        // The first member against all others, and each of those against any member before it.
        let is_first = round.is_multiple_of(2) == (member == 0);
        let process = Process {
            tree: Tree::of(&running.leaders()),
            earlier_peaks: EarlierPeaks::default(),
            running,
            member,
            side,
            round,
            number: (target.form() != Form::RemoteService).then_some(round),
            loaded_first: (self.members.len() > 1).then_some(is_first),
            cores: None,
        };
        self.require_reserved(&process)?;
        if let (Some(cores), None) = (&self.cores, self.conditions.settings.cores) {
            process.tree.confine(cores);
        }
        Ok(process)
    }

    /// Gives the models of its GPUs.
    fn require_reserved(&self, process: &Process) -> Attempt<BTreeSet<String>> {
        let target = self.members[process.member].target;
        let claim = Claim::of_device(&process.running.ready().device, target.view());
        match self.conditions.host.locate(&process.tree, claim.as_ref())? {
            Whereabouts::Reserved(cards) => Ok(cards),
            Whereabouts::Elsewhere => Err(Setback::OtherGpu),
        }
    }

    fn require_one_device(&self, process: &Process) -> Result<()> {
        let device = &process.running.ready().device;
        let mut known = self.members.iter().filter_map(|member| member.facts.as_ref());
        match known.find(|facts| facts.device != *device) {
            Some(other) if !self.conditions.allows_other_devices => {
                Err(devices_differ(&self.name(), &other.device, device))
            }
            _ => Ok(()),
        }
    }

    /// Each side calls its own card `cuda:0`.
    fn require_like_cards(&self) -> Result<()> {
        let cards = self.members.iter().map(|member| &member.cards).filter(|cards| !cards.is_empty());
        let mut names: Vec<String> = cards.map(|cards| Vec::from_iter(cards.clone()).join(" and ")).collect();
        names.dedup();
        match &names[..] {
            [one, other, ..] if !self.conditions.allows_other_devices => Err(devices_differ(&self.name(), one, other)),
            _ => Ok(()),
        }
    }

    /// Finds how much warm-up a member needs, unless that is known. Gives the passes that it ran.
    fn first_warm_up(&mut self, process: &mut Process, jobs: &[Job]) -> Result<usize> {
        let Member { name, target, ref facts, .. } = self.members[process.member];
        let (running, form, host) = (process.running.as_mut(), target.form(), self.conditions.host);
        if form != Form::RemoteService || facts.is_none() {
            running.warm_batches(jobs[0].workload.request(0))?;
        }
        if facts.is_some() {
            return Ok(0);
        }
        let passes = if form == Form::RemoteService { 1 } else { self.conditions.settings.max_warm_up };
        let (mut cores_needed, mut costs, mut later_ms) = (None, Vec::new(), Vec::new());
        let warm_up = warm_up::until_settled(passes, || {
            let usage = |leaders: Vec<u32>| Tree::of(&leaders).usage();
            let (before, start) = (usage(running.leaders()), host.now());
            costs = warm_up::pass(running, form, jobs, Extent::Whole)?;
            let elapsed = host.now() - start;
            cores_needed = usage(running.leaders()).cores_needed(&before, elapsed);
            later_ms.push(costs.iter().map(|cost| cost.later_ms).sum());
            Ok(costs.iter().map(|cost| cost.total_ms).sum())
        })?;
        if !warm_up.settled && passes > 1 {
            self.notes.push(Note::WarmUpUnsettled { target: name.into(), passes });
        }
        for (job, cost) in jobs.iter().zip(costs) {
            self.costs.entry(job.scenario.clone()).or_insert(cost);
        }
        let done = warm_up.passes_ms.len();
        let member = &mut self.members[process.member];
        member.cores_needed = cores_needed;
        member.only_the_opening_is_cold = warm_up::only_the_opening_is_cold(&warm_up, &later_ms);
        member.facts = Some(WorkerFacts {
            device: running.ready().device.clone(),
            dtype: running.ready().dtype.clone(),
            warm_up,
            peak_memory_bytes: Tree::of(&running.leaders()).peak_bytes(),
            ..target.facts()
        });
        Ok(done)
    }

    fn passes_needed(&self) -> usize {
        let known = self.members.iter().filter_map(|member| member.facts.as_ref());
        known.map(|facts| warm_up::passes_needed(&facts.warm_up)).max().unwrap_or(1)
    }

    /// A remote service has not been started again.
    fn repeat_warm_up(&self, process: &mut Process, jobs: &[Job], passes: usize) -> Result<()> {
        let form = self.members[process.member].target.form();
        if form == Form::RemoteService {
            return Ok(());
        }
        let extent = if self.is_an_opening_enough(jobs) { Extent::Opening } else { Extent::Whole };
        (0..passes).try_for_each(|_| warm_up::pass(process.running.as_mut(), form, jobs, extent).map(drop))
    }

    fn is_an_opening_enough(&self, jobs: &[Job]) -> bool {
        let is_compared = self.members.len() > 1 && !self.conditions.as_blessed;
        let may_shorten = self.rounds > 0 && self.shortening != Shortening::Nothing;
        let needs_whole_answers = jobs.iter().any(|job| job.portion.follows_whole_answers);
        let is_warm_by_then = self.members.iter().all(|member| member.only_the_opening_is_cold);
        is_compared && may_shorten && is_warm_by_then && !needs_whole_answers
    }
}

pub fn devices_differ(name: &str, before: &str, now: &str) -> Error {
    Error::measure(format!("`{name}` ran on {before} and then on {now}, so its timings say nothing about the code"))
        .next("give both sides one device; if the move is intended, run `cargo latency-gate bless`")
}
