//! What a pull request changed in the rules, in words.

use latency_gate_core::metric::CheckName;
use latency_gate_core::policy::{EasedLimit, Loosening};

use crate::text::{in_unit, milliseconds, percent};

pub fn sentence(loosening: &Loosening) -> String {
    match loosening {
        Loosening::CheckRemoved { subject, check } => format!("`{subject}` {check} is removed."),
        Loosening::LimitEased { subject, check, limit, before, after } => {
            format!("`{subject}` {check} {}.", eased(*check, *limit, *before, *after))
        }
        Loosening::OtherWorkload { scenario } => format!("`{scenario}` has another target or workload."),
        Loosening::OtherPrompts { scenario } => {
            format!(
                "`{scenario}` has another workload in its prompt file or trace. The base's is sent until this is merged."
            )
        }
        Loosening::OtherAsking { scenario, key } => format!("`{scenario}` has its target's `{key}` changed."),
        Loosening::OtherGraph { route } => format!("`{route}` has another graph or capacity."),
        Loosening::FailuresAllowed { scenario } => format!("`{scenario}` newly allows failed requests."),
        Loosening::DriftNoLongerFails => "`drift: fail` is removed.".into(),
        Loosening::StoredInPlaceOfReplay => "`reference` is changed to `stored`.".into(),
        Loosening::OtherTestbed => "`testbed` is changed.".into(),
        Loosening::LessTime => "`measure.time_limit` is lowered.".into(),
        Loosening::FewerRounds => "`measure.max_rounds` is lowered.".into(),
    }
}

fn eased(check: CheckName, limit: EasedLimit, before: f64, after: Option<f64>) -> String {
    let (name, show): (String, fn(f64) -> String) = match limit {
        EasedLimit::Tolerance => ("tolerance".into(), percent),
        EasedLimit::Budget => ("budget".into(), in_unit(check.metric.unit())),
        EasedLimit::Sla(metric) => (format!("limit on {}", metric.name()), milliseconds),
    };
    let Some(after) = after else { return format!("loses its {name} of {}", show(before)) };
    let way = if after < before { "lowered" } else { "raised" };
    format!("has its {name} {way} from {} to {}", show(before), show(after))
}
