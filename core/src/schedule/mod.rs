//! What to measure next. The run loop only carries it out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::judge::answers::STARTS_FOR_A_FLOOR;
use crate::judge::cross_check::Disagreement;
use crate::judge::{Advice, CheckResult, Finding, Outlook, REQUESTS_FOR_A_RARE_ONE, ROUNDS_FOR_A_TAIL, Verdict, gpu};
use crate::metric::{Check, Metric, Statistic};
use crate::note::{Note, RunLimit};
use crate::plan::Plan;
use crate::stats::looks::{Looks, STARTS_TO_FAIL, STARTS_TO_PASS};
use crate::stats::variance::{OF_A_REQUEST, ON_THE_SAME_CORES, Variance};

/// One whole round in this many has straight requests, even if no check asks for them.
/// It is odd, so that those rounds alternate in their order of starting.
const STRAIGHT_EVERY: usize = 5;
const MOST_PASSES: usize = 64;
const FEWEST_REAL_RUNS: usize = 2;
/// Of the distance to a verdict, what an interval should take. The rest is for where its value happens to fall.
const SHARE_FOR_THE_INTERVAL: f64 = 0.7;
/// Of the rounds that a check seems to need. That is a rough guess, and a limit that is not reached costs nothing.
const ROOM_IN_A_LIMIT: f64 = 2.0;

/// By scenario.
pub type Costs = BTreeMap<String, Cost>;

