//! The GPUs that a config may measure on, and those that a baseline says it must.

use latency_gate_core::plan::{Device, Plan, Target, TargetKind};

use super::Gate;
use crate::baseline::{self, Found, Recipe};
use crate::error::{Error, Result};
use crate::files;
use crate::machine::{Claim, Gpu, View, is_cpu};
use crate::run::Run;

/// The user's own code may use any GPU, so until it has started it is taken to use its first.
pub fn claims(plan: &Plan) -> Vec<Claim> {
    Recipe::of(plan).targets.values().filter_map(|pinned| claim(&pinned.target)).collect()
}

fn claim(target: &Target) -> Option<Claim> {
    let ordinal = match &target.kind {
        TargetKind::Candle(candle) => match candle.device {
            Device::Cpu => return None,
            Device::Cuda(ordinal) => ordinal,
            Device::Auto => 0,
        },
        _ if target.is_remote() => return None,
        _ => 0,
    };
    Some(Claim { view: View::of(|name| target.env.get(name).cloned()), ordinal })
}

/// The scenarios that were blessed on a GPU, and whose target may still use one.
fn blessed_on_gpu<'a>(gate: &'a Gate, found: &'a Found) -> impl Iterator<Item = &'a str> {
    let blessed = found.file.newest();
    let was_on_gpu = |device: &str| match Claim::of_device(device, View::default()) {
        Some(_) => true,
        // A server does not say what it runs on.
        None => !is_cpu(device) && blessed.machine.contains_key("gpu"),
    };
    let may_use_one = |scenario: &str| {
        let requests = gate.plan.scenario(scenario).and_then(|scenario| scenario.requests.as_ref());
        requests.and_then(|requests| claim(gate.plan.targets.get(&requests.target)?)).is_some()
    };
    let devices = blessed.devices.iter().map(|(scenario, device)| (scenario.as_str(), device));
    devices.filter(move |(scenario, device)| was_on_gpu(device) && may_use_one(scenario)).map(|(scenario, _)| scenario)
}

/// A baseline that cannot be read is reported by whatever needs it.
fn baseline_of(gate: &Gate) -> Option<Found> {
    baseline::find(&gate.plan, &gate.testbed).ok().flatten()
}

/// Before anything is built: both sides would fall back on the CPU alike, and pass.
pub(super) fn require_as_blessed(gate: &Gate) -> Result<()> {
    let Some(found) = baseline_of(gate).filter(|found| found.file.newest().machine.contains_key("gpu")) else {
        return Ok(());
    };
    match blessed_on_gpu(gate, &found).next() {
        Some(scenario) if gate.machine.gpus().is_empty() => {
            Err(Gpu::fault().unwrap_or_else(|| gone(scenario, &found, "this machine shows none")))
        }
        _ => Ok(()),
    }
}

/// A machine without a GPU may have a baseline of its own, but it must not take a GPU's place by accident.
pub(super) fn require_for_bless(gate: &Gate) -> Result<()> {
    let replaces_one = baseline_of(gate).is_some_and(|found| found.own);
    if replaces_one || Gpu::fault().is_some() { require_as_blessed(gate) } else { Ok(()) }
}

/// An engine can also fall back on the CPU beside a GPU that NVML finds in order.
pub(super) fn require_used(gate: &Gate, run: &Run) -> Result<()> {
    let Some(found) = baseline_of(gate) else { return Ok(()) };
    let devices = run.devices();
    let is_on_cpu = |scenario: &&str| devices.get(*scenario).is_some_and(|device| is_cpu(device));
    match blessed_on_gpu(gate, &found).find(is_on_cpu) {
        Some(scenario) => Err(gone(scenario, &found, "it now runs on the CPU")),
        None => Ok(()),
    }
}

fn gone(scenario: &str, found: &Found, now: &str) -> Error {
    let file = files::shown(&found.path);
    let on_purpose = if found.own { "remove that file and `bless`" } else { "`bless` here" };
    Error::measure(format!("`{scenario}` was blessed on a GPU, in {file}, and {now}"))
        .next(format!("check `nvidia-smi` and CUDA_VISIBLE_DEVICES; to gate on a CPU on purpose, {on_purpose}"))
}
