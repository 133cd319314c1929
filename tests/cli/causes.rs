//! Why a check is slower. Where this machine allows no sampling, the tests of functions hold the fallback instead.

use serde_json::{Value, json};

use crate::project::{CONFIG, Project, Run, on_one_core};

const MANIFEST: &str = "[package]\nname = \"ferry\"\nversion = \"0.0.0\"\nedition = \"2021\"\n[features]\nfast = []\n";
const SORT: &str = "for _ in 0..4 { black_box(logits.to_vec()).sort(); }";

fn engine() -> Project {
    let config =
        on_one_core().replace("command: [sh, worker.sh]", "cargo: {}").replace("output_tokens: 4", "output_tokens: 40");
    let project = Project::with(&config);
    project.write("Cargo.toml", MANIFEST);
    project.write("src/main.rs", include_str!("../fixtures/busy_worker.rs"));
    project.write(".gitignore", "target");
    commit_with_lock_file(&project);
    project
}

fn commit_with_lock_file(project: &Project) {
    Run::of(&mut project.command("cargo", "generate-lockfile")).exits(0);
    project.commit();
}

fn slow_sampler(project: &Project, code: &str) {
    project.edit("src/main.rs", "// The sampler's change.", code);
    project.edit("src/main.rs", "10.0;", "20.0;");
}

fn failed(project: &Project) -> Run {
    project.json("check --base HEAD --out ../report.json").verdict("regression")
}

fn can_sample(project: &Project) -> bool {
    project.json("doctor").report()["sampling"]["works"] == true
}

/// `None` where there is no sampling, once the report is seen to say so.
fn first_function(project: &Project, check: &str) -> Option<Value> {
    let run = failed(project);
    if !can_sample(project) {
        run.says("No function can be named, since sampling failed");
        return None;
    }
    Some(run.check("chat", check)["causes"][0].clone())
}

#[test]
fn a_sort_is_named_by_the_function_that_sorts_in_every_format() {
    let project = engine();
    slow_sampler(&project, SORT);
    let Some(cause) = first_function(&project, "tpot.p50") else { return };
    assert_eq!((&cause["name"], &cause["callers"]), (&json!("ferry::sample"), &json!(["ferry::main"])));
    let [before, after, share] = ["baseline_ms", "candidate_ms", "share"].map(|name| cause[name].as_f64().unwrap());
    assert!((after - before - 10.0 * share).abs() < 1e-6 && share <= 1.0, "the check is 10 ms slower: {cause}");

    let comment = project.gate("report ../report.json --format markdown").stdout;
    assert!(comment.lines().nth(2).unwrap().starts_with("- `ferry::sample` (`src/main.rs:"), "{comment}");
    assert!(comment.contains("::sort") && !comment.contains("needs "), "{comment}");
    project.gate("report ../report.json --format annotations").says("`, edited) takes ");
    project.gate("report ../report.json --html ../page.html").exits(0);
    assert!(project.read("../page.html").contains("<title>ferry::sample: "));
}

#[test]
fn a_sleep_is_named_as_waiting() {
    let project = engine();
    slow_sampler(&project, "std::thread::sleep(std::time::Duration::from_millis(5));");
    let Some(cause) = first_function(&project, "tpot.p50") else { return };
    assert!(cause["kind"] == "waiting" && cause["name"].as_str().unwrap().starts_with("ferry::"), "{cause}");
}

#[test]
fn work_on_another_thread_is_found_and_a_prefill_is_kept_apart() {
    let project = engine();
    let helper = "#[inline(never)] fn helper() { for _ in 0..8 { black_box(Vec::from_iter((0..50_000_u32).map(u32::reverse_bits))).sort(); } }";
    project.edit(
        "src/main.rs",
        "// The prefill's change.",
        &format!("{helper} std::thread::spawn(helper).join().unwrap();"),
    );
    project.edit("src/main.rs", ":100,", ":200,");
    let Some(cause) = first_function(&project, "ttft.p50") else { return };
    assert_eq!((&cause["name"], &cause["stage"]), (&json!("ferry::prefill::helper"), &json!("prefill")));
}

