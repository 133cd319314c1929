//! A slowdown that a pull request blessed on purpose.

use latency_gate_core::judge::{Case, Verdict, blame};
use latency_gate_core::note::Note;
use latency_gate_core::plan::Plan;
use latency_gate_core::shard::RouteTrial;

use super::contest::Contest;
use super::reference::Reference;
use crate::console;
use crate::error::Result;
use crate::gate::decide::Question;

pub struct Acceptance {
    pub reason: String,
    /// The pull request's own baseline.
    pub blessed: Reference,
    /// The gate's plan with the pull request's own budgets.
    pub plan: Plan,
}

impl Acceptance {
    /// Holds what failed against the new baseline, and excuses it as far as it holds there.
    /// On a shard, gives the reason and the routes for the merge to do the same.
    pub fn excuse(
        mut self,
        contest: &Contest,
        cases: &mut [Case],
        notes: &mut Vec<Note>,
    ) -> Result<Option<(String, RouteTrial)>> {
        let gate = contest.gate;
        let has_failed =
            |subject: &str| cases.iter().any(|case| case.subject == subject && case.verdict() == Verdict::Regression);
        let mut subjects = contest.question.subjects.clone();
        subjects.retain(|subject| has_failed(subject));
        if subjects.is_empty() && gate.shard.is_none() {
            return Ok(None);
        }

        console::status("Measuring", "against the pull request's own baseline, to see what its reason covers");
        let replayed = contest.replayed.map(|_| self.blessed.replay(gate, contest.candidate)).transpose()?;
        if self.blessed.has_other_sources {
            notes.push(Note::ReasonCoversNothing);
            return Ok(None);
        }
        let question =
            Question { plan: &self.plan, stored: self.blessed.stored(gate), subjects, ..contest.question.clone() };
        let again = Contest { replayed: replayed.as_ref(), question, ..*contest };
        let (against_new, run) = again.decide()?;
        blame::accept(cases, &against_new, &self.reason);
        Ok(again.routes_for_merge(&again.question.trial(&run)).map(|routes| (self.reason.clone(), routes)))
    }
}
