//! How a prepared target is started.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;

use latency_gate_core::describe::WorkerFacts;
use latency_gate_core::describe::inventory::Inventory;
use nix::sys::signal::Signal;

use super::cargo::BuiltFrom;
use super::endpoint::{Endpoint, Service};
use super::instances::LoadingInstances;
use super::scripts::Scripts;
use super::{Form, Quota, Start, Starting, Target};
use crate::checkout::Isolation;
use crate::error::{Error, Result};
use crate::machine::{Cores, View};
use crate::process::{self, FileTrace, Group};
use crate::secrets;

#[derive(Clone, Default)]
pub struct Launch {
    /// Empty for a remote service.
    pub program: PathBuf,
    pub args: Vec<String>,
    pub folder: PathBuf,
    pub env: BTreeMap<String, String>,
    /// The worker is the gate's own, which the user cannot fix.
    pub is_built_in: bool,
    /// Set for an endpoint.
    pub service: Option<Arc<Service>>,
    pub description: String,
    pub commit: Option<String>,
    pub binary_hash: Option<String>,
    pub toolchain: Option<String>,
    /// Set for the code of a checkout.
    pub isolation: Option<Isolation>,
    pub trace: Option<FileTrace>,
    /// The root of this side's files.
    pub tree: PathBuf,
    pub own_crates: BTreeSet<String>,
    pub inventory: Inventory,
    pub scripts: Scripts,
    /// Of a `cargo` target.
    pub built_from: Option<BuiltFrom>,
}

impl Target for Launch {
    fn start(&self, start: &Start) -> Result<Box<dyn Starting>> {
        Ok(match &self.service {
            Some(service) => Box::new(Endpoint::start(service, self, start)?),
            None => Box::new(LoadingInstances::start(self, start)?),
        })
    }

    fn form(&self) -> Form {
        match &self.service {
            None => Form::Worker,
            Some(service) if service.target.is_remote() => Form::RemoteService,
            Some(_) => Form::StartedServer,
        }
    }

    fn facts(&self) -> WorkerFacts {
        WorkerFacts {
            description: secrets::hide(&self.description),
            commit: self.commit.clone(),
            binary_hash: self.binary_hash.clone(),
            toolchain: self.toolchain.clone(),
            ..WorkerFacts::default()
        }
    }

    fn view(&self) -> View {
        View::of(|name| self.env.get(name).cloned())
    }

    fn launch(&self) -> Option<&Launch> {
        Some(self)
    }

    fn quota(&self) -> Option<Quota> {
        let service = self.service.as_ref()?;
        Some(Quota { most: service.target.max_requests?, sent: service.requests_sent() })
    }
}

impl Launch {
    /// With further variables, and with its requests counted apart from the timed ones.
    pub fn apart(&self, variables: &BTreeMap<String, String>) -> Result<Self> {
        let service = self.service.as_ref().map(|service| Service::new(&service.target)).transpose()?;
        let mut launch = Self { service: service.map(Arc::new), ..self.clone() };
        launch.env.extend(variables.clone());
        Ok(launch)
    }

    /// For one of the user's own commands.
    pub(super) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = process::command(program, &self.folder);
        self.enclose(process::without_shared_builds(&mut command));
        command
    }

    /// Gives it this side's variables, and its view of the files.
    pub(super) fn enclose(&self, command: &mut Command) {
        command.envs(&self.env);
        if let Some(isolation) = &self.isolation {
            isolation.apply(command);
        }
        if let Some(trace) = &self.trace {
            trace.apply(command);
        }
    }

    /// With its output in pipes.
    pub(super) fn spawn(&self, label: &str, cores: Option<&Cores>, adjust: impl FnOnce(&mut Command)) -> Result<Group> {
        let mut command = self.command(&self.program);
        command.args(&self.args).stdout(Stdio::piped()).stderr(Stdio::piped());
        adjust(command.env("RUST_BACKTRACE", "0"));
        if let Some(cores) = cores {
            cores.confine(&mut command);
        }
        // The target's own variables have the last word.
        Group::spawn(command.envs(&self.env)).map_err(|error| {
            Error::measure(format!("{label} could not be started: {}: {error}", self.program.display()))
                .next("install the program, commit it, or make it with the target's `build` command")
        })
    }
}

/// The error with its remedy, if its words or the way that the process ended point to memory.
pub(super) fn out_of_memory(error: &Error, status: Option<ExitStatus>) -> Option<Error> {
    let text = error.cause.to_lowercase().replace('_', " ");
    // The last is vLLM's, which claims a fixed share of the card.
    let signs = [
        "out of memory",
        "memory allocation of",
        "allocate memory",
        "memoryerror",
        "alloc failed",
        "free memory on device",
    ];
    // SIGKILL that is not ours is nearly always the kernel's answer to memory running out.
    let was_killed = status.and_then(|status| status.signal()) == Some(Signal::SIGKILL as i32);
    let next_step =
        "it seems to have run out of memory; use a smaller model, dtype, batch or prompt, or free some memory";
    (was_killed || signs.iter().any(|sign| text.contains(sign)))
        .then(|| Error { out_of_memory: true, ..error.clone().next(next_step) })
}
