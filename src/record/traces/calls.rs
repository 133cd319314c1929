//! From one trace's spans to its model calls, and the time that its user waited.

use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::record::Record;
use latency_gate_core::route::Span;

use super::spans::{RawSpan, RawTrace};
use super::{Call, LONGEST_NAME, Operation, Trace, name_of, taken};
use crate::error::{Error, Result};
use crate::text;

/// A span whose name has one of these words is named for its API, and its parent may say what it is for.
const WORDS_OF_AN_API: [&str; 8] =
    ["chat", "completion", "openai", "anthropic", "generation", "llm", "messages", "embedding"];
/// Of a span's ancestors. A damaged file may have a cycle.
const DEEPEST: usize = 1_000;

pub struct Tree<'a> {
    raw: &'a RawTrace,
    /// Each call, with those within it: a server may nest its own span in the client's, and know more of the call.
    calls: Vec<(&'a RawSpan, Vec<&'a RawSpan>)>,
}

/// The part of a trace that its user waited for.
struct Request<'a> {
    root: &'a RawSpan,
    start_ms: f64,
    end_ms: f64,
    /// Otherwise its spans only began the calls, as a handler does that returns a stream.
    waits_for_calls: bool,
}

impl<'a> Tree<'a> {
    pub fn of(raw: &'a RawTrace) -> Result<Self> {
        let mut tree = Self { raw, calls: Vec::new() };
        if raw.spans.values().any(|span| tree.ancestors(span).count() == DEEPEST) {
            return Err(Error::input("a span is its own ancestor").next("use the file as it was exported"));
        }
        let candidates = || raw.spans.values().filter(|span| span.operation.is_some());
        // A guess is wrong where it holds a span that says it is a call, or several that seem to be.
        let (mut holders, mut wrappers) = (BTreeSet::new(), BTreeSet::new());
        for span in candidates() {
            let nearest = tree.ancestors(span).find(|above| above.operation.is_some());
            if nearest.is_some_and(|nearest| !holders.insert(&nearest.id) || !span.is_a_guess) {
                wrappers.extend(tree.ancestors(span).filter(|above| above.is_a_guess).map(|above| &above.id));
            }
        }
        let is_a_call = |span: &&RawSpan| span.operation.is_some() && !wrappers.contains(&span.id);
        let mut nested = BTreeMap::<&str, Vec<&RawSpan>>::new();
        for span in candidates().filter(is_a_call) {
            let outermost = tree.ancestors(span).filter(is_a_call).last();
            nested.entry(&outermost.unwrap_or(span).id).or_default().extend(outermost.map(|_| span));
        }
        nested.values_mut().for_each(|inner| inner.sort_by(|a, b| b.start_ms.total_cmp(&a.start_ms)));
        tree.calls = nested.into_iter().map(|(id, inner)| (&raw.spans[id], inner)).collect();
        tree.calls.sort_by(|(a, _), (b, _)| a.start_ms.total_cmp(&b.start_ms));
        Ok(tree)
    }

    fn ancestors(&self, span: &'a RawSpan) -> impl Iterator<Item = &'a RawSpan> + use<'a> {
        let raw = self.raw;
        std::iter::successors(Some(span), move |span| raw.spans.get(span.parent.as_ref()?)).skip(1).take(DEEPEST)
    }

    pub fn unfinished_calls(&self) -> usize {
        self.calls.iter().filter(|(call, _)| call.end_ms.is_none()).count()
    }

