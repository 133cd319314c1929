//! What the sampler saw, and from that each side's events with their functions named.

use std::collections::{BTreeMap, HashMap};

use latency_gate_core::explain::profile::{FrameId, Frames, Origin};
use latency_gate_core::explain::timeline::{Action, Event};
use perf_event_open::sample::record::ctx::Switch;
use perf_event_open::sample::record::{Record, RecordId, Task};

use super::lines::SourceHint;
use super::ownership::Symbols;
use super::sampler::Source;
use super::unwind::{Location, Unwinder};
use super::{Ownership, SourceHints, python};

#[derive(Default)]
pub struct Recording {
    unwinder: Unwinder,
    sightings: Vec<Sighting>,
    /// Of processes, by id.
    parents: HashMap<u32, u32>,
    programs: HashMap<u32, String>,
    pub(super) python: python::Stacks,
}

struct Sighting {
    time_ns: u64,
    task: Task,
    what: Seen,
}

/// Stacks are innermost first.
enum Seen {
    Sampled(Vec<Location>),
    Pauses(Vec<Location>),
    Plain(Action),
}

impl Recording {
    pub(super) fn add(&mut self, source: Source, record: Record, is_recording: bool) {
        match record {
            Record::Fork(fork) if fork.task.pid != fork.parent_task.pid => {
                self.parents.insert(fork.task.pid, fork.parent_task.pid);
            }
            Record::Comm(name) if name.by_execve => {
                self.programs.insert(name.task.pid, name.comm.to_string_lossy().into_owned());
            }
            _ if !is_recording => {}
            Record::Exit(exit) => {
                self.sightings.push(Sighting { time_ns: exit.time, task: exit.task, what: Seen::Plain(Action::Exits) });
            }
            Record::CtxSwitch(switch) => {
                let action = match switch.info {
                    Switch::InFrom(_) => Action::Runs,
                    Switch::OutTo { preempt: true, .. } => Action::Preempted,
                    Switch::OutTo { preempt: false, .. } => Action::Blocks,
                };
                self.keep(switch.record_id, Seen::Plain(action));
            }
            Record::Sample(sample) => {
                let (Some(task), Some((registers, _))) = (&sample.record_id.task, &sample.user_regs) else { return };
                let stack = self.unwinder.unwind(task.pid, registers, sample.user_stack.as_deref().unwrap_or_default());
                let what = if source == Source::Pauses { Seen::Pauses(stack) } else { Seen::Sampled(stack) };
                self.keep(Some(sample.record_id), what);
            }
            _ => {}
        }
    }

    fn keep(&mut self, id: Option<RecordId>, what: Seen) {
        if let Some(RecordId { task: Some(task), time: Some(time_ns), .. }) = id {
            self.sightings.push(Sighting { time_ns, task, what });
        }
    }

    /// The file of a target's own program that names none of its functions.
    pub fn stripped_program(&self, ownership: &Ownership) -> Option<String> {
        let mut programs = self.unwinder.binaries().iter().filter(|binary| ownership.is_program(&binary.path));
        programs.find(|binary| binary.is_stripped() && !binary.is_python).map(|binary| binary.name())
    }

    /// Of the processes that descend from the `leaders`, in the order of their times.
    pub fn events(&self, leaders: &[u32], ownership: &Ownership, frames: &mut Frames) -> (Vec<Event>, SourceHints) {
        let mut namer = Namer {
            recording: self,
            ownership,
            frames,
            symbols: BTreeMap::new(),
            known: HashMap::new(),
            of_python: HashMap::new(),
            hints: SourceHints::new(),
        };
        let mut events = Vec::new();
        for Sighting { time_ns, task, what } in &self.sightings {
            let ancestors = std::iter::successors(Some(&task.pid), |id| self.parents.get(id));
            // Ids are used again, so the line could loop.
            if !ancestors.take(self.parents.len() + 1).any(|id| leaders.contains(id)) {
                continue;
            }
            let in_python = |pauses| self.python.at(task.tid, *time_ns, pauses).unwrap_or_default();
            let action = match what {
                Seen::Sampled(stack) => Action::Sampled(namer.stack(in_python(false), stack, task.pid)),
                Seen::Pauses(stack) => Action::Pauses(namer.stack(in_python(true), stack, task.pid)),
                Seen::Plain(action) => action.clone(),
            };
            events.push(Event { time_ns: *time_ns, thread: task.tid, action });
        }
        events.sort_by_key(|event| event.time_ns);
        (events, namer.hints)
    }
}

struct Namer<'a> {
    recording: &'a Recording,
    ownership: &'a Ownership,
    frames: &'a mut Frames,
    /// By binary.
    symbols: BTreeMap<usize, Symbols<'a>>,
    known: HashMap<Location, FrameId>,
    of_python: HashMap<&'a python::Function, FrameId>,
    hints: SourceHints,
}

impl<'a> Namer<'a> {
    /// Outermost first. A process that ended before its files could be read goes by its program's name.
    fn stack(&mut self, in_python: &'a [python::Function], locations: &[Location], process: u32) -> Vec<FrameId> {
        let mut stack = Vec::from_iter(in_python.iter().map(|function| self.python_frame(function)));
        // Python's functions stand for the interpreter's, and for all that lies between those.
        let binaries = self.recording.unwinder.binaries();
        let is_below = |location: &&Location| in_python.is_empty() || !binaries[location.binary].is_python;
        let below = Vec::from_iter(locations.iter().take_while(is_below));
        stack.extend(below.into_iter().rev().map(|&location| self.frame(location)));
        // A function and its closures are one.
        stack.dedup();
        if let (true, Some(program)) = (stack.is_empty(), self.recording.programs.get(&process)) {
            stack.push(self.frames.add(&format!("[{program}]"), Origin::Library));
        }
        stack
    }

    fn python_frame(&mut self, function: &'a python::Function) -> FrameId {
        *self.of_python.entry(function).or_insert_with(|| {
            let (name, origin) = self.ownership.python_function(function);
            self.hints.insert(name.clone(), SourceHint { file: function.file.clone().into(), line: None });
            self.frames.add(&name, origin)
        })
    }

    fn frame(&mut self, location: Location) -> FrameId {
        *self.known.entry(location).or_insert_with(|| {
            let binary = &self.recording.unwinder.binaries()[location.binary];
            let symbols = self.symbols.entry(location.binary).or_insert_with(|| Symbols::of(binary, self.ownership));
            let (name, origin) = symbols.function_at(location.address);
            if origin > Origin::Runtime && !self.hints.contains_key(&name) {
                self.hints.extend(symbols.source_at(location.address).map(|hint| (name.clone(), hint)));
            }
            self.frames.add(&name, origin)
        })
    }
}
