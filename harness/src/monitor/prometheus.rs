//! The monitor's counts in Prometheus's text format.

use super::Totals;
use super::histogram::{BUCKETS_A_DOUBLING, Histogram, upper_end_ms};

/// From 1 ms to about a minute.
const DOUBLINGS: std::ops::RangeInclusive<usize> = 10..=26;

type Family<T> = (&'static str, &'static str, fn(&Totals) -> &T);

const COUNTERS: [Family<u64>; 4] = [
    ("requests_total", "Requests that have ended.", |totals| &totals.requests),
    ("failures_total", "Requests that failed.", |totals| &totals.failed),
    ("sla_violations_total", "Requests that failed or broke a limit.", |totals| &totals.violations),
    ("dropped_records_total", "Records that were lost before they were drained.", |totals| &totals.dropped_records),
];
const HISTOGRAMS: [Family<Histogram>; 2] = [
    ("ttft_seconds", "Time to the first token.", |totals| &totals.ttft),
    ("tpot_seconds", "A request's mean time for each later token.", |totals| &totals.tpot),
];

pub(super) fn text(monitors: &[(&str, Totals)]) -> String {
    let label = |scenario: &str| {
        format!("scenario=\"{}\"", scenario.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    };
    let head = |name, help, kind| format!("# HELP latency_gate_{name} {help}\n# TYPE latency_gate_{name} {kind}\n");
    let mut text = String::new();
    for (name, help, count) in COUNTERS {
        text += &head(name, help, "counter");
        text.extend(
            monitors
                .iter()
                .map(|(scenario, totals)| format!("latency_gate_{name}{{{}}} {}\n", label(scenario), count(totals))),
        );
    }
    for (name, help, histogram) in HISTOGRAMS {
        text += &head(name, help, "histogram");
        for (scenario, totals) in monitors {
            let (label, Histogram { counts, sum_ms }) = (label(scenario), histogram(totals));
            let mut line = |part: &str, more: String, value: f64| {
                text += &format!("latency_gate_{name}_{part}{{{label}{more}}} {value}\n")
            };
            for last in DOUBLINGS.map(|doubling| doubling * BUCKETS_A_DOUBLING) {
                line(
                    "bucket",
                    format!(",le=\"{}\"", upper_end_ms(last as f64) / 1e3),
                    counts[..=last].iter().sum::<u64>() as f64,
                );
            }
            let count = counts.iter().sum::<u64>() as f64;
            line("bucket", ",le=\"+Inf\"".into(), count);
            line("sum", String::new(), sum_ms / 1e3);
            line("count", String::new(), count);
        }
    }
    text
}
