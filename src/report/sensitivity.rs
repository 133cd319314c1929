//! How small a slowdown the run could see.

use latency_gate_core::judge::Verdict;
use latency_gate_core::stats::looks::STARTS_TO_FAIL;

use super::model::ReportedCheck;
use crate::text::change;

const MOST_NAMED: usize = 6;
/// Past a doubled time, the figure is of no use.
const LARGEST_NAMED: f64 = 1.0;

/// A pass has shown how much slower its check can be at most. Only an undecided one leaves that to be guessed.
pub fn sentences(checks: &[ReportedCheck]) -> String {
    let is_compared = |check: &&ReportedCheck| {
        let evidence = &check.evidence;
        evidence.tolerance.is_some() && evidence.figures.change.is_some() && !evidence.is_of_a_loss()
    };
    let with = |verdict| checks.iter().filter(is_compared).filter(move |check| check.verdict == verdict);
    let mut sentences = Vec::new();

    let passed = with(Verdict::Pass).filter(|check| check.accepted.is_none());
    if let Some(bounds) = listed(passed.filter_map(|check| Some((upper_bound(check)?, check)))) {
        sentences.push(format!("What passed has changed by at most: {bounds}."));
    }

    let undecided: Vec<&ReportedCheck> = with(Verdict::Inconclusive).filter(|check| straddles(check)).collect();
    let long_enough = undecided.iter().filter(|check| check.evidence.rounds >= STARTS_TO_FAIL);
    let sizes: Vec<_> = long_enough.filter_map(|&check| Some((check.evidence.detectable?, check))).collect();
    match listed(sizes.iter().copied().filter(|&(size, _)| size <= LARGEST_NAMED)) {
        Some(sizes) => sentences.push(format!("Smallest slowdown that this run would catch 9 times in 10: {sizes}.")),
        None if !sizes.is_empty() => sentences.push("This run was too noisy to be sure of a doubled time.".into()),
        None if undecided.is_empty() => {}
        None => sentences.push("This run was too short to say how small a slowdown it could have caught.".into()),
    }
    sentences.join(" ")
}

fn upper_bound(check: &ReportedCheck) -> Option<f64> {
    let of_lengths = check.evidence.lengths.iter().filter_map(|part| part.figures.change?.high);
    of_lengths.reduce(f64::max).or(check.evidence.figures.change?.high)
}

/// Whether the tolerance lies inside the interval, so that no doubt or excuse is what left it undecided.
fn straddles(check: &ReportedCheck) -> bool {
    let against_tolerance = check.evidence.figures.change.zip(check.evidence.tolerance);
    against_tolerance.is_some_and(|(change, tolerance)| !change.is_over(tolerance) && !change.is_under(tolerance))
}

fn listed<'a>(sizes: impl Iterator<Item = (f64, &'a ReportedCheck)>) -> Option<String> {
    let mut sizes: Vec<_> = sizes.collect();
    sizes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let named =
        |&(size, check): &(f64, &ReportedCheck)| format!("{} in `{}` {}", change(size), check.subject, check.check);
    match &sizes[..] {
        [] => None,
        [first, .., last] if sizes.len() > MOST_NAMED => Some(format!("from {} to {}", named(first), named(last))),
        _ => Some(sizes.iter().map(named).collect::<Vec<_>>().join(", ")),
    }
}
