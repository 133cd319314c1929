//! A differential flame graph. A box is as wide as the candidate's time, and its colour is its change.

use latency_gate_core::explain::flame::Flame;

use super::escaped;
use crate::text::milliseconds;

const ROW: usize = 19;
/// A report may be a stranger's.
const DEEPEST: usize = 256;
/// Of a box's own time. A smaller change is drawn as none, since it is as likely noise.
const LEAST_CHANGE: f64 = 0.03;

pub fn render(flames: &[Flame]) -> String {
    let flames: Vec<&Flame> = flames.iter().filter(|flame| flame.depth < DEEPEST).collect();
    let total_ms: f64 = flames.iter().filter(|flame| flame.depth == 0).map(|flame| flame.candidate_ms).sum();
    if total_ms <= 0.0 {
        return String::new();
    }
    // Where the next box of each depth begins.
    let mut starts = [0.0; DEEPEST + 1];
    let mut boxes = String::new();
    for flame in &flames {
        let (start, width) = (starts[flame.depth], flame.candidate_ms / total_ms * 100.0);
        starts[flame.depth] += width;
        starts[flame.depth + 1] = start;
        boxes += &format!(
            "<svg x=\"{start:.2}%\" y=\"{}\" width=\"{width:.2}%\" height=\"{}\"><title>{}</title>\
             <rect width=\"100%\" height=\"100%\" style=\"fill: {}\"/><text x=\"4\" y=\"13\">{}</text></svg>\n",
            flame.depth * ROW,
            ROW - 1,
            escaped(&tooltip(flame)),
            colour(flame),
            escaped(&label(flame)),
        );
    }
    let height = ROW * (flames.iter().map(|flame| flame.depth).max().unwrap_or(0) + 1);
    format!(
        "<svg class=\"flames\" height=\"{height}\" role=\"img\" aria-label=\"flame graph\">\n{boxes}</svg>\n\
         <p><small>Each function stands under its caller, as wide as its time in the candidate. Red has grown and blue \
         has shrunk, the more the deeper. Point at a box for its times.</small></p>\n"
    )
}

/// A box has little room, and the end of a path says the most.
fn label(flame: &Flame) -> String {
    let start = flame.name.rmatch_indices("::").nth(1).map_or(0, |(place, _)| place + 2);
    format!("{}{}", &flame.name[start..], if flame.is_waiting { " (waiting)" } else { "" })
}

fn tooltip(flame: &Flame) -> String {
    let before = flame.baseline_ms.map(|time| format!("{} to ", milliseconds(time))).unwrap_or_default();
    format!("{}: {before}{}", flame.name, milliseconds(flame.candidate_ms))
}

fn colour(flame: &Flame) -> String {
    let before = flame.baseline_ms.unwrap_or(flame.candidate_ms);
    let change = (flame.candidate_ms - before) / flame.candidate_ms.max(before);
    let hue = if change > 0.0 { "--regression" } else { "--series-1" };
    let strength = if change.abs() > LEAST_CHANGE { 60.0 * change.abs().sqrt() } else { 0.0 };
    format!("color-mix(in srgb, var({hue}) {strength:.0}%, var(--rule))")
}
