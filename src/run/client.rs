//! A side's application in front of its target. It adds its own system prompt and tools, and remembers its own answers.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::Scope;

use latency_gate_core::record::{Output, Record};
use latency_gate_harness::protocol::Ready;

use crate::error::Result;
use crate::machine::{Memory, Processes, Tree};
use crate::target::dispatcher::{Answer, Dispatcher, Order, Ticket};
use crate::target::{Pass, Running};
use crate::workload::Request;

pub struct Client {
    target: Box<dyn Running>,
    state: Shared,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

struct State {
    /// Its place in the run.
    side: usize,
    /// Of the conversations under way, by each turn's nonce.
    answers: BTreeMap<u64, Output>,
    /// By ticket.
    in_flight: BTreeMap<usize, Request>,
}

impl Client {
    pub fn before(target: Box<dyn Running>, side: usize) -> Box<dyn Running> {
        let state = State { side, answers: BTreeMap::new(), in_flight: BTreeMap::new() };
        Box::new(Self { target, state: Shared(Arc::new(Mutex::new(state))) })
    }
}

impl Shared {
    fn get(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn complete(&self, request: &Request) -> Request {
        let mut request = request.of_side(self.side);
        for exchange in &mut request.history {
            self.answers.get(&exchange.request.nonce).iter().for_each(|own| exchange.take_answer(own));
        }
        request
    }

    /// `request` is a completed one.
    fn take_in(&mut self, request: &Request, record: Record) -> Record {
        if request.is_continued {
            self.answers.extend(record.output.as_deref().map(|output| (request.nonce, output.clone())));
        } else {
            request.history.iter().for_each(|exchange| drop(self.answers.remove(&exchange.request.nonce)));
        }
        let (planned, sent) = (request.planned_tokens(), request.sent_tokens());
        Record {
            turn: request.turn,
            uncached: request.is_uncached,
            // The target's own count has what the side has added, and requests must be alike on all sides.
            planned_tokens: if sent > planned || request.turn.is_some() || request.is_uncached {
                Some(planned)
            } else {
                record.planned_tokens
            },
            sent_tokens: (sent > planned).then_some(sent),
            output: record.output.filter(|_| request.sampling.is_none()),
            ..record
        }
    }
}

impl Running for Client {
    fn ask(&mut self, request: &Request, batch_size: usize) -> Result<Record> {
        let request = self.state.get().complete(request);
        let record = self.target.ask(&request, batch_size)?;
        Ok(self.state.get().take_in(&request, record))
    }

    fn warm(&mut self, request: &Request, batch_size: usize) -> Result<Record> {
        let request = self.state.get().complete(request);
        let record = self.target.warm(&request, batch_size)?;
        Ok(self.state.get().take_in(&request, record))
    }

    fn take_turn(&mut self, request: &Request, batch_size: usize) -> Result<Option<Record>> {
        let request = self.state.get().complete(request);
        let record = self.target.take_turn(&request, batch_size)?;
        Ok(record.map(|record| self.state.get().take_in(&request, record)))
    }

    fn serve_pass(&mut self, pass: &Pass) -> Result<Record> {
        self.target.serve_pass(pass)
    }

    fn warm_batches(&mut self, request: &Request) -> Result<()> {
        self.target.warm_batches(&self.state.get().complete(request))
    }

    fn open_dispatcher<'scope>(
        &'scope mut self,
        scope: &'scope Scope<'scope, '_>,
        answers: Sender<Answer>,
    ) -> Dispatcher {
        let ((sender, from_the_target), state) = (mpsc::channel(), self.state.clone());
        let dispatcher = self.target.open_dispatcher(scope, sender);
        let take_in = move |(id, record): (usize, Record)| {
            let mut state = state.get();
            match state.in_flight.remove(&id) {
                Some(request) => (id, state.take_in(&request, record)),
                None => (id, record),
            }
        };
        scope.spawn(move || from_the_target.iter().all(|answer| answers.send(answer.map(&take_in)).is_ok()));
        let state = self.state.clone();
        Dispatcher(Box::new(move |order| match order {
            Order::Send(ticket) => {
                let request = state.get().complete(&ticket.request);
                state.get().in_flight.insert(ticket.id, request.clone());
                dispatcher.take(Order::Send(Ticket { request, ..ticket }));
            }
            other => dispatcher.take(other),
        }))
    }

    fn ready(&self) -> &Ready {
        self.target.ready()
    }

    fn processes(&self) -> &Processes {
        self.target.processes()
    }

    fn memory(&self) -> Memory {
        self.target.memory()
    }

    fn held_bytes(&self, tree: &Tree) -> Option<u64> {
        self.target.held_bytes(tree)
    }

    fn dismiss(&mut self) {
        self.target.dismiss();
    }

    fn load_ms(&self) -> f64 {
        self.target.load_ms()
    }

    fn preserves_order(&self) -> bool {
        self.target.preserves_order()
    }

    fn require_alive(&mut self) -> Result<()> {
        self.target.require_alive()
    }
}
