//! A first `thresholds.yaml`.

use std::path::Path;

use super::scenarios::{self, BUSY, CONVERSATION, Hardware, Scenario};
use super::{Engine, NewFile, PythonProject, fill, scalar};
use crate::machine::Claim;
use crate::text::percent;
use crate::units;

/// Its name and text. Beside the config, it gives editors the keys of the installed version.
pub const SCHEMA: (&str, &str) = (crate::config::SCHEMA_FILE, include_str!("../../thresholds.schema.json"));
pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// A config that has yet to be written.
pub struct Draft {
    pub name: &'static str,
    /// The target's keys.
    pub target: String,
    pub scenarios: Vec<Scenario>,
    /// What the user is told about it.
    pub remarks: Vec<String>,
    /// Those that it needs.
    pub files: Vec<NewFile>,
}

/// `tpot.p50=5%` as a line of the config.
pub fn check(text: &str) -> Result<String, String> {
    let (name, tolerance) = text.split_once('=').ok_or("write a check and its tolerance, as in `tpot.p50=5%`")?;
    Ok(format!("{}: {{ tolerance: {} }}", units::check_name(name)?, percent(units::percentage(tolerance)?)))
}

pub fn hardware() -> Hardware {
    if Claim::first_of_the_gate().gpu().is_some() { Hardware::Gpu } else { Hardware::Cpu }
}

/// With `checks`, each has one scenario and those.
impl Draft {
    pub fn of_stock(model: &str, checks: &[String]) -> Self {
        let mut draft = Self::of_worker("model", fill(STOCK_TARGET, &[("MODEL", &scalar(model))]), checks);
        if draft.scenarios.extract_if(.., |scenario| [CONVERSATION, BUSY].contains(&&*scenario.name)).count() > 0 {
            draft.remarks.push(
                "A stock model keeps no cache and takes one request at a time, so conversations and concurrent requests are left out."
                    .into(),
            );
        }
        draft
    }

    /// `folder` is where the config will stand.
    pub fn of_engine(engine: &Engine, checks: &[String], folder: &Path) -> Self {
        let draft = Self::of_worker("engine", engine.target(folder, hardware() == Hardware::Gpu), checks);
        Self { remarks: Vec::from_iter(engine.offer_of_its_server()), ..draft }
    }

    pub fn of_python(project: &PythonProject, checks: &[String]) -> Self {
        Self {
            remarks: project.remarks(),
            files: project.files(),
            ..Self::of_worker("engine", project.target(), checks)
        }
    }

    fn of_worker(name: &'static str, target: String, checks: &[String]) -> Self {
        let scenarios = match checks {
            [] => scenarios::usual(hardware(), &format!("{{ tokens: {} }}", hardware().prefix_tokens())),
            _ => scenarios::chosen(checks),
        };
        Self { name, target, scenarios, remarks: Vec::new(), files: Vec::new() }
    }

    pub fn text(&self) -> String {
        self.text_with(&self.scenarios)
    }

    pub(super) fn text_with(&self, scenarios: &[Scenario]) -> String {
        let scenarios: String = scenarios.iter().map(|scenario| scenario.text(self.name)).collect();
        let values = [("SCENARIOS", scenarios.trim_end()), ("NAME", self.name), ("TARGET", &self.target)];
        fill(include_str!("../../templates/thresholds.yaml"), &values)
    }
}

const STOCK_TARGET: &str = "\
# A stock model, for trying the gate out. It runs none of your code; `init --package NAME` gates a crate.
    candle: { model: __MODEL__, device: auto }
    env: { RAYON_NUM_THREADS: \"1\" }  # This model is too small to gain from more. Remove it for any other target.";
