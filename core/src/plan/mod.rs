//! What a valid config says. Targets and requests are also stored in baselines, as the recipe.

mod endpoint;
mod load;
mod target;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use endpoint::{Api, Connections, EndpointTarget, Header, PORT};
pub use load::{Arrivals, Load};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
pub use target::*;

use crate::metric::{Check, Sla};
use crate::route::Graph;

#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// The config file, as an absolute path.
    pub file: PathBuf,
    /// `--manifest-path`, relative to the config, for the `cargo` targets that name none.
    pub manifest_path: Option<PathBuf>,
    pub targets: BTreeMap<String, Target>,
    pub scenarios: Vec<Scenario>,
    pub routes: Vec<Route>,
    pub reference: Reference,
    pub fail_on_drift: bool,
    pub testbed: Option<String>,
    pub measure: Measure,
    /// By scenario, in a pull request.
    pub base_workloads: BTreeMap<String, BaseWorkload>,
}

/// Says that a scenario's users' messages are those of a pull request's base.
#[derive(Debug, Clone)]
pub struct BaseWorkload {
    pub commit: String,
    /// The scenario as the pull request has it, unless it has removed it.
    pub proposed: Option<Requests>,
}

impl Plan {
    /// What the config's paths are relative to.
    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    pub fn scenario(&self, name: &str) -> Option<&Scenario> {
        self.scenarios.iter().find(|scenario| scenario.name == name)
    }

    /// Those that stand under `scenarios` in the config.
    pub fn written_scenarios(&self) -> impl Iterator<Item = &Scenario> + Clone {
        self.scenarios.iter().filter(|scenario| !scenario.is_an_application())
    }

    pub fn target_of(&self, scenario: &str) -> Option<&Target> {
        self.targets.get(&self.scenario(scenario)?.requests.as_ref()?.target)
    }

    /// Every scenario and route, with its checks.
    pub fn subjects(&self) -> impl Iterator<Item = (&str, &[Check])> {
        let scenarios = self.scenarios.iter().map(|scenario| (scenario.name.as_str(), &scenario.checks[..]));
        scenarios.chain(self.routes.iter().map(|route| (route.name.as_str(), &route.checks[..])))
    }

    pub fn subjects_mut(&mut self) -> impl Iterator<Item = (&str, &mut Vec<Check>)> {
        let scenarios = self.scenarios.iter_mut().map(|scenario| (scenario.name.as_str(), &mut scenario.checks));
        scenarios.chain(self.routes.iter_mut().map(|route| (route.name.as_str(), &mut route.checks)))
    }

    /// This config's check of the same subject and name as another's.
    pub(crate) fn check(&self, subject: &str, like: &Check) -> Option<&Check> {
        self.checks().find(|(name, check)| *name == subject && check.name == like.name).map(|(_, check)| check)
    }

    /// Every check, with its subject's name.
    pub fn checks(&self) -> impl Iterator<Item = (&str, &Check)> {
        self.subjects().flat_map(|(name, checks)| checks.iter().map(move |check| (name, check)))
    }

    /// The scenarios that can be measured: all of them, in a config loaded for measuring.
    pub fn requests(&self) -> BTreeMap<String, Requests> {
        self.scenarios.iter().filter_map(|scenario| Some((scenario.name.clone(), scenario.requests.clone()?))).collect()
    }

