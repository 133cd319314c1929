//! A small llama engine on Candle, with its own loop, KV cache handling and sampler.

mod sampler;

use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
pub use sampler::Sampler;
use tokenizers::Tokenizer;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Without it, every token reads the whole sequence again.
const USE_KV_CACHE: bool = true;

pub struct Engine {
    model: Llama,
    cache: Cache,
    empty_cache: Cache,
    sequence: Vec<u32>,
    folder: PathBuf,
    tokenizer: Option<Tokenizer>,
}

impl Engine {
    /// `folder` holds config.json, model.safetensors and tokenizer.json.
    pub fn load(folder: &Path) -> Result<Self> {
        let config =
            std::fs::read(folder.join("config.json")).map_err(|error| format!("{error}; run ./fetch-model first"))?;
        let config = serde_json::from_slice::<LlamaConfig>(&config)?.into_config(false);
        // SAFETY: nothing writes to the weights while the engine runs.
        let weights = unsafe {
            VarBuilder::from_mmaped_safetensors(&[folder.join("model.safetensors")], DType::F32, &Device::Cpu)?
        };
        let cache = Cache::new(USE_KV_CACHE, DType::F32, &config, &Device::Cpu)?;
        Ok(Self {
            model: Llama::load(weights, &config)?,
            empty_cache: cache.clone(),
            cache,
            sequence: Vec::new(),
            folder: folder.into(),
            tokenizer: None,
        })
    }

    /// Gives each token and its text to `on_token`. Without a sampler it is greedy.
    pub fn generate(
        &mut self,
        prompt: &[u32],
        length: usize,
        mut sampler: Option<Sampler>,
        mut on_token: impl FnMut(u32, &str),
    ) -> Result<()> {
        self.start_over();
        let mut unread = prompt.to_vec();
        for _ in 0..length {
            let logits = self.forward(&unread)?;
            let token = match &mut sampler {
                Some(sampler) => sampler.draw(&logits)?,
                None => sample(&logits)?,
            };
            on_token(token, &self.tokenizer()?.decode(&[token], false)?);
            unread = vec![token];
        }
        Ok(())
    }

    pub fn start_over(&mut self) {
        self.cache = self.empty_cache.clone();
        self.sequence.clear();
    }

    pub fn tokenize(&mut self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer()?.encode_fast(text, true)?.get_ids().to_vec())
    }

    fn tokenizer(&mut self) -> Result<&Tokenizer> {
        Ok(match &mut self.tokenizer {
            Some(tokenizer) => tokenizer,
            empty => empty.insert(Tokenizer::from_file(self.folder.join("tokenizer.json"))?),
        })
    }

    /// Adds `tokens` to the sequence, and gives the logits of the one that follows.
    pub fn forward(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let cached = if USE_KV_CACHE { self.sequence.len() } else { 0 };
        self.sequence.extend(tokens);
        let unread = Tensor::new(&self.sequence[cached..], &Device::Cpu)?.unsqueeze(0)?;
        Ok(self.model.forward(&unread, cached, &mut self.cache)?.flatten_all()?.to_vec1()?)
    }
}

/// The likeliest token.
pub fn sample(logits: &[f32]) -> Result<u32> {
    let best = (0..).zip(logits).max_by(|a, b| a.1.total_cmp(b.1));
    Ok(best.ok_or("the model gave no logits")?.0)
}
