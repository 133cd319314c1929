//! The user's repository, through the `git` program. It is only read, apart from fetching objects and the ledger.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::error::{Error, Result};
use crate::{console, files, process};

/// What a shallow clone is deepened by, one after another.
pub(super) const DEPTHS: [&str; 3] = ["--deepen=50", "--deepen=1000", "--unshallow"];

#[derive(Debug, Clone)]
pub struct Repository {
    pub root: PathBuf,
    /// Git does not trust it for belonging to another user, and must be told where it is.
    is_anothers: bool,
}

/// One file or submodule of a commit.
pub struct TreeEntry {
    pub path: PathBuf,
    pub mode: String,
    pub id: String,
}

impl TreeEntry {
    pub(super) fn is_link(&self) -> bool {
        self.mode == "120000"
    }

    pub(super) fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }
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

pub(super) fn output_bytes(command: &mut Command) -> Result<Vec<u8>> {
    let output =
        command.output().map_err(|error| Error::of_runner(format!("cannot run git: {error}")).next("install git"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(Error::of_runner(format!("git failed: {}", String::from_utf8_lossy(&output.stderr).trim())))
}

/// A git command's trimmed output.
pub fn output(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&output_bytes(command)?).trim().to_owned())
}

impl Repository {
    pub fn around(folder: &Path) -> Result<Self> {
        let root = match output(git(folder).args(["rev-parse", "--show-toplevel"])) {
            Ok(root) => PathBuf::from(root),
            Err(error) => return Self::of_the_workflow(folder).ok_or(error),
        };
        Ok(Self { root: root.canonicalize().map_err(|error| Error::reading(&root, error))?, is_anothers: false })
    }

    /// In a `container:` job the checkout is the runner's user's. It is the job's own all the same.
    fn of_the_workflow(folder: &Path) -> Option<Self> {
        let workspace = PathBuf::from(std::env::var_os("GITHUB_WORKSPACE")?).canonicalize().ok()?;
        let folder = folder.canonicalize().ok()?;
        let mut inside = folder.ancestors().take_while(|folder| folder.starts_with(&workspace));
        let repository = Self { root: inside.find(|folder| folder.join(".git").exists())?.into(), is_anothers: true };
        output(&mut repository.git(&["rev-parse", "--git-dir"])).is_ok().then_some(repository)
    }

    pub(super) fn submodule(&self, path: &Path) -> Self {
        Self { root: self.root.join(path), ..*self }
    }

