//! The untimed pass that says why a check is slower, or where one side's time goes.

use std::time::{Duration, Instant};

use latency_gate_core::describe::Sides;
use latency_gate_core::explain::focus::{self, Focus};
use latency_gate_core::explain::functions::ProfilePair;
use latency_gate_core::explain::{self, Cause, Explanation, Stage, flame, gpu};
use latency_gate_core::note::{InspectionError, Note};
use latency_gate_core::observations::Observations;

use crate::inspect::Sources;
use crate::run::inspection::{Ask, Inspection};
use crate::run::{Progress, Run};

/// Explaining may take this long, or this share of the run if that is more.
pub const USUAL_TIME: Duration = Duration::from_secs(15);
const SHARE_OF_THE_RUN: f64 = 1.0 / 3.0;
/// Of that time. The rest is for ending the processes and naming their functions.
const SHARE_FOR_REQUESTS: f64 = 0.85;
/// A traced request is sent twice, and the tracer can double a host's work.
const COST_OF_TRACING: f64 = 4.0;

/// Something to look into, on some of a run's sides. The last is the candidate.
#[derive(Clone, PartialEq)]
pub struct Task {
    pub sides: Vec<usize>,
    pub focus: Focus,
    /// No function on the host can be its cause.
    pub is_of_gpu_work: bool,
}

#[derive(Default)]
pub struct Answer {
    pub explanation: Explanation,
    pub functions: Vec<Cause>,
    pub gpu_operations: Vec<Cause>,
}

impl Answer {
    pub fn causes(&self, task: &Task) -> Vec<Cause> {
        let functions = if task.is_of_gpu_work { &[] } else { &self.functions[..] };
        let mut causes = [functions, &self.gpu_operations].concat();
        explain::largest_first(&mut causes);
        causes
    }

    pub fn is_empty(&self) -> bool {
        self.explanation.flames.is_empty() && self.explanation.gpu.candidate.is_none()
    }
}

pub fn usual_time(run: &Run) -> Duration {
    run.conditions.settings.explain.unwrap_or(USUAL_TIME.max(run.elapsed().mul_f64(SHARE_OF_THE_RUN)))
}

/// One answer for each task. The earlier ones come first where the time is short.
pub fn answer(run: &mut Run, tasks: &[Task], time: Duration) -> (Vec<Answer>, Vec<Note>) {
    let blank = |task: &Task| {
        let Focus { ref scenario, shape, prompt_tokens, stage, .. } = task.focus;
        let timed_ms = focus::timed_ms(run.candidate(), scenario, shape, stage);
        let explanation =
            Explanation { scenario: scenario.clone(), prompt_tokens, stage, timed_ms, ..Explanation::default() };
        Answer { explanation, ..Answer::default() }
    };
    let answers = tasks.iter().map(blank).collect();
    let deadline = Instant::now() + time.mul_f64(SHARE_FOR_REQUESTS);
    let mut pass = Pass { run, tasks, answers, deadline };

    // Those with the same targets share their starts.
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let key = |place: usize| (pass.run.group_of(&tasks[place].focus.scenario), &tasks[place].sides);
    for place in (0..tasks.len()).filter(|_| !time.is_zero()) {
        match groups.iter_mut().find(|group| key(group[0]) == key(place)) {
            Some(group) => group.push(place),
            None => groups.push(vec![place]),
        }
    }
    let errors: Vec<InspectionError> = groups.iter().flat_map(|group| pass.look_into(group)).collect();
    (pass.answers, errors.into_iter().map(Note::Unexplained).collect())
}

struct Pass<'p, 'r> {
    run: &'p mut Run<'r>,
    tasks: &'p [Task],
    answers: Vec<Answer>,
    deadline: Instant,
}

/// A scenario and one of its shapes.
type Shape<'a> = (&'a str, usize);

