//! A second opinion on the harness's timings: a bare loop that synchronises the device by hand.
//!
//! It shares the loaded model with the real worker and nothing else. `scripts/gpu-check` and the
//! live benchmark put it on one side of a check, to show that the two loops agree.

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use candle_core::Tensor;
use latency_gate_harness::protocol::{self, FromWorker, Prompt, Ready, Timings, ToWorker};
use latency_gate_harness::{Decoder, Result};

use crate::decoder::CandleDecoder;

/// Selects this loop when it is set in a `candle` target's `env`.
pub const VARIABLE: &str = "LATENCY_GATE_TIME_BY_HAND";

pub fn serve(load: impl FnOnce() -> Result<CandleDecoder>) -> ExitCode {
    let Err(error) = converse(load) else { return ExitCode::SUCCESS };
    let _ = send(&FromWorker::Error { message: error.to_string() });
    ExitCode::FAILURE
}

fn send(message: &FromWorker) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}{}", protocol::MARKER, serde_json::to_string(message)?)?)
}

fn converse(load: impl FnOnce() -> Result<CandleDecoder>) -> Result<()> {
    let start = Instant::now();
    let mut decoder = load()?;
    let load_ms = start.elapsed().as_secs_f64() * 1e3;
    send(&FromWorker::Ready(Ready {
        protocol: protocol::VERSION,
        load_ms,
        device: decoder.device(),
        dtype: decoder.dtype(),
        can_pace: false,
        can_sample: false,
        ..Ready::default()
    }))?;
    for line in std::io::stdin().lines() {
        match serde_json::from_str(&line?)? {
            ToWorker::Run(protocol::Run { prompt: Prompt::Tokens(ids), output_tokens, batch_size: 1, .. }) => {
                send(&FromWorker::Done(time(&mut decoder, &ids, output_tokens)?))?;
            }
            _ => return Err("the loop timed by hand takes only synthetic prompts, one at a time".into()),
        }
    }
    Ok(())
}

fn time(decoder: &mut CandleDecoder, prompt: &[u32], output_tokens: usize) -> Result<Timings> {
    decoder.model.forget();
    let mut input: Vec<u32> = prompt.iter().map(|&id| id % decoder.vocabulary as u32).collect();
    let (mut position, mut tokens, mut times) = (0, Vec::new(), Vec::new());
    for _ in 0..output_tokens.max(1) {
        decoder.device.synchronize()?;
        let start = Instant::now();
        let logits = decoder.model.logits(&Tensor::new(&input[..], &decoder.device)?.unsqueeze(0)?, position)?;
        let token = logits.flatten_all()?.argmax(0)?;
        decoder.device.synchronize()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
        position += input.len();
        input = vec![token.to_scalar()?];
        tokens.push(input[0]);
    }
    Ok(Timings {
        input_tokens: Some(prompt.len()),
        ttft_ms: times.remove(0),
        gaps_ms: times,
        tokens,
        phases: Default::default(),
        reset_ms: None,
        ..Timings::default()
    })
}
