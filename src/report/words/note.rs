//! What is said about a whole run.

use latency_gate_core::judge::Acceptance;
use latency_gate_core::judge::answers::Uncompared;
use latency_gate_core::metric::Metric;
use latency_gate_core::note::{Difference, InspectionError, LeftOut, Note, Oddity, RunLimit, Seen, Switch};
use latency_gate_core::record::Tool;

use super::loosening;
use super::machine::{concern, disturbance, switch};
use super::seen::seen;
use crate::text::{self, change, milliseconds, quoted, share};

/// The others are background.
pub fn is_warning(note: &Note) -> bool {
    use Note::*;
    // It may also be a start that fails now and then.
    if let TurnsChanged { why: Switch::FailedBesideAnother { .. }, .. } = note {
        return true;
    }
    !matches!(
        note,
        ChecksLeftOut { .. }
            | ColumnsUsed(_)
            | RowsLeftOut { why: LeftOut::Filtered, .. }
            | TracesRead { .. }
            | Imported { .. }
            | PromptsSampled { .. }
            | KeysNotSent { .. }
            | PassesRepeat { .. }
            | NoCacheKept { .. }
            | NoOverlap { .. }
            | OfRecords { seen: Seen::AnswersNotCompared(Uncompared::NoAnswers | Uncompared::OtherRequests), .. }
            | OfRecords { seen: Seen::Requests { oddity: Oddity::ConnectionClosed, .. }, .. }
            | TraceSampled { .. }
            | Batching { .. }
            | Lent { .. }
            | FilesUnverified
            | Machine(_)
            | RoundRedone { .. }
            | LimitReached { .. }
            | TurnsChanged { .. }
            | EnvironmentChanged(_)
            | OtherTestbed { .. }
            | StandIn { .. }
            | BaseCameFirst
            | HeldAgainstBoth { .. }
            | HeldToAcceptance { .. }
    )
}

