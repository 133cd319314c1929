//! JSON that reads well in a diff: a line for each setting, and a line for each record.

use serde_json::Value;

/// It gets a line of its own.
const USAGE: &str = "process_usage";

pub fn readable(value: &Value) -> String {
    format!("{}\n", indented(value, 0))
}

fn indented(value: &Value, depth: usize) -> String {
    let block = |open, lines: Vec<String>, close| {
        let (outer, inner) = ("  ".repeat(depth), "  ".repeat(depth + 1));
        format!("{open}\n{inner}{}\n{outer}{close}", lines.join(&format!(",\n{inner}")))
    };
    match value {
        Value::Object(fields) if !fields.is_empty() && !fields.get("gaps_ms").is_some_and(Value::is_array) => {
            let line = |(name, value): (&String, &Value)| {
                format!("{}: {}", Value::from(name.as_str()), indented(value, depth + 1))
            };
            block('{', fields.iter().map(line).collect(), '}')
        }
        Value::Object(fields) if fields.contains_key(USAGE) => {
            let mut request = fields.clone();
            let usage = request.shift_remove(USAGE).unwrap_or_default();
            let request = Value::Object(request).to_string();
            let unclosed = &request[..request.len() - 1];
            format!("{unclosed},\n{}\"{USAGE}\":{usage}}}", "  ".repeat(depth + 1))
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            block('[', items.iter().map(|item| indented(item, depth + 1)).collect(), ']')
        }
        flat => flat.to_string(),
    }
}
