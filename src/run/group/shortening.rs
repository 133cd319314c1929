//! Whether a group's targets take shorter requests than their scenarios'. Nothing obliges them to.

use latency_gate_core::note::Note;

use super::{Attempt, Round, Setback, WorkerGroup};
use crate::run::turns::Process;
use crate::workload::Request;

/// What of a request may be cut.
#[derive(Clone, Copy, PartialEq)]
pub enum Shortening {
    PromptsAndAnswers,
    /// An engine may be compiled for its scenario's prompt lengths alone.
    Answers,
    Nothing,
}

impl WorkerGroup<'_> {
    /// Once, after whole requests have worked, so that a later failure of a short one is the code's.
    pub(super) fn try_short_answers(&mut self, processes: &mut [Process], round: &Round) -> Attempt<()> {
        let would_send_some = self.are_requests_free() && (self.members.len() > 1 || self.has_long_lives());
        if self.rounds > 0 || self.shortening == Shortening::Nothing || !would_send_some {
            return Ok(());
        }
        let Some(job) = self.cheapest(round) else { return Ok(()) };
        let Some(shortest) = job.workload.shortest() else { return Ok(()) };
        let Some(cause) = refusal(processes, &shortest.cut_to(1), job.workload.batch_size) else { return Ok(()) };
        self.notes.push(Note::OnlyWholeRequests { target: self.name(), cause });
        self.shortening = Shortening::Nothing;
        Err(Setback::TooShort)
    }

    pub(super) fn try_short_prompt(
        &mut self,
        processes: &mut [Process],
        request: &Request,
        batch_size: usize,
    ) -> Attempt<()> {
        if refusal(processes, request, batch_size).is_none() {
            return Ok(());
        }
        self.shortening = Shortening::Answers;
        Err(Setback::TooShort)
    }
}

/// Why one of the processes did not answer the request.
fn refusal(processes: &mut [Process], request: &Request, batch_size: usize) -> Option<String> {
    processes.iter_mut().find_map(|process| match process.serve_aside(request, batch_size) {
        Ok(record) if record.succeeded() => None,
        Ok(record) => Some(record.fault().to_owned()),
        Err(error) => Some(error.first_line().to_owned()),
    })
}
