//! The user's repository, through the `git` program. It is only read, apart from fetching objects.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{Error, Result};
use crate::{console, files, process};

#[derive(Debug, Clone)]
pub struct Repository {
    pub root: PathBuf,
}

/// One file or submodule of a commit.
pub struct TreeEntry {
    pub path: PathBuf,
    pub mode: String,
    pub id: String,
}

pub fn is_commit_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn git(folder: &Path) -> Command {
    let mut command = process::command("git", folder);
    // Without the first, even `git status` rewrites the index.
    command.env("GIT_OPTIONAL_LOCKS", "0").env("GIT_TERMINAL_PROMPT", "0").env("GIT_LITERAL_PATHSPECS", "1");
    command
}

fn output_bytes(command: &mut Command) -> Result<Vec<u8>> {
    let output =
        command.output().map_err(|error| Error::measure(format!("cannot run git: {error}")).next("install git"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(Error::measure(format!("git failed: {}", String::from_utf8_lossy(&output.stderr).trim())))
}

/// A git command's trimmed output.
pub fn output(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&output_bytes(command)?).trim().to_owned())
}

impl Repository {
    pub fn around(folder: &Path) -> Result<Self> {
        let root = output(git(folder).args(["rev-parse", "--show-toplevel"]))?;
        Ok(Self { root: Path::new(&root).canonicalize().map_err(|error| Error::reading(Path::new(&root), error))? })
    }

    pub(super) fn git(&self, args: &[&str]) -> Command {
        let mut command = git(&self.root);
        command.args(args);
        command
    }

    /// `path` from the repository's root.
    pub fn inside(&self, path: &Path) -> PathBuf {
        files::relative(path, &self.root)
    }

