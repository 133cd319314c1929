//! What earlier releases left unsaid in a baseline, filled in as it is loaded. The file is not changed.

use latency_gate_core::plan::{Target, TargetKind};
use serde_json::Value;

use super::{Found, Testbed};
use crate::machine::{Claim, Machine, View, is_cpu};

/// `text` is the file's.
pub(super) fn migrate(found: &mut Found, text: &str, testbed: Testbed) {
    fill_in_connections(found, text, testbed);
    if !found.file.recipe.has_new_prompts {
        take_cold_prompts_for_new_ones(found, testbed);
        leave_first_chunks_out_of_tpot(found);
    }
    // The first release did not look at its targets' processes.
    if found.file.newest().records.processes.is_empty() {
        assume_the_gpu_was_used(found);
        take_the_first_slot_for_this_card(found, testbed);
    }
}

/// A request's clock starts once its connection stands, so numbers that do not say hold for either setting.
fn fill_in_connections(found: &mut Found, text: &str, testbed: Testbed) {
    for (name, pinned) in &mut found.file.recipe.targets {
        let now = testbed.plan.targets.get(name).and_then(Target::endpoint);
        let (TargetKind::Endpoint(then), Some(now)) = (&mut pinned.target.kind, now) else { continue };
        let is_unsaid = |file: Value| file["recipe"]["targets"][name]["endpoint"]["connections"].is_null();
        if then.connections != now.connections && serde_json::from_str(text).is_ok_and(is_unsaid) {
            then.connections = now.connections;
        }
    }
}

/// Those of a warm endpoint were cached whole, which is other work. Requests that share anything have another fingerprint.
fn take_cold_prompts_for_new_ones(found: &mut Found, testbed: Testbed) {
    let recipe = &mut found.file.recipe;
    let was_warm = |scenario: &&String| recipe.endpoint_of(scenario).is_some_and(|endpoint| endpoint.warm_cache);
    for scenario in Vec::from_iter(recipe.scenarios.keys().filter(was_warm).cloned()) {
        recipe.workloads.remove(&scenario);
    }
    for (name, pinned) in &mut recipe.targets {
        let now = testbed.plan.targets.get(name).and_then(Target::endpoint);
        if let (TargetKind::Endpoint(then), Some(now)) = (&mut pinned.target.kind, now) {
            then.warm_cache = now.warm_cache;
        }
    }
}

/// They counted as one token, unless they held far more than the others.
fn leave_first_chunks_out_of_tpot(found: &mut Found) {
    let records = found.file.runs.iter_mut().flat_map(|run| &mut run.records.requests);
    for record in records.filter(|record| record.first_chunk_tokens.is_none() && !record.gaps_ms.is_empty()) {
        let a_chunk = (record.tokens() as f64 / (record.gaps_ms.len() + 1) as f64).round() as usize;
        record.first_chunk_tokens = (a_chunk > 1).then_some(a_chunk);
    }
}

/// A server does not say what it runs on.
fn assume_the_gpu_was_used(found: &mut Found) {
    let is_kept_off = |target: &Target| {
        target.env.get("CUDA_VISIBLE_DEVICES").is_some_and(|visible| ["", "-1"].contains(&visible.trim()))
    };
    let blessed = found.file.newest();
    let may_have_used_it = |(scenario, device): &(&String, &String)| {
        blessed.machine.contains_key("gpu")
            && !is_cpu(device)
            && !found.file.recipe.target_of(scenario).is_some_and(is_kept_off)
    };
    found.on_gpu.extend(blessed.devices.iter().filter(may_have_used_it).map(|(scenario, _)| scenario.clone()));
}

/// Its name and its facts are those of the card in the first slot, whichever its targets used.
fn take_the_first_slot_for_this_card(found: &mut Found, testbed: Testbed) {
    if testbed.machine.gpus().is_empty() {
        return;
    }
    let first_slot = Machine::inspect(&[Claim { view: View::of_the_gate().by_slot(), ordinal: 0 }]);
    found.own |= testbed.plan.testbed.is_none() && found.file.testbed == first_slot.testbed();
    let (seen, used) = (first_slot.fingerprint(), testbed.machine.fingerprint());
    for (name, value) in found.file.runs.iter_mut().flat_map(|run| &mut run.machine) {
        if let (true, Some(right)) = (seen.get(name) == Some(value), used.get(name)) {
            value.clone_from(right);
        }
    }
}
