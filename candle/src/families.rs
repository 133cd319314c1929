//! Candle's model families behind one interface.

use candle_core::Tensor;
use candle_nn::VarBuilder;
use candle_transformers::models::{gemma, gemma2, gemma3, llama, mistral, phi3, qwen2, qwen3};
use latency_gate_harness::Result;
use serde_json::Value;

use crate::gemma3::Gemma3;
use crate::model_config::Family;

pub trait Model {
    /// The last position's logits for a batch of equally long rows, as (B, V) or (B, 1, V).
    fn logits(&mut self, ids: &Tensor, position: usize) -> candle_core::Result<Tensor>;

    fn forget(&mut self);
}

/// For models with `forward(ids, position)` and `clear_kv_cache()`.
macro_rules! models_with_own_cache {
    ($($model:ty),*) => {
        $(impl Model for $model {
            fn logits(&mut self, ids: &Tensor, position: usize) -> candle_core::Result<Tensor> {
                self.forward(ids, position)
            }

            fn forget(&mut self) {
                self.clear_kv_cache();
            }
        })*
    };
}
pub(super) use models_with_own_cache;

models_with_own_cache!(
    mistral::Model,
    qwen2::ModelForCausalLM,
    qwen3::ModelForCausalLM,
    gemma::Model,
    gemma2::Model,
    gemma3::Model,
    phi3::Model
);

struct Llama {
    model: llama::Llama,
    cache: llama::Cache,
    /// Cloned for each request, because making a cache computes the rotary tables again.
    empty_cache: llama::Cache,
}

impl Model for Llama {
    fn logits(&mut self, ids: &Tensor, position: usize) -> candle_core::Result<Tensor> {
        self.model.forward(ids, position, &mut self.cache)
    }

    fn forget(&mut self) {
        self.cache = self.empty_cache.clone();
    }
}

/// `config` must have been normalized.
pub fn load(family: Family, config: &Value, weights: VarBuilder) -> Result<Box<dyn Model>> {
    const FLASH_ATTENTION: bool = false;
    Ok(match family {
        Family::Llama => {
            let config = read::<llama::LlamaConfig>(config)?.into_config(FLASH_ATTENTION);
            let cache = llama::Cache::new(true, weights.dtype(), &config, weights.device())?;
            Box::new(Llama { model: llama::Llama::load(weights, &config)?, empty_cache: cache.clone(), cache })
        }
        Family::Mistral => Box::new(mistral::Model::new(&read(config)?, weights)?),
        Family::Qwen2 => Box::new(qwen2::ModelForCausalLM::new(&read(config)?, weights)?),
        Family::Qwen3 => Box::new(qwen3::ModelForCausalLM::new(&read(config)?, weights)?),
        Family::Gemma => Box::new(gemma::Model::new(FLASH_ATTENTION, &read(config)?, weights)?),
        Family::Gemma2 => Box::new(gemma2::Model::new(FLASH_ATTENTION, &read(config)?, weights)?),
        Family::Gemma3 if config["num_key_value_heads"] != 1 => Box::new(Gemma3::load(read(config)?, weights)?),
        Family::Gemma3 => Box::new(gemma3::Model::new(FLASH_ATTENTION, &read(config)?, weights)?),
        Family::Phi3 => Box::new(phi3::Model::new(&read(config)?, weights)?),
    })
}

/// Whether [`load`] would get past the config, which is known before any weights are fetched.
pub fn require_readable(family: Family, config: &Value) -> Result<()> {
    match family {
        Family::Llama => read::<llama::LlamaConfig>(config).map(drop),
        Family::Mistral => read::<mistral::Config>(config).map(drop),
        Family::Qwen2 => read::<qwen2::Config>(config).map(drop),
        Family::Qwen3 => read::<qwen3::Config>(config).map(drop),
        Family::Gemma => read::<gemma::Config>(config).map(drop),
        Family::Gemma2 => read::<gemma2::Config>(config).map(drop),
        Family::Gemma3 => read::<gemma3::Config>(config).map(drop),
        Family::Phi3 => read::<phi3::Config>(config).map(drop),
    }
}

fn read<Config: serde::de::DeserializeOwned>(config: &Value) -> Result<Config> {
    Config::deserialize(config).map_err(|error| format!("Candle cannot use this model's config.json: {error}").into())
}
