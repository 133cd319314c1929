//! A proxy on loopback between an application and its target. It forwards bytes as they come, and notes when they did.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use http_body::Frame;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderMap};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use reqwest::Url;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use super::Service;
use super::connections::LONGEST_IDLE;
use crate::error::{Error, Result, root_cause};
use crate::target::dispatcher::milliseconds;

/// With which an application may name a call. It is not forwarded.
const NAME_HEADER: &str = "latency-gate-call";
const LONGEST_BODY: usize = 256 << 20;
/// They belong to one connection. A compressed answer could not be read.
const NOT_FORWARDED: [&str; 7] =
    ["host", "connection", "keep-alive", "transfer-encoding", "expect", "accept-encoding", NAME_HEADER];

/// One request and its answer, held in memory until the pass is over. Times are in ms from the proxy's start.
#[derive(Default)]
pub struct Exchange {
    pub path: String,
    pub name: Option<String>,
    pub request: Bytes,
    pub start_ms: f64,
    /// `None` until the answer's head has come.
    pub status: Option<StatusCode>,
    pub is_a_stream: bool,
    pub chunks: Vec<(f64, Bytes)>,
    /// The target has ended its answer, so the application did not cancel it.
    pub has_ended: bool,
    /// What broke the connection to the target.
    pub error: Option<String>,
    pub closed_ms: f64,
}

pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    listening: JoinHandle<()>,
}

struct Shared {
    service: Arc<Service>,
    http: reqwest::Client,
    /// What stands for `/v1`.
    base: Url,
    label: Arc<str>,
    started: Instant,
    has_had_an_answer: AtomicBool,
    exchanges: Mutex<Vec<Exchange>>,
    /// Set once the target has had all the requests that it may be sent.
    refusal: Mutex<Option<Error>>,
}

impl Proxy {
    /// It serves while the runtime that it was started on is driven.
    pub async fn start(service: &Arc<Service>, base: Url, label: Arc<str>) -> Result<Self> {
        let no_port = |error| Error::of_runner(format!("there is no free port for the proxy: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(no_port)?;
        let address = listener.local_addr().map_err(no_port)?;
        let shared = Arc::new(Shared {
            service: Arc::clone(service),
            http: service.pooled(LONGEST_IDLE)?,
            base,
            label,
            started: Instant::now(),
            has_had_an_answer: AtomicBool::new(false),
            exchanges: Mutex::default(),
            refusal: Mutex::default(),
        });
        Ok(Self { address, listening: tokio::spawn(listen(listener, Arc::clone(&shared))), shared })
    }

    /// In the order in which they began.
    pub async fn stop(self) -> Result<Vec<Exchange>> {
        self.listening.abort();
        let _ = self.listening.await;
        // Lets the connections that were still open close.
        tokio::task::yield_now().await;
        let refusal = lock(&self.shared.refusal).take();
        refusal.map_or_else(|| Ok(std::mem::take(&mut *lock(&self.shared.exchanges))), Err)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn listen(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let (_, shared) = (stream.set_nodelay(true), Arc::clone(&shared));
        let answer = hyper::service::service_fn(move |request| {
            let shared = Arc::clone(&shared);
            async move { Ok::<_, Infallible>(shared.forward(request).await.unwrap_or_else(refusal)) }
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), answer));
    }
}

fn refusal((status, message): (StatusCode, String)) -> Response<reqwest::Body> {
    let mut response = Response::new(serde_json::json!({ "error": { "message": message } }).to_string().into());
    *response.status_mut() = status;
    response
}

impl Shared {
    fn now_ms(&self) -> f64 {
        milliseconds(self.started.elapsed())
    }

    async fn forward(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> std::result::Result<Response<reqwest::Body>, (StatusCode, String)> {
        let (start_ms, (head, body)) = (self.now_ms(), request.into_parts());
        let body = Limited::new(body, LONGEST_BODY).collect().await;
        let body = body.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?.to_bytes();
        // Only a POST is a call: a client may also list the models.
        let mut entry = Entry { shared: Arc::clone(&self), place: None };
        if head.method == Method::POST {
            // Clients do not retry after this status.
            self.service
                .count_request(&self.label)
                .map_err(|error| (StatusCode::BAD_REQUEST, lock(&self.refusal).insert(error).cause.clone()))?;
            let name = head.headers.get(NAME_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned());
            let exchange =
                Exchange { path: head.uri.path().into(), name, request: body.clone(), start_ms, ..Exchange::default() };
            let mut exchanges = lock(&self.exchanges);
            entry.place = Some(exchanges.len());
            exchanges.push(exchange);
        }

        let mut headers = forwarded(head.headers);
        self.service.remove_own_headers(&mut headers);
        let send = |http: &reqwest::Client| {
            http.request(head.method.clone(), self.url_of(&head.uri)).headers(headers.clone()).body(body.clone()).send()
        };
        let is_pooled = self.service.keeps_connections_alive();
        let mut sent = send(if is_pooled { &self.http } else { &self.service.unpooled }).await;
        // A server may close a connection that it has promised to keep.
        if is_pooled && sent.as_ref().is_err_and(|error| !error.is_connect()) && self.has_had_an_answer.load(Relaxed) {
            self.service.count_dead_connection();
            sent = send(&self.service.unpooled).await;
        }
        self.has_had_an_answer.fetch_or(sent.is_ok(), Relaxed);
        let answer = sent.map_err(|error| {
            entry.update(|exchange| exchange.error = Some(root_cause(&error)));
            (StatusCode::BAD_GATEWAY, root_cause(&error))
        })?;
        let (mut head, body) = Response::from(answer).into_parts();
        let media_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        entry.update(|exchange| {
            (exchange.status, exchange.is_a_stream) = (Some(head.status), media_type.contains("event-stream"))
        });
        (head.headers, head.version) = (forwarded(head.headers), hyper::Version::HTTP_11);
        Ok(Response::from_parts(head, reqwest::Body::wrap(Timed { body, entry })))
    }

    fn url_of(&self, asked: &hyper::Uri) -> Url {
        let (mut url, path) = (self.base.clone(), asked.path());
        url.set_path(
            &path
                .strip_prefix("/v1/")
                .map_or(path.into(), |rest| format!("{}/{rest}", self.base.path().trim_end_matches('/'))),
        );
        let query = Vec::from_iter(self.base.query().into_iter().chain(asked.query())).join("&");
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        url
    }
}

fn forwarded(mut headers: HeaderMap) -> HeaderMap {
    NOT_FORWARDED.into_iter().for_each(|name| drop(headers.remove(name)));
    headers
}

/// An exchange that is under way. It is dropped with the answer, or when the application hangs up.
struct Entry {
    shared: Arc<Shared>,
    place: Option<usize>,
}

impl Entry {
    fn update(&self, change: impl FnOnce(&mut Exchange)) {
        let mut exchanges = lock(&self.shared.exchanges);
        if let Some(exchange) = self.place.and_then(|place| exchanges.get_mut(place)) {
            change(exchange);
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.update(|exchange| exchange.closed_ms = self.shared.now_ms());
    }
}

struct Timed {
    body: reqwest::Body,
    entry: Entry,
}

impl http_body::Body for Timed {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let now_ms = self.entry.shared.now_ms();
        self.entry.update(|exchange| match &frame {
            Some(Ok(frame)) => exchange.chunks.extend(frame.data_ref().map(|bytes| (now_ms, bytes.clone()))),
            Some(Err(error)) => exchange.error = Some(root_cause(error)),
            None => exchange.has_ended = true,
        });
        Poll::Ready(frame)
    }
}
