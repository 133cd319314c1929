//! The parts of a plan that a command is about.

use latency_gate_core::plan::{Plan, Scenario};

use crate::error::{Error, Result};
use crate::files;

pub trait Select: Sized {
    /// Refuses a config with which a gate could only pass.
    fn require_checks(&self) -> Result<()>;

    /// The scenario that a command is about: the one that was named, or else the only one.
    fn scenario_meant(&self, named: Option<&str>) -> Result<&Scenario>;

    /// With only that scenario, if one is named, and the routes that call nothing else.
    fn narrowed_to(self, scenario: Option<&str>) -> Result<Self>;

    /// With only that route, or all if none is named, and the scenarios that they call.
    fn narrowed_to_route(self, name: Option<&str>) -> Result<Self>;
}

impl Select for Plan {
    fn require_checks(&self) -> Result<()> {
        self.checks().find(|(_, check)| check.is_of_speed() || check.line.is_some()).map(drop).ok_or_else(|| {
            Error::input(format!("{} has no checks, so there is nothing to pass or fail", files::shown(&self.file)))
                .next("add `checks: { tpot.p50: { tolerance: 5% } }` to a scenario")
        })
    }

    fn scenario_meant(&self, named: Option<&str>) -> Result<&Scenario> {
        let names = self.written_scenarios().map(|scenario| scenario.name.as_str());
        match (named, &Vec::from_iter(self.written_scenarios())[..]) {
            (None, [only]) => Ok(only),
            (None, []) => Err(Error::input("the config has no scenario").next("add one under `scenarios`")),
            (None, _) => Err(Error::input("the config has several scenarios")
                .next(format!("give `--scenario` one of {}", crate::text::quoted(names)))),
            (Some(name), _) => self.scenario(name).ok_or_else(|| {
                Error::input(format!("the config has no scenario `{name}`")).next(crate::text::suggest(name, names))
            }),
        }
    }

    fn narrowed_to(mut self, scenario: Option<&str>) -> Result<Self> {
        let Some(scenario) = scenario else { return Ok(self) };
        self.scenarios = vec![self.scenario_meant(Some(scenario))?.clone()];
        self.routes.retain(|route| route.graph.calls().into_keys().all(|called| called == scenario));
        Ok(self)
    }

    fn narrowed_to_route(mut self, name: Option<&str>) -> Result<Self> {
        if let Some(name) = name.filter(|name| self.routes.iter().all(|route| route.name != *name)) {
            let known = self.routes.iter().map(|route| route.name.as_str());
            return Err(
                Error::input(format!("the config has no route `{name}`")).next(crate::text::suggest(name, known))
            );
        }
        self.routes.retain(|route| name.is_none_or(|name| name == route.name));
        self.scenarios.retain(|scenario| {
            self.routes.iter().any(|route| route.graph.calls().contains_key(scenario.name.as_str()))
        });
        Ok(self)
    }
}
