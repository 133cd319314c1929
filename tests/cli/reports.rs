//! What a reader is shown. `UPDATE_SNAPSHOTS=1` writes the snapshots anew from their saved reports.

use std::path::Path;

use crate::project::{CONFIG, Project};

#[test]
fn each_verdict_looks_as_its_snapshots_do() {
    let (project, folder) = (Project::empty(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots"));
    for verdict in ["pass", "regression", "error", "inconclusive"] {
        project.write("report.json", &std::fs::read(folder.join(verdict).with_extension("json")).unwrap());
        for (format, extension) in [("terminal", "txt"), ("markdown", "md")] {
            let shown = project.gate(&format!("report report.json --format {format}")).exits(0).stdout;
            let file = folder.join(verdict).with_extension(extension);
            if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
                std::fs::write(&file, &shown).unwrap();
            }
            assert_eq!(shown, std::fs::read_to_string(&file).unwrap(), "{}", file.display());
        }
    }
}

#[test]
fn a_pass_is_a_headline_and_one_table_and_the_rest_comes_on_request() {
    let project = Project::blessed(CONFIG);
    let shown = project.gate("check --out ../report.json").passes().stdout;
    // The worker's times are made up.
    let (shown, _) = shown.split_once("\nwarning: `chat`: the worker reports").unwrap();
    assert_eq!(shown.split("\n\n").map(|part| part.lines().count()).collect::<Vec<_>>(), [1, 4], "{shown}");
    project.gate("report ../report.json --verbose").says("drift").says("hash").says("Machine:").says("warm-up");
}

#[test]
fn a_start_scripts_changed_line_comes_before_the_code_and_the_next_step_within_five_lines() {
    let project = Project::with(&CONFIG.replace("[sh, worker.sh]", "[./serve]"));
    project.write_program("serve", "#!/bin/sh\n# The engine.\nexec env GAP=10 SAMPLE=1 sh worker.sh\n");
    project.commit();
    project.edit("serve", "# The engine.\nexec env GAP=10 SAMPLE=1", "# Our engine.\nexec env GAP=20 SAMPLE=31");
    let shown = project.gate("check --base HEAD").exits(1).stdout;
    let lines = Vec::from_iter(shown.lines());
    assert!(
        lines[1].starts_with("- Line 3 of `serve` now has `GAP=20 SAMPLE=31` in place of `GAP=10 SAMPLE=1`, in `exec"),
        "{shown}"
    );
    assert!(lines[2..5].iter().any(|line| line.starts_with("Next: fix it")), "{shown}");
}
