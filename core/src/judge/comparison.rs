//! Everything that a verdict rests on, and the order in which a check is examined.

use super::change::Change;
use super::evidence::is_thin;
use super::{
    Allowance, CheckResult, Evidence, Figures, Finding, Refusal, answers, budget, causes, clock, counts, cross_check,
    doubts, drift, gpu, lag, pull_request, rates, refusal, routes, soak, speed_up, tolerance, usage,
};
use crate::explain;
use crate::metric::{Check, CheckName, Statistic, Unit};
use crate::observations::pairs::Pair;
use crate::observations::{Composition, Failures, Observations, Runs, Subject, Way};
use crate::plan::{Plan, Prompts};
use crate::record::Length;
use crate::route::Graph;
use crate::stats::Risk;
use crate::stats::looks::Looks;

/// The machine may have become any amount slower or faster. Finite, because shards carry it in JSON.
pub const UNKNOWN_MACHINE_CHANGE: f64 = f64::MAX;

#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    pub plan: &'a Plan,
    pub baseline: Baseline<'a>,
    pub candidate: Observations<'a>,
    /// The stored numbers that a replayed baseline's drift is taken from.
    pub stored: Option<Runs<'a>>,
    pub repeats: Option<Repeats<'a>>,
    pub allowance: Option<&'a Allowance>,
    pub looks: Looks,
    pub enforce_budgets: bool,
    /// The baseline is a pull request's base, which answers for the budgets that it breaks itself.
    pub is_against_base: bool,
    /// Their answers may differ in length without either being cut.
    pub sides_are_other_models: bool,
    /// Set where only one prompt length is of interest.
    pub length: Option<Length>,
    pub seed: u64,
}

#[derive(Clone, Copy)]
pub enum Baseline<'a> {
    None,
    /// Measured in turns with the candidate.
    Paired(Observations<'a>),
    /// Measured at other times. `machine_change` is how much slower the machine may be now, as a fraction.
    Unpaired {
        runs: Runs<'a>,
        machine_change: f64,
    },
}

/// Of sides that are each several runs from different times. The comparison's candidate then has all of its runs pooled.
#[derive(Clone, Copy)]
pub struct Repeats<'a> {
    pub pooled_baseline: Observations<'a>,
    pub of_candidate: Runs<'a>,
}

impl<'a> Comparison<'a> {
    pub fn new(plan: &'a Plan, baseline: Baseline<'a>, candidate: Observations<'a>, looks: Looks, seed: u64) -> Self {
        Self {
            plan,
            baseline,
            candidate,
            stored: None,
            repeats: None,
            allowance: None,
            looks,
            enforce_budgets: true,
            is_against_base: false,
            sides_are_other_models: false,
            length: None,
            seed,
        }
    }

    pub fn judge_all(&self) -> Result<Vec<CheckResult>, Refusal> {
        self.judge(|_| true)
    }

