//! Numbers in, intervals out. `docs/verdict.md` explains the methods.

pub mod absolute;
pub mod describe;
pub mod exceedance;
pub mod histogram;
pub mod looks;
pub mod paired;
pub mod share;
pub mod unpaired;
pub mod variance;

use serde::{Deserialize, Serialize};

/// A slower core, or a machine's drift, explains a slowdown of up to this factor and no more.
pub const GROSS_FACTOR: f64 = 1.5;

/// A value and its interval. What the sample cannot give is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub value: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

impl Estimate {
    /// Keeps rounding in the last digits from deciding a verdict.
    const SLACK: f64 = 1e-9;

    pub fn without_interval(value: f64) -> Self {
        Self { value: Some(value), low: None, high: None }
    }

    /// `value`, reaching `below` down and `above` up.
    pub fn around(value: f64, below: f64, above: f64) -> Self {
        Self { value: Some(value), low: Some(value - below), high: Some(value + above) }
    }

    /// Applies an increasing function. A bound that leaves the finite numbers becomes unknown.
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        let apply = |number: Option<f64>| number.map(&function).filter(|result| result.is_finite());
        Self { value: apply(self.value), low: apply(self.low), high: apply(self.high) }
    }

    /// One over each figure, which must be positive.
    pub fn inverse(self) -> Self {
        Self { value: self.value, low: self.high, high: self.low }.map(f64::recip)
    }

    pub fn is_over(self, limit: f64) -> bool {
        self.low.is_some_and(|low| low > limit + Self::SLACK)
    }

    pub fn is_under(self, limit: f64) -> bool {
        self.high.is_some_and(|high| high <= limit + Self::SLACK)
    }
}

/// The chances of error that one test may spend at one look. They set an interval's two ends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Risk {
    pub false_failure: f64,
    pub false_pass: f64,
}
