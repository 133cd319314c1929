//! A pull request is judged by its base's thresholds and baselines, whatever it does to its own.

use latency_gate_core::judge::Acceptance;
use latency_gate_core::note::Note;
use latency_gate_core::plan::Plan;
use latency_gate_core::policy;

use super::proposal::Proposal;
use super::reference::Reference;
use crate::checkout::Repository;
use crate::commands::{Gate, sides};
use crate::config;
use crate::error::{Error, Result};

pub struct PullRequest {
    /// The commit that the rules come from.
    pub base: String,
    /// The commit of the base branch that the working tree builds on, if this clone can tell.
    built_on: Option<String>,
    /// The base's config, if it has one.
    pub base_plan: Option<Plan>,
    /// The pull request's config as it wrote it.
    pub own_plan: Plan,
    pub proposal: Proposal,
    /// The acceptance that goes with its new baseline of this testbed.
    pub with_new_baseline: Option<Acceptance>,
}

impl PullRequest {
    /// `config_was_named` is false where the config was found by searching upward.
    pub fn open(own_plan: &Plan, base: &str, config_was_named: bool) -> Result<Self> {
        let cannot_read = |why: &str| Error::measure(format!("the pull request's base `{base}` cannot be read: {why}"));
        let repository = Repository::around(own_plan.folder())
            .map_err(|error| cannot_read(&error.cause).next("check the repository out with git"))?;
        let base = repository.commit(base).ok_or_else(|| {
            cannot_read("it is not in this clone or its remotes")
                .next("fetch it; in a workflow, give the checkout `fetch-depth: 0`")
        })?;
        let built_on =
            if repository.parents("HEAD").contains(&base) { Some(base.clone()) } else { repository.fork_point(&base) };

        let base_plan = sides::config_at(&repository, &base, &own_plan.file).map_err(|error| {
            error.next("a pull request is judged by its base's config, so fetch that, or fix it on the base branch")
        })?;
        let folders_above =
            own_plan.folder().ancestors().skip(1).take_while(|folder| folder.starts_with(&repository.root));
        let shadowed =
            folders_above.map(|folder| folder.join(config::DEFAULT_FILE)).find(|path| repository.holds(&base, path));
        if let (Some(path), None, false) = (shadowed, &base_plan, config_was_named) {
            let [new, old] = [&own_plan.file, &path].map(|path| repository.inside(path).display().to_string());
            return Err(Error::input(format!("the new {new} would take the place of the base's {old}"))
                .next("name the config with `--config`"));
        }
        let proposal = Proposal::of(&repository, own_plan, &base)?;
        // Until the testbed is known, any one's counts.
        let with_new_baseline = proposal.with_new_baselines.values().next().filter(|_| base_plan.is_some()).cloned();
        Ok(Self { base, built_on, base_plan, own_plan: own_plan.clone(), proposal, with_new_baseline })
    }

    /// Keeps only that testbed's new baseline. Gives whether this changes the plan.
    pub fn narrow_to(&mut self, testbed: &str) -> bool {
        let had_a_reason = self.with_new_baseline.is_some();
        self.with_new_baseline = self.proposal.with_new_baselines.get(testbed).filter(|_| had_a_reason).cloned();
        let has_lost_it = had_a_reason && self.with_new_baseline.is_none();
        if has_lost_it {
            self.proposal.notes.push(Note::ReasonOfAnotherTestbed { testbed: testbed.into() });
        }
        has_lost_it
    }

    pub fn built_on(&self) -> Result<&str> {
        self.built_on.as_deref().ok_or_else(|| {
            Error::measure(format!("this clone does not show where the pull request left {:.12}", self.base))
                .next("fetch more history; in a workflow, give the checkout `fetch-depth: 0`")
        })
    }

    /// Its own baseline, where that is not the one in force.
    pub(super) fn own_baseline(&self, gate: &Gate) -> Result<Option<Reference>> {
        if self.base_plan.is_some() { Reference::blessed(gate) } else { Ok(None) }
    }

    pub fn acceptances(&self) -> Vec<Acceptance> {
        self.proposal.acceptances.iter().chain(&self.with_new_baseline).cloned().collect()
    }

    /// How it changes the rules.
    pub fn notes(&self) -> Vec<Note> {
        let gives_reason = !self.acceptances().is_empty();
        let of_config = match &self.base_plan {
            Some(base_plan) => loosened(base_plan, &self.own_plan, gives_reason),
            None => vec![Note::BaseHasNoConfig],
        };
        [of_config, self.proposal.notes.clone()].concat()
    }

    /// What this run measures and how it is judged.
    pub fn plan(&self) -> Plan {
        let Some(base) = &self.base_plan else { return self.own_plan.clone() };
        let rules = policy::eased(base, &self.own_plan, &self.acceptances());
        let plan = policy::under_rules_of(&rules, &policy::with_subjects_of(&rules, &self.own_plan));
        policy::with_workloads_of(base, &self.base, &self.own_plan, &self.acceptances(), plan)
    }

    /// Adds to an error that it may come from something which the pull request removed.
    pub fn explain(&self, error: Error) -> Error {
        if self.plan().subjects().count() == self.own_plan.subjects().count() {
            return error;
        }
        let also = "the base's scenarios and routes are measured even where the pull request removes them, unless it has an `accept --check SUBJECT:CHECK` for each";
        let step = error.next_step.as_ref().map_or(also.into(), |step| format!("{step}\nhelp: {also}"));
        error.next(step)
    }
}

fn loosened(base_plan: &Plan, own_plan: &Plan, gives_reason: bool) -> Vec<Note> {
    let ways = policy::loosened(base_plan, own_plan);
    let count = ways.len();
    let note = |(index, how)| Note::Loosened { how, base_still_applies: index + 1 == count && !gives_reason };
    ways.into_iter().enumerate().map(note).collect()
}
