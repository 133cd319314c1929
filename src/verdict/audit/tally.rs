//! The counts and histograms of one scenario's requests.

use latency_gate_core::metric::{Check, Metric, Unit};
use latency_gate_core::plan::Scenario;
use latency_gate_core::record::Record;
use latency_gate_core::stats::histogram::Pool;
use latency_gate_core::stats::looks::ROUNDS_TO_FAIL;
use latency_gate_core::stats::share::share;
use latency_gate_core::stats::{Estimate, Risk};

use super::trend::Trend;
use super::{Audit, Worst};
use crate::error::{Error, Result};
use crate::verdict::change::against_limit;
use crate::verdict::summary::{self, Pools, Summary};
use crate::verdict::{Budget, CheckResult, Figures, Rate, Verdict, load, validity};

const WORST_LISTED: usize = 5;

pub struct Tally<'a> {
    pub scenario: &'a Scenario,
    pub requests: usize,
    failed: usize,
    first_fault: Option<String>,
    violations: usize,
    /// Requests that lack a time which the SLA limits.
    untold: usize,
    one_token: usize,
    simulated: bool,
    tokens: (usize, usize),
    /// For each of [`Metric::times`], its samples and the number of requests that gave any.
    pools: Vec<(Pool, usize)>,
    /// The first start and the last end.
    span_ms: Option<(f64, f64)>,
    /// Worst first, each with how far it is into its limits.
    worst: Vec<(f64, Worst)>,
    trend: Trend,
}

impl<'a> Tally<'a> {
    pub fn new(scenario: &'a Scenario, window_ms: Option<f64>) -> Self {
        Self {
            scenario,
            requests: 0,
            failed: 0,
            first_fault: None,
            violations: 0,
            untold: 0,
            one_token: 0,
            simulated: false,
            tokens: (0, 0),
            pools: Metric::times().map(|_| (Pool::fine(), 0)).collect(),
            span_ms: None,
            worst: Vec::new(),
            trend: Trend::new(window_ms),
        }
    }

    pub fn add(&mut self, line: usize, record: &Record) -> Result<()> {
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
            self.first_fault.get_or_insert_with(|| {
                format!("the first failure, on line {line}, was `{}`", record.fault().replace('`', "'"))
            });
            return Ok(());
        }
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
                (badness, Worst { line, start_ms, ttft_ms, tpot_ms, total_ms, input_tokens, output_tokens }),
            );
            self.worst.truncate(WORST_LISTED);
        }
    }

    fn pool(&self, wanted: Metric) -> Option<&(Pool, usize)> {
        Metric::times()
            .zip(&self.pools)
            .find(|(metric, (_, requests))| *metric == wanted && *requests > 0)
            .map(|(_, pool)| pool)
    }

    pub fn judge(&self, check: &Check, risk: Risk) -> Result<CheckResult> {
        let (metric, limit) = (check.name.metric, check.budget.unwrap_or(f64::INFINITY));
        let needed = self
            .scenario
            .sla
            .iter()
            .filter(|_| metric == Metric::Sla)
            .flat_map(|sla| sla.0.iter().map(|&(metric, _)| metric));
        let lacking = needed.chain(metric.is_time().then_some(metric)).find(|&metric| self.pool(metric).is_none());
        if let Some(fault) = self.first_fault.as_ref().filter(|_| self.failed == self.requests && metric.is_time()) {
            return Err(Error::measure(format!(
                "all {} requests of `{}` failed; {fault}",
                self.requests, self.scenario.name
            ))
            .next(
                "if that is no failure, name the right column with `--column status=NAME` or `--column error=NAME`",
            ));
        } else if let Some(lacking) = lacking.filter(|_| self.failed < self.requests) {
            return Err(Error::measure(format!("no request of `{}` has a {}", self.scenario.name, lacking.name()))
                .next(
                    "name its column with `--column`; TPOT also follows from TTFT, the total and the output tokens",
                ));
        }
        let mut result =
            CheckResult { no_baseline: true, tolerance: None, ..CheckResult::of(&self.scenario.name, check) };
        let (found, missing) = match self.pool(metric) {
            Some((pool, requests)) => {
                let undefined = if metric.needs_two_tokens() { self.one_token } else { 0 };
                let missing = self.requests.saturating_sub(self.failed + requests + undefined);
                let failures = if metric.ranks_failures() { self.failed } else { 0 };
                (
                    pool.estimate(check.name.statistic, *requests, failures, risk),
                    missing as f64 > validity::MOST_MISSING * self.requests as f64,
                )
            }
            None if metric == Metric::Sla => (
                share(self.violations, self.requests, risk),
                !share(self.violations + self.untold, self.requests, risk).is_under(limit),
            ),
            None => (share(self.failed, self.requests, risk), false),
        };
        let verdict = against_limit(found, limit, ROUNDS_TO_FAIL);
        self.describe(&mut result, metric, found, limit, verdict);
        if missing {
            result.withhold_pass("too many requests lack the time that it limits");
        } else if self.failed as f64 > Check::USUAL_ERROR_RATE * self.requests as f64
            && self.scenario.checks.iter().all(|check| check.name.metric.unit() != Unit::Share)
        {
            result.suspect = true;
            result.withhold_pass(validity::UNCHECKED_FAILURES);
        }
        if self.simulated {
            validity::disown(&mut result);
        }
        Ok(result)
    }

    fn describe(&self, result: &mut CheckResult, metric: Metric, found: Estimate, limit: f64, verdict: Verdict) {
        if metric.is_time() {
            result.figures = Figures { candidate_ms: Some(found), ..Figures::default() };
            result.budget = Some(Budget { limit_ms: limit, candidate_ms: found, verdict, enforced: true });
        } else {
            result.rate = Some(Rate {
                unit: Unit::Share,
                baseline: None,
                candidate: found,
                limit: Some(limit),
                broken: verdict == Verdict::Regression,
            });
            result.suspect = found.value > Some(limit);
        }
        match verdict {
            // No number of requests shows that a share is zero.
            Verdict::Inconclusive if limit == 0.0 && found.value == Some(0.0) && self.untold == 0 => {}
            Verdict::Inconclusive => {
                result.withhold_pass("the limit lies inside the interval; more requests would settle it")
            }
            _ => {
                (result.verdict, result.reason) =
                    (verdict, self.first_fault.clone().filter(|_| verdict == Verdict::Regression && !metric.is_time()))
            }
        }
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
            requests: self.requests,
            failed: self.failed,
            violations: has_sla.then_some(self.violations),
            throughput: rate(self.requests - self.failed),
            goodput: rate(self.requests - self.violations - self.untold).filter(|_| has_sla),
            worst: self.worst.into_iter().map(|(_, worst)| worst).collect(),
            window_ms: self.trend.width_ms(),
            windows: self.trend.into_windows(),
        }
    }
}
