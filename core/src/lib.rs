//! What `cargo latency-gate` decides, apart from how it measures and what it prints.
//!
//! Values go in and values come out. There is no file, process, clock, network or sentence here,
//! which `clippy.toml` enforces. `docs/architecture.md` has the map.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), warn(unused_crate_dependencies))]

pub mod audit;
pub mod batching;
pub mod bisect;
pub mod describe;
pub mod explain;
pub mod history;
pub mod judge;
pub mod metric;
pub mod note;
pub mod observations;
pub mod plan;
pub mod policy;
pub mod quantity;
pub mod record;
pub mod route;
pub mod schedule;
pub mod shard;
pub mod sizing;
pub mod stats;
pub mod sweep;
