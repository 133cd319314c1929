//! A scenario's fixed request set, and when its requests arrive.

mod application;
pub mod arrivals;
mod choice;
mod files;
pub mod message;
mod prompt_file;
mod prompt_json;
mod redact;
mod request;
pub mod sample;
pub mod synthetic;
#[cfg(test)]
mod tests;
pub mod trace;
mod variation;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use application::{Application, Applications};
use choice::Choice;
pub use files::Files;
use latency_gate_core::plan::{Arrivals, Load, MOST_REQUESTS, MOST_TOKENS_A_ROUND, Prompts, Requests, Sampling};
use latency_gate_core::sizing::Size;
use latency_gate_harness::protocol::Prompt;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
pub use request::{Exchange, Request};

use crate::error::{Error, Result};
use crate::files::hash_bytes;
use crate::input::mapping::Mappings;

const DEFAULT_REQUESTS: usize = 4;
const DEFAULT_PROMPTS_FROM_FILE: usize = 16;
const SYNTHETIC_REQUESTS_TO_DEAL: usize = 100;

/// What a request is sent for. No two purposes share a prompt.
#[derive(Clone, Copy)]
enum Purpose {
    Timing,
    WarmUp,
    Other,
}

/// The requests of every round, on both sides.
#[derive(Debug, Clone)]
pub struct Workload {
    /// Whole passes over the shapes, so that any number of passes has the same mix.
    pub requests: Vec<Request>,
    /// The number of requests in one pass. A conversation's turns follow each other.
    pub shapes: usize,
    /// The number of prompts that the shapes were chosen from.
    pub offered: usize,
    /// Those of its file's keys that are no part of a request.
    pub unsent_keys: BTreeSet<String>,
    /// How often a round of the usual size holds `requests`.
    pub repeats: usize,
    pub output_tokens: usize,
    pub batch_size: usize,
    pub load: Option<Load>,
    /// When each request of a round is due under load; see [`Self::for_round`].
    pub starts_ms: Vec<f64>,
    /// The number of rounds that the requests are dealt out to, where each is to be sent only once.
    hands: Option<usize>,
    /// For each request of a dealt round, whether the last side leads.
    coins: Vec<bool>,
    trace: Arc<[trace::Arrival]>,
    lengths_from_trace: bool,
    sampling: Option<Sampling>,
    /// Its place among the workloads of its process that have the same texts, and their number.
    twins: (usize, usize),
    /// Tells its synthetic prompts and its nonces from those of other scenarios.
    stream: u64,
    round: usize,
    seed: u64,
}

