//! One timed HTTP request: the clock is read before anything is parsed, and a failure is never retried.

use std::convert::Infallible;
use std::hash::RandomState;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use latency_gate_core::plan::{Api, PORT};
use latency_gate_core::record::Record;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Response, Url};
use serde_json::Value;

use super::body::Bodies;
use super::connections::Pool;
use super::proxy::Proxy;
use super::reply::{self, Reply};
use super::{Service, body, whole};
use crate::error::{Error, Result, root_cause};
use crate::machine::Clock;
use crate::target::dispatcher::{milliseconds, unix_ms};
use crate::text::shortened;
use crate::workload::Request;
use crate::{files, secrets};

const LONGEST_ERROR_BODY: usize = 64 << 10;
const LONGEST_WHOLE_ANSWER: usize = 256 << 20;
const LONGEST_TEXT: usize = 300;
const READINESS_TIMEOUT: Duration = Duration::from_secs(2);

/// Started servers get the same prompts, so that their answers can be compared.
static SALT_OF_THE_RUN: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Clone)]
pub struct Client {
    service: Arc<Service>,
    pool: Option<Pool>,
    url: Url,
    label: Arc<str>,
    salt: RandomState,
    pub clock: Clock,
}

impl Client {
    pub fn new(
        service: &Arc<Service>,
        pool: Option<Pool>,
        port: Option<u16>,
        label: &str,
        clock: Clock,
    ) -> Result<Self> {
        let target = &service.target;
        let mut url = Url::parse(&target.url.replace(PORT, &port.unwrap_or(0).to_string())).map_err(|error| {
            Error::input(format!("{label} has no valid URL: {error}")).next("correct the endpoint's `url`")
        })?;
        let (base, own) = (url.path().trim_end_matches('/').to_owned(), body::path(target));
        let version = if target.api == Api::Kserve { "/v2" } else { "/v1" };
        if !base.ends_with(&own) && !base.ends_with("/infer") {
            url.set_path(&format!("{}{own}", if base.is_empty() { version } else { &base }));
        }
        // Two remote sides may be one service.
        let salt = if target.is_remote() { RandomState::new() } else { SALT_OF_THE_RUN.clone() };
        Ok(Self { service: Arc::clone(service), pool, url, label: label.into(), salt, clock })
    }

    /// For an application, whose requests go beside this client's own.
    pub async fn proxy(&self) -> Result<Proxy> {
        let mut base = self.url.clone();
        base.set_path(self.url.path().strip_suffix(&body::path(&self.service.target)).unwrap_or("/v1"));
        Proxy::start(&self.service, base, Arc::clone(&self.label)).await
    }

    /// The error says why the server is not ready yet.
    pub async fn readiness(&self) -> std::result::Result<(), String> {
        let target = &self.service.target;
        let of_model =
            (target.api == Api::Kserve).then(|| format!("{}ready", self.url.path().trim_end_matches("infer")));
        let stated = target.ready.clone().or(of_model);
        let mut url = self.url.clone();
        url.set_path(stated.as_deref().unwrap_or("/health"));
        let status = self
            .service
            .unpooled
            .get(url)
            .timeout(READINESS_TIMEOUT)
            .send()
            .await
            .map_err(|error| root_cause(&error))?
            .status();
        // A server without the usual path is ready once it answers at all.
        let lacks_path = stated.is_none() && (status.is_client_error() || status == 501);
        if status.is_success() || lacks_path { Ok(()) } else { Err(format!("HTTP {status}")) }
    }

    pub async fn ask(&self, request: &Request, batch_size: usize, scheduled: Option<Instant>) -> Result<Record> {
        self.service.count_request(&self.label)?;
        let pool = self.pool.as_ref().filter(|_| self.service.reuses_connections());
        let mut body = Bodies { target: &self.service.target, salt: &self.salt }.of(request, batch_size);
        let mut attempt = self.attempt(pool, &body, request.output_tokens, scheduled).await?;
        if attempt.met_dead_connection {
            self.service.count_dead_connection();
            attempt = self.attempt(None, &body, request.output_tokens, scheduled).await?;
            attempt.record.resent = true;
        }
        let clean = |text: &Option<String>| text.as_ref().map(|text| shortened(&secrets::hide(text), LONGEST_TEXT));
        if let Some(output) = &mut attempt.record.output {
            body["model"].take();
            (output.prompt, output.text) = (files::hash_bytes(body.to_string()), secrets::hide(&output.text));
        }
        let record = Record {
            error: clean(&attempt.record.error),
            model: clean(&attempt.record.model),
            finish_reason: clean(&attempt.record.finish_reason),
            planned_tokens: Some(request.planned_tokens()),
            ..attempt.record
        };
        self.service.count_answer(&record, &self.label)?;
        Ok(record)
    }

