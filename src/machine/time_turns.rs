//! Sides that work at once, and take turns of a few milliseconds. Their cores' speed then cancels within a request.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use super::{Processes, Tree};

/// Longer turns let the machine's drift in, and shorter ones spend more on refilling the caches.
const TURN: Duration = Duration::from_millis(3);
/// Of CPU time. A side that has used less of its turn was mostly waiting.
const LEAST_WORK: Duration = Duration::from_micros(1500);
/// A side that waits for longer may be waiting for a lock that a stopped one holds.
const PATIENCE: Duration = Duration::from_secs(5);
const PULSE: Duration = Duration::from_millis(1);

/// What a side is to do, such as a request. It runs on a thread of its own, and must time by the side's clock.
pub struct Task<'a> {
    /// Stopped, before and after.
    pub processes: Processes,
    pub tree: Tree,
    pub work: Box<dyn FnOnce() + Send + 'a>,
}

/// Tells that a task is over, even after a panic.
struct Ending(usize, Sender<usize>);

impl Drop for Ending {
    fn drop(&mut self) {
        let _ = self.1.send(self.0);
    }
}

pub(super) fn take(tasks: Vec<Task>) {
    std::thread::scope(|scope| {
        let (sender, endings) = mpsc::channel();
        let mut waiting = VecDeque::new();
        for (number, Task { processes, tree, work }) in tasks.into_iter().enumerate() {
            let (clock, ending) = (processes.clock.clone(), Ending(number, sender.clone()));
            scope.spawn(move || {
                let _ending = ending;
                clock.wait_until_running();
                work();
            });
            waiting.push_back((number, processes, tree));
        }
        while let Some((number, processes, mut tree)) = waiting.pop_front() {
            let patience = if processes.clock.is_running() { Duration::ZERO } else { PATIENCE };
            let (used, started, mut is_working) = (tree.cpu_time(), Instant::now(), false);
            processes.resume();
            let is_over = take_turn(number, &endings, &mut waiting, || {
                // A sleep or a timer would go on while its side is stopped, and so be hidden.
                is_working = tree.cpu_time() >= used + LEAST_WORK && tree.is_running();
                if !is_working && tree.take_in_children() {
                    processes.find_strays();
                }
                is_working || started.elapsed() > patience
            });
            // Otherwise it goes on waiting, and its clock on running, while the others have their turns.
            if is_over || is_working {
                processes.interrupt(&tree);
            }
            if !is_over {
                waiting.push_back((number, processes, tree));
            }
        }
    });
}

/// Gives whether the task is over. The last one keeps its turn.
fn take_turn(
    number: usize,
    endings: &Receiver<usize>,
    waiting: &mut VecDeque<(usize, Processes, Tree)>,
    mut may_end: impl FnMut() -> bool,
) -> bool {
    let mut time = TURN;
    loop {
        match endings.recv_timeout(if waiting.is_empty() { Duration::MAX } else { time }) {
            Ok(ended) if ended == number => return true,
            // Its last answer came just as it was stopped, or while it was left waiting.
            Ok(ended) => {
                waiting.iter().filter(|(other, ..)| *other == ended).for_each(|(_, processes, _)| processes.pause());
                waiting.retain(|(other, ..)| *other != ended);
            }
            Err(_) if may_end() => return false,
            Err(_) => time = PULSE,
        }
    }
}
