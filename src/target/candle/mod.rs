//! The built-in `candle` target: finds the model's files, and has the gate's own binary started again as the worker.

mod device;
mod error_page;
mod hub;
mod source;

pub use latency_gate_candle::serve;
use latency_gate_candle::{Refusal, Spec, Weights};
use latency_gate_core::note::Note;
use latency_gate_core::plan::{CandleTarget, Device};
use source::Source;

use super::{Prepared, Site, Target};
use crate::error::{Error, Result};
use crate::machine::Gpu;

/// The hidden subcommand that runs the worker.
pub const WORKER_COMMAND: &str = "candle-worker";

pub fn prepare(target: &CandleTarget, site: Site, prepared: &mut Prepared) -> Result<()> {
    let gpu = Gpu::at(&prepared.launch.view(), if let Device::Cuda(ordinal) = target.device { ordinal } else { 0 });
    let wants_a_gpu = target.device != Device::Cpu && cfg!(feature = "cuda");
    if let (None, Some(fault), true) = (gpu, Gpu::fault(), wants_a_gpu) {
        return Err(fault);
    }
    let cuda = device::resolve(target.device, cfg!(feature = "cuda"), gpu.is_some())?;
    let capability = cuda.and(gpu).and_then(|gpu| gpu.listing.capability);
    let dtype = device::resolve_dtype(target.dtype, cuda.is_some(), capability.map(|(major, _)| major));
    if Source::gguf_name(target).is_some() {
        device::require_kernels(option_env!("CUDA_COMPUTE_CAP"), capability)?;
    }

    let pinned = &mut prepared.pinned;
    let revision = pinned.model_commit.as_deref().or(target.revision.as_deref());
    let mut source = Source::open(&target.model, revision, site.folder)?;
    let weights = match (&pinned.model_config, Source::gguf_name(target)) {
        (Some(config), _) => Weights::Random { config: config.clone() },
        (None, Some(file)) => Weights::Gguf(source.gguf(&file)?),
        (None, None) => {
            let config = source.json("config.json")?;
            // Before the weights, which may be a long download.
            latency_gate_candle::family(&config).map_err(refused)?;
            match target.random_weights {
                true => Weights::Random { config },
                false => Weights::Safetensors { config, files: source.safetensors()? },
            }
        }
    };
    // Only text prompts need a tokenizer, and the worker says so if it is missing then.
    let tokenizer = match &target.tokenizer {
        Some(name) if name.ends_with(".json") => Some(site.folder.join(name)),
        Some(name) => {
            let mut source = Source::open(name, pinned.tokenizer_commit.as_deref(), site.folder)?;
            let file = source.require("tokenizer.json")?;
            pinned.tokenizer_commit = source.commit();
            Some(file)
        }
        None => source.require("tokenizer.json").ok(),
    };

    pinned.model_commit = source.commit().or(pinned.model_commit.take());
    if let Weights::Random { config } = &weights {
        pinned.model_config = Some(config.clone());
    }
    let launch = &mut prepared.launch;
    launch.description = describe(target, pinned.model_commit.as_deref(), &weights);
    launch.program = std::env::current_exe()
        .map_err(|error| Error::measure(format!("cannot find the gate's own binary: {error}")))?;
    let spec = serde_json::to_string(&Spec { weights, tokenizer, cuda, dtype }).map_err(Error::measure)?;
    launch.own_crates.insert("latency_gate_candle".into());
    launch.is_built_in = true;
    launch.args = vec![WORKER_COMMAND.into(), spec];
    if cfg!(debug_assertions) {
        prepared.notes.push(Note::DebugBuild);
    }
    Ok(())
}

fn refused(refusal: Refusal) -> Error {
    Error::measure(refusal.cause).next(refusal.next_step)
}

fn describe(target: &CandleTarget, commit: Option<&str>, weights: &Weights) -> String {
    let mut text = target.model.clone();
    text.extend(commit.map(|commit| format!("@{commit:.7}")));
    text.extend(target.file.as_ref().map(|file| format!(" {file}")));
    if let Weights::Random { config } = weights {
        text += &format!(", random weights in {} layers", config["num_hidden_layers"]);
    }
    text
}
