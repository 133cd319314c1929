//! From what a side's threads did to where each window's time went.
//!
//! The time is the wall clock's: threads that run at once share it, and while none can run it is spent waiting.

use std::collections::{BTreeMap, BTreeSet};

use super::profile::{FrameId, Frames, Path, Profile, Slice};
use super::{Stage, Window};

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    /// A Unix time.
    pub time_ns: u64,
    pub thread: u32,
    pub action: Action,
}

/// Stacks are outermost first.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Runs,
    /// The clock found it there.
    Sampled(Vec<FrameId>),
    /// It is about to leave its core there. Only a privileged gate is told.
    Pauses(Vec<FrameId>),
    Blocks,
    /// It could go on, and another thread was given its core.
    Preempted,
    Exits,
}

/// `events` and `windows` are each in the order of their times.
pub fn profile(events: &[Event], windows: &[Window], frames: &Frames) -> Profile {
    let slice = |window: &Window| Slice { stage: window.stage, tokens: window.tokens, times_ms: BTreeMap::new() };
    let mut sweep = Sweep { frames, windows, slices: windows.iter().map(slice).collect(), state: State::default() };
    for (index, event) in events.iter().enumerate() {
        sweep.advance_to(event.time_ns);
        sweep.apply(event, &events[index + 1..]);
    }
    Profile { slices: sweep.slices }
}

struct Sweep<'a> {
    frames: &'a Frames,
    windows: &'a [Window],
    /// One for each window.
    slices: Vec<Slice>,
    state: State,
}

#[derive(Default)]
struct State {
    now_ns: u64,
    running: BTreeSet<u32>,
    preempted: BTreeSet<u32>,
    /// Where each thread was seen last.
    latest: BTreeMap<u32, Vec<FrameId>>,
    /// The threads that have just said where they pause.
    pausing: BTreeSet<u32>,
    /// Each thread's share of the time since its last sample in a stage.
    unbooked_ms: BTreeMap<(u32, Stage), f64>,
    /// Where and since when threads are blocked, the latest last.
    blocked: Vec<(u32, u64, Vec<FrameId>)>,
    /// The latest stack in the project's own code, up to its call of a library.
    own_context: Vec<FrameId>,
}

