//! Rounds: fresh starts of both sides, warm-up, then requests in turns.

mod execute;
mod load;
mod pair;
mod turns;
mod warm_up;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::time::{Duration, Instant};

use latency_gate_core::batching;
use latency_gate_core::plan::{Measure, Turns};
use latency_gate_core::record::Record;
use pair::Pair;
pub use pair::devices_differ;

use crate::error::Result;
use crate::machine::health::{self, Reading};
use crate::machine::probe::Probe;
use crate::machine::{Cores, Facts, Machine};
use crate::target::Launch;
use crate::verdict::{Note, Side, TargetFacts, cross_check};
use crate::workload::Workload;
use crate::{console, text};

/// Indexes into everything that each side has one of.
pub const BASELINE: usize = 0;
pub const CANDIDATE: usize = 1;

/// A machine that is always disturbed must still reach a verdict.
const MOST_REDONE: usize = 5;

/// One scenario, and the target that runs it on each side that has it.
#[derive(Clone)]
pub struct Job<'a> {
    pub scenario: &'a str,
    pub workload: Workload,
    pub targets: [Option<Entrant<'a>>; 2],
    /// Token turns run every request straight through as well, and not just one of each shape.
    pub all_straight: bool,
}

impl Job<'_> {
    /// A batcher's delay is met even by requests that come one at a time.
    fn is_under_load(&self) -> bool {
        self.workload.load.is_some() || self.has_batcher()
    }

    fn has_batcher(&self) -> bool {
        self.targets.iter().flatten().any(|entrant| entrant.batching.is_some())
    }
}

#[derive(Clone, Copy)]
pub struct Entrant<'a> {
    pub name: &'a str,
    pub launch: &'a Launch,
    pub batching: Option<&'a batching::Settings>,
}

/// What every round runs under.
struct Conditions<'a> {
    settings: &'a Measure,
    machine: &'a Machine,
    cores: Option<Cores>,
    /// Whether sides on different devices are refused.
    one_device: bool,
}

/// The rounds measured so far. It keeps other gates off the device while it lives.
pub struct Session<'a> {
    /// Back to zero whenever the way of taking turns changes, since records of two ways do not mix.
    pub rounds: usize,
    pub records: [Vec<Record>; 2],
    pub health: Facts,
    conditions: Conditions<'a>,
    pairs: Vec<Pair<'a>>,
    notes: Vec<Note>,
    /// `None` where no stored numbers are written or judged by.
    probes: Option<Vec<Probe>>,
    redone: usize,
    started: Instant,
    last_round: Duration,
    _lock: File,
}

impl<'a> Session<'a> {
    pub fn open(jobs: Vec<Job<'a>>, settings: &'a Measure, machine: &'a Machine, probed: bool) -> Result<Self> {
        let lock = machine.lock()?;
        // Scenarios that share their targets share their processes, but a batcher has instances of its own.
        let mut groups = BTreeMap::<_, Vec<Job>>::new();
        for job in jobs {
            let names = job.targets.map(|entrant| entrant.map(|entrant| entrant.name));
            groups.entry((names, job.has_batcher().then_some(job.scenario))).or_default().push(job);
        }
        let pairs: Vec<Pair> = groups.into_values().map(|jobs| Pair::new(jobs, settings.turns)).collect();
        // This machine's speed says nothing of a remote service's.
        let probed = probed && settings.probe && !pairs.iter().all(Pair::is_remote);
        Ok(Self {
            rounds: 0,
            records: Default::default(),
            health: health::state(machine),
            conditions: Conditions { settings, machine, cores: settings.cores.map(Cores::last), one_device: true },
            pairs,
            notes: health::concerns(machine).into_iter().map(|concern| Note::info("machine", concern)).collect(),
            probes: probed.then(Vec::new),
            redone: 0,
            started: Instant::now(),
            last_round: Duration::ZERO,
            _lock: lock,
        })
    }

    /// For sides that are meant to be different things.
    pub fn allow_other_devices(&mut self) {
        self.conditions.one_device = false;
    }

    /// Whether two more rounds would pass the time limit, or the requests that an endpoint may be sent.
    pub fn is_near_its_limits(&self) -> bool {
        self.elapsed() + self.time_for(2) > self.conditions.settings.time_limit
            || self.pairs.iter().any(|pair| pair.lacks_requests_for(2, self.rounds))
    }

    /// Measures every scenario for a fixed number of rounds.
    pub fn run_for(&mut self, rounds: usize) -> Result<()> {
        self.pairs.iter().try_for_each(|pair| pair.require_requests_for(rounds))?;
        while self.rounds < rounds {
            self.round(None)?;
            let left = text::seconds(self.time_for(rounds - self.rounds).as_secs_f64());
            self.show_progress(format!(
                "of {rounds}{}",
                if self.rounds < rounds { format!(", about {left} left") } else { String::new() }
            ));
        }
        Ok(())
    }

