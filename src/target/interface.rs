//! What the run loop asks of a target: start, request, stop. Dropping a started target stops it.

use std::sync::mpsc::Sender;
use std::thread::Scope;
use std::time::Duration;

use latency_gate_core::batching::Settings;
use latency_gate_core::describe::WorkerFacts;
use latency_gate_core::record::Record;
use latency_gate_harness::protocol::Ready;

use super::dispatcher::{Answer, Dispatcher};
use super::{Launch, Pass};
use crate::error::{Error, Result};
use crate::machine::{Cores, Memory, Processes, Tree, View};
use crate::workload::Request;

/// Downloaded and built, so that starting it does nothing else.
pub trait Target {
    /// Returns at once, so that several sides can load together.
    fn start(&self, start: &Start) -> Result<Box<dyn Starting>>;

    fn form(&self) -> Form;

    /// What is known before it starts.
    fn facts(&self) -> WorkerFacts;

    /// The GPUs that its environment shows it.
    fn view(&self) -> View {
        View::of_the_gate()
    }

    /// What a further start, which the gate looks into, is made from. `None` for a scripted target.
    fn launch(&self) -> Option<&Launch> {
        None
    }

    /// `None` where it may be sent any number of requests.
    fn quota(&self) -> Option<Quota> {
        None
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    Worker,
    StartedServer,
    RemoteService,
}

#[derive(Clone, Copy)]
pub struct Quota {
    pub most: usize,
    pub sent: usize,
}

pub struct Start<'a> {
    /// Opens the target's errors.
    pub label: &'a str,
    pub batching: Option<&'a Settings>,
    pub cores: Option<&'a Cores>,
    pub timeout: Duration,
}

pub trait Starting: Send {
    fn processes(&self) -> &Processes;

    /// Waits until it is ready.
    fn finish(self: Box<Self>) -> Result<Box<dyn Running>>;
}

/// Its processes must have been resumed before it is asked anything.
pub trait Running: Send {
    fn ready(&self) -> &Ready;

    /// One request, with nothing else in flight.
    fn ask(&mut self, request: &Request, batch_size: usize) -> Result<Record>;

    /// One turn of a request that waits before each token, and its record after the last.
    /// A target that cannot pace answers in one turn.
    fn take_turn(&mut self, request: &Request, batch_size: usize) -> Result<Option<Record>> {
        self.ask(request, batch_size).map(Some)
    }

    /// For requests that overlap.
    fn open_dispatcher<'scope>(
        &'scope mut self,
        scope: &'scope Scope<'scope, '_>,
        answers: Sender<Answer>,
    ) -> Dispatcher;

    /// One pass of an application against it.
    fn serve_pass(&mut self, _pass: &Pass) -> Result<Record> {
        Err(Error::input("a route's `run` needs a target that is an endpoint"))
    }

    /// A request that is not measured.
    fn warm(&mut self, request: &Request, batch_size: usize) -> Result<Record> {
        self.ask(request, batch_size)
    }

    /// What a batcher's `model_warmup` asks for.
    fn warm_batches(&mut self, _request: &Request) -> Result<()> {
        Ok(())
    }

    fn processes(&self) -> &Processes;

    fn memory(&self) -> Memory {
        self.processes().memory()
    }

    /// Now, apart from files. The `tree` is its own.
    fn held_bytes(&self, tree: &Tree) -> Option<u64> {
        tree.held_bytes()
    }

    /// Tells it to end and does not wait, so that several can end at once.
    fn dismiss(&mut self) {}

    /// From its start until it was ready, by its side's clock.
    fn load_ms(&self) -> f64 {
        self.ready().load_ms
    }

    /// Whether an answer waits for those of earlier requests.
    fn preserves_order(&self) -> bool {
        false
    }

    /// A server that has died shows only as failed requests, which would not say why.
    fn require_alive(&mut self) -> Result<()> {
        Ok(())
    }
}
