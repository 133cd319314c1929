//! What a GGUF file's header shows of whether Candle can run it.

use std::io::Cursor;

use candle_core::quantized::gguf_file::Content;

use crate::Refusal;
use crate::model_config::{OTHER_TARGETS, unsupported};

/// Holds the largest vocabularies twice over.
pub const GGUF_HEADER_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Architecture {
    Llama,
    Qwen2,
    Qwen3,
    Gemma3,
    Phi3,
}

const ARCHITECTURES: [(&str, Architecture); 5] = [
    ("llama", Architecture::Llama),
    ("qwen2", Architecture::Qwen2),
    ("qwen3", Architecture::Qwen3),
    ("gemma3", Architecture::Gemma3),
    ("phi3", Architecture::Phi3),
];

/// Refuses what the start of a file rules out. A start that is too short to tell rules out nothing.
pub fn require_runnable_gguf(start: &[u8]) -> Result<(), Refusal> {
    match Content::read(&mut Cursor::new(start)) {
        Ok(content) => architecture(&content).map(drop),
        Err(error) => unknown_quantization(&error).map_or(Ok(()), Err),
    }
}

/// Candle's reader stops at the first such tensor, and has no error type for it.
pub fn unknown_quantization(error: &candle_core::Error) -> Option<Refusal> {
    let cause = "the GGUF file has a quantization that Candle lacks, such as one of the IQ kinds";
    let next_step = format!("use a file in Q8_0, Q4_0 or a K quantization such as Q4_K_M, or {OTHER_TARGETS}");
    error.to_string().contains("unknown dtype").then(|| Refusal::new(cause, next_step))
}

/// Refuses a model that Candle would not load.
pub fn architecture(content: &Content) -> Result<Architecture, Refusal> {
    if let Some(parts @ 2..) = number(content, "split.count") {
        let cause =
            format!("the GGUF file is split into {parts} parts (`split.count`), and Candle reads only a whole one");
        return Err(Refusal::new(cause, "use a file in one piece, or join the parts with `llama-gguf-split --merge`"));
    }
    let name = architecture_name(content);
    let Some(&(_, architecture)) = ARCHITECTURES.iter().find(|(known, _)| *known == name) else {
        return Err(unsupported(&format!("GGUF files of `{name}`"), &ARCHITECTURES.map(|(name, _)| name)));
    };
    let has_tied_head = !content.tensor_infos.contains_key("output.weight");
    if architecture == Architecture::Phi3 && has_tied_head {
        return Err(lacking(name, "a tied head, with no `output.weight`"));
    }
    if !matches!(architecture, Architecture::Qwen3 | Architecture::Gemma3) {
        require_usual_heads(content, name)?;
    }
    Ok(architecture)
}

/// Candle takes a head to be an equal share of the embedding, all of which is rotated.
fn require_usual_heads(content: &Content, name: &str) -> Result<(), Refusal> {
    let sizes = setting(content, "embedding_length").zip(setting(content, "attention.head_count"));
    let Some(usual) = sizes.and_then(|(embedding, heads)| embedding.checked_div(heads)) else {
        let cause = format!("the GGUF file has no usable `{name}.embedding_length` and `{name}.attention.head_count`");
        return Err(Refusal::new(cause, "fetch or convert the model again"));
    };
    for (what, key) in [("a head size", "attention.key_length"), ("a rotary size", "rope.dimension_count")] {
        if let Some(own) = setting(content, key).filter(|&own| own != usual) {
            return Err(lacking(name, &format!("{what} of its own (`{name}.{key}` is {own}, and not {usual})")));
        }
    }
    Ok(())
}

fn lacking(name: &str, feature: &str) -> Refusal {
    let cause = format!("the GGUF file has {feature}, which Candle's quantized {name} cannot run");
    Refusal::new(cause, format!("use the model's safetensors, or {OTHER_TARGETS}"))
}

fn architecture_name(content: &Content) -> &str {
    let name = content.metadata.get("general.architecture").and_then(|name| name.to_string().ok());
    name.map_or("(none)", String::as_str)
}

/// One under the architecture's name, such as `context_length`.
pub fn setting(content: &Content, key: &str) -> Option<u64> {
    number(content, &format!("{}.{key}", architecture_name(content)))
}

fn number(content: &Content, key: &str) -> Option<u64> {
    content.metadata.get(key)?.to_u64().ok()
}
