//! What a scenario achieved under load.

use serde::{Deserialize, Serialize};

use crate::metric::{Metric, Sla};
use crate::record::{self, Record};
use crate::stats::describe::{mean, quantile};

/// A client that sends later than this is no longer making the load that it was asked for.
const LARGEST_SEND_LAG_MS: f64 = 5.0;

/// Rates are in requests a second.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadSummary {
    /// By a rate or a trace.
    pub offered: Option<f64>,
    pub throughput: Option<f64>,
    /// Of the requests that met the SLA.
    pub goodput: Option<f64>,
    pub peak_concurrency: usize,
    pub mean_batch_size: Option<f64>,
}

/// `None` unless the gate sent the requests under load.
pub fn summarize(records: &[&Record], sla: Option<&Sla>) -> Option<LoadSummary> {
    records.iter().find(|record| record.send_lag_ms.is_some())?;
    let rounds: Vec<Vec<&Record>> = record::by_round(records.iter().copied()).into_values().collect();
    let rate = |count: &dyn Fn(&[&Record]) -> usize, span_ms: fn(&[&Record]) -> Option<f64>| {
        let seconds = rounds.iter().filter_map(|round| span_ms(round)).sum::<f64>() / 1e3;
        (seconds > 0.0).then(|| rounds.iter().map(|round| count(round)).sum::<usize>() as f64 / seconds)
    };
    let sizes: Vec<f64> = records.iter().filter_map(|record| Some((record.batch_size? as f64).recip())).collect();
    let arrivals = rate(&|round| round.len() - 1, |round| spread_ms(round, |record| record.start_ms));
    Some(LoadSummary {
        offered: if records[0].open_loop { arrivals } else { None },
        throughput: rate(&|round| served(round, None), serving_ms),
        goodput: sla.and_then(|sla| rate(&|round| served(round, Some(sla)), serving_ms)),
        peak_concurrency: peak_concurrency(records),
        // Each request counts for its part of a batch.
        mean_batch_size: (!sizes.is_empty()).then(|| mean(&sizes).recip()),
    })
}

fn served(round: &[&Record], sla: Option<&Sla>) -> usize {
    round.iter().filter(|record| sla.map_or(record.succeeded(), |sla| record.breaks(sla) == Some(false))).count()
}

pub fn end_ms(record: &Record) -> Option<f64> {
    Some(record.start_ms? + record.value(Metric::Total).unwrap_or(0.0))
}

fn spread_ms(round: &[&Record], moment: fn(&Record) -> Option<f64>) -> Option<f64> {
    let moments = || round.iter().filter_map(|record| moment(record));
    Some(moments().reduce(f64::max)? - moments().reduce(f64::min)?)
}

/// The time that a round's requests took to serve.
fn serving_ms(round: &[&Record]) -> Option<f64> {
    // A steady stream is as long as its arrivals or its answers take. The wait for the first answer would make
    // a short round of a target that keeps up look like one that does not.
    let stream_ms = spread_ms(round, |record| record.start_ms)?.max(spread_ms(round, end_ms)?);
    if round[0].open_loop && stream_ms > 0.0 {
        return Some(stream_ms * round.len() as f64 / (round.len() - 1) as f64);
    }
    window_ms(round).map(|[first, last]| last - first)
}

/// The first start and the last end.
pub fn window_ms(records: &[&Record]) -> Option<[f64; 2]> {
    let first = records.iter().filter_map(|record| record.start_ms).reduce(f64::min)?;
    Some([first, records.iter().filter_map(|record| end_ms(record)).reduce(f64::max)?])
}

/// The inverse of a round's throughput, or with an SLA of its goodput. A round with none counts as half a request.
pub fn time_a_request_ms(round: &[&Record], sla: Option<&Sla>) -> Option<f64> {
    Some(serving_ms(round)? / (served(round, sla) as f64).max(0.5))
}

/// The most requests that the target held at once.
pub fn peak_concurrency(records: &[&Record]) -> usize {
    // An endpoint has not seen a request that waits in the gate, while a batcher's queue is the target's own.
    let held_from = |record: &Record| match record.batch_size {
        Some(_) => record.start_ms,
        None => Some(record.start_ms? + record.queue_ms.unwrap_or(0.0)),
    };
    let span = |record: &&Record| Some([held_from(record)?, end_ms(record)?]);
    most_at_once(records.iter().filter(|record| record.succeeded()).filter_map(span))
}

/// Of spans that each have a start and an end.
pub fn most_at_once(spans: impl IntoIterator<Item = [f64; 2]>) -> usize {
    let mut changes: Vec<(f64, isize)> = spans.into_iter().flat_map(|[start, end]| [(start, 1), (end, -1)]).collect();
    changes.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    changes.iter().fold((0, 0), |(now, peak), (_, change)| (now + change, peak.max(now + change))).1.unsigned_abs()
}

pub struct Lag {
    pub p99_ms: f64,
    /// It is large enough beside the latencies to change a verdict.
    pub matters: bool,
}

/// `Some` where the client could not keep to the schedule.
pub fn client_lag<'a>(records: impl Iterator<Item = &'a Record> + Clone) -> Option<Lag> {
    let (lags, totals) = (record::pool(records.clone(), Metric::SendLag), record::pool(records, Metric::Total));
    let largest_ms = LARGEST_SEND_LAG_MS.max(0.01 * mean(&totals));
    let p99_ms = (!lags.is_empty()).then(|| quantile(&lags, 0.99)).filter(|&lag| lag > largest_ms)?;
    Some(Lag { p99_ms, matters: mean(&lags) > LARGEST_SEND_LAG_MS.max(0.05 * mean(&totals)) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::sample_record;

    fn sent(start_ms: f64, ttft_ms: f64, lag_ms: f64) -> Record {
        Record { start_ms: Some(start_ms), send_lag_ms: Some(lag_ms), ..sample_record(ttft_ms, &[]) }
    }

    #[test]
    fn rates_count_what_was_served_over_the_whole_time() {
        let failed = Record { status: "error".into(), ..sent(1000.0, 0.0, 0.0) };
        let records = [sent(0.0, 600.0, 0.0), sent(500.0, 100.0, 0.0), failed, sent(1500.0, 500.0, 0.0)];
        let found = summarize(&records.iter().collect::<Vec<_>>(), Some(&Sla(vec![(Metric::Ttft, 500.0)]))).unwrap();
        assert_eq!(
            (found.offered, found.throughput, found.goodput, found.peak_concurrency),
            (None, Some(1.5), Some(1.0), 2)
        );
    }

    #[test]
    fn a_target_that_keeps_up_with_a_rate_has_that_throughput() {
        let time = |growth: f64| {
            let record = |index| Record {
                open_loop: true,
                ..sent(f64::from(index) * 100.0, 2000.0 + growth * f64::from(index), 0.0)
            };
            time_a_request_ms(&(0..16).map(record).collect::<Vec<_>>().iter().collect::<Vec<_>>(), None)
        };
        assert_eq!([time(0.0), time(50.0)], [Some(100.0), Some(150.0)]);
    }

    #[test]
    fn a_late_client_is_told_from_a_slow_server() {
        let matters = |ttft_ms, lag_ms| client_lag([sent(0.0, ttft_ms, lag_ms)].iter()).map(|lag| lag.matters);
        assert_eq!(
            [matters(100.0, 1.0), matters(9000.0, 20.0), matters(1000.0, 20.0), matters(100.0, 20.0)],
            [None, None, Some(false), Some(true)]
        );
    }
}
