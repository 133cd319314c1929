//! The commits between two revisions, as one line.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::git::{DEPTHS, Repository, output};
use crate::error::{Error, Result};

/// Two revisions as the user named them.
#[derive(Debug, Clone, PartialEq)]
pub struct Range {
    pub oldest: String,
    pub newest: String,
}

impl FromStr for Range {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (oldest, newest) = text.trim().split_once("..").unwrap_or((text.trim(), ""));
        if oldest.is_empty() || newest.starts_with('.') || newest.contains("..") {
            return Err("write it as `v1.0..main`, with two dots and the older commit first");
        }
        let newest = if newest.is_empty() { "HEAD" } else { newest };
        Ok(Self { oldest: oldest.into(), newest: newest.into() })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    /// The first line of its message.
    pub title: String,
}

impl Repository {
    /// Oldest first, with both ends. It keeps to first parents where it can, so a merged branch counts as one commit.
    pub fn line(&self, range: &Range) -> Result<Vec<Commit>> {
        let (oldest, newest) = (self.require_commit(&range.oldest)?, self.require_commit(&range.newest)?);
        if oldest == newest {
            return Err(Error::input(format!("`{}` and `{}` are the same commit", range.oldest, range.newest))
                .next("name an older commit first, as in `v1.0..main`"));
        }
        let mut depths = DEPTHS.into_iter();
        loop {
            if let Some(line) = self.walk(&oldest, &newest)? {
                return Ok(line);
            }
            if !depths.next().is_some_and(|depth| self.deepen(&newest, depth)) {
                return Err(self.unconnected(range, &oldest, &newest));
            }
        }
    }

    /// Where the branch that a merge brought in had left the first parent's history, and that branch's tip.
    pub fn merged_branch(&self, merge: &str) -> Option<[String; 2]> {
        let [first, second] = <[String; 2]>::try_from(self.parents(merge)).ok()?;
        Some([self.merge_base(&first, &second)?, second])
    }

    pub(super) fn merge_base(&self, one: &str, other: &str) -> Option<String> {
        output(&mut self.git(&["merge-base", one, other])).ok()
    }

    fn require_commit(&self, name: &str) -> Result<String> {
        self.commit(name).ok_or_else(|| {
            Error::input(format!("`{name}` is not a commit in this clone or its remotes"))
                .next("check the name, or fetch more history")
        })
    }

    /// `None` unless `oldest` is an ancestor of `newest`.
    fn walk(&self, oldest: &str, newest: &str) -> Result<Option<Vec<Commit>>> {
        let mut between = self.logged(&["--ancestry-path", &format!("{oldest}..{newest}")])?;
        between.extend(self.logged(&["--max-count=1", oldest])?);
        let mut line = Vec::new();
        let mut next = Some(newest.to_owned());
        while let Some((id, (title, parents))) = next.and_then(|id| between.remove_entry(&id)) {
            next = parents.into_iter().find(|parent| between.contains_key(parent));
            line.push(Commit { id, title });
        }
        line.reverse();
        Ok(line.first().is_some_and(|first| first.id == oldest).then_some(line))
    }

    /// Each commit's title and parents.
    fn logged(&self, selection: &[&str]) -> Result<BTreeMap<String, (String, Vec<String>)>> {
        let mut log = self.git(&["log", "--no-show-signature", "--format=%H %P%x09%s"]);
        let entry = |line: &str| {
            let (ids, title) = line.split_once('\t').unwrap_or((line, ""));
            let mut ids = ids.split_whitespace().map(str::to_owned);
            Some((ids.next()?, (title.to_owned(), ids.collect())))
        };
        Ok(output(log.args(selection).arg("--"))?.lines().filter_map(entry).collect())
    }

    fn unconnected(&self, range: &Range, oldest: &str, newest: &str) -> Error {
        let step = match self.merge_base(oldest, newest) {
            Some(base) if base == newest => format!("put the older one first: `{}..{}`", range.newest, range.oldest),
            Some(base) => format!("start where their histories part: `{base:.12}..{}`", range.newest),
            None => "name two commits of one history".into(),
        };
        Error::input(format!("`{}` is not an ancestor of `{}`", range.oldest, range.newest)).next(step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_ends_at_head_unless_it_says_otherwise() {
        let ends = |text: &str| text.parse::<Range>().ok().map(|range| [range.oldest, range.newest].join(" "));
        assert_eq!(ends("v1.0..main").unwrap(), "v1.0 main");
        assert_eq!(ends("HEAD~20..").unwrap(), "HEAD~20 HEAD");
        assert_eq!(ends("v1.0").unwrap(), "v1.0 HEAD");
        assert_eq!([ends("..main"), ends("a...b"), ends("a..b..c"), ends("")], [None, None, None, None]);
    }
}
