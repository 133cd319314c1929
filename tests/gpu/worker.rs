//! A worker that plays times recorded on an H200, for the kind of turns that it is given, beside the scripted NVML.
//!
//! | Variable | Default | Sets |
//! |---|---|---|
//! | RECORDINGS | | The folder of the recordings |
//! | ENGINE | `candle` | Or `casts`, whose side `b` is 4.2% slower, or `graph` |
//! | SIDE | `a` | Or `b`. Processes that are alive together play the same recorded moments |
//! | SEED | 0 | Which moments those are |
//! | PLAY | | `instant` reports the times without spending them |
//! | SLOWER | 1 | A factor on every time |
//! | LOAD_MS | 540 | The first process on a host with a file `fresh` takes 5.4 s, and 17 s for its first request |
//! | CARD | the first | The UUID of the card that it takes |
//! | MEMORY_MB, LEAK_MB | 3230, 0 | Its GPU memory, and what each request adds |
//! | CLAIM | | Refuses to start beside another process, as vLLM does |
//! | CAN_PACE | `true` | Whether it takes token turns |
//! | NO_DRIVER | | Loads no tracer. Otherwise, under one, it plays the trace that `cupti.c` is given |

mod driver;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Of a process's log times, as ten processes in token turns showed it.
const BETWEEN_PROCESSES: f64 = 0.0035;
const CASTS: f64 = 1.042;

fn setting<T: std::str::FromStr>(name: &str, usual: T) -> T {
    std::env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(usual)
}

fn host(name: &str) -> PathBuf {
    setting("SCRIPTED_GPU", PathBuf::new()).join(name)
}

fn say(message: &str) {
    println!("@latency-gate {message}");
}

fn after<'a>(line: &'a str, key: &str) -> &'a str {
    let rest = line.split_once(&format!("\"{key}\":")).unwrap_or_default().1;
    match rest.strip_prefix('[') {
        Some(list) => list.split(']').next().unwrap_or_default(),
        None => rest.split([',', '}']).next().unwrap_or_default(),
    }
}

fn random(key: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    (setting("SEED", 0_u64), key).hash(&mut hasher);
    hasher.finish()
}

/// Each request's TTFT and gaps.
fn recording(name: &str, side: &str) -> Vec<Vec<f64>> {
    let path = setting("RECORDINGS", PathBuf::new()).join(format!("{name}-{side}.jsonl"));
    let times = |line: &str| {
        let numbers = after(line, "ttft_ms").split(',').chain(after(line, "gaps_ms").split(','));
        numbers.map(|number| number.parse().unwrap()).collect()
    };
    std::fs::read_to_string(path).unwrap().lines().map(times).collect()
}

/// A sleep overshoots, so each one makes up for the last.
struct Clock {
    owed_ms: f64,
}

impl Clock {
    fn spend(&mut self, time_ms: f64) {
        if setting("PLAY", String::new()) == "instant" {
            return;
        }
        let start = Instant::now();
        self.owed_ms = self.owed_ms.max(-1.0) + time_ms;
        std::thread::sleep(Duration::from_secs_f64(self.owed_ms.max(0.0) / 1e3));
        self.owed_ms -= start.elapsed().as_secs_f64() * 1e3;
    }
}

fn hold(megabytes: u64) {
    let cards = std::fs::read_to_string(host("cards")).unwrap_or_default();
    let card = setting("CARD", cards.split(' ').next().unwrap_or_default().to_owned());
    let (id, draft) = (std::process::id(), host(&format!("draft-{}", std::process::id())));
    std::fs::write(&draft, format!("{card} {}", megabytes * 1_000_000)).unwrap();
    std::fs::rename(draft, host(&format!("processes/{id}"))).unwrap();
}

fn has_company() -> bool {
    let mut ids = host("processes").read_dir().unwrap().flatten().map(|entry| entry.file_name());
    ids.any(|id| id != *std::process::id().to_string() && PathBuf::from("/proc").join(id).exists())
}

/// Counts this start in that file.
fn count_start(name: &str) -> u64 {
    let mut starts = std::fs::File::options().create(true).append(true).open(host(name)).unwrap();
    starts.write_all(b".").unwrap();
    starts.metadata().unwrap().len()
}

