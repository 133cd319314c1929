//! A mount namespace in which the working tree's path shows a checkout, so that no path can lead a side astray.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::unistd::{getegid, geteuid};

use super::git::git;

#[cfg(target_os = "linux")]
const NONE: Option<&CStr> = None;

/// Its clones are one and the same.
#[derive(Clone)]
pub struct Isolation(Arc<Mounts>);

/// All is made beforehand, since nothing may be allocated between fork and exec.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
struct Mounts {
    is_in_force: AtomicBool,
    working_tree: CString,
    checkout: CString,
    /// Outside the namespace, a link to the working tree. Inside, the one place where that is still seen.
    back_door: CString,
    around_back_door: CString,
    /// Behind the back door.
    read_only: Vec<CString>,
    user_map: String,
    group_map: String,
}

impl Isolation {
    /// In force if this machine allows it.
    pub(super) fn new(working_tree: &Path, checkout: &Path, back_door: &Path, read_only: Vec<PathBuf>) -> Self {
        let is_wanted = std::env::var_os("LATENCY_GATE_NO_NAMESPACE").is_none_or(|value| value.is_empty());
        let isolation = Self(Arc::new(Mounts {
            is_in_force: AtomicBool::new(is_wanted),
            working_tree: text(working_tree),
            checkout: text(checkout),
            back_door: text(back_door),
            around_back_door: text(back_door.parent().unwrap_or(back_door)),
            read_only: read_only.iter().map(|path| text(path)).collect(),
            user_map: format!("{0} {0} 1", geteuid()),
            group_map: format!("{0} {0} 1", getegid()),
        }));
        let mut attempt = git(checkout);
        isolation.apply(attempt.arg("--version").stdout(Stdio::null()));
        if !attempt.status().is_ok_and(|status| status.success()) {
            isolation.lift();
        }
        isolation
    }

    pub fn is_in_force(&self) -> bool {
        self.0.is_in_force.load(Relaxed)
    }

    pub fn working_tree(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.0.working_tree.as_bytes()))
    }

    /// For whatever starts from now on.
    pub fn lift(&self) {
        self.0.is_in_force.store(false, Relaxed);
    }

    pub fn apply(&self, command: &mut Command) {
        if !self.is_in_force() {
            return;
        }
        let mounts = Arc::clone(&self.0);
        // SAFETY: the closure allocates nothing and makes only system calls.
        unsafe {
            command.pre_exec(move || mounts.enter());
        }
    }
}

impl Mounts {
    #[cfg(target_os = "linux")]
    fn enter(&self) -> io::Result<()> {
        use nix::fcntl::{OFlag, open};
        use nix::mount::{MsFlags, mount};
        use nix::sched::{CloneFlags, unshare};
        use nix::sys::stat::Mode;
        use nix::unistd::{mkdir, write};

        if unshare(CloneFlags::CLONE_NEWNS).is_err() {
            // Without privileges it takes a user namespace, in which the user stays who they are.
            unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
            let set = |file: &CStr, text: &str| write(open(file, OFlag::O_WRONLY, Mode::empty())?, text.as_bytes());
            set(c"/proc/self/setgroups", "deny")?;
            set(c"/proc/self/uid_map", &self.user_map)?;
            set(c"/proc/self/gid_map", &self.group_map)?;
        }
        // Or the mounts would show on the whole machine.
        mount(NONE, c"/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;

        let show = |what: &CStr, place: &CStr| mount(Some(what), place, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE);
        mount(Some(c"tmpfs"), &*self.around_back_door, Some(c"tmpfs"), MsFlags::empty(), NONE)?;
        mkdir(&*self.back_door, Mode::S_IRWXU)?;
        show(&self.working_tree, &self.back_door)?;
        self.read_only.iter().try_for_each(|path| make_read_only(path))?;
        Ok(show(&self.checkout, &self.working_tree)?)
    }

    #[cfg(not(target_os = "linux"))]
    fn enter(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(target_os = "linux")]
fn make_read_only(path: &CStr) -> io::Result<()> {
    use nix::mount::{MsFlags, mount};
    use nix::sys::statvfs::{FsFlags, statvfs};

    mount(Some(path), path, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
    // In a user namespace these may not be dropped. Both kinds of flags number them alike.
    let kept = statvfs(path)?.flags() & (FsFlags::ST_NOSUID | FsFlags::ST_NODEV | FsFlags::ST_NOEXEC);
    let flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | MsFlags::from_bits_truncate(kept.bits());
    Ok(mount(NONE, path, NONE, flags, NONE)?)
}

fn text(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}
