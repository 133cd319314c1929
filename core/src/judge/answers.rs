//! Whether the candidate gives the baseline's answers.
//!
//! Once two greedy answers differ, all that follows does. So each counts only up to its first difference, and every token
//! until then is one try at differing. Rounding then gives a few percent, and damage most of the tokens.

use std::collections::{BTreeMap, BTreeSet};

use super::{CheckResult, Comparison, Evidence, Finding, Rate, Verdict};
use crate::metric::{Check, Unit};
use crate::observations::Observations;
use crate::observations::pairs::Pair;
use crate::record::{self, Output, Parting, Record};
use crate::stats::Risk;
use crate::stats::looks::STARTS_TO_FAIL;
use crate::stats::share::{is_surely_more, share};

/// The further starts in which the baseline must have answered earlier prompts again, before the candidate can fail.
pub const STARTS_FOR_A_FLOOR: usize = 2;

/// Why a scenario's answers are not held against the baseline's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Uncompared {
    OtherModel,
    OtherRequests,
    /// The baseline has none.
    NoAnswers,
}

#[derive(Default)]
struct Mismatch {
    differing: usize,
    compared: usize,
    earliest: Option<Parting>,
}

/// A side's first answer to each prompt, with its length in tokens.
type Answers<'a> = BTreeMap<&'a str, (&'a Output, usize)>;

impl Mismatch {
    fn of<'a>(known: &Answers, others: impl Iterator<Item = (&'a Output, Option<usize>)>) -> Self {
        let compare = |(other, other_length): (&Output, Option<usize>)| {
            let &(own, length) = known.get(&*other.prompt)?;
            own.compare(other, [length, other_length.unwrap_or(length)])
        };
        let mut found = Self::default();
        for (compared, parting) in others.filter_map(compare) {
            found.compared += compared;
            found.differing += usize::from(parting.is_some());
            found.earliest = found.earliest.take().into_iter().chain(parting).min_by_key(|parting| parting.token);
        }
        found
    }

    fn counts(&self) -> [usize; 2] {
        [self.differing, self.compared]
    }
}

fn answers<'a>(side: Observations<'a>, scenario: &str) -> Answers<'a> {
    let mut answers = Answers::new();
    for record in side.all_of(scenario) {
        let Some(output) = record.output.as_deref() else { continue };
        answers.entry(&output.prompt).or_insert((output, record.tokens()));
    }
    answers
}

/// A server that is given no name for its model tells the file, which says nothing of the model in it.
pub fn has_another_model(pair: Pair, scenario: &str) -> bool {
    let is_a_file = |name: &&str| name.starts_with(['/', '.']) || name.ends_with(".gguf");
    let differ = |name: &dyn Fn(&Record) -> Option<&str>| {
        let [before, after] =
            [pair.baseline, pair.candidate].map(|side| side.all_of(scenario).filter_map(name).collect::<BTreeSet<_>>());
        !before.is_empty() && !after.is_empty() && before.is_disjoint(&after)
    };
    differ(&|record| record.model_hash.as_deref())
        || differ(&|record| record.model.as_deref().filter(|name| !is_a_file(name)))
}

pub fn why_uncompared(pair: Pair, scenario: &str) -> Option<Uncompared> {
    let (before, after) = (answers(pair.baseline, scenario), answers(pair.candidate, scenario));
    if before.is_empty() {
        Some(Uncompared::NoAnswers)
    } else if has_another_model(pair, scenario) {
        Some(Uncompared::OtherModel)
    } else {
        let are_other = !after.is_empty() && after.keys().all(|prompt| !before.contains_key(prompt));
        are_other.then_some(Uncompared::OtherRequests)
    }
}

/// `None` where there is nothing to compare, and nobody has asked for that.
pub(super) fn examine(comparison: &Comparison, scenario: &str, check: &Check, risk: Risk) -> Option<CheckResult> {
    let unmeasured = |why| Some(CheckResult::unmeasured(scenario, check, why));
    let Some(pair) = comparison.pair_with(comparison.subject(scenario)) else {
        return unmeasured(Finding::NoBaseline).filter(|_| !check.is_optional());
    };
    match why_uncompared(pair, scenario) {
        Some(Uncompared::NoAnswers) if !check.is_optional() => return unmeasured(Finding::NoAnswers),
        Some(_) => return None,
        None => {}
    }
    let known = answers(pair.baseline, scenario);
    let found = Mismatch::of(
        &known,
        answers(pair.candidate, scenario).into_values().map(|(output, length)| (output, Some(length))),
    );
    let repeats = pair.baseline.all_of(scenario).filter(|record| record.repeated_output.is_some());
    let floor =
        Mismatch::of(&known, repeats.clone().filter_map(|record| Some((record.repeated_output.as_deref()?, None))));
    if found.compared == 0 {
        return unmeasured(Finding::NoAnswers);
    }

    let [candidate, baseline] = [&found, &floor].map(|found| share(found.differing, found.compared, risk));
    let (budget, of_the_baseline) = (check.budget.unwrap_or(1.0), baseline.value.unwrap_or(0.0));
    let limit = (of_the_baseline + budget).min(1.0);
    let (looks_over, rounds) = (candidate.value > Some(limit), record::by_round(pair.candidate.all_of(scenario)).len());
    let is_confirmed = candidate.is_over(of_the_baseline + budget / 2.0)
        && record::by_round(repeats).len() >= STARTS_FOR_A_FLOOR
        && is_surely_more(found.counts(), Some(floor.counts()), risk);
    let evidence = Evidence {
        rate: Some(Rate {
            unit: Unit::Share,
            baseline: baseline.value.map(|_| baseline),
            candidate,
            limit: Some(limit),
            broken: false,
        }),
        rounds,
        is_thin: found.differing > 0 && !candidate.is_under(limit) && rounds < STARTS_TO_FAIL,
        is_suspect: looks_over && rounds < STARTS_TO_FAIL,
        parting: found.earliest,
        ..Evidence::default()
    };
    let findings = Vec::from_iter(looks_over.then(|| Finding::OtherAnswers.confirmed_if(is_confirmed)));
    Some(CheckResult::new(scenario, check, evidence, findings))
}

