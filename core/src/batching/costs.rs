//! What a batch of each size takes.

use std::collections::BTreeMap;

/// A batch of this size was formed, and the costs do not reach it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UnmeasuredSize(pub usize);

/// Times in ms by batch size; never empty.
#[derive(Debug, Clone)]
pub struct Costs(BTreeMap<usize, f64>);

impl Costs {
    pub fn new(measured: BTreeMap<usize, f64>) -> Option<Self> {
        (!measured.is_empty()).then_some(Self(measured))
    }

    pub fn measured(&self) -> &BTreeMap<usize, f64> {
        &self.0
    }

    /// A straight line between the measured sizes on either side, and nothing outside them.
    pub fn of(&self, size: usize) -> Result<f64, UnmeasuredSize> {
        match (self.0.range(..=size).next_back(), self.0.range(size..).next()) {
            (Some((&below, &cost)), _) if below == size => Ok(cost),
            (Some((&below, low)), Some((&above, high))) => {
                Ok(low + (high - low) * (size - below) as f64 / (above - below) as f64)
            }
            _ => Err(UnmeasuredSize(size)),
        }
    }
}
