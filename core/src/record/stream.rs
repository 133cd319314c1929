//! A stream's chunks as a record: which of them are timed, and what their times cover.

use super::Record;
use super::answer::{Answer, Counts, Miscount, Reasoning, TextSize};
use crate::metric::Metric;

/// A network and a busy machine can delay an event by this much.
const JITTER_MS: f64 = 25.0;
/// Chunks that are longer than this on average hold several tokens.
const MOST_CHARACTERS_A_TOKEN: usize = 6;

#[derive(Debug, Clone, Copy)]
pub struct Chunk {
    pub time_ms: f64,
    /// Empty where it held nothing that could be read.
    pub text: TextSize,
}

#[derive(Debug, Default)]
pub struct Stream {
    pub chunks: Vec<Chunk>,
    pub counts: Counts,
    pub reasoning: Reasoning,
    /// When the finish reason came.
    pub finished_ms: Option<f64>,
    /// When the last event came, which a caller waits for.
    pub ended_ms: f64,
    /// A server's parser keeps back the tokens that open a tool's call.
    pub calls_a_tool: bool,
}

impl Stream {
    /// `None` if no chunk held any text.
    pub fn record(&self) -> Option<Record> {
        let first_with_text = self.chunks.iter().position(|chunk| !chunk.text.is_empty())?;
        let mut timed: Vec<Chunk> = self.chunks.iter().filter(|chunk| !chunk.text.is_empty()).copied().collect();
        let mut counted = self.answer(&timed).record();
        if self.empty_chunks_are_tokens(&counted, timed.len()) {
            timed = self.chunks[first_with_text..].to_vec();
            counted = self.without_tokens_before(first_with_text, &counted);
        }

        // Chunks that came in one read show no gap between their tokens.
        let mut times_ms: Vec<f64> = timed.iter().map(|chunk| chunk.time_ms).collect();
        times_ms.dedup();
        let came_in_one_piece = times_ms.len() == 1 && counted.tokens() > 1;
        let counted_more_than_chunks = counted.tokens() > timed.len() + 1 && times_ms.len() > 1;
        let mut record = Record {
            ttft_ms: Some(times_ms[0]),
            gaps_ms: times_ms.windows(2).map(|pair| pair[1] - pair[0]).collect(),
            total_ms: came_in_one_piece.then_some(times_ms[0]),
            output_characters: Some(size_of_all(&timed).characters),
            first_chunk_tokens: self.tokens_at_the_start(&timed, counted.tokens()),
            ..counted
        };
        if record.first_chunk_tokens.is_some() {
            // For a script that divides the gaps by the count.
            record.tpot_ms = record.value(Metric::Tpot);
        }
        if record.miscount.is_none() && self.went_on(&record, timed.len()) {
            record.miscount = Some(Miscount::WentOn);
        }
        let is_unclear = self.calls_a_tool && !are_single_tokens(&timed[1..]) && counted_more_than_chunks;
        record.miscount = record.miscount.or(is_unclear.then_some(Miscount::TooMany));
        let finish_ms = self.ended_ms - times_ms[times_ms.len() - 1];
        Some(Record { finish_ms: (finish_ms > 0.0).then_some(finish_ms), ..record })
    }

    /// The tokens that had come when timing began, if they are several. Their share of the text tells how many.
    fn tokens_at_the_start(&self, timed: &[Chunk], tokens: usize) -> Option<usize> {
        let (first, later) = timed.split_at(timed.iter().position(|chunk| chunk.time_ms > timed[0].time_ms)?);
        let share = size_of_all(first).characters as f64 / size_of_all(timed).characters as f64;
        let by_text = ((tokens as f64 * share).round() as usize).max(first.len());
        let most = tokens - later.len();
        let count = if self.calls_a_tool && are_single_tokens(later) { most } else { by_text.min(most) };
        (count > 1).then_some(count)
    }

    fn answer(&self, timed: &[Chunk]) -> Answer {
        Answer { counts: self.counts, reasoning: self.reasoning, chunks: timed.len(), text: Some(size_of_all(timed)) }
    }

    /// Special tokens and parts of a character have no text. The count tells them from a server's keep-alive.
    fn empty_chunks_are_tokens(&self, counted: &Record, with_text: usize) -> bool {
        let (without_text, lacking) = (self.chunks.len() - with_text, counted.tokens() - with_text);
        lacking > 1 && without_text > 0 && lacking.abs_diff(without_text) <= 1 + lacking / 10
    }

    /// TTFT ends at the first text, so the tokens before it are hidden ones.
    fn without_tokens_before(&self, first_with_text: usize, counted: &Record) -> Record {
        let hidden = counted.hidden_tokens.unwrap_or(0) + first_with_text;
        let timed_chunks = self.chunks.len() - first_with_text;
        Record {
            output_tokens: Some(counted.tokens().saturating_sub(first_with_text).max(timed_chunks)),
            hidden_tokens: (hidden > 0).then_some(hidden),
            ..Record::success()
        }
    }

