//! Named parts of a token's time, added up without allocating.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::protocol::{PhaseTime, millis};

const MOST_PHASES: usize = 16;

/// Runs `work` and books its time under `name`, so that a report can say which phase grew.
///
/// Time in a nested phase is booked to the inner one only. A request can use 16 names; only the
/// thread that runs the [`Decoder`](crate::Decoder) is counted. GPU work is booked to the phase
/// that waits for it.
pub fn phase<T>(name: &'static str, work: impl FnOnce() -> T) -> T {
    let booked_before = LEDGER.with_borrow(|ledger| ledger.booked);
    let start = Instant::now();
    let result = work();
    let elapsed = start.elapsed();
    LEDGER.with_borrow_mut(|ledger| {
        let nested = ledger.booked.saturating_sub(booked_before);
        ledger.book(name, elapsed.saturating_sub(nested));
    });
    result
}

#[derive(Clone, Copy)]
struct Entry {
    name: &'static str,
    first_token: Duration,
    later_tokens: Duration,
}

struct Ledger {
    entries: [Option<Entry>; MOST_PHASES],
    booked: Duration,
    past_first_token: bool,
}

impl Ledger {
    const EMPTY: Self = Self { entries: [None; MOST_PHASES], booked: Duration::ZERO, past_first_token: false };

    fn book(&mut self, name: &'static str, time: Duration) {
        let slot = self.entries.iter_mut().find(|slot| slot.is_none_or(|entry| entry.name == name));
        let Some(slot) = slot else { return };
        let entry = slot.get_or_insert(Entry { name, first_token: Duration::ZERO, later_tokens: Duration::ZERO });
        if self.past_first_token {
            entry.later_tokens += time;
        } else {
            entry.first_token += time;
        }
        self.booked += time;
    }
}

thread_local! {
    static LEDGER: RefCell<Ledger> = const { RefCell::new(Ledger::EMPTY) };
}

pub(crate) fn begin_request() {
    LEDGER.set(Ledger::EMPTY);
}

pub(crate) fn first_token_done() {
    LEDGER.with_borrow_mut(|ledger| ledger.past_first_token = true);
}

pub(crate) fn totals() -> BTreeMap<String, PhaseTime> {
    let entries = LEDGER.with_borrow(|ledger| ledger.entries);
    let total = |entry: Entry| PhaseTime { ttft_ms: millis(entry.first_token), gaps_ms: millis(entry.later_tokens) };
    entries.into_iter().flatten().map(|entry| (entry.name.to_owned(), total(entry))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_is_split_at_the_first_token() {
        let book = |name, ms| LEDGER.with_borrow_mut(|ledger| ledger.book(name, Duration::from_millis(ms)));
        begin_request();
        book("sample", 1);
        first_token_done();
        book("sample", 2);
        book("sample", 3);
        assert_eq!(totals()["sample"], PhaseTime { ttft_ms: 1.0, gaps_ms: 5.0 });
    }

    #[test]
    fn a_nested_phase_is_not_booked_twice() {
        begin_request();
        phase("outer", || LEDGER.with_borrow_mut(|ledger| ledger.book("inner", Duration::from_secs(3600))));
        assert_eq!(totals()["outer"].ttft_ms, 0.0);
    }
}
