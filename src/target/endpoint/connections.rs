//! The connections that one start of an endpoint keeps between its requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use reqwest::header::{CONNECTION, HeaderValue};
use reqwest::{Response, Version};

use super::Service;
use crate::error::Result;

/// Uvicorn and Node close an idle connection after 5 s.
pub const LONGEST_IDLE: Duration = Duration::from_secs(4);
/// The end of a body follows its last event at once, or after one delayed acknowledgement.
const LONGEST_DRAIN: Duration = Duration::from_millis(50);

/// A connection lives on the runtime that opened it, so no two starts share a pool.
#[derive(Clone)]
pub struct Pool {
    pub http: reqwest::Client,
    has_kept_any: Arc<AtomicBool>,
}

impl Pool {
    pub fn new(service: &Service) -> Result<Self> {
        Ok(Self { http: service.pooled(LONGEST_IDLE)?, has_kept_any: Arc::default() })
    }

    /// Reads what is left of an answer, without which its connection cannot serve again.
    pub async fn take_back(&self, mut response: Response) {
        let says_close = |value: &HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"close");
        if response.version() == Version::HTTP_10 || response.headers().get(CONNECTION).is_some_and(says_close) {
            return;
        }
        self.has_kept_any.store(true, Relaxed);
        let drain = async { while let Ok(Some(_)) = response.chunk().await {} };
        let _ = tokio::time::timeout(LONGEST_DRAIN, drain).await;
    }

    /// Whether a request that got no answer at all may have gone out on a connection that was already dead.
    pub fn may_explain(&self, error: &reqwest::Error) -> bool {
        self.has_kept_any.load(Relaxed) && !error.is_connect()
    }
}

/// The runtime stands still between requests. One turn learns of a closed socket, and the next drops it.
pub async fn notice_closed_ones() {
    tokio::task::yield_now().await;
    tokio::task::yield_now().await;
}