impl Workload {
    pub fn new(requests: &Requests, files: Files, seed: u64) -> Result<Self> {
        let trace: Arc<[_]> = match requests.load.as_ref().and_then(|load| load.arrivals.as_ref()) {
            Some(Arrivals::Trace { file, columns, .. }) => {
                trace::read(file, files, Mappings::under_key("load", columns))?.into()
            }
            _ => Arc::default(),
        };
        let wanted = requests.count.or(requests.load.as_ref().map(arrivals::usual_count));
        let (count, application) = (wanted.unwrap_or(DEFAULT_REQUESTS), Application::of_scenario(requests, files)?);
        let Choice { shapes, offered, unsent_keys } = match &requests.prompts {
            Prompts::Tokens(lengths) => Choice::synthetic(lengths, requests, &application),
            Prompts::File(path) => {
                let rows = prompt_file::read(files.open(path)?, &requests.prompt_columns)?;
                Choice::of_file(&rows, wanted.unwrap_or(DEFAULT_PROMPTS_FROM_FILE), requests, &application)
            }
            // These serve the warm-up, and each round then takes its own from the trace.
            Prompts::FromTrace if !trace.is_empty() && trace.iter().all(|arrival| arrival.input_tokens.is_some()) => {
                require_a_round_holds(count, trace::most_prompt_tokens(&trace, count), "its trace's lengths")?;
                let length = trace[0].input_tokens.unwrap_or(1).clamp(1, MOST_TOKENS_A_ROUND / count);
                Choice::synthetic(&[length], requests, &application)
            }
            Prompts::FromTrace => {
                return Err(Error::input("a scenario has no `prompts`, and its trace does not give each one's length")
                    .next(r#"add `prompts`, or name the column with `columns: ["input_tokens=NAME"]` under `load`"#));
            }
        };
        // Under load it is conversations that arrive.
        let in_a_pass = if requests.load.is_some() { conversations(&shapes).count() } else { shapes.len() };
        let passes = count.div_ceil(in_a_pass);
        let tokens = passes.saturating_mul(conversations(&shapes).map(tokens_sent).sum());
        require_a_round_holds(passes * shapes.len(), tokens, "its prompts, turns and prefix")?;
        let round = shapes.iter().cycle().take(passes * shapes.len()).cloned().collect();
        Ok(Self {
            requests: sampled(round, requests.sampling, &mut ChaCha8Rng::seed_from_u64(seed)),
            shapes: shapes.len(),
            offered,
            unsent_keys,
            repeats: 1,
            output_tokens: requests.output_tokens,
            batch_size: requests.batch_size,
            load: requests.load.clone(),
            starts_ms: Vec::new(),
            hands: None,
            coins: Vec::new(),
            lengths_from_trace: requests.prompts == Prompts::FromTrace,
            sampling: requests.sampling,
            twins: (0, 1),
            stream: 0,
            round: 0,
            trace,
            seed,
        })
    }

    /// Every prompt of the file, or `requests` of them, to be sent once in the course of `hands` rounds.
    pub fn dealt(requests: &Requests, files: Files, seed: u64, hands: usize) -> Result<Self> {
        if requests.load.is_some() {
            return Self::new(requests, files, seed);
        }
        let usual = match &requests.prompts {
            Prompts::File(path) => {
                let rows = prompt_file::read(files.open(path)?, &requests.prompt_columns)?;
                let turns = requests.turns.or(rows.iter().map(|row| row.turns.len()).max()).unwrap_or(1);
                rows.len().min(MOST_REQUESTS / turns)
            }
            _ => SYNTHETIC_REQUESTS_TO_DEAL,
        };
        let count = Some(requests.count.unwrap_or(usual).max(2 * hands));
        let load = Some(Load { arrivals: None, concurrency: Some(1) });
        let workload = Self::new(&Requests { count, load, ..requests.clone() }, files, seed)?;
        let mut all = Vec::from_iter(conversations(&workload.requests));
        all.sort_by_key(|turns| turns[0].planned_tokens());
        Ok(Self { requests: all.concat(), load: None, hands: Some(hands), ..workload.clone() })
    }

    /// What a side sends with its prompts, where that side's scenario is `own`.
    pub fn applications_of(&self, own: &Requests, files: Files) -> Result<Applications> {
        let openings = Vec::from_iter(conversations(self.pass()).map(|turns| &turns[0]));
        application::of_side(&openings, self.offered, own, files)
    }

    /// A side that is given none keeps the workload's own.
    pub fn set_applications(&mut self, sides: &[Option<&Applications>]) {
        for request in &mut self.requests {
            let of_side = |side: &Option<&Applications>| {
                Arc::clone(side.and_then(|own| own.get(&request.row)).unwrap_or(&request.applications[0]))
            };
            request.applications = sides.iter().map(of_side).collect();
        }
    }

    /// A cache hides what a longer system prompt costs, until it is evicted or the server restarts. So where the last
    /// side's is longer than another's, each pass also has the request that has grown most, as no cache knows it.
    pub fn add_uncached_request(&mut self) {
        let growth = |request: &&Request| {
            let tokens = || request.applications.iter().map(|application| application.tokens());
            tokens().next_back().unwrap_or(0) - tokens().min().unwrap_or(0)
        };
        let grown =
            conversations(self.pass()).map(|turns| &turns[0]).max_by_key(growth).filter(|found| growth(found) > 0);
        let Some(grown) = grown.filter(|_| self.load.is_none() && !self.is_dealt()) else { return };
        let uncached = [Request { is_uncached: true, ..grown.without_later_turns() }];
        self.requests = self.requests.chunks(self.shapes).flat_map(|pass| [pass, &uncached].concat()).collect();
        self.shapes += 1;
    }

    /// One request of each shape, and of a dealt workload all.
    pub fn pass(&self) -> &[Request] {
        if self.is_dealt() { &self.requests } else { &self.requests[..self.shapes] }
    }

    /// The number of requests or conversations that begin in a round.
    pub fn arrivals(&self) -> usize {
        conversations(&self.requests).count()
    }

    /// The number of prompts that a pass opens with.
    pub fn prompts(&self) -> usize {
        conversations(&self.requests[..self.shapes]).count()
    }

    /// What both sides are sent in one round.
    pub fn for_round(&self, round: usize) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(round as u64 + 1);
        let mut next = Self { round, ..self.clone() };
        if self.is_dealt() {
            let mut hand = Vec::from_iter(self.hand(round));
            hand.shuffle(&mut random);
            next.requests = hand.concat();
            next.coins = next.requests.iter().map(|_| random.random()).collect();
            next.shapes = 1;
        }
        let count = self.arrivals();
        let window = trace::window(&self.trace, round, count);
        if let Some(arrivals) = self.load.as_ref().and_then(|load| load.arrivals.as_ref()) {
            next.starts_ms = arrivals::times_ms(arrivals, count, &window, &mut random);
        }
        if self.lengths_from_trace {
            let turns = |arrival: &trace::Arrival| {
                let output_tokens = arrival.output_tokens.unwrap_or(usize::MAX).clamp(1, self.output_tokens);
                let prompt = Prompt::Tokens(vec![0; arrival.input_tokens.unwrap_or(1).max(1)]);
                self.pass().iter().map(move |turn| Request { prompt: prompt.clone(), output_tokens, ..turn.clone() })
            };
            next.requests = sampled(window.iter().flat_map(turns).collect(), self.sampling, &mut random);
        }
        next
    }

    fn hand(&self, round: usize) -> impl Iterator<Item = &[Request]> {
        let hands = self.hands.unwrap_or(1);
        conversations(&self.requests).skip(round % hands).step_by(hands)
    }

    /// Of those that open a conversation or stand alone, by all that is sent.
    pub fn shortest(&self) -> &Request {
        let openings = conversations(&self.requests).map(|turns| &turns[0]);
        openings.min_by_key(|request| request.sent_tokens()).unwrap_or(&self.requests[0])
    }

    /// Whether each request is to be sent only once.
    pub fn is_dealt(&self) -> bool {
        self.hands.is_some()
    }

    pub fn count_in(&self, round: usize) -> usize {
        self.hand(round).flatten().count() * self.repeats
    }

    pub fn in_batches_of(&self, batch_size: usize) -> Self {
        Self { batch_size, ..self.clone() }
    }

    pub fn size(&self) -> Size {
        Size { requests: self.requests.len(), lengths: self.shapes, output_tokens: self.output_tokens }
    }

    /// The number of arrivals in its trace, if it has one.
    pub fn traced(&self) -> usize {
        self.trace.len()
    }

    /// The one that is timed as that number of a round.
    pub fn request(&self, number: usize) -> Request {
        self.made_new(&self.requests, number, Purpose::Timing)
    }

    /// The same, or the one before it where that is a request which no cache may know.
    pub fn cached_request(&self, number: usize) -> Request {
        self.request(number - usize::from(self.requests[number % self.requests.len()].is_uncached))
    }

    /// One for the warm-up, which goes through the shapes likewise.
    pub fn aside(&self, number: usize) -> Request {
        self.made_new(&self.requests[..self.shapes], number, Purpose::WarmUp)
    }

    /// The first request of that pass of the warm-up, by itself, if its application puts anything before it.
    pub fn aside_behind_a_prefix(&self, pass: usize) -> Option<Request> {
        let request = self.aside(pass * self.shapes).without_later_turns();
        request.applications.iter().any(|application| application.tokens() > 0).then_some(request)
    }

    /// One for any other purpose, from the shortest prompt or from at most that many of its tokens.
    pub fn spare(&self, number: usize, tokens: usize) -> Request {
        let shortest = self.shortest();
        let spare = match tokens < shortest.sent_tokens() && shortest.size() > 0 {
            true => shortest.with_prompt_cut_to(tokens),
            false => shortest.without_later_turns(),
        };
        self.made_new(&[spare], number, Purpose::Other)
    }

    /// For an untimed look at one of a round's requests: a new one like it for each `repeat`, after its earlier turns.
    pub fn turns_up_to(&self, number: usize, repeat: usize) -> Vec<Request> {
        let last = number + repeat * self.requests.len();
        let first = last + 1 - self.requests[number].turn.unwrap_or(1);
        (first..=last).map(|number| self.made_new(&self.requests, number, Purpose::Other)).collect()
    }

    /// Only that many of its conversations, all at once, with answers of at most that many tokens.
    pub fn at_once(&self, count: usize, tokens: usize) -> Self {
        let requests = conversations(&self.requests).take(count).flatten().map(|request| request.cut_to(tokens));
        Self {
            requests: requests.collect(),
            load: Some(Load { arrivals: None, concurrency: Some(count) }),
            ..self.clone()
        }
    }

    /// That number of a list that repeats, with its earlier turns. No other round, purpose or number has its last message.
    fn made_new(&self, list: &[Request], number: usize, purpose: Purpose) -> Request {
        let alone = |number: usize| {
            let request = &list[number % list.len()];
            // The same text comes round with every pass. Cantor's pairing keeps the numbers of the first rounds small.
            let pass = number / if self.is_dealt() { list.len() } else { self.shapes.min(list.len()) };
            let of_the_run = (self.round + pass) * (self.round + pass + 1) / 2 + pass;
            let mut random = ChaCha8Rng::seed_from_u64(self.seed ^ self.stream);
            random.set_stream((self.round as u64) << 40 ^ (number as u64) << 2 ^ purpose as u64);
            let nonce = random.random();
            let prompt = match &request.prompt {
                Prompt::Tokens(ids) => Prompt::Tokens(synthetic::ids(ids.len(), nonce)),
                text => text.clone(),
            };
            let variation = (3 * of_the_run + purpose as usize) * self.twins.1 + self.twins.0;
            Request { prompt, nonce, variation, ..request.clone() }
        };
        let request = alone(number);
        let earlier = number + 1 - request.turn.unwrap_or(1)..number;
        Request { history: earlier.map(alone).map(Exchange::unanswered).collect(), ..request }
    }

    /// The lead changes with each pass over the shapes, so that no shape is always led by one side.
    pub fn last_side_leads(&self, request: usize) -> bool {
        self.coins.get(request).copied().unwrap_or(!(request / self.shapes).is_multiple_of(2))
    }

    /// Equal for workloads whose timings can be compared. Stored in baselines, so it must not change.
    pub fn fingerprint(&self) -> String {
        let shape = |request: &Request| match &request.prompt {
            Prompt::Tokens(ids) => ids.len().to_string(),
            Prompt::Text(_) if request.messages.iter().flat_map(message::other_parts).next().is_some() => {
                hash_bytes(serde_json::json!(request.chat()).to_string())
            }
            Prompt::Text(_) => hash_bytes(request.text()),
        };
        let shapes: Vec<String> = self.requests[..self.shapes].iter().map(shape).collect();
        let mut text = format!("{} {} {}", shapes.join(","), self.output_tokens, self.batch_size);
        if let Some(load) = &self.load {
            let trace = self.trace.iter().map(|arrival| (arrival.at_ms, arrival.input_tokens, arrival.output_tokens));
            text += &serde_json::json!([load, self.requests.len(), trace.collect::<Vec<_>>()]).to_string();
        }
        text.extend(self.sampling.map(|sampling| serde_json::json!(sampling).to_string()));
        // What an application adds is left out, so that a longer system prompt is held to the stored numbers.
        if self.shares_anything() {
            text += &serde_json::json!(Vec::from_iter(self.pass().iter().map(|request| request.turn))).to_string();
        }
        hash_bytes(text)
    }

    /// Whether its requests have more than a new text each.
    pub fn shares_anything(&self) -> bool {
        self.pass().iter().any(|request| {
            let has_context = request.turn.is_some() || request.messages.len() > 1 || request.shared_bytes > 0;
            has_context || *request.as_in_its_file != Application::default() || request.application().prefix.is_some()
        })
    }

    /// The kinds of its messages' parts that are no text, such as `image_url`.
    pub fn other_parts(&self) -> impl Iterator<Item = &str> {
        self.pass().iter().flat_map(|request| &*request.messages).flat_map(message::other_parts)
    }

    /// The names of its file's tools and formats.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.pass().iter().flat_map(|request| request.as_in_its_file.fields.keys()).map(String::as_str)
    }

