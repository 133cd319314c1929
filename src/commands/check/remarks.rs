//! What limits the worth of a comparison.

use latency_gate_core::describe::Details;
use latency_gate_core::note::Note;
use latency_gate_core::plan::TargetKind;

use super::reference::Reference;
use crate::commands::Gate;
use crate::error::Result;
use crate::run::{self, Run, Side};

/// A smaller change of the probe is its own noise, and not worth a word.
const NOTABLE_MACHINE_CHANGE: f64 = 0.03;

pub fn on_machine(gate: &Gate, reference: &Reference) -> Option<Note> {
    let differences = reference.stored(gate)?.differences();
    (!differences.is_empty()).then_some(Note::EnvironmentChanged(differences))
}

/// Stored numbers of another device are worth nothing.
pub fn on_stored_numbers(gate: &Gate, reference: &Reference, run: &Run) -> Result<Option<Note>> {
    let (Some(stored), Some(found)) = (reference.stored(gate), &reference.found) else { return Ok(None) };
    for (scenario, now) in run.devices() {
        let Some(then) = found.file.newest().devices.get(&scenario) else { continue };
        if *then != now {
            return Err(run::devices_differ(&scenario, then, &now));
        }
    }
    if stored.gpu_changed() {
        return Ok(Some(Note::DriverChanged));
    }
    let probe_change = stored.machine_change(run);
    Ok((probe_change.abs() >= NOTABLE_MACHINE_CHANGE).then_some(Note::MachineChanged { probe_change }))
}

pub fn on_toolchains(details: &Details) -> impl Iterator<Item = Note> {
    details.targets.iter().filter_map(|(name, target)| {
        let before = target.sides.baseline.as_ref()?.toolchain.clone()?;
        let after = target.sides.candidate.as_ref()?.toolchain.clone()?;
        (before != after).then(|| Note::ToolchainsDiffer { target: name.clone(), toolchains: [before, after] })
    })
}

/// `side` is the reference's, if that is replayed.
pub fn on_code_in_use(reference: Option<&Reference>, side: Option<&Side>, candidate: &Side) -> Option<Note> {
    let baseline = side.map(|side| &side.recipe).or(reference.map(|reference| &reference.recipe))?;
    // A change of model or settings is what such a gate is for.
    let targets = baseline.targets_shared_with(&candidate.recipe)?;
    targets.iter().all(|pinned| matches!(pinned.target.kind, TargetKind::Candle(_))).then_some(Note::NoRepositoryCode)
}
