use super::*;
use crate::judge::samples::{over_tolerance, plan, result, tolerance, undecided};
use crate::plan::Scenario;

/// `chat` and `long` share their processes, and `other` has its own.
fn setting() -> (Plan, Costs) {
    let mut plan = plan([tolerance("ttft.p50", 0.05)]);
    let like_chat = |name: &str| Scenario { name: name.into(), ..plan.scenarios[0].clone() };
    plan.scenarios.extend([like_chat("long"), like_chat("other")]);
    let second = Duration::from_secs(1);
    let cost =
        |group: &str| Cost { group: group.into(), start: second, pass: second, usual_passes: 4, ..Cost::default() };
    (
        plan,
        [("chat", "chat"), ("long", "chat"), ("other", "other")].map(|(name, group)| (name.into(), cost(group))).into(),
    )
}

fn after(rounds: usize) -> Spent {
    Spent { rounds, whole_rounds: rounds, time: Duration::from_secs(10), all_requests: false }
}

fn suspect() -> CheckResult {
    let mut suspect = result([undecided(true)]);
    suspect.evidence.is_suspect = true;
    suspect
}

/// The scenarios of the next round.
fn served(chat: CheckResult, spent: Spent) -> String {
    let (plan, costs) = setting();
    match next(&plan, &costs, &[chat], spent, 0) {
        Next::Round(round) => Vec::from_iter(round.into_keys()).join(" "),
        Next::Stop => String::new(),
    }
}

#[test]
fn nothing_passes_on_one_whole_round() {
    assert_eq!(served(result([]), after(1)), "chat long other");
    assert_eq!(served(result([]), Spent { whole_rounds: 1, ..after(3) }), "chat long other");
    assert_eq!(served(result([]), after(2)), "");
}

#[test]
fn an_open_check_gets_all_that_its_processes_serve_and_a_suspect_only_its_own() {
    assert_eq!(served(result([undecided(false)]), after(2)), "chat long");
    assert_eq!(served(suspect(), after(1)), "chat");
}

#[test]
fn a_suspect_that_has_its_processes_to_itself_takes_no_round_from_another_target() {
    let (plan, costs) = setting();
    let results = [CheckResult { subject: "other".into(), ..suspect() }, result([undecided(false)])];
    let Next::Round(round) = next(&plan, &costs, &results, after(5), 0) else { panic!("it has stopped") };
    assert_eq!((Vec::from_iter(round.keys()).len(), round["other"].straight_passes), (3, 1));
}

#[test]
fn a_failure_ends_the_run() {
    assert_eq!(served(result([Finding::Drifted]), after(1)), "");
}

#[test]
fn only_what_looks_slower_gets_overtime_and_never_past_a_quota() {
    let late = Spent { time: Duration::from_secs(1_000_000), ..after(2) };
    assert_eq!(served(result([undecided(false)]), late), "");
    assert_eq!(served(suspect(), late), "chat");
    assert_eq!(served(suspect(), Spent { all_requests: true, ..late }), "");
}

#[test]
fn the_requests_of_a_round_follow_the_root_of_its_fixed_cost() {
    let passes = |start_s: u64, is_fixed: bool| {
        let (plan, mut open) = (plan([tolerance("ttft.p50", 0.01)]), result([undecided(false)]));
        open.evidence.variance = Some(Variance::assumed(0.01, 0.0205));
        let (start, pass) = (Duration::from_secs(start_s), Duration::from_secs(1));
        let costs = [("chat".into(), Cost { start, pass, usual_passes: 3, is_fixed, ..Cost::default() })].into();
        let Next::Round(round) = next(&plan, &costs, &[open], after(2), 0) else { panic!("it has stopped") };
        round["chat"].passes
    };
    // One pass of warm-up is part of the fixed cost.
    assert_eq!([0, 3, 99].map(|start_s| passes(start_s, false)), [2, 4, 20]);
    assert_eq!(passes(99, true), 3);
}

#[test]
fn a_stopped_run_names_its_limit_and_what_the_widest_check_needs() {
    let (mut plan, _) = setting();
    (plan.measure.time_limit, plan.measure.max_rounds) = (Duration::from_secs(12), 40);
    let needing = |needed| {
        result([Finding::Undecided {
            advice: Advice::MoreRounds { needed, found: 2, would_pass: None },
            looks_slower: false,
        }])
    };
    let time = |seconds| RunLimit::Time { seconds };
    let reached = |limit, needed: &[RunLimit]| Some(Note::LimitReached { limit, needed: needed.into() });
    assert_eq!(limit_reached(&plan, &[needing(12)], after(2)), reached(time(12.0), &[time(120.0)]));
    let both = [time(240.0), RunLimit::Rounds(48)];
    assert_eq!(limit_reached(&plan, &[needing(12), needing(24)], after(2)), reached(time(12.0), &both));
    assert_eq!(limit_reached(&plan, &[result([undecided(false)])], after(40)), reached(RunLimit::Rounds(40), &[]));
    for results in [[result([]), result([])], [needing(24), result([over_tolerance(2.0)])]] {
        assert_eq!(limit_reached(&plan, &results, after(40)), None);
    }
}
