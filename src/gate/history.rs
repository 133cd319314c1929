//! A testbed's past baselines, from git.

use std::collections::BTreeMap;
use std::path::Path;

use latency_gate_core::metric::Metric;
use latency_gate_core::record::{self, Record};
use latency_gate_core::stats::describe::median;

use crate::baseline::BaselineFile;
use crate::files;
use crate::replay::Repository;
use crate::report::model::PastBaseline;

const MOST_BASELINES: usize = 50;

/// Oldest first. Outside git, and for a version that cannot be read, there is nothing.
pub fn history(file: &Path) -> Vec<PastBaseline> {
    let Some(repository) = file.parent().and_then(|folder| Repository::around(folder).ok()) else { return Vec::new() };
    let past = |commit: String| {
        let baseline =
            BaselineFile::parse(&repository.text_at(&commit, file, files::LARGEST_FILE).ok()??, file).ok()?;
        let mut medians_ms = BTreeMap::new();
        for scenario in baseline.recipe.scenarios.keys() {
            let records: Vec<&Record> =
                baseline.newest().records.iter().filter(|record| record.scenario == *scenario).collect();
            for metric in [Metric::Ttft, Metric::Tpot] {
                let pool = record::pool(records.iter().copied(), metric);
                medians_ms.extend((!pool.is_empty()).then(|| ((metric, scenario.clone()), median(&pool))));
            }
        }
        Some(PastBaseline { commit, time: baseline.newest().time.clone(), reason: baseline.reason, medians_ms })
    };
    repository.commits_that_changed("HEAD", file, MOST_BASELINES).into_iter().rev().filter_map(past).collect()
}
