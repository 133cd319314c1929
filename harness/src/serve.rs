//! The worker's side of the protocol.

use std::io::{self, BufReader};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use crate::decoder::{Error, Result};
use crate::link::Link;
use crate::protocol::{FromWorker, Ready, Run, Timings, ToWorker, VERSION, VERSION_VARIABLE, millis};

/// What [`serve`] takes: a [`Generator`](crate::Generator), or any [`Decoder`](crate::Decoder).
pub trait Measurable {
    #[doc(hidden)]
    fn into_worker(self) -> impl Worker;
}

pub trait Worker {
    fn describe(&self) -> Ready;

    fn answer(&mut self, run: &Run, link: &Link) -> Result<Timings>;
    /// What answers runs on threads of their own, if they may overlap.
    fn overlapping<'a>(&self) -> Option<Overlapping<'a>>
    where
        Self: 'a,
    {
        None
    }
}

/// It is also given the moment at which the run came.
pub type Overlapping<'a> = Arc<dyn Fn(&Run, Instant) -> Result<Timings> + Send + Sync + 'a>;

/// Loads an engine and measures it for the gate until the gate is done. Return the result from `main`.
///
/// Loading is timed on its own. Started by anything else, such as a plain `cargo bench`,
/// this prints a hint and succeeds without loading.
pub fn serve<M: Measurable>(load: impl FnOnce() -> Result<M>) -> ExitCode {
    if std::env::var_os(VERSION_VARIABLE).is_none() {
        eprintln!("This is a latency-gate worker. Run it with `cargo latency-gate profile`.");
        return ExitCode::SUCCESS;
    }
    let link = Link::new(BufReader::new(io::stdin()), io::stdout());
    match converse(&link, load) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let message = with_causes(&error);
            if link.send(&FromWorker::Error { message: message.clone() }).is_err() {
                eprintln!("{message}");
            }
            ExitCode::FAILURE
        }
    }
}

fn converse<M: Measurable>(link: &Link, load: impl FnOnce() -> Result<M>) -> Result<()> {
    let start = Instant::now();
    let mut worker = load()?.into_worker();
    let load_ms = millis(start.elapsed());
    let overlapping = worker.overlapping();
    let can_overlap = overlapping.is_some();
    let ready =
        Ready { protocol: VERSION, load_ms, can_pace: true, can_sample: true, can_overlap, ..worker.describe() };
    link.send(&FromWorker::Ready(ready))?;
    std::thread::scope(|scope| {
        while let Some(message) = link.receive()? {
            let (ToWorker::Run(run), came) = (message, Instant::now()) else {
                return Err("the gate sent `step` outside a request".into());
            };
            match overlapping.as_ref().filter(|_| run.id.is_some()) {
                Some(answer) => drop(scope.spawn(move || link.send(&outcome(|| answer(&run, came))))),
                None => link.send(&FromWorker::Done(worker.answer(&run, link)?))?,
            }
        }
        Ok(())
    })
}

