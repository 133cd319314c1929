//! What ends the children when the gate cannot: after a signal, a thread, and after `kill -9`, a process.

use std::io::{self, BufRead, Write};
use std::ops::RangeInclusive;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use nix::libc;
use nix::unistd::Pid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::GRACE;
use super::family::{Family, Mark};
use crate::console;
use crate::error::Exit;

/// The hidden subcommand that runs the watchdog.
pub const COMMAND: &str = "watchdog";

const MARKS_OF_A_GATE: u64 = 1 << 20;

/// This gate's own mark. Its groups have those that follow.
static FIRST_MARK: LazyLock<u64> = LazyLock::new(|| {
    // Process ids come round again, and repeat between containers.
    let moment = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().subsec_micros();
    ((u64::from(std::process::id()) << 20) + u64::from(moment)) * MARKS_OF_A_GATE
});

static REGISTER: Mutex<Register> = Mutex::new(Register { groups: Vec::new(), marks_given: 0, watchdog: None });

/// The groups that are alive.
pub struct Register {
    groups: Vec<Pid>,
    marks_given: u64,
    watchdog: Option<Child>,
}

/// Once the gate has been told to end, this never returns, so that nothing more is started or signalled.
pub fn register() -> MutexGuard<'static, Register> {
    REGISTER.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Register {
    /// For a group that is about to start.
    pub fn new_mark(&mut self) -> io::Result<Mark> {
        if self.watchdog.is_none() {
            self.watchdog = Some(start_watchdog()?);
        }
        self.marks_given += 1;
        Ok(Mark(*FIRST_MARK + self.marks_given % MARKS_OF_A_GATE))
    }

    pub fn add(&mut self, group: Pid) {
        self.groups.push(group);
        self.tell_watchdog();
    }

    pub fn remove(&mut self, group: Pid) {
        self.groups.retain(|&known| known != group);
        self.tell_watchdog();
    }

    fn tell_watchdog(&mut self) {
        let Some(pipe) = self.watchdog.as_mut().and_then(|watchdog| watchdog.stdin.as_mut()) else { return };
        let ids: Vec<String> = self.groups.iter().map(Pid::to_string).collect();
        // The gate works as well without a watchdog that someone has killed.
        let _ = pipe.write_all((ids.join(" ") + "\n").as_bytes());
    }

    fn dismiss_watchdog(&mut self) {
        if let Some(mut watchdog) = self.watchdog.take() {
            let _ = watchdog.kill();
            let _ = watchdog.wait();
        }
    }
}

fn marks_from(first: u64) -> RangeInclusive<Mark> {
    Mark(first)..=Mark(first.saturating_add(MARKS_OF_A_GATE - 1))
}

fn start_watchdog() -> io::Result<Child> {
    // This still leads to the gate after its file was replaced.
    let gate = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(gate);
    command.args([COMMAND, &FIRST_MARK.to_string()]).current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: the closure allocates nothing and makes only system calls.
    unsafe {
        command.pre_exec(|| {
            Mark(0).put_on_this_process();
            nix::unistd::setsid()?;
            Ok(())
        });
    }
    command.spawn()
}

/// The watchdog: it hears the groups that are alive, a line for each change, and ends them when the gate falls silent.
pub fn keep_watch(first_mark: &str) -> ExitCode {
    let Some(first_mark) = first_mark.parse().ok().filter(|&mark| mark >= MARKS_OF_A_GATE) else {
        return ExitCode::from(Exit::WrongInput as u8);
    };
    let last_line = io::stdin().lock().lines().map_while(Result::ok).last().unwrap_or_default();
    let groups = last_line.split_whitespace().filter_map(|id| id.parse().ok()).map(Pid::from_raw).collect();
    Family { groups, marks: marks_from(first_mark) }.end(GRACE);
    ExitCode::SUCCESS
}

/// While it lives, Ctrl-C and its relatives end every child, then the gate.
pub struct Supervision;

impl Supervision {
    pub fn begin() -> io::Result<Self> {
        Mark(*FIRST_MARK).put_on_this_process();
        let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGQUIT, SIGTERM])?;
        if !is_under_nohup() {
            signals.add_signal(SIGHUP)?;
        }
        std::thread::spawn(move || {
            signals.forever().next();
            let mut register = register();
            Family { groups: register.groups.clone(), marks: marks_from(*FIRST_MARK) }.end(GRACE);
            register.dismiss_watchdog();
            console::interrupted();
            std::process::exit(Exit::CouldNotMeasure as i32);
        });
        Ok(Self)
    }
}

impl Drop for Supervision {
    fn drop(&mut self) {
        register().dismiss_watchdog();
    }
}

fn is_under_nohup() -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only reads the current one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGHUP, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
