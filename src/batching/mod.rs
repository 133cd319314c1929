//! Triton's `config.pbtxt`, read into the batcher's settings and written from them.

mod pbtxt;
mod settings;
#[cfg(test)]
mod tests;

pub use settings::{parse, to_pbtxt};
