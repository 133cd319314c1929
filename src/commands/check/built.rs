//! The sides of a check, built.

use super::baselines::{Baseline, Baselines};
use super::reference::Origin;
use crate::commands::Gate;
use crate::commands::sides::vetting;
use crate::error::{Error, Exit};
use crate::run::Side;

pub struct BuiltSides<'a> {
    pub candidate: &'a Side,
    first: Option<Side>,
    second: Option<SecondSide>,
}

enum SecondSide {
    Replayed(Box<Side>),
    /// Sides with the same build are one side.
    TheCandidate,
}

/// What kept a check from its verdict.
pub struct SideError {
    pub error: Error,
    /// Of the side that cannot be built or run, if it is a replayed one.
    pub origin: Option<Origin>,
}

impl SideError {
    fn of(baseline: Option<&Baseline>) -> impl FnOnce(Error) -> Self + use<> {
        let origin = baseline.map(|baseline| baseline.reference.origin);
        move |error| Self { error, origin }
    }
}

impl From<Error> for SideError {
    fn from(error: Error) -> Self {
        Self { error, origin: None }
    }
}

impl<'a> BuiltSides<'a> {
    /// Drops a new baseline that turns out to cover nothing.
    pub fn replay(gate: &Gate, baselines: &mut Baselines, candidate: &'a Side) -> Result<Self, SideError> {
        let mut built = Self { candidate, first: None, second: None };
        let (Some(first), true) = (&mut baselines.first, baselines.replay) else { return Ok(built) };
        built.first = Some(first.reference.replay(gate, candidate).map_err(SideError::of(Some(first)))?);

        let Some(second) = &mut baselines.second else { return Ok(built) };
        let of_second = SideError::of(Some(second));
        let reference = &mut second.reference;
        if baselines.second_is_new && reference.has_the_build_of(gate, candidate)? {
            built.second = Some(SecondSide::TheCandidate);
            return Ok(built);
        }
        let side = reference.replay(gate, candidate).map_err(of_second)?;
        if baselines.second_is_new && reference.has_other_sources {
            baselines.drop_new_baseline();
            return Self::replay(gate, baselines, candidate);
        }
        built.second = Some(SecondSide::Replayed(Box::new(side)));
        Ok(built)
    }

    pub fn first(&self) -> Option<&Side> {
        self.first.as_ref()
    }

    pub fn second(&self) -> Option<&Side> {
        match self.second.as_ref()? {
            SecondSide::Replayed(side) => Some(side),
            SecondSide::TheCandidate => Some(self.candidate),
        }
    }

    pub fn replayed(&self) -> impl Iterator<Item = &Side> {
        let second = match &self.second {
            Some(SecondSide::Replayed(side)) => Some(&**side),
            Some(SecondSide::TheCandidate) | None => None,
        };
        self.first.iter().chain(second)
    }

    /// After a run has failed with `error`: fixes what a replayed side is to blame for, or else gives up.
    pub fn fix(&mut self, gate: &Gate, baselines: &Baselines, error: Error) -> Result<(), SideError> {
        if error.exit != Exit::CouldNotMeasure || error.of_runner {
            return Err(error.into());
        }
        let mut is_fixed = false;
        if let Some(side) = &mut self.first {
            is_fixed |= vetting::fix(gate, side).map_err(SideError::of(baselines.first.as_ref()))?;
        }
        if let Some(SecondSide::Replayed(side)) = &mut self.second {
            is_fixed |= vetting::fix(gate, side).map_err(SideError::of(baselines.second.as_ref()))?;
        }
        // It may take more requests than a rehearsal's to break a side.
        let is_of_the_first = self.first.is_some() && error.side == Some(0) && !error.subjects.is_empty();
        if is_fixed { Ok(()) } else { Err(SideError::of(baselines.first.as_ref().filter(|_| is_of_the_first))(error)) }
    }
}
