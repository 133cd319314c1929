//! A worker's own times against the gate's clock. A sleep is never shorter than asked, so these verdicts are exact.

use crate::project::{CONFIG, Project};

fn findings_with(settings: &str, reset: &str) -> serde_json::Value {
    let project = Project::with(
        &CONFIG.replace("rounds: 6", "rounds: 2, max_rounds: 10, turns: request").replace("requests: 2", "requests: 1"),
    );
    project.set(reset);
    project.commit();
    project.bless();
    project.set(settings);
    let run = project.json("check").verdict("error");
    run.check("chat", "tpot.p50")["findings"].clone()
}

#[test]
fn work_off_the_workers_clock_does_not_pass() {
    assert_eq!(findings_with("ON_REQUEST='sleep 0.2'", "")[0], "untimed_work_grew");
}

#[test]
fn a_reset_that_grew_is_named() {
    assert_eq!(findings_with("ON_REQUEST='sleep 0.2' RESET=10000", "RESET=1")[0], "reset_grew");
}

#[test]
fn gaps_of_zero_do_not_pass() {
    assert!(findings_with("GAP=0", "").as_array().unwrap().contains(&"time_is_zero".into()));
}

#[test]
fn times_in_seconds_do_not_pass() {
    let findings = findings_with("ON_REQUEST='sleep 0.13' TTFT=0.1 GAP=0.01", "");
    assert_eq!(findings[0], "clock_disagrees");
}
