//! `vllm bench serve --save-result --save-detailed`, and SGLang's `bench_serving --output-details`, which is its fork.

use latency_gate_core::metric::Metric;
use latency_gate_core::record::Record;
use latency_gate_core::record::answer::{Answer, Counts, TextSize};
use latency_gate_core::record::counts::as_count;
use serde::Deserialize;
use serde_json::Value;

use super::{Part, Settings, Tool, documents};
use crate::error::{Error, Result};
use crate::input::Source;

/// The others are results, or `--metadata` such as a version, which is meant to differ.
const SETTINGS: &str = "backend endpoint_type model_id tokenizer_id num_prompts request_rate burstiness max_concurrency \
    ramp_up_strategy ramp_up_start_rps ramp_up_end_rps dataset_name sharegpt_output_len random_input_len \
    random_output_len random_range_ratio";

/// Parallel arrays, in seconds.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Run {
    input_lens: Vec<f64>,
    output_lens: Vec<f64>,
    ttfts: Vec<f64>,
    itls: Vec<Vec<f64>>,
    generated_texts: Vec<Option<String>>,
    errors: Vec<Option<String>>,
    start_times: Vec<f64>,
    mean_ttft_ms: Value,
    mean_tpot_ms: Value,
    #[serde(flatten)]
    others: Value,
}

pub fn read(tool: Tool, source: Source) -> Result<Vec<Part>> {
    let file = source.path.display().to_string();
    let part = |(index, run): (usize, Run)| {
        let count = run.ttfts.len();
        if count == 0 || run.itls.len() != count || run.output_lens.len() != count {
            let how = match tool {
                Tool::Sglang => "run `sglang.bench_serving` with `--output-details`, into a new file",
                _ => "run `vllm bench serve` with both `--save-result` and `--save-detailed`",
            };
            let cause = format!("{file} lacks each request's timings, so no interval can be computed");
            return Err(Error::input(cause).next(how));
        }
        let records = (0..count).map(|index| run.record(index)).collect::<Result<_>>();
        let part = Part::numbered(index, records.map_err(|error| error.during(&file))?);
        let settings = Settings::of(&run.others, |name| SETTINGS.split_whitespace().any(|known| known == name));
        let part = Part { settings, ..part };
        Ok(part.stating(Metric::Ttft, run.mean_ttft_ms.as_f64()).stating(Metric::Tpot, run.mean_tpot_ms.as_f64()))
    };
    documents(&source.path.clone(), &source.into_text()?, tool)?.into_iter().enumerate().map(part).collect()
}

impl Run {
    fn record(&self, index: usize) -> Result<Record> {
        let count = |number: &f64| {
            as_count(*number).ok_or_else(|| Error::input(format!("request {index}: {number} is not a count of tokens")))
        };
        let tokens = count(&self.output_lens[index])?;
        let outcome = match self.errors.get(index).cloned().flatten().filter(|error| !error.is_empty()) {
            Some(error) => Record::failure("error", error),
            // There is no flag for success, and a failure's error can be empty.
            None if self.ttfts[index] == 0.0 || tokens == 0 => Record::failure("error", "no token came"),
            None => self.answered(index, tokens),
        };
        Ok(Record {
            input_tokens: self.input_lens.get(index).map(count).transpose()?,
            start_ms: self.start_times.get(index).map(|start| start * 1e3),
            ..outcome
        })
    }

    fn answered(&self, index: usize, tokens: usize) -> Record {
        let mut gaps_ms: Vec<f64> = self.itls[index].iter().map(|gap| gap * 1e3).collect();
        // Role and finish chunks have gaps too, and the count from usage is the one to divide by.
        let trailing: f64 = gaps_ms.drain(gaps_ms.len().min(tokens - 1)..).sum();
        if let Some(last) = gaps_ms.last_mut() {
            *last += trailing;
        }
        let text = self.generated_texts.get(index).and_then(Option::as_deref).filter(|text| !text.is_empty());
        let answer = Answer {
            counts: Counts { output: Some(tokens), ..Counts::default() },
            chunks: gaps_ms.len() + 1,
            text: text.map(TextSize::of),
            ..Answer::default()
        };
        Record { ttft_ms: Some(self.ttfts[index] * 1e3), gaps_ms, ..answer.record() }
    }
}
