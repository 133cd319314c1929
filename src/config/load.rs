//! A scenario's `load`.

use latency_gate_core::plan::{Arrivals, Load, MOST_REQUESTS};

use super::yaml::{Node, Parsed};
use crate::units;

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
