mod ci;

use std::path::{Path, PathBuf};

use latency_gate_core::judge::Verdict;
use serde_json::json;

use super::Global;
use crate::checkout::Repository;
use crate::commands::{Gate, abilities, bless};
use crate::config::{self, Purpose};
use crate::error::{Error, Result};
use crate::input::Source;
use crate::record::traces;
use crate::report::{Block, words};
use crate::scaffold::config::{DEFAULT_MODEL, Draft, SCHEMA};
use crate::scaffold::{self, Engine, NewFile, PythonProject};
use crate::text::for_a_shell;
use crate::{console, files};

#[derive(clap::Args)]
pub struct Args {
    /// The package whose engine is to be gated [default: the one that runs a model]
    #[arg(long, short, value_name = "NAME", conflicts_with = "model")]
    package: Option<String>,
    /// Gate the server that this command starts, with no code to write. {port} in it is a free port [default: `--port {port}` is added]
    #[arg(long, value_name = "COMMAND", conflicts_with = "package")]
    server: Option<String>,
    /// Write scenarios and routes from production traces: OTLP JSON, or an export of Tempo, Jaeger or Langfuse
    #[arg(long, value_name = "FILE", conflicts_with_all = ["package", "server", "model", "checks"])]
    traces: Option<PathBuf>,
    /// Try the gate on a stock model: a hub name, a folder or a GGUF file. With `--server`, the name to ask for [default, where there is no engine: SmolLM2-135M]
    #[arg(long)]
    model: Option<String>,
    /// A check to write in place of the usual scenarios' checks, as `tpot.p50=5%`; may be repeated
    #[arg(long = "check", value_name = "NAME=TOLERANCE", value_parser = scaffold::config::check)]
    checks: Vec<String>,
    /// Also write the config's schema, which editors complete its keys from
    #[arg(long)]
    schema: bool,
    #[command(flatten)]
    ci: ci::Args,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        let adds_to_a_config = self.ci.is_asked() || self.schema;
        let config = if adds_to_a_config { global.config() } else { global.config_here() };
        let absolute = files::resolved(&config).map_err(|error| Error::reading(&config, error))?;
        let folder = absolute.parent().unwrap_or(&absolute);
        let repository =
            folder.ancestors().find(|folder| folder.exists()).and_then(|folder| Repository::around(folder).ok());

        let needs_config = !adds_to_a_config || !config.exists();
        let needs_a_worker = needs_config && self.model.is_none() && self.server.is_none() && self.traces.is_none();
        let (engine, python) = if needs_a_worker { self.own_code(global, folder)? } else { (None, None) };
        if needs_config {
            // Before a server is started for nothing.
            self.require_room(&[NewFile { path: absolute.clone(), text: String::new() }])?;
        }
        let (mut new_files, mut advice) = match needs_config {
            true => self.config_files(global, &absolute, engine.as_ref(), python.as_ref())?,
            false => Default::default(),
        };
        if self.schema {
            new_files.push(NewFile { path: folder.join(SCHEMA.0), text: SCHEMA.1.into() });
            advice.push(format!("Begin the config with the line `# yaml-language-server: $schema={}`.", SCHEMA.0));
        }
        let text = new_files.first().filter(|_| needs_config).map(|file| file.text.clone());
        let (ci_files, ci_advice) = self.ci.files(&absolute, text, repository.as_ref())?;
        new_files.extend(ci_files);
        advice.extend(ci_advice);
        self.require_room(&new_files)?;
        new_files.extend(engine.as_ref().map(Engine::changed_manifest).transpose()?.flatten());
        new_files.iter().try_for_each(|file| files::write_atomically(&file.path, &file.text))?;

