//! One gate spread over several machines. Each judges its own scenarios, and routes are composed from all.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::judge::pull_request;
use crate::judge::{self, Allowance, Baseline, CheckResult, Comparison, Finding, Refusal};
use crate::observations::{Observations, Runs};
use crate::plan::{Plan, Route};
use crate::record::{Record, Records};
use crate::route::Graph;
use crate::stats::looks::Looks;

/// Such as 2 of 3, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Shard {
    const MOST: usize = 256;

    pub fn is_sound(self) -> bool {
        (1..=self.count).contains(&self.index) && self.count <= Self::MOST
    }

    /// Scenarios are dealt out in the config's order. One that only the baseline has goes to the first shard.
    pub fn runs(self, plan: &Plan, scenario: &str) -> bool {
        plan.scenarios.iter().position(|known| known.name == scenario).unwrap_or(0) % self.count + 1 == self.index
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
    pub routes: RouteComparison,
    /// Where `routes` are against later code, such as a pull request's base, the same against the blessed commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub creep: Option<RouteComparison>,
    /// For each subject whose tolerances may not pass, why.
    #[serde(default)]
    pub doubts: BTreeMap<String, String>,
    /// The same where that is an error.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub errors: BTreeMap<String, String>,
}

/// A [`Comparison`] of the routes, with one shard's records.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RouteComparison {
    routes: Vec<Route>,
    baseline_graphs: BTreeMap<String, Graph>,
    candidate: Records,
    replayed: Option<Records>,
    stored: Option<Vec<Records>>,
    machine_change: f64,
    /// The tests of all shards' scenarios, with which the routes share the risk of a false failure.
    other_tests: usize,
    enforce_budgets: bool,
    #[serde(default)]
    is_against_base: bool,
    fail_on_drift: bool,
    seed: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    allowance: Option<Allowance>,
}

impl RouteComparison {
    /// Later rounds are left out: whether they were run depended on the timings.
    pub fn of(comparison: &Comparison, rounds: usize) -> Self {
        let (stored, machine_change) = match comparison.baseline {
            Baseline::Unpaired { runs, machine_change } => (Some(runs), machine_change),
            Baseline::Paired(_) | Baseline::None => (comparison.stored, 0.0),
        };
        let baseline_graphs = comparison.baseline_side().map(|side| side.graphs.clone()).unwrap_or_default();
        let routes = Vec::from_iter(comparison.plan.routes.iter().map(|route| comparison.subject(&route.name)));
        let scenarios = Vec::from_iter(
            comparison.sides().flat_map(|side| routes.iter().flat_map(move |&route| side.scenarios_in(route))),
        );
        let called = |side: Observations, rounds: usize| {
            Records::from(side).only(|scenario, round| round < rounds && scenarios.contains(&scenario))
        };
        Self {
            routes: comparison.plan.routes.clone(),
            candidate: called(comparison.candidate, rounds),
            replayed: comparison.pair_in_turns().map(|pair| called(pair.baseline, rounds)),
            stored: stored.map(|runs| runs.each().map(|run| called(run, usize::MAX)).collect()),
            machine_change,
            other_tests: comparison.tests(|name| comparison.plan.scenario(name).is_some()),
            enforce_budgets: comparison.enforce_budgets,
            is_against_base: comparison.is_against_base,
            fail_on_drift: comparison.plan.fail_on_drift,
            seed: comparison.seed,
            allowance: comparison.allowance.cloned(),
            baseline_graphs,
        }
    }

    fn join(mut self, other: Self) -> Self {
        // Shards of different testbeds have no drift in common.
        self.stored = self.stored.filter(|stored| Some(stored) == other.stored.as_ref());
        self.baseline_graphs.retain(|route, _| other.baseline_graphs.contains_key(route));
        self.candidate.append(other.candidate);
        self.replayed.iter_mut().zip(other.replayed).for_each(|(all, more)| all.append(more));
        if other.machine_change.abs() > self.machine_change.abs() {
            self.machine_change = other.machine_change;
        }
        self.other_tests = self.other_tests.max(other.other_tests);
        self.enforce_budgets &= other.enforce_budgets;
        self
    }

    /// A report may come from a stranger.
    fn require_sound(&self) -> Result<(), Refusal> {
        let mut graphs = self.routes.iter().map(|route| &route.graph).chain(self.baseline_graphs.values());
        if !graphs.all(Graph::is_sound) {
            return Err(Refusal::ShardHasBadRoute);
        }
        let runs = [&self.candidate].into_iter().chain(&self.replayed).chain(self.stored.iter().flatten());
        runs.flat_map(|run| &run.requests)
            .find_map(Record::defect)
            .map_or(Ok(()), |defect| Err(Refusal::ShardHasBadRecord(defect)))
    }

