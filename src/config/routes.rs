//! The `routes` section. Distributions, caches and inner routes are written out into plain graphs here.

use latency_gate_core::metric::Metric;
use latency_gate_core::plan::{MOST_TOKENS, Route, Scenario};
use latency_gate_core::route::Graph;

use super::subjects::checks;
use super::yaml::{Fields, Node, Parsed};
use crate::text::suggest;
use crate::units;

const KINDS: [&str; 12] = [
    "call", "route", "sequence", "parallel", "first_of", "k_of_n", "repeat", "branch", "cache", "hedge", "timeout",
    "delay",
];
const OF_A_CALL: [&str; 2] = ["output_tokens", "streams"];
const ANY_NODE: &str = "{ call: SCENARIO }";

pub fn routes(entries: &[(Node, Node)], scenarios: &[Scenario]) -> Parsed<Vec<Route>> {
    let route = |(name, node): &(Node, Node)| {
        let text = name.string()?;
        if scenarios.iter().any(|scenario| scenario.name == text) {
            return Err(name.problem(format!("`{text}` is already a scenario"), "give the route another name"));
        }
        let mut reader = Reader { entries, scenarios, name, inside: Vec::new(), depth: 0, nodes: 0 };
        let graph = reader.route(name, node)?;
        if graph.calls().is_empty() {
            return Err(name.problem(format!("the route `{text}` calls nothing"), "add a `call` to its graph"));
        }
        reader.require_room(graph.expanded_size())?;
        let objection =
            |metric: Metric| (!metric.definition().of_routes).then_some("a route's metrics are `total` and `ttft`");
        Ok(Route { name: text, graph, checks: checks(&route_fields(node)?, objection)? })
    };
    entries.iter().map(route).collect()
}

fn route_fields(node: &Node) -> Parsed<Fields<'_>> {
    node.fields(&["graph", "checks"])
}

struct Reader<'a> {
    entries: &'a [(Node, Node)],
    scenarios: &'a [Scenario],
    /// Of the outermost route.
    name: &'a Node,
    /// The routes that are being read, outermost first.
    inside: Vec<String>,
    depth: usize,
    /// Made so far. Counting as they are made stops routes that double each other before memory runs out.
    nodes: usize,
}

