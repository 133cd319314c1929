//! Every family on a tiny shape.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use candle_core::{DType, Device, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use candle_transformers::models::gemma3;
use latency_gate_harness::protocol::{Prompt, Run};
use latency_gate_harness::{Decoder, Sampling, time_request};
use serde_json::{Value, json};

use crate::decoder::CandleDecoder;
use crate::model_config::{FAMILIES, Family, normalize};
use crate::random::RandomWeights;
use crate::{Precision, Spec, Weights, families};

fn config(model_type: &str) -> Value {
    json!({
        "model_type": model_type, "hidden_size": 32, "intermediate_size": 32, "vocab_size": 64, "head_dim": 8,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 32,
        "sliding_window": if model_type == "gemma3_text" { json!(16) } else { json!(null) }, "eos_token_id": [1, 2],
    })
}

fn load(weights: Weights) -> CandleDecoder {
    CandleDecoder::load(&Spec { weights, tokenizer: None, cuda: None, dtype: Precision::F32 }).unwrap()
}

fn decode(decoder: &mut CandleDecoder, batch_size: usize) -> Vec<u32> {
    let run = Run { batch_size, ..Run::new(Prompt::Tokens(vec![5, 900, 17]), 6) };
    time_request(decoder, &run, || Ok(())).unwrap().tokens
}

/// Tokens alone could agree by luck, since tiny random models repeat themselves.
fn first_logits(decoder: &mut CandleDecoder) -> Vec<f32> {
    decoder.reset().unwrap();
    let ids = Tensor::new(&[[5_u32]], &Device::Cpu).unwrap();
    decoder.model.logits(&ids, 0).unwrap().flatten_all().unwrap().to_vec1().unwrap()
}

fn assert_requests_start_fresh(decoder: &mut CandleDecoder, name: &str) -> Vec<u32> {
    let fresh = first_logits(decoder);
    assert!(fresh.iter().all(|logit| logit.is_finite()), "{name}");
    let tokens = decode(decoder, 1);
    assert_eq!(decode(decoder, 1), tokens, "{name}");
    assert_eq!(first_logits(decoder), fresh, "{name}");
    tokens
}

#[test]
fn every_family_starts_each_request_fresh_and_decodes_batches() {
    for (name, _) in FAMILIES {
        let mut decoder = load(Weights::Random { config: config(name) });
        let tokens = assert_requests_start_fresh(&mut decoder, name);
        assert_eq!(decode(&mut decoder, 3), tokens, "{name}");
    }
}

#[test]
fn sampling_follows_its_seed_and_ends_with_its_request() {
    let mut decoder = load(Weights::Random { config: config("llama") });
    let greedy = decode(&mut decoder, 1);
    let mut sample = |seed, top_k| {
        let mut sampling = Sampling::new(5.0, seed);
        (sampling.top_p, sampling.top_k) = (Some(0.9), top_k);
        let run = Run { sampling: Some(sampling), batch_size: 2, ..Run::new(Prompt::Tokens(vec![5, 900, 17]), 6) };
        time_request(&mut decoder, &run, || Ok(())).unwrap().tokens
    };
    assert_eq!(sample(1, None), sample(1, None));
    assert_ne!(sample(1, None), sample(2, None));
    assert_eq!(sample(1, Some(1)), greedy);
    assert_eq!(decode(&mut decoder, 1), greedy);
}