/// As whole sentences.
pub fn note(note: &Note) -> String {
    use Note::*;
    match note {
        OfRecords { scenario, seen: what } => format!("`{scenario}`: {}.", seen(what)),
        CallGone { route, call } => format!(
            "`{route}` no longer makes the call `{call}`. If that is not intended, look for an error that the application \
             swallows, or a client with a URL of its own."
        ),
        FallsBack { route, share: now, baseline_share } => format!(
            "`{route}` takes a timeout's fallback in {} of its runs{}; its time does not show how slow those calls are.",
            share(*now),
            baseline_share.map(|before| format!(", against {} in the baseline", share(before))).unwrap_or_default()
        ),
        FanOutUnmeasured { route, width } => format!(
            "`{route}` makes {width} calls at once, and a side has no record of them together, so they are taken not \
             to slow each other. `check` measures that where one shard has all their scenarios; stored numbers need a new `bless`."
        ),
        PassesRepeat { route, repeated, of } => format!(
            "{repeated} of the {of} passes of `{route}` sent only requests that the server had already seen, and their \
             times are not used. An application that picks its input by LATENCY_GATE_PASS is decided sooner."
        ),
        CompositionDiffers { route, check, error } => format!(
            "`{route}` {check} is composed {} off its real runs; \
             more runs narrow that, unless a call is slower for the calls before it.",
            change(*error)
        ),

        ScenarioUnknown { scenario } => {
            format!("The records of `{scenario}` are not checked, because the config has no such scenario.")
        }
        ChecksLeftOut { count } => {
            format!("Left out: {count} of the config's checks. A log is not held to tolerances or rates, and only traces show routes.")
        }
        RequestsWithoutLimits { count, scenario } => {
            format!("{count} requests are of scenarios without limits, such as `{scenario}`.")
        }
        ColumnsUsed(columns) => {
            let each = columns.iter().map(|(field, column)| format!("{field} from `{column}`"));
            format!("The log's columns: {}.", Vec::from_iter(each).join(", "))
        }
        RowsLeftOut { count, of, why } => {
            let why = match why {
                LeftOut::Filtered => "`--where` does not match them".into(),
                LeftOut::OfAnotherKind { column } => format!("by `{column}`, they are no model calls"),
                LeftOut::Embeddings { column } => format!("by `{column}`, they are embeddings or rankings, which `--where` can select"),
                LeftOut::TooQuick => "they have no tokens and no TTFT, and took under half as long as any model call".into(),
            };
            format!("{count} of the log's {of} rows are left out: {why}.")
        }
        NoOutcomes { never_seen: Some(key) } => {
            format!("No row has `{key}`, so either no request failed or that name in `--column error=` is wrong.")
        }
        CallsUnfinished { count } => {
            format!("Left out: {} that had not ended; export the traces again later.", text::count(*count, "model call"))
        }
        TracesWithoutRoute { count, name } => format!(
            "No route has the name of {}, such as `{name}`, so their whole time is held to no budget.",
            text::count(*count, "trace")
        ),
        NoOutcomes { never_seen: None } => "No column says whether a request failed, so a failure counts as an answer; \
                       name one with `--column status=NAME` or `--column error=NAME`."
            .into(),
        RowsWithoutTokens { count } => format!(
            "{count} rows have no tokens and no TTFT, and count as model calls; `--where COLUMN=VALUE` leaves other rows out."
        ),
        RowsWithoutStatus { count } => format!("{count} rows have no status and no tokens, so they may have failed."),
        ZeroTimes { field, count } => format!("{count} rows give a {field} of 0, which is read as a time that was not taken."),
        TracesRead { traces, spans, calls, outside } => {
            let outside = (*outside > 0).then(|| format!(" {outside} of those ran outside their parent span, and are no part of a route."));
            format!(
                "The file has {} with {}, of which {calls} are model calls.{}",
                text::count(*traces, "trace"),
                text::count(*spans, "span"),
                outside.unwrap_or_default()
            )
        }
        Imported { tool, lines_are_places } => {
            let order = if *lines_are_places { " A line is a request's place in the order of starts." } else { "" };
            format!("Read as {}'s results. {}.{order}", text::tool(*tool), caveat(*tool))
        }
        OwnFigureDiffers { tool, file, metric, stated_ms, found_ms } => format!(
            "{file} states a mean {} of {}, and its requests give {}. {}.",
            metric.name(),
            milliseconds(*stated_ms),
            milliseconds(*found_ms),
            why_figures_differ(*tool, *metric)
        ),
        DifferentTools => "The two files are of different tools, whose clocks start and stop at other points.".into(),
        RunsNotChecked { names } => format!(
            "Not checked, since the config has no scenario of that name: {}.",
            text::some_of(names)
        ),
        SettingsUnstated { files, names } if names.is_empty() => format!(
            "Nothing shows that the runs had the same load, since no setting is stated for {}; \
             keep the tool's summary beside its requests.",
            text::some_of(files)
        ),
        SettingsUnstated { files, names } => format!(
            "Nothing shows that the runs agree in {}, which only some of them state; see {}.",
            text::some_of(names),
            text::some_of(files)
        ),
        NotVaried { names } => format!("`--varied` names {}, in which the sides' files do not differ.", text::some_of(names)),
        RunsScatter { scenario, files: [slowest, fastest], factor } if slowest == fastest => {
            format!("The repeats of `{scenario}` in `{slowest}` differ by a factor of {factor:.1}.")
        }
        RunsScatter { scenario, files: [slowest, fastest], factor } => {
            format!("`{scenario}` takes {factor:.1} times as long in `{slowest}` as in `{fastest}`, although they are of one side.")
        }
        FilesNotRead { files } => format!("Not read, since they hold no requests' times: {}.", text::some_of(files)),

        PromptsSampled { scenario, used, offered } => {
            format!("`{scenario}` uses {used} of its {offered} prompts, spread by length; `requests` sets how many.")
        }
        KeysNotSent { scenario, keys } => format!(
            "`{scenario}` does not send its file's {}; the model, the answer's length and sampling are the config's.",
            quoted(keys.iter().take(10).map(String::as_str))
        ),
        PartsNotSent { scenario, parts } => format!(
            "`{scenario}` sends only text, since its target has no way to take {}; an endpoint with a chat API has.",
            quoted(parts.iter().take(10).map(String::as_str))
        ),
        PromptsUnreadable { scenario, cause } => {
            format!("`{scenario}` is sent as the working tree has it, since an earlier commit's file cannot be read: {cause}.")
        }
        NoCacheKept { target } => {
            format!("`{target}` does not say that it keeps a cache, so it reads prefixes and earlier turns again.")
        }
        NoOverlap { target } => {
            format!("`{target}` does not say that it takes several requests at once, so they wait in a queue before it.")
        }
        TraceSampled { scenario, played, arrivals } => format!(
            "`{scenario}` played at most {played} of its trace's {arrivals} arrivals, in stretches spread over it; \
             `requests` sets their length."
        ),
        Batching { scenario, remark } => format!("`{scenario}`: {remark}"),
        ZeroTolerance { subject, check } => {
            format!("`{subject}` {check} can fail but hardly ever pass at a tolerance of 0%; allow 1% or more")
        }
        TooFewRounds { subject, check, needed, available, cap } => format!(
            "`{subject}` {check} needs about {needed} rounds to be decided, and `measure.{cap}` allows {available}; \
             raise that limit, or change the scenario's size or the statistic"
        ),
        OverBudget { subject, check } => {
            format!("`{subject}` {check} is over its budget, which `bless` does not change.")
        }
        Shard(shard) => {
            format!("This is shard {shard}, without the routes; `cargo latency-gate merge` gives the gate's verdict.")
        }

        Lent { commit, paths, entries } => {
            let names = |names: &[String]| names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
            let with = if entries.is_empty() { String::new() } else { format!(", with {} of Cargo.toml", names(entries)) };
            format!("Lent to {commit:.12} from the working tree: {}{with}.", names(paths))
        }
        Partial { scenarios, of } => format!(
            "The run is partial: `--scenario` chose {} of {of} scenarios ({}).",
            scenarios.len(),
            quoted(scenarios.iter().map(String::as_str))
        ),
        OutsideDependency { path } => {
            format!("The path dependency {path} is outside the repository, so both sides use it as it is now.")
        }
        FilesUnverified => "The gate could not see all the files that the baseline opens on this machine, \
                            so nothing verified that it runs its own code."
            .into(),
        CannotRunNewScenario { scenario, cause } => format!("The baseline cannot run the new `{scenario}`: {cause}."),
        ToolchainsDiffer { target, toolchains: [before, after] } => {
            format!("`{target}` is built by {before} in the baseline, and by {after} in the candidate.")
        }
        DebugBuild => "This is a debug build of the gate, so the built-in model runs many times too slowly; \
                       build with `--release`."
            .into(),
        NoRepositoryCode => "Both sides are the same built-in model, so none of this repository's code was exercised; \
                             a `cargo` or `command` target gates that."
            .into(),
        NoRepositoryFile => "The target opened no file of this repository, so none of its code was exercised; \
                             have the target's `build` make what it runs."
            .into(),
        SourceNotRun { files } => format!(
            "No scenario ran the source that changed ({}), so its speed was not measured.",
            text::some_of(files)
        ),

        Machine(found) => concern(found),
        RoundRedone { round, cause } => format!("Round {round} was redone: {}.", disturbance(*cause)),
        Disturbed(cause) => {
            format!("Rounds kept being disturbed ({}), and the later ones were kept.", disturbance(*cause))
        }
        TurnsChanged { target, turns, why } => format!("`{target}` took turns by {turns}: {}.", switch(why)),
        BaseCameFirst => "Three sides do not fit in memory, so the base was measured first, and by itself.".into(),
        WarmUpUnsettled { target, passes } => {
            format!("`{target}` was still getting faster after {passes} warm-up passes; raise `measure.max_warm_up`.")
        }
        TooFewCores { target, threads, cores } => format!(
            "`{target}` keeps {threads} threads busy and `measure.cores` gives it {cores}, which hides a change in \
             its use of threads; remove that setting."
        ),
        OutOfRequests => "Another round would have passed an endpoint's `max_requests`.".into(),
        LimitReached { limit, needed } => {
            let needed = Vec::from_iter(needed.iter().map(|&limit| setting(limit)));
            let needed = (!needed.is_empty()).then(|| format!("; try {}, which leaves room to spare", text::listed(needed)));
            format!("The run stopped at {}{}.", setting(*limit), needed.unwrap_or_default())
        }
        OnlyWholeRequests { target, cause } => {
            format!("`{target}` failed a short request, so its soak got whole ones, which take longer: {cause}.")
        }

        WorkloadChanged { scenario } => format!(
            "The workload of `{scenario}` is not the blessed one, so its stored numbers no longer apply; \
             run `cargo latency-gate bless`."
        ),
        EnvironmentChanged(facts) => {
            format!("Changed since `bless`: {}.", facts.iter().map(difference).collect::<Vec<_>>().join("; "))
        }
        OtherTestbed { testbed, recipe_file } => format!(
            "This testbed, `{testbed}`, has no baseline; the recipe is from {recipe_file}. \
             There is no drift, and budgets only warn."
        ),
        MachineChanged { probe_change } => format!(
            "The machine changed: a fixed probe's time moved by {} since `bless`, and the intervals allow for that.",
            change(*probe_change)
        ),
        DriverChanged => {
            "The GPU, its driver or its power limit changed since `bless`, so stored numbers decide no tolerance; bless again."
                .into()
        }
        WorthBlessing { subject, check } => format!(
            "`{subject}` {check} has gained more than its tolerance since the baseline, which would let that be \
             given back bit by bit; run `cargo latency-gate bless` to keep it."
        ),
        HeldAgainstBoth { base, blessed } => format!(
            "Held against its base, {base:.12}, and for creep against {}.",
            blessed.as_ref().map_or("the baseline".into(), |commit| format!("{commit:.12}"))
        ),
        HeldToAcceptance { commit, reason } => {
            format!("{commit:.12} sets the speed to keep, since it brought an accepted change: `{reason}`.")
        }
        StandIn { blessed, replayed } => format!("{} Its sources are the same.", stand_in(blessed, replayed)),
        StandInDiffers { blessed, replayed } => format!(
            "{} Its sources differ from those blessed; `cargo latency-gate bless` settles that.",
            stand_in(blessed, replayed)
        ),
        ReasonCoversNothing => "The commit that this pull request blessed is gone and its sources have changed since, \
                                so its reason covers nothing; `bless` again."
            .into(),

        Loosened { how, base_still_applies } => {
            let still = if *base_still_applies { " The base's limits still apply to this run." } else { "" };
            loosening::sentence(how) + still
        }
        BaseHasNoConfig => "The base has no such config, so the pull request's own applies.".into(),
        NewBaseline { file, reason: Some(reason) } => format!("`{file}` is blessed anew: `{reason}`."),
        NewBaseline { file, reason: None } => format!("`{file}` is blessed anew, with no reason given."),
        NewAcceptance { file, acceptance } => {
            format!("`{file}` accepts {}: `{}`.", accepted(acceptance), acceptance.reason)
        }
        AcceptedTooEarly { file } => format!(
            "Sources change after the commit that adds `{file}`, and a rebase merge would hold the branch to that \
             commit; squash, make a merge commit, or add the file last."
        ),
        AcceptanceRemoved { file } => {
            format!("`{file}` is removed, so its slowdown counts again on any testbed that has not been blessed since.")
        }
        OldReason { file } => format!(
            "`{file}` has a reason that was given for an earlier change, so it accepts nothing; \
             `cargo latency-gate accept` gives a new one."
        ),
        ReasonOfAnotherTestbed { testbed } => format!(
            "That reason is another testbed's, and accepts nothing on `{testbed}`; \
             `cargo latency-gate accept` holds for all."
        ),
        BaselineRemoved { file } => format!("`{file}` is removed."),
        OldBaselineUnusable { cause } => format!(
            "The base's baseline could not be compared with, so this run is against the new one and shows no cost: {cause}."
        ),
        Unexplained(what) => inspection_error(what),
        BaseNotMeasured { cause } => {
            format!("The pull request's base could not be measured: {cause}.")
        }
    }
}