#[test]
fn a_slower_dependency_is_named_with_its_caller_and_its_versions() {
    let (project, library) = (engine(), Project::empty());
    let publish = |version: &str, body: &str| {
        library.write("Cargo.toml", &MANIFEST.replace("ferry", "oars").replace("0.0.0", version));
        let code = format!(
            "use std::hint::black_box;\n#[inline(never)] pub fn row(logits: &[u32]) {{ {body} black_box(logits); }}"
        );
        library.write("src/lib.rs", &code);
        library.commit();
    };
    library.git("init --quiet");
    publish("0.11.1", "");
    project.write(
        "Cargo.toml",
        &format!(
            "{MANIFEST}[profile.release]\ndebug = 1\n[dependencies]\noars = {{ git = \"file://{}\" }}",
            library.root.display()
        ),
    );
    project.edit("src/main.rs", "// The sampler's change.", "oars::row(logits); // The sampler's change.");
    commit_with_lock_file(&project);

    publish("0.11.2", SORT);
    Run::of(&mut project.command("cargo", "update")).exits(0);
    slow_sampler(&project, "");
    project.edit("thresholds.yaml", "cargo: {}", "cargo: { features: [fast] }");
    let cause = first_function(&project, "tpot.p50");
    let shown = project
        .gate("report ../report.json")
        .says("Cargo.lock changed: `oars` from `0.11.1 at ")
        .says(" to `0.11.2 at ");
    let shown = shown.says("Features changed: `ferry` now has `fast`.");
    if cause.is_some() {
        shown.says("- `oars::row` (`").says("src/lib.rs:2`), called by `ferry::sample` (`src/main.rs:");
    }
}

#[test]
fn unchanged_code_that_breaks_a_budget_is_given_no_cause() {
    let project = engine();
    project.edit("thresholds.yaml", "tolerance: 5%", "budget: 1ms");
    let run = failed(&project);
    assert_eq!(run.check("chat", "tpot.p50")["causes"], json!([]));
    assert_eq!(run.report()["explanations"][0]["flames"].is_array(), can_sample(&project));
}

#[test]
fn a_stripped_program_falls_back_on_phases_and_says_what_would_name_its_functions() {
    let project = engine();
    slow_sampler(&project, SORT);
    project.write("Cargo.toml", &format!("{MANIFEST}[profile.release]\nstrip = true\n"));
    let cause = &failed(&project).check("chat", "tpot.p50")["causes"][0];
    assert_eq!(
        (&cause["name"], &cause["baseline_ms"], &cause["candidate_ms"]),
        (&json!("step"), &json!(10.0), &json!(20.0))
    );
    let shown = project
        .gate("report ../report.json")
        .says("The build's settings changed: `profile.release.strip` is now `true`");
    shown.says(if can_sample(&project) { "is stripped" } else { "sampling failed" });
}

#[test]
fn profile_explains_one_side() {
    let project = engine();
    let run = project.gate("profile --explain").exits(0);
    run.says(if can_sample(&project) { "ferry::forward" } else { "sampling failed" });
}

#[test]
fn a_pass_starts_nothing_further_and_explaining_keeps_to_its_time() {
    let project = Project::blessed(CONFIG);
    assert!(project.json("check").verdict("pass").report()["explaining_seconds"].is_null());
    project.set("GAP=20 SAMPLE=31");
    for (time, is_told) in [("1ms", true), ("off", false)] {
        project.write("thresholds.yaml", &CONFIG.replace("probe: false", &format!("probe: false, explain: {time}")));
        let run = project.json("check").verdict("regression");
        assert_eq!(run.stdout.contains("raise `measure.explain`"), is_told);
        assert!(
            run.report()["explanations"].is_null() && run.check("chat", "tpot.p50")["causes"][0]["name"] == "sample"
        );
    }
}

#[test]
fn the_headline_tells_prompt_lengths_apart_and_a_changed_setting_is_told() {
    let project = Project::blessed(&on_one_core().replace("[8]", "[4, 512]"));
    project.set("TTFT=146 SHORT_TTFT=100");
    project.edit("thresholds.yaml", "worker.sh] }", "worker.sh], env: { THREADS: 2 } }");
    let shown = project.gate("check").exits(1).says("The settings changed: `env.THREADS` is now `2`").stdout;
    let headline = shown.lines().next().unwrap();
    assert!(
        headline.contains("46.0% slower on 512-token prompts") && headline.ends_with(", and unchanged on 4."),
        "{headline}"
    );
}
