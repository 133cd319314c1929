//! What a [`Generator`](crate::Generator) is asked for.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::decoder::Result;
use crate::protocol::{Prompt, Run, in_words};
use crate::sampling::Sampling;

/// One request. It is cheap to clone, and can go to any thread.
#[derive(Debug, Clone)]
pub struct Request(Arc<Asked>);

#[derive(Debug)]
struct Asked {
    run: Run,
    text: String,
    input_tokens: OnceLock<usize>,
    has_read_prompt: AtomicBool,
    has_read_sampling: AtomicBool,
    has_read_batch_size: AtomicBool,
}

impl Request {
    pub(crate) fn new(run: &Run) -> Self {
        let text = match &run.prompt {
            Prompt::Tokens(ids) => in_words(ids),
            Prompt::Text(text) => text.clone(),
        };
        Self(Arc::new(Asked {
            run: run.clone(),
            text,
            input_tokens: OnceLock::new(),
            has_read_prompt: false.into(),
            has_read_sampling: false.into(),
            has_read_batch_size: false.into(),
        }))
    }

    /// The prompt as token ids. It is an error where the scenario's prompts come from a file.
    pub fn tokens(&self) -> Result<&[u32]> {
        self.0.has_read_prompt.store(true, Relaxed);
        match &self.0.run.prompt {
            Prompt::Tokens(ids) => Ok(ids),
            Prompt::Text(_) => {
                Err("this prompt is text: tokenize `request.text()`, or use `prompts: { tokens: [...] }`".into())
            }
        }
    }

    /// The prompt as text. A synthetic one has a common word for each of its tokens.
    pub fn text(&self) -> &str {
        self.0.has_read_prompt.store(true, Relaxed);
        &self.0.text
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

    pub(crate) fn input_tokens(&self) -> Option<usize> {
        match (self.0.input_tokens.get(), &self.0.run.prompt) {
            (Some(&count), _) => Some(count),
            (None, Prompt::Tokens(ids)) => Some(ids.len()),
            (None, Prompt::Text(_)) => None,
        }
    }

    /// Otherwise something else was timed than the scenario says.
    pub(crate) fn require_heeded(&self) -> Result<()> {
        let Asked { run, has_read_prompt, has_read_sampling, has_read_batch_size, .. } = &*self.0;
        if !has_read_prompt.load(Relaxed) {
            return Err("`generate` ignores the prompt: pass on `request.tokens()` or `request.text()`".into());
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
