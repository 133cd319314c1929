//! A first `thresholds.yaml`.

use std::path::Path;

use super::{Engine, fill, scalar};
use crate::machine::Claim;
use crate::text::percent;
use crate::units;

/// Its name and text. It stands beside the config, so that editors have the one of the installed version.
pub const SCHEMA: (&str, &str) = (crate::config::SCHEMA_FILE, include_str!("../../thresholds.schema.json"));
pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// What the config is to measure.
pub enum Measured<'a> {
    Stock { model: &'a str },
    Engine(&'a Engine),
}

/// `tpot.p50=5%` as a line of the config.
pub fn check(text: &str) -> Result<String, String> {
    let (name, tolerance) = text.split_once('=').ok_or("write a check and its tolerance, as in `tpot.p50=5%`")?;
    Ok(format!("{}: {{ tolerance: {} }}", units::check_name(name)?, percent(units::percentage(tolerance)?)))
}

/// With `checks`, it has one scenario and those. `folder` is where it will stand.
pub fn text(measured: Measured, checks: &[String], folder: &Path) -> String {
    let has_a_gpu = Claim::first_of_the_gate().gpu().is_some();
    let scenarios = match (checks, has_a_gpu) {
        ([_, ..], _) => include_str!("../../templates/scenarios/chosen.yaml"),
        ([], true) => include_str!("../../templates/scenarios/gpu.yaml"),
        ([], false) => include_str!("../../templates/scenarios/cpu.yaml"),
    };
    let (name, target) = match measured {
        Measured::Stock { model } => ("model", fill(STOCK_TARGET, &[("MODEL", &scalar(model))])),
        Measured::Engine(engine) => ("engine", engine.target(folder, has_a_gpu)),
    };
    let values = [
        ("SCENARIOS", scenarios.trim_end()),
        ("NAME", name),
        ("CHECKS", &checks.join("\n      ")),
        ("TARGET", &target),
    ];
    fill(include_str!("../../templates/thresholds.yaml"), &values)
}

const STOCK_TARGET: &str = "\
# A stock model, for trying the gate out. It runs none of your code; `init --package NAME` gates a crate.
    candle: { model: __MODEL__, device: auto }
    env: { RAYON_NUM_THREADS: \"1\" }  # This model is too small to gain from more. Remove it for any other target.";
