use std::path::Path;

use latency_gate_core::plan::Prefix;
use latency_gate_core::record::Output;
use serde_json::json;

use super::*;

fn requests(lengths: &[usize]) -> Requests {
    Requests::new("t", Prompts::Tokens(lengths.to_vec()), 9)
}

fn of(requests: &Requests, seed: u64) -> Workload {
    Workload::new(requests, Files::in_folder(Path::new("")), seed).unwrap()
}

/// With this as every file's text.
fn with_file<T>(text: &str, read: impl FnOnce(Files) -> Result<T>) -> Result<T> {
    read(Files { folder: Path::new(""), committed: Some(&|_| Ok(Some(text.to_owned()))) })
}

fn from_file() -> Requests {
    Requests::new("t", Prompts::File("prompts".into()), 9)
}

fn of_file(text: &str) -> Workload {
    with_file(text, |files| Workload::new(&from_file(), files, 0)).unwrap()
}

fn sizes(workload: &Workload) -> Vec<usize> {
    workload.requests.iter().map(Request::size).collect()
}

#[test]
fn every_length_is_asked_equally_often() {
    assert_eq!(sizes(&of(&requests(&[3, 5, 7]), 0)), [3, 5, 7, 3, 5, 7]);
}

#[test]
fn the_seed_sets_the_ids_and_not_the_fingerprint() {
    let first = |seed| of(&requests(&[16]), seed).request(0);
    assert!(first(1) == first(1) && first(1).prompt != first(2).prompt);
    assert_eq!(of(&requests(&[16]), 2).fingerprint(), hash_bytes("16 9 1"));
    assert_eq!(of_file("hi\n").fingerprint(), hash_bytes(format!("{} 9 1", hash_bytes("hi"))));
}

#[test]
fn sampling_is_seeded_by_request_and_is_part_of_the_fingerprint() {
    let sampling = Some(Sampling { temperature: 0.8, top_p: Some(0.9), top_k: None });
    let sampled = |seed| of(&Requests { sampling, ..requests(&[16]) }, seed);
    let seeds = |seed| Vec::from_iter(sampled(seed).requests.iter().map(|request| request.sampling.unwrap().seed));
    assert!(seeds(1) == seeds(1) && seeds(1) != seeds(2) && seeds(1)[0] != seeds(1)[1]);
    assert_eq!(sampled(1).request(0).with_prompt_cut_to(2).cut_to(2).sampling.unwrap().top_p, Some(0.9));
    assert_eq!(sampled(1).fingerprint(), sampled(2).fingerprint());
    assert_ne!(sampled(1).fingerprint(), of(&requests(&[16]), 1).fingerprint());
}

#[test]
fn lengths_from_a_file_a_trace_or_a_prefix_keep_to_the_limit_on_a_round() {
    let trace = Arrivals::Trace { file: "trace".into(), scale: 1.0, columns: Vec::new() };
    let load = Some(Load { arrivals: Some(trace), concurrency: None });
    for (requests, text) in [
        (
            Requests { prompts: Prompts::FromTrace, load, ..from_file() },
            "time_ms,input_tokens\n0,1\n1,9000000\n".into(),
        ),
        (from_file(), "word ".repeat(20_000)),
        (Requests { prefix: Some(Prefix::Tokens(20_000)), ..requests(&[1]) }, String::new()),
    ] {
        let with = |count| with_file(&text, |files| Workload::new(&Requests { count, ..requests.clone() }, files, 0));
        assert!(with(Some(MOST_REQUESTS)).unwrap_err().cause.contains("limit of 100 million"));
        assert!(with(Some(4)).is_ok());
    }
}

