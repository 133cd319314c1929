//! The command of `init --server`, as the keys of a target.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use latency_gate_core::plan::PORT;

use crate::checkout::Repository;
use crate::error::{Error, Result};
use crate::scaffold::only_model_in;
use crate::{files, secrets, target};

#[derive(Debug, Default, PartialEq)]
pub struct ServerCommand {
    /// With `{port}` here or in `env`.
    pub start: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub build: Vec<String>,
    pub weights: Vec<PathBuf>,
}

impl ServerCommand {
    /// It runs in `folder`, the config's.
    pub fn parse(line: &str, folder: &Path) -> Result<Self> {
        let wrong = |cause: &str| Error::input(format!("the server's command {cause}"));
        let mut words = shlex::split(line).ok_or_else(|| wrong("has an open quote").next("close it"))?;
        if words.iter().any(|word| ["&&", "||", "|", "&", ">", "2>&1"].contains(&&**word) || word.ends_with(';')) {
            return Err(
                wrong("needs a shell").next("put it in a script that ends with `exec`, and give that with `{port}`")
            );
        }
        if let Some(name) = secret_in(&words) {
            return Err(wrong(&format!("holds a key in `{name}`, and would be stored")).next(
                "leave that out: the gate needs none on loopback, and a hub's token comes from the environment",
            ));
        }
        let is_a_variable = |word: &&String| {
            word.split_once('=').is_some_and(|(name, _)| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
        };
        let variables = Vec::from_iter(words.drain(..words.iter().take_while(is_a_variable).count()));
        let env =
            variables.iter().filter_map(|word| word.split_once('=')).map(|(name, value)| (name.into(), value.into()));
        if words.is_empty() {
            return Err(wrong("is empty").next("give one such as `llama-server -m model.gguf --port {port}`"));
        }
        let mut command = Self { start: words, env: env.collect(), ..Self::default() };
        command.give_it_a_port();
        command.find_its_build(folder);
        command.find_its_weights(folder);
        Ok(command)
    }

    /// llama-server, vLLM, SGLang and mistral.rs take `--port`, and Ollama a variable.
    fn give_it_a_port(&mut self) {
        if self.start.iter().chain(self.env.values()).any(|word| word.contains(PORT)) {
            return;
        }
        let words = &mut self.start;
        let is_a_port = |pair: &[String]| ["--port", "-p"].contains(&&*pair[0]) && pair[1].parse::<u16>().is_ok();
        if let Some(at) = words.windows(2).position(is_a_port) {
            words[at + 1] = PORT.into();
        } else if let Some(word) = words.iter_mut().find(|word| word.starts_with("--port=")) {
            *word = format!("--port={PORT}");
        } else if Path::new(&words[0]).ends_with("ollama") {
            self.env.insert("OLLAMA_HOST".into(), format!("127.0.0.1:{PORT}"));
        } else if let Some(port) = self.env.get_mut("PORT") {
            *port = PORT.into();
        } else {
            words.extend((words[0] == "cargo" && !words.contains(&"--".into())).then(|| "--".into()));
            words.extend(["--port", PORT].map(String::from));
        }
    }

    /// Each side compiles before anything is timed.
    fn find_its_build(&mut self, folder: &Path) {
        let program = Path::new(self.start[0].trim_start_matches("./"));
        if self.start.starts_with(&["cargo".into(), "run".into()]) {
            let options = self.start[2..].iter().take_while(|word| *word != "--").cloned();
            self.build = ["cargo", "build"].map(String::from).into_iter().chain(options).collect();
        } else if program.parent() == Some(Path::new("target/release")) && folder.join("Cargo.toml").exists() {
            let name = program.file_name().unwrap_or_default().to_string_lossy();
            self.build = ["cargo", "build", "--release", "--bin", &name].map(String::from).into();
        }
    }

    /// Those that it names, or else the only ones here. Every side gets them, though git does not hold them.
    fn find_its_weights(&mut self, folder: &Path) {
        let values = self.start[1..].iter().chain(self.env.values()).filter_map(|word| word.rsplit('=').next());
        let paths = values.filter(|path| Path::new(path).is_relative() && !path.is_empty());
        let mut found = Vec::from_iter(paths.map(|path| files::normalize(&folder.join(path))));
        found.retain(|path| path != folder && path.exists() && target::holds_weights(path));
        // Its folder may hold the tokenizer too, and other quantisations.
        let found = match only_model_in(folder) {
            Some(only) if found.iter().all(|path| path.starts_with(&only)) => vec![only],
            _ => found,
        };
        let repository = Repository::around(folder).ok();
        let is_tracked = |path: &PathBuf| repository.as_ref().is_some_and(|repository| repository.holds("HEAD", path));
        self.weights =
            found.iter().filter(|path| !is_tracked(path)).map(|path| files::relative(path, folder)).collect();
    }
}

/// The name of a variable or an option whose value is one.
fn secret_in(words: &[String]) -> Option<&str> {
    let apart = words.windows(2).map(|pair| (&*pair[0], &*pair[1])).filter(|(name, _)| name.starts_with("--"));
    let is_a_setting = |value: &str| value.starts_with('-') || value.parse::<f64>().is_ok() && value.len() < 8;
    let mut given = words.iter().filter_map(|word| word.split_once('=')).chain(apart);
    let last_word = |name: &str| name.rsplit(['-', '_']).next().unwrap_or_default().to_owned();
    given.find(|(name, value)| secrets::is_one(&last_word(name), value) && !is_a_setting(value)).map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_server_gets_its_port_and_a_crate_its_build() {
        let folder = tempfile::tempdir().unwrap();
        let parse = |line| ServerCommand::parse(line, folder.path());
        for (line, start) in [
            ("llama-server -m 'a b.gguf'", "llama-server -m a b.gguf --port {port}"),
            ("vllm serve m --port 8000 --tp 2", "vllm serve m --port {port} --tp 2"),
            ("mistralrs serve -p 1234 -m m", "mistralrs serve -p {port} -m m"),
            ("A=1 python3 -m sglang.launch_server --port=30000", "python3 -m sglang.launch_server --port={port}"),
            ("./serve {port}", "./serve {port}"),
            ("ollama serve", "ollama serve"),
            ("cargo run --release", "cargo run --release -- --port {port}"),
        ] {
            assert_eq!(parse(line).unwrap().start.join(" "), start);
        }
        assert_eq!(parse("ollama serve").unwrap().env["OLLAMA_HOST"], "127.0.0.1:{port}");
        assert_eq!(parse("cargo run -r --bin s -- -p 80").unwrap().build, ["cargo", "build", "-r", "--bin", "s"]);
        assert!(parse("serve --max-tokens 9 --tokenizer t --token-source env --no-auth --eos-token 2").is_ok());
        let with_keys =
            ["vllm serve m --api-key=k", "HF_TOKEN=hf_a serve", "serve --admin-api-key k", "env MY_KEY=k serve"];
        for line in ["", "a 'b", "make && ./serve"].into_iter().chain(with_keys) {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
