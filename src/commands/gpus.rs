//! The GPUs that a config may measure on, and those that a baseline says it must.

use latency_gate_core::plan::{Device, Plan, Target, TargetKind};

use super::Gate;
use crate::baseline::{Found, Recipe};
use crate::error::{Error, Result};
use crate::files;
use crate::machine::{Claim, Gpu, View, is_cpu};
use crate::run::Run;

/// The user's own code may use any GPU, so until it has started it is taken to use its first.
pub fn claims(plan: &Plan) -> Vec<Claim> {
    Recipe::of(plan).targets.values().filter_map(|pinned| claim(&pinned.target)).collect()
}

pub(super) fn claim(target: &Target) -> Option<Claim> {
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
fn blessed_on_gpu<'a>(gate: &Gate, found: &'a Found) -> impl Iterator<Item = &'a String> {
    found.on_gpu.iter().filter(|scenario| gate.plan.target_of(scenario).and_then(claim).is_some())
}

/// A baseline that cannot be read is reported by whatever needs it.
fn baseline_of(gate: &Gate) -> Option<Found> {
    gate.baselines().find().ok().flatten()
}

/// Before anything is built: both sides would fall back on the CPU alike, and pass.
pub(super) fn require_as_blessed(gate: &Gate) -> Result<()> {
    if !gate.machine.gpus().is_empty() {
        return Ok(());
    }
    let Some(chosen) = baseline_of(gate) else { return Ok(()) };
    require_none_blessed(gate, &chosen)?;
    if chosen.own && gate.plan.testbed.is_some() && Gpu::fault().is_none() {
        return Ok(());
    }
    // Without its GPU a runner takes its CPU's name, and may find a baseline under that.
    let has_a_card = Gpu::fault().is_some() || !Gpu::all().is_empty();
    let cpu = gate.machine.fingerprint().remove("cpu");
    for found in gate.baselines().all() {
        let was_this_machine = !chosen.own && found.file.newest().machine.get("cpu") == cpu.as_ref();
        if has_a_card || was_this_machine {
            require_none_blessed(gate, &found)?;
        }
    }
    Ok(())
}

fn require_none_blessed(gate: &Gate, found: &Found) -> Result<()> {
    match blessed_on_gpu(gate, found).next() {
        Some(scenario) if found.file.newest().machine.contains_key("gpu") => {
            Err(Gpu::fault().unwrap_or_else(|| gone(scenario, found, "this machine shows none")))
        }
        _ => Ok(()),
    }
}

/// A machine without a GPU may have a baseline of its own, but it must not take a GPU's place by accident.
pub(super) fn require_for_bless(gate: &Gate) -> Result<()> {
    let replaced = baseline_of(gate).filter(|found| found.own);
    match replaced {
        _ if Gpu::fault().is_some() => require_as_blessed(gate),
        Some(found) if gate.machine.gpus().is_empty() => require_none_blessed(gate, &found),
        _ => Ok(()),
    }
}

/// An engine can also fall back on the CPU beside a GPU that NVML finds in order.
pub(super) fn require_used(gate: &Gate, run: &Run) -> Result<()> {
    baseline_of(gate).map_or(Ok(()), |found| require_off_the_cpu(gate, &found, run))
}

/// The same for a run that is to replace or join this testbed's baseline.
pub(super) fn require_kept(gate: &Gate, run: &Run) -> Result<()> {
    baseline_of(gate).filter(|found| found.own).map_or(Ok(()), |found| require_off_the_cpu(gate, &found, run))
}

fn require_off_the_cpu(gate: &Gate, found: &Found, run: &Run) -> Result<()> {
    let devices = run.devices();
    let is_on_cpu = |scenario: &&String| devices.get(*scenario).is_some_and(|device| is_cpu(device));
    match blessed_on_gpu(gate, found).find(is_on_cpu) {
        Some(scenario) => Err(gone(scenario, found, "it now runs on the CPU")),
        None => Ok(()),
    }
}

fn gone(scenario: &str, found: &Found, now: &str) -> Error {
    let file = files::shown(&found.path);
    let on_purpose = match (found.own, Gpu::all()) {
        (true, _) => "remove that file and `bless`",
        (false, []) => "`bless` here",
        (false, _) => "`bless` and `check` under a `--testbed` of its own",
    };
    Error::measure(format!("`{scenario}` was blessed on a GPU, in {file}, and {now}"))
        .next(format!("check `nvidia-smi` and CUDA_VISIBLE_DEVICES; to gate on a CPU on purpose, {on_purpose}"))
}
