//! The binary as users run it, on scratch repositories and a worker with made-up times.

#[cfg(feature = "candle")]
mod built_in;
mod cargo_target;
mod comment;
mod compare;
mod faults;
mod github_mock;
mod init;
mod judging;
mod project;
mod pull_request;
mod replay;
mod shards;
mod stored;
mod turns;
