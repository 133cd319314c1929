//! Whose files a scenario's requests come from. The users' messages are the same for all sides, and the rest is each side's own.

use std::collections::BTreeMap;
use std::path::Path;

use latency_gate_core::note::Note;
use latency_gate_core::plan::{BaseWorkload, Plan, Requests};
use latency_gate_core::policy::Loosening;

use super::Gate;
use crate::checkout::Repository;
use crate::error::{Error, Result};
use crate::files;
use crate::run::{Side, job};
use crate::workload::{Files, Workload};

/// As the candidate sends them, by scenario.
pub fn read(
    plan: &Plan,
    repository: Option<&Repository>,
    seed: u64,
) -> Result<(BTreeMap<String, Workload>, Vec<Note>)> {
    let (here, mut notes) = (Files::in_folder(plan.folder()), Vec::new());
    let workloads = job::workloads(plan, |scenario, requests| {
        let Some((repository, BaseWorkload { commit, proposed })) = repository.zip(plan.base_workloads.get(scenario))
        else {
            return Workload::new(requests, here, seed);
        };
        let own = proposed.as_ref().map(|proposed| Workload::new(proposed, here, seed)).transpose()?;
        let mut workload = match at(repository, commit, plan, |files| Workload::new(requests, files, seed)) {
            Ok(workload) => workload,
            // Otherwise no pull request could fix the file.
            Err(error) => return own.inspect(|_| notes.push(unreadable(scenario, &error))).ok_or(error),
        };
        if let Some((proposed, own)) = proposed.as_ref().zip(own) {
            workload.set_applications(&[Some(&workload.applications_of(proposed, here)?)]);
            if proposed == requests && !own.has_the_users_of(&workload) {
                let how = Loosening::OtherPrompts { scenario: scenario.into() };
                notes.push(Note::Loosened { how, base_still_applies: false });
            }
        }
        Ok(workload)
    })?;
    Ok((workloads, notes))
}

fn at<T>(repository: &Repository, commit: &str, plan: &Plan, read: impl FnOnce(Files) -> Result<T>) -> Result<T> {
    let text_of = |path: &Path| repository.text_at(commit, path, files::LARGEST_FILE);
    read(Files { folder: plan.folder(), committed: Some(&text_of) })
}

fn unreadable(scenario: &str, error: &Error) -> Note {
    Note::PromptsUnreadable { scenario: scenario.into(), cause: error.first_line().into() }
}

impl Gate {
    /// Gives a replayed side the system prompts, tools and formats that it had.
    pub(super) fn read_applications(&self, side: &mut Side, commit: Option<&str>) {
        for (scenario, own) in &side.recipe.scenarios {
            let Some(workload) = self.workloads.get(scenario) else { continue };
            let applications = match self.repository.as_ref().zip(commit) {
                Some((repository, commit)) => {
                    at(repository, commit, &self.plan, |files| workload.applications_of(own, files))
                }
                None => workload.applications_of(own, Files::in_folder(self.plan.folder())),
            };
            match applications {
                Ok(applications) => drop(side.applications.insert(scenario.clone(), applications)),
                Err(error) => side.notes.push(unreadable(scenario, &error)),
            }
        }
    }

    /// Whether a file may hold a system prompt or tools of one of these scenarios.
    pub(super) fn has_application_files(&self, scenarios: &BTreeMap<String, Requests>) -> bool {
        let shares = |scenario: &String| self.workloads.get(scenario).is_some_and(Workload::shares_anything);
        scenarios.iter().any(|(scenario, requests)| requests.reads_prompt_files() && shares(scenario))
    }

    /// What of each scenario's files is not sent.
    pub(super) fn notes_on_workloads(&self, rounds: usize) -> Vec<Note> {
        let mut notes = self.notes_on_files.clone();
        for (scenario, workload) in &self.workloads {
            let (used, offered) = (workload.prompts(), workload.offered);
            if used < offered {
                notes.push(Note::PromptsSampled { scenario: scenario.clone(), used, offered });
            }
            let (played, arrivals) = (rounds * workload.arrivals(), workload.traced());
            if played < arrivals {
                notes.push(Note::TraceSampled { scenario: scenario.clone(), played, arrivals });
            }
            let keys = Vec::from_iter(workload.unsent_keys.iter().cloned());
            notes.extend((!keys.is_empty()).then(|| Note::KeysNotSent { scenario: scenario.clone(), keys }));
            let endpoint = self.plan.target_of(scenario).and_then(|target| target.endpoint());
            let mut parts = Vec::new();
            parts.extend(workload.field_names().filter(|_| endpoint.is_none()));
            parts.extend(workload.other_parts().filter(|_| endpoint.is_none_or(|found| !found.api.takes_messages())));
            parts.sort();
            parts.dedup();
            let parts = Vec::from_iter(parts.into_iter().map(str::to_owned));
            notes.extend((!parts.is_empty()).then(|| Note::PartsNotSent { scenario: scenario.clone(), parts }));
        }
        notes
    }
}
