//! How started targets alternate. Whoever does not have the turn is stopped.

use latency_gate_core::metric::Metric;
use latency_gate_core::record::{Record, SharedCores};

use super::job::Portion;
use super::{Job, load};
use crate::error::Result;
use crate::machine::{EarlierPeaks, Tree};
use crate::target::Running;
use crate::workload::Request;

/// One side's target in one round.
pub struct Process {
    pub running: Box<dyn Running>,
    pub tree: Tree,
    /// Of its load and warm-up.
    pub earlier_peaks: EarlierPeaks,
    /// Its place in its group.
    pub member: usize,
    pub side: usize,
    pub round: usize,
    /// `None` for a service that the gate does not start.
    pub number: Option<usize>,
    pub loaded_first: Option<bool>,
    /// `None` where it runs alone.
    pub cores: Option<SharedCores>,
}

/// How long a turn is.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Token,
    Request,
    /// Requests under load overlap, so a turn is a whole block.
    Load,
}

/// A request's place in its round.
#[derive(Clone, Copy)]
struct Place {
    block: usize,
    request: usize,
}

impl Process {
    /// A request that is not measured.
    pub fn serve_aside(&mut self, request: &Request, batch_size: usize) -> Result<Record> {
        let record = self.running.warm(request, batch_size)?;
        if self.cores.is_some() {
            self.running.pause();
        }
        Ok(record)
    }

    fn keep(&self, job: &Job, place: Place, record: Record, records: &mut [Vec<Record>]) {
        records[self.side].push(Record {
            scenario: job.scenario.clone(),
            round: self.round,
            request: place.request,
            process: self.number,
            block: Some(place.block),
            loaded_first: self.loaded_first,
            partial: job.portion.shapes.is_some(),
            ..record
        });
    }
}

/// Runs one round of a job on every process, and adds to each side's `records`.
pub fn take(processes: &mut [Process], job: &Job, pace: Pace, records: &mut [Vec<Record>]) -> Result<()> {
    let count = job.workload.requests.len();
    // Beside token turns, some requests run straight through, for the absolute figures and the cross-check.
    let (paced, straight) = match pace {
        Pace::Token if job.all_straight => (count, count),
        Pace::Token => (count, job.workload.shapes),
        Pace::Request | Pace::Load => (0, count),
    };
    for block in 0..job.workload.blocks {
        let place = |index: usize| Place { block, request: block * (paced + straight) + index };
        if pace == Pace::Load {
            by_load(processes, job, place, records)?;
            continue;
        }
        let end = match job.portion {
            Portion { is_one_pass: true, .. } => job.workload.shapes,
            Portion { is_paced_only: true, .. } if paced > 0 => paced,
            _ => paced + straight,
        };
        for index in (0..end).filter(|&index| job.has_shape_of(index)) {
            alternate(processes, job, place(index), index < paced, records)?;
        }
    }
    Ok(())
}

/// Adds each time to the record of the round's first request of that shape.
pub fn time_first_tokens(processes: &mut [Process], job: &Job, records: &mut [Vec<Record>]) -> Result<()> {
    let (is_shared, shapes) = (processes.len() > 1, job.workload.shapes);
    for index in (0..job.portion.first_token_passes * shapes).filter(|&index| job.has_shape_of(index)) {
        let request = job.workload.request(index).cut_to(1);
        for process in in_turn(processes, job, index) {
            let ttft_ms = process.running.ask(&request, job.workload.batch_size)?.value(Metric::Ttft);
            if is_shared {
                process.running.pause();
            }
            let is_first = |record: &&mut Record| record.scenario == job.scenario && record.request == index % shapes;
            if let Some(first) = records[process.side].iter_mut().find(is_first) {
                first.first_tokens_ms.extend(ttft_ms);
            }
        }
    }
    Ok(())
}

fn in_turn<'a>(processes: &'a mut [Process], job: &Job, request: usize) -> Vec<&'a mut Process> {
    let mut order: Vec<&mut Process> = processes.iter_mut().collect();
    if job.workload.last_side_leads(request) {
        order.reverse();
    }
    order
}

fn by_load(
    processes: &mut [Process],
    job: &Job,
    place: impl Fn(usize) -> Place,
    records: &mut [Vec<Record>],
) -> Result<()> {
    let is_shared = processes.len() > 1;
    for process in processes {
        for (index, record) in load::run(process.running.as_mut(), &job.workload)?.into_iter().enumerate() {
            process.keep(job, place(index), record, records);
        }
        if is_shared {
            process.running.pause();
        }
    }
    Ok(())
}

/// One request on every process.
fn alternate(
    processes: &mut [Process],
    job: &Job,
    place: Place,
    paced: bool,
    records: &mut [Vec<Record>],
) -> Result<()> {
    let is_shared = processes.len() > 1;
    let (request, batch_size) = (job.workload.request(place.request), job.workload.batch_size);
    let mut unfinished = in_turn(processes, job, place.request);
    while !unfinished.is_empty() {
        for process in std::mem::take(&mut unfinished) {
            let answer = if paced {
                process.running.take_turn(request, batch_size)?
            } else {
                Some(process.running.ask(request, batch_size)?)
            };
            if is_shared {
                process.running.pause();
            }
            match answer {
                Some(record) => process.keep(job, place, Record { paced, cores: process.cores, ..record }, records),
                None => unfinished.push(process),
            }
        }
    }
    Ok(())
}
