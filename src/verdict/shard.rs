//! One gate spread over several machines. Each judges its own scenarios, and routes are composed here.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use latency_gate_core::plan::{Plan, Route};
use latency_gate_core::record::Record;
use latency_gate_core::route::Graph;
use latency_gate_core::stats::looks::Looks;
use serde::{Deserialize, Serialize};

use super::{Baseline, CheckResult, Note, Report, Runs, Side, Trial, blame};
use crate::error::{Error, Result};

/// Such as 2 of 3, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Shard {
    pub const MOST: usize = 256;

    /// Scenarios are dealt out in the config's order. One that only the baseline has goes to the first shard.
    pub fn runs(self, plan: &Plan, scenario: &str) -> bool {
        plan.scenarios.iter().position(|known| known.name == scenario).unwrap_or(0) % self.count + 1 == self.index
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let numbers =
            text.split_once('/').and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
        let shard = numbers.map(|(index, count)| Self { index, count });
        shard
            .filter(|shard| (1..=shard.count).contains(&shard.index) && shard.count <= Self::MOST)
            .ok_or("write it as `2/3`, counting from 1".into())
    }
}

impl Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// What a shard's report carries for the merge.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    #[serde(flatten)]
    pub shard: Shard,
    /// Equal for the shards of one commit and config.
    pub run: String,
    pub routes: Evidence,
    /// The reason of the pull request's own `bless`, and the routes against that baseline.
    #[serde(default)]
    pub acceptance: Option<(String, Evidence)>,
    /// For each subject whose tolerances may not pass, why.
    #[serde(default)]
    pub doubts: BTreeMap<String, String>,
}

/// A [`Trial`] of the routes, with one shard's records.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    routes: Vec<Route>,
    baseline_graphs: BTreeMap<String, Graph>,
    candidate: Vec<Record>,
    replayed: Option<Vec<Record>>,
    stored: Option<Vec<Vec<Record>>>,
    machine_change: f64,
    /// The tests of all shards' scenarios, with which the routes share the risk of a false failure.
    other_tests: usize,
    enforce_budgets: bool,
    fail_on_drift: bool,
    seed: u64,
}

impl Evidence {
    /// Later rounds are left out: whether they were run depended on the timings.
    pub fn of(trial: &Trial, rounds: usize) -> Self {
        let stored = if let Baseline::Unpaired { runs, .. } = trial.baseline { Some(runs) } else { trial.stored };
        let baseline_graphs = trial.baseline_side().map(|side| side.graphs.clone()).unwrap_or_default();
        let graphs = || trial.candidate.graphs.values().chain(baseline_graphs.values());
        let called = |records: &[Record], rounds: usize| -> Vec<Record> {
            let is_called = |record: &&Record| {
                record.round < rounds && graphs().any(|graph| graph.calls().contains_key(record.scenario.as_str()))
            };
            records.iter().filter(is_called).cloned().collect()
        };
        Self {
            routes: trial.plan.routes.clone(),
            candidate: called(trial.candidate.records, rounds),
            replayed: if let Baseline::Paired(side) = trial.baseline {
                Some(called(side.records, rounds))
            } else {
                None
            },
            stored: stored.map(|runs| runs.records.iter().map(|run| called(run, usize::MAX)).collect()),
            machine_change: if let Baseline::Unpaired { machine_change, .. } = trial.baseline {
                machine_change
            } else {
                0.0
            },
            other_tests: trial.tests(|name| trial.plan.scenario(name).is_some()),
            enforce_budgets: trial.enforce_budgets,
            fail_on_drift: trial.plan.fail_on_drift,
            seed: trial.seed,
            baseline_graphs,
        }
    }

    pub fn retain(&mut self, is_judged: impl Fn(&str) -> bool) {
        self.routes.retain(|route| is_judged(&route.name));
    }

    fn join(mut self, other: Self) -> Self {
        // Shards of different testbeds have no drift in common.
        self.stored = self.stored.filter(|stored| Some(stored) == other.stored.as_ref());
        self.candidate.extend(other.candidate);
        self.replayed.iter_mut().zip(other.replayed).for_each(|(all, more)| all.extend(more));
        if other.machine_change.abs() > self.machine_change.abs() {
            self.machine_change = other.machine_change;
        }
        self.other_tests = self.other_tests.max(other.other_tests);
        self.enforce_budgets &= other.enforce_budgets;
        self
    }

