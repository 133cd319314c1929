//! What can be checked: a metric, a statistic of it, and the limits on that.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumIter)]
pub enum Metric {
    Ttft,
    Tpot,
    /// TPOT over the last quarter of an answer, which shows work that grows with it.
    LateTpot,
    Tbt,
    Total,
    Queue,
    SendLag,
    ErrorRate,
    /// The share of requests that break the scenario's [`Sla`].
    Sla,
    /// Of the greedy tokens up to each answer's first difference from the baseline's, the share that differ.
    OutputMismatch,
    Throughput,
    Goodput,
    Memory,
    /// The peak once it is warm, which a higher one during the load would hide.
    ServingMemory,
    GpuMemory,
    LoadTime,
    /// These three are of one decoded token, in a traced start.
    GpuTime,
    GpuKernels,
    GpuReads,
    /// These four are of one run of a route.
    Calls,
    /// Those of its longest series that wait for each other. A small machine may not show lost overlap in the time.
    SerialCalls,
    InputTokens,
    OutputTokens,
}

/// A metric's row in the table. [`Record::samples`](crate::record::Record::samples) gives its values.
#[derive(Debug, Clone, Copy)]
pub struct Definition {
    pub name: &'static str,
    pub unit: Unit,
    pub needs: Needs,
    /// It has one value for each start of a target, and none for a request.
    pub of_process: bool,
    /// It comes from a trace of the GPU, in a start that is not timed.
    pub is_traced: bool,
    /// A failed request counts as the slowest.
    pub ranks_failures: bool,
    /// It counts from the scheduled start, so the gate's own lateness in sending is part of it.
    pub includes_send_lag: bool,
    /// A route has it.
    pub of_routes: bool,
    /// A candidate with under this share of the baseline's output tokens did too little work to pass.
    pub least_output: Option<f64>,
}

/// What a scenario must have for a metric to exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    TwoTokens,
    Load,
}

/// What a metric is counted in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Unit {
    #[strum(serialize = "ms")]
    Milliseconds,
    /// Of all requests, as a fraction.
    Share,
    /// Requests a second. Here more is better, and a budget is a floor.
    PerSecond,
    Bytes,
    Count,
}

/// A server may pass its cap by a token to finish a character, so totals are compared down to this share.
pub const SAME_OUTPUT: f64 = 0.99;
/// Under this share of the baseline's tokens, even the speed of each token is no fair comparison.
pub const COMPARABLE_OUTPUT: f64 = 0.9;

