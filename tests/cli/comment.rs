//! The pull request's one comment.

use std::process::Command;

use serde_json::json;

use crate::github_mock::{BOT, GitHub, Mishap, TOKEN};
use crate::project::{Project, Run};

struct Job {
    project: Project,
    github: GitHub,
}

impl Job {
    fn new() -> Self {
        let job = Self { project: Project::empty(), github: GitHub::start() };
        job.github.state().head = "a".repeat(40);
        job.project.write(
            "event.json",
            &json!({ "number": 7, "pull_request": { "head": { "sha": "a".repeat(40) } } }).to_string(),
        );
        job
    }

    fn command(&self, verdict: &str, options: &str) -> Command {
        let check = json!({ "subject": "chat", "check": "tpot.p50", "verdict": verdict, "change": { "value": 0.121, "low": 0.104, "high": null } });
        self.project.write("report.json", &json!({ "version": 1, "verdict": verdict, "checks": [check] }).to_string());
        let mut command = self.project.gate_command(&format!("comment report.json {options}"));
        command
            .env("GITHUB_API_URL", &self.github.url)
            .env("GITHUB_TOKEN", format!("{TOKEN}\n"))
            .env("GITHUB_REPOSITORY", "acme/demo");
        command.env("GITHUB_EVENT_NAME", "pull_request").env("GITHUB_EVENT_PATH", "event.json");
        command
    }

    fn comment(&self, verdict: &str, options: &str) -> Run {
        let run = Run::of(&mut self.command(verdict, options)).exits(0);
        assert!(!run.stderr.contains(TOKEN), "{}", run.stderr);
        run
    }

    /// The word of each comment's first line.
    fn answers(&self) -> Vec<String> {
        self.github.bodies().iter().map(|body| body.split("**").nth(1).unwrap_or("other").to_owned()).collect()
    }
}

#[test]
fn a_pass_is_silent_a_regression_comments_and_the_same_comment_turns_green() {
    let job = Job::new();
    job.comment("pass", "");
    job.comment("regression", "--when never");
    assert_eq!(job.answers(), [""; 0]);
    job.comment("regression", "");
    assert_eq!(job.answers(), ["Regression:"]);
    job.comment("pass", "");
    job.comment("pass", "--when always --key second");
    assert_eq!(job.answers(), ["Pass:", "Pass:"]);
}

#[test]
fn the_page_is_linked_and_its_address_cannot_add_to_the_comment() {
    let job = Job::new();
    job.comment("regression", "--page https://example.com/a>)@all#artifacts");
    assert!(job.github.bodies()[0].contains("](<https://example.com/a%3E)@all#artifacts>)\n"));
    Run::of(&mut job.command("regression", "--page javascript:alert(1)")).exits(2);
}

#[test]
fn our_comment_is_found_by_marker_and_author_on_any_page() {
    let job = Job::new();
    let marker = "<!-- latency-gate: default -->\n";
    job.github.state().comments = vec![
        json!({ "id": 0, "user": { "login": "impostor" }, "body": marker }),
        json!({ "id": 1, "user": null, "body": marker }),
        json!({ "id": 2, "user": { "login": BOT }, "body": format!("> {marker}") }),
        json!({ "id": 3, "user": { "login": BOT }, "body": "<!-- latency-gate: default2 -->\n" }),
        json!({ "id": 4, "user": { "login": BOT }, "body": marker }),
    ];
    job.comment("regression", "");
    assert_eq!(job.answers(), ["other", "other", "other", "other", "Regression:"]);
}

#[test]
fn faults_that_pass_end_in_exactly_one_comment() {
    for mishap in [
        Mishap::LostAnswer,
        Mishap::Silence,
        Mishap::Refused(500, ""),
        Mishap::Refused(429, "retry-after: 1\r\n"),
        Mishap::Refused(403, "x-ratelimit-remaining: 0\r\nx-ratelimit-reset: 1\r\n"),
    ] {
        let job = Job::new();
        job.github.state().mishaps.push_back(mishap);
        job.comment("regression", "--timeout 2s").says("Retrying");
        assert_eq!(job.answers(), ["Regression:"]);
    }
}

#[test]
fn faults_that_last_are_a_warning_and_are_not_tried_again() {
    for (mishap, advice) in [
        (Mishap::Refused(403, ""), "workflow_run"),
        (Mishap::Refused(403, "retry-after: 3600\r\n"), "the verdict stands"),
    ] {
        let job = Job::new();
        job.github.state().mishaps.push_back(mishap);
        job.comment("regression", "").says("warning: no comment was posted").says(advice);
        assert_eq!(job.answers(), [""; 0]);
    }
}

