//! What differs between the sides' models, builds, settings and dependencies, in words.

use latency_gate_core::describe::inventory::{Difference, Topic};

use crate::diff;
use crate::text::{self, code, listed};

const LONGEST_VALUE: usize = 60;
const LONGEST_LINE: usize = 160;
const MOST_LINES: usize = 3;

/// One sentence for each topic. A warning tells of the toolchain.
pub fn sentences(differences: &[Difference]) -> Vec<String> {
    let sentence = |of_topic: &[Difference]| {
        let topic = match of_topic[0].topic {
            Topic::Model => "The model",
            Topic::Dtype => "The number format",
            Topic::Profile => "The build's settings",
            Topic::Features => "Features",
            Topic::Setting => "The settings",
            Topic::Script => return Some(lines(of_topic)),
            Topic::Crate => "Cargo.lock",
            Topic::Package => "Python's lock file",
            Topic::Toolchain => return None,
        };
        Some(format!("{topic} changed: {}.", listed(of_topic.iter().map(difference).collect())))
    };
    differences.chunk_by(|a, b| a.topic == b.topic).filter_map(sentence).collect()
}

fn difference(Difference { topic, name, baseline, candidate }: &Difference) -> String {
    let name = code(name);
    let is_a_list = |value: &str| value.contains(' ') && *topic == Topic::Setting;
    match (topic, baseline.as_deref(), candidate.as_deref()) {
        (Topic::Features, before, after) => format!("{name} {}", edit(before.unwrap_or(""), after.unwrap_or(""))),
        (_, Some(before), Some(after)) if is_a_list(before) || is_a_list(after) => {
            let [before, after] = diff::words(before, after);
            format!("{name} {}", edit(&before, &after))
        }
        (_, Some(before), Some(after)) => format!("{name} from {} to {}", value(before), value(after)),
        (Topic::Crate | Topic::Package, None, Some(after)) => format!("{name} {} is new", value(after)),
        (_, None, after) => format!("{name} is now {} where it was not set", value(after.unwrap_or_default())),
        (_, Some(before), None) => format!("{name} was {} and is gone", value(before)),
    }
}

fn lines(changed: &[Difference]) -> String {
    let sentence = |Difference { name, baseline, candidate, .. }: &Difference| {
        let [before, after] = [baseline, candidate].map(|line| line.as_deref().unwrap_or_default());
        let [removed, added] = diff::words(before, after);
        let shows_the_line = changed.len() == 1 && added != after;
        let line = shows_the_line.then(|| format!(", in {}", code(&text::shortened(after, LONGEST_LINE))));
        let (file, number) = name.rsplit_once(':').unwrap_or((name, "1"));
        format!("Line {number} of {} {}{}.", code(file), edit(&removed, &added), line.unwrap_or_default())
    };
    let more = changed.len().checked_sub(MOST_LINES).filter(|&more| more > 0);
    let more = more.map(|more| format!("The scripts differ in {} more.", text::count(more, "place")));
    Vec::from_iter(changed.iter().take(MOST_LINES).map(sentence).chain(more)).join(" ")
}

/// As a predicate.
fn edit(removed: &str, added: &str) -> String {
    match (removed, added) {
        ("", _) => format!("now has {}", value(added)),
        (_, "") => format!("no longer has {}", value(removed)),
        _ => format!("now has {} in place of {}", value(added), value(removed)),
    }
}

fn value(text: &str) -> String {
    code(&text::shortened(text, LONGEST_VALUE))
}
