//! The timed loop around a [`Decoder`].

use std::borrow::Cow;
use std::time::Instant;

use crate::decoder::{Decoder, Result};
use crate::link::Link;
use crate::phases::{self, phase};
use crate::protocol::{Prompt, Ready, Run, Timings, millis};
use crate::serve::{Measurable, Worker};

impl<D: Decoder> Measurable for D {
    fn into_worker(self) -> impl Worker {
        Looped { decoder: self, prepared_size: None }
    }
}

struct Looped<D> {
    decoder: D,
    /// The batch size that it was last reset for.
    prepared_size: Option<usize>,
}

impl<D: Decoder> Worker for Looped<D> {
    fn describe(&self) -> Ready {
        Ready { device: self.decoder.device(), dtype: self.decoder.dtype(), ..Ready::default() }
    }

    fn answer(&mut self, run: &Run, link: &Link) -> Result<Timings> {
        if self.prepared_size != Some(run.batch_size) {
            prepare(&mut self.decoder, run.batch_size)?;
            self.prepared_size = Some(run.batch_size);
        }
        let mut timings = time_prepared(&mut self.decoder, run, || link.wait_for_turn())?;
        // Before the answer, so that the gate's clock sees work that this request left running on the device.
        timings.reset_ms = Some(prepare(&mut self.decoder, run.batch_size)?);
        Ok(timings)
    }
}

/// Resets the decoder and times one request.
pub fn time_request(
    decoder: &mut impl Decoder,
    run: &Run,
    wait_for_turn: impl FnMut() -> Result<()>,
) -> Result<Timings> {
    prepare(decoder, run.batch_size)?;
    time_prepared(decoder, run, wait_for_turn)
}

/// Readies the decoder for a request, and gives the time that this took in ms.
fn prepare(decoder: &mut impl Decoder, batch_size: usize) -> Result<f64> {
    let start = Instant::now();
    decoder.set_batch_size(batch_size)?;
    decoder.reset()?;
    Ok(millis(start.elapsed()))
}

/// In a paced run `wait_for_turn` is called before each token, off the clock.
fn time_prepared(
    decoder: &mut impl Decoder,
    run: &Run,
    mut wait_for_turn: impl FnMut() -> Result<()>,
) -> Result<Timings> {
    // Sized and written here, so that nothing allocates or faults a page between tokens.
    let mut tokens = vec![u32::MAX; run.output_tokens.max(1)];
    let mut gaps_ms = vec![f64::NAN; tokens.len() - 1];
    decoder.set_sampling(run.sampling)?;
    phases::begin_request();

    if run.paced {
        wait_for_turn()?;
    }
    let start = Instant::now();
    let prompt = match &run.prompt {
        Prompt::Tokens(ids) => Cow::Borrowed(ids.as_slice()),
        Prompt::Text(text) => Cow::Owned(phase("tokenize", || decoder.tokenize(text))?),
    };
    tokens[0] = decoder.prefill(&prompt)?;
    let mut previous = Instant::now();
    let ttft_ms = millis(previous - start);
    phases::first_token_done();

    for (position, gap) in gaps_ms.iter_mut().enumerate() {
        if run.paced {
            wait_for_turn()?;
            previous = Instant::now();
        }
        tokens[position + 1] = decoder.step(tokens[position])?;
        let now = Instant::now();
        *gap = millis(now - previous);
        previous = now;
    }

    Ok(Timings {
        input_tokens: Some(prompt.len()),
        ttft_ms,
        gaps_ms,
        tokens,
        phases: phases::totals(),
        ..Timings::default()
    })
}
