//! A route's latency, composed by drawing measured requests through its call graph.

mod circuit;
mod draw;
mod graph;
pub mod learn;
pub mod passes;
mod run;
pub mod span;

pub use circuit::Circuit;
pub use draw::{Anatomy, Calls, anatomy, draw, draw_together};
pub use graph::{Extent, Graph};
pub use run::{Run, World};
pub use span::Span;

const OF_AN_APPLICATION: &str = "/run";
const OF_A_FAN_OUT: &str = "/fan-out-";

/// What the passes of a route's application are recorded as.
pub fn application_name(route: &str) -> String {
    [route, OF_AN_APPLICATION].concat()
}

/// What the real runs of a route's fan-out are recorded as. They are numbered from 1.
pub fn fan_out_name(route: &str, number: usize) -> String {
    [route, OF_A_FAN_OUT, &number.to_string()].concat()
}

/// Whether `name` is one that the two functions above can give for that route.
pub fn is_part_of(route: &str, name: &str) -> bool {
    name.strip_prefix(route).is_some_and(|end| end == OF_AN_APPLICATION || end.starts_with(OF_A_FAN_OUT))
}
