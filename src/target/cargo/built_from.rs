//! The project's files that a program was compiled from, as rustc lists them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cargo_metadata::Artifact;

use crate::files;

#[derive(Clone)]
pub struct BuiltFrom {
    /// As the build saw their paths.
    pub files: BTreeSet<PathBuf>,
    /// One of the project's crates has a build script, which may read any file.
    pub has_a_build_script: bool,
    /// Cargo builds a package's bins along with its bench, which may start them. Their own files are not listed.
    pub has_other_programs: bool,
}

impl BuiltFrom {
    /// `None` unless each of the project's own `artifacts` has its list.
    pub fn of<'a>(artifacts: impl Iterator<Item = &'a Artifact>, program: &Path, workspace: &Path) -> Option<Self> {
        let mut built = Self { files: BTreeSet::new(), has_a_build_script: false, has_other_programs: false };
        for artifact in artifacts {
            if artifact.target.is_custom_build() {
                built.has_a_build_script = true;
                continue;
            } else if artifact.executable.as_ref().is_some_and(|executable| executable != program) {
                built.has_other_programs = true;
                continue;
            }
            let lists = artifact.filenames.iter().flat_map(|file| lists_beside(file.as_ref()));
            let list = lists.into_iter().find_map(|list| files::read_text(&list).ok())?;
            let (_, sources) = list.lines().next()?.split_once(": ")?;
            built.files.extend(shlex::split(sources)?.iter().map(|file| files::normalize(&workspace.join(file))));
        }
        Some(built)
    }
}

/// Rustc's list for `libname-hash.rlib` is `name-hash.d`.
fn lists_beside(output: &Path) -> [PathBuf; 2] {
    let list = output.with_extension("d");
    let name = list.file_name().unwrap_or_default().to_string_lossy();
    [list.with_file_name(name.strip_prefix("lib").unwrap_or(&name)), list.clone()]
}