        let written: Vec<String> = new_files.iter().map(|file| files::shown(&file.path)).collect();
        let in_brief = in_brief(&new_files, engine.as_ref());
        let mut blocks = vec![Block::Headline { verdict: Verdict::Pass, word: "Wrote", text: in_brief.join(", ") }];
        let worker = engine.as_ref().map(Engine::worker_file).or(python.as_ref().map(PythonProject::worker_file));
        if needs_config && self.server.is_none() && self.traces.is_none() && worker.is_none() {
            console::warn(
                "this gates a stock model, and none of your code\nhelp: to gate your engine, run `init --force` beside its Cargo.toml, \
                 pyproject.toml or requirements.txt, or with `--server COMMAND`",
            );
        }
        let steps =
            Steps { global, engine: engine.as_ref(), worker, written: &in_brief, repository: repository.as_ref() };
        blocks.extend(steps.blocks(self.ci.is_asked(), self.server.is_some()));
        blocks.extend(advice.into_iter().map(Block::Paragraph));
        global.show(&json!({ "written": written }), &blocks)
    }

    /// At most one of them. A crate may have a script beside it, and a Python package an extension in Rust.
    fn own_code(&self, global: &Global, folder: &Path) -> Result<(Option<Engine>, Option<PythonProject>)> {
        let is_of_cargo = self.package.is_some() || global.manifest_path.is_some();
        let python = PythonProject::find(folder).filter(|_| !is_of_cargo);
        let find =
            |may_guess| Engine::find(self.package.as_deref(), global.manifest_path.as_deref(), folder, may_guess);
        let engine = match python.is_some() && folder.join("pyproject.toml").exists() {
            // The machine may have no cargo to ask.
            true => folder.join("Cargo.toml").exists().then(|| find(false).ok().flatten()).flatten(),
            false => find(true)?,
        };
        Ok(if engine.is_some() { (engine, None) } else { (None, python) })
    }

    /// With what is to be said about them.
    fn config_files(
        &self,
        global: &Global,
        config: &Path,
        engine: Option<&Engine>,
        python: Option<&PythonProject>,
    ) -> Result<(Vec<NewFile>, Vec<String>)> {
        let folder = config.parent().unwrap_or(config);
        let written = |draft: Draft| (draft.text(), draft.remarks, draft.files);
        let (text, remarks, read_files) = match (&self.traces, &self.server, engine, python) {
            (Some(file), ..) => {
                let traces = traces::read(Source::open(file)?)?;
                let (text, remarks) = scaffold::traces::config(&traces)?;
                (text, traces.notes.iter().map(words::note).chain(remarks).collect(), Vec::new())
            }
            (_, Some(command), ..) => {
                written(scaffold::server::draft(command, self.model.as_deref(), &self.checks, config)?)
            }
            (.., Some(engine), _) => written(Draft::of_engine(engine, &self.checks, folder)),
            (.., Some(project)) => written(Draft::of_python(project, &self.checks)),
            (.., None) => written(Draft::of_stock(self.model.as_deref().unwrap_or(DEFAULT_MODEL), &self.checks)),
        };
        let mut plan = config::parse(&text, config, Purpose::Measure)?;
        // Its file has yet to be written.
        plan.scenarios
            .iter_mut()
            .flat_map(|scenario| &mut scenario.requests)
            .for_each(|requests| requests.prefix = None);
        let gate = global.gate(plan)?;
        bless::undecidable(&gate, None).iter().map(words::note).for_each(console::warn);
        warn_of_untraceable_checks(&gate);

        let mut new_files = vec![NewFile { path: config.to_owned(), text }];
        new_files.extend(engine.map(Engine::files).transpose()?.unwrap_or_default());
        new_files.extend(read_files);
        Ok((new_files, remarks))
    }

    /// Before anything is written, so that a file in the way leaves all as it was.
    fn require_room(&self, new_files: &[NewFile]) -> Result<()> {
        match new_files.iter().find(|file| !self.force && file.path.symlink_metadata().is_ok()) {
            Some(file) => Err(Error::input(format!("{} already exists", files::shown(&file.path)))
                .next("edit it, or replace it with `--force`")),
            None => Ok(()),
        }
    }
}

/// With the harness's folder in place of its files.
fn in_brief(new_files: &[NewFile], engine: Option<&Engine>) -> Vec<String> {
    let harness = engine.map(Engine::harness_folder);
    let brief =
        |file: &NewFile| harness.clone().filter(|folder| file.path.starts_with(folder)).unwrap_or(file.path.clone());
    let mut paths: Vec<PathBuf> = new_files.iter().map(brief).collect();
    paths.dedup();
    paths.iter().map(|path| files::shown(path)).collect()
}

/// What the user runs next, from the folder that they are in.
struct Steps<'a> {
    global: &'a Global,
    engine: Option<&'a Engine>,
    worker: Option<PathBuf>,
    written: &'a [String],
    repository: Option<&'a Repository>,
}

impl Steps<'_> {
    fn blocks(&self, has_a_pipeline: bool, has_a_server: bool) -> [Block; 2] {
        let mut commands = Vec::new();
        let mut to_commit = self.written.to_vec();
        let mut opening = "Next:".to_owned();
        if let Some(engine) = self.engine {
            commands.push(format!(
                "cargo update --workspace{}",
                option("manifest-path", self.global.manifest_path.as_deref())
            ));
            to_commit.push(files::shown(&engine.lock_file()));
        }
        if let Some(worker) = &self.worker {
            opening = format!("Next, call your engine in {}. Then:", files::shown(worker));
            commands.push(self.gate("profile --scenario chat"));
        }
        if self.worker.is_some() || has_a_server || has_a_pipeline {
            commands.extend(self.commit(&to_commit));
        }
        if !has_a_pipeline {
            commands.extend([self.gate("bless") + "   # then commit baselines/", self.gate("check")]);
        }
        [Block::Paragraph(opening), Block::Verbatim(commands.join("\n"))]
    }

    fn commit(&self, paths: &[String]) -> Vec<String> {
        let commit = "git commit --message \"Gate latency\"".to_owned();
        if self.repository.is_none() {
            return vec!["git init && git add .   # after putting target/ and the model in .gitignore".into(), commit];
        }
        // A library's Cargo.lock is often ignored, and a replayed commit needs it.
        let paths: Vec<String> = paths.iter().map(|path| for_a_shell(path)).collect();
        vec![format!("git add --force {}", paths.join(" ")), commit]
    }

    fn gate(&self, command: &str) -> String {
        let (config, manifest) = (self.global.config.as_deref(), self.global.manifest_path.as_deref());
        format!("cargo latency-gate {command}{}{}", option("config", config), option("manifest-path", manifest))
    }
}

fn option(name: &str, path: Option<&Path>) -> String {
    path.map(|path| format!(" --{name} {}", for_a_shell(&path.to_string_lossy()))).unwrap_or_default()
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
