//! What an application sends beside its users' messages. That is code, so each side has its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use latency_gate_core::plan::{Prefix, Prompts, Requests};
use latency_gate_harness::protocol::Prompt;
use serde_json::{Map, Value};

use super::prompt_file::{self, Row};
use super::{Files, Request, message, synthetic};
use crate::error::{Error, Result};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Application {
    /// The scenario's.
    pub prefix: Option<Prompt>,
    /// The system messages that a prompt file's chat opens with.
    pub system: Vec<Value>,
    /// Its tools and formats, with the scenario's `body` over them.
    pub fields: Map<String, Value>,
}

/// One side's, by the row of the prompt file.
pub type Applications = BTreeMap<usize, Arc<Application>>;

impl Application {
    /// What the scenario itself says.
    pub(super) fn of_scenario(requests: &Requests, files: Files) -> Result<Self> {
        let prefix = match &requests.prefix {
            None => None,
            Some(Prefix::Tokens(length)) => Some(Prompt::Tokens(synthetic::ids(*length, 0))),
            Some(Prefix::File(path)) => match files.open(path)?.into_text()?.replace("\r\n", "\n").trim() {
                "" => {
                    let cause = format!("{} holds no system prompt", path.display());
                    return Err(Error::input(cause).next("write it there, or remove the scenario's `prefix`"));
                }
                text => Some(Prompt::Text(text.into())),
            },
        };
        Ok(Self { prefix, system: Vec::new(), fields: requests.body.clone() })
    }

    /// With what a row of the scenario's prompt file adds.
    pub(super) fn with(&self, row: &Self) -> Self {
        let fields = row.fields.clone().into_iter().chain(self.fields.clone()).collect();
        Self { prefix: self.prefix.clone(), system: row.system.clone(), fields }
    }

    pub fn prefix_text(&self) -> Option<String> {
        Some(match self.prefix.as_ref()? {
            Prompt::Tokens(ids) => synthetic::text(synthetic::INSTRUCTIONS, ids),
            Prompt::Text(text) => text.clone(),
        })
    }

    /// The prefix is the first.
    pub fn system_messages(&self) -> Vec<Value> {
        let mut messages = self.system.clone();
        match (self.prefix_text(), messages.first_mut()) {
            // Many a chat template takes only one.
            (Some(prefix), Some(first)) => message::insert(first, &(prefix + "\n\n"), 0, "text"),
            (Some(prefix), None) => messages.push(message::new("system", &prefix)),
            (None, _) => {}
        }
        messages
    }

    /// About how many tokens it has, by no tokenizer in particular.
    pub fn tokens(&self) -> usize {
        let tools = self.fields.get("tools").map_or(0, |tools| tools.to_string().len());
        let of_prefix = self.prefix.as_ref().map_or(0, super::request::tokens_of);
        of_prefix + (message::joined(&self.system, "").len() + tools).div_ceil(4)
    }
}

/// What a side whose scenario is `own` sends with each of these opening requests. They are of the `offered` rows of
/// what may be another version of its file.
pub(super) fn of_side(openings: &[&Request], offered: usize, own: &Requests, files: Files) -> Result<Applications> {
    let of_scenario = Application::of_scenario(own, files)?;
    let rows = match &own.prompts {
        Prompts::File(path) => prompt_file::read(files.open(path)?, &own.prompt_columns)?,
        Prompts::Tokens(_) | Prompts::FromTrace => Vec::new(),
    };
    let with_its_messages = |request: &Request| {
        let mut alike = rows.iter().enumerate().filter(|(_, row)| row.turns[0].has_the_messages_of(request));
        alike.clone().find(|(place, _)| *place == request.row).or(alike.next()).map(|(place, _)| place)
    };
    let places = Vec::from_iter(openings.iter().map(|request| with_its_messages(request)));
    let has_moved = |(request, place): (&&Request, &Option<usize>)| place.is_some_and(|place| place != request.row);
    let was_edited_in_place = rows.len() == offered && !openings.iter().zip(&places).any(has_moved);
    let row_of =
        |(request, place): (&&Request, Option<usize>)| rows.get(place.or(was_edited_in_place.then_some(request.row))?);
    let found: Vec<Option<&Row>> = openings.iter().zip(places).map(row_of).collect();
    // Where other rows have come or gone too, it is clear only if each file has one application for all.
    let is_uniform = rows.iter().all(|row| row.application == rows[0].application)
        && openings.iter().all(|request| request.as_in_its_file == openings[0].as_in_its_file);
    let of_request = |(request, own_row): (&&Request, &Option<&Row>)| {
        let sent_the_same = |(other, _): &(&&Request, _)| other.as_in_its_file == request.as_in_its_file;
        let of_another = || openings.iter().zip(&found).filter(sent_the_same).find_map(|(_, row)| *row);
        let row = own_row.or_else(of_another).or(rows.first().filter(|_| is_uniform));
        let application = of_scenario.with(row.map_or(&request.as_in_its_file, |row| &row.application));
        (request.row, Arc::new(application))
    };
    Ok(openings.iter().zip(&found).map(of_request).collect())
}