/// Wrong answers are often quick ones.
pub(super) fn doubt_gains(results: &mut [CheckResult]) {
    let has_other_answers = |result: &CheckResult| {
        result.verdict() != Verdict::Pass && result.findings.iter().any(Finding::is_of_other_answers)
    };
    if results.iter().any(has_other_answers) {
        let findings = results.iter_mut().flat_map(|result| &mut result.findings);
        findings
            .filter(|finding| **finding == Finding::Faster)
            .for_each(|gain| *gain = Finding::FasterWithOtherAnswers);
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::super::samples::{self, Pairing};
    use super::*;
    use crate::record::sample_record;

    /// Each of a side's tokens is wrong by that chance. From its second round on, it also repeats the round before.
    fn side(rounds: usize, chance: f64, seed: u64) -> Vec<Record> {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut output = |round: usize, request: usize| {
            let tokens = (0..12).map(|_| if random.random_bool(chance) { random.random() } else { 7 }).collect();
            Box::new(Output { prompt: (4 * round + request).to_string(), tokens, ..Output::default() })
        };
        samples::rounds(rounds, |round, request| Record {
            output: Some(output(round, request)),
            repeated_output: round.checked_sub(1).map(|earlier| output(earlier, request)),
            model_hash: Some("one".into()),
            ..sample_record(100.0, &[10.0; 11])
        })
    }

    fn judged(baseline: &[Record], candidate: &[Record]) -> Vec<CheckResult> {
        let plan = samples::plan([Check::usual_output_mismatch(), samples::tolerance("tpot.p50", 0.05)]);
        samples::judge(&plan, baseline, candidate, Pairing::Paired)
    }

    /// How many of 100 runs have that verdict.
    fn runs(rounds: usize, [baseline, candidate]: [f64; 2], verdict: Verdict) -> usize {
        let of_seed = |seed| judged(&side(rounds, baseline, seed), &side(rounds, candidate, seed + 100))[0].verdict();
        (0..100).map(of_seed).filter(|&found| found == verdict).count()
    }

    #[test]
    fn rounding_passes_and_damage_fails() {
        assert_eq!(runs(2, [0.0, 0.0], Verdict::Pass), 100);
        assert_eq!(runs(7, [0.0, 0.05], Verdict::Pass), 100);
        assert!(runs(7, [0.0, 0.19], Verdict::Regression) <= 1);
        assert_eq!(runs(7, [0.0, 0.62], Verdict::Regression), 100);
        assert_eq!(runs(3, [0.0, 1.0], Verdict::Regression), 100);
        assert_eq!(runs(2, [0.0, 1.0], Verdict::Inconclusive), 100);
    }

    #[test]
    fn an_engine_that_does_not_repeat_itself_is_held_to_its_own_floor() {
        for chance in [0.1, 0.3, 1.0] {
            assert_eq!([3, 7].map(|rounds| runs(rounds, [chance; 2], Verdict::Regression)), [0, 0]);
            assert!(runs(7, [chance; 2], Verdict::Pass) >= 95);
        }
        assert_eq!(runs(7, [0.05, 1.0], Verdict::Regression), 100);
    }

    #[test]
    fn wrong_answers_are_no_gain_unless_the_model_is_another() {
        let (baseline, mut candidate) = (side(7, 0.0, 0), side(7, 1.0, 1));
        candidate.iter_mut().for_each(|record| *record = record.scaled(0.5));
        let results = judged(&baseline, &candidate);
        assert_eq!(results[0].evidence.parting.as_ref().map(|parting| parting.token), Some(1));
        assert_eq!(results[1].findings, [Finding::FasterWithOtherAnswers]);

        candidate.iter_mut().for_each(|record| record.model_hash = Some("other".into()));
        let [of_speed] = &judged(&baseline, &candidate)[..] else { panic!("answers were compared") };
        assert_eq!(of_speed.findings, [Finding::Faster]);
    }

    #[test]
    fn a_candidate_cannot_pass_by_keeping_its_answers_back() {
        let silent = Vec::from_iter(side(3, 0.0, 0).into_iter().map(|record| Record { output: None, ..record }));
        assert_eq!(judged(&side(3, 0.0, 0), &silent)[0].findings, [Finding::NoAnswers]);
        assert_eq!(judged(&silent, &silent).len(), 1);
    }
}
