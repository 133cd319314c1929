//! The GitHub workflows.

use std::path::Path;

use super::{NewFile, fill, scalar};

pub const ACTION_PLACEHOLDER: &str = concat!("OWNER/cargo-latency-gate@v", env!("CARGO_PKG_VERSION"));

const TEMPLATES: [(&str, &str); 4] = [
    ("latency-gate.yml", include_str!("../../templates/workflows/latency-gate.yml")),
    ("latency-gate-comment.yml", include_str!("../../templates/workflows/latency-gate-comment.yml")),
    ("latency-gate-bless.yml", include_str!("../../templates/workflows/latency-gate-bless.yml")),
    ("latency-gate-drift.yml", include_str!("../../templates/workflows/latency-gate-drift.yml")),
];

pub struct Workflows<'a> {
    pub action: &'a str,
    pub runner: &'a str,
    /// Only pull requests that have it are measured.
    pub label: Option<&'a str>,
    /// From the repository's root.
    pub config: &'a Path,
}

impl Workflows<'_> {
    pub fn files(&self, root: &Path) -> Vec<NewFile> {
        let (baselines, config) = (self.config.with_file_name("baselines"), self.config.to_string_lossy());
        let [action, runner, baselines, config, label] =
            [self.action, self.runner, &baselines.to_string_lossy(), &config, self.label.unwrap_or_default()]
                .map(scalar);
        let events = if self.label.is_some() {
            "opened, synchronize, reopened, labeled"
        } else {
            "opened, synchronize, reopened"
        };
        let values = [
            ("ACTION", &*action),
            ("RUNNER", &runner),
            ("CONFIG", &config),
            ("BASELINES", &baselines),
            ("EVENTS", events),
            ("LABEL", &label),
        ];
        let file = |&(name, template): &(&str, &str)| NewFile {
            path: root.join(".github/workflows").join(name),
            text: fill(template, &values),
        };
        TEMPLATES.iter().map(file).collect()
    }

    /// What is left to do on GitHub.
    pub fn advice(&self) -> Vec<String> {
        let owned = [self.config.to_owned(), self.config.with_file_name("baselines/"), ".github/workflows/".into()];
        let owned: Vec<String> = owned.iter().map(|path| format!("`/{}`", path.display())).collect();
        vec![
            "Push, run the workflow \"Latency gate: bless\", and merge the pull request that it opens.".into(),
            format!(
                "Make the job `latency` a required check, and give {} an owner in .github/CODEOWNERS.",
                owned.join(", ")
            ),
            "A self-hosted runner runs any pull request's code: do not attach one to a public repository.".into(),
        ]
    }
}
