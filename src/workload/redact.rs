//! Takes secrets and personal data out of prompts, as far as patterns can find them.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::{Map, Value};

/// In order: an earlier pattern may contain a later one.
const BUILT_IN: [(&str, &str); 10] = [
    ("KEY", r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)"),
    (
        "KEY",
        r"\b(sk|pk|rk|hf|gh[pousr]|github_pat|glpat|xox[abprs])[-_][A-Za-z0-9_-]{12,}|\b(AKIA|ASIA)[A-Z0-9]{16}\b|\bAIza[\w-]{30,}|\beyJ[\w-]+\.[\w-]+\.[\w-]*",
    ),
    (
        "KEY",
        r#"(?i)\bbearer\s+[\w.~+/=-]{12,}|authorization["']?\s*[:=]\s*["']?(\w+ )?[^\s"',;]+|(password|passwd|secret|(api|access)[_-]?key|(\b|_)token\b)[A-Z0-9_-]*["']?\s*[:=]\s*("[^"\n]*"|'[^'\n]*'|["']?[^\s"',;]+)"#,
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
    (
        "PHONE",
        r"\+[0-9]([ ().-]{0,2}[0-9]){7,14}|(\([0-9]{3}\)|\b[0-9]{3})[ .-]?[0-9]{3}[ .-][0-9]{4}\b|\b[0-9]{10,12}\b|\b0[0-9]( ?[0-9]){7,10}\b",
    ),
];

/// By Unicode's rules, a key in the middle of Chinese text has no word border.
fn ascii_borders(pattern: &str) -> String {
    pattern.replace(r"\b", r"(?-u:\b)")
}

/// The fields that may hold a JSON schema.
const SCHEMAS: [&str; 5] = ["parameters", "input_schema", "schema", "json_schema", "guided_json"];
/// A shorter text of letters and digits may be a number or a key.
const SHORTEST_FILE: usize = 100;

/// What a value is part of.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Data,
    /// Its numbers are bounds, and its `password` is a description of one.
    Schema,
    Secret,
}

fn is_a_schema(fields: &Map<String, Value>) -> bool {
    ["properties", "items", "anyOf", "$defs"].iter().any(|key| fields.contains_key(*key))
        && fields.get("type").is_none_or(|kind| kind == "object" || kind == "array")
}

/// A file in Base64, and nothing besides.
fn is_of_bytes(name: &str, text: &str) -> bool {
    let in_an_address = text.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let in_an_address = in_an_address.filter(|(kind, _)| !kind.contains([' ', '@'])).map(|(_, encoded)| encoded);
    let encoded = in_an_address.or((name == "data" && text.len() >= SHORTEST_FILE).then_some(text));
    encoded.is_some_and(|encoded| encoded.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte)))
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
        self.clean_value("", value, Place::Data);
    }

    /// `name` is that of its field, or of its list's.
    fn clean_value(&mut self, name: &str, value: &mut Value, place: Place) {
        let is_a_secret = place == Place::Secret || self.names_a_secret(name);
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.clean_value(name, item, place)),
            Value::Object(fields) => {
                let place = match place {
                    Place::Schema => place,
                    _ if is_a_secret => Place::Secret,
                    _ if SCHEMAS.contains(&name) && is_a_schema(fields) => Place::Schema,
                    _ => place,
                };
                if fields.get("role").is_some_and(|role| role == "user") {
                    fields.get_mut("name").into_iter().for_each(|name| *name = "user".into());
                }
                for (name, mut field) in std::mem::take(fields) {
                    self.clean_value(&name, &mut field, place);
                    let mut name = self.clean(&name);
                    // Two names may have become one.
                    while fields.contains_key(&name) {
                        name.push('_');
                    }
                    fields.insert(name, field);
                }
            }
            Value::Number(_) if place == Place::Schema => {}
            Value::String(_) | Value::Number(_) if is_a_secret => *value = self.key().into(),
            Value::String(text) => *text = self.clean_text(name, text),
            // It may be a card's.
            Value::Number(number) if !number.is_f64() => {
                let cleaned = self.clean(&number.to_string());
                if cleaned != number.to_string() {
                    *value = cleaned.into();
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn clean_text(&mut self, name: &str, text: &str) -> String {
        if is_of_bytes(name, text) {
            return text.into();
        }
        if let ("arguments", Ok(mut arguments)) = (name, serde_json::from_str(text)) {
            self.clean_json(&mut arguments);
            return arguments.to_string();
        }
        match text.split_once('?').filter(|_| name.to_ascii_lowercase().ends_with("url")) {
            // The query of a signed address is its key.
            Some((address, _)) => format!("{}?{}", self.clean(address), self.key()),
            None => self.clean(text),
        }
    }

    fn names_a_secret(&self, name: &str) -> bool {
        ["headers", "cookie", "cookies", "credentials"].iter().any(|known| known.eq_ignore_ascii_case(name))
            || self.patterns.iter().any(|(kind, key)| *kind == "KEY" && key.is_match(&format!("{name}=x")))
    }

    fn key(&mut self) -> &'static str {
        *self.found.entry("KEY").or_default() += 1;
        "[KEY]"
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
    use serde_json::json;

    use super::*;

    fn cleaned(mut request: Value) -> Value {
        Redactor::new(&[]).clean_json(&mut request);
        request
    }

    #[test]
    fn no_part_of_a_request_hides_a_secret() {
        for request in [
            json!({ "arguments": r#"{"format":"csv","data":"LEAK@corp.com,1"}"# }),
            json!({ "source": { "media_type": "text/plain", "data": "password: LEAK" } }),
            json!({ "authorization": "LEAK", "headers": { "X-Auth": "LEAK" }, "server_url": "https://a.test?key=LEAK" }),
            json!({ "input": { "LEAK@corp.com": 1, "passwords": ["LEAK"], "secret": { "value": "LEAK" } } }),
            json!({ "parameters": { "password": ["LEAK"] }, "content": "Authorization: Basic LEAK" }),
            json!({ "content": "data:image/png;base64,AAAA is from LEAK@corp.com" }),
        ] {
            assert!(!cleaned(request.clone()).to_string().contains("LEAK"), "{request}");
        }
        assert_eq!(cleaned(json!({ "a@b.org": 1, "c@b.org": 2 })), json!({ "[EMAIL]": 1, "[EMAIL]_": 2 }));
    }

    #[test]
    fn schemas_and_files_stay_valid() {
        let bytes = "AA+4111111111111111/".repeat(6);
        let properties =
            json!({ "password": { "type": "string" }, "at": { "exclusiveMaximum": 9_007_199_254_740_991_u64 } });
        let request = json!([
            { "parameters": { "type": "object", "properties": properties } },
            { "url": format!("data:image/png;base64,{bytes}"), "data": bytes },
        ]);
        assert_eq!(cleaned(request.clone()), request);
    }

    #[test]
    fn each_kind_is_replaced_and_plain_text_is_left() {
        let mut redactor = Redactor::new(&[Regex::new(r"ACCT-\d+|x*").unwrap()]);
        for (text, kind) in [
            ("ana.b+1@mail.sample.org", "EMAIL"),
            ("+44 20 7946 0958", "PHONE"),
            ("(415) 555-0132", "PHONE"),
            ("4155550132", "PHONE"),
            ("020 7946 0958", "PHONE"),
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
        let plain = "On 2026-01-31 at 09:30, version 1.2.3 of order 1048576 cost $1,200 for 15 seats.";
        assert_eq!((redactor.clean(plain).as_str(), redactor.found["PHONE"]), (plain, 4));
    }
}
