//! In a process of its own and as one test, since all threads share one ledger.

use std::thread::{sleep, spawn};
use std::time::Duration;

use latency_gate_harness::protocol::{Prompt, Run};
use latency_gate_harness::{Closures, phase, time_request};

#[test]
fn phases_count_once_on_any_thread_and_are_split_at_the_first_token() {
    let work = || phase("outer", || phase("inner", || sleep(Duration::from_millis(2))));
    let next = |(): &mut (), tokens: &[u32]| {
        let is_prefill = tokens.len() > 1;
        if !is_prefill {
            phase("waiting", || spawn(work).join().unwrap());
        }
        Ok(0)
    };
    let mut decoder = Closures::new("cpu", (), |(): &mut ()| Ok(()), next);
    let run = Run::new(Prompt::Tokens(vec![1, 2]), 3);
    let phases = time_request(&mut decoder, &run, || Ok(())).unwrap().phases;

    assert!(phases["inner"].ttft_ms == 0.0 && phases["inner"].gaps_ms >= 4.0, "{phases:?}");
    assert!(phases["outer"].gaps_ms + phases["inner"].gaps_ms <= phases["waiting"].gaps_ms, "{phases:?}");
}
