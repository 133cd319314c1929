//! A started target of any kind, behind one interface.

use std::sync::mpsc::Sender;
use std::thread::Scope;
use std::time::Duration;

use latency_gate_core::batching::Settings;
use latency_gate_core::metric::Metric;
use latency_gate_core::record::Record;
use latency_gate_harness::protocol::Ready;

use super::Launch;
use super::desk::{Answer, Desk};
use super::endpoint::Endpoint;
use super::instances::Instances;
use super::worker::{self, Loading, Worker};
use crate::error::Result;
use crate::machine::Cores;
use crate::process::Group;
use crate::workload::Request;

/// A target that has been started and has not yet said that it is ready.
pub enum Starting {
    Workers(Vec<Loading>, Settings),
    Endpoint(Box<Endpoint>),
}

pub enum Running {
    Workers(Instances),
    Endpoint(Box<Endpoint>),
}

impl Starting {
    /// `label` opens the target's errors.
    pub fn new(
        launch: &Launch,
        batching: Option<&Settings>,
        label: &str,
        cores: Option<&Cores>,
        timeout: Duration,
    ) -> Result<Self> {
        if let Some(service) = &launch.service {
            return Ok(Self::Endpoint(Box::new(Endpoint::start(service, launch, label, cores, timeout)?)));
        }
        let settings = batching.cloned().unwrap_or_default();
        let loading = (0..settings.instances).map(|_| Loading::start(launch, label.into(), cores, timeout));
        Ok(Self::Workers(loading.collect::<Result<_>>()?, settings))
    }

    pub fn finish(self) -> Result<Running> {
        match self {
            Self::Workers(loading, settings) => {
                let workers = loading.into_iter().map(Loading::finish).collect::<Result<_>>()?;
                Ok(Running::Workers(Instances { workers, settings }))
            }
            Self::Endpoint(mut endpoint) => endpoint.wait_until_ready().map(|()| Running::Endpoint(endpoint)),
        }
    }
}

impl Running {
    pub fn ready(&self) -> &Ready {
        match self {
            Self::Workers(instances) => &instances.workers[0].ready,
            Self::Endpoint(endpoint) => &endpoint.ready,
        }
    }

    pub fn preserves_order(&self) -> bool {
        matches!(self, Self::Workers(instances) if instances.settings.preserve_ordering)
    }

    /// For turns by token, which only a worker can take.
    pub fn worker(&mut self) -> Option<&mut Worker> {
        if let Self::Workers(instances) = self { instances.workers.first_mut() } else { None }
    }

    fn groups(&self) -> Vec<&Group> {
        match self {
            Self::Workers(instances) => instances.workers.iter().map(Worker::group).collect(),
            Self::Endpoint(endpoint) => endpoint.group().into_iter().collect(),
        }
    }

    /// Stops it until its next request, so that none of its threads takes the other side's time.
    pub fn pause(&self) {
        self.groups().into_iter().for_each(Group::pause);
    }

    pub fn peak_memory_bytes(&self) -> Option<u64> {
        self.groups().into_iter().filter_map(Group::peak_memory_bytes).reduce(|a, b| a + b)
    }

    /// One request, with nothing else in flight.
    pub fn ask(&mut self, request: &Request, batch_size: usize) -> Result<Record> {
        match self {
            Self::Workers(instances) => instances.workers[0].run(&request.run(batch_size, false)).map(worker::record),
            Self::Endpoint(endpoint) => endpoint.ask(request),
        }
    }

    /// An unrecorded request on every instance. Gives its time in ms on the first.
    pub fn warm(&mut self, request: &Request, batch_size: usize) -> Result<f64> {
        if let Self::Workers(instances) = self {
            instances.workers[1..]
                .iter_mut()
                .try_for_each(|worker| worker.run(&request.run(batch_size, false)).map(drop))?;
        }
        Ok(self.ask(request, batch_size)?.value(Metric::Total).unwrap_or(0.0))
    }

    pub fn warm_batches(&mut self, request: &Request) -> Result<()> {
        if let Self::Workers(instances) = self { instances.warm_batches(request) } else { Ok(()) }
    }

    pub fn open_desk<'scope>(&'scope mut self, scope: &'scope Scope<'scope, '_>, answers: Sender<Answer>) -> Desk {
        match self {
            Self::Workers(instances) => instances.open_desk(scope, answers),
            Self::Endpoint(endpoint) => endpoint.open_desk(scope, answers),
        }
    }

    /// A server that has died shows only as failed requests, which would not say why.
    pub fn require_alive(&mut self) -> Result<()> {
        if let Self::Endpoint(endpoint) = self { endpoint.require_alive() } else { Ok(()) }
    }
}
