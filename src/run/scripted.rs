//! A host and targets that play a script, so that tests drive the real run loop and take no time.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::mpsc::Sender;
use std::thread::Scope;
use std::time::{Duration, Instant};

use latency_gate_core::describe::WorkerFacts;
use latency_gate_core::metric::Metric;
use latency_gate_core::note::Concern;
use latency_gate_core::plan::Plan;
use latency_gate_core::record::{Record, sample_record};
use latency_gate_harness::protocol::{self, Ready};

use super::{Conditions, Run, Side, job};
use crate::baseline::Recipe;
use crate::error::Result;
use crate::machine::health::Reading;
use crate::machine::probe::Probe;
use crate::machine::{Claim, Cores, Facts, Host, Part, Tree, Watch, Whereabouts};
use crate::target::dispatcher::{Answer, Dispatcher, Order};
use crate::target::{Form, Running, Start, Starting, Target};
use crate::workload::Request;

/// Its clock moves by the time of each request that is played.
pub struct ScriptedHost {
    pub world: Rc<World>,
    /// For recordings, which hold no further requests of one token.
    pub plays_only_the_workload: bool,
    epoch: Instant,
}

#[derive(Default)]
pub struct World {
    elapsed: Cell<Duration>,
    pub thermal_events: Cell<u64>,
    /// Sides that start together take it once.
    pub load_time: Cell<Duration>,
    /// The name of the side that played each measured request.
    pub log: RefCell<String>,
}

/// What a script is asked to answer.
pub struct Cue<'a> {
    /// Counts the target's processes that were measured, in redone rounds too.
    pub life: usize,
    /// Counts that process's measured requests.
    pub number: usize,
    pub request: &'a Request,
}

impl Cue<'_> {
    pub fn answer(&self, ttft_ms: f64, gap_ms: f64) -> Record {
        let gaps = vec![gap_ms; self.request.output_tokens - 1];
        Record { input_tokens: Some(self.request.size()), ..sample_record(ttft_ms, &gaps) }
    }
}

impl ScriptedHost {
    pub fn new() -> Self {
        Self { world: Rc::default(), plays_only_the_workload: false, epoch: Instant::now() }
    }

    /// A side whose every target plays `script`.
    pub fn side(&self, name: char, plan: &Plan, script: impl Fn(Cue) -> Record + 'static) -> Side {
        let mut side = Side::new(Recipe::of(plan), plan.folder().to_owned());
        let script =
            Rc::new(Script { name, play: Box::new(script), lives: Cell::new(0), world: Rc::clone(&self.world) });
        for target in side.recipe.targets.keys() {
            side.targets.insert(target.clone(), Box::new(Rc::clone(&script)));
        }
        side
    }

    pub fn open<'a>(&'a self, plan: &'a Plan, sides: &[&'a Side]) -> Run<'a> {
        let mut jobs = job::jobs(plan, &job::workloads(plan, 0).unwrap(), sides, 0).unwrap();
        if self.plays_only_the_workload {
            jobs.iter_mut().for_each(|job| job.checks.clear());
        }
        Run::open(sides, jobs, Conditions::new(&plan.measure, self, |_| {})).unwrap()
    }
}

impl Host for ScriptedHost {
    fn now(&self) -> Instant {
        self.epoch + self.world.elapsed.get()
    }

    fn reserve(&self) -> Result<Box<dyn Any>> {
        Ok(Box::new(()))
    }

    fn locate(&self, _: &Tree, _: Option<&Claim>) -> Result<Whereabouts> {
        Ok(Whereabouts::Reserved(BTreeSet::new()))
    }

    fn cores(&self, count: usize) -> Cores {
        Cores::choose(count, Part { number: 0, of: 1 })
    }

    fn step_aside(&self, _: &Cores) -> Box<dyn Any> {
        Box::new(())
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
        Ok(Reading { thermal_events: self.world.thermal_events.get(), ..Reading::default() })
    }

    fn probe(&self, _: Option<&Cores>) -> Option<Probe> {
        None
    }
}

struct Script {
    name: char,
    play: Box<dyn Fn(Cue) -> Record>,
    lives: Cell<usize>,
    world: Rc<World>,
}

impl Target for Rc<Script> {
    fn start(&self, _: &Start) -> Result<Box<dyn Starting>> {
        let ready = Ready {
            protocol: protocol::VERSION,
            load_ms: 1.0,
            device: "cpu".into(),
            dtype: None,
            can_pace: false,
            can_sample: true,
        };
        let life = Life { script: Rc::clone(self), number: Cell::new(None), requests: Cell::new(0) };
        let loaded = self.world.elapsed.get() + self.world.load_time.get();
        Ok(Box::new(Player { ready, life: Rc::new(life), loaded }))
    }

    fn form(&self) -> Form {
        Form::Worker
    }

    fn facts(&self) -> WorkerFacts {
        WorkerFacts::default()
    }
}

struct Life {
    script: Rc<Script>,
    /// Given at its first measured request.
    number: Cell<Option<usize>>,
    requests: Cell<usize>,
}

impl Life {
    fn play(&self, request: &Request) -> Record {
        let Script { name, play, lives, world } = &*self.script;
        let life = self.number.get().unwrap_or_else(|| lives.replace(lives.get() + 1));
        self.number.set(Some(life));
        let record = play(Cue { life, number: self.requests.replace(self.requests.get() + 1), request });
        let time = Duration::from_secs_f64(record.value(Metric::Total).unwrap_or(0.0) / 1e3);
        world.elapsed.set(world.elapsed.get() + time);
        world.log.borrow_mut().push(*name);
        record
    }
}

struct Player {
    ready: Ready,
    life: Rc<Life>,
    loaded: Duration,
}

impl Starting for Player {
    fn finish(self: Box<Self>) -> Result<Box<dyn Running>> {
        let elapsed = &self.life.script.world.elapsed;
        elapsed.set(elapsed.get().max(self.loaded));
        Ok(self)
    }
}

impl Running for Player {
    fn ready(&self) -> &Ready {
        &self.ready
    }

    fn ask(&mut self, request: &Request, _: usize) -> Result<Record> {
        Ok(self.life.play(request))
    }

    fn open_dispatcher<'scope>(&'scope mut self, _: &'scope Scope<'scope, '_>, answers: Sender<Answer>) -> Dispatcher {
        let life = Rc::clone(&self.life);
        Dispatcher(Box::new(move |order| {
            let Order::Send(ticket) = order else { return };
            answers.send(Ok((ticket.id, Record { send_lag_ms: Some(0.0), ..life.play(&ticket.request) }))).unwrap();
        }))
    }

    /// It takes the times of a 1B model on a GPU, and leaves the script alone.
    fn warm(&mut self, request: &Request, _: usize) -> Result<Record> {
        Ok(Cue { life: 0, number: 0, request }.answer(11.0, 8.7))
    }

    fn pause(&self) {}

    fn leaders(&self) -> Vec<u32> {
        Vec::new()
    }

    fn load_ms(&self) -> f64 {
        self.ready.load_ms
    }
}

/// A config whose target `engine` is there to be scripted.
pub fn plan(keys: &str) -> Plan {
    let source = format!("version: 1\ntargets: {{ engine: {{ command: [scripted] }} }}\n{keys}");
    crate::config::parse(&source, "thresholds.yaml".as_ref(), crate::config::Purpose::Measure).unwrap()
}
