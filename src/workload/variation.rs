//! Making a user's text new to a cache, apart from what it shares with other users' texts.

use latency_gate_harness::protocol::Prompt;

use super::Request;

/// Prompts that open with fewer of the same bytes do so by chance.
const FEWEST_SHARED_BYTES: usize = 64;

/// A text of the same size that begins otherwise for each `number`, and for 0 the text itself.
///
/// A few of its words move to the front. Once their orders have run out, it gets a number there too.
pub fn of_text(text: &str, mut number: usize) -> String {
    let mut words: Vec<&str> = text.split(' ').collect();
    let mut choices: Vec<&str> = Vec::new();
    for word in words.iter().filter(|word| !word.is_empty()).take(1_000) {
        if !choices.contains(word) {
            choices.push(word);
        }
    }
    let mut front = Vec::new();
    while number > 0 && !choices.is_empty() {
        let count = choices.len();
        let word = choices.remove(number % count);
        front.extend(words.iter().position(|known| *known == word).map(|place| words.remove(place)));
        number /= count;
    }
    let text = [front, words].concat().join(" ");
    if number == 0 { text } else { format!("{number} {text}") }
}

/// Finds the opening that each has in common with another, as prompts from one template do.
pub fn mark_shared<'a>(requests: impl Iterator<Item = &'a mut Request>) {
    let text = |request: &Request| match &request.prompt {
        // In a longer chat, the messages before it are what is shared.
        Prompt::Text(text) if request.messages.len() <= 1 && request.turn <= Some(1) => Some(text.clone()),
        _ => None,
    };
    let mut requests: Vec<(String, &mut Request)> = requests.filter_map(|one| Some((text(one)?, one))).collect();
    let mut texts: Vec<String> = requests.iter().map(|(text, _)| text.clone()).collect();
    texts.sort();
    texts.dedup();
    for (text, request) in &mut requests {
        let place = texts.partition_point(|other| other < text);
        let neighbours = [place.checked_sub(1), Some(place + 1)].into_iter().flatten().filter_map(|at| texts.get(at));
        let in_common =
            |other: &String| text.bytes().zip(other.bytes()).take_while(|(own, other)| own == other).count();
        // Nothing would be new in a prompt that another only adds to.
        let shared = neighbours.map(in_common).filter(|&bytes| bytes < text.len()).max().unwrap_or(0);
        let shared = &text[..text.floor_char_boundary(shared)];
        let whole_words = shared.rfind([' ', '\n']).map_or(shared.len(), |space| space + 1);
        request.shared_bytes = if whole_words >= FEWEST_SHARED_BYTES { whole_words } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_variation_is_another_and_keeps_the_words() {
        for text in ["why is the sky blue", "hello", "no no no", "天空为什么是蓝色的", ""] {
            assert_eq!(of_text(text, 0), text);
            assert_eq!(BTreeSet::from_iter((0..500).map(|number| of_text(text, number))).len(), 500, "{text}");
        }
        assert_eq!(of_text("why is the sky blue", 3), "sky why is the blue");
    }

    #[test]
    fn a_template_is_shared_and_a_chance_opening_is_not() {
        let template = "Answer from the notes alone. ".repeat(3);
        let texts =
            [template.clone() + "Who?", template.clone() + "Why not?", "What is it?".into(), "What is up?".into()];
        let mut requests = texts.map(|text| Request::new(Prompt::Text(text), 1));
        mark_shared(requests.iter_mut());
        assert_eq!(requests.map(|request| request.shared_bytes), [template.len(), template.len(), 0, 0]);
    }
}