/// The heads, the layers' pattern and the options of published models, with heads of 8 numbers and a window of 8 tokens.
fn real_proportions() -> Vec<(&'static str, Value)> {
    let llama3 = json!({
        "rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 16,
    });
    let gemma2 = json!({ "sliding_window": 8, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0 });
    let gemma3 =
        || json!({ "sliding_window": 8, "num_hidden_layers": 7, "rope_theta": 1e6, "query_pre_attn_scalar": 8 });
    let models = [
        ("Llama 3.2 1B", "llama", [256, 32, 8], json!({ "tie_word_embeddings": true, "rope_scaling": llama3 })),
        ("SmolLM2 135M", "llama", [72, 9, 3], json!({ "tie_word_embeddings": true })),
        ("Mistral 7B", "mistral", [256, 32, 8], json!({ "sliding_window": 8 })),
        ("Mistral Nemo", "mistral", [320, 32, 8], json!({})),
        ("Qwen2.5 0.5B", "qwen2", [112, 14, 2], json!({ "tie_word_embeddings": true, "sliding_window": 8 })),
        ("Qwen3 0.6B", "qwen3", [64, 16, 8], json!({ "tie_word_embeddings": true })),
        ("Gemma 2B", "gemma", [64, 8, 1], json!({})),
        ("Gemma 7B", "gemma", [96, 16, 16], json!({})),
        ("Gemma 2 2B", "gemma2", [72, 8, 4], gemma2),
        ("Gemma 3 1B", "gemma3_text", [36, 4, 1], gemma3()),
        ("Gemma 3 4B", "gemma3_text", [80, 8, 4], gemma3()),
        ("Phi-3 mini", "phi3", [256, 32, 32], json!({ "sliding_window": 8 })),
        ("Phi-4 mini", "phi3", [192, 24, 8], json!({ "partial_rotary_factor": 0.75, "tie_word_embeddings": true })),
    ];
    let configure = |(name, model_type, [hidden, heads, kv_heads], options): (_, _, [usize; 3], Value)| {
        let mut config = config(model_type);
        config["hidden_size"] = hidden.into();
        config["num_attention_heads"] = heads.into();
        config["num_key_value_heads"] = kv_heads.into();
        config.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        (name, config)
    };
    models.into_iter().map(configure).collect()
}

#[test]
fn every_family_runs_in_its_real_proportions_within_and_past_its_window() {
    for (name, config) in real_proportions() {
        let mut decoder = load(Weights::Random { config });
        for (length, batch_size) in [(5, 1), (12, 1), (5, 2)] {
            let run = Run { batch_size, ..Run::new(Prompt::Tokens(vec![5; length]), 6) };
            let timings = time_request(&mut decoder, &run, || Ok(()));
            assert_eq!(timings.unwrap_or_else(|error| panic!("{name}, {length} tokens: {error}")).tokens.len(), 6);
        }
    }
}

/// Candle's model works with several KV heads as long as it is given one token at a time.
#[test]
fn gemma3_with_several_kv_heads_agrees_with_candles_own() {
    let (_, config) = real_proportions().into_iter().find(|(name, _)| *name == "Gemma 3 4B").unwrap();
    let config = normalize(&config, Family::Gemma3);
    let weights =
        || VarBuilder::from_backend(Box::new(RandomWeights { tied_embeddings: true }), DType::F32, Device::Cpu);
    let mut ours = families::load(Family::Gemma3, &config, weights()).unwrap();
    let mut theirs = gemma3::Model::new(false, &serde_json::from_value(config).unwrap(), weights()).unwrap();

    const PROMPT: usize = 11;
    let ids = Tensor::from_iter((0..16_u32).map(|index| index * 7 % 64), &Device::Cpu).unwrap().unsqueeze(0).unwrap();
    for position in 0..16 {
        let token = ids.narrow(1, position, 1).unwrap();
        let expected = theirs.forward(&token, position).unwrap().flatten_all().unwrap();
        let found = match position + 1 {
            PROMPT => ours.logits(&ids.narrow(1, 0, PROMPT).unwrap(), 0),
            0..PROMPT => continue,
            _ => ours.logits(&token, position),
        };
        let difference = (found.unwrap().flatten_all().unwrap() - expected).unwrap().abs().unwrap();
        let largest = difference.max(0).unwrap().to_scalar::<f32>().unwrap();
        assert!(largest < 1e-4, "{largest} at {position}");
    }
}

#[test]
fn a_quantized_checkpoint_is_refused_by_its_method() {
    let mut awq = config("qwen2");
    awq["quantization_config"] = json!({ "quant_method": "awq", "bits": 4 });
    assert!(crate::family(&awq).unwrap_err().cause.contains("`quantization_config` (awq)"));
}