    /// The id of a commit that is already here.
    pub fn local_commit(&self, name: &str) -> Option<String> {
        output(&mut self.git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")]))
            .ok()
    }

    /// The id of any branch, tag or commit, fetched if this clone lacks it.
    pub fn commit(&self, name: &str) -> Option<String> {
        self.local_commit(name).or_else(|| {
            self.remotes().into_iter().find_map(|remote| {
                let id = if is_commit_id(name) { name.to_owned() } else { self.remote_id(&remote, name)? };
                console::status("Fetching", format!("{id:.12} from {remote}"));
                // A depth would make a full clone shallow.
                self.fetch(&remote, &id, self.is_shallow().then_some("--depth=1"));
                self.local_commit(&id)
            })
        })
    }

    fn remote_id(&self, remote: &str, name: &str) -> Option<String> {
        let name = name.strip_prefix(&format!("{remote}/")).unwrap_or(name);
        let listed = output(&mut self.git(&["ls-remote", "--end-of-options", remote, name])).ok()?;
        let wanted = [name.to_owned(), format!("refs/heads/{name}"), format!("refs/tags/{name}")];
        let (id, _) = listed
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .find(|(_, full)| wanted.iter().any(|name| name == full))?;
        Some(id.to_owned())
    }

    pub(super) fn remotes(&self) -> Vec<String> {
        let mut remotes: Vec<String> =
            output(&mut self.git(&["remote"])).unwrap_or_default().lines().map(str::to_owned).collect();
        remotes.sort_by_key(|remote| remote != "origin");
        remotes
    }

    /// Brings objects only: no branch, tag or FETCH_HEAD changes.
    pub(super) fn fetch(&self, remote: &str, id: &str, depth: Option<&str>) -> bool {
        let mut command = self.git(&["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60", "fetch", "--quiet"]);
        command.args([
            "--no-tags",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
            "--no-auto-maintenance",
            "--refmap=",
        ]);
        output(command.args(depth).args(["--end-of-options", remote, id])).is_ok()
    }

    pub(super) fn is_shallow(&self) -> bool {
        output(&mut self.git(&["rev-parse", "--is-shallow-repository"])).is_ok_and(|answer| answer == "true")
    }

    /// As the commit itself names them, which a shallow clone still can.
    pub fn parents(&self, commit: &str) -> Vec<String> {
        let text = output(&mut self.git(&["cat-file", "commit", commit])).unwrap_or_default();
        let header = text.lines().take_while(|line| !line.is_empty());
        header.filter_map(|line| line.strip_prefix("parent ")).map(str::to_owned).collect()
    }

    /// Where `HEAD` left the history of `other`, if this clone reaches that far back.
    pub fn fork_point(&self, other: &str) -> Option<String> {
        output(&mut self.git(&["merge-base", "HEAD", other])).ok()
    }

    /// Whether a commit has a file or folder there.
    pub fn holds(&self, commit: &str, path: &Path) -> bool {
        self.mode_at(commit, path).is_some()
    }

    fn mode_at(&self, commit: &str, path: &Path) -> Option<String> {
        let entry = output(self.git(&["ls-tree", commit, "--"]).arg(self.inside(path))).ok()?;
        entry.split_whitespace().next().map(str::to_owned)
    }

    /// A file's text at a commit, through links, as it would be read from disk. `None` if no text was there.
    pub fn text_at(&self, commit: &str, path: &Path) -> Option<String> {
        const LINK_MODE: &str = "120000";
        const MOST_LINKS: usize = 8;
        let mut path = path.to_owned();
        for _ in 0..MOST_LINKS {
            let object = format!("{commit}:{}", self.inside(&path).display());
            let blob = output_bytes(&mut self.git(&["cat-file", "blob", &object])).ok()?;
            if self.mode_at(commit, &path)? != LINK_MODE {
                return files::whole_text(files::decode(&blob[..]), &path, files::LARGEST_FILE).ok();
            }
            path = files::normalize(&path.with_file_name(OsStr::from_bytes(&blob)));
        }
        None
    }

    /// The newest `most` commits that changed a file, newest first.
    pub fn commits_that_changed(&self, path: &Path, most: usize) -> Vec<String> {
        let listed = output(
            self.git(&["log", "--format=%H", "--no-show-signature", &format!("--max-count={most}"), "--"])
                .arg(self.inside(path)),
        );
        listed.unwrap_or_default().lines().map(str::to_owned).collect()
    }

    pub fn tree(&self, commit: &str) -> Result<Vec<TreeEntry>> {
        let listing = output_bytes(&mut self.git(&["ls-tree", "-r", "-z", "--full-tree", commit]))?;
        let entry = |line: &[u8]| {
            let (head, path) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
            let mut words = std::str::from_utf8(head).ok()?.split(' ').map(str::to_owned);
            Some(TreeEntry { mode: words.next()?, id: words.nth(1)?, path: OsStr::from_bytes(&path[1..]).into() })
        };
        Ok(listing.split(|&byte| byte == 0).filter_map(entry).collect())
    }

    /// Equal for commits that hold the same files outside `except`. Stored in baselines, so it must not change.
    pub fn sources_hash(&self, commit: &str, except: &[PathBuf]) -> Result<String> {
        let sources = self.tree(commit)?.into_iter().filter(|entry| !self.is_under(&entry.path, except));
        let lines: Vec<String> =
            sources.map(|entry| format!("{} {} {}", entry.mode, entry.id, entry.path.display())).collect();
        Ok(files::hash_bytes(lines.join("\n")))
    }

    /// Changed and untracked files outside `except`, less the untracked ones under `may_be_untracked`.
    pub fn uncommitted(&self, except: &[PathBuf], may_be_untracked: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let status = output_bytes(&mut self.git(&[
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "--untracked-files=all",
            "--ignore-submodules=none",
        ]))?;
        let path = |line: &[u8]| {
            let path = PathBuf::from(OsStr::from_bytes(line.get(3..)?));
            let excused =
                self.is_under(&path, except) || line.starts_with(b"??") && self.is_under(&path, may_be_untracked);
            (!excused).then_some(path)
        };
        Ok(status.split(|&byte| byte == 0).filter_map(path).collect())
    }

    fn is_under(&self, inside: &Path, absolute: &[PathBuf]) -> bool {
        let path = self.root.join(inside);
        absolute.iter().any(|excepted| path.starts_with(excepted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_at_a_commit_is_read_like_the_one_on_disk() {
        let folder = tempfile::tempdir().unwrap();
        output(git(folder.path()).arg("init")).unwrap();
        let repository = Repository::around(folder.path()).unwrap();
        let [file, link] = ["file", "link"].map(|name| repository.root.join(name));
        std::os::unix::fs::symlink("file", &link).unwrap();
        for bytes in ["é\nb\n", "é\rb\r"].into_iter().flat_map(files::in_every_encoding) {
            std::fs::write(&file, bytes).unwrap();
            output(&mut repository.git(&["add", "."])).unwrap();
            let tree = output(&mut repository.git(&["write-tree"])).unwrap();
            assert_eq!(files::read_text(&file).unwrap(), "é\nb\n");
            assert_eq!([&file, &link].map(|path| repository.text_at(&tree, path).unwrap()), ["é\nb\n"; 2]);
        }
    }
}
