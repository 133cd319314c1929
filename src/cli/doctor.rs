use super::Global;
use crate::config::{self, Purpose};
use crate::error::Result;
use crate::gate;
use crate::machine::{Claim, Gpu, Host, Machine};
use crate::report::model::Diagnosis;
use crate::report::{figures, words};

pub fn run(global: &Global) -> Result<()> {
    let path = global.config();
    let plan = path.exists().then(|| config::load(&path, Purpose::Measure)).transpose()?;
    let claims = plan.as_ref().map_or(vec![Claim::first_of_the_gate()], gate::gpus::claims);
    let machine = Machine::inspect(&claims);
    if let (Some(fault), false, true) = (Gpu::fault(), claims.is_empty(), machine.gpus().is_empty()) {
        return Err(fault);
    }
    let diagnosis = Diagnosis {
        testbed: global.testbed.clone().or(plan.and_then(|plan| plan.testbed)).unwrap_or_else(|| machine.testbed()),
        machine: machine.fingerprint(),
        health: machine.state(),
        concerns: machine.concerns().iter().map(words::concern).collect(),
    };
    global.show(&diagnosis, &figures::of_diagnosis(&diagnosis))
}
