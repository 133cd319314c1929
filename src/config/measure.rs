//! The `measure` section.

use latency_gate_core::judge::ROUNDS_FOR_A_TAIL;
use latency_gate_core::plan::{Measure, Turns};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::apply;

use super::values::{Bytes, Count, Flag, Time, TimeOrOff, choice, plain};
use super::yaml::given;

const MOST: usize = 10_000;

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MeasureKeys {
    /// How the sides alternate
    turns: Option<TurnsWord>,
    /// Holds every worker to the same cores
    cores: Option<Count<1, MOST>>,
    /// What the sides together may use, such as 8GB
    memory: Option<Bytes>,
    /// Of one comparison, such as 10m
    time_limit: Option<Time>,
    /// For a worker to load or to answer, such as 5m
    timeout: Option<Time>,
    /// For one build, such as 2h
    build_timeout: Option<Time>,
    /// Of profile, bless, migrate and execute
    rounds: Option<Count<2, MOST>>,
    /// The most rounds of check
    max_rounds: Option<Count<ROUNDS_FOR_A_TAIL, MOST>>,
    /// The most warm-up passes
    max_warm_up: Option<Count<1, MOST>>,
    /// The short requests of the soak, which shows stalls and leaks
    long_life: Option<Count<0, MOST>>,
    /// Whether stored comparisons time the machine
    probe: Option<Flag>,
    /// For the untimed pass that says why a check is slower, such as 1m, or off
    explain: Option<TimeOrOff>,
}

choice!(TurnsWord(Option<Turns>):
    "auto" => None, "time" => Some(Turns::Time), "token" => Some(Turns::Token), "request" => Some(Turns::Request), "process" => Some(Turns::Process));

pub fn measure(keys: &MeasureKeys) -> Measure {
    let usual = Measure::default();
    Measure {
        turns: plain(&keys.turns).unwrap_or(usual.turns),
        cores: plain(&keys.cores),
        memory_bytes: plain(&keys.memory),
        time_limit: plain(&keys.time_limit).unwrap_or(usual.time_limit),
        timeout: plain(&keys.timeout).unwrap_or(usual.timeout),
        build_timeout: plain(&keys.build_timeout).unwrap_or(usual.build_timeout),
        rounds: plain(&keys.rounds).unwrap_or(usual.rounds),
        // Even, so that each side is loaded first equally often.
        max_rounds: plain(&keys.max_rounds).unwrap_or(usual.max_rounds).next_multiple_of(2),
        max_warm_up: plain(&keys.max_warm_up).unwrap_or(usual.max_warm_up),
        soak: plain(&keys.long_life),
        probe: plain(&keys.probe).unwrap_or(usual.probe),
        explain: plain(&keys.explain),
    }
}
