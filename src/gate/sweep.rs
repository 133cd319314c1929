//! `sweep`: the highest rate at which a scenario meets its budgets.

use std::time::{Duration, Instant};

use latency_gate_core::plan::{Arrivals, Load, MOST_REQUESTS, Requests};

use super::Gate;
use super::contender::Contender;
use crate::config::Select;
use crate::console;
use crate::error::{Error, Result};
use crate::measure::{CANDIDATE, Session};
use crate::text::per_second;
use crate::verdict::Report;
use crate::verdict::sweep::{self, Search, Step};
use crate::workload::Workload;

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
    let side = Contender::working_tree(gate)?;
    let own = requests.load.clone().unwrap_or(Load { arrivals: None, concurrency: None });
    // A fresh start for each step, so that no queue is left over from the last.
    let measure = |load: Load, count: usize| {
        let mut jobs = gate.jobs(None, &side)?;
        for job in &mut jobs {
            // The scenario's own load is replaced last, since its trace may give the prompts.
            let requests = Requests { count: Some(count.min(MOST_REQUESTS)), ..requests.clone() };
            job.workload = Workload::new(&requests, gate.plan.folder(), gate.seed)?;
            job.workload.load = Some(load.clone());
        }
        let mut session = Session::open(jobs, &gate.plan.measure, &gate.machine, false)?;
        session.round(None).map(|()| session)
    };
    let first = match options.from {
        Some(rate) => rate,
        None => sweep::first_rate(&measure(Load { arrivals: None, concurrency: Some(1) }, 4)?.records[CANDIDATE])?,
    };
    let mut search = Search::new(first, options.to);
    while let Some(rate) = search.next_rate(started.elapsed() >= gate.plan.measure.time_limit) {
        let arrivals = if let Some(Arrivals::Constant(_)) = own.arrivals {
            Arrivals::Constant(rate)
        } else {
            Arrivals::Poisson(rate)
        };
        let load = Load { arrivals: Some(arrivals), concurrency: own.concurrency.filter(|_| own.can_queue()) };
        let session = measure(load, ((rate * options.duration.as_secs_f64()) as usize).max(least_requests))?;
        if search.is_new() {
            sweep::require_an_answer(&session.records[CANDIDATE])?;
        }
        let (step, mut report) = Step::judge(&gate.plan, rate, &session.records[CANDIDATE])?;
        console::status(
            "Measured",
            format!("{}: {}", per_second(rate), step.shortfall.as_deref().unwrap_or("within the budgets")),
        );
        // A sweep makes its own arrivals.
        report.notes.extend(gate.notes(&session, &[&side]).into_iter().filter(|note| note.kind != "trace_sampled"));
        gate.add_details(&mut report.details, &session);
        search.add(step, report);
    }
    let mut report = search.into_report(&scenario.name);
    report.details.seconds = Some(started.elapsed().as_secs_f64());
    Ok(report)
}
