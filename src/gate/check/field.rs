//! The sides of a check, built.

use super::reference::Origin;
use super::terms::{Second, Standard, Terms};
use crate::error::{Error, Exit};
use crate::gate::Gate;
use crate::gate::sides::vetting;
use crate::run::Side;

pub struct Field<'a> {
    pub candidate: &'a Side,
    first: Option<Side>,
    second: Option<Entrant>,
}

enum Entrant {
    Replayed(Box<Side>),
    /// Sides with the same build are one side.
    TheCandidate,
}

/// What kept a check from its verdict.
pub struct Mishap {
    pub error: Error,
    /// Of the side that cannot be built or run, if it is a replayed one.
    pub origin: Option<Origin>,
}

impl Mishap {
    fn of(standard: Option<&Standard>) -> impl FnOnce(Error) -> Self + use<> {
        let origin = standard.map(|standard| standard.reference.origin);
        move |error| Self { error, origin }
    }
}

impl From<Error> for Mishap {
    fn from(error: Error) -> Self {
        Self { error, origin: None }
    }
}

impl<'a> Field<'a> {
    /// Drops a reason that turns out to cover nothing.
    pub fn replay(gate: &Gate, terms: &mut Terms, candidate: &'a Side) -> Result<Self, Mishap> {
        let mut field = Self { candidate, first: None, second: None };
        let (Some(first), true) = (&mut terms.first, terms.replay) else { return Ok(field) };
        field.first = Some(first.reference.replay(gate, candidate).map_err(Mishap::of(Some(first)))?);

        let Some(second) = &mut terms.second else { return Ok(field) };
        let is_reason = matches!(second, Second::Reason { .. });
        let of_second = Mishap::of(Some(second.standard()));
        let reference = &mut second.standard_mut().reference;
        if is_reason && reference.has_the_build_of(gate, candidate)? {
            field.second = Some(Entrant::TheCandidate);
            return Ok(field);
        }
        let side = reference.replay(gate, candidate).map_err(of_second)?;
        if is_reason && reference.has_other_sources {
            terms.drop_reason();
            return Self::replay(gate, terms, candidate);
        }
        field.second = Some(Entrant::Replayed(Box::new(side)));
        Ok(field)
    }

    pub fn first(&self) -> Option<&Side> {
        self.first.as_ref()
    }

    pub fn second(&self) -> Option<&Side> {
        match self.second.as_ref()? {
            Entrant::Replayed(side) => Some(side),
            Entrant::TheCandidate => Some(self.candidate),
        }
    }

    pub fn replayed(&self) -> impl Iterator<Item = &Side> {
        let second = match &self.second {
            Some(Entrant::Replayed(side)) => Some(&**side),
            Some(Entrant::TheCandidate) | None => None,
        };
        self.first.iter().chain(second)
    }

    /// After a run has failed with `error`: mends what a replayed side is to blame for, or else gives up.
    pub fn mend(&mut self, gate: &Gate, terms: &Terms, error: Error) -> Result<(), Mishap> {
        if error.exit != Exit::CouldNotMeasure {
            return Err(error.into());
        }
        let mut is_mended = false;
        if let Some(side) = &mut self.first {
            is_mended |= vetting::mend(gate, side).map_err(Mishap::of(terms.first.as_ref()))?;
        }
        if let Some(Entrant::Replayed(side)) = &mut self.second {
            is_mended |= vetting::mend(gate, side).map_err(Mishap::of(terms.second.as_ref().map(Second::standard)))?;
        }
        if is_mended { Ok(()) } else { Err(error.into()) }
    }
}
