//! Ways in which a broken or unmeasured candidate could look fast.

use std::collections::BTreeMap;

use super::refusal::allowed_failures;
use super::{Baseline, CheckResult, Comparison, Finding, Role};
use crate::metric::{Check, Metric};
use crate::observations::pairs::Pair;
use crate::observations::{Observations, Subject, Way, load};
use crate::record::answer::Miscount;
use crate::record::{Length, Record};

/// A check does not pass when more of the requests than this lack its time.
pub const MOST_MISSING: f64 = 0.01;
/// Higher, since the bounds on a text's tokens are rough.
const MOST_MISCOUNTED: f64 = 0.05;

/// Why a check of speed may not pass, although its timings would.
pub fn of(comparison: &Comparison, subject: Subject, check: &Check) -> Vec<Finding> {
    // A route is made of whole answers, whichever of its times is checked.
    let metric = if subject.is_route { Metric::Total } else { check.name.metric };
    let mut doubts = Vec::new();
    for scenario in comparison.candidate.scenarios_in(subject) {
        let fails_often = comparison.candidate.failed_share(scenario) > Check::USUAL_ERROR_RATE;
        if fails_often && !subject.is_route && allowed_failures(comparison.plan, scenario).is_none() {
            doubts.push(Finding::UncheckedFailures);
        }
        if comparison.sides().any(|side| was_sent_late(side, scenario)) {
            doubts.push(Finding::ClientLagged);
        }
        doubts.extend(missing_times(comparison.candidate, scenario, metric));
        if metric == Metric::Tpot {
            doubts.extend(miscounts(comparison.candidate, scenario).doubt(Role::Candidate));
        }

        let Some(baseline) = comparison.baseline_side() else { continue };
        if metric == Metric::Tpot && check.tolerance.is_some() {
            doubts.extend(miscounts(baseline, scenario).doubt(Role::Baseline));
        }
        let pair = Pair { baseline, candidate: comparison.candidate };
        if check.tolerance.is_some() && pair.candidate.fails_more_than(baseline, scenario) {
            doubts.push(Finding::FailsMoreRequests);
        }
        if metric.needs_two_tokens() && looks_buffered(pair, scenario) {
            doubts.push(Finding::LooksBuffered);
        }
        if matches!(comparison.baseline, Baseline::Unpaired { .. }) {
            doubts.extend(missing_length(pair, scenario));
        }
        doubts.extend(shorter_output(pair, scenario, metric));
    }
    doubts
}

/// Adds each subject's doubt to the checks that compare it with a baseline.
pub fn doubt_tolerances(results: &mut [CheckResult], doubts: &BTreeMap<String, Finding>) {
    for result in results.iter_mut().filter(|result| result.evidence.tolerance.is_some()) {
        result.findings.extend(doubts.get(&result.subject).cloned());
    }
}

fn was_sent_late(side: Observations, scenario: &str) -> bool {
    load::client_lag(side.requests(scenario, Way::Straight).into_iter()).is_some_and(|lag| lag.matters)
}

fn missing_times(candidate: Observations, scenario: &str, metric: Metric) -> Option<Finding> {
    let answered = candidate.requests(scenario, Way::Matched);
    let lacking = answered.iter().filter(|record| record.lacks(metric)).count();
    let too_many = lacking as f64 > MOST_MISSING * answered.len() as f64;
    too_many.then_some(Finding::TimeMissing { metric, lacking, of: answered.len() })
}

/// How many answers' TPOT is divided by a count that is in doubt.
#[derive(Default)]
pub struct Miscounts {
    first: Option<Miscount>,
    answers: usize,
    of: usize,
}

impl Miscounts {
    pub fn add(&mut self, record: &Record) {
        self.first = self.first.or(record.miscount);
        self.answers += usize::from(record.miscount.is_some());
        self.of += usize::from(record.succeeded());
    }

    pub fn doubt(&self, role: Role) -> Option<Finding> {
        let Self { first, answers, of } = *self;
        let too_many = answers as f64 > MOST_MISCOUNTED * of as f64;
        too_many.then_some(Finding::TokensMiscounted { role, miscount: first?, answers, of })
    }
}

fn miscounts(side: Observations, scenario: &str) -> Miscounts {
    let mut miscounts = Miscounts::default();
    side.all_of(scenario).for_each(|record| miscounts.add(record));
    miscounts
}

/// Whether the candidate's tokens seem to come at once after a wait, which makes its gaps meaningless.
fn looks_buffered(pair: Pair, scenario: &str) -> bool {
    let medians = |metric| pair.baseline.median_of(scenario, metric).zip(pair.candidate.median_of(scenario, metric));
    let [Some(ttft), Some(tpot), Some(total)] = [Metric::Ttft, Metric::Tpot, Metric::Total].map(medians) else {
        return false;
    };
    let tokens_rush = tpot.1 < tpot.0 / 4.0;
    let wait_took_their_time = ttft.1 - ttft.0 > (total.0 - ttft.0) / 2.0;
    tokens_rush && wait_took_their_time
}

/// Without pairing, nothing else shows that the candidate left its long prompts out.
fn missing_length(pair: Pair, scenario: &str) -> Option<Finding> {
    let lengths: Vec<usize> = pair.candidate.all_of(scenario).filter_map(Record::length).collect();
    if lengths.is_empty() {
        return None;
    }
    // Another tokenizer gives the same prompts other lengths.
    let is_matched =
        |class: &Length| lengths.iter().any(|length| (class.min / 2..=class.max.saturating_mul(2)).contains(length));
    let mut classes = Length::classes(pair.baseline.all_of(scenario)).into_iter();
    classes.find(|class| class.max > 0 && !is_matched(class)).map(|length| Finding::LengthMissing { length })
}

fn shorter_output(pair: Pair, scenario: &str, metric: Metric) -> Option<Finding> {
    let least_share = metric.definition().least_output?;
    let tokens = |side: Observations| side.mean_of(scenario, |record| record.tokens() as f64);
    let (baseline_tokens, candidate_tokens) = (tokens(pair.baseline)?, tokens(pair.candidate)?);
    let is_shorter = candidate_tokens < baseline_tokens * least_share;
    is_shorter.then_some(Finding::ShorterOutput { baseline_tokens, candidate_tokens })
}