/// What a scenario takes, on all sides together. The times are zero until its processes have been warmed up.
#[derive(Debug, Clone, Default)]
pub struct Cost {
    /// Scenarios that share their processes have the same: the name of one of them.
    pub group: String,
    /// Of loading those.
    pub start: Duration,
    /// Of one request of each shape, or under load of the whole schedule.
    pub pass: Duration,
    /// In one pass.
    pub requests: usize,
    /// The passes that the config's `requests` and the checks' need for samples come to.
    pub usual_passes: usize,
    /// It always gets those: its numbers may be stored or held to stored ones, or its requests are rationed.
    pub is_fixed: bool,
    pub in_time_turns: bool,
    /// The routes that call it, on any side.
    pub routes: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Spent {
    pub rounds: usize,
    /// Those that were not for confirming.
    pub whole_rounds: usize,
    pub time: Duration,
    /// Another round would pass an endpoint's `max_requests`.
    pub all_requests: bool,
}

impl Spent {
    fn has_no_time_for_a_round(self, plan: &Plan) -> bool {
        self.time + self.time / self.rounds.max(1) as u32 > plan.measure.time_limit
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Next {
    Round(RoundPlan),
    Stop,
}

/// By scenario. Processes whose scenarios are not all here serve a confirming round.
pub type RoundPlan = BTreeMap<String, Work>;

/// One scenario's part of a round.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Work {
    /// Over its shapes, in the turns that the sides are compared in.
    pub passes: usize,
    /// Further ones, where those turns interrupt a request.
    pub straight_passes: usize,
    /// Of an application, and of each fan-out that calls it.
    pub real_runs: usize,
    /// Its processes go on to a soak.
    pub soak: bool,
    /// Its processes are also asked again what those of an earlier round were.
    pub repeats_answers: bool,
    /// Further starts under the GPU's tracer.
    pub traces: usize,
    /// Why its sides must take turns by request from now on.
    pub needs_request_turns: Option<Disagreement>,
}

/// `results` are those of all rounds so far, and the first `owed_rounds` are whole whatever they show.
pub fn next(plan: &Plan, costs: &Costs, results: &[CheckResult], spent: Spent, owed_rounds: usize) -> Next {
    let planner = Planner { plan, costs, results, spent };
    if spent.rounds > 0 && spent.all_requests {
        return Next::Stop;
    }
    if spent.rounds < owed_rounds.max(1) {
        return Next::Round(planner.round(|_, _| true, false));
    }
    let mut open: Vec<&CheckResult> = results.iter().filter(|result| result.is_open()).collect();
    let has_failed = results.iter().any(|result| result.verdict() == Verdict::Regression);
    if has_failed || spent.rounds >= plan.measure.max_rounds {
        return Next::Stop;
    }
    let is_too_early = spent.whole_rounds < STARTS_TO_PASS;
    if spent.has_no_time_for_a_round(plan) {
        open.retain(|result| gets_overtime(result));
    }

    // Where the clearest has had its starts and is still undecided, the others would be too.
    let had_its_starts =
        |result: &CheckResult| result.looks_slower() && result.evidence.rounds > STARTS_TO_FAIL * spent.whole_rounds;
    let suspects = open.iter().filter(|result| result.evidence.is_suspect || had_its_starts(result));
    let suspects = suspects.filter(|result| planner.can_be_served_apart(result));
    let clearest = suspects.max_by(|a, b| planner.promise(a).total_cmp(&planner.promise(b)));
    if let Some(suspect) = clearest.filter(|result| result.evidence.is_suspect) {
        return Next::Round(planner.round(|name, cost| is_of(suspect, name, cost), true));
    }
    let is_open = |(name, cost): &(&String, &Cost)| is_too_early || open.iter().any(|result| is_of(result, name, cost));
    let groups: BTreeSet<&String> = costs.iter().filter(is_open).map(|(_, cost)| &cost.group).collect();
    if groups.is_empty() {
        return Next::Stop;
    }
    Next::Round(planner.round(|_, cost| groups.contains(&cost.group), false))
}

/// Of a run that has stopped: the limit that left checks open, where no failure did.
pub fn limit_reached(plan: &Plan, results: &[CheckResult], spent: Spent) -> Option<Note> {
    let open = || results.iter().filter(|result| result.is_open());
    open().next().filter(|_| results.iter().all(|result| result.verdict() != Verdict::Regression))?;
    let (most_rounds, most_seconds) = (plan.measure.max_rounds, plan.measure.time_limit.as_secs_f64());
    let limit = match spent {
        Spent { all_requests: true, .. } => return Some(Note::OutOfRequests),
        _ if spent.rounds >= most_rounds => RunLimit::Rounds(most_rounds),
        _ if spent.has_no_time_for_a_round(plan) => RunLimit::Time { seconds: most_seconds },
        _ => return None,
    };
    let factors = open().flat_map(|result| &result.findings).filter_map(|finding| match *finding {
        Finding::Undecided { advice: Advice::MoreRounds { needed, found, .. }, .. } => {
            Some(needed as f64 / found.max(1) as f64)
        }
        _ => None,
    });
    let factor = ROOM_IN_A_LIMIT * factors.fold(0.0, f64::max);
    let (seconds, rounds) = (factor * spent.time.as_secs_f64(), (factor * spent.rounds as f64).round() as usize);
    let needed = [
        (seconds > most_seconds).then_some(RunLimit::Time { seconds }),
        (rounds > most_rounds).then_some(RunLimit::Rounds(rounds)),
    ];
    Some(Note::LimitReached { limit, needed: needed.into_iter().flatten().collect() })
}

/// A round of `bless` or `profile`, which nothing is judged by yet.
pub fn usual_round(costs: &Costs, rounds_so_far: usize) -> RoundPlan {
    let is_first = rounds_so_far == 0;
    let work = |cost: &Cost| Work {
        passes: cost.usual_passes,
        straight_passes: 1,
        real_runs: cost.usual_passes.max(FEWEST_REAL_RUNS),
        soak: is_first,
        repeats_answers: (1..=STARTS_FOR_A_FLOOR).contains(&rounds_so_far),
        // Numbers that are stored cannot be given more starts later.
        traces: if is_first { gpu::TRACES_TO_FAIL } else { 0 },
        needs_request_turns: None,
    };
    costs.iter().map(|(name, cost)| (name.clone(), work(cost))).collect()
}

/// The time limit must not let go of what looks slower.
fn gets_overtime(result: &CheckResult) -> bool {
    match result.outlook() {
        Outlook::WithinLimits => false,
        Outlook::Slower => result.evidence.rounds < STARTS_TO_FAIL,
        Outlook::FarSlower => true,
    }
}

/// Whether a result rests on that scenario.
fn is_of(result: &CheckResult, scenario: &str, cost: &Cost) -> bool {
    result.subject == scenario || cost.routes.contains(&result.subject)
}

struct Planner<'a> {
    plan: &'a Plan,
    costs: &'a Costs,
    results: &'a [CheckResult],
    spent: Spent,
}

impl Planner<'_> {
    /// Otherwise a round of its scenarios is a whole one, and the other open checks need theirs as much.
    fn can_be_served_apart(&self, suspect: &CheckResult) -> bool {
        let (own, others): (Vec<_>, Vec<_>) = self.costs.iter().partition(|(name, cost)| is_of(suspect, name, cost));
        own.iter().any(|(_, cost)| others.iter().any(|(_, other)| other.group == cost.group))
    }

