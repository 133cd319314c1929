//! Times tokens that another's loop produces, on whichever thread.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::decoder::{Error, Result};
use crate::generator::OnToken;
use crate::link::Link;
use crate::phases;
use crate::protocol::millis;

pub(crate) struct Stopwatch(Arc<Shared>);

/// One request's tokens, and the time that each took.
pub(crate) struct Laps {
    pub tokens: Vec<u32>,
    pub times_ms: Vec<f64>,
    pub last_token: Instant,
}

struct Shared {
    state: Mutex<State>,
    has_ended: Condvar,
    /// Set where each token waits for its turn.
    pacer: Option<Link>,
}

struct State {
    tokens: Vec<u32>,
    times_ms: Vec<f64>,
    produced: usize,
    lap_start: Instant,
    /// The engine has dropped its callback, so no more tokens can come.
    is_abandoned: bool,
    fault: Option<Error>,
}

/// The engine's end.
struct Button(Arc<Shared>);

impl Stopwatch {
    /// It runs from `since`, or else from now.
    pub fn start(tokens: usize, pacer: Option<Link>, since: Option<Instant>) -> Result<(Self, OnToken)> {
        let state = State {
            // Sized and written here, so that nothing allocates or faults a page between tokens.
            tokens: vec![u32::MAX; tokens],
            times_ms: vec![f64::NAN; tokens],
            produced: 0,
            lap_start: Instant::now(),
            is_abandoned: false,
            fault: None,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), has_ended: Condvar::new(), pacer });
        let button = Button(Arc::clone(&shared));
        let on_token = Box::new(move |token| button.press(token));
        phases::begin_request();
        shared.wait_for_turn()?;
        shared.state().lap_start = since.unwrap_or_else(Instant::now);
        Ok((Self(shared), on_token))
    }

    /// Waits for the tokens that are still to come.
    pub fn finish(self) -> Result<Laps> {
        let is_running = |state: &mut State| state.produced < state.tokens.len() && !state.is_abandoned;
        let waited = self.0.has_ended.wait_while(self.0.state(), is_running);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        if let Some(fault) = state.fault.take() {
            return Err(fault);
        }
        let (produced, asked) = (state.produced, state.tokens.len());
        if produced != asked {
            return Err(format!(
                "`generate` produced {produced} tokens where {asked} were asked\n\
                 help: make it call `on_token` exactly `request.output_tokens()` times, ignoring end-of-sequence"
            )
            .into());
        }
        Ok(Laps { tokens: state.tokens.clone(), times_ms: state.times_ms.clone(), last_token: state.lap_start })
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_for_turn(&self) -> Result<()> {
        self.pacer.as_ref().map_or(Ok(()), Link::wait_for_turn)
    }
}

impl Button {
    fn press(&self, token: u32) {
        let mut state = self.0.state();
        let (now, place, asked) = (Instant::now(), state.produced, state.tokens.len());
        state.produced += 1;
        if place >= asked {
            return;
        }
        state.tokens[place] = token;
        state.times_ms[place] = millis(now - state.lap_start);
        state.lap_start = now;
        if place == 0 {
            phases::first_token_done();
        }
        if state.produced == asked {
            self.0.has_ended.notify_all();
        } else if self.0.pacer.is_some() && state.fault.is_none() {
            state.fault = self.0.wait_for_turn().err();
            state.lap_start = Instant::now();
            phases::leave_out(state.lap_start - now);
        }
    }
}

impl Drop for Button {
    fn drop(&mut self) {
        self.0.state().is_abandoned = true;
        self.0.has_ended.notify_all();
    }
}
