//! A graph as a config would give it.

use latency_gate_core::route::Graph;

const WIDEST_LINE: usize = 100;

/// A YAML value that is written on one line where it fits.
enum Node {
    Plain(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// The key `graph` with its value, indented by that many spaces.
pub fn graph_text(graph: &Graph, indent: usize) -> String {
    format!("{}{}", " ".repeat(indent), map([("graph", node(graph))]).in_block(indent))
}

/// Text as a YAML value, quoted where it has to be.
pub fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '.')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/@._-".contains(c));
    // YAML would read these as something else.
    let is_plain = is_plain && !["null", "true", "false", ".inf", ".nan"].contains(&&*text.to_ascii_lowercase());
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

fn map<const N: usize>(entries: [(&str, Node); N]) -> Node {
    Node::Map(entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

fn plain(value: impl ToString) -> Node {
    Node::Plain(value.to_string())
}

fn time(time_ms: f64) -> Node {
    plain(format!("{time_ms}ms"))
}

fn weight(share: f64) -> Node {
    plain(format!("{}%", ((share * 1e4).round() / 1e2).max(0.01)))
}

fn node(graph: &Graph) -> Node {
    let fan_out = |parts: &[Graph]| match parts {
        [first, _, ..] if parts.iter().all(|part| part == first) => {
            map([("times", plain(parts.len())), ("each", node(first))])
        }
        _ => Node::List(parts.iter().map(node).collect()),
    };
    match graph {
        Graph::Call { scenario, output_tokens: None, .. } => map([("call", plain(scalar(scenario)))]),
        Graph::Call { scenario, output_tokens: Some(tokens), .. } => {
            map([("call", plain(scalar(scenario))), ("output_tokens", plain(tokens))])
        }
        Graph::DelayMs(delay) => map([("delay", time(*delay))]),
        Graph::Sequence(parts) => map([("sequence", Node::List(parts.iter().map(node).collect()))]),
        Graph::Parallel(parts) => map([("parallel", fan_out(parts))]),
        Graph::Quorum { need, of } => map([("k_of_n", map([("k", plain(need)), ("of", fan_out(of))]))]),
        Graph::Repeat { times, each } => map([("repeat", map([("times", plain(times)), ("each", node(each))]))]),
        Graph::Hedge { after_ms, attempt } => {
            map([("hedge", map([("after", time(*after_ms)), ("try", node(attempt))]))])
        }
        Graph::Timeout { after_ms, attempt, fallback } => {
            map([("timeout", map([("after", time(*after_ms)), ("try", node(attempt)), ("fallback", node(fallback))]))])
        }
        Graph::Branch(parts) => lengths(parts).or_else(|| loop_counts(parts)).unwrap_or_else(|| {
            let way = |(share, part): &(f64, Graph)| map([("weight", weight(*share)), ("then", node(part))]);
            map([("branch", Node::List(parts.iter().map(way).collect()))])
        }),
    }
}

fn weights(parts: &[(f64, Graph)], count: impl Fn(&Graph) -> Option<usize>) -> Option<Node> {
    parts
        .iter()
        .map(|(share, part)| Some((count(part)?.to_string(), weight(*share))))
        .collect::<Option<_>>()
        .map(Node::Map)
}

/// For a branch between calls of one scenario.
fn lengths(parts: &[(f64, Graph)]) -> Option<Node> {
    let Graph::Call { scenario: name, .. } = &parts.first()?.1 else { return None };
    let length = |part: &Graph| match part {
        Graph::Call { scenario, output_tokens, .. } if scenario == name => *output_tokens,
        _ => None,
    };
    Some(map([("call", plain(scalar(name))), ("output_tokens", weights(parts, length)?)]))
}

/// For a branch between loops over one thing.
fn loop_counts(parts: &[(f64, Graph)]) -> Option<Node> {
    let Graph::Repeat { each: body, .. } = &parts.last()?.1 else { return None };
    let count = |part: &Graph| match part {
        Graph::Repeat { times, each } if each == body => Some(*times),
        Graph::DelayMs(0.0) => Some(0),
        _ => None,
    };
    Some(map([("repeat", map([("times", weights(parts, count)?), ("each", node(body))]))]))
}

impl Node {
    fn in_a_line(&self) -> String {
        match self {
            Self::Plain(text) => text.clone(),
            Self::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(Self::in_a_line)).join(", ")),
            Self::Map(entries) => {
                let entries = entries.iter().map(|(key, value)| format!("{key}: {}", value.in_a_line()));
                format!("{{ {} }}", Vec::from_iter(entries).join(", "))
            }
        }
    }

    /// Its first line is not indented, since it may follow a dash.
    fn in_block(&self, indent: usize) -> String {
        let fits = |node: &Self, used: usize| {
            let is_a_sequence = matches!(node, Self::Map(entries) if entries[0].0 == "sequence");
            matches!(node, Self::Plain(_))
                || !is_a_sequence
                    && !matches!(node, Self::List(_))
                    && indent + used + node.in_a_line().len() <= WIDEST_LINE
        };
        let lines: Vec<String> = match self {
            Self::Plain(text) => vec![text.clone()],
            Self::List(items) => {
                let item = |item: &Self| if fits(item, 2) { item.in_a_line() } else { item.in_block(indent + 2) };
                items.iter().map(|own| format!("- {}", item(own))).collect()
            }
            Self::Map(entries) => {
                let entry = |(key, value): &(String, Self)| match fits(value, key.len() + 2) {
                    true => format!("{key}: {}", value.in_a_line()),
                    false => format!("{key}:\n{}{}", " ".repeat(indent + 2), value.in_block(indent + 2)),
                };
                entries.iter().map(entry).collect()
            }
        };
        lines.join(&format!("\n{}", " ".repeat(indent)))
    }
}