    /// Whether the same messages come at the same times.
    pub fn has_the_users_of(&self, other: &Self) -> bool {
        let are_the_same = |(own, other): (&Request, &Request)| own.has_the_messages_of(other);
        (self.shapes, &self.trace) == (other.shapes, &other.trace)
            && self.pass().iter().zip(other.pass()).all(are_the_same)
    }
}

/// For the workloads of one process, each with its scenario. An engine may keep what it has made of a prompt.
pub fn never_repeat(mut workloads: Vec<(&str, &mut Workload)>) {
    let shapes = |workload: &Workload| Vec::from_iter(workload.pass().iter().map(|request| request.prompt.clone()));
    let prompts: Vec<Vec<Prompt>> = workloads.iter().map(|(_, workload)| shapes(workload)).collect();
    for (place, (scenario, workload)) in workloads.iter_mut().enumerate() {
        let is_twin = |other: &&Vec<Prompt>| other.iter().any(|prompt| prompts[place].contains(prompt));
        workload.twins = (prompts[..place].iter().filter(is_twin).count(), prompts.iter().filter(is_twin).count());
        workload.stream = u64::from_str_radix(&hash_bytes(*scenario)[..8], 16).unwrap_or(place as u64);
    }
}

/// A request that stands alone is one of a single turn.
pub fn conversations(requests: &[Request]) -> impl Iterator<Item = &[Request]> {
    requests.split_inclusive(|request| !request.is_continued)
}

