//! The counts and histograms of one scenario's requests.

use super::trend::Trend;
use super::{Audit, Worst};
use crate::describe::routes::{self, Share};
use crate::describe::summary::{self, Pools, Summary};
use crate::judge::{Miscounts, Refusal};
use crate::metric::Metric;
use crate::observations::load;
use crate::plan::Scenario;
use crate::record::Record;
use crate::route::{Span, learn, passes};
use crate::stats::histogram::Pool;

const WORST_LISTED: usize = 5;

pub struct Tally<'a> {
    pub scenario: &'a Scenario,
    pub requests: usize,
    pub failed: usize,
    /// Its line, and why it failed.
    pub first_failure: Option<(usize, String)>,
    pub violations: usize,
    /// Requests that lack a time which the SLA limits.
    pub untold: usize,
    pub one_token: usize,
    pub miscounts: Miscounts,
    pub simulated: bool,
    tokens: (usize, usize),
    /// For each of [`Metric::times`], its samples and the number of requests that gave any.
    pools: Vec<(Pool, usize)>,
    /// The first start and the last end.
    span_ms: Option<(f64, f64)>,
    /// Worst first, each with how far it is into its limits.
    worst: Vec<(f64, Worst)>,
    trend: Trend,
    /// Of a route, each trace's total and its calls. Traces are in memory anyway.
    runs: Vec<(f64, Vec<Span>)>,
}

impl<'a> Tally<'a> {
    pub fn new(scenario: &'a Scenario, window_ms: Option<f64>) -> Self {
        Self {
            scenario,
            requests: 0,
            failed: 0,
            first_failure: None,
            violations: 0,
            untold: 0,
            one_token: 0,
            miscounts: Miscounts::default(),
            simulated: false,
            tokens: (0, 0),
            pools: Metric::times().map(|_| (Pool::fine(), 0)).collect(),
            span_ms: None,
            worst: Vec::new(),
            trend: Trend::new(window_ms),
            runs: Vec::new(),
        }
    }

    pub fn add(&mut self, line: usize, record: &Record) -> Result<(), Refusal> {
        let breaks = self.scenario.sla.as_ref().map_or(Some(!record.succeeded()), |sla| record.breaks(sla));
        self.trend.add(self.requests, record, breaks == Some(true))?;
        self.requests += 1;
        self.violations += usize::from(breaks == Some(true));
        self.untold += usize::from(breaks.is_none());
        self.simulated |= record.simulated;
        if let Some((start, end)) = record.start_ms.zip(load::end_ms(record)) {
            self.span_ms = Some(self.span_ms.map_or((start, end), |(first, last)| (first.min(start), last.max(end))));
        }
        if !record.succeeded() {
            self.failed += 1;
            self.first_failure.get_or_insert_with(|| (line, record.fault().to_owned()));
            return Ok(());
        }
        self.runs.extend(record.total_ms.zip(record.calls.clone()));
        self.miscounts.add(record);
        self.one_token += usize::from(record.output_tokens == Some(1));
        self.tokens = (
            self.tokens.0.saturating_add(record.input_tokens.unwrap_or(0)),
            self.tokens.1.saturating_add(record.output_tokens.unwrap_or(0)),
        );
        for (metric, (pool, requests)) in Metric::times().zip(&mut self.pools) {
            let before = pool.count();
            record.samples(metric).for_each(|time| pool.add(time));
            *requests += usize::from(pool.count() > before);
        }
        self.rank(line, record);
        Ok(())
    }

    fn rank(&mut self, line: usize, record: &Record) {
        let [ttft_ms, tpot_ms, total_ms] =
            [Metric::Ttft, Metric::Tpot, Metric::Total].map(|metric| record.value(metric));
        let badness = match &self.scenario.sla {
            Some(sla) => {
                sla.0.iter().filter_map(|&(metric, limit)| Some(record.value(metric)? / limit)).fold(0.0, f64::max)
            }
            None => total_ms.or(ttft_ms).or(tpot_ms).unwrap_or(0.0),
        };
        let place = self.worst.partition_point(|(other, _)| *other >= badness);
        if place < WORST_LISTED {
            let Record { start_ms, input_tokens, output_tokens, .. } = *record;
            self.worst.insert(
                place,
                (
                    badness,
                    Worst { line, trace: None, start_ms, ttft_ms, tpot_ms, total_ms, input_tokens, output_tokens },
                ),
            );
            self.worst.truncate(WORST_LISTED);
        }
    }

    pub fn pool(&self, wanted: Metric) -> Option<&(Pool, usize)> {
        Metric::times()
            .zip(&self.pools)
            .find(|(metric, (_, requests))| *metric == wanted && *requests > 0)
            .map(|(_, pool)| pool)
    }

    /// Of each trace. Empty where over 1% of the calls do not show it.
    pub fn counts(&self, metric: Metric) -> Vec<f64> {
        let calls = || self.runs.iter().flat_map(|(_, calls)| calls).filter(|call| !call.failed());
        let lacking = calls().filter(|call| {
            matches!(metric, Metric::InputTokens | Metric::OutputTokens)
                && call.input_tokens.or(call.output_tokens).is_none()
        });
        let is_shown = 100 * lacking.count() <= calls().count();
        self.runs.iter().filter(|_| is_shown).map(|(_, calls)| passes::count(calls, metric)).collect()
    }

    fn critical_path(&self) -> Vec<Share> {
        let runs = Vec::from_iter(self.runs.iter().map(|(total_ms, calls)| learn::Run { calls, total_ms: *total_ms }));
        let share = routes::tail_percentile(&self.scenario.checks) / 100.0;
        let anatomy = passes::anatomy(&runs, share, &|call| call.name.clone().unwrap_or_default());
        anatomy.map(|anatomy| routes::shares(&anatomy, None)).unwrap_or_default()
    }

    pub fn summary(&self) -> Summary {
        let distribution = |metric: Metric| {
            self.pool(metric).map(|(pool, requests)| (metric.name().to_owned(), summary::distribution(pool, *requests)))
        };
        let overall = Pools {
            requests: self.requests - self.failed,
            input_tokens: self.tokens.0,
            output_tokens: self.tokens.1,
            metrics: Metric::times().filter_map(distribution).collect(),
        };
        Summary { failed_requests: self.failed, overall, ..Summary::default() }
    }

    pub fn into_audit(self) -> Audit {
        let rate = |count: usize| {
            self.span_ms.filter(|(first, last)| last > first).map(|(first, last)| count as f64 * 1e3 / (last - first))
        };
        let has_sla = self.scenario.sla.is_some();
        Audit {
            critical_path: self.critical_path(),
            requests: self.requests,
            failed: self.failed,
            violations: has_sla.then_some(self.violations),
            throughput: rate(self.requests - self.failed),
            goodput: if has_sla { rate(self.requests - self.violations - self.untold) } else { None },
            worst: self.worst.into_iter().map(|(_, worst)| worst).collect(),
            window_ms: self.trend.width_ms(),
            windows: self.trend.into_windows(),
        }
    }
}
