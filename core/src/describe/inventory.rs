//! What a side's target is made of, and how two sides differ in that.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Model,
    Dtype,
    Profile,
    /// By crate.
    Features,
    /// The target's keys in the config, or what another tool's file states.
    Setting,
    /// Lines of a file that the target's command names. Its name is `FILE:LINE`.
    Script,
    /// From Cargo.lock.
    Crate,
    /// From a Python project's lock file.
    Package,
    Toolchain,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inventory(BTreeMap<(Topic, String), BTreeSet<String>>);

/// One thing that differs between the sides. `None` where a side lacks it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Difference {
    pub topic: Topic,
    pub name: String,
    pub baseline: Option<String>,
    pub candidate: Option<String>,
}

impl Inventory {
    /// One name may have several values, as a crate in two versions has.
    pub fn add(&mut self, topic: Topic, name: &str, values: impl IntoIterator<Item = String>) {
        self.0.entry((topic, name.to_owned())).or_default().extend(values);
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Whatever their topics were.
    pub fn add_all(&mut self, topic: Topic, other: Self) {
        other.0.into_iter().for_each(|((_, name), values)| self.add(topic, &name, values));
    }

    /// What both sides share is left out of each entry.
    pub fn differences(&self, candidate: &Self) -> Vec<Difference> {
        let (none, keys) = (BTreeSet::new(), BTreeSet::from_iter(self.0.keys().chain(candidate.0.keys())));
        let mut differences = Vec::new();
        for key @ (topic, name) in keys {
            let [before, after] = [self, candidate].map(|side| side.0.get(key));
            // A new crate's features go without saying.
            if *topic == Topic::Features && (before.is_none() || after.is_none()) {
                continue;
            }
            let only = |one: Option<&BTreeSet<String>>, other: Option<&BTreeSet<String>>| {
                let values: Vec<&str> = one?.difference(other.unwrap_or(&none)).map(String::as_str).collect();
                (!values.is_empty()).then(|| values.join(", "))
            };
            let (baseline, candidate) = (only(before, after), only(after, before));
            if baseline != candidate {
                differences.push(Difference { topic: *topic, name: name.clone(), baseline, candidate });
            }
        }
        differences
    }
}

#[cfg(test)]
mod tests {
    use super::Topic::*;
    use super::*;

    fn inventory(entries: &[(Topic, &str, &str)]) -> Inventory {
        let mut inventory = Inventory::default();
        for (topic, name, values) in entries {
            inventory.add(*topic, name, values.split_whitespace().map(String::from));
        }
        inventory
    }

    #[test]
    fn only_what_differs_is_listed() {
        let before = inventory(&[(Crate, "rand", "0.8.5 0.9.0"), (Crate, "old", "1.0.0"), (Features, "gemm", "std")]);
        let after = [(Crate, "rand", "0.8.5 0.9.1"), (Features, "gemm", "std rayon"), (Features, "new", "std")];
        let found = before.differences(&inventory(&after));
        let found: Vec<_> =
            found.iter().map(|one| (&*one.name, one.baseline.as_deref(), one.candidate.as_deref())).collect();
        let expected =
            [("gemm", None, Some("rayon")), ("old", Some("1.0.0"), None), ("rand", Some("0.9.0"), Some("0.9.1"))];
        assert_eq!(found, expected);
    }
}
