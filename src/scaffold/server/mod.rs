//! A config for a server that the gate starts, made by starting it once and asking.

mod command;
mod probe;

use std::path::Path;

use command::ServerCommand;
use latency_gate_core::plan::{Api, EndpointTarget, PORT};
use latency_gate_harness::protocol::Prompt;
use probe::{Server, USUAL_READY};
use serde_json::json;

use super::config::{Draft, hardware};
use super::scenarios::{self, Scenario};
use super::{NewFile, scalar};
use crate::config::{self, Purpose};
use crate::error::{Error, Result};
use crate::workload::{Application, Files, synthetic};
use crate::{console, text};

const PREFIX_FILE: &str = "system-prompt.txt";
/// Of a prompt that is too long, what is tried in turn. A chat template adds to it, and contexts come in powers of two.
const SHARES_OF_THE_CONTEXT: [f64; 4] = [0.9, 0.42, 0.18, 0.05];

/// `config` is where it will stand. `model` is the name to ask for, where the server's first is not meant.
pub fn draft(line: &str, model: Option<&str>, checks: &[String], config: &Path) -> Result<Draft> {
    let folder = config.parent().unwrap_or(config);
    let command = ServerCommand::parse(line, folder)?;
    console::status("Starting", command.start.join(" "));
    let mut server = Server::start(&command, folder)?;
    let (ready, models) = (server.ready_path()?, server.models());
    // mistral.rs lists that name for whichever model it has loaded.
    let name = model.or(models.first().map(String::as_str)).unwrap_or("default");
    let mut found = server.find_api(name)?;
    found.endpoint.ready = ready.filter(|path| *path != USUAL_READY).map(str::to_owned);

    let mut draft = Draft {
        name: "server",
        target: keys(&command, &found.endpoint),
        scenarios: Vec::new(),
        remarks: Vec::new(),
        files: Vec::new(),
    };
    if model.is_none() && models.len() > 1 && name != "default" {
        let all = text::quoted(models.iter().take(10).map(String::as_str));
        draft.remarks.push(format!("The server has {all}, and the first is asked; `--model` names another."));
    }
    if found.endpoint.api.generates() && !found.fixes_the_length {
        draft
            .remarks
            .push("The server has no way to fix an answer's length, so answers may end before their cap.".into());
    }
    let prefix = Some(Prompt::Tokens(synthetic::ids(hardware().prefix_tokens(), 0)));
    let prefix = NewFile {
        path: folder.join(PREFIX_FILE),
        text: Application { prefix, ..Application::default() }.prefix_text().unwrap_or_default() + "\n",
    };
    let unwritten = |path: &Path| Ok((!path.exists()).then(|| prefix.text.clone()));
    let files = Files { folder, committed: Some(&unwritten) };
    for scenario in wanted(&found.endpoint, checks) {
        console::status("Trying", format!("the scenario `{}`", scenario.name));
        let objection = |scenario: &Scenario| {
            let plan = config::parse(&draft.text_with(std::slice::from_ref(scenario)), config, Purpose::Measure)?;
            plan.requests().values().next().map_or(Ok(None), |requests| server.objection(&found, requests, files))
        };
        let (fitted, remark) = fitted(scenario, objection)?;
        draft.scenarios.extend(fitted);
        draft.remarks.extend(remark);
    }
    if draft.scenarios.is_empty() {
        return Err(Error::measure(format!("the server served no scenario. {}", draft.remarks.join(" ")))
            .next("fix that, or describe it by hand as in docs/endpoints.md"));
    }
    if draft.text().contains(PREFIX_FILE) && !prefix.path.exists() {
        draft
            .remarks
            .push(format!("Put your application's system prompt in {PREFIX_FILE}, or name its own file there."));
        draft.files.push(prefix);
    }
    Ok(draft)
}

fn wanted(endpoint: &EndpointTarget, checks: &[String]) -> Vec<Scenario> {
    match endpoint.api {
        _ if !checks.is_empty() => scenarios::chosen(checks),
        Api::OpenaiEmbeddings | Api::Rerank => scenarios::of_whole_answers("batch_size: 4  # the texts of one request"),
        _ if !endpoint.streams(&Default::default()) => scenarios::of_whole_answers("output_tokens: 32"),
        _ => scenarios::usual(hardware(), &format!("{{ file: {PREFIX_FILE} }}  # each side sends its own")),
    }
}

/// With a shorter context if need be, and what is to be said about that.
fn fitted(
    scenario: Scenario,
    mut objection: impl FnMut(&Scenario) -> Result<Option<String>>,
) -> Result<(Option<Scenario>, Option<String>)> {
    let Some(why) = objection(&scenario)? else { return Ok((Some(scenario), None)) };
    let name = &scenario.name;
    for tokens in SHARES_OF_THE_CONTEXT.iter().filter_map(|share| Some((scenario.context? as f64 * share) as usize)) {
        let shorter = scenario.with_context(tokens);
        if objection(&shorter)?.is_none() {
            return Ok((
                Some(shorter),
                Some(format!("`{name}` has prompts of only {tokens} tokens, since with more: {why}.")),
            ));
        }
    }
    Ok((None, Some(format!("`{name}` is left out, since the server cannot serve it: {why}."))))
}

/// The target's, as lines of the config.
fn keys(command: &ServerCommand, endpoint: &EndpointTarget) -> String {
    let list = |words: &mut dyn Iterator<Item = String>| Vec::from_iter(words.map(|word| scalar(&word))).join(", ");
    let mut lines = vec![
        "endpoint:".to_owned(),
        format!("  start: [{}]", list(&mut command.start.iter().cloned())),
        format!("  url: \"http://127.0.0.1:{PORT}/v1\""),
        format!("  api: {}", json!(endpoint.api).as_str().unwrap_or_default()),
        format!("  model: {}", scalar(&endpoint.model)),
    ];
    lines.extend(endpoint.ready.as_ref().map(|path| format!("  ready: {path}")));
    if endpoint.max_tokens_field != endpoint.api.usual_max_tokens_field() {
        lines.push(format!("  max_tokens_field: {}", endpoint.max_tokens_field));
    }
    let body = Vec::from_iter(endpoint.body.iter().map(|(name, value)| format!("{name}: {value}")));
    let env = Vec::from_iter(command.env.iter().map(|(name, value)| format!("{name}: {}", json!(value))));
    lines.extend((!body.is_empty()).then(|| format!("  body: {{ {} }}", body.join(", "))));
    lines.extend((!env.is_empty()).then(|| format!("env: {{ {} }}", env.join(", "))));
    lines.push(match &command.build[..] {
        [] => "# build: [make]  # run in each side's checkout".into(),
        words => format!("build: [{}]", list(&mut words.iter().cloned())),
    });
    lines.push(match &command.weights[..] {
        [] => "# weights: [model]  # a model that git does not hold".into(),
        paths => format!("weights: [{}]", list(&mut paths.iter().map(|path| path.display().to_string()))),
    });
    lines.join("\n    ")
}
