//! Scripted engines with the noise of real ones.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use latency_gate_core::plan::Turns;
use latency_gate_core::record::{self, Record, sample_record};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::record::jsonl;
use crate::run::scripted::{Cue, Script, seed_of};

pub fn normal(random: &mut ChaCha8Rng) -> f64 {
    (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * random.random::<f64>()).cos()
}

/// Unchanged code against itself: pairs of processes, each with its pairs of requests.
pub struct Recording(Vec<Vec<[Record; 2]>>);

fn fixture(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{name}.jsonl"))).unwrap()
}

impl Recording {
    /// From the records of its two sides.
    pub fn of_records(name: &str) -> Arc<Self> {
        let [a, b] = ["a", "b"].map(|side| jsonl::parse(&fixture(&format!("{name}-{side}"))).unwrap());
        let pairs =
            |(a, b): (Vec<&Record>, Vec<&Record>)| a.into_iter().zip(b).map(|(a, b)| [a.clone(), b.clone()]).collect();
        Arc::new(Self(record::by_round(&a).into_values().zip(record::by_round(&b).into_values()).map(pairs).collect()))
    }

    /// Of `init`'s three scenarios. A line has a pair of processes, and a request is its TTFT and its gaps.
    fn of_three_scenarios(turns: &str) -> Arc<Self> {
        let processes = |line: &str| {
            let scenarios: BTreeMap<String, Vec<[Vec<f64>; 2]>> = serde_json::from_str(line).unwrap();
            let pairs = |(name, prompt_tokens): (&str, usize)| {
                let of_times = move |times: Vec<f64>| Record {
                    input_tokens: Some(prompt_tokens),
                    ..sample_record(times[0], &times[1..])
                };
                scenarios[name].clone().into_iter().map(move |pair| pair.map(of_times))
            };
            [("chat", 16), ("long", 272), ("sampled", 4)].into_iter().flat_map(pairs).collect()
        };
        Arc::new(Self(fixture(&format!("recordings/three-scenarios-{turns}")).lines().map(processes).collect()))
    }

    /// A pair of requests of that pair of processes, with the prompt length that is nearest.
    fn draw(&self, processes: u64, prompt_tokens: usize, random: &mut ChaCha8Rng) -> &[Record; 2] {
        let pairs = &self.0[processes as usize % self.0.len()];
        let distance = |pair: &[Record; 2]| pair[0].input_tokens.unwrap_or(0).abs_diff(prompt_tokens);
        let least = pairs.iter().map(distance).min();
        Vec::from_iter(pairs.iter().filter(|pair| Some(distance(pair)) == least)).choose(random).unwrap()
    }
}

pub static IN_TIME_TURNS: LazyLock<Arc<Recording>> = LazyLock::new(|| Recording::of_three_scenarios("time-turns"));
pub static IN_TOKEN_TURNS: LazyLock<Arc<Recording>> = LazyLock::new(|| Recording::of_three_scenarios("token-turns"));

/// Standard deviations of log times, and chances. The default has none, and the times of SmolLM2-135M on one core.
#[derive(Clone, Default)]
pub struct Noise {
    /// It takes the place of those times.
    pub recording: Option<Arc<Recording>>,
    pub token: f64,
    pub heavy_tails: bool,
    pub process: f64,
    /// Of the machine from one request to the next, which only turns within a request cancel.
    pub drift: f64,
    /// Of the machine from one start to the next, and how much of that each hands on.
    pub slow_drift: (f64, f64),
    /// That a time is three times as long.
    pub stalls: f64,
    /// That a process runs 30% slower all its life.
    pub slow_processes: f64,
}

impl Noise {
    pub fn plain() -> Self {
        Self { token: 0.02, process: 0.005, drift: 0.1, ..Self::default() }
    }

    pub fn recorded(recording: &Arc<Recording>) -> Self {
        Self { recording: Some(Arc::clone(recording)), ..Self::default() }
    }

    /// One side of the run that has this `seed`. The candidate is side 0.
    pub fn engine(&self, seed: u64, side: usize) -> Engine {
        Engine {
            noise: self.clone(),
            seed,
            side,
            change: Arc::new(|_, record| record),
            load_time: Duration::from_millis(750),
            bytes: |_| 500_000_000,
            device: "cpu",
        }
    }
}

