//! From one side's records to the numbers that a check is about, for scenarios and routes alike.

pub mod load;
pub mod pairs;
mod routes;

use std::collections::BTreeMap;

pub use routes::Composition;

use crate::metric::{Check, CheckName, Metric, Sla, Unit};
use crate::record::usage::ProcessRecord;
use crate::record::{self, Length, Record, Records};
use crate::route::{self, Graph};
use crate::stats::describe::{mean, median, statistic_of};
use crate::stats::unpaired::Run;
use crate::stats::{Estimate, Risk, absolute, share};

/// One side's records, and the graphs that its routes had.
#[derive(Clone, Copy)]
pub struct Observations<'a> {
    pub records: &'a [Record],
    pub processes: &'a [ProcessRecord],
    pub graphs: &'a BTreeMap<String, Graph>,
}

/// Runs of one recipe from different times, oldest first.
#[derive(Clone, Copy)]
pub struct Runs<'a> {
    pub records: &'a [Records],
    pub graphs: &'a BTreeMap<String, Graph>,
}

impl<'a> Runs<'a> {
    pub fn each(self) -> impl Iterator<Item = Observations<'a>> {
        self.records.iter().map(move |records| records.observe(self.graphs))
    }

    pub fn newest(self) -> Option<Observations<'a>> {
        self.each().last()
    }
}

/// Which of a scenario's requests are meant.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// Those of whole rounds that ran straight through, as users meet them.
    Straight,
    /// The most closely matched ones: paced if there are any.
    Matched,
}

/// What a failed request counts as among the times of those that were answered.
#[derive(Clone, Copy, PartialEq)]
pub enum Failures {
    LeftOut,
    AsSlowAs(f64),
}

impl Failures {
    fn samples(self, record: &Record, metric: Metric) -> impl Iterator<Item = f64> {
        let stand_in = match self {
            Self::AsSlowAs(time) if !record.succeeded() => Some(time),
            _ => None,
        };
        record.samples(metric).chain(stand_in)
    }
}

/// A scenario or route, or one prompt length of a scenario.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub name: &'a str,
    pub is_route: bool,
    pub length: Option<Length>,
    pub sla: Option<&'a Sla>,
    pub composition: Composition,
    pub seed: u64,
}

impl<'a> Subject<'a> {
    pub fn scenario(name: &'a str) -> Self {
        Self { name, is_route: false, length: None, sla: None, composition: Composition::AsMeasured, seed: 0 }
    }

    pub fn at(self, length: Option<Length>) -> Self {
        Self { length, ..self }
    }

    pub fn holds(self, record: &Record) -> bool {
        self.length.is_none_or(|length| length.holds(record))
    }
}