#[test]
fn working_quantized_kernels_are_not_refused() {
    assert!(crate::gguf::require_working_kernels(&Device::Cpu).is_ok());
}

/// Random weights that remember what was asked of them.
struct Remembering(Arc<Mutex<HashMap<String, Tensor>>>);

impl SimpleBackend for Remembering {
    fn get(&self, shape: Shape, name: &str, init: Init, dtype: DType, device: &Device) -> candle_core::Result<Tensor> {
        let tensor = RandomWeights { tied_embeddings: false }.get(shape, name, init, dtype, device)?;
        self.0.lock().unwrap().insert(name.to_owned(), tensor.clone());
        Ok(tensor)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> candle_core::Result<Tensor> {
        candle_core::bail!("no shape for {name}")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        true
    }
}

#[test]
fn sharded_safetensors_give_the_model_that_was_saved() {
    let tensors = Arc::default();
    let weights = VarBuilder::from_backend(Box::new(Remembering(Arc::clone(&tensors))), DType::F32, Device::Cpu);
    families::load(Family::Llama, &normalize(&config("llama"), Family::Llama), weights).unwrap();
    let (folder, tensors) = (tempfile::tempdir().unwrap(), tensors.lock().unwrap());
    let shard = |name: &str| if name.contains("layers.1") { "second.safetensors" } else { "first.safetensors" };
    let files = ["first.safetensors", "second.safetensors"].map(|file| {
        let part: HashMap<_, _> = tensors.clone().into_iter().filter(|(name, _)| shard(name) == file).collect();
        let path = folder.path().join(file);
        candle_core::safetensors::save(&part, &path).unwrap();
        path
    });

    let mut saved = load(Weights::Safetensors { config: config("llama"), files: files.into() });
    assert_eq!(first_logits(&mut saved), first_logits(&mut load(Weights::Random { config: config("llama") })));
}

/// One layer, with every tensor that any of the architectures asks for.
fn write_gguf(architecture: &str, path: &Path) {
    use gguf_file::Value::{F32, String as Text, U32};
    let sizes = [
        ("attention.head_count", 4),
        ("attention.head_count_kv", 4),
        ("attention.key_length", 8),
        ("attention.value_length", 8),
        ("attention.sliding_window", 16),
        ("block_count", 1),
        ("context_length", 32),
        ("embedding_length", 32),
        ("feed_forward_length", 32),
        ("rope.dimension_count", 8),
    ];
    let numbers = sizes
        .map(|(key, size)| (key, U32(size)))
        .into_iter()
        .chain([("attention.layer_norm_rms_epsilon", F32(1e-6)), ("rope.freq_base", F32(1e4))]);
    let mut metadata: Vec<_> = numbers.map(|(key, value)| (format!("{architecture}.{key}"), value)).collect();
    metadata.push(("general.architecture".into(), Text(architecture.into())));

    let mut shapes = vec![
        ("token_embd.weight".to_owned(), vec![64, 32]),
        ("output.weight".into(), vec![64, 32]),
        ("output_norm.weight".into(), vec![32]),
    ];
    let mut add = |names: &str, end: &str, shape: &[usize]| {
        shapes.extend(names.split(' ').map(|name| (format!("blk.0.{name}.{end}"), shape.to_vec())))
    };
    add("attn_q attn_k attn_v attn_output ffn_gate ffn_down", "weight", &[32, 32]);
    add("ffn_up", "weight", &[if architecture == "phi3" { 64 } else { 32 }, 32]);
    add("attn_qkv", "weight", &[96, 32]);
    add("attn_norm ffn_norm post_attention_norm post_ffw_norm", "weight", &[32]);
    add("attn_q_norm attn_k_norm", "weight", &[8]);
    if architecture == "qwen2" {
        add("attn_q attn_k attn_v", "bias", &[32]);
    }
    let quantized = |(name, shape): (String, Vec<usize>)| {
        let format = if shape.len() == 2 { GgmlDType::Q8_0 } else { GgmlDType::F32 };
        let tensor = RandomWeights { tied_embeddings: false }
            .get(shape.into(), &name, Init::Const(0.0), DType::F32, &Device::Cpu)
            .unwrap();
        (name, QTensor::quantize(&tensor, format).unwrap())
    };
    let tensors: Vec<_> = shapes.into_iter().map(quantized).collect();
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (key.as_str(), value)).collect();
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    gguf_file::write(&mut std::fs::File::create(path).unwrap(), &metadata, &tensors).unwrap();
}

