//! Made-up prompts: token ids, and plain English of as many tokens.
//!
//! An engine that speculates is as fast as its text is predictable, so the text has grammar and sense, and seldom repeats.

use std::ops::Range;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Inside every real vocabulary, and clear of the special tokens at its start.
const IDS: Range<u32> = 200..1000;

/// Asks for more than any cap, so that a server which cannot ignore the end of a sequence still fills it.
pub const TASK: &str = "Continue this story at length :";
pub const INSTRUCTIONS: &str = "You write long stories . These notes may help you :";

/// Each word is one token in the common vocabularies, and so is each mark. A word in capitals stands for one of its `PARTS`.
const SENTENCES: [&str; 24] = [
    "WHEN , WHO went to PLACE to TASK .",
    "WHO had found THING near PLACE , but nobody knew why it was there .",
    "it was WEATHER , and WHO did not want to TASK .",
    "WHO asked WHO about THING , and the answer was not a happy one .",
    "for many years WHO had lived close to PLACE , and had always been MOOD .",
    "WHEN , a letter came to say that WHO would soon TASK .",
    "nobody could remember who had left THING at PLACE .",
    "WHO was MOOD , because it was too late to TASK .",
    "on the way to PLACE , WHO stopped to look at THING .",
    "if WHO had known about THING , things might have been different .",
    "the road to PLACE was long , and the day was WEATHER .",
    "WHO promised to TASK , and to bring back THING .",
    "people said that WHO had once sold THING to WHO .",
    "WHEN , WHO sat down and began to think about PLACE .",
    "there was not enough money to TASK , so WHO had to wait .",
    "although it was WEATHER , WHO decided to walk to PLACE .",
    "WHO tried to explain the plan , but WHO was too MOOD to listen .",
    "inside THING there was a short note from WHO .",
    "by the time that WHO reached PLACE , everyone else had gone home .",
    "it took three days to TASK , and WHO was MOOD when it was done .",
    "WHO had never seen THING before , and did not know what to do with it .",
    "WHEN , they agreed to meet again at PLACE .",
    "why would WHO want to TASK ? that was the question .",
    "only WHO knew that THING had come from PLACE .",
];

const PARTS: [(&str, &str); 7] = [
    (
        "WHO",
        "the teacher|the old farmer|a young doctor|the captain|her brother|his mother|the king|a stranger|the little girl|\
         their neighbor|the driver|an engineer|the cook|my uncle|the judge|a student|the nurse|our friend",
    ),
    (
        "PLACE",
        "the river|the market|the old bridge|the station|a small village|the library|the forest|the harbor|the school|\
         the city gate|an empty house|the top of the hill|the garden|the island|the factory|the lake",
    ),
    (
        "THING",
        "a wooden box|an old map|a silver ring|the broken clock|a bag of seeds|a red book|the missing key|a strange machine|\
         a heavy coat|a glass bottle|the painting|a basket of bread|a small boat|a bundle of papers",
    ),
    (
        "TASK",
        "buy some food|repair the roof|visit a friend|look for work|tell the truth|plant new trees|finish the report|\
         learn a new language|carry the water|build a wall|ask for help|count the sheep|write a song|open a shop",
    ),
    (
        "WHEN",
        "one morning|later that day|the next night|in the spring|after dinner|a week later|before the storm|\
         early in the winter|at last|some time ago",
    ),
    ("WEATHER", "cold and dark|very hot|wet and gray|bright and clear|quiet and warm|full of wind"),
    ("MOOD", "tired|proud|worried|curious|angry|glad|careful|afraid|calm|surprised"),
];

pub fn ids(length: usize, seed: u64) -> Vec<u32> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..length).map(|_| random.random_range(IDS)).collect()
}

/// With a word or a mark for each of the ids, which choose them.
pub fn text(opening: &str, ids: &[u32]) -> String {
    let seed = ids.iter().take(6).fold(0, |seed, &id| seed << 10 ^ u64::from(id));
    // It would leave too little that is new.
    let opening = Vec::from_iter(if ids.len() < 12 { "" } else { opening }.split_whitespace());
    let story = story(ids.len() - opening.len(), &mut ChaCha8Rng::seed_from_u64(seed));
    let (mut text, mut opens_a_sentence) = (String::new(), true);
    for word in opening.into_iter().chain(story) {
        let is_a_mark = is_a_mark(word);
        text.extend((!is_a_mark && !text.is_empty()).then_some(' '));
        let (first, rest) = word.split_at(1);
        text += &if opens_a_sentence { first.to_uppercase() } else { first.to_owned() };
        text += rest;
        opens_a_sentence = is_a_mark && word != ",";
    }
    text
}

fn is_a_mark(word: &str) -> bool {
    !word.starts_with(char::is_alphabetic)
}

/// Stories of one length have as many marks, so that they are also alike to a server that counts words.
fn story(length: usize, random: &mut ChaCha8Rng) -> Vec<&'static str> {
    // Each block is drawn until it has its share, which takes a few tries. The short one comes first, where no
    // earlier sentence can fill it.
    const BLOCK: usize = 128;
    const TOKENS_A_MARK: usize = 9;
    let mut words = Vec::new();
    for end in (length % BLOCK..=length).step_by(BLOCK) {
        let (start, kept) = (end.saturating_sub(BLOCK), words.len());
        loop {
            while words.len() < end {
                words.extend(sentence(random));
            }
            if words[start..end].iter().filter(|word| is_a_mark(word)).count() == (end - start) / TOKENS_A_MARK {
                break;
            }
            words.truncate(kept);
        }
    }
    words.truncate(length);
    words
}

fn sentence(random: &mut ChaCha8Rng) -> Vec<&'static str> {
    let pattern = SENTENCES.choose(random).unwrap_or(&SENTENCES[0]);
    let filled = pattern.split(' ').map(|word| match PARTS.iter().find(|(name, _)| *name == word) {
        Some((_, choices)) => Vec::from_iter(choices.split('|')).choose(random).copied().unwrap_or(word),
        None => word,
    });
    filled.flat_map(|words| words.split(' ')).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_text_has_as_many_words_and_marks_as_ids_and_seldom_repeats_itself() {
        let long = text(TASK, &ids(2_000, 1));
        assert_eq!(long.split(' ').count() + long.matches(['.', ',', ':', '?']).count(), 2_000);
        assert_ne!(text(TASK, &ids(40, 1)), text(TASK, &ids(40, 2)));
        assert!(long.starts_with("Continue this story at length: ") && !long.contains("WHO"));
        let sentences = Vec::from_iter(long.split('.'));
        assert!(10 * BTreeSet::from_iter(&sentences).len() > 9 * sentences.len());
    }

    #[test]
    fn texts_of_one_length_have_as_many_words() {
        for opening in ["", TASK, INSTRUCTIONS] {
            for length in 0..300 {
                let words = |seed| text(opening, &ids(length, seed)).split_whitespace().count();
                assert_eq!([words(1), words(2)], [words(0); 2], "{length}");
            }
        }
    }
}
