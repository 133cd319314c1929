//! The worker's side of the protocol.

use std::io::{self, BufRead, Write};
use std::process::ExitCode;
use std::time::Instant;

use crate::decoder::{Decoder, Error, Result};
use crate::protocol::{FromWorker, MARKER, Ready, ToWorker, VERSION, VERSION_VARIABLE, millis};
use crate::timed_loop::{prepare, time_prepared};

/// Loads a decoder and measures it for the gate until the gate is done. Return the result from `main`.
///
/// Loading is timed on its own. Started by anything else, such as a plain `cargo bench`,
/// this prints a hint and succeeds without loading.
pub fn serve<D: Decoder>(load: impl FnOnce() -> Result<D>) -> ExitCode {
    if std::env::var_os(VERSION_VARIABLE).is_none() {
        eprintln!("This is a latency-gate worker. Run it with `cargo latency-gate profile`.");
        return ExitCode::SUCCESS;
    }
    let mut gate = Gate { input: io::stdin().lock(), output: io::stdout() };
    match converse(&mut gate, load) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let message = with_causes(&error);
            if gate.send(&FromWorker::Error { message: message.clone() }).is_err() {
                eprintln!("{message}");
            }
            ExitCode::FAILURE
        }
    }
}

fn converse<D: Decoder>(gate: &mut Gate<impl BufRead, impl Write>, load: impl FnOnce() -> Result<D>) -> Result<()> {
    let start = Instant::now();
    let mut decoder = load()?;
    gate.send(&FromWorker::Ready(Ready {
        protocol: VERSION,
        load_ms: millis(start.elapsed()),
        device: decoder.device(),
        dtype: decoder.dtype(),
        can_pace: true,
    }))?;
    let mut prepared_size = None;
    while let Some(message) = gate.receive()? {
        let ToWorker::Run(run) = message else {
            return Err("the gate sent `step` outside a request".into());
        };
        if prepared_size != Some(run.batch_size) {
            prepare(&mut decoder, run.batch_size)?;
            prepared_size = Some(run.batch_size);
        }
        let mut timings = time_prepared(&mut decoder, &run, || gate.wait_for_turn())?;
        // Before the answer, so that the gate's clock sees work that this request left running on the device.
        timings.reset_ms = Some(prepare(&mut decoder, run.batch_size)?);
        gate.send(&FromWorker::Done(timings))?;
    }
    Ok(())
}

fn with_causes(error: &Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

struct Gate<Input, Output> {
    input: Input,
    output: Output,
}

impl<Input: BufRead, Output: Write> Gate<Input, Output> {
    fn send(&mut self, message: &FromWorker) -> Result<()> {
        // One write, so that another thread's print cannot land inside the message.
        let line = format!("{MARKER}{}\n", serde_json::to_string(message)?);
        self.output.write_all(line.as_bytes())?;
        Ok(self.output.flush()?)
    }

    fn receive(&mut self) -> Result<Option<ToWorker>> {
        let mut line = String::new();
        match self.input.read_line(&mut line)? {
            0 => Ok(None),
            _ => Ok(Some(serde_json::from_str(&line)?)),
        }
    }

    fn wait_for_turn(&mut self) -> Result<()> {
        self.send(&FromWorker::Waiting)?;
        match self.receive()? {
            Some(ToWorker::Step) => Ok(()),
            _ => Err("the gate left in the middle of a request".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Closures;

    /// Talks to a decoder whose every token is the number of tokens it has seen.
    fn talk(input: &str) -> (Result<()>, Vec<FromWorker>) {
        let mut gate = Gate { input: input.as_bytes(), output: Vec::new() };
        let reset = |seen: &mut u32| {
            *seen = 0;
            Ok(())
        };
        let next = |seen: &mut u32, tokens: &[u32]| {
            *seen += tokens.len() as u32;
            Ok(*seen)
        };
        let result = converse(&mut gate, || Ok(Closures::new("cpu", 0, reset, next)));
        let output = String::from_utf8(gate.output).unwrap();
        let parse = |line: &str| serde_json::from_str(line.strip_prefix(MARKER).unwrap()).unwrap();
        (result, output.lines().map(parse).collect())
    }

    const RUN: &str = r#"{"type":"run","prompt":{"tokens":[7,8]},"output_tokens":3,"batch_size":1,"paced":false,"from_the_future":1}"#;

    #[test]
    fn every_request_starts_fresh_and_has_the_asked_length() {
        let (result, messages) = talk(&format!("{RUN}\n{RUN}\n"));
        result.unwrap();
        let [FromWorker::Ready(ready), FromWorker::Done(first), FromWorker::Done(second)] = &messages[..] else {
            panic!("{messages:?}")
        };
        assert_eq!((ready.protocol, ready.device.as_str()), (1, "cpu"));
        assert_eq!((first.input_tokens, first.gaps_ms.len()), (2, 2));
        assert_eq!(first.tokens, [2, 3, 4]);
        assert_eq!(second.tokens, first.tokens);
        assert!(first.reset_ms.is_some());
    }

    #[test]
    fn a_paced_request_waits_before_every_token() {
        let steps = "{\"type\":\"step\"}\n".repeat(3);
        let (result, messages) = talk(&format!("{}\n{steps}", RUN.replace("false", "true")));
        result.unwrap();
        assert_eq!(messages[1..4], [FromWorker::Waiting, FromWorker::Waiting, FromWorker::Waiting]);
        assert!(matches!(messages[4], FromWorker::Done(_)));
    }

    #[test]
    fn what_a_decoder_cannot_do_is_an_error_and_not_ignored() {
        let batch = talk(&RUN.replace(r#""batch_size":1"#, r#""batch_size":4"#)).0.unwrap_err();
        assert!(batch.to_string().contains("set_batch_size"));
        let text = talk(&RUN.replace(r#""tokens":[7,8]"#, r#""text":"hi""#)).0.unwrap_err();
        assert!(text.to_string().contains("tokenize"));
    }
}
