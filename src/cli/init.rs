use std::path::{Path, PathBuf};

use latency_gate_core::judge::Verdict;
use serde_json::json;

use super::Global;
use crate::config::{self, Purpose};
use crate::error::{Error, Result};
use crate::gate::{Gate, abilities, bless};
use crate::replay::Repository;
use crate::report::{Block, words};
use crate::scaffold::{self, CandleCrate};
use crate::{console, files};

#[derive(clap::Args)]
pub struct Args {
    /// The model of the built-in target: a hub name, a folder or a GGUF file
    #[arg(long, default_value = scaffold::DEFAULT_MODEL)]
    model: String,
    /// A check to write in place of the usual ones, as `tpot.p50=5%`; may be repeated
    #[arg(long = "check", value_name = "NAME=TOLERANCE", value_parser = scaffold::check)]
    checks: Vec<String>,
    /// Write GitHub workflows, and the config only if there is none
    #[arg(long)]
    github: bool,
    /// The runner label that the workflows measure on
    #[arg(long, value_name = "LABEL", default_value = "self-hosted", requires = "github")]
    runner: String,
    /// What the workflows' `uses:` names
    #[arg(long, value_name = "OWNER/NAME@REF", requires = "github")]
    action: Option<String>,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        let config = if self.github { global.config() } else { global.config_here() };
        let absolute = files::normalize(&std::path::absolute(&config).map_err(|error| Error::reading(&config, error))?);
        let folder = absolute.parent().unwrap_or(&absolute);
        let mut new_files: Vec<(PathBuf, String)> = Vec::new();
        let mut next_steps = vec![
            "cargo latency-gate bless   # measure, then commit baselines/".to_owned(),
            "cargo latency-gate check".to_owned(),
        ];

        if !self.github || !config.exists() {
            let project = CandleCrate::around(global.manifest_path.as_deref(), folder);
            let text = scaffold::config(&self.model, &self.checks, project.as_ref(), folder);
            let plan = config::parse(&text, &config, Purpose::Measure)?;
            let gate = global.gate(plan)?;
            bless::undecidable(&gate, None).iter().map(words::note).for_each(console::warn);
            warn_of_untraceable_checks(&gate);
            new_files.push((absolute.clone(), text));
            let schema = folder.join(scaffold::SCHEMA.0);
            new_files.extend((self.force || !schema.exists()).then(|| (schema, scaffold::SCHEMA.1.to_owned())));
            new_files.extend(project.as_ref().and_then(CandleCrate::worker));
            next_steps.extend(project.iter().flat_map(CandleCrate::next_steps));
        }
        if self.github {
            let root = Repository::around(folder).map_or(folder.to_owned(), |repository| repository.root);
            let action = self.action.clone().unwrap_or_else(|| {
                console::warn(format!(
                    "replace {} in the workflows with where the action is hosted, or give `--action`",
                    scaffold::ACTION_PLACEHOLDER
                ));
                scaffold::ACTION_PLACEHOLDER.into()
            });
            let inside = files::relative(&folder.canonicalize().unwrap_or(folder.to_owned()), &root)
                .join(absolute.file_name().unwrap_or_default());
            let workflows = scaffold::workflows(&action, &self.runner, &inside);
            new_files
                .extend(workflows.into_iter().map(|(name, text)| (root.join(".github/workflows").join(name), text)));
            next_steps = scaffold::github_next_steps(&inside);
        }
        self.write(&new_files)?;

        let written: Vec<String> = new_files.iter().map(|(path, _)| files::shown(path)).collect();
        let headline = Block::Headline { verdict: Verdict::Pass, word: "Wrote", text: written.join(", ") };
        global.show(
            &json!({ "written": written }),
            &[headline, Block::Paragraph("Next:".into()), Block::Verbatim(next_steps.join("\n"))],
        )
    }

    /// Writes all of the files or, if one is in the way, none.
    fn write(&self, new_files: &[(PathBuf, String)]) -> Result<()> {
        let in_the_way = |path: &&Path| !self.force && path.symlink_metadata().is_ok();
        if let Some(path) = new_files.iter().map(|(path, _)| path.as_path()).find(in_the_way) {
            return Err(Error::input(format!("{} already exists", files::shown(path)))
                .next("edit it, or replace it with `--force`"));
        }
        new_files.iter().try_for_each(|(path, text)| files::write_atomically(path, text))
    }
}

fn warn_of_untraceable_checks(gate: &Gate) {
    if !gate.plan.checks().any(|(_, check)| check.name.metric.is_traced()) {
        return;
    }
    let tracing = abilities::gpu_tracing(Some(&gate.plan), &gate.machine, false);
    if let Some(cause) = tracing.filter(|tracing| !tracing.works).and_then(|tracing| tracing.detail) {
        console::warn(format!("the config's `gpu_` checks cannot pass yet: {cause}"));
    }
}
