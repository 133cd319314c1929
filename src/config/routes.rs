//! The `routes` section. Distributions, caches and inner routes are written out into plain graphs here.

use std::collections::BTreeMap;

use latency_gate_core::metric::Metric;
use latency_gate_core::plan::{MOST_TOKENS, Prompts, Requests, Route, Scenario, Target};
use latency_gate_core::route::{self, Graph};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::apply;

use super::checks::{self, Checks};
use super::problem::{Parsed, Problem};
use super::steps::{Counts, FanOut, RepeatKeys, Step, StepKeys, Weight};
use super::values::Count;
use super::yaml::{At, Keys, List, Named, Text, at_most_one, given};
use crate::text::suggest;

const KINDS: [&str; 12] = [
    "call", "route", "sequence", "parallel", "first_of", "k_of_n", "repeat", "branch", "cache", "hedge", "timeout",
    "delay",
];
const MOST_INPUTS: usize = 1_000;
const NOTHING: Graph = Graph::DelayMs(0.0);

/// What warms the target of an application. Its own first pass would leave its prompts in the target's cache.
const WARM_UP_TOKENS: [usize; 2] = [32, 8];

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteKeys {
    /// Its calls. Beside `run`, the ones that the application must make
    graph: Option<Step>,
    /// The application, which makes one pass. Its calls go to OPENAI_BASE_URL and ANTHROPIC_BASE_URL
    run: Option<At<List<Text>>>,
    /// The endpoint under targets that answers the application
    target: Option<At<Text>>,
    /// How many inputs the application chooses among by LATENCY_GATE_PASS. Every round then runs each
    inputs: Option<At<Count<1, MOST_INPUTS>>>,
    #[serde(default)]
    #[schemars(schema_with = "checks::schema_for_routes")]
    checks: Checks,
}

impl RouteKeys {
    pub fn runs_against(&self, target: &str) -> bool {
        self.run.is_some() && self.target.as_ref().is_some_and(|name| name.0 == target)
    }
}

/// Also gives a scenario for each application, which is how the run loop knows it.
pub fn routes(
    written: &Named<Keys<RouteKeys>>,
    scenarios: &[Scenario],
    targets: &BTreeMap<String, Target>,
) -> Parsed<(Vec<Route>, Vec<Scenario>)> {
    let objection = |metric: Metric| {
        let known =
            "a route's metrics are `total`, `ttft`, `calls`, `serial_calls`, `input_tokens` and `output_tokens`";
        (!metric.definition().of_routes).then_some(known)
    };
    let (mut routes, mut applications) = (Vec::new(), Vec::new());
    for (name, keys) in &written.0 {
        let is_taken = |taken: &str| taken == name.0 || route::is_part_of(name, taken);
        if let Some(taken) = scenarios.iter().find(|scenario| is_taken(&scenario.name)) {
            return Err(name.problem(format!("`{}` is already a scenario", taken.name), "give the route another name"));
        }
        let stated = keys.graph.as_ref().map(|step| graph(name, step, written, scenarios)).transpose()?;
        let graph = match (application(name, keys, targets)?, stated) {
            (Some(application), stated) => {
                let (scenario, stated) = (application.name.clone(), stated.map(Box::new));
                applications.push(application);
                Graph::Call { scenario, output_tokens: None, capacity: None, streams: false, stated }
            }
            (None, Some(graph)) => graph,
            (None, None) => return Err(name.lacks_one_of(&["graph", "run"])),
        };
        routes.push(Route { name: name.to_string(), graph, checks: checks::checks(&keys.checks, &objection)? });
    }
    Ok((routes, applications))
}

fn graph(name: &At<Text>, step: &Step, routes: &Named<Keys<RouteKeys>>, scenarios: &[Scenario]) -> Parsed<Graph> {
    let mut expander = Expander { routes, scenarios, name, inside: Vec::new(), depth: 0, nodes: 0 };
    let graph = expander.route(name, step)?;
    if depth(&graph) > Graph::DEEPEST {
        return Err(too_deep(step));
    }
    if graph.calls().is_empty() {
        return Err(name.problem(format!("the route `{}` calls nothing", name.0), "add a `call` to its graph"));
    }
    expander.require_room(graph.expanded_size()).map(|()| graph)
}

