//! The functions that grew between two sides' profiles.

use std::collections::{BTreeMap, BTreeSet};

use super::profile::{FrameId, Frames, Origin, Path, Profile, Slice};
use super::{Cause, CauseKind, LEAST_OF_SLOWDOWN, Stage, largest_first, replacement};
use crate::stats::describe::{deviation, mean, student};

/// For each function, of which a profile has dozens.
const RISK: f64 = 0.0005;
/// Fewer windows say too little about their own noise, and a shared machine's speed moves by this share.
const FEWEST_WINDOWS: usize = 5;
const DRIFT: f64 = 0.3;
/// Of a token's time. A smaller growth is not named.
const LEAST_OF_TOKEN: f64 = 0.005;
/// A callee or a caller is named if this share of the growth lies with it.
const MOST_OF_IT: f64 = 0.6;
const MOST_CALLERS: usize = 6;

/// How alike the two processes' conditions were.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Likeness {
    SameCore,
    FreeCores,
    OneAfterAnother,
}

impl Likeness {
    /// The share by which one function's time may differ between unchanged processes.
    fn between_processes(self) -> f64 {
        match self {
            Self::SameCore => 0.04,
            Self::FreeCores => 0.12,
            Self::OneAfterAnother => 0.5,
        }
    }
}

pub struct ProfilePair<'a> {
    pub baseline: &'a Profile,
    pub candidate: &'a Profile,
    pub frames: &'a Frames,
    pub stage: Stage,
    pub likeness: Likeness,
}

/// Time is booked to the accountable function of its stack, with waiting apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Account {
    function: FrameId,
    /// Set for the part of an own function's time that is spent in one function of a library.
    callee: Option<FrameId>,
    is_waiting: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Grain {
    Function,
    Call,
}

/// One account's times for a token.
#[derive(Clone, Copy)]
struct Balance {
    account: Account,
    baseline_ms: f64,
    candidate_ms: f64,
    /// How far the two may differ by chance.
    margin_ms: f64,
}

impl Balance {
    fn growth_ms(self) -> f64 {
        self.candidate_ms - self.baseline_ms
    }

    fn is_one_sided(self) -> bool {
        self.baseline_ms == 0.0 || self.candidate_ms == 0.0
    }
}

