//! One side alone and untimed, to see whether it runs at all, and what it touches.

use std::collections::BTreeMap;

use super::{Conditions, Job, Side, job};
use crate::error::{Error, Result};
use crate::target::Start;

/// Starts each target that the jobs need, and sends it one request of each shape.
///
/// The error is the first, with the subjects of all.
pub fn rehearse(side: &Side, jobs: &[Job], conditions: Conditions) -> Result<()> {
    let mut by_target = BTreeMap::<&str, Vec<&Job>>::new();
    for job in jobs {
        let Some(name) = side.target_name(&job.scenario) else { continue };
        by_target.entry(name).or_default().push(job);
    }
    let mut errors = Vec::new();
    for (name, jobs) in by_target {
        match failed_requests(side, name, &jobs, conditions) {
            Ok(failed) => errors.extend(failed),
            Err(error) => errors.push(job::in_serving(jobs, error)),
        }
    }
    let subjects = errors.iter().flat_map(|error| error.subjects.clone()).collect();
    errors.into_iter().next().map_or(Ok(()), |first| Err(Error { subjects, ..first }))
}

fn failed_requests(side: &Side, target: &str, jobs: &[&Job], conditions: Conditions) -> Result<Vec<Error>> {
    let label = format!("the baseline's target `{target}`");
    let (cores, timeout) = (conditions.cores(), conditions.settings.timeout);
    let start = Start { label: &label, batching: None, cores: cores.as_ref(), timeout };
    let mut running = side.targets[target].start(&start)?.finish()?;
    let mut failed = Vec::new();
    for job in jobs {
        for shape in 0..job.workload.shapes {
            let record = running.warm(&job.workload.request(shape), job.workload.batch_size)?;
            if !record.succeeded() {
                let error = Error::measure(format!("{label} failed a request: {}", record.fault()));
                failed.push(Error { subjects: job.subjects().collect(), ..error });
                break;
            }
        }
    }
    Ok(failed)
}
