//! A hub on loopback that has one tiny model, and bad days.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use crate::built_in::{MODEL, tiny};
use crate::project::{Project, Run};
use crate::server::read_request;

/// Version 3, with no tensors and the one setting `split.count`, which is 2.
const SPLIT_GGUF: &str =
    "GGUF\x03\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x0b\0\0\0\0\0\0\0split.count\x02\0\0\0\x02\0";

#[derive(Clone, Copy, PartialEq)]
enum Mood {
    Well,
    FailsDownloads(u16),
    FailsAll(u16),
    /// Holds a download until the mood changes.
    Slow,
}

struct Hub {
    project: Project,
    url: String,
    mood: Arc<Mutex<Mood>>,
    downloads: Arc<Mutex<usize>>,
}

impl Hub {
    fn start(mood: Mood) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let hub = Self { project: tiny(), url, mood: Arc::new(Mutex::new(mood)), downloads: Arc::default() };
        hub.project.edit("thresholds.yaml", "./tiny", "acme/tiny");
        hub.project.edit("thresholds.yaml", "max_rounds: 10", "rounds: 2");
        let (mood, downloads) = (Arc::clone(&hub.mood), Arc::clone(&hub.downloads));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Ok((head, _)) = read_request(&stream) else { continue };
                let is_download = head.starts_with("get");
                *downloads.lock().unwrap() += usize::from(is_download);
                while is_download && *mood.lock().unwrap() == Mood::Slow {
                    std::thread::yield_now();
                }
                let (status, body) = match *mood.lock().unwrap() {
                    Mood::FailsAll(status) => (status, r#"{"error":"try later"}"#),
                    Mood::FailsDownloads(status) if is_download => (status, r#"{"error":"try later"}"#),
                    _ if head.contains("/config.json") => (200, MODEL),
                    _ if head.contains(".gguf") => (200, SPLIT_GGUF),
                    _ => (404, ""),
                };
                let (commit, etag, length) = ("c".repeat(40), "e".repeat(40), body.len());
                let headers = format!("x-repo-commit: {commit}\r\netag: \"{etag}\"\r\ncontent-length: {length}");
                let body = if is_download { body } else { "" };
                let _ = write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n\r\n{body}");
            }
        });
        hub
    }

    fn command(&self) -> Command {
        let mut command = self.project.gate_command("profile");
        command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &self.url);
        command
    }

    fn profile(&self, mood: Mood) -> Run {
        *self.mood.lock().unwrap() = mood;
        Run::of(&mut self.command())
    }
}

#[test]
fn an_error_is_never_kept_as_the_file_and_a_cached_model_works_while_the_hub_fails() {
    let hub = Hub::start(Mood::Well);
    for status in [503, 429] {
        hub.profile(Mood::FailsDownloads(status)).exits(3).says("an error in place of config.json");
    }
    hub.profile(Mood::Well).exits(0);
    hub.profile(Mood::FailsAll(429)).exits(0).says("using the cached one");

    let blob = format!("../hub/hub/models--acme--tiny/blobs/{}", "e".repeat(40));
    assert_eq!(hub.project.read(&blob), MODEL);
    hub.project.write(&blob, "<html>Service Unavailable</html>");
    hub.profile(Mood::Well).exits(0);
}

#[test]
fn a_gguf_that_cannot_run_is_refused_before_it_is_downloaded() {
    let hub = Hub::start(Mood::Well);
    hub.project.edit("thresholds.yaml", "weights: random", "file: part-00001-of-00002.gguf");
    hub.profile(Mood::Well).exits(3).says("split into 2 parts").says("llama-gguf-split");
    assert!(!hub.project.outside("hub/hub/models--acme--tiny/blobs").exists());
}

#[test]
fn a_second_gate_waits_for_the_first_ones_download() {
    let hub = Hub::start(Mood::Slow);
    let spawn = || hub.command().stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let first = spawn();
    crate::ending::eventually(|| *hub.downloads.lock().unwrap() == 1);
    let mut second = spawn();
    let mut lines = BufReader::new(second.stderr.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().contains("Waiting for another gate to download acme/tiny"));
    *hub.mood.lock().unwrap() = Mood::Well;
    assert!(first.wait_with_output().unwrap().status.success() && second.wait().unwrap().success());
    assert_eq!(*hub.downloads.lock().unwrap(), 1);
}
