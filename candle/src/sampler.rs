//! Choosing each row's next token.

use candle_core::{D, Result, Tensor};
use candle_transformers::generation::{self, LogitsProcessor};
use latency_gate_harness::Sampling;

pub enum Sampler {
    Greedy,
    Seeded(Box<LogitsProcessor>),
}

impl Sampler {
    pub fn new(sampling: Option<Sampling>) -> Self {
        let Some(Sampling { temperature, top_p, top_k, seed, .. }) = sampling else { return Self::Greedy };
        let way = match (top_k, top_p) {
            (None, None) => generation::Sampling::All { temperature },
            (Some(k), None) => generation::Sampling::TopK { k, temperature },
            (None, Some(p)) => generation::Sampling::TopP { p, temperature },
            (Some(k), Some(p)) => generation::Sampling::TopKThenTopP { k, p, temperature },
        };
        Self::Seeded(Box::new(LogitsProcessor::from_sampling(seed, way)))
    }

    /// A column of tokens on the device, for a row of logits each.
    pub fn choose(&mut self, logits: &Tensor) -> Result<Tensor> {
        let Self::Seeded(processor) = self else { return logits.argmax_keepdim(D::Minus1) };
        let rows = logits.dim(0)?;
        let tokens = (0..rows).map(|row| processor.sample(&logits.get(row)?)).collect::<Result<Vec<u32>>>()?;
        Tensor::from_vec(tokens, (rows, 1), logits.device())
    }
}
