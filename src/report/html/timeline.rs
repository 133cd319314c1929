//! Both sides' calls in a typical pass, on one axis of time.

use latency_gate_core::describe::Sides;
use latency_gate_core::judge::Role;
use latency_gate_core::route::{Span, span};

use super::escaped;
use crate::text::milliseconds;

const MOST_CALLS: usize = 200;

pub fn render(passes: &Sides<Vec<Span>>) -> String {
    let longest_ms = passes.named().map(|(_, calls)| span::end_ms(calls)).fold(f64::EPSILON, f64::max);
    let of_side = |(role, calls): (Role, &Vec<Span>)| {
        let path = span::critical_path(calls);
        let row = |call: &Span| {
            let [left, width] = [call.start_ms, call.duration_ms()].map(|time| 100.0 * time / longest_ms);
            let class = if path.contains(&call) { "" } else { " beside" };
            let tokens =
                |count: Option<usize>, word| count.map(|count| format!(", {count} tokens {word}")).unwrap_or_default();
            format!(
                "<code>{}</code><div><div class=\"bar {role}{class}\" style=\"margin-left:{left:.2}%;width:{width:.2}%\"></div></div><small>{}{}{}{}</small>",
                escaped(call.name.as_deref().unwrap_or_default()),
                milliseconds(call.duration_ms()),
                tokens(call.input_tokens, "in"),
                tokens(call.output_tokens, "out"),
                if call.failed() { ", failed" } else { "" },
            )
        };
        let shown = if calls.len() > MOST_CALLS {
            format!(", the first {MOST_CALLS} of {} calls", calls.len())
        } else {
            String::new()
        };
        let rows: String = calls.iter().take(MOST_CALLS).map(row).collect();
        format!("<b>{role}: {}{shown}</b>{rows}", milliseconds(span::end_ms(calls)))
    };
    let sides: String = passes.named().map(of_side).collect();
    format!(
        "<figure><figcaption>A typical pass. Pale calls are not on its critical path.</figcaption><div class=\"timeline\">{sides}</div></figure>\n"
    )
}
