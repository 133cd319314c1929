//! Each commit's change against one reference, chained from changes that were measured side by side.
//!
//! Times from different moments are never compared, since the machine drifts more than the code does.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::judge::speed_up;
use crate::stats::Estimate;

/// One check's change from one commit to another, in one run.
#[derive(Debug, Clone, Copy)]
pub struct Link<'a> {
    pub baseline: &'a str,
    pub candidate: &'a str,
    pub change: Estimate,
}

/// One commit on a check's curve.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Point {
    /// Against the reference.
    pub change: Estimate,
    /// Against the last commit before it that has a point, where it surely differs from that.
    pub step: Option<Estimate>,
}

/// A point for each of `commits` that some chain of links ties to the `reference`.
pub fn curve(reference: &str, commits: &[&str], links: &[Link]) -> Vec<Option<Point>> {
    let chains = chains(reference, links);
    let mut previous: Option<&[Hop]> = None;
    let point = |commit: &&str| {
        let chain = chains.get(*commit)?;
        let difference = previous.replace(chain).map(|previous| between(previous, chain));
        let is_a_step = |change: &Estimate| change.is_over(speed_up::LEAST) || change.is_under(-speed_up::LEAST);
        Some(Point { change: between(&[], chain), step: difference.filter(is_a_step) })
    };
    commits.iter().map(point).collect()
}

/// A link, followed in one direction. Its figures are logarithms, so they add up.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Hop {
    link: usize,
    change: f64,
    /// How far its interval reaches.
    below: f64,
    above: f64,
}

impl Hop {
    /// `None` without a whole interval.
    fn of(link: usize, change: Estimate) -> Option<Self> {
        let Estimate { value, low, high } = change.map(f64::ln_1p);
        Some(Self { link, change: value?, below: value? - low?, above: high? - value? })
    }

    fn reversed(self) -> Self {
        Self { change: -self.change, below: self.above, above: self.below, ..self }
    }

    fn uncertainty(self) -> f64 {
        (self.below + self.above).powi(2)
    }
}

/// The surest chain from the reference to each commit.
fn chains<'a>(reference: &'a str, links: &[Link<'a>]) -> BTreeMap<&'a str, Vec<Hop>> {
    let mut hops = BTreeMap::<&str, Vec<(&str, Hop)>>::new();
    for (place, link) in links.iter().enumerate() {
        let Some(hop) = Hop::of(place, link.change) else { continue };
        hops.entry(link.baseline).or_default().push((link.candidate, hop));
        hops.entry(link.candidate).or_default().push((link.baseline, hop.reversed()));
    }

    let mut chains = BTreeMap::new();
    let mut frontier = vec![(0.0, reference, Vec::new())];
    while let Some(surest) = (0..frontier.len()).min_by(|&a, &b| f64::total_cmp(&frontier[a].0, &frontier[b].0)) {
        let (uncertainty, commit, chain) = frontier.swap_remove(surest);
        if chains.contains_key(commit) {
            continue;
        }
        for &(next, hop) in hops.get(commit).into_iter().flatten().filter(|(next, _)| !chains.contains_key(next)) {
            frontier.push((uncertainty + hop.uncertainty(), next, [&chain[..], &[hop]].concat()));
        }
        chains.insert(commit, chain);
    }
    chains
}

/// From the end of one chain to the end of another. The error of the hops that they share cancels.
fn between(from: &[Hop], to: &[Hop]) -> Estimate {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    let back = from[shared..].iter().map(|hop| hop.reversed());
    let (mut change, mut below, mut above) = (0.0, 0.0, 0.0);
    for hop in back.chain(to[shared..].iter().copied()) {
        change += hop.change;
        below = hop.below.hypot(below);
        above = hop.above.hypot(above);
    }
    Estimate::around(change, below, above).map(f64::exp_m1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link<'a>(baseline: &'a str, candidate: &'a str, change: f64, reach: f64) -> Link<'a> {
        Link { baseline, candidate, change: Estimate::around(f64::ln_1p(change), reach, reach).map(f64::exp_m1) }
    }

    fn percent(change: Estimate) -> f64 {
        (change.value.unwrap() * 1e3).round() / 10.0
    }

    #[test]
    fn a_curve_goes_on_through_a_new_baseline_and_marks_only_sure_steps() {
        let links = [
            link("old", "a", 0.10, 0.01),
            link("old", "b", 0.12, 0.01),
            link("old", "c", 0.32, 0.01),
            link("c", "d", 0.0, 0.01),
            link("c", "f", -0.5, 0.01),
            link("elsewhere", "e", 0.9, 0.01),
        ];
        let curve = curve("a", &["a", "b", "c", "d", "e", "f"], &links);
        let changes: Vec<_> = curve.iter().map(|point| Some(percent(point.as_ref()?.change))).collect();
        assert_eq!(changes, [Some(0.0), Some(1.8), Some(20.0), Some(20.0), None, Some(-40.0)]);
        let steps: Vec<_> = curve.iter().map(|point| Some(percent(point.as_ref()?.step?))).collect();
        assert_eq!(steps, [None, None, Some(17.9), None, None, Some(-50.0)]);
    }

    #[test]
    fn intervals_widen_along_a_chain_but_a_step_is_as_sure_as_its_own_link() {
        let links = [link("a", "b", 0.0, 0.3), link("b", "c", 0.0, 0.4), link("c", "d", 0.1, 0.01)];
        let curve = curve("a", &["c", "d"], &links);
        assert!((curve[0].unwrap().change.high.unwrap().ln_1p() - 0.5).abs() < 1e-9);
        assert_eq!(percent(curve[1].unwrap().step.unwrap()), 10.0);
    }

    #[test]
    fn the_surest_of_several_results_counts_and_one_without_an_interval_does_not() {
        let unsure = Link { baseline: "a", candidate: "c", change: Estimate::without_interval(0.5) };
        let links = [link("a", "b", 0.3, 0.2), link("b", "a", 1.0 / 1.1 - 1.0, 0.01), unsure];
        let curve = curve("a", &["b", "c"], &links);
        assert_eq!((percent(curve[0].unwrap().change), curve[1]), (10.0, None));
    }
}