type Change = dyn Fn(Cue, Record) -> Record + Send + Sync;

#[derive(Clone)]
pub struct Engine {
    pub noise: Noise,
    pub seed: u64,
    pub side: usize,
    pub change: Arc<Change>,
    pub load_time: Duration,
    /// After so many requests.
    pub bytes: fn(usize) -> u64,
    pub device: &'static str,
}

impl Engine {
    pub fn changed(self, change: impl Fn(Cue, Record) -> Record + Send + Sync + 'static) -> Self {
        Self { change: Arc::new(change), ..self }
    }

    pub fn slowed(self, slowdown: f64) -> Self {
        self.changed(move |_, record| record.scaled(1.0 + slowdown))
    }

    fn random(&self, key: impl std::hash::Hash) -> ChaCha8Rng {
        ChaCha8Rng::seed_from_u64(seed_of((self.seed, key)))
    }

    /// The TTFT and the gaps, before the noise that is not recorded.
    fn usual(&self, cue: Cue, moment: &mut ChaCha8Rng, own: &mut ChaCha8Rng) -> Vec<f64> {
        let (prompt_tokens, count) = (cue.request.size(), cue.request.output_tokens);
        let Some(recording) = &self.noise.recording else {
            return [55.0 + 4.0 * prompt_tokens as f64].into_iter().chain([22.0].repeat(count - 1)).collect();
        };
        let times = |record: &Record| {
            Vec::from_iter(record.ttft_ms.into_iter().chain(record.gaps_ms.iter().copied().cycle()).take(count))
        };
        let level = times(&recording.draw(moment.random(), prompt_tokens, moment)[0]);
        if self.side == 0 {
            return level;
        }
        // Every other side differs from the candidate as a recorded pair did, one way round or the other.
        let mut of_process = self.random((cue.life, self.side, "pair"));
        let [a, b] = recording.draw(of_process.random(), prompt_tokens, own).each_ref().map(times);
        let power = if of_process.random() { 1 } else { -1 };
        level.iter().zip(a.iter().zip(b)).map(|(time, (a, b))| time * (b / a).powi(power)).collect()
    }

    fn speed_of_process(&self, life: usize) -> f64 {
        let ((drift, memory), mut own) = (self.noise.slow_drift, self.random((life, self.side)));
        let step = |level: f64, life| memory * level + (1.0 - memory * memory).sqrt() * normal(&mut self.random(life));
        let machine = if drift > 0.0 { (0..=life).fold(normal(&mut self.random("machine")), step) } else { 0.0 };
        let slowness = if own.random_bool(self.noise.slow_processes) { 1.3 } else { 1.0 };
        slowness * (drift * machine + self.noise.process * normal(&mut own)).exp()
    }
}

impl Script for Engine {
    fn answer(&self, cue: Cue) -> Record {
        let Noise { token, heavy_tails, drift, stalls, .. } = self.noise;
        let mut own = self.random((cue.life, cue.number, self.side, "request"));
        let mut moment = self.random((cue.life, cue.number, (cue.turns == Turns::Request).then_some(self.side)));
        let speed = self.speed_of_process(cue.life);
        let (shared, apart) = (drift * normal(&mut moment), drift * normal(&mut own));
        let mut times = self.usual(cue, &mut moment, &mut own);
        for (place, time) in times.iter_mut().enumerate() {
            // A prefill is one long turn among tokens.
            let machine = if place == 0 && cue.turns == Turns::Token { apart } else { shared };
            let student_3 =
                if heavy_tails { ((0..3).map(|_| normal(&mut own).powi(2)).sum::<f64>() / 3.0).sqrt() } else { 1.0 };
            let stall = if own.random_bool(stalls) { 3.0 } else { 1.0 };
            *time *= speed * stall * (machine + (token * normal(&mut own) / student_3).min(4.0)).exp();
        }
        (self.change)(cue, Record { input_tokens: Some(cue.request.size()), ..sample_record(times[0], &times[1..]) })
    }

    fn bytes(&self, served: usize) -> u64 {
        (self.bytes)(served)
    }

    fn load_time(&self, life: usize) -> Duration {
        self.load_time.mul_f64((0.05 * normal(&mut self.random((life, self.side, "load")))).exp())
    }

    fn device(&self) -> &'static str {
        self.device
    }
}
