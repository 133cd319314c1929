//! The traces that were recorded on an H200, each against its unchanged twin.

use latency_gate_core::explain::gpu::{self, GpuWork};
use latency_gate_core::explain::{Stage, Window};

use super::Trace;

fn recorded(name: &str, stage: Stage) -> GpuWork {
    let path = format!("{}/tests/fixtures/h200/traces/{name}.txt.xz", env!("CARGO_MANIFEST_DIR"));
    let mut bytes = Vec::new();
    lzma_rs::xz_decompress(&mut &std::fs::read(path).unwrap()[..], &mut bytes).unwrap();
    let text = String::from_utf8(bytes).unwrap();
    let span = |line: &str| {
        let mut times = line.strip_prefix("T ")?.split(' ').map(|time| time.parse().unwrap());
        Some(times.next()?..times.next()?)
    };
    let mut activities = Trace::parse(&text).unwrap().activities;
    activities.sort_by_key(|activity| activity.span_ns.start);
    GpuWork::of(&activities, &Window::of_turns(&Vec::from_iter(text.lines().filter_map(span))), stage).unwrap()
}

/// Each with the runs that it adds.
fn causes(baseline: &str, candidate: &str, stage: Stage) -> Vec<(String, f64)> {
    let found = gpu::causes(&recorded(baseline, stage), &recorded(candidate, stage), stage);
    found.iter().map(|cause| (cause.name.clone(), gpu::added_runs(cause).unwrap_or(0.0))).collect()
}

#[test]
fn a_token_has_the_recorded_work() {
    let token = recorded("candle-unchanged", Stage::Decoding);
    assert_eq!((token.kernels, token.reads, token.bytes_to_host), (580.0, 1.0, 4.0));
    assert!((token.time_ms - 2.006).abs() < 0.001, "{}", token.time_ms);
    assert_eq!(recorded("candle-unchanged", Stage::Prefill).kernels, 599.0);
    assert_eq!(recorded("candle-host-sample", Stage::Decoding).bytes_to_host, 513_024.0);
}

#[test]
fn nothing_is_named_between_unchanged_traces() {
    for [one, other] in [["candle-unchanged", "candle-again"], ["graph", "graph-again"], ["built-in-0", "built-in-1"]] {
        for stage in Stage::BOTH {
            assert_eq!([causes(one, other, stage), causes(other, one, stage)].concat(), [], "{one} {stage:?}");
        }
    }
}

#[test]
fn each_change_is_named() {
    let unchanged = "candle-unchanged";
    for (baseline, candidate, expected) in [
        (unchanged, "candle-cast", &[("cast_bf16_f32", 16.0), ("cast_f32_bf16", 16.0)][..]),
        (unchanged, "candle-cast-1", &[("cast_bf16_f32", 1.0), ("cast_f32_bf16", 1.0)]),
        (
            unchanged,
            "candle-sync",
            &[("cast_bf16_f32", 16.0), ("fast_sum_f32", 16.0), ("memcpy DtoH", 16.0), ("memcpy HtoD", 16.0)],
        ),
        (
            unchanged,
            "candle-sync-1",
            &[("cast_bf16_f32", 1.0), ("fast_sum_f32", 1.0), ("memcpy DtoH", 1.0), ("memcpy HtoD", 1.0)],
        ),
        (
            unchanged,
            "candle-weight-copy-1",
            &[("memcpy HtoD", 1.0), ("nvjet_sm90_tst_64x8_64x16_2x1_v_bz_NNT", 1.0), ("ucopy_bf16", 1.0)],
        ),
        (unchanged, "candle-host-sample", &[("memcpy DtoH", 0.0)]),
        ("candle-2048-unchanged", "candle-2048-cache-copy", &[("memcpy HtoD", 64.0), ("ucopy_f32", 64.0)]),
        ("graph", "graph-weight-copy-1", &[("memcpy DtoD", 1.0)]),
    ] {
        let mut found = causes(baseline, candidate, Stage::Decoding);
        found.sort_by(|a, b| a.0.cmp(&b.0));
        assert_eq!(found.iter().map(|(name, runs)| (&**name, *runs)).collect::<Vec<_>>(), expected, "{candidate}");
    }
}

#[test]
fn pytorchs_kernels_have_short_names() {
    let names = Vec::from_iter(recorded("eager", Stage::Decoding).operations.into_keys());
    assert!(names.iter().all(|name| !name.starts_with("_Z") && name.len() < 120), "{names:#?}");
    assert!(names.iter().any(|name| name == "at::native::vectorized_elementwise_kernel<silu_kernel>"), "{names:#?}");
}

#[test]
fn a_half_written_line_is_left_for_later_and_a_mangled_one_is_refused() {
    let trace = Trace::parse("V 130001 [0, 0, 0, 0]\nF 5 1\nF 9 2\nK 1 2 3 4 5 gem").unwrap();
    assert_eq!((trace.activities.len(), trace.flushed_ns, trace.dropped), (0, 9, 3));
    assert!(Trace::parse("K one 2 3 4 5 gemm\n").is_err());
}
