//! `profile`: the working tree alone.

use std::time::Duration;

use latency_gate_core::describe::{self, Details};
use latency_gate_core::explain::focus::Focus;
use latency_gate_core::judge::Baseline;
use latency_gate_core::note::Note;
use latency_gate_core::record::{Record, Records};
use latency_gate_core::stats::looks::Looks;

use super::explain::{self, Task};
use super::{Gate, sides};
use crate::error::Result;
use crate::report::model::Overview;
use crate::run::{Conditions, Run};

pub fn profile(gate: &Gate, explains: bool) -> Result<(Overview, Vec<Record>)> {
    let side = sides::working_tree(gate)?;
    let mut run = gate.open(&[&side], Conditions { soaks: true, ..gate.conditions() })?;
    run.measure(gate.plan.measure.rounds)?;

    let looks = Looks::once();
    let comparison = gate.comparison(&run, Baseline::None, looks);
    let (values, (mut details, mut notes)) = (describe::values(&comparison), gate.describe(&run, &comparison));
    if explains {
        notes.extend(explain_all(&mut run, &mut details));
    }
    Ok((Overview::new(values, &notes, details), Records::from(run.candidate()).into()))
}

/// It was asked for, so each scenario has its own time, in which even a slow start-up fits.
fn explain_all(run: &mut Run, details: &mut Details) -> Vec<Note> {
    let set_time = run.conditions.settings.explain.filter(|time| !time.is_zero());
    let time = set_time.unwrap_or(explain::USUAL_TIME + 2 * run.time_for(1).unwrap_or(Duration::ZERO));
    let mut notes = Vec::new();
    for scenario in details.scenarios.keys().cloned().collect::<Vec<_>>() {
        let task = |focus| Task { sides: vec![0], focus, is_of_gpu_work: false };
        let tasks: Vec<_> =
            Focus::all(run.candidate(), &scenario, run.shapes(&scenario)).into_iter().map(task).collect();
        let (answers, errors) = explain::answer(run, &tasks, time);
        details
            .explanations
            .extend(answers.into_iter().filter(|answer| !answer.is_empty()).map(|answer| answer.explanation));
        notes.extend(errors);
    }
    notes
}
