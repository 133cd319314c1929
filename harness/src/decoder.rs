//! A model without a loop of its own.

use crate::sampling::Sampling;

/// Any error; its text is shown to whoever runs the gate.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of a call into an engine.
pub type Result<T> = std::result::Result<T, Error>;

/// A model that produces one token at a time.
///
/// A token counts as produced when its method returns, so it must have been read back from the
/// device by then. Decode greedily unless told to sample, and ignore end-of-sequence tokens: the harness fixes the length.
/// Every call is made on the thread that called [`serve`](crate::serve).
pub trait Decoder {
    /// Where the model really runs, such as `cpu` or `cuda:0`.
    /// The gate refuses to compare sides that answer differently.
    fn device(&self) -> String;

    /// The number format of the weights, for the report.
    fn dtype(&self) -> Option<String> {
        None
    }

    /// Forgets the previous request, KV cache included, and waits for the device.
    /// It is no part of any latency, but a reset that grows keeps a check from passing.
    fn reset(&mut self) -> Result<()>;

    /// Makes the next request decode `size` copies of its prompt together. Not timed.
    fn set_batch_size(&mut self, size: usize) -> Result<()> {
        if size == 1 {
            return Ok(());
        }
        Err("this decoder has no batches: implement `Decoder::set_batch_size`, or remove `batch_size`".into())
    }

    /// Seeds the sampler for the next request, after [`reset`](Self::reset). `None` is greedy. Not timed.
    fn set_sampling(&mut self, sampling: Option<Sampling>) -> Result<()> {
        if sampling.is_none() {
            return Ok(());
        }
        Err("this decoder cannot sample: implement `Decoder::set_sampling`, or remove `sampling`".into())
    }

    /// Turns a text prompt into token ids. Part of TTFT, as the phase `tokenize`.
    fn tokenize(&mut self, _text: &str) -> Result<Vec<u32>> {
        Err("this decoder has no tokenizer: implement `Decoder::tokenize`, or use `prompts: { tokens: [...] }`".into())
    }

    /// Reads the prompt and returns the first token.
    fn prefill(&mut self, prompt: &[u32]) -> Result<u32>;

    /// Returns the token that follows `previous`.
    fn step(&mut self, previous: u32) -> Result<u32>;
}

/// A [`Decoder`] made of some state and two closures, for synthetic prompts.
///
/// ```no_run
/// # use latency_gate_harness::{Closures, serve};
/// serve(|| {
///     Ok(Closures::new(
///         "cpu",
///         Vec::<u32>::new(),
///         |cache| Ok(cache.clear()),
///         |cache, tokens| {
///             cache.extend(tokens);
///             Ok(cache.len() as u32)
///         },
///     ))
/// });
/// ```
pub struct Closures<State, Reset, Next> {
    device: String,
    state: State,
    reset: Reset,
    next: Next,
}

impl<State, Reset, Next> Closures<State, Reset, Next>
where
    Reset: FnMut(&mut State) -> Result<()>,
    Next: FnMut(&mut State, &[u32]) -> Result<u32>,
{
    /// `next` is given the tokens it has not seen: the whole prompt first, then one at a time.
    pub fn new(device: impl Into<String>, state: State, reset: Reset, next: Next) -> Self {
        Self { device: device.into(), state, reset, next }
    }
}

impl<State, Reset, Next> Decoder for Closures<State, Reset, Next>
where
    Reset: FnMut(&mut State) -> Result<()>,
    Next: FnMut(&mut State, &[u32]) -> Result<u32>,
{
    fn device(&self) -> String {
        self.device.clone()
    }

    fn reset(&mut self) -> Result<()> {
        (self.reset)(&mut self.state)
    }

    fn prefill(&mut self, prompt: &[u32]) -> Result<u32> {
        (self.next)(&mut self.state, prompt)
    }

    fn step(&mut self, previous: u32) -> Result<u32> {
        (self.next)(&mut self.state, &[previous])
    }
}
