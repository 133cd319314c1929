//! Other tools' result files as records, recomputed from their raw timings: equal names mean different things.

mod aiperf;
mod guidellm;
mod llama_bench;
mod vllm;

use latency_gate_core::record::{Record, Tool};
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::input::Source;
use crate::text;

/// A long run of one process is cut into this many blocks in a row, which then stand in for rounds.
const BLOCKS: usize = 10;
const LEAST_REQUESTS_A_BLOCK: usize = 5;

/// Requests that were measured alike. Parts of one file are never pooled.
struct Part {
    name: String,
    records: Vec<Record>,
}

pub fn tool_of(source: &Source) -> Option<Tool> {
    let has_any = |keys: &[&str]| keys.iter().any(|key| source.has_key(key));
    if has_any(&["ttft_ms"]) && has_any(&["scenario"]) {
        None
    } else if has_any(&["guidellm_version", "benchmarks"]) {
        Some(Tool::Guidellm)
    } else if has_any(&["aiperf_version", "input_config"])
        || has_any(&["request_start_ns", "benchmark_phase"]) && has_any(&["metrics"])
    {
        Some(Tool::Aiperf)
    } else if has_any(&["ttfts", "input_lens", "num_prompts", "mean_ttft_ms"]) {
        Some(Tool::Vllm)
    } else {
        has_any(&["samples_ns", "avg_ns"]).then_some(Tool::LlamaBench)
    }
}

/// `scenarios` are the config's. A part goes to the one with its name, and a file's only part to `usual`.
pub fn read(tool: Tool, source: Source, scenarios: &[&str], usual: Result<&str>) -> Result<Vec<Record>> {
    let file = source.path.display().to_string();
    let mut parts = match tool {
        Tool::Vllm => vllm::read(source),
        Tool::Aiperf => aiperf::read(source),
        Tool::Guidellm => guidellm::read(source),
        Tool::LlamaBench => llama_bench::read(source),
    }?;
    parts.retain(|part| !part.records.is_empty());
    parts.iter_mut().for_each(|part| number(&mut part.records));
    let names: Vec<String> = parts.iter().map(|part| format!("`{}`", part.name)).collect();
    if parts.is_empty() {
        return Err(Error::input(format!("{file} holds no requests")).next(format!("run {} again", text::tool(tool))));
    } else if parts.iter().any(|part| scenarios.contains(&part.name.as_str())) {
        parts.retain(|part| scenarios.contains(&part.name.as_str()));
    } else if parts.len() == 1 || tool == Tool::LlamaBench && llama_bench::join(&mut parts) {
        let usual = usual.map_err(|error| error.during(&file))?;
        parts.iter_mut().for_each(|part| usual.clone_into(&mut part.name));
    } else {
        return Err(Error::input(format!("{file} holds several runs, which cannot be pooled: {}", names.join(", ")))
            .next("give the config a scenario with the name of each run that is to be checked"));
    }
    let named =
        |Part { name, records }| records.into_iter().map(move |record| Record { scenario: name.clone(), ..record });
    let records: Vec<Record> = parts.into_iter().flat_map(named).collect();
    match records.iter().find_map(|record| Some((record.request, record.defect().map(text::defect)?))) {
        Some((request, defect)) => Err(Error::input(format!("{file}: request {request}: {defect}"))
            .next(format!("use the file as {} wrote it", text::tool(tool)))),
        None => Ok(records),
    }
}

fn number(records: &mut [Record]) {
    if records.iter().all(|record| record.start_ms.is_some()) {
        records.sort_by(|a, b| a.start_ms.unwrap_or(0.0).total_cmp(&b.start_ms.unwrap_or(0.0)));
    }
    let count = records.len();
    for (index, record) in records.iter_mut().enumerate() {
        record.request = index;
        record.round = if count >= BLOCKS * LEAST_REQUESTS_A_BLOCK { index * BLOCKS / count } else { 0 };
        record.process = Some(0);
        record.block = Some(record.round);
    }
}

/// One JSON value, or several after each other.
fn documents<T: DeserializeOwned>(source: Source, tool: Tool) -> Result<Vec<T>> {
    let file = source.path.display().to_string();
    let text = source.into_text()?;
    serde_json::Deserializer::from_str(&text).into_iter().collect::<serde_json::Result<_>>().map_err(|error| {
        Error::input(format!("{file}:{}: {error}", error.line()))
            .next(format!("use the file as {} wrote it", text::tool(tool)))
    })
}

/// A request that was answered in chunks. A tokenizer can count fewer tokens than there were chunks.
fn streamed(ttft_ms: Option<f64>, gaps_ms: Vec<f64>, tokens: Option<usize>) -> Record {
    let output_tokens = Some(tokens.unwrap_or(0).max(gaps_ms.len() + 1));
    Record { ttft_ms, gaps_ms, output_tokens, counted_chunks: tokens.is_none(), ..Record::success() }
}
