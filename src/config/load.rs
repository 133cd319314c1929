//! A scenario's `load`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::plan::MOST_REQUESTS;
use super::yaml::{Node, Parsed};
use crate::text::{milliseconds, per_second};
use crate::units;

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
    Bursts { size: usize, every_ms: f64 },
    Trace { file: PathBuf, scale: f64 },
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

    pub fn describe(&self) -> String {
        let arrivals = self.arrivals.as_ref().map(|arrivals| match arrivals {
            Arrivals::Poisson(rate) => format!("Poisson arrivals at {}", per_second(*rate)),
            Arrivals::Constant(rate) => format!("a constant {}", per_second(*rate)),
            Arrivals::Bursts { size, every_ms } => format!("bursts of {size} every {}", milliseconds(*every_ms)),
            Arrivals::Trace { file, scale } => format!("the trace {} at {scale} times its rate", file.display()),
        });
        arrivals
            .into_iter()
            .chain(self.concurrency.map(|count| format!("{count} at a time")))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

pub(super) fn load(node: &Node) -> Parsed<Load> {
    let fields = node.fields(&["concurrency", "rate", "arrivals", "bursts", "trace", "scale"])?;
    for (key, owner) in [("arrivals", "rate"), ("scale", "trace")] {
        if let Some(stray) = fields.get(key).filter(|_| fields.get(owner).is_none()) {
            return Err(
                stray.problem(format!("`{key}` belongs to `{owner}`"), format!("add `{owner}`, or remove this"))
            );
        }
    }
    let arrivals = match fields.at_most_one(&["rate", "bursts", "trace"])? {
        Some(("rate", rate)) => {
            let kinds = [("poisson", Arrivals::Poisson as fn(f64) -> Arrivals), ("constant", Arrivals::Constant)];
            let kind = fields.optional("arrivals", |node| node.choice(&kinds))?.unwrap_or(Arrivals::Poisson);
            Some(kind(rate.read("a rate", units::per_second)?))
        }
        Some(("bursts", bursts)) => {
            let fields = bursts.fields(&["size", "every"])?;
            let every_ms = fields.required("every", "2s")?.read("a time", units::milliseconds)?;
            Some(Arrivals::Bursts { size: fields.required("size", "20")?.count(1, MOST_REQUESTS)?, every_ms })
        }
        Some((_, file)) => {
            let scale = fields.optional("scale", |node| node.read("a factor", units::factor))?.unwrap_or(1.0);
            Some(Arrivals::Trace { file: file.text()?.into(), scale })
        }
        None => None,
    };
    let load = Load { arrivals, concurrency: fields.optional("concurrency", |node| node.count(1, MOST_REQUESTS))? };
    load.is_sound()
        .then_some(load)
        .ok_or_else(|| node.problem("the `load` is empty", "add `concurrency`, `rate`, `bursts` or `trace`"))
}
