use super::Global;
use crate::ci::Event;
use crate::commands;
use crate::config::{self, Purpose};
use crate::error::Result;
use crate::machine::{Claim, Gpu, Host, Machine};
use crate::report::model::Diagnosis;
use crate::report::{figures, words};

pub fn run(global: &Global) -> Result<()> {
    let path = global.config();
    let plan = path.exists().then(|| config::load(&path, Purpose::Measure)).transpose()?;
    let claims = plan.as_ref().map_or(vec![Claim::first_of_the_gate()], commands::gpus::claims);
    let machine = Machine::inspect(&claims);
    if let (Some(fault), false, true) = (Gpu::fault(), claims.is_empty(), machine.gpus().is_empty()) {
        return Err(fault);
    }
    // Looking at CUPTI runs it, and a privileged workflow may have checked out a stranger's.
    let may_load_its_files =
        Event::from_environment().is_ok_and(|event| event.is_none_or(|event| event.require_unprivileged().is_ok()));
    let diagnosis = Diagnosis {
        sampling: commands::abilities::sampling(),
        gpu_tracing: commands::abilities::gpu_tracing(plan.as_ref(), &machine, may_load_its_files),
        testbed: global.testbed.clone().or(plan.and_then(|plan| plan.testbed)).unwrap_or_else(|| machine.testbed()),
        machine: machine.fingerprint(),
        health: machine.state(),
        concerns: machine.concerns().iter().map(words::concern).collect(),
    };
    global.show(&diagnosis, &figures::of_diagnosis(&diagnosis))
}
