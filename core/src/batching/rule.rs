//! The dynamic batcher's rule, as a state machine that is told the time. The simulator and live runs share it.
//!
//! The textbook rule forms a batch when an instance is free. Triton forms batches ahead, lets the newest grow,
//! merges them at pick-up, and sleeps through most arrivals. Without all four, latency under load is off by a quarter.

use std::collections::VecDeque;

use super::Settings;

/// Keeps rounding from making a request a hair too young at the time that was computed for it.
const SLACK_MS: f64 = 1e-6;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Request {
    pub id: usize,
    pub arrival_ms: f64,
    /// In items. A request is never split.
    pub size: usize,
    /// Where the settings say so, only equal shapes share a batch.
    pub shape: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rejection {
    TooLarge,
    QueueFull,
    TimedOut,
    NeverServed,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// To be followed by [`Batcher::release`].
    Started {
        instance: usize,
        batch: Vec<Request>,
    },
    Rejected {
        id: usize,
        why: Rejection,
    },
}

struct Batch {
    requests: Vec<Request>,
    items: usize,
}

pub struct Batcher<'a> {
    settings: &'a Settings,
    preferred: Vec<usize>,
    queue: VecDeque<Request>,
    /// Those that timed out under `DELAY`, and come after the queue.
    delayed: VecDeque<Request>,
    queued_items: usize,
    /// Handed over and not yet started.
    ready: VecDeque<Batch>,
    /// Whether the newest of those may still grow.
    open: bool,
    /// Whether the batch that was last being filled has been closed or started.
    needs_new_batch: bool,
    idle: VecDeque<usize>,
    /// An arrival wakes the batcher only once this many items are queued.
    wakes_at_items: usize,
    awake: bool,
    alarm_ms: Option<f64>,
    outcomes: VecDeque<Outcome>,
}

