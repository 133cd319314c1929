//! Prompt lengths, in classes that are tested and summarised on their own.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Record;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Length {
    /// Of conversations. A cache can serve most of such a turn, and its length is that of its new message.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub later_turns: bool,
    /// Sent so that no cache knew their system prompt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uncached: bool,
    pub min: usize,
    pub max: usize,
}

impl Length {
    const MOST_EXACT: usize = 8;
    /// The powers of four up to the longest prompt that a config allows.
    pub const MOST_CLASSES: usize = 12;
    /// In a single round, where each request is a unit.
    const LEAST_REQUESTS: usize = 5;

    /// Each length on its own while there are few, else the lengths between powers of four.
    pub fn classes<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<Self> {
        let lengths = Vec::from_iter(records.into_iter().map(Record::class).collect::<BTreeSet<_>>());
        let exact = lengths.len() <= Self::MOST_EXACT;
        let together =
            |a: &Self, b: &Self| !exact && a.kind() == b.kind() && a.min.checked_ilog(4) == b.min.checked_ilog(4);
        lengths.chunk_by(together).map(|class| Self { max: class[class.len() - 1].max, ..class[0] }).collect()
    }

    pub fn between(min: usize, max: usize) -> Self {
        Self { later_turns: false, uncached: false, min, max }
    }

    /// Classes of different kinds are never joined.
    fn kind(self) -> (bool, bool) {
        (self.later_turns, self.uncached)
    }

    /// Like [`Self::classes`], but one that is too rare ever to be decided joins its neighbour.
    pub fn testable_classes(records: &[&Record]) -> Vec<Self> {
        let mut records = records.to_vec();
        records.sort_by_key(|record| record.class().kind());
        records.chunk_by(|a, b| a.class().kind() == b.class().kind()).flat_map(Self::without_rare_ones).collect()
    }

    fn without_rare_ones(records: &[&Record]) -> Vec<Self> {
        let rounds = |class: Self| {
            records
                .iter()
                .filter(|record| class.holds(record))
                .map(|record| record.round)
                .collect::<BTreeSet<_>>()
                .len()
        };
        let all_rounds = super::by_round(records.iter().copied()).len();
        let is_rare = |class: Self| match all_rounds {
            1 => records.iter().filter(|record| class.holds(record)).count() < Self::LEAST_REQUESTS,
            _ => 2 * rounds(class) <= all_rounds,
        };
        let mut classes = Self::classes(records.iter().copied());
        while classes.len() > 1
            && let Some(rare) = classes.iter().position(|&class| is_rare(class))
        {
            let first = rare.min(classes.len() - 2);
            classes[first].max = classes.remove(first + 1).max;
        }
        classes
    }

    pub fn holds(self, record: &Record) -> bool {
        self.kind() == record.class().kind() && (self.min..=self.max).contains(&record.length().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(round: usize, length: usize) -> Record {
        Record { round, input_tokens: Some(length), ..Record::default() }
    }

    fn ranges(classes: Vec<Length>) -> Vec<(usize, usize)> {
        classes.iter().map(|class| (class.min, class.max)).collect()
    }

    #[test]
    fn many_lengths_are_grouped() {
        let classes = |lengths: &[usize]| {
            ranges(Length::classes(&lengths.iter().map(|&length| record(0, length)).collect::<Vec<_>>()))
        };
        assert_eq!(classes(&[17, 16, 17]), [(16, 16), (17, 17)]);
        assert_eq!(classes(&[5, 6, 7, 8, 15, 16, 20, 63, 64]), [(5, 15), (16, 63), (64, 64)]);
    }

    #[test]
    fn a_rare_length_joins_its_neighbour() {
        let mut records: Vec<Record> = (0..6).flat_map(|round| [record(round, 16), record(round, 64)]).collect();
        records.extend([record(2, 3), record(4, 900)]);
        assert_eq!(ranges(Length::testable_classes(&records.iter().collect::<Vec<_>>())), [(3, 16), (64, 900)]);
    }
}
