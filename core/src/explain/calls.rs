//! What a route's application does otherwise than the baseline's: which calls it makes, when, and how long they are.

use serde::{Deserialize, Serialize};

use crate::metric::Metric;
use crate::observations::pairs::Pair;
use crate::route::span::{self, Span};

/// Of a call's tokens or time.
const NOTABLE: f64 = 0.1;
/// Of the time that the whole route has gained.
const LEAST_OF_SLOWDOWN: f64 = 0.25;
const MOST_CHANGES: usize = 4;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CallChange {
    pub what: What,
    /// `None` for the route as a whole.
    pub call: Option<CallName>,
    /// Means over the passes.
    pub baseline: f64,
    pub candidate: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum What {
    Calls,
    /// Those that are sent again at once, or after they have failed.
    Retries,
    /// Other requests that their pass has already made.
    Duplicates,
    /// Those that are made beside another.
    Overlapping,
    InputTokens,
    OutputTokens,
    /// In ms, of one call. Of the route, its own time between calls.
    Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CallName {
    /// The application's own, where it gives one.
    pub name: Option<String>,
    /// Among the kinds of call, in the order in which they first come, from 1.
    pub number: usize,
    /// It ends the route, and is not the only kind.
    pub is_last: bool,
}

impl CallName {
    /// For a graph or a table.
    pub fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| ["call-", &self.number.to_string()].concat())
    }
}

/// The kinds of call of both sides, matched with each other.
pub struct Kinds(Vec<(CallName, [Option<String>; 2])>);

impl Kinds {
    /// The kinds that only one side has are matched in their order, since an edited system prompt makes a new kind.
    pub fn of(before: &[&[Span]], now: &[&[Span]]) -> Self {
        let [before, now] = [before, now].map(|passes| {
            let mut first: Vec<&Span> = Vec::new();
            for call in passes.iter().copied().flatten() {
                first.extend(first.iter().all(|known| known.kind != call.kind).then_some(call));
            }
            first.sort_by(|a, b| a.start_ms.total_cmp(&b.start_ms));
            first
        });
        let mut gone = before.iter().filter(|then| now.iter().all(|call| call.kind != then.kind));
        let mut matched = Vec::new();
        for &call in &now {
            let then = before.iter().find(|then| then.kind == call.kind).or_else(|| gone.next());
            matched.push((call, [then.map(|then| then.kind.clone()), Some(call.kind.clone())]));
        }
        matched.extend(gone.map(|&then| (then, [Some(then.kind.clone()), None])));
        let named = |(number, (call, kinds)): (usize, (&Span, _))| {
            (CallName { name: call.name.clone(), number, is_last: number == now.len() && number > 1 }, kinds)
        };
        Self((1..).zip(matched).map(named).collect())
    }

    /// Those that only the baseline makes.
    pub fn gone(&self) -> impl Iterator<Item = &CallName> {
        self.0.iter().filter(|(_, [_, own])| own.is_none()).map(|(name, _)| name)
    }

    pub fn label(&self, call: &Span) -> String {
        let own = self.0.iter().find(|(_, kinds)| kinds.iter().flatten().any(|kind| *kind == call.kind));
        own.map(|(name, _)| name.label()).unwrap_or_default()
    }
}

/// Means over the passes, for one kind of call.
#[derive(Default)]
struct Tally {
    calls: f64,
    retries: f64,
    duplicates: f64,
    overlapping: f64,
    /// These three are of one call.
    input_tokens: f64,
    output_tokens: f64,
    time_ms: f64,
}