    /// The checks of every subject that `wanted` accepts, in the config's order.
    pub fn judge(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<CheckResult>, Refusal> {
        let risk = self.risk();
        let checks = self.plan.checks().filter(|(name, _)| wanted(name));
        let examine = |(name, check): (&'a str, &Check)| match check.is_of_answers() {
            true => self.examine_answers(name, check, risk).map(Ok),
            false => Some(self.examine(self.subject(name), check, risk)),
        };
        let mut results = checks.filter_map(examine).collect::<Result<Vec<_>, _>>()?;
        answers::doubt_gains(&mut results);
        Ok(results)
    }

    fn examine_answers(&self, scenario: &str, check: &Check, risk: Risk) -> Option<CheckResult> {
        let widened = self.allowance.map_or(*check, |allowance| allowance.widen(scenario, check));
        let mut result = answers::examine(self, scenario, &widened, risk)?;
        result.findings.extend(self.allowance.map(|allowance| allowance.findings(&result, check)).unwrap_or_default());
        let pair = self.pair_with(self.subject(scenario)).filter(|_| result.looks_slower());
        result.evidence.work.extend(pair.and_then(|pair| explain::work::of_answers(pair, scenario)));
        Some(result)
    }

    fn examine(&self, subject: Subject, check: &Check, risk: Risk) -> Result<CheckResult, Refusal> {
        refusal::require_valid(self, subject)?;
        if let Err(refusal) = refusal::require_measured(self, subject, check) {
            return Ok(CheckResult::unmeasured(subject.name, check, self.finding_of(refusal)));
        }
        let widened = self.allowance.map_or(*check, |allowance| allowance.widen(subject.name, check));
        let mut result = self.hold_to_limits(subject, &widened, risk);
        if let Some(uncapped) = self.without_timeouts(subject, &widened, risk) {
            result = if uncapped.verdict() > result.verdict() { uncapped } else { result };
        }
        if self.sides().flat_map(|side| side.records).any(|record| record.simulated) {
            result.findings.insert(0, Finding::Simulated);
        }
        if check.is_of_speed() {
            result.findings.extend(soak::findings(self, subject, &widened, risk));
        }
        if let (true, Some(pair)) = (self.is_against_base && result.breaks_budget(), self.pair_with(subject)) {
            let base_alone = Self { baseline: Baseline::None, candidate: pair.baseline, ..*self };
            result.findings.push(pull_request::of_budget(&result, &base_alone.hold_to_limits(subject, &widened, risk)));
        }
        if check.name.metric.is_time() {
            drift::hold(&mut result, self, subject, check, risk);
        }
        result.findings.extend(self.allowance.map(|allowance| allowance.findings(&result, check)).unwrap_or_default());
        result.findings.extend(speed_up::finding(&result));
        if let (Some(pair), true) = (self.pair_with(subject), result.looks_slower()) {
            let driver = result.evidence.driver.as_ref().and_then(|driver| driver.scenario.as_deref());
            result.evidence.work = explain::work::changes(pair, driver.unwrap_or(subject.name), check.name.metric);
            result.evidence.call_changes = explain::calls::changes(pair, subject.name, check.name.metric);
        }
        Ok(result)
    }

    /// A timeout caps a route's time, so its tolerance is also held against the time that it would take without any.
    fn without_timeouts(&self, route: Subject, check: &Check, risk: Risk) -> Option<CheckResult> {
        let graph = self.candidate.graphs.get(route.name).filter(|_| check.name.metric.is_time())?;
        self.pair_with(route).filter(|_| graph.has(|node| matches!(node, Graph::Timeout { .. })))?;
        let check = Check { tolerance: Some(check.tolerance?), budget: None, ..*check };
        let mut result =
            self.hold_to_limits(Subject { composition: Composition::WithoutTimeouts, ..route }, &check, risk);
        result.findings.push(Finding::WithoutTimeouts);
        Some(result)
    }

    /// Requests that fail are a regression where the baseline answers them.
    fn finding_of(&self, refusal: Refusal) -> Finding {
        let baseline_answers = |scenario: &str| {
            let baseline = self.baseline_side().filter(|side| side.has_scenario(scenario));
            baseline.is_some_and(|side| side.first_failure(scenario).is_none())
        };
        match refusal {
            Refusal::RequestsFailed { scenario, failed, of, first_fault } if baseline_answers(&scenario) => {
                Finding::RequestsFailed { failed, of, first_fault }
            }
            other => Finding::Unmeasurable(other),
        }
    }

    fn hold_to_limits(&self, subject: Subject, check: &Check, risk: Risk) -> CheckResult {
        let metric = check.name.metric;
        let against_limits = |comparison: &Comparison| match metric.unit() {
            _ if metric.is_traced() => gpu::examine(comparison, subject, check),
            _ if metric.counts_calls() => counts::examine(comparison, subject, check, risk),
            Unit::Milliseconds if metric.is_time() => comparison.examine_time(subject, check, risk),
            Unit::Milliseconds | Unit::Bytes | Unit::Count => usage::examine(comparison, subject, check, risk),
            Unit::Share => rates::examine_share(comparison, subject, check, risk),
            Unit::PerSecond => rates::examine_rate(comparison, subject, check, risk),
        };
        let mut result = against_limits(self);
        if !check.is_of_speed() {
            return result;
        }
        result.findings.extend(lag::excuses(self, subject, check.name, &result));
        match lag::on_time(self, subject, check.name, against_limits) {
            Some(on_time) if on_time.verdict() > result.verdict() => result = on_time,
            _ => {}
        }
        result.findings.extend(doubts::of(self, subject, check, risk));
        if subject.is_route {
            result.findings.extend(routes::doubts(self, subject, check, risk));
        }
        if !metric.is_of_process() && !metric.counts_calls() {
            result.findings.extend(cross_check::findings(self, subject, check.name, &result));
            result.findings.extend(clock::doubts(self, subject, check, &result, risk));
        }

        result
    }

    fn examine_time(&self, subject: Subject, check: &Check, risk: Risk) -> CheckResult {
        let change = Change::of(self, subject, check.name, check.tolerance, risk);
        let rounds = match change {
            Some(change) => change.rounds,
            None => self.candidate.units(subject, check.name.metric, Failures::LeftOut).len(),
        };
        let mut figures = self.figures(subject, check.name, change, risk);
        // With only a budget, the times are the ones that a budget judges.
        if let (None, Some(pair)) = (check.tolerance, self.pair_with(subject)) {
            figures.baseline_ms = Some(pair.baseline.absolute(subject, check.name, risk));
            figures.candidate_ms = Some(pair.candidate.absolute(subject, check.name, risk));
        }
        let requests = self.candidate.attempts(subject.name, Way::Matched).count();
        let evidence = Evidence {
            is_thin: check.name.statistic != Statistic::MEDIAN && is_thin(rounds, requests),
            figures,
            tolerance: check.tolerance,
            rounds,
            no_baseline: change.is_none(),
            ..Evidence::default()
        };
        let mut result = CheckResult::new(subject.name, check, evidence, Vec::new());
        match (check.tolerance, change) {
            (Some(tolerance), Some(change)) => tolerance::hold(&mut result, self, subject, tolerance, change),
            (Some(_), None) if check.budget.is_none() => result.findings.push(Finding::NoBaseline),
            _ => {}
        }
        if let Some(limit_ms) = check.budget {
            budget::hold(&mut result, self, subject, check.name, limit_ms, risk);
        }
        if result.breaches().next().is_some() && self.candidate.passes(subject.name).is_empty() {
            causes::add(&mut result.evidence, self, subject, check.name);
        }
        if result.is_slower() {
            result.evidence.causes = causes::phases(&result.evidence, self, subject, check.name.metric);
        }
        result
    }

    /// Both sides' times, with failed requests counted as the change counts them.
    pub fn figures(&self, subject: Subject, check: CheckName, change: Option<Change>, risk: Risk) -> Figures {
        let Some(pair) = self.pair_with(subject) else {
            return Figures { candidate_ms: Some(self.candidate.absolute(subject, check, risk)), ..Figures::default() };
        };
        let failures = pair.failures(subject, check.metric);
        Figures {
            baseline_ms: Some(pair.baseline.absolute_with(subject, check, Failures::LeftOut, risk)),
            candidate_ms: Some(pair.candidate.absolute_with(subject, check, failures, risk)),
            change: change.map(|change| change.estimate),
        }
    }

    /// The replayed side, all repeats, or the newest stored run.
    pub fn baseline_side(&self) -> Option<Observations<'a>> {
        match self.baseline {
            Baseline::None => None,
            Baseline::Paired(side) => Some(side),
            Baseline::Unpaired { runs, .. } => self.repeats.map(|repeats| repeats.pooled_baseline).or(runs.newest()),
        }
    }