    pub fn graphs(&self) -> BTreeMap<String, Graph> {
        self.routes.iter().map(|route| (route.name.clone(), route.graph.clone())).collect()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Reference {
    #[default]
    Replay,
    Stored,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Measure {
    /// `None` leaves the choice to the gate.
    pub turns: Option<Turns>,
    pub cores: Option<usize>,
    pub memory_bytes: Option<u64>,
    pub time_limit: Duration,
    pub timeout: Duration,
    pub build_timeout: Duration,
    pub rounds: usize,
    pub max_rounds: usize,
    pub max_warm_up: usize,
    /// The requests of a soak. `None` leaves the number to the gate.
    pub soak: Option<usize>,
    pub probe: bool,
    /// For the untimed pass that explains a slowdown. `None` leaves it to the gate.
    pub explain: Option<Duration>,
}

impl Default for Measure {
    fn default() -> Self {
        Self {
            turns: None,
            cores: None,
            memory_bytes: None,
            time_limit: Duration::from_secs(600),
            timeout: Duration::from_secs(300),
            build_timeout: Duration::from_secs(2 * 3600),
            rounds: 10,
            max_rounds: 40,
            max_warm_up: 6,
            soak: None,
            probe: true,
            explain: None,
        }
    }
}

/// How the sides alternate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Turns {
    /// After a few milliseconds of work, wherever in a request that is.
    Time,
    Token,
    Request,
    Process,
}

impl Turns {
    /// Whether a request is interrupted.
    pub fn are_paced(self) -> bool {
        matches!(self, Self::Time | Self::Token)
    }
}

#[derive(Debug, Clone)]
pub struct Scenario {
    pub name: String,
    /// `None` in a config that only judges records.
    pub requests: Option<Requests>,
    pub checks: Vec<Check>,
    /// Its share of violations is among the checks.
    pub sla: Option<Sla>,
    /// The calls of a route that it serves at once.
    pub capacity: Option<usize>,
}

impl Scenario {
    /// It stands for a route's `run`, and is not in the config as a scenario.
    pub fn is_an_application(&self) -> bool {
        self.requests.as_ref().is_some_and(|requests| !requests.run.is_empty())
    }
}

pub const MOST_TOKENS: usize = 10_000_000;
pub const MOST_REQUESTS: usize = 10_000;
pub const MOST_TURNS: usize = 100;
pub const MOST_TOKENS_A_ROUND: usize = 100_000_000;

/// What a scenario sends to its target in each round.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    pub target: String,
    pub prompts: Prompts,
    /// Of a file of prompts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prompt_columns: Vec<Mapping>,
    pub output_tokens: usize,
    pub batch_size: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
    /// A Triton `config.pbtxt`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batching: Option<PathBuf>,
    /// `None` is greedy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Sampling>,
    /// The number of turns of each conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turns: Option<usize>,
    /// The command of a route's application, whose passes take the place of these requests once the target is warm.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub run: Vec<String>,
    /// This, `run` and `body` are each side's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<Prefix>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub body: Map<String, Value>,
}

/// A system prompt that a scenario's requests share.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prefix {
    Tokens(usize),
    File(PathBuf),
}

/// Says which column of a table holds a field.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mapping {
    pub field: String,
    pub column: String,
    /// The milliseconds in its unit of time.
    pub unit_ms: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub temperature: f64,
    pub top_p: Option<f64>,
    pub top_k: Option<usize>,
}

impl Requests {
    /// Greedy, and one at a time.
    pub fn new(target: &str, prompts: Prompts, output_tokens: usize) -> Self {
        Self {
            target: target.into(),
            prompts,
            prompt_columns: Vec::new(),
            output_tokens,
            batch_size: 1,
            count: None,
            load: None,
            batching: None,
            sampling: None,
            turns: None,
            run: Vec::new(),
            prefix: None,
            body: Map::new(),
        }
    }

    /// Whether a file may hold some of what a side's own application sends.
    pub fn reads_prompt_files(&self) -> bool {
        matches!(self.prompts, Prompts::File(_)) || matches!(self.prefix, Some(Prefix::File(_)))
    }

    /// Whether a config could have said this; a baseline's copy may have been edited.
    pub fn is_sound(&self) -> bool {
        let tokens = |count: &usize| (1..=MOST_TOKENS).contains(count);
        let prompts = match &self.prompts {
            Prompts::Tokens(lengths) => {
                let passes = self.count.unwrap_or(1).div_ceil(lengths.len().max(1));
                let in_a_round = || lengths.iter().sum::<usize>().saturating_mul(passes);
                !lengths.is_empty() && lengths.iter().all(tokens) && in_a_round() <= MOST_TOKENS_A_ROUND
            }
            Prompts::File(_) | Prompts::FromTrace => true,
        };
        prompts
            && self.load.as_ref().is_none_or(Load::is_sound)
            && tokens(&self.output_tokens)
            && self.batch_size > 0
            && self.turns.is_none_or(|turns| (1..=MOST_TURNS).contains(&turns))
            && !matches!(&self.prefix, Some(Prefix::Tokens(length)) if !tokens(length))
            && self.count.is_none_or(|count| (1..=MOST_REQUESTS).contains(&count))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prompts {
    Tokens(Vec<usize>),
    File(PathBuf),
    /// Synthetic, with the lengths that the load's trace gives.
    FromTrace,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub name: String,
    pub graph: Graph,
    pub checks: Vec<Check>,
}
