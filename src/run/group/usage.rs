//! What a round's processes took from the machine, and their soak.

use latency_gate_core::judge::REQUESTS_FOR_A_RARE_ONE;
use latency_gate_core::metric::Metric;
use latency_gate_core::note::Note;
use latency_gate_core::plan::Turns;
use latency_gate_core::record::Records;
use latency_gate_core::record::soak::Soak;
use latency_gate_core::record::usage::{ProcessRecord, Usage};

use super::{Attempt, Round, WorkerGroup};
use crate::error::Result;
use crate::run::soak::{self, Soaking};
use crate::run::turns::{self, Process};
use crate::run::vitals::Vitals;
use crate::run::{Conditions, Job};
use crate::target::Form;

/// The fewest that have both a prefill and a step.
const SHORT_TOKENS: usize = 2;
/// Of a soak.
const FEWEST_REQUESTS: usize = 20;

impl WorkerGroup<'_> {
    /// After the round's requests.
    pub(super) fn record_usage(
        &mut self,
        processes: &mut [Process],
        round: &Round,
        vitals: &Vitals,
        records: &mut [Records],
    ) -> Attempt<()> {
        let mut processes: Vec<&mut Process> = processes.iter_mut().collect();
        processes.sort_by_key(|process| process.side);
        let mut usages: Vec<Usage> = processes.iter().map(|process| self.usage(process, vitals)).collect();

        let Conditions { soaks, settings, .. } = self.conditions;
        let is_wanted = self.owes_a_soak || round.jobs.iter().any(|job| round.plan[&job.scenario].soak);
        if is_wanted && soaks && settings.soak != Some(0) && self.are_requests_free() {
            let soaks = self.soak(&mut processes, &usages, self.fewest_in_a_soak(records), vitals)?;
            usages.iter_mut().zip(soaks).for_each(|(usage, soak)| usage.soak = Some(soak));
        }
        for (process, usage) in processes.iter().zip(usages).filter(|(_, usage)| *usage != Usage::default()) {
            records[process.side].processes.extend(round.jobs.iter().map(|job| ProcessRecord {
                scenario: job.scenario.clone(),
                round: round.number,
                partial: round.is_confirming,
                usage: usage.clone(),
            }));
        }
        Ok(())
    }

    /// A remote service has none that the gate could see.
    fn usage(&self, process: &Process, vitals: &Vitals) -> Usage {
        if self.sides[process.place].target.form() == Form::RemoteService {
            return Usage::default();
        }
        let (load_ms, memory) = (Some(process.running.load_ms()), process.running.memory());
        let is_timed = process.first_request_ms.is_some() || !self.runs_together() && self.rounds > 0;
        Usage {
            load_ms: load_ms.filter(|_| is_timed),
            first_request_ms: process.first_request_ms,
            shared_load_ms: load_ms.filter(|_| self.runs_together() && !is_timed),
            memory_bytes: memory.peak,
            serving_memory_bytes: memory.serving_peak,
            gpu_memory_bytes: vitals.peak_gpu_bytes(process),
            ..Usage::default()
        }
    }

    /// Sides that load at once slow each other, which would halve the change of a checked load time.
    pub(super) fn time_loads_alone(&mut self, order: &[usize], round: &Round, records: &mut [Records]) -> Attempt<()> {
        if !self.runs_together() || !self.checks_load_time(&round.jobs) || self.loads_in_turns {
            return Ok(());
        }
        for &place in order {
            let Process { running, side, first_request_ms, .. } = self.load(&[place], true)?.remove(0);
            for record in records[side].processes.iter_mut().filter(|record| self.serves(&record.scenario)) {
                (record.usage.load_ms, record.usage.first_request_ms) = (Some(running.load_ms()), first_request_ms);
            }
        }
        Ok(())
    }

    /// A server may load its model only for its first request.
    pub(super) fn time_first_requests(&self, processes: &mut [Process]) -> Result<()> {
        let workload = &self.cheapest().workload;
        let tokens = if self.takes_short_requests == Some(true) { SHORT_TOKENS } else { usize::MAX };
        let requests = [0, 1].map(|number| workload.spare(number, usize::MAX).cut_to(tokens));
        let turns = if processes.len() > 1 { Turns::Time } else { Turns::Request };
        let answers = turns::each(&mut Vec::from_iter(&mut *processes), turns, self.conditions.host, |running| {
            Ok([running.warm(&requests[0], workload.batch_size)?, running.warm(&requests[1], workload.batch_size)?])
        })?;
        for (process, records) in processes.iter_mut().zip(answers) {
            process.failures_aside += records.iter().filter(|record| !record.succeeded()).count();
            let [first_ms, second_ms] =
                records.map(|record| record.value(Metric::Total).unwrap_or(0.0) + record.untimed_ms.unwrap_or(0.0));
            process.first_request_ms = Some((first_ms - second_ms).max(0.0));
        }
        Ok(())
    }

    pub(super) fn serves(&self, scenario: &str) -> bool {
        self.jobs.iter().any(|job| job.scenario == scenario)
    }

    /// The job that has the shortest prompt.
    fn cheapest(&self) -> &Job {
        self.jobs.iter().min_by_key(|job| job.workload.shortest().sent_tokens()).unwrap_or(&self.jobs[0])
    }

    /// An error rate is not passed on few requests, and a soak's are the cheapest.
    fn fewest_in_a_soak(&self, records: &[Records]) -> usize {
        let of_candidate = &records[records.len() - 1].requests;
        let served = |job: &Job| of_candidate.iter().filter(|record| record.scenario == job.scenario).count();
        let counted = self.jobs.iter().filter(|job| job.checks(Metric::ErrorRate));
        counted.map(|job| REQUESTS_FOR_A_RARE_ONE.saturating_sub(served(job))).fold(FEWEST_REQUESTS, usize::max)
    }

    /// None where a baseline has refused its requests, after which its processes may be gone.
    fn soak(
        &mut self,
        processes: &mut [&mut Process],
        usages: &[Usage],
        fewest: usize,
        vitals: &Vitals,
    ) -> Result<Vec<Soak>> {
        let Job { scenario, workload, .. } = self.cheapest().clone();
        let time = soak::USUAL_TIME.max(self.start_time / 20);
        let of_a_request = self.pass_times.get(&scenario).copied().unwrap_or_default() / workload.shapes as u32;
        let is_short = self.takes_short_requests != Some(false);
        let prompt = if is_short && of_a_request * FEWEST_REQUESTS as u32 > time { SHORT_TOKENS } else { usize::MAX };
        // The first two are for the time of a first request.
        let request = |number: usize, tokens| {
            workload.spare(2 + number, prompt).cut_to(if is_short { tokens } else { usize::MAX })
        };

        // A server may refuse its first requests after every start, which only another side can show to be new.
        if self.sides.len() == 1 {
            processes.iter_mut().for_each(|process| process.failures_aside = 0);
        }
        // These shapes are new to them. An answer of one token takes a path of its own in many an engine.
        for (number, tokens) in [1, SHORT_TOKENS].into_iter().enumerate() {
            for process in processes.iter_mut() {
                let may_refuse = is_short && (self.sides.len() == 1 || !self.sides[process.place].is_candidate);
                let answer = process.serve_aside(&request(number, tokens), workload.batch_size);
                let refusal = match &answer {
                    Ok(record) => (!record.succeeded()).then(|| record.fault().to_owned()),
                    Err(error) => Some(error.first_line().to_owned()),
                };
                if let (Some(cause), true) = (refusal, may_refuse) {
                    self.notes.push(Note::OnlyWholeRequests { target: self.name(), cause });
                    (self.takes_short_requests, self.owes_a_soak) = (Some(false), true);
                    return Ok(Vec::new());
                }
                answer?;
            }
        }
        (self.takes_short_requests, self.owes_a_soak) = (Some(is_short), false);

        let soaking = Soaking {
            request: &|number| request(2 + number, SHORT_TOKENS),
            batch_size: workload.batch_size,
            fewest,
            time,
            checks: self.jobs.iter().flat_map(|job| &job.checks).collect(),
            vitals,
            conditions: self.conditions,
        };
        let soaks = soaking.run(processes, &Vec::from_iter(usages))?;
        let with_earlier_failures = |(soak, process): (Soak, &&mut Process)| {
            let failures = process.failures_aside;
            Soak { failures, requests: soak.requests + failures.saturating_sub(soak.failures), ..soak }
        };
        Ok(soaks.into_iter().zip(&*processes).map(with_earlier_failures).collect())
    }
}