/// As the config's `measure` would have it.
fn setting(limit: RunLimit) -> String {
    match limit {
        RunLimit::Time { seconds } if seconds < 120.0 => format!("`time_limit: {}s`", seconds.ceil()),
        RunLimit::Time { seconds } => format!("`time_limit: {}m`", (seconds / 60.0).ceil()),
        RunLimit::Rounds(rounds) => format!("`max_rounds: {rounds}`"),
    }
}

/// What an acceptance covers.
pub fn accepted(Acceptance { checks, removed, up_to, .. }: &Acceptance) -> String {
    let [named, gone] =
        [checks, removed].map(|names| Some(quoted(names.iter().map(String::as_str))).filter(|_| !names.is_empty()));
    let of_checks = match (named, up_to) {
        (named, Some(bound)) => {
            Some(format!("up to {} in {}", text::percent(*bound), named.unwrap_or("any check".into())))
        }
        (named, None) => named.map(|named| format!("a leak, other work or a new SLA, but no slowdown, in {named}")),
    };
    Vec::from_iter(of_checks.into_iter().chain(gone.map(|gone| format!("the removal of {gone}")))).join(", and ")
}

fn inspection_error(inspection_error: &InspectionError) -> String {
    match inspection_error {
        InspectionError::Sampling { cause } => format!("No function can be named, since sampling failed: {cause}."),
        InspectionError::Tracing { cause } => {
            format!("No kernel can be named, since the GPU could not be traced: {cause}.")
        }
        InspectionError::Time { needed_s } => format!(
            "Looking for the cause needs another {} at least; raise `measure.explain` to allow for it.",
            text::seconds(needed_s.max(1.0))
        ),
        InspectionError::Stripped { file } => format!(
            "No function can be named, since `{file}` is stripped; `strip = \"debuginfo\"` in its profile keeps their names."
        ),
    }
}

