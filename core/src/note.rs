//! Findings about a whole run. They inform, and change no verdict.

use crate::judge::answers::Uncompared;
use crate::judge::cross_check::Disagreement;
use crate::judge::soak::Symptom;
use crate::judge::{Acceptance, Role};
use crate::metric::{CheckName, Metric};
use crate::plan::Turns;
use crate::policy::Loosening;
use crate::record::Tool;
use crate::record::answer::Miscount;
use crate::shard::Shard;

/// The names are released as each note's `kind`.
#[derive(Debug, Clone, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Note {
    /// What a scenario's records show. It has a kind of its own.
    OfRecords {
        scenario: String,
        seen: Seen,
    },

    /// The baseline's application made it in every pass.
    CallGone {
        route: String,
        call: String,
    },
    FallsBack {
        route: String,
        share: f64,
        baseline_share: Option<f64>,
    },
    FanOutUnmeasured {
        route: String,
        width: usize,
    },
    PassesRepeat {
        route: String,
        repeated: usize,
        of: usize,
    },
    CompositionDiffers {
        route: String,
        check: CheckName,
        error: f64,
    },

    #[strum(serialize = "not_checked")]
    ScenarioUnknown {
        scenario: String,
    },
    #[strum(serialize = "not_checked")]
    ChecksLeftOut {
        count: usize,
    },
    #[strum(serialize = "not_checked")]
    RequestsWithoutLimits {
        count: usize,
        scenario: String,
    },
    /// Each field of a log, with a column that it was read from.
    ColumnsUsed(Vec<(String, String)>),
    RowsLeftOut {
        count: usize,
        of: usize,
        why: LeftOut,
    },
    /// No column of a log says whether a request failed.
    NoOutcomes {
        /// The key that the user named for errors, which no row has.
        never_seen: Option<String>,
    },
    /// They count as model calls, although they have neither tokens nor a TTFT where other rows do.
    RowsWithoutTokens {
        count: usize,
    },
    /// They have no tokens either, so they may have failed.
    RowsWithoutStatus {
        count: usize,
    },
    ZeroTimes {
        field: String,
        count: usize,
    },
    TracesRead {
        traces: usize,
        spans: usize,
        calls: usize,
        /// Calls that ran outside the span that made them, so that no route waited for them.
        outside: usize,
    },
    /// Model calls that had neither ended nor failed when their traces were exported.
    CallsUnfinished {
        count: usize,
    },
    /// With the first one's name.
    TracesWithoutRoute {
        count: usize,
        name: String,
    },
    Imported {
        tool: Tool,
        lines_are_places: bool,
    },
    /// A mean that another tool's file states, and the one that its requests give.
    OwnFigureDiffers {
        tool: Tool,
        file: String,
        metric: Metric,
        stated_ms: f64,
        found_ms: f64,
    },
    DifferentTools,
    /// Runs in another tool's file that no scenario has the name of.
    RunsNotChecked {
        names: Vec<String>,
    },
    /// Result files that lack settings which others state. Without `names`, none states any.
    SettingsUnstated {
        files: Vec<String>,
        names: Vec<String>,
    },
    /// Settings that were meant to differ between the sides.
    NotVaried {
        names: Vec<String>,
    },
    /// Of one side's runs, the first file's requests take `factor` times as long as the second's.
    RunsScatter {
        scenario: String,
        files: [String; 2],
        factor: f64,
    },
    /// Files in a folder of results that hold no requests.
    FilesNotRead {
        files: Vec<String>,
    },

    /// What a replayed commit took from the working tree.
    Lent {
        commit: String,
        paths: Vec<String>,
        /// Of its manifests.
        entries: Vec<String>,
    },
    /// Only these scenarios were measured.
    Partial {
        scenarios: Vec<String>,
        of: usize,
    },

    PromptsSampled {
        scenario: String,
        used: usize,
        offered: usize,
    },
    /// Keys of a prompt file that are no part of a request.
    KeysNotSent {
        scenario: String,
        keys: Vec<String>,
    },
    /// Parts of requests that the target has no way to take.
    PartsNotSent {
        scenario: String,
        parts: Vec<String>,
    },
    /// A commit's prompt file cannot be read, so the working tree's stands in.
    PromptsUnreadable {
        scenario: String,
        cause: String,
    },
    /// A worker is sent all of a conversation in each turn, and reads it all.
    NoCacheKept {
        target: String,
    },
    /// A worker gets overlapping requests one after another.
    NoOverlap {
        target: String,
    },
    TraceSampled {
        scenario: String,
        played: usize,
        arrivals: usize,
    },
    /// What the reader of a scenario's `batching` file had to say.
    Batching {
        scenario: String,
        remark: String,
    },
    #[strum(serialize = "undecidable")]
    ZeroTolerance {
        subject: String,
        check: CheckName,
    },
    #[strum(serialize = "undecidable")]
    TooFewRounds {
        subject: String,
        check: CheckName,
        needed: usize,
        available: usize,
        cap: Cap,
    },
    OverBudget {
        subject: String,
        check: String,
    },
    Shard(Shard),

    OutsideDependency {
        path: String,
    },
    FilesUnverified,
    CannotRunNewScenario {
        scenario: String,
        cause: String,
    },
    ToolchainsDiffer {
        target: String,
        toolchains: [String; 2],
    },
    DebugBuild,
    NoRepositoryCode,
    #[strum(serialize = "no_repository_code")]
    NoRepositoryFile,
    /// All the source files that differ between the sides. The target neither opened them nor was built from them.
    SourceNotRun {
        files: Vec<String>,
    },

    Machine(Concern),
    RoundRedone {
        round: usize,
        cause: Disturbance,
    },
    Disturbed(Disturbance),
    TurnsChanged {
        target: String,
        turns: Turns,
        why: Switch,
    },
    /// Three sides do not fit in memory.
    BaseCameFirst,
    WarmUpUnsettled {
        target: String,
        passes: usize,
    },
    /// `measure.cores` holds it to fewer than it keeps busy.
    TooFewCores {
        target: String,
        threads: usize,
        cores: usize,
    },
    /// Another round would have passed an endpoint's `max_requests`.
    OutOfRequests,
    /// Checks were open when the run had to stop. `needed` are higher limits under which they should be decided.
    LimitReached {
        limit: RunLimit,
        needed: Vec<RunLimit>,
    },
    OnlyWholeRequests {
        target: String,
        cause: String,
    },

    /// Why the untimed pass that explains a slowdown gave less than it might.
    Unexplained(InspectionError),

    WorkloadChanged {
        scenario: String,
    },
    EnvironmentChanged(Vec<Difference>),
    OtherTestbed {
        testbed: String,
        recipe_file: String,
    },
    MachineChanged {
        probe_change: f64,
    },
    #[strum(serialize = "machine_changed")]
    DriverChanged,
    WorthBlessing {
        subject: String,
        check: String,
    },
    /// The commits of a run of three sides.
    HeldAgainstBoth {
        base: String,
        blessed: Option<String>,
    },
    HeldToAcceptance {
        commit: String,
        reason: String,
    },
    StandIn {
        blessed: String,
        replayed: String,
    },
    StandInDiffers {
        blessed: String,
        replayed: String,
    },
    #[strum(serialize = "stand_in_differs")]
    ReasonCoversNothing,

    /// `base_still_applies` is set on the last of them, where the pull request gives no reason.
    Loosened {
        how: Loosening,
        base_still_applies: bool,
    },
    #[strum(serialize = "loosened")]
    BaseHasNoConfig,
    NewBaseline {
        file: String,
        reason: Option<String>,
    },
    NewAcceptance {
        file: String,
        acceptance: Acceptance,
    },
    #[strum(serialize = "new_acceptance")]
    AcceptedTooEarly {
        file: String,
    },
    #[strum(serialize = "new_baseline")]
    AcceptanceRemoved {
        file: String,
    },
    #[strum(serialize = "new_baseline")]
    OldReason {
        file: String,
    },
    #[strum(serialize = "new_baseline")]
    ReasonOfAnotherTestbed {
        testbed: String,
    },
    #[strum(serialize = "new_baseline")]
    BaselineRemoved {
        file: String,
    },
    #[strum(serialize = "new_baseline")]
    OldBaselineUnusable {
        cause: String,
    },
    BaseNotMeasured {
        cause: String,
    },
}

