//! The peak memory of a process tree. A child that ends takes its figures with it, so they are read while it lives.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Clock, Tree};

const PULSE: Duration = Duration::from_millis(50);

/// In bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Memory {
    pub peak: Option<u64>,
    /// `None` where the kernel would not forget the peak of the load.
    pub serving_peak: Option<u64>,
}

pub struct MemoryWatch {
    leaders: Vec<u32>,
    peaks: Arc<Mutex<Peaks>>,
    /// The thread ends when this is dropped.
    _alive: Sender<()>,
}

#[derive(Default)]
struct Peaks {
    before_restart: Option<u64>,
    since: Option<u64>,
    is_restarted: bool,
}

impl Peaks {
    fn add(&mut self, tree: &Tree) {
        self.since = self.since.max(tree.peak_bytes());
    }
}

fn lock(peaks: &Mutex<Peaks>) -> MutexGuard<'_, Peaks> {
    peaks.lock().unwrap_or_else(PoisonError::into_inner)
}

impl MemoryWatch {
    pub fn start(leaders: Vec<u32>, clock: Clock) -> Self {
        let ((alive, owner), peaks) = (mpsc::channel(), Arc::<Mutex<Peaks>>::default());
        let (watched, found) = (leaders.clone(), Arc::clone(&peaks));
        std::thread::spawn(move || {
            let mut earlier = Tree::default();
            while owner.recv_timeout(PULSE) == Err(RecvTimeoutError::Timeout) {
                if clock.is_running() {
                    let tree = Tree::below(&watched);
                    // Whether one reading meets a child that lives for a moment is chance.
                    lock(&found).add(&tree.shared_with(&earlier));
                    earlier = tree;
                }
            }
        });
        Self { leaders, peaks, _alive: alive }
    }

    pub fn restart(&self) {
        let (tree, mut peaks) = (Tree::of(&self.leaders), lock(&self.peaks));
        peaks.add(&tree);
        *peaks = Peaks { before_restart: peaks.since, since: None, is_restarted: tree.restart_peaks() };
    }

    pub fn read(&self) -> Memory {
        let (tree, mut peaks) = (Tree::of(&self.leaders), lock(&self.peaks));
        peaks.add(&tree);
        Memory { peak: peaks.before_restart.max(peaks.since), serving_peak: peaks.since.filter(|_| peaks.is_restarted) }
    }
}
