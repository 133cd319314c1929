//! What stays the same over an endpoint's rounds: its headers, its secrets, and the count of its requests.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use latency_gate_core::plan::{Api, Connections, EndpointTarget, Header, PORT};
use latency_gate_core::record::Record;
use reqwest::header::{CONNECTION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{ClientBuilder, Url};

use crate::error::{Error, Result, root_cause};
use crate::{process, secrets};

/// A service that has answered none of this many requests is not worth more.
const FAILURES_TO_GIVE_UP: usize = 8;
/// After these each request gets a new one, so that sending again cannot hide a server that drops requests.
const MOST_DEAD_CONNECTIONS: usize = 3;

pub struct Service {
    pub target: EndpointTarget,
    /// Opens a connection for each request.
    pub(super) unpooled: reqwest::Client,
    headers: HeaderMap,
    sent: Arc<AtomicUsize>,
    failed: AtomicUsize,
    succeeded: AtomicUsize,
    dead_connections: AtomicUsize,
}

impl Service {
    pub fn new(target: &EndpointTarget) -> Result<Self> {
        let headers = headers(target)?;
        let mut closing = headers.clone();
        // The side that closes keeps the port for a minute, and a client has far fewer to spare.
        closing.insert(CONNECTION, HeaderValue::from_static("close"));
        let unpooled = build(client_settings(target, closing).pool_max_idle_per_host(0))?;
        let ([failed, succeeded, dead_connections], sent) = (Default::default(), count_of(target));
        Ok(Self { target: target.clone(), unpooled, headers, sent, failed, succeeded, dead_connections })
    }

    pub(super) fn pooled(&self, longest_idle: Duration) -> Result<reqwest::Client> {
        build(client_settings(&self.target, self.headers.clone()).pool_idle_timeout(longest_idle))
    }

    /// Leaves out what the config gives, so that an application's own key goes nowhere in place of the target's.
    pub(super) fn remove_own_headers(&self, headers: &mut HeaderMap) {
        let keys = ["authorization", "x-api-key"].into_iter().filter(|_| self.target.key_env.is_some());
        keys.chain(self.target.headers.keys().map(String::as_str)).for_each(|name| drop(headers.remove(name)));
    }

    pub(super) fn reuses_connections(&self) -> bool {
        self.target.connections == Connections::Reuse && self.keeps_connections_alive()
    }

    pub(super) fn keeps_connections_alive(&self) -> bool {
        self.dead_connections.load(Relaxed) < MOST_DEAD_CONNECTIONS
    }

    pub(super) fn count_dead_connection(&self) {
        self.dead_connections.fetch_add(1, Relaxed);
    }

    pub fn requests_sent(&self) -> usize {
        self.sent.load(Relaxed)
    }

    pub(super) fn count_request(&self, label: &str) -> Result<()> {
        match self.target.max_requests.filter(|&most| self.sent.fetch_add(1, Relaxed) >= most) {
            Some(most) => Err(Error::measure(format!("{label} has had the {most} requests that it may be sent"))
                .next("raise the endpoint's `max_requests`, or lower the scenario's `requests`")),
            None => Ok(()),
        }
    }

    /// Ends the run where nothing has worked and nothing will.
    pub(super) fn count_answer(&self, record: &Record, label: &str) -> Result<()> {
        let count = if record.succeeded() { &self.succeeded } else { &self.failed }.fetch_add(1, Relaxed) + 1;
        let next_step = match record.http_status {
            _ if self.succeeded.load(Relaxed) > 0 => return Ok(()),
            Some(401 | 403) => "set the endpoint's `key_env` to a variable that holds a valid key",
            Some(300..400 | 404 | 405) => "check the endpoint's `url`, `api` and `model`",
            Some(400 | 422) if record.fault().contains("temperature") => {
                "add `body: { temperature: null }` to the endpoint, which leaves that field out"
            }
            _ if count < FAILURES_TO_GIVE_UP => return Ok(()),
            Some(400 | 422) => "check the endpoint's `body` and `max_tokens_field`; a field set to `null` is left out",
            _ => "check that the server is up, and the endpoint's `url`, `api` and `timeout`",
        };
        let error = Error::measure(format!("{label} has answered no request: {}", record.fault())).next(next_step);
        Err(Error { crashed: !self.target.is_remote(), ..error })
    }
}

/// Sides that call one remote service share its `max_requests`.
fn count_of(target: &EndpointTarget) -> Arc<AtomicUsize> {
    static COUNTS: Mutex<Vec<(EndpointTarget, Arc<AtomicUsize>)>> = Mutex::new(Vec::new());
    let mut counts = COUNTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, count)) = counts.iter().find(|(known, _)| known.is_remote() && known == target) {
        return Arc::clone(count);
    }
    let count = Arc::default();
    counts.extend(target.is_remote().then(|| (target.clone(), Arc::clone(&count))));
    count
}

fn client_settings(target: &EndpointTarget, headers: HeaderMap) -> ClientBuilder {
    let settings = reqwest::Client::builder()
        .default_headers(headers)
        .user_agent(concat!("cargo-latency-gate/", env!("CARGO_PKG_VERSION")))
        .retry(reqwest::retry::never())
        .redirect(reqwest::redirect::Policy::none())
        .http1_only()
        .no_gzip()
        .no_brotli()
        .no_zstd()
        .no_deflate();
    let is_local = !target.is_remote() || is_loopback(&target.url);
    if is_local { settings.no_proxy() } else { settings }
}

fn build(settings: ClientBuilder) -> Result<reqwest::Client> {
    settings.build().map_err(|error| {
        Error::measure(format!("cannot make an HTTP client: {}", root_cause(&error)))
            .next("check the system's certificates and HTTPS_PROXY")
    })
}

fn is_loopback(url: &str) -> bool {
    let host =
        Url::parse(&url.replace(PORT, "1")).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn headers(target: &EndpointTarget) -> Result<HeaderMap> {
    let secret = |variable: &str, prefix: &str| {
        if process::SECRETS.contains(&variable) {
            return Err(Error::input(format!("{variable} is the workflow's own token, and is sent to no endpoint"))
                .next("put the service's key in a variable of its own"));
        }
        let unset = || Error::input(format!("the variable {variable} holds no key")).next("set it to the key alone");
        let key = std::env::var(variable)
            .ok()
            .map(|key| key.trim().to_owned())
            .filter(|key| !key.is_empty())
            .ok_or_else(unset)?;
        let mut value = HeaderValue::from_str(&format!("{prefix}{key}")).map_err(|_| unset())?;
        value.set_sensitive(true);
        secrets::add(&key);
        Ok(value)
    };
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let (key_header, prefix) =
        if target.api == Api::Anthropic { ("x-api-key", "") } else { ("authorization", "Bearer ") };
    if target.api == Api::Anthropic {
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
    }
    if let Some(variable) = &target.key_env {
        headers.insert(key_header, secret(variable, prefix)?);
    }
    for (name, header) in &target.headers {
        let invalid =
            || Error::input(format!("the header `{name}` is not valid")).next("correct it, and `bless` again");
        let value = match header {
            Header::Env(variable) => secret(variable, "")?,
            Header::Text(text) => HeaderValue::from_str(text).map_err(|_| invalid())?,
        };
        headers.insert(name.parse::<HeaderName>().map_err(|_| invalid())?, value);
    }
    Ok(headers)
}