    /// One failure settles a run, so the suspect that can fail soonest comes first.
    fn promise(&self, suspect: &CheckResult) -> f64 {
        let costs = self.costs.iter().filter(|(name, cost)| is_of(suspect, name, cost));
        let seconds: f64 = costs.map(|(_, cost)| (cost.start + cost.pass).as_secs_f64()).sum();
        let tolerance = suspect.evidence.tolerance.unwrap_or(0.0);
        let of_answers = suspect.evidence.rate.filter(|_| suspect.metric == Some(Metric::OutputMismatch));
        let change = of_answers.and_then(|rate| rate.candidate.value).unwrap_or_else(|| largest_change(suspect));
        (change - tolerance / 2.0) * (suspect.evidence.rounds.max(1) as f64 / seconds.max(f64::EPSILON)).sqrt()
    }

    fn round(&self, is_served: impl Fn(&str, &Cost) -> bool, is_confirming: bool) -> RoundPlan {
        let served: Vec<(&String, &Cost)> = self.costs.iter().filter(|(name, cost)| is_served(name, cost)).collect();
        let work = |&(name, cost): &(&String, &Cost)| {
            let beside = served.iter().filter(|(_, other)| other.group == cost.group);
            // Every shape is served once to warm up, and the others at least once more.
            let fixed = cost.start + 2 * beside.map(|(_, other)| other.pass).sum::<Duration>() - cost.pass;
            (name.clone(), self.work(name, cost, fixed, is_confirming))
        };
        served.iter().map(work).collect()
    }

