//! Ways in which a broken or unmeasured candidate could look fast.

use std::collections::BTreeMap;

use super::answers::has_another_model;
use super::refusal::allowed_failures;
use super::{Baseline, CheckResult, Comparison, Finding, Role};
use crate::metric::{COMPARABLE_OUTPUT, Check, Metric};
use crate::observations::pairs::Pair;
use crate::observations::{Observations, Subject, Way, load};
use crate::record::answer::Miscount;
use crate::record::{self, Length, Record};
use crate::stats::Risk;
use crate::stats::describe::mean;
use crate::stats::share::is_surely_more;

/// A check does not pass when more of the requests than this lack its time.
const MOST_MISSING: f64 = 0.01;
/// Higher, since the bounds on a text's tokens are rough.
const MOST_MISCOUNTED: f64 = 0.05;
/// Of the baseline's prompt tokens, the share that the candidate must read. Another chat template may save a few.
const COMPARABLE_INPUT: f64 = 0.9;
const FEW_TOKENS: f64 = 4.0;

/// Why a check of speed may not pass, although its timings would.
///
/// What the baseline has too only withholds the pass. What is the candidate's alone is an error, or for failed
/// requests a failure, once it is confirmed.
pub fn of(comparison: &Comparison, subject: Subject, check: &Check, risk: Risk) -> Vec<Finding> {
    // A route is made of whole answers, whichever of its times is checked.
    let metric = if subject.is_route { Metric::Total } else { check.name.metric };
    let mut doubts = Vec::new();
    for scenario in comparison.candidate.scenarios_in(subject) {
        let (candidate, baseline) = (comparison.candidate, comparison.baseline_side());
        let baseline = baseline.filter(|side| side.has_scenario(scenario));
        if !subject.is_route && allowed_failures(comparison.plan, scenario).is_none() {
            doubts.extend(of_failures(candidate.failed_share(scenario)));
        }
        if comparison.sides().any(|side| was_sent_late(side, scenario)) {
            doubts.push(Finding::ClientLagged);
        }
        let weighed = |finding: Finding, counts: &dyn Fn(Observations) -> [usize; 2]| match baseline.map(counts) {
            before @ Some(_) if is_surely_more(counts(candidate), before, risk) => finding.confirmed_if(true),
            Some([0, _]) => finding.confirmed_if(false),
            _ => finding,
        };
        let missing = |side: Observations| missing_times(side, scenario, metric);
        doubts.extend(of_missing_times(metric, missing(candidate)).map(|doubt| weighed(doubt, &missing)));
        let counts_tokens = matches!(metric, Metric::Tpot | Metric::LateTpot);
        if counts_tokens && let Some(doubt) = miscounts(candidate, scenario).doubt(Role::Candidate) {
            doubts.push(weighed(doubt, &|side| miscounts(side, scenario).counts()));
        }

        let Some(baseline) = baseline else { continue };
        if counts_tokens && check.tolerance.is_some() {
            doubts.extend(miscounts(baseline, scenario).doubt(Role::Baseline));
        }
        let pair = Pair { baseline, candidate };
        if check.tolerance.is_some() && candidate.fails_more_than(baseline, scenario) {
            doubts.push(weighed(Finding::FailsMoreRequests, &|side| side.failure_counts(scenario)));
        }
        if metric.needs_two_tokens() && looks_buffered(pair, scenario) {
            let rounds = record::by_round(candidate.all_of(scenario)).len();
            doubts.push(Finding::LooksBuffered.confirmed_if(comparison.looks.confirms(rounds)));
        }
        if matches!(comparison.baseline, Baseline::Unpaired { .. }) {
            doubts.extend(missing_length(pair, scenario).map(|finding| finding.confirmed_if(true)));
        }
        doubts.extend(shorter_output(comparison, pair, scenario, metric, risk));
        let tolerance = check.tolerance.filter(|_| matches!(metric, Metric::Ttft | Metric::Total) && !subject.is_route);
        doubts.extend(tolerance.and_then(|tolerance| longer_prefix(pair, scenario, tolerance)));
        doubts.extend(shorter_input(comparison, pair, scenario, risk));
    }
    doubts
}

/// Where no check limits the share of requests that fail.
pub(super) fn of_failures(share: f64) -> Option<Finding> {
    (share > Check::USUAL_ERROR_RATE).then_some(Finding::UncheckedFailures)
}

pub(super) fn of_missing_times(metric: Metric, [lacking, of]: [usize; 2]) -> Option<Finding> {
    (lacking as f64 > MOST_MISSING * of as f64).then_some(Finding::TimeMissing { metric, lacking, of })
}

