use std::path::Path;

use latency_gate_core::batching::simulate::{Fate, simulate};
use latency_gate_core::batching::tune::{Budget, tune};
use latency_gate_core::batching::*;
use latency_gate_core::metric::Statistic;
use latency_gate_core::stats::describe::{mean, quantile};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::pbtxt::{self, Field, Value};
use crate::error::{Exit, Result};

fn read(text: &str) -> Result<Settings> {
    crate::batching::parse(text, Path::new("config.pbtxt")).map(|(settings, _)| settings)
}

fn linear_costs(fixed_ms: f64, item_ms: f64) -> Costs {
    Costs::new([1, 2, 4, 8, 16].map(|size| (size, fixed_ms + item_ms * size as f64)).into()).unwrap()
}

/// Arrivals and batches are written `ITEMS@SECOND`, and a `'` marks another shape. Batches take no time.
/// The batcher is frozen until `hold` requests are queued.
fn batches(settings: &Settings, arrivals: &str, hold: usize) -> String {
    let (mut batcher, mut formed) = (Batcher::new(settings), Vec::new());
    let mut run_at = |batcher: &mut Batcher, now: f64| {
        while let Some(Outcome::Started { instance, batch }) = batcher.poll(now) {
            formed.push(format!("{}@{}", batch.iter().map(|request| request.size).sum::<usize>(), now / 1e3));
            batcher.release(instance);
        }
    };
    for (id, arrival) in arrivals.split(' ').enumerate() {
        let (size, second) = arrival.trim_end_matches('\'').split_once('@').unwrap();
        let arrival_ms = second.parse::<f64>().unwrap() * 1e3;
        batcher.arrive(Request { id, arrival_ms, size: size.parse().unwrap(), shape: arrival.matches('\'').count() });
        if id + 1 >= hold {
            run_at(&mut batcher, arrival_ms);
        }
    }
    while let Some(alarm) = batcher.next_alarm_ms() {
        run_at(&mut batcher, alarm);
    }
    formed.join(" ")
}

/// The cases of Triton's own `L0_batcher` test, whose model has an input of any length.
#[test]
fn the_seventeen_upstream_cases_give_their_batches() {
    let with = |batching: &str| {
        read(&format!("max_batch_size: 8 input {{ dims: -1 }} dynamic_batching {{ {batching} }}")).unwrap()
    };
    let delayed = with("preferred_batch_size: [2, 6] max_queue_delay_microseconds: 10000000");
    let prompt = with("preferred_batch_size: [4, 6]");
    for (settings, arrivals, hold, expected) in [
        (&delayed, "2@0 6@1", 0, "2@0 6@1"),
        (&delayed, "1@0", 0, "1@10"),
        (&delayed, "3@0", 0, "3@10"),
        (&delayed, "7@0", 0, "7@0"),
        (&delayed, "1@0 3@1", 0, "4@10"),
        (&delayed, "3@0 7@1", 0, "3@1 7@1"),
        (&delayed, "3@0 4@1", 0, "3@1 4@11"),
        (&delayed, "1@0 1@0", 0, "2@0"),
        (&delayed, "3@0 4@1", 2, "3@1 4@11"),
        (&delayed, "3@0 4@0 1@11", 3, "8@11"),
        (&delayed, "1@0 1@0 1@0 1@0 1@0 1@0", 6, "6@0"),
        (&delayed, "1@0 1@0 1@1", 3, "2@1 1@11"),
        (&delayed, "1@0 1@1'", 0, "1@1 1@11"),
        (&prompt, "1@0 1@0 1@0 1@0", 4, "4@0"),
        (&prompt, "1@0 1@0 1@0 1@0 1@0", 5, "4@0 1@0"),
        (&prompt, "1@0 1@0 1@0 1@0 1@0 1@0 1@0", 7, "6@0 1@0"),
        (&prompt, "1@0 1@0 1@0", 3, "3@0"),
    ] {
        assert_eq!(batches(settings, arrivals, hold), expected, "{arrivals}");
    }
}

