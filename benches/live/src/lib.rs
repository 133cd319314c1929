//! The example engine with a slowdown of known size, named by the variable SLOWDOWN.
//!
//! Each is a share of the step's own measured time, so it stays the same size however the machine drifts.

use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use example_engine::Engine;
use latency_gate_harness::protocol::{Prompt, Run, Timings};
use latency_gate_harness::{Decoder, Result, time_request};

enum Slowdown {
    /// Every step works this much longer.
    Work(f64),
    /// This share of the steps take three times as long.
    Stalls(f64, RandomState),
    /// Every step hands this much work to another thread.
    Background(f64, Sender<Duration>),
    /// No token comes sooner after the last than its own work, plus this much.
    Deadline(f64),
}

pub struct Slowed {
    engine: Engine,
    slowdown: Slowdown,
    last_token: Instant,
}

impl Slowed {
    /// SLOWDOWN is a kind and a fraction, such as `work:0.1`. MODEL is the model's folder.
    pub fn load() -> Result<Self> {
        let setting = std::env::var("SLOWDOWN").unwrap_or("work:0".into());
        let (kind, size) = setting.split_once(':').ok_or("write SLOWDOWN as `work:0.1`")?;
        let slowdown = match (kind, size.parse()?) {
            ("work", size) => Slowdown::Work(size),
            ("stalls", share) => Slowdown::Stalls(share, RandomState::new()),
            ("deadline", size) => Slowdown::Deadline(size),
            ("background", size) => {
                let (jobs, to_do) = mpsc::channel();
                std::thread::spawn(move || to_do.into_iter().for_each(background_work()));
                Slowdown::Background(size, jobs)
            }
            _ => return Err("the kinds of SLOWDOWN are work, stalls, deadline and background".into()),
        };
        Ok(Self { engine: Engine::load(std::env::var("MODEL")?.as_ref())?, slowdown, last_token: Instant::now() })
    }

    /// One request of the benchmark's workload, for the tools that do not speak the protocol.
    pub fn request(&mut self) -> Result<Timings> {
        let run = Run::new(Prompt::Tokens((200..216).collect()), 9);
        time_request(self, &run, || Ok(()))
    }
}

fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

/// Counted work, not a wait for the clock, which would also pass while the thread is stopped.
fn background_work() -> impl Fn(Duration) {
    const STEPS: u64 = 1_000_000;
    let work = |steps: u64| (0..steps).for_each(|step| _ = black_box(step));
    let time = |_| {
        let start = Instant::now();
        work(STEPS);
        start.elapsed()
    };
    let fastest = (0..20).map(time).min().unwrap_or_default();
    move |time| work((time.div_duration_f64(fastest) * STEPS as f64) as u64)
}

impl Decoder for Slowed {
    fn device(&self) -> String {
        "cpu".into()
    }

    fn reset(&mut self) -> Result<()> {
        self.engine.start_over();
        Ok(())
    }

    fn prefill(&mut self, prompt: &[u32]) -> Result<u32> {
        let token = example_engine::sample(&self.engine.forward(prompt)?);
        self.last_token = Instant::now();
        token
    }

    fn step(&mut self, previous: u32) -> Result<u32> {
        let start = Instant::now();
        let token = example_engine::sample(&self.engine.forward(&[previous])?);
        let time = start.elapsed();
        match &self.slowdown {
            Slowdown::Work(size) => spin(time.mul_f64(*size)),
            Slowdown::Stalls(share, random) if (random.hash_one(start) as f64) < share * u64::MAX as f64 => {
                spin(2 * time)
            }
            Slowdown::Stalls(..) => {}
            Slowdown::Background(size, jobs) => jobs.send(time.mul_f64(*size))?,
            Slowdown::Deadline(size) => {
                std::thread::sleep(time.mul_f64(1.0 + size).saturating_sub(self.last_token.elapsed()))
            }
        }
        self.last_token = Instant::now();
        token
    }
}
