//! The values that must reach no report, comment or log: those of the environment's tokens, keys and passwords.

use std::path::Path;
use std::sync::{LazyLock, PoisonError, RwLock};

use regex::Regex;

const HIDDEN: &str = "[secret]";
/// A shorter value is a setting, and would hide ordinary words.
const SHORTEST: usize = 8;
/// A word of a variable's name ends in one of these.
const WORDS: [&str; 7] = ["token", "key", "secret", "password", "passwd", "passphrase", "auth"];
/// Or is one of these.
const WHOLE_WORDS: [&str; 7] = ["pat", "pass", "keys", "secrets", "credential", "credentials", "cookie"];

/// Longest first, since one may hold another.
static VALUES: LazyLock<RwLock<Vec<String>>> = LazyLock::new(|| {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let secrets = variables.filter(|(name, value)| is_one(name, value));
    let mut values: Vec<String> = secrets.flat_map(|(_, value)| parts(&value, SHORTEST)).collect();
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    RwLock::new(values)
});

static LOGIN_IN_URL: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"://(?:[^/\s:]*:[^/\s]*|[^/\s]{16,})@").ok());

pub fn is_one(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_a_file = value.starts_with('/') && Path::new(value).exists();
    let is_named = |word: &str| WHOLE_WORDS.contains(&word) || WORDS.iter().any(|secret| word.ends_with(secret));
    name.split('_').any(is_named) && !is_a_file
}

/// Logs are read line by line, and the key after a scheme such as `Bearer` may be printed alone.
fn parts(value: &str, shortest: usize) -> Vec<String> {
    let lines = value.lines().map(str::trim);
    let parts = lines.flat_map(|line| [Some(line), line.split_once(' ').map(|(_, key)| key)]).flatten();
    parts.filter(|part| part.len() >= shortest).map(str::to_owned).collect()
}

/// For a value that is known to be one, whatever its variable is called.
pub fn add(value: &str) {
    let mut values = VALUES.write().unwrap_or_else(PoisonError::into_inner);
    values.extend(parts(value, 1));
    values.sort_by(|a, b| (b.len(), a).cmp(&(a.len(), b)));
    values.dedup();
}

/// For a variable that a target is given.
pub fn add_variable(name: &str, value: &str) {
    if is_one(name, value) {
        parts(value, SHORTEST).iter().for_each(|part| add(part));
    }
}

/// Also hides the login of any URL. Text must pass through here before it is cut short.
pub fn hide(text: &str) -> String {
    let values = VALUES.read().unwrap_or_else(PoisonError::into_inner);
    let text = values.iter().fold(text.to_owned(), |text, value| text.replace(value, HIDDEN));
    LOGIN_IN_URL.as_ref().map(|login| login.replace_all(&text, format!("://{HIDDEN}@")).into_owned()).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_known_by_a_word_of_its_name() {
        for name in [
            "HF_TOKEN",
            "AWS_SECRET_ACCESS_KEY",
            "openai_apikey",
            "PGPASSWORD",
            "GH_PAT",
            "DB_PASS",
            "OPENAI_API_KEYS",
            "API_KEY_2",
        ] {
            assert!(is_one(name, "a-made-up-value"), "{name}");
        }
        for (name, value) in [("TOKENIZERS_PARALLELISM", "false"), ("MAX_TOKENS", "10000000"), ("HF_TOKEN_PATH", "/")] {
            assert!(!is_one(name, value), "{name}");
        }
    }

    #[test]
    fn the_login_of_a_url_is_hidden_and_a_plain_user_is_not() {
        assert_eq!(hide("to https://ci:p@ss@host/a@b failed"), "to https://[secret]@host/a@b failed");
        assert_eq!(hide("https://made-up-token-0123456789@host/a"), "https://[secret]@host/a");
        for plain in ["ssh://git@host/a", "http://host:80/model@main", "path+file:///a#b@1.0"] {
            assert_eq!(hide(plain), plain);
        }
    }
}