impl ProfilePair<'_> {
    /// Both profiles without the functions that one side has inlined or renamed, so that like is compared with like.
    /// A change often moves the compiler to inline differently.
    pub fn aligned(&self) -> [Profile; 2] {
        let mut balances = self.balances(Grain::Function);
        let [before, after] = [self.baseline, self.candidate].map(|profile| profile.functions(self.stage));
        let is_on_one_side =
            |balance: &Balance| before.contains(&balance.account.function) != after.contains(&balance.account.function);
        let one_sided: Vec<Balance> = balances.iter().copied().filter(is_on_one_side).collect();
        self.cancel_moves(&mut balances);
        // With its waiting, which may be a small part of it.
        let growth_ms = |balances: &[Balance], function| -> f64 {
            let own = balances.iter().filter(|balance| balance.account.function == function);
            own.map(|balance| balance.growth_ms().abs()).sum()
        };
        let has_mostly_moved =
            |&function: &FrameId| growth_ms(&balances, function) <= growth_ms(&one_sided, function) / 2.0;
        let moved = one_sided.iter().map(|balance| balance.account.function).filter(has_mostly_moved).collect();
        [self.baseline, self.candidate].map(|profile| profile.without(&moved))
    }

    /// Largest growth first. `slowdown` is the fraction that the timed run found, and `timed_ms` are the two sides' times
    /// there. Sampling changes a target's speed, so only its shares are used.
    pub fn causes(&self, slowdown: f64, timed_ms: Option<[f64; 2]>) -> Vec<Cause> {
        let [baseline, candidate] = &self.aligned();
        let mut causes = ProfilePair { baseline, candidate, ..*self }.grown(slowdown, timed_ms);
        causes.iter_mut().for_each(|cause| cause.replacement = replacement::find(self, cause));
        causes
    }

    fn grown(&self, slowdown: f64, timed_ms: Option<[f64; 2]>) -> Vec<Cause> {
        let (mut functions, calls) = (self.balances(Grain::Function), self.balances(Grain::Call));
        let token_ms: f64 = functions.iter().map(|balance| balance.baseline_ms).sum();
        let slowdown_ms = slowdown * token_ms;
        if slowdown_ms <= 0.0 {
            return Vec::new();
        }
        let least_ms = f64::max(LEAST_OF_SLOWDOWN * slowdown_ms, LEAST_OF_TOKEN * token_ms);
        let has_grown = |balance: &Balance| balance.growth_ms() > balance.margin_ms.max(least_ms);
        let new: BTreeSet<Account> =
            functions.iter().filter(|found| found.baseline_ms == 0.0).map(|found| found.account).collect();
        self.cancel_moves(&mut functions);

        let mut named = Vec::new();
        for function in functions {
            // A large function's own time hides a small growth, and may hold others that were inlined into it.
            let explains_it = |call: &&Balance| {
                let is_its_call = Account { callee: None, ..call.account } == function.account;
                let is_most = call.growth_ms() >= MOST_OF_IT * function.growth_ms() || !has_grown(&function);
                let is_no_move = function.growth_ms() >= call.growth_ms() / 2.0;
                is_its_call && has_grown(call) && is_most && is_no_move && !new.contains(&function.account)
            };
            let call = calls.iter().filter(explains_it).max_by(|a, b| a.growth_ms().total_cmp(&b.growth_ms()));
            named.extend(call.copied().or(Some(function).filter(has_grown)));
        }
        // The shares must not add up to more than the whole.
        let named_ms: f64 = named.iter().map(|balance| balance.growth_ms()).sum();
        let [before_ms, after_ms] = timed_ms.unwrap_or([token_ms, token_ms + slowdown_ms]);
        let cause = |balance: Balance| {
            let share = balance.growth_ms() / slowdown_ms.max(named_ms);
            let baseline_ms = balance.baseline_ms / token_ms * before_ms;
            let candidate_ms = baseline_ms + share * (after_ms - before_ms);
            Cause { baseline_ms, candidate_ms, share: Some(share), ..self.cause(balance.account) }
        };
        let mut causes: Vec<Cause> = named.into_iter().map(cause).collect();
        largest_first(&mut causes);
        causes
    }

    /// With the place in the stack of the function that it is named for.
    fn account(&self, Path { stack, is_waiting }: &Path, grain: Grain) -> Option<(Account, usize)> {
        let place = self.frames.accountable(stack)?;
        let account = Account { function: stack[place], callee: None, is_waiting: *is_waiting };
        if grain == Grain::Function {
            return Some((account, place));
        }
        let call = self.frames.library_call(stack).filter(|&call| call > place)?;
        Some((Account { callee: Some(stack[call]), ..account }, call))
    }

    fn balances(&self, grain: Grain) -> Vec<Balance> {
        let by_account = |slice: &Slice| {
            let mut times = BTreeMap::<Account, f64>::new();
            for (path, time) in &slice.times_ms {
                let Some((account, _)) = self.account(path, grain) else { continue };
                *times.entry(account).or_default() += time / slice.tokens as f64;
            }
            times
        };
        let slices = self.baseline.of_stage(self.stage).zip(self.candidate.of_stage(self.stage));
        let pairs: Vec<_> = slices.map(|(before, after)| [by_account(before), by_account(after)]).collect();
        let accounts: BTreeSet<Account> = pairs.iter().flatten().flat_map(|times| times.keys().copied()).collect();

        let balance = |account: Account| {
            let of_side = |side: usize| -> Vec<f64> {
                pairs.iter().map(|pair| pair[side].get(&account).copied().unwrap_or(0.0)).collect()
            };
            let (before, after) = (of_side(0), of_side(1));
            let (baseline_ms, candidate_ms) = (mean(&before), mean(&after));
            let noise_ms = if pairs.len() < FEWEST_WINDOWS {
                DRIFT * baseline_ms.min(candidate_ms)
            } else {
                let differences: Vec<f64> = before.iter().zip(&after).map(|(before, after)| after - before).collect();
                student(RISK, pairs.len() - 1) * deviation(&differences) / (pairs.len() as f64).sqrt()
            };
            let process_ms = self.likeness.between_processes() * baseline_ms.min(candidate_ms);
            Balance { account, baseline_ms, candidate_ms, margin_ms: noise_ms.hypot(process_ms) }
        };
        accounts.into_iter().map(balance).collect()
    }

    /// A function that only one side has may hold time that has merely moved, by inlining or by a new name.
    fn cancel_moves(&self, balances: &mut [Balance]) {
        let parents = self.parents();
        let are_kin = |one: FrameId, other: FrameId| {
            let (ones, others) = (&parents[&one], &parents[&other]);
            ones.contains(&other) || others.contains(&one) || !ones.is_disjoint(others)
        };
        balances.sort_by(|a, b| b.growth_ms().total_cmp(&a.growth_ms()));
        for grown in 0..balances.len() {
            for shrunk in (grown + 1..balances.len()).rev() {
                let (to, from) = (balances[grown], balances[shrunk]);
                let moved_ms = to.growth_ms().min(-from.growth_ms());
                let has_moved = moved_ms > 0.0 && -from.growth_ms() > from.margin_ms;
                let is_alike = to.account.is_waiting == from.account.is_waiting;
                let may_have = is_alike && (to.is_one_sided() || from.is_one_sided());
                if has_moved && may_have && are_kin(to.account.function, from.account.function) {
                    balances[grown].baseline_ms += moved_ms;
                    balances[shrunk].baseline_ms -= moved_ms;
                }
            }
        }
    }

    /// For each accountable function, those that were accountable above it.
    fn parents(&self) -> BTreeMap<FrameId, BTreeSet<FrameId>> {
        let mut parents = BTreeMap::<FrameId, BTreeSet<FrameId>>::new();
        for Path { stack, .. } in self.growth_by_path().into_keys() {
            let Some(place) = self.frames.accountable(stack) else { continue };
            let parent = self.frames.accountable(&stack[..place]).map(|above| stack[above]);
            parents.entry(stack[place]).or_default().extend(parent);
        }
        parents
    }

    fn growth_by_path(&self) -> BTreeMap<&Path, f64> {
        let mut growth = self.candidate.mean_times_ms(self.stage);
        for (path, time) in self.baseline.mean_times_ms(self.stage) {
            *growth.entry(path).or_default() -= time;
        }
        growth
    }

    /// Without its times.
    fn cause(&self, grown: Account) -> Cause {
        let Account { function, callee, is_waiting } = grown;
        let (named, grain) = callee.map_or((function, Grain::Function), |callee| (callee, Grain::Call));
        let (mut downward, mut upward) = (Vec::new(), Vec::new());
        for (path, growth_ms) in self.growth_by_path() {
            if let Some((_, place)) = self.account(path, grain).filter(|&(account, _)| account == grown) {
                downward.push((path.stack[place + 1..].to_vec(), growth_ms));
                upward.push((path.stack[..place].iter().rev().copied().collect(), growth_ms));
            }
        }
        let (upward, is_own) = (main_line(upward), |frame| self.frames.origin(frame) == Origin::Own);
        let called_from = upward.iter().copied().find(|&frame| is_own(frame) && !is_own(named));
        Cause {
            name: self.frames.name(named).into(),
            kind: if is_waiting { CauseKind::Waiting } else { CauseKind::Function },
            stage: self.stage,
            is_own: is_own(named),
            callees: self.callees(main_line(downward)),
            callers: self.callers(upward),
            called_from: called_from.map(|frame| self.frames.name(frame).into()),
            ..Cause::default()
        }
    }

    /// Down to the last that is not the runtime's, whose inner workings help nobody.
    fn callees(&self, line: Vec<FrameId>) -> Vec<String> {
        let last = line.iter().rposition(|&frame| self.frames.origin(frame) > Origin::Runtime).unwrap_or(0);
        line.iter().take(last + 1).map(|&frame| self.frames.name(frame).into()).collect()
    }

    /// The nearest few, ending with the nearest own one.
    fn callers(&self, mut line: Vec<FrameId>) -> Vec<String> {
        line.retain(|&frame| self.frames.origin(frame) > Origin::Runtime);
        let own = line.iter().position(|&frame| self.frames.origin(frame) == Origin::Own);
        line.truncate(own.map_or(usize::MAX, |own| own + 1));
        let is_shown = |&(place, _): &(usize, FrameId)| place < MOST_CALLERS || Some(place) == own;
        line.into_iter().enumerate().filter(is_shown).map(|(_, frame)| self.frames.name(frame).into()).collect()
    }
}