/// Adds each subject's doubt to the checks that compare it with a baseline.
pub fn doubt_tolerances(results: &mut [CheckResult], doubts: &BTreeMap<String, Finding>) {
    for result in results.iter_mut().filter(|result| result.evidence.tolerance.is_some()) {
        result.findings.extend(doubts.get(&result.subject).cloned());
    }
}

fn was_sent_late(side: Observations, scenario: &str) -> bool {
    load::client_lag(side.all_of(scenario).filter(|record| record.succeeded())).is_some_and(|lag| lag.matters)
}

/// The answers that lack the time, and all of them.
fn missing_times(side: Observations, scenario: &str, metric: Metric) -> [usize; 2] {
    let answered = side.requests(scenario, Way::Matched);
    [answered.iter().filter(|record| record.lacks(metric)).count(), answered.len()]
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

    fn counts(&self) -> [usize; 2] {
        [self.answers, self.of]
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

/// Answers vary in length where a server ends them itself, so it takes rounds to tell that they were cut.
fn shorter_output(comparison: &Comparison, pair: Pair, scenario: &str, metric: Metric, risk: Risk) -> Option<Finding> {
    // Whatever is checked, two sides that were asked the same must answer at about the same length.
    let were_asked_the_same = comparison.pair_in_turns().is_some() && !comparison.sides_are_other_models;
    let least_share = metric.definition().least_output.or(were_asked_the_same.then_some(COMPARABLE_OUTPUT))?;
    let tokens = |side: Observations| side.mean_of(scenario, |record| record.tokens() as f64);
    let (baseline_tokens, candidate_tokens) = (tokens(pair.baseline)?, tokens(pair.candidate)?);
    if candidate_tokens >= baseline_tokens * least_share {
        return None;
    }
    let finding = Finding::ShorterOutput { baseline_tokens, candidate_tokens };
    if comparison.sides_are_other_models {
        return Some(finding);
    }
    let lack = |share: f64| move |record: &Record| record.succeeded().then(|| -share * record.tokens() as f64);
    let lost = comparison.difference_of(Subject::scenario(scenario), &lack(least_share), &lack(1.0))?;
    Some(finding.confirmed_if(comparison.confirms(&lost, risk)))
}

/// A side whose own system prompt is shorter has less to read, and another model may have another tokenizer.
fn shorter_input(comparison: &Comparison, pair: Pair, scenario: &str, risk: Risk) -> Option<Finding> {
    if comparison.sides_are_other_models || has_another_model(pair, scenario) {
        return None;
    }
    // One length alone may be past what the candidate reads.
    let lengths = Length::classes(pair.candidate.all_of(scenario));
    lengths.into_iter().find_map(|length| {
        let part = Subject::scenario(scenario).at(Some(length));
        let mean_of = |count: fn(&Record) -> Option<usize>| {
            let of_side = |side: Observations| {
                let counts = side.all_of(scenario).filter(|record| part.holds(record)).filter_map(count);
                let counts = Vec::from_iter(counts.map(|count| count as f64));
                (!counts.is_empty()).then(|| mean(&counts))
            };
            Some([of_side(pair.baseline)?, of_side(pair.candidate)?])
        };
        let [baseline_tokens, candidate_tokens] = mean_of(|record| record.input_tokens)?;
        let sent = mean_of(|record| record.sent_tokens.or(record.planned_tokens));
        // Tokens are only estimated in what was sent, so twice what it lacks is allowed for.
        let unsent = sent.map_or(0.0, |[before, after]| 2.0 * (before - after).max(0.0));
        if candidate_tokens + unsent + FEW_TOKENS >= COMPARABLE_INPUT * baseline_tokens {
            return None;
        }
        let lost = comparison.difference(part, |record| Some(-(record.input_tokens? as f64)))?;
        let is_confirmed = comparison.confirms(&lost, risk);
        Some(Finding::ShorterInput { baseline_tokens, candidate_tokens }.confirmed_if(is_confirmed))
    })
}

/// Under load and against stored numbers, where there are no uncached requests.
fn longer_prefix(pair: Pair, scenario: &str, tolerance: f64) -> Option<Finding> {
    let sent = |side: Observations| {
        side.mean_of(scenario, |record| record.sent_tokens.or(record.length()).unwrap_or(0) as f64)
    };
    let (baseline_tokens, candidate_tokens) = (sent(pair.baseline)?, sent(pair.candidate)?);
    let mut records = pair.candidate.all_of(scenario);
    let is_hidden =
        records.clone().any(|record| record.sent_tokens.is_some()) && !records.any(|record| record.uncached);
    (is_hidden && candidate_tokens > baseline_tokens * (1.0 + tolerance))
        .then_some(Finding::LongerPrefix { baseline_tokens, candidate_tokens })
}
