//! Sampling every program that this thread starts, with all that those start, by the kernel's software clock.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use perf_event_open::config::{Clock, Cpu, Inherit, OnExecve, Opts, Proc, RegsMask, SampleOn, Size};
use perf_event_open::count::Counter;
use perf_event_open::event::sw::Software;
use perf_event_open::sample::Sampler as Ring;
use perf_event_open::sample::record::Record;

use super::recording::Recording;
use super::{python, unwind};
use crate::machine::Cores;

/// An ordinary build has no frame pointers, so each sample copies this much of the stack to be unwound.
const STACK_BYTES: u32 = 32 << 10;
/// A second on one core, and on all together.
const MOST_SAMPLES: [usize; 2] = [2_000, 16_000];
/// As powers of two of pages. An unprivileged user may lock little memory, so smaller rings are tried in turn.
const RING_SIZES: [u8; 4] = [9, 7, 6, 5];
const MOST_PAGES: usize = 1 << 14;
const DRAIN_EVERY: Duration = Duration::from_millis(2);
const READ_PYTHON_EVERY: Duration = Duration::from_millis(1);

pub struct Sampler {
    switches: Arc<Switches>,
    reader: Option<JoinHandle<Recording>>,
    python_reader: Option<JoinHandle<python::Stacks>>,
    /// An event that children do not inherit. Without one the kernel may swap this thread's events for a child's
    /// copies, and once that child has run its program, no later one is sampled.
    _anchor: Counter,
}

#[derive(Default)]
struct Switches {
    is_recording: AtomicBool,
    is_over: AtomicBool,
    /// The processes that have run since Python's stacks were last read.
    have_run: Mutex<BTreeSet<u32>>,
}

/// What a ring's records are of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Clock,
    Pauses,
    /// These have a ring of their own, so that a burst of stacks loses none.
    Threads,
}

impl Sampler {
    /// Before the programs are started. The error says what would allow it.
    pub fn open() -> Result<Self, String> {
        if !cfg!(target_os = "linux") || !unwind::IS_SUPPORTED {
            return Err("it needs Linux on x86-64 or ARM64".into());
        }
        let rings = open_rings(true).or_else(|_| open_rings(false)).map_err(|error| refusal(&error))?;
        let mut plain = Opts::default();
        plain.exclude.kernel = true;
        let anchor =
            Counter::new(Software::Dummy, (Proc::CURRENT, Cpu::ALL), plain).map_err(|error| refusal(&error))?;
        let switches = Arc::new(Switches::default());
        let shared = Arc::clone(&switches);
        let reader = std::thread::spawn(move || read(&rings, &shared));
        let shared = Arc::clone(&switches);
        let python_reader = std::thread::spawn(move || read_python(&shared));
        Ok(Self { switches, reader: Some(reader), python_reader: Some(python_reader), _anchor: anchor })
    }

    /// What comes while it does not record is dropped unread.
    pub fn record(&self, is_recording: bool) {
        self.switches.is_recording.store(is_recording, Relaxed);
    }

    pub fn finish(mut self) -> Recording {
        self.switches.is_over.store(true, Relaxed);
        let mut recording = self.reader.take().and_then(|reader| reader.join().ok()).unwrap_or_default();
        recording.python = self.python_reader.take().and_then(|reader| reader.join().ok()).unwrap_or_default();
        recording
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.switches.is_over.store(true, Relaxed);
    }
}

fn read(rings: &[(Source, Ring)], switches: &Switches) -> Recording {
    let (mut recording, mut was_recording) = (Recording::default(), false);
    loop {
        let (is_over, is_recording) = (switches.is_over.load(Relaxed), switches.is_recording.load(Relaxed));
        for (source, ring) in rings {
            for (_, record) in ring.iter().into_iter().flatten() {
                if let Record::Sample(sample) = &record {
                    let mut have_run = switches.have_run.lock().unwrap_or_else(PoisonError::into_inner);
                    have_run.extend(sample.record_id.task.as_ref().map(|task| task.pid));
                }
                recording.add(*source, record, is_recording || was_recording);
            }
        }
        if is_over {
            return recording;
        }
        was_recording = is_recording;
        std::thread::sleep(DRAIN_EVERY);
    }
}

/// On a thread of its own, since it takes longer to attach to an interpreter than a ring takes to fill.
fn read_python(switches: &Switches) -> python::Stacks {
    let mut reader = python::Reader::default();
    while !switches.is_over.load(Relaxed) {
        let have_run = std::mem::take(&mut *switches.have_run.lock().unwrap_or_else(PoisonError::into_inner));
        have_run.into_iter().for_each(|process| reader.attach(process));
        if switches.is_recording.load(Relaxed) {
            reader.read();
        }
        std::thread::sleep(READ_PYTHON_EVERY);
    }
    reader.stacks
}

/// With privilege it sees into the kernel, and so where a thread waits.
///
/// The kernel lets children inherit an event with a ring only if it is bound to one core.
fn open_rings(is_privileged: bool) -> io::Result<Vec<(Source, Ring)>> {
    let sources = [Source::Threads, Source::Clock].into_iter().chain(is_privileged.then_some(Source::Pauses));
    let mut counters = Vec::new();
    for source in sources {
        for &core in Cores::allowed_numbers() {
            let (event, options) = configured(source, is_privileged);
            counters.push((source, Counter::new(event, (Proc::CURRENT, Cpu(core as u32)), options)?));
        }
    }
    let map = |size: u8| -> io::Result<Vec<_>> {
        counters.iter().map(|(source, counter)| Ok((*source, counter.sampler(size)?))).collect()
    };
    let [larger @ .., smallest] = RING_SIZES;
    let mut affordable = larger.into_iter().filter(|&size| counters.len() << size <= MOST_PAGES);
    affordable.find_map(|size| map(size).ok()).map_or_else(|| map(smallest), Ok)
}

fn configured(source: Source, is_privileged: bool) -> (Software, Opts) {
    let mut options = Opts {
        inherit: Some(Inherit::NewChild),
        // The gate's own threads inherit it too, and never run a program.
        on_execve: Some(OnExecve::Enable),
        record_id_all: true,
        timer: Some(Clock::RealTime),
        ..Opts::default()
    };
    options.exclude.kernel = !is_privileged;
    options.record_id_format.task = true;
    options.record_id_format.time = true;
    if source == Source::Threads {
        options.extra_record.ctx_switch = true;
        options.extra_record.task = true;
        options.extra_record.comm = true;
        return (Software::Dummy, options);
    }

    options.sample_format.user_regs = Some(RegsMask(unwind::REGISTERS));
    options.sample_format.user_stack = Some(Size(STACK_BYTES));
    if source == Source::Pauses {
        return (Software::CtxSwitch, Opts { sample_on: SampleOn::Count(1), ..options });
    }
    let [on_one, on_all] = MOST_SAMPLES;
    let period_ns = 1_000_000_000 / (on_all / Cores::allowed()).clamp(1, on_one);
    (Software::TaskClock, Opts { sample_on: SampleOn::Count(period_ns as u64), ..options })
}

fn refusal(error: &io::Error) -> String {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    match level.trim().parse::<i32>() {
        Ok(level @ 3..) => {
            format!("`kernel.perf_event_paranoid` is {level}; `sudo sysctl kernel.perf_event_paranoid=1` allows it")
        }
        _ => format!(
            "the kernel refused `perf_event_open` ({error}); in a container, `--cap-add PERFMON` allows it, \
             and elsewhere `sudo sysctl kernel.perf_event_paranoid=1`"
        ),
    }
}
