//! Which prompts a scenario sends: a few of its file's, or synthetic ones, each as the turns of a conversation.

use std::collections::BTreeSet;
use std::sync::Arc;

use latency_gate_core::plan::Requests;
use latency_gate_harness::protocol::Prompt;

use super::prompt_file::Row;
use super::{Application, Request, variation};

/// One request of each shape.
#[derive(Default)]
pub struct Choice {
    pub shapes: Vec<Request>,
    /// The number of prompts that they were chosen from.
    pub offered: usize,
    pub unsent_keys: BTreeSet<String>,
}

impl Choice {
    /// Their ids are drawn when they are sent.
    pub fn synthetic(lengths: &[usize], requests: &Requests, application: &Application) -> Self {
        let applications: Arc<[_]> = [Arc::new(application.clone())].into();
        let conversation = |&length: &usize| {
            let prompt = Prompt::Tokens(vec![0; length]);
            let request =
                Request { applications: applications.clone(), ..Request::new(prompt, requests.output_tokens) };
            as_turns(vec![request; requests.turns.unwrap_or(1)])
        };
        Self { shapes: lengths.iter().flat_map(conversation).collect(), offered: lengths.len(), ..Self::default() }
    }

    /// At most `most` of the rows.
    pub fn of_file(rows: &[Row], most: usize, requests: &Requests, application: &Application) -> Self {
        let chosen = spread_by_length(&Vec::from_iter(rows.iter().map(Row::size)), most);
        let conversation = |&place: &usize| {
            let row = &rows[place];
            // A row with too few turns goes on with the last messages of the rows after it.
            let following = rows
                .iter()
                .cycle()
                .skip(place + 1)
                .map(|next| Request::new(next.turns[next.turns.len() - 1].prompt.clone(), 1));
            let applications: Arc<[_]> = [Arc::new(application.with(&row.application))].into();
            let turns = row.turns.iter().cloned().chain(following).take(requests.turns.unwrap_or(row.turns.len()));
            let complete = |turn: Request| Request {
                applications: applications.clone(),
                row: place,
                as_in_its_file: Arc::clone(&row.application),
                output_tokens: requests.output_tokens,
                logged_tokens: row.logged_tokens,
                ..turn
            };
            as_turns(turns.map(complete).collect())
        };
        let mut shapes: Vec<Request> = chosen.iter().flat_map(conversation).collect();
        variation::mark_shared(shapes.iter_mut());
        let unsent_keys = chosen.iter().flat_map(|&place| rows[place].unsent.clone()).collect();
        Self { shapes, offered: rows.len(), unsent_keys }
    }
}

fn as_turns(mut requests: Vec<Request>) -> Vec<Request> {
    let count = requests.len();
    for (turn, request) in (1..).zip(&mut requests).filter(|_| count > 1) {
        (request.turn, request.is_continued) = (Some(turn), turn < count);
    }
    requests
}

/// The places of at most `most` prompts, one from the middle of each equal slice of them ordered by size.
fn spread_by_length(sizes: &[usize], most: usize) -> Vec<usize> {
    let mut places = Vec::from_iter(0..sizes.len());
    if sizes.len() <= most {
        return places;
    }
    places.sort_by_key(|&place| sizes[place]);
    (0..most).map(|slice| places[(2 * slice + 1) * sizes.len() / (2 * most)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_file_is_spread_by_length() {
        let sizes = Vec::from_iter((1..=100).rev());
        assert_eq!(Vec::from_iter(spread_by_length(&sizes, 4).into_iter().map(|place| sizes[place])), [13, 38, 63, 88]);
    }
}