    /// Adds a round of the `wanted` scenarios, or of all.
    pub fn round(&mut self, mut wanted: Option<&BTreeSet<&str>>) -> Result<()> {
        if self.rounds == 0 {
            console::progress("Warming up", "and measuring the first round");
        }
        loop {
            let (start, before) = (Instant::now(), Reading::take(self.conditions.machine));
            let Some(records) = self.attempt(wanted)? else {
                self.start_over();
                wanted = None;
                continue;
            };
            // A remote service's time is not this machine's, and sending again may cost money.
            let is_local = !self.pairs.iter().all(Pair::is_remote);
            if let Some(cause) = before.disturbance_until(&Reading::take(self.conditions.machine)).filter(|_| is_local)
            {
                self.redone += 1;
                if self.redone <= MOST_REDONE {
                    console::status("Redoing", format!("round {}: {cause}", self.rounds + 1));
                    self.notes
                        .push(Note::info("round_redone", format!("Round {} was redone: {cause}.", self.rounds + 1)));
                    continue;
                } else if self.redone == MOST_REDONE + 1 {
                    let message = format!("Rounds kept being disturbed ({cause}), and the later ones were kept.");
                    self.notes.push(Note::warning("disturbed", message));
                }
            }
            self.records.iter_mut().zip(records).for_each(|(all, new)| all.extend(new));
            if let Some(probes) = &mut self.probes {
                probes.extend(Probe::take(self.conditions.cores.as_ref()));
            }
            (self.rounds, self.last_round) = (self.rounds + 1, start.elapsed());
            return Ok(());
        }
    }

    /// `None` if a side ran out of memory beside the other, and will now be tried alone.
    fn attempt(&mut self, wanted: Option<&BTreeSet<&str>>) -> Result<Option<[Vec<Record>; 2]>> {
        let mut records: [Vec<Record>; 2] = Default::default();
        for pair in &mut self.pairs {
            match pair.round(self.rounds, wanted, &self.conditions, &mut records) {
                Err(error) if error.out_of_memory && pair.shares_memory() => {
                    pair.move_to(Turns::Process, "a side ran out of memory, and was tried again alone");
                    return Ok(None);
                }
                outcome => outcome?,
            }
        }
        Ok(Some(records))
    }

    /// Moves to request turns wherever token turns hide something. True if the rounds start over.
    pub fn cross_check(&mut self) -> bool {
        let graphs = BTreeMap::new();
        let [baseline, candidate] = self.records.each_ref().map(|records| Side { records, graphs: &graphs });
        let mut moved = false;
        for pair in self.pairs.iter_mut().filter(|pair| pair.turns == Some(Turns::Token)) {
            let disagrees =
                |job: &Job<'a>| Some((job.scenario, cross_check::disagreement(baseline, candidate, job.scenario)?));
            if let Some((scenario, found)) = pair.jobs.iter().find_map(disagrees) {
                let [paced, straight] = [found.paced, found.straight].map(text::change);
                let why = format!(
                    "the TPOT of `{scenario}` changed by {paced} in token turns and by {straight} straight through"
                );
                pair.move_to(Turns::Request, &why);
                moved = true;
            }
        }
        if moved {
            self.start_over();
        }
        moved
    }

    fn start_over(&mut self) {
        (self.rounds, self.records) = (0, Default::default());
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// About how long that many more rounds would take.
    pub fn time_for(&self, rounds: usize) -> Duration {
        self.last_round.mul_f64(rounds as f64)
    }

    pub fn show_progress(&self, outlook: String) {
        console::progress("Measured", format!("round {} {outlook}", self.rounds));
    }

    pub fn probe(&self) -> Option<Probe> {
        Probe::median(self.probes.as_ref()?)
    }

    /// The device that the candidate ran each scenario on.
    pub fn devices(&self) -> BTreeMap<String, String> {
        let of_pair = |pair: &Pair| {
            let device = pair.facts().sides.candidate.map(|facts| facts.device);
            pair.jobs.iter().filter_map(|job| Some((job.scenario.to_owned(), device.clone()?))).collect::<Vec<_>>()
        };
        self.pairs.iter().flat_map(of_pair).collect()
    }

    pub fn targets(&self) -> BTreeMap<String, TargetFacts> {
        let mut targets = BTreeMap::new();
        // Pairs with a baseline sort last, and so replace a one-sided run of the same target.
        for pair in &self.pairs {
            targets.insert(pair.name(), pair.facts());
        }
        targets
    }

    pub fn notes(&self) -> Vec<Note> {
        self.notes.iter().chain(self.pairs.iter().flat_map(|pair| &pair.notes)).cloned().collect()
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        console::end_progress();
    }
}
