//! How loaded workers alternate. Whoever does not have the turn is stopped.

use std::ops::Range;

use latency_gate_harness::protocol::Timings;

use super::Job;
use crate::error::Result;
use crate::files;
use crate::record::{self, Record};
use crate::target::worker::Worker;

/// One side's worker in one round.
pub struct Runner {
    pub worker: Worker,
    pub side: usize,
    pub round: usize,
    pub loaded_first: Option<bool>,
}

impl Runner {
    fn record(&self, job: &Job, request: usize, paced: bool, timings: Timings) -> Record {
        let output: Vec<u8> = timings.tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
        Record {
            scenario: job.scenario.to_owned(),
            round: self.round,
            request,
            status: record::OK.into(),
            error: None,
            input_tokens: Some(timings.input_tokens),
            output_tokens: Some(timings.gaps_ms.len() + 1),
            ttft_ms: Some(timings.ttft_ms),
            gaps_ms: timings.gaps_ms,
            loaded_first: self.loaded_first,
            paced,
            output_hash: (!output.is_empty()).then(|| files::hash_bytes(output)),
            phases: timings.phases,
        }
    }
}

/// Each request on every runner, straight through.
pub fn by_request(runners: &mut [Runner], job: &Job, records: &mut [Vec<Record>; 2]) -> Result<()> {
    alternate(runners, job, 0..job.workload.prompts.len(), false, records)
}

/// Each request token by token, then some straight through for the absolute figures and the cross-check.
pub fn by_token(runners: &mut [Runner], job: &Job, records: &mut [Vec<Record>; 2]) -> Result<()> {
    let paced = job.workload.prompts.len();
    let straight = if job.all_straight { paced } else { job.workload.shapes };
    alternate(runners, job, 0..paced, true, records)?;
    alternate(runners, job, paced..paced + straight, false, records)
}

fn alternate(
    runners: &mut [Runner],
    job: &Job,
    requests: Range<usize>,
    paced: bool,
    records: &mut [Vec<Record>; 2],
) -> Result<()> {
    let shared = runners.len() > 1;
    for request in requests {
        let run = job.workload.run(request, paced);
        let mut unfinished: Vec<&mut Runner> = runners.iter_mut().collect();
        // The lead changes with each pass over the shapes, so that no shape is always led by one side.
        if !(request / job.workload.shapes).is_multiple_of(2) {
            unfinished.reverse();
        }
        let mut begun = false;
        while !unfinished.is_empty() {
            for runner in std::mem::take(&mut unfinished) {
                let answer = if begun { runner.worker.step(&run)? } else { runner.worker.begin(&run)? };
                if shared {
                    runner.worker.pause();
                }
                match answer {
                    Some(timings) => records[runner.side].push(runner.record(job, request, paced, timings)),
                    None => unfinished.push(runner),
                }
            }
            begun = true;
        }
    }
    Ok(())
}
