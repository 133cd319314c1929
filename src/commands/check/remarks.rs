//! What limits the worth of a comparison.

use latency_gate_core::describe::Details;
use latency_gate_core::judge::drift::Circumstances;
use latency_gate_core::note::{Concern, Note};
use latency_gate_core::plan::TargetKind;

use super::reference::Reference;
use crate::checkout::FileWatcher;
use crate::commands::Gate;
use crate::commands::decide::Stored;
use crate::error::Result;
use crate::machine::is_cpu;
use crate::run::{self, Run, Side};
use crate::target::Pinned;

/// A smaller change of the probe is its own noise, and not worth a word.
const NOTABLE_MACHINE_CHANGE: f64 = 0.03;

/// What else could have made a replay slower than its stored numbers.
pub fn circumstances(stored: Stored, run: &Run) -> Circumstances {
    let was_busy = run.notes().any(|note| matches!(note, Note::Machine(Concern::Busy { .. }) | Note::Disturbed(_)));
    Circumstances {
        probe_change: stored.worst_machine_change(run),
        is_unsettled: was_busy || !stored.differences().is_empty(),
        is_on_gpu: !run.devices().values().all(|device| is_cpu(device)),
    }
}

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

/// Finds out whether the two sides ran anything that the repository holds.
pub enum CodeInUse {
    Some,
    None,
    /// Only if the baseline opens a file of its checkout.
    Watched(FileWatcher),
}

impl CodeInUse {
    /// Before the run. `side` is the reference's, if that is replayed.
    pub fn watch(reference: Option<&Reference>, side: Option<&Side>, candidate: &Side) -> Self {
        let Some(baseline) = side.map(|side| &side.recipe).or(reference.map(|reference| &reference.recipe)) else {
            return Self::Some;
        };
        // A change of model or settings is what such a gate is for.
        let Some(targets) = baseline.targets_shared_with(&candidate.recipe) else { return Self::Some };
        let is_stock = |pinned: &&Pinned| matches!(pinned.target.kind, TargetKind::Candle(_));
        let is_built =
            |pinned: &&Pinned| matches!(pinned.target.kind, TargetKind::Cargo(_)) || !pinned.target.build.is_empty();
        if targets.iter().all(is_stock) {
            return Self::None;
        }
        let names_a_file =
            side.is_some_and(|side| side.targets.values().any(|target| target.facts().binary_hash.is_some()));
        match side.and_then(|side| side.checkout.as_ref()) {
            Some(checkout) if !names_a_file && !targets.iter().any(is_built) => {
                FileWatcher::on(&checkout.root, Vec::new()).map_or(Self::Some, Self::Watched)
            }
            _ => Self::Some,
        }
    }

    /// After the run.
    pub fn remark(self) -> Option<Note> {
        match self {
            Self::Some => None,
            Self::None => Some(Note::NoRepositoryCode),
            Self::Watched(watcher) => watcher.sightings().opened.is_empty().then_some(Note::NoRepositoryFile),
        }
    }
}
