//! Which files some processes open, as the kernel tells of each. It slows them, so nothing timed runs under it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Its clones are one and the same.
#[derive(Clone, Default)]
pub struct FileTrace {
    opened: Arc<Mutex<Opened>>,
    /// A file in this folder cannot be opened for writing.
    protected: Option<PathBuf>,
}

/// Absolute paths as the processes named them, whether or not there is such a file.
#[derive(Default)]
pub struct Opened {
    /// Or run.
    pub read: BTreeSet<PathBuf>,
    /// Asked for their time or length, as by a build that then finds its output up to date.
    pub looked_at: BTreeSet<PathBuf>,
    /// Protected files that were to be written.
    pub refused: BTreeSet<PathBuf>,
    started: usize,
    traced: usize,
    has_gaps: bool,
}

impl Opened {
    /// Otherwise it proves nothing of the files that it lacks.
    pub fn is_whole(&self) -> bool {
        self.started == self.traced && !self.has_gaps
    }
}

#[derive(Clone, Copy)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
enum Access {
    Look,
    Read,
    Write,
}

impl FileTrace {
    pub fn protecting(folder: &Path) -> Self {
        Self { protected: Some(folder.to_owned()), ..Self::default() }
    }

    /// Traces a command and all that it starts. Unless the gate is root, none of them can gain privileges.
    pub fn apply(&self, command: &mut Command) {
        self.opened().started += 1;
        #[cfg(target_os = "linux")]
        let _unless_refused = seccomp::attach(command, self.clone());
        #[cfg(not(target_os = "linux"))]
        let _ = (command, &self.protected, Self::allows);
    }

    /// Once the processes have ended.
    pub fn take(&self) -> Opened {
        std::mem::take(&mut self.opened())
    }

    fn opened(&self) -> MutexGuard<'_, Opened> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn allows(&self, path: PathBuf, access: Access) -> bool {
        match access {
            Access::Look => drop(self.opened().looked_at.insert(path)),
            Access::Read => drop(self.opened().read.insert(path)),
            Access::Write => return self.allows_to_write(&path),
        }
        true
    }

    fn allows_to_write(&self, path: &Path) -> bool {
        let real = crate::files::resolved(path).ok();
        let refused = real.filter(|real| self.protected.as_ref().is_some_and(|folder| real.starts_with(folder)));
        refused.map(|real| self.opened().refused.insert(real)).is_none()
    }
}

#[cfg(target_os = "linux")]
mod seccomp {
    use std::ffi::{CStr, OsStr};
    use std::fs::{self, File};
    use std::io;
    use std::mem::zeroed;
    use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::FileExt;
    use std::os::unix::net::UnixStream;
    use std::os::unix::process::CommandExt;
    use std::path::PathBuf;
    use std::process::Command;

    use nix::errno::Errno;
    use nix::libc::{self, c_long, seccomp_notif, seccomp_notif_resp, sock_filter};
    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

    use super::{Access, FileTrace};

    /// These take no folder to start from, and newer processors lack them.
    #[cfg(target_arch = "x86_64")]
    const OLD_CALLS: [c_long; 2] = [libc::SYS_open, libc::SYS_stat];
    #[cfg(not(target_arch = "x86_64"))]
    const OLD_CALLS: [c_long; 2] = [libc::SYS_openat; 2];
    const CALLS: [c_long; 7] = [
        libc::SYS_openat,
        libc::SYS_openat2,
        libc::SYS_execve,
        libc::SYS_newfstatat,
        libc::SYS_statx,
        OLD_CALLS[0],
        OLD_CALLS[1],
    ];