impl Tally {
    fn of(passes: &[&[Span]], kind: Option<&str>) -> Self {
        let (mut tally, mut answered) = (Self::default(), 0.0_f64);
        let weight = (passes.len() as f64).recip();
        for steps in passes.iter().map(|calls| span::steps(calls)) {
            let mut earlier: Vec<&Span> = Vec::new();
            for (step, call) in steps.iter().flat_map(|step| step.calls().map(move |call| (step, call))) {
                let same = earlier
                    .iter()
                    .rfind(|other| other.request_hash.is_some() && other.request_hash == call.request_hash);
                let is_a_retry = same.is_some_and(|same| {
                    let follows = same.end_ms <= call.start_ms;
                    let is_between = |other: &&Span| other.start_ms >= same.end_ms && other.end_ms <= call.start_ms;
                    same.failed() || follows && !earlier.iter().any(is_between)
                });
                let is_a_duplicate = same.is_some() && !is_a_retry;
                earlier.push(call);
                if Some(call.kind.as_str()) != kind {
                    continue;
                }
                tally.calls += weight;
                tally.retries += weight * f64::from(is_a_retry);
                tally.duplicates += weight * f64::from(is_a_duplicate);
                tally.overlapping += weight * f64::from(step.chains.len() > 1);
                if !call.failed() {
                    answered += 1.0;
                    tally.input_tokens += call.input_tokens.unwrap_or(0) as f64;
                    tally.output_tokens += call.output_tokens.unwrap_or(0) as f64;
                    tally.time_ms += call.duration_ms();
                }
            }
        }
        [&mut tally.input_tokens, &mut tally.output_tokens, &mut tally.time_ms]
            .into_iter()
            .for_each(|sum| *sum /= answered.max(1.0));
        tally
    }
}

/// Empty for a route without an application. Changes of the calls themselves come before the times that follow from them.
pub fn changes(pair: Pair, route: &str, metric: Metric) -> Vec<CallChange> {
    let [before, now] = [pair.baseline, pair.candidate].map(|side| match metric.is_time() {
        true => side.timed_passes(route),
        false => side.calls_of_passes(route),
    });
    if before.is_empty() || now.is_empty() { Vec::new() } else { between(&before, &now, metric) }
}

