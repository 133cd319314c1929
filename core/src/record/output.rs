//! What a target answered, and where two answers part.

use serde::{Deserialize, Serialize};

/// Of each side's text in a [`Parting`].
const CHARACTERS_SHOWN: usize = 24;

/// A worker gives the tokens, and a server the text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Output {
    /// A hash of all that was sent. Only answers to the same are compared.
    pub prompt: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<u32>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
}

/// The first place in which two answers differ.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parting {
    /// From 1. In a text it goes by the words, or by the share of the characters.
    pub token: usize,
    /// The end of what they have in common.
    pub after: String,
    /// How each goes on: its text, or else its token's id.
    pub baseline: String,
    pub candidate: String,
    pub is_text: bool,
}

impl Output {
    /// The lengths are in tokens. Gives the tokens that were compared, and where `other` parts from it.
    pub fn compare(&self, other: &Self, [length, other_length]: [usize; 2]) -> Option<(usize, Option<Parting>)> {
        let has_texts = !self.text.is_empty() && !other.text.is_empty();
        // That one has fewer tokens is another check's to find.
        let only_goes_on = self.text.starts_with(&other.text) && other_length < length
            || other.text.starts_with(&self.text) && length < other_length;
        let of_texts =
            (has_texts && self.text != other.text && !only_goes_on).then(|| self.parting_of_text(other, length));
        if self.tokens.is_empty() || other.tokens.is_empty() {
            return has_texts.then(|| (of_texts.as_ref().map_or(length, |parting| parting.token), of_texts));
        }
        // A baseline file holds only an answer's first tokens.
        let Some(place) = self.tokens.iter().zip(&other.tokens).position(|(own, other)| own != other) else {
            return Some((self.tokens.len().min(other.tokens.len()), None));
        };
        let [baseline, candidate] = [self, other].map(|output| output.tokens[place].to_string());
        let of_ids = Parting { token: 0, after: String::new(), baseline, candidate, is_text: false };
        Some((place + 1, Some(Parting { token: place + 1, ..of_texts.unwrap_or(of_ids) })))
    }

    fn parting_of_text(&self, other: &Self, length: usize) -> Parting {
        let same = self.text.chars().zip(other.text.chars()).take_while(|(own, other)| own == other).count();
        let part = |text: &str, from: usize, count| String::from_iter(text.chars().skip(from).take(count));
        let by_characters = ((same + 1) * length).div_ceil(self.text.chars().count());
        let words = part(&self.text, 0, same + 1).split_whitespace().count();
        Parting {
            token: by_characters.max(words).clamp(1, length.max(1)),
            after: part(&self.text, same.saturating_sub(CHARACTERS_SHOWN), same.min(CHARACTERS_SHOWN)),
            baseline: part(&self.text, same, CHARACTERS_SHOWN),
            candidate: part(&other.text, same, CHARACTERS_SHOWN),
            is_text: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_are_compared_up_to_their_first_difference() {
        let ids = |tokens: &[u32]| Output { tokens: tokens.to_vec(), ..Output::default() };
        assert_eq!(ids(&[1, 2]).compare(&ids(&[1, 2, 3]), [3, 3]), Some((2, None)));
        let (compared, parting) = ids(&[1, 2, 3, 4]).compare(&ids(&[1, 9, 3, 8]), [4, 4]).unwrap();
        assert_eq!((compared, parting.map(|parting| parting.candidate)), (2, Some("9".into())));

        let text = |text: &str| Output { text: text.into(), ..Output::default() };
        assert_eq!(text(" one two").compare(&text(" one two"), [2, 2]), Some((2, None)));
        let (compared, parting) = text(" één two six ten").compare(&text(" één two ten ten"), [4, 4]).unwrap();
        let Parting { after, baseline, candidate, .. } = parting.unwrap();
        assert_eq!((compared, &*after, &*baseline, &*candidate), (3, " één two ", "six ten", "ten ten"));
        assert_eq!(text(" one").compare(&text(" one two"), [1, 2]), Some((1, None)));
        // Tokens that have no text.
        let (compared, parting) = text(" one two six").compare(&text(" one"), [3, 3]).unwrap();
        assert_eq!((compared, parting.map(|parting| parting.baseline)), (2, Some(" two six".into())));
        assert_eq!(text(" one").compare(&ids(&[1]), [1, 1]), None);
    }
}
