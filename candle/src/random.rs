//! Seeded weights of any shape, for measuring a model of which only the config is at hand.

use candle_core::{DType, Device, Result, Shape, Tensor};
use candle_nn::Init;
use candle_nn::var_builder::SimpleBackend;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

/// Larger tensors repeat a block of this many values, so a billion weights take a moment.
/// It is prime, so rows do not repeat with it.
const BLOCK: usize = 262_147;

pub struct RandomWeights {
    pub tied_embeddings: bool,
}

impl SimpleBackend for RandomWeights {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, device: &Device) -> Result<Tensor> {
        let count = shape.elem_count();
        let mut random = ChaCha8Rng::from_seed(Sha256::digest(name).into());
        // Not zeros, which draw less power and so run at other clocks; norms near one, as in trained models.
        let centre = if name.contains("norm") { 1.0 } else { 0.0 };
        let block: Vec<f32> = (0..count.min(BLOCK)).map(|_| centre + random.random_range(-0.04..0.04)).collect();
        let (length, copies) = (block.len(), count.div_ceil(BLOCK));
        let block = Tensor::from_vec(block, length, device)?.to_dtype(dtype)?;
        block.broadcast_as((copies, length))?.flatten_all()?.narrow(0, 0, count)?.reshape(shape)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        candle_core::bail!("random weights need a shape, and none was given for {name}")
    }

    fn contains_tensor(&self, name: &str) -> bool {
        // qwen2 ties its head by asking this, not by reading the config.
        !(self.tied_embeddings && name.starts_with("lm_head"))
    }
}
