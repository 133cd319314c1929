//! One side alone and untimed, to see whether it runs at all, and what it touches.

use std::collections::BTreeMap;

use super::{Conditions, Job, Side};
use crate::error::{Error, Result};
use crate::target::Start;

/// Starts each target that the jobs need, and sends it one request of each shape.
pub fn rehearse(side: &Side, jobs: &[Job], conditions: Conditions) -> Result<()> {
    let mut by_target = BTreeMap::<&str, Vec<&Job>>::new();
    for job in jobs {
        let Some(name) = side.target_name(&job.scenario) else { continue };
        by_target.entry(name).or_default().push(job);
    }
    for (name, jobs) in by_target {
        let label = format!("the baseline's target `{name}`");
        let (cores, timeout) = (conditions.cores(), conditions.settings.timeout);
        let start = Start { label: &label, batching: None, cores: cores.as_ref(), timeout };
        let mut running = side.targets[name].start(&start)?.finish()?;
        for Job { workload, .. } in jobs {
            for shape in 0..workload.shapes {
                let record = running.warm(&workload.request(shape), workload.batch_size)?;
                if !record.succeeded() {
                    return Err(Error::measure(format!("{label} failed a request: {}", record.fault())));
                }
            }
        }
    }
    Ok(())
}
