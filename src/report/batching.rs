//! What `batching simulate`, `batching tune` and `profile --costs` say.

use latency_gate_core::batching::Costs;
use latency_gate_core::batching::simulate::Figures;
use latency_gate_core::batching::tune::{Trial, Tuning};
use latency_gate_core::judge::Verdict;

use super::document::{Block, Item, Row};
use crate::text::{count, milliseconds, or_absent, per_second};

const LIMITS: [&str; 2] = [
    "These figures are simulated, and decide no verdict. Instances are taken not to slow each other.",
    "A backend that batches token by token (vLLM, TensorRT-LLM) does not follow this rule; measure it as an endpoint.",
];

fn remarks(warnings: &[String]) -> Block {
    let warnings = warnings.iter().map(|text| Item { warning: true, text: text.clone() });
    Block::List(warnings.chain(LIMITS.map(|text| Item::plain(text.into()))).collect())
}

fn work(figures: &Figures) -> [String; 4] {
    [
        or_absent(figures.throughput, per_second),
        or_absent(figures.utilisation, |share| format!("{:.0}%", share * 100.0)),
        or_absent(figures.mean_batch_size, |size| format!("{size:.1}")),
        if figures.rejected > 0 { figures.rejected.to_string() } else { String::new() },
    ]
}

const WORK_TITLES: [&str; 4] = [">throughput", ">utilisation", ">mean batch", ">rejected"];

pub fn of_simulation(figures: &Figures, warnings: &[String]) -> Vec<Block> {
    let times =
        [figures.mean_ms, figures.p50_ms, figures.p95_ms, figures.p99_ms].map(|time| or_absent(time, milliseconds));
    vec![
        Block::Headline {
            verdict: Verdict::Pass,
            word: "Simulated",
            text: format!("{}.", count(figures.requests, "request")),
        },
        Block::table(&[[">mean", ">p50", ">p95", ">p99"], WORK_TITLES].concat(), [[times, work(figures)].concat()]),
        remarks(warnings),
    ]
}

pub fn of_tuning(tuning: &Tuning, warnings: &[String]) -> Vec<Block> {
    let Tuning { best, statistic, .. } = tuning;
    let (reached, budget) = (or_absent(best.latency_ms, milliseconds), milliseconds(tuning.budget_ms));
    let (tried, instances) = (count(tuning.tried, "setting"), count(best.settings.instances, "instance"));
    let (verdict, text) = match best.meets_budget {
        true => (
            Verdict::Pass,
            format!("the best of {tried} has a {statistic} of {reached} on {instances}, against a budget of {budget}."),
        ),
        false => (
            Verdict::Inconclusive,
            format!(
                "none of {tried} keeps up and is a tenth under {budget}; the fastest has a {statistic} of {reached}."
            ),
        ),
    };
    let row = |lead: Vec<String>, trial: &Trial| {
        let outcome = match trial.latency_ms {
            _ if trial.meets_budget => "met",
            Some(time) if time <= tuning.budget_ms => "too close",
            _ => "missed",
        };
        let cells =
            [lead, vec![or_absent(trial.latency_ms, milliseconds)], work(&trial.figures).into(), vec![outcome.into()]]
                .concat();
        Row { cells, verdict: Some(if trial.meets_budget { Verdict::Pass } else { Verdict::Inconclusive }) }
    };
    let of_settings = |(label, trial): (&str, &Trial)| {
        let settings = &trial.settings;
        let preferred = if settings.preferred.is_empty() { "none".into() } else { format!("{:?}", settings.preferred) };
        let [largest, delay] = if settings.dynamic {
            [settings.max_batch_size.to_string(), milliseconds(settings.delay_ms)]
        } else {
            ["1".into(), "-".into()]
        };
        row(vec![label.into(), settings.instances.to_string(), largest, preferred, delay], trial)
    };
    let trials = tuning
        .current
        .iter()
        .map(|trial| ("current", trial))
        .chain([("best", best)])
        .chain(tuning.alternatives.iter().map(|trial| ("other", trial)));
    let next = match best.meets_budget {
        true => "Next: paste this into the config.pbtxt, and confirm it by measuring.",
        false => "Next: raise `--max-instances` or the budget, or measure the costs of larger batches.",
    };
    let latency = format!(">{statistic}");
    let titles = |lead: &[&'static str]| [lead, &[latency.as_str()], &WORK_TITLES, &["budget"]].concat();
    vec![
        Block::Headline { verdict, word: "Simulated", text },
        Block::table(&titles(&["settings", ">instances", ">maximum", "preferred", ">delay"]), trials.map(of_settings)),
        Block::Paragraph("The best settings, from a quarter of this load to three times it:".into()),
        Block::table(&titles(&[]), tuning.by_load.iter().map(|trial| row(Vec::new(), trial))),
        remarks(warnings),
        Block::Paragraph(next.into()),
        Block::Verbatim(if best.meets_budget { crate::batching::to_pbtxt(&best.settings) } else { String::new() }),
    ]
}

pub fn of_costs(costs: &Costs, path: &str) -> Vec<Block> {
    let row = |(&size, &cost): (&usize, &f64)| {
        vec![size.to_string(), milliseconds(cost), per_second(size as f64 * 1e3 / cost)]
    };
    vec![
        Block::Headline { verdict: Verdict::Pass, word: "Profiled", text: format!("wrote {path}.") },
        Block::table(&[">batch size", ">time", ">throughput"], costs.measured().iter().map(row)),
    ]
}
