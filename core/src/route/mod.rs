//! A route's latency, composed by drawing measured requests through its call graph.

mod circuit;
mod draw;
mod graph;
mod run;

pub use circuit::Circuit;
pub use draw::{Anatomy, Calls, anatomy, draw, draw_together};
pub use graph::Graph;
pub use run::{Run, World};