#[test]
fn mean_and_p99_are_within_a_tenth_of_every_recording_of_a_real_triton() {
    let recordings = include_str!("../../tests/fixtures/triton-runs.jsonl");
    for line in recordings.lines() {
        let run: serde_json::Value = serde_json::from_str(line).unwrap();
        let numbers = |key: &str| serde_json::from_value::<Vec<f64>>(run[key].clone()).unwrap();
        let (arrivals, real) = (numbers("send_ms"), numbers("latency_ms"));
        let costs = linear_costs(40.0 + run["overhead_ms"].as_f64().unwrap(), 5.0);
        let simulated =
            simulate(&read(run["config"].as_str().unwrap()).unwrap(), &arrivals, &costs).unwrap().latencies_ms();
        let errors = [mean(&simulated) / mean(&real) - 1.0, quantile(&simulated, 0.99) / quantile(&real, 0.99) - 1.0];
        println!("{}: mean {:+.1}%, p99 {:+.1}%", run["name"], errors[0] * 100.0, errors[1] * 100.0);
        assert!(
            simulated.len() == real.len() && errors.iter().all(|error| error.abs() < 0.1),
            "{}: {errors:?}",
            run["name"]
        );
    }
    assert_eq!(recordings.lines().count(), 14);
}

#[test]
fn the_queue_policies_and_the_textbook_cases_hold() {
    let latencies = |config: &str, arrivals: &[f64]| {
        let run = simulate(&read(config).unwrap(), arrivals, &linear_costs(10.0, 0.0)).unwrap();
        let latency = |fate: &Fate| if let Fate::Served { latency_ms, .. } = fate { *latency_ms } else { -1.0 };
        run.fates.iter().map(latency).collect::<Vec<_>>()
    };
    let gathered = "max_batch_size: 8 dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 5000 }";
    assert_eq!(latencies(gathered, &[0.0, 1.0, 2.0, 4.0]), [14.0, 13.0, 12.0, 10.0]);
    assert_eq!(latencies("max_batch_size: 8", &[0.0; 100])[99], 1000.0);
    let policy = |policy: &str| {
        latencies(
            &format!("max_batch_size: 1 dynamic_batching {{ default_queue_policy {{ {policy} }} }}"),
            &[0.0, 1.0, 2.0, 19.0],
        )
    };
    assert_eq!(policy("max_queue_size: 1"), [10.0, 19.0, -1.0, 11.0]);
    assert_eq!(policy("default_timeout_microseconds: 15000"), [10.0, 19.0, -1.0, 11.0]);
    assert_eq!(policy("default_timeout_microseconds: 15000 timeout_action: DELAY"), [10.0, 19.0, 38.0, 11.0]);
}

#[test]
fn tuning_takes_the_fewest_instances_and_prints_what_it_simulated() {
    let arrivals: Vec<f64> = (0..2000).map(|index| f64::from(index) * 5.0).collect();
    let best = |limit_ms| {
        let budget = Budget { statistic: Statistic::Percentile(99.0), limit_ms };
        tune(&read("max_batch_size: 16").unwrap(), &arrivals, &linear_costs(40.0, 5.0), budget, 4).unwrap().best
    };
    // One instance serves at most 133 of the 200 a second.
    let roomy = best(5000.0);
    assert_eq!((roomy.meets_budget, roomy.settings.instances), (true, 2));
    assert_eq!(read(&super::to_pbtxt(&roomy.settings)).unwrap(), roomy.settings);
    assert!(!best(45.0).meets_budget);
}

const FULL: &str = r#"# a comment with ${nothing}
name: "a\x41\101" 'b\n'; backend : "onnxruntime"
max_batch_size: 0x10,
input [ { name: "in", dims: [ 1, -1 ] }, < dims: 3 > ] output []
instance_group [ { count: 2 kind: KIND_GPU gpus: [ 0, 1 ] }, { kind: KIND_CPU }, { kind: KIND_CPU passive: True } ]
dynamic_batching: {
  preferred_batch_size: [ 010 ] preferred_batch_size: 4
  max_queue_delay_microseconds: 2500
  priority_levels: 2 default_priority_level: 2
  priority_queue_policy { key: 2 value: { max_queue_size: 9 } }
}
model_warmup { batch_size: 16 count: 2 inputs { key: "in" value { zero_data: true } } }
"#;

