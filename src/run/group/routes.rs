//! What a round really runs of its routes: the passes of applications, and the calls that a graph makes together.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use latency_gate_core::record::Records;
use latency_gate_core::route::{self, Graph};

use super::{GroupSide, Round, WorkerGroup};
use crate::error::{Error, Result};
use crate::run::Job;
use crate::run::client::Client;
use crate::run::execute::{self, Called};
use crate::run::turns::{self, Process};
use crate::target::{Form, Running};

/// A graph that is run for real.
struct Execution<'a> {
    /// Of its records.
    name: String,
    route: &'a str,
    graph: &'a Graph,
    is_whole: bool,
}

/// One side's part in an execution.
struct Part<'a> {
    graph: &'a Graph,
    called: Called<'a>,
    /// The further targets that it calls, which follow the side's own.
    others: Vec<Box<dyn Running>>,
}

impl<'a> WorkerGroup<'a> {
    /// Each side has its turn for a whole pass, since nothing can stop an application's own clock.
    pub(super) fn send_passes(
        &self,
        processes: &mut [Process],
        job: &Job,
        round: &Round,
        records: &mut [Records],
    ) -> Result<()> {
        let inputs = job.workload.requests.len();
        let count = round.plan[&job.scenario].real_runs.max(self.conditions.executes).next_multiple_of(inputs);
        for pass in 0..count {
            for process in turns::in_order(processes, !pass.is_multiple_of(2)) {
                let GroupSide { whole, target, .. } = self.sides[process.place];
                let (number, timeout) = (round.number * count + pass, self.conditions.settings.timeout);
                let record =
                    process.alone(|running| whole.run_application(&job.scenario, target, running, number, timeout))?;
                // A commit from before the route may lack its application.
                if !record.succeeded() && whole.adopted.contains(&job.scenario) {
                    return Err(Error::on_side(process.side)(Error::measure(record.fault())));
                }
                records[process.side].requests.push(self.stamped(record, &job.scenario, round, pass, process.place));
            }
        }
        Ok(())
    }

    /// A side's fan-outs, and under `execute` its whole routes. Each belongs to the group of its first scenario.
    fn executions(&self, side: &GroupSide<'a>, is_served: impl Fn(&str) -> bool) -> Vec<Execution<'a>> {
        let (recipe, mut all) = (&side.whole.recipe, Vec::new());
        for (route, graph) in &recipe.routes {
            let of_fan_out =
                |(number, graph)| Execution { name: route::fan_out_name(route, number), route, graph, is_whole: false };
            all.extend((1..).zip(graph.fan_outs()).map(of_fan_out));
            all.extend((self.conditions.executes > 0).then(|| Execution {
                name: route.clone(),
                route,
                graph,
                is_whole: true,
            }));
        }
        let can_call = |name: &str| {
            self.workloads.contains_key(name) && recipe.scenarios.get(name).is_some_and(|own| own.run.is_empty())
        };
        all.retain(|Execution { graph, .. }| {
            let calls = graph.calls();
            calls.keys().next().is_some_and(|first| is_served(first)) && calls.into_keys().all(can_call)
        });
        all
    }

    /// The most requests that they add to a round of the usual size.
    pub(super) fn requests_in_executions(&self, side: &GroupSide<'a>, runs: usize) -> usize {
        let of_one = |Execution { graph, is_whole, .. }| {
            let own = graph.calls().into_iter().filter(|(scenario, _)| self.serves(scenario));
            own.map(|(_, calls)| calls).sum::<usize>() * if is_whole { self.conditions.executes } else { runs }
        };
        self.executions(side, |scenario| self.serves(scenario)).into_iter().map(of_one).sum()
    }

    pub(super) fn execute(&self, processes: &mut [Process], round: &Round, records: &mut [Records]) -> Result<()> {
        let mut by_name = BTreeMap::<String, (usize, BTreeMap<usize, &Graph>)>::new();
        for process in &*processes {
            let is_served = |scenario: &str| round.jobs.iter().any(|job| job.scenario == scenario);
            for Execution { name, route, graph, is_whole } in self.executions(&self.sides[process.place], is_served) {
                if !is_whole && self.is_known_to_queue(process, graph) {
                    continue;
                }
                let of_route = round.jobs.iter().filter(|job| job.routes.contains(route));
                let runs = of_route.map(|job| round.plan[&job.scenario].real_runs).max().unwrap_or(0);
                let runs = if is_whole { self.conditions.executes } else { runs };
                by_name.entry(name).or_insert((runs, BTreeMap::new())).1.insert(process.place, graph);
            }
        }
        for (name, (runs, graphs)) in by_name {
            let start = |(place, graph)| {
                Ok((place, self.part(place, graph, round.number).map_err(Error::on_side(self.sides[place].side))?))
            };
            let mut parts: BTreeMap<usize, Part> = graphs.into_iter().map(start).collect::<Result<_>>()?;
            // Calls that come together may take paths of their own in an engine, which the first run warms.
            let warm_ups = usize::from(self.are_requests_free());
            for number in 0..warm_ups + runs {
                let mut seed = DefaultHasher::new();
                (&name, round.number, number).hash(&mut seed);
                for process in turns::in_order(processes, !number.is_multiple_of(2)) {
                    let Some(Part { graph, called, others }) = parts.get_mut(&process.place) else { continue };
                    let record = process.alone(|own| {
                        let mut targets: Vec<&mut dyn Running> = vec![own];
                        targets.extend(others.iter_mut().map(|other| -> &mut dyn Running { other.as_mut() }));
                        execute::run(graph, &mut targets, called, seed.finish())
                    })?;
                    let timed =
                        number.checked_sub(warm_ups).map(|run| self.stamped(record, &name, round, run, process.place));
                    records[process.side].requests.extend(timed);
                }
            }
        }
        Ok(())
    }

    /// A worker that takes one request at a time is a queue, which composing is exact for.
    fn is_known_to_queue(&self, process: &Process, graph: &Graph) -> bool {
        let whole = self.sides[process.place].whole;
        let is_a_worker =
            |scenario| whole.target_name(scenario).is_some_and(|name| whole.targets[name].form() == Form::Worker);
        self.is_serial(process) && graph.calls().into_keys().all(is_a_worker)
    }

    pub(super) fn is_serial(&self, process: &Process) -> bool {
        !process.running.ready().can_overlap && self.sides[process.place].batching.is_none()
    }

    /// Starts the targets of the scenarios that this group does not serve.
    fn part(&self, place: usize, graph: &'a Graph, round: usize) -> Result<Part<'a>> {
        let GroupSide { whole, side, .. } = self.sides[place];
        let (mut part, mut started) = (Part { graph, called: Called::new(), others: Vec::new() }, Vec::new());
        for scenario in graph.calls().into_keys() {
            let (name, batching) =
                (whole.target_name(scenario).unwrap_or_default(), whole.recipe.batchers.get(scenario));
            let key = (name, batching.and(Some(scenario)));
            let is_own = self.serves(scenario)
                || name == self.sides[place].name && batching.is_none() && self.sides[place].batching.is_none();
            if !is_own && !started.contains(&key) {
                let starting =
                    self.conditions.start(whole.targets[name].as_ref(), &format!("the target `{name}`"), batching)?;
                part.others.push(Client::before(starting.finish()?, side));
                started.push(key);
            }
            let target = started.iter().position(|known| *known == key).map_or(0, |other| other + 1);
            let own = self.jobs.iter().find(|job| job.scenario == scenario).map(|job| &job.workload);
            part.called.insert(scenario, (own.unwrap_or(&self.workloads[scenario]).for_round(round), target));
        }
        Ok(part)
    }
}
