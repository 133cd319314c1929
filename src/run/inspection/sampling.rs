//! One start of the sides under the sampler, for as many requests as tell enough and fit the time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use latency_gate_core::explain::functions::Likeness;
use latency_gate_core::explain::profile::{Frames, Profile};
use latency_gate_core::explain::{Stage, Window, timeline};
use latency_gate_core::note::InspectionError;

use super::{InspectedSide, Inspection, lead_up, serve, serve_load};
use crate::error::Result;
use crate::inspect::{Ownership, Sampler, SourceHints};
use crate::workload::{Request, Workload};

/// These show a growth of about 2% of a token in a large function, and far less in a small one.
const ENOUGH_TOKENS: usize = 256;
const ENOUGH_REQUESTS: usize = 16;
/// The prefill, and enough steps to have run all of the decoder's code.
const OPENING_TOKENS: usize = 3;
/// The machine may have slowed since the estimates were made.
const CAUTION: f64 = 1.25;

/// A request to look into.
pub struct Ask {
    pub workload: Workload,
    pub shape: usize,
    /// Set where that many were in the target at once.
    pub concurrency: Option<usize>,
    pub stages: Vec<Stage>,
    /// What all sides together take for a prefill, and for a later token.
    pub prefill_ms: f64,
    pub token_ms: f64,
}

pub struct Sampled {
    pub frames: Frames,
    pub ownership: Ownership,
    /// Of the last side.
    pub hints: SourceHints,
    /// By ask and then by side. Empty for an ask that did not fit the time.
    pub profiles: Vec<Vec<Profile>>,
}

impl Ask {
    pub fn whole_time(&self) -> Duration {
        self.time(self.request().output_tokens)
    }

    pub fn request(&self) -> &Request {
        &self.workload.requests[self.shape]
    }

    fn time(&self, tokens: usize) -> Duration {
        let of = |tokens: usize| self.prefill_ms + self.token_ms * (tokens - 1) as f64;
        let earlier_turns = (self.request().turn.unwrap_or(1) - 1) as f64 * of(self.request().output_tokens);
        Duration::from_secs_f64(CAUTION * (earlier_turns + of(tokens)) / 1e3)
    }

    /// The longest answer that is useful and fits, or `None` if none does.
    fn fitted(&self, time: Duration, may_shorten: bool) -> Option<usize> {
        let whole = self.request().output_tokens;
        let shortest = if may_shorten { whole.min(OPENING_TOKENS) } else { whole };
        let longest = if self.stages.contains(&Stage::Decoding) { whole } else { shortest };
        (shortest..=longest).rev().find(|&tokens| self.time(tokens) <= time)
    }

    /// With prompts that are new for each `repeat`, and an answer of at most that many tokens.
    fn serve(&self, started: &mut [&mut InspectedSide], repeat: usize, tokens: usize) -> Result<()> {
        if let Some(count) = self.concurrency {
            return serve_load(started, &self.workload.at_once(count, tokens), repeat, self.stages[0]);
        }
        let turns = self.workload.turns_up_to(self.shape, repeat);
        let (earlier, last) = turns.split_at(turns.len() - 1);
        lead_up(started, earlier, self.workload.batch_size)?;
        serve(started, &last[0].cut_to(tokens), self.workload.batch_size)
    }

    fn is_satisfied_by(&self, served: &[(usize, Vec<Window>)]) -> bool {
        let windows = served.iter().flat_map(|(_, windows)| windows);
        let windows: usize = windows.map(|window| if self.concurrency.is_some() { window.tokens } else { 1 }).sum();
        let has_enough_tokens = !self.stages.contains(&Stage::Prefill) && windows >= ENOUGH_TOKENS;
        has_enough_tokens
            || served.len() >= ENOUGH_REQUESTS && (windows >= ENOUGH_TOKENS || windows <= 4 * served.len())
    }
}

/// What one side served: its processes' leaders, and each ask's windows.
type Served = (Vec<u32>, Vec<Vec<Window>>);

