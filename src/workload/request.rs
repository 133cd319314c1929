//! One request, in the form that each kind of target needs.

use std::sync::Arc;

use latency_gate_core::record::Output;
use latency_gate_harness::Sampling;
use latency_gate_harness::protocol::{Prompt, Run};
use serde_json::Value;

use super::{Application, message, synthetic, variation};

#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    /// What is new in it. Of a chat, that is the last message's text.
    pub prompt: Prompt,
    /// A chat as it was written, without its system messages. Empty for a bare prompt.
    pub messages: Arc<[Value]>,
    /// How much of the text opens other prompts too.
    pub shared_bytes: usize,
    /// By side. A side without an entry has the first.
    pub applications: Arc<[Arc<Application>]>,
    /// Its place in its file, and what stood beside it there.
    pub(super) row: usize,
    pub(super) as_in_its_file: Arc<Application>,
    /// Its place in a conversation, from 1.
    pub turn: Option<usize>,
    /// The turns before it. They have no history of their own.
    pub history: Vec<Exchange>,
    /// The next request is the next turn.
    pub is_continued: bool,
    /// No cache is to know even what it shares.
    pub is_uncached: bool,
    /// No other request of a run has the same.
    pub nonce: u64,
    /// Which variation of its text a worker gets.
    pub(super) variation: usize,
    pub output_tokens: usize,
    /// How long the answer was in the log that the prompt comes from.
    pub logged_tokens: Option<usize>,
    /// `None` is greedy.
    pub sampling: Option<Sampling>,
}

/// An earlier turn, and a side's answer to it.
#[derive(Debug, Clone, PartialEq)]
pub struct Exchange {
    pub request: Request,
    pub answer: Output,
}

impl Request {
    pub fn new(prompt: Prompt, output_tokens: usize) -> Self {
        Self {
            prompt,
            messages: Arc::default(),
            shared_bytes: 0,
            applications: [Arc::default()].into(),
            row: 0,
            as_in_its_file: Arc::default(),
            turn: None,
            history: Vec::new(),
            is_continued: false,
            is_uncached: false,
            nonce: 0,
            variation: 0,
            output_tokens,
            logged_tokens: None,
            sampling: None,
        }
    }

    pub fn of_chat(messages: Vec<Value>) -> Self {
        let last = messages.last().map(message::text).unwrap_or_default();
        Self { messages: messages.into(), ..Self::new(Prompt::Text(last), 1) }
    }

    pub fn application(&self) -> &Application {
        &self.applications[0]
    }

    pub fn application_of(&self, side: usize) -> &Arc<Application> {
        self.applications.get(side).unwrap_or(&self.applications[0])
    }

    /// As that side sends it.
    pub fn of_side(&self, side: usize) -> Self {
        Self { applications: [Arc::clone(self.application_of(side))].into(), ..self.clone() }
    }

    /// With an answer of at most that many tokens.
    pub fn cut_to(&self, tokens: usize) -> Self {
        Self { output_tokens: self.output_tokens.min(tokens), ..self.clone() }
    }

    /// With a bare prompt of at most that many tokens or words.
    pub fn with_prompt_cut_to(&self, tokens: usize) -> Self {
        let prompt = match &self.prompt {
            Prompt::Tokens(ids) => Prompt::Tokens(ids.iter().copied().take(tokens).collect()),
            Prompt::Text(text) => Prompt::Text(text.split_whitespace().take(tokens).collect::<Vec<_>>().join(" ")),
        };
        Self { sampling: self.sampling, ..Self::new(prompt, self.output_tokens) }
    }

    pub(super) fn has_the_messages_of(&self, other: &Self) -> bool {
        self.prompt == other.prompt && self.messages == other.messages
    }

    /// Of the users' messages, in tokens or in bytes, whichever they are made of.
    pub fn size(&self) -> usize {
        match &self.prompt {
            Prompt::Tokens(ids) => ids.len(),
            Prompt::Text(_) => self.text().len(),
        }
    }

    /// About how many tokens they have, by no tokenizer in particular. It is the same on all sides.
    pub fn planned_tokens(&self) -> usize {
        if matches!(self.prompt, Prompt::Text(_)) { self.size().div_ceil(4) } else { self.size() }
    }

