//! The files under `baselines/`: one for each testbed, holding a recipe and its numbers.

pub mod acceptance;
mod layout;
mod migration;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use latency_gate_core::batching;
use latency_gate_core::metric::Check;
use latency_gate_core::plan::{EndpointTarget, Plan, Requests, Target, TargetKind};
use latency_gate_core::record::{Output, Record, Records};
use latency_gate_core::route::{Graph, Span};
use serde::{Deserialize, Serialize};

use crate::checkout::is_commit_id;
use crate::error::{Error, Result};
use crate::files;
use crate::machine::probe::Probe;
use crate::machine::{Claim, Facts, Machine, View};
use crate::target::Pinned;

pub const VERSION: u32 = 1;
/// Beside the config.
pub const FOLDER: &str = "baselines";
/// Of each answer. Damage shows in its first few.
const TOKENS_KEPT: usize = 16;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BaselineFile {
    pub version: u32,
    pub testbed: String,
    /// Where earlier releases kept the acceptance of `bless --reason`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The names of the accepted slowdowns that its code contains.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accepted: Vec<String>,
    pub recipe: Recipe,
    /// Oldest first, and never empty.
    pub runs: Vec<Run>,
}

/// What it takes to run one side again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// `None` where no target needs the repository's files.
    #[serde(default)]
    pub commit: Option<String>,
    /// Recognises the commit's sources after a squash or rebase.
    #[serde(default)]
    pub sources_hash: Option<String>,
    pub targets: BTreeMap<String, Pinned>,
    pub scenarios: BTreeMap<String, Requests>,
    pub routes: BTreeMap<String, Graph>,
    /// What each scenario's `batching` file said.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub batchers: BTreeMap<String, batching::Settings>,
    /// The fingerprint of each scenario's requests, in place of their text.
    pub workloads: BTreeMap<String, String>,
    /// The names of each subject's checks, so that one which vanishes is missed.
    pub checks: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    pub cores: Option<usize>,
    /// Earlier releases sent a warm endpoint the same prompts again and again.
    #[serde(default)]
    pub has_new_prompts: bool,
}

impl Recipe {
    /// What a config says, with nothing pinned yet.
    pub fn of(plan: &Plan) -> Self {
        let scenarios = plan.requests();
        let used = plan.targets.iter().filter(|(name, _)| scenarios.values().any(|requests| requests.target == **name));
        let names = |(subject, checks): (&str, &[Check])| {
            (
                subject.to_owned(),
                checks.iter().filter(|check| !check.is_of_answers()).map(|check| check.name.to_string()).collect(),
            )
        };
        Self {
            commit: None,
            sources_hash: None,
            targets: used.map(|(name, target)| (name.clone(), with_manifest(target.clone(), plan).into())).collect(),
            routes: plan.graphs(),
            batchers: BTreeMap::new(),
            workloads: BTreeMap::new(),
            checks: plan.subjects().map(names).collect(),
            cores: plan.measure.cores,
            has_new_prompts: true,
            scenarios,
        }
    }

    /// By scenario.
    pub fn batching_files(&self, folder: &Path) -> Vec<(String, PathBuf)> {
        let file = |(name, requests): (&String, &Requests)| {
            Some((name.clone(), files::normalize(&folder.join(requests.batching.as_ref()?))))
        };
        self.scenarios.iter().filter_map(file).collect()
    }

    pub fn scenarios_of<'a>(&'a self, target: &'a str) -> impl Iterator<Item = &'a str> {
        self.scenarios.iter().filter(move |(_, requests)| requests.target == target).map(|(name, _)| name.as_str())
    }

    pub fn target_of(&self, scenario: &str) -> Option<&Target> {
        Some(&self.targets.get(&self.scenarios.get(scenario)?.target)?.target)
    }

    pub fn endpoint_of(&self, scenario: &str) -> Option<&EndpointTarget> {
        self.target_of(scenario)?.endpoint()
    }

    /// Shows `change` each of its endpoints, with the one that serves the same scenario in `other`.
    pub fn change_endpoints(&mut self, other: &Self, change: impl Fn(&mut EndpointTarget, &EndpointTarget)) {
        for (scenario, requests) in &self.scenarios {
            let own = self.targets.get_mut(&requests.target).map(|pinned| &mut pinned.target.kind);
            if let (Some(TargetKind::Endpoint(own)), Some(other)) = (own, other.endpoint_of(scenario)) {
                change(own, other);
            }
        }
    }

    /// Gives each target that `blessed` has as well the model and the weights that it was pinned to there.
    pub fn pin_like(&mut self, blessed: &Self) {
        for (name, pinned) in &mut self.targets {
            let is_same_model = |then: &&Pinned| match (&then.target.kind, &pinned.target.kind) {
                (TargetKind::Candle(_), _) | (_, TargetKind::Candle(_)) => then.target.kind == pinned.target.kind,
                _ => then.target.weights == pinned.target.weights,
            };
            if let Some(then) = blessed.targets.get(name).filter(is_same_model) {
                *pinned = Pinned { target: pinned.target.clone(), ..then.clone() };
            }
        }
    }