    /// `None` where none of its spans has ended.
    pub fn trace(&self, id: &str) -> Option<Trace> {
        let spans = || self.raw.spans.values();
        // Spans whose parents were not exported stand in for a root that is missing too.
        let has_a_root = spans().any(|span| span.parent.is_none());
        let is_a_root =
            |span: &&'a RawSpan| span.parent.is_none() || !has_a_root && self.ancestors(span).next().is_none();
        let roots = Vec::from_iter(spans().filter(is_a_root));
        let duration_ms = |span: &RawSpan| span.end_ms.map_or(0.0, |end_ms| end_ms - span.start_ms);
        let root = *roots.iter().max_by(|a, b| duration_ms(a).total_cmp(&duration_ms(b)))?;
        let start_ms = roots.iter().map(|root| root.start_ms).reduce(f64::min)?;

        let roots_end_ms = roots.iter().filter_map(|root| root.end_ms).reduce(f64::max);
        let calls_end_ms = || self.calls.iter().filter_map(|(call, _)| call.end_ms);
        let waits_for_calls = roots_end_ms >= calls_end_ms().reduce(f64::min);
        let end_ms = if waits_for_calls { roots_end_ms } else { calls_end_ms().reduce(f64::max) }?;
        let end_ms = end_ms.max(start_ms + self.raw.total_ms.unwrap_or(0.0));
        let request = Request { root, start_ms, end_ms, waits_for_calls };
        Some(Trace {
            id: text::shortened(id, LONGEST_NAME),
            name: name_of(self.raw.name.as_ref().unwrap_or(&root.name), false),
            start_ms,
            total_ms: end_ms - start_ms,
            error: roots.iter().find_map(|root| root.error.clone()),
            is_one_call: matches!(self.calls[..], [(call, _)] if roots.len() == 1 && call.id == root.id),
            calls: self.calls.iter().filter_map(|(own, inner)| self.call(own, inner, &request)).collect(),
        })
    }

    /// `inner` has the last attempt first.
    fn call(&self, own: &'a RawSpan, inner: &[&RawSpan], request: &Request) -> Option<Call> {
        let (end_ms, all) = (own.end_ms?, || [own].into_iter().chain(inner.iter().copied()));
        let ttft_ms = all().find_map(|span| {
            // A span that does not lie within the client's has another clock.
            let is_within = span.start_ms >= own.start_ms && span.end_ms <= own.end_ms;
            Some(
                (span.first_token_ms? - if is_within { own.start_ms } else { span.start_ms })
                    .min(end_ms - own.start_ms),
            )
        });
        let input_tokens = all().find_map(|span| span.input_tokens);
        let output_tokens =
            all().find_map(|span| span.output_tokens).filter(|_| own.operation == Some(Operation::Generation));
        let error = all().take(2).find_map(|span| span.error.as_ref());
        let record = Record {
            start_ms: Some(own.start_ms),
            ttft_ms,
            total_ms: taken(end_ms - own.start_ms),
            input_tokens,
            output_tokens,
            length_unknown: output_tokens.is_none(),
            ..error.map_or_else(Record::success, |error| Record::failure("error", error))
        };

        let starts = self.ancestors(own).map(|above| above.start_ms);
        let ends = self.ancestors(own).filter_map(|above| above.end_ms).filter(|_| request.waits_for_calls);
        let from_ms = starts.fold(own.start_ms.max(request.start_ms), f64::max);
        let until_ms = ends.fold(end_ms.min(request.end_ms), f64::min);
        let waited_for = (from_ms <= until_ms).then(|| Span {
            start_ms: from_ms - request.start_ms,
            first_token_ms: ttft_ms.map(|ttft_ms| (own.start_ms + ttft_ms).clamp(from_ms, until_ms) - request.start_ms),
            end_ms: until_ms - request.start_ms,
            input_tokens,
            output_tokens,
            fault: error.cloned(),
            ..Span::default()
        });
        let is_generic = WORDS_OF_AN_API.iter().any(|word| own.name.to_lowercase().contains(word));
        let purpose = self.ancestors(own).next().filter(|parent| is_generic && parent.id != request.root.id);
        let name = purpose.map_or_else(|| name_of(&own.name, true), |parent| name_of(&parent.name, false));
        Some(Call { name, model: own.model.clone(), operation: own.operation?, record, waited_for })
    }
}
