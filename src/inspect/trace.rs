//! Reading the tracer's log, whose lines `tracer/lib.rs` describes.

use std::collections::HashMap;

use latency_gate_core::explain::gpu::{Activity, Direction, Operation};

use super::{cupti, names};

#[derive(Debug, Default)]
pub struct Trace {
    pub activities: Vec<Activity>,
    /// All that finished before this time is there.
    pub flushed_ns: u64,
    pub dropped: u64,
}

impl Trace {
    /// The error says why there is no trace. A last line that is still being written is left out.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut trace, mut kernels) = (Self::default(), HashMap::new());
        for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            let fields: Vec<&str> = line.splitn(7, ' ').collect();
            let number = |text: &str| text.parse::<u64>().map_err(|_| format!("the tracer wrote `{line}`"));
            let operation = match fields[..] {
                ["K", _, _, _, _, _, symbol] => {
                    Operation::Kernel { name: kernels.entry(symbol).or_insert_with(|| names::kernel(symbol)).clone() }
                }
                ["C", _, _, _, kind, bytes] => Operation::Copy { direction: direction(kind), bytes: number(bytes)? },
                ["S", _, _, _, _] => Operation::Memset,
                ["F", time, dropped] => {
                    trace.flushed_ns = trace.flushed_ns.max(number(time)?);
                    trace.dropped = trace.dropped.saturating_add(number(dropped)?);
                    continue;
                }
                ["V", _, ref results @ ..] => {
                    require_success(results)?;
                    continue;
                }
                ["U", version] => return Err(cupti::unreadable(version)),
                ["N"] => return Err(cupti::not_found()),
                _ => continue,
            };
            trace.activities.push(Activity { span_ns: number(fields[1])?..number(fields[2])?, operation });
        }
        Ok(trace)
    }
}

/// By CUPTI's kinds of copies, in which an array is GPU memory too.
fn direction(kind: &str) -> Direction {
    match kind {
        "1" | "3" => Direction::ToGpu,
        "2" | "4" => Direction::ToHost,
        _ => Direction::WithinGpus,
    }
}

fn require_success(results: &[&str]) -> Result<(), String> {
    let mut codes = results.iter().map(|result| result.trim_matches(['[', ']', ',']));
    match codes.find(|&code| code != "0") {
        None => Ok(()),
        Some("35") => Err("CUPTI lacks privileges; set the driver's `NVreg_RestrictProfilingToAdminUsers=0`".into()),
        Some("39") => Err("another profiler holds CUPTI in that process; turn it off".into()),
        Some(code) => Err(format!(
            "CUPTI gave its error {code}; name a CUPTI that is no newer than the driver in `LATENCY_GATE_CUPTI`"
        )),
    }
}

#[cfg(test)]
mod tests;
