//! `sweep`: the highest rate at which a scenario meets its budgets.

use std::time::{Duration, Instant};

use latency_gate_core::note::Note;
use latency_gate_core::plan::{Arrivals, Load, MOST_REQUESTS, Requests};
use latency_gate_core::schedule;
use latency_gate_core::sweep::{self, Search, Step};

use super::{Gate, sides};
use crate::config::Select;
use crate::console;
use crate::error::{Error, Result};
use crate::report::model::{Outcome, ReferenceKind, Report, Sweep, SweepReport};
use crate::report::words;
use crate::run::{Job, Run};
use crate::text::per_second;
use crate::workload::{Files, Workload};

pub struct Options {
    /// By default half of what one request at a time gives.
    pub from: Option<f64>,
    pub to: f64,
    /// Of each rate.
    pub duration: Duration,
}

/// The gate's plan must have just the one scenario.
pub fn sweep(gate: &Gate, options: &Options) -> Result<Report> {
    let scenario = gate.plan.scenario_meant(None)?;
    let (least_requests, started) = (sweep::requests_needed(scenario)?, Instant::now());
    let requests = scenario.requests.as_ref().ok_or_else(|| Error::input("the scenario has no requests"))?;
    let side = sides::working_tree(gate)?;
    // A fresh start for each step, so that no queue is left over from the last.
    let measure = |load: Load, count: usize| {
        // The scenario's own load is replaced last, since its trace may give the prompts.
        let requests = Requests { count: Some(count.min(MOST_REQUESTS)), ..requests.clone() };
        let mut workload = Workload::new(&requests, Files::in_folder(gate.plan.folder()), gate.seed)?;
        workload.load = Some(load);
        let job = Job::unchecked(&scenario.name, workload);
        let mut run = Run::open(&[&side], vec![job], gate.conditions())?;
        run.add_round(&|costs| schedule::usual_round(costs, 0)).map(|()| run)
    };
    let first = match options.from {
        Some(rate) => rate,
        None => sweep::first_rate(measure(Load { arrivals: None, concurrency: Some(1) }, 4)?.candidate().records)?,
    };

    let mut search = Search::new(first, options.to);
    while let Some(rate) = search.next_rate(started.elapsed() >= gate.plan.measure.time_limit) {
        let count = ((rate * options.duration.as_secs_f64()) as usize).max(least_requests);
        let run = measure(at_rate(requests.load.as_ref(), rate), count)?;
        if search.is_new() {
            sweep::require_an_answer(run.candidate().records)?;
        }
        let mut step = Step::judge(&gate.plan, scenario, rate, run.candidate().records)?;
        let outcome = step.shortfall.as_ref().map_or("within the budgets".into(), words::shortfall);
        console::status("Measured", format!("{}: {outcome}", per_second(rate)));
        // A sweep makes its own arrivals.
        step.notes.extend(gate.notes(&run).into_iter().filter(|note| !matches!(note, Note::TraceSampled { .. })));
        step.details = gate.with_circumstances(step.details, &run);
        search.add(step);
    }

    let Step { results, notes, mut details, .. } = search.answer();
    details.seconds = Some(started.elapsed().as_secs_f64());
    let sweeps = [(scenario.name.clone(), Sweep::from(&search))].into();
    Ok(Report::Sweep(SweepReport {
        outcome: Outcome::new(&results, &notes, details).against(ReferenceKind::None),
        sweeps,
    }))
}

/// The scenario's own load, as far as it fits another rate.
fn at_rate(own: Option<&Load>, rate: f64) -> Load {
    let arrivals = match own.and_then(|own| own.arrivals.as_ref()) {
        Some(Arrivals::Constant(_)) => Arrivals::Constant(rate),
        _ => Arrivals::Poisson(rate),
    };
    Load { arrivals: Some(arrivals), concurrency: own.filter(|own| own.can_queue()).and_then(|own| own.concurrency) }
}