impl Note {
    /// A stable name for scripts.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::OfRecords { seen: Seen::Requests { oddity, .. }, .. } => oddity.into(),
            Self::OfRecords { seen, .. } => seen.into(),
            _ => self.into(),
        }
    }
}

/// One of `measure`'s limits on a run, with its value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RunLimit {
    Time { seconds: f64 },
    Rounds(usize),
}

/// Why rows of a log are not taken for model calls.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeftOut {
    /// By `--where`.
    Filtered,
    /// That column says so.
    OfAnotherKind { column: String },
    /// By that column. No other gives them a scenario.
    Embeddings { column: String },
    /// They have neither tokens nor a TTFT, and are far quicker than any row that has.
    TooQuick,
}

/// Pairs of figures are the baseline's and the candidate's.
#[derive(Debug, Clone, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Seen {
    #[strum(serialize = "token_counts_differ")]
    InputsDiffer {
        tokens: [f64; 2],
    },
    #[strum(serialize = "token_counts_differ")]
    OutputLengthsDiffer {
        tokens: [f64; 2],
    },
    AnswersLonger {
        tokens: [f64; 2],
        total: f64,
        ttft: f64,
        tpot: f64,
    },
    FailedRequests {
        baseline: Option<usize>,
        candidate: usize,
    },
    OutputsDiffer {
        count: usize,
        of: usize,
    },
    AnswersNotCompared(Uncompared),
    ChunksDiffer {
        tokens: [f64; 2],
    },
    CacheUseDiffers {
        shares: [f64; 2],
    },
    ModelChanged {
        models: [Vec<String>; 2],
    },
    Requests {
        role: Role,
        oddity: Oddity,
        count: usize,
        of: usize,
    },
    ClientBottleneck {
        role: Role,
        p99_ms: f64,
    },
    #[strum(serialize = "long_life")]
    Soak(Symptom),
    UsageGrew {
        metric: Metric,
        figures: [f64; 2],
    },
    TimesOverstated {
        reported_ms: f64,
        seen_ms: f64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Oddity {
    UsageMissing,
    HiddenReasoning,
    EndedEarly,
    CapIgnored,
    ConnectionClosed,
    TokensMiscounted(Miscount),
}

/// The setting under `measure` that ends a run.
#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Cap {
    TimeLimit,
    MaxRounds,
}

