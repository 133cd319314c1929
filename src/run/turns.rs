//! How started targets alternate. Whoever does not have the turn is stopped.

use latency_gate_core::plan::Turns;
use latency_gate_core::record::Record;

use crate::error::{Error, Result};
use crate::machine::{Host, Task, Tree};
use crate::target::Running;
use crate::workload::Request;

/// One side's target in one round.
pub struct Process {
    pub running: Box<dyn Running>,
    pub tree: Tree,
    /// In its group.
    pub place: usize,
    /// In the run.
    pub side: usize,
    /// Whether other sides' processes are there too.
    pub has_company: bool,
}

impl Process {
    /// Gives it a turn for as long as `work` takes.
    pub fn alone<T>(&mut self, work: impl FnOnce(&mut dyn Running) -> Result<T>) -> Result<T> {
        self.running.processes().resume();
        let result = work(self.running.as_mut());
        if self.has_company {
            self.running.processes().pause();
        }
        result.map_err(Error::on_side(self.side))
    }

    /// A request that is not measured.
    pub fn serve_aside(&mut self, request: &Request, batch_size: usize) -> Result<Record> {
        self.alone(|running| running.warm(request, batch_size))
    }

    /// An engine may start its helpers at any time.
    pub fn find_its_tree(&mut self) {
        self.running.processes().find_strays();
        self.tree = self.running.processes().tree();
    }
}

/// Has every process do `work`, in turns by time or else one after another. The results are in their order.
pub fn each<T: Send>(
    processes: &mut [&mut Process],
    turns: Turns,
    host: &dyn Host,
    work: impl Fn(&mut dyn Running) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    if turns != Turns::Time {
        return processes.iter_mut().map(|process| process.alone(&work)).collect();
    }
    let mut results: Vec<Option<Result<T>>> = processes.iter().map(|_| None).collect();
    let tasks = processes.iter_mut().zip(&mut results).map(|(process, result)| {
        let (Process { running, tree, side, .. }, work) = (&mut **process, &work);
        let processes = running.processes().clone();
        let work = move || *result = Some(work(running.as_mut()).map_err(Error::on_side(*side)));
        Task { processes, tree, work: Box::new(work) }
    });
    host.take_time_turns(tasks.collect());
    results.into_iter().flatten().collect()
}

/// One request on every process.
pub fn ask(
    processes: &mut [&mut Process],
    turns: Turns,
    host: &dyn Host,
    (request, batch_size): (&Request, usize),
) -> Result<Vec<Record>> {
    if turns != Turns::Token {
        return each(processes, turns, host, |running| running.ask(request, batch_size));
    }
    let mut answers: Vec<Option<Record>> = vec![None; processes.len()];
    while answers.contains(&None) {
        for (process, answer) in processes.iter_mut().zip(&mut answers).filter(|(_, answer)| answer.is_none()) {
            *answer = process.alone(|running| running.take_turn(request, batch_size))?;
        }
    }
    Ok(answers.into_iter().flatten().collect())
}

/// In the order in which they are to take their turns.
pub fn in_order(processes: &mut [Process], last_leads: bool) -> Vec<&mut Process> {
    let mut order: Vec<&mut Process> = processes.iter_mut().collect();
    if last_leads {
        order.reverse();
    }
    order
}