impl Metric {
    /// The table of metrics.
    pub const fn definition(self) -> Definition {
        const TIME: Definition = Definition {
            name: "",
            unit: Unit::Milliseconds,
            needs: Needs::Nothing,
            of_process: false,
            is_traced: false,
            ranks_failures: false,
            includes_send_lag: false,
            of_routes: false,
            least_output: None,
        };
        const LATENCY: Definition =
            Definition { ranks_failures: true, includes_send_lag: true, of_routes: true, ..TIME };
        const DECODING: Definition =
            Definition { needs: Needs::TwoTokens, least_output: Some(COMPARABLE_OUTPUT), ..TIME };
        const WAIT: Definition = Definition { needs: Needs::Load, ..TIME };
        const SHARE: Definition = Definition { unit: Unit::Share, ..TIME };
        const RATE: Definition = Definition { unit: Unit::PerSecond, least_output: Some(SAME_OUTPUT), ..WAIT };
        const MEMORY: Definition = Definition { unit: Unit::Bytes, of_process: true, ..TIME };
        const TRACED: Definition = Definition { needs: Needs::TwoTokens, of_process: true, is_traced: true, ..TIME };
        const COUNT: Definition = Definition { unit: Unit::Count, of_routes: true, ..TIME };
        match self {
            Self::Ttft => Definition { name: "ttft", ..LATENCY },
            Self::Tpot => Definition { name: "tpot", ranks_failures: true, ..DECODING },
            Self::LateTpot => Definition { name: "late_tpot", ranks_failures: true, ..DECODING },
            Self::Tbt => Definition { name: "tbt", ..DECODING },
            Self::Total => Definition { name: "total", least_output: Some(SAME_OUTPUT), ..LATENCY },
            Self::Queue => Definition { name: "queue", ..WAIT },
            Self::SendLag => Definition { name: "send_lag", ..WAIT },
            Self::ErrorRate => Definition { name: "error_rate", ..SHARE },
            Self::Sla => Definition { name: "sla", includes_send_lag: true, ..SHARE },
            Self::OutputMismatch => Definition { name: "output_mismatch", ..SHARE },
            Self::Throughput => Definition { name: "throughput", ..RATE },
            Self::Goodput => Definition { name: "goodput", includes_send_lag: true, ..RATE },
            Self::Memory => Definition { name: "memory", ..MEMORY },
            Self::ServingMemory => Definition { name: "serving_memory", ..MEMORY },
            Self::GpuMemory => Definition { name: "gpu_memory", ..MEMORY },
            Self::LoadTime => Definition { name: "load_time", of_process: true, ..TIME },
            Self::GpuTime => Definition { name: "gpu_time", ..TRACED },
            Self::GpuKernels => Definition { name: "gpu_kernels", unit: Unit::Count, ..TRACED },
            Self::GpuReads => Definition { name: "gpu_reads", unit: Unit::Count, ..TRACED },
            Self::Calls => Definition { name: "calls", ..COUNT },
            Self::SerialCalls => Definition { name: "serial_calls", ..COUNT },
            Self::InputTokens => Definition { name: "input_tokens", ..COUNT },
            Self::OutputTokens => Definition { name: "output_tokens", ..COUNT },
        }
    }

    /// Those that a check can name. An SLA's check comes with its `sla`.
    pub fn nameable() -> impl Iterator<Item = Self> {
        Self::iter().filter(|&metric| metric != Self::Sla)
    }

    /// Those that take a statistic.
    pub fn times() -> impl Iterator<Item = Self> {
        Self::iter().filter(|metric| metric.is_time())
    }

    pub fn name(self) -> &'static str {
        self.definition().name
    }

    pub fn unit(self) -> Unit {
        self.definition().unit
    }

    /// Of a request.
    pub fn is_time(self) -> bool {
        self.unit() == Unit::Milliseconds && !self.is_of_process()
    }

    /// It adds up a route's calls, and no scenario has it.
    pub fn counts_calls(self) -> bool {
        self.unit() == Unit::Count && self.definition().of_routes
    }

    pub fn is_of_process(self) -> bool {
        self.definition().of_process
    }

    pub fn is_traced(self) -> bool {
        self.definition().is_traced
    }

    pub fn needs_two_tokens(self) -> bool {
        self.definition().needs == Needs::TwoTokens
    }

    pub fn needs_load(self) -> bool {
        self.definition().needs == Needs::Load
    }

    pub fn ranks_failures(self) -> bool {
        self.definition().ranks_failures
    }

    pub fn at(self, statistic: Statistic) -> CheckName {
        CheckName { metric: self, statistic }
    }
}

/// Which part of a check's name is wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum WrongName {
    UnknownMetric,
    UnknownStatistic,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Statistic {
    Mean,
    /// In percent, strictly between 0 and 100.
    Percentile(f64),
    /// The mean of the slowest 3%.
    Tail,
}

impl Statistic {
    pub const MEDIAN: Self = Self::Percentile(50.0);

    /// Whether it rests on a few of the samples, and so needs many.
    pub fn is_far(self) -> bool {
        self != Self::MEDIAN && self != Self::Mean
    }
}

impl Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mean => f.write_str("mean"),
            Self::Percentile(percent) => write!(f, "p{percent}"),
            Self::Tail => f.write_str("tail"),
        }
    }
}

impl FromStr for Statistic {
    type Err = WrongName;

    fn from_str(text: &str) -> Result<Self, WrongName> {
        let percent = text.strip_prefix('p').and_then(|number| number.parse::<f64>().ok());
        match (text, percent) {
            ("mean", _) => Ok(Self::Mean),
            ("tail", _) => Ok(Self::Tail),
            (_, Some(percent @ 0.01..=99.99)) => Ok(Self::Percentile(percent)),
            _ => Err(WrongName::UnknownStatistic),
        }
    }
}

