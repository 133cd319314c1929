//! An engine's own loop, timed as it is.

use std::sync::Arc;
use std::time::Instant;

use crate::block_on::block_on;
use crate::decoder::Result;
use crate::link::Link;
use crate::protocol::{Ready, Run, Timings, millis};
use crate::request::Request;
use crate::serve::{Measurable, Overlapping, Worker};
use crate::stopwatch::Stopwatch;

/// To be called with each token's id, from any thread, as soon as the token is back from the device.
///
/// It may block while another side has its turn, which is not timed. The ids tell whether answers differ, and come back in
/// a conversation's next prompt. An engine that takes and streams text can pass any number that stands for the piece.
/// For a batch, call it once a step.
pub type OnToken = Box<dyn Fn(u32) + Send + Sync>;

/// An engine with a loop of its own, for [`serve`](crate::serve).
pub struct Generator<'a> {
    device: String,
    dtype: Option<String>,
    keeps_cache: bool,
    generate: Box<dyn FnMut(Request, OnToken) -> Result<()> + 'a>,
    overlapping: Option<Overlapping<'a>>,
}

impl<'a> Generator<'a> {
    /// `device` is where the model really runs, such as `cpu` or `cuda:0`.
    ///
    /// `generate` starts from an empty KV cache, unless this is [`with_cache`](Self::with_cache), and produces exactly
    /// [`Request::output_tokens`] tokens. It may return before they have come, if it has handed `on_token` to another
    /// thread. All that it does before its last token is timed.
    pub fn new(device: impl Into<String>, generate: impl FnMut(Request, OnToken) -> Result<()> + 'a) -> Self {
        Self { device: device.into(), dtype: None, keeps_cache: false, generate: Box::new(generate), overlapping: None }
    }

    /// For an engine that batches. Under a scenario's `load`, `generate` is called on a thread for each request, so that
    /// they all reach the engine's own scheduler. A future goes through [`block_on`].
    pub fn new_concurrent(
        device: impl Into<String>,
        generate: impl Fn(Request, OnToken) -> Result<()> + Send + Sync + 'a,
    ) -> Self {
        let generate = Arc::new(generate);
        let shared = Arc::clone(&generate);
        let overlapping: Overlapping = Arc::new(move |run, came| {
            // Phases are booked for the whole process, and so belong to no one request.
            Ok(Timings { phases: Default::default(), ..time(run, None, Some(came), &*shared)? })
        });
        Self {
            overlapping: Some(overlapping),
            ..Self::new(device, move |request, on_token| generate(request, on_token))
        }
    }

    /// The same for a future or a stream, which [`block_on`] drives.
    ///
    /// ```no_run
    /// # use latency_gate_harness::{Generator, Result, block_on, serve};
    /// # struct Engine;
    /// # impl Engine {
    /// #     async fn load() -> Result<Self> { Ok(Self) }
    /// #     fn stream(&self, _: &str, _: usize) -> Self { Self }
    /// #     async fn next(&mut self) -> Option<Result<u32>> { None }
    /// # }
    /// serve(|| {
    ///     let engine = block_on(Engine::load())?;
    ///     Ok(Generator::new_async("cpu", async move |request, on_token| {
    ///         let mut tokens = engine.stream(request.text(), request.output_tokens());
    ///         while let Some(token) = tokens.next().await {
    ///             on_token(token?);
    ///         }
    ///         Ok(())
    ///     }))
    /// });
    /// ```
    pub fn new_async(
        device: impl Into<String>,
        mut generate: impl AsyncFnMut(Request, OnToken) -> Result<()> + 'a,
    ) -> Self {
        Self::new(device, move |request, on_token| block_on(generate(request, on_token)))
    }

    /// Says that the engine keeps its KV cache between requests, for a scenario's `prefix` and `conversation`.
    /// It is then told each request's [`conversation`](Request::conversation).
    pub fn with_cache(self) -> Self {
        Self { keeps_cache: true, ..self }
    }

    /// Names the number format of the weights, for the report.
    pub fn with_dtype(self, dtype: impl Into<String>) -> Self {
        Self { dtype: Some(dtype.into()), ..self }
    }
}

impl Measurable for Generator<'_> {
    fn into_worker(self) -> impl Worker {
        self
    }
}

impl Worker for Generator<'_> {
    fn describe(&self) -> Ready {
        let Self { device, dtype, keeps_cache, .. } = self;
        Ready { device: device.clone(), dtype: dtype.clone(), keeps_cache: *keeps_cache, ..Ready::default() }
    }

    fn answer(&mut self, run: &Run, link: &Link) -> Result<Timings> {
        time(run, run.paced.then(|| link.clone()), None, &mut self.generate)
    }

    fn overlapping<'a>(&self) -> Option<Overlapping<'a>>
    where
        Self: 'a,
    {
        self.overlapping.clone()
    }
}

fn time(
    run: &Run,
    pacer: Option<Link>,
    since: Option<Instant>,
    generate: impl FnOnce(Request, OnToken) -> Result<()>,
) -> Result<Timings> {
    let request = Request::new(run);
    let (stopwatch, on_token) = Stopwatch::start(request.output_tokens(), pacer, since)?;
    generate(request.clone(), on_token)?;
    let laps = stopwatch.finish()?;
    let reset_ms = millis(Instant::now() - laps.last_token);
    request.require_heeded()?;
    Ok(Timings {
        id: run.id,
        input_tokens: request.input_tokens(),
        ttft_ms: laps.times_ms[0],
        gaps_ms: laps.times_ms[1..].to_vec(),
        tokens: laps.tokens,
        text: request.answer(),
        read_as_text: request.was_read_as_text(),
        phases: crate::phases::totals(),
        reset_ms: Some(reset_ms),
    })
}
