//! Drawing a token at random from the likeliest ones.

use crate::Result;

pub struct Sampler {
    temperature: f32,
    top_p: f32,
    top_k: usize,
    state: u64,
}

impl Sampler {
    pub fn new(temperature: f32, top_p: f32, top_k: usize, seed: u64) -> Self {
        Self { temperature, top_p, top_k, state: seed }
    }

    pub fn draw(&mut self, logits: &[f32]) -> Result<u32> {
        let highest = logits.iter().copied().fold(f32::MIN, f32::max);
        let weights: Vec<f32> = logits.iter().map(|logit| ((logit - highest) / self.temperature).exp()).collect();
        let total: f32 = weights.iter().sum();

        // All tokens under this weight together cannot reach into the top p, so they need no sorting.
        let least = total * (1.0 - self.top_p) / weights.len() as f32;
        let mut likeliest: Vec<(u32, f32)> = (0..).zip(weights).filter(|&(_, weight)| weight >= least).collect();
        likeliest.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));

        let (mut kept, mut mass) = (Vec::new(), 0.0);
        for (token, weight) in likeliest.into_iter().take(self.top_k) {
            mass += weight;
            kept.push((token, mass));
            if mass >= self.top_p * total {
                break;
            }
        }
        let point = self.uniform() * mass;
        Ok(kept.into_iter().find(|&(_, reach)| reach >= point).ok_or("the model gave no logits")?.0)
    }

    /// From 0 to 1, by Knuth's linear congruential generator.
    fn uniform(&mut self) -> f32 {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 40) as f32 / (1 << 24) as f32
    }
}
