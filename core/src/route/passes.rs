//! Simulated runs of an application, put together from the steps of its real passes.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::Anatomy;
use super::learn::Run;
use super::span::{self, Span, Step};
use crate::metric::Metric;
use crate::stats::describe::{mean, quantile};

/// A step's shape, and how many of that shape came before it in its pass.
type Place<'a> = (Vec<Vec<&'a str>>, usize);

/// The TTFTs or totals in ms of `count` runs. Each takes the path of one pass, and each step from any pass that had it.
///
/// Calls that overlap slow each other, so they stay together. The passes must not be empty.
pub fn draw(passes: &[&[Span]], metric: Metric, count: usize, seed: u64) -> Vec<f64> {
    let mut alike = BTreeMap::<Place, Vec<Step>>::new();
    let mut paths: Vec<Vec<Place>> = Vec::new();
    for calls in passes {
        let (mut path, mut seen) = (Vec::new(), BTreeMap::<_, usize>::new());
        for step in span::steps(calls) {
            let place = (step.shape(), *seen.entry(step.shape()).and_modify(|count| *count += 1).or_default());
            alike.entry(place.clone()).or_default().push(step);
            path.push(place);
        }
        paths.push(path);
    }
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let run = |path: &Vec<Place>| {
        let (mut first_token_ms, mut total_ms) = (0.0, 0.0);
        for step in path.iter().filter_map(|place| alike[place].choose(&mut random)) {
            let shift_ms = total_ms + step.wait_ms - step.start_ms();
            (first_token_ms, total_ms) = (shift_ms + step.first_token_ms(), shift_ms + step.end_ms());
        }
        if metric == Metric::Ttft { first_token_ms } else { total_ms }
    };
    paths.iter().cycle().take(count.next_multiple_of(paths.len())).map(run).collect()
}

/// Of the real runs at or past the quantile `share`, with each call under the name that it is given.
pub fn anatomy(runs: &[Run], share: f64, name: &dyn Fn(&Span) -> String) -> Option<Anatomy> {
    let totals = Vec::from_iter(runs.iter().map(|run| run.total_ms));
    let least_ms = (!runs.is_empty()).then(|| quantile(&totals, share))?;
    let slowest = Vec::from_iter(runs.iter().filter(|run| run.total_ms >= least_ms));
    let (mut found, weight) = (Anatomy::default(), (slowest.len() as f64).recip());
    for Run { calls, total_ms } in slowest {
        let path = span::critical_path(calls);
        found.waiting_ms += weight * (total_ms - path.iter().map(|call| call.duration_ms()).sum::<f64>()).max(0.0);
        for call in path {
            let place = (name(call), String::new());
            match found.calls_ms.iter_mut().find(|(known, _)| *known == place) {
                Some((_, time_ms)) => *time_ms += weight * call.duration_ms(),
                None => found.calls_ms.push((place, weight * call.duration_ms())),
            }
        }
    }
    let counts = Vec::from_iter(runs.iter().map(|run| run.calls.len() as f64));
    let chances = Vec::from_iter(counts.iter().map(|&count| 1.0 - 0.99_f64.powf(count)));
    Some(Anatomy { mean_calls: mean(&counts), p99_chance: mean(&chances), ..found })
}

/// What a pass adds up to, for a metric that counts.
pub fn count(calls: &[Span], metric: Metric) -> f64 {
    if metric == Metric::SerialCalls {
        return span::depth(calls) as f64;
    }
    let of_call = |call: &Span| match metric {
        Metric::InputTokens => call.input_tokens.unwrap_or(0),
        Metric::OutputTokens => call.output_tokens.unwrap_or(0),
        _ => 1,
    };
    calls.iter().map(|call| of_call(call) as f64).fold(0.0, |sum, count| sum + count)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::route::span::sample_calls;

    fn totals(passes: &[Vec<Span>]) -> Vec<u32> {
        let drawn = draw(&Vec::from_iter(passes.iter().map(Vec::as_slice)), Metric::Total, 200, 0);
        BTreeSet::from_iter(drawn.into_iter().map(|total| total as u32)).into_iter().collect()
    }

    #[test]
    fn two_passes_give_every_mix_of_their_steps_but_keep_a_fan_out_whole() {
        let pass = |plan_ms: f64, [one_ms, other_ms]: [f64; 2]| {
            let start_ms = plan_ms + 5.0;
            sample_calls(&[
                ("plan", 0.0, plan_ms),
                ("tool", start_ms, start_ms + one_ms),
                ("tool", start_ms, start_ms + other_ms),
            ])
        };
        assert_eq!(totals(&[pass(100.0, [50.0, 20.0]), pass(200.0, [10.0, 30.0])]), [135, 155, 235, 255]);
    }

    #[test]
    fn a_path_is_drawn_whole() {
        let long = sample_calls(&[("plan", 0.0, 10.0), ("plan", 10.0, 110.0), ("plan", 110.0, 1110.0)]);
        assert_eq!(totals(&[long[..1].to_vec(), long, Vec::new()]), [0, 10, 1110]);
    }
}