/// What makes timings noisier than they need be.
#[derive(Debug, Clone, PartialEq)]
pub enum Concern {
    Busy { load: f64, cores: usize },
    Governor(String),
    GpuThrottled(&'static str),
    GpuShared { processes: usize },
}

/// Evidence, other than its timings, that a round was disturbed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Disturbance {
    GpuThrottled(&'static str),
    GpuShared,
    CpuThrottled,
    Swapped,
    Stolen { share: f64 },
}

/// Why the sides take other turns than at first.
#[derive(Debug, Clone, PartialEq)]
pub enum Switch {
    OutOfMemory,
    DoNotFit,
    FailedBesideAnother { cause: String },
    GpuMemoryNotByProcess,
    CannotPace,
    SteadyWithoutTurns,
    TurnsChangeItsSpeed { factor: f64 },
    TurnsDisagree { scenario: String, found: Disagreement },
}

/// What kept an untimed pass from its work.
#[derive(Debug, Clone, PartialEq)]
pub enum InspectionError {
    Sampling {
        cause: String,
    },
    Tracing {
        cause: String,
    },
    /// What the least that is of use would have taken.
    Time {
        needed_s: f64,
    },
    /// A program without a table of its functions' names.
    Stripped {
        file: String,
    },
}

/// A fact about the machine that is not what it was.
#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
    pub name: String,
    pub before: Option<String>,
    pub now: Option<String>,
}
