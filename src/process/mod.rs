//! Child processes that never outlive the gate and never see its tokens.

mod family;
mod group;
mod opened;
pub mod watchdog;

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

pub use group::{Group, Signals, Thread};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
pub use opened::{FileTrace, Opened};

/// From SIGTERM to SIGKILL, in which a wrapper such as `docker run` cleans up. GitHub gives a cancelled step 7.5 s.
const GRACE: Duration = Duration::from_secs(5);

/// The code that is built and run may be a stranger's.
pub const SECRETS: [&str; 14] = [
    "GITLAB_TOKEN",
    "CI_JOB_TOKEN",
    "CI_REPOSITORY_URL",
    "CI_REGISTRY_PASSWORD",
    "CI_DEPENDENCY_PROXY_PASSWORD",
    "CI_DEPLOY_PASSWORD",
    "BUILDKITE_AGENT_ACCESS_TOKEN",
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

/// A shared target directory would give both sides one binary.
const SHARED_BUILDS: [&str; 3] = ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"];

/// Whether the user's commands are started without this variable.
pub fn is_withheld(variable: &str) -> bool {
    [&SECRETS[..], &WORKFLOW_FILES, &INHERITED_CONTEXT, &SHARED_BUILDS].concat().contains(&variable)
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

/// For the user's own commands, which may run cargo.
pub fn without_shared_builds(command: &mut Command) -> &mut Command {
    SHARED_BUILDS.iter().fold(command, Command::env_remove)
}

/// The usual soft limit of 1,024 files would cap the load.
pub fn allow_many_files() {
    const WANTED: u64 = 65_536;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // If this fails, running out is reported when it happens.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(WANTED)), hard);
    }
}