#[test]
fn a_comment_that_was_deleted_meanwhile_is_written_again() {
    let job = Job::new();
    job.comment("regression", "");
    job.github.state().mishaps.push_back(Mishap::Refused(404, ""));
    job.comment("regression", "").says("Commented");
}

#[test]
fn a_slow_run_for_an_old_commit_leaves_the_newer_comment() {
    let job = Job::new();
    job.comment("regression", "");
    job.github.state().head = "b".repeat(40);
    job.comment("pass", "").says("no longer the commit that was measured");
    assert_eq!(job.answers(), ["Regression:"]);
}

#[test]
fn a_forks_report_goes_only_to_the_pull_request_whose_head_was_measured() {
    let job = Job::new();
    for (head, comments) in [("b", 0), ("a", 1)] {
        let run = json!({ "event": "pull_request", "head_sha": head.repeat(40), "head_branch": "fix&more", "head_repository": { "full_name": "fork/demo" } });
        job.project.write("event.json", &json!({ "workflow_run": run }).to_string());
        Run::of(job.command("regression", "").env("GITHUB_EVENT_NAME", "workflow_run")).exits(0);
        assert_eq!(job.answers().len(), comments);
    }
}

#[test]
fn a_proxy_is_used() {
    let job = Job::new();
    let proxy = job.github.url.trim_end_matches("/api/v3");
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    Run::of(
        job.command("regression", "").env("GITHUB_API_URL", format!("http://{closed}/api/v3")).env("HTTP_PROXY", proxy),
    )
    .exits(0);
    assert_eq!(job.answers(), ["Regression:"]);
}

#[test]
fn without_a_pull_request_nothing_is_sent_and_without_a_token_it_is_wrong_usage() {
    let job = Job::new();
    Run::of(job.command("regression", "").env_remove("GITHUB_TOKEN")).exits(2).says("GITHUB_TOKEN");
    job.project.write("event.json", "{}");
    Run::of(job.command("regression", "").env("GITHUB_EVENT_NAME", "push")).exits(0);
    assert_eq!(job.github.state().requests, [""; 0]);
}

#[test]
fn a_green_build_gets_a_comment_and_an_annotation_where_it_may_hide_something() {
    let undecided = |low: f64, high: Option<f64>, finding: &str| {
        let change = json!({ "value": low + 0.02, "low": low, "high": high });
        json!({ "verdict": "inconclusive", "tolerance": 0.05, "change": change, "findings": [finding] })
    };
    let passed =
        json!({ "verdict": "pass", "tolerance": 0.05, "change": { "value": 0.0, "low": -0.01, "high": 0.01 } });
    let faster =
        json!({ "verdict": "pass", "change": { "value": -0.3, "low": -0.31, "high": -0.29 }, "findings": ["faster"] });
    for (mut check, note, told) in [
        (undecided(0.017, Some(0.08), "undecided"), "machine", Some("3.7% slower (+1.7% to +8.0%)")),
        (undecided(-0.01, Some(0.11), "undecided"), "machine", Some("is undecided")),
        (undecided(-0.01, None, "undecided"), "machine", Some("is undecided")),
        (undecided(-0.01, Some(0.02), "clock_disagrees"), "machine", Some("is undecided")),
        (undecided(-0.01, Some(0.07), "undecided"), "machine", None),
        (passed.clone(), "outputs_differ", Some("the note")),
        (passed.clone(), "no_repository_code", Some("the note")),
        (passed, "machine", None),
        (faster, "machine", Some("got faster: -30.0%")),
    ] {
        let job = Job::new();
        let mut command = job.command("pass", "");
        (check["subject"], check["check"]) = (json!("chat"), json!("tpot.p50"));
        let notes = [json!({ "kind": note, "warning": true, "message": "the note" })];
        let report = json!({ "version": 1, "verdict": "pass", "checks": [check], "notes": notes });
        job.project.write("report.json", &report.to_string());
        Run::of(&mut command).exits(0);
        let comments = job.github.bodies();
        assert_eq!(comments.len(), usize::from(told.is_some()), "{report}");
        if let Some(told) = told {
            assert!(comments[0].contains(told), "{}", comments[0]);
            job.project.gate("report report.json --format annotations").says(&told.replace('%', "%25"));
        }
    }
}