    pub fn runs_sources(&self) -> bool {
        self.targets.values().any(|pinned| pinned.target.runs_sources())
    }

    fn application_of(&self, scenario: &str) -> Option<impl PartialEq + use<'_>> {
        self.scenarios.get(scenario).map(|requests| (&requests.run, &requests.prefix, &requests.body))
    }

    /// As the config gives them, with what it adds to their requests.
    pub fn has_the_targets_of(&self, other: &Self) -> bool {
        self.scenarios.keys().eq(other.scenarios.keys())
            && self.scenarios.keys().all(|scenario| self.target_of(scenario) == other.target_of(scenario))
            && self.scenarios.keys().all(|scenario| self.application_of(scenario) == other.application_of(scenario))
    }

    /// Its targets, if `other` serves each of its scenarios by the very same target and batcher.
    pub fn targets_shared_with(&self, other: &Self) -> Option<Vec<&Pinned>> {
        let shared = |(scenario, requests): (&String, &Requests)| {
            let (own, theirs) =
                (self.targets.get(&requests.target)?, other.targets.get(&other.scenarios.get(scenario)?.target)?);
            let sends_the_same = self.application_of(scenario) == other.application_of(scenario);
            (own == theirs && sends_the_same && self.batchers.get(scenario) == other.batchers.get(scenario))
                .then_some(own)
        };
        self.scenarios.iter().map(shared).collect::<Option<Vec<_>>>().filter(|targets| !targets.is_empty())
    }

    /// Whether both recipes, as far as they show, run the same code through the same routes.
    pub fn runs_the_same_as(&self, other: &Self) -> bool {
        let reads_files = other.sources_hash.is_some() && self.scenarios.values().any(Requests::reads_prompt_files);
        let same_sources = !self.runs_sources() && !reads_files || self.sources_hash == other.sources_hash;
        same_sources
            && self.has_the_targets_of(other)
            && (&self.routes, &self.batchers) == (&other.routes, &other.batchers)
    }
}

fn with_manifest(mut target: Target, plan: &Plan) -> Target {
    if let TargetKind::Cargo(cargo) = &mut target.kind {
        cargo.manifest_path = cargo.manifest_path.take().or(plan.manifest_path.clone());
    }
    target
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub time: String,
    pub machine: Facts,
    #[serde(default)]
    pub probe: Option<Probe>,
    /// The device that each scenario ran on.
    pub devices: BTreeMap<String, String>,
    pub records: Records,
}

impl Run {
    /// The scenarios whose target said that it was on a GPU, or was found on one.
    fn on_gpu(&self) -> BTreeSet<String> {
        let said = self.devices.iter().filter(|(_, device)| Claim::of_device(device, View::default()).is_some());
        let found = self.records.processes.iter().filter(|process| process.usage.gpu_memory_bytes.is_some());
        said.map(|(scenario, _)| scenario).chain(found.map(|process| &process.scenario)).cloned().collect()
    }
}

pub fn folder(plan: &Plan) -> PathBuf {
    plan.folder().join(FOLDER)
}

pub fn path(plan: &Plan, testbed: &str) -> PathBuf {
    folder(plan).join(format!("{testbed}.json"))
}

/// A baseline, as this gate understands it.
pub struct Found {
    pub path: PathBuf,
    pub file: BaselineFile,
    /// It was made on this testbed.
    pub own: bool,
    /// The scenarios that ran on a GPU.
    pub on_gpu: BTreeSet<String>,
}

/// Where a gate runs, for which baselines are loaded.
#[derive(Clone, Copy)]
pub struct Testbed<'a> {
    pub name: &'a str,
    pub plan: &'a Plan,
    pub machine: &'a Machine,
}

impl Testbed<'_> {
    pub fn load(self, text: &str, path: &Path) -> Result<Found> {
        let (file, own) = (BaselineFile::parse(text, path)?, path == self::path(self.plan, self.name));
        let mut found = Found { on_gpu: file.newest().on_gpu(), file, own, path: path.to_owned() };
        migration::migrate(&mut found, text, self);
        Ok(found)
    }

    /// Its baseline in the working tree, or else the newest of another's.
    pub fn find(self) -> Result<Option<Found>> {
        self.choose(listed(self.plan), files::read_text)
    }

    /// Every testbed's, but for those that cannot be read.
    pub fn all(self) -> Vec<Found> {
        listed(self.plan).into_iter().filter_map(|path| self.choose(vec![path], files::read_text).ok()?).collect()
    }

    /// Like [`Self::find`], among `paths` whose text `read` gives.
    pub fn choose(self, mut paths: Vec<PathBuf>, read: impl Fn(&Path) -> Result<String>) -> Result<Option<Found>> {
        let own = path(self.plan, self.name);
        let has_own = paths.contains(&own);
        paths.retain(|path| if has_own { *path == own } else { is_one(self.plan, path) });
        paths.sort();
        let found = paths.iter().map(|path| self.load(&read(path)?, path)).collect::<Result<Vec<_>>>()?;
        Ok(found.into_iter().max_by_key(|found| (found.own, found.file.newest().time.clone())))
    }
}