/// A check's name, such as `tpot.p50`. A metric that is no time has only its mean, which is not written.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CheckName {
    pub metric: Metric,
    pub statistic: Statistic,
}

impl Display for CheckName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.metric.name())?;
        if self.metric.is_time() { write!(f, ".{}", self.statistic) } else { Ok(()) }
    }
}

impl FromStr for CheckName {
    type Err = WrongName;

    fn from_str(text: &str) -> Result<Self, WrongName> {
        let text = text.trim().to_ascii_lowercase();
        let named =
            |name: &str| Metric::nameable().find(|metric| metric.name() == name).ok_or(WrongName::UnknownMetric);
        match text.split_once('.') {
            Some((metric, statistic)) if named(metric)?.is_time() => Ok(named(metric)?.at(statistic.parse()?)),
            None if !named(&text)?.is_time() => Ok(named(&text)?.at(Statistic::Mean)),
            _ => Err(WrongName::UnknownMetric),
        }
    }
}

impl From<CheckName> for String {
    fn from(name: CheckName) -> Self {
        name.to_string()
    }
}

impl TryFrom<String> for CheckName {
    type Error = WrongName;

    fn try_from(text: String) -> Result<Self, WrongName> {
        text.parse()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: CheckName,
    /// The largest acceptable slowdown, as a fraction.
    pub tolerance: Option<f64>,
    /// In the metric's unit. Only the checks of routes are stored, and those are times.
    #[serde(rename = "budget_ms")]
    pub budget: Option<f64>,
    /// Where the config has it.
    pub line: Option<usize>,
}

impl Check {
    /// The share of requests that may fail where the config does not say.
    pub const USUAL_ERROR_RATE: f64 = 0.01;

    pub fn usual_error_rate() -> Self {
        let name = Metric::ErrorRate.at(Statistic::Mean);
        Self { name, tolerance: None, budget: Some(Self::USUAL_ERROR_RATE), line: None }
    }

    /// A new quantisation makes up to a fifth of the tokens differ, and a lost layer over half.
    pub fn usual_output_mismatch() -> Self {
        Self { name: Metric::OutputMismatch.at(Statistic::Mean), tolerance: None, budget: Some(0.3), line: None }
    }

    /// Whether it says anything about speed.
    pub fn is_of_speed(&self) -> bool {
        !self.is_of_failures() && !self.is_of_answers()
    }

    /// Whether it rests on the times of requests, and not on what their process takes.
    pub fn is_of_requests_speed(&self) -> bool {
        self.is_of_speed() && !self.name.metric.is_of_process()
    }

    pub fn is_of_failures(&self) -> bool {
        self.name.metric == Metric::ErrorRate
    }

    pub fn is_of_answers(&self) -> bool {
        self.name.metric == Metric::OutputMismatch
    }

    /// It is not in the config, and holds only where both sides' answers can be compared.
    pub fn is_optional(&self) -> bool {
        self.is_of_answers() && self.line.is_none()
    }
}

/// Limits on every single request, in ms.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sla(pub Vec<(Metric, f64)>);

impl Sla {
    pub fn limit(&self, metric: Metric) -> Option<f64> {
        self.0.iter().find(|(limited, _)| *limited == metric).map(|&(_, limit)| limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip_and_nonsense_is_refused() {
        for name in
            ["ttft.p50", "tpot.mean", "tbt.tail", "total.p99.9", "send_lag.p99", "error_rate", "goodput", "load_time"]
        {
            assert_eq!(name.parse::<CheckName>().unwrap().to_string(), name);
        }
        for name in ["tpot", "itl.p50", "tpot.p100", "tpot.p0", "tpot.p999", "tpot.pnan", "tpot.median", "goodput.p50"]
        {
            assert!(name.parse::<CheckName>().is_err(), "{name}");
        }
    }
}
