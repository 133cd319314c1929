//! The gate's SLA, held inside a running service.

mod histogram;
mod prometheus;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use histogram::Histogram;
use serde::Serialize;

use crate::protocol::millis;

const KEPT_RECORDS: usize = 10_000;
const LONGEST_ERROR: usize = 200;
const WORST_LISTED: usize = 5;
const KEPT_MINUTES: usize = 60;

/// Limits on every request, and the share of requests that may break them. It mirrors a scenario's `sla`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sla {
    /// On the time to the first token.
    pub ttft: Option<Duration>,
    /// On the mean time of each later token.
    pub tpot: Option<Duration>,
    /// As a fraction.
    pub violations: f64,
}

/// Times a service's requests against an [`Sla`]. Clones share their counts, and its memory is bounded.
///
/// ```
/// use latency_gate_harness::{Sla, SlaMonitor};
/// use std::time::Duration;
///
/// let monitor = SlaMonitor::new("chat", Sla { ttft: Some(Duration::from_secs(60)), tpot: None, violations: 0.01 });
/// let mut request = monitor.begin();
/// for _token in 0..3 {
///     request.token();
/// }
/// request.finish();
///
/// assert_eq!((monitor.report().requests, monitor.report().violations), (1, 0));
/// assert!(monitor.prometheus().contains("latency_gate_requests_total{scenario=\"chat\"} 1"));
/// monitor.drain_records(std::io::sink())?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct SlaMonitor(Arc<Shared>);

struct Shared {
    scenario: String,
    sla: Sla,
    since: Instant,
    counts: Mutex<Counts>,
}

#[derive(Clone, Default)]
struct Totals {
    requests: u64,
    failed: u64,
    violations: u64,
    dropped_records: u64,
    ttft: Histogram,
    tpot: Histogram,
    worst: Vec<(f64, SlaRecord)>,
    minutes: VecDeque<SlaWindow>,
}

#[derive(Default)]
struct Counts {
    totals: Totals,
    records: VecDeque<SlaRecord>,
}

/// One request, with the fields of the gate's records.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SlaRecord {
    /// Counts the requests in the order in which they ended.
    pub request: u64,
    /// `ok` or `error`.
    pub status: &'static str,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// As a Unix time.
    pub start_ms: f64,
    /// If the service gave it.
    pub input_tokens: Option<usize>,
    /// Those that were marked.
    pub output_tokens: usize,
    /// To the first token.
    pub ttft_ms: Option<f64>,
    /// Undefined below two chunks.
    pub tpot_ms: Option<f64>,
    /// To the last token.
    pub total_ms: Option<f64>,
}

/// The requests that ended in one minute.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SlaWindow {
    /// Since the monitor was made.
    pub minute: u64,
    /// All of them.
    pub requests: u64,
    /// Those that failed or broke a limit.
    pub violations: u64,
}

/// Everything since the monitor was made.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SlaReport {
    /// Those that have ended.
    pub requests: u64,
    /// Those that failed or were dropped unfinished.
    pub failed: u64,
    /// Those that failed or broke a limit.
    pub violations: u64,
    /// The share of violations, between the ends of Wilson's 95% interval; `None` before any request.
    pub violation_rate: Option<[f64; 3]>,
    /// `None` while the allowed share lies inside that interval.
    pub meets_sla: Option<bool>,
    /// Requests a second that were no violation.
    pub goodput: f64,
    /// The p50, p95 and p99, each to 2%.
    pub ttft_ms: Option<[f64; 3]>,
    /// The same of TPOT.
    pub tpot_ms: Option<[f64; 3]>,
    /// The answered requests that went furthest into their limits.
    pub worst: Vec<SlaRecord>,
    /// The last 60 minutes that had a request, oldest first.
    pub trend: Vec<SlaWindow>,
    /// Records that were pushed out before they were drained. The counts include them.
    pub dropped_records: u64,
}

impl SlaMonitor {
    /// `scenario` is the name under which `audit` finds the limits.
    pub fn new(scenario: impl Into<String>, sla: Sla) -> Self {
        Self(Arc::new(Shared { scenario: scenario.into(), sla, since: Instant::now(), counts: Mutex::default() }))
    }

    /// Starts a request's clock now.
    pub fn begin(&self) -> SlaRequest {
        self.begin_at(Instant::now())
    }

    /// For a request that arrived earlier, so that its time in a queue counts.
    pub fn begin_at(&self, arrived: Instant) -> SlaRequest {
        SlaRequest {
            monitor: Some(self.clone()),
            start: arrived,
            first: None,
            last: arrived,
            tokens: 0,
            input_tokens: None,
        }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, mut record: SlaRecord) {
        let used = |time: Option<f64>, limit: Option<Duration>| {
            time.zip(limit).map_or(0.0, |(time, limit)| time / millis(limit))
        };
        let badness = used(record.ttft_ms, self.0.sla.ttft).max(used(record.tpot_ms, self.0.sla.tpot));
        let Counts { totals, records } = &mut *self.counts();
        record.request = totals.requests;
        totals.requests += 1;
        totals.failed += u64::from(record.error.is_some());
        let (violations, minute) =
            (u64::from(record.error.is_some() || badness > 1.0), self.0.since.elapsed().as_secs() / 60);
        totals.violations += violations;
        match totals.minutes.back_mut().filter(|last| last.minute == minute) {
            Some(last) => (last.requests, last.violations) = (last.requests + 1, last.violations + violations),
            None => totals.minutes.push_back(SlaWindow { minute, requests: 1, violations }),
        }
        totals.minutes.drain(..totals.minutes.len().saturating_sub(KEPT_MINUTES));
        if record.error.is_none() {
            record.ttft_ms.into_iter().for_each(|time| totals.ttft.add(time));
            record.tpot_ms.into_iter().for_each(|time| totals.tpot.add(time));
            if let place @ ..WORST_LISTED = totals.worst.partition_point(|(other, _)| *other >= badness) {
                totals.worst.insert(place, (badness, record.clone()));
                totals.worst.truncate(WORST_LISTED);
            }
        }
        if records.len() == KEPT_RECORDS {
            records.pop_front();
            totals.dropped_records += 1;
        }
        records.push_back(record);
    }

