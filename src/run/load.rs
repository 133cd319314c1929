//! Sending a round's requests on their schedule, whether or not the earlier ones have been answered.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use latency_gate_core::observations::load::end_ms;
use latency_gate_core::plan::{Arrivals, Load};
use latency_gate_core::record::Record;

use crate::error::{Error, Result};
use crate::target::Running;
use crate::target::dispatcher::{Answer, Order, Ticket, after, milliseconds, unix_ms};
use crate::workload::Workload;

/// Lets the dispatcher's threads start before the first request is due.
pub const HEAD_START: Duration = Duration::from_millis(5);
/// Between the first requests of a fixed concurrency, which the client could not all open at one instant.
const STAGGER_MS: f64 = 0.5;
/// In turns by time the others wait this long after the first, or until it is answered. Which of them joined its batch
/// would otherwise depend on where a turn ended, and differ between the sides.
const LEAD_MS: f64 = 20.0;

/// The records in the order of the requests, which are numbered from `first`. Without a `load`, requests go one at a time.
pub fn run(running: &mut dyn Running, workload: &Workload, first: usize, has_a_lead: bool) -> Result<Vec<Record>> {
    let load = workload.load.clone().unwrap_or(Load { arrivals: None, concurrency: Some(1) });
    // It is conversations that arrive and hold a slot. Each later turn follows its answer at once.
    let openings = Vec::from_iter((0..workload.requests.len()).filter(|&id| workload.requests[id].turn <= Some(1)));
    let (count, slots) = (openings.len(), load.concurrency.unwrap_or(usize::MAX));
    let staggered: Vec<f64> = (0..slots.min(count)).map(|slot| slot as f64 * STAGGER_MS).collect();
    let mut lead_ms = if has_a_lead && load.arrivals.is_none() { LEAD_MS } else { 0.0 };
    let starts_ms = if load.arrivals.is_some() { &workload.starts_ms } else { &staggered };
    let clock = running.processes().clock.clone();
    let records = std::thread::scope(|scope| {
        let (sender, answers) = mpsc::channel();
        let dispatcher = running.open_dispatcher(scope, sender);
        let start = clock.now() + HEAD_START;
        let (mut records, mut sent) = (vec![Record::default(); workload.requests.len()], BTreeMap::new());
        let send = |id: usize, scheduled: Instant, due: Instant| {
            let request = workload.request(first + id);
            dispatcher.take(Order::Send(Ticket { id, request, batch_size: workload.batch_size, scheduled, due }));
            (id, (scheduled, due))
        };
        // When a slot last became free after all had been taken.
        let (mut opened, mut freed) = (0, start);
        while opened < count || !sent.is_empty() {
            let scheduled = match starts_ms.get(opened) {
                Some(&time) => after(start, if opened == 0 { time } else { time + lead_ms }),
                None => clock.now(),
            };
            let next = (opened < count && sent.len() < slots).then_some(scheduled);
            if next.is_some_and(|next| next <= clock.now()) {
                sent.extend([send(openings[opened], scheduled, scheduled.max(freed))]);
                opened += 1;
            } else if let Some((id, record)) = receive(&answers, next.map(|next| clock.until(next)))? {
                let (now, were_all_taken) = (clock.now(), sent.len() == slots);
                let Some((scheduled, due)) = sent.remove(&id) else { continue };
                if workload.requests[id].is_continued {
                    sent.extend([send(id + 1, now, now)]);
                } else if were_all_taken {
                    freed = now;
                }
                lead_ms = lead_ms.min(milliseconds(now - start));
                records[id] = Record {
                    start_ms: Some(unix_ms(scheduled)),
                    open_loop: !matches!(load.arrivals, None | Some(Arrivals::Bursts { .. })),
                    queue_ms: record.queue_ms.or(load.can_queue().then(|| milliseconds(due - scheduled))),
                    planned_tokens: Some(workload.requests[id].planned_tokens()),
                    ..record
                };
            }
        }
        Ok(records)
    });
    let mut records = running.require_alive().and(records)?;
    if running.preserves_order() {
        hold_back_early_answers(&mut records);
    }
    Ok(records)
}

/// An answer that is ready before an earlier request's waits for that.
fn hold_back_early_answers(records: &mut [Record]) {
    let mut latest_ms = 0.0_f64;
    for record in records.iter_mut().filter(|record| record.succeeded()) {
        let Some(end_ms) = end_ms(record) else { continue };
        latest_ms = latest_ms.max(end_ms);
        record.ttft_ms = record.ttft_ms.map(|ttft| ttft + latest_ms - end_ms);
    }
}

/// The next answer, or `None` if that much time passes first.
pub fn receive(answers: &Receiver<Answer>, time: Option<Duration>) -> Result<Option<(usize, Record)>> {
    match answers.recv_timeout(time.unwrap_or(Duration::MAX)) {
        Ok(answer) => answer.map(Some),
        Err(RecvTimeoutError::Timeout) => Ok(None),
        Err(RecvTimeoutError::Disconnected) => Err(Error::measure("the target stopped answering")),
    }
}
