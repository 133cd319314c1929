//! The tables of an untimed pass: where one side's time goes, and what the GPU does.

use latency_gate_core::explain::gpu::{self, GpuWork};
use latency_gate_core::explain::profile::Hotspot;
use latency_gate_core::explain::{Cause, Explanation, Stage};

use super::causes;
use super::document::Block;
use crate::text::{self, amount, code, milliseconds};

/// A terminal shows only the largest.
const MOST_OPERATIONS: usize = 12;

/// Such as "`chat`, a token on 16-token prompts".
pub fn title(explanation: &Explanation) -> String {
    let Explanation { scenario, prompt_tokens, stage, .. } = explanation;
    format!("`{scenario}`, a {} on {prompt_tokens}-token prompts", causes::unit(*stage))
}

/// Of a side alone.
pub fn blocks(explanation: &Explanation) -> Vec<Block> {
    let time = explanation.timed_ms.map(|time| format!(", takes {}", milliseconds(time))).unwrap_or_default();
    let sentences = [vec![format!("{}{time}.", title(explanation))], causes::of_gpu(explanation)].concat();
    let mut blocks = vec![Block::Paragraph(sentences.join(" ")), hotspots(&explanation.hotspots)];
    blocks.extend([totals(explanation), operations(explanation, MOST_OPERATIONS)]);
    blocks
}

fn hotspots(hotspots: &[Hotspot]) -> Block {
    let row = |hotspot: &Hotspot| {
        vec![
            text::share(hotspot.share),
            milliseconds(hotspot.time_ms),
            format!("{}{}", code(&hotspot.name), if hotspot.is_waiting { ", waiting" } else { "" }),
            hotspot.called_from.as_deref().map(code).unwrap_or_default(),
        ]
    };
    Block::table(&[">share", ">time", "function", "under"], hotspots.iter().map(row))
}

pub fn totals(explanation: &Explanation) -> Block {
    let row = |(side, work): (_, &GpuWork)| {
        let side = if explanation.gpu.baseline.is_some() { format!("{side}") } else { String::new() };
        let counts = [work.kernels, work.reads].map(amount);
        let bytes = [work.bytes_to_host, work.bytes_to_gpu, work.bytes_within].map(text::bytes);
        [&[side, milliseconds(work.time_ms)][..], &counts, &bytes].concat()
    };
    let titles = ["side", ">GPU time", ">kernels", ">reads", ">to the host", ">to the GPU", ">within the GPU"];
    Block::table(&titles, explanation.gpu.named().map(row))
}

/// Largest growth first, which for a side alone is the largest time.
pub fn operations(explanation: &Explanation, most: usize) -> Block {
    let (none, is_compared) = (GpuWork::default(), explanation.gpu.baseline.is_some());
    let [baseline, candidate] =
        [&explanation.gpu.baseline, &explanation.gpu.candidate].map(|side| side.as_ref().unwrap_or(&none));
    let if_compared = |text: String| if is_compared { text } else { String::new() };
    let row = |operation: Cause| {
        let [before, after] = operation.counts.unwrap_or_default().map(amount);
        vec![
            code(&operation.name),
            if_compared(before),
            after,
            if_compared(milliseconds(operation.baseline_ms)),
            milliseconds(operation.candidate_ms),
            if_compared(format!("{:+.3} ms", operation.growth_ms())),
        ]
    };
    let titles = ["kernel or copy", ">baseline runs", ">runs", ">baseline time", ">time", ">change"];
    Block::table(&titles, gpu::side_by_side(baseline, candidate, Stage::Decoding).into_iter().take(most).map(row))
}
