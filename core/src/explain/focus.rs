//! Where to look for the cause of a slowdown: which scenario, prompt and stage.

use super::Stage;
use crate::judge::{CheckResult, Comparison, Evidence, LengthResult};
use crate::metric::{CheckName, Metric, Statistic};
use crate::observations::pairs::Pair;
use crate::observations::{Observations, Subject, Way, load};
use crate::record::{self, Length, Record};
use crate::stats::describe::{mean, median};

#[derive(Debug, Clone, PartialEq)]
pub struct Focus {
    pub scenario: String,
    /// The number of a request in the first round.
    pub shape: usize,
    pub prompt_tokens: usize,
    pub stage: Stage,
    /// Of that stage in the timed run, as a fraction.
    pub slowdown: f64,
    /// The baseline's and the candidate's time for it, which are the check's own where that is of this stage alone.
    pub timed_ms: Option<[f64; 2]>,
    /// Set where that many requests were in the target at once. Their stages then overlap, and all count as one.
    pub concurrency: Option<usize>,
}

impl Focus {
    /// `None` where a result's metric has no stage, or its sides did not take turns.
    pub fn of(result: &CheckResult, comparison: &Comparison, shapes: impl Fn(&str) -> usize) -> Option<Self> {
        let (pair, subject) = (comparison.pair_in_turns()?, comparison.subject(&result.subject));
        let scenario = match &result.evidence.driver {
            Some(driver) => driver.scenario.as_deref().filter(|name| comparison.plan.scenario(name).is_some())?,
            None if subject.is_route => return None,
            None => subject.name,
        };
        let is_route = subject.is_route;
        let record = longest_request(pair.candidate, scenario, slowest_length(result), shapes(scenario))?;
        let prompt_tokens = record.length().unwrap_or(0);
        let subject = Subject::scenario(scenario).at(Some(record.class()));

        let is_median = result.check.parse().is_ok_and(|name: CheckName| name.statistic == Statistic::MEDIAN);
        // For a baseline that did not fit into this run, and was judged in another.
        let of_the_result = result.evidence.figures.change.and_then(|change| change.value);
        let (scenario, shape) = (scenario.to_owned(), record.request);
        if let Some(count) = concurrency(pair.candidate, &scenario) {
            let stage = if record.tokens() > 1 { Stage::Decoding } else { Stage::Prefill };
            let slowdown = slowdown(pair, subject, Metric::Total, is_median).or(of_the_result)?;
            return Some(Self {
                scenario,
                shape,
                prompt_tokens,
                stage,
                slowdown,
                timed_ms: None,
                concurrency: Some(count),
            });
        }
        let of_stage = |&stage: &Stage| {
            let slowdown = slowdown(pair, subject, stage.metric(), is_median).or(of_the_result)?;
            let tokens = if stage == Stage::Prefill { 1 } else { record.tokens() - 1 };
            Some((stage, slowdown, slowdown / (1.0 + slowdown) * record.value(stage.metric())? * tokens as f64))
        };
        let stages = Stage::of(result.metric?).iter().filter_map(of_stage);
        let (stage, slowdown, _) = stages.max_by(|a, b| a.2.total_cmp(&b.2))?;
        let of_the_check = times_of(&result.evidence).filter(|_| !is_route && result.metric == Some(stage.metric()));
        let of_requests = timed_ms(pair.baseline, &scenario, shape, stage).map(|time| [time, time * (1.0 + slowdown)]);
        let timed_ms = of_the_check.or(of_requests);
        Some(Self { scenario, shape, prompt_tokens, stage, slowdown, timed_ms, concurrency: None })
    }

    /// Each stage of a side alone, at its longest prompt.
    pub fn all(side: Observations, scenario: &str, shapes: usize) -> Vec<Self> {
        let Some(record) = longest_request(side, scenario, None, shapes) else { return Vec::new() };
        let (shape, prompt_tokens) = (record.request, record.length().unwrap_or(0));
        let stages = Stage::BOTH.into_iter().filter(|stage| record.value(stage.metric()).is_some());
        stages
            .map(|stage| Self {
                scenario: scenario.into(),
                shape,
                prompt_tokens,
                stage,
                slowdown: 0.0,
                timed_ms: None,
                concurrency: None,
            })
            .collect()
    }
}

/// A side's median time for a stage of requests like that one, straight through and without any queue.
pub fn timed_ms(side: Observations, scenario: &str, shape: usize, stage: Stage) -> Option<f64> {
    let like = side.all_of(scenario).find(|record| record.request == shape)?;
    let alike = side.requests(scenario, Way::Straight).into_iter().filter(|record| record.class() == like.class());
    let times: Vec<f64> = match stage {
        Stage::Prefill => alike.filter_map(|record| record.reported(Metric::Ttft)).collect(),
        Stage::Decoding => record::pool(alike, Metric::Tpot),
    };
    (!times.is_empty()).then(|| median(&times))
}

/// As a report's row has them, if the candidate is slower.
fn times_of(evidence: &Evidence) -> Option<[f64; 2]> {
    let factor = 1.0 + evidence.figures.change?.value.filter(|&change| change > 0.0)?;
    let before_ms = match evidence.budget {
        Some(_) => evidence.figures.candidate_ms?.value? / factor,
        None => evidence.figures.baseline_ms?.value?,
    };
    Some([before_ms, before_ms * factor])
}

/// Those that wait in a queue of the gate's own do not slow each other.
fn concurrency(side: Observations, scenario: &str) -> Option<usize> {
    let overlapping =
        side.all_of(scenario).filter(|record| record.send_lag_ms.is_some() && record.batch_size.is_none());
    let rounds = record::by_round(overlapping.filter(|record| !record.paced));
    rounds.values().map(|round| load::peak_concurrency(round)).max().filter(|&count| count > 1)
}

fn slowest_length(result: &CheckResult) -> Option<Length> {
    let change = |part: &&LengthResult| part.figures.change.and_then(|change| change.value).unwrap_or(0.0);
    let slowest = result.evidence.lengths.iter().max_by(|a, b| change(a).total_cmp(&change(b)));
    result.evidence.length.or(slowest.map(|part| part.length))
}

/// Of the first round's first pass, and of that length if one is.
fn longest_request<'a>(
    side: Observations<'a>,
    scenario: &str,
    length: Option<Length>,
    shapes: usize,
) -> Option<&'a Record> {
    let first_pass = side
        .all_of(scenario)
        .filter(|record| record.round == 0 && record.request < shapes && record.succeeded() && record.calls.is_none());
    first_pass.max_by_key(|record| (length.is_none_or(|length| length.holds(record)), record.length()))
}

/// A tail's slowdown lies in a few tokens, which only a mean shows.
fn slowdown(pair: Pair, subject: Subject, metric: Metric, is_median: bool) -> Option<f64> {
    let rounds = pair.rounds(subject, metric, Way::Matched);
    let logs = rounds.values().map(|round| if is_median { round.shift() } else { round.log_ratio(Statistic::Mean) });
    (!rounds.is_empty()).then(|| mean(&logs.collect::<Vec<_>>()).exp_m1())
}
