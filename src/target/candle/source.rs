//! A model's files, from a folder or from the hub.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use latency_gate_candle::{GGUF_HEADER_BYTES, require_runnable_gguf};
use latency_gate_core::plan::CandleTarget;
use serde_json::Value;

use super::hub::Repository;
use super::refused;
use crate::error::{Error, Result};
use crate::files;

pub enum Source {
    Folder(PathBuf),
    Hub(Box<Repository>),
}

impl Source {
    pub fn open(model: &str, revision: Option<&str>, config_folder: &Path) -> Result<Self> {
        if !crate::target::is_local(model, config_folder) {
            return Ok(Self::Hub(Box::new(Repository::new(model, revision)?)));
        }
        let path = files::normalize(&config_folder.join(model));
        Ok(Self::Folder(if model.ends_with(".gguf") { path.parent().unwrap_or(&path).to_owned() } else { path }))
    }

    pub fn gguf_name(target: &CandleTarget) -> Option<String> {
        let named_by_model =
            || target.model.rsplit('/').next().filter(|name| name.ends_with(".gguf")).map(str::to_owned);
        target.file.clone().or_else(named_by_model)
    }

    /// The hub commit that the files came from.
    pub fn commit(&self) -> Option<String> {
        match self {
            Self::Folder(_) => None,
            Self::Hub(repository) => repository.commit.clone(),
        }
    }

    fn find(&mut self, name: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Self::Hub(repository) => repository.download(name),
        }
    }

    pub fn require(&mut self, name: &str) -> Result<PathBuf> {
        self.find(name)?.ok_or_else(|| self.lacks(name))
    }

    /// A file that Candle cannot run is refused by its header, before the rest is downloaded.
    pub fn gguf(&mut self, name: &str) -> Result<PathBuf> {
        if let Self::Hub(repository) = self
            && let Some(start) = repository.preview(name, GGUF_HEADER_BYTES)
        {
            require_runnable_gguf(&start).map_err(refused)?;
        }
        self.require(name)
    }

    fn lacks(&self, name: &str) -> Error {
        match self {
            Self::Folder(folder) => Error::measure(format!("there is no {}", files::shown(&folder.join(name))))
                .next("set `model` to a hub name such as `owner/name`, or to a path relative to the config"),
            Self::Hub(repository) => Error::measure(format!("the hub has no {name} for the model {repository}"))
                .next("check the model's name and `revision`; a GGUF repository needs `file: NAME.gguf`"),
        }
    }

    pub fn json(&mut self, name: &str) -> Result<Value> {
        let path = self.require(name)?;
        serde_json::from_str(&files::read_text(&path)?).map_err(|error| {
            Error::measure(format!("{} is not JSON: {error}", path.display())).next("fetch or write the file again")
        })
    }

    /// One file, or every shard that the index names.
    pub fn safetensors(&mut self) -> Result<Vec<PathBuf>> {
        const INDEX: &str = "model.safetensors.index.json";
        let single = self.find("model.safetensors");
        if let Ok(Some(single)) = single {
            return Ok(vec![single]);
        }
        // A hub that fails cannot say which of the two the model has, and the cache may.
        if self.find(INDEX)?.is_none() {
            single?;
            return Err(self
                .lacks("model.safetensors")
                .next("use a model with safetensors, name a GGUF `file`, or set `weights: random`"));
        }
        let index = self.json(INDEX)?;
        let shards: BTreeSet<&str> =
            index["weight_map"].as_object().into_iter().flatten().filter_map(|(_, shard)| shard.as_str()).collect();
        if shards.is_empty() || shards.iter().any(|shard| shard.starts_with('/') || shard.contains("..")) {
            return Err(Error::measure(format!("{INDEX} does not name shards beside it")).next("fetch the model again"));
        }
        shards.into_iter().map(|shard| self.require(shard)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_index_gives_each_shard_beside_it_once() {
        let folder = tempfile::tempdir().unwrap();
        let shards = |weight_map: Value| {
            let index = json!({ "weight_map": weight_map }).to_string();
            std::fs::write(folder.path().join("model.safetensors.index.json"), index).unwrap();
            Source::open(".", None, folder.path()).unwrap().safetensors()
        };
        let files = ["first", "second"].map(|name| folder.path().join(name));
        for file in &files {
            std::fs::write(file, "").unwrap();
        }
        assert_eq!(shards(json!({ "a": "second", "b": "first", "c": "second" })).unwrap(), files);
        assert!(shards(json!({ "a": "../first" })).unwrap_err().cause.contains("does not name shards beside it"));
    }
}
