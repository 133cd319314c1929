//! Records in files: the gate's own, production logs, and other tools' results.

pub mod import;
pub mod jsonl;
pub mod log;
pub mod simulated;
pub mod traces;