#[test]
fn no_prompt_of_a_run_comes_twice_and_the_first_timed_ones_are_as_written() {
    let texts = of_file("why is the sky blue\nhello\n");
    assert_eq!(texts.request(0).run(1, false).prompt, Prompt::Text("why is the sky blue".into()));
    for one in [texts, of(&requests(&[4, 16]), 0)] {
        let mut twins = [one.clone(), one];
        never_repeat(["a", "b"].into_iter().zip(&mut twins).collect());
        let rounds = twins.iter().flat_map(|twin| (0..5).map(|round| twin.for_round(round)));
        let of_round = |round: Workload| (0..20).flat_map(move |number| [round.request(number), round.aside(number)]);
        let all = Vec::from_iter(rounds.flat_map(of_round).chain((0..20).map(|number| twins[0].spare(number, 16))));
        let prompts = BTreeSet::from_iter(all.iter().map(|request| format!("{:?}", request.run(1, false).prompt)));
        assert_eq!([prompts.len(), BTreeSet::from_iter(all.iter().map(|request| request.nonce)).len()], [420; 2]);
    }
}

#[test]
fn a_later_turn_begins_with_the_prefix_the_turn_before_and_its_answer() {
    let workload = of(&Requests { turns: Some(2), prefix: Some(Prefix::Tokens(5)), ..requests(&[8]) }, 0);
    let mut later = workload.request(1);
    later.history[0].take_answer(&Output { tokens: vec![1, 2], text: " so on".into(), ..Output::default() });
    let [first, later, other] = [workload.request(0), later, workload.request(2)].map(|request| request.run(1, false));
    let [Prompt::Tokens(a), Prompt::Tokens(b), Prompt::Tokens(c)] = [&first.prompt, &later.prompt, &other.prompt]
    else {
        panic!("{later:?}")
    };
    assert_eq!((a.len(), b.len(), &b[..15]), (13, 23, &[a, &[1, 2][..]].concat()[..]));
    assert!(a[..5] == c[..5] && a[5..] != c[5..]);
    assert!(later.as_text.unwrap().starts_with(&(first.as_text.unwrap() + " so on")));
    assert!(
        first.conversation.is_some()
            && first.conversation == later.conversation
            && first.conversation != other.conversation
    );
}

#[test]
fn each_side_has_its_own_system_message_for_the_same_users() {
    let file = |rows: &[(&str, &str)]| -> String {
        let row = |(system, user): &(&str, &str)| {
            format!("{}\n", json!({ "messages": [message::new("system", system), message::new("user", user)] }))
        };
        rows.iter().map(row).collect()
    };
    let systems = |workload: &[(&str, &str)], side: &[(&str, &str)]| {
        let own =
            with_file(&file(side), |files| of_file(&file(workload)).applications_of(&from_file(), files)).unwrap();
        own.values().map(|application| message::text(&application.system[0])).collect::<String>()
    };
    assert_eq!(systems(&[("A", "1"), ("B", "2")], &[("D", "2"), ("C", "1")]), "CD");
    assert_eq!(systems(&[("A", "1"), ("A", "2"), ("B", "3")], &[("C", "1"), ("B", "3")]), "CCB");
    assert_eq!(systems(&[("A", "1"), ("A", "2")], &[("C", "3")]), "CC");
    assert_eq!(systems(&[("A", "1"), ("B", "2")], &[("B", "2")]), "AB");
    assert_eq!(of_file(&file(&[("A", "1")])).fingerprint(), of_file(&file(&[("AAA", "1")])).fingerprint());
}

#[test]
fn a_dealt_set_is_sent_once_with_the_same_mix_in_every_round_and_a_random_lead() {
    let dealt = |requests: &Requests| Workload::dealt(requests, Files::in_folder(Path::new("")), 0, 10).unwrap();
    let hands: Vec<Workload> = (0..10).map(|round| dealt(&requests(&[3, 50])).for_round(round)).collect();
    assert!(hands.iter().all(|hand| sizes(hand).iter().sum::<usize>() == 5 * 53));
    let leads = hands.iter().flat_map(|hand| (0..10).filter(|&request| hand.last_side_leads(request))).count();
    assert!((35..=65).contains(&leads) && hands[0].coins != hands[1].coins, "{leads}");
    let hand = dealt(&Requests { turns: Some(2), ..requests(&[3, 50]) }).for_round(3);
    assert!(hand.requests.chunks(2).all(|turns| turns[0].turn == Some(1) && turns[1].turn == Some(2)));
}
