//! One side alone and untimed, to see whether it runs at all, and what it touches.

use std::collections::BTreeMap;

use super::client::Client;
use super::{Conditions, Job, Side, job};
use crate::error::{Error, Result};
use crate::process::{FileTrace, Opened};
use crate::target::{Launch, Target};

/// Of an answer. No engine opens its code later than that.
const TOKENS_TRACED: usize = 64;

/// Starts each target that the jobs need, and sends it one request of each shape.
///
/// The error is the first, with the subjects of all.
pub fn rehearse(side: &Side, jobs: &[Job], conditions: Conditions) -> Result<()> {
    let mut errors = Vec::new();
    for (name, jobs) in by_target(side, jobs) {
        match failed_requests(side, side.targets[name].as_ref(), name, &jobs, usize::MAX, conditions) {
            Ok(failed) => errors.extend(failed),
            Err(error) => errors.push(job::in_serving(jobs, error)),
        }
    }
    let subjects = errors.iter().flat_map(|error| error.subjects.clone()).collect();
    errors.into_iter().next().map_or(Ok(()), |first| Err(Error { subjects, ..first }))
}

/// The same under a trace. Also gives whether that has seen all that a start opens.
pub fn files_opened_by(side: &Side, jobs: &[Job], conditions: Conditions) -> Result<(Opened, bool)> {
    let (trace, mut has_run) = (FileTrace::default(), true);
    for (name, jobs) in by_target(side, jobs) {
        let launch = side.targets[name].launch().filter(|_| side.recipe.targets[name].target.runs_sources());
        let Some(launch) = launch.map(|launch| launch.apart(&BTreeMap::new())).transpose()? else { continue };
        has_run &= failed_requests(
            side,
            &Launch { trace: Some(trace.clone()), ..launch },
            name,
            &jobs,
            TOKENS_TRACED,
            conditions,
        )
        .is_ok();
    }
    let opened = trace.take();
    let is_whole = has_run && opened.is_whole();
    Ok((opened, is_whole))
}

fn by_target<'a>(side: &'a Side, jobs: &'a [Job]) -> BTreeMap<&'a str, Vec<&'a Job>> {
    let mut by_target = BTreeMap::<&str, Vec<&Job>>::new();
    for job in jobs {
        let Some(name) = side.target_name(&job.scenario) else { continue };
        by_target.entry(name).or_default().push(job);
    }
    by_target
}

/// No answer is longer than `tokens`.
fn failed_requests(
    side: &Side,
    target: &dyn Target,
    name: &str,
    jobs: &[&Job],
    tokens: usize,
    conditions: Conditions,
) -> Result<Vec<Error>> {
    let label = format!("the baseline's target `{name}`");
    let mut running = Client::before(conditions.start(target, &label, None)?.finish()?, 0);
    let mut failed = Vec::new();
    for job in jobs {
        for shape in 0..job.workload.shapes {
            let record = match job.is_an_application {
                true => {
                    side.run_application(&job.scenario, target, running.as_mut(), 0, conditions.settings.timeout)?
                }
                false => running.warm(&job.workload.aside(shape).cut_to(tokens), job.workload.batch_size)?,
            };
            if !record.succeeded() {
                let error = Error::measure(format!("{label} failed a request: {}", record.fault()));
                failed.push(Error { subjects: job.subjects().collect(), ..error });
                break;
            }
        }
    }
    Ok(failed)
}
