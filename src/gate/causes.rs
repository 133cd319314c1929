//! Giving slower cases their causes, and saying what differs between two sides.

use std::cmp::Reverse;
use std::time::Instant;

use latency_gate_core::describe::Details;
use latency_gate_core::describe::inventory::{Difference, Inventory, Topic};
use latency_gate_core::explain::focus::Focus;
use latency_gate_core::judge::{Case, Verdict};
use latency_gate_core::metric::Metric;
use latency_gate_core::note::Note;

use crate::baseline::Recipe;
use crate::gate::decide::Question;
use crate::gate::explain::{self, Inquiry};
use crate::run::{Run, Side};
use crate::target::inventory;

/// Where an untimed pass finds none, a case keeps the phases that the judge gave it.
pub fn explain<'q>(
    cases: &mut [Case],
    question_of: impl Fn(&Case) -> &'q Question<'q>,
    run: &mut Run,
    details: &mut Details,
) -> Vec<Note> {
    let mut slower: Vec<&mut Case> = cases.iter_mut().filter(|case| needs_a_cause(case)).collect();
    slower.sort_by_key(|case| Reverse(case.verdict()));
    let inquiry = |case: &Case| {
        let question = question_of(case);
        let focus = Focus::of(case, &question.trial(run), |scenario| run.shapes(scenario))?;
        let sides = vec![question.baseline?, question.candidate];
        Some(Inquiry { sides, focus, is_of_gpu_work: case.metric.is_some_and(Metric::is_traced) })
    };
    let (inquiries, slower): (Vec<_>, Vec<_>) =
        slower.into_iter().filter_map(|case| Some((inquiry(case)?, case))).unzip();

    if inquiries.is_empty() {
        return Vec::new();
    }

    let (started, time) = (Instant::now(), explain::usual_time(run));
    let (answers, notes) = explain::answer(run, &inquiries, time);
    details.explaining_seconds = Some(started.elapsed().as_secs_f64());
    for ((case, inquiry), answer) in slower.into_iter().zip(&inquiries).zip(answers) {
        let causes = answer.causes(inquiry);
        if !causes.is_empty() {
            case.evidence.causes = causes;
        }
        if !answer.is_empty() {
            details.add_explanation(answer.explanation);
        }
    }
    notes
}

fn needs_a_cause(case: &Case) -> bool {
    case.is_slower() || case.verdict() == Verdict::Regression
}

/// Of those that need a cause.
pub fn worst(cases: &[Case]) -> Option<&Case> {
    cases.iter().filter(|case| needs_a_cause(case)).min_by_key(|case| Reverse(case.verdict()))
}

/// Between a question's sides. Of stored numbers, only the `recipe` is known.
pub fn differences(question: &Question, run: &Run, recipe: Option<&Recipe>, details: &Details) -> Vec<Difference> {
    let (baseline, candidate) = (question.baseline.map(|side| run.sides[side]), run.sides[question.candidate]);

    let mut differences = Vec::new();
    for scenario in candidate.recipe.scenarios.keys() {
        let inventories = match baseline {
            Some(baseline) => whole(baseline, scenario).zip(whole(candidate, scenario)),
            None => recipe.and_then(|recipe| settings(recipe, scenario)).zip(settings(&candidate.recipe, scenario)),
        };
        differences.extend(inventories.into_iter().flat_map(|(before, after)| before.differences(&after)));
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

fn whole(side: &Side, scenario: &str) -> Option<Inventory> {
    Some(side.targets.get(side.target_name(scenario)?)?.launch()?.inventory.clone())
}

fn settings(recipe: &Recipe, scenario: &str) -> Option<Inventory> {
    Some(inventory::of_settings(recipe.targets.get(&recipe.scenarios.get(scenario)?.target)?))
}
