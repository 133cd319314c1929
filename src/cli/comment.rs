use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

use crate::console;
use crate::error::{Error, Result};
use crate::github::comment::{Comment, Outcome, When};
use crate::github::{Api, Event, GitHub, Thread};
use crate::report::saved;
use crate::units;

pub const ABOUT_THE_TOKEN: &str =
    "\n\nThe token is read from GITHUB_TOKEN or GH_TOKEN. A fault of GitHub's is a warning, with exit code 0.";

/// It must fit in what a long report leaves of a comment.
const LONGEST_ADDRESS: usize = 1_000;

#[derive(clap::Args)]
pub struct Args {
    /// A JSON report, as `check --out` writes it
    report: PathBuf,
    /// When to start a comment
    #[arg(long, default_value = "regression")]
    when: When,
    /// Tells this gate's comment from those of the repository's other gates
    #[arg(long, default_value = "default", value_parser = key)]
    key: String,
    /// Link to the page that `report --html` made, which is kept at this address
    #[arg(long, value_name = "URL", value_parser = page)]
    page: Option<Url>,
    /// The pull request's number [default: from the workflow's event]
    #[arg(long, value_name = "NUMBER")]
    pull_request: Option<u64>,
    #[arg(long, value_name = "OWNER/NAME", env = "GITHUB_REPOSITORY", value_parser = repository)]
    repository: Option<String>,
    /// The login that the token writes as; a GitHub App's token needs it, as `NAME[bot]`
    #[arg(long, value_name = "LOGIN")]
    author: Option<String>,
    #[arg(long, value_name = "URL", env = "GITHUB_API_URL", default_value = "https://api.github.com")]
    api_url: String,
    /// How long to wait for each answer
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = units::duration)]
    timeout: Duration,
}

fn is_plain(text: &str) -> bool {
    (1..=100).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn key(text: &str) -> std::result::Result<String, &'static str> {
    is_plain(text).then(|| text.to_owned()).ok_or("use letters, digits, `-`, `_` and `.`")
}

fn page(text: &str) -> std::result::Result<Url, &'static str> {
    let is_of_the_web = |url: &Url| ["https", "http"].contains(&url.scheme()) && url.as_str().len() <= LONGEST_ADDRESS;
    Url::parse(text)
        .ok()
        .filter(is_of_the_web)
        .ok_or("write an address that begins with `https://`, in at most 1,000 characters")
}

fn repository(text: &str) -> std::result::Result<String, &'static str> {
    text.split_once('/')
        .filter(|(owner, name)| is_plain(owner) && is_plain(name))
        .map(|_| text.to_owned())
        .ok_or("write it as `owner/name`")
}

impl Args {
    pub fn run(self) -> Result<()> {
        let report = saved::read(&self.report)?;
        if self.when == When::Never {
            return Ok(());
        }
        let thread = match (self.pull_request, Event::from_environment()?) {
            (Some(number), _) => Some(Thread::Number { number, head: None }),
            (None, Some(event)) => event.thread(),
            (None, None) => {
                return Err(Error::input("outside a workflow, `comment` must be told where to post")
                    .next("give `--repository` and `--pull-request`"));
            }
        };
        let Some(thread) = thread else {
            console::status("Skipping", "the comment: this event has no pull request");
            return Ok(());
        };
        let repository = self
            .repository
            .as_deref()
            .ok_or_else(|| Error::input("the repository is not known").next("give `--repository OWNER/NAME`"))?;
        let token = ["GITHUB_TOKEN", "GH_TOKEN"]
            .into_iter()
            .filter_map(|name| std::env::var(name).ok())
            .find(|token| !token.trim().is_empty());
        let token = token.ok_or_else(|| {
            Error::input("there is no token to comment with")
                .next("set GITHUB_TOKEN to one with `pull-requests: write`")
        })?;

        let comment = Comment {
            key: &self.key,
            author: self.author.as_deref(),
            when: self.when,
            report: &report,
            page: self.page.as_ref(),
        };
        let api = Api::new(&self.api_url, token.trim(), self.timeout)?;
        match api.with_retries(|| comment.post(&GitHub { api: &api, repository }, &thread)) {
            Ok(Outcome::Created(number)) => console::status("Commented", format!("on {repository}#{number}")),
            Ok(Outcome::Updated(number)) => console::status("Updated", format!("the comment on {repository}#{number}")),
            Ok(Outcome::NothingToSay) => console::status("Skipping", "the comment: nothing needs attention"),
            Ok(Outcome::Outdated) => console::status(
                "Skipping",
                "the comment: the pull request's head is no longer the commit that was measured",
            ),
            Err(fault) if fault.is_refusal() => console::warn(format!(
                "no comment was posted: {}\nhelp: give the job `pull-requests: write`; for forks, whose token is read-only, \
                 post from the `workflow_run` workflow that `init --github` writes",
                fault.message
            )),
            Err(fault) => console::warn(format!(
                "no comment was posted: {}\nhelp: the verdict stands; run this step again for the comment",
                fault.message
            )),
        }
        Ok(())
    }
}