    /// Times count from `scheduled`, or else from when the connection stands and the request is written.
    async fn attempt(
        &self,
        pool: Option<&Pool>,
        asked: &Value,
        tokens: usize,
        scheduled: Option<Instant>,
    ) -> Result<Attempt> {
        let target = &self.service.target;
        let body = Bytes::from(asked.to_string());
        let (written, began) = (Arc::new(OnceLock::new()), self.clock.now());
        let body = reqwest::Body::wrap(Stamped {
            bytes: Some(body),
            written: Arc::clone(&written),
            clock: self.clock.clone(),
        });
        let post = pool.map_or(&self.service.unpooled, |pool| &pool.http).post(self.url.clone()).body(body);
        let start = || scheduled.or(written.get().copied()).unwrap_or(began);

        let mut met_dead_connection = false;
        let exchange = async {
            let sent = post.send().await;
            met_dead_connection = pool.zip(sent.as_ref().err()).is_some_and(|(pool, error)| pool.may_explain(error));
            let mut response = sent?;
            let record =
                read(&mut response, target.api, (asked, tokens), || milliseconds(self.clock.since(start()))).await?;
            Ok::<_, reqwest::Error>((record, response))
        };
        let limit = Duration::from_secs_f64(target.timeout_ms.clamp(0.0, 1e9) / 1e3);
        let outcome = match within(limit, &self.clock, exchange).await {
            Some(Ok((record, response))) => {
                let http_status = Some(response.status().as_u16().into());
                if let Some(pool) = pool {
                    pool.take_back(response).await;
                }
                Record { http_status, ..record }
            }
            Some(Err(error)) if root_cause(&error).contains("Too many open files") => {
                return Err(Error::measure("the gate ran out of file handles for its connections")
                    .next("raise `ulimit -n`, or lower the load"));
            }
            Some(Err(error)) => Record::failure("error", root_cause(&error)),
            None => {
                Record::failure("timeout", format!("no whole answer came in {}", humantime::format_duration(limit)))
            }
        };
        let connect_ms = written.get().map(|&written| milliseconds(written - began));
        Ok(Attempt { record: Record { start_ms: Some(unix_ms(start())), connect_ms, ..outcome }, met_dead_connection })
    }
}

struct Attempt {
    record: Record,
    met_dead_connection: bool,
}

/// `None` if it takes longer by that clock.
async fn within<T>(limit: Duration, clock: &Clock, future: impl Future<Output = T>) -> Option<T> {
    let (started, mut future) = (clock.now(), std::pin::pin!(future));
    while let Some(left) = limit.checked_sub(clock.since(started)).filter(|left| !left.is_zero()) {
        if let Ok(output) = tokio::time::timeout(left, &mut future).await {
            return Some(output);
        }
    }
    None
}

async fn read(
    response: &mut Response,
    api: Api,
    (asked, tokens): (&Value, usize),
    elapsed_ms: impl Fn() -> f64,
) -> reqwest::Result<Record> {
    let status = response.status();
    let media_type = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
        .to_ascii_lowercase();
    let wants_a_stream = api.generates() && asked["stream"] == true;
    let is_a_stream = match wants_a_stream {
        true => !media_type.contains("json") && !media_type.contains("html"),
        false => api.generates() && media_type.contains("event-stream"),
    };
    if status.is_success() && is_a_stream {
        let mut reply = Reply::new(api, tokens);
        while !reply.is_over()
            && let Some(bytes) = response.chunk().await?
        {
            reply.feed(&bytes, elapsed_ms());
        }
        return Ok(reply.into_record());
    }
    let (mut body, mut time_ms) = (Vec::new(), 0.0);
    while body.len() < if status.is_success() && !wants_a_stream { LONGEST_WHOLE_ANSWER } else { LONGEST_ERROR_BODY }
        && let Some(bytes) = response.chunk().await?
    {
        time_ms = elapsed_ms();
        body.extend_from_slice(&bytes);
    }
    let json: Value = serde_json::from_slice(&body).unwrap_or_default();
    let message = reply::error_in(&json);
    Ok(match (status.is_success(), message) {
        (false, message) => Record::failure(
            "error",
            format!("HTTP {status}: {}", message.unwrap_or_else(|| String::from_utf8_lossy(&body).trim().into())),
        ),
        (true, Some(message)) => Record::failure("error", message),
        (true, None) if wants_a_stream => Record::failure(
            "error",
            format!("the answer is {media_type}, and not a stream; `body: {{ stream: false }}` measures such a call"),
        ),
        (true, None) if json.is_null() => Record::failure("error", format!("the answer is {media_type}, and not JSON")),
        (true, None) => whole::record(api, asked, &json, time_ms),
    })
}

/// A body that notes when it is first asked for, which is when the connection stands.
struct Stamped {
    bytes: Option<Bytes>,
    written: Arc<OnceLock<Instant>>,
    clock: Clock,
}

impl http_body::Body for Stamped {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<std::result::Result<Frame<Bytes>, Infallible>>> {
        self.written.get_or_init(|| self.clock.now());
        Poll::Ready(self.bytes.take().map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes.as_ref().map_or(0, Bytes::len) as u64)
    }
}
