//! The hub's client stores whatever it is sent as the file, even the text of a 503 or a 429.

use std::path::Path;

use serde_json::Value;

/// No error's text is longer.
const MOST_BYTES: u64 = 1 << 20;

/// Whether a file in the hub's cache lacks what every file of its name has.
pub fn is_one(path: &Path) -> bool {
    if !path.metadata().is_ok_and(|found| found.len() <= MOST_BYTES) {
        return false;
    }
    let Ok(bytes) = std::fs::read(path) else { return false };
    let has_key = |key: &str| serde_json::from_slice::<Value>(&bytes).is_ok_and(|json| json.get(key).is_some());
    let is_sound = match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        "config.json" => has_key("model_type") || has_key("architectures"),
        "tokenizer.json" => has_key("model"),
        name if name.ends_with(".index.json") => has_key("weight_map"),
        name if name.ends_with(".gguf") => bytes.starts_with(b"GGUF"),
        // Eight bytes give the length of a JSON header, which is far under 4 GiB.
        name if name.ends_with(".safetensors") => bytes.get(4..9) == Some(b"\0\0\0\0{"),
        _ => true,
    };
    !is_sound
}

/// Removes the file, and the blob that it is a link to.
pub fn discard(path: &Path) {
    // What cannot be removed is found again.
    let _ = path.canonicalize().and_then(std::fs::remove_file);
    let _ = std::fs::remove_file(path);
}
