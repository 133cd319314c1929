//! Whether this machine lets the gate look into its targets, for `doctor`.

use latency_gate_core::plan::{Plan, Target, TargetKind};

use super::gpus;
use crate::inspect::{Sampler, cupti};
use crate::machine::Machine;
use crate::report::model::Ability;
use crate::target::Launch;

pub fn sampling() -> Ability {
    let refusal = Sampler::open().err();
    Ability { works: refusal.is_none(), detail: refusal }
}

/// For every target with a `gpu_` check, or where none has one for any target. Nothing is built or started.
pub fn gpu_tracing(plan: Option<&Plan>, machine: &Machine, may_load_its_files: bool) -> Option<Ability> {
    let traced = plan.into_iter().flat_map(Plan::checks).filter(|(_, check)| check.name.metric.is_traced());
    let mut targets: Vec<&Target> = traced.filter_map(|(scenario, _)| plan?.target_of(scenario)).collect();
    if machine.gpus().is_empty() {
        return targets.first().map(|_| Ability { works: false, detail: Some("the targets see no GPU".into()) });
    }
    if let Some(cause) = targets.iter().find_map(|target| why_off_the_gpu(target)) {
        return Some(Ability { works: false, detail: Some(cause.into()) });
    }
    if targets.is_empty() {
        targets.extend(plan.and_then(|plan| plan.targets.values().next()));
    }
    let launches: Vec<Launch> = match plan.filter(|_| may_load_its_files && !targets.is_empty()) {
        Some(plan) => targets.into_iter().map(|target| unbuilt(plan, target)).collect(),
        None => vec![Launch { folder: "/".into(), ..Launch::default() }],
    };
    Some(match launches.iter().map(cupti::diagnose).collect::<Result<Vec<_>, _>>() {
        Ok(found) => {
            let detail = found.first().map(|(library, version)| format!("CUPTI {version} is at {}", library.display()));
            Ability { works: true, detail }
        }
        Err(cause) => Ability { works: false, detail: Some(cause) },
    })
}

fn why_off_the_gpu(target: &Target) -> Option<&'static str> {
    if gpus::claim(target).is_none() {
        return Some("a target with a `gpu_` check is set to run on the CPU");
    }
    let lacks_cuda = matches!(target.kind, TargetKind::Candle(_)) && !cfg!(feature = "cuda");
    lacks_cuda.then_some("the built-in model runs on the CPU in this build; install the gate with `--features cuda`")
}

/// As much of it as the search for CUPTI reads.
fn unbuilt(plan: &Plan, target: &Target) -> Launch {
    let words = match &target.kind {
        TargetKind::Command(words) => &words[..],
        TargetKind::Endpoint(endpoint) => &endpoint.start,
        TargetKind::Candle(_) | TargetKind::Cargo(_) => &[],
    };
    let program = words.first().filter(|word| word.contains('/')).map(|word| plan.folder().join(word));
    let folder = plan.folder().to_owned();
    Launch { program: program.unwrap_or_default(), folder, env: target.env.clone(), ..Launch::default() }
}
