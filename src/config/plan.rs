//! What a valid config says. Targets and requests are also stored in baselines, as the recipe.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{EndpointTarget, Load};
use crate::error::{Error, Result};
use crate::files;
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
}

impl Plan {
    /// What the config's paths are relative to.
    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    pub fn scenario(&self, name: &str) -> Option<&Scenario> {
        self.scenarios.iter().find(|scenario| scenario.name == name)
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
    pub(super) fn check(&self, subject: &str, like: &Check) -> Option<&Check> {
        self.checks().find(|(name, check)| *name == subject && check.name == like.name).map(|(_, check)| check)
    }

    /// Every check, with its subject's name.
    pub fn checks(&self) -> impl Iterator<Item = (&str, &Check)> {
        self.subjects().flat_map(|(name, checks)| checks.iter().map(move |check| (name, check)))
    }

    /// Refuses a config with which a gate could only pass.
    pub fn require_checks(&self) -> Result<()> {
        self.checks().find(|(_, check)| check.is_of_speed() || check.line.is_some()).map(drop).ok_or_else(|| {
            Error::input(format!("{} has no checks, so there is nothing to pass or fail", files::shown(&self.file)))
                .next("add `checks: { tpot.p50: { tolerance: 5% } }` to a scenario")
        })
    }

    /// The scenarios that can be measured: all of them, in a config loaded for measuring.
    pub fn requests(&self) -> BTreeMap<String, Requests> {
        self.scenarios.iter().filter_map(|scenario| Some((scenario.name.clone(), scenario.requests.clone()?))).collect()
    }

    /// The scenario that a command is about: the one that was named, or else the only one.
    pub fn scenario_meant(&self, named: Option<&str>) -> Result<&Scenario> {
        let names = self.scenarios.iter().map(|scenario| scenario.name.as_str());
        match (named, &self.scenarios[..]) {
            (None, [only]) => Ok(only),
            (None, _) => Err(Error::input("the config has several scenarios")
                .next(format!("give `--scenario` one of {}", crate::text::quoted(names)))),
            (Some(name), _) => self.scenario(name).ok_or_else(|| {
                Error::input(format!("the config has no scenario `{name}`")).next(crate::text::suggest(name, names))
            }),
        }
    }

    /// With only that scenario, if one is named, and the routes that call nothing else.
    pub fn narrowed_to(mut self, scenario: Option<&str>) -> Result<Self> {
        let Some(scenario) = scenario else { return Ok(self) };
        self.scenarios = vec![self.scenario_meant(Some(scenario))?.clone()];
        self.routes.retain(|route| route.graph.calls().into_keys().all(|called| called == scenario));
        Ok(self)
    }

    /// With only that route, or all if none is named, and the scenarios that they call.
    pub fn narrowed_to_route(mut self, name: Option<&str>) -> Result<Self> {
        if let Some(name) = name.filter(|name| self.routes.iter().all(|route| route.name != *name)) {
            let known = self.routes.iter().map(|route| route.name.as_str());
            return Err(
                Error::input(format!("the config has no route `{name}`")).next(crate::text::suggest(name, known))
            );
        }
        self.routes.retain(|route| name.is_none_or(|name| name == route.name));
        self.scenarios.retain(|scenario| {
            self.routes.iter().any(|route| route.graph.calls().contains_key(scenario.name.as_str()))
        });
        Ok(self)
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
    pub rounds: usize,
    pub max_rounds: usize,
    pub max_warm_up: usize,
    pub probe: bool,
}

impl Default for Measure {
    fn default() -> Self {
        Self {
            turns: None,
            cores: None,
            memory_bytes: None,
            time_limit: Duration::from_secs(600),
            timeout: Duration::from_secs(300),
            rounds: 10,
            max_rounds: 40,
            max_warm_up: 6,
            probe: true,
        }
    }
}

/// How the two sides alternate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turns {
    Token,
    Request,
    Process,
}

impl Display for Turns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Token => "token",
            Self::Request => "request",
            Self::Process => "process",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Target {
    #[serde(flatten)]
    pub kind: TargetKind,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Run in each side's checkout before anything is timed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub build: Vec<String>,
    /// Files and folders that the worker loads and git may not hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub weights: Vec<PathBuf>,
}

impl Target {
    /// Whether the repository's own code is what runs.
    pub fn runs_sources(&self) -> bool {
        !matches!(self.kind, TargetKind::Candle(_)) && !self.is_remote()
    }

    pub fn endpoint(&self) -> Option<&EndpointTarget> {
        if let TargetKind::Endpoint(endpoint) = &self.kind { Some(endpoint) } else { None }
    }

    pub fn is_remote(&self) -> bool {
        self.endpoint().is_some_and(EndpointTarget::is_remote)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TargetKind {
    Candle(CandleTarget),
    Cargo(CargoTarget),
    Command(Vec<String>),
    Endpoint(EndpointTarget),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CandleTarget {
    /// A hub name, a folder or a GGUF file.
    pub model: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// A GGUF file inside the repository or folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// Where `tokenizer.json` comes from, if not from beside the weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokenizer: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub random_weights: bool,
    pub device: Device,
    pub dtype: Dtype,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    Auto,
    Cpu,
    Cuda(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dtype {
    Auto,
    F32,
    F16,
    Bf16,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CargoTarget {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest_path: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    /// `None` stands for the package's only binary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<(ProgramKind, String)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    pub default_features: bool,
    pub profile: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProgramKind {
    Bin,
    Bench,
    Example,
}

impl ProgramKind {
    /// Cargo's word, which is also the config's key.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bin => "bin",
            Self::Bench => "bench",
            Self::Example => "example",
        }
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

pub const MOST_TOKENS: usize = 10_000_000;
pub const MOST_REQUESTS: usize = 10_000;
const MOST_TOKENS_A_ROUND: usize = 100_000_000;

/// What a scenario sends to its target in each round.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    pub target: String,
    pub prompts: Prompts,
    pub output_tokens: usize,
    pub batch_size: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
    /// A Triton `config.pbtxt`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batching: Option<PathBuf>,
}

impl Requests {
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
