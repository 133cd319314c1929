//! Any Candle model as the harness's `Decoder`. The same calls serve the CPU and CUDA.

use std::path::PathBuf;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use latency_gate_harness::{Decoder, Result, Sampling, phase};
use tokenizers::Tokenizer;

use crate::families::{self, Model};
use crate::gguf::{self, Loaded};
use crate::random::RandomWeights;
use crate::sampler::Sampler;
use crate::{Precision, Refusal, Spec, Weights, model_config};

pub struct CandleDecoder {
    pub(super) model: Box<dyn Model>,
    pub(super) device: Device,
    pub(super) vocabulary: usize,
    context: usize,
    dtype: String,
    tokenizer_file: Option<PathBuf>,
    /// Read during warm-up by the first text prompt, since synthetic ones have no use for it.
    tokenizer: Option<Tokenizer>,
    batch_size: usize,
    sampler: Sampler,
    position: usize,
    /// The last token of every row, still on the device.
    last: Option<Tensor>,
}

impl CandleDecoder {
    pub(super) fn load(spec: &Spec) -> Result<Self> {
        let device = match spec.cuda {
            None => Device::Cpu,
            Some(ordinal) => Device::new_cuda(ordinal).map_err(|error| {
                let cause = format!("there is no usable GPU at cuda:{ordinal}: {error}");
                Refusal::new(cause, "check the driver with `nvidia-smi`, or set `device: cpu`")
            })?,
        };
        let Loaded { model, vocabulary, context, dtype } = load_weights(spec, &device)?;
        device.synchronize()?;
        let tokenizer_file = spec.tokenizer.clone();
        Ok(Self {
            model,
            device,
            vocabulary,
            context,
            dtype,
            tokenizer_file,
            tokenizer: None,
            batch_size: 1,
            sampler: Sampler::Greedy,
            position: 0,
            last: None,
        })
    }

    fn next_token(&mut self, name: &'static str, ids: &Tensor) -> Result<u32> {
        let end = self.position + ids.dim(1)?;
        if end > self.context {
            let cause = format!(
                "the prompt and its output need at least {end} positions, and the model's context is {}",
                self.context
            );
            return Err(Refusal::new(cause, "shorten the prompts, or lower `output_tokens`").into());
        }
        let logits = phase(name, || self.model.logits(ids, self.position))?;
        self.position = end;
        phase("sample", || {
            let tokens = self.sampler.choose(&logits.flatten_from(1)?)?;
            // On CUDA all work so far was only queued; this waits for it.
            let on_host = tokens.flatten_all()?.to_vec1::<u32>()?;
            self.last = Some(tokens);
            Ok(on_host[0])
        })
    }
}

fn load_weights(spec: &Spec, device: &Device) -> Result<Loaded> {
    let dtype = match spec.dtype {
        Precision::F32 => DType::F32,
        Precision::F16 => DType::F16,
        Precision::Bf16 => DType::BF16,
    };
    let (config, weights) = match &spec.weights {
        Weights::Gguf(path) => return gguf::load(path, device),
        // SAFETY: the files are only read, and changing weights under a running worker is the user's own doing.
        Weights::Safetensors { config, files } => {
            (config, unsafe { VarBuilder::from_mmaped_safetensors(files, dtype, device)? })
        }
        Weights::Random { config } => {
            let backend = RandomWeights { tied_embeddings: config["tie_word_embeddings"] == true };
            (config, VarBuilder::from_backend(Box::new(backend), dtype, device.clone()))
        }
    };
    let family = model_config::family(config)?;
    let config = model_config::normalize(config, family);
    let size = |key: &str| config[key].as_u64().unwrap_or(1) as usize;
    Ok(Loaded {
        model: families::load(family, &config, weights)?,
        vocabulary: size("vocab_size"),
        context: size("max_position_embeddings"),
        dtype: dtype.as_str().to_owned(),
    })
}

impl Decoder for CandleDecoder {
    fn device(&self) -> String {
        match self.device.location() {
            candle_core::DeviceLocation::Cuda { gpu_id } => format!("cuda:{gpu_id}"),
            _ => "cpu".into(),
        }
    }

    fn dtype(&self) -> Option<String> {
        Some(self.dtype.clone())
    }

    fn reset(&mut self) -> Result<()> {
        self.model.forget();
        (self.position, self.last) = (0, None);
        Ok(self.device.synchronize()?)
    }

    fn set_batch_size(&mut self, size: usize) -> Result<()> {
        self.batch_size = size;
        Ok(())
    }

    fn set_sampling(&mut self, sampling: Option<Sampling>) -> Result<()> {
        self.sampler = Sampler::new(sampling);
        Ok(())
    }

    fn tokenize(&mut self, text: &str) -> Result<Vec<u32>> {
        let tokenizer = match (&mut self.tokenizer, &self.tokenizer_file) {
            (Some(tokenizer), _) => tokenizer,
            (empty, Some(file)) => {
                let mut tokenizer =
                    Tokenizer::from_file(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
                // A file may ask for either, and both would change the prompt's length.
                tokenizer.with_padding(None).with_truncation(None)?;
                empty.insert(tokenizer)
            }
            (None, None) => {
                let next_step =
                    "set the target's `tokenizer` to a hub model, folder or file, or use `prompts: { tokens: [...] }`";
                return Err(
                    Refusal::new("text prompts need a tokenizer.json, and the model has none", next_step).into()
                );
            }
        };
        let ids = tokenizer.encode_fast(text, true)?.get_ids().to_vec();
        if ids.is_empty() { Err("a prompt has no tokens".into()) } else { Ok(ids) }
    }

    fn prefill(&mut self, prompt: &[u32]) -> Result<u32> {
        let row: Vec<u32> = prompt.iter().map(|&id| id % self.vocabulary as u32).collect();
        let ids = Tensor::from_vec(row.repeat(self.batch_size), (self.batch_size, row.len()), &self.device)?;
        self.next_token("prefill", &ids)
    }

    fn step(&mut self, _: u32) -> Result<u32> {
        let ids = self.last.take().ok_or("a step came before the prompt")?;
        self.next_token("forward", &ids)
    }
}
