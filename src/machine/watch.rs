//! The GPUs while a round runs. Their memory peaks within a request, and a neighbour can come and go within a round.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use super::gpu::{Gpu, Sample, sample_all};
use crate::error::Result;

const PULSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Watch {
    gpus: Vec<&'static Gpu>,
    /// The thread ends when the sender is dropped.
    thread: Option<(Sender<()>, Receiver<Result<Sample>>)>,
}

impl Watch {
    pub(super) fn of(gpus: Vec<&'static Gpu>) -> Self {
        if gpus.is_empty() {
            return Self::default();
        }
        let ((alive, owner), (sender, samples)) = (mpsc::channel(), mpsc::channel());
        let watched = gpus.clone();
        std::thread::spawn(move || {
            while owner.recv_timeout(PULSE) == Err(RecvTimeoutError::Timeout)
                && sender.send(sample_all(&watched)).is_ok()
            {}
        });
        Self { gpus, thread: Some((alive, samples)) }
    }

    /// Empty without a GPU.
    pub fn now(&self) -> Result<Sample> {
        sample_all(&self.gpus)
    }

    /// Since the last call, ending with one of this moment.
    pub fn samples(&self) -> Result<Vec<Sample>> {
        let earlier = self.thread.iter().flat_map(|(_, samples)| samples.try_iter());
        earlier.chain(std::iter::once_with(|| self.now())).collect()
    }
}
