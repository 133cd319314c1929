use std::time::Duration;

use latency_gate_core::note::{Disturbance, Note};
use latency_gate_core::plan::Plan;
use latency_gate_core::record::Record;
use latency_gate_core::record::usage::Usage;

use super::MOST_REDONE;
use super::scripted::{Cue, ScriptedHost, plan};

fn chat(keys: &str) -> Plan {
    plan(&format!(
        "measure: {{ turns: request, long_life: 0 }}\nscenarios: {{ chat: {{ target: engine, prompts: {{ tokens: [8] }}, output_tokens: 2, {keys} }} }}"
    ))
}

#[test]
fn of_three_sides_any_two_lead_and_load_first_equally_often() {
    let (plan, host) = (chat("requests: 2"), ScriptedHost::new());
    let sides = ['a', 'b', 'c'].map(|name| host.side(name, &plan, |cue: Cue| cue.answer(10.0, 1.0)));
    let mut run = host.open(&plan, &sides.each_ref());
    run.measure(2).unwrap();
    assert_eq!(host.world().log, "abccbacbaabc");
    let loaded_first =
        |side| run.observations(side).records.iter().map(|record| record.loaded_first.unwrap()).collect::<Vec<_>>();
    assert_eq!(
        [0, 1, 2].map(loaded_first),
        [[true, true, false, false], [false, false, true, true], [false, false, true, true]]
    );
}

#[test]
fn a_far_percentile_gets_more_blocks_unless_the_config_states_the_requests() {
    let places = |keys: &str| {
        let (plan, host) =
            (chat(&format!("checks: {{ ttft.p95: {{ tolerance: 10% }} }}, {keys}")), ScriptedHost::new());
        let side = host.side('a', &plan, |cue: Cue| cue.answer(10.0, 1.0));
        let mut run = host.open(&plan, &[&side]);
        run.measure(2).unwrap();
        let second_round = run.candidate().records.iter().filter(|record| record.round == 1);
        second_round.map(|record| (record.process.unwrap(), record.block.unwrap(), record.request)).collect::<Vec<_>>()
    };
    assert_eq!(places(""), (0..8).map(|request| (1, request / 4, request)).collect::<Vec<_>>());
    assert_eq!(places("requests: 2"), [(1, 0, 0), (1, 0, 1)]);
}

/// What the candidate's first process showed, beside a baseline with the same script.
fn first_usage(keys: &str, script: fn(Cue) -> Record) -> Usage {
    let scenario = "target: engine, prompts: { tokens: [8] }, output_tokens: 2";
    let (plan, host) = (plan(&format!("scenarios: {{ chat: {{ {scenario}, {keys} }} }}")), ScriptedHost::new());
    let sides = ['a', 'b'].map(|name| host.side(name, &plan, script));
    let mut run = host.open(&plan, &sides.each_ref());
    run.measure(1).unwrap();
    run.candidate().processes_of("chat").next().unwrap().usage.clone()
}

#[test]
fn a_soak_makes_up_the_requests_that_an_error_rate_lacks() {
    let soak = |keys| first_usage(keys, |cue| cue.answer(500.0, 1.0)).soak.unwrap().requests;
    assert_eq!(soak("requests: 4"), 20);
    // One more runs straight through.
    assert_eq!(soak("requests: 4, checks: { error_rate: { budget: 1% } }"), 36 - 5);
    assert_eq!(soak("requests: 30, checks: { error_rate: { budget: 1% } }"), 20);
}

#[test]
fn a_first_requests_reset_counts_once_towards_the_load_time() {
    let usage = first_usage("checks: { load_time: { tolerance: 25% } }", |cue| {
        let reset_ms = Some(if cue.number == 0 { 40.0 } else { 0.0 });
        Record { reset_ms, untimed_ms: reset_ms, ..cue.answer(10.0, 1.0) }
    });
    assert_eq!(usage.first_request_ms, Some(40.0));
}

/// Gives each kept round's TTFT, which is the number of its attempt, and the run's notes.
fn with_heat_in(is_hot: fn(usize) -> bool) -> (Vec<f64>, Vec<Note>) {
    let (plan, host) = (chat("requests: 1"), ScriptedHost::new());
    let heated = host.clone();
    let side = host.side('a', &plan, move |cue: Cue| {
        heated.world().thermal_events += u64::from(is_hot(cue.life));
        cue.answer(cue.life as f64, 1.0)
    });
    let mut run = host.open(&plan, &[&side]);
    run.measure(3).unwrap();
    (run.candidate().records.iter().filter_map(|record| record.ttft_ms).collect(), run.notes().cloned().collect())
}

#[test]
fn a_disturbed_round_is_redone_and_leaves_no_record() {
    let (kept, notes) = with_heat_in(|attempt| attempt == 1);
    assert_eq!(kept, [0.0, 2.0, 3.0]);
    assert_eq!(notes, [Note::RoundRedone { round: 2, cause: Disturbance::CpuThrottled }]);
}

#[test]
fn a_machine_that_is_always_disturbed_still_finishes_and_says_so_once() {
    let (kept, notes) = with_heat_in(|_| true);
    assert_eq!(kept, [5.0, 6.0, 7.0]);
    assert_eq!(notes[MOST_REDONE..], [Note::Disturbed(Disturbance::CpuThrottled)]);
}

#[test]
fn a_cold_machines_first_round_is_no_estimate_of_the_others() {
    let (plan, host) = (chat("requests: 1"), ScriptedHost::new());
    let side = host.side('a', &plan, |cue: Cue| cue.answer(if cue.life == 0 { 17_000.0 } else { 500.0 }, 500.0));
    let mut run = host.open(&plan, &[&side]);
    run.measure(1).unwrap();
    assert_eq!(run.time_for(3), None);
    run.measure(2).unwrap();
    assert_eq!(run.time_for(3), Some(3 * Duration::from_millis(2001)));
}
