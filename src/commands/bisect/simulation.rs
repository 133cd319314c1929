//! How often the search is right, with the real run loop and judge on seeded noise.
//!
//! `SIMULATED_SEARCHES=1000` gives the figures in `docs/benchmarks.md`.

use std::cell::RefCell;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::commands::decide::noise::normal;
use crate::run::Side;
use crate::run::scripted::{self, Cue, ScriptedHost, seed_of};

const COMMITS: usize = 50;

/// Standard deviations of log times.
#[derive(Clone, Copy)]
struct Noise {
    build: f64,
    process: f64,
    request: f64,
}

/// A little more than a pinned core and the H200's host show.
const ONE_CORE: Noise = Noise { build: 0.005, process: 0.006, request: 0.02 };
const FREE_CORES: Noise = Noise { build: 0.005, process: 0.025, request: 0.04 };

struct Repository {
    /// Each commit's time of a token.
    gaps_ms: Vec<f64>,
    broken: [usize; 2],
    noise: Noise,
    random: RefCell<ChaCha8Rng>,
}

impl Repository {
    fn new(mut random: ChaCha8Rng, noise: Noise, slowdown_at: impl Fn(usize) -> f64) -> Self {
        let gap_ms = |place| 30.0 * (1.0 + slowdown_at(place)) * (noise.build * normal(&mut random)).exp();
        let gaps_ms = (0..=COMMITS).map(gap_ms).collect();
        let first = random.random_range(1..COMMITS - 1);
        let broken = [first, random.random_range(first + 1..COMMITS)];
        Self { gaps_ms, broken, noise, random: RefCell::new(random) }
    }

    fn measure(&self, places: &[usize], plan: &Plan) -> Vec<Vec<CheckResult>> {
        let host = ScriptedHost::new();
        let side = |&place: &usize| {
            let (gap_ms, noise, seed) = (self.gaps_ms[place], self.noise, self.random.borrow_mut().random::<u64>());
            host.side('c', plan, move |cue: Cue| {
                let draw =
                    |request: Option<usize>| normal(&mut ChaCha8Rng::seed_from_u64(seed_of((seed, cue.life, request))));
                cue.answer(100.0, gap_ms * (noise.process * draw(None) + noise.request * draw(Some(cue.number))).exp())
            })
        };
        let sides: Vec<Side> = places.iter().map(side).collect();
        let mut run = host.open(plan, &Vec::from_iter(&sides));
        let planned = comparisons(&run, plan, &BTreeSet::from(["chat"]), None, 0);
        answer(&mut run, &planned).unwrap()
    }

    /// `None` where the ends show no slowdown.
    fn bisect(&self, plan: &Plan) -> Option<Answer> {
        let (followed, whole) = Followed::slowest(&self.measure(&[0, COMMITS], plan)[0])?;
        let mut search = Search::new(COMMITS, whole);
        loop {
            let places = match search.next(5) {
                Next::Answer(answer) => return Some(answer),
                Next::Measure(places) => places,
            };
            match places.iter().find(|place| self.broken.contains(place)) {
                Some(&place) => search.step_over(place),
                None => {
                    let results = self.measure(&places, &followed.plan(plan, search.least_change()));
                    search.learn(&places, &followed.changes(&results));
                }
            }
        }
    }
}

fn plan(measure: &str) -> Plan {
    let chat = "target: engine, prompts: { tokens: [16] }, output_tokens: 9, checks: { tpot.p50: { tolerance: 5% } }";
    scripted::plan(&format!("measure: {{ long_life: 0, {measure} }}\nscenarios: {{ chat: {{ {chat} }} }}"))
}

fn seeds() -> impl ExactSizeIterator<Item = ChaCha8Rng> {
    let searches: u32 = std::env::var("SIMULATED_SEARCHES").map_or(20, |count| count.parse().unwrap());
    (0..searches).map(|seed| ChaCha8Rng::seed_from_u64(seed.into()))
}

/// The share of searches that find a slowdown of 10%. None may name another commit.
fn found(name: &str, plan: &Plan, noise: Noise) -> f64 {
    let finds = |mut random: ChaCha8Rng| {
        let culprit = random.random_range(1..=COMMITS);
        let repository = Repository::new(random, noise, |place| if place >= culprit { 0.1 } else { 0.0 });
        let Some(Answer::Culprit(Stretch { from, to, .. })) = repository.bisect(plan) else { return false };
        assert!((from + 1..=to).contains(&culprit), "{from}..{to} for {culprit}");
        assert!((from + 1..to).all(|place| repository.broken.contains(&place)));
        true
    };
    let found = seeds().map(finds).filter(|&found| found).count();
    println!("{name}: +10% was found in {found} of {}", seeds().len());
    found as f64 / seeds().len() as f64
}

#[test]
fn ten_percent_is_found_among_fifty_commits_with_two_broken_ones() {
    assert!(found("one core", &plan("cores: 1"), ONE_CORE) >= 0.95);
    assert!(found("free cores", &plan(""), FREE_CORES) >= 0.95);
}

#[test]
fn no_commit_is_named_for_a_spread_slowdown_or_for_none() {
    for (name, whole) in [("spread", 0.2), ("none", 0.0)] {
        let bisect = |random| {
            Repository::new(random, ONE_CORE, |place| whole * place as f64 / COMMITS as f64).bisect(&plan("cores: 1"))
        };
        let answers: Vec<Option<Answer>> = seeds().map(bisect).collect();
        let expected = (whole > 0.0).then_some(Answer::Spread);
        let right = answers.iter().filter(|&&answer| answer == expected).count();
        println!("{name}: right in {right} of {}", answers.len());
        assert!(!answers.iter().any(|answer| matches!(answer, Some(Answer::Culprit(_)))));
        assert!(right * 20 >= answers.len() * 19, "{answers:?}");
    }
}
