//! A host and targets that play a script, so that tests drive the real run loop and take no time.

use std::any::Any;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::Scope;
use std::time::{Duration, Instant};

use latency_gate_core::describe::WorkerFacts;
use latency_gate_core::metric::Metric;
use latency_gate_core::note::Concern;
use latency_gate_core::plan::{Plan, Turns};
use latency_gate_core::record::{Record, sample_record};
use latency_gate_harness::protocol::{self, Prompt, Ready};

use super::{Conditions, Run, Side, job};
use crate::baseline::Recipe;
use crate::error::Result;
use crate::machine::health::Reading;
use crate::machine::probe::Probe;
use crate::machine::{Claim, Cores, Facts, Host, Memory, Part, Processes, Task, Tree, Watch, Whereabouts};
use crate::target::dispatcher::{Answer, Dispatcher, Order, milliseconds};
use crate::target::{Form, Running, Start, Starting, Target};
use crate::workload::{Files, Request, Workload};

/// What one side's engine does.
pub trait Script: Send + Sync + 'static {
    fn answer(&self, cue: Cue) -> Record;

    /// What a process holds after so many requests.
    fn bytes(&self, _served: usize) -> u64 {
        500_000_000
    }

    /// Sides that start together take the longest of theirs.
    fn load_time(&self, _life: usize) -> Duration {
        Duration::from_millis(1)
    }

    fn device(&self) -> &'static str {
        "cpu"
    }
}

impl<F: Fn(Cue) -> Record + Send + Sync + 'static> Script for F {
    fn answer(&self, cue: Cue) -> Record {
        self(cue)
    }
}

/// What a script is asked to answer.
#[derive(Clone, Copy)]
pub struct Cue<'a> {
    /// Counts the target's starts, in redone rounds too.
    pub life: usize,
    /// Counts that process's requests, those of the warm-up too.
    pub number: usize,
    pub request: &'a Request,
    /// `Request` for one that runs straight through.
    pub turns: Turns,
    /// The process has had its prompt before.
    pub is_repeated: bool,
}

impl Cue<'_> {
    pub fn answer(&self, ttft_ms: f64, gap_ms: f64) -> Record {
        let gaps = vec![gap_ms; self.request.output_tokens - 1];
        Record { input_tokens: Some(self.request.size()), ..sample_record(ttft_ms, &gaps) }
    }
}

/// A seed that depends on all of `parts`.
pub fn seed_of(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

#[derive(Default)]
pub struct World {
    /// It moves by the time of each load and request.
    pub elapsed: Duration,
    pub thermal_events: u64,
    /// The name of the side that played each measured request.
    pub log: String,
    in_time_turns: bool,
}

#[derive(Clone)]
pub struct ScriptedHost {
    world: Arc<Mutex<World>>,
    epoch: Instant,
}

impl ScriptedHost {
    pub fn new() -> Self {
        Self { world: Arc::default(), epoch: Instant::now() }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// A side whose every target plays `script`.
    pub fn side(&self, name: char, plan: &Plan, script: impl Script) -> Side {
        let mut side = Side::new(Recipe::of(plan), plan.folder().to_owned());
        let engine = Arc::new(Engine { name, script: Box::new(script), lives: Mutex::new(0), host: self.clone() });
        for target in side.recipe.targets.keys() {
            side.targets.insert(target.clone(), Box::new(Arc::clone(&engine)));
        }
        side
    }

    /// With a soak, as for `check`.
    pub fn open<'a>(&'a self, plan: &'a Plan, sides: &[&'a Side]) -> Run<'a> {
        let workloads = job::workloads(plan, |_, requests| Workload::new(requests, Files::in_folder(plan.folder()), 0));
        let jobs = job::jobs(plan, &workloads.unwrap(), sides, 0).unwrap();
        Run::open(sides, jobs, Conditions { soaks: true, ..Conditions::new(&plan.measure, self, |_| {}) }).unwrap()
    }
}

impl Host for ScriptedHost {
    fn now(&self) -> Instant {
        self.epoch + self.world().elapsed
    }

    fn reserve(&self) -> Result<Box<dyn Any>> {
        Ok(Box::new(()))
    }

    fn locate(&self, _: &Tree, _: Option<&Claim>) -> Result<Whereabouts> {
        Ok(Whereabouts::Reserved(BTreeSet::new()))
    }

    fn cores(&self, count: usize) -> Cores {
        Cores::choose(count, Part::default())
    }

    fn step_aside(&self, _: &Cores) -> Box<dyn Any> {
        Box::new(())
    }

    fn take_time_turns(&self, tasks: Vec<Task>) {
        self.world().in_time_turns = true;
        for Task { processes, work, .. } in tasks {
            processes.resume();
            work();
            processes.pause();
        }
        self.world().in_time_turns = false;
    }

    fn free_bytes(&self) -> u64 {
        u64::MAX
    }

    fn watch(&self) -> Watch {
        Watch::default()
    }

