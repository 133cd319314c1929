//! Takes secrets and personal data out of prompts, as far as patterns can find them.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::Value;

/// In order: an earlier pattern may contain a later one.
const BUILT_IN: [(&str, &str); 10] = [
    ("KEY", r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)"),
    (
        "KEY",
        r"\b(sk|pk|rk|hf|gh[pousr]|github_pat|glpat|xox[abprs])[-_][A-Za-z0-9_-]{12,}|\b(AKIA|ASIA)[A-Z0-9]{16}\b|\bAIza[\w-]{30,}|\beyJ[\w-]+\.[\w-]+\.[\w-]*",
    ),
    (
        "KEY",
        r#"(?i)\bbearer\s+[\w.~+/=-]{12,}|(password|passwd|secret|(api|access)[_-]?key|(\b|_)token\b)[A-Z0-9_-]*["']?\s*[:=]\s*("[^"\n]*"|'[^'\n]*'|["']?[^\s"',;]+)"#,
    ),
    ("URL", r"\b[a-z][a-z0-9+.-]*://[^\s/@:]+:[^\s/@]+@\S+"),
    ("EMAIL", r"[\w.+%-]+@[\w-]+(\.[\w-]+)+"),
    ("IBAN", r"\b[A-Z]{2}[0-9]{2}( ?[A-Z0-9]{4}){3,7}( ?[A-Z0-9]{1,3})?\b"),
    ("CARD", r"\b[0-9]([ -]?[0-9]){12,18}\b"),
    ("SSN", r"\b[0-9]{3}-[0-9]{2}-[0-9]{4}\b"),
    (
        "IP",
        r"\b([0-9]{1,3}\.){3}[0-9]{1,3}\b|\b([0-9a-fA-F]{1,4}:){7}[0-9a-fA-F]{1,4}\b|\b[0-9a-fA-F]{4}(:[0-9a-fA-F]{1,4})*::[0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4})*\b",
    ),
    ("PHONE", r"\+[0-9]([ ().-]{0,2}[0-9]){7,14}|(\([0-9]{3}\)|\b[0-9]{3})[ .-]?[0-9]{3}[ .-][0-9]{4}\b"),
];

/// By Unicode's rules, a key in the middle of Chinese text has no word border.
fn ascii_borders(pattern: &str) -> String {
    pattern.replace(r"\b", r"(?-u:\b)")
}

pub struct Redactor {
    patterns: Vec<(&'static str, Regex)>,
    /// How often each kind was found.
    pub found: BTreeMap<&'static str, usize>,
}

impl Redactor {
    /// The user's `own` patterns go first, so that they see the text as it was.
    pub fn new(own: &[Regex]) -> Self {
        let built_in = BUILT_IN
            .map(|(kind, pattern)| (kind, Regex::new(&ascii_borders(pattern)).expect("the patterns are tested")));
        let own = own.iter().map(|pattern| ("REDACTED", pattern.clone()));
        Self { patterns: own.chain(built_in).collect(), found: BTreeMap::new() }
    }

    /// All of a request, which stays valid: a tool's arguments are still JSON, and an image's bytes are untouched.
    pub fn clean_json(&mut self, value: &mut Value) {
        match value {
            Value::String(text) if text.starts_with("data:") && text.contains(";base64,") => {}
            Value::String(text) => *text = self.clean(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.clean_json(item)),
            Value::Object(fields) => {
                let is_of_a_user = fields.get("role").is_some_and(|role| role == "user");
                let holds_bytes = fields.contains_key("media_type") || fields.contains_key("format");
                for (name, field) in fields.iter_mut().filter(|(name, _)| !holds_bytes || *name != "data") {
                    match (name.as_str(), &*field) {
                        ("name", _) if is_of_a_user => *field = "user".into(),
                        ("arguments", Value::String(text)) if let Ok(mut arguments) = serde_json::from_str(text) => {
                            self.clean_json(&mut arguments);
                            *field = arguments.to_string().into();
                        }
                        // The query of a signed address is its key.
                        ("url" | "image_url", Value::String(url)) if let Some((place, _)) = url.split_once('?') => {
                            *self.found.entry("KEY").or_default() += 1;
                            *field = format!("{}?[KEY]", self.clean(place)).into();
                        }
                        _ => self.clean_field(name, field),
                    }
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    /// Its name may show it to be a secret, and a number may be a card's.
    fn clean_field(&mut self, name: &str, field: &mut Value) {
        let is_named_a_secret =
            || self.patterns.iter().any(|(kind, key)| *kind == "KEY" && key.is_match(&format!("{name}=x")));
        match field {
            Value::String(_) | Value::Number(_) if is_named_a_secret() => {
                *self.found.entry("KEY").or_default() += 1;
                *field = "[KEY]".into();
            }
            Value::Number(number) if !number.is_f64() && !["minimum", "maximum"].contains(&name) => {
                let cleaned = self.clean(&number.to_string());
                if cleaned != number.to_string() {
                    *field = cleaned.into();
                }
            }
            _ => self.clean_json(field),
        }
    }

    pub fn clean(&mut self, text: &str) -> String {
        self.patterns.iter().fold(text.to_owned(), |text, (kind, pattern)| {
            let replace = |found: &regex::Captures| match found[0].is_empty() {
                true => String::new(),
                false => {
                    *self.found.entry(kind).or_default() += 1;
                    format!("[{kind}]")
                }
            };
            pattern.replace_all(&text, replace).into_owned()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_replaced_and_plain_text_is_left() {
        let mut redactor = Redactor::new(&[Regex::new(r"ACCT-\d+|x*").unwrap()]);
        for (text, kind) in [
            ("ana.b+1@mail.sample.org", "EMAIL"),
            ("+44 20 7946 0958", "PHONE"),
            ("(415) 555-0132", "PHONE"),
            ("4111 1111 1111 1111", "CARD"),
            ("078-05-1120", "SSN"),
            ("192.0.2.7", "IP"),
            ("2001:db8::1", "IP"),
            ("token: \"two words\"", "KEY"),
            ("DE89 3704 0044 0532 0130 00", "IBAN"),
            ("sk-proj-abcdefghijklmnop", "KEY"),
            ("password: hunter2", "KEY"),
            ("postgres://app:pw@db.test/main", "URL"),
            ("ACCT-12", "REDACTED"),
        ] {
            assert_eq!(redactor.clean(&format!("see {text} now")), format!("see [{kind}] now"));
        }
        assert_eq!(
            redactor.clean("是sk-proj-abcdefghijklmnop号 SECRET_KEY=abc HF_TOKEN=abc"),
            "是[KEY]号 [KEY] HF[KEY]"
        );
        let plain = "On 2026-01-31 version 1.2.3 cost $1,200 for 15 seats.";
        assert_eq!((redactor.clean(plain).as_str(), redactor.found["PHONE"]), (plain, 2));
    }
}
