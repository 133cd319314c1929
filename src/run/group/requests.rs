//! One scenario's requests in one round, and their records.

use latency_gate_core::metric::Metric;
use latency_gate_core::plan::Turns;
use latency_gate_core::record::{Record, Records, SharedCores};
use latency_gate_harness::protocol::Prompt;

use super::{Round, WorkerGroup};
use crate::error::Result;
use crate::run::turns::{self, Process};
use crate::run::{Job, load};
use crate::target::Form;
use crate::workload::Request;

/// By request, each answer with its side.
type Answers = Vec<Vec<(usize, Record)>>;

impl WorkerGroup<'_> {
    /// An application's calls may overlap, and a batcher's delay is met even by requests that come one at a time.
    pub(super) fn is_under_load(&self, job: &Job) -> bool {
        job.workload.load.is_some() || job.is_an_application || self.sides.iter().any(|side| side.batching.is_some())
    }

    /// One request of each shape, or all of those that make a schedule or are each sent only once.
    pub(super) fn pass_size(&self, job: &Job) -> usize {
        let is_one_pass = self.is_under_load(job) || job.workload.is_dealt();
        if is_one_pass { job.workload.requests.len() } else { job.workload.shapes }
    }

    /// `warm` is a pass that has already run straight through.
    pub(super) fn send(
        &self,
        processes: &mut [Process],
        job: &Job,
        round: &Round,
        mut warm: Option<Answers>,
        records: &mut [Records],
    ) -> Result<()> {
        let (work, size, is_under_load) = (&round.plan[&job.scenario], self.pass_size(job), self.is_under_load(job));
        let turns = match self.turns {
            // Requests under load overlap, so there is no moment between tokens.
            Some(Turns::Token) if is_under_load => Turns::Request,
            Some(turns) if turns.are_paced() && processes.len() > 1 => turns,
            _ => Turns::Request,
        };
        let straight_passes = if turns.are_paced() { work.straight_passes } else { 0 };
        // A queue that arrivals or a batcher fill can magnify any difference between two processes.
        let has_a_fixed_concurrency = job.workload.load.as_ref().is_some_and(|load| load.arrivals.is_none())
            && self.sides.iter().all(|side| side.batching.is_none());
        let cores = match self.shared_cores() {
            cores if !is_under_load => cores,
            _ if !has_a_fixed_concurrency => None,
            Some(SharedCores::Same) => Some(SharedCores::Free),
            cores => cores,
        };
        let is_serial = |process: &&Process| !job.routes.is_empty() && self.is_serial(process);
        let serial = Vec::from_iter(processes.iter().filter(is_serial).map(|process| process.place));
        for pass in 0..work.passes + straight_passes {
            let turns = if pass < work.passes { turns } else { Turns::Request };
            let answers = match warm.take_if(|warm| pass == work.passes && warm.len() == size && !is_under_load) {
                Some(answers) => answers,
                None => self.send_pass(processes, job, turns, pass * size, round.number)?,
            };
            for (request, answers) in (pass * size..).zip(answers) {
                for (side, record) in answers {
                    let place = self.sides.iter().position(|own| own.side == side).unwrap_or(0);
                    let record = Record {
                        block: Some(request / job.workload.requests.len()),
                        paced: turns.are_paced(),
                        cores,
                        output: record.output.filter(|_| job.checks(Metric::OutputMismatch)),
                        serial_target: serial.contains(&place).then(|| self.sides[place].name.into()),
                        ..record
                    };
                    records[side].requests.push(self.stamped(record, &job.scenario, round, request, place));
                }
            }
        }
        Ok(())
    }

    /// With its place in the run.
    pub(super) fn stamped(&self, record: Record, name: &str, round: &Round, request: usize, place: usize) -> Record {
        let side = &self.sides[place];
        Record {
            scenario: name.into(),
            round: round.number,
            request,
            process: (side.target.form() != Form::RemoteService).then_some(round.number),
            // The first side against all others, and each of those against any side before it.
            loaded_first: (self.sides.len() > 1).then_some(round.number.is_multiple_of(2) == (place == 0)),
            partial: round.is_confirming,
            model_hash: Some(side.model_hash.clone()),
            ..record
        }
    }

    /// Asks again what an earlier round's processes were asked, untimed. The answers go with this round's records.
    pub(super) fn repeat_answers(
        &self,
        processes: &mut [Process],
        job: &Job,
        round: &Round,
        records: &mut [Records],
    ) -> Result<()> {
        // A server's prompts are new in every run, so its answers are of no use to a later one.
        let can_be_stored = self.conditions.needs_probe && self.sides[0].target.form() == Form::Worker;
        let is_of_use = round.plan[&job.scenario].repeats_answers && (self.sides.len() > 1 || can_be_stored);
        let Some(&(earlier, sent)) =
            self.answered_in.get(&job.scenario).filter(|_| is_of_use && self.are_requests_free())
        else {
            return Ok(());
        };
        let whole = self.jobs.iter().find(|whole| whole.scenario == job.scenario).unwrap_or(job);
        let (earlier, count) = (whole.workload.for_round(earlier), sent.min(whole.workload.requests.len()));
        // All sides, or one would have served more.
        for process in processes {
            let own = records[process.side].requests.iter_mut().filter(|record| record.scenario == job.scenario);
            for (number, record) in own.take(count).enumerate() {
                record.repeated_output = process.serve_aside(&earlier.request(number), earlier.batch_size)?.output;
            }
        }
        Ok(())
    }

    /// Answers can be compared only where the requests are the same. So a side whose application is not the first
    /// side's also gets a pass with that one's, when nothing more is measured. Those answers replace its own.
    pub(super) fn answer_like_the_first(
        &self,
        processes: &mut [Process],
        job: &Job,
        records: &mut [Records],
    ) -> Result<()> {
        if !job.checks(Metric::OutputMismatch) || !self.are_requests_free() {
            return Ok(());
        }
        let (workload, first) = (&job.workload, self.sides[0].side);
        for process in processes {
            let side = process.side;
            let is_alike = |request: &Request| request.application_of(side) == request.application_of(first);
            if workload.pass().iter().all(is_alike) {
                continue;
            }
            let own = records[side].requests.iter_mut().filter(|record| record.scenario == job.scenario);
            for (number, record) in own.take(workload.shapes).enumerate().filter(|(_, record)| !record.uncached) {
                let request = workload.request(number).of_side(first);
                // It may no longer take what its own application has stopped sending.
                let answer = process.alone(|running| running.warm(&request, workload.batch_size))?;
                record.output = answer.output.or(record.output.take());
            }
        }
        Ok(())
    }

    /// A text that was made new may have a token more or less, and is still judged with the text as it was first sent.
    pub(super) fn keep_requests(&mut self, records: &mut [Records]) {
        for Job { scenario, workload, .. } in self.jobs.iter().filter(|job| !job.workload.is_dealt()) {
            let is_text = matches!(workload.requests[0].prompt, Prompt::Text(_));
            for (side, records) in records.iter_mut().enumerate() {
                for record in records.requests.iter_mut().filter(|record| record.scenario == *scenario) {
                    if record.output.is_some() {
                        self.answered_in.insert(scenario.clone(), (record.round, record.request + 1));
                    }
                    let Some(length) = record.length().filter(|_| is_text) else { continue };
                    let key = (side, scenario.clone(), record.request % workload.shapes);
                    let first = *self.lengths.entry(key).or_insert(length);
                    record.planned_tokens = record.planned_tokens.or((first != length).then_some(first));
                }
            }
        }
    }

    /// `first` is the number of its first request.
    fn send_pass(
        &self,
        processes: &mut [Process],
        job: &Job,
        turns: Turns,
        first: usize,
        round: usize,
    ) -> Result<Answers> {
        let (workload, host) = (&job.workload, self.conditions.host);
        let sides = |order: &[&mut Process]| Vec::from_iter(order.iter().map(|process| process.side));
        if self.is_under_load(job) {
            let mut order = turns::in_order(processes, false);
            // Straight requests must be the same work as those that they cross-check.
            let has_a_lead = self.turns == Some(Turns::Time);
            let by_side =
                turns::each(&mut order, turns, host, |running| load::run(running, workload, first, has_a_lead))?;
            let sides = sides(&order);
            let of_request =
                |request: usize| sides.iter().zip(&by_side).map(|(&side, all)| (side, all[request].clone())).collect();
            return Ok((0..workload.requests.len()).map(of_request).collect());
        }
        let mut answers = Answers::new();
        for number in first..first + self.pass_size(job) {
            // The processes are in the order of their starts, which a round of one pass must not always follow.
            let mut order = turns::in_order(processes, workload.last_side_leads(number) != (round % 4 >= 2));
            let records = turns::ask(&mut order, turns, host, (&workload.request(number), workload.batch_size))?;
            answers.push(sides(&order).into_iter().zip(records).collect());
        }
        Ok(answers)
    }
}
