//! An annotation on a Buildkite build.

use std::io::{Seek, Write};
use std::process::Command;

use latency_gate_core::judge::Verdict;

use super::comment::Comment;

/// One of the same key is replaced. The error says why there is none.
pub fn annotate(comment: &Comment) -> Result<(), String> {
    let style = match comment.report.outcome().verdict {
        Verdict::Pass => "success",
        Verdict::Inconclusive => "warning",
        Verdict::Regression | Verdict::Error => "error",
    };
    let run = || {
        let mut body = tempfile::tempfile()?;
        body.write_all(comment.markdown().as_bytes()).and_then(|()| body.rewind())?;
        let context = format!("latency-gate-{}", comment.key);
        // It needs the agent's token, which the user's commands are started without.
        Command::new("buildkite-agent").args(["annotate", "--context", &context, "--style", style]).stdin(body).status()
    };
    match run() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("`buildkite-agent annotate` ended with {status}")),
        Err(error) => Err(format!("`buildkite-agent` could not be started: {error}")),
    }
}
