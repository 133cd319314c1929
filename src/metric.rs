//! What can be checked: a metric, a statistic of it, and the limits on that.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    Ttft,
    Tpot,
    Tbt,
    Total,
    Queue,
    SendLag,
    ErrorRate,
    /// The share of requests that break the scenario's [`Sla`].
    Sla,
    Throughput,
    Goodput,
}

/// What a metric is counted in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Milliseconds,
    /// Of all requests, as a fraction.
    Share,
    /// Requests a second. Here more is better, and a budget is a floor.
    PerSecond,
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Milliseconds => "ms",
            Self::Share => "share",
            Self::PerSecond => "per_second",
        }
    }
}

impl Metric {
    pub const TIMES: [Self; 6] = [Self::Ttft, Self::Tpot, Self::Tbt, Self::Total, Self::Queue, Self::SendLag];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ttft => "ttft",
            Self::Tpot => "tpot",
            Self::Tbt => "tbt",
            Self::Total => "total",
            Self::Queue => "queue",
            Self::SendLag => "send_lag",
            Self::ErrorRate => "error_rate",
            Self::Sla => "sla",
            Self::Throughput => "throughput",
            Self::Goodput => "goodput",
        }
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::ErrorRate | Self::Sla => Unit::Share,
            Self::Throughput | Self::Goodput => Unit::PerSecond,
            _ => Unit::Milliseconds,
        }
    }

    pub fn is_time(self) -> bool {
        self.unit() == Unit::Milliseconds
    }

    pub fn needs_two_tokens(self) -> bool {
        matches!(self, Self::Tpot | Self::Tbt)
    }

    pub fn needs_load(self) -> bool {
        matches!(self, Self::Queue | Self::SendLag | Self::Throughput | Self::Goodput)
    }

    /// Whether a failed request counts as the slowest of this metric.
    pub fn ranks_failures(self) -> bool {
        matches!(self, Self::Ttft | Self::Tpot | Self::Total)
    }

    pub fn at(self, statistic: Statistic) -> CheckName {
        CheckName { metric: self, statistic }
    }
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
    /// How to write it instead.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.strip_prefix('p').and_then(|number| number.parse::<f64>().ok());
        match (text, percent.filter(|percent| (0.01..=99.99).contains(percent))) {
            ("mean", _) => Ok(Self::Mean),
            ("tail", _) => Ok(Self::Tail),
            (_, Some(percent)) => Ok(Self::Percentile(percent)),
            _ => Err("the statistics are `mean`, `tail` and percentiles such as `p50` or `p99.9`".into()),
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
    /// How to write it instead.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let rates = [Metric::ErrorRate, Metric::Throughput, Metric::Goodput];
        if let Some(rate) = rates.into_iter().find(|rate| rate.name() == text) {
            return Ok(rate.at(Statistic::Mean));
        }
        let how = "write `ttft`, `tpot`, `tbt`, `total`, `queue` or `send_lag` with a statistic, as in `tpot.p50`; \
                   or `error_rate`, `throughput` or `goodput` alone";
        let (metric, statistic) = text.split_once('.').ok_or(how)?;
        Ok(Metric::TIMES.into_iter().find(|known| known.name() == metric).ok_or(how)?.at(statistic.parse()?))
    }
}

impl From<CheckName> for String {
    fn from(name: CheckName) -> Self {
        name.to_string()
    }
}

impl TryFrom<String> for CheckName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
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

    /// Whether it says anything about speed.
    pub fn is_of_speed(&self) -> bool {
        self.name.metric != Metric::ErrorRate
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
        for name in ["ttft.p50", "tpot.mean", "tbt.tail", "total.p99.9", "send_lag.p99", "error_rate", "goodput"] {
            assert_eq!(name.parse::<CheckName>().unwrap().to_string(), name);
        }
        for name in ["tpot", "itl.p50", "tpot.p100", "tpot.p0", "tpot.p999", "tpot.pnan", "tpot.median", "goodput.p50"]
        {
            assert!(name.parse::<CheckName>().is_err(), "{name}");
        }
    }
}