    /// The child makes the listener, and hands it to a thread that answers for as long as any of its processes lives.
    pub fn attach(command: &mut Command, trace: FileTrace) -> io::Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: the closure allocates nothing and makes only system calls.
        unsafe {
            command.pre_exec(move || {
                if let Some(listener) = listen() {
                    pass(&theirs, Some(listener.as_raw_fd())).ok_or(io::ErrorKind::BrokenPipe)?;
                }
                Ok(())
            });
        }
        std::thread::spawn(move || {
            let Some(listener) = pass(&ours, None) else { return };
            trace.opened().traced += 1;
            // SAFETY: it has just been received, and nothing else holds it.
            serve(&unsafe { OwnedFd::from_raw_fd(listener) }, &trace);
        });
        Ok(())
    }

    fn listen() -> Option<OwnedFd> {
        let instruction = |code: u32, k: u32, jt: usize| sock_filter { code: code as u16, jt: jt as u8, jf: 0, k };
        let mut filter = [instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0); CALLS.len() + 3];
        filter[0] = instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0);
        for (place, call) in CALLS.into_iter().enumerate() {
            filter[place + 1] = instruction(libc::BPF_JMP | libc::BPF_JEQ, call as u32, CALLS.len() - place);
        }
        filter[CALLS.len() + 2] = instruction(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0);
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the program outlives the call, and what the call gives is a new descriptor.
        let install = || unsafe {
            let mode = libc::SECCOMP_SET_MODE_FILTER;
            let listener = libc::syscall(libc::SYS_seccomp, mode, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
            (listener >= 0).then(|| OwnedFd::from_raw_fd(listener as RawFd))
        };
        install().or_else(|| nix::sys::prctl::set_no_new_privs().ok().and_then(|()| install()))
    }

    /// Sends a descriptor, or else waits for one. Unlike nix's functions for this, it allocates nothing.
    fn pass(socket: &UnixStream, sent: Option<RawFd>) -> Option<RawFd> {
        #[repr(C)]
        struct Control(libc::cmsghdr, RawFd);
        // SAFETY: zeros are valid for these, and the message points only at them.
        unsafe {
            let (mut byte, mut control, mut message) = (0_u8, zeroed::<Control>(), zeroed::<libc::msghdr>());
            let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
            (control.0.cmsg_level, control.0.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            (control.0.cmsg_len, control.1) = (libc::CMSG_LEN(size_of::<RawFd>() as u32) as _, sent.unwrap_or(-1));
            (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
            (message.msg_control, message.msg_controllen) = ((&raw mut control).cast(), size_of::<Control>() as _);
            let bytes = match sent {
                Some(_) => libc::sendmsg(socket.as_raw_fd(), &raw const message, libc::MSG_NOSIGNAL),
                None => libc::recvmsg(socket.as_raw_fd(), &raw mut message, libc::MSG_CMSG_CLOEXEC),
            };
            (bytes > 0 && control.1 >= 0).then_some(control.1)
        }
    }

    fn serve(listener: &OwnedFd, trace: &FileTrace) {
        let descriptor = listener.as_raw_fd();
        loop {
            let mut waiting = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
            match poll(&mut waiting, PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                Ok(_) if waiting[0].revents().is_some_and(|events| events.contains(PollFlags::POLLIN)) => {}
                _ => return,
            }
            // SAFETY: each call is given the structure that the kernel defines for it, and zeros are valid for those.
            unsafe {
                let mut call = zeroed::<seccomp_notif>();
                if libc::ioctl(descriptor, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) != 0 {
                    continue;
                }
                let file = file_of(&call);
                let has_ended = || libc::ioctl(descriptor, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const call.id) != 0;
                trace.opened().has_gaps |= file.is_none() && !has_ended();
                let mut answer = seccomp_notif_resp { id: call.id, ..zeroed() };
                match file.is_none_or(|(path, access)| trace.allows(path, access)) {
                    true => answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
                    false => answer.error = -libc::EROFS,
                }
                libc::ioctl(descriptor, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer);
            }
        }
    }

    fn file_of(call: &seccomp_notif) -> Option<(PathBuf, Access)> {
        let (process, [first, second, third, ..]) = (call.pid, call.data.args);
        let memory = File::open(format!("/proc/{process}/mem")).ok()?;
        let read = |address: u64| {
            let mut bytes = [0; libc::PATH_MAX as usize + 1];
            // An address that leads nowhere makes the call fail, and opens nothing.
            let _ = memory.read_at(&mut bytes[..libc::PATH_MAX as usize], address);
            bytes
        };
        let by =
            |flags: u64| if flags as i32 & libc::O_ACCMODE == libc::O_RDONLY { Access::Read } else { Access::Write };
        let (folder, path, access) = match c_long::from(call.data.nr) {
            libc::SYS_openat => (first as i32, second, by(third)),
            libc::SYS_openat2 => (first as i32, second, by(u64::from_ne_bytes(*read(third).first_chunk()?))),
            libc::SYS_newfstatat | libc::SYS_statx => (first as i32, second, Access::Look),
            libc::SYS_execve => (libc::AT_FDCWD, first, Access::Read),
            open if open == OLD_CALLS[0] => (libc::AT_FDCWD, first, by(second)),
            _ => (libc::AT_FDCWD, first, Access::Look),
        };
        let path = PathBuf::from(OsStr::from_bytes(CStr::from_bytes_until_nul(&read(path)).ok()?.to_bytes()));
        let start = if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") };
        let start = if path.is_absolute() {
            PathBuf::new()
        } else {
            fs::read_link(format!("/proc/{process}/{start}")).unwrap_or("/".into())
        };
        Some((start.join(path), access))
    }
}
