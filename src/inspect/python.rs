//! The Python functions that a target's threads are in, which py-spy reads from its interpreters' memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy};

use super::now_ns;

/// A process may not have started its interpreter yet, or may never.
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(100);
const MOST_TRIES: u32 = 8;
/// A stack that was read further from an event says nothing of it.
const FURTHEST_NS: u64 = 20_000_000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Function {
    pub file: String,
    /// With its class, from Python 3.11 on.
    pub name: String,
}

/// Outermost first.
type Stack = Arc<[Function]>;

/// By thread, in the order of their times.
#[derive(Default)]
pub struct Stacks(HashMap<u32, Vec<(u64, Stack)>>);

#[derive(Default)]
pub struct Reader {
    processes: BTreeMap<u32, Process>,
    pub stacks: Stacks,
}

enum Process {
    Unread { tries: u32, next_try: Instant },
    Read(Box<PythonSpy>),
}

pub fn is_an_interpreter(file_name: &str) -> bool {
    let version = file_name.trim_start_matches("lib").strip_prefix("python");
    version.is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_numeric))
}

impl Reader {
    /// For a process that was seen to run. The wait between tries doubles.
    pub fn attach(&mut self, id: u32) {
        let process = self.processes.entry(id).or_insert(Process::Unread { tries: 0, next_try: Instant::now() });
        let &mut Process::Unread { tries, next_try } = process else { return };
        if tries == MOST_TRIES || Instant::now() < next_try {
            return;
        }
        let maps = std::fs::read_to_string(format!("/proc/{id}/maps")).unwrap_or_default();
        let has_python = maps.lines().filter_map(|line| line.rsplit_once('/')).any(|(_, name)| is_an_interpreter(name));
        // To stop the process would show as a wait.
        let config =
            Config { blocking: LockingStrategy::NonBlocking, collect_thread_names: false, ..Config::default() };
        *process = match has_python.then(|| PythonSpy::new(id.cast_signed(), &config)) {
            Some(Ok(spy)) => Process::Read(spy.into()),
            _ => Process::Unread { tries: tries + 1, next_try: Instant::now() + TRY_AGAIN_AFTER * (1 << tries) },
        };
    }

    /// A stack that changes while it is read is left out.
    pub fn read(&mut self) {
        for (&id, process) in &mut self.processes {
            let Process::Read(spy) = process else { continue };
            let (time_ns, traces) = (now_ns(), spy.get_stack_traces().unwrap_or_default());
            // Before Python 3.11 only a stopped process gives its threads' ids.
            let only_thread = (traces.len() == 1).then_some(id);
            for trace in traces {
                let Some(thread) = trace.os_thread_id.map(|thread| thread as u32).or(only_thread) else { continue };
                let frames = trace.frames.into_iter().rev();
                let stack: Stack = frames.map(|frame| Function { file: frame.filename, name: frame.name }).collect();
                let earlier = self.stacks.0.entry(thread).or_default();
                let same = earlier.last().map(|(_, last)| Arc::clone(last)).filter(|last| *last == stack);
                earlier.push((time_ns, same.unwrap_or(stack)));
            }
        }
    }
}

impl Stacks {
    /// The nearest to that time, or for a thread that `pauses` then, the first afterwards.
    pub fn at(&self, thread: u32, time_ns: u64, pauses: bool) -> Option<&[Function]> {
        let all = self.0.get(&thread)?;
        let next = all.partition_point(|(read_ns, _)| *read_ns < time_ns);
        let around = all.iter().take(next + 1).skip(if pauses { next } else { next.saturating_sub(1) });
        let (read_ns, stack) = around.min_by_key(|(read_ns, _)| read_ns.abs_diff(time_ns))?;
        (read_ns.abs_diff(time_ns) < FURTHEST_NS).then_some(stack)
    }
}
