//! The `endpoint` kind of target. It is stored in baselines, so it holds the names of secrets and never their values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Stands for the free port that the gate gives to a server which it starts.
pub const PORT: &str = "{port}";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EndpointTarget {
    pub url: String,
    pub api: Api,
    pub model: String,
    /// Empty for a remote service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub start: Vec<String>,
    /// The path that answers with success once a started server can be measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_env: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Header>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub body: Map<String, Value>,
    pub max_tokens_field: String,
    /// Whether what requests share may be cached. Their last messages are new either way.
    pub warm_cache: bool,
    #[serde(default)]
    pub connections: Connections,
    pub timeout_ms: f64,
    pub max_requests: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    OpenaiChat,
    OpenaiCompletions,
    OpenaiResponses,
    Anthropic,
    OpenaiEmbeddings,
    Rerank,
    Kserve,
}

impl Api {
    /// Whether its answers are made of tokens.
    pub fn generates(self) -> bool {
        !matches!(self, Self::OpenaiEmbeddings | Self::Rerank | Self::Kserve)
    }

    /// Whether it takes more than text: roles, tools and images.
    pub fn takes_messages(self) -> bool {
        matches!(self, Self::OpenaiChat | Self::OpenaiResponses | Self::Anthropic)
    }

    /// Whether one request can hold several texts.
    pub fn takes_batches(self) -> bool {
        matches!(self, Self::OpenaiEmbeddings | Self::Rerank)
    }

    pub fn usual_max_tokens_field(self) -> &'static str {
        if self == Self::OpenaiResponses { "max_output_tokens" } else { "max_tokens" }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Connections {
    /// One for each request.
    #[default]
    New,
    Reuse,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Header {
    Text(String),
    Env(String),
}

impl EndpointTarget {
    pub fn is_remote(&self) -> bool {
        self.start.is_empty()
    }

    /// With a scenario's `body` over its own.
    pub fn streams(&self, body: &Map<String, Value>) -> bool {
        self.api.generates() && body.get("stream").or(self.body.get("stream")).is_none_or(|stream| *stream == true)
    }

    /// These settings are part of the workload, which is the same for all sides.
    pub fn ask_like(&mut self, other: &Self) {
        self.warm_cache = other.warm_cache;
        self.connections = other.connections;
    }

    pub fn is_asked_like(&self, other: &Self) -> bool {
        self.warm_cache == other.warm_cache && self.connections == other.connections
    }

    /// Whether both are one remote service asked in one way, whatever the limits on the asking.
    pub fn is_same_service_as(&self, other: &Self) -> bool {
        let (a, b) = (self, other);
        a.is_remote()
            && b.is_remote()
            && (&a.url, &a.model, &a.body, &a.headers) == (&b.url, &b.model, &b.body, &b.headers)
    }
}
