//! GitHub's and GitLab's REST APIs through octocrab, with retries that cannot post twice or wait for long.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use octocrab::Octocrab;
use octocrab::service::middleware::retry::RetryConfig;
use reqwest::header::HeaderMap;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::console;
use crate::error::{Error, Result, root_cause};
use crate::text::{seconds, shortened};

const MOST_TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const SECONDARY_LIMIT_PAUSE: Duration = Duration::from_secs(60);
/// A runner's time is dear, so a longer rate limit is not waited out.
const PATIENCE: Duration = Duration::from_secs(150);
const MOST_PAGES: usize = 100;

pub struct Api {
    client: Octocrab,
    runtime: Runtime,
    token: String,
    /// For messages.
    service: &'static str,
}

pub enum Request<'a> {
    Get,
    Post(&'a Value),
    Patch(&'a Value),
    Put(&'a Value),
}

/// A request that did not succeed.
#[derive(Debug)]
pub struct Fault {
    /// `None` where no answer came.
    pub status: Option<u16>,
    pub message: String,
    /// The least pause before another try; `None` where one would not help.
    retry_after: Option<Duration>,
}

impl Fault {
    /// The token may not do this, or may not see it.
    pub fn is_refusal(&self) -> bool {
        self.retry_after.is_none() && matches!(self.status, Some(403 | 404))
    }
}

pub type Answer<T> = std::result::Result<T, Fault>;

impl Api {
    pub fn new(service: &'static str, url: &str, token: &str, timeout: Duration) -> Result<Self> {
        // octocrab panics on a token that cannot stand in a header.
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::input("the token has characters that no token has")
                .next(format!("set {}_TOKEN to the token alone", service.to_uppercase())));
        }
        let failed = |error: &(dyn std::error::Error + 'static)| {
            Error::input(format!("cannot use the API at {url}: {}", root_cause(error)))
                .next("check that address, and HTTPS_PROXY")
        };
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| failed(&error))?;
        let client = runtime.block_on(async {
            // octocrab's own client ignores proxies, and its own retries resend a POST at once.
            let http = reqwest::Client::builder().timeout(timeout).build().map_err(|error| failed(&error))?;
            let builder = Octocrab::builder().base_uri(url.trim_end_matches('/')).map_err(|error| failed(&error))?;
            builder
                .personal_token(token.to_owned())
                .add_retry_config(RetryConfig::None)
                .build_with_reqwest(http)
                .map_err(|error| failed(&error))
        })?;
        Ok(Self { client, runtime, token: token.to_owned(), service })
    }

    /// Runs `steps` again from their start after a fault that may pass.
    pub fn with_retries<T>(&self, mut steps: impl FnMut() -> Answer<T>) -> Answer<T> {
        let start = Instant::now();
        let mut tries = 1;
        loop {
            let fault = match steps() {
                Err(fault) if tries < MOST_TRIES => fault,
                outcome => return outcome,
            };
            let pause = fault.retry_after.map(|least| least.max(FIRST_PAUSE * (1 << (tries - 1))));
            let Some(pause) = pause.filter(|&pause| start.elapsed().saturating_add(pause) < PATIENCE) else {
                return Err(fault);
            };
            console::status("Retrying", format!("in {}: {}", seconds(pause.as_secs_f64().ceil()), fault.message));
            std::thread::sleep(pause);
            tries += 1;
        }
    }

    pub fn send(&self, request: Request, route: &str) -> Answer<Value> {
        self.exchange(request, route).map(|(_, body)| body)
    }

    /// The items of every page of a list.
    pub fn list(&self, route: &str) -> Answer<Vec<Value>> {
        let (mut items, mut next) = (Vec::new(), Some(route.to_owned()));
        for _ in 0..MOST_PAGES {
            let Some(page) = next else { break };
            let (headers, body) = self.exchange(Request::Get, &page)?;
            let Value::Array(more) = body else {
                return Err(self.fault(
                    None,
                    &format!("{} sent something other than a list", self.service),
                    Some(Duration::ZERO),
                ));
            };
            items.extend(more);
            // Only the query is followed, so that a link cannot lead away from the API.
            let path = route.split('?').next().unwrap_or(route);
            next = next_page_query(&headers).map(|query| format!("{path}?{query}"));
        }
        Ok(items)
    }

    fn exchange(&self, request: Request, route: &str) -> Answer<(HeaderMap, Value)> {
        let answer = self.runtime.block_on(async {
            let response = match request {
                Request::Get => self.client._get(route).await?,
                Request::Post(body) => self.client._post(route, Some(body)).await?,
                Request::Patch(body) => self.client._patch(route, Some(body)).await?,
                Request::Put(body) => self.client._put(route, Some(body)).await?,
            };
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Ok::<_, octocrab::Error>((status, headers, self.client.body_to_string(response).await?))
        });
        let (status, headers, text) = answer.map_err(|error| {
            self.fault(None, &format!("{} did not answer: {}", self.service, root_cause(&error)), Some(Duration::ZERO))
        })?;
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        if (200..300).contains(&status) {
            return Ok((headers, body));
        }
        let message = body["message"].as_str().unwrap_or("no reason given");
        Err(self.fault(
            Some(status),
            &format!("{} answered {status}: {message}", self.service),
            retry_after(status, &headers, message),
        ))
    }

    fn fault(&self, status: Option<u16>, message: &str, retry_after: Option<Duration>) -> Fault {
        Fault { status, message: shortened(&message.replace(&self.token, "***"), 300), retry_after }
    }
}

fn next_page_query(headers: &HeaderMap) -> Option<&str> {
    let link = headers.get("link")?.to_str().ok()?.split(',').find(|link| link.contains("rel=\"next\""))?;
    Some(link.split_once('>')?.0.split_once('?')?.1)
}

/// A 403 is a rate limit only where a header or its message says so.
fn retry_after(status: u16, headers: &HeaderMap, message: &str) -> Option<Duration> {
    let number = |name| headers.get(name)?.to_str().ok()?.trim().parse::<u64>().ok();
    let asked = number("retry-after").map(Duration::from_secs);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let until_reset = match (number("x-ratelimit-remaining"), number("x-ratelimit-reset")) {
        (Some(0), Some(reset)) => Some(Duration::from_secs(reset).saturating_sub(now)),
        _ => None,
    };
    match status {
        500.. => asked.or(Some(Duration::ZERO)),
        403 | 429 => asked
            .or(until_reset)
            .or((status == 429 || message.contains("secondary rate limit")).then_some(SECONDARY_LIMIT_PAUSE)),
        _ => None,
    }
}
