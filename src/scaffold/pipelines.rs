//! The pipelines of GitLab, Buildkite and Jenkins.

use std::path::Path;

use super::{NewFile, fill, items, scalar};
use crate::error::{Error, Result};

const OF_GITLAB: &str = ".gitlab/latency-gate.yml";
const INSTALL: &str = "Install the gate on the machine that measures, and have the pipeline's result block a merge.";

pub struct Pipeline<'a> {
    pub root: &'a Path,
    pub labels: &'a [String],
    /// From the repository's root.
    pub config: &'a Path,
}

/// With what is left to do on the service.
type Written = (Vec<NewFile>, Vec<String>);

impl Pipeline<'_> {
    fn file(&self, path: &str, template: &str, labels: &str, quoted: fn(&str) -> String) -> NewFile {
        let config = quoted(&self.config.to_string_lossy());
        NewFile { path: self.root.join(path), text: fill(template, &[("LABELS", labels), ("CONFIG", &config)]) }
    }

    pub fn gitlab(&self) -> Written {
        let tags = items(self.labels);
        let mut files = vec![self.file(OF_GITLAB, include_str!("../../templates/pipelines/gitlab.yml"), &tags, scalar)];
        let mut advice = vec![
            INSTALL.into(),
            "For a note on the merge request, add a masked variable GITLAB_TOKEN with the scope `api`, for the environment `latency-note` alone.".into(),
        ];
        let main = self.root.join(".gitlab-ci.yml");
        if main.exists() {
            advice.insert(0, format!("Add `- local: {OF_GITLAB}` under `include:` in .gitlab-ci.yml, whose `stages` must have `test`. Have your other jobs run in \
                 merge request pipelines too, by `workflow: rules`, since those pipelines alone decide a merge."));
        } else {
            files.push(NewFile { path: main, text: format!("include:\n  - local: {OF_GITLAB}\n") });
        }
        (files, advice)
    }

    pub fn buildkite(&self) -> Result<Written> {
        let ([queue], path) = (self.labels, ".buildkite/latency-gate.yml") else {
            return Err(Error::input("on Buildkite a step has one queue").next("give `--runner` one name"));
        };
        let file = self.file(path, include_str!("../../templates/pipelines/buildkite.yml"), &scalar(queue), scalar);
        Ok((
            vec![file],
            vec![format!("Add the step `buildkite-agent pipeline upload {path}` to your pipeline."), INSTALL.into()],
        ))
    }

    pub fn jenkins(&self) -> Written {
        let in_groovy = |text: &str| format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"));
        let (path, template) = ("Jenkinsfile.latency-gate", include_str!("../../templates/pipelines/Jenkinsfile"));
        let file = self.file(path, template, &in_groovy(&self.labels.join(" && ")), in_groovy);
        (
            vec![file],
            vec![
                format!(
                    "Copy the stage in {path} into your Jenkinsfile, or use that file in its place if you have none."
                ),
                INSTALL.into(),
            ],
        )
    }
}
