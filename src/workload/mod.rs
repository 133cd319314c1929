//! A scenario's fixed request set.

mod prompt_file;

use std::ops::Range;
use std::path::Path;

use latency_gate_harness::protocol::{Prompt, Run};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::config::{Prompts, Requests};
use crate::error::Result;
use crate::files;

/// Inside every real vocabulary, and clear of the special tokens at its start.
const SYNTHETIC_IDS: Range<u32> = 200..1000;
const DEFAULT_REQUESTS: usize = 4;
const DEFAULT_PROMPTS_FROM_FILE: usize = 16;

/// The requests of every round, on both sides.
#[derive(Debug, Clone)]
pub struct Workload {
    /// Whole passes over the shapes, so that any number of passes has the same mix.
    pub prompts: Vec<Prompt>,
    /// The number of prompts in one pass.
    pub shapes: usize,
    /// The number of prompts that the shapes were chosen from.
    pub offered: usize,
    pub output_tokens: usize,
    pub batch_size: usize,
}

impl Workload {
    pub fn new(requests: &Requests, folder: &Path, seed: u64) -> Result<Self> {
        let count = |shapes| requests.count.unwrap_or(DEFAULT_REQUESTS).next_multiple_of(shapes);
        let (prompts, shapes, offered) = match &requests.prompts {
            Prompts::Tokens(lengths) => {
                let mut random = ChaCha8Rng::seed_from_u64(seed);
                let prompt =
                    |&length| Prompt::Tokens((0..length).map(|_| random.random_range(SYNTHETIC_IDS)).collect());
                (lengths.iter().cycle().take(count(lengths.len())).map(prompt).collect(), lengths.len(), lengths.len())
            }
            Prompts::File(path) => {
                let texts = prompt_file::read(&folder.join(path))?;
                let offered = texts.len();
                let chosen = spread_by_length(texts, requests.count.unwrap_or(DEFAULT_PROMPTS_FROM_FILE));
                (
                    chosen.iter().cycle().take(count(chosen.len())).cloned().map(Prompt::Text).collect(),
                    chosen.len(),
                    offered,
                )
            }
        };
        Ok(Self { prompts, shapes, offered, output_tokens: requests.output_tokens, batch_size: requests.batch_size })
    }

    pub fn run(&self, request: usize, paced: bool) -> Run {
        let prompt = self.prompts[request % self.prompts.len()].clone();
        Run { prompt, output_tokens: self.output_tokens, batch_size: self.batch_size, paced }
    }

    /// Equal for workloads whose timings can be compared. Stored in baselines, so it must not change.
    pub fn fingerprint(&self) -> String {
        let shape = |prompt: &Prompt| match prompt {
            Prompt::Tokens(ids) => ids.len().to_string(),
            Prompt::Text(text) => files::hash_bytes(text),
        };
        let shapes: Vec<String> = self.prompts[..self.shapes].iter().map(shape).collect();
        files::hash_bytes(format!("{} {} {}", shapes.join(","), self.output_tokens, self.batch_size))
    }
}

/// At most `most` texts, one from the middle of each equal slice of the texts ordered by length.
fn spread_by_length(mut texts: Vec<String>, most: usize) -> Vec<String> {
    if texts.len() <= most {
        return texts;
    }
    texts.sort_by_key(String::len);
    (0..most).map(|slice| texts[(2 * slice + 1) * texts.len() / (2 * most)].clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn synthetic(lengths: &[usize], seed: u64) -> Workload {
        let prompts = Prompts::Tokens(lengths.to_vec());
        let requests = Requests { target: "t".into(), prompts, output_tokens: 9, batch_size: 1, count: None };
        Workload::new(&requests, Path::new(""), seed).unwrap()
    }

    #[test]
    fn every_length_is_asked_equally_often() {
        let length = |prompt: &Prompt| if let Prompt::Tokens(ids) = prompt { ids.len() } else { 0 };
        assert_eq!(synthetic(&[3, 5, 7], 0).prompts.iter().map(length).collect::<Vec<_>>(), [3, 5, 7, 3, 5, 7]);
    }

    #[test]
    fn the_seed_sets_the_ids_and_not_the_fingerprint() {
        assert_eq!(synthetic(&[16], 1).prompts, synthetic(&[16], 1).prompts);
        assert_ne!(synthetic(&[16], 1).prompts, synthetic(&[16], 2).prompts);
        assert_eq!(synthetic(&[16], 2).fingerprint(), files::hash_bytes("16 9 1"));
    }

    #[test]
    fn a_long_file_is_sampled_across_its_lengths() {
        let chosen = spread_by_length((1..=100).rev().map(|length| "x".repeat(length)).collect(), 4);
        assert_eq!(chosen.iter().map(String::len).collect::<Vec<_>>(), [13, 38, 63, 88]);
    }
}
