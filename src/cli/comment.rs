use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

use crate::ci::comment::{Comment, Outcome, When};
use crate::ci::variables::{self, variable};
use crate::ci::{Api, Event, Forge, GitHub, GitLab, Thread, buildkite};
use crate::console;
use crate::error::{Error, Result};
use crate::report::saved;
use crate::units;

pub const ABOUT_THE_TOKEN: &str = "\n\nThe token is read from GITHUB_TOKEN or GH_TOKEN, and on GitLab from GITLAB_TOKEN. On Buildkite it annotates the build. \
     A fault of the service's is a warning, with exit code 0.";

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
        let comment = Comment {
            key: &self.key,
            author: self.author.as_deref(),
            when: self.when,
            report: &report,
            page: self.page.as_ref(),
        };
        match (self.pull_request, Event::from_environment()?) {
            (Some(number), _) => self.on_github(&comment, Some(Thread::Number { number, head: None })),
            (None, Some(event)) => self.on_github(&comment, event.thread()),
            _ if variable("GITLAB_CI").or_else(|| variable("CI_MERGE_REQUEST_IID")).is_some() => {
                self.on_gitlab(&comment)
            }
            _ if variable("BUILDKITE").is_some() => {
                buildkite::annotate(&comment)
                    .unwrap_or_else(|why| console::warn(format!("the build is not annotated: {why}")));
                Ok(())
            }
            _ => Err(Error::input(
                "outside GitHub Actions, GitLab CI and Buildkite, `comment` must be told where to post",
            )
            .next("give `--repository` and `--pull-request`")),
        }
    }

    fn on_github(&self, comment: &Comment, thread: Option<Thread>) -> Result<()> {
        let Some(thread) = thread else { return skip("this event has no pull request") };
        let repository = self
            .repository
            .as_deref()
            .ok_or_else(|| Error::input("the repository is not known").next("give `--repository OWNER/NAME`"))?;
        let token = token(&["GITHUB_TOKEN", "GH_TOKEN"], "`pull-requests: write`")?;
        let api = Api::new("GitHub", &self.api_url, &token, self.timeout)?;
        let advice = "give the job `pull-requests: write`; for forks, whose token is read-only, post from the \
                      `workflow_run` workflow that `init --github --forks` writes";
        post(comment, &api, &GitHub { api: &api, repository }, &thread, &format!("{repository}#"), advice)
    }

    fn on_gitlab(&self, comment: &Comment) -> Result<()> {
        let Some((project, thread)) = variables::merge_request() else {
            return skip("this pipeline has no merge request");
        };
        let url = variable("CI_API_V4_URL")
            .ok_or_else(|| Error::input("GitLab's address is not known").next("set CI_API_V4_URL"))?;
        let api = Api::new("GitLab", &url, &token(&["GITLAB_TOKEN"], "the scope `api`")?, self.timeout)?;
        post(
            comment,
            &api,
            &GitLab { api: &api, project },
            &thread,
            "!",
            "give the token the scope `api`, and the role Reporter",
        )
    }
}

fn token(variables: &[&str], permission: &str) -> Result<String> {
    let mut tokens = variables.iter().filter_map(|name| variable(name)).map(|token| token.trim().to_owned());
    tokens.find(|token| !token.is_empty()).ok_or_else(|| {
        Error::input("there is no token to comment with").next(format!("set {} to one with {permission}", variables[0]))
    })
}

fn skip(why: &str) -> Result<()> {
    console::status("Skipping", format!("the comment: {why}"));
    Ok(())
}

/// `place` stands before the pull request's number, and `advice` is for a token that may not post.
fn post(comment: &Comment, api: &Api, forge: &dyn Forge, thread: &Thread, place: &str, advice: &str) -> Result<()> {
    match api.with_retries(|| comment.post(forge, thread)) {
        Ok(Outcome::Created(number)) => console::status("Commented", format!("on {place}{number}")),
        Ok(Outcome::Updated(number)) => console::status("Updated", format!("the comment on {place}{number}")),
        Ok(Outcome::NothingToSay) => return skip("nothing needs attention"),
        Ok(Outcome::Outdated) => return skip("the pull request's head is no longer the commit that was measured"),
        Err(fault) => {
            let advice =
                if fault.is_refusal() { advice } else { "the verdict stands; run this step again for the comment" };
            console::warn(format!("no comment was posted: {}\nhelp: {advice}", fault.message));
        }
    }
    Ok(())
}
