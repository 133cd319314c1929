//! The one rule for how many of an answer's tokens were timed, for streams and for other tools' files alike.

use std::iter::Sum;

use serde::{Deserialize, Serialize};

use super::Record;

/// What a server says of a request's tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Counts {
    pub input: Option<usize>,
    pub output: Option<usize>,
    pub reasoning: Option<usize>,
    pub total: Option<usize>,
}

/// What the chunks showed of the model's reasoning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reasoning {
    #[default]
    Unseen,
    /// A block of it began, and held no text.
    Announced,
    Streamed,
}

/// Why the tokens that were counted may not be those that were timed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Miscount {
    /// More were counted than the chunks and their text can hold.
    TooMany,
    /// Fewer were counted than there were chunks or words.
    TooFew,
    /// The stream finished long after its last token, and some tokens had no chunk of their own.
    WentOn,
}

/// The size of a text, and the bounds on its tokens that hold for the usual tokenizers.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct TextSize {
    pub characters: usize,
    least_tokens: usize,
    most_tokens: usize,
}

impl TextSize {
    pub fn of(text: &str) -> Self {
        const LETTERS_A_TOKEN: usize = 3;
        let runs_of_letters = text.split(|c: char| !c.is_ascii_alphabetic());
        let for_letters: usize = runs_of_letters.map(|run| run.len().div_ceil(LETTERS_A_TOKEN)).sum();
        // Any other byte may be a token, but for the space that begins a word.
        let other_bytes = text.bytes().filter(|byte| !byte.is_ascii_alphabetic()).count();
        let word_starts = text.as_bytes().windows(2).filter(|pair| pair[0] == b' ' && pair[1].is_ascii_alphabetic());
        Self {
            characters: text.chars().count(),
            least_tokens: text.split_whitespace().count(),
            most_tokens: for_letters + other_bytes - word_starts.count(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.characters == 0
    }
}

impl Sum for TextSize {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |a, b| Self {
            characters: a.characters + b.characters,
            least_tokens: a.least_tokens + b.least_tokens,
            most_tokens: a.most_tokens + b.most_tokens,
        })
    }
}

/// All that is known of an answer's length.
#[derive(Debug, Clone, Copy, Default)]
pub struct Answer {
    pub counts: Counts,
    pub reasoning: Reasoning,
    /// Those that were timed.
    pub chunks: usize,
    /// `None` where it was not kept.
    pub text: Option<TextSize>,
}

impl Answer {
    /// Of a request that succeeded, with its counts and without its times.
    pub fn record(&self) -> Record {
        let hidden = self.hidden_tokens();
        let counted = self.generated_tokens().map_or(self.chunks, |all| all.saturating_sub(hidden));
        Record {
            output_tokens: Some(counted.max(self.chunks)),
            hidden_tokens: (hidden > 0).then_some(hidden),
            counted_chunks: self.generated_tokens().is_none(),
            miscount: self.miscount(counted),
            ..Record::success()
        }
    }

    /// Most servers count reasoning inside the output, and some on top of it.
    fn generated_tokens(&self) -> Option<usize> {
        let output = self.counts.output.filter(|&tokens| tokens > 0)?;
        let reasoning = self.counts.reasoning.unwrap_or(0);
        let total_with_reasoning_on_top = self.counts.input.map(|input| input + output + reasoning);
        let total_shows_it = self.counts.total.is_some() && self.counts.total == total_with_reasoning_on_top;
        let is_on_top = total_shows_it || reasoning > output;
        Some(if is_on_top { output + reasoning } else { output })
    }

    /// Counting tokens that were never streamed would make decoding look fast.
    fn hidden_tokens(&self) -> usize {
        match (self.reasoning, self.counts.reasoning) {
            (Reasoning::Streamed, _) => 0,
            (_, Some(tokens)) => tokens,
            (Reasoning::Announced, None) => self.generated_tokens().unwrap_or(0).saturating_sub(self.chunks),
            (Reasoning::Unseen, None) => 0,
        }
    }

    /// Knows no provider, and so also stands guard over those to come.
    fn miscount(&self, counted: usize) -> Option<Miscount> {
        let least = self.chunks.max(self.text.map_or(0, |text| text.least_tokens));
        let most = self.text.map_or(usize::MAX, |text| text.most_tokens.max(self.chunks));
        if is_clearly_more(counted, most) {
            return Some(Miscount::TooMany);
        }
        is_clearly_more(least, counted).then_some(Miscount::TooFew)
    }
}

/// Leaves room for an end token, and for another tokenizer's count.
fn is_clearly_more(tokens: usize, than: usize) -> bool {
    tokens > than.saturating_add(than / 4 + 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(counts: Counts, reasoning: Reasoning, chunks: usize) -> (usize, Option<usize>) {
        let record = Answer { counts, reasoning, chunks, text: None }.record();
        (record.tokens(), record.hidden_tokens)
    }

    #[test]
    fn reasoning_is_counted_once_and_only_where_it_was_streamed() {
        let inside = Counts { input: Some(9), output: Some(26), reasoning: Some(10), total: Some(35) };
        let on_top = Counts { output: Some(16), ..inside };
        for counts in [inside, on_top] {
            assert_eq!(counted(counts, Reasoning::Unseen, 4), (16, Some(10)));
            assert_eq!(counted(counts, Reasoning::Announced, 4), (16, Some(10)));
            assert_eq!(counted(counts, Reasoning::Streamed, 4), (26, None));
        }
        let larger_than_the_output = Counts { output: Some(16), reasoning: Some(20), ..Counts::default() };
        assert_eq!(counted(larger_than_the_output, Reasoning::Unseen, 4), (16, Some(20)));
        let not_apart = Counts { reasoning: None, ..inside };
        assert_eq!(counted(not_apart, Reasoning::Announced, 4), (4, Some(22)));
    }

    fn miscount(output: Option<usize>, chunks: usize, text: &str) -> Option<Miscount> {
        let counts = Counts { output, ..Counts::default() };
        Answer { counts, chunks, text: Some(TextSize::of(text)), ..Answer::default() }.record().miscount
    }

    #[test]
    fn a_count_that_the_chunks_or_the_text_contradict_is_found() {
        let words = " word".repeat(20);
        assert_eq!(miscount(Some(60), 20, &words), Some(Miscount::TooMany));
        assert_eq!(miscount(Some(5), 20, &words), Some(Miscount::TooFew));
        assert_eq!(miscount(None, 5, &words), Some(Miscount::TooFew));
        assert_eq!(miscount(None, 20, &words), None);
    }

    #[test]
    fn ordinary_answers_in_few_chunks_are_not_doubted() {
        for (tokens, text) in [
            (16, "Oh! That's good to know. I'm glad I'm able to help"),
            (24, "fn main() {\n    println!(\"{}\", 1024 * 768);\n}"),
            (33, "今天天气很好，我们去公园"),
            (19, "Epäjärjestelmällisyys on yleistä"),
            (12, "🦀🦀🦀"),
        ] {
            assert_eq!(miscount(Some(tokens), 3, text), None, "{text}");
        }
    }
}
