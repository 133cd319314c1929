//! Passes over every prompt shape, until a target stops getting faster.

use std::time::Duration;

use latency_gate_core::describe::{ThreadCounts, WarmUp, WorkerFacts};
use latency_gate_core::metric::Metric;
use latency_gate_core::note::Note;
use latency_gate_core::plan::Turns;
use latency_gate_core::record::{self, Record, Records};
use latency_gate_core::stats::describe::mean;

use super::WorkerGroup;
use crate::error::Result;
use crate::run::Job;
use crate::run::turns::{self, Process};

/// A pass that takes at least this share of the one before shows that one to have been warm.
/// A machine's own speed moves by nearly as much.
const SETTLED_SHARE: f64 = 0.8;

/// A remote service is warm already, and each request to it may cost money.
const SHAPES_FOR_A_SERVICE: usize = 2;
/// A scenario that decodes this many in one answer has warmed up within it.
const TOKENS_TO_SETTLE: usize = 128;
/// Of a later warm-up's answers, in a scenario whose very first pass was as fast as its timed ones.
const TOKENS_IF_NEVER_COLD: usize = 24;

/// The answers of one pass, by job and then by shape, each with its side.
pub type Pass = Vec<Vec<Vec<(usize, Record)>>>;

impl WorkerGroup<'_> {
    pub(super) fn shapes_to_warm(&self, job: &Job) -> usize {
        match self.is_remote() {
            true if job.is_an_application => 0,
            true => job.workload.shapes.min(SHAPES_FOR_A_SERVICE),
            false => job.workload.shapes,
        }
    }

    /// As many passes on every side, or one would be the warmer. Gives the last one if it was warm, and so is as good
    /// as any requests that run straight through.
    pub(super) fn warm_up(&mut self, processes: &mut [Process], jobs: &[Job]) -> Result<Option<Pass>> {
        let is_known = processes.iter().all(|process| self.sides[process.place].facts.is_some());
        // A remote service has not been started again.
        if is_known && self.is_remote() {
            return Ok(None);
        }
        for process in &mut *processes {
            process.alone(|running| running.warm_batches(&jobs[0].workload.aside(0)))?;
        }
        self.send_prefixes(processes, jobs)?;
        if is_known {
            let known = self.sides.iter().filter_map(|side| side.facts.as_ref());
            for number in 0..known.map(|facts| passes_needed(&facts.warm_up)).max().unwrap_or(1) {
                self.pass(processes, &Vec::from_iter(jobs), number)?;
            }
            return Ok(None);
        }

        let most = if self.is_remote() { 1 } else { self.conditions.settings.max_warm_up };
        let mut warm_ups = vec![WarmUp::default(); processes.len()];
        // The first job meets a cold process, and what repeats shows when the process is warm.
        let repeats = |place: usize| place == 0 || jobs[place].workload.output_tokens < TOKENS_TO_SETTLE;
        let mut pass = Pass::new();
        let last = loop {
            let number = warm_ups[0].passes_ms.len();
            let places = Vec::from_iter((0..jobs.len()).filter(|&place| number == 0 || repeats(place)));
            let answers = self.pass(processes, &Vec::from_iter(places.iter().map(|&place| &jobs[place])), number)?;
            pass.resize(jobs.len(), Vec::new());
            for (place, answers) in places.into_iter().zip(answers) {
                let times = answers.iter().flatten().filter_map(|(_, record)| record.value(Metric::Total));
                let time_ms = mean(&times.collect::<Vec<_>>());
                let first_ms = self.first_pass_ms.entry(jobs[place].scenario.clone()).or_default();
                *first_ms = if number == 0 { first_ms.max(time_ms) } else { *first_ms };
                pass[place] = answers;
            }
            for (process, warm_up) in processes.iter().zip(&mut warm_ups) {
                let repeated = (0..).zip(&pass).filter(|&(place, _)| repeats(place)).flat_map(|(_, answers)| answers);
                let answers = repeated.flatten().filter(|(side, _)| *side == process.side);
                add_pass(warm_up, answers.filter_map(|(_, record)| record.value(Metric::Total)).sum());
            }
            if warm_ups.iter().all(|warm_up| warm_up.settled) {
                break Some(pass);
            } else if warm_ups[0].passes_ms.len() >= most {
                break None;
            }
        };
        for (process, warm_up) in processes.iter().zip(warm_ups) {
            let (side, ready) = (&mut self.sides[process.place], process.running.ready());
            if !warm_up.settled && most > 1 {
                self.notes.push(Note::WarmUpUnsettled { target: side.name.into(), passes: most });
            }
            let (device, dtype) = (ready.device.clone(), ready.dtype.clone());
            let peak_memory_bytes = process.running.memory().peak;
            let threads = process.threads.as_ref().map(|found| ThreadCounts { busy: found.busy.len(), all: found.all });
            side.facts =
                Some(WorkerFacts { device, dtype, warm_up, peak_memory_bytes, threads, ..side.target.facts() });
        }
        Ok(last)
    }

    /// Some caches keep a prefix only once a second prompt has opened with it. Until then passes are alike, and cold.
    fn send_prefixes(&self, processes: &mut [Process], jobs: &[Job]) -> Result<()> {
        let unused_pass = self.conditions.settings.max_warm_up;
        for Job { workload, .. } in jobs.iter().filter(|_| self.are_requests_free()) {
            let Some(request) = workload.aside_behind_a_prefix(unused_pass) else { continue };
            for process in &mut *processes {
                process.serve_aside(&request, workload.batch_size)?;
            }
        }
        Ok(())
    }

    /// After the first round. An engine that compiles or allocates for each length is slow at first, and so always gets whole answers.
    pub(super) fn find_what_was_never_cold(&mut self, records: &[Records]) {
        for (scenario, first_ms) in std::mem::take(&mut self.first_pass_ms) {
            let timed = records.iter().flat_map(|side| &side.requests).filter(|record| record.scenario == scenario);
            let times_ms = record::pool(
                timed.filter(|record| record.paced || !self.turns.is_some_and(Turns::are_paced)),
                Metric::Total,
            );
            self.never_cold.extend((mean(&times_ms) >= first_ms * SETTLED_SHARE).then_some(scenario));
        }
    }

    /// One request of each shape. It also shows what a pass takes, and how many cores each side keeps busy.
    fn pass(&mut self, processes: &mut [Process], jobs: &[&Job], number: usize) -> Result<Pass> {
        let host = self.conditions.host;
        let before: Vec<_> = processes.iter().map(|process| process.running.processes().tree().usage()).collect();
        let (mut pass, mut times) = (Pass::new(), vec![Duration::ZERO; self.sides.len()]);
        for job @ Job { scenario, workload, .. } in jobs {
            let (started, mut answers) = (host.now(), Vec::new());
            let is_cut = workload.output_tokens > TOKENS_IF_NEVER_COLD
                && self.takes_short_requests == Some(true)
                && self.never_cold.contains(scenario);
            let tokens = if is_cut { TOKENS_IF_NEVER_COLD } else { usize::MAX };
            for shape in 0..self.shapes_to_warm(job) {
                let (request, mut of_shape) =
                    (workload.aside(number * workload.shapes + shape).cut_to(tokens), Vec::new());
                for process in turns::in_order(processes, !number.is_multiple_of(2)) {
                    let asked = host.now();
                    of_shape.push((process.side, process.serve_aside(&request, workload.batch_size)?));
                    times[process.place] += host.now() - asked;
                }
                answers.push(of_shape);
            }
            let of_all_sides = (host.now() - started) * self.sides.len() as u32 / processes.len() as u32;
            if !is_cut {
                self.pass_times.insert(scenario.clone(), of_all_sides);
            }
            pass.push(answers);
        }
        for (process, before) in processes.iter_mut().zip(before) {
            process.find_its_tree();
            process.threads = process.tree.usage().threads_since(&before, times[process.place]);
        }
        Ok(pass)
    }
}

/// A side that has settled stays so, while another catches up.
fn add_pass(warm_up: &mut WarmUp, time_ms: f64) {
    warm_up.settled |= warm_up.passes_ms.last().is_some_and(|before| time_ms >= before * SETTLED_SHARE);
    warm_up.passes_ms.push(time_ms);
}

/// What later starts repeat: the passes that the first found to be cold, and at least one.
fn passes_needed(first: &WarmUp) -> usize {
    first.passes_ms.len().saturating_sub(if first.settled { 2 } else { 0 }).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_starts_repeat_the_passes_that_were_cold() {
        for (times, settled, later) in [
            (&[100.0, 99.0][..], true, 1),
            (&[900.0, 300.0, 100.0, 104.0], true, 2),
            (&[900.0, 700.0, 500.0, 300.0, 200.0], false, 5),
        ] {
            let mut found = WarmUp::default();
            times.iter().for_each(|&time| add_pass(&mut found, time));
            assert_eq!((found.settled, passes_needed(&found)), (settled, later));
        }
    }
}
