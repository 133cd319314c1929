//! Child processes that never outlive the gate and never see its tokens.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::console;
use crate::error::Exit;

/// The code that is built and run may be a stranger's.
pub const SECRETS: [&str; 7] = [
    "INPUT_TOKEN",
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "ACTIONS_RUNTIME_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
];

/// Through these files a build could steer the workflow's later steps, which do have a token.
const WORKFLOW_FILES: [&str; 5] = ["GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"];

/// Set by whatever started the gate, these would make both sides use one toolchain or one repository.
const INHERITED_CONTEXT: [&str; 6] =
    ["RUSTUP_TOOLCHAIN", "CARGO", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"];

static LIVE_GROUPS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

fn live_groups() -> MutexGuard<'static, Vec<Pid>> {
    LIVE_GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A command that runs in `folder` as it would if the user had started it there.
pub fn command(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env("PWD", folder).stdin(Stdio::null());
    for name in SECRETS.iter().chain(&WORKFLOW_FILES).chain(&INHERITED_CONTEXT) {
        command.env_remove(name);
    }
    command
}

/// For the user's own commands, which may run cargo: a shared target directory would give both sides one binary.
pub fn without_shared_builds(command: &mut Command) -> &mut Command {
    command.env_remove("CARGO_TARGET_DIR").env_remove("CARGO_BUILD_TARGET_DIR").env_remove("CARGO_BUILD_BUILD_DIR")
}

/// The usual soft limit of 1,024 files would cap the load.
pub fn allow_many_files() {
    const WANTED: u64 = 65_536;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // If this fails, running out is reported when it happens.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(WANTED)), hard);
    }
}

/// Makes Ctrl-C and its relatives end every group, then the gate.
pub fn end_groups_on_signal() -> io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    std::thread::spawn(move || {
        signals.forever().next();
        // The lock is kept, so that no new group can start.
        let groups = live_groups();
        for &group in groups.iter() {
            let _ = killpg(group, Signal::SIGKILL);
            let _ = nix::sys::wait::waitpid(group, None);
        }
        console::error("interrupted before a verdict");
        std::process::exit(Exit::CouldNotMeasure as i32);
    });
    Ok(())
}

/// A child and everything it starts. Dropping it ends them all.
pub struct Group {
    pub leader: Child,
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // Covers `kill -9` of the gate, which no handler sees.
        #[cfg(target_os = "linux")]
        // SAFETY: prctl is async-signal-safe, and the closure touches nothing else.
        unsafe {
            command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?));
        }
        let mut groups = live_groups();
        let group = Self { leader: command.process_group(0).spawn()? };
        groups.push(group.id());
        Ok(group)
    }

    pub fn id(&self) -> Pid {
        Pid::from_raw(self.leader.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        // A group that is already gone shows when its output ends.
        let _ = killpg(self.id(), signal);
    }

    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    pub fn exit_within(&mut self, time: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            match self.leader.try_wait() {
                Ok(None) if start.elapsed() < time => std::thread::sleep(Duration::from_millis(2)),
                status => return status.ok().flatten(),
            }
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let mut groups = live_groups();
        self.signal(Signal::SIGKILL);
        let _ = self.leader.wait();
        groups.retain(|&group| group != self.id());
    }
}
