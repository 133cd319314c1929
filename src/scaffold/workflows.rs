//! The GitHub workflows.

use std::path::Path;

use super::{NewFile, PythonProject, fill, items, scalar};
use crate::checkout::is_commit_id;
use crate::files;

pub const ACTION_PLACEHOLDER: &str = "OWNER/cargo-latency-gate@COMMIT";

macro_rules! template {
    ($name:literal) => {
        ($name, include_str!(concat!("../../templates/workflows/", $name)))
    };
}

/// Those that are written on request.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Further {
    /// Blesses a branch on the runner, and opens a pull request with the baseline
    Bless,
    /// Fails each night on which the blessed code has become slower on the runner
    Drift,
}

pub struct Workflows<'a> {
    pub root: &'a Path,
    pub action: &'a str,
    /// The runner has all of them.
    pub labels: &'a [String],
    /// Only pull requests that have it are measured.
    pub label: Option<&'a str>,
    pub branch: &'a str,
    /// On a self-hosted runner too.
    pub measures_forks: bool,
    pub further: &'a [Further],
    /// From the repository's root.
    pub config: &'a Path,
}

impl Workflows<'_> {
    fn is_hosted(&self) -> bool {
        matches!(self.labels, [label] if ["ubuntu-", "macos-"].iter().any(|system| label.starts_with(system)))
    }

    /// Further ones are added to an everyday workflow that is there.
    pub fn files(&self) -> Vec<NewFile> {
        let (folder, measures_forks) = (self.root.join(".github/workflows"), self.is_hosted() || self.measures_forks);
        let everyday = template!("latency-gate.yml");
        let mut templates = Vec::new();
        if self.further.is_empty() || !folder.join(everyday.0).exists() {
            templates.push(everyday);
            templates.extend(measures_forks.then_some(template!("latency-gate-comment.yml")));
        }
        templates.extend(self.further.contains(&Further::Bless).then_some(template!("latency-gate-bless.yml")));
        templates.extend(self.further.contains(&Further::Drift).then_some(template!("latency-gate-drift.yml")));

        let (baselines, config) = (self.config.with_file_name("baselines"), self.config.to_string_lossy());
        let labels = items(self.labels);
        let from_here =
            " && (!github.event.pull_request || github.event.pull_request.head.repo.full_name == github.repository)";
        let has_lfs = files::read_text(&self.root.join(".gitattributes")).is_ok_and(|text| text.contains("filter=lfs"));
        let values = [
            ("SET_UP", self.set_up()),
            ("LFS", has_lfs.to_string()),
            ("SUBMODULES", if self.root.join(".gitmodules").exists() { "recursive" } else { "false" }.into()),
            ("EVENTS", format!("opened, synchronize, reopened{}", self.label.map_or("", |_| ", labeled"))),
            ("UNLESS_A_FORK", if measures_forks { "" } else { from_here }.into()),
            ("RUNNER", if self.labels.len() > 1 { format!("[{labels}]") } else { labels }),
            ("ACTION", scalar(self.action)),
            ("BRANCH", scalar(self.branch)),
            ("BASELINES", scalar(&baselines.to_string_lossy())),
            ("CONFIG_IN_EXPRESSION", format!("'{}'", config.replace('\'', "''"))),
            ("CONFIG", scalar(&config)),
            ("LABEL", scalar(self.label.unwrap_or_default())),
        ];
        let values = values.each_ref().map(|(name, value)| (*name, value.as_str()));
        let saving = if self.is_hosted() { template!("steps/save-caches.yml").1 } else { "" };
        let file = |(name, template): (&str, &str)| NewFile {
            path: folder.join(name),
            text: fill(&template.replace("__SAVE_CACHES__\n", saving), &values),
        };
        templates.into_iter().map(file).collect()
    }

    /// The steps before the action, in a job that measures.
    fn set_up(&self) -> String {
        let caches =
            if self.is_hosted() { template!("steps/restore-caches.yml") } else { template!("steps/own-cache.yml") };
        let needs_uv = self.is_hosted()
            && self
                .root
                .join(self.config)
                .parent()
                .and_then(PythonProject::find)
                .is_some_and(|project| project.uses_uv());
        let uv = if needs_uv { "      - run: pipx install uv\n" } else { "" };
        [template!("steps/checkout.yml").1, caches.1, uv].concat().trim_end().into()
    }

    /// What is left to do on GitHub. `untracked` is what the targets need and git does not hold.
    pub fn advice(&self, untracked: &[String]) -> Vec<String> {
        let owned = [self.config.to_owned(), self.config.with_file_name("baselines/"), ".github/workflows/".into()];
        let owned: Vec<String> = owned.iter().map(|path| format!("`/{}`", path.display())).collect();
        let mut advice = vec![format!(
            "Push, make the job `latency` a required check, and give {} an owner in .github/CODEOWNERS.",
            owned.join(", ")
        )];
        advice.extend((!untracked.is_empty()).then(|| {
            format!(
                "Git does not hold {}, so the runner lacks it. Where the workflow says so, add a step that downloads or makes it, \
                 such as `hf download NAME --local-dir FOLDER`, or that copies it from the runner's disk.",
                crate::text::quoted(untracked.iter().map(String::as_str))
            )
        }));
        if self.action.rsplit_once('@').is_some_and(|(_, version)| !is_commit_id(version) && version != "COMMIT") {
            advice.push("A tag can be moved: give `--action` the release's commit to pin it.".into());
        }
        match (self.is_hosted(), self.measures_forks) {
            (true, _) => {}
            (_, true) => advice.push("Anyone who can open a pull request can now run code on your runner.".into()),
            _ => advice.push(
                "A fork's pull request is not measured on your runner, and fails the check; `--forks` allows it."
                    .into(),
            ),
        }
        advice
    }
}
