//! The routes of GitHub's API that the gate uses, on loopback, under an Enterprise server's prefix.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

pub const TOKEN: &str = "a-secret-token";
pub const BOT: &str = "github-actions[bot]";
const PAGE: usize = 2;

/// What the next write meets.
#[derive(Clone, Copy)]
pub enum Mishap {
    Refused(u16, &'static str),
    /// The write happens, and the answer is a 502.
    LostAnswer,
    /// The write happens, and no answer comes.
    Silence,
}

#[derive(Default)]
pub struct State {
    pub comments: Vec<Value>,
    pub head: String,
    pub mishaps: VecDeque<Mishap>,
    /// Each as "METHOD target".
    pub requests: Vec<String>,
    silenced: Vec<TcpStream>,
}

pub struct GitHub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl GitHub {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let github = Self { url: format!("http://{}/api/v3", listener.local_addr().unwrap()), state: Arc::default() };
        let state = Arc::clone(&github.state);
        std::thread::spawn(move || listener.incoming().for_each(|stream| serve(stream.unwrap(), &state)));
        github
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn bodies(&self) -> Vec<String> {
        self.state().comments.iter().map(|comment| comment["body"].as_str().unwrap().to_owned()).collect()
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    let Some((request, _)) = head.first().and_then(|line| line.rsplit_once(' ')) else { return };

    let mut state = state.lock().unwrap();
    state.requests.push(request.to_owned());
    let mishap = if request.starts_with("GET") { None } else { state.mishaps.pop_front() };
    let (mut status, headers, answer) = match mishap {
        Some(Mishap::Refused(status, headers)) => {
            (status, headers.into(), json!({ "message": format!("Refused {TOKEN}") }))
        }
        _ if header("authorization: Bearer ") != Some(TOKEN) => (404, String::new(), json!({})),
        _ => route(&mut state, request, serde_json::from_slice(&body).unwrap_or_default()),
    };
    match mishap {
        Some(Mishap::Silence) => return state.silenced.push(stream),
        Some(Mishap::LostAnswer) => status = 502,
        _ => {}
    }
    let answer = answer.to_string();
    let _ = write!(
        stream,
        "HTTP/1.1 {status} X\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n{answer}",
        answer.len()
    );
}

fn route(state: &mut State, request: &str, body: Value) -> (u16, String, Value) {
    let (method, target) = request.split_once(' ').unwrap();
    let target = target.split_once("/api/v3").map_or("", |(_, rest)| rest);
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let pull = |number: u64, repository: &str| json!({ "number": number, "head": { "sha": state.head, "repo": { "full_name": repository } } });
    let (status, answer) = match (method, path.trim_start_matches("/repos/acme/demo")) {
        ("GET", "/user") => (403, json!({ "message": "Resource not accessible by integration" })),
        ("GET", "/pulls/7") => (200, pull(7, "acme/demo")),
        ("GET", "/pulls") if query.contains("head=fork%3Afix%26more") => {
            (200, json!([pull(9, "fork/other"), pull(7, "fork/demo")]))
        }
        ("GET", "/issues/7/comments") => {
            let page: usize = query.strip_prefix("page=").map_or(1, |page| page.parse().unwrap());
            let link = format!(
                "link: <http://127.0.0.1/repositories/1/issues/7/comments?page={}>; rel=\"next\"\r\n",
                page + 1
            );
            let link = if page * PAGE < state.comments.len() { link } else { String::new() };
            return (200, link, state.comments.iter().skip((page - 1) * PAGE).take(PAGE).cloned().collect());
        }
        ("POST", "/issues/7/comments") => {
            state.comments.push(json!({ "id": state.comments.len(), "user": { "login": BOT }, "body": body["body"] }));
            (201, json!({}))
        }
        ("PATCH", comment) if comment.starts_with("/issues/comments/") => {
            state.comments[comment.rsplit('/').next().unwrap().parse::<usize>().unwrap()]["body"] =
                body["body"].clone();
            (200, json!({}))
        }
        _ => (404, json!({ "message": "Not Found" })),
    };
    (status, String::new(), answer)
}
