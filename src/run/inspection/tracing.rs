//! One start of one side under the GPU's tracer.

use std::time::SystemTime;

use latency_gate_core::explain::Stage;
use latency_gate_core::explain::gpu::GpuWork;
use latency_gate_core::record::usage::GpuToken;

use super::{Inspection, lead_up, serve};
use crate::error::Error;
use crate::inspect::{Tracer, now_ns};
use crate::workload::Workload;

/// What the GPU did for one request.
#[derive(Clone)]
pub struct Traced {
    prompt_tokens: usize,
    prefill: Option<GpuWork>,
    decoding: Option<GpuWork>,
}

impl Traced {
    pub fn of(&self, stage: Stage) -> Option<&GpuWork> {
        if stage == Stage::Prefill { self.prefill.as_ref() } else { self.decoding.as_ref() }
    }

    pub fn token(&self, start: usize) -> Option<GpuToken> {
        let &GpuWork { time_ms, kernels, reads, .. } = self.decoding.as_ref()?;
        Some(GpuToken { start, prompt_tokens: self.prompt_tokens, time_ms, kernels, reads })
    }
}

impl Inspection<'_> {
    /// One for each of these shapes of a workload, or why there are none. `side` is a place in the inspection.
    pub fn trace(&self, side: usize, shapes: &[(Workload, usize)]) -> Result<Vec<Traced>, String> {
        if !self.is_on_gpu {
            return Err("the target does not run on a GPU".into());
        }
        let failed = |error: Error| format!("under the tracer, {}", error.first_line());
        let tracer = Tracer::new()?;
        let mut side = self.start(side..side + 1, &tracer.variables(&self.launches[side])).map_err(failed)?.remove(0);
        let started = SystemTime::now();
        for (workload, shape) in shapes {
            // A shape's first request may tune kernels or capture a graph.
            let requests = [0, 1].map(|repeat| workload.turns_up_to(*shape, repeat)).concat();
            let (earlier, traced) = requests.split_at(requests.len() - 1);
            lead_up(&mut [&mut side], earlier, workload.batch_size).map_err(failed)?;
            serve(&mut [&mut side], &traced[0], workload.batch_size).map_err(failed)?;
        }
        let activities = tracer.collect(started, now_ns())?;
        let traced = |(prompt_tokens, windows): &(usize, Vec<_>)| {
            let [prefill, decoding] = Stage::BOTH.map(|stage| GpuWork::of(&activities, windows, stage));
            let lacks_a_stage = prefill.is_none() || decoding.is_none() && windows.len() > 1;
            if lacks_a_stage {
                return Err("the trace has no kernel for some of the requests".to_owned());
            }
            Ok(Traced { prompt_tokens: *prompt_tokens, prefill, decoding })
        };
        side.served.iter().map(traced).collect()
    }
}
