//! How requests arrive.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{MOST_REQUESTS, Mapping};

/// At least one of the two is given.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// Without them, a request is sent whenever another ends.
    pub arrivals: Option<Arrivals>,
    /// The most requests in flight.
    pub concurrency: Option<usize>,
}

/// Rates are in requests a second.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrivals {
    Poisson(f64),
    Constant(f64),
    Bursts {
        size: usize,
        every_ms: f64,
    },
    Trace {
        file: PathBuf,
        scale: f64,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        columns: Vec<Mapping>,
    },
}

impl Load {
    /// Whether a request that is due can have to wait in the gate.
    pub fn can_queue(&self) -> bool {
        self.arrivals.is_some() && self.concurrency.is_some()
    }

    pub fn is_sound(&self) -> bool {
        self.concurrency != Some(0)
            && match self.arrivals {
                None => self.concurrency.is_some(),
                Some(
                    Arrivals::Poisson(number) | Arrivals::Constant(number) | Arrivals::Trace { scale: number, .. },
                ) => number >= 1e-6,
                Some(Arrivals::Bursts { size, every_ms }) => {
                    (1..=MOST_REQUESTS).contains(&size) && (0.0..=1e9).contains(&every_ms)
                }
            }
    }
}
