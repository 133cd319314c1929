//! Giving slower results their causes, and saying what differs between two sides.

use std::cmp::Reverse;
use std::time::Instant;

use latency_gate_core::describe::Details;
use latency_gate_core::describe::inventory::{Difference, Inventory, Topic};
use latency_gate_core::explain::focus::Focus;
use latency_gate_core::explain::{Stage, work};
use latency_gate_core::judge::{CheckResult, Verdict};
use latency_gate_core::metric::Metric;
use latency_gate_core::note::Note;

use crate::baseline::Recipe;
use crate::commands::decide::ComparisonPlan;
use crate::commands::explain::{self, Task};
use crate::run::{Run, Side};
use crate::target::{Launch, inventory};

/// Where an untimed pass finds none, a result keeps the phases that the judge gave it.
pub fn explain<'q>(
    results: &mut [CheckResult],
    plan_of: impl Fn(&CheckResult) -> &'q ComparisonPlan<'q>,
    run: &mut Run,
    details: &mut Details,
) -> Vec<Note> {
    let mut slower: Vec<&mut CheckResult> =
        results.iter_mut().filter(|result| needs_a_cause(result) && !run.has_crashed(&result.subject)).collect();
    slower.sort_by_key(|result| Reverse(result.verdict()));
    for result in slower.iter_mut().filter(|result| result.metric.is_some_and(|metric| !Stage::of(metric).is_empty())) {
        let target = run.sides[plan_of(result).candidate].target_name(&result.subject);
        let sides = target.and_then(|name| details.targets.get(name)).map(|target| &target.sides);
        result
            .evidence
            .work
            .extend(sides.and_then(|sides| work::of_threads(sides.baseline.as_ref()?, sides.candidate.as_ref()?)));
    }
    let task = |result: &CheckResult| {
        let planned = plan_of(result);
        let focus = Focus::of(result, &planned.comparison(run), |scenario| run.shapes(scenario))?;
        let sides = vec![planned.baseline?, planned.candidate];
        Some(Task { sides, focus, is_of_gpu_work: result.metric.is_some_and(Metric::is_traced) })
    };
    let (tasks, slower): (Vec<_>, Vec<_>) =
        slower.into_iter().filter_map(|result| Some((task(result)?, result))).unzip();

    if tasks.is_empty() {
        return Vec::new();
    }

    let (started, time) = (Instant::now(), explain::usual_time(run));
    let (answers, notes) = explain::answer(run, &tasks, time);
    details.explaining_seconds = Some(started.elapsed().as_secs_f64());
    for ((result, task), answer) in slower.into_iter().zip(&tasks).zip(answers) {
        let causes = answer.causes(task);
        if !causes.is_empty() {
            result.evidence.causes = causes;
        }
        if !answer.is_empty() {
            details.add_explanation(answer.explanation);
        }
    }
    notes
}

fn needs_a_cause(result: &CheckResult) -> bool {
    result.is_slower() || result.verdict() == Verdict::Regression
}

/// Of those that need a cause.
pub fn worst(results: &[CheckResult]) -> Option<&CheckResult> {
    results.iter().filter(|result| needs_a_cause(result)).min_by_key(|result| Reverse(result.verdict()))
}

/// Between a comparison's sides. Of stored numbers, only the `recipe` is known.
pub fn differences(planned: &ComparisonPlan, run: &Run, recipe: Option<&Recipe>, details: &Details) -> Vec<Difference> {
    let (baseline, candidate) = (planned.baseline.map(|side| run.sides[side]), run.sides[planned.candidate]);

    let mut differences = Vec::new();
    for scenario in candidate.recipe.scenarios.keys() {
        if let Some(baseline) = baseline {
            let Some((before, after)) = launch(baseline, scenario).zip(launch(candidate, scenario)) else { continue };
            differences.extend(before.inventory.differences(&after.inventory));
            differences.extend(before.scripts.differences(&after.scripts));
        } else {
            let stored =
                recipe.and_then(|recipe| settings(recipe, scenario)).zip(settings(&candidate.recipe, scenario));
            differences.extend(stored.into_iter().flat_map(|(before, after)| before.differences(&after)));
        }
    }
    // What the workers really chose says more than `auto`.
    for sides in details.targets.values().map(|target| &target.sides) {
        let [baseline, candidate] = [&sides.baseline, &sides.candidate].map(|side| side.as_ref()?.dtype.clone());
        if baseline.is_some() && candidate.is_some() && baseline != candidate {
            differences.retain(|found| found.topic != Topic::Dtype);
            differences.push(Difference { topic: Topic::Dtype, name: "dtype".into(), baseline, candidate });
        }
    }
    differences.sort();
    differences.dedup();
    differences
}

fn launch<'a>(side: &'a Side, scenario: &str) -> Option<&'a Launch> {
    side.targets.get(side.target_name(scenario)?)?.launch()
}

fn settings(recipe: &Recipe, scenario: &str) -> Option<Inventory> {
    Some(inventory::of_settings(recipe.targets.get(&recipe.scenarios.get(scenario)?.target)?))
}
