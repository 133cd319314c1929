//! The `targets` section.

use latency_gate_core::plan::{CandleTarget, CargoTarget, Device, Dtype, ProgramKind, Target, TargetKind};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::apply;

use super::endpoint::{EndpointKeys, endpoint};
use super::problem::{Parsed, Problem};
use super::values::{Flag, Read, choice, plain, single};
use super::yaml::{At, List, Named, Section, Text, at_most_one, given};

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TargetKeys {
    /// A stock model, built in
    candle: Option<Section<CandleKeys>>,
    /// A program of your crate
    cargo: Option<Section<CargoKeys>>,
    /// Any program that speaks the worker protocol
    command: Option<At<List<Text>>>,
    /// A model behind HTTP
    endpoint: Option<Section<EndpointKeys>>,
    /// Variables for the target and its build
    env: Option<At<Named<Text>>>,
    /// Runs on each side before anything is timed
    build: Option<At<List<Text>>>,
    /// Files and folders that the target loads
    weights: Option<At<List<Text>>>,
    /// Files and folders that each side gets a copy of from the working tree, where it lacks them
    lend: Option<At<List<Text>>>,
}

pub fn target(keys: &Section<TargetKeys>, has_application: bool) -> Parsed<Target> {
    let variables = keys.env.iter().flat_map(|env| &env.0);
    let target = Target {
        kind: kind(keys)?,
        env: variables.map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        build: keys.build.as_deref().map(List::to_vec).unwrap_or_default(),
        weights: keys.weights.as_deref().map(List::to_vec).unwrap_or_default(),
        lend: keys.lend.as_deref().map(List::to_vec).unwrap_or_default(),
        has_application,
    };
    let for_own_code = keys.build.as_ref().or(keys.weights.as_ref()).or(keys.lend.as_ref()).map(|key| key.at);
    if let (TargetKind::Candle(_), Some(at)) = (&target.kind, for_own_code) {
        let fix = "remove it; `weights: random` belongs inside `candle`";
        return Err(Problem::new(at, "this key is not for the built-in target", fix));
    }
    if target.is_remote()
        && !has_application
        && let Some(at) = keys.env.as_ref().map(|key| key.at).or(for_own_code)
    {
        let fix = "add `start` to the endpoint, or remove this";
        return Err(Problem::new(at, "this key is for a server that the gate starts", fix));
    }
    Ok(target)
}

fn kind(keys: &Section<TargetKeys>) -> Parsed<TargetKind> {
    at_most_one!(keys: candle, cargo, command, endpoint);
    match &***keys {
        TargetKeys { candle: Some(keys), .. } => candle(keys).map(TargetKind::Candle),
        TargetKeys { cargo: Some(keys), .. } => cargo(keys).map(TargetKind::Cargo),
        TargetKeys { command: Some(words), .. } => Ok(TargetKind::Command(words.to_vec())),
        TargetKeys { endpoint: Some(keys), .. } => endpoint(keys).map(TargetKind::Endpoint),
        _ => Err(keys.lacks_one_of(&["candle", "cargo", "command", "endpoint"])),
    }
}

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CandleKeys {
    /// A hub name, a folder or a .gguf file
    model: Text,
    /// A branch, tag or commit on the hub
    revision: Option<Text>,
    /// A GGUF file inside the repository or folder
    file: Option<GgufName>,
    /// A hub name, folder or tokenizer.json
    tokenizer: Option<Text>,
    /// Random weights need only config.json
    weights: Option<At<AreRandom>>,
    /// auto, cpu, cuda or cuda:N
    device: Option<DeviceName>,
    /// The number format
    dtype: Option<At<DtypeWord>>,
}

single!(GgufName(String), "a GGUF file", gguf_name, { "type": "string" });
single!(DeviceName(Device), "a device", device, { "type": "string" });
choice!(AreRandom(bool): "pretrained" => false, "random" => true);
choice!(DtypeWord(Dtype): "auto" => Dtype::Auto, "f32" => Dtype::F32, "f16" => Dtype::F16, "bf16" => Dtype::Bf16);

fn candle(keys: &CandleKeys) -> Parsed<CandleTarget> {
    let target = CandleTarget {
        model: keys.model.to_string(),
        revision: plain(&keys.revision),
        file: plain(&keys.file),
        tokenizer: plain(&keys.tokenizer),
        random_weights: keys.weights.as_deref().is_some_and(bool::from),
        device: plain(&keys.device).unwrap_or(Device::Auto),
        dtype: keys.dtype.as_deref().map_or(Dtype::Auto, Dtype::from),
    };
    let refuse = |at| Err(Problem::new(at, "a GGUF file brings its own weights and number formats", "remove this key"));
    match (&keys.weights, &keys.dtype) {
        (Some(weights), _) if is_gguf(&target) && target.random_weights => refuse(weights.at),
        (_, Some(dtype)) if is_gguf(&target) && target.dtype != Dtype::Auto => refuse(dtype.at),
        _ => Ok(target),
    }
}

pub fn is_gguf(target: &CandleTarget) -> bool {
    target.file.is_some() || target.model.ends_with(".gguf")
}

fn gguf_name(text: &str) -> Read<String> {
    if !text.ends_with(".gguf") {
        return Err("name a file that ends in `.gguf`; safetensors are found without `file`".into());
    }
    Ok(text.to_owned())
}

fn device(text: &str) -> Read<Device> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(Device::Auto),
        "cpu" => Ok(Device::Cpu),
        "cuda" => Ok(Device::Cuda(0)),
        other => {
            let ordinal = other.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok());
            ordinal.map(Device::Cuda).ok_or("use `auto`, `cpu`, `cuda` or `cuda:N`".into())
        }
    }
}

#[apply(Option => #[serde(default, deserialize_with = "given")] #[schemars(required)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CargoKeys {
    package: Option<Text>,
    bin: Option<At<Text>>,
    bench: Option<At<Text>>,
    example: Option<At<Text>>,
    features: Option<List<Text, 0>>,
    default_features: Option<Flag>,
    profile: Option<Text>,
    manifest_path: Option<Text>,
    /// For the program
    args: Option<List<Text, 0>>,
}

fn cargo(keys: &CargoKeys) -> Parsed<CargoTarget> {
    at_most_one!(keys: bin, bench, example);
    let programs =
        [(ProgramKind::Bin, &keys.bin), (ProgramKind::Bench, &keys.bench), (ProgramKind::Example, &keys.example)];
    Ok(CargoTarget {
        manifest_path: keys.manifest_path.as_deref().map(Into::into),
        package: plain(&keys.package),
        program: programs.into_iter().find_map(|(kind, name)| Some((kind, name.as_ref()?.to_string()))),
        features: keys.features.as_ref().map(List::to_vec).unwrap_or_default(),
        default_features: plain(&keys.default_features).unwrap_or(true),
        profile: plain(&keys.profile).unwrap_or("release".into()),
        args: keys.args.as_ref().map(List::to_vec).unwrap_or_default(),
    })
}
