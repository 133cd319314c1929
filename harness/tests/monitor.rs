use std::time::{Duration, Instant};

use latency_gate_harness::{Sla, SlaMonitor};

fn monitor(name: &str) -> SlaMonitor {
    let [ttft, tpot] = [500, 50].map(|limit| Some(Duration::from_millis(limit)));
    SlaMonitor::new(name, Sla { ttft, tpot, violations: 0.01 })
}

fn serve(monitor: &SlaMonitor, ttft_ms: u64, gap_ms: u64) {
    let start = Instant::now();
    let mut request = monitor.begin_at(start);
    (0..3).for_each(|token| request.tokens_at(1, start + Duration::from_millis(ttft_ms + token * gap_ms)));
    request.finish();
}

#[test]
fn slow_failed_and_dropped_requests_are_violations() {
    let monitor = monitor("chat");
    assert_eq!(monitor.report().meets_sla, None);
    [(500, 50), (501, 10), (100, 80)].into_iter().for_each(|(ttft, gap)| serve(&monitor, ttft, gap));
    monitor.begin().fail("out of memory");
    monitor.begin().finish();
    monitor.begin().discard();
    drop(monitor.begin());
    let report = monitor.report();
    assert_eq!((report.requests, report.failed, report.violations, report.meets_sla), (6, 3, 5, Some(false)));
    assert_eq!(report.worst[0].tpot_ms, Some(80.0));
    assert_eq!(report.trend.iter().map(|minute| minute.violations).sum::<u64>(), 5);
}

#[test]
fn threads_share_the_counts_and_memory_stays_bounded() {
    let monitor = monitor("chat");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..3000).for_each(|index| serve(&monitor, 1 + index % 100, 10)));
        }
    });
    let report = monitor.report();
    assert_eq!((report.requests, report.dropped_records, report.meets_sla), (12_000, 2_000, Some(true)));
    assert!(
        report.ttft_ms.unwrap().iter().zip([50.0, 95.0, 99.0]).all(|(found, exact)| (found / exact - 1.0).abs() < 0.02)
    );
    assert_eq!([(); 2].map(|()| monitor.drain_records(std::io::sink()).unwrap()), [10_000, 0]);
}

#[test]
fn prometheus_text_is_cumulative_and_declares_each_metric_once() {
    let (first, second) = (monitor("a\"b"), monitor("c"));
    [64, 100].into_iter().for_each(|ttft| serve(&first, ttft, 10));
    let text = SlaMonitor::prometheus_of(&[&first, &second]);
    for line in [
        r#"_bucket{scenario="a\"b",le="0.064"} 1"#,
        r#"_bucket{scenario="a\"b",le="0.128"} 2"#,
        r#"_sum{scenario="a\"b"} 0.164"#,
    ] {
        assert!(text.contains(&format!("latency_gate_ttft_seconds{line}\n")), "{text}");
    }
    assert_eq!(text.matches("# TYPE latency_gate_ttft_seconds ").count(), 1);
}