    fn work(&self, scenario: &str, cost: &Cost, fixed: Duration, is_confirming: bool) -> Work {
        let is_first = self.spent.rounds == 0;
        let mut work = Work {
            passes: if cost.is_fixed { cost.usual_passes } else { 1 },
            straight_passes: usize::from(!is_confirming && self.spent.whole_rounds.is_multiple_of(STRAIGHT_EVERY)),
            real_runs: if cost.is_fixed { cost.usual_passes.max(FEWEST_REAL_RUNS) } else { FEWEST_REAL_RUNS },
            soak: is_first,
            ..Work::default()
        };
        let checks = self.plan.checks().filter(|(subject, _)| *subject == scenario || cost.routes.contains(*subject));
        for (subject, check) in checks {
            let name = check.name.to_string();
            let results = self.results.iter().filter(|result| result.subject == subject && result.check == name);
            let result = results.max_by_key(|result| result.is_open());
            let (metric, is_open) = (check.name.metric, result.is_none_or(CheckResult::is_open));
            if metric.is_traced() && is_open {
                work.traces = if is_first { 1 } else { gpu::TRACES_TO_FAIL - 1 };
            }
            if check.is_of_answers() && result.is_some_and(|found| found.is_open() && found.looks_slower()) {
                (work.passes, work.repeats_answers) = (work.passes.max(cost.usual_passes), true);
            }
            if !check.is_of_requests_speed() || metric.counts_calls() {
                continue;
            }
            // These rest on samples that can be counted, and not on a variance.
            if is_open && (subject != scenario || check.name.statistic != Statistic::MEDIAN) {
                // `requests` is sized for more rounds than a failure takes.
                let enough = (cost.usual_passes * ROUNDS_FOR_A_TAIL).div_ceil(STARTS_TO_FAIL);
                work.passes = work.passes.max(if cost.is_fixed { cost.usual_passes } else { enough });
                if subject != scenario && check.name.statistic.is_far() && !cost.is_fixed {
                    work.real_runs = work.real_runs.max(enough);
                }
            }
            // It only lacks requests, which are cheaper than further starts.
            if !cost.is_fixed && result.is_some_and(|found| found.evidence.is_thin && found.verdict() == Verdict::Pass)
            {
                let for_a_start = fixed.div_duration_f64(cost.pass) as usize;
                work.passes =
                    work.passes.max(REQUESTS_FOR_A_RARE_ONE.div_ceil(2 * cost.requests.max(1)).min(for_a_start));
            }
            if is_open && check.budget.is_some() {
                work.passes = work.passes.max(cost.usual_passes);
                work.straight_passes = if is_confirming { 0 } else { cost.usual_passes };
            }
            if !cost.is_fixed && subject == scenario {
                work.passes = work.passes.max(self.passes(check, result, cost, fixed));
            }
        }
        let open = self.results.iter().filter(|result| result.is_open() && is_of(result, scenario, cost));
        for finding in open.flat_map(|result| &result.findings) {
            match finding {
                _ if finding.is_of_other_answers() => {}
                Finding::TurnsDisagree(found) => work.needs_request_turns = Some(*found),
                Finding::Unconfirmed(found) if matches!(**found, Finding::InSoak(_)) => work.soak = true,
                Finding::Unconfirmed(_) | Finding::SlowerStraightThrough | Finding::NotSlowerStraightThrough { .. } => {
                    work.straight_passes = work.straight_passes.max(work.passes);
                }
                _ => {}
            }
        }
        work
    }

    /// The number that gives the most precision a second (Kalibera and Jones, "Rigorous benchmarking in reasonable
    /// time", 2013), unless fewer are enough for the check's verdict.
    fn passes(&self, check: &Check, result: Option<&CheckResult>, cost: &Cost, fixed: Duration) -> usize {
        let of_a_request = if cost.in_time_turns { OF_A_REQUEST / 2.0 } else { OF_A_REQUEST };
        let variance = match result {
            Some(result) => result.evidence.variance,
            None => Some(Variance::assumed(ON_THE_SAME_CORES, of_a_request)),
        };
        let (Some(variance), Some(tolerance)) = (variance, check.tolerance) else { return cost.usual_passes };
        let pass_s = cost.pass.as_secs_f64().max(f64::EPSILON);
        let best = (fixed.as_secs_f64() / pass_s * variance.of_a_request / variance.between_processes).sqrt();
        // The time limit must leave room for the starts that a failure takes.
        let in_time = self.plan.measure.time_limit.as_secs_f64() / (2 * STARTS_TO_FAIL) as f64 / pass_s;
        let most = (best.min(in_time) as usize).clamp(1, MOST_PASSES);

        if self.spent.whole_rounds >= STARTS_TO_PASS
            && result.is_some_and(|found| found.is_open() && !found.looks_slower())
        {
            return most;
        }

        let change = result.map_or(0.0, largest_change);
        let distance = if change > tolerance { change - tolerance / 2.0 } else { tolerance - change.max(0.0) };
        let risk = Looks::up_to(self.plan.measure.max_rounds).risk(1).false_pass;
        let is_enough = |&passes: &usize| {
            variance.margin_after(STARTS_TO_PASS, passes, risk) <= SHARE_FOR_THE_INTERVAL * distance.ln_1p()
        };
        (1..most).find(is_enough).unwrap_or(most)
    }
}

fn largest_change(result: &CheckResult) -> f64 {
    result.evidence.changes().filter_map(|change| change.value).reduce(f64::max).unwrap_or(0.0)
}

#[cfg(test)]
mod tests;