fn between(before: &[&[Span]], now: &[&[Span]], metric: Metric) -> Vec<CallChange> {
    let means = |figure: fn(&[Span]) -> f64| {
        [before, now].map(|passes| passes.iter().map(|calls| figure(calls)).sum::<f64>() / passes.len() as f64)
    };
    let change = |what, call: Option<&CallName>, [baseline, candidate]: [f64; 2]| CallChange {
        what,
        call: call.cloned(),
        baseline,
        candidate,
    };
    let is_more = |[before, now]: [f64; 2]| now - before >= 0.25;
    let is_larger = |[before, now]: [f64; 2]| before > 0.0 && now > (1.0 + NOTABLE) * before;
    let [then_ms, now_ms] = means(span::end_ms);
    let matters =
        |gained_ms: f64| metric.is_time() && now_ms > then_ms && gained_ms >= LEAST_OF_SLOWDOWN * (now_ms - then_ms);

    let (mut of_counts, mut of_work, mut of_time) = (Vec::new(), Vec::new(), Vec::new());
    for (name, [then, own]) in &Kinds::of(before, now).0 {
        let (then, own) = (Tally::of(before, then.as_deref()), Tally::of(now, own.as_deref()));
        let both = |figure: fn(&Tally) -> f64| [figure(&then), figure(&own)];
        let counts = [
            (What::Retries, both(|tally| tally.retries)),
            (What::Duplicates, both(|tally| tally.duplicates)),
            (What::Calls, both(|tally| tally.calls)),
        ];
        of_counts.extend(
            counts
                .into_iter()
                .find(|&(_, figures)| is_more(figures))
                .map(|(what, figures)| change(what, Some(name), figures)),
        );
        // Further calls of a loop have other lengths, which is no news.
        if (own.calls - then.calls).abs() >= 0.5 && own.input_tokens < 2.0 * then.input_tokens {
            continue;
        }
        let said = of_work.len();
        if (metric.is_time() || metric == Metric::SerialCalls)
            && own.calls >= then.calls
            && is_more([own.overlapping + 0.5, then.overlapping])
        {
            of_work.push(change(What::Overlapping, Some(name), both(|tally| tally.overlapping)));
        }
        let tokens = [
            (What::InputTokens, both(|tally| tally.input_tokens)),
            (What::OutputTokens, both(|tally| tally.output_tokens)),
        ];
        of_work.extend(
            tokens
                .into_iter()
                .filter(|&(_, figures)| is_larger(figures))
                .map(|(what, figures)| change(what, Some(name), figures)),
        );
        let times = both(|tally| tally.time_ms);
        if of_work.len() == said && is_larger(times) && matters((times[1] - times[0]) * own.calls) {
            of_time.push(change(What::Time, Some(name), times));
        }
    }
    let own_ms = means(|calls| span::steps(calls).iter().map(|step| step.wait_ms).sum());
    of_time.extend(matters(own_ms[1] - own_ms[0]).then(|| change(What::Time, None, own_ms)));
    let calls = means(|calls| calls.len() as f64);
    let whole = is_more(calls).then(|| change(What::Calls, None, calls));
    let growth = |change: &CallChange| (change.candidate - change.baseline).abs() / change.baseline.max(1.0);
    of_work.sort_by(|a, b| growth(b).total_cmp(&growth(a)));
    whole.into_iter().chain([of_counts, of_work, of_time].concat().into_iter().take(MOST_CHANGES)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::route::span::sample_calls;

    /// A word is a step of 100 ms, and a number after a kind tells its requests apart.
    fn pass(path: &str) -> Vec<Span> {
        let mut calls = Vec::new();
        for (place, word) in path.split(' ').enumerate() {
            for request in word.split('+') {
                let times =
                    (request.trim_end_matches(char::is_numeric), 100.0 * place as f64, 100.0 * (place + 1) as f64);
                calls.push(Span { request_hash: Some(request.into()), ..sample_calls(&[times]).remove(0) });
            }
        }
        calls
    }

    fn found(now: &[Span]) -> Vec<(What, String, f64, f64)> {
        let before = pass("plan1 tool1+tool2+tool3 say");
        let plain = |change: CallChange| {
            (change.what, change.call.map(|call| call.label()).unwrap_or_default(), change.baseline, change.candidate)
        };
        between(&[&before], &[now], Metric::Total).into_iter().map(plain).collect()
    }

    #[test]
    fn more_calls_are_told_apart_by_why_they_are_made() {
        let calls = |now| (What::Calls, String::new(), 5.0, now);
        assert_eq!(
            found(&pass("plan1 plan2 plan3 tool1+tool2+tool3 say")),
            [calls(7.0), (What::Calls, "plan".into(), 1.0, 3.0)]
        );
        assert_eq!(
            found(&pass("plan1 plan1 tool1+tool2+tool3 say")),
            [calls(6.0), (What::Retries, "plan".into(), 0.0, 1.0)]
        );
        assert_eq!(
            found(&pass("plan1 tool1+tool2+tool3+tool1 say")),
            [calls(6.0), (What::Duplicates, "tool".into(), 0.0, 1.0)]
        );
    }

    #[test]
    fn lost_overlap_longer_prompts_and_slower_parts_are_named() {
        assert_eq!(found(&pass("plan1 tool1 tool2 tool3 say")), [(What::Overlapping, "tool".into(), 3.0, 0.0)]);
        let with_last = |change: fn(&mut Span)| {
            let mut calls = pass("plan1 tool1+tool2+tool3 say");
            change(&mut calls[4]);
            found(&calls)
        };
        assert_eq!(with_last(|_| {}), []);
        let longer =
            with_last(|call| (call.kind, call.input_tokens, call.end_ms) = ("edited".into(), Some(290), 500.0));
        assert_eq!(longer, [(What::InputTokens, "say".into(), 100.0, 290.0)]);
        assert_eq!(with_last(|call| call.end_ms = 500.0), [(What::Time, "say".into(), 100.0, 300.0)]);
        assert_eq!(
            with_last(|call| (call.start_ms, call.end_ms) = (400.0, 500.0)),
            [(What::Time, String::new(), 0.0, 200.0)]
        );
    }
}