impl<'a> Batcher<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            preferred: if settings.preferred.is_empty() {
                vec![settings.max_batch_size]
            } else {
                settings.preferred.clone()
            },
            queue: VecDeque::new(),
            delayed: VecDeque::new(),
            queued_items: 0,
            ready: VecDeque::new(),
            open: false,
            needs_new_batch: false,
            idle: (0..settings.instances).collect(),
            wakes_at_items: 0,
            awake: false,
            alarm_ms: None,
            outcomes: VecDeque::new(),
        }
    }

    pub fn arrive(&mut self, request: Request) {
        let mut reject = |why| self.outcomes.push_back(Outcome::Rejected { id: request.id, why });
        if request.size > self.settings.max_batch_size {
            reject(Rejection::TooLarge);
        } else if self.settings.policy.max_queue_size.is_some_and(|most| self.queue.len() + self.delayed.len() >= most)
        {
            reject(Rejection::QueueFull);
        } else {
            self.queue.push_back(request);
            self.queued_items += request.size;
            self.awake |= self.settings.by_shape || self.needs_new_batch || self.queued_items >= self.wakes_at_items;
        }
    }

    /// The instance has finished its batch.
    pub fn release(&mut self, instance: usize) {
        self.idle.push_back(instance);
        self.awake |= !self.settings.forms_ahead;
    }

    /// When [`Self::poll`] may have something new, if nothing arrives or is released before.
    pub fn next_alarm_ms(&self) -> Option<f64> {
        let timeout = self
            .settings
            .policy
            .timeout_ms
            .zip(self.queue.front())
            .map(|(timeout, oldest)| oldest.arrival_ms + timeout);
        self.alarm_ms.into_iter().chain(timeout).reduce(f64::min)
    }

    /// The next thing that happens at `now`. Call it until there is nothing.
    pub fn poll(&mut self, now: f64) -> Option<Outcome> {
        self.awake |= self.alarm_ms.take_if(|alarm| now >= *alarm - SLACK_MS).is_some();
        self.time_out(now);
        while self.outcomes.is_empty() && (self.pick_up(now) || self.awake) {
            if self.outcomes.is_empty() {
                self.awake = self.scan(now);
            }
        }
        self.outcomes.pop_front()
    }

    fn time_out(&mut self, now: f64) {
        let Some(timeout) = self.settings.policy.timeout_ms else { return };
        while let Some(request) = self.queue.pop_front_if(|oldest| now >= oldest.arrival_ms + timeout - SLACK_MS) {
            self.awake = true;
            if self.settings.policy.delays {
                self.delayed.push_back(request);
            } else {
                self.queued_items -= request.size;
                self.outcomes.push_back(Outcome::Rejected { id: request.id, why: Rejection::TimedOut });
            }
        }
    }

    fn may_share(&self, a: &Request, b: &Request) -> bool {
        !self.settings.by_shape || a.shape == b.shape
    }

    /// Starts the oldest ready batch on an idle instance, with the expired ones behind it that fit.
    fn pick_up(&mut self, now: f64) -> bool {
        let Some((mut batch, instance)) =
            self.ready.pop_front_if(|_| !self.idle.is_empty()).and_then(|batch| Some((batch, self.idle.pop_front()?)))
        else {
            return false;
        };
        let Settings { delay_ms, max_batch_size, dynamic, .. } = *self.settings;
        while dynamic
            && delay_ms > 0.0
            && let Some(next) = self.ready.front()
            && now - next.requests[0].arrival_ms > delay_ms
            && batch.items + next.items <= max_batch_size
            && self.may_share(&batch.requests[0], &next.requests[0])
        {
            batch.items += next.items;
            batch.requests.extend(self.ready.pop_front().into_iter().flat_map(|next| next.requests));
        }
        if self.ready.is_empty() && self.open {
            self.close();
        }
        self.awake = true;
        self.outcomes.push_back(Outcome::Started { instance, batch: batch.requests });
        true
    }

    fn close(&mut self) {
        (self.open, self.needs_new_batch) = (false, true);
    }

    /// Decides once about the queue. False means that the batcher goes to sleep.
    fn scan(&mut self, now: f64) -> bool {
        if std::mem::take(&mut self.needs_new_batch) || !self.open && self.queued_items == 0 {
            self.wakes_at_items = 0;
        }
        self.alarm_ms = None;
        let Settings { delay_ms, max_batch_size, instances, forms_ahead, dynamic, .. } = *self.settings;
        let has_room = if forms_ahead { self.ready.len() < 2 * instances } else { !self.idle.is_empty() };
        let mut waiting = self.queue.iter().chain(&self.delayed).peekable();
        let (true, Some(&&oldest)) = (has_room, waiting.peek()) else { return false };
        if !dynamic {
            return self.hand_over(1, true);
        }

        let open = if self.open { self.ready.back() } else { None };
        let (held, first) = open.map_or((0, oldest), |batch| (batch.items, batch.requests[0]));
        let largest_preferred = self.preferred[self.preferred.len() - 1];
        // `taken` and `best` count requests, and `items` includes those of the open batch.
        let (mut items, mut taken, mut best, mut forced, mut closes) = (held, 0, 0, false, false);
        let mut earliest_ms = oldest.arrival_ms;
        for request in waiting {
            if items > 0 {
                if items + request.size > largest_preferred && best == 0 {
                    (best, closes) = (taken, true);
                }
                forced = items + request.size > max_batch_size || !self.may_share(&first, request);
                if forced {
                    break;
                }
            }
            (items, taken, earliest_ms) = (items + request.size, taken + 1, earliest_ms.min(request.arrival_ms));
            if self.preferred.contains(&items) {
                best = taken;
            }
        }

        let expired = delay_ms > 0.0 && now - earliest_ms >= delay_ms - SLACK_MS;
        if best > 0 && !expired {
            self.hand_over(best, closes || delay_ms == 0.0)
        } else if taken == 0 || forced || items >= largest_preferred {
            self.hand_over(taken, true)
        } else if expired || delay_ms == 0.0 {
            self.hand_over(taken, closes)
        } else {
            self.wakes_at_items = self.preferred.iter().find(|&&size| size > items).map_or(0, |size| size - held);
            if held > 0 && !self.preferred.contains(&held) {
                return self.hand_over(taken, false);
            }
            self.alarm_ms = Some(earliest_ms + delay_ms);
            false
        }
    }

    fn hand_over(&mut self, count: usize, closes: bool) -> bool {
        if !std::mem::replace(&mut self.open, true) {
            self.ready.push_back(Batch { requests: Vec::with_capacity(count), items: 0 });
        }
        let taken = std::iter::from_fn(|| self.queue.pop_front().or_else(|| self.delayed.pop_front()));
        for request in taken.take(count) {
            self.queued_items -= request.size;
            if let Some(batch) = self.ready.back_mut() {
                batch.items += request.size;
                batch.requests.push(request);
            }
        }
        if closes {
            self.close();
        }
        true
    }
}
