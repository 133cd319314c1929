//! What looks like a secret. The config is stored in baselines and quoted in logs, so it may hold none.

use reqwest::Url;

/// Of a header or a URL's parameter.
pub fn is_named(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words = ["authorization", "key", "token", "secret", "cookie", "password", "auth", "jwt", "sig", "signature"];
    words.iter().any(|word| name.ends_with(word))
}

/// Narrower than [`is_named`], since a body has harmless fields such as `eos_token`.
pub fn is_named_in_body(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    ["apikey", "secret", "password", "accesstoken", "authorization"].iter().any(|word| name.ends_with(word))
}

pub fn is_in_url(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some() || url.query_pairs().any(|(name, _)| is_named(&name))
}

/// For a line of the file, where another mistake may be found before the secret is.
pub fn may_be_in(line: &str) -> bool {
    let has_login = line.contains("://") && line.contains('@');
    let names_one = |(place, _): (usize, &str)| {
        let name = line[..place].trim_end_matches([' ', '"', '\'']);
        is_named(name) && !is_a_count_of_tokens(name, &line[place + 1..])
    };
    has_login || line.contains("key_env") || line.match_indices([':', '=']).any(names_one)
}

/// As in the misspelt `output_token: 16`.
fn is_a_count_of_tokens(name: &str, rest: &str) -> bool {
    let value = rest.trim_start_matches([' ', '[']).split([',', ']', '}', ' ']).next().unwrap_or_default();
    name.ends_with("token") && value.parse::<u16>().is_ok()
}
