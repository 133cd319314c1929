//! What a checkout gets although git does not hold it: copies of what is lent, and links to the weights.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::listing::{Listing, Source};
use super::{Checkout, Repository};
use crate::error::Result;
use crate::files;
use crate::process::Opened;

/// What ends a path inside a list, an option or a shell's command line.
const DELIMITERS: [char; 14] = [' ', ':', ';', ',', '=', '&', '|', '"', '\'', '(', ')', '\n', '\r', '\t'];

/// Absolute paths, as the working tree has them.
#[derive(Clone, Default)]
pub struct Inputs {
    pub lend: Vec<PathBuf>,
    pub weights: Vec<PathBuf>,
}

impl Inputs {
    /// Whether a file, by its real path, is the same for all sides on purpose.
    pub fn covers(&self, file: &Path) -> bool {
        with_real_paths(&self.lend)
            .chain(with_real_paths(&self.weights))
            .chain(rust_homes())
            .any(|path| file.starts_with(path))
    }
}

fn with_real_paths(paths: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    paths.iter().flat_map(|path| BTreeSet::from_iter(path.canonicalize().into_iter().chain([path.clone()])))
}

/// A CI service may cache only what is in the repository.
fn rust_homes() -> impl Iterator<Item = PathBuf> {
    ["CARGO_HOME", "RUSTUP_HOME"].into_iter().filter_map(|name| files::resolved(std::env::var_os(name)?.as_ref()).ok())
}

fn files_under(folder: WalkDir) -> impl Iterator<Item = DirEntry> {
    folder.into_iter().filter_entry(|entry| entry.file_name() != ".git").flatten()
}

impl Checkout {
    /// A file of the working tree that its processes have used, and should not have.
    pub fn foreign_file(&self, opened: &Opened) -> Option<PathBuf> {
        let mut looked_at = opened.looked_at.iter().filter_map(|path| self.foreign_file_at(path));
        opened
            .read
            .iter()
            .find_map(|path| self.foreign_file_at(path))
            .or_else(|| looked_at.find(|file| self.has_own(file)))
    }

    /// None where the side may use it, or its own is the same.
    fn foreign_file_at(&self, path: &Path) -> Option<PathBuf> {
        let real = Some(self.resolve(path)).filter(|real| real.starts_with(&self.working_tree) && real.is_file())?;
        let file = files::source_of(&real);
        let is_allowed = match self.has_own(&file) {
            true => files::are_same(&file, &self.mirrored(&file)),
            false => self.inputs.covers(&file) || file.iter().any(|part| part == ".git"),
        };
        (!is_allowed).then_some(file)
    }

    pub(super) fn list_inputs(&self, repository: &Repository, listing: &mut Listing) -> Result<()> {
        let is_inside = |path: &PathBuf| path.starts_with(&self.working_tree);
        if !self.inputs.weights.is_empty() {
            let tracked = BTreeSet::from_iter(repository.tracked(&[])?);
            let walks = self.inputs.weights.iter().map(|path| WalkDir::new(path).follow_links(true));
            for file in walks.flat_map(files_under).filter(|entry| entry.file_type().is_file()).map(DirEntry::into_path)
            {
                let (Ok(real), false) = (file.canonicalize(), files::is_pythons_cache(&file)) else { continue };
                let leads_to =
                    if tracked.contains(&real) { self.mirrored(&real) } else { self.by_the_back_door(&real) };
                // A committed link may lead to an ignored file.
                for path in [file, real].iter().filter(|path| is_inside(path) && !tracked.contains(*path)) {
                    listing.add_if_free(path, Source::Link(leads_to.clone()));
                }
            }
        }
        let walks = with_real_paths(&self.inputs.lend)
            .filter(is_inside)
            .map(|path| WalkDir::new(path).follow_root_links(false));
        for entry in walks.flat_map(files_under) {
            let kind = entry.file_type();
            if kind.is_file() || kind.is_symlink() {
                listing.add_if_free(entry.path(), Source::Lent);
            } else if kind.is_dir() && entry.path().read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
                listing.add_if_free(entry.path(), Source::Folder);
            }
        }
        for entry in rust_homes().filter(is_inside).flat_map(|home| home.read_dir()).flatten().flatten() {
            listing.add_if_free(&entry.path(), Source::Link(self.by_the_back_door(&entry.path())));
        }
        Ok(())
    }
}

/// `text` with each absolute path into the folder `from` pointed at the folder `to`.
pub fn redirect(text: &str, from: &Path, to: &Path) -> String {
    let Some(root) = from.to_str() else { return text.to_owned() };
    let (mut redirected, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(root) {
        let end = start + root.len();
        let before = text[..start].rsplit(DELIMITERS).next().unwrap_or_default();
        // A whole word that exists is one path, even with spaces in it.
        let is_whole = start == 0 && Path::new(text).exists();
        let after = if is_whole { &text[end..] } else { text[end..].split(DELIMITERS).next().unwrap_or_default() };
        let is_a_path = !before.contains(['/', '.']) && (after.is_empty() || after.starts_with('/'));
        if is_a_path && files::normalize(&from.join(after.trim_start_matches('/'))).starts_with(from) {
            redirected = redirected + &text[copied..start] + &to.to_string_lossy();
            copied = end;
        }
    }
    redirected + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_into_the_folder_are_redirected() {
        let redirected = |text| redirect(text, Path::new("/a/repo"), Path::new("/side"));
        assert_eq!(redirected("#!/a/repo/bin/python\n{'x': '/a/repo'}"), "#!/side/bin/python\n{'x': '/side'}");
        assert_eq!(
            redirected("/a/repo/src:/a/repo-old:/b/a/repo:/a/repo/../x"),
            "/side/src:/a/repo-old:/b/a/repo:/a/repo/../x"
        );
    }
}