/// The same for all processes of a round, once they have started.
fn round() -> u64 {
    let starts = |side: &str| host(&format!("starts-{side}")).metadata().map_or(0, |found| found.len());
    // Side `a` may be started alone beforehand, or stand for two sides.
    if has_company() && starts("b") > 0 { starts("b") } else { starts("a").max(starts("b")) }
}

fn main() {
    let (engine, side) = (setting("ENGINE", "candle".to_owned()), setting("SIDE", "a".to_owned()));
    let (in_turns, straight) = match engine.as_str() {
        "graph" => ("graph-1b-token-turns", "graph-1b-request-turns"),
        "casts" => ("candle-1b-casts-token-turns", "candle-1b-request-turns"),
        _ => ("candle-1b-token-turns", "candle-1b-request-turns"),
    };
    let recordings = [straight, in_turns].map(|name| ["a", "b"].map(|side| recording(name, side)));
    let is_traced = std::env::var_os("CUDA_INJECTION64_PATH").is_some();
    let life = count_start(&if is_traced { "traced".into() } else { format!("starts-{side}") });
    let play = if std::env::var_os("NO_DRIVER").is_none() { driver::initialize() } else { None };
    let normal = (0..12).map(|part| (random((&side, life, part)) % 1000) as f64 / 1e3).sum::<f64>() - 6.0;
    let factor = setting("SLOWER", 1.0) * (BETWEEN_PROCESSES * normal).exp();

    let (mut clock, is_fresh) = (Clock { owed_ms: 0.0 }, host("fresh").exists());
    let memory = setting("MEMORY_MB", 3230);
    hold(memory);
    let load_ms = if is_fresh { 5366.0 } else { setting("LOAD_MS", 540.0) };
    clock.spend(load_ms);
    if std::env::var_os("CLAIM").is_some() && has_company() {
        eprintln!(
            "ValueError: Free memory on device (13.9/139.8 GiB) on startup is less than desired GPU memory utilization"
        );
        std::process::exit(1);
    }
    let can_pace = setting("CAN_PACE", true);
    say(&format!(r#"{{"type":"ready","protocol":1,"load_ms":{load_ms},"device":"cuda:0","can_pace":{can_pace}}}"#));

    let mut lines = std::io::stdin().lines().map_while(Result::ok);
    let (mut served, mut moments) = (0, None);
    while let Some(run) = lines.next() {
        let (count, is_paced) = (after(&run, "output_tokens").parse().unwrap(), after(&run, "paced") == "true");
        let moments = *moments.get_or_insert_with(round);
        // A recording of unchanged code has a small change of its own, which swapping its sides takes out.
        let is_swapped = !(engine == "casts" && is_paced) && random((moments, served, "swap")).is_multiple_of(2);
        let requests = &recordings[usize::from(is_paced)][usize::from((side == "b") != is_swapped)];
        let recorded = &requests[random((moments, served)) as usize % requests.len()];
        // Only its token turns were recorded.
        let casts = if engine == "casts" && side == "b" && !is_paced { CASTS } else { 1.0 };
        let played = recorded[..1].iter().chain(recorded[1..].iter().cycle()).take(count);
        let mut times: Vec<f64> = played.map(|time| time * factor * casts).collect();
        if served == 0 {
            times[0] += if is_fresh { 16_840.0 } else { 185.0 };
            let _ = std::fs::remove_file(host("fresh"));
        }
        served += 1;
        hold(memory + served * setting("LEAK_MB", 0));
        for (position, time) in (0..).zip(&mut times) {
            if is_paced {
                say(r#"{"type":"waiting"}"#);
                lines.next();
            }
            match play {
                Some(play) => *time = play(position),
                None => clock.spend(*time),
            }
        }
        let (prompt, ttft, gaps) = (after(&run, "tokens").split(',').count(), times[0], &times[1..]);
        say(&format!(r#"{{"type":"done","input_tokens":{prompt},"ttft_ms":{ttft},"gaps_ms":{gaps:?}}}"#));
    }
    clock.spend(100.0);
}
