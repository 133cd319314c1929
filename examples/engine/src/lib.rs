//! A small llama engine on Candle, with its own loop, threads, prefix cache and sampler.

mod sampler;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use candle_core::utils::get_num_threads;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use rayon::{ThreadPool, ThreadPoolBuilder};
pub use sampler::Sampler;
use tokenizers::Tokenizer;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Without it, every token reads the whole sequence again.
const USE_KV_CACHE: bool = true;
/// The sequences whose KV cache is kept for later requests.
const SEQUENCES_KEPT: usize = 12;
/// Prompts that open with this many of the same tokens get a cache of that prefix.
const SHORTEST_PREFIX: usize = 32;

pub struct Engine {
    model: Llama,
    cache: Cache,
    empty_cache: Cache,
    sequence: Vec<u32>,
    /// The one that was used last is last.
    kept: VecDeque<(Vec<u32>, Cache)>,
    threads: ThreadPool,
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
            kept: VecDeque::new(),
            threads: ThreadPoolBuilder::new().num_threads(get_num_threads()).build()?,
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
        let mut unread = self.skip_what_is_cached(prompt)?.to_vec();
        for _ in 0..length {
            let logits = self.forward(&unread)?;
            let token = match &mut sampler {
                Some(sampler) => sampler.draw(&logits)?,
                None => sample(&logits)?,
            };
            on_token(token, &self.tokenizer()?.decode(&[token], false)?);
            unread = vec![token];
        }
        self.keep();
        Ok(())
    }

    /// Goes on from the longest kept sequence that opens the prompt, and gives the rest.
    fn skip_what_is_cached<'a>(&mut self, prompt: &'a [u32]) -> Result<&'a [u32]> {
        // The last token is always read, for its logits.
        let opening = &prompt[..prompt.len().saturating_sub(1)];
        let in_common = |kept: &[u32]| kept.iter().zip(opening).take_while(|(kept, new)| kept == new).count();
        let shared = self.kept.iter().map(|(kept, _)| in_common(kept)).max().unwrap_or(0);
        let usable = (0..self.kept.len()).filter(|&place| opening.starts_with(&self.kept[place].0));
        if let Some(found) = usable.max_by_key(|&place| self.kept[place].0.len()).and_then(|at| self.kept.remove(at)) {
            (self.sequence, self.cache) = found;
            self.keep();
        }
        if shared >= self.sequence.len() + SHORTEST_PREFIX {
            self.forward(&prompt[self.sequence.len()..shared])?;
            self.keep();
        }
        Ok(&prompt[self.sequence.len()..])
    }

    /// Candle's tensors are shared, so this copies none.
    fn keep(&mut self) {
        if self.kept.len() == SEQUENCES_KEPT {
            self.kept.pop_front();
        }
        self.kept.push_back((self.sequence.clone(), self.cache.clone()));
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
        let logits = self.threads.install(|| self.model.forward(&unread, cached, &mut self.cache))?;
        Ok(logits.flatten_all()?.to_vec1()?)
    }
}

/// The likeliest token.
pub fn sample(logits: &[f32]) -> Result<u32> {
    let best = (0..).zip(logits).max_by(|a, b| a.1.total_cmp(b.1));
    Ok(best.ok_or("the model gave no logits")?.0)
}
