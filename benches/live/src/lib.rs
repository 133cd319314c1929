//! The example engine with a slowdown of known size, named by the variable SLOWDOWN.
//!
//! Each is a share of the step's own CPU time, so it stays the same size however the machine drifts, and however
//! often the gate stops the process. The engine must have one thread.

use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::{Duration, Instant};

use example_engine::{Engine, Sampler};
use latency_gate_harness::protocol::{Prompt, Run, Timings};
use latency_gate_harness::{Decoder, Result, Sampling, time_request};
use nix::time::ClockId;

enum Slowdown {
    /// Every step works this much longer.
    Work(f64),
    /// Every step sleeps this much longer.
    Sleep(f64),
    /// The first token waits this much longer, in a queue that another thread's timer empties.
    Queue(f64, SyncSender<Duration>),
    /// This share of the steps take three times as long.
    Stalls(f64, RandomState),
    /// Every step hands this much work to another thread.
    Background(f64, Sender<Duration>),
    /// No token comes sooner after the last than its own work, plus this much.
    Deadline(f64),
}

pub struct Slowed {
    engine: Engine,
    sampler: Option<Sampler>,
    slowdown: Slowdown,
    only_prompt: Option<usize>,
    is_slowed: bool,
    last_token: Instant,
}

impl Slowed {
    /// SLOWDOWN is a kind and a fraction, such as `work:0.1`. ONLY_PROMPT limits it to prompts of that length.
    /// MODEL is the model's folder.
    pub fn load() -> Result<Self> {
        let setting = std::env::var("SLOWDOWN").unwrap_or("work:0".into());
        let (kind, size) = setting.split_once(':').ok_or("write SLOWDOWN as `work:0.1`")?;
        let slowdown = match (kind, size.parse()?) {
            ("work", size) => Slowdown::Work(size),
            ("sleep", size) => Slowdown::Sleep(size),
            ("queue", size) => {
                let (queue, delays) = mpsc::sync_channel(0);
                std::thread::spawn(move || delays.into_iter().for_each(std::thread::sleep));
                Slowdown::Queue(size, queue)
            }
            ("stalls", share) => Slowdown::Stalls(share, RandomState::new()),
            ("deadline", size) => Slowdown::Deadline(size),
            ("background", size) => {
                let (jobs, to_do) = mpsc::channel();
                std::thread::spawn(move || to_do.into_iter().for_each(background_work()));
                Slowdown::Background(size, jobs)
            }
            _ => return Err("the kinds of SLOWDOWN are work, sleep, queue, stalls, deadline and background".into()),
        };
        let only_prompt = std::env::var("ONLY_PROMPT").ok().map(|length| length.parse()).transpose()?;
        let engine = Engine::load(std::env::var("MODEL")?.as_ref())?;
        Ok(Self { engine, sampler: None, slowdown, only_prompt, is_slowed: true, last_token: Instant::now() })
    }

    /// Also gives its CPU time.
    fn next_token(&mut self, unread: &[u32]) -> Result<(u32, Duration)> {
        let start = cpu_time()?;
        let logits = self.engine.forward(unread)?;
        let token = match &mut self.sampler {
            Some(sampler) => sampler.draw(&logits)?,
            None => example_engine::sample(&logits)?,
        };
        Ok((token, cpu_time()? - start))
    }

    /// One request of the benchmark's workload, for the tools that do not speak the protocol.
    pub fn request(&mut self) -> Result<Timings> {
        let run = Run::new(Prompt::Tokens((200..216).collect()), 9);
        time_request(self, &run, || Ok(()))
    }
}

fn cpu_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into())
}

fn spin(time: Duration) -> Result<()> {
    let end = cpu_time()? + time;
    while cpu_time()? < end {}
    Ok(())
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

    fn set_sampling(&mut self, sampling: Option<Sampling>) -> Result<()> {
        self.sampler = sampling.map(|Sampling { temperature, top_p, seed, .. }| {
            Sampler::new(temperature as f32, top_p.unwrap_or(1.0) as f32, usize::MAX, seed)
        });
        Ok(())
    }

    fn prefill(&mut self, prompt: &[u32]) -> Result<u32> {
        self.is_slowed = self.only_prompt.is_none_or(|length| length == prompt.len());
        let (token, time) = self.next_token(prompt)?;
        if let (Slowdown::Queue(size, queue), true) = (&self.slowdown, self.is_slowed) {
            // The second is taken only once the first has passed.
            [time.mul_f64(*size), Duration::ZERO].into_iter().try_for_each(|delay| queue.send(delay))?;
        }
        self.last_token = Instant::now();
        Ok(token)
    }

    fn step(&mut self, previous: u32) -> Result<u32> {
        let (token, time) = self.next_token(&[previous])?;
        match &self.slowdown {
            _ if !self.is_slowed => {}
            Slowdown::Work(size) => spin(time.mul_f64(*size))?,
            Slowdown::Sleep(size) => std::thread::sleep(time.mul_f64(*size)),
            Slowdown::Stalls(share, random) if (random.hash_one(time) as f64) < share * u64::MAX as f64 => {
                spin(2 * time)?
            }
            Slowdown::Stalls(..) | Slowdown::Queue(..) => {}
            Slowdown::Background(size, jobs) => jobs.send(time.mul_f64(*size))?,
            Slowdown::Deadline(size) => {
                std::thread::sleep(time.mul_f64(1.0 + size).saturating_sub(self.last_token.elapsed()))
            }
        }
        self.last_token = Instant::now();
        Ok(token)
    }
}
