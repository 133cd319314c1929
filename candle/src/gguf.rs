//! Quantized models from GGUF files.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use candle_core::quantized::gguf_file::Content;
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::{
    quantized_gemma3, quantized_llama, quantized_phi3, quantized_qwen2, quantized_qwen3,
};
use latency_gate_harness::Result;

use crate::Refusal;
use crate::families::{Model, models_with_own_cache};
use crate::gguf_header::{self, Architecture};

models_with_own_cache!(quantized_llama::ModelWeights, quantized_qwen2::ModelWeights, quantized_qwen3::ModelWeights);

/// For models that offer no reset, and drop their cache when a request starts at position 0.
macro_rules! models_that_reset_themselves {
    ($($model:ty),*) => {
        $(impl Model for $model {
            fn logits(&mut self, ids: &Tensor, position: usize) -> candle_core::Result<Tensor> {
                self.forward(ids, position)
            }

            fn forget(&mut self) {}
        })*
    };
}

models_that_reset_themselves!(quantized_gemma3::ModelWeights, quantized_phi3::ModelWeights);

pub struct Loaded {
    pub model: Box<dyn Model>,
    pub vocabulary: usize,
    pub context: usize,
    /// The number format of most of the weights.
    pub dtype: String,
}

/// Candle's quantized kernels fit one generation of cards. On another they do not launch, and nothing says so.
pub fn require_working_kernels(device: &Device) -> Result<()> {
    const SIZE: usize = 256;
    let weights = Tensor::ones((SIZE, SIZE), DType::F32, device)?;
    let product = QMatMul::from_qtensor(QTensor::quantize(&weights, GgmlDType::Q8_0)?)?;
    // One row and many take different kernels.
    for rows in [1, 32] {
        let sums = Tensor::ones((rows, SIZE), DType::F32, device)?.apply(&product)?.flatten_all()?.to_vec1::<f32>()?;
        if !sums.iter().all(|sum| (sum / SIZE as f32 - 1.0).abs() < 0.1) {
            let cause =
                "this binary's GGUF kernels give wrong products on this GPU, as when they were built for another";
            return Err(
                Refusal::new(cause, "install the archive for this card's generation, or build the gate here").into()
            );
        }
    }
    Ok(())
}

pub fn load(path: &Path, device: &Device) -> Result<Loaded> {
    if device.is_cuda() {
        require_working_kernels(device)?;
    }
    let mut file = BufReader::new(File::open(path)?);
    let content = Content::read(&mut file).map_err(|error| {
        let cause = format!("{} is not a GGUF file that Candle can read: {error}", path.display());
        gguf_header::unknown_quantization(&error).unwrap_or(Refusal::new(cause, "fetch or convert the model again"))
    })?;
    let architecture = gguf_header::architecture(&content)?;
    let mut context = gguf_header::setting(&content, "context_length").map_or(usize::MAX, |length| length as usize);
    let embeddings = content.tensor_infos.get("token_embd.weight").ok_or("the GGUF file has no `token_embd.weight`")?;
    let vocabulary = embeddings.shape.dims2()?.0;
    let typical = content.tensor_infos.get("blk.0.ffn_up.weight").unwrap_or(embeddings);
    let dtype = format!("{:?}", typical.ggml_dtype).to_lowercase();

    let model: Box<dyn Model> = match architecture {
        Architecture::Llama => {
            context = context.min(quantized_llama::MAX_SEQ_LEN);
            Box::new(quantized_llama::ModelWeights::from_gguf(content, &mut file, device)?)
        }
        Architecture::Qwen2 => Box::new(quantized_qwen2::ModelWeights::from_gguf(content, &mut file, device)?),
        Architecture::Qwen3 => Box::new(quantized_qwen3::ModelWeights::from_gguf(content, &mut file, device)?),
        Architecture::Gemma3 => Box::new(quantized_gemma3::ModelWeights::from_gguf(content, &mut file, device)?),
        Architecture::Phi3 => Box::new(quantized_phi3::ModelWeights::from_gguf(false, content, &mut file, device)?),
    };
    Ok(Loaded { model, vocabulary, context, dtype })
}