    /// The two sides, if the baseline has this subject.
    pub fn pair_with(&self, subject: Subject) -> Option<Pair<'a>> {
        let baseline = self.baseline_side()?;
        baseline.has(subject).then_some(Pair { baseline, candidate: self.candidate })
    }

    /// The two sides, if they took turns.
    pub fn pair_in_turns(&self) -> Option<Pair<'a>> {
        let Baseline::Paired(baseline) = self.baseline else { return None };
        Some(Pair { baseline, candidate: self.candidate })
    }

    pub fn sides(&self) -> impl Iterator<Item = Observations<'a>> {
        self.baseline_side().into_iter().chain([self.candidate])
    }

    pub fn subject(&self, name: &'a str) -> Subject<'a> {
        let scenario = self.plan.scenario(name);
        let sla = scenario.and_then(|found| found.sla.as_ref());
        Subject {
            name,
            is_route: scenario.is_none(),
            length: self.length,
            sla,
            seed: self.seed,
            ..Subject::scenario(name)
        }
    }

    /// The prompt lengths to test one by one; none where there is only the whole.
    pub fn lengths(&self, subject: Subject) -> Vec<Length> {
        let classes = |side: Observations| Length::testable_classes(&side.requests(subject.name, Way::Matched));
        let lengths = classes(self.candidate);
        // Without pairing, only equal lengths tell that two requests were alike.
        let comparable = match self.baseline {
            Baseline::Unpaired { runs, .. } => {
                runs.each().map(classes).all(|theirs| theirs.is_empty() || theirs == lengths)
            }
            _ => true,
        };
        if comparable && lengths.len() > 1 && subject.length.is_none() { lengths } else { Vec::new() }
    }

    /// Shares the risk of a false failure among everything that can fail.
    pub fn risk(&self) -> Risk {
        self.looks.risk(self.tests(|_| true))
    }

    /// The number of ways in which the subjects that are `counted` can fail.
    pub fn tests(&self, counted: impl Fn(&str) -> bool) -> usize {
        let mut tests = 0;
        for (name, checks) in self.plan.subjects().filter(|(name, _)| counted(name)) {
            let for_tolerance = self.lengths_tested(name) * (1 + usize::from(self.plan.fail_on_drift));
            tests += checks.iter().filter(|check| check.tolerance.is_some()).count() * for_tolerance;
            // Unchanged answers lie so far under their budget that they need no share.
            tests += checks.iter().filter(|check| check.budget.is_some() && !check.is_of_answers()).count();
        }
        tests
    }

    fn lengths_tested(&self, name: &'a str) -> usize {
        let subject = self.subject(name);
        match self.plan.scenario(name).and_then(|scenario| scenario.requests.as_ref()) {
            // Of another shard's scenario, only the config is known.
            Some(requests) if !self.candidate.has(subject) => match &requests.prompts {
                Prompts::Tokens(lengths) => lengths.len() * requests.turns.unwrap_or(1).min(2),
                Prompts::File(_) | Prompts::FromTrace => Length::MOST_CLASSES,
            },
            _ => self.lengths(subject).len().max(1),
        }
    }
}
