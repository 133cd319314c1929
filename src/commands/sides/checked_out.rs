//! The one way in which a side gets its files and is built, be it a commit or the working tree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use latency_gate_core::note::Note;
use latency_gate_core::plan::{Prompts, TargetKind};

use super::working_site;
use crate::baseline::Recipe;
use crate::checkout::{Checkout, Inputs};
use crate::commands::Gate;
use crate::error::{Error, Result};
use crate::target::cargo::{self, Program};
use crate::target::{self, Pinned, Prepared, Site};
use crate::{config, files};

pub struct CheckedOut {
    pub checkout: Rc<Checkout>,
    /// The config's folder in it.
    pub folder: PathBuf,
    /// The working tree's, by target.
    programs: BTreeMap<String, Program>,
}

impl CheckedOut {
    /// Of a commit, or else of the working tree.
    pub fn open(gate: &Gate, recipe: &Recipe, commit: Option<&str>) -> Result<Self> {
        let today = Recipe::of(&gate.plan);
        let program =
            |(name, pinned): (&String, &Pinned)| Some((name.clone(), Program::of(&pinned.target, working_site(gate))?));
        let programs = BTreeMap::from_iter(today.targets.iter().filter_map(program));
        // To name a file takes no new `bless`.
        let mut inputs = inputs(gate, recipe, &today);
        inputs.lend.extend(Vec::from_iter(programs.values().filter_map(|program| program.harness(&inputs.lend))));
        let checkout = gate.checkout(commit, &inputs)?;
        let folder = checkout.mirrored(gate.plan.folder());
        std::fs::create_dir_all(&folder).map_err(|error| Error::writing(&folder, error))?;

        if recipe.targets.values().any(|pinned| matches!(pinned.target.kind, TargetKind::Cargo(_))) {
            let all = gate.checkouts.borrow();
            cargo::seed(&checkout, &Vec::from_iter(all.values().map(Rc::as_ref)), &Vec::from_iter(programs.values()))?;
            let not_sources = [gate.own_files(), vec![gate.plan.folder().join(config::SCHEMA_FILE)]].concat();
            cargo::touch_what_cargo_may_overlook(&checkout, &not_sources)?;
        }
        Ok(Self { checkout, folder, programs })
    }

    pub fn prepare(&self, gate: &Gate, name: &str, pinned: &Pinned) -> Result<Prepared> {
        let checkout = self.checkout.as_ref();
        self.keep_newer_weights_out(gate, pinned)?;
        let program = self.programs.get(name).or(self.programs.values().next()).filter(|_| checkout.commit.is_some());
        let site =
            Site { folder: &self.folder, checkout: Some(checkout), working_program: program, ..working_site(gate) };
        let mut prepared = checkout.build(|| target::prepare(pinned, site))?;

        let declared =
            pinned.target.lend.iter().chain(gate.plan.targets.get(name).into_iter().flat_map(|today| &today.lend));
        let lent = declared.map(|path| absolute(gate, path)).filter(|path| !checkout.lent_under(path).is_empty());
        let paths = Vec::from_iter(BTreeSet::from_iter(lent.map(|path| gate.shown_from_config(&path))));
        if let (Some(commit), false) = (checkout.commit.clone(), paths.is_empty()) {
            prepared.notes.push(Note::Lent { commit, paths, entries: prepared.lent_entries.clone() });
        }
        Ok(prepared)
    }

    /// Where git holds the blessed weights, files that have come beside them are no part of them.
    fn keep_newer_weights_out(&self, gate: &Gate, pinned: &Pinned) -> Result<()> {
        let (Some(repository), Some(commit)) = (&gate.repository, &self.checkout.commit) else { return Ok(()) };
        let weights = Vec::from_iter(pinned.local_weights(&self.folder).iter().map(|path| absolute(gate, path)));
        let is_held = pinned.weights_hash.is_some() && weights.iter().any(|path| repository.holds(commit, path));
        if is_held && !pinned.has_its_weights_in(&self.folder) {
            weights
                .iter()
                .filter(|path| repository.holds(commit, path))
                .try_for_each(|path| self.checkout.take_back(path))?;
        }
        Ok(())
    }
}

fn absolute(gate: &Gate, path: &Path) -> PathBuf {
    files::normalize(&gate.plan.folder().join(path))
}

/// The files that a side reads, and git may not hold.
fn inputs(gate: &Gate, recipe: &Recipe, today: &Recipe) -> Inputs {
    let (mut lend, mut weights) = (BTreeSet::new(), BTreeSet::new());
    for pinned in recipe.targets.values().chain(today.targets.values()) {
        lend.extend(pinned.target.lend.clone());
        weights.extend(pinned.local_weights(gate.plan.folder()));
        if let TargetKind::Candle(candle) = &pinned.target.kind {
            weights.extend([&candle.model].into_iter().chain(&candle.tokenizer).map(PathBuf::from));
        }
    }
    for (_, requests) in recipe.scenarios.iter().filter(|(name, _)| gate.plan.scenario(name).is_none()) {
        if let Prompts::File(path) = &requests.prompts {
            lend.insert(path.clone());
        }
    }
    let [lend, weights] = [lend, weights].map(|paths| paths.iter().map(|path| absolute(gate, path)).collect());
    Inputs { lend, weights }
}
