//! A trace of the GPU, summed up for a token and compared with another.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Cause, CauseKind, Stage, Window, largest_first};

/// One kernel's time moved by up to 3% between processes.
const NOISE_OF_A_KERNEL: f64 = 0.08;
/// Of all GPU time. A smaller growth of a kernel that runs no more often is not named.
const LEAST_SHARE: f64 = 0.005;
/// A count is a mean over tokens, so this is one launch in every hundred.
const LEAST_COUNT: f64 = 0.01;

/// One thing that the GPU did.
#[derive(Debug, Clone, PartialEq)]
pub struct Activity {
    /// Unix times.
    pub span_ns: Range<u64>,
    pub operation: Operation,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Operation {
    Kernel { name: String },
    Copy { direction: Direction, bytes: u64 },
    Memset,
}

/// The names are the CUDA driver's.
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
pub enum Direction {
    #[strum(serialize = "memcpy HtoD")]
    ToGpu,
    #[strum(serialize = "memcpy DtoH")]
    ToHost,
    #[strum(serialize = "memcpy DtoD")]
    WithinGpus,
}

/// Means for one token, or for one prefill.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuWork {
    /// In which the GPU did anything. What overlaps counts once.
    pub time_ms: f64,
    pub kernels: f64,
    /// Copies back to the host.
    pub reads: f64,
    pub bytes_to_host: f64,
    pub bytes_to_gpu: f64,
    pub bytes_within: f64,
    /// By name.
    pub operations: BTreeMap<String, Tally>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub is_kernel: bool,
    pub count: f64,
    pub time_ms: f64,
}

impl Operation {
    fn name(&self) -> &str {
        match self {
            Self::Kernel { name } => name,
            Self::Copy { direction, .. } => direction.into(),
            Self::Memset => "memset",
        }
    }
}

impl GpuWork {
    /// `activities` are in the order of their starts, and `windows` of one request. `None` if no kernel ran in them.
    pub fn of(activities: &[Activity], windows: &[Window], stage: Stage) -> Option<Self> {
        let (mut work, mut tokens) = (Self::default(), 0);
        for window in with_exact_ends(windows, activities).iter().filter(|window| window.stage == stage) {
            tokens += window.tokens;
            let mut busy_until = 0;
            for activity in starting_in(activities, &window.span_ns) {
                let Range { start, end } = activity.span_ns;
                work.time_ms += end.saturating_sub(start.max(busy_until)) as f64 / 1e6;
                busy_until = busy_until.max(end);
                work.count(activity);
            }
        }
        (work.kernels > 0.0).then(|| work.divided_by(tokens as f64))
    }

    fn count(&mut self, Activity { span_ns, operation }: &Activity) {
        let tally = self.operations.entry(operation.name().to_owned()).or_default();
        tally.count += 1.0;
        tally.time_ms += span_ns.end.saturating_sub(span_ns.start) as f64 / 1e6;
        match *operation {
            Operation::Kernel { .. } => {
                tally.is_kernel = true;
                self.kernels += 1.0;
            }
            Operation::Copy { direction: Direction::ToHost, bytes } => {
                self.reads += 1.0;
                self.bytes_to_host += bytes as f64;
            }
            Operation::Copy { direction: Direction::ToGpu, bytes } => self.bytes_to_gpu += bytes as f64,
            Operation::Copy { direction: Direction::WithinGpus, bytes } => self.bytes_within += bytes as f64,
            Operation::Memset => {}
        }
    }

    fn divided_by(mut self, tokens: f64) -> Self {
        let Self { time_ms, kernels, reads, bytes_to_host, bytes_to_gpu, bytes_within, operations } = &mut self;
        let of_operations = operations.values_mut().flat_map(|tally| [&mut tally.count, &mut tally.time_ms]);
        for sum in [time_ms, kernels, reads, bytes_to_host, bytes_to_gpu, bytes_within].into_iter().chain(of_operations)
        {
            *sum /= tokens;
        }
        self
    }
}

fn starting_in<'a>(activities: &'a [Activity], span_ns: &Range<u64>) -> &'a [Activity] {
    let before = |time| activities.partition_point(|activity| activity.span_ns.start < time);
    &activities[before(span_ns.start)..before(span_ns.end.max(span_ns.start))]
}

