//! The files that `init` writes, filled in from `templates/`.

use std::path::{Path, PathBuf};

use crate::machine::Claim;
use crate::target::cargo;
use crate::text::percent;
use crate::units;
use crate::{files, process};

/// Its name and text. It stands beside the config, so that editors have the one of the installed version.
pub const SCHEMA: (&str, &str) = ("thresholds.schema.json", include_str!("../thresholds.schema.json"));
pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
pub const ACTION_PLACEHOLDER: &str = concat!("OWNER/cargo-latency-gate@v", env!("CARGO_PKG_VERSION"));

const USUAL_CHECKS: [&str; 3] = [
    "ttft.p50: { tolerance: 10% }",
    "tpot.p50: { tolerance: 5% }   # add `budget: 50ms` for an absolute limit",
    "tbt.tail: { tolerance: 25% }  # the slowest 3% of gaps, where stalls show",
];

const GPU_CHECK: &str =
    "gpu_time: { tolerance: 2% }   # the GPU's own work for a token; `doctor` says if it can be traced";

/// `tpot.p50=5%` as a line of the config.
pub fn check(text: &str) -> Result<String, String> {
    let (name, tolerance) = text.split_once('=').ok_or("write a check and its tolerance, as in `tpot.p50=5%`")?;
    Ok(format!("{}: {{ tolerance: {} }}", units::check_name(name)?, percent(units::percentage(tolerance)?)))
}

/// `folder` is where the config will stand.
pub fn config(model: &str, checks: &[String], project: Option<&CandleCrate>, folder: &Path) -> String {
    let has_a_gpu = Claim::first_of_the_gate().gpu().is_some();
    let usual: Vec<&str> = USUAL_CHECKS.into_iter().chain(has_a_gpu.then_some(GPU_CHECK)).collect();
    let checks = if checks.is_empty() { usual.join("\n      ") } else { checks.join("\n      ") };
    let (engine, advice) = match project {
        Some(project) => (project.target(folder), "  # change to `engine` once benches/latency.rs runs your model"),
        None => ("# engine: { cargo: { package: my-engine, bench: latency } }".into(), ""),
    };
    // On a GPU, the gate gives an engine the cores that it is seen to need.
    let cores = if has_a_gpu { "# cores: 1" } else { "cores: 1" };
    let values =
        [("MODEL", &*scalar(model)), ("ENGINE", &engine), ("ADVICE", advice), ("CHECKS", &checks), ("CORES", cores)];
    fill(include_str!("../templates/thresholds.yaml"), &values)
}

/// Each workflow's file name and text. `config` is the config's path from the repository's root.
pub fn workflows(action: &str, runner: &str, config: &Path) -> [(&'static str, String); 4] {
    let [action, runner, baselines, config] =
        [action, runner, &config.with_file_name("baselines").to_string_lossy(), &config.to_string_lossy()].map(scalar);
    let values = [("ACTION", &*action), ("RUNNER", &runner), ("CONFIG", &config), ("BASELINES", &baselines)];
    [
        ("latency-gate.yml", include_str!("../templates/workflows/latency-gate.yml")),
        ("latency-gate-comment.yml", include_str!("../templates/workflows/latency-gate-comment.yml")),
        ("latency-gate-bless.yml", include_str!("../templates/workflows/latency-gate-bless.yml")),
        ("latency-gate-drift.yml", include_str!("../templates/workflows/latency-gate-drift.yml")),
    ]
    .map(|(name, template)| (name, fill(template, &values)))
}

pub fn github_next_steps(config: &Path) -> Vec<String> {
    let mut steps = vec![
        "# Push these, run the workflow \"Latency gate: bless\", and merge the pull request that it opens.".into(),
        "# A self-hosted runner runs any pull request's code: do not attach one to a public repository.".into(),
        "# Make the job \"latency\" a required check, and give the gate's rules an owner in .github/CODEOWNERS:".into(),
    ];
    let owned = [config.to_owned(), config.with_file_name("baselines/"), ".github/workflows/".into()];
    steps.extend(owned.iter().map(|path| format!("/{}  @OWNER", path.display())));
    steps
}

fn fill(template: &str, values: &[(&str, &str)]) -> String {
    values.iter().fold(template.to_owned(), |text, (name, value)| text.replace(&format!("__{name}__"), value))
}

/// Text as a YAML value, quoted where it has to be.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '.')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/@._-".contains(c));
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

/// A package of the user's that depends on Candle.
pub struct CandleCrate {
    name: String,
    manifest: PathBuf,
    workspace: PathBuf,
}

impl CandleCrate {
    pub fn around(manifest: Option<&Path>, config_folder: &Path) -> Option<Self> {
        let manifest = manifest.and_then(|manifest| manifest.canonicalize().ok());
        let folder = manifest.as_deref().and_then(Path::parent).unwrap_or(config_folder);
        let mut command = process::command("cargo", folder);
        command.arg("metadata");
        let metadata = cargo::metadata(command, folder).ok()?;
        let uses_candle = |package: &&cargo_metadata::Package| {
            package.dependencies.iter().any(|dependency| dependency.name.starts_with("candle-"))
        };
        let package = cargo::package_in(&metadata, folder).into_iter().chain(&metadata.packages).find(uses_candle)?;
        Some(Self {
            name: package.name.to_string(),
            manifest: package.manifest_path.clone().into(),
            workspace: metadata.workspace_root.clone().into(),
        })
    }

    fn target(&self, config_folder: &Path) -> String {
        let manifest = scalar(&files::relative(&self.manifest, config_folder).to_string_lossy());
        let manifest = if config_folder.starts_with(&self.workspace) {
            String::new()
        } else {
            format!(", manifest_path: {manifest}")
        };
        format!("engine: {{ cargo: {{ package: {}, bench: latency{manifest} }} }}", self.name)
    }

    /// The scaffold of a worker, unless the user already has that file.
    pub fn worker(&self) -> Option<(PathBuf, String)> {
        let path = self.manifest.with_file_name("benches").join("latency.rs");
        (!path.exists()).then(|| (path, include_str!("../templates/latency.rs").to_owned()))
    }

    pub fn next_steps(&self) -> Vec<String> {
        vec![
            String::new(),
            format!("# That measures a stock model. {} depends on Candle; to gate its own code:", self.name),
            format!("cargo add --dev latency-gate-harness --package {}", self.name),
            format!(
                "printf '\\n[[bench]]\\nname = \"latency\"\\nharness = false\\n' >> {}",
                files::shown(&self.manifest)
            ),
            "# Then fill in benches/latency.rs, and set `target: engine` in the config.".into(),
        ]
    }
}

/// Compiled so that the scaffold cannot fall behind the harness.
#[cfg(test)]
#[allow(dead_code)]
#[path = "../templates/latency.rs"]
mod worker_template;
