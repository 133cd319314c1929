//! One scenario's requests in one round, and their records.

use latency_gate_core::plan::Turns;
use latency_gate_core::record::{Record, Records};
use latency_gate_harness::protocol::Prompt;

use super::{Round, WorkerGroup};
use crate::error::Result;
use crate::run::turns::{self, Process};
use crate::run::{Job, load};
use crate::target::Form;

/// By request, each answer with its side.
type Answers = Vec<Vec<(usize, Record)>>;

impl WorkerGroup<'_> {
    /// A batcher's delay is met even by requests that come one at a time.
    pub(super) fn is_under_load(&self, job: &Job) -> bool {
        job.workload.load.is_some() || self.sides.iter().any(|side| side.batching.is_some())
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
        let cores = self.shared_cores().filter(|_| !is_under_load);
        let firsts: Vec<usize> = records.iter().map(|side| side.requests.len()).collect();
        for pass in 0..work.passes + straight_passes {
            let turns = if pass < work.passes { turns } else { Turns::Request };
            let answers = match warm.take_if(|warm| pass == work.passes && warm.len() == size && !is_under_load) {
                Some(answers) => answers,
                None => self.send_pass(processes, job, turns, pass * size, round.number)?,
            };
            for (request, answers) in (pass * size..).zip(answers) {
                for (side, record) in answers {
                    let place = self.sides.iter().position(|own| own.side == side).unwrap_or(0);
                    records[side].requests.push(Record {
                        scenario: job.scenario.clone(),
                        round: round.number,
                        request,
                        process: (self.sides[place].target.form() != Form::RemoteService).then_some(round.number),
                        block: Some(request / job.workload.requests.len()),
                        // The first side against all others, and each of those against any side before it.
                        loaded_first: (self.sides.len() > 1).then_some(round.number.is_multiple_of(2) == (place == 0)),
                        partial: round.is_confirming,
                        paced: turns.are_paced(),
                        cores,
                        ..record
                    });
                }
            }
        }
        if matches!(job.workload.requests[0].prompt, Prompt::Text(_)) && !job.workload.is_dealt() {
            for (side, first) in records.iter_mut().zip(firsts) {
                keep_lengths(&mut side.requests[first..], job.workload.shapes);
            }
        }
        Ok(())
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
            let by_side = turns::each(&mut order, turns, host, |running| load::run(running, workload, first, turns))?;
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

/// A text that was varied may have a token more or less, and is still judged with the text as it was written.
fn keep_lengths(records: &mut [Record], shapes: usize) {
    for place in shapes..records.len() {
        let length = records[place % shapes].length();
        if length.is_some() && records[place].length() != length {
            records[place].planned_tokens = length;
        }
    }
}
