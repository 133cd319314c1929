//! Gemma 3 with several KV heads, on which Candle's own model fails: it hands its cache a strided tensor.

use candle_core::{D, DType, Device, Module, Result, Tensor};
use candle_nn::{Activation, Embedding, Linear, VarBuilder, linear_b, ops, rotary_emb};
use candle_transformers::models::gemma3::Config;
use candle_transformers::utils::repeat_kv;

use crate::families::Model;

pub struct Gemma3 {
    embeddings: Embedding,
    layers: Vec<Layer>,
    last_norm: Norm,
    local: Reach,
    global: Reach,
    config: Config,
}

/// How far back a kind of layer looks, and how it turns its positions.
struct Reach {
    window: usize,
    cos: Tensor,
    sin: Tensor,
}

impl Reach {
    fn new(window: usize, base: f64, config: &Config, weights: &VarBuilder) -> Result<Self> {
        let pairs = config.head_dim / 2;
        let speeds = (0..pairs).map(|pair| base.powf(-(pair as f64) / pairs as f64) as f32);
        let speeds = Tensor::from_iter(speeds, weights.device())?.unsqueeze(0)?;
        let positions = Tensor::arange(0, config.max_position_embeddings as u32, weights.device())?;
        let angles = positions.to_dtype(DType::F32)?.unsqueeze(1)?.broadcast_mul(&speeds)?;
        Ok(Self {
            window,
            cos: angles.cos()?.to_dtype(weights.dtype())?,
            sin: angles.sin()?.to_dtype(weights.dtype())?,
        })
    }

    fn rotate(&self, heads: &Tensor, position: usize) -> Result<Tensor> {
        let length = heads.dim(2)?;
        rotary_emb::rope(heads, &self.cos.narrow(0, position, length)?, &self.sin.narrow(0, position, length)?)
    }

    /// For a prompt, which starts at position 0. A single token sees all that the cache has kept.
    fn mask(&self, length: usize, dtype: DType, device: &Device) -> Result<Option<Tensor>> {
        if length == 1 {
            return Ok(None);
        }
        let sees = |query: usize, key: usize| key <= query && query - key < self.window;
        let cell = |index: usize| if sees(index / length, index % length) { 0.0 } else { f32::NEG_INFINITY };
        let mask = Tensor::from_iter((0..length * length).map(cell), device)?;
        mask.reshape((length, length))?.to_dtype(dtype).map(Some)
    }
}

/// Gemma stores a norm's scale less one.
struct Norm {
    scale: Tensor,
    epsilon: f32,
}

impl Norm {
    fn load(size: usize, config: &Config, weights: VarBuilder) -> Result<Self> {
        Ok(Self { scale: (weights.get(size, "weight")? + 1.0)?, epsilon: config.rms_norm_eps as f32 })
    }
}

impl Module for Norm {
    fn forward(&self, states: &Tensor) -> Result<Tensor> {
        ops::rms_norm(&states.contiguous()?, &self.scale, self.epsilon)
    }
}

struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    query_norm: Norm,
    key_norm: Norm,
    /// Keys and values.
    cache: Option<(Tensor, Tensor)>,
}

impl Attention {
    fn load(config: &Config, weights: VarBuilder) -> Result<Self> {
        let (hidden, head) = (config.hidden_size, config.head_dim);
        let (queries, keys) = (config.num_attention_heads * head, config.num_key_value_heads * head);
        let linear = |from, to, name| linear_b(from, to, config.attention_bias, weights.pp(name));
        Ok(Self {
            query: linear(hidden, queries, "q_proj")?,
            key: linear(hidden, keys, "k_proj")?,
            value: linear(hidden, keys, "v_proj")?,
            output: linear(queries, hidden, "o_proj")?,
            query_norm: Norm::load(head, config, weights.pp("q_norm"))?,
            key_norm: Norm::load(head, config, weights.pp("k_norm"))?,
            cache: None,
        })
    }

