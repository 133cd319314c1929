//! A model's `config.json`, brought into the form that Candle's structs expect.

use serde_json::{Map, Value, json};

use crate::{Refusal, families};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
    Gemma,
    Gemma2,
    Gemma3,
    Phi3,
}

pub const FAMILIES: [(&str, Family); 8] = [
    ("llama", Family::Llama),
    ("mistral", Family::Mistral),
    ("qwen2", Family::Qwen2),
    ("qwen3", Family::Qwen3),
    ("gemma", Family::Gemma),
    ("gemma2", Family::Gemma2),
    ("gemma3_text", Family::Gemma3),
    ("phi3", Family::Phi3),
];

/// Refuses a model that Candle would not load, or would silently run as another.
pub fn family(config: &Value) -> Result<Family, Refusal> {
    let model_type = config["model_type"].as_str().unwrap_or("(none)");
    // A `gemma3` with a nested `text_config` is multimodal, and its weights have other names.
    let name = if model_type == "gemma3" && config.get("text_config").is_none() { "gemma3_text" } else { model_type };
    let Some(&(_, family)) = FAMILIES.iter().find(|(known, _)| *known == name) else {
        return Err(unsupported(&format!("the architecture `{model_type}`"), &FAMILIES.map(|(name, _)| name)));
    };
    if let Some(quantization) = config.get("quantization_config").filter(|value| !value.is_null()) {
        let method = quantization["quant_method"].as_str().unwrap_or("unnamed");
        let cause =
            format!("the model has a `quantization_config` ({method}), and Candle would time it as a dense one");
        return Err(Refusal::new(cause, format!("use its GGUF file or its unquantized weights, or {OTHER_TARGETS}")));
    }
    let size = |key: &str| config[key].as_u64();
    if let Some(key) =
        ["hidden_size", "num_attention_heads", "vocab_size"].into_iter().find(|key| size(key).unwrap_or(0) == 0)
    {
        let cause = format!("the model's config.json has no usable `{key}`");
        return Err(Refusal::new(cause, "give it a number above zero"));
    }
    let odd_heads = size("head_dim")
        .is_some_and(|head| Some(head.saturating_mul(size("num_attention_heads").unwrap_or(1))) != size("hidden_size"));
    if family == Family::Llama && (odd_heads || config["attention_bias"] == true || config["mlp_bias"] == true) {
        let cause = "Candle's llama has no biases and no `head_dim` of its own, and this model needs them";
        return Err(Refusal::new(cause, OTHER_TARGETS));
    }
    let normalized = normalize(config, family);
    require_known_rope_scaling(&normalized, family)?;
    families::require_readable(family, &normalized).map_err(|error| Refusal::new(error.to_string(), OTHER_TARGETS))?;
    Ok(family)
}

/// Candle's other families ignore the setting, which changes their numbers and not their work.
fn require_known_rope_scaling(normalized: &Value, family: Family) -> Result<(), Refusal> {
    let known = match family {
        Family::Llama => "llama3",
        Family::Phi3 => "longrope",
        _ => return Ok(()),
    };
    let Some(scaling) = normalized.get("rope_scaling").filter(|scaling| scaling["rope_type"] != known) else {
        return Ok(());
    };
    let kind = scaling["rope_type"].as_str().unwrap_or("unnamed");
    let cause = format!("the model has a {kind} `rope_scaling`, and Candle runs this family only with {known} or none");
    Err(Refusal::new(cause, format!("time a copy whose config.json has no `rope_scaling`, or {OTHER_TARGETS}")))
}

pub const OTHER_TARGETS: &str = "measure it through a `cargo` or `command` target";

pub fn unsupported(what: &str, known: &[&str]) -> Refusal {
    let next_step = format!("use one of {}, or {OTHER_TARGETS}", known.join(", "));
    Refusal::new(format!("the built-in target does not support {what}"), next_step)
}

pub fn normalize(config: &Value, family: Family) -> Value {
    let mut fields = config.as_object().cloned().unwrap_or_default();
    fields.retain(|_, value| !value.is_null());
    // The length is fixed, so these are unused, and Candle is particular about their shape.
    fields.remove("bos_token_id");
    fields.remove("eos_token_id");
    // Candle panics when asked for flash attention that it was not built with.
    fields.remove("use_flash_attn");
    lift_rope_parameters(&mut fields);
    name_rope_scaling(&mut fields);

    let size = |key: &str| config[key].as_u64().unwrap_or(1).max(1);
    let is_gemma = matches!(family, Family::Gemma | Family::Gemma2 | Family::Gemma3);
    let head_dim = if is_gemma { 256 } else { size("hidden_size") / size("num_attention_heads") };
    let first_full_layer =
        config["layer_types"].as_array().and_then(|types| types.iter().position(|kind| kind == "full_attention"));
    let defaults = json!({
        "max_position_embeddings": 4096,
        "num_key_value_heads": size("num_attention_heads"),
        "head_dim": head_dim,
        "query_pre_attn_scalar": head_dim,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10_000.0,
        "rope_local_base_freq": 10_000.0,
        "attention_bias": false,
        "tie_word_embeddings": is_gemma,
        "use_sliding_window": false,
        "max_window_layers": size("num_hidden_layers"),
        "sliding_window_pattern": first_full_layer.map_or(6, |layer| layer + 1),
        (if is_gemma { "hidden_activation" } else { "hidden_act" }): if is_gemma { "gelu_pytorch_tanh" } else { "silu" },
    });
    for (key, value) in defaults.as_object().into_iter().flatten() {
        fields.entry(key).or_insert_with(|| value.clone());
    }
    if is_gemma {
        // Candle refuses the two together, and `transformers` ignores this one.
        fields.remove("hidden_act");
    }
    if family == Family::Qwen2 && (fields["use_sliding_window"] != true || !fields.contains_key("sliding_window")) {
        // Candle applies the window even when it is switched off.
        fields.insert("sliding_window".into(), fields["max_position_embeddings"].clone());
    }
    Value::Object(fields)
}

/// Newer files nest what Candle reads from the top level, where llama would silently use a default.
fn lift_rope_parameters(fields: &mut Map<String, Value>) {
    let Some(parameters) = fields.remove("rope_parameters") else { return };
    if let Some(local) = parameters["sliding_attention"].get("rope_theta") {
        fields.insert("rope_local_base_freq".into(), local.clone());
    }
    let global = parameters.get("full_attention").unwrap_or(&parameters).clone();
    for key in ["rope_theta", "partial_rotary_factor", "original_max_position_embeddings"] {
        fields.extend(global.get(key).map(|value| (key.to_owned(), value.clone())));
    }
    if global.get("rope_type").is_some_and(|kind| kind != "default") {
        fields.insert("rope_scaling".into(), global);
    }
}

/// Files give its kind as `rope_type` or `type`, and Candle's families each read one of them.
fn name_rope_scaling(fields: &mut Map<String, Value>) {
    let Some(Value::Object(mut scaling)) = fields.remove("rope_scaling") else { return };
    let kind = scaling.get("rope_type").or(scaling.get("type")).cloned().unwrap_or_default();
    if kind != "default" {
        scaling.extend(["rope_type", "type"].map(|key| (key.to_owned(), kind.clone())));
        fields.insert("rope_scaling".into(), scaling.into());
    }
}