pub fn is_one(plan: &Plan, path: &Path) -> bool {
    path.parent() == Some(&folder(plan)) && path.extension().is_some_and(|end| end == "json")
}

pub fn listed(plan: &Plan) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        folder(plan).read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn require_known_version(text: &str, path: &Path, newest: u32, damaged: &dyn Fn(String) -> Error) -> Result<()> {
    let version = crate::input::json::format_version(text).map_err(|error| damaged(error.to_string()))?;
    if version <= newest {
        return Ok(());
    }
    let cause = format!("{} has format version {version}, and this gate reads up to {newest}", files::shown(path));
    Err(Error::input(cause).next("upgrade cargo-latency-gate"))
}

impl BaselineFile {
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let refuse = |problem: String| Error::input(format!("{}{problem}", files::shown(path)));
        let damaged = |problem: String| {
            refuse(format!(": {problem}")).next("restore the file from git, or run `cargo latency-gate bless` again")
        };
        if let Some(line) = files::conflict_line(text) {
            return Err(refuse(format!(":{line}: the baseline has merge-conflict markers")).next(
                "keep one side whole (`git checkout --ours` or `--theirs`), or run `cargo latency-gate bless` again",
            ));
        }
        require_known_version(text, path, VERSION, &damaged)?;
        let file: Self = serde_json::from_str(text).map_err(|error| damaged(error.to_string()))?;
        file.defect().map_or(Ok(file), |defect| Err(damaged(defect)))
    }

    fn defect(&self) -> Option<String> {
        let Recipe { commit, targets, scenarios, routes, .. } = &self.recipe;
        if self.runs.is_empty() {
            return Some("it has no runs".into());
        }
        if let Some(commit) = commit.as_ref().filter(|commit| !is_commit_id(commit)) {
            return Some(format!("`{commit}` is not a commit id"));
        }
        let unsound = |requests: &Requests| !targets.contains_key(&requests.target) || !requests.is_sound();
        if let Some((name, _)) = scenarios.iter().find(|(_, requests)| unsound(requests)) {
            return Some(format!("the scenario `{name}` has no target or no requests"));
        }
        let unsound =
            |graph: &Graph| !graph.is_sound() || graph.calls().keys().any(|name| !scenarios.contains_key(*name));
        if let Some((name, _)) = routes.iter().find(|(_, graph)| unsound(graph)) {
            return Some(format!("the route `{name}` is too large or calls a scenario that is not there"));
        }
        if let Some((name, _)) = self.recipe.batchers.iter().find(|(_, settings)| !settings.is_sound()) {
            return Some(format!("the batching of `{name}` is not possible"));
        }
        self.runs.iter().flat_map(|run| &run.records.requests).find_map(Record::defect).map(crate::text::defect)
    }

    pub fn newest(&self) -> &Run {
        &self.runs[self.runs.len() - 1]
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let value = serde_json::to_value(self).map_err(|error| Error::writing(path, error))?;
        files::write_atomically(path, &layout::readable(&value))
    }
}

/// As they are stored: to a tenth of a microsecond, and without what only a replay uses.
pub fn compact(records: Records) -> Records {
    Records { requests: records.requests.iter().map(compact_request).collect(), ..records }
}

fn compact_request(record: &Record) -> Record {
    // Text may give a prompt away.
    let first_tokens = |output: &Output| {
        let tokens = Vec::from_iter(output.tokens.iter().copied().take(TOKENS_KEPT));
        (!tokens.is_empty()).then(|| Output { prompt: output.prompt.clone(), tokens, text: String::new() }.into())
    };
    let rounded = |time: &f64| (time * 1e4).round() / 1e4;
    let of_call = |call: &Span| Span {
        start_ms: rounded(&call.start_ms),
        first_token_ms: call.first_token_ms.as_ref().map(rounded),
        end_ms: rounded(&call.end_ms),
        ..call.clone()
    };
    Record {
        calls: record.calls.as_ref().map(|calls| calls.iter().map(of_call).collect()),
        ttft_ms: record.ttft_ms.as_ref().map(rounded),
        gaps_ms: record.gaps_ms.iter().map(rounded).collect(),
        phases: BTreeMap::new(),
        output_hash: None,
        output: record.output.as_deref().and_then(first_tokens),
        repeated_output: record.repeated_output.as_deref().and_then(first_tokens),
        model_hash: record.model_hash.clone().filter(|_| (record.round, record.request) == (0, 0)),
        finish_ms: record.finish_ms.as_ref().map(rounded),
        connect_ms: None,
        // A reader takes a round for a process, and a process for one block, unless it is told otherwise.
        process: record.process.filter(|&process| process != record.round),
        block: record.block.filter(|&block| block > 0),
        untimed_ms: record.untimed_ms.as_ref().map(rounded),
        reset_ms: record.reset_ms.as_ref().map(rounded),
        // Throughput is computed from it.
        start_ms: record.send_lag_ms.and(record.start_ms.as_ref()).map(rounded),
        queue_ms: record.queue_ms.as_ref().map(rounded),
        send_lag_ms: record.send_lag_ms.as_ref().map(rounded),
        ..record.clone()
    }
}
