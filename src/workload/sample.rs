//! A frozen request set from a production log: stratified by input length, redacted, and reproducible.

use std::collections::BTreeMap;
use std::path::Path;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use regex::Regex;
use serde::Serialize;
use serde_json::{Value, json};

use super::prompt_file::{self, Kind};
use super::redact::Redactor;
use super::{Message, Request};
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
    prompt_file::for_each(Source::open(log)?, Kind::Log, mappings, |request| sizes.push(request.size()))?;
    let places = stratified(&sizes, count, seed);
    let (mut chosen, mut place) = (Vec::new(), 0);
    prompt_file::for_each(Source::open(log)?, Kind::Log, mappings, |request| {
        chosen.extend(places.binary_search(&place).is_ok().then_some(request));
        place += 1;
    })?;
    if chosen.is_empty() || chosen.len() < places.len() {
        return Err(Error::input(format!("{} holds no prompts, or changed while it was read", log.display()))
            .next("give a file with one request a line"));
    }
    chosen.sort_by_key(Request::size);
    let mut redactor = Redactor::new(patterns);
    Ok(Sample {
        offered: sizes.len(),
        chosen: chosen.len(),
        sizes: [0, chosen.len() / 2, chosen.len() - 1].map(|index| chosen[index].size()),
        lines: chosen.iter().map(|request| format!("{}\n", line(request, &mut redactor))).collect(),
        redacted: redactor.found,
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

/// Only the prompt and the answer's length leave the log.
fn line(request: &Request, redactor: &mut Redactor) -> Value {
    let clean = |message: &Message| Message { role: message.role.clone(), content: redactor.clean(&message.content) };
    let messages: Vec<Message> = request.messages.iter().map(clean).collect();
    let mut line = if messages.is_empty() {
        json!({ "prompt": redactor.clean(&request.text()) })
    } else {
        json!({ "messages": messages })
    };
    if let Some(tokens) = request.logged_tokens {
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