/// The longest start that holds most of the lines' growth.
fn main_line(mut lines: Vec<(Vec<FrameId>, f64)>) -> Vec<FrameId> {
    let least_ms = MOST_OF_IT * lines.iter().map(|(_, growth_ms)| growth_ms).sum::<f64>();
    let mut main = Vec::new();
    loop {
        let mut growth = BTreeMap::<FrameId, f64>::new();
        for (line, growth_ms) in &lines {
            let Some(&next) = line.get(main.len()) else { continue };
            *growth.entry(next).or_default() += growth_ms;
        }
        let largest = growth.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let Some((next, _)) = largest.filter(|&(_, growth_ms)| growth_ms >= least_ms) else { return main };
        lines.retain(|(line, _)| line.get(main.len()) == Some(&next));
        main.push(next);
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::explain::profile::samples::{frames, profile};

    const USUAL: [(&str, f64); 2] = [("start step forward gemm", 25.0), ("start step sample", 0.5)];

    fn causes_between(baseline: &Profile, candidate: &Profile) -> Vec<Cause> {
        let (frames, stage, likeness) = (&frames(), Stage::Decoding, Likeness::SameCore);
        let rounded = |time: f64| (time * 1e6).round() / 1e6;
        let causes = ProfilePair { baseline, candidate, frames, stage, likeness }.causes(0.08, None).into_iter();
        causes
            .map(|cause| Cause {
                baseline_ms: rounded(cause.baseline_ms),
                candidate_ms: rounded(cause.candidate_ms),
                ..cause
            })
            .collect()
    }

    fn causes(before: &[(&str, f64)], after: &[(&str, f64)]) -> Vec<Cause> {
        causes_between(&profile(20, before, |_| 1.0), &profile(20, after, |_| 1.0))
    }

    fn only_cause(added: (&str, f64)) -> Cause {
        let [cause] = &causes(&USUAL, &[USUAL[0], USUAL[1], added])[..] else { panic!("{added:?}") };
        cause.clone()
    }

    #[test]
    fn a_library_call_is_named_with_its_own_caller_even_within_that_ones_margin() {
        let cause = only_cause(("start step forward contiguous memcpy", 0.5));
        assert_eq!((&*cause.name, cause.baseline_ms, cause.candidate_ms), ("contiguous", 0.0, 0.5));
        assert_eq!((cause.callees, cause.callers), (vec!["memcpy".to_owned()], vec!["forward".to_owned()]));
    }

    #[test]
    fn an_own_function_is_named_for_the_runtimes_work_and_where_it_is_new() {
        let cause = only_cause(("start step sample sort memcpy", 2.0));
        assert_eq!((&*cause.name, cause.candidate_ms, cause.callees), ("sample", 2.5, vec!["sort".to_owned()]));
        assert_eq!(only_cause(("start step top_p contiguous", 2.0)).name, "top_p");
    }

    #[test]
    fn a_call_that_replaces_another_is_no_cause() {
        assert_eq!(causes(&USUAL, &[("start step forward pool gemm", 25.1), USUAL[1]]), []);
    }

    #[test]
    fn a_changed_dependency_answers_for_itself_with_its_callers() {
        let cause = only_cause(("start step forward gemm rope memcpy", 2.0));
        assert_eq!((&*cause.name, cause.callers), ("rope", ["gemm", "forward"].map(String::from).into()));
    }

    #[test]
    fn waiting_is_named_as_waiting() {
        let cause = only_cause(("start step forward sleep waits", 2.0));
        assert_eq!((&*cause.name, cause.kind, cause.baseline_ms), ("forward", CauseKind::Waiting, 0.0));
    }

    #[test]
    fn without_own_code_the_innermost_library_function_is_named() {
        let found =
            causes(&[("start pool gemm", 20.0)], &[("start pool gemm", 20.0), ("start pool contiguous memcpy", 3.0)]);
        assert_eq!((&*found[0].name, &found[0].callers), ("contiguous", &vec!["pool".to_owned()]));
    }

    #[test]
    fn time_that_only_moved_by_inlining_or_renaming_is_no_cause() {
        let inlined = [("start step gemm", 25.0), ("start step sample", 2.5)];
        let renamed = [("start step top_p gemm", 25.0), ("start step sample", 2.5)];
        for after in [inlined, renamed] {
            assert_eq!(causes(&USUAL, &after).iter().map(|cause| &*cause.name).collect::<Vec<_>>(), ["sample"]);
        }
        let replaced = &causes(&USUAL, &[USUAL[0], ("start step top_p sort", 2.5)])[0];
        assert_eq!((&*replaced.name, replaced.baseline_ms, replaced.candidate_ms), ("top_p", 0.5, 2.5));
    }

    #[test]
    fn an_added_call_is_found_although_it_kept_its_caller_from_being_inlined() {
        let after = [("start step forward gemm", 25.0), ("start step forward contiguous", 2.0)];
        let found = causes(&[("start step gemm", 25.0)], &after);
        assert_eq!((found.len(), &*found[0].name, found[0].candidate_ms), (1, "contiguous", 2.0));
    }

    #[test]
    fn a_new_function_keeps_its_name_where_a_little_waiting_has_moved_to_it() {
        let after = [("start step sleep waits", 1.5), ("start step top_p waits", 0.5), ("start step top_p", 30.0)];
        assert_eq!(causes(&[("start step sleep waits", 2.0)], &after)[0].name, "top_p");
    }

    #[test]
    fn no_function_holds_more_than_the_timed_slowdown() {
        let sides = [30.0, 120.0].map(|time| profile(20, &[("start pool gemm", time), ("start pool", 10.0)], |_| 1.0));
        let ([baseline, candidate], frames) = (&sides, &frames());
        let profiles =
            ProfilePair { baseline, candidate, frames, stage: Stage::Decoding, likeness: Likeness::SameCore };
        let cause = &profiles.causes(0.5, Some([80.0, 120.0]))[0];
        assert_eq!((cause.share, cause.baseline_ms, cause.growth_ms()), (Some(1.0), 60.0, 40.0));
        assert_eq!(profiles.causes(-0.1, None), []);
    }

    #[test]
    fn a_function_that_took_anothers_place_is_named_with_that_one() {
        let replaced = |before: &[(&str, f64)], after: &[(&str, f64)]| {
            causes(before, after)[0].replacement.clone().map(|found| [found.baseline, found.candidate])
        };
        for callers in ["start pool", "start step forward", "start step forward pool"] {
            let [before, after] = ["gemm", "contiguous"].map(|kernel| [callers, kernel].join(" "));
            let found = replaced(&[(&before, 25.0)], &[(&after, 130.0)]);
            assert_eq!(found, Some(["gemm", "contiguous"].map(String::from)), "{callers}");
        }
        let inlined = [("start step gemm", 25.0), USUAL[1], ("start step top_p", 9.0)];
        assert_eq!(replaced(&USUAL, &inlined), None);
    }

    #[test]
    fn noise_and_a_slow_process_name_nothing() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for tokens in (1..60).cycle().take(300) {
            let mut side = |speed: f64| profile(tokens, &USUAL, |_| speed * random.random_range(0.9..1.1));
            assert_eq!(causes_between(&side(1.0), &side(1.015)), [], "{tokens}");
        }
    }
}