impl Sweep<'_> {
    fn window_at(&self, time_ns: u64) -> Option<usize> {
        let place = self.windows.partition_point(|window| window.span_ns.end <= time_ns);
        self.windows.get(place).filter(|window| window.span_ns.start <= time_ns).map(|_| place)
    }

    fn advance_to(&mut self, time_ns: u64) {
        let since_ns = std::mem::replace(&mut self.state.now_ns, time_ns);
        if self.state.running.is_empty() {
            return self.book_wait(since_ns, time_ns);
        }
        let first = self.windows.partition_point(|window| window.span_ns.end <= since_ns);
        for window in self.windows[first..].iter().take_while(|window| window.span_ns.start < time_ns) {
            let overlap_ns = time_ns.min(window.span_ns.end).saturating_sub(since_ns.max(window.span_ns.start));
            let share_ms = overlap_ns as f64 / 1e6 / self.state.running.len() as f64;
            for &thread in &self.state.running {
                *self.state.unbooked_ms.entry((thread, window.stage)).or_default() += share_ms;
            }
        }
    }

    /// A wait that reaches over a window's edge is for the gate, and one for a core is the machine's.
    fn book_wait(&mut self, since_ns: u64, until_ns: u64) {
        let Some(window) = self.window_at(until_ns).filter(|_| self.state.preempted.is_empty()) else { return };
        let start_ns = self.windows[window].span_ns.start;
        // Where one window follows on another, as in a straight request, the wait may have begun in the first.
        let is_joined = window > 0 && self.windows[window - 1].is_estimated;
        let earliest_ns = if is_joined { self.windows[window - 1].span_ns.start } else { start_ns };
        let waiters = || self.state.blocked.iter().rev().filter(|(_, since, _)| *since >= earliest_ns);
        let own = waiters().find(|(_, _, stack)| self.frames.innermost_own(stack).is_some());
        let Some((_, _, stack)) = own.or(waiters().next()) else { return };
        let path = Path { stack: stack.clone(), is_waiting: true };
        if is_joined && since_ns < start_ns {
            self.book(window - 1, path.clone(), (start_ns - since_ns) as f64 / 1e6);
        }
        self.book(window, path, until_ns.saturating_sub(since_ns.max(start_ns)) as f64 / 1e6);
    }

    fn book(&mut self, window: usize, path: Path, time_ms: f64) {
        *self.slices[window].times_ms.entry(path).or_default() += time_ms;
    }

    fn apply(&mut self, event: &Event, later: &[Event]) {
        let thread = event.thread;
        match &event.action {
            Action::Runs => self.runs(thread),
            Action::Sampled(stack) => {
                self.runs(thread);
                self.sees(thread, stack);
                self.book_sample(event, stack);
            }
            Action::Pauses(stack) => {
                self.sees(thread, stack);
                self.state.pausing.insert(thread);
            }
            Action::Blocks => {
                let stack = self.where_blocked(thread, later);
                self.leaves(thread);
                self.state.blocked.push((thread, event.time_ns, stack));
            }
            Action::Preempted => {
                self.leaves(thread);
                self.state.preempted.insert(thread);
            }
            Action::Exits => self.leaves(thread),
        }
    }

    fn runs(&mut self, thread: u32) {
        self.leaves(thread);
        self.state.running.insert(thread);
    }

    /// It is no longer in whichever state it was.
    fn leaves(&mut self, thread: u32) {
        self.state.running.remove(&thread);
        self.state.preempted.remove(&thread);
        self.state.pausing.remove(&thread);
        self.state.blocked.retain(|(blocked, ..)| *blocked != thread);
    }

    fn sees(&mut self, thread: u32, stack: &[FrameId]) {
        if let Some(own) = self.frames.innermost_own(stack) {
            self.state.own_context = stack[..=self.frames.library_call(stack).unwrap_or(own)].to_vec();
        }
        self.state.latest.insert(thread, stack.to_vec());
    }

    /// A pool's threads work for whichever own function called on them.
    fn book_sample(&mut self, event: &Event, stack: &[FrameId]) {
        let Some(window) = self.window_at(event.time_ns) else { return };
        let Some(time_ms) = self.state.unbooked_ms.remove(&(event.thread, self.windows[window].stage)) else { return };
        let is_own = self.frames.innermost_own(stack).is_some();
        let stack = if is_own { stack.to_vec() } else { [&self.state.own_context, stack].concat() };
        self.book(window, Path { stack, is_waiting: false }, time_ms);
    }

    /// Without the kernel's word, the calls that the samples before and after have in common.
    fn where_blocked(&self, thread: u32, later: &[Event]) -> Vec<FrameId> {
        /// Of events, so that a thread which is never sampled again costs little.
        const LOOK_AHEAD: usize = 256;
        let before = self.state.latest.get(&thread).cloned().unwrap_or_default();
        if self.state.pausing.contains(&thread) {
            return before;
        }
        let after = later.iter().take(LOOK_AHEAD).find_map(|event| match &event.action {
            Action::Sampled(stack) if event.thread == thread => Some(stack),
            _ => None,
        });
        let Some(after) = after else { return before };
        before.iter().zip(after).take_while(|(one, other)| one == other).map(|(&frame, _)| frame).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::*;
    use crate::explain::profile::samples::{frames, stack, written};

    const MS: u64 = 1_000_000;

    /// Events are a time in ms, a thread and an action.
    fn times(events: &[(u64, u32, Action)], windows: &[Window]) -> Vec<Vec<(String, f64)>> {
        let event = |(time, thread, action): &(u64, u32, Action)| Event {
            time_ns: time * MS,
            thread: *thread,
            action: action.clone(),
        };
        let profile = profile(&events.iter().map(event).collect::<Vec<_>>(), windows, &frames());
        let of_slice = |slice: Slice| slice.times_ms.iter().map(|(path, &time)| (written(path), time)).collect();
        profile.slices.into_iter().map(of_slice).collect()
    }

    fn token(events: &[(u64, u32, Action)]) -> Vec<(String, f64)> {
        times(events, &Window::of_turns(&[0..0, 10 * MS..40 * MS])).remove(1)
    }

    fn expected<const N: usize>(times: [(&str, f64); N]) -> Vec<(String, f64)> {
        times.map(|(path, time)| (path.to_owned(), time)).into()
    }

    #[test]
    fn a_pool_shares_the_wall_clock_and_works_for_its_caller() {
        let found = token(&[
            (10, 1, Runs),
            (12, 1, Sampled(stack("step forward"))),
            (12, 2, Runs),
            (20, 1, Sampled(stack("step forward gemm"))),
            (20, 2, Sampled(stack("pool gemm"))),
        ]);
        assert_eq!(
            found,
            expected([("step forward", 2.0), ("step forward gemm", 4.0), ("step forward gemm pool gemm", 4.0)])
        );
    }

    #[test]
    fn a_sleep_is_booked_where_it_began_although_a_timer_thread_wakes_meanwhile() {
        let found = token(&[
            (11, 1, Runs),
            (12, 1, Pauses(stack("step sample sleep"))),
            (12, 1, Blocks),
            (15, 2, Runs),
            (15, 2, Pauses(stack("pool sleep"))),
            (15, 2, Blocks),
            (20, 1, Runs),
        ]);
        assert_eq!(found, expected([("step sample sleep waits", 8.0)]));
    }

    #[test]
    fn without_privilege_a_wait_is_booked_to_the_calls_around_it() {
        let found = token(&[
            (12, 1, Sampled(stack("step sample"))),
            (12, 1, Blocks),
            (20, 1, Runs),
            (21, 1, Sampled(stack("step sample sort"))),
        ]);
        assert_eq!(found, expected([("step sample waits", 8.0), ("step sample sort", 1.0)]));
    }

    #[test]
    fn waiting_for_the_gate_or_for_a_core_is_not_the_codes() {
        let events = [(5, 1, Blocks), (12, 1, Runs), (12, 1, Preempted), (30, 1, Runs), (30, 1, Blocks), (50, 1, Runs)];
        assert_eq!(token(&events), []);
    }

    #[test]
    fn prefill_and_decoding_are_kept_apart() {
        let events = [
            (0, 1, Runs),
            (6, 1, Sampled(stack("step gemm"))),
            (8, 1, Pauses(stack("step sleep"))),
            (8, 1, Blocks),
            (13, 1, Runs),
            (17, 1, Sampled(stack("step sort"))),
        ];
        assert_eq!(
            times(&events, &Window::of_request(0..20 * MS, 10.0, 3)),
            [
                expected([("step gemm", 6.0), ("step sleep waits", 2.0)]),
                expected([("step sort", 4.0), ("step sleep waits", 3.0)])
            ]
        );
    }
}
