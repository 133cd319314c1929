//! What a round's processes took from the machine, and their long life.

use latency_gate_core::metric::Metric;
use latency_gate_core::record::Record;
use latency_gate_core::record::usage::{LongLife, Usage};

use super::{Attempt, Lineup, Round, Setback};
use crate::error::Result;
use crate::machine::Tree;
use crate::run::turns::Process;
use crate::run::vitals::Vitals;
use crate::run::{Job, long_life};
use crate::target::{Form, Running};

/// The fewest that have both a prefill and a step.
const SHORT_TOKENS: usize = 2;

impl Lineup<'_> {
    /// After the round's requests. Puts each process's usage on its first record of every job.
    pub(super) fn record_usage(
        &mut self,
        processes: &mut [Process],
        round: &Round,
        vitals: &Vitals,
        records: &mut [Vec<Record>],
    ) -> Attempt<()> {
        let mut usages: Vec<Usage> = processes.iter().map(|process| self.usage(process, vitals)).collect();
        let is_wanted = self.rounds == 0 || round.needs.iter().any(|need| need.long_life);
        let cheapest = round.jobs.iter().min_by(|a, b| self.cost(a).ttft_ms.total_cmp(&self.cost(b).ttft_ms));
        if let (Some(job), true) = (cheapest, self.conditions.lives_long && is_wanted) {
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
    fn usage(&self, process: &Process, vitals: &Vitals) -> Usage {
        if self.members[process.member].target.form() == Form::RemoteService {
            return Usage::default();
        }
        let load_ms = Some(load_ms(process.running.as_ref()));
        // A side's first start may find the disk's cache, or the driver's, empty.
        let is_fit = !self.runs_together() && self.rounds > 0;
        Usage {
            load_ms: if is_fit { load_ms } else { None },
            shared_load_ms: if self.runs_together() { load_ms } else { None },
            memory_bytes: Tree::of(&process.running.leaders()).peak_bytes(),
            gpu_memory_bytes: vitals.peak_gpu_bytes(process),
            long_life: None,
        }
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

    /// Empty where requests may cost money.
    fn live_long(&mut self, processes: &mut [Process], job: &Job, vitals: &Vitals) -> Attempt<Vec<LongLife>> {
        if !self.are_requests_free() || self.conditions.settings.long_life == Some(0) {
            return Ok(Vec::new());
        }
        let Some(shortest) = job.workload.requests.iter().min_by_key(|request| request.size()) else {
            return Ok(Vec::new());
        };
        let time = long_life::USUAL_TIME.max(self.start_time / 20);
        let whole_prompts_ms = self.cost(job).ttft_ms * (long_life::FEWEST_REQUESTS * self.members.len()) as f64;
        let cuts_prompt = self.takes_any_prompt && whole_prompts_ms > time.as_secs_f64() * 1e3 / 2.0;
        let request = if cuts_prompt { shortest.with_prompt_cut_to(SHORT_TOKENS) } else { shortest.clone() };
        let request = (&request.cut_to(SHORT_TOKENS), job.workload.batch_size);
        match long_life::live(processes, request, time, vitals, self.conditions) {
            // An engine may be compiled for its scenario's lengths alone.
            Err(_) if cuts_prompt => {
                self.takes_any_prompt = false;
                Err(Setback::PromptTooShort)
            }
            lives => Ok(lives?),
        }
    }
}

/// A worker's own figure lacks what it did before it started its clock, and a simulator's is longer than the gate's.
fn load_ms(running: &dyn Running) -> f64 {
    running.load_ms().max(running.ready().load_ms)
}