#[test]
fn every_gguf_architecture_starts_each_request_fresh() {
    for architecture in ["llama", "qwen2", "qwen3", "gemma3", "phi3"] {
        let file = tempfile::NamedTempFile::new().unwrap();
        write_gguf(architecture, file.path());
        let mut decoder = load(Weights::Gguf(file.path().into()));
        assert_requests_start_fresh(&mut decoder, architecture);
        assert_eq!(decoder.dtype().as_deref(), Some("q8_0"));
    }
}

#[test]
fn a_gguf_that_candle_cannot_run_is_refused_from_its_header_by_the_setting() {
    use gguf_file::Value::{U16, U32};
    let refusal = |architecture: &str, change: &dyn Fn(&mut gguf_file::Content)| {
        let file = tempfile::NamedTempFile::new().unwrap();
        write_gguf(architecture, file.path());
        let mut content = gguf_file::Content::read(&mut file.as_file()).unwrap();
        change(&mut content);
        crate::gguf_header::architecture(&content).err().map(|refusal| refusal.cause)
    };
    let tie = |content: &mut gguf_file::Content| drop(content.tensor_infos.remove("output.weight"));
    assert!(refusal("phi3", &tie).unwrap().contains("tied head") && refusal("llama", &tie).is_none());
    for (architecture, key, value, is_refused) in [
        ("llama", "llama.attention.key_length", U32(6), true),
        ("phi3", "phi3.rope.dimension_count", U32(6), true),
        ("qwen2", "qwen2.attention.head_count", U32(0), true),
        ("qwen3", "qwen3.attention.key_length", U32(6), false),
        ("gemma3", "split.count", U16(3), true),
        ("gemma3", "split.count", U16(1), false),
    ] {
        let cause = refusal(architecture, &|content| drop(content.metadata.insert(key.into(), value.clone())));
        assert_eq!(cause.map(|cause| cause.contains(key)), is_refused.then_some(true), "{key}");
    }
    assert!(crate::require_runnable_gguf(b"GGUF\x03").is_ok());
}

#[test]
fn a_rope_scaling_is_run_under_either_name_or_refused_by_its_own() {
    let with = |family: &str, key: &str, scaling: Value| {
        let mut scaled = config(family);
        scaled[key] = scaling;
        crate::family(&scaled).map_err(|refusal| refusal.cause)
    };
    for family in ["llama", "phi3"] {
        let linear = with(family, "rope_scaling", json!({ "type": "linear", "factor": 4.0 }));
        assert!(linear.unwrap_err().contains("linear `rope_scaling`"));
        let dynamic = with(family, "rope_parameters", json!({ "rope_type": "dynamic", "factor": 2.0 }));
        assert!(dynamic.unwrap_err().contains("dynamic `rope_scaling`"));
        assert!(with(family, "rope_scaling", json!({ "rope_type": "default" })).is_ok());
    }
    let llama3 = json!({ "type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 16 });
    assert!(with("llama", "rope_scaling", llama3).is_ok());
    assert!(with("mistral", "intermediate_size", Value::Null).unwrap_err().contains("intermediate_size"));
}

#[test]
fn nested_rope_parameters_are_not_lost() {
    let mut newer = config("llama");
    newer["rope_parameters"] = json!({ "rope_type": "default", "rope_theta": 100_000.0 });
    assert_eq!(normalize(&newer, Family::Llama)["rope_theta"], 100_000.0);
}
