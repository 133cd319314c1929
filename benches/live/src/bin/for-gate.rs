//! The workload as the gate's worker.

fn main() -> std::process::ExitCode {
    latency_gate_harness::serve(live_benchmark::Slowed::load)
}
