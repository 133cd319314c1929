//! The manual's examples, and the config's schema.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::project::{Project, Run};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// What a page's `scenarios` and `routes` are added to.
const SURROUNDINGS: &str = "version: 1
targets: { llm: { endpoint: { start: [./serve, '{port}'], url: 'http://127.0.0.1:{port}', api: openai-chat, model: m } } }
scenarios:
  rank: { target: llm, prompts: { tokens: [64] }, output_tokens: 4 }
  chat: { target: llm, prompts: { tokens: [64] }, output_tokens: 128 }
";

/// A block marked `file=NAME` is written to that file, and one marked `run` must succeed as a script.
#[test]
fn the_examples_of_each_page_run() {
    let mut scripts = 0;
    for page in root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let project = Project::empty();
        let text = std::fs::read_to_string(&page).unwrap_or_default();
        for (marks, body) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
            if let Some((_, name)) = marks.split_once("file=") {
                project.write(name, body);
            }
            let config = match marks {
                "yaml scenarios" => format!("{SURROUNDINGS}  {}", body.replace('\n', "\n  ")),
                "yaml routes" => format!("{SURROUNDINGS}{body}"),
                _ => body.into(),
            };
            if config.starts_with("version: 1") && config.contains("targets:") {
                project.write("example.yaml", &config);
                project.gate("doctor --config example.yaml").exits(0);
            } else if marks.ends_with(" run") {
                let script =
                    format!("set -e; cargo() {{ {} \"$@\"; }}\n{body}", env!("CARGO_BIN_EXE_cargo-latency-gate"));
                Run::of(project.command("sh", "-c").arg(script)).exits(0);
                scripts += 1;
            }
        }
    }
    assert!(scripts >= 3);
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    for page in root()
        .join("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain(["README.md", "CONTRIBUTING.md"].map(|name| root().join(name)))
    {
        let text = std::fs::read_to_string(&page).unwrap_or_default();
        for link in
            text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let slug = |line: &str| {
                line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace(['`', ',', '\'', '.'], "")
            };
            let has_anchor = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{}: {link}", page.display());
        }
    }
}

/// The JSON pointers of the objects in `value` that `schema` gives fixed keys, each with that schema.
fn objects<'a>(
    all: &'a Value,
    schema: &'a Value,
    value: &Value,
    pointer: String,
    found: &mut Vec<(String, &'a Value)>,
) {
    let schema = schema["$ref"].as_str().map_or(schema, |path| all.pointer(&path[1..]).unwrap());
    for option in ["anyOf", "allOf"].iter().filter_map(|key| schema[key].as_array()).flatten() {
        objects(all, option, value, pointer.clone(), found);
    }
    if value.is_object() && schema["additionalProperties"] == false {
        found.push((pointer.clone(), schema));
    }
    for (key, inner) in value.as_object().into_iter().flatten() {
        objects(
            all,
            schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]),
            inner,
            format!("{pointer}/{key}"),
            found,
        );
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        objects(all, &schema["items"], item, format!("{pointer}/{index}"), found);
    }
}

/// The gate lists the keys that it knows when it meets one that is like none of them.
#[test]
fn the_schema_has_exactly_the_keys_that_the_gate_reads() {
    let project = Project::empty();
    project.gate("init --schema").exits(0).says("$schema=thresholds.schema.json");
    let schema: Value = serde_json::from_str(&project.read("thresholds.schema.json")).unwrap();
    let config: Value = serde_json::from_str(include_str!("../fixtures/every-key.json")).unwrap();
    project.write("thresholds.yaml", &config.to_string());
    project.gate("doctor").exits(0);

    let mut found = Vec::new();
    objects(&schema, &schema, &config, String::new(), &mut found);
    let mut seen = BTreeSet::new();
    for (pointer, part) in found.into_iter().filter(|(_, part)| seen.insert(part.to_string())) {
        let mut probe = config.clone();
        probe.pointer_mut(&pointer).unwrap()["0000"] = json!(1);
        project.write("thresholds.yaml", &probe.to_string());
        let said = project.gate("doctor").exits(2).stderr;
        let known: BTreeSet<&str> = said.rsplit("use one of").next().unwrap().split('`').skip(1).step_by(2).collect();
        assert_eq!(known, part["properties"].as_object().unwrap().keys().map(String::as_str).collect(), "{pointer}");
    }
    assert!(seen.len() >= 20, "{}", seen.len());
}
