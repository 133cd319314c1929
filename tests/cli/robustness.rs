//! Limits, full disks, interruptions, and the files that released versions wrote.

use std::process::Stdio;

use crate::project::{BASELINE, CONFIG, Project, ROUTE, Run};

#[test]
fn a_killed_bless_or_a_full_disk_leaves_the_old_baseline_whole() {
    let project = Project::blessed(CONFIG);
    let before = project.read(BASELINE);
    // Past the size limit, a write fails as on a full disk if the signal is ignored, and otherwise kills at once.
    for (trap, code) in [("trap '' XFSZ;", Some(3)), ("", None)] {
        let script =
            format!("{trap} ulimit -c 0; ulimit -f 2; exec {} bless", env!("CARGO_BIN_EXE_cargo-latency-gate"));
        let output = project.command("sh", "-c").arg(script).env("LOG", "/dev/null").output().unwrap();
        assert_eq!((output.status.code(), project.read(BASELINE)), (code, before.clone()), "{output:?}");
    }
    project.set("ON_REQUEST='kill -9 $PPID'");
    project.commit();
    assert_eq!((project.gate_command("bless").output().unwrap().status.code(), project.read(BASELINE)), (None, before));
    project.set("");
    project.json("check").verdict("pass");
}

#[test]
fn two_blesses_at_once_both_count() {
    let project = Project::blessed(CONFIG);
    let both = [(); 2]
        .map(|()| project.gate_command("bless --append"))
        .map(|mut bless| bless.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    assert!(both.into_iter().all(|mut bless| bless.wait().unwrap().success()));
    let baseline: serde_json::Value = serde_json::from_str(&project.read(BASELINE)).unwrap();
    assert_eq!(baseline["runs"].as_array().unwrap().len(), 3);
}

#[test]
fn a_conflicted_newer_or_huge_file_says_so() {
    let project = Project::blessed(CONFIG);
    project.edit(BASELINE, "\"version\": 1", "\"version\": 9");
    project.gate("check").exits(2).says("format version 9");
    project.edit(BASELINE, "  \"testbed\"", "<<<<<<< HEAD\n  \"testbed\"");
    project.gate("check").exits(2).says("lab.json:3: the baseline has merge-conflict markers");
    std::fs::File::create(project.root.join("huge")).unwrap().set_len(600 << 20).unwrap();
    project.gate("compare huge huge").exits(2).says("limit of 512 MiB");
    project.gate("check --config huge").exits(2).says("limit of 2 MiB");
    project.gate("compare /dev/zero huge").exits(2).says("longer than 16 MiB");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let project = Project::with(CONFIG);
    for words in ["profile --out /dev/stdout", "completions bash", "doctor", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = project.gate_command(words).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(0), "{words}");
    }
    project.gate("completions zsh").exits(0).says("#compdef cargo-latency-gate");
}

/// Never edit these files: they stand for what users have stored.
#[test]
fn the_files_of_every_released_format_open_whole() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats");
    for release in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let project = Project::with(CONFIG);
        let read = |name: &str| std::fs::read_to_string(release.join(name)).unwrap();
        for (name, path) in [
            ("thresholds.yaml", "thresholds.yaml"),
            ("baseline.json", BASELINE),
            ("records.jsonl", "records.jsonl"),
            ("report.json", "report.json"),
        ] {
            project.write(path, &read(name));
        }
        let run = project.json("check --stored").verdict("pass");
        assert_eq!((run.change("answer", "total.p95"), run.has_note("workload_changed")), (0.0, false));
        assert_eq!(
            project.json("compare --paired records.jsonl records.jsonl").check("chat", "tpot.p50")["verdict"],
            "pass"
        );
        assert!(holds(
            &project.json("report report.json").report(),
            &serde_json::from_str(&read("report.json")).unwrap()
        ));
        project.gate("report report.json --html").exits(0);
    }
}

/// Whether everything in `old` is in `new`.
fn holds(new: &serde_json::Value, old: &serde_json::Value) -> bool {
    match old {
        serde_json::Value::Object(fields) => fields.iter().all(|(name, old)| holds(&new[name], old)),
        serde_json::Value::Array(items) => items.iter().enumerate().all(|(index, old)| holds(&new[index], old)),
        _ => new == old,
    }
}

#[test]
fn the_page_has_every_picture_and_fetches_nothing() {
    let project = Project::blessed(&format!("{CONFIG}{ROUTE}").replace("[8]", "[4, 8]"));
    project.set("GAP=11");
    project.commit();
    project.bless();
    project.set("GAP=20");
    project.gate("check --out report.json").exits(1);
    Run::of(&mut project.gate_command("report report.json --html page.html")).exits(0);
    let page = project.read("page.html");
    for part in [
        "class=\"gauges\"",
        "tbt by percentile",
        "gap before each token",
        "by prompt length",
        "50% of the tail",
        "Warm-up",
    ] {
        assert!(page.contains(part), "{part}");
    }
    assert!(!["<script", "src=", "href=", "url("].iter().any(|fetching| page.contains(fetching)));
}