    pub(super) fn git(&self, args: &[&str]) -> Command {
        let mut command = git(&self.root);
        // Git before 2.38 ignores a `safe.directory` on the command line.
        if self.is_anothers {
            command.args(["--git-dir=.git", "--work-tree=."]);
        }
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

    /// The id of a branch on the remote, which this clone may know only as it once was.
    pub fn remote_branch(&self, name: &str) -> Option<String> {
        let remotes = self.remotes();
        let now =
            remotes.iter().find_map(|remote| self.commit(&self.remote_id(remote, &format!("refs/heads/{name}"))?));
        now.or_else(|| remotes.iter().find_map(|remote| self.local_commit(&format!("refs/remotes/{remote}/{name}"))))
    }

    /// The remote's, or else the usual one that this clone has, or else the current one.
    pub fn default_branch(&self) -> Option<String> {
        let target = |name: &str| output(&mut self.git(&["symbolic-ref", "--quiet", "--short", name])).ok();
        let remote = self.remotes().into_iter().next().unwrap_or_default();
        let of_remote =
            target(&format!("refs/remotes/{remote}/HEAD")).and_then(|name| Some(name.split_once('/')?.1.to_owned()));
        let usual = || {
            ["main", "master", "trunk"]
                .into_iter()
                .find(|name| self.local_commit(&format!("refs/heads/{name}")).is_some())
        };
        of_remote.or_else(|| usual().map(str::to_owned)).or_else(|| target("HEAD"))
    }

    /// `origin` first.
    pub fn remotes(&self) -> Vec<String> {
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

    fn is_shallow(&self) -> bool {
        output(&mut self.git(&["rev-parse", "--is-shallow-repository"])).is_ok_and(|answer| answer == "true")
    }

    /// As the commit itself names them, which a shallow clone still can.
    pub fn parents(&self, commit: &str) -> Vec<String> {
        let text = output(&mut self.git(&["cat-file", "commit", commit])).unwrap_or_default();
        let header = text.lines().take_while(|line| !line.is_empty());
        header.filter_map(|line| line.strip_prefix("parent ")).map(str::to_owned).collect()
    }

    /// The end of the second in which a commit was made.
    pub fn time_after(&self, commit: &str) -> Option<SystemTime> {
        let second: u64 = output(&mut self.git(&["show", "--no-patch", "--no-show-signature", "--format=%ct", commit]))
            .ok()?
            .parse()
            .ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(second.checked_add(1)?))
    }

    /// Where `HEAD` left the history of `other`. A shallow clone is deepened until it shows.
    pub fn fork_point(&self, other: &str) -> Option<String> {
        let head = self.local_commit("HEAD")?;
        let find = || self.merge_base(&head, other);
        let deeper = |depth: &&str| {
            let fetched = [&head, other].map(|tip| self.deepen(tip, depth));
            if fetched.contains(&true) { find() } else { None }
        };
        find().or_else(|| DEPTHS.iter().find_map(deeper))
    }

    /// Fetches more of a shallow clone's history before `tip`, by one of [`DEPTHS`]. Gives whether it could.
    pub(super) fn deepen(&self, tip: &str, depth: &str) -> bool {
        self.is_shallow() && self.remotes().iter().any(|remote| self.fetch(remote, tip, Some(depth)))
    }

    /// Whether a shallow clone ends at this commit, where every file seems to have just come in.
    pub(super) fn is_cut_off_at(&self, commit: &str) -> bool {
        !self.parents(commit).is_empty() && self.local_commit(&format!("{commit}^")).is_none()
    }

    /// Whether a commit has a file or folder there.
    pub fn holds(&self, commit: &str, path: &Path) -> bool {
        self.entry_at(commit, path).is_ok_and(|entry| entry.is_some())
    }

    pub(super) fn entry_at(&self, commit: &str, path: &Path) -> Result<Option<TreeEntry>> {
        Ok(entries(self.git(&["ls-tree", "-z", commit, "--"]).arg(self.inside(path)))?.pop())
    }

    pub fn tree(&self, commit: &str) -> Result<Vec<TreeEntry>> {
        entries(&mut self.git(&["ls-tree", "-r", "-z", "--full-tree", commit]))
    }

    /// The absolute paths of a commit's files.
    pub fn files_at(&self, commit: &str) -> Result<Vec<PathBuf>> {
        Ok(self.tree(commit)?.into_iter().map(|entry| self.root.join(entry.path)).collect())
    }

    /// The absolute paths of the working tree's tracked files outside `except`, those of submodules too.
    pub fn tracked(&self, except: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let listing = output_bytes(&mut self.git(&["ls-files", "-z", "--recurse-submodules"]))?;
        let paths = listing.split(|&byte| byte == 0).filter(|path| !path.is_empty()).map(OsStr::from_bytes);
        Ok(paths.filter(|path| !self.is_under(Path::new(path), except)).map(|path| self.root.join(path)).collect())
    }

    /// The absolute paths of the files and submodules that git does not ignore, and whether it tracks each.
    pub(super) fn visible_files(&self) -> Result<Vec<(PathBuf, bool)>> {
        let listing =
            output_bytes(&mut self.git(&["ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"]))?;
        let entry =
            |line: &[u8]| Some((files::normalize(&self.root.join(OsStr::from_bytes(line.get(2..)?))), line[0] != b'?'));
        let entries = listing.split(|&byte| byte == 0).filter_map(entry);
        Ok(entries.filter(|(path, is_tracked)| *is_tracked || !self.is_in_a_cache(path)).collect())
    }

    /// The files that git has been told not to look at.
    pub(super) fn assumed_unchanged(&self) -> Result<Vec<PathBuf>> {
        let listing = output_bytes(&mut self.git(&["ls-files", "-z", "-v"]))?;
        let marked = listing.split(|&byte| byte == 0).filter(|line| !line.starts_with(b"H"));
        Ok(marked.filter_map(|line| Some(OsStr::from_bytes(line.get(2..)?).into())).collect())
    }

    /// Such as cargo's `target`, where nobody has told git to ignore it.
    pub fn is_in_a_cache(&self, path: &Path) -> bool {
        path.ancestors().take_while(|folder| *folder != self.root).any(|folder| folder.join("CACHEDIR.TAG").exists())
    }

    /// The absolute paths of what git does not hold, ignored or not. A folder stands for all that is in it.
    pub fn untracked(&self) -> Result<Vec<PathBuf>> {
        let listing = output_bytes(&mut self.git(&["ls-files", "-z", "--others", "--directory"]))?;
        let paths = listing.split(|&byte| byte == 0).filter(|path| !path.is_empty());
        Ok(paths.map(|path| files::normalize(&self.root.join(OsStr::from_bytes(path)))).collect())
    }

    /// Equal for commits that hold the same files outside `except`. Stored in baselines, so it must not change.
    pub fn sources_hash(&self, commit: &str, except: &[PathBuf]) -> Result<String> {
        let sources = self.tree(commit)?.into_iter().filter(|entry| !self.is_under(&entry.path, except));
        let lines: Vec<String> =
            sources.map(|entry| format!("{} {} {}", entry.mode, entry.id, entry.path.display())).collect();
        Ok(files::hash_bytes(lines.join("\n")))
    }

    /// Changed and untracked files outside `except`, less the untracked ones in a cache or under `may_be_untracked`.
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
            let excused = self.is_under(&path, except)
                || line.starts_with(b"??")
                    && (self.is_under(&path, may_be_untracked) || self.is_in_a_cache(&self.root.join(&path)));
            (!excused).then_some(path)
        };
        Ok(status.split(|&byte| byte == 0).filter_map(path).collect())
    }

    fn is_under(&self, inside: &Path, absolute: &[PathBuf]) -> bool {
        let path = self.root.join(inside);
        absolute.iter().any(|excepted| path.starts_with(excepted))
    }
}

/// The output of `git ls-tree -z`.
fn entries(ls_tree: &mut Command) -> Result<Vec<TreeEntry>> {
    let entry = |line: &[u8]| {
        let (head, path) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
        let mut words = std::str::from_utf8(head).ok()?.split(' ').map(str::to_owned);
        Some(TreeEntry { mode: words.next()?, id: words.nth(1)?, path: OsStr::from_bytes(&path[1..]).into() })
    };
    Ok(output_bytes(ls_tree)?.split(|&byte| byte == 0).filter_map(entry).collect())
}
