//! A git ref that only grows: each entry is the message of a commit with no files.

use std::io::{Seek, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::git::{Repository, output};
use crate::error::{Error, Result};

pub const LEDGER: &str = "refs/latency-gate/history";

/// Each attempt that is lost to another writer is one that the other has won.
const MOST_ATTEMPTS: u32 = 40;
/// Of those, the ones that may fail although nobody else has written.
const MOST_REFUSALS: u32 = 4;
const PAUSE: Duration = Duration::from_millis(150);

impl Repository {
    /// To this clone's own ledger.
    pub fn add_entry(&self, text: &str) -> Result<()> {
        let move_from = |tip: Option<&str>, entry: &str| self.git(&["update-ref", LEDGER, entry, tip.unwrap_or("")]);
        self.append(text, || Ok(self.local_commit(LEDGER)), move_from)
    }

    /// To a remote's ledger. Without force, git refuses a push that would drop another's entry.
    pub fn push_entry(&self, remote: &str, text: &str) -> Result<()> {
        let push = |_: Option<&str>, entry: &str| {
            let mut push = self.git(&["push", "--quiet", "--no-verify", "--no-follow-tags", "--recurse-submodules=no"]);
            push.args(["--end-of-options", remote, &format!("{entry}:{LEDGER}")]);
            push
        };
        self.append(text, || self.fetch_ledger(remote), push)
    }

    /// Brings this clone's copy of a remote's ledger up to date. Gives its tip, if the remote has one.
    pub fn fetch_ledger(&self, remote: &str) -> Result<Option<String>> {
        let listed = output(&mut self.git(&["ls-remote", "--end-of-options", remote, LEDGER]))?;
        let Some((tip, _)) = listed.lines().filter_map(|line| line.split_once('\t')).find(|(_, name)| *name == LEDGER)
        else {
            return Ok(None);
        };
        if self.local_commit(tip).is_none() && !self.fetch(remote, LEDGER, None) {
            return Err(Error::measure(format!("cannot fetch {LEDGER} from {remote}")));
        }
        // The copy only serves while the remote is out of reach, and another gate may be writing the same one.
        let _ = output(&mut self.git(&["update-ref", &format!("refs/latency-gate/remotes/{remote}"), tip]));
        Ok(Some(tip.to_owned()))
    }

    /// Of this clone's ledger and of its copies of others.
    pub fn entries(&self) -> Result<Vec<String>> {
        let mut log = self.git(&["rev-list", "--reverse", "--format=%x00%B%x00", "--glob=refs/latency-gate/*"]);
        Ok(output(&mut log)?.split('\0').skip(1).step_by(2).map(str::to_owned).collect())
    }

    /// `advance` moves the ledger from a tip to an entry, and fails if the tip has moved meanwhile.
    fn append(
        &self,
        text: &str,
        find_tip: impl Fn() -> Result<Option<String>>,
        advance: impl Fn(Option<&str>, &str) -> Command,
    ) -> Result<()> {
        let (mut tip, mut attempts, mut refusals) = (find_tip()?, 0, 0);
        loop {
            let entry = self.commit_entry(tip.as_deref(), text)?;
            let Err(error) = output(&mut advance(tip.as_deref(), &entry)) else { return Ok(()) };
            attempts += 1;
            std::thread::sleep(PAUSE * (refusals + 1));
            let tip_now = find_tip()?;
            refusals += u32::from(tip_now == tip);
            if attempts == MOST_ATTEMPTS || refusals == MOST_REFUSALS {
                return Err(error);
            }
            tip = tip_now;
        }
    }

    fn commit_entry(&self, parent: Option<&str>, text: &str) -> Result<String> {
        let no_files = output(self.git(&["mktree"]).stdin(Stdio::null()))?;
        let message = || {
            let mut file = tempfile::tempfile()?;
            writeln!(file, "{text}")?;
            file.rewind().map(|()| file)
        };
        let message = message().map_err(|error| Error::writing(&std::env::temp_dir(), error))?;
        let mut commit = self.git(&["-c", "i18n.commitEncoding=UTF-8", "commit-tree", "--no-gpg-sign", &no_files]);
        commit.args(parent.into_iter().flat_map(|parent| ["-p", parent]));
        // A runner has no identity of its own.
        for role in ["AUTHOR", "COMMITTER"] {
            commit.env(format!("GIT_{role}_NAME"), "latency-gate").env(format!("GIT_{role}_EMAIL"), "gate@invalid");
        }
        output(commit.stdin(message))
    }
}
