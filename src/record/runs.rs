//! One side of `compare`: files and folders of results, each a run of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use latency_gate_core::judge::{Finding, Role};
use latency_gate_core::metric::Metric;
use latency_gate_core::note::Note;
use latency_gate_core::record::{self, Record, Tool};
use latency_gate_core::stats::describe::median;

use super::import::{self, Imported};
use super::jsonl;
use crate::error::{Error, Result};
use crate::files::is_visible;
use crate::input::Source;

/// Past this, a folder is more likely a whole archive than the repeats of one command.
const MOST_FILES: usize = 1_000;

/// Repeats that differ by more than this factor are named.
const SCATTERED: f64 = 1.25;

pub struct Run {
    pub file: PathBuf,
    /// `None` for the gate's own records.
    pub tool: Option<Tool>,
    pub imported: Imported,
}

impl Run {
    fn requests_of(&self, scenario: &str) -> impl Iterator<Item = &Record> {
        self.imported.records.iter().filter(move |record| record.scenario == scenario)
    }

    /// Of requests, by scenario.
    fn counts(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        self.imported.records.iter().for_each(|record| *counts.entry(record.scenario.as_str()).or_default() += 1);
        counts
    }
}

/// `import` reads another tool's file. The notes are of the files in a folder that hold no run.
pub fn read(
    paths: &[PathBuf],
    import: impl Fn(Tool, Source) -> Result<Vec<Imported>>,
) -> Result<(Vec<Run>, Vec<Note>)> {
    let (mut runs, mut unread, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for path in paths {
        let (earlier, is_a_folder) = (runs.len(), path.is_dir());
        for file in if is_a_folder { files_in(path)? } else { vec![path.clone()] } {
            if !seen.insert(file.canonicalize().unwrap_or(file.clone())) {
                return Err(
                    Error::input(format!("{} is given twice for one side", file.display())).next("give each run once")
                );
            }
            let source = Source::open(&file)?;
            let tool = import::tool_of(&source);
            let found = match tool {
                Some(tool) if is_a_folder && import::is_a_summary(tool, &source) => continue,
                Some(tool) => import(tool, source)?,
                None if is_a_folder && !source.has_key("scenario") && !may_be_cut_short(&source) => {
                    unread.push(file.display().to_string());
                    continue;
                }
                None => vec![Imported { records: jsonl::read(source)?, ..Imported::default() }],
            };
            runs.extend(found.into_iter().map(|imported| Run { file: file.clone(), tool, imported }));
        }
        if runs.len() == earlier {
            return Err(Error::input(format!(
                "the folder {} holds no results with each request's times",
                path.display()
            ))
            .next("docs/other-tools.md lists the files that are read"));
        }
    }
    let is_beside_its_baseline =
        |file: &&PathBuf| file.ends_with("candidate.jsonl") && seen.contains(&file.with_file_name("baseline.jsonl"));
    if let Some(file) = seen.iter().find(is_beside_its_baseline) {
        return Err(Error::input(format!(
            "{} and the baseline.jsonl beside it are of two versions, and cannot be one side",
            file.display()
        ))
        .next("name one of the two files for each side"));
    }
    Ok((runs, Vec::from_iter((!unread.is_empty()).then_some(Note::FilesNotRead { files: unread }))))
}

/// A run that crashed leaves an empty file.
fn may_be_cut_short(source: &Source) -> bool {
    source.has_extension(&["json", "jsonl"]) && !source.is_json()
}

/// In the order of their names, without hidden ones.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in
        walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible)
    {
        let entry = entry.map_err(|error| Error::reading(folder, error))?;
        files.extend(entry.file_type().is_file().then(|| entry.into_path()));
        if files.len() > MOST_FILES {
            return Err(Error::input(format!("{} holds over {MOST_FILES} files", folder.display()))
                .next("name the folder of one side's runs"));
        }
    }
    Ok(files)
}

