//! A commit's file, read as it would be from a checkout.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::git::{Repository, TreeEntry, output_bytes};
use crate::error::{Error, Result};
use crate::files;

const MOST_LINKS: usize = 8;

impl Repository {
    /// Through links, submodules and git's filters. `None` only where the commit has no such file.
    pub fn text_at(&self, commit: &str, path: &Path, most_bytes: u64) -> Result<Option<String>> {
        self.follow(commit, path, most_bytes).map_err(|error| {
            let file = self.inside(path);
            Error::measure(format!("{} at {commit:.12} cannot be read: {}", file.display(), error.cause))
                .next("fetch that commit whole; a partial clone needs its remote for that")
        })
    }

    fn follow(&self, commit: &str, path: &Path, most_bytes: u64) -> Result<Option<String>> {
        let mut path = path.to_owned();
        for _ in 0..MOST_LINKS {
            if !path.starts_with(&self.root) {
                return path.exists().then(|| files::read_text_up_to(&path, most_bytes)).transpose();
            }
            let Some((entry, rest)) = self.nearest_entry(commit, &path)? else { return Ok(None) };
            if entry.is_submodule() {
                return self.submodule(&entry.path).follow(&entry.id, &path, most_bytes);
            }
            if entry.is_link() {
                let leads_to = output_bytes(&mut self.git(&["cat-file", "blob", &entry.id]))?;
                let link = self.root.join(&entry.path);
                path = files::normalize(&link.with_file_name(OsStr::from_bytes(&leads_to)).join(rest));
                continue;
            }
            if !rest.as_os_str().is_empty() {
                return Ok(None);
            }
            let mut object = OsString::from(format!("{commit}:"));
            object.push(&entry.path);
            let bytes = output_bytes(self.git(&["cat-file", "--filters"]).arg(object))?;
            return files::whole_text(files::decode(&bytes[..]), &entry.path, most_bytes).map(Some);
        }
        Err(Error::measure("its links lead in a circle"))
    }

    /// The entry at `path` or else at the closest folder above it, and the rest of the path.
    fn nearest_entry(&self, commit: &str, path: &Path) -> Result<Option<(TreeEntry, PathBuf)>> {
        for start in path.ancestors().take_while(|start| *start != self.root) {
            if let Some(entry) = self.entry_at(commit, start)? {
                return Ok(Some((entry, files::relative(path, start))));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::super::git::{git, output};
    use super::*;

    #[test]
    fn a_file_at_a_commit_is_read_like_the_one_on_disk() {
        let folder = tempfile::tempdir().unwrap();
        output(git(folder.path()).arg("init")).unwrap();
        let repository = Repository::around(folder.path()).unwrap();
        let [real, file, link, linked] = ["real", "real/file", "link", "linked"].map(|name| repository.root.join(name));
        std::fs::create_dir(&real).unwrap();
        symlink("linked/file", &link).unwrap();
        symlink("real", &linked).unwrap();
        let read = |bytes: &[u8], path: &Path| {
            std::fs::write(&file, bytes).unwrap();
            output(&mut repository.git(&["add", "."])).unwrap();
            repository.text_at(&output(&mut repository.git(&["write-tree"])).unwrap(), path, 20)
        };
        for bytes in ["é\nb\n", "é\rb\r"].into_iter().flat_map(files::in_every_encoding) {
            assert_eq!([&file, &link].map(|path| read(&bytes, path).unwrap().unwrap()), ["é\nb\n"; 2]);
        }
        assert_eq!(read(b"", &linked.join("absent")).unwrap(), None);
        assert!(read(b"caf\xe9", &file).unwrap_err().cause.contains("not UTF-8"));
        assert!(read(&[b'a'; 21], &file).unwrap_err().cause.contains("larger than the limit"));
    }
}
