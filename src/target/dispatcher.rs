//! Sending requests to a target without waiting for their answers.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use latency_gate_core::record::Record;

use crate::error::Result;
use crate::workload::Request;

pub struct Ticket {
    pub id: usize,
    pub request: Request,
    pub batch_size: usize,
    /// What its latency counts from, by its side's clock.
    pub scheduled: Instant,
    /// When it could be sent. That is later than `scheduled` if it had to wait for a free slot.
    pub due: Instant,
}

#[expect(clippy::large_enum_variant, reason = "nearly every order is a `Send`")]
pub enum Order {
    Send(Ticket),
    /// Its answer may still come.
    Cancel(usize),
    Close,
}

/// A ticket's id and its record, or what ended the target.
pub type Answer = Result<(usize, Record)>;

/// Dropping it ends the threads behind it.
pub struct Dispatcher(pub Box<dyn Fn(Order)>);

impl Dispatcher {
    pub fn take(&self, order: Order) {
        (self.0)(order);
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.take(Order::Close);
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// The moment that lies `time_ms` after `start`.
pub fn after(start: Instant, time_ms: f64) -> Instant {
    // Thirty years, so that no time can overflow.
    start + Duration::from_secs_f64(time_ms.clamp(0.0, 1e12) / 1e3)
}

/// A moment of the past as a Unix time in ms.
pub fn unix_ms(moment: Instant) -> f64 {
    milliseconds(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(moment.elapsed()))
}
