//! What the gate and its tracer agree on.

/// The tracer writes to this path with `.PID` added.
pub const FILE_VARIABLE: &str = "LATENCY_GATE_TRACE_TO";

/// CUPTI's libraries to try, separated by colons.
pub const CUPTI_VARIABLE: &str = "LATENCY_GATE_CUPTI";

/// Whether that version of CUPTI lays its records out as the tracer reads them: those of CUDA 12.0 to 13.2 do.
pub fn knows_layout(version: u32) -> bool {
    matches!(version, 18..=28 | 130_000..130_300)
}
