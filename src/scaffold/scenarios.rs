//! The scenarios of a first config, from which those that a target cannot serve are left out.

use super::fill;

pub const CONVERSATION: &str = "conversation";
pub const BUSY: &str = "busy";

#[derive(Clone)]
pub struct Scenario {
    pub name: String,
    /// Its lines, with the comment above them.
    template: String,
    /// The length of its longest prompt, where that may be lowered.
    pub context: Option<usize>,
}

/// What the scenarios are sized for.
#[derive(Clone, Copy, PartialEq)]
pub enum Hardware {
    Cpu,
    Gpu,
}

impl Hardware {
    /// On a GPU, the answer brings it to 8,192 tokens.
    fn context(self) -> usize {
        if self == Self::Gpu { 7_680 } else { 272 }
    }

    pub fn prefix_tokens(self) -> usize {
        if self == Self::Gpu { 1_024 } else { 160 }
    }
}

impl Scenario {
    pub fn with_context(&self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self.clone() }
    }

    pub fn text(&self, target: &str) -> String {
        fill(&self.template, &[("NAME", target), ("CONTEXT", &self.context.unwrap_or(0).to_string())])
    }
}

/// `prefix` is that key's value.
pub fn usual(hardware: Hardware, prefix: &str) -> Vec<Scenario> {
    let template = match hardware {
        Hardware::Cpu => include_str!("../../templates/scenarios/cpu.yaml"),
        Hardware::Gpu => include_str!("../../templates/scenarios/gpu.yaml"),
    };
    split(&fill(template, &[("PREFIX", prefix)]), hardware.context())
}

/// For answers that come in one piece. `size` is the key that says how much is asked for.
pub fn of_whole_answers(size: &str) -> Vec<Scenario> {
    split(&fill(include_str!("../../templates/scenarios/whole.yaml"), &[("SIZE", size)]), 256)
}

/// One scenario with these lines as its checks.
pub fn chosen(checks: &[String]) -> Vec<Scenario> {
    split(&fill(include_str!("../../templates/scenarios/chosen.yaml"), &[("CHECKS", &checks.join("\n      "))]), 0)
}

/// Each scenario but the first opens with a comment.
fn split(template: &str, context: usize) -> Vec<Scenario> {
    let starts = [0].into_iter().chain(template.match_indices("\n  # ").map(|(at, _)| at + 1));
    let borders = Vec::from_iter(starts.chain([template.len()]));
    let scenario = |lines: &str| Scenario {
        name: lines.lines().map(str::trim).find(|line| !line.starts_with('#')).unwrap_or_default().replace(':', ""),
        template: lines.to_owned(),
        context: lines.contains("__CONTEXT__").then_some(context),
    };
    borders.windows(2).map(|ends| scenario(&template[ends[0]..ends[1]])).collect()
}
