//! An `endpoint` target.

use latency_gate_core::plan::{Api, EndpointTarget, Header, PORT};
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use serde_json::Value;

use super::yaml::{Node, Parsed};
use crate::units;

const REMOTE_REQUESTS: usize = 2_000;

pub(super) fn endpoint(node: &Node) -> Parsed<EndpointTarget> {
    let fields = node.fields(&[
        "url",
        "api",
        "model",
        "start",
        "ready",
        "key_env",
        "headers",
        "body",
        "max_tokens_field",
        "cache",
        "timeout",
        "max_requests",
    ])?;
    let apis = [
        ("openai-chat", Api::OpenaiChat),
        ("openai-completions", Api::OpenaiCompletions),
        ("anthropic", Api::Anthropic),
        ("kserve", Api::Kserve),
    ];
    let start = fields.optional("start", |node| node.list(Node::string))?.unwrap_or_default();
    if let Some(ready) = fields.get("ready").filter(|_| start.is_empty()) {
        return Err(ready.problem("`ready` is for a server that the gate starts", "add `start`, or remove this"));
    }
    let target = EndpointTarget {
        url: url(fields.required("url", "\"https://llm.example.com/v1\"")?, !start.is_empty())?,
        api: fields.required("api", "openai-chat")?.choice(&apis)?,
        model: fields.required("model", "NAME")?.string()?,
        ready: fields.optional("ready", Node::string)?,
        key_env: fields.optional("key_env", variable)?,
        headers: fields.named("headers")?.iter().map(header).collect::<Parsed<_>>()?,
        body: fields.named("body")?.iter().map(body_field).collect::<Parsed<_>>()?,
        max_tokens_field: fields.optional("max_tokens_field", Node::string)?.unwrap_or("max_tokens".into()),
        warm_cache: fields.optional("cache", |node| node.choice(&[("cold", false), ("warm", true)]))?.unwrap_or(false),
        timeout_ms: fields
            .optional("timeout", |node| node.read("a time", units::duration))?
            .map_or(120e3, |time| time.as_secs_f64() * 1e3),
        max_requests: fields
            .optional("max_requests", |node| node.count(1, 1_000_000_000))?
            .or(start.is_empty().then_some(REMOTE_REQUESTS)),
        start,
    };
    if target.api == Api::Kserve && !target.body.contains_key("inputs") {
        let example = "add `body: { inputs: [{ name: IN, shape: [1, 1], datatype: INT32, data: [0] }] }`";
        return Err(node.problem("a `kserve` model needs its input tensors", example));
    }
    Ok(target)
}

fn url(node: &Node, is_started: bool) -> Parsed<String> {
    let text = node.string()?;
    let parsed = Url::parse(&text.replace(PORT, "1")).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url =
        parsed.ok_or_else(|| node.problem("this is not a URL", "write it with `http://` or `https://`, in quotes"))?;
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query_pairs().any(|(name, _)| names_a_secret(&name))
    {
        return Err(node.secret("the URL holds a key, and is stored in baselines", "take it out, and set `key_env`"));
    }
    match (is_started, text.contains(PORT)) {
        (true, false) => {
            Err(node.problem("each side's server needs a port of its own", "write `{port}` here and in `start`"))
        }
        (false, true) => {
            Err(node.problem("`{port}` is for a server that the gate starts", "add `start`, or write the port"))
        }
        _ => Ok(text),
    }
}

fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["authorization", "key", "token", "secret", "cookie", "password", "auth", "jwt", "sig", "signature"]
        .iter()
        .any(|word| name.ends_with(word))
}

fn body_field((key, value): &(Node, Node)) -> Parsed<(String, Value)> {
    let name = key.string()?;
    let plain = name.to_ascii_lowercase().replace(['_', '-'], "");
    if ["apikey", "secret", "password", "accesstoken", "authorization"].iter().any(|word| plain.ends_with(word)) {
        return Err(value.secret(
            format!("`{name}` is a secret, and the body is stored in baselines"),
            "send it with `key_env` or a header",
        ));
    }
    Ok((name, value.json()?))
}

fn variable(node: &Node) -> Parsed<String> {
    let name = node.string()?;
    // Lower case is left out, because a key that was pasted here nearly always has some.
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    is_name.then_some(name).ok_or_else(|| {
        node.secret(
            "this is not the name of a variable",
            "write the name in capitals, such as `OPENAI_API_KEY`, and never the key itself",
        )
    })
}

fn header((key, value): &(Node, Node)) -> Parsed<(String, Header)> {
    let name = key
        .read("a header's name", |name| name.parse::<HeaderName>().map_err(|_| "use letters, digits and `-`".into()))?;
    let header = if value.is_map() {
        Header::Env(variable(value.fields(&["env"])?.required("env", "VARIABLE")?)?)
    } else if names_a_secret(name.as_str()) {
        return Err(value.secret(
            format!("`{name}` is a secret, and headers are stored in baselines"),
            "write `{ env: VARIABLE }`, or set `key_env`",
        ));
    } else {
        value.read("a header's value", |text| HeaderValue::from_str(text).map_err(|_| "keep it on one line".into()))?;
        Header::Text(value.string()?)
    };
    Ok((name.to_string(), header))
}
