//! Other tools' result files as records, recomputed from their raw timings: equal names mean different things.

mod aiperf;
mod bench_serve;
mod guidellm;
mod llama_bench;
mod llmperf;
mod settings;

use std::collections::BTreeMap;
use std::path::Path;

use latency_gate_core::metric::Metric;
use latency_gate_core::note::Note;
use latency_gate_core::record::counts::as_count;
use latency_gate_core::record::{self, Record, Tool};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use settings::Settings;

use crate::error::{Error, Result};
use crate::input::{Source, json};
use crate::text;

/// A long run of one process is cut into this many blocks in a row, which then stand in for rounds.
const BLOCKS: usize = 10;
const LEAST_REQUESTS_A_BLOCK: usize = 5;

/// A file's own mean and the gate's may differ by this share without a word.
const ROUNDING: f64 = 0.01;

/// One run of a tool.
#[derive(Default)]
pub struct Imported {
    pub records: Vec<Record>,
    /// By scenario.
    pub settings: BTreeMap<String, Settings>,
    /// Tests that differ from a scenario's own in a setting, each with the scenario whose checks it should get.
    pub variants: BTreeMap<String, String>,
    pub notes: Vec<Note>,
}

/// Requests that were measured alike. Parts of one file are never pooled.
struct Part {
    name: String,
    records: Vec<Record>,
    /// The means that the file gives for itself.
    stated_ms: Vec<(Metric, f64)>,
    settings: Settings,
    /// The name of the file's first test of the same shape, and one for this test that says how it differs.
    variant_of: Option<(String, String)>,
    /// How many earlier parts of the file are of the very same test.
    repeat: usize,
}

impl Part {
    fn named(name: String, records: Vec<Record>) -> Self {
        Self { name, records, stated_ms: Vec::new(), settings: Settings::default(), variant_of: None, repeat: 0 }
    }

    fn numbered(index: usize, records: Vec<Record>) -> Self {
        Self::named(format!("run-{}", index + 1), records)
    }

    fn stating(mut self, metric: Metric, mean_ms: Option<f64>) -> Self {
        self.stated_ms.extend(mean_ms.filter(|&mean| mean > 0.0).map(|mean| (metric, mean)));
        self
    }

    fn differences(&self, tool: Tool, file: &str) -> Vec<Note> {
        let difference = |&(metric, stated_ms): &(Metric, f64)| {
            let found_ms = mean(record::pool(&self.records, metric))?;
            let differs = (found_ms / stated_ms - 1.0).abs() > ROUNDING;
            differs.then(|| Note::OwnFigureDiffers { tool, file: file.into(), metric, stated_ms, found_ms })
        };
        self.stated_ms.iter().filter_map(difference).collect()
    }
}

/// One common key is not enough, or a stranger's file would get advice about a tool that never ran.
pub fn tool_of(source: &Source) -> Option<Tool> {
    let has_all = |keys: &[&str]| keys.iter().all(|key| source.has_key(key));
    let has_any = |keys: &[&str]| keys.iter().any(|key| source.has_key(key));
    if has_all(&["ttft_ms", "scenario"]) {
        return None;
    }
    if has_any(&["guidellm_version"])
        || has_any(&["benchmarks"]) && has_any(&["request_totals", "run_stats", "scheduler_state", "requests"])
    {
        return Some(Tool::Guidellm);
    }
    if has_any(&["aiperf_version"])
        || has_all(&["metadata", "metrics"]) && has_any(&["request_start_ns", "benchmark_phase"])
    {
        return Some(Tool::Aiperf);
    }
    let llmperf_request = ["ttft_s", "end_to_end_latency_s", "number_output_tokens"];
    if has_all(&llmperf_request) || has_all(&["results_ttft_s_mean", "results_end_to_end_latency_s_mean"]) {
        return Some(Tool::Llmperf);
    }
    let serving_summary = ["total_output_tokens", "mean_ttft_ms", "median_ttft_ms", "median_tpot_ms", "input_lens"];
    if has_all(&["ttfts", "output_lens"]) || has_any(&["num_prompts", "completed"]) && has_any(&serving_summary) {
        let is_sglang = has_any(&["total_output_tokens_retokenized"])
            || has_all(&["backend", "dataset_name"]) && !has_any(&["num_prompts"]);
        return Some(if is_sglang { Tool::Sglang } else { Tool::Vllm });
    }
    (has_any(&["samples_ns", "avg_ns"]) && has_all(&["n_prompt", "n_gen"])).then_some(Tool::LlamaBench)
}

/// A file's totals, which have its settings and none of its requests.
pub fn is_a_summary(tool: Tool, source: &Source) -> bool {
    match tool {
        Tool::Aiperf => !source.has_key("metrics") || !source.has_key("metadata"),
        Tool::Llmperf => !source.has_key("ttft_s"),
        Tool::Vllm | Tool::Sglang | Tool::Guidellm | Tool::LlamaBench => false,
    }
}