    /// Gives the comparison to `then`.
    fn with_comparison<T>(
        &self,
        rules: Rules,
        then: impl FnOnce(&Comparison) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.require_sound()?;
        let plan = Plan { routes: self.routes.clone(), fail_on_drift: self.fail_on_drift, ..Plan::default() };
        let stored = self.stored.as_ref().map(|records| Runs { records, graphs: &self.baseline_graphs });
        let baseline = match (&self.replayed, stored) {
            (Some(records), _) => Baseline::Paired(records.observe(&self.baseline_graphs)),
            (None, Some(runs)) => Baseline::Unpaired { runs, machine_change: self.machine_change },
            (None, None) => Baseline::None,
        };
        let (graphs, looks) = (plan.graphs(), Looks::once().beside(self.other_tests).for_each_of(rules.comparisons));
        let candidate = self.candidate.observe(&graphs);
        then(&Comparison {
            stored,
            is_against_base: self.is_against_base,
            allowance: self.allowance.as_ref(),
            enforce_budgets: self.enforce_budgets || rules.strict,
            ..Comparison::new(&plan, baseline, candidate, looks, self.seed)
        })
    }
}

#[derive(Clone, Copy)]
struct Rules {
    strict: bool,
    comparisons: usize,
}

fn judge_compared(comparison: &Comparison) -> Result<Vec<CheckResult>, Refusal> {
    comparison.judge(|route| comparison.pair_with(comparison.subject(route)).is_some())
}

/// Holds the routes that `results` lacks to their budgets, and gives those without any as new.
fn add_the_rest(mut results: Vec<CheckResult>, comparison: &Comparison) -> Result<Vec<CheckResult>, Refusal> {
    let is_left = |route: &str| results.iter().all(|result| result.subject != route);
    let has_budget = |route: &str| judge::require_budget(comparison.plan, route).is_ok();
    let mut rest = comparison.judge(|route| is_left(route) && has_budget(route))?;
    let new = comparison.plan.checks().filter(|(route, _)| is_left(route) && !has_budget(route));
    rest.extend(new.map(|(route, check)| CheckResult::of_new_subject(route, check)));
    results.extend(rest);
    Ok(results)
}

/// The routes' results, from every shard's part in the order of shards.
pub fn judge_routes(parts: &[Part], strict: bool) -> Result<Vec<CheckResult>, Refusal> {
    require_each_once(parts)?;
    let joined = |of_part: fn(&Part) -> Option<&RouteComparison>| {
        let comparisons: Option<Vec<&RouteComparison>> = parts.iter().map(of_part).collect();
        comparisons?.into_iter().cloned().reduce(RouteComparison::join)
    };
    let against_blessed = joined(|part| part.creep.as_ref());
    let first = match against_blessed {
        Some(_) => joined(|part| Some(&part.routes)),
        // A shard that could not measure the base has only the blessed commit.
        None => joined(|part| part.creep.as_ref().or(Some(&part.routes))),
    };
    let rules = Rules { strict, comparisons: 1 + usize::from(against_blessed.is_some()) };
    let creep = against_blessed.map(|blessed| blessed.with_comparison(rules, judge_compared)).transpose()?;
    let mut results = first.ok_or(Refusal::ShardMissing(None))?.with_comparison(rules, |comparison| {
        let own = judge_compared(comparison)?;
        add_the_rest(pull_request::fold(own, creep.unwrap_or_default(), comparison.is_against_base), comparison)
    })?;
    let doubts = parts.iter().flat_map(|part| part.doubts.clone());
    let errors = parts.iter().flat_map(|part| part.errors.clone());
    let doubts = doubts.map(|(subject, why)| (subject, Finding::DoubtOfAShard(why)));
    let errors = errors.map(|(subject, why)| (subject, Finding::DoubtOfAShard(why).confirmed_if(true)));
    judge::doubt_tolerances(&mut results, &doubts.chain(errors).collect());
    Ok(results)
}

fn require_each_once(sorted: &[Part]) -> Result<(), Refusal> {
    let first = sorted.first().ok_or(Refusal::ShardMissing(None))?;
    let count = first.shard.count;
    let belongs = |part: &Part| part.run == first.run && part.shard.count == count && part.shard.is_sound();
    if !sorted.iter().all(belongs) {
        return Err(Refusal::ShardsOfOtherRuns);
    }
    if let Some(pair) = sorted.windows(2).find(|pair| pair[0].shard == pair[1].shard) {
        return Err(Refusal::ShardTwice(pair[0].shard));
    }
    match (1..=count).find(|&index| sorted.get(index - 1).is_none_or(|part| part.shard.index != index)) {
        Some(index) => Err(Refusal::ShardMissing(Some(Shard { index, count }))),
        None => Ok(()),
    }
}
