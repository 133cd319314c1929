//! One side of `compare`: files and folders of results, each a run of its own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use latency_gate_core::note::Note;
use latency_gate_core::record::{Record, Tool};

use super::import::{self, Imported};
use super::jsonl;
use crate::error::{Error, Result};
use crate::input::Source;

/// Past this, a folder is more likely a whole archive than the repeats of one command.
const MOST_FILES: usize = 1_000;

pub struct Run {
    pub file: PathBuf,
    /// `None` for the gate's own records.
    pub tool: Option<Tool>,
    pub imported: Imported,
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
    Ok((runs, Vec::from_iter((!unread.is_empty()).then_some(Note::FilesNotRead { files: unread }))))
}

/// A run that crashed leaves an empty file.
fn may_be_cut_short(source: &Source) -> bool {
    source.has_extension(&["json", "jsonl"]) && !source.is_json()
}

/// In the order of their names, without hidden ones.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_shown =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown)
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