impl<'p> Pass<'p, '_> {
    /// `group` holds places in the list of tasks.
    fn look_into(&mut self, group: &[usize]) -> Vec<InspectionError> {
        let Task { sides, focus, .. } = &self.tasks[group[0]];
        let Some(mut inspection) = self.run.inspection(&focus.scenario, sides) else { return Vec::new() };
        inspection.timeout = inspection.timeout.min(self.time_left());
        (self.run.conditions.show)(Progress::Explaining);
        let mut errors = Vec::new();
        if inspection.is_on_gpu {
            errors.extend(self.trace(group, &inspection).err());
        }
        let of_the_host: Vec<usize> =
            group.iter().copied().filter(|&place| !self.tasks[place].is_of_gpu_work).collect();
        if !of_the_host.is_empty() {
            errors.extend(self.sample(&of_the_host, &inspection).err());
        }
        errors
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn shape(&self, place: usize) -> Shape<'p> {
        let Focus { scenario, shape, .. } = &self.tasks[place].focus;
        (scenario, *shape)
    }

    fn distinct_shapes(&self, group: &[usize]) -> Vec<Shape<'p>> {
        let mut shapes = Vec::new();
        for shape in group.iter().map(|&place| self.shape(place)) {
            if !shapes.contains(&shape) {
                shapes.push(shape);
            }
        }
        shapes
    }

    fn ask(&self, group: &[usize], (scenario, shape): Shape) -> Option<Ask> {
        let sides = &self.tasks[group[0]].sides;
        // A side that had to leave the run has no times of its own.
        let of_side = |side: Observations, stage| focus::timed_ms(side, scenario, shape, stage);
        let time_ms = |stage| -> f64 {
            let time =
                |&side: &usize| of_side(self.run.observations(side), stage).or(of_side(self.run.candidate(), stage));
            sides.iter().filter_map(time).sum()
        };
        let places = group.iter().filter(|&&place| self.shape(place) == (scenario, shape));
        let focuses = Vec::from_iter(places.map(|&place| &self.tasks[place].focus));
        Some(Ask {
            workload: self.run.workload(scenario)?,
            shape,
            concurrency: focuses.first().and_then(|focus| focus.concurrency),
            stages: focuses.iter().map(|focus| focus.stage).collect(),
            prefill_ms: time_ms(Stage::Prefill),
            token_ms: time_ms(Stage::Decoding),
        })
    }

    fn trace(&mut self, group: &[usize], inspection: &Inspection) -> Result<(), InspectionError> {
        let (sides, shapes) = (&self.tasks[group[0]].sides, self.distinct_shapes(group));
        let is_traced =
            |&(scenario, shape): &Shape| sides.iter().all(|&side| self.run.traced(side, scenario, shape).is_some());
        let missing: Vec<Shape> = shapes.into_iter().filter(|shape| !is_traced(shape)).collect();
        let requests: Duration =
            missing.iter().filter_map(|&shape| self.ask(group, shape)).map(|ask| ask.whole_time()).sum();
        let needed = inspection.start_time * sides.len() as u32 + requests.mul_f64(COST_OF_TRACING);
        let outcome = match missing[..] {
            [] => Ok(()),
            _ if needed > self.time_left() => Err(InspectionError::Time { needed_s: needed.as_secs_f64() }),
            _ => sides.iter().try_for_each(|&side| self.run.trace(side, &missing, inspection.timeout)),
        };

        for &place in group {
            let ((scenario, shape), stage) = (self.shape(place), self.tasks[place].focus.stage);
            let work = |&side: &usize| self.run.traced(side, scenario, shape)?.of(stage).cloned();
            let Some(mut works) = sides.iter().map(work).collect::<Option<Vec<_>>>() else { continue };
            let gpu = Sides { candidate: works.pop(), baseline: works.pop() };
            if let Sides { baseline: Some(baseline), candidate: Some(candidate) } = &gpu {
                self.answers[place].gpu_operations = gpu::causes(baseline, candidate, stage);
            }
            self.answers[place].explanation.gpu = gpu;
        }
        outcome
    }

    fn sample(&mut self, group: &[usize], inspection: &Inspection) -> Result<(), InspectionError> {
        let (shapes, asks): (Vec<Shape>, Vec<Ask>) =
            self.distinct_shapes(group).into_iter().filter_map(|shape| Some((shape, self.ask(group, shape)?))).unzip();
        let Some(&(scenario, _)) = shapes.first() else { return Ok(()) };
        let cheap = (0..self.run.shapes(scenario)).filter_map(|shape| self.ask(group, (scenario, shape)));
        let Some(warm_up) = cheap.min_by_key(|ask| ask.request().sent_tokens()) else { return Ok(()) };
        let sampled = inspection.sample(&asks, &warm_up, self.time_left())?;

        for &place in group {
            let Some(ask) = shapes.iter().position(|&shape| shape == self.shape(place)) else { continue };
            let (Focus { stage, slowdown, timed_ms, .. }, frames) = (&self.tasks[place].focus, &sampled.frames);
            let Answer { explanation, functions, .. } = &mut self.answers[place];
            match &sampled.profiles[ask][..] {
                [baseline, candidate] => {
                    let profiles =
                        ProfilePair { baseline, candidate, frames, stage: *stage, likeness: inspection.likeness };
                    *functions = profiles.causes(*slowdown, *timed_ms);
                    if let [baseline, candidate] = &inspection.launches[..] {
                        let sources =
                            Sources { baseline, candidate, hints: &sampled.hints, ownership: &sampled.ownership };
                        functions.iter_mut().for_each(|cause| sources.add_places(cause));
                    }
                    let [baseline, candidate] = &profiles.aligned();
                    explanation.flames = flame::flames(Some(baseline), candidate, *stage, frames);
                }
                [alone] => {
                    explanation.hotspots = alone.hotspots(*stage, frames);
                    explanation.flames = flame::flames(None, alone, *stage, frames);
                }
                _ => {}
            }
        }
        Ok(())
    }
}
