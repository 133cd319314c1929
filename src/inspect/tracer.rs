//! Having the CUDA driver load the tracer into a target, and collecting what it logs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use latency_gate_core::explain::gpu::Activity;
use tempfile::TempDir;

use super::trace::Trace;
use super::{cupti, terms};
use crate::target::Launch;

/// Empty where the gate was built for a system without CUDA.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libtracer.so"));
const LIBRARY_NAME: &str = "liblatency-gate-tracer.so";
const LOG_NAME: &str = "trace";
/// The tracer flushes twenty times a second.
const TIME_TO_FLUSH: Duration = Duration::from_secs(5);
const PULSE: Duration = Duration::from_millis(60);

/// For one start of a target. Each error says why there is no trace.
pub struct Tracer {
    folder: TempDir,
}

impl Tracer {
    pub fn new() -> Result<Self, String> {
        if LIBRARY.is_empty() {
            return Err("this build of the gate has no tracer; it needs Linux with glibc".into());
        }
        let failed = |error| format!("the tracer cannot be written to the temporary folder ({error}); set `TMPDIR`");
        let folder = TempDir::with_prefix("latency-gate-trace-").map_err(failed)?;
        std::fs::write(folder.path().join(LIBRARY_NAME), LIBRARY).map_err(failed)?;
        Ok(Self { folder })
    }

    /// To start the target with.
    pub fn variables(&self, launch: &Launch) -> BTreeMap<String, String> {
        let inside = |name| self.folder.path().join(name).display().to_string();
        let libraries: Vec<String> = cupti::libraries(launch).iter().map(|path| path.display().to_string()).collect();
        BTreeMap::from([
            ("CUDA_INJECTION64_PATH".into(), inside(LIBRARY_NAME)),
            (terms::FILE_VARIABLE.into(), inside(LOG_NAME)),
            (terms::CUPTI_VARIABLE.into(), libraries.join(":")),
        ])
    }

    /// Of all the target's processes between those times, in the order of their starts. The target must still run.
    pub fn collect(&self, since: SystemTime, until_ns: u64) -> Result<Vec<Activity>, String> {
        let files = self.folder.path().read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let logs: Vec<PathBuf> = files.filter(|path| path.file_stem().is_some_and(|stem| stem == LOG_NAME)).collect();
        if logs.is_empty() {
            return Err("the CUDA driver did not load the tracer; the target must use CUDA itself, outside any \
                        container that it starts, and `TMPDIR` must allow programs"
                .into());
        }
        let mut awaited = tempfile::Builder::new();
        let _awaited = awaited.prefix(LOG_NAME).suffix(terms::WAITING_ENDING).rand_bytes(0).tempfile_in(&self.folder);
        let (mut activities, asked) = (Vec::new(), Instant::now());
        for log in logs {
            let trace = read_flushed(&log, until_ns, asked)?;
            let was_written_since = log.metadata().and_then(|found| found.modified()).is_ok_and(|time| time >= since);
            if trace.flushed_ns < until_ns && was_written_since {
                return Err("a process that used the GPU ended before its last records were written".into());
            }
            if trace.dropped > 0 {
                return Err(format!(
                    "CUPTI dropped {} records, or their work never ended; free some memory, or shorten the answers",
                    trace.dropped
                ));
            }
            activities.extend(trace.activities);
        }
        activities.sort_by_key(|activity| activity.span_ns.start);
        Ok(activities)
    }
}

fn read_flushed(log: &Path, until_ns: u64, asked: Instant) -> Result<Trace, String> {
    let process = Path::new("/proc").join(log.extension().unwrap_or_default());
    loop {
        std::thread::sleep(PULSE);
        // Such as one that only asked how many cards there are.
        let has_ended = !process.exists();
        let bytes = std::fs::read(log).map_err(|error| format!("the trace cannot be read ({error})"))?;
        let trace = Trace::parse(&String::from_utf8_lossy(&bytes))?;
        if trace.flushed_ns >= until_ns || has_ended {
            return Ok(trace);
        }
        if asked.elapsed() > TIME_TO_FLUSH {
            return Err("the tracer stopped writing; check the free space in the temporary folder".into());
        }
    }
}
