//! `thresholds.schema.json` is generated from the config's types.

use schemars::generate::SchemaSettings;

use super::root::ConfigKeys;

#[test]
fn the_committed_schema_is_the_generated_one() {
    let schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<ConfigKeys>();
    let generated = serde_json::to_string_pretty(&schema).unwrap() + "\n";
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/thresholds.schema.json");
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(file, &generated).unwrap();
    }
    let committed = std::fs::read_to_string(file).unwrap();
    assert!(committed == generated, "the schema is out of date; run `UPDATE_SCHEMA=1 cargo test committed_schema`");
}
