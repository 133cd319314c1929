//! How much of each job a round holds: what the open checks need, and what the start has made worth while.

use std::collections::BTreeSet;
use std::time::Duration;

use latency_gate_core::demand::{Extent, Lengths, Need};
use latency_gate_core::metric::Metric;
use latency_gate_core::record::Record;
use latency_gate_core::stats::luck;

use super::WorkerGroup;
use super::shortening::Shortening;
use crate::run::Job;
use crate::run::turns::Pace;

/// One round in this many is whole, whatever is open, so that the cross-check and the gate's clock keep up.
/// It is odd, so that those rounds alternate in their order of starting.
const WHOLE_EVERY: usize = 5;
/// From here on, a process serves further blocks.
const DEAR_START: Duration = Duration::from_secs(3);
/// Of a dear start's time, for the rounds that it takes to fail. With their starts they stay under four load times.
const EARLY_SHARES_OF_START: [f64; luck::ROUNDS_TO_FAIL] = [0.21, 0.21, 0.14];
/// Later rounds wait on noise.
const LATER_SHARE_OF_START: f64 = 0.5;
const MOST_BLOCKS: usize = 64;
/// Of a round's time, before TTFT is known to need them.
const EARLY_SHARE_FOR_FIRST_TOKENS: f64 = 0.2;
/// For each block.
const MOST_FIRST_TOKEN_PASSES: usize = 32;

impl WorkerGroup<'_> {
    pub fn has_dear_starts(&self) -> bool {
        self.start_time >= DEAR_START
    }

    /// Leaves out what no open check needs. `earlier` are the candidate's records.
    pub(super) fn trim(&self, job: &mut Job, need: &Need, earlier: &[Record]) {
        // Rounds that are as long as a stall's period let the checks weigh it.
        let workload = &mut job.workload;
        workload.blocks = workload.blocks.max(need.stall_period.div_ceil(workload.requests.len()));
        job.all_straight |= need.more_straight;
        job.portion.follows_whole_answers = need.waits_for_ttft();

        let is_whole = need.extent == Extent::Whole || (self.rounds + 1).is_multiple_of(WHOLE_EVERY);
        if is_whole || self.has_fixed_rounds(job) {
            return;
        }
        job.portion.is_paced_only = true;
        if need.extent == Extent::FirstTokens && self.takes_first_tokens(job) && !self.has_dear_starts() {
            job.portion.is_one_pass = true;
            job.workload.blocks = 1;
        }
        let Lengths::Only(lengths) = &need.lengths else { return };
        let is_open =
            |record: &&Record| record.scenario == job.scenario && lengths.iter().any(|length| length.holds(record));
        let shapes = earlier.iter().filter(is_open).map(|record| record.request % job.workload.shapes);
        let shapes = BTreeSet::from_iter(shapes);
        if (1..job.workload.shapes).contains(&shapes.len()) {
            job.portion.shapes = Some(shapes);
        }
    }

    /// Adds blocks and first tokens, once the times of a start and of a request are known.
    pub(super) fn fill(&self, job: &mut Job, need: &Need, jobs: usize) {
        if self.has_fixed_rounds(job) {
            return;
        }
        let cost = self.cost(job);
        let block_ms = cost.total_ms * (job.workload.requests.len() / job.workload.shapes) as f64;
        if self.has_dear_starts() && self.are_requests_free() && !job.workload.is_dealt() {
            let share = EARLY_SHARES_OF_START.get(self.rounds).unwrap_or(&LATER_SHARE_OF_START);
            let time_ms = share * self.start_time.as_secs_f64() * 1e3 / (jobs * self.members.len()) as f64;
            let straight_ms = match self.pace(job) {
                Pace::Token if job.portion.is_paced_only => 0.0,
                Pace::Token if job.all_straight => block_ms,
                Pace::Token => cost.total_ms,
                Pace::Request | Pace::Load => 0.0,
            };
            let blocks = (time_ms / (block_ms + straight_ms)).round() as usize;
            job.workload.blocks = job.workload.blocks.max(blocks.min(MOST_BLOCKS));
        }
        let is_unknown = self.rounds < 2;
        if self.takes_first_tokens(job) && (need.waits_for_ttft() || is_unknown) {
            let share = if need.waits_for_ttft() { 1.0 } else { EARLY_SHARE_FOR_FIRST_TOKENS };
            let passes = (share * block_ms * job.workload.blocks as f64 / cost.ttft_ms) as usize;
            let most = MOST_FIRST_TOKEN_PASSES * job.workload.blocks;
            // One more sample is not worth a request's time.
            job.portion.first_token_passes = if passes < 2 { 0 } else { passes.min(most) };
        }
    }

    /// Numbers that may be stored or held to stored ones, and a schedule of arrivals, must always be of the same work.
    fn has_fixed_rounds(&self, job: &Job) -> bool {
        self.members.len() == 1 || self.conditions.as_blessed || self.pace(job) == Pace::Load
    }

    fn takes_first_tokens(&self, job: &Job) -> bool {
        let is_compared = job.checks.iter().any(|check| check.name.metric == Metric::Ttft && check.tolerance.is_some());
        let may_send_them = self.are_requests_free() && self.shortening != Shortening::Nothing;
        is_compared && may_send_them && !job.workload.is_dealt() && self.cost(job).ttft_ms > 0.0
    }
}