fn application(name: &At<Text>, keys: &RouteKeys, targets: &BTreeMap<String, Target>) -> Parsed<Option<Scenario>> {
    let (run, target) = match (&keys.run, &keys.target) {
        (None, None) => {
            let stray = keys
                .inputs
                .as_ref()
                .map(|inputs| inputs.problem("`inputs` belongs to `run`", "add `run`, or remove this"));
            return stray.map_or(Ok(None), Err);
        }
        (None, Some(target)) => return Err(target.problem("`target` belongs to `run`", "add `run`, or remove this")),
        (Some(run), None) => return Err(run.lacks("target")),
        (Some(run), Some(target)) => (run, target),
    };
    let find = |name: &str| targets.get(name).ok_or_else(|| suggest(name, targets.keys().map(String::as_str)));
    let Some(endpoint) = target.read("a target in this file", find)?.endpoint() else {
        return Err(target.problem("an application calls its target over HTTP", "name a target that is an `endpoint`"));
    };
    let [prompt, answer] = WARM_UP_TOKENS;
    let warm_up =
        Requests::new(target, Prompts::Tokens(vec![prompt]), if endpoint.api.generates() { answer } else { 1 });
    let count = Some(keys.inputs.as_ref().map_or(1, |inputs| inputs.0));
    let requests = Some(Requests { run: run.to_vec(), count, ..warm_up });
    Ok(Some(Scenario { name: route::application_name(name), requests, checks: Vec::new(), sla: None, capacity: None }))
}

struct Expander<'a> {
    routes: &'a Named<Keys<RouteKeys>>,
    scenarios: &'a [Scenario],
    /// Of the outermost route.
    name: &'a At<Text>,
    /// The routes that are being written out, outermost first.
    inside: Vec<String>,
    depth: usize,
    /// Made so far. Counting as they are made stops routes that double each other before memory runs out.
    nodes: usize,
}

impl<'a> Expander<'a> {
    fn require_room(&self, nodes: usize) -> Parsed<()> {
        if nodes > Graph::MOST_NODES {
            let what = format!("the route `{}` has more than {} steps", self.name.0, Graph::MOST_NODES);
            return Err(self.name.problem(what, "lower its `times`"));
        }
        Ok(())
    }

