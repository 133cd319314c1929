//! The worker's end of the pipes to the gate.

use std::io::{BufRead, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::decoder::Result;
use crate::protocol::{FromWorker, MARKER, ToWorker};

/// Any thread may hold one, since any thread may wait for a token's turn.
#[derive(Clone)]
pub struct Link(Arc<Mutex<Pipes>>);

struct Pipes {
    input: Box<dyn BufRead + Send>,
    output: Box<dyn Write + Send>,
}

impl Link {
    pub(crate) fn new(input: impl BufRead + Send + 'static, output: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Pipes { input: Box::new(input), output: Box::new(output) })))
    }

    fn pipes(&self) -> MutexGuard<'_, Pipes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn send(&self, message: &FromWorker) -> Result<()> {
        // One write, so that another thread's print cannot land inside the message.
        let line = format!("{MARKER}{}\n", serde_json::to_string(message)?);
        let output = &mut self.pipes().output;
        output.write_all(line.as_bytes())?;
        Ok(output.flush()?)
    }

    pub(crate) fn receive(&self) -> Result<Option<ToWorker>> {
        let mut line = String::new();
        match self.pipes().input.read_line(&mut line)? {
            0 => Ok(None),
            _ => Ok(Some(serde_json::from_str(&line)?)),
        }
    }

    pub(crate) fn wait_for_turn(&self) -> Result<()> {
        self.send(&FromWorker::Waiting)?;
        match self.receive()? {
            Some(ToWorker::Step) => Ok(()),
            _ => Err("the gate left in the middle of a request".into()),
        }
    }
}