/// Each turn sends the earlier ones again.
fn tokens_sent(turns: &[Request]) -> usize {
    let of_turn = |(earlier, turn): (usize, &Request)| {
        turn.application().tokens() + (turns.len() - earlier) * turn.planned_tokens() + earlier * turn.output_tokens
    };
    turns.iter().enumerate().map(of_turn).sum()
}

fn require_a_round_holds(requests: usize, prompt_tokens: usize, source: &str) -> Result<()> {
    let limit = match MOST_TOKENS_A_ROUND / 1_000_000 {
        limit if prompt_tokens > MOST_TOKENS_A_ROUND => format!("{limit} million prompt tokens"),
        // A round is rounded up to whole passes.
        _ if requests > 2 * MOST_REQUESTS => format!("{MOST_REQUESTS} requests"),
        _ => return Ok(()),
    };
    let cause = format!("with {source}, a scenario's round would pass the limit of {limit}");
    Err(Error::input(cause).next("lower its `requests`, or use shorter prompts or fewer turns"))
}

/// Gives each request a seed of its own, small enough for any server.
fn sampled(mut requests: Vec<Request>, sampling: Option<Sampling>, random: &mut ChaCha8Rng) -> Vec<Request> {
    let Some(Sampling { temperature, top_p, top_k }) = sampling else { return requests };
    for request in &mut requests {
        let mut seeded = latency_gate_harness::Sampling::new(temperature, random.random_range(1..1 << 31));
        (seeded.top_p, seeded.top_k) = (top_p, top_k);
        request.sampling = Some(seeded);
    }
    requests
}
