//! The other benchmark tools whose results can be read as records.

use crate::metric::Metric;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Vllm,
    Sglang,
    Aiperf,
    Guidellm,
    LlamaBench,
    Llmperf,
}

impl Tool {
    /// Whether its files can hold a metric.
    pub fn gives(self, metric: Metric) -> bool {
        !metric.is_of_process()
            && !matches!(
                (self, metric),
                (Self::Guidellm | Self::Llmperf, Metric::LateTpot | Metric::Tbt)
                    | (Self::LlamaBench, Metric::LateTpot | Metric::Tbt | Metric::Total)
                    | (_, Metric::Queue | Metric::SendLag)
            )
    }
}
