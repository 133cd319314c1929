//! The worker's end of the pipes to the gate.

use std::io::{BufRead, Write};
use std::sync::{Arc, Mutex, PoisonError};

use crate::decoder::Result;
use crate::protocol::{FromWorker, MARKER, ToWorker};

/// Any thread may hold one, since any thread may wait for a token's turn.
#[derive(Clone)]
pub struct Link {
    input: Arc<Mutex<dyn BufRead + Send>>,
    output: Arc<Mutex<dyn Write + Send>>,
}

impl Link {
    pub(crate) fn new(input: impl BufRead + Send + 'static, output: impl Write + Send + 'static) -> Self {
        Self { input: Arc::new(Mutex::new(input)), output: Arc::new(Mutex::new(output)) }
    }

    pub(crate) fn send(&self, message: &FromWorker) -> Result<()> {
        // One write, so that another thread's print cannot land inside the message.
        let line = format!("{MARKER}{}\n", serde_json::to_string(message)?);
        let mut output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
        output.write_all(line.as_bytes())?;
        Ok(output.flush()?)
    }

    pub(crate) fn receive(&self) -> Result<Option<ToWorker>> {
        let mut line = String::new();
        match self.input.lock().unwrap_or_else(PoisonError::into_inner).read_line(&mut line)? {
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
