//! Gives each side its own caches of compiled code, and leaves downloads shared.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::checkout::Checkout;
use crate::error::{Error, Result};
use crate::files::{path_in_variable, users_cache};

/// Each has a usual place that all sides would share.
const OWN: [&str; 10] = [
    "XDG_CACHE_HOME",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "VLLM_CACHE_ROOT",
    "FLASHINFER_WORKSPACE_BASE",
    "DG_JIT_CACHE_DIR",
    "HF_MODULES_CACHE",
];
/// To set one of these is to ask for that cache.
const OWN_IF_SET: [&str; 5] = [
    "PYTHONPYCACHEPREFIX",
    "NUMBA_CACHE_DIR",
    "JAX_COMPILATION_CACHE_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "CANDLE_FLASH_ATTN_BUILD_DIR",
];
/// With their usual places in the user's cache. They hold downloads, or go by a hash of all their inputs.
const SHARED: [(&str, &str); 7] = [
    ("HF_HOME", "huggingface"),
    ("TORCH_HOME", "torch"),
    ("LLAMA_CACHE", "llama.cpp"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("CCACHE_DIR", "ccache"),
    ("SCCACHE_DIR", "sccache"),
];

fn shared() -> impl Iterator<Item = (&'static str, PathBuf)> {
    let usual = users_cache();
    SHARED
        .into_iter()
        .filter_map(move |(name, folder)| Some((name, path_in_variable(name).or(Some(usual.as_ref()?.join(folder)))?)))
}

pub fn is_a_download(file: &Path) -> bool {
    shared().any(|(_, folder)| file.starts_with(folder))
}

pub fn variables(checkout: &Checkout) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::from_iter(shared().map(|(name, folder)| (name, checkout.by_the_back_door(&folder))));
    for name in OWN.into_iter().chain(OWN_IF_SET.into_iter().filter(|name| path_in_variable(name).is_some())) {
        let folder = checkout.caches().join(name.to_ascii_lowercase());
        std::fs::create_dir_all(&folder).map_err(|error| Error::writing(&folder, error))?;
        variables.insert(name, folder);
    }
    Ok(variables.into_iter().map(|(name, folder)| (name.into(), folder.display().to_string())).collect())
}
