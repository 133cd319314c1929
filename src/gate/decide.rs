//! Measuring round after round, until the checks are decided or the rounds or the time run out.

use std::collections::BTreeSet;

use latency_gate_core::plan::Plan;
use latency_gate_core::stats::looks::{Looks, ROUNDS_TO_FAIL};

use super::Gate;
use super::contender::Contender;
use crate::error::Result;
use crate::machine::probe::Probe;
use crate::measure::{BASELINE, CANDIDATE, Session};
use crate::text::seconds;
use crate::verdict::sequence::Sequence;
use crate::verdict::{Baseline, CheckResult, Runs, Side, Trial, UNKNOWN_MACHINE_CHANGE};

/// Two sides, or one side and stored numbers, and the rules between them.
pub struct Contest<'a> {
    pub gate: &'a Gate,
    /// The gate's own, but for an accepted slowdown's budgets.
    pub plan: &'a Plan,
    pub candidate: &'a Contender,
    pub replayed: Option<&'a Contender>,
    /// The source of drift beside a replayed side, and the baseline without one.
    pub stored: Option<Stored<'a>>,
    pub subjects: BTreeSet<&'a str>,
    pub looks: &'a Looks,
    pub enforce_budgets: bool,
    pub stop_at_failure: bool,
}

#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub runs: Runs<'a>,
    pub probe: Option<Probe>,
    /// The probe runs on the CPU and cannot tell what another GPU driver does.
    pub driver_changed: bool,
}

impl Stored<'_> {
    /// How much slower the machine is than when it was blessed, as a fraction.
    pub fn machine_change(&self, session: &Session) -> f64 {
        let probed = session.probe().zip(self.probe).map_or(0.0, |(now, then)| now.change_since(then));
        if self.driver_changed { UNKNOWN_MACHINE_CHANGE } else { probed }
    }
}

impl<'a> Contest<'a> {
    /// Two sides that are both at hand, under the gate's own rules.
    pub fn between(gate: &'a Gate, baseline: &'a Contender, candidate: &'a Contender, looks: &'a Looks) -> Self {
        let (plan, replayed, subjects) = (&gate.plan, Some(baseline), BTreeSet::new());
        Self {
            gate,
            plan,
            candidate,
            replayed,
            stored: None,
            subjects,
            looks,
            enforce_budgets: true,
            stop_at_failure: false,
        }
    }

    pub fn decide(&self) -> Result<(Vec<CheckResult>, Session<'a>)> {
        let Gate { plan, machine, .. } = self.gate;
        let probed = self.replayed.is_none() && self.stored.is_some();
        let mut session =
            Session::open(self.gate.jobs(self.replayed, self.candidate)?, &plan.measure, machine, probed)?;
        let mut sequence = Sequence::new(self.looks, self.stop_at_failure);
        let for_merge = self.scenarios_for_merge();
        let mut decided = self.subjects.is_empty();
        while !decided || !for_merge.is_empty() && session.rounds < self.rounds_for_merge() {
            let mut needed = (!sequence.results.is_empty()).then(|| self.scenarios_in(&sequence.open_subjects()));
            if let Some(needed) = needed.as_mut().filter(|_| session.rounds < self.rounds_for_merge()) {
                needed.extend(&for_merge);
            }
            session.round(needed.as_ref())?;
            if session.rounds == 1 {
                (sequence, decided) = (Sequence::new(self.looks, self.stop_at_failure), self.subjects.is_empty());
            }
            let out_of_time = session.is_near_its_limits();
            if sequence.is_look(session.rounds, out_of_time) {
                if session.cross_check() {
                    sequence.results.clear();
                } else if !decided {
                    let open =
                        if sequence.results.is_empty() { self.subjects.clone() } else { sequence.open_subjects() };
                    let judged = self.trial(&session).judge(|subject| open.contains(subject))?;
                    decided = sequence.look(judged, session.rounds, out_of_time);
                }
            }
            if !decided && session.rounds > 0 {
                self.show_progress(&session);
            }
        }
        Ok((sequence.results, session))
    }

    /// No shard can tell when a route is decided, so the scenarios of routes run for a fixed number of rounds.
    pub fn rounds_for_merge(&self) -> usize {
        self.plan.measure.rounds.max(ROUNDS_TO_FAIL).next_multiple_of(2)
    }

    fn scenarios_for_merge(&self) -> BTreeSet<&'a str> {
        let routes = self.plan.routes.iter().filter(|route| self.gate.shard.is_some() && !route.checks.is_empty());
        let mut called = self.scenarios_in(&routes.map(|route| route.name.as_str()).collect());
        called.retain(|scenario| self.gate.runs(scenario));
        called
    }

    pub fn trial<'s>(&'s self, session: &'s Session) -> Trial<'s> {
        let side = |index: usize, contender: &'s Contender| Side {
            records: &session.records[index],
            graphs: &contender.recipe.routes,
        };
        let baseline = match (self.replayed, self.stored) {
            (Some(replayed), _) => Baseline::Paired(side(BASELINE, replayed)),
            (None, Some(stored)) => {
                Baseline::Unpaired { runs: stored.runs, machine_change: stored.machine_change(session) }
            }
            (None, None) => Baseline::None,
        };
        Trial {
            plan: self.plan,
            stored: self.stored.map(|stored| stored.runs),
            enforce_budgets: self.enforce_budgets,
            ..self.gate.trial(side(CANDIDATE, self.candidate), baseline, self.looks)
        }
    }

    fn scenarios_in(&self, subjects: &BTreeSet<&str>) -> BTreeSet<&'a str> {
        let sides = self.replayed.into_iter().chain([self.candidate]);
        sides.flat_map(|side| subjects.iter().flat_map(move |subject| side.scenarios_in(subject))).collect()
    }

    fn show_progress(&self, session: &Session) {
        let settings = &self.gate.plan.measure;
        let Some(look) = self.looks.after(session.rounds) else { return };
        let time_to = |rounds: usize| session.time_for(rounds - session.rounds);
        let most = time_to(settings.max_rounds).min(settings.time_limit.saturating_sub(session.elapsed()));
        let [next, most] = [time_to(look).min(most), most].map(|time| seconds(time.as_secs_f64()));
        session.show_progress(format!("(next look in about {next}; at most {most} to go)"));
    }
}
