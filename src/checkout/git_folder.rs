//! A checkout's own `.git`: its commit and the user's tags, on the objects of the user's clone.

use std::fs;
use std::path::Path;

use super::Checkout;
use super::git::{Repository, git, output};
use crate::error::{Error, Result};
use crate::{console, files};

impl Checkout {
    pub(super) fn write_git_folder(&self, source: &Repository, commit: &str) -> Result<()> {
        let (folder, own) = (self.mirrored(&source.root), self.mirrored(&source.root).join(".git"));
        let of_source =
            |name| output(&mut source.git(&["rev-parse", "--git-path", name])).map(|path| source.root.join(path));
        let format = if commit.len() == 64 { "1\n[extensions]\nobjectformat = sha256" } else { "0" };
        let tags = output(&mut source.git(&["for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"]))?;
        let is_elsewhere = fs::read_to_string(own.join("HEAD")).map_or(true, |head| head.trim() != commit);

        fs::create_dir_all(own.join("refs")).map_err(|error| Error::writing(&own, error))?;
        for (name, text) in [
            ("config", format!("[core]\nrepositoryformatversion = {format}")),
            ("objects/info/alternates", self.by_the_back_door(&of_source("objects")?).display().to_string()),
            ("packed-refs", tags),
            ("shallow", fs::read_to_string(of_source("shallow")?).unwrap_or_default().trim().to_owned()),
            ("HEAD", commit.to_owned()),
        ] {
            // Build scripts watch these files.
            let (file, text) = (own.join(name), text + "\n");
            if text == "\n" {
                files::remove(&file)?;
            } else if fs::read_to_string(&file).ok().as_ref() != Some(&text) {
                files::write_atomically(&file, &text)?;
            }
        }
        if is_elsewhere {
            output(git(&folder).args(["read-tree", commit]))?;
        }
        Ok(())
    }

    /// The user's clone cannot lend one that has been removed since. If this fails, the build says whether it matters.
    pub(super) fn fetch_submodule(&self, parent: &Repository, path: &Path) -> Result<()> {
        let folder = self.mirrored(&parent.root);
        if folder.join(path).read_dir().is_ok_and(|entries| entries.count() > 1) {
            return Ok(());
        }
        files::remove(&folder.join(path))?;
        // A relative URL is resolved against the parent's own.
        let origin =
            output(&mut parent.git(&["remote", "get-url", "origin"])).unwrap_or(parent.root.display().to_string());
        output(git(&folder).args(["config", "remote.origin.url", &origin]))?;
        if let Err(error) =
            output(git(&folder).args(["submodule", "--quiet", "update", "--init", "--recursive", "--"]).arg(path))
        {
            console::warn(format!(
                "{} goes without its submodule {}: {}",
                self.name(),
                path.display(),
                error.first_line()
            ));
        }
        Ok(())
    }
}
