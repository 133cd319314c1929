//! How started targets alternate. Whoever does not have the turn is stopped.

use latency_gate_core::plan::Turns;
use latency_gate_core::record::Record;

use super::client::Client;
use crate::error::{Error, Result};
use crate::machine::{Host, Processes, Task, Threads, Tree};
use crate::target::Running;
use crate::workload::Request;

/// One side's target in one round.
pub struct Process {
    pub running: Box<dyn Running>,
    pub tree: Tree,
    /// In its latest warm-up pass.
    pub threads: Option<Threads>,
    /// How much longer its first request took than its second. `None` unless its load is timed.
    pub first_request_ms: Option<f64>,
    /// Of the requests that were not measured.
    pub failures_aside: usize,
    /// In its group.
    pub place: usize,
    /// In the run.
    pub side: usize,
    /// Whether other sides' processes are there too.
    pub has_company: bool,
}

impl Process {
    pub fn new(running: Box<dyn Running>, place: usize, side: usize, has_company: bool) -> Self {
        let mut process = Self {
            running: Client::before(running, side),
            tree: Tree::default(),
            threads: None,
            first_request_ms: None,
            failures_aside: 0,
            place,
            side,
            has_company,
        };
        process.find_its_tree();
        process
    }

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
        let record = self.alone(|running| running.warm(request, batch_size))?;
        self.failures_aside += usize::from(!record.succeeded());
        Ok(record)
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
    let work = &work;
    let tasks = processes.iter_mut().map(|process| {
        let Process { running, tree, side, .. } = &mut **process;
        (running.processes().clone(), tree.clone(), move || work(running.as_mut()).map_err(Error::on_side(*side)))
    });
    by_time(host, tasks.collect()).into_iter().collect()
}

/// The processes must be stopped. The results are in their order.
pub fn by_time<T: Send>(host: &dyn Host, tasks: Vec<(Processes, Tree, impl FnOnce() -> T + Send)>) -> Vec<T> {
    let mut results: Vec<Option<T>> = tasks.iter().map(|_| None).collect();
    let tasks = tasks.into_iter().zip(&mut results).map(|((processes, tree, work), result)| Task {
        processes,
        tree,
        work: Box::new(move || *result = Some(work())),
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
