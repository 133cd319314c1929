//! One comment for each gate on a pull request, edited in place.

use reqwest::Url;

use super::Thread;
use super::api::Answer;
use super::forge::{Edit, Forge, Posted};
use crate::checkout::is_commit_id;
use crate::report::model::Report;
use crate::report::{self, Audience, markdown};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum When {
    Always,
    /// On a regression, an error, or whatever else a green build should not hide. An existing comment is always brought up to date.
    Regression,
    Never,
}

pub struct Comment<'a> {
    /// Tells the gates of one repository apart.
    pub key: &'a str,
    pub author: Option<&'a str>,
    pub when: When,
    pub report: &'a Report,
    /// Where the HTML report is.
    pub page: Option<&'a Url>,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Created(u64),
    Updated(u64),
    NothingToSay,
    /// The pull request has moved on, and a newer run speaks for it.
    Outdated,
}

impl Comment<'_> {
    /// It lists the comments first, so another try finds one that was created despite an error.
    pub fn post(&self, forge: &dyn Forge, thread: &Thread) -> Answer<Outcome> {
        let author = match self.author {
            Some(author) => author.to_owned(),
            None => forge.author()?,
        };
        let Some(number) = forge.pull_request(thread)? else { return Ok(Outcome::Outdated) };
        let (marker, body) = (self.marker(), self.body(thread));
        // Anyone can paste the marker.
        let is_ours = |posted: &Posted| posted.body.starts_with(&marker) && posted.author.eq_ignore_ascii_case(&author);
        if let Some(existing) = forge.comments(number)?.into_iter().find(is_ours)
            && forge.update(number, existing.id, &body)? == Edit::Made
        {
            return Ok(Outcome::Updated(number));
        }
        if self.when != When::Always && !self.report.outcome().needs_attention() {
            return Ok(Outcome::NothingToSay);
        }
        forge.create(number, &body)?;
        Ok(Outcome::Created(number))
    }

    fn marker(&self) -> String {
        format!("<!-- latency-gate: {} -->\n", self.key)
    }

    fn body(&self, thread: &Thread) -> String {
        let head = match thread {
            Thread::Number { head, .. } => head.as_deref(),
            Thread::Branch { head, .. } => Some(head.as_str()),
        };
        let commit = head.filter(|head| is_commit_id(head)).map(|head| format!(" at {head:.12}")).unwrap_or_default();
        format!("{}{}\n<sub>latency gate <code>{}</code>{commit}</sub>\n", self.marker(), self.markdown(), self.key)
    }

    pub(super) fn markdown(&self) -> String {
        let report = markdown::render(&report::of_verdict(self.report, Audience::Reviewer));
        // As a parsed address it holds no space and no angle bracket.
        let page =
            self.page.map(|page| format!("\n[The whole report, with its pictures](<{page}>)\n")).unwrap_or_default();
        report + &page
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[derive(Default)]
    struct Scripted {
        comments: RefCell<Vec<Posted>>,
        has_moved_on: bool,
    }

    impl Forge for Scripted {
        fn author(&self) -> Answer<String> {
            Ok("gate".into())
        }

        fn pull_request(&self, _: &Thread) -> Answer<Option<u64>> {
            Ok((!self.has_moved_on).then_some(7))
        }

        fn comments(&self, _: u64) -> Answer<Vec<Posted>> {
            Ok(self.comments.borrow().clone())
        }

        fn create(&self, _: u64, body: &str) -> Answer<()> {
            let mut comments = self.comments.borrow_mut();
            let id = comments.len() as u64;
            comments.push(Posted { id, author: "gate".into(), body: body.into() });
            Ok(())
        }

        fn update(&self, _: u64, id: u64, body: &str) -> Answer<Edit> {
            self.comments.borrow_mut()[id as usize].body = body.into();
            Ok(Edit::Made)
        }
    }

    fn post(forge: &Scripted, error: &str) -> Outcome {
        let report = Report::of_error(error.into());
        let comment = Comment { key: "default", author: None, when: When::Regression, report: &report, page: None };
        comment.post(forge, &Thread::Number { number: 7, head: None }).unwrap()
    }

    #[test]
    fn the_gate_keeps_one_comment_and_leaves_a_copy_of_it_alone() {
        let forge = Scripted::default();
        let copy = Posted { id: 0, author: "someone".into(), body: "<!-- latency-gate: default -->\n".into() };
        forge.comments.borrow_mut().push(copy.clone());
        assert_eq!([post(&forge, "first"), post(&forge, "second")], [Outcome::Created(7), Outcome::Updated(7)]);
        let comments = forge.comments.into_inner();
        assert!(comments.len() == 2 && comments[0].body == copy.body && comments[1].body.contains("second"));
    }

    #[test]
    fn an_outdated_run_says_nothing() {
        let forge = Scripted { has_moved_on: true, ..Scripted::default() };
        assert_eq!(post(&forge, "late"), Outcome::Outdated);
        assert!(forge.comments.into_inner().is_empty());
    }
}
