//! A Python project of the user's, and what makes it a target.

use std::path::{Path, PathBuf};

use super::{NewFile, fill, scalar, weights_key};
use crate::files;

const MANIFESTS: [&str; 6] =
    ["pyproject.toml", "setup.py", "requirements.txt", "requirements", "Pipfile", "environment.yml"];
const FRAMEWORKS: [&str; 8] = ["torch", "transformers", "jax", "vllm", "sglang", "mlx", "llama_cpp", "onnxruntime"];
/// setuptools takes no folder of that name for a package.
const WORKER: &str = "benchmarks/latency.py";
/// `latency_gate.venv` makes it under this name too.
const ENVIRONMENT: &str = ".latency-venv";

pub struct PythonProject {
    /// The config's too.
    folder: PathBuf,
}

impl PythonProject {
    /// It has a manifest, or a script that imports a model framework.
    pub fn find(folder: &Path) -> Option<Self> {
        let imports_one = |line: &str| {
            let module = line.strip_prefix("import ").or(line.strip_prefix("from ")).unwrap_or_default();
            module.split([' ', '.', ',']).next().is_some_and(|package| FRAMEWORKS.contains(&package))
        };
        let is_a_sign = |path: PathBuf| {
            let is_a_script = path.extension().is_some_and(|ending| ending == "py");
            MANIFESTS.iter().any(|name| path.ends_with(name))
                || is_a_script && files::read_text(&path).is_ok_and(|text| text.lines().any(imports_one))
        };
        let mut paths = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
        paths.any(is_a_sign).then(|| Self { folder: folder.to_owned() })
    }

    pub fn worker_file(&self) -> PathBuf {
        self.folder.join(WORKER)
    }

    /// In its folder, or above that within its repository.
    fn nearest(&self, name: &str) -> Option<PathBuf> {
        let within = self.folder.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
        self.folder.ancestors().take(within + 1).map(|folder| folder.join(name)).find(|path| path.exists())
    }

    pub(super) fn uses_uv(&self) -> bool {
        self.nearest("uv.lock").is_some()
    }

    /// Of a folder of such files, the one that the others add to.
    fn usual_requirements(&self) -> Option<String> {
        let names = ["base", "common", "main", "runtime", "prod", "production", "requirements"];
        names.map(|name| format!("requirements/{name}.txt")).into_iter().find(|file| self.folder.join(file).exists())
    }

    /// Its keys in the config.
    pub(super) fn target(&self) -> String {
        let sources = if self.folder.join("src").is_dir() { "src:." } else { "." };
        let (env, mut lent) = (format!("PYTHONPATH: {}", scalar(sources)), vec![WORKER.to_owned()]);
        let build = if self.uses_uv() {
            r#"uv, run, --no-project, --python, ">=3.11", -m, latency_gate.venv"#.into()
        } else {
            // A side has none of the repository's ignored files, unless they are lent.
            let own = [".venv", "venv"].into_iter().find_map(|name| self.nearest(&format!("{name}/pyvenv.cfg")));
            let own = own.and_then(|file| Some(files::relative(file.parent()?, &self.folder).display().to_string()));
            let python = own.as_ref().map_or("python3".into(), |own| format!("{own}/bin/python"));
            lent.extend(own);
            let listed = self.usual_requirements().map(|file| format!(", --requirement, {file}")).unwrap_or_default();
            format!("{python}, -m, latency_gate.venv{listed}")
        };
        let (command, weights) = (format!("{ENVIRONMENT}/bin/python, {WORKER}"), weights_key(&self.folder));
        fill(
            TARGET,
            &[
                ("COMMAND", &command),
                ("BUILD", &build),
                ("ENV", &env),
                ("WEIGHTS", &weights),
                ("LENT", &lent.join(", ")),
            ],
        )
    }

    /// The scaffold of a worker. A file of that name that is none is in the way.
    pub fn files(&self) -> Vec<NewFile> {
        let is_there = files::read_text(&self.worker_file()).is_ok_and(|text| text.contains("latency_gate"));
        let text = include_str!("../../templates/latency.py").into();
        Vec::from_iter((!is_there).then(|| NewFile { path: self.worker_file(), text }))
    }

    pub(super) fn remarks(&self) -> Vec<String> {
        let others = ["requirements", "Pipfile.lock", "environment.yml", "environment.yaml", "pixi.lock"];
        let others = others.into_iter().filter(|name| self.folder.join(name).exists() && !self.uses_uv());
        let unread = others.map(|name| {
            format!("The target's `build` may not install all of `{name}`. Have it do so, or a change there is not measured.")
        });
        unread.chain(self.of_setuptools()).collect()
    }

    fn of_setuptools(&self) -> Option<String> {
        let manifest = files::read_text(&self.folder.join("pyproject.toml")).ok()?;
        let finds_packages = manifest.contains("setuptools.build_meta") && !manifest.contains("[tool.setuptools");
        (finds_packages && !self.folder.join("src").is_dir()).then(|| {
            "Before `bless`, name your packages under `[tool.setuptools]`, which would otherwise take `baselines/` for one.".into()
        })
    }
}

const TARGET: &str = "\
command: [__COMMAND__]
    # Each side installs its own code and dependencies.
    build: [__BUILD__]
    env: { __ENV__ }
    # A model that git does not hold. Every commit that is measured gets it.
    __WEIGHTS__
    # A commit that lacks these gets today's.
    lend: [__LENT__]";
