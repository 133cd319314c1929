//! How started targets alternate. Whoever does not have the turn is stopped.

use std::ops::Range;

use latency_gate_core::record::Record;

use super::{Job, load};
use crate::error::Result;
use crate::target::{Running, worker};

/// One side's target in one round.
pub struct Runner {
    pub running: Running,
    pub side: usize,
    pub round: usize,
    pub loaded_first: Option<bool>,
}

impl Runner {
    fn keep(&self, job: &Job, request: usize, record: Record, records: &mut [Vec<Record>; 2]) {
        let scenario = job.scenario.to_owned();
        records[self.side].push(Record {
            scenario,
            round: self.round,
            request,
            loaded_first: self.loaded_first,
            ..record
        });
    }
}

/// Runs one round of a job on every runner.
pub fn take(runners: &mut [Runner], job: &Job, by_token: bool, records: &mut [Vec<Record>; 2]) -> Result<()> {
    let count = job.workload.requests.len();
    if job.is_under_load() {
        return by_load(runners, job, records);
    } else if !by_token {
        return alternate(runners, job, 0..count, false, records);
    }
    // Some requests also run straight through, for the absolute figures and the cross-check.
    let straight = if job.all_straight { count } else { job.workload.shapes };
    alternate(runners, job, 0..count, true, records)?;
    alternate(runners, job, count..count + straight, false, records)
}

/// Requests under load overlap, so a turn is the round's whole schedule.
fn by_load(runners: &mut [Runner], job: &Job, records: &mut [Vec<Record>; 2]) -> Result<()> {
    let shared = runners.len() > 1;
    for runner in runners {
        for (request, record) in load::run(&mut runner.running, &job.workload)?.into_iter().enumerate() {
            runner.keep(job, request, record, records);
        }
        if shared {
            runner.running.pause();
        }
    }
    Ok(())
}

fn alternate(
    runners: &mut [Runner],
    job: &Job,
    requests: Range<usize>,
    paced: bool,
    records: &mut [Vec<Record>; 2],
) -> Result<()> {
    let shared = runners.len() > 1;
    for index in requests {
        let request = job.workload.request(index);
        let run = request.run(job.workload.batch_size, paced);
        let mut unfinished: Vec<&mut Runner> = runners.iter_mut().collect();
        if job.workload.second_side_leads(index) {
            unfinished.reverse();
        }
        let mut begun = false;
        while !unfinished.is_empty() {
            for runner in std::mem::take(&mut unfinished) {
                let answer = match runner.running.worker().filter(|_| paced) {
                    Some(worker) => if begun { worker.step(&run)? } else { worker.begin(&run)? }.map(worker::record),
                    None => Some(runner.running.ask(request, run.batch_size)?),
                };
                if shared {
                    runner.running.pause();
                }
                match answer {
                    Some(record) => runner.keep(job, index, Record { paced, ..record }, records),
                    None => unfinished.push(runner),
                }
            }
            begun = true;
        }
    }
    Ok(())
}