    fn route_names(&self) -> impl Iterator<Item = &'a str> + Clone {
        self.routes.0.iter().map(|(name, _)| name.0.as_str())
    }

    fn route_named(&self, wanted: &str) -> Option<&'a RouteKeys> {
        self.routes.0.iter().find(|(name, _)| name.0 == wanted).map(|(_, keys)| &**keys)
    }

    /// `mention` is where the route is named.
    fn route(&mut self, mention: &At<Text>, step: &Step) -> Parsed<Graph> {
        if self.inside.contains(&mention.0) {
            let cycle = format!("routes call each other in a cycle: {} -> {}", self.inside.join(" -> "), mention.0);
            return Err(mention.problem(cycle, "remove this call; a loop is written with `repeat`"));
        }
        self.inside.push(mention.to_string());
        let graph = self.graph(step);
        self.inside.pop();
        graph
    }

    fn graph(&mut self, step: &Step) -> Parsed<Graph> {
        self.nodes += 1;
        self.require_room(self.nodes)?;
        if self.depth == Graph::DEEPEST {
            return Err(too_deep(step));
        }
        self.depth += 1;
        let graph = self.step(step);
        self.depth -= 1;
        graph
    }

    fn graphs<'s>(&mut self, steps: impl IntoIterator<Item = &'s Step>) -> Parsed<Vec<Graph>> {
        steps.into_iter().map(|step| self.graph(step)).collect()
    }

    fn step(&mut self, step: &Step) -> Parsed<Graph> {
        at_most_one!(step: call, route, sequence, parallel, first_of, k_of_n, repeat, branch, cache, hedge, timeout, delay);
        if let Some(name) = &step.call
            && self.route_named(name).is_none()
        {
            return self.call(name, step);
        }
        if let Some(at) = step.output_tokens.as_ref().map(|key| key.at).or(step.streams.as_ref().map(|key| key.at)) {
            let fix = "write `{ call: NAME, output_tokens: 8 }`";
            return Err(Problem::new(at, "this belongs to a `call` of a scenario", fix));
        }
        Ok(match &***step {
            StepKeys { call: Some(name), .. } | StepKeys { route: Some(name), .. } => {
                let find = |name: &str| self.route_named(name).ok_or_else(|| suggest(name, self.route_names()));
                let graph = name.read("a route in this file", find)?.graph.as_ref();
                let fix = "give it a `graph` too; the report prints the one that was seen";
                self.route(name, graph.ok_or_else(|| name.problem("this route has no `graph` to include", fix))?)?
            }
            StepKeys { sequence: Some(steps), .. } => Graph::Sequence(self.graphs(&steps.0)?),
            StepKeys { parallel: Some(parts), .. } => Graph::Parallel(self.fan_out(parts)?),
            StepKeys { first_of: Some(parts), .. } => Graph::Quorum { need: 1, of: self.fan_out(parts)? },
            StepKeys { k_of_n: Some(quorum), .. } => {
                let of = self.fan_out(&quorum.of)?;
                Graph::Quorum { need: quorum.k.count(1, of.len())?, of }
            }
            StepKeys { repeat: Some(repeat), .. } => self.repeat(repeat)?,
            StepKeys { branch: Some(branches), .. } => {
                let parts = self.graphs(branches.0.iter().map(|branch| &branch.then))?;
                weighted(branches, branches.0.iter().map(|branch| branch.weight), parts)?
            }
            StepKeys { cache: Some(cache), .. } => {
                let hit = cache.hit.as_ref().map_or(Ok(NOTHING), |hit| self.graph(hit))?;
                Graph::Branch(vec![(cache.hit_rate.0, hit), (1.0 - cache.hit_rate.0, self.graph(&cache.miss)?)])
            }
            StepKeys { hedge: Some(hedge), .. } => {
                Graph::Hedge { after_ms: hedge.after.0, attempt: Box::new(self.graph(&hedge.r#try)?) }
            }
            StepKeys { timeout: Some(timeout), .. } => Graph::Timeout {
                after_ms: timeout.after.0,
                attempt: Box::new(self.graph(&timeout.r#try)?),
                fallback: Box::new(self.graph(&timeout.fallback)?),
            },
            StepKeys { delay: Some(time), .. } => Graph::DelayMs(time.0),
            _ => return Err(step.lacks_one_of(&KINDS)),
        })
    }

    fn fan_out(&mut self, parts: &FanOut) -> Parsed<Vec<Graph>> {
        match parts {
            FanOut::Listed(steps) => self.graphs(&steps.0),
            FanOut::Copies(copies) => self.graphs(std::iter::repeat_n(&copies.each, copies.times.0)),
        }
    }

    fn repeat(&mut self, keys: &RepeatKeys) -> Parsed<Graph> {
        let least = if matches!(*keys.times, Counts::Weighted(_)) { 0 } else { 1 };
        distribution(&keys.times, |times| match times.count(least, Graph::MOST_NODES)? {
            0 => Ok(NOTHING),
            times => Ok(Graph::Repeat { times, each: Box::new(self.graph(&keys.each)?) }),
        })
    }

    fn call(&mut self, name: &At<Text>, keys: &StepKeys) -> Parsed<Graph> {
        let scenario = name.read("a scenario or route in this file", |name| {
            let known = self.scenarios.iter().map(|scenario| scenario.name.as_str()).chain(self.route_names());
            self.scenarios.iter().find(|scenario| scenario.name == name).ok_or_else(|| suggest(name, known))
        })?;
        let call = |output_tokens| Graph::Call {
            scenario: scenario.name.clone(),
            output_tokens,
            capacity: scenario.capacity,
            streams: keys.streams.as_deref().is_some_and(bool::from),
            stated: None,
        };
        let Some(lengths) = &keys.output_tokens else { return Ok(call(None)) };
        if let Counts::Weighted(lengths) = &lengths.value {
            self.nodes += lengths.0.len();
        }
        let measured = scenario.requests.as_ref().map_or(MOST_TOKENS, |requests| requests.output_tokens);
        distribution(lengths, |length| match length.count(1, MOST_TOKENS)? {
            tokens if tokens <= measured => Ok(call(Some(tokens))),
            tokens => Err(length.problem(
                format!("`{}` measures {measured} output tokens, and later ones are slower", scenario.name),
                format!("raise the scenario's `output_tokens` to {tokens}, or lower this"),
            )),
        })
    }
}

fn depth(graph: &Graph) -> usize {
    1 + graph.parts().into_iter().map(|(part, _)| depth(part)).max().unwrap_or(0)
}

fn too_deep(step: &Step) -> Problem {
    let what = format!("the graph is more than {} nodes deep", Graph::DEEPEST);
    step.problem(what, "join sequences that are inside each other")
}

fn distribution(counts: &At<Counts>, mut with: impl FnMut(&At<Text>) -> Parsed<Graph>) -> Parsed<Graph> {
    match &counts.value {
        Counts::One(count) => with(count),
        Counts::Weighted(entries) => {
            let parts = entries.0.iter().map(|(count, _)| with(count)).collect::<Parsed<_>>()?;
            weighted(counts, entries.0.iter().map(|&(_, weight)| weight), parts)
        }
    }
}

fn weighted<T>(written: &At<T>, weights: impl Iterator<Item = Weight> + Clone, parts: Vec<Graph>) -> Parsed<Graph> {
    let sizes = weights.clone().map(|(Weight::Percentage(size) | Weight::Plain(size))| size);
    let sum: f64 = sizes.clone().sum();
    let is_whole = match weights.filter(|weight| matches!(weight, Weight::Percentage(_))).count() {
        0 => sum > 0.0,
        // Thirds are written as 33%.
        percentages => percentages == parts.len() && (sum - 1.0).abs() <= 0.011,
    };
    if !is_whole {
        let fix = "give percentages that add up to 100%, or plain numbers";
        return Err(written.problem("these weights do not make a whole", fix));
    }
    Ok(Graph::Branch(sizes.map(|size| size / sum).zip(parts).collect()))
}
