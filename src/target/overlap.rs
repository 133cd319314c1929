//! Several requests at once in a worker that schedules them itself.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Sender};
use std::thread::Scope;
use std::time::Instant;

use latency_gate_core::record::Record;
use latency_gate_harness::protocol::Run;

use super::dispatcher::{Answer, Dispatcher, Order, Ticket, milliseconds};
use super::worker::Worker;
use crate::machine::Clock;

/// How long after its scheduled start a request was written, and how long after it was due, in ms.
type Lateness = (f64, f64);

/// A worker cannot be told to give a request up, so it ends only once all have been answered.
pub fn open<'scope>(
    worker: &'scope mut Worker,
    clock: Clock,
    scope: &'scope Scope<'scope, '_>,
    answers: Sender<Answer>,
) -> Dispatcher {
    let (outbox, errors) = (worker.outbox(), answers.clone());
    let (written, unanswered) = mpsc::channel::<(u64, (Run, Instant, Lateness))>();
    scope.spawn(move || {
        let mut waiting = BTreeMap::new();
        loop {
            if waiting.is_empty() {
                let Ok((id, run)) = unanswered.recv() else { return };
                waiting.insert(id, run);
            }
            let answer = worker.next_answer(|id| {
                waiting.extend(unanswered.try_iter());
                waiting.remove(&id).map(|(run, sent, lateness)| (run, sent, (id as usize, lateness)))
            });
            let has_failed = answer.is_err();
            // Whoever has stopped listening needs no answer.
            let _ = answers.send(answer.map(|(record, (id, lateness))| (id, from_its_schedule(record, lateness))));
            if has_failed {
                return;
            }
        }
    });
    Dispatcher(Box::new(move |order| {
        let Order::Send(Ticket { id, request, batch_size, scheduled, due }) = order else { return };
        let run = Run { id: Some(id as u64), ..request.run(batch_size, false) };
        let lateness = (milliseconds(clock.since(scheduled)), milliseconds(clock.since(due)));
        // Its answer may come at once.
        let expect = || drop(written.send((id as u64, (run.clone(), Instant::now(), lateness))));
        if let Err(error) = outbox.send(&run, expect) {
            let _ = errors.send(Err(error));
        }
    }))
}

/// A busy worker may be slow to read a request. That is a wait of the user's, though the worker's clock misses it.
fn from_its_schedule(record: Record, (queue_ms, send_lag_ms): Lateness) -> Record {
    let unread_ms = (record.untimed_ms.unwrap_or(0.0) - record.reset_ms.unwrap_or(0.0)).max(0.0);
    Record {
        ttft_ms: record.ttft_ms.map(|ttft| queue_ms + unread_ms + ttft),
        untimed_ms: record.untimed_ms.map(|untimed| untimed - unread_ms),
        queue_ms: Some(queue_ms),
        send_lag_ms: Some(send_lag_ms),
        ..record
    }
}