/// A panic on this thread would not end the worker, and the gate would wait for its answer.
fn outcome(answer: impl FnOnce() -> Result<Timings>) -> FromWorker {
    match catch_unwind(AssertUnwindSafe(answer)) {
        Ok(Ok(timings)) => FromWorker::Done(timings),
        Ok(Err(error)) => FromWorker::Error { message: with_causes(&error) },
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            FromWorker::Error { message: format!("`generate` panicked: {}", text.unwrap_or("no message")) }
        }
    }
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

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Sender};

    use super::*;
    use crate::protocol::MARKER;
    use crate::{Closures, Generator, OnToken, Request};

    struct Lines(Sender<String>);

    impl io::Write for Lines {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.send(String::from_utf8(bytes.to_vec()).unwrap()).unwrap();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    fn talk_to(engine: impl Measurable, input: &str) -> (Result<()>, Vec<FromWorker>) {
        let (sender, lines) = mpsc::channel();
        let result = converse(&Link::new(io::Cursor::new(input.to_owned()), Lines(sender)), || Ok(engine));
        let parse = |line: String| serde_json::from_str(line.strip_prefix(MARKER).unwrap()).unwrap();
        (result, lines.try_iter().map(parse).collect())
    }

    /// Talks to a decoder whose every token is the number of tokens it has seen.
    fn talk(input: &str) -> (Result<()>, Vec<FromWorker>) {
        let reset = |seen: &mut u32| {
            *seen = 0;
            Ok(())
        };
        let next = |seen: &mut u32, tokens: &[u32]| {
            *seen += tokens.len() as u32;
            Ok(*seen)
        };
        talk_to(Closures::new("cpu", 0, reset, next), input)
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
        assert_eq!((first.input_tokens, first.gaps_ms.len()), (Some(2), 2));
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
        assert!(talk(&sampled()).0.unwrap_err().to_string().contains("set_sampling"));
    }

    fn sampled() -> String {
        RUN.replace(r#""from_the_future":1"#, r#""sampling":{"temperature":0.7,"top_k":5,"seed":9}"#)
    }

    fn count_up(request: Request, on_token: OnToken) -> Result<()> {
        (request.tokens()?[0]..).take(request.output_tokens()).for_each(on_token);
        Ok(())
    }

    #[test]
    fn a_loop_takes_turns_on_its_own_thread_on_another_and_in_a_future() {
        let after_returning = |request, on_token| {
            std::thread::spawn(|| count_up(request, on_token));
            Ok(())
        };
        let woken_by_a_thread = async |request, on_token| {
            let mut is_woken = false;
            let pause = std::future::poll_fn(|context| {
                if std::mem::replace(&mut is_woken, true) {
                    return std::task::Poll::Ready(());
                }
                let waker = context.waker().clone();
                std::thread::spawn(|| waker.wake());
                std::task::Poll::Pending
            });
            pause.await;
            count_up(request, on_token)
        };
        let input = format!("{}\n{}{RUN}\n", RUN.replace("false", "true"), "{\"type\":\"step\"}\n".repeat(3));
        for generator in [
            Generator::new("cpu", count_up),
            Generator::new("cpu", after_returning),
            Generator::new_async("cpu", woken_by_a_thread),
        ] {
            let (result, messages) = talk_to(generator, &input);
            result.unwrap();
            use FromWorker::{Done, Waiting};
            let [_, Waiting, Waiting, Waiting, Done(paced), Done(straight)] = &messages[..] else {
                panic!("{messages:?}")
            };
            assert_eq!([&paced.tokens[..], &straight.tokens], [[7, 8, 9]; 2]);
            assert_eq!((paced.input_tokens, paced.gaps_ms.len()), (Some(2), 2));
        }
    }

    #[test]
    fn a_loop_that_does_other_work_than_was_asked_is_an_error() {
        let fault = |generator, run: &str| talk_to(generator, run).0.unwrap_err().to_string();
        let of_length = |length| {
            Generator::new("cpu", move |_, on_token| {
                (0..length).for_each(on_token);
                Ok(())
            })
        };
        assert!(fault(of_length(2), RUN).contains("2 tokens where 3"));
        assert!(fault(of_length(4), RUN).contains("4 tokens where 3"));
        assert!(fault(of_length(3), RUN).contains("ignores the prompt"));
        assert!(fault(Generator::new("cpu", count_up), &sampled()).contains("cannot sample"));
        let batch = RUN.replace(r#""batch_size":1"#, r#""batch_size":4"#);
        assert!(fault(Generator::new("cpu", count_up), &batch).contains("no batches"));
    }

    #[test]
    fn a_request_has_its_sampling_its_text_and_its_conversation() {
        let generator = Generator::new("cpu", |request, on_token| {
            let sampling = request.sampling().unwrap();
            assert_eq!((sampling.temperature, sampling.top_p, sampling.top_k, sampling.seed), (0.7, None, Some(5), 9));
            assert_eq!((request.text(), request.conversation()), ("Go on", Some(3)));
            request.add_to_answer("and on");
            (0..3).for_each(on_token);
            Ok(())
        });
        let run = sampled().replace(r#""paced""#, r#""as_text":"Go on","conversation":3,"paced""#);
        let (_, messages) = talk_to(generator.with_cache(), &run);
        let [FromWorker::Ready(ready), FromWorker::Done(done)] = &messages[..] else { panic!("{messages:?}") };
        assert!(ready.keeps_cache && !ready.can_overlap && done.read_as_text && done.text == "and on");
    }

    #[test]
    fn overlapping_runs_are_in_the_engine_at_once_and_each_answer_names_its_own() {
        let both_are_in = std::sync::Barrier::new(2);
        let generator = Generator::new_concurrent("cpu", |request, on_token| {
            both_are_in.wait();
            assert!(request.tokens()?[0] == 7, "no such token");
            count_up(request, on_token)
        });
        let run = |id: u32| RUN.replace(r#""paced""#, &format!(r#""id":{id},"paced""#));
        let (result, messages) = talk_to(generator, &format!("{}\n{}\n", run(4), run(5).replace("[7,", "[6,")));
        result.unwrap();
        assert!(matches!(&messages[0], FromWorker::Ready(ready) if ready.can_overlap));
        assert!(messages.iter().any(|one| matches!(one, FromWorker::Done(done) if done.id == Some(4))));
        assert!(messages.contains(&FromWorker::Error { message: "`generate` panicked: no such token".into() }));
    }
}
