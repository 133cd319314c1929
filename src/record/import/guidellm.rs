//! GuideLLM's `benchmarks.json`.

use latency_gate_core::metric::Metric;
use latency_gate_core::record::Record;
use latency_gate_core::record::answer::{Answer, Counts, TextSize};
use serde::Deserialize;
use serde_json::Value;

use super::{Part, Settings, Tool, count, documents};
use crate::error::{Error, Result};
use crate::input::Source;

#[derive(Deserialize)]
struct Results {
    benchmarks: Vec<Value>,
    #[serde(default)]
    config: Value,
}

const OF_A_STRATEGY: [&str; 4] = ["type_", "rate", "streams", "max_concurrency"];

pub fn read(source: Source) -> Result<Vec<Part>> {
    let path = source.path.clone();
    let results: Vec<Results> = documents(&path, &source.into_text()?, Tool::Guidellm)?;
    let part = |(index, (json, config)): (usize, (&Value, &Value))| {
        let benchmark = Benchmark(json);
        benchmark.require_every_request(&path.display().to_string())?;
        let stated = |name: &str| json["metrics"][name]["successful"]["mean"].as_f64();
        // Before version 0.4 the strategy stood under `args`.
        let settings = [&json["args"], &json["config"]].map(|own| Settings::within(&own["strategy"], &OF_A_STRATEGY));
        let settings = settings
            .into_iter()
            .fold(Settings::within(&config["spec"]["data"], &["prompt_tokens", "output_tokens"]), Settings::and);
        let settings =
            settings.and(Settings::of(&json["config"]["backend"], |name| ["model", "request_format"].contains(&name)));
        Ok(Part { settings, ..Part::numbered(index, benchmark.records()) }
            .stating(Metric::Ttft, stated("time_to_first_token_ms"))
            .stating(Metric::Tpot, stated("inter_token_latency_ms")))
    };
    let benchmarks = results.iter().flat_map(|file| file.benchmarks.iter().map(|json| (json, &file.config)));
    benchmarks.enumerate().map(part).collect()
}

struct Benchmark<'a>(&'a Value);

impl Benchmark<'_> {
    /// GuideLLM lists its warm-up and cool-down too, and measures the requests that overlap the time between them.
    fn measured(&self, kind: &str) -> impl Iterator<Item = Request<'_>> {
        let bound_ms = |name: &str| self.0["scheduler_metrics"][name].as_f64().map(|seconds| seconds * 1e3);
        let (from_ms, to_ms) = (bound_ms("measure_start_time"), bound_ms("measure_end_time"));
        // Before a schedule's own time, `targeted_start` is only the start of the run.
        let strategy = self.0["config"]["strategy"]["type_"].as_str().unwrap_or_default();
        let is_scheduled = ["constant", "poisson", "trace"].contains(&strategy);
        let listed = self.0["requests"][kind].as_array().into_iter().flatten();
        listed.map(move |json| Request { json, is_scheduled }).filter(move |request| {
            let in_warm_up = request.end_ms().zip(from_ms).is_some_and(|(end, from)| end < from);
            let in_cool_down = request.sent_ms().zip(to_ms).is_some_and(|(sent, to)| sent > to);
            !in_warm_up && !in_cool_down
        })
    }

    fn require_every_request(&self, file: &str) -> Result<()> {
        for kind in ["successful", "errored"] {
            // Before version 0.4 they stood beside `metrics`.
            let totals = [&self.0["metrics"], self.0].map(|holder| count(&holder["request_totals"][kind]));
            let (counted, listed) = (totals[0].or(totals[1]).unwrap_or(0), self.measured(kind).count());
            if listed < counted {
                return Err(Error::input(format!("{file} lists {listed} of its {counted} {kind} requests"))
                    .next("run GuideLLM again without sampling the requests that it saves"));
            }
        }
        Ok(())
    }

    fn records(&self) -> Vec<Record> {
        let mut records: Vec<Record> = self.measured("successful").map(|request| request.answered()).collect();
        // The end of the run cuts requests off through no fault of the server's, unless they had outlasted all others.
        let slowest_ms = records.iter().filter_map(|record| record.total_ms).fold(0.0, f64::max);
        let run_end_ms = self.0["end_time"].as_f64().map(|seconds| seconds * 1e3);
        let hung = |request: &Request| {
            request.end_ms().or(run_end_ms).zip(request.start_ms()).is_some_and(|(end, start)| end - start > slowest_ms)
        };
        let failed = self.measured("errored").chain(self.measured("incomplete").filter(hung));
        records.extend(failed.map(|request| request.failed()));
        records
    }
}

struct Request<'a> {
    json: &'a Value,
    is_scheduled: bool,
}

impl Request<'_> {
    /// A Unix time in ms, under today's name or that of the files before version 0.4.
    fn moment(&self, name: &str, legacy_name: &str) -> Option<f64> {
        self.json["info"]["timings"][name].as_f64().or(self.json[legacy_name].as_f64()).map(|seconds| seconds * 1e3)
    }

    fn sent_ms(&self) -> Option<f64> {
        self.moment("request_start", "start_time")
    }

    fn end_ms(&self) -> Option<f64> {
        self.moment("request_end", "end_time")
    }

    fn start_ms(&self) -> Option<f64> {
        let sent_ms = self.sent_ms()?;
        match self.json["info"]["timings"]["targeted_start"].as_f64() {
            Some(planned_seconds) if self.is_scheduled => Some(sent_ms.min(planned_seconds * 1e3)),
            _ => Some(sent_ms),
        }
    }

    fn failed(&self) -> Record {
        Record {
            start_ms: self.start_ms(),
            input_tokens: count(&self.json["prompt_tokens"]),
            ..Record::failure("error", self.json["info"]["error"].as_str().unwrap_or("it was not answered"))
        }
    }

    fn answered(&self) -> Record {
        let start_ms = self.start_ms();
        let since_start = |moment_ms: Option<f64>| Some(moment_ms? - start_ms?);
        let output_tokens = count(&self.json["output_tokens"]);
        Record {
            start_ms,
            output_tokens,
            length_unknown: output_tokens.is_none(),
            miscount: self.answer(output_tokens).and_then(|answer| answer.record().miscount),
            input_tokens: count(&self.json["prompt_tokens"]),
            cached_tokens: count(&self.json["cached_tokens"]),
            ttft_ms: since_start(self.moment("first_token_iteration", "first_token_time")),
            total_ms: since_start(self.moment("last_token_iteration", "last_token_time").or(self.end_ms())),
            ..Record::success()
        }
    }

    /// `None` where the file has no count of the chunks to hold the tokens against.
    fn answer(&self, output: Option<usize>) -> Option<Answer> {
        let text = ["reasoning_output", "output"].map(|name| self.json[name].as_str().unwrap_or_default()).concat();
        let is_all_text = !text.is_empty() && self.json["tool_calls"].is_null();
        Some(Answer {
            counts: Counts { output, ..Counts::default() },
            chunks: count(&self.json["info"]["timings"]["token_iterations"])?,
            text: is_all_text.then(|| TextSize::of(&text)),
            ..Answer::default()
        })
    }
}