/// As one run in which the same part of each lies together, so that a queue that builds in all of them stays a trend.
pub fn pooled(runs: &[Run]) -> Vec<Record> {
    let mut pooled = Vec::new();
    for (place, run) in runs.iter().enumerate() {
        let renumbered = |record: &Record| Record {
            request: record.request.saturating_mul(runs.len()).saturating_add(place),
            ..record.clone()
        };
        pooled.extend(run.imported.records.iter().map(renumbered));
    }
    pooled.sort_by_key(|record| (record.round, record.request));
    pooled
}

/// By scenario, a run with under half the requests of a repeat. What it lacks may be what crashed it.
///
/// Where both sides are uneven alike, that is how they were run.
pub fn cut_short(sides: [&[Run]; 2]) -> BTreeMap<String, Finding> {
    let [before, after] = sides.map(shortfalls);
    let mut findings = BTreeMap::new();
    for (role, own, others) in [(Role::Baseline, &before, &after), (Role::Candidate, &after, &before)] {
        for (&(scenario, requests, of), run) in own.iter().filter(|(key, _)| !others.contains_key(key)) {
            let found = Finding::RunCutShort { role, file: run.file.display().to_string(), requests, of };
            // The gate's own runs stop when they are decided, so their lengths differ.
            findings.insert(scenario.to_owned(), if run.tool.is_some() { found.confirmed_if(true) } else { found });
        }
    }
    findings
}

/// By the scenario, the run's requests and its repeat's. Runs that share no scenario are no repeats.
fn shortfalls(runs: &[Run]) -> BTreeMap<(&str, usize, usize), &Run> {
    let counts = Vec::from_iter(runs.iter().map(Run::counts));
    let mut found = BTreeMap::new();
    for (run, own) in runs.iter().zip(&counts) {
        let repeats = counts.iter().filter(|other| own.keys().any(|scenario| other.contains_key(scenario)));
        for (&scenario, &of) in repeats.flatten() {
            let requests = own.get(scenario).copied().unwrap_or(0);
            found.extend((2 * requests < of).then_some(((scenario, requests, of), run)));
        }
    }
    found
}

/// By scenario, a tool's run with under half the requests of the baseline's shortest.
///
/// It only withholds a pass, since a run of a fixed time also ends with fewer when it is slower.
pub fn shorter_than_baseline([baseline, candidate]: [&[Run]; 2]) -> BTreeMap<String, Finding> {
    let before = Vec::from_iter(baseline.iter().map(Run::counts));
    let mut findings = BTreeMap::new();
    // llama-bench writes a test whole or not at all.
    for run in candidate.iter().filter(|run| run.tool.is_some_and(|tool| tool != Tool::LlamaBench)) {
        for (scenario, requests) in run.counts() {
            let shortest = before.iter().filter_map(|counts| counts.get(scenario).copied()).min();
            if let Some(of) = shortest.filter(|&of| 2 * requests < of) {
                let file = run.file.display().to_string();
                findings
                    .insert(scenario.to_owned(), Finding::RunCutShort { role: Role::Candidate, file, requests, of });
            }
        }
    }
    findings
}

/// Pooling would hide a run that is far from the others of its side.
pub fn scattered(runs: &[Run]) -> Vec<Note> {
    if runs.len() < 2 {
        return Vec::new();
    }
    let scenarios = BTreeSet::from_iter(runs.iter().flat_map(|run| run.counts().into_keys()));
    scenarios.into_iter().filter_map(|scenario| scatter(runs, scenario)).collect()
}

fn scatter(runs: &[Run], scenario: &str) -> Option<Note> {
    let typical = |run: &Run| {
        let pools = [Metric::Total, Metric::Ttft, Metric::Tpot]
            .into_iter()
            .map(|metric| record::pool(run.requests_of(scenario), metric));
        Some((median(&pools.clone().find(|times| !times.is_empty())?), run.file.display().to_string()))
    };
    let mut times = Vec::from_iter(runs.iter().filter_map(typical));
    times.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ((fastest_ms, fastest), (slowest_ms, slowest)) = (times.first()?.clone(), times.pop()?);
    let factor = slowest_ms / fastest_ms;
    (factor.is_finite() && factor > SCATTERED).then(|| Note::RunsScatter {
        scenario: scenario.into(),
        files: [slowest, fastest],
        factor,
    })
}
