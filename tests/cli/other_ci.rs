//! GitLab, Buildkite and Jenkins: the pipelines' own scripts, under each service's variables.

use std::io::Write;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::project::{CONFIG, Project, Run};
use crate::server::read_request;

/// A clone whose branch is slower than the remote's `release`, and no slower than its own old branch of that name.
fn slower_branch(service: &str) -> Project {
    let origin = Project::with(
        &CONFIG.replace("worker.sh]", "worker.sh], build: [sh, -c, 'env | grep -c a-mock-token >>$LOG; true']"),
    );
    origin.git("branch --move release");
    origin.set("GAP=20");
    origin.commit();
    let project = origin.clone("clone", "");
    origin.set("");
    origin.commit();
    project.git("switch --quiet --create feature");
    project.git("pull --quiet origin release");
    project.set("GAP=20");
    project.gate(&format!("init --{service} --runner gpu")).exits(0);
    project.commit();
    project
}

fn script(project: &Project, script: &str, variables: &[(&str, &str)]) -> Run {
    let gate = std::path::Path::new(env!("CARGO_BIN_EXE_cargo-latency-gate")).parent().unwrap();
    let path = format!("{}:{}:{}", gate.display(), project.outside("bin").display(), std::env::var("PATH").unwrap());
    let mut shell = project.command("sh", "-ec");
    Run::of(shell.arg(script).env("PATH", path).env("CONFIG", "thresholds.yaml").envs(variables.iter().copied()))
}

fn yaml(project: &Project, path: &str) -> Value {
    serde_saphyr::from_str(&project.read(path)).unwrap()
}

/// The routes of the notes API, for merge request 7 of project 3. A stranger has pasted the gate's marker.
fn gitlab(head: String) -> (String, Arc<Mutex<Vec<Value>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/api/v4", listener.local_addr().unwrap());
    let copy = json!({ "id": 1, "author": { "username": "stranger" }, "body": "<!-- latency-gate: default -->\n" });
    let notes = Arc::new(Mutex::new(vec![copy]));
    let shared = Arc::clone(&notes);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let ((request, body), mut notes) = (read_request(&stream).unwrap(), shared.lock().unwrap());
            let route = request.split([' ', '?']).take(2).collect::<String>().replace("/api/v4", " ");
            let note = json!({ "id": 2, "author": { "username": "bot" }, "body": body["body"] });
            let (status, answer) = match route.replace("/projects/3/merge_requests/7", "it").as_str() {
                _ if !request.contains("authorization: bearer a-mock-token") => {
                    (401, json!({ "message": "401 Unauthorized" }))
                }
                "get /user" => (200, json!({ "username": "bot" })),
                "get it" => (200, json!({ "sha": head })),
                "get it/notes" => (200, json!(*notes)),
                "post it/notes" => (201, notes.push_mut(note).clone()),
                "put it/notes/2" => (200, std::mem::replace(&mut notes[1], note)),
                _ => (404, json!({ "message": "404 Not found" })),
            };
            write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{answer}").unwrap();
        }
    });
    (url, notes)
}

#[test]
fn on_gitlab_a_slower_merge_request_fails_and_keeps_one_note() {
    let project = slower_branch("gitlab");
    let (jobs, head) = (yaml(&project, ".gitlab/latency-gate.yml"), project.git("rev-parse HEAD"));
    let (url, notes) = gitlab(head.clone());
    let run = |job: &str, part: &str, head: &str| {
        let variables = [
            ("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "release"),
            ("CI_MERGE_REQUEST_IID", "7"),
            ("CI_MERGE_REQUEST_PROJECT_ID", "3"),
            ("CI_COMMIT_SHA", head),
            ("CI_API_V4_URL", &url),
            ("CI_JOB_URL", "https://example.com/jobs/1"),
            ("GITLAB_TOKEN", "a-mock-token"),
        ];
        let lines = jobs[job][part].as_array().unwrap().iter().filter_map(Value::as_str);
        script(&project, &Vec::from_iter(lines).join("\n"), &variables)
    };
    for (settings, code, word) in [("GAP=20", 1, "**Regression:**"), ("", 0, "**Pass:**")] {
        project.set(settings);
        run("latency", "script", &head).exits(code);
        run("latency", "after_script", &head).exits(0);
        assert_eq!(project.read("latency-junit.xml").contains("<failure"), code == 1);
        run("latency-note", "script", &"b".repeat(40)).exits(0).says("no longer the commit");
        run("latency-note", "script", &head).exits(0);
        let notes = notes.lock().unwrap();
        assert!(notes.len() == 2 && notes[1]["body"].as_str().unwrap().contains(word), "{notes:?}");
    }
    assert!(!project.take_log().contains(&"1".into()));
}

#[test]
fn on_buildkite_the_build_fails_and_is_annotated() {
    let project = slower_branch("buildkite");
    project.write_program("../bin/buildkite-agent", "#!/bin/sh\n{ echo \"$@\"; cat; } >../annotation");
    let step =
        yaml(&project, ".buildkite/latency-gate.yml")["steps"][0]["command"].as_str().unwrap().replace("$$", "$");
    let of_a_branch =
        [("BUILDKITE", "true"), ("BUILDKITE_PULL_REQUEST", "false"), ("BUILDKITE_PIPELINE_DEFAULT_BRANCH", "release")];
    script(&project, &step, &of_a_branch).exits(1);
    let annotation = project.read("../annotation");
    assert!(
        annotation.starts_with("annotate --context latency-gate-default --style error\n")
            && annotation.contains("**Regression:**")
    );
    let of_a_pull_request = [("BUILDKITE_PULL_REQUEST", "7"), ("BUILDKITE_PULL_REQUEST_BASE_BRANCH", "release")];
    script(&project, "cargo-latency-gate check", &of_a_pull_request).exits(1);
    script(&project, "cargo-latency-gate record latency-report.json", &of_a_pull_request)
        .exits(2)
        .says("may not write");
}

#[test]
fn on_jenkins_the_stage_fails_and_leaves_junit_and_the_page() {
    let project = slower_branch("jenkins");
    let pipeline = project.read("Jenkinsfile.latency-gate");
    let steps = pipeline.lines().filter_map(|line| line.trim().strip_prefix("sh '")?.strip_suffix('\''));
    let codes = steps.map(|step| script(&project, step, &[("CHANGE_ID", "7"), ("CHANGE_TARGET", "release")]).code);
    assert_eq!(Vec::from_iter(codes), [0, 1, 0, 0]);
    assert!(pipeline.contains("label 'gpu'") && project.read("latency-junit.xml").contains("<failure"));
    assert!(project.read("latency-report.html").contains("regression"));
}
