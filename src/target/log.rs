//! The last lines that a process printed, for when it fails.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::sync::{Arc, Mutex, PoisonError};

use crate::secrets;

const LINES: usize = 12;
const LINE_CHARACTERS: usize = 300;
const LONGEST_LINE: u64 = 256 << 20;

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<VecDeque<String>>>);

impl Log {
    /// Reads a pipe on a thread of its own. `sort` gives what is to be logged of each line.
    pub fn follow(
        &self,
        pipe: Option<impl Read + Send + 'static>,
        sort: impl Fn(&str) -> Option<String> + Send + 'static,
    ) {
        let Some(mut pipe) = pipe.map(BufReader::new) else { return };
        let log = self.clone();
        std::thread::spawn(move || {
            let mut bytes = Vec::new();
            while pipe.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes).is_ok_and(|count| count > 0) {
                if let Some(line) = sort(&String::from_utf8_lossy(&bytes)).filter(|line| !line.trim().is_empty()) {
                    let mut lines = log.0.lock().unwrap_or_else(PoisonError::into_inner);
                    lines.push_back(secrets::hide(line.trim_end()).chars().take(LINE_CHARACTERS).collect());
                    if lines.len() > LINES {
                        lines.pop_front();
                    }
                }
                bytes.clear();
            }
        });
    }

    /// `what` happened, followed by the lines.
    pub fn after(&self, what: &str) -> String {
        let lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let lines = lines.iter().fold(String::new(), |text, line| text + "\n  | " + line);
        format!("{what}{}{lines}", if lines.is_empty() { "" } else { "; its last output:" })
    }
}