/// How a tool's timings differ from the gate's own.
fn caveat(tool: Tool) -> &'static str {
    match tool {
        Tool::Vllm => "Its TTFT may end at a chunk that only names the role, and its gaps are between chunks",
        Tool::Sglang => "It times only chunks with text, and may spread a chunk's gap evenly over its tokens",
        Tool::Llmperf => {
            "It has no gaps between tokens, and its `inter_token_latency_s` includes the TTFT, unlike TPOT"
        }
        Tool::Aiperf => "Its times count from sending and not from a schedule, and its gaps are between chunks",
        Tool::Guidellm => {
            "Its warm-up and cool-down are left out, it has no gaps, and TPOT is its `inter_token_latency_ms`"
        }
        Tool::LlamaBench => {
            "Prompt processing stands in for TTFT, nothing is tokenized or sampled, and there are no gaps"
        }
    }
}

fn why_figures_differ(tool: Tool, metric: Metric) -> &'static str {
    match (tool, metric) {
        (Tool::Guidellm, Metric::Ttft) => {
            "Under a schedule the gate counts from when a request was due, and GuideLLM from when it was sent"
        }
        (Tool::Guidellm, Metric::Tpot) => "GuideLLM weights each request by its tokens, and the gate counts it once",
        (Tool::Aiperf, Metric::Tpot) => {
            "The gate leaves out reasoning that was not streamed, and counts a token for each chunk at least"
        }
        (Tool::Vllm | Tool::Sglang, Metric::Tpot) => {
            "The gate stops at the last chunk that the file lists, and the tool at the end of the stream"
        }
        _ => "The summary seems to be of other requests than those that the file lists",
    }
}

fn difference(Difference { name, before, now }: &Difference) -> String {
    let [before, now] = [before, now].map(|value| value.as_deref().unwrap_or("none"));
    format!("{name}: {before} -> {now}")
}

fn stand_in(blessed: &str, replayed: &str) -> String {
    format!("The blessed commit {blessed:.12} is gone, so {replayed:.12}, which brought the baseline in, was replayed.")
}