impl Inspection<'_> {
    /// `asks` are in the order of their importance, and `warm_up` is the cheapest request that there is.
    pub fn sample(&self, asks: &[Ask], warm_up: &Ask, time: Duration) -> std::result::Result<Sampled, InspectionError> {
        let group_size = if self.likeness == Likeness::OneAfterAnother { 1 } else { self.launches.len() };
        let groups = (0..self.launches.len()).step_by(group_size).map(|first| first..first + group_size);
        let shortest = |ask: &Ask| ask.time(self.opening(ask));
        let needed = self.start_time * groups.len() as u32 + shortest(warm_up) + shortest(&asks[0]);
        if needed > time {
            return Err(InspectionError::Time { needed_s: needed.as_secs_f64() });
        }

        let sampler = Sampler::open().map_err(|cause| InspectionError::Sampling { cause })?;
        // Sides that run one after another must be sent the same, so the requests are fitted beforehand.
        let spare = time - needed;
        let fitted = |(place, ask): (usize, &Ask)| {
            let reserved = if place == 0 { shortest(ask) } else { Duration::ZERO };
            ask.fitted(reserved + spare / asks.len() as u32, self.may_shorten)
        };
        let requests: Vec<Option<usize>> = asks.iter().enumerate().map(fitted).collect();
        let (started, count) = (Instant::now(), groups.len() as u32);
        let mut sides: Vec<Served> = Vec::new();
        for (number, group) in (1..).zip(groups) {
            let served = self.serve_group(group, &sampler, (asks, &requests), warm_up, started + time * number / count);
            sides.extend(served.map_err(|error| InspectionError::Sampling { cause: error.first_line().into() })?);
        }

        let (recording, ownership) = (sampler.finish(), Ownership::of(&self.launches));
        if let Some(file) = recording.stripped_program(&ownership) {
            return Err(InspectionError::Stripped { file });
        }
        let mut frames = Frames::default();
        let (events, mut hints): (Vec<_>, Vec<_>) =
            sides.iter().map(|(leaders, _)| recording.events(leaders, &ownership, &mut frames)).unzip();
        // Against nothing, every function would have grown.
        if events.iter().any(Vec::is_empty) {
            return Err(InspectionError::Sampling {
                cause: "the kernel showed nothing of the target; it must not be setuid".into(),
            });
        }
        let of_ask = |place: usize| {
            let windows = sides.iter().map(|(_, by_ask)| &by_ask[place]);
            let served = events.iter().zip(windows).filter(|_| requests[place].is_some());
            served.map(|(events, windows)| timeline::profile(events, windows, &frames)).collect()
        };
        let profiles = (0..asks.len()).map(of_ask).collect();
        Ok(Sampled { frames, ownership, hints: hints.pop().unwrap_or_default(), profiles })
    }

    /// The length of its shortest useful answer.
    fn opening(&self, ask: &Ask) -> usize {
        ask.request().output_tokens.min(if self.may_shorten { OPENING_TOKENS } else { usize::MAX })
    }

    fn serve_group(
        &self,
        places: Range<usize>,
        sampler: &Sampler,
        (asks, requests): (&[Ask], &[Option<usize>]),
        warm_up: &Ask,
        deadline: Instant,
    ) -> Result<Vec<Served>> {
        let mut started = self.start(places, &BTreeMap::new())?;
        let cores = self.cores.as_ref().filter(|_| asks.iter().all(|ask| ask.concurrency.is_none()));
        let _aside = cores.map(|cores| self.conditions.host.step_aside(cores));
        let usage = |side: &InspectedSide| side.running.processes().tree().usage();
        let (before, asked) = (Vec::from_iter(started.iter().map(usage)), Instant::now());
        warm_up.serve(&mut Vec::from_iter(&mut started), 0, self.opening(warm_up))?;
        if let (Some(cores), Likeness::SameCore) = (cores, self.likeness) {
            let time = asked.elapsed() / started.len() as u32;
            let sides =
                started.iter().zip(&before).filter_map(|(side, before)| usage(side).threads_since(before, time));
            sides.for_each(|threads| drop(cores.deal(&threads.busy)));
        }

        sampler.record(true);
        let mut sides: Vec<Served> =
            started.iter().map(|side| (side.running.processes().leaders(), Vec::new())).collect();
        for (place, (ask, request)) in asks.iter().zip(requests).enumerate() {
            // What its requests share is cached in a timed round.
            if request.is_some() && ask.workload.shares_anything() && ask.request() != warm_up.request() {
                ask.serve(&mut Vec::from_iter(&mut started), 0, self.opening(ask))?;
            }
            started.iter_mut().for_each(|side| side.served.clear());
            if let &Some(tokens) = request {
                let share = deadline.saturating_duration_since(Instant::now()) / (asks.len() - place) as u32;
                repeat(&mut started, ask, tokens, Instant::now() + share)?;
            }
            for ((_, by_ask), side) in sides.iter_mut().zip(&started) {
                by_ask.push(side.served.iter().flat_map(|(_, windows)| windows.clone()).collect());
            }
        }
        sampler.record(false);
        started.iter_mut().for_each(|side| side.running.dismiss());
        Ok(sides)
    }
}

/// At least once, with the sides leading in turn.
fn repeat(started: &mut [InspectedSide], ask: &Ask, tokens: usize, deadline: Instant) -> Result<()> {
    let mut order: Vec<&mut InspectedSide> = started.iter_mut().collect();
    loop {
        let start = Instant::now();
        let repeat = order[0].served.len() + 1;
        ask.serve(&mut order, repeat, tokens)?;
        order.reverse();
        if ask.is_satisfied_by(&order[0].served) || Instant::now() + start.elapsed().mul_f64(CAUTION) > deadline {
            return Ok(());
        }
    }
}