    fn state(&self) -> Facts {
        Facts::new()
    }

    fn concerns(&self) -> Vec<Concern> {
        Vec::new()
    }

    fn reading(&self) -> Result<Reading> {
        Ok(Reading { thermal_events: self.world().thermal_events, ..Reading::default() })
    }

    fn probe(&self, _: Option<&Cores>) -> Option<Probe> {
        None
    }
}

struct Engine {
    name: char,
    script: Box<dyn Script>,
    lives: Mutex<usize>,
    host: ScriptedHost,
}

impl Target for Arc<Engine> {
    fn start(&self, _: &Start) -> Result<Box<dyn Starting>> {
        let mut lives = self.lives.lock().unwrap();
        let (number, load_time) = (*lives, self.script.load_time(*lives));
        *lives += 1;
        let ready = Ready {
            protocol: protocol::VERSION,
            load_ms: milliseconds(load_time),
            device: self.script.device().into(),
            can_pace: true,
            can_sample: true,
            ..Ready::default()
        };
        let life = Arc::new(Life { engine: Arc::clone(self), number, prompts: Mutex::default() });
        let loaded = self.host.world().elapsed + load_time;
        Ok(Box::new(Player { ready, life, loaded, processes: Processes::default(), turns_taken: 0 }))
    }

    fn form(&self) -> Form {
        Form::Worker
    }

    fn facts(&self) -> WorkerFacts {
        WorkerFacts::default()
    }
}

struct Life {
    engine: Arc<Engine>,
    number: usize,
    prompts: Mutex<Vec<Prompt>>,
}

impl Life {
    fn play(&self, request: &Request, turns: Turns) -> Record {
        let (Engine { script, host, .. }, mut prompts) = (&*self.engine, self.prompts.lock().unwrap());
        let turns = if host.world().in_time_turns { Turns::Time } else { turns };
        let is_repeated = prompts.contains(&request.prompt);
        let record = script.answer(Cue { life: self.number, number: prompts.len(), request, turns, is_repeated });
        prompts.push(request.prompt.clone());
        host.world().elapsed += Duration::from_secs_f64(record.value(Metric::Total).unwrap_or(0.0) / 1e3);
        record
    }

    fn measure(&self, request: &Request, turns: Turns) -> Record {
        self.engine.host.world().log.push(self.engine.name);
        self.play(request, turns)
    }

    fn bytes(&self) -> Option<u64> {
        Some(self.engine.script.bytes(self.prompts.lock().unwrap().len()))
    }
}

struct Player {
    ready: Ready,
    life: Arc<Life>,
    loaded: Duration,
    processes: Processes,
    turns_taken: usize,
}

impl Starting for Player {
    fn processes(&self) -> &Processes {
        &self.processes
    }

    fn finish(self: Box<Self>) -> Result<Box<dyn Running>> {
        let host = self.life.engine.host.clone();
        let mut world = host.world();
        let in_turns = world.elapsed + Duration::from_secs_f64(self.ready.load_ms / 1e3);
        world.elapsed = if world.in_time_turns { in_turns } else { world.elapsed.max(self.loaded) };
        Ok(self)
    }
}

impl Running for Player {
    fn ready(&self) -> &Ready {
        &self.ready
    }

    fn ask(&mut self, request: &Request, _: usize) -> Result<Record> {
        Ok(self.life.measure(request, Turns::Request))
    }

    fn take_turn(&mut self, request: &Request, _: usize) -> Result<Option<Record>> {
        self.turns_taken = (self.turns_taken + 1) % request.output_tokens;
        Ok((self.turns_taken == 0).then(|| self.life.measure(request, Turns::Token)))
    }

    fn open_dispatcher<'scope>(&'scope mut self, _: &'scope Scope<'scope, '_>, answers: Sender<Answer>) -> Dispatcher {
        let life = Arc::clone(&self.life);
        Dispatcher(Box::new(move |order| {
            let Order::Send(ticket) = order else { return };
            let record = Record { send_lag_ms: Some(0.0), ..life.measure(&ticket.request, Turns::Request) };
            answers.send(Ok((ticket.id, record))).unwrap();
        }))
    }

    fn warm(&mut self, request: &Request, _: usize) -> Result<Record> {
        Ok(self.life.play(request, Turns::Request))
    }

    fn processes(&self) -> &Processes {
        &self.processes
    }

    fn memory(&self) -> Memory {
        Memory { peak: self.life.bytes(), serving_peak: self.life.bytes() }
    }

    fn held_bytes(&self, _: &Tree) -> Option<u64> {
        self.life.bytes()
    }
}

/// A config whose target `engine` is there to be scripted.
pub fn plan(keys: &str) -> Plan {
    let source = format!("version: 1\ntargets: {{ engine: {{ command: [scripted] }} }}\n{keys}");
    crate::config::parse(&source, "thresholds.yaml".as_ref(), crate::config::Purpose::Measure).unwrap()
}
