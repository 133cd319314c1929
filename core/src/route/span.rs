//! The calls of one real run of a route, and what their times show: the steps, and the critical path.

use serde::{Deserialize, Serialize};

/// Of the whole run. The clocks of a trace may differ by that much.
const OVERLAP_IN_A_SEQUENCE: f64 = 0.01;

/// One call, from the proxy or from a trace. It holds no text of a prompt or an answer.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Span {
    /// Equal for calls that seem to come from one place in the application.
    pub kind: String,
    /// What the application calls it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// All three count from the start of the run.
    pub start_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_token_ms: Option<f64>,
    pub end_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<usize>,
    /// Why it failed, in no words of the target's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// The application hung up before the answer was whole.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancelled: bool,
    /// Equal for the very same request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_hash: Option<String>,
    /// Also equal where only dates, ids and other numbers in their text differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub words_hash: Option<String>,
}

impl Span {
    pub fn duration_ms(&self) -> f64 {
        self.end_ms - self.start_ms
    }

    pub fn failed(&self) -> bool {
        self.fault.is_some()
    }

    pub fn is_answered(&self) -> bool {
        !self.failed() && !self.cancelled
    }

    pub fn is_sound(&self) -> bool {
        let mut times = [self.start_ms, self.end_ms].into_iter().chain(self.first_token_ms);
        times.all(|time| (0.0..=1e9).contains(&time)) && self.start_ms <= self.end_ms
    }
}

/// A call alone, or calls that overlap each other.
#[derive(Debug, Clone)]
pub struct Step<'a> {
    /// The application's own time since the step before.
    pub wait_ms: f64,
    /// Side by side, each with calls that follow each other.
    pub chains: Vec<Vec<&'a Span>>,
}

impl<'a> Step<'a> {
    pub fn calls(&self) -> impl Iterator<Item = &'a Span> {
        self.chains.iter().flatten().copied()
    }

    pub fn start_ms(&self) -> f64 {
        self.calls().map(|call| call.start_ms).fold(f64::INFINITY, f64::min)
    }

    pub fn end_ms(&self) -> f64 {
        self.calls().map(|call| call.end_ms).fold(0.0, f64::max)
    }

    /// When all the chains that end in a stream had begun to answer. Nobody reads the others as they come.
    pub fn first_token_ms(&self) -> f64 {
        let streams = self.chains.iter().filter_map(|chain| chain.last()?.first_token_ms);
        streams.reduce(f64::max).unwrap_or_else(|| self.end_ms())
    }

    /// Equal for steps that make the same calls in the same way.
    pub fn shape(&self) -> Vec<Vec<&'a str>> {
        self.chains.iter().map(|chain| kinds(chain)).collect()
    }
}

fn kinds<'a>(chain: &[&'a Span]) -> Vec<&'a str> {
    chain.iter().map(|call| call.kind.as_str()).collect()
}

/// When the last call ended.
pub fn end_ms(calls: &[Span]) -> f64 {
    calls.iter().map(|call| call.end_ms).fold(0.0, f64::max)
}

fn follows(later: &Span, earlier: &Span, whole_ms: f64) -> bool {
    let slack_ms = (OVERLAP_IN_A_SEQUENCE * whole_ms).min(later.duration_ms().min(earlier.duration_ms()) / 4.0);
    later.start_ms + slack_ms >= earlier.end_ms
}

/// In their order. A call goes on the chain that ended last before it began.
pub fn steps(calls: &[Span]) -> Vec<Step<'_>> {
    let (mut sorted, whole_ms) = (Vec::from_iter(calls), end_ms(calls));
    sorted.sort_by(|a, b| a.start_ms.total_cmp(&b.start_ms));
    let mut steps: Vec<Step> = Vec::new();
    for call in sorted {
        let is_free = |chain: &[&Span]| chain.last().is_none_or(|last| follows(call, last, whole_ms));
        match steps.last_mut() {
            Some(step) if !step.chains.iter().all(|chain| is_free(chain)) => {
                let ended_ms = |chain: &[&Span]| chain.last().map_or(0.0, |last| last.end_ms);
                let free = step.chains.iter_mut().filter(|chain| is_free(chain));
                match free.max_by(|a, b| ended_ms(a).total_cmp(&ended_ms(b))) {
                    Some(chain) => chain.push(call),
                    None => step.chains.push(vec![call]),
                }
            }
            earlier => {
                let wait_ms = (call.start_ms - earlier.map_or(0.0, |step| step.end_ms())).max(0.0);
                steps.push(Step { wait_ms, chains: vec![vec![call]] });
            }
        }
    }
    steps.iter_mut().for_each(|step| step.chains.sort_by_key(|chain| kinds(chain)));
    steps
}

