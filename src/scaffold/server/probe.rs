//! Asking a started server what it speaks and what it can do.

use std::path::Path;
use std::time::{Duration, Instant};

use latency_gate_core::plan::{Api, Connections, EndpointTarget, PORT, Prompts, Requests, Target, TargetKind};
use latency_gate_core::record::Record;
use latency_gate_harness::protocol::Prompt;
use serde_json::{Map, Value, json};

use super::command::ServerCommand;
use crate::error::{Error, Result};
use crate::target::{self, Running, Site, Start, Target as _, endpoint};
use crate::workload::{Files, Request, Workload};

/// A server may download its model at its first start.
const TIME_TO_START: Duration = Duration::from_secs(30 * 60);
const TIME_TO_BUILD: Duration = Duration::from_secs(2 * 3600);
const TIME_TO_ANSWER_MS: f64 = 600e3;
pub const USUAL_READY: &str = "/health";
/// Where a server has both, the earlier waits for the model and the later only for the process.
const READY_PATHS: [&str; 6] = ["/ready", "/readyz", "/health/ready", USUAL_READY, "/healthz", "/v1/models"];
const APIS: [Api; 6] =
    [Api::OpenaiChat, Api::OpenaiCompletions, Api::OpenaiResponses, Api::Anthropic, Api::Rerank, Api::OpenaiEmbeddings];
/// More than any model says to [`BRIEF`].
const CAP: usize = 48;
const BRIEF: &str = "Answer with one word. What color is the sky?";

/// It runs for as long as this lives.
pub struct Server<'a> {
    running: Box<dyn Running>,
    address: String,
    site: Site<'a>,
}

/// How a server is to be asked.
pub struct Found {
    pub endpoint: EndpointTarget,
    /// Whether its answers are as long as was asked.
    pub fixes_the_length: bool,
}

impl<'a> Server<'a> {
    pub fn start(command: &ServerCommand, folder: &'a Path) -> Result<Self> {
        let port = endpoint::free_port().map_err(Error::measure)?.to_string();
        let (address, with_port) = (format!("http://127.0.0.1:{port}"), |text: &String| text.replace(PORT, &port));
        let start = command.start.iter().map(with_port).collect();
        let target = Target {
            env: command.env.iter().map(|(name, value)| (name.clone(), with_port(value))).collect(),
            build: command.build.clone(),
            ..target_of(EndpointTarget { start, ..plain(&address, Api::OpenaiChat, "") })
        };
        let site =
            Site { folder, repository: None, checkout: None, working_program: None, build_timeout: TIME_TO_BUILD };
        Ok(Self { running: start_of(target, site)?, address, site })
    }