    /// The figures so far.
    pub fn report(&self) -> SlaReport {
        let Totals { requests, failed, violations, dropped_records, ttft, tpot, worst, minutes } =
            self.counts().totals.clone();
        let (violation_rate, allowed) =
            ((requests > 0).then(|| wilson(violations as f64, requests as f64)), self.0.sla.violations);
        let is_decided = |&[low, _, high]: &[f64; 3]| low > allowed || high <= allowed;
        SlaReport {
            requests,
            failed,
            violations,
            violation_rate,
            meets_sla: violation_rate.filter(is_decided).map(|[_, _, high]| high <= allowed),
            goodput: (requests - violations) as f64 / self.0.since.elapsed().as_secs_f64().max(1e-9),
            ttft_ms: ttft.percentiles_ms(),
            tpot_ms: tpot.percentiles_ms(),
            trend: minutes.into(),
            worst: worst.into_iter().map(|(_, record)| record).collect(),
            dropped_records,
        }
    }

    /// In Prometheus's text format.
    pub fn prometheus(&self) -> String {
        Self::prometheus_of(&[self])
    }

    /// Several monitors on one page, where each metric may be declared only once.
    pub fn prometheus_of(monitors: &[&Self]) -> String {
        let snapshots = monitors.iter().map(|monitor| (monitor.0.scenario.as_str(), monitor.counts().totals.clone()));
        prometheus::text(&snapshots.collect::<Vec<_>>())
    }

    /// Writes and forgets the records since the last call, as JSON Lines for `audit`. The newest 10,000 are kept.
    ///
    /// Returns their number. Those that could not be written count as dropped.
    pub fn drain_records(&self, mut out: impl Write) -> io::Result<usize> {
        #[derive(Serialize)]
        struct Line<'a> {
            scenario: &'a str,
            round: u32,
            #[serde(flatten)]
            record: &'a SlaRecord,
        }
        let records = std::mem::take(&mut self.counts().records);
        let mut text = Vec::new();
        for record in &records {
            serde_json::to_writer(&mut text, &Line { scenario: &self.0.scenario, round: 0, record })?;
            text.push(b'\n');
        }
        out.write_all(&text)
            .map(|()| records.len())
            .inspect_err(|_| self.counts().totals.dropped_records += records.len() as u64)
    }
}

fn wilson(count: f64, of: f64) -> [f64; 3] {
    const Z: f64 = 1.96;
    let (centre, reach) = (count + Z * Z / 2.0, Z * (count * (of - count) / of + Z * Z / 4.0).sqrt());
    let end = |scaled: f64| (scaled / (of + Z * Z)).clamp(0.0, 1.0);
    [if count == 0.0 { 0.0 } else { end(centre - reach) }, count / of, end(centre + reach)]
}

/// One request in flight. Dropped unfinished, as by an early return or a panic, it counts as failed.
#[must_use = "a request that is dropped counts as failed"]
pub struct SlaRequest {
    /// `None` once it has been counted.
    monitor: Option<SlaMonitor>,
    start: Instant,
    first: Option<Instant>,
    last: Instant,
    tokens: usize,
    input_tokens: Option<usize>,
}

impl SlaRequest {
    /// A token has been produced. This reads the clock, and neither locks nor allocates.
    #[inline]
    pub fn token(&mut self) {
        self.tokens_at(1, Instant::now());
    }

    /// So many tokens were produced together.
    #[inline]
    pub fn tokens_at(&mut self, count: usize, time: Instant) {
        if count > 0 {
            self.first.get_or_insert(time);
            (self.last, self.tokens) = (time, self.tokens.saturating_add(count));
        }
    }

    /// For its record.
    pub fn set_input_tokens(&mut self, count: usize) {
        self.input_tokens = Some(count);
    }

    /// It ended well. One that had no token has failed all the same.
    pub fn finish(mut self) {
        self.end(self.first.is_none().then_some("the answer had no token"));
    }

    /// It failed, which is a violation.
    pub fn fail(mut self, error: &str) {
        self.end(Some(error));
    }

    /// It is not to be counted, as when it was invalid.
    pub fn discard(mut self) {
        self.monitor = None;
    }

    fn end(&mut self, error: Option<&str>) {
        let Some(monitor) = self.monitor.take() else { return };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let decoding = self.first.filter(|&first| self.last > first).map(|first| millis(self.last - first));
        monitor.add(SlaRecord {
            request: 0,
            status: if error.is_some() { "error" } else { "ok" },
            error: error.map(|error| error.chars().take(LONGEST_ERROR).collect()),
            start_ms: millis(now.saturating_sub(self.start.elapsed())),
            input_tokens: self.input_tokens,
            output_tokens: self.tokens,
            ttft_ms: self.first.map(|first| millis(first - self.start)),
            tpot_ms: decoding.map(|time| time / (self.tokens - 1) as f64),
            total_ms: self.first.map(|_| millis(self.last - self.start)),
        });
    }
}

impl Drop for SlaRequest {
    fn drop(&mut self) {
        self.end(Some("the request was dropped unfinished"));
    }
}
