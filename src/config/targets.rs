//! The `targets` section.

use std::path::PathBuf;

use latency_gate_core::plan::{CandleTarget, CargoTarget, Device, Dtype, ProgramKind, Target, TargetKind};

use super::yaml::{Node, Parsed};

pub fn target(node: &Node) -> Parsed<Target> {
    let fields = node.fields(&["candle", "cargo", "command", "endpoint", "env", "build", "weights"])?;
    let kind = match fields.one_of(&["candle", "cargo", "command", "endpoint"])? {
        ("endpoint", node) => TargetKind::Endpoint(super::endpoint::endpoint(node)?),
        ("candle", node) => TargetKind::Candle(candle(node)?),
        ("cargo", node) => TargetKind::Cargo(cargo(node)?),
        (_, node) => TargetKind::Command(node.list(Node::string)?),
    };
    if let (TargetKind::Candle(_), Some(node)) = (&kind, fields.get("build").or(fields.get("weights"))) {
        let fix = "remove it; `weights: random` belongs inside `candle`";
        return Err(node.problem("this key is not for the built-in target", fix));
    }
    let local_only = ["env", "build", "weights"].iter().find_map(|key| fields.get(key));
    if let Some(node) = local_only.filter(|_| matches!(&kind, TargetKind::Endpoint(endpoint) if endpoint.is_remote())) {
        return Err(node
            .problem("this key is for a server that the gate starts", "add `start` to the endpoint, or remove this"));
    }
    let variable = |(name, value): &(Node, Node)| Ok((name.string()?, value.string()?));
    Ok(Target {
        kind,
        env: fields.named("env")?.iter().map(variable).collect::<Parsed<_>>()?,
        build: fields.optional("build", |node| node.list(Node::string))?.unwrap_or_default(),
        weights: fields.optional("weights", |node| node.list(path))?.unwrap_or_default(),
    })
}

fn path(node: &Node) -> Parsed<PathBuf> {
    node.text().map(PathBuf::from)
}

fn candle(node: &Node) -> Parsed<CandleTarget> {
    let fields = node.fields(&["model", "revision", "file", "tokenizer", "weights", "device", "dtype"])?;
    let dtypes = [("auto", Dtype::Auto), ("f32", Dtype::F32), ("f16", Dtype::F16), ("bf16", Dtype::Bf16)];
    let weights = [("pretrained", false), ("random", true)];
    let target = CandleTarget {
        model: fields.required("model", "HuggingFaceTB/SmolLM2-135M-Instruct")?.string()?,
        revision: fields.optional("revision", Node::string)?,
        file: fields.optional("file", |node| node.read("a GGUF file", gguf_name))?,
        tokenizer: fields.optional("tokenizer", Node::string)?,
        random_weights: fields.optional("weights", |node| node.choice(&weights))?.unwrap_or(false),
        device: fields.optional("device", |node| node.read("a device", device))?.unwrap_or(Device::Auto),
        dtype: fields.optional("dtype", |node| node.choice(&dtypes))?.unwrap_or(Dtype::Auto),
    };
    if is_gguf(&target) && (target.dtype != Dtype::Auto || target.random_weights) {
        let node = fields.get("dtype").filter(|_| !target.random_weights).or(fields.get("weights")).unwrap_or(node);
        return Err(node.problem("a GGUF file brings its own weights and number formats", "remove this key"));
    }
    Ok(target)
}

pub fn is_gguf(target: &CandleTarget) -> bool {
    target.file.is_some() || target.model.ends_with(".gguf")
}

fn gguf_name(text: &str) -> Result<String, String> {
    let fix = "name a file that ends in `.gguf`; safetensors are found without `file`";
    text.ends_with(".gguf").then(|| text.to_owned()).ok_or(fix.into())
}

fn device(text: &str) -> Result<Device, String> {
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

fn cargo(node: &Node) -> Parsed<CargoTarget> {
    let fields = node.fields(&[
        "package",
        "bin",
        "bench",
        "example",
        "features",
        "default_features",
        "profile",
        "manifest_path",
        "args",
    ])?;
    let program = match fields.at_most_one(&["bin", "bench", "example"])? {
        Some(("bin", name)) => Some((ProgramKind::Bin, name.string()?)),
        Some(("bench", name)) => Some((ProgramKind::Bench, name.string()?)),
        Some((_, name)) => Some((ProgramKind::Example, name.string()?)),
        None => None,
    };
    let words = |key| fields.optional(key, |node| node.list_or_empty(Node::string)).map(Option::unwrap_or_default);
    Ok(CargoTarget {
        manifest_path: fields.optional("manifest_path", path)?,
        package: fields.optional("package", Node::string)?,
        program,
        features: words("features")?,
        default_features: fields.optional("default_features", Node::flag)?.unwrap_or(true),
        profile: fields.optional("profile", Node::string)?.unwrap_or("release".into()),
        args: words("args")?,
    })
}
