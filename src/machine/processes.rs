//! One side's started processes: stopping them all, and what they take of the machine.

use std::sync::Arc;
use std::time::Instant;

use super::memory::MemoryWatch;
use super::{Clock, Memory, Tree};
use crate::process::Signals;

/// The default has none, as for a remote service.
#[derive(Clone, Default)]
pub struct Processes {
    groups: Vec<Signals>,
    pub clock: Clock,
    memory: Option<Arc<MemoryWatch>>,
}

impl Processes {
    /// Of groups that have just been started.
    pub fn of(groups: Vec<Signals>, clock: Clock) -> Self {
        let memory = MemoryWatch::start(groups.iter().map(Signals::leader).collect(), clock.clone());
        Self { groups, clock, memory: Some(Arc::new(memory)) }
    }

    /// The ids of its process groups.
    pub fn leaders(&self) -> Vec<u32> {
        self.groups.iter().map(Signals::leader).collect()
    }

    pub fn tree(&self) -> Tree {
        Tree::of(&self.leaders())
    }

    /// From now on, what has moved to a process group of its own is stopped too.
    pub fn find_strays(&self) {
        self.groups.iter().for_each(Signals::find_strays);
    }

    /// So that none of its threads takes another side's time.
    pub fn pause(&self) {
        self.interrupt(&Tree::default());
    }

    /// A pause in the middle of work that is timed. The threads of `tree` stop when its clock does.
    pub(super) fn interrupt(&self, tree: &Tree) {
        let threads = Vec::from_iter(tree.threads());
        self.groups.iter().for_each(|group| group.pause(&threads));
        self.clock.stop();
    }

    pub fn resume(&self) {
        // A thread that wakes may take the gate's core at once.
        let now = Instant::now();
        self.clock.start(now);
        self.groups.iter().for_each(Signals::resume);
    }

    /// From now on, the peak of serving leaves out what came before.
    pub fn begin_serving(&self) {
        self.memory.iter().for_each(|watch| watch.restart());
    }

    pub fn memory(&self) -> Memory {
        self.memory.as_ref().map(|watch| watch.read()).unwrap_or_default()
    }
}
