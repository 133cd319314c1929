//! What decides how requests are batched.

use serde::{Deserialize, Serialize};

pub const LARGEST_BATCH: usize = 1 << 20;
pub const MOST_INSTANCES: usize = 1_024;

/// Stored in baselines, so that each side of a check batches by its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// In items, and at least 1.
    pub max_batch_size: usize,
    /// Without it, each request runs alone.
    pub dynamic: bool,
    /// Ascending. Empty stands for `max_batch_size`.
    pub preferred: Vec<usize>,
    pub delay_ms: f64,
    /// Of the default priority level, which all requests have.
    pub policy: Policy,
    /// Whether batches are formed while every instance is busy.
    pub forms_ahead: bool,
    pub preserve_ordering: bool,
    /// Whether only requests with equally long inputs share a batch.
    pub by_shape: bool,
    pub instances: usize,
    /// The batch size of each warm-up run of an instance.
    pub warm_up: Vec<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub max_queue_size: Option<usize>,
    pub timeout_ms: Option<f64>,
    /// A request that times out goes behind the others, in place of failing.
    pub delays: bool,
}

impl Default for Settings {
    /// One instance, and one request at a time.
    fn default() -> Self {
        Self {
            max_batch_size: LARGEST_BATCH,
            dynamic: false,
            preferred: Vec::new(),
            delay_ms: 0.0,
            policy: Policy::default(),
            forms_ahead: true,
            preserve_ordering: false,
            by_shape: false,
            instances: 1,
            warm_up: Vec::new(),
        }
    }
}

impl Settings {
    /// Whether a file could have said this; a baseline's copy may have been edited.
    pub fn is_sound(&self) -> bool {
        let is_size = |size: &usize| (1..=self.max_batch_size).contains(size);
        let is_time = |time: f64| (0.0..=1e9).contains(&time);
        (1..=LARGEST_BATCH).contains(&self.max_batch_size)
            && (1..=MOST_INSTANCES).contains(&self.instances)
            && self.preferred.is_sorted()
            && self.preferred.iter().chain(&self.warm_up).all(is_size)
            && is_time(self.delay_ms)
            && self.policy.timeout_ms.is_none_or(is_time)
    }
}