/// `scenarios` are the config's. A part goes to the one with its name, and a file's only part to `usual`.
///
/// Parts with equal settings, as appended by repeating a command, are each a run of their own.
pub fn read(tool: Tool, source: Source, scenarios: &[&str], usual: Result<&str>) -> Result<Vec<Imported>> {
    let file = source.path.display().to_string();
    let mut parts = match tool {
        Tool::Vllm | Tool::Sglang => bench_serve::read(tool, source),
        Tool::Aiperf => aiperf::read(source),
        Tool::Guidellm => guidellm::read(source),
        Tool::LlamaBench => llama_bench::read(source),
        Tool::Llmperf => llmperf::read(source),
    }?;
    let empty = parts.extract_if(.., |part| part.records.is_empty());
    let empty = Vec::from_iter(empty.map(|part| format!("{} of {file}", part.name)));
    if parts.is_empty() {
        return Err(Error::input(format!("{file} holds no requests")).next(format!("run {} again", text::tool(tool))));
    }
    parts.iter_mut().for_each(|part| number(&mut part.records));
    let mut runs = Vec::new();
    while let Some(repeat) = parts.first().map(|part| part.repeat) {
        let own = parts.extract_if(.., |part| part.repeat == repeat).collect();
        runs.extend(by_scenario(own, scenarios, &usual, tool, &file)?);
    }
    runs[0].notes.extend((!empty.is_empty()).then_some(Note::FilesNotRead { files: empty }));
    Ok(runs)
}

fn by_scenario(
    mut parts: Vec<Part>,
    scenarios: &[&str],
    usual: &Result<&str>,
    tool: Tool,
    file: &str,
) -> Result<Vec<Imported>> {
    let names: Vec<String> = parts.iter().map(|part| format!("`{}`", part.name)).collect();
    let are_repeats =
        matches!(tool, Tool::Vllm | Tool::Sglang) && parts.iter().all(|part| part.settings == parts[0].settings);
    if parts.iter().any(|part| scenarios.contains(&part.name.as_str())) {
        Ok(vec![by_name(parts, scenarios, tool, file)?])
    } else if parts.len() == 1 || are_repeats || tool == Tool::LlamaBench && llama_bench::join(&mut parts) {
        let usual = usual.clone().map_err(|error| error.during(file))?;
        parts.into_iter().map(|part| imported(vec![Part { name: usual.into(), ..part }], tool, file)).collect()
    } else {
        Err(Error::input(format!("{file} holds several runs, which cannot be pooled: {}", names.join(", ")))
            .next("give the config a scenario with the name of each run that is to be checked"))
    }
}

fn by_name(parts: Vec<Part>, scenarios: &[&str], tool: Tool, file: &str) -> Result<Imported> {
    let (mut kept, mut variants, mut names) = (Vec::new(), BTreeMap::new(), Vec::new());
    for part in parts {
        match part.variant_of.clone() {
            _ if scenarios.contains(&part.name.as_str()) => kept.push(part),
            Some((scenario, name)) if scenarios.contains(&scenario.as_str()) => {
                variants.insert(name.clone(), scenario);
                kept.push(Part { name, ..part });
            }
            _ => names.push(part.name),
        }
    }
    let mut run = Imported { variants, ..imported(kept, tool, file)? };
    run.notes.extend((!names.is_empty()).then_some(Note::RunsNotChecked { names }));
    Ok(run)
}

fn imported(parts: Vec<Part>, tool: Tool, file: &str) -> Result<Imported> {
    let notes = parts.iter().flat_map(|part| part.differences(tool, file)).collect();
    let settings = parts.iter().map(|part| (part.name.clone(), part.settings.clone())).collect();
    let named =
        |Part { name, records, .. }| records.into_iter().map(move |record| Record { scenario: name.clone(), ..record });
    let records: Vec<Record> = parts.into_iter().flat_map(named).collect();
    match records.iter().find_map(|record| Some((record.request, record.defect().map(text::defect)?))) {
        Some((request, defect)) => Err(Error::input(format!("{file}: request {request}: {defect}"))
            .next(format!("use the file as {} wrote it", text::tool(tool)))),
        None => Ok(Imported { records, settings, notes, variants: BTreeMap::new() }),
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
fn documents<T: DeserializeOwned>(path: &Path, text: &str, tool: Tool) -> Result<Vec<T>> {
    let text = json::with_python_words_quoted(text);
    serde_json::Deserializer::from_str(&text).into_iter().collect::<serde_json::Result<_>>().map_err(|error| {
        Error::input(format!("{}:{}: {error}", path.display(), error.line()))
            .next(format!("use the file as {} wrote it", text::tool(tool)))
    })
}

/// Of a list, or else the value itself.
fn items(document: Value) -> Vec<Value> {
    if let Value::Array(items) = document { items } else { vec![document] }
}

fn count(number: &Value) -> Option<usize> {
    number.as_f64().and_then(as_count)
}

fn mean(values: Vec<f64>) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}
