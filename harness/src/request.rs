//! What a [`Generator`](crate::Generator) is asked for.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::decoder::Result;
use crate::protocol::{Prompt, Run};
use crate::sampling::Sampling;

/// One request. It is cheap to clone, and can go to any thread.
#[derive(Debug, Clone)]
pub struct Request(Arc<Asked>);

#[derive(Debug)]
struct Asked {
    run: Run,
    answer: Mutex<String>,
    input_tokens: OnceLock<usize>,
    has_read_tokens: AtomicBool,
    has_read_text: AtomicBool,
    has_read_sampling: AtomicBool,
    has_read_batch_size: AtomicBool,
}

impl Request {
    pub(crate) fn new(run: &Run) -> Self {
        Self(Arc::new(Asked {
            run: run.clone(),
            answer: Mutex::default(),
            input_tokens: OnceLock::new(),
            has_read_tokens: false.into(),
            has_read_text: false.into(),
            has_read_sampling: false.into(),
            has_read_batch_size: false.into(),
        }))
    }

    /// The prompt as token ids. It is an error where the scenario's prompts come from a file.
    pub fn tokens(&self) -> Result<&[u32]> {
        self.0.has_read_tokens.store(true, Relaxed);
        match &self.0.run.prompt {
            Prompt::Tokens(ids) => Ok(ids),
            Prompt::Text(_) => {
                Err("this prompt is text: tokenize `request.text()`, or use `prompts: { tokens: [...] }`".into())
            }
        }
    }

    /// The prompt as text. A synthetic one is plain English of about as many tokens.
    pub fn text(&self) -> &str {
        self.0.has_read_text.store(true, Relaxed);
        match &self.0.run.prompt {
            Prompt::Tokens(_) => self.0.run.as_text.as_deref().unwrap_or_default(),
            Prompt::Text(text) => text,
        }
    }

    /// The conversation that it opens or continues, for a generator [`with_cache`](crate::Generator::with_cache).
    ///
    /// The prompt is always whole: that of a later turn begins with the turn before and its answer.
    pub fn conversation(&self) -> Option<u64> {
        self.0.run.conversation
    }

    /// How many tokens to produce, whether or not one of them ends the sequence.
    pub fn output_tokens(&self) -> usize {
        self.0.run.output_tokens.max(1)
    }

    /// `None` asks for the likeliest token. A request to sample fails unless this is called.
    pub fn sampling(&self) -> Option<Sampling> {
        self.0.has_read_sampling.store(true, Relaxed);
        self.0.run.sampling
    }

    /// How many copies of the prompt to decode together. A request for several fails unless this is called.
    pub fn batch_size(&self) -> usize {
        self.0.has_read_batch_size.store(true, Relaxed);
        self.0.run.batch_size
    }

    /// Tells the report how many tokens [`text`](Self::text) became. Optional.
    pub fn set_input_tokens(&self, count: usize) {
        self.0.input_tokens.get_or_init(|| count);
    }

    /// Adds a piece to the answer's text, before its token is given to `on_token`. Optional.
    ///
    /// A conversation in text goes on from it, and the report quotes it where the sides' answers differ.
    pub fn add_to_answer(&self, piece: &str) {
        self.0.answer.lock().unwrap_or_else(PoisonError::into_inner).push_str(piece);
    }

    pub(crate) fn answer(&self) -> String {
        self.0.answer.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn was_read_as_text(&self) -> bool {
        matches!(self.0.run.prompt, Prompt::Tokens(_)) && !self.0.has_read_tokens.load(Relaxed)
    }

    pub(crate) fn input_tokens(&self) -> Option<usize> {
        match (self.0.input_tokens.get(), &self.0.run.prompt) {
            (Some(&count), _) => Some(count),
            (None, Prompt::Tokens(ids)) => Some(ids.len()),
            (None, Prompt::Text(_)) => None,
        }
    }

    /// Otherwise something else was timed than the scenario says.
    pub(crate) fn require_heeded(&self) -> Result<()> {
        let Asked { run, has_read_tokens, has_read_text, has_read_sampling, has_read_batch_size, .. } = &*self.0;
        if !has_read_tokens.load(Relaxed) && !has_read_text.load(Relaxed) {
            return Err("`generate` ignores the prompt: pass on `request.tokens()` or `request.text()`".into());
        }
        if self.was_read_as_text() && run.as_text.is_none() {
            return Err("this gate sends no text for a synthetic prompt: upgrade cargo-latency-gate".into());
        }
        if run.sampling.is_some() && !has_read_sampling.load(Relaxed) {
            return Err("`generate` cannot sample: pass on `request.sampling()`, or remove `sampling`".into());
        }
        if run.batch_size > 1 && !has_read_batch_size.load(Relaxed) {
            return Err("`generate` has no batches: pass on `request.batch_size()`, or remove `batch_size`".into());
        }
        Ok(())
    }
}
