//! What the gate and its tracer agree on.

/// The tracer writes to this path with `.PID` added.
pub const FILE_VARIABLE: &str = "LATENCY_GATE_TRACE_TO";

/// CUPTI's libraries to try, separated by colons.
pub const CUPTI_VARIABLE: &str = "LATENCY_GATE_CUPTI";

/// With this added to the tracer's path, a file says that the requests are over, and the gate waits for their records.
pub const WAITING_ENDING: &str = "-is-awaited";

/// That of CUDA 12.0. A later one is trusted for as long as its records make sense.
pub const OLDEST_VERSION: u32 = 18;