impl<'a> Observations<'a> {
    pub fn all_of(self, scenario: &str) -> impl Iterator<Item = &'a Record> + Clone {
        self.records.iter().filter(move |record| record.scenario == scenario)
    }

    /// The failed ones too.
    pub fn attempts(self, scenario: &str, way: Way) -> impl Iterator<Item = &'a Record> {
        let paced = way == Way::Matched && self.has_paced(scenario);
        let is_whole_enough = move |record: &Record| way == Way::Matched || !record.partial && !record.uncached;
        self.all_of(scenario).filter(move |record| record.paced == paced && is_whole_enough(record))
    }

    pub fn requests(self, scenario: &str, way: Way) -> Vec<&'a Record> {
        self.attempts(scenario, way).filter(|record| record.succeeded()).collect()
    }

    /// In its latest round. After a move to request turns, earlier rounds count by their straight requests.
    pub fn has_paced(self, scenario: &str) -> bool {
        let latest = self.all_of(scenario).map(|record| record.round).max();
        self.all_of(scenario).any(|record| record.paced && Some(record.round) == latest)
    }

    pub fn has_scenario(self, scenario: &str) -> bool {
        self.all_of(scenario).next().is_some()
    }

    pub fn has(self, subject: Subject) -> bool {
        let scenarios = self.scenarios_in(subject);
        !scenarios.is_empty() && scenarios.iter().all(|scenario| self.has_scenario(scenario))
    }

    /// The scenarios whose records a subject is made of on this side; none if it does not exist here.
    pub fn scenarios_in<'s>(self, subject: Subject<'s>) -> Vec<&'s str>
    where
        'a: 's,
    {
        if !subject.is_route {
            return vec![subject.name];
        }
        let called = self.graphs.get(subject.name).into_iter().flat_map(|graph| graph.calls().into_keys());
        called.chain(self.fan_outs(subject.name).into_iter().filter_map(|(_, name)| name)).collect()
    }

    pub fn first_failure(self, scenario: &str) -> Option<&'a Record> {
        self.all_of(scenario).find(|record| !record.succeeded())
    }

    /// The requests that failed, and all of them.
    pub fn failure_counts(self, scenario: &str) -> [usize; 2] {
        [self.all_of(scenario).filter(|record| !record.succeeded()).count(), self.all_of(scenario).count()]
    }

    pub fn failed_share(self, scenario: &str) -> f64 {
        let [failed, of] = self.failure_counts(scenario);
        failed as f64 / of.max(1) as f64
    }

    pub fn fails_more_than(self, baseline: Self, scenario: &str) -> bool {
        const RISK: Risk = Risk { false_failure: 0.05, false_pass: 0.05 };
        let [failed, of] = self.failure_counts(scenario);
        let allowed = baseline.failed_share(scenario) + Check::USUAL_ERROR_RATE;
        failed > 0 && share::share(failed, of, RISK).is_over(allowed)
    }

    /// The mean of a count over the matched requests.
    pub fn mean_of(self, scenario: &str, count: impl Fn(&Record) -> f64) -> Option<f64> {
        let counts: Vec<f64> = self.requests(scenario, Way::Matched).into_iter().map(count).collect();
        (!counts.is_empty()).then(|| mean(&counts))
    }

    /// The median of a metric over the matched requests.
    pub fn median_of(self, scenario: &str, metric: Metric) -> Option<f64> {
        let pool = record::pool(self.requests(scenario, Way::Matched), metric);
        (!pool.is_empty()).then(|| median(&pool))
    }

    fn slowest(self, subject: Subject, metric: Metric) -> Option<f64> {
        let held = self.all_of(subject.name).filter(|record| subject.holds(record));
        held.filter_map(|record| record.value(metric)).reduce(f64::max)
    }

    /// How a budget counts this side's failures: as its slowest request.
    pub fn own_failures(self, subject: Subject, metric: Metric) -> Failures {
        if !metric.ranks_failures() || self.first_failure(subject.name).is_none() {
            return Failures::LeftOut;
        }
        self.slowest(subject, metric).map_or(Failures::LeftOut, Failures::AsSlowAs)
    }

    /// The straight-through samples, one list for each independent unit: a round, or in a single round a request.
    pub fn units(self, subject: Subject, metric: Metric, failures: Failures) -> Run {
        if subject.is_route {
            return self.route_rounds(subject, metric, Way::Straight).into_values().collect();
        }
        if metric.unit() == Unit::PerSecond {
            return self.rate_rounds(subject, metric, Way::Straight).into_values().collect();
        }
        if metric.is_of_process() {
            return self.usage_rounds(subject.name, metric, Way::Straight).into_values().collect();
        }
        let held = self.attempts(subject.name, Way::Straight).filter(|record| subject.holds(record));
        let mut units: Vec<Vec<&Record>> = record::by_round(held).into_values().collect();
        if let [only_round] = &units[..] {
            units = only_round.iter().map(|&record| vec![record]).collect();
        }
        let samples = |unit: Vec<&Record>| -> Vec<f64> {
            unit.into_iter().flat_map(|record| failures.samples(record, metric)).collect()
        };
        units.into_iter().map(samples).filter(|samples| !samples.is_empty()).collect()
    }

    /// How many starts a figure that is held to a budget rests on.
    pub fn straight_rounds(self, subject: Subject, metric: Metric) -> usize {
        if subject.is_route || metric.is_of_process() {
            return self.units(subject, metric, Failures::LeftOut).len();
        }
        record::by_round(self.attempts(subject.name, Way::Straight)).len()
    }

    pub fn processes_of(self, scenario: &str) -> impl Iterator<Item = &'a ProcessRecord> {
        self.processes.iter().filter(move |process| process.scenario == scenario)
    }

    /// The one value of each round that has it.
    pub fn usage_rounds(self, scenario: &str, metric: Metric, way: Way) -> BTreeMap<usize, Vec<f64>> {
        let processes = self.processes_of(scenario).filter(|process| way == Way::Matched || !process.partial);
        processes.filter_map(|process| Some((process.round, vec![process.usage.value(metric)?]))).collect()
    }

    /// The one time a request of each round.
    fn rate_rounds(self, subject: Subject, metric: Metric, way: Way) -> BTreeMap<usize, Vec<f64>> {
        let sla = if metric == Metric::Goodput { subject.sla } else { None };
        let rounds = record::by_round(self.attempts(subject.name, way)).into_iter();
        rounds.filter_map(|(number, round)| Some((number, vec![load::time_a_request_ms(&round, sla)?]))).collect()
    }

    /// A check's statistic with its interval, as a budget sees it.
    pub fn absolute(self, subject: Subject, check: CheckName, risk: Risk) -> Estimate {
        self.absolute_with(subject, check, self.own_failures(subject, check.metric), risk)
    }

    pub fn absolute_with(self, subject: Subject, check: CheckName, failures: Failures, risk: Risk) -> Estimate {
        let units = self.units(subject, check.metric, failures);
        if !subject.is_route || check.metric.counts_calls() {
            return absolute::measured(&units, check.statistic, risk);
        }
        let Some(value) = self.route_value(subject, check, route::draw) else { return Estimate::default() };
        absolute::spread_around(value, &units, check.statistic, risk)
    }

    /// A check's statistic over whatever samples there are, even too few to be shown.
    pub fn best_guess(self, subject: Subject, check: CheckName) -> Option<f64> {
        let pool = self.units(subject, check.metric, self.own_failures(subject, check.metric)).concat();
        (!pool.is_empty()).then(|| statistic_of(&pool, check.statistic))
    }
}