    fn went_on(&self, record: &Record, timed_chunks: usize) -> bool {
        // One more may be the end token.
        let each_token_was_timed = !record.counted_chunks && record.tokens() <= timed_chunks + 1;
        let Some((finished_ms, last_token_ms)) = self.finished_ms.zip(record.value(Metric::Total)) else {
            return false;
        };
        if each_token_was_timed || record.gaps_ms.is_empty() {
            return false;
        }
        let decoding_ms: f64 = record.gaps_ms.iter().sum();
        let usual_gap_ms = decoding_ms / record.gaps_ms.len() as f64;
        let silence_ms = finished_ms - last_token_ms;
        silence_ms > 3.0 * usual_gap_ms + JITTER_MS && silence_ms > decoding_ms / 10.0
    }
}

fn size_of_all(chunks: &[Chunk]) -> TextSize {
    chunks.iter().map(|chunk| chunk.text).sum()
}

fn are_single_tokens(chunks: &[Chunk]) -> bool {
    size_of_all(chunks).characters <= MOST_CHARACTERS_A_TOKEN * chunks.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chunks come 20 ms apart, and the finish reason with the last.
    fn stream(parts: &[(&str, usize)], output: Option<usize>) -> Stream {
        let texts = parts.iter().flat_map(|&(text, count)| std::iter::repeat_n(TextSize::of(text), count));
        let chunks: Vec<Chunk> =
            (1..).zip(texts).map(|(tick, text)| Chunk { time_ms: f64::from(tick) * 20.0, text }).collect();
        let finished_ms = chunks.last().map(|chunk| chunk.time_ms);
        Stream { chunks, counts: Counts { output, ..Counts::default() }, finished_ms, ..Stream::default() }
    }

    fn figures(stream: &Stream) -> (Option<f64>, Option<f64>, Option<Miscount>) {
        let record = stream.record().unwrap();
        assert_eq!(record.defect(), None);
        (record.ttft_ms, record.value(Metric::Tpot), record.miscount)
    }

    #[test]
    fn empty_chunks_are_timed_where_the_count_says_that_they_are_tokens() {
        let (word, empty) = (" word", "");
        assert_eq!(figures(&stream(&[(word, 4), (empty, 12)], Some(16))), (Some(20.0), Some(20.0), None));
        assert_eq!(figures(&stream(&[(word, 2), (empty, 12), (word, 2)], Some(16))), (Some(20.0), Some(20.0), None));
        let late_text = stream(&[(empty, 12), (word, 4)], Some(16));
        assert_eq!(figures(&late_text), (Some(260.0), Some(20.0), None));
        assert_eq!(late_text.record().unwrap().hidden_tokens, Some(12));
        let kept_alive = stream(&[(empty, 3), (word, 4), (empty, 9)], Some(4));
        assert_eq!(figures(&kept_alive), (Some(80.0), Some(20.0), None));
        assert!(stream(&[(empty, 4)], Some(4)).record().is_none());
    }

    #[test]
    fn tokens_that_came_with_the_first_are_not_part_of_decoding() {
        let bundled = stream(&[(&" word".repeat(24), 1), (" word", 8)], Some(32)).record().unwrap();
        assert_eq!((bundled.value(Metric::Tpot), bundled.tpot_ms, bundled.tokens()), (Some(20.0), Some(20.0), 32));
        assert_eq!([24, 25, 32].map(|token| bundled.time_to_token(token)), [20.0, 40.0, 180.0].map(Some));
        assert_eq!(figures(&stream(&[(" a b c d", 2)], Some(8))).1, Some(5.0));
        assert_eq!(figures(&stream(&[(" a b", 16)], Some(32))).1, Some(10.0));
        assert_eq!(figures(&stream(&[(&" word".repeat(8), 4)], Some(32))).1, Some(2.5));
        assert_eq!(figures(&stream(&[(" extraordinarily", 1), (" a", 7)], Some(8))).1, Some(20.0));
    }

    #[test]
    fn the_tokens_that_open_a_tools_call_are_not_part_of_decoding() {
        let call = |piece, pieces| Stream { calls_a_tool: true, ..stream(&[("find", 1), (piece, pieces)], Some(23)) };
        assert_eq!(figures(&call("\":\"", 12)), (Some(20.0), Some(20.0), None));
        assert_eq!(figures(&call("\"a\":\"b\",", 3)).2, Some(Miscount::TooMany));
    }

    #[test]
    fn the_total_ends_with_the_answer_and_tpot_with_its_last_token() {
        for chunks in [1, 4] {
            let late = Stream { ended_ms: 400.0, ..stream(&[(&" word".repeat(4 / chunks), chunks)], Some(4)) };
            let record = late.record().unwrap();
            assert_eq!(record.value(Metric::Total), Some(400.0));
            assert_eq!(record.value(Metric::Tpot), (chunks > 1).then_some(20.0));
        }
    }

    #[test]
    fn a_long_silence_at_the_end_is_doubted_unless_each_token_was_timed() {
        for (output, miscount) in [(Some(16), Some(Miscount::WentOn)), (None, Some(Miscount::WentOn)), (Some(9), None)]
        {
            let silent = Stream { finished_ms: Some(320.0), ..stream(&[(" word", 8)], output) };
            assert_eq!(figures(&silent).2, miscount);
        }
        assert_eq!(figures(&stream(&[(" word", 8)], Some(16))).2, None);
    }
}
