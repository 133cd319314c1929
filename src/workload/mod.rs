//! A scenario's fixed request set, and when its requests arrive.

pub mod arrivals;
mod prompt_file;
mod prompt_json;
mod redact;
mod request;
pub mod sample;
pub mod trace;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use latency_gate_core::plan::{Arrivals, Load, MOST_REQUESTS, MOST_TOKENS_A_ROUND, Prompts, Requests, Sampling};
use latency_gate_core::sizing::Size;
use latency_gate_harness::protocol::Prompt;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
pub use request::{Message, Request};

use crate::error::{Error, Result};
use crate::files;
use crate::input::mapping::Mappings;

/// Inside every real vocabulary, and clear of the special tokens at its start.
const SYNTHETIC_IDS: Range<u32> = 200..1000;
const DEFAULT_REQUESTS: usize = 4;
const DEFAULT_PROMPTS_FROM_FILE: usize = 16;
const SYNTHETIC_REQUESTS_TO_DEAL: usize = 100;

/// The requests of every round, on both sides.
#[derive(Debug, Clone)]
pub struct Workload {
    /// Whole passes over the shapes, so that any number of passes has the same mix.
    pub requests: Vec<Request>,
    /// The number of prompts in one pass.
    pub shapes: usize,
    /// The number of prompts that the shapes were chosen from.
    pub offered: usize,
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
    /// Set where no prompt may be sent twice: its place among the workloads with the same prompts, and their number.
    twins: Option<(usize, usize)>,
    seed: u64,
}

