//! Errors and the exit codes they end in.

use std::fmt::{self, Display};
use std::path::Path;

use latency_gate_core::batching::UnmeasuredSize;

use crate::secrets;

/// The process's exit status. Scripts rely on these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Pass = 0,
    Regression = 1,
    WrongInput = 2,
    CouldNotMeasure = 3,
    Inconclusive = 4,
    /// What `git bisect run` takes for a commit that cannot be judged.
    Skip = 125,
}

pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong and what to do about it.
#[derive(Debug, Clone)]
pub struct Error {
    pub exit: Exit,
    pub cause: String,
    pub next_step: Option<String>,
    /// Sharing a device with the other side may be all that is wrong.
    pub out_of_memory: bool,
    /// A target ended, hung or gave up, which its code may be to blame for.
    pub crashed: bool,
    /// The code of the side that it came from is not to blame.
    pub of_runner: bool,
    /// The place in its run of the side that it came from.
    pub side: Option<usize>,
    /// The scenarios that a target could not serve, and the routes that call them.
    pub subjects: Vec<String>,
}

impl Error {
    /// The usage, the config or an input file is wrong.
    pub fn input(cause: impl Display) -> Self {
        Self {
            exit: Exit::WrongInput,
            cause: secrets::hide(&cause.to_string()),
            next_step: None,
            out_of_memory: false,
            crashed: false,
            of_runner: false,
            side: None,
            subjects: Vec::new(),
        }
    }

    /// The input is fine, but the measurement could not be made.
    pub fn measure(cause: impl Display) -> Self {
        Self { exit: Exit::CouldNotMeasure, ..Self::input(cause) }
    }

    pub fn of_runner(cause: impl Display) -> Self {
        Self { of_runner: true, ..Self::measure(cause) }
    }

    /// Such a fault would meet every pull request, so it is never taken for one of the base's.
    pub fn is_the_runners(&self) -> bool {
        self.of_runner || shows_a_fault_of_the_runner(&self.cause)
    }

    pub fn crash(cause: impl Display) -> Self {
        Self { crashed: true, ..Self::measure(cause) }
    }

    pub fn on_side(side: usize) -> impl Fn(Self) -> Self {
        move |error| Self { side: Some(side), ..error }
    }

    pub fn reading(path: &Path, cause: impl Display) -> Self {
        Self::input(format!("cannot read {}: {cause}", path.display()))
    }

    pub fn writing(path: &Path, cause: impl Display) -> Self {
        Self::of_runner(format!("cannot write {}: {cause}", path.display()))
            .next("check the folder's permissions and the free space on its disk")
    }

    pub fn next(self, step: impl Display) -> Self {
        Self { next_step: Some(secrets::hide(&step.to_string())), ..self }
    }

    pub fn first_line(&self) -> &str {
        self.cause.lines().next().unwrap_or_default()
    }

    /// With the end of any output that it quotes.
    pub fn in_one_line(&self) -> String {
        let quoted: Vec<&str> = self.cause.lines().skip(1).map(|line| line.trim_start_matches([' ', '|'])).collect();
        match quoted[quoted.len().saturating_sub(3)..].join(" ").replace('`', "'") {
            end if end.is_empty() => self.first_line().into(),
            end => format!("{} `{end}`", self.first_line()),
        }
    }

    /// Says what was being done, ahead of the cause.
    pub fn during(self, activity: impl Display) -> Self {
        Self { cause: secrets::hide(&format!("{activity}: {}", self.cause)), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.next_step.iter().try_for_each(|step| write!(f, "\nhelp: {step}"))
    }
}

impl std::error::Error for Error {}

impl From<UnmeasuredSize> for Error {
    fn from(UnmeasuredSize(size): UnmeasuredSize) -> Self {
        Self::input(format!("a batch of {size} was formed, and the costs do not reach that size"))
            .next("add that size to the costs; `profile --costs` measures them")
    }
}

/// In what a build or a target has printed.
pub fn shows_a_fault_of_the_runner(text: &str) -> bool {
    const SIGNS: [&str; 12] = [
        "no space left on device",
        "quota exceeded",
        "read-only file system",
        "input/output error",
        "too many open files",
        "signal: 9, sigkill",
        "killed signal terminated",
        "could not resolve host",
        "temporary failure in name resolution",
        "network is unreachable",
        "failed to download",
        "spurious network error",
    ];
    let text = text.to_lowercase();
    SIGNS.iter().any(|sign| text.contains(sign))
}

/// The innermost cause, which is where HTTP clients keep the useful words.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}