impl Reader<'_> {
    fn require_room(&self, nodes: usize) -> Parsed<()> {
        let what = || {
            format!("the route `{}` has more than {} steps", self.name.text().unwrap_or_default(), Graph::MOST_NODES)
        };
        if nodes > Graph::MOST_NODES { Err(self.name.problem(what(), "lower its `times`")) } else { Ok(()) }
    }

    /// `mention` is where the route is named.
    fn route(&mut self, mention: &Node, node: &Node) -> Parsed<Graph> {
        let name = mention.string()?;
        if self.inside.contains(&name) {
            let cycle = format!("routes call each other in a cycle: {} -> {name}", self.inside.join(" -> "));
            return Err(mention.problem(cycle, "remove this call; a loop is written with `repeat`"));
        }
        self.inside.push(name);
        let graph = self.graph(route_fields(node)?.required("graph", ANY_NODE)?);
        self.inside.pop();
        graph
    }

    fn graph(&mut self, node: &Node) -> Parsed<Graph> {
        (self.depth, self.nodes) = (self.depth + 1, self.nodes + 1);
        self.require_room(self.nodes)?;
        let graph = if self.depth <= Graph::DEEPEST { Some(self.node(node)?) } else { None };
        self.depth -= 1;
        graph.filter(|graph| self.depth > 0 || depth(graph) <= Graph::DEEPEST).ok_or_else(|| {
            node.problem(
                format!("the graph is more than {} nodes deep", Graph::DEEPEST),
                "join sequences that are inside each other",
            )
        })
    }

    fn node(&mut self, node: &Node) -> Parsed<Graph> {
        let fields = node.fields(&[&KINDS[..], &OF_A_CALL].concat())?;
        let (kind, value) = fields.one_of(&KINDS)?;
        let entries = self.entries;
        let inner =
            entries.iter().find(|(name, _)| value.text().is_ok_and(|text| name.text().is_ok_and(|name| name == text)));
        if let Some(stray) =
            OF_A_CALL.iter().find_map(|key| fields.get(key)).filter(|_| kind != "call" || inner.is_some())
        {
            return Err(
                stray.problem("this belongs to a `call` of a scenario", "write `{ call: NAME, output_tokens: 8 }`")
            );
        }
        let time = |node: &Node| node.read("a time", units::milliseconds);
        Ok(match (kind, inner) {
            ("call" | "route", Some((_, route))) => self.route(value, route)?,
            ("route", None) => {
                let names = entries.iter().filter_map(|(name, _)| name.text().ok());
                return value.read("a route in this file", |name| Err(suggest(name, names)));
            }
            ("call", None) => self.call(value, &fields)?,
            ("sequence", _) => Graph::Sequence(value.list(|part| self.graph(part))?),
            ("parallel", _) => Graph::Parallel(self.fan_out(value)?),
            ("first_of", _) => Graph::Quorum { need: 1, of: self.fan_out(value)? },
            ("k_of_n", _) => {
                let fields = value.fields(&["k", "of"])?;
                let of = self.fan_out(fields.required("of", "[...]")?)?;
                Graph::Quorum { need: fields.required("k", "2")?.count(1, of.len())?, of }
            }
            ("repeat", _) => {
                let fields = value.fields(&["times", "each"])?;
                let each = fields.required("each", ANY_NODE)?;
                let least = usize::from(fields.get("times").is_none_or(|times| !times.is_map()));
                distribution(fields.required("times", "3")?, |times| match times.count(least, Graph::MOST_NODES)? {
                    0 => Ok(Graph::DelayMs(0.0)),
                    times => Ok(Graph::Repeat { times, each: Box::new(self.graph(each)?) }),
                })?
            }
            ("branch", _) => {
                let mut weights = Vec::new();
                let parts = value.list(|part| {
                    let fields = part.fields(&["weight", "then"])?;
                    weights.push(weight(fields.required("weight", "50%")?)?);
                    self.graph(fields.required("then", ANY_NODE)?)
                })?;
                weighted(value, &weights, parts)?
            }
            ("cache", _) => {
                let fields = value.fields(&["hit_rate", "hit", "miss"])?;
                let rate = fields.required("hit_rate", "30%")?.read("a share", units::share)?;
                let hit = fields.optional("hit", |node| self.graph(node))?.unwrap_or(Graph::DelayMs(0.0));
                Graph::Branch(vec![(rate, hit), (1.0 - rate, self.graph(fields.required("miss", ANY_NODE)?)?)])
            }
            ("hedge", _) => {
                let fields = value.fields(&["after", "try"])?;
                let attempt = Box::new(self.graph(fields.required("try", ANY_NODE)?)?);
                Graph::Hedge { after_ms: time(fields.required("after", "300ms")?)?, attempt }
            }
            ("timeout", _) => {
                let fields = value.fields(&["after", "try", "fallback"])?;
                Graph::Timeout {
                    after_ms: time(fields.required("after", "2s")?)?,
                    attempt: Box::new(self.graph(fields.required("try", ANY_NODE)?)?),
                    fallback: Box::new(self.graph(fields.required("fallback", "{ delay: 0ms }")?)?),
                }
            }
            _ => Graph::DelayMs(time(value)?),
        })
    }

    /// A list of parts, or so many copies of one.
    fn fan_out(&mut self, node: &Node) -> Parsed<Vec<Graph>> {
        if !node.is_map() {
            return node.list(|part| self.graph(part));
        }
        let fields = node.fields(&["times", "each"])?;
        let each = fields.required("each", ANY_NODE)?;
        (0..fields.required("times", "3")?.count(1, Graph::MOST_NODES)?).map(|_| self.graph(each)).collect()
    }

    fn call(&mut self, name: &Node, fields: &Fields) -> Parsed<Graph> {
        let scenario = name.read("a scenario or route in this file", |name| {
            let routes = self.entries.iter().filter_map(|(name, _)| name.text().ok());
            let known = self.scenarios.iter().map(|scenario| scenario.name.as_str()).chain(routes);
            self.scenarios.iter().find(|scenario| scenario.name == name).ok_or_else(|| suggest(name, known))
        })?;
        let streams = fields.optional("streams", Node::flag)?.unwrap_or(false);
        let call = |output_tokens| Graph::Call {
            scenario: scenario.name.clone(),
            output_tokens,
            capacity: scenario.capacity,
            streams,
        };
        let Some(length) = fields.get("output_tokens") else { return Ok(call(None)) };
        let measured = scenario.requests.as_ref().map_or(MOST_TOKENS, |requests| requests.output_tokens);
        self.nodes += length.entries().map_or(0, <[_]>::len);
        distribution(length, |node| match node.count(1, MOST_TOKENS)? {
            tokens if tokens <= measured => Ok(call(Some(tokens))),
            tokens => Err(node.problem(
                format!("`{}` measures {measured} output tokens, and later ones are slower", scenario.name),
                format!("raise the scenario's `output_tokens` to {tokens}, or lower this"),
            )),
        })
    }
}

fn depth(graph: &Graph) -> usize {
    1 + graph.parts().into_iter().map(|(part, _)| depth(part)).max().unwrap_or(0)
}

/// One value, or values with their weights as in `{ 1: 70%, 3: 30% }`.
fn distribution(node: &Node, mut with: impl FnMut(&Node) -> Parsed<Graph>) -> Parsed<Graph> {
    if !node.is_map() {
        return with(node);
    }
    let weights = node.entries()?.iter().map(|(_, share)| weight(share)).collect::<Parsed<Vec<_>>>()?;
    weighted(node, &weights, node.entries()?.iter().map(|(value, _)| with(value)).collect::<Parsed<_>>()?)
}

/// A weight, and whether it was written as a percentage.
fn weight(node: &Node) -> Parsed<(f64, bool)> {
    node.read("a weight", |text| match text.trim().ends_with('%') {
        true => units::share(text).map(|share| (share, true)),
        false => units::factor(text).map(|number| (number, false)),
    })
}

fn weighted(node: &Node, weights: &[(f64, bool)], parts: Vec<Graph>) -> Parsed<Graph> {
    let sum: f64 = weights.iter().map(|(weight, _)| weight).sum();
    let percentages = weights.iter().filter(|(_, is_percentage)| *is_percentage).count();
    // Thirds are written as 33%.
    if sum <= 0.0 || percentages > 0 && (percentages < weights.len() || (sum - 1.0).abs() > 0.011) {
        return Err(
            node.problem("these weights do not make a whole", "give percentages that add up to 100%, or plain numbers")
        );
    }
    Ok(Graph::Branch(weights.iter().map(|(weight, _)| weight / sum).zip(parts).collect()))
}