impl Workload {
    pub fn new(requests: &Requests, folder: &Path, seed: u64) -> Result<Self> {
        let trace: Arc<[_]> = match requests.load.as_ref().and_then(|load| load.arrivals.as_ref()) {
            Some(Arrivals::Trace { file, columns, .. }) => {
                trace::read(&folder.join(file), Mappings::under_key("load", columns))?.into()
            }
            _ => Arc::default(),
        };
        let wanted = requests.count.or(requests.load.as_ref().map(arrivals::usual_count));
        let count = |shapes| wanted.unwrap_or(DEFAULT_REQUESTS).next_multiple_of(shapes);
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut of_length = |&length: &usize| synthetic(length, requests.output_tokens, &mut random);
        let (chosen, shapes, offered): (Vec<Request>, _, _) = match &requests.prompts {
            Prompts::Tokens(lengths) => (
                lengths.iter().cycle().take(count(lengths.len())).map(of_length).collect(),
                lengths.len(),
                lengths.len(),
            ),
            Prompts::File(path) => {
                let prompts = prompt_file::read(&folder.join(path), &requests.prompt_columns, requests.output_tokens)?;
                let offered = prompts.len();
                let chosen = spread_by_length(prompts, wanted.unwrap_or(DEFAULT_PROMPTS_FROM_FILE));
                let round = chosen.iter().cycle().take(count(chosen.len()));
                require_a_round_holds(round.clone().map(Request::planned_tokens).sum(), "its file's prompts")?;
                (round.cloned().collect(), chosen.len(), offered)
            }
            // These serve the warm-up, and each round then takes its own from the trace.
            Prompts::FromTrace if !trace.is_empty() && trace.iter().all(|arrival| arrival.input_tokens.is_some()) => {
                require_a_round_holds(trace::most_prompt_tokens(&trace, count(1)), "its trace's lengths")?;
                let length = trace[0].input_tokens.unwrap_or(1).clamp(1, MOST_TOKENS_A_ROUND / count(1));
                (vec![of_length(&length); count(1)], 1, 1)
            }
            Prompts::FromTrace => {
                return Err(Error::input("a scenario has no `prompts`, and its trace does not give each one's length")
                    .next(r#"add `prompts`, or name the column with `columns: ["input_tokens=NAME"]` under `load`"#));
            }
        };
        Ok(Self {
            requests: sampled(chosen, requests.sampling, &mut random),
            shapes,
            offered,
            repeats: 1,
            output_tokens: requests.output_tokens,
            batch_size: requests.batch_size,
            load: requests.load.clone(),
            starts_ms: Vec::new(),
            hands: None,
            coins: Vec::new(),
            lengths_from_trace: requests.prompts == Prompts::FromTrace,
            sampling: requests.sampling,
            twins: None,
            trace,
            seed,
        })
    }

    /// Every prompt of the file, or `requests` of them, to be sent once in the course of `hands` rounds.
    pub fn dealt(requests: &Requests, folder: &Path, seed: u64, hands: usize) -> Result<Self> {
        if requests.load.is_some() {
            return Self::new(requests, folder, seed);
        }
        let usual = match &requests.prompts {
            Prompts::File(path) => {
                prompt_file::read(&folder.join(path), &requests.prompt_columns, 1)?.len().min(MOST_REQUESTS)
            }
            _ => SYNTHETIC_REQUESTS_TO_DEAL,
        };
        let count = requests.count.unwrap_or(usual).max(2 * hands);
        let mut workload = Self::new(&Requests { count: Some(count), ..requests.clone() }, folder, seed)?;
        workload.requests.sort_by_key(Request::planned_tokens);
        Ok(Self { hands: Some(hands), ..workload })
    }

    /// What both sides are sent in one round.
    pub fn for_round(&self, round: usize) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(round as u64 + 1);
        let mut next = self.clone();
        if let Some(hands) = self.hands {
            next.requests = self.requests.iter().skip(round % hands).step_by(hands).cloned().collect();
            next.requests.shuffle(&mut random);
            next.coins = next.requests.iter().map(|_| random.random()).collect();
            next.shapes = 1;
        }
        let window = trace::window(&self.trace, round, self.requests.len());
        if let Some(arrivals) = self.load.as_ref().and_then(|load| load.arrivals.as_ref()) {
            next.starts_ms = arrivals::times_ms(arrivals, self.requests.len(), &window, &mut random);
        }
        if self.lengths_from_trace {
            let request = |arrival: &trace::Arrival| {
                let output_tokens = arrival.output_tokens.unwrap_or(usize::MAX).clamp(1, self.output_tokens);
                synthetic(arrival.input_tokens.unwrap_or(1).max(1), output_tokens, &mut random)
            };
            next.requests = sampled(window.iter().map(request).collect(), self.sampling, &mut random);
        }
        next
    }

    /// By its prompt.
    pub fn shortest(&self) -> &Request {
        self.requests.iter().min_by_key(|request| request.size()).unwrap_or(&self.requests[0])
    }

    /// Whether each request is to be sent only once.
    pub fn is_dealt(&self) -> bool {
        self.hands.is_some()
    }

    pub fn count_in(&self, round: usize) -> usize {
        self.hands.map_or(self.requests.len() * self.repeats, |hands| {
            self.requests.iter().skip(round % hands).step_by(hands).len()
        })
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
        let request = &self.requests[number % self.requests.len()];
        // A file's prompts come round with every pass, and synthetic ones only with every repeat.
        let period = if matches!(request.prompt, Prompt::Text(_)) && !self.is_dealt() {
            self.shapes
        } else {
            self.requests.len()
        };
        self.varied(request, 3 * (number / period))
    }

    /// One for the warm-up, which goes through the shapes likewise.
    pub fn aside(&self, number: usize) -> Request {
        self.varied(&self.requests[number % self.shapes], 3 * (number / self.shapes) + 1)
    }

    /// One for any other purpose, from the shortest prompt or from at most that many of its tokens.
    pub fn spare(&self, number: usize, tokens: usize) -> Request {
        let shortest = self.shortest();
        let is_cut = tokens < shortest.planned_tokens();
        self.varied(&if is_cut { shortest.with_prompt_cut_to(tokens) } else { shortest.clone() }, 3 * number + 2)
    }

    fn varied(&self, request: &Request, serial: usize) -> Request {
        request.varied(self.twins.map_or(0, |(place, of)| serial * of + place))
    }

    /// The lead changes with each pass over the shapes, so that no shape is always led by one side.
    pub fn last_side_leads(&self, request: usize) -> bool {
        self.coins.get(request).copied().unwrap_or(!(request / self.shapes).is_multiple_of(2))
    }

    /// Equal for workloads whose timings can be compared. Stored in baselines, so it must not change.
    pub fn fingerprint(&self) -> String {
        let shape = |request: &Request| match &request.prompt {
            Prompt::Tokens(ids) => ids.len().to_string(),
            Prompt::Text(text) => files::hash_bytes(text),
        };
        let shapes: Vec<String> = self.requests[..self.shapes].iter().map(shape).collect();
        let mut text = format!("{} {} {}", shapes.join(","), self.output_tokens, self.batch_size);
        if let Some(load) = &self.load {
            let trace = self.trace.iter().map(|arrival| (arrival.at_ms, arrival.input_tokens, arrival.output_tokens));
            text += &serde_json::json!([load, self.requests.len(), trace.collect::<Vec<_>>()]).to_string();
        }
        text.extend(self.sampling.map(|sampling| serde_json::json!(sampling).to_string()));
        files::hash_bytes(text)
    }
}

/// For the workloads of one process. An engine may keep what it has made of a prompt, and every user's is new.
pub fn never_repeat(mut workloads: Vec<&mut Workload>) {
    let shapes = |workload: &Workload| {
        Vec::from_iter(workload.requests[..workload.shapes].iter().map(|request| request.prompt.clone()))
    };
    let prompts: Vec<Vec<Prompt>> = workloads.iter().map(|workload| shapes(workload)).collect();
    for (place, workload) in workloads.iter_mut().enumerate() {
        let is_twin = |other: &&Vec<Prompt>| other.iter().any(|prompt| prompts[place].contains(prompt));
        workload.twins =
            Some((prompts[..place].iter().filter(is_twin).count(), prompts.iter().filter(is_twin).count()));
    }
}

fn require_a_round_holds(prompt_tokens: usize, source: &str) -> Result<()> {
    if prompt_tokens <= MOST_TOKENS_A_ROUND {
        return Ok(());
    }
    let limit = MOST_TOKENS_A_ROUND / 1_000_000;
    let cause = format!("with {source}, a scenario's round would pass the limit of {limit} million prompt tokens");
    Err(Error::input(cause).next("lower its `requests`, or use shorter prompts"))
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

fn synthetic(length: usize, output_tokens: usize, random: &mut ChaCha8Rng) -> Request {
    Request::new(Prompt::Tokens((0..length).map(|_| random.random_range(SYNTHETIC_IDS)).collect()), output_tokens)
}

/// At most `most` prompts, one from the middle of each equal slice of them ordered by length.
fn spread_by_length(mut prompts: Vec<Request>, most: usize) -> Vec<Request> {
    if prompts.len() <= most {
        return prompts;
    }
    prompts.sort_by_key(Request::size);
    (0..most).map(|slice| prompts[(2 * slice + 1) * prompts.len() / (2 * most)].clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requests(lengths: &[usize]) -> Requests {
        let prompts = Prompts::Tokens(lengths.to_vec());
        Requests {
            target: "t".into(),
            prompts,
            prompt_columns: Vec::new(),
            output_tokens: 9,
            batch_size: 1,
            count: None,
            load: None,
            batching: None,
            sampling: None,
        }
    }

    fn workload(lengths: &[usize], seed: u64) -> Workload {
        Workload::new(&requests(lengths), Path::new(""), seed).unwrap()
    }

    fn sizes(workload: &Workload) -> Vec<usize> {
        workload.requests.iter().map(Request::size).collect()
    }

    #[test]
    fn every_length_is_asked_equally_often() {
        assert_eq!(sizes(&workload(&[3, 5, 7], 0)), [3, 5, 7, 3, 5, 7]);
    }

    #[test]
    fn the_seed_sets_the_ids_and_not_the_fingerprint() {
        assert_eq!(workload(&[16], 1).requests, workload(&[16], 1).requests);
        assert_ne!(workload(&[16], 1).requests, workload(&[16], 2).requests);
        assert_eq!(workload(&[16], 2).fingerprint(), files::hash_bytes("16 9 1"));
    }

    #[test]
    fn sampling_is_seeded_by_request_and_is_part_of_the_fingerprint() {
        let sampling = Some(Sampling { temperature: 0.8, top_p: Some(0.9), top_k: None });
        let sampled = |seed| Workload::new(&Requests { sampling, ..requests(&[16]) }, Path::new(""), seed).unwrap();
        let seeds = |seed| Vec::from_iter(sampled(seed).requests.iter().map(|request| request.sampling.unwrap().seed));
        assert!(seeds(1) == seeds(1) && seeds(1) != seeds(2) && seeds(1)[0] != seeds(1)[1]);
        assert_eq!(sampled(1).request(0).with_prompt_cut_to(2).cut_to(2).sampling.unwrap().top_p, Some(0.9));
        assert_eq!(sampled(1).fingerprint(), sampled(2).fingerprint());
        assert_ne!(sampled(1).fingerprint(), workload(&[16], 1).fingerprint());
    }

    #[test]
    fn lengths_from_a_file_or_a_trace_keep_to_the_limit_on_a_round() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("trace"), "time_ms,input_tokens\n0,1\n1,9000000\n").unwrap();
        std::fs::write(folder.path().join("prompts"), "word ".repeat(20_000)).unwrap();
        let trace = Arrivals::Trace { file: "trace".into(), scale: 1.0, columns: Vec::new() };
        let load = Some(Load { arrivals: Some(trace), concurrency: None });
        for prompts in [Prompts::FromTrace, Prompts::File("prompts".into())] {
            let many = Requests { prompts, count: Some(MOST_REQUESTS), load: load.clone(), ..requests(&[]) };
            assert!(Workload::new(&many, folder.path(), 0).unwrap_err().cause.contains("limit of 100 million"));
            assert!(Workload::new(&Requests { count: Some(4), ..many }, folder.path(), 0).is_ok());
        }
    }

    #[test]
    fn no_process_meets_a_prompt_twice_and_the_first_timed_ones_are_as_written() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("prompts"), "why is the sky blue\nhello\n").unwrap();
        for prompts in [Prompts::File("prompts".into()), Prompts::Tokens(vec![4, 16])] {
            let one = Workload::new(&Requests { prompts, ..requests(&[]) }, folder.path(), 0).unwrap();
            let mut twins = [one.clone(), one.clone()];
            never_repeat(twins.iter_mut().collect());
            assert_eq!([0, 1].map(|number| twins[0].request(number)), one.requests[..2]);
            let of_number =
                |twin: &Workload, number| [twin.request(number), twin.aside(number), twin.spare(number, 16)];
            let all = twins.iter().flat_map(|twin| (0..40).flat_map(move |number| of_number(twin, number)));
            let met: std::collections::BTreeSet<String> = all.map(|request| format!("{:?}", request.prompt)).collect();
            assert_eq!(met.len(), 2 * 3 * 40);
        }
    }

    #[test]
    fn a_long_file_is_spread_by_length() {
        let prompts = (1..=100).rev().map(|length| Request::new(Prompt::Text("x".repeat(length)), 1)).collect();
        assert_eq!(spread_by_length(prompts, 4).iter().map(Request::size).collect::<Vec<_>>(), [13, 38, 63, 88]);
    }

    #[test]
    fn a_dealt_set_is_sent_once_with_the_same_mix_in_every_round_and_a_random_lead() {
        let all = Workload::dealt(&requests(&[3, 50]), Path::new(""), 0, 10).unwrap();
        let hands: Vec<Workload> = (0..10).map(|round| all.for_round(round)).collect();
        assert!(hands.iter().all(|hand| sizes(hand).iter().sum::<usize>() == 5 * 53));
        assert!(all.requests.iter().all(|request| hands.iter().any(|hand| hand.requests.contains(request))));
        let leads = hands.iter().flat_map(|hand| (0..10).filter(|&request| hand.last_side_leads(request))).count();
        assert!((35..=65).contains(&leads) && hands[0].coins != hands[1].coins, "{leads}");
    }
}
