//! One request, in the form that each kind of target needs.

use latency_gate_harness::Sampling;
use latency_gate_harness::protocol::{Prompt, Run, in_words};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::SYNTHETIC_IDS;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    /// For a conversation, its messages one after another.
    pub prompt: Prompt,
    /// Empty unless the prompt is a conversation.
    pub messages: Vec<Message>,
    pub output_tokens: usize,
    /// How long the answer was in the log that the prompt comes from.
    pub logged_tokens: Option<usize>,
    /// `None` is greedy.
    pub sampling: Option<Sampling>,
}

impl Request {
    pub fn new(prompt: Prompt, output_tokens: usize) -> Self {
        Self { prompt, messages: Vec::new(), output_tokens, logged_tokens: None, sampling: None }
    }

    pub fn conversation(messages: Vec<Message>, output_tokens: usize) -> Self {
        let text = messages.iter().map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n\n");
        Self { messages, ..Self::new(Prompt::Text(text), output_tokens) }
    }

    /// With an answer of at most that many tokens.
    pub fn cut_to(&self, tokens: usize) -> Self {
        Self { output_tokens: self.output_tokens.min(tokens), ..self.clone() }
    }

    /// With a plain prompt of at most that many tokens or words.
    pub fn with_prompt_cut_to(&self, tokens: usize) -> Self {
        let prompt = match &self.prompt {
            Prompt::Tokens(ids) => Prompt::Tokens(ids.iter().copied().take(tokens).collect()),
            Prompt::Text(text) => Prompt::Text(text.split_whitespace().take(tokens).collect::<Vec<_>>().join(" ")),
        };
        Self { sampling: self.sampling, ..Self::new(prompt, self.output_tokens) }
    }

    /// With another prompt of the same size for each `serial` but 0.
    ///
    /// A text starts at another of its words, and gets a number in front once those have run out.
    pub fn varied(&self, serial: usize) -> Self {
        let prompt = match &self.prompt {
            _ if serial == 0 => return self.clone(),
            Prompt::Tokens(ids) => {
                let mut random = ChaCha8Rng::seed_from_u64(ids.iter().fold(0, |seed, &id| seed << 8 ^ u64::from(id)));
                random.set_stream(serial as u64);
                Prompt::Tokens(ids.iter().map(|_| random.random_range(SYNTHETIC_IDS)).collect())
            }
            Prompt::Text(text) => {
                let mut words: Vec<&str> = text.split(' ').collect();
                let (turns, first) = (serial / words.len(), serial % words.len());
                words.rotate_left(first);
                Prompt::Text(if turns == 0 { words.join(" ") } else { format!("{turns} {}", words.join(" ")) })
            }
        };
        Self { prompt, ..self.clone() }
    }

    /// In tokens or in bytes, whichever the prompt is made of.
    pub fn size(&self) -> usize {
        match &self.prompt {
            Prompt::Tokens(ids) => ids.len(),
            Prompt::Text(text) => text.len(),
        }
    }

    /// About how many tokens it has, by no tokenizer in particular.
    pub fn planned_tokens(&self) -> usize {
        if matches!(self.prompt, Prompt::Text(_)) { self.size().div_ceil(4) } else { self.size() }
    }

    /// A server takes no token ids, so each becomes a word.
    pub fn text(&self) -> String {
        match &self.prompt {
            Prompt::Text(text) => text.clone(),
            Prompt::Tokens(ids) => in_words(ids),
        }
    }

    pub fn run(&self, batch_size: usize, paced: bool) -> Run {
        Run {
            prompt: self.prompt.clone(),
            output_tokens: self.output_tokens,
            batch_size,
            paced,
            sampling: self.sampling,
        }
    }
}
