//! A frozen request set from a production log: stratified by input length, redacted, and reproducible.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use regex::Regex;
use serde::Serialize;
use serde_json::{Value, json};

use super::prompt_file::{self, Kind, Row};
use super::redact::Redactor;
use super::{Request, message};
use crate::error::{Error, Result};
use crate::files;
use crate::input::Source;
use crate::input::mapping::Mappings;

#[derive(Serialize)]
pub struct Sample {
    /// The prompts in the log.
    pub offered: usize,
    pub chosen: usize,
    /// The shortest, the median and the longest of the chosen, in bytes.
    pub sizes: [usize; 3],
    pub redacted: BTreeMap<&'static str, usize>,
    /// The kinds of parts that no pattern can search, such as images.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unsearched: BTreeSet<String>,
    /// The log's keys that are no part of a request.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub left_out: BTreeSet<String>,
    /// The set, as JSON Lines.
    #[serde(skip)]
    pub lines: String,
}

/// Reads the log twice, and so holds only the prompts that it chooses.
pub fn sample(log: &Path, mappings: Mappings, count: usize, patterns: &[Regex], seed: u64) -> Result<Sample> {
    if files::is_stream(log) {
        return Err(Error::input(format!("{} cannot be read twice", log.display())).next("give a file, and not a pipe"));
    }
    let mut sizes = Vec::new();
    prompt_file::for_each(Source::open(log)?, Kind::Log, mappings, |row| sizes.push(size(&row)))?;
    let places = stratified(&sizes, count, seed);
    let (mut chosen, mut place) = (Vec::new(), 0);
    prompt_file::for_each(Source::open(log)?, Kind::Log, mappings, |row| {
        chosen.extend(places.binary_search(&place).is_ok().then_some(row));
        place += 1;
    })?;
    if chosen.is_empty() || chosen.len() < places.len() {
        return Err(Error::input(format!("{} holds no prompts, or changed while it was read", log.display()))
            .next("give a file with one request a line"));
    }
    chosen.sort_by_key(size);
    let mut redactor = Redactor::new(patterns);
    let messages = chosen.iter().flat_map(|row| &row.turns).flat_map(|turn| &*turn.messages);
    let unsearched =
        messages.flat_map(message::other_parts).filter(|kind| !kind.contains("call") && !kind.contains("tool"));
    Ok(Sample {
        offered: sizes.len(),
        chosen: chosen.len(),
        sizes: [0, chosen.len() / 2, chosen.len() - 1].map(|index| size(&chosen[index])),
        lines: chosen.iter().map(|row| format!("{}\n", line(row, &mut redactor))).collect(),
        redacted: redactor.found,
        unsearched: unsearched.map(str::to_owned).collect(),
        left_out: chosen.iter().flat_map(|row| row.unsent.clone()).collect(),
    })
}

/// One place at random from each of `count` equal slices of the places ordered by size; sorted.
fn stratified(sizes: &[usize], count: usize, seed: u64) -> Vec<usize> {
    let mut by_size: Vec<usize> = (0..sizes.len()).collect();
    by_size.sort_by_key(|&place| sizes[place]);
    let (count, mut random) = (count.min(sizes.len()), ChaCha8Rng::seed_from_u64(seed));
    let border = |slice: usize| slice * sizes.len() / count;
    let mut places: Vec<usize> =
        (0..count).map(|slice| by_size[random.random_range(border(slice)..border(slice + 1))]).collect();
    places.sort_unstable();
    places
}

fn size(row: &Row) -> usize {
    message::joined(&row.application.system, "\n\n").len() + row.size()
}

/// Only the request and the answer's length leave the log.
fn line(row: &Row, redactor: &mut Redactor) -> Value {
    let system = row.application.system.iter().cloned();
    let mut line = match &row.turns[..] {
        [bare] if bare.messages.is_empty() && system.len() == 0 => json!({ "prompt": bare.text() }),
        [chat] => json!({ "messages": Vec::from_iter(system.chain(chat.chat())) }),
        turns => {
            // Its answers are each side's to give.
            let turns = Vec::from_iter(turns.iter().map(Request::chat)).join(&message::new("assistant", "..."));
            json!({ "conversation": Vec::from_iter(system.chain(turns)) })
        }
    };
    for (name, value) in &row.application.fields {
        line[name] = value.clone();
    }
    redactor.clean_json(&mut line);
    if let Some(tokens) = row.logged_tokens {
        line["output_tokens"] = tokens.into();
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stratum_gives_one_and_the_seed_fixes_which() {
        let sizes: Vec<usize> = (0..1000).map(|place| place * 7 % 1000).collect();
        let mut tenths: Vec<usize> = stratified(&sizes, 10, 1).iter().map(|&place| sizes[place] / 100).collect();
        tenths.sort_unstable();
        assert_eq!(tenths, (0..10).collect::<Vec<_>>());
        assert!(
            stratified(&sizes, 10, 1) == stratified(&sizes, 10, 1)
                && stratified(&sizes, 10, 1) != stratified(&sizes, 10, 2)
        );
        assert_eq!(stratified(&[5, 1], 10, 1), [0, 1]);
    }
}
