//! `vllm bench serve --save-result --save-detailed`.

use latency_gate_core::record::Record;
use serde::Deserialize;

use super::{Part, Tool, documents, streamed};
use crate::error::{Error, Result};
use crate::input::Source;

/// Parallel arrays, in seconds.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Run {
    input_lens: Vec<usize>,
    output_lens: Vec<usize>,
    ttfts: Vec<f64>,
    itls: Vec<Vec<f64>>,
    errors: Vec<Option<String>>,
    start_times: Vec<f64>,
}

pub fn read(source: Source) -> Result<Vec<Part>> {
    let file = source.path.display().to_string();
    let part = |(index, run): (usize, Run)| {
        let count = run.ttfts.len();
        if count == 0 || run.itls.len() != count || run.output_lens.len() != count {
            return Err(Error::input(format!("{file} lacks each request's timings, so no interval can be computed"))
                .next("run `vllm bench serve` with both `--save-result` and `--save-detailed`"));
        }
        Ok(Part { name: format!("run-{}", index + 1), records: (0..count).map(|index| run.record(index)).collect() })
    };
    documents(source, Tool::Vllm)?.into_iter().enumerate().map(part).collect()
}

impl Run {
    fn record(&self, index: usize) -> Record {
        let (ttft, tokens) = (self.ttfts[index], self.output_lens[index]);
        let outcome = match self.errors.get(index).cloned().flatten().filter(|error| !error.is_empty()) {
            Some(error) => Record::failure("error", error),
            // There is no flag for success, and a failure's error can be empty.
            None if ttft == 0.0 || tokens == 0 => Record::failure("error", "no token came"),
            None => streamed(Some(ttft * 1e3), self.itls[index].iter().map(|gap| gap * 1e3).collect(), Some(tokens)),
        };
        // Role and finish chunks have gaps too, and the count from usage is the one to divide by.
        let extra = outcome.gaps_ms.len().saturating_sub(tokens.saturating_sub(1));
        let mut gaps_ms = outcome.gaps_ms.clone();
        let trailing: f64 = gaps_ms.drain(gaps_ms.len() - extra..).sum();
        gaps_ms.last_mut().into_iter().for_each(|last| *last += trailing);
        Record {
            input_tokens: self.input_lens.get(index).copied(),
            output_tokens: outcome.output_tokens.map(|_| tokens),
            start_ms: self.start_times.get(index).map(|start| start * 1e3),
            gaps_ms,
            ..outcome
        }
    }
}
