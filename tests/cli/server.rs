//! A scripted model server on loopback. A request's `model` is its script: `ttft=50,gap=10` or `ttft=50+gap=10`.
//!
//! | Word | Meaning |
//! |---|---|
//! | `ttft`, `gap` | Times in ms, from when the request has been read |
//! | `spread` | The mean of an exponential time that is added to `ttft` |
//! | `tokens`, `chunk` | The answer's length in place of the cap, and the tokens in a chunk |
//! | `gather` | Nothing is answered until so many requests have come |
//! | `fault`, `every` | `status`, `event`, `empty`, `cut`, `drop`, `hang` or `key`, on every so manyth request |
//! | `cold` | The first request of each length in words is refused |
//! | `least` | A cap under this many tokens is refused |
//! | `keep` | A connection serves so many requests, and drops the next. Without it, it is closed after one |
//! | `refuses` | A request with this field is refused |
//! | `says` | The word that every token is |
//! | `context` | It reads no more words than this, and counts those that it reads |
//! | `slots` | With `slots=1` it answers one request at a time |
//! | `exact` | The last stretch before a token is spun and not slept |

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// Each request's head, which ends in the client's address, and its body.
pub type Seen = Arc<Mutex<Vec<(String, Value)>>>;

/// Serves until the process ends. `script` comes before each request's own. Port 0 is any free one.
pub fn start(port: u16, script: &str) -> (u16, Seen) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    let (port, seen, script) = (listener.local_addr().unwrap().port(), Seen::default(), script.trim().to_owned());
    let shared = Arc::clone(&seen);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (seen, script) = (Arc::clone(&shared), script.clone());
            std::thread::spawn(move || serve(&stream, &script, &seen));
        }
    });
    (port, seen)
}

pub fn read_request(stream: &TcpStream) -> io::Result<(String, Value)> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    Ok((head, serde_json::from_slice(&body).unwrap_or_default()))
}

fn whole(mut stream: &TcpStream, status: u16, body: Value) -> io::Result<()> {
    let body = body.to_string();
    let head =
        format!("HTTP/1.1 {status} X\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n", body.len());
    stream.write_all((head + &body).as_bytes())
}

fn serve(stream: &TcpStream, usual: &str, seen: &Seen) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (head, body) = read_request(stream)?;
    let mut words = body["model"].as_str().unwrap_or_default().split(',');
    let kept_for: Option<usize> = words.find_map(|word| word.strip_prefix("keep=")?.parse().ok());
    answer(stream, (head, body), usual, seen)?;
    for served in 1..=kept_for.unwrap_or(0) {
        let next = read_request(stream)?;
        if next.0.is_empty() || Some(served) == kept_for {
            break;
        }
        answer(stream, next, usual, seen)?;
    }
    Ok(())
}