    fn judge(&self, strict: bool) -> Result<Vec<CheckResult>> {
        let all_records =
            self.candidate.iter().chain(self.replayed.iter().flatten()).chain(self.stored.iter().flatten().flatten());
        let mut graphs = self.routes.iter().map(|route| &route.graph).chain(self.baseline_graphs.values());
        let too_large =
            graphs.any(|graph| !graph.is_sound()).then(|| "a route is too large or not possible".to_owned());
        if let Some(defect) =
            too_large.or_else(|| all_records.into_iter().find_map(Record::defect).map(crate::text::defect))
        {
            return Err(Error::input(format!("a shard's report is damaged: {defect}")).next("run that shard again"));
        }
        let plan = Plan { routes: self.routes.clone(), fail_on_drift: self.fail_on_drift, ..Plan::default() };
        let stored = self.stored.as_ref().map(|records| Runs { records, graphs: &self.baseline_graphs });
        let baseline = match (&self.replayed, stored) {
            (Some(records), _) => Baseline::Paired(Side { records, graphs: &self.baseline_graphs }),
            (None, Some(runs)) => Baseline::Unpaired { runs, machine_change: self.machine_change },
            (None, None) => Baseline::None,
        };
        let (graphs, looks) = (plan.graphs(), Looks::once().beside(self.other_tests));
        let candidate = Side { records: &self.candidate, graphs: &graphs };
        Trial {
            plan: &plan,
            candidate,
            baseline,
            stored,
            looks: &looks,
            enforce_budgets: self.enforce_budgets || strict,
            seed: self.seed,
        }
        .judge(|_| true)
    }
}

/// One report from every shard's. Each comes with the name of its file.
pub fn merge(reports: Vec<(String, Report)>, strict: bool) -> Result<Report> {
    let mut parts = Vec::new();
    for (file, mut report) in reports {
        if let Some(error) = report.error {
            return Err(Error::measure(format!("the shard in {file} could not be checked: {error}")));
        }
        let not_a_shard = || {
            Error::input(format!("{file} is not a shard's report")).next("write it with `check --shard I/N --out FILE`")
        };
        parts.push((report.shard.take().ok_or_else(not_a_shard)?, report));
    }
    parts.sort_by_key(|(part, _)| part.shard.index);
    require_each_once(&parts.iter().map(|(part, _)| part).collect::<Vec<_>>())?;

    let (parts, reports): (Vec<Part>, Vec<Report>) = parts.into_iter().unzip();
    let mut merged = reports.into_iter().reduce(join).unwrap_or_default();
    let acceptances = parts.iter().map(|part| part.acceptance.clone()).collect::<Option<Vec<_>>>().unwrap_or_default();
    let doubts = parts.iter().flat_map(|part| part.doubts.clone()).collect();
    let mut routes = parts
        .into_iter()
        .map(|part| part.routes)
        .reduce(Evidence::join)
        .map_or(Ok(Vec::new()), |all| all.judge(strict))?;
    if let Some((reason, evidence)) =
        acceptances.into_iter().reduce(|(reason, all), (_, more)| (reason, all.join(more)))
    {
        blame::accept(&mut routes, &evidence.judge(strict)?, &reason);
    }
    super::withhold_passes(&mut routes, &doubts);
    merged.checks.extend(routes);
    merged.notes.retain(|note| note.kind != PARTIAL);
    merged.verdict = super::worst(&merged.checks);
    Ok(merged)
}

const PARTIAL: &str = "shard";

/// Says that a shard's own verdict is not the gate's.
pub fn partial_note(shard: Shard) -> Note {
    Note::warning(
        PARTIAL,
        format!("This is shard {shard}, without the routes; `cargo latency-gate merge` gives the gate's verdict."),
    )
}

fn require_each_once(sorted: &[&Part]) -> Result<()> {
    let missing = |what: String| {
        Error::measure(format!("{what} is missing"))
            .next("give `merge` every shard's report; a job that was cancelled leaves none")
    };
    let first = sorted.first().ok_or_else(|| missing("every shard".into()))?;
    let count = first.shard.count;
    if sorted
        .iter()
        .any(|part| (&part.run, part.shard.count) != (&first.run, count) || !(1..=count).contains(&part.shard.index))
    {
        return Err(Error::input("the shards are not of one commit, config, baseline and count")
            .next("run them all again, on one testbed"));
    }
    if let Some(pair) = sorted.windows(2).find(|pair| pair[0].shard == pair[1].shard) {
        return Err(
            Error::input(format!("shard {} is given twice", pair[0].shard)).next("give each shard's report once")
        );
    }
    let absent = (1..=count).find(|&index| sorted.get(index - 1).is_none_or(|part| part.shard.index != index));
    absent.map_or(Ok(()), |index| Err(missing(format!("shard {}", Shard { index, count }))))
}

fn join(mut all: Report, more: Report) -> Report {
    all.checks.extend(more.checks);
    for note in more.notes {
        if !all.notes.contains(&note) {
            all.notes.push(note);
        }
    }
    all.details.scenarios.extend(more.details.scenarios);
    all.details.targets.extend(more.details.targets);
    all.details.routes.extend(more.details.routes);
    all.details.seconds = all.details.seconds.into_iter().chain(more.details.seconds).reduce(f64::max);
    all
}