/// A token ends with its read back to the host, which is known far better than when the gate saw the token.
fn with_exact_ends(windows: &[Window], activities: &[Activity]) -> Vec<Window> {
    let mut windows = windows.to_vec();
    if let [prefill, decoding] = &mut windows[..]
        && prefill.is_estimated
    {
        let request = starting_in(activities, &(prefill.span_ns.start..decoding.span_ns.end));
        let is_read =
            |activity: &&Activity| matches!(activity.operation, Operation::Copy { direction: Direction::ToHost, .. });
        let ends: Vec<u64> = request.iter().filter(is_read).map(|read| read.span_ns.end).collect();
        let tokens = decoding.tokens + 1;
        // Where every token reads as often, no clock is needed.
        let by_count =
            ends.chunks(ends.len().div_ceil(tokens).max(1)).next().filter(|_| ends.len().is_multiple_of(tokens));
        let nearest = ends.iter().min_by_key(|end| end.abs_diff(prefill.span_ns.end));
        if let Some(&first_token) = by_count.and_then(<[u64]>::last).or(nearest) {
            prefill.span_ns.end = first_token;
            decoding.span_ns.start = first_token;
        }
    }
    windows
}

/// Every operation of either side, largest growth first.
pub fn side_by_side(baseline: &GpuWork, candidate: &GpuWork, stage: Stage) -> Vec<Cause> {
    let names: BTreeSet<&String> = baseline.operations.keys().chain(candidate.operations.keys()).collect();
    let row = |name: &String| {
        let [before, after] = [baseline, candidate].map(|work| work.operations.get(name).copied().unwrap_or_default());
        Cause {
            name: name.clone(),
            baseline_ms: before.time_ms,
            candidate_ms: after.time_ms,
            kind: if before.is_kernel || after.is_kernel { CauseKind::Kernel } else { CauseKind::Copy },
            stage,
            counts: Some([before.count, after.count]),
            ..Cause::default()
        }
    };
    let mut rows: Vec<Cause> = names.into_iter().map(row).collect();
    largest_first(&mut rows);
    rows
}

/// The operations that run more often, or for longer than noise explains.
pub fn causes(baseline: &GpuWork, candidate: &GpuWork, stage: Stage) -> Vec<Cause> {
    let takes_longer = |cause: &Cause| {
        cause.growth_ms() > f64::max(NOISE_OF_A_KERNEL * cause.baseline_ms, LEAST_SHARE * baseline.time_ms)
    };
    let mut causes = side_by_side(baseline, candidate, stage);
    causes.retain(|cause| added_runs(cause).is_some() || takes_longer(cause));
    causes
}

/// `None` unless it runs more often.
pub fn added_runs(cause: &Cause) -> Option<f64> {
    let [before, after] = cause.counts?;
    Some(after - before).filter(|&added| added >= LEAST_COUNT)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(span_ns: Range<u64>) -> Activity {
        Activity { span_ns, operation: Operation::Kernel { name: "gemm".into() } }
    }

    fn read(span_ns: Range<u64>) -> Activity {
        Activity { span_ns, operation: Operation::Copy { direction: Direction::ToHost, bytes: 4 } }
    }

    #[test]
    fn streams_that_overlap_count_once() {
        let activities = [kernel(0..4_000_000), kernel(1_000_000..2_000_000), kernel(3_000_000..5_000_000)];
        let work = GpuWork::of(&activities, &Window::of_request(0..9_000_000, 9.0, 1), Stage::Prefill).unwrap();
        assert_eq!((work.time_ms, work.kernels, work.operations["gemm"].time_ms), (5.0, 3.0, 7.0));
    }

    #[test]
    fn a_first_token_that_is_seen_late_leaves_the_next_one_its_kernels() {
        let token =
            |start: u64| [kernel(start..start + 10), kernel(start + 20..start + 30), read(start + 80..start + 90)];
        let activities = [token(0), token(100), token(200)].concat();
        let windows = Window::of_request(0..300, 175e-6, 3);
        let of = |stage| GpuWork::of(&activities, &windows, stage).map(|work| (work.kernels, work.reads));
        assert_eq!([of(Stage::Prefill), of(Stage::Decoding)], [Some((2.0, 1.0)); 2]);
    }

    #[test]
    fn a_window_without_a_kernel_was_not_traced() {
        let windows = Window::of_turns(&[0..10, 10..20]);
        assert_eq!(GpuWork::of(&[kernel(1..2), read(11..12)], &windows, Stage::Decoding), None);
    }
}