fn answer(mut stream: &TcpStream, (head, body): (String, Value), usual: &str, seen: &Seen) -> io::Result<()> {
    let start = Instant::now();
    if head.starts_with("get") {
        let is_known = head.starts_with("get /health ") || head.contains("models");
        return whole(stream, if is_known { 200 } else { 404 }, json!({ "data": [{ "id": "listed" }] }));
    }
    let path = head.split(' ').nth(1).unwrap_or_default();
    let model = body["model"].as_str().or(path.split('/').nth(3)).unwrap_or_default();
    let script: HashMap<&str, &str> =
        usual.split(',').chain(model.split([',', '+'])).filter_map(|word| word.split_once('=')).collect();
    static SLOT: Mutex<()> = Mutex::new(());
    let slot = script.contains_key("slots").then(|| SLOT.lock());
    let start = if slot.is_some() { Instant::now() } else { start };
    let number = |name: &str, usual: f64| script.get(name).map_or(usual, |text| text.parse().unwrap());
    let words = |body: &Value| body["messages"].to_string().split([' ', '.', ',', ':', '?']).count();
    let (count, is_new_length) = {
        let mut seen = seen.lock().unwrap();
        let is_new_length = seen.iter().all(|(_, earlier)| words(earlier) != words(&body));
        seen.push((format!("{head}{}", stream.peer_addr()?), body.clone()));
        (seen.len(), is_new_length)
    };
    if is_new_length && script.contains_key("cold") {
        return whole(stream, 503, json!({ "error": { "message": "compiling" } }));
    }
    let cap = body["max_tokens"].as_f64().or(body["max_completion_tokens"].as_f64()).unwrap_or(16.0);
    if cap < number("least", 0.0) {
        return whole(stream, 400, json!({ "error": { "message": "min_tokens is over max_tokens" } }));
    }
    if let Some(field) = script.get("refuses").filter(|field| body.get(field).is_some()) {
        return whole(stream, 400, json!({ "error": { "message": format!("`{field}` is not supported") } }));
    }
    // The first request is the warm-up.
    while count > 1 && (seen.lock().unwrap().len() as f64) <= number("gather", 0.0) {
        std::thread::sleep(Duration::from_millis(20));
    }
    let fault = script.get("fault").copied().filter(|_| count % number("every", 1.0) as usize == 0).unwrap_or_default();
    let ttft_ms = number("ttft", 0.0) - number("spread", 0.0) * uniform(count).ln();
    let wait_for = |token: usize| {
        let due = start + Duration::from_secs_f64((ttft_ms + number("gap", 1.0) * token as f64) / 1e3);
        let spun = Duration::from_millis(number("exact", 0.0) as u64);
        std::thread::sleep(due.saturating_duration_since(Instant::now() + spun));
        while Instant::now() < due {}
    };
    match fault {
        "status" => return whole(stream, 500, json!({ "error": { "message": "it broke" } })),
        "key" => return whole(stream, 401, json!({ "error": { "message": format!("refused: {head}") } })),
        "drop" => return Ok(()),
        "hang" => return stream.read(&mut [0]).map(drop),
        _ if path.ends_with("/infer") => {
            wait_for(0);
            return whole(
                stream,
                200,
                json!({ "model_name": "tensor", "model_version": "1", "outputs": [{ "data": [1] }] }),
            );
        }
        _ if path.ends_with("/embeddings") || path.ends_with("/rerank") => {
            let texts = body["input"].as_array().or(body["documents"].as_array()).map_or(0, Vec::len);
            return whole(
                stream,
                200,
                json!({ "data": vec![json!({ "embedding": [0.5], "relevance_score": 0.5 }); texts] }),
            );
        }
        _ if body["stream"] == false => {
            wait_for(cap as usize);
            let choice = json!({ "message": { "content": " word".repeat(cap as usize) }, "finish_reason": "length" });
            return whole(stream, 200, json!({ "choices": [choice], "usage": { "completion_tokens": cap } }));
        }
        _ => {}
    }

    // Like llama-server, it promises to keep the connection even where it then closes it.
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: keep-alive\r\ntransfer-encoding: chunked\r\n\r\n")?;
    let mut send = |events: &[Value]| {
        let event = |data: &Value| format!("data: {}\n\n", data.as_str().map_or(data.to_string(), str::to_owned));
        let text: String = events.iter().map(event).collect();
        stream.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes())
    };
    let tokens = if fault == "empty" { 0 } else { number("tokens", cap) as usize };
    let read = script.get("context").map_or(9, |_| words(&body).min(number("context", 0.0) as usize));
    let word = format!(" {}", script.get("says").unwrap_or(&"word"));
    let (opening, token, closing) = events(path, &word, [read, tokens], tokens < cap as usize);
    send(&[opening])?;
    for index in (0..tokens).step_by(number("chunk", 1.0) as usize) {
        wait_for(index);
        send(std::slice::from_ref(&token))?;
        match fault {
            "cut" => return Ok(()),
            "event" => return send(&[json!({ "error": { "message": "overloaded" } }), json!("[DONE]")]),
            _ => {}
        }
    }
    send(&closing)?;
    send(&[])
}

/// What comes before the tokens, a chunk of them, and what comes after.
fn events(path: &str, word: &str, [read, tokens]: [usize; 2], stopped: bool) -> (Value, Value, Vec<Value>) {
    if path.ends_with("/messages") {
        let reason = if stopped { "end_turn" } else { "max_tokens" };
        return (
            json!({ "type": "message_start", "message": { "model": "scripted-1", "usage": { "input_tokens": 9, "output_tokens": 1 } } }),
            json!({ "type": "content_block_delta", "delta": { "type": "text_delta", "text": word } }),
            vec![
                json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": { "output_tokens": tokens } }),
                json!({ "type": "message_stop" }),
            ],
        );
    }
    let chunk =
        |choice: Value| json!({ "object": "chat.completion.chunk", "model": "scripted-1", "choices": [choice] });
    let usage =
        json!({ "prompt_tokens": read, "completion_tokens": tokens, "prompt_tokens_details": { "cached_tokens": 2 } });
    (
        chunk(json!({ "delta": { "role": "assistant", "content": "" } })),
        chunk(if path.ends_with("/chat/completions") {
            json!({ "delta": { "content": word } })
        } else {
            json!({ "text": word })
        }),
        vec![
            chunk(json!({ "delta": {}, "finish_reason": if stopped { "stop" } else { "length" } })),
            json!({ "object": "chat.completion.chunk", "choices": [], "usage": usage }),
            json!("[DONE]"),
        ],
    )
}

/// A number between 0 and 1 that depends only on `seed`.
fn uniform(seed: usize) -> f64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    ((BuildHasherDefault::<DefaultHasher>::default().hash_one(seed) >> 11) + 1) as f64 / (1_u64 << 53) as f64
}