/// The number of calls in the longest series that waited for each other.
pub fn depth(calls: &[Span]) -> usize {
    let (mut sorted, whole_ms) = (Vec::from_iter(calls), end_ms(calls));
    sorted.sort_by(|a, b| a.end_ms.total_cmp(&b.end_ms));
    sorted.dedup_by(|call, last_kept| !follows(call, last_kept, whole_ms));
    sorted.len()
}

/// Those that failed or were cancelled, unless the very same request was answered, as a retry or a hedge is.
pub fn unanswered(calls: &[Span]) -> impl Iterator<Item = &Span> {
    let answers = |other: &Span, call: &Span| other.is_answered() && other.request_hash == call.request_hash;
    calls.iter().filter(move |call| !call.is_answered() && !calls.iter().any(|other| answers(other, call)))
}

/// The call that ended last, then the last to end before that began, and so on. They come in their order.
pub fn critical_path(calls: &[Span]) -> Vec<&Span> {
    let (mut sorted, whole_ms) = (Vec::from_iter(calls), end_ms(calls));
    sorted.sort_by(|a, b| b.end_ms.total_cmp(&a.end_ms));
    let mut path: Vec<&Span> = Vec::new();
    for call in sorted {
        if path.last().is_none_or(|later| follows(later, call, whole_ms)) {
            path.push(call);
        }
    }
    path.reverse();
    path
}

/// Each with its kind as its name, for tests.
#[doc(hidden)]
pub fn sample_calls(calls: &[(&str, f64, f64)]) -> Vec<Span> {
    let span = |&(kind, start_ms, end_ms): &(&str, f64, f64)| Span {
        kind: kind.into(),
        name: Some(kind.into()),
        start_ms,
        end_ms,
        input_tokens: Some(100),
        output_tokens: Some(10),
        ..Span::default()
    };
    calls.iter().map(span).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_show_the_steps_and_the_critical_path() {
        let calls = sample_calls(&[
            ("plan", 0.0, 100.0),
            ("fetch", 120.0, 200.0),
            ("guard", 121.0, 300.0),
            ("rank", 205.0, 400.0),
            ("answer", 398.0, 1000.0),
        ]);
        let found = Vec::from_iter(steps(&calls).iter().map(|step| (step.wait_ms, step.shape())));
        let together = vec![vec!["fetch", "rank"], vec!["guard"]];
        assert_eq!(found, [(0.0, vec![vec!["plan"]]), (20.0, together), (0.0, vec![vec!["answer"]])]);
        assert_eq!((kinds(&critical_path(&calls)), depth(&calls)), (vec!["plan", "fetch", "rank", "answer"], 4));
    }

    #[test]
    fn a_long_call_beside_the_others_changes_neither_the_depth_nor_the_first_token() {
        for [one_ms, other_ms] in [[150.0, 200.0], [200.0, 150.0]] {
            let mut calls = sample_calls(&[
                ("guard", 0.0, 900.0),
                ("plan", 1.0, 100.0),
                ("tool", 101.0, one_ms),
                ("tool", 102.0, other_ms),
                ("say", 201.0, 400.0),
            ]);
            calls[4].first_token_ms = Some(250.0);
            assert_eq!((depth(&calls), steps(&calls)[0].first_token_ms()), (3, 250.0));
        }
    }

    #[test]
    fn short_calls_overlap_however_long_the_run_is() {
        let calls = sample_calls(&[("embed", 0.0, 5.0), ("embed", 1.0, 6.0), ("answer", 7.0, 9000.0)]);
        assert_eq!(depth(&calls), 2);
    }
}
