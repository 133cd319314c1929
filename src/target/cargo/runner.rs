//! What `cargo run` would give a program, as cargo itself says: the gate is its runner, and prints what it is given.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::error::{Error, Result};
use crate::target::Site;

/// The hidden subcommand.
pub const COMMAND: &str = "cargo-runner";

#[derive(Serialize, Deserialize)]
pub struct Given {
    pub variables: BTreeMap<String, String>,
}

pub fn print_what_is_given() -> ExitCode {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    match serde_json::to_writer(std::io::stdout(), &Given { variables: variables.collect() }) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

/// Makes the gate the runner, in place of any that the user has set, for as long as the returned folder lasts.
pub fn set(cargo: &mut Command, host: &str, site: Site) -> Result<TempDir> {
    // Cargo splits a runner at its spaces, which the gate's own path may have.
    let link = || -> std::io::Result<(TempDir, PathBuf)> {
        let (folder, gate) = (TempDir::new()?, std::env::current_exe()?);
        let link = folder.path().join("gate");
        std::os::unix::fs::symlink(
            site.checkout.map_or(gate.clone(), |checkout| checkout.by_the_back_door(&gate)),
            &link,
        )?;
        Ok((folder, link))
    };
    let (folder, link) = link().map_err(|error| Error::writing(&std::env::temp_dir(), error))?;
    let runner = format!("{} {COMMAND}", link.display());
    cargo.env(format!("CARGO_TARGET_{}_RUNNER", host.to_ascii_uppercase().replace(['-', '.'], "_")), &runner);
    // For a `build.target` that is not the host.
    cargo.args(["--config", &format!("target.'cfg(all())'.runner={}", toml::Value::from(runner))]);
    Ok(folder)
}

impl Given {
    /// The variables that cargo has set or changed. `cargo` is the command that it was started by.
    pub fn by_cargo(mut self, cargo: &Command) -> BTreeMap<String, String> {
        let set = BTreeMap::from_iter(cargo.get_envs());
        self.variables.retain(|name, value| {
            let before =
                set.get(std::ffi::OsStr::new(name)).map_or_else(|| std::env::var_os(name), |set| set.map(Into::into));
            before.is_none_or(|before| before != value.as_str())
        });
        self.variables
    }
}