    /// The same with the application's part and the earlier turns.
    pub fn sent_tokens(&self) -> usize {
        let of_turn = |Exchange { request, answer }: &Exchange| request.planned_tokens() + answer.tokens.len();
        self.application().tokens() + self.history.iter().map(of_turn).sum::<usize>() + self.planned_tokens()
    }

    /// A conversation's first request, as one that stands alone.
    pub(super) fn without_later_turns(&self) -> Self {
        Self { turn: None, is_continued: false, ..self.clone() }
    }

    /// The users' messages, one after another.
    pub fn text(&self) -> String {
        match &self.prompt {
            Prompt::Tokens(ids) => synthetic::text(synthetic::TASK, ids),
            Prompt::Text(text) if self.messages.is_empty() => text.clone(),
            Prompt::Text(_) => message::joined(&*self.messages, "\n\n"),
        }
    }

    /// The same as a chat.
    pub fn chat(&self) -> Vec<Value> {
        if self.messages.is_empty() { vec![message::new("user", &self.text())] } else { self.messages.to_vec() }
    }

    /// For a worker, which gets all of it as one prompt, with no chat template.
    pub fn run(&self, batch_size: usize, paced: bool) -> Run {
        let mut text = message::joined(&self.application().system_messages(), "\n\n");
        if self.is_uncached {
            text.insert_str(0, &format!("{} ", self.nonce % 1_000_000));
        }
        for (request, answer) in self.turns() {
            text += if text.is_empty() { "" } else { "\n\n" };
            text += &request.varied_text();
            // An answer goes on from its prompt, which is how a cache has it.
            text += answer.map_or("", |answer| &answer.text);
        }
        let (prompt, as_text) = match self.ids() {
            Some(ids) => (Prompt::Tokens(ids), Some(text)),
            None => (Prompt::Text(text), None),
        };
        let first = self.history.first().map_or(self, |exchange| &exchange.request);
        // Any reader of JSON holds a number of 53 bits.
        let conversation = self.turn.map(|_| first.nonce >> 11);
        Run {
            batch_size,
            paced,
            sampling: self.sampling,
            as_text,
            conversation,
            ..Run::new(prompt, self.output_tokens)
        }
    }

    /// Each with its answer, and itself last.
    pub fn turns(&self) -> impl Iterator<Item = (&Self, Option<&Output>)> {
        self.history.iter().map(|exchange| (&exchange.request, Some(&exchange.answer))).chain([(self, None)])
    }

    /// `None` unless every part of it is synthetic.
    fn ids(&self) -> Option<Vec<u32>> {
        let ids = |prompt: &Prompt| if let Prompt::Tokens(ids) = prompt { Some(ids.clone()) } else { None };
        let mut all = self.application().prefix.as_ref().map_or(Some(Vec::new()), ids)?;
        if self.is_uncached {
            all = synthetic::ids(all.len(), !self.nonce);
        }
        for (request, answer) in self.turns() {
            all.extend(ids(&request.prompt)?);
            all.extend(answer.iter().flat_map(|answer| &answer.tokens));
        }
        Some(all)
    }

    fn varied_text(&self) -> String {
        let (whole, Prompt::Text(last)) = (self.text(), &self.prompt) else { return self.text() };
        let (shared, new) = whole.split_at(whole.len() - last.len() + self.shared_bytes);
        shared.to_owned() + &variation::of_text(new, self.variation)
    }
}

impl Exchange {
    /// With a made-up answer, until a side has given its own.
    pub(super) fn unanswered(request: Request) -> Self {
        let tokens = synthetic::ids(request.output_tokens, !request.nonce);
        Self {
            request,
            answer: Output { text: format!(" {}", synthetic::text("", &tokens)), tokens, ..Output::default() },
        }
    }

    /// As far as the side tells it.
    pub fn take_answer(&mut self, own: &Output) {
        if !own.tokens.is_empty() {
            self.answer.tokens.clone_from(&own.tokens);
        }
        if !own.text.trim().is_empty() {
            self.answer.text.clone_from(&own.text);
        }
    }
}

pub(super) fn tokens_of(prompt: &Prompt) -> usize {
    match prompt {
        Prompt::Tokens(ids) => ids.len(),
        Prompt::Text(text) => text.len().div_ceil(4),
    }
}
