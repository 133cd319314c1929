//! Named parts of a token's time, added up without allocating.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::protocol::{PhaseTime, millis};

const MOST_PHASES: usize = 16;

/// Runs `work` and books its time under `name`, so that a report can say which phase grew.
///
/// Time in a nested phase is booked to the inner one only. A request can use 16 names. Every
/// thread counts, so phases on several threads at once can add up to more than a token's time.
/// GPU work is booked to the phase that waits for it.
pub fn phase<T>(name: &'static str, work: impl FnOnce() -> T) -> T {
    let booked_before = BOOKED.get();
    let left_out_before = LEFT_OUT_NS.load(Relaxed);
    let start = Instant::now();
    let result = work();
    let left_out = Duration::from_nanos(LEFT_OUT_NS.load(Relaxed) - left_out_before);
    let elapsed = start.elapsed().saturating_sub(left_out);
    let nested = BOOKED.get().saturating_sub(booked_before);
    book(name, elapsed.saturating_sub(nested));
    result
}

fn book(name: &'static str, time: Duration) {
    if ledger().book(name, time) {
        BOOKED.set(BOOKED.get() + time);
    }
}

#[derive(Clone, Copy)]
struct Entry {
    name: &'static str,
    first_token: Duration,
    later_tokens: Duration,
}

struct Ledger {
    entries: [Option<Entry>; MOST_PHASES],
    past_first_token: bool,
}

impl Ledger {
    const EMPTY: Self = Self { entries: [None; MOST_PHASES], past_first_token: false };

    /// Gives whether there was room for the name.
    fn book(&mut self, name: &'static str, time: Duration) -> bool {
        let slot = self.entries.iter_mut().find(|slot| slot.is_none_or(|entry| entry.name == name));
        let Some(slot) = slot else { return false };
        let entry = slot.get_or_insert(Entry { name, first_token: Duration::ZERO, later_tokens: Duration::ZERO });
        if self.past_first_token {
            entry.later_tokens += time;
        } else {
            entry.first_token += time;
        }
        true
    }
}

static LEDGER: Mutex<Ledger> = Mutex::new(Ledger::EMPTY);

/// All the time in which other sides had their turn.
static LEFT_OUT_NS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// All that this thread has booked, by which a phase knows the time of those within it.
    static BOOKED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

fn ledger() -> MutexGuard<'static, Ledger> {
    LEDGER.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn begin_request() {
    *ledger() = Ledger::EMPTY;
}

pub(crate) fn first_token_done() {
    ledger().past_first_token = true;
}

/// From the phases that are under way.
pub(crate) fn leave_out(time: Duration) {
    LEFT_OUT_NS.fetch_add(time.as_nanos() as u64, Relaxed);
}

pub(crate) fn totals() -> BTreeMap<String, PhaseTime> {
    let entries = ledger().entries;
    let total = |entry: Entry| PhaseTime { ttft_ms: millis(entry.first_token), gaps_ms: millis(entry.later_tokens) };
    entries.into_iter().flatten().map(|entry| (entry.name.to_owned(), total(entry))).collect()
}
