//! A side's own clock, which stands still while its processes are stopped.

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

#[derive(Clone, Default)]
pub struct Clock(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    /// By the real clock, in order.
    stops: Vec<Range<Instant>>,
    stopped_for: Duration,
    stopped_at: Option<Instant>,
}

impl Clock {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> Instant {
        let state = self.state();
        state.stopped_at.unwrap_or_else(Instant::now) - state.stopped_for
    }

    pub fn since(&self, earlier: Instant) -> Duration {
        self.now().saturating_duration_since(earlier)
    }

    /// How long to sleep for that moment of this clock. It may be stopped meanwhile, so the sleeper must look again.
    pub fn until(&self, later: Instant) -> Duration {
        self.wait_until_running();
        later.saturating_duration_since(self.now())
    }

    pub fn is_running(&self) -> bool {
        self.state().stopped_at.is_none()
    }

    pub fn wait_until_running(&self) {
        drop(self.0.1.wait_while(self.state(), |state| state.stopped_at.is_some()));
    }

    pub(super) fn stop(&self) {
        self.state().stopped_at.get_or_insert_with(Instant::now);
    }

    pub(super) fn start(&self, at: Instant) {
        let mut state = self.state();
        let Some(stopped_at) = state.stopped_at.take() else { return };
        state.stopped_for += at - stopped_at;
        state.stops.push(stopped_at..at);
        self.0.1.notify_all();
    }

    /// Its stops within a span of real time, in ms from that span's start.
    pub fn stops_in(&self, span: Range<Instant>) -> Stops {
        let state = self.state();
        let recent = &state.stops[state.stops.partition_point(|stop| stop.end <= span.start)..];
        let stops = recent.iter().cloned().chain(state.stopped_at.map(|at| at..span.end));
        let ms = |moment: Instant| moment.min(span.end).saturating_duration_since(span.start).as_secs_f64() * 1e3;
        Stops(stops.map(|stop| ms(stop.start)..ms(stop.end)).filter(|stop| !stop.is_empty()).collect())
    }
}

/// In ms from the moment that a request was sent.
pub struct Stops(Vec<Range<f64>>);

impl Stops {
    /// The side's own time up to that moment.
    pub fn own_ms(&self, moment_ms: f64) -> f64 {
        moment_ms - self.0.iter().map(|stop| moment_ms.clamp(stop.start, stop.end) - stop.start).sum::<f64>()
    }

    /// Takes the stops out of `spans_ms`, which a worker timed one after another within a request of `seen_ms`.
    ///
    /// When the first began is not known, but none can have begun or ended while the worker was stopped.
    pub fn take_out_of(&self, spans_ms: &mut [f64], seen_ms: f64) {
        const TRIES: u32 = 32;
        let slack_ms = seen_ms - spans_ms.iter().sum::<f64>();
        // Times that add up to more than has passed are not of this clock.
        if self.0.is_empty() || slack_ms < 0.0 {
            return;
        }
        let ends = |first_ms: f64| {
            let ends = spans_ms.iter().scan(first_ms, |end, span| Some(*end + span).inspect(|next| *end = *next));
            Vec::from_iter([first_ms].into_iter().chain(ends))
        };
        let depth = |&moment: &f64| {
            let stop = self.0.get(self.0.partition_point(|stop| stop.end < moment));
            stop.map_or(0.0, |stop| f64::min(moment - stop.start, stop.end - moment).max(0.0))
        };
        let misfit = |ends: &Vec<f64>| ends.iter().map(depth).sum::<f64>();
        let tried = (0..=TRIES).map(|step| ends(slack_ms * f64::from(step) / f64::from(TRIES)));
        let Some(best) = tried.min_by(|a, b| misfit(a).total_cmp(&misfit(b))) else { return };
        let own: Vec<f64> = best.into_iter().map(|moment| self.own_ms(moment)).collect();
        spans_ms.iter_mut().zip(own.windows(2)).for_each(|(span, ends)| *span = (ends[1] - ends[0]).max(0.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The side runs for 5 ms and is stopped for 5 ms, over and over.
    fn own(mut spans_ms: Vec<f64>, seen_ms: f64) -> Vec<f64> {
        let stops = (0..).map(|turn| 5.0 + 10.0 * f64::from(turn)).take_while(|&start| start < seen_ms);
        Stops(stops.map(|start| start..start + 5.0).collect()).take_out_of(&mut spans_ms, seen_ms);
        spans_ms.iter().map(|span| span.round()).collect()
    }

    #[test]
    fn each_token_loses_the_stops_that_fell_into_it() {
        assert_eq!(own(vec![22.0, 1.0, 18.0], 41.0), [12.0, 1.0, 8.0]);
    }

    #[test]
    fn untimed_work_before_the_first_token_is_found() {
        // 14 ms before the clock starts, and tokens that end at the very edges of the side's turns.
        assert_eq!(own(vec![10.9, 5.2, 4.8, 15.2], 50.1), [6.0, 0.0, 5.0, 5.0]);
    }

    #[test]
    fn times_that_cannot_have_passed_are_left_alone() {
        assert_eq!(own(vec![100.0, 10.0], 21.0), [100.0, 10.0]);
    }

    #[test]
    fn it_stands_still_while_it_is_stopped() {
        let (clock, before) = (Clock::default(), Instant::now());
        clock.stop();
        let stopped = clock.now();
        std::thread::sleep(Duration::from_millis(20));
        assert_eq!(clock.now(), stopped);
        clock.start(Instant::now());
        assert!(clock.now() + Duration::from_millis(20) <= Instant::now());
        assert_eq!(clock.stops_in(before..Instant::now()).0.len(), 1);
    }
}
