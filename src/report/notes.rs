//! Which of a run's notes a reader is shown.

use latency_gate_core::explain::work::Work;

use super::document::Item;
use super::model::{Outcome, ReportedCheck, WordedNote};

/// They say what was not measured.
const IN_THE_HEADLINE: [&str; 2] = ["source_not_run", "partial"];
/// They say what was made of the user's own input, so they are shown although they are no warnings.
const OF_INPUT: [&str; 9] = [
    "batching",
    "columns_used",
    "imported",
    "keys_not_sent",
    "not_checked",
    "prompts_sampled",
    "rows_left_out",
    "trace_sampled",
    "traces_read",
];
const MOST_ALIKE: usize = 2;

pub fn in_the_headline(outcome: &Outcome) -> impl Iterator<Item = String> {
    outcome.notes.iter().filter(|note| IN_THE_HEADLINE.contains(&note.kind.as_str())).map(|note| note.message.clone())
}

pub fn on_rules(outcome: &Outcome) -> Vec<Item> {
    outcome.notes.iter().filter(|note| note.changes_rules()).map(Item::from).collect()
}

/// All the others, warnings first.
pub fn all(outcome: &Outcome) -> Vec<Item> {
    let mut notes = Vec::from_iter(others(outcome));
    notes.sort_by_key(|note| !note.warning);
    notes.into_iter().map(Item::from).collect()
}

/// Without what the causes of the `explained` check have said, and with only the first of many that are alike.
pub fn brief(outcome: &Outcome, explained: Option<&ReportedCheck>) -> Vec<Item> {
    let kind_of = |what| match what {
        Work::InputTokens | Work::OutputTokens => Some("token_counts_differ"),
        Work::CachedShare => Some("cache_use_differs"),
        Work::BusyThreads | Work::DecodedAtOnce | Work::QueueMs => None,
    };
    let mut told =
        Vec::from_iter(explained.iter().flat_map(|check| &check.evidence.work).filter_map(|work| kind_of(work.what)));
    let did_less = |check: &ReportedCheck| check.has_finding("shorter_input") || check.has_finding("shorter_output");
    told.extend(explained.is_some_and(did_less).then_some("token_counts_differ"));
    let is_shown = |note: &&WordedNote| {
        (note.warning || OF_INPUT.contains(&note.kind.as_str())) && !told.contains(&note.kind.as_str())
    };
    let mut notes = Vec::from_iter(others(outcome).filter(is_shown));
    notes.sort_by_key(|note| (!note.warning, wording(note)));
    let of_alike = |alike: &[&WordedNote]| match alike {
        [first, rest @ ..] if alike.len() > MOST_ALIKE => {
            let text = format!("{} The full report has {} more like it.", first.message, rest.len());
            vec![Item { warning: first.warning, text }]
        }
        _ => alike.iter().copied().map(Item::from).collect(),
    };
    notes.chunk_by(|a, b| wording(a) == wording(b)).flat_map(of_alike).collect()
}

/// Without its figures, and without the scenario that it opens with.
fn wording(note: &WordedNote) -> String {
    let of_scenario = note.message.strip_prefix('`').and_then(|rest| rest.split_once("`: "));
    of_scenario.map_or(note.message.clone(), |(_, text)| text.replace(|c: char| c.is_ascii_digit() || c == '.', ""))
}

fn others(outcome: &Outcome) -> impl Iterator<Item = &WordedNote> {
    outcome.notes.iter().filter(|note| !note.changes_rules() && !IN_THE_HEADLINE.contains(&note.kind.as_str()))
}
