//! What a round's processes took from the machine, and their long life.

use latency_gate_core::metric::Metric;
use latency_gate_core::record::Record;
use latency_gate_core::record::usage::{Soak, Usage};

use super::shortening::Shortening;
use super::{Attempt, Round, WorkerGroup};
use crate::error::Result;
use crate::machine::Tree;
use crate::run::turns::Process;
use crate::run::vitals::Vitals;
use crate::run::{Job, soak};
use crate::target::{Form, Running};

/// The fewest that have both a prefill and a step.
const SHORT_TOKENS: usize = 2;

impl WorkerGroup<'_> {
    /// After the round's requests. Puts each process's usage on its first record of every job.
    pub(super) fn record_usage(
        &mut self,
        processes: &mut [Process],
        round: &Round,
        vitals: &Vitals,
        records: &mut [Vec<Record>],
    ) -> Attempt<()> {
        let mut usages: Vec<Usage> = processes.iter().map(|process| self.usage(process, round, vitals)).collect();
        let is_wanted = self.rounds == 0 || round.needs.iter().any(|need| need.long_life);
        if let (Some(job), true) = (self.cheapest(round), self.has_long_lives() && is_wanted) {
            let lives = self.live_long(processes, job, vitals)?;
            usages.iter_mut().zip(lives).for_each(|(usage, life)| usage.long_life = Some(life));
        }
        for (process, usage) in processes.iter().zip(usages).filter(|(_, usage)| *usage != Usage::default()) {
            for job in &round.jobs {
                if let Some(first) = records[process.side].iter_mut().find(|record| record.scenario == job.scenario) {
                    first.process_usage = Some(Box::new(usage.clone()));
                }
            }
        }
        Ok(())
    }

    /// A remote service has none that the gate could see.
    fn usage(&self, process: &Process, round: &Round, vitals: &Vitals) -> Usage {
        if self.members[process.member].target.form() == Form::RemoteService {
            return Usage::default();
        }
        let load_ms = Some(load_ms(process.running.as_ref()));
        // A side's first start may find the disk's cache, or the driver's, empty.
        let is_fit = !self.runs_together() && self.rounds > 0;
        let mut usage = Usage {
            load_ms: if is_fit { load_ms } else { None },
            shared_load_ms: if self.runs_together() { load_ms } else { None },
            ..Usage::default()
        };
        if self.reaches_peaks(round) {
            let tree = Tree::of(&process.running.leaders());
            usage.memory_bytes = tree.lifelong_peak_bytes(&process.earlier_peaks);
            usage.serving_memory_bytes = tree.later_peak_bytes(&process.earlier_peaks);
            usage.gpu_memory_bytes = vitals.peak_gpu_bytes(process);
        }
        usage
    }

    /// A round without some scenario or prompt length has lower peaks, which may differ where the real ones do not.
    fn reaches_peaks(&self, round: &Round) -> bool {
        let is_complete = |job: &Job| job.portion.shapes.is_none() && !job.portion.is_one_pass;
        round.jobs.len() == self.jobs.len() && round.jobs.iter().all(is_complete)
    }

    /// Sides that load together slow each other, which would halve the change of a checked load time.
    pub(super) fn time_loads_alone(&self, order: &[usize], jobs: &[Job], records: &mut [Vec<Record>]) -> Result<()> {
        if !self.runs_together() || !jobs.iter().any(|job| job.checks(Metric::LoadTime)) {
            return Ok(());
        }
        for &member in order {
            let time_ms = load_ms(self.load(member)?.finish()?.as_ref());
            let ours = records[self.members[member].side].iter_mut().filter(|record| self.serves(record));
            ours.filter_map(|record| record.process_usage.as_mut()).for_each(|usage| usage.load_ms = Some(time_ms));
        }
        Ok(())
    }

    pub(super) fn has_long_lives(&self) -> bool {
        self.conditions.lives_long && self.are_requests_free() && self.conditions.settings.long_life != Some(0)
    }

    fn live_long(&mut self, processes: &mut [Process], job: &Job, vitals: &Vitals) -> Attempt<Vec<Soak>> {
        let Some(shortest) = job.workload.shortest() else { return Ok(Vec::new()) };
        let (time, batch_size) = (soak::USUAL_TIME.max(self.start_time / 20), job.workload.batch_size);
        let whole_prompts_ms = self.cost(job).ttft_ms * (soak::FEWEST_REQUESTS * self.members.len()) as f64;
        let is_prompt_dear = whole_prompts_ms > time.as_secs_f64() * 1e3 / 2.0;
        let request = match self.shortening {
            Shortening::PromptsAndAnswers if is_prompt_dear => {
                let request = shortest.with_prompt_cut_to(SHORT_TOKENS).cut_to(SHORT_TOKENS);
                self.try_short_prompt(processes, &request, batch_size)?;
                request
            }
            Shortening::PromptsAndAnswers | Shortening::Answers => shortest.cut_to(SHORT_TOKENS),
            Shortening::Nothing => shortest.clone(),
        };
        Ok(soak::live(processes, (&request, batch_size), time, vitals, self.conditions)?)
    }
}

/// A worker's own figure lacks what it did before it started its clock, and a simulator's is longer than the gate's.
fn load_ms(running: &dyn Running) -> f64 {
    running.load_ms().max(running.ready().load_ms)
}