    fn attend(&mut self, states: &Tensor, step: &Step, config: &Config) -> Result<Tensor> {
        let (batch, length, _) = states.dims3()?;
        let heads = |projection: &Linear| {
            states.apply(projection)?.reshape((batch, length, (), config.head_dim))?.transpose(1, 2)?.contiguous()
        };
        let queries = step.reach.rotate(&heads(&self.query)?.apply(&self.query_norm)?, step.position)?;
        let mut keys = step.reach.rotate(&heads(&self.key)?.apply(&self.key_norm)?, step.position)?;
        let mut values = heads(&self.value)?;
        if let Some((earlier_keys, earlier_values)) = self.cache.take() {
            keys = Tensor::cat(&[earlier_keys, keys], 2)?;
            values = Tensor::cat(&[earlier_values, values], 2)?;
        }
        let seen = keys.dim(2)?;
        let kept = seen.min(step.reach.window.saturating_sub(1));
        self.cache = Some((keys.narrow(2, seen - kept, kept)?, values.narrow(2, seen - kept, kept)?));

        let group = config.num_attention_heads / config.num_key_value_heads;
        let (keys, values) = (repeat_kv(keys, group)?.contiguous()?, repeat_kv(values, group)?.contiguous()?);
        let scores = (queries.matmul(&keys.t()?)? / (config.query_pre_attn_scalar as f64).sqrt())?;
        let mut scores = capped(scores, config.attn_logit_softcapping)?;
        if let Some(mask) = &step.mask {
            scores = scores.broadcast_add(mask)?;
        }
        let mixed = ops::softmax_last_dim(&scores)?.matmul(&values)?;
        mixed.transpose(1, 2)?.flatten_from(2)?.apply(&self.output)
    }
}

/// What all layers of one kind share in a forward pass.
struct Step<'a> {
    reach: &'a Reach,
    mask: Option<Tensor>,
    position: usize,
}

struct Layer {
    attention: Attention,
    gate: Linear,
    up: Linear,
    down: Linear,
    activation: Activation,
    before_attention: Norm,
    after_attention: Norm,
    before_feeding: Norm,
    after_feeding: Norm,
}

impl Layer {
    fn load(config: &Config, weights: VarBuilder) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let linear = |from, to, name| linear_b(from, to, false, weights.pp("mlp").pp(name));
        let norm = |name| Norm::load(hidden, config, weights.pp(name));
        Ok(Self {
            attention: Attention::load(config, weights.pp("self_attn"))?,
            gate: linear(hidden, inner, "gate_proj")?,
            up: linear(hidden, inner, "up_proj")?,
            down: linear(inner, hidden, "down_proj")?,
            activation: config.hidden_activation,
            before_attention: norm("input_layernorm")?,
            after_attention: norm("post_attention_layernorm")?,
            before_feeding: norm("pre_feedforward_layernorm")?,
            after_feeding: norm("post_feedforward_layernorm")?,
        })
    }

    fn transform(&mut self, states: Tensor, step: &Step, config: &Config) -> Result<Tensor> {
        let attended = self.attention.attend(&states.apply(&self.before_attention)?, step, config)?;
        let states = (states + attended.apply(&self.after_attention)?)?;
        let fed = states.apply(&self.before_feeding)?;
        let gated = (fed.apply(&self.gate)?.apply(&self.activation)? * fed.apply(&self.up)?)?;
        states + gated.apply(&self.down)?.apply(&self.after_feeding)?
    }
}

impl Gemma3 {
    pub fn load(config: Config, weights: VarBuilder) -> Result<Self> {
        let weights = weights.pp("model");
        let layers = (0..config.num_hidden_layers).map(|index| Layer::load(&config, weights.pp("layers").pp(index)));
        Ok(Self {
            embeddings: candle_nn::embedding(config.vocab_size, config.hidden_size, weights.pp("embed_tokens"))?,
            layers: layers.collect::<Result<_>>()?,
            last_norm: Norm::load(config.hidden_size, &config, weights.pp("norm"))?,
            local: Reach::new(config.sliding_window, config.rope_local_base_freq, &config, &weights)?,
            global: Reach::new(usize::MAX, config.rope_theta, &config, &weights)?,
            config,
        })
    }
}

impl Model for Gemma3 {
    fn logits(&mut self, ids: &Tensor, position: usize) -> Result<Tensor> {
        let (config, length) = (&self.config, ids.dim(D::Minus1)?);
        let mut states = (ids.apply(&self.embeddings)? * (config.hidden_size as f64).sqrt())?;
        let mask = |reach: &Reach| reach.mask(length, states.dtype(), states.device());
        let local = Step { reach: &self.local, mask: mask(&self.local)?, position };
        let global = Step { reach: &self.global, mask: mask(&self.global)?, position };
        for (number, layer) in (1_usize..).zip(&mut self.layers) {
            let step = if number.is_multiple_of(config.sliding_window_pattern) { &global } else { &local };
            states = layer.transform(states, step, config)?;
        }
        let last = states.narrow(1, length - 1, 1)?.squeeze(1)?.apply(&self.last_norm)?;
        capped(last.matmul(&self.embeddings.embeddings().t()?)?, config.final_logit_softcapping)
    }

    fn forget(&mut self) {
        self.layers.iter_mut().for_each(|layer| layer.attention.cache = None);
    }
}

fn capped(logits: Tensor, cap: Option<f64>) -> Result<Tensor> {
    let Some(cap) = cap else { return Ok(logits) };
    (logits / cap)?.tanh()? * cap
}
