//! The options with which `init` writes a CI service's files.

use std::path::{Path, PathBuf};

use crate::checkout::Repository;
use crate::config::{self, Purpose};
use crate::error::{Error, Result};
use crate::scaffold::NewFile;
use crate::scaffold::pipelines::Pipeline;
use crate::scaffold::workflows::{ACTION_PLACEHOLDER, Further, Workflows};
use crate::{console, files};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Write a GitHub workflow, and the config only if there is none
    #[arg(long, group = "service")]
    github: bool,
    /// The same for GitLab
    #[arg(long, group = "service")]
    gitlab: bool,
    /// The same for Buildkite
    #[arg(long, group = "service")]
    buildkite: bool,
    /// The same for Jenkins
    #[arg(long, group = "service")]
    jenkins: bool,
    /// The labels or tags of the runner that measures, separated by commas, or Buildkite's queue
    #[arg(long, value_name = "LABELS", default_value = "self-hosted", requires = "service")]
    runner: Vec<String>,
    /// Measure only the pull requests that have this label
    #[arg(long, value_name = "NAME", requires = "github")]
    label: Option<String>,
    /// What the workflows' `uses:` names
    #[arg(long, value_name = "OWNER/NAME@COMMIT", requires = "github")]
    action: Option<String>,
    /// Let the pull requests of forks run on a self-hosted runner
    #[arg(long, requires = "github")]
    forks: bool,
    /// A further workflow; may be repeated
    #[arg(long = "workflow", value_name = "KIND", requires = "github")]
    further: Vec<Further>,
}

impl Args {
    pub fn is_asked(&self) -> bool {
        self.github || self.gitlab || self.buildkite || self.jenkins
    }

    /// With what is left to do. `text` is that of a config which has yet to be written.
    pub fn files(
        &self,
        config: &Path,
        text: Option<String>,
        repository: Option<&Repository>,
    ) -> Result<(Vec<NewFile>, Vec<String>)> {
        let root = repository.map_or(config.parent().unwrap_or(config), |repository| &repository.root);
        let (inside, labels) = (files::relative(config, root), self.labels()?);
        let pipeline = Pipeline { root, labels: &labels, config: &inside };
        match self {
            Self { gitlab: true, .. } => return Ok(pipeline.gitlab()),
            Self { buildkite: true, .. } => return pipeline.buildkite(),
            Self { jenkins: true, .. } => return Ok(pipeline.jenkins()),
            Self { github: false, .. } => return Ok(Default::default()),
            _ => {}
        }
        if self.action.is_none() {
            console::warn(format!(
                "replace {ACTION_PLACEHOLDER} in the workflows with where the action is hosted, or give `--action`"
            ));
        }
        let workflows = Workflows {
            root,
            action: self.action.as_deref().unwrap_or(ACTION_PLACEHOLDER),
            labels: &labels,
            label: self.label.as_deref(),
            branch: &repository.and_then(Repository::default_branch).unwrap_or("main".into()),
            measures_forks: self.forks,
            further: &self.further,
            config: &inside,
        };
        Ok((workflows.files(), workflows.advice(&untracked(config, text, repository))))
    }

    /// As typed, or as a list of YAML's.
    fn labels(&self) -> Result<Vec<String>> {
        let labels = self.runner.iter().flat_map(|list| list.split(','));
        let labels = Vec::from_iter(labels.map(|label| label.trim_matches(['[', ']', ' ', '"', '\'']).to_owned()));
        match labels.iter().any(String::is_empty) {
            true => {
                Err(Error::input("`--runner` has an empty label").next("write them as in `--runner self-hosted,gpu`"))
            }
            false => Ok(labels),
        }
    }
}

/// The weights and lent folders that git does not hold. A config that cannot be read has none to tell of.
fn untracked(config: &Path, text: Option<String>, repository: Option<&Repository>) -> Vec<String> {
    let plan = text
        .or_else(|| files::read_text(config).ok())
        .and_then(|text| config::parse(&text, config, Purpose::Measure).ok());
    let targets = plan.iter().flat_map(|plan| plan.targets.values());
    let is_a_folder = |path: &&PathBuf| config.with_file_name(path).is_dir();
    let needed = targets.flat_map(|target| target.weights.iter().chain(target.lend.iter().filter(is_a_folder)));
    let is_held =
        |path: &PathBuf| repository.is_some_and(|repository| repository.holds("HEAD", &config.with_file_name(path)));
    needed.filter(|path| !is_held(path)).map(|path| path.display().to_string()).collect()
}
