//! Any text as a `config.pbtxt` is refused by line, or gives sound settings under which no request is lost.
//!
//! `cargo fuzz run --sanitizer none pbtxt`

#![no_main]
// The gate is a binary, so its modules are compiled in here, whole.
#![allow(dead_code, unused_imports)]

#[path = "../src/batching/mod.rs"]
mod batching;
#[path = "../src/error.rs"]
mod error;
#[path = "../src/secrets.rs"]
mod secrets;
#[path = "../src/text.rs"]
mod text;

use latency_gate_core::batching::simulate::{Fate, simulate};
use latency_gate_core::batching::{Costs, Rejection};

libfuzzer_sys::fuzz_target!(|text: &str| match batching::parse(text, "f".as_ref()) {
    Err(error) => assert!(error.cause.starts_with("f:") && error.next_step.is_some()),
    Ok((settings, _)) => {
        assert!(settings.is_sound());
        let costs = Costs::new([(1, 5.0), (8, 9.0)].into()).unwrap();
        let run = simulate(&settings, &[0.0, 0.0, 1.0, 2.0, 2.5, 7.0, 30.0, 31.0], &costs).unwrap();
        assert!(!run.fates.contains(&Fate::Rejected(Rejection::NeverServed)));
    }
});