#[test]
fn every_form_of_the_syntax_is_read() {
    assert_eq!(pbtxt::parse(FULL).unwrap()[0].value, Value::Text("aAAb\n".into()));
    let Settings { max_batch_size, preferred, delay_ms, policy, forms_ahead, by_shape, instances, warm_up, .. } =
        read(FULL).unwrap();
    assert_eq!((max_batch_size, preferred, delay_ms, policy.max_queue_size), (16, vec![4, 8], 2.5, Some(9)));
    assert_eq!((forms_ahead, by_shape, instances, warm_up), (false, true, 6, vec![16, 16]));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (from, to, line, message) in [
        ("0x10", "${triton_max_batch_size}", 3, "`${triton_max_batch_size}` is an unfilled placeholder"),
        ("onnxruntime", "${backend}", 2, "unfilled"),
        ("onnxruntime", "vllm", 2, "token by token"),
        ("output []", "sequence_batching { }", 4, "`sequence_batching` is not modelled"),
        ("output []", "max_batch_size: 4", 4, "given twice"),
        ("size: 4", "size: 17", 7, "from 1 to `max_batch_size`"),
        ("_microseconds", "_milliseconds", 8, "did you mean `max_queue_delay_microseconds`?"),
        ("2500", "2.5", 8, "whole number"),
        (": 2500", " 2500", 8, "expected `:`"),
        ("key: 2", "key: 3", 10, "out of range"),
        ("priority_levels", "preserve_ordering: true priority_levels", 9, "cannot be preserved"),
        ("KIND_GPU", "KIND_CPU", 5, "`gpus` cannot stand"),
        ("[ 0, 1 ]", "[ 0, 1, ]", 5, "expected a value"),
        ("true } } }", "true } }", 13, "the file ends"),
        ("output []", &"output {".repeat(100_000), 4, "nested more than"),
    ] {
        let shown = read(&FULL.replace(from, to)).expect_err(message).to_string();
        assert!(shown.starts_with(&format!("config.pbtxt:{line}: ")) && shown.contains(message), "{shown}");
    }
}

fn trees() -> impl Strategy<Value = Vec<Field>> {
    let field = |(name, value)| Field { name, line: 1, value };
    let leaf = prop_oneof!["-?[A-Z0-9_.]{1,5}".prop_map(Value::Word), "[a-c#{}\"'\\\\\n é]{0,6}".prop_map(Value::Text)];
    let value = leaf.prop_recursive(4, 24, 4, move |inner| {
        prop::collection::vec(("[a-z_]{1,4}", inner).prop_map(field), 0..4).prop_map(Value::Message)
    });
    prop::collection::vec(("[a-z_]{1,4}", value).prop_map(field), 0..5)
}

fn written(fields: &[Field], style: usize) -> String {
    let one = |(index, Field { name, value, .. }): (usize, &Field)| {
        let style = style / (index + 1);
        let value = match value {
            Value::Word(word) => word.clone(),
            Value::Text(text) => format!("{text:?}"),
            Value::Message(inner) if style.is_multiple_of(2) => format!("{{{}}}", written(inner, style / 2)),
            Value::Message(inner) => format!("< {} >", written(inner, style / 2)),
        };
        let value = if style.is_multiple_of(5) { format!("[{value}]") } else { value };
        format!("{name}{}{value}{}", [":", " : "][style / 7 % 2], [" ", ",", ";"][style % 3])
    };
    fields.iter().enumerate().map(one).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_tree_is_read_back_however_it_is_written(tree in trees(), style in 0..100_000_usize) {
        prop_assert_eq!(pbtxt::parse(&written(&tree, style)).unwrap(), tree);
    }

    #[test]
    fn a_damaged_file_is_refused_by_line_or_gives_sound_settings(
        start in 0..FULL.len(),
        removed in 0..12_usize,
        inserted in "[-:{}\\[\\]<>,;#$\\\\'\"\\n é0-9xu]{0,4}",
    ) {
        match read(&format!("{}{inserted}{}", &FULL[..start], &FULL[(start + removed).min(FULL.len())..])) {
            Ok(settings) => prop_assert!(settings.is_sound()),
            Err(error) => prop_assert!(error.exit == Exit::WrongInput && error.cause.starts_with("config.pbtxt:")),
        }
    }

    #[test]
    fn every_request_is_served_once_in_a_batch_that_fits(
        gaps in prop::collection::vec(prop_oneof![Just(0.0), 0.0..30.0_f64], 1..80),
        preferred in prop::collection::btree_set(1..=8_usize, 0..3),
        delay_ms in prop_oneof![Just(0.0), 0.1..80.0_f64],
        instances in 1..4_usize,
        forms_ahead: bool,
    ) {
        let preferred = preferred.into_iter().collect();
        let settings = Settings { max_batch_size: 8, dynamic: true, preferred, delay_ms, instances, forms_ahead, ..Settings::default() };
        let arrivals: Vec<f64> = (1..=gaps.len()).map(|count| gaps[..count].iter().sum()).collect();
        for fate in simulate(&settings, &arrivals, &linear_costs(20.0, 2.0)).unwrap().fates {
            prop_assert!(matches!(fate, Fate::Served { queue_ms: 0.0.., batch_size: 1..=8, .. }), "{:?}", fate);
        }
    }
}
