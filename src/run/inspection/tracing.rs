//! One start of one side under the GPU's tracer.

use std::time::SystemTime;

use latency_gate_core::explain::Stage;
use latency_gate_core::explain::gpu::GpuWork;
use latency_gate_core::record::usage::GpuToken;

use super::{Inspection, serve};
use crate::error::Error;
use crate::inspect::{Tracer, now_ns};
use crate::workload::Request;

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
    /// One for each request, which comes with its batch size, or why there are none. `side` is a place in the inspection.
    pub fn trace(&self, side: usize, requests: &[(Request, usize)]) -> Result<Vec<Traced>, String> {
        if !self.is_on_gpu {
            return Err("the target does not run on a GPU".into());
        }
        let failed = |error: Error| format!("under the tracer, {}", error.first_line());
        let (tracer, launch) = (Tracer::new()?, &self.launches[side..=side]);
        let mut side = self.start(launch, &tracer.variables(&launch[0])).map_err(failed)?.remove(0);
        let started = SystemTime::now();
        for (request, batch_size) in requests {
            // A shape's first request may tune kernels or capture a graph.
            side.running.warm(request, *batch_size).map_err(failed)?;
            serve(&mut [&mut side], request, *batch_size).map_err(failed)?;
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
