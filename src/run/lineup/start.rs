//! Starting a lineup's targets and warming them up. A `member` is a place in the lineup.

use latency_gate_core::describe::WorkerFacts;
use latency_gate_core::note::{Note, Switch};
use latency_gate_core::plan::Turns;

use super::{Lineup, Member};
use crate::error::{Error, Result};
use crate::machine::Memory;
use crate::run::turns::Process;
use crate::run::{Conditions, Job, warm_up};
use crate::target::{Form, Running, Start, Starting};

/// A later round may need a little more than the first.
const MEMORY_MARGIN: f64 = 1.1;

impl Lineup<'_> {
    /// Finds each side's load time, warm-up and memory, undisturbed by the others.
    pub(super) fn try_each_alone(&mut self, jobs: &[Job]) -> Result<()> {
        let Conditions { host, settings, .. } = self.conditions;
        let mut needed = Memory::default();
        for member in 0..self.members.len() {
            let gpu_before = host.free_memory().gpu_bytes;
            // It had the memory to itself, so there is nothing to try again.
            let running = self.start_alone(member, jobs).map_err(|error| Error { out_of_memory: false, ..error })?;
            needed.host_bytes += running.peak_memory_bytes().unwrap_or(0);
            needed.gpu_bytes = gpu_before.saturating_sub(host.free_memory().gpu_bytes).saturating_add(needed.gpu_bytes);
        }
        let free = host.free_memory();
        let fits = |needed: u64, free: u64| needed as f64 * MEMORY_MARGIN <= free as f64;
        let fit_together = fits(needed.host_bytes, free.host_bytes.min(settings.memory_bytes.unwrap_or(u64::MAX)))
            && fits(needed.gpu_bytes, free.gpu_bytes);
        if self.turns.is_none() && !fit_together {
            self.switch(Turns::Process, Switch::DoNotFit);
        }
        Ok(())
    }

    /// All load at once. In turn, the first would get the system's scattered free pages and the others whole
    /// blocks, which has made the same code 9% faster.
    pub(super) fn start_together(&self, order: &[usize], round: usize, jobs: &[Job]) -> Result<Vec<Process>> {
        let loading = order.iter().map(|&member| self.load(member)).collect::<Result<Vec<_>>>()?;
        let mut processes = Vec::new();
        for (&member, starting) in order.iter().zip(loading) {
            processes.push(self.process(member, round, self.finish_loading(starting)?));
        }
        processes.iter().for_each(|process| process.running.pause());
        for (&member, process) in order.iter().zip(&mut processes) {
            self.repeat_warm_up(member, process.running.as_mut(), jobs)?;
            process.running.pause();
        }
        Ok(processes)
    }

    /// Loaded and warm.
    pub fn start_alone(&mut self, member: usize, jobs: &[Job]) -> Result<Box<dyn Running>> {
        let mut running = self.finish_loading(self.load(member)?)?;
        self.members[member].loads_ms.push(running.ready().load_ms);
        if self.members[member].facts.is_some() {
            self.repeat_warm_up(member, running.as_mut(), jobs)?;
        } else {
            self.first_warm_up(member, running.as_mut(), jobs)?;
        }
        Ok(running)
    }

    pub(super) fn process(&self, member: usize, round: usize, running: Box<dyn Running>) -> Process {
        let Member { side, target, .. } = self.members[member];
        // The first member against all others, and each of those against any member before it.
        let is_first = round.is_multiple_of(2) == (member == 0);
        Process {
            running,
            side,
            round,
            number: (target.form() != Form::RemoteService).then_some(round),
            loaded_first: (self.members.len() > 1).then_some(is_first),
        }
    }

    fn load(&self, member: usize) -> Result<Box<dyn Starting>> {
        let Member { name, target, batching, is_candidate, .. } = self.members[member];
        let label = format!("the {} `{name}`", if is_candidate { "target" } else { "baseline's target" });
        let (cores, timeout) = (self.conditions.cores(), self.conditions.settings.timeout);
        target.start(&Start { label: &label, batching, cores: cores.as_ref(), timeout })
    }

    fn finish_loading(&self, starting: Box<dyn Starting>) -> Result<Box<dyn Running>> {
        let running = starting.finish()?;
        let device = &running.ready().device;
        let mut known = self.members.iter().filter_map(|member| member.facts.as_ref());
        match known.find(|facts| facts.device != *device) {
            Some(other) if !self.conditions.allows_other_devices => {
                Err(devices_differ(&self.name(), &other.device, device))
            }
            _ => Ok(running),
        }
    }

    fn first_warm_up(&mut self, member: usize, running: &mut dyn Running, jobs: &[Job]) -> Result<()> {
        let Member { name, target, .. } = self.members[member];
        running.warm_batches(jobs[0].workload.request(0))?;
        let passes = if target.form() == Form::RemoteService { 1 } else { self.conditions.settings.max_warm_up };
        let warm_up = warm_up::until_settled(passes, || warm_up::pass(running, target.form(), jobs))?;
        if !warm_up.settled && passes > 1 {
            self.notes.push(Note::WarmUpUnsettled { target: name.into(), passes });
        }
        self.members[member].facts = Some(WorkerFacts {
            device: running.ready().device.clone(),
            dtype: running.ready().dtype.clone(),
            warm_up,
            peak_memory_bytes: running.peak_memory_bytes(),
            ..target.facts()
        });
        Ok(())
    }

    /// As many passes on every side, or one would be the warmer. A remote service has not been started again.
    fn repeat_warm_up(&self, member: usize, running: &mut dyn Running, jobs: &[Job]) -> Result<()> {
        let form = self.members[member].target.form();
        if form == Form::RemoteService {
            return Ok(());
        }
        running.warm_batches(jobs[0].workload.request(0))?;
        let known = self.members.iter().filter_map(|member| member.facts.as_ref());
        let passes = known.map(|facts| warm_up::passes_needed(&facts.warm_up)).max().unwrap_or(1);
        (0..passes).try_for_each(|_| warm_up::pass(running, form, jobs).map(drop))
    }
}

pub fn devices_differ(name: &str, before: &str, now: &str) -> Error {
    Error::measure(format!("`{name}` ran on {before} and then on {now}, so its timings say nothing about the code"))
        .next("give both sides one device; if the move is intended, run `cargo latency-gate bless`")
}
