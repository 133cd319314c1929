//! An `endpoint` target.

use latency_gate_core::plan::{Api, Connections, EndpointTarget, Header, PORT};
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use schemars::{JsonSchema, json_schema};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use serde_with::apply;

use super::problem::Parsed;
use super::secrets;
use super::values::{Count, Time, choice, plain};
use super::yaml::{At, List, Named, Section, Shape, Text, given, schema};

const REMOTE_REQUESTS: usize = 2_000;

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EndpointKeys {
    /// With {port} where the gate starts the server
    url: At<Text>,
    /// The protocol
    api: ApiWord,
    model: Text,
    /// The command of a server that the gate starts
    start: Option<List<Text>>,
    /// The path that answers once it is ready
    ready: Option<At<Text>>,
    /// The variable that holds the key
    key_env: Option<At<Text>>,
    #[serde(default)]
    headers: Named<At<HeaderSource>>,
    /// Further fields; null removes one
    #[serde(default)]
    body: Named<At<Json>>,
    /// The name of the cap on tokens
    max_tokens_field: Option<Text>,
    /// Whether what requests share may be cached
    cache: Option<IsWarm>,
    /// Whether a connection serves many requests
    connections: Option<ConnectionsWord>,
    /// Of one request, such as 2m
    timeout: Option<Time>,
    /// The most requests of one run
    max_requests: Option<Count<1, 1_000_000_000>>,
}

choice!(IsWarm(bool): "cold" => false, "warm" => true);
choice!(ConnectionsWord(Connections): "reuse" => Connections::Reuse, "new" => Connections::New);
choice!(ApiWord(Api):
    "openai-chat" => Api::OpenaiChat,
    "openai-completions" => Api::OpenaiCompletions,
    "openai-responses" => Api::OpenaiResponses,
    "anthropic" => Api::Anthropic,
    "openai-embeddings" => Api::OpenaiEmbeddings,
    "rerank" => Api::Rerank,
    "kserve" => Api::Kserve
);

pub fn endpoint(keys: &Section<EndpointKeys>) -> Parsed<EndpointTarget> {
    if let (Some(ready), None) = (&keys.ready, &keys.start) {
        return Err(ready.problem("`ready` is for a server that the gate starts", "add `start`, or remove this"));
    }
    let usual_max_requests = if keys.start.is_some() { None } else { Some(REMOTE_REQUESTS) };
    let target = EndpointTarget {
        url: url(keys)?,
        api: keys.api.0,
        model: keys.model.to_string(),
        start: keys.start.as_ref().map(List::to_vec).unwrap_or_default(),
        ready: keys.ready.as_deref().map(String::from),
        key_env: keys.key_env.as_ref().map(variable).transpose()?,
        headers: keys.headers.0.iter().map(header).collect::<Parsed<_>>()?,
        body: body(&keys.body)?,
        max_tokens_field: plain(&keys.max_tokens_field).unwrap_or(keys.api.0.usual_max_tokens_field().into()),
        warm_cache: plain(&keys.cache).unwrap_or(true),
        connections: plain(&keys.connections).unwrap_or(Connections::Reuse),
        timeout_ms: keys.timeout.as_ref().map_or(120e3, |Time(time)| time.as_secs_f64() * 1e3),
        max_requests: plain(&keys.max_requests).or(usual_max_requests),
    };
    if target.api == Api::Kserve && !target.body.contains_key("inputs") {
        let example = "add `body: { inputs: [{ name: IN, shape: [1, 1], datatype: INT32, data: [0] }] }`";
        return Err(keys.problem("a `kserve` model needs its input tensors", example));
    }
    Ok(target)
}

fn url(EndpointKeys { url, start, .. }: &EndpointKeys) -> Parsed<String> {
    let parsed = match Url::parse(&url.replace(PORT, "1")) {
        Ok(parsed) if ["http", "https"].contains(&parsed.scheme()) => parsed,
        _ => return Err(url.problem("this is not a URL", "write it with `http://` or `https://`, in quotes")),
    };
    if secrets::is_in_url(&parsed) {
        let fix = "take it out, and set `key_env`";
        return Err(url.problem("the URL holds a key, and is stored in baselines", fix).secret());
    }
    if start.is_some() && !url.contains(PORT) {
        return Err(url.problem("each side's server needs a port of its own", "write `{port}` here and in `start`"));
    }
    if start.is_none() && url.contains(PORT) {
        return Err(url.problem("`{port}` is for a server that the gate starts", "add `start`, or write the port"));
    }
    Ok(url.to_string())
}

fn variable(name: &At<Text>) -> Parsed<String> {
    // Lower case is left out, because a key that was pasted here nearly always has some.
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_') {
        let fix = "write the name in capitals, such as `OPENAI_API_KEY`, and never the key itself";
        return Err(name.problem("this is not the name of a variable", fix).secret());
    }
    Ok(name.to_string())
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum HeaderSource {
    Text(Text),
    Env(EnvKeys),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EnvKeys {
    /// The variable that holds the value
    env: At<Text>,
}

impl<'de> Deserialize<'de> for HeaderSource {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        match Shape::<IgnoredAny, EnvKeys>::as_written(value)? {
            Shape::Map(keys) => Ok(Self::Env(keys)),
            other => Ok(Self::Text(Text(other.into_text()?))),
        }
    }
}

fn header((name, source): &(At<Text>, At<HeaderSource>)) -> Parsed<(String, Header)> {
    let name: HeaderName =
        name.read("a header's name", |name| name.parse().map_err(|_| "use letters, digits and `-`".into()))?;
    let header = match &source.value {
        HeaderSource::Env(keys) => Header::Env(variable(&keys.env)?),
        HeaderSource::Text(_) if secrets::is_named(name.as_str()) => {
            let what = format!("`{name}` is a secret, and headers are stored in baselines");
            return Err(source.problem(what, "write `{ env: VARIABLE }`, or set `key_env`").secret());
        }
        HeaderSource::Text(text) if HeaderValue::from_str(text).is_err() => {
            return Err(source.problem("this is not a header's value", "keep it on one line"));
        }
        HeaderSource::Text(text) => Header::Text(text.to_string()),
    };
    Ok((name.to_string(), header))
}

/// Unlike a plain `Value`, it takes any number and any single value as a key.
pub struct Json(Value);

schema!(Json, |_| json_schema!({}));

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        Ok(Self(match Shape::<Vec<Self>, Named<Self>>::as_written(value)? {
            Shape::Null => Value::Null,
            Shape::Text(text) => text.into(),
            Shape::Literal(text) => text.parse().unwrap_or_else(|_| text.parse::<f64>().ok().into()),
            Shape::List(items) => items.into_iter().map(|Self(item)| item).collect(),
            Shape::Map(fields) => fields.0.into_iter().map(|(name, Self(value))| (name.to_string(), value)).collect(),
        }))
    }
}

pub fn body(fields: &Named<At<Json>>) -> Parsed<Map<String, Value>> {
    fields.0.iter().map(body_field).collect()
}

fn body_field((name, json): &(At<Text>, At<Json>)) -> Parsed<(String, Value)> {
    if secrets::is_named_in_body(name) {
        let what = format!("`{}` is a secret, and the body is stored in baselines", name.0);
        return Err(json.problem(what, "send it with `key_env` or a header").secret());
    }
    Ok((name.to_string(), json.0.clone()))
}
