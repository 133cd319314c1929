//! The binary as users run it, on scratch repositories and a worker with made-up times.

mod accept;
mod answers;
mod applications;
mod audit;
mod bisect;
#[cfg(feature = "candle")]
mod built_in;
mod cargo_target;
mod causes;
#[cfg(target_os = "linux")]
mod checkouts;
mod clocks;
mod comment;
mod compare;
mod coverage;
mod ending;
mod endpoint;
mod faults;
mod github_mock;
#[cfg(target_os = "linux")]
mod gpu;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod gpu_work;
mod history;
#[cfg(feature = "candle")]
mod hub;
mod imports;
mod init;
mod judging;
mod layout;
mod load;
mod manual;
mod migrate;
mod other_ci;
#[cfg(target_os = "linux")]
mod own_files;
mod project;
mod pull_request;
mod repeats;
mod replay;
mod reports;
mod requests;
mod robustness;
mod routes;
mod scenarios;
mod server;
mod shards;
mod stored;
mod three_sides;
mod traces;
mod turns;
#[cfg(target_os = "linux")]
mod usage;