    /// Waits until it succeeds. `None` for a server that has none, and is ready when it answers.
    pub fn ready_path(&mut self) -> Result<Option<&'static str>> {
        let status = |path: &str| endpoint::get(&format!("{}{path}", self.address)).map(|(status, _)| status);
        let exists = |path: &&str| status(path).is_some_and(|status| !(400..=501).contains(&status));
        // One that serves a page under every path says nothing by them.
        let Some(path) = READY_PATHS.into_iter().find(exists).filter(|_| status("/no-such-page") != Some(200)) else {
            return Ok(None);
        };
        let started = Instant::now();
        while !status(path).is_some_and(|status| (200..300).contains(&status)) {
            self.running.require_alive()?;
            if started.elapsed() > TIME_TO_START {
                return Err(
                    Error::measure(format!("the server's {path} never succeeded")).next("run its command by hand")
                );
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(Some(path))
    }

    pub fn models(&self) -> Vec<String> {
        let (_, list) = endpoint::get(&format!("{}/v1/models", self.address)).unwrap_or_default();
        let models = list["data"].as_array().into_iter().flatten();
        models.filter_map(|model| Some(model["id"].as_str()?.to_owned())).collect()
    }

    /// The first API that answers.
    pub fn find_api(&mut self, model: &str) -> Result<Found> {
        let (mut faults, request) = (Vec::new(), Request::new(Prompt::Text(BRIEF.into()), CAP));
        for api in APIS {
            for endpoint in ways_to_ask(plain(&self.address, api, model)) {
                match self.ask(&endpoint, &request, 2)? {
                    Ok(record) if record.tokens() > 2 * CAP => faults.push("it ignores the cap on tokens".into()),
                    Ok(_) => return self.fix_the_length(endpoint),
                    Err(fault) => faults.push(fault),
                }
            }
        }
        let fault = faults.iter().find(|fault| !fault.contains("HTTP 404")).or(faults.first()).cloned();
        Err(Error::measure(format!("the server answers in no API that the gate knows: {}", fault.unwrap_or_default()))
            .next("name its model with `--model`, or describe it by hand as in docs/endpoints.md"))
    }

    /// llama-server, vLLM and SGLang take `ignore_eos`. Ollama and mistral.rs have no such field, and skip it without a word.
    fn fix_the_length(&mut self, plain: EndpointTarget) -> Result<Found> {
        let endpoint = with(&plain, json!({ "ignore_eos": true }));
        let request = Request::new(Prompt::Text(BRIEF.into()), CAP);
        let fills_the_cap =
            plain.api.generates() && self.ask(&endpoint, &request, 1)?.is_ok_and(|record| record.tokens() >= CAP);
        // A model that is never brief proves nothing, and loses nothing by the field.
        Ok(Found { fixes_the_length: fills_the_cap, endpoint: if fills_the_cap { endpoint } else { plain } })
    }

    /// Why it cannot serve one pass of a scenario, if so.
    pub fn objection(&mut self, found: &Found, requests: &Requests, files: Files) -> Result<Option<String>> {
        let workload = Workload::new(requests, files, 0)?;
        for request in (0..workload.shapes).map(|shape| workload.request(shape)) {
            let record = match self.ask(&found.endpoint, &request, requests.batch_size)? {
                Ok(record) => record,
                Err(fault) => return Ok(Some(fault)),
            };
            // Ollama cuts a prompt to its context without a word, and llama-server an answer.
            let is_long = matches!(requests.prompts, Prompts::Tokens(_)) && request.size() > 4 * CAP;
            if let Some(read) = record.input_tokens.filter(|read| is_long && 10 * read < 9 * request.size()) {
                return Ok(Some(format!("it read {read} of {} tokens", request.size())));
            }
            if found.fixes_the_length && 10 * record.tokens() < 9 * request.output_tokens {
                return Ok(Some(format!("it gave {} of {} tokens", record.tokens(), request.output_tokens)));
            }
        }
        Ok(None)
    }

    /// The inner error is the server's refusal.
    fn ask(
        &mut self,
        endpoint: &EndpointTarget,
        request: &Request,
        batch_size: usize,
    ) -> Result<std::result::Result<Record, String>> {
        let answer = start_of(target_of(endpoint.clone()), self.site)?.ask(request, batch_size);
        self.running.require_alive()?;
        Ok(match answer {
            Ok(record) if record.succeeded() => Ok(record),
            Ok(record) => Err(record.fault().to_owned()),
            Err(error) => Err(error.cause.split_once(": ").map_or(&*error.cause, |(_, fault)| fault).to_owned()),
        })
    }
}

/// The usual one first.
fn ways_to_ask(plain: EndpointTarget) -> Vec<EndpointTarget> {
    if !plain.api.generates() {
        return vec![plain];
    }
    let other_cap = EndpointTarget { max_tokens_field: "max_completion_tokens".into(), ..plain.clone() };
    let others = [json!({ "stream_options": null }), json!({ "stream": false })].map(|fields| with(&plain, fields));
    [plain, other_cap].into_iter().chain(others).collect()
}

fn with(endpoint: &EndpointTarget, fields: Value) -> EndpointTarget {
    let mut endpoint = endpoint.clone();
    endpoint.body.extend(fields.as_object().cloned().unwrap_or_default());
    endpoint
}

fn plain(address: &str, api: Api, model: &str) -> EndpointTarget {
    EndpointTarget {
        url: format!("{address}/v1"),
        api,
        model: model.into(),
        start: Vec::new(),
        ready: None,
        key_env: None,
        headers: Default::default(),
        body: Map::new(),
        max_tokens_field: api.usual_max_tokens_field().into(),
        warm_cache: true,
        connections: Connections::New,
        timeout_ms: TIME_TO_ANSWER_MS,
        max_requests: None,
    }
}

fn target_of(endpoint: EndpointTarget) -> Target {
    let kind = TargetKind::Endpoint(endpoint);
    Target {
        has_application: false,
        kind,
        env: Default::default(),
        build: Vec::new(),
        weights: Vec::new(),
        lend: Vec::new(),
    }
}

fn start_of(target: Target, site: Site) -> Result<Box<dyn Running>> {
    let start = Start { label: "the server", batching: None, cores: None, timeout: TIME_TO_START };
    target::prepare(&target.into(), site)?.launch.start(&start)?.finish()
}
