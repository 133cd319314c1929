//! The `endpoint` target: a model behind HTTP, remote or started by the gate.

mod body;
mod client;
mod connections;
mod events;
mod exchanges;
mod proxy;
mod reply;
mod server;
mod service;
mod whole;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::Scope;
use std::time::{Duration, Instant};

use client::Client;
use connections::Pool;
use latency_gate_core::plan::EndpointTarget;
use latency_gate_core::record::Record;
use latency_gate_harness::protocol::{self, Ready};
use reqwest::redirect::Policy;
use server::Server;
pub use server::free_port;
pub use service::Service;
use tokio::runtime::Runtime;

use super::dispatcher::{Answer, Dispatcher, Order, Ticket, milliseconds};
use super::{Launch, Pass, Prepared, Running, Site, Start, Starting, command};
use crate::error::{Error, Result};
use crate::machine::{Clock, Processes};
use crate::workload::Request;
use crate::{console, process};

/// What an endpoint gives as its device, which the gate cannot see.
const DEVICE: &str = "a server";
const READINESS_PULSE: Duration = Duration::from_millis(20);

pub fn prepare(target: &EndpointTarget, site: Site, prepared: &mut Prepared) -> Result<()> {
    prepared.launch.description = format!("{} at {}", target.model, target.url.split('?').next().unwrap_or_default());
    if !target.is_remote() {
        command::prepare(&target.start, site, prepared)?;
    }
    prepared.launch.service = Some(Arc::new(Service::new(target)?));
    Ok(())
}

/// The status of a page on this machine, and its JSON if it has any. `None` where nothing answers.
pub fn get(url: &str) -> Option<(u16, serde_json::Value)> {
    let client = reqwest::Client::builder().no_proxy().redirect(Policy::none()).timeout(Duration::from_secs(10));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    runtime.block_on(async {
        let response = client.build().ok()?.get(url).send().await.ok()?;
        Some((response.status().as_u16(), serde_json::from_slice(&response.bytes().await.ok()?).unwrap_or_default()))
    })
}

pub struct Endpoint {
    ready: Ready,
    client: Client,
    runtime: Runtime,
    server: Option<Server>,
    processes: Processes,
    started: Instant,
    timeout: Duration,
    /// The hashes of what applications have sent it.
    sent_in_passes: BTreeSet<String>,
}

impl Endpoint {
    pub fn start(service: &Arc<Service>, launch: &Launch, start: &Start) -> Result<Self> {
        let Start { label, cores, timeout, .. } = *start;
        process::allow_many_files();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::measure)?;
        let pool = service.reuses_connections().then(|| Pool::new(service)).transpose()?;
        let started = Instant::now();
        let server = (!service.target.is_remote()).then(|| Server::start(launch, label, cores)).transpose()?;
        let processes = server
            .as_ref()
            .map(|server| Processes::of(vec![server.group.signals.clone()], Clock::default()))
            .unwrap_or_default();
        let client =
            Client::new(service, pool, server.as_ref().map(|server| server.port), label, processes.clock.clone())?;
        let ready = Ready {
            protocol: protocol::VERSION,
            device: DEVICE.into(),
            can_sample: true,
            keeps_cache: true,
            can_overlap: true,
            ..Ready::default()
        };
        Ok(Self { ready, client, runtime, server, processes, started, timeout, sent_in_passes: BTreeSet::new() })
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        let Some(server) = &mut self.server else { return Ok(()) };
        while let Err(why) = self.runtime.block_on(self.client.readiness()) {
            server.require_alive("before it was ready")?;
            if self.processes.clock.since(self.started) > self.timeout {
                let what = format!("was not ready after {} ({why})", humantime::format_duration(self.timeout));
                return Err(server.error(&what).next(
                    "check that `start` listens on `{port}` and that `ready` is right, or raise `measure.timeout`",
                ));
            }
            std::thread::sleep(READINESS_PULSE);
        }
        self.ready.load_ms = milliseconds(self.processes.clock.since(self.started));
        Ok(())
    }
}

impl Starting for Endpoint {
    fn processes(&self) -> &Processes {
        &self.processes
    }

    fn finish(mut self: Box<Self>) -> Result<Box<dyn Running>> {
        self.wait_until_ready()?;
        Ok(self)
    }
}

impl Running for Endpoint {
    fn ready(&self) -> &Ready {
        &self.ready
    }

    fn processes(&self) -> &Processes {
        &self.processes
    }

    fn dismiss(&mut self) {
        self.server.iter_mut().for_each(Server::dismiss);
    }

    fn require_alive(&mut self) -> Result<()> {
        self.server.as_mut().map_or(Ok(()), |server| server.require_alive("while it was measured"))
    }

    fn ask(&mut self, request: &Request, batch_size: usize) -> Result<Record> {
        self.runtime.block_on(connections::notice_closed_ones());
        let record = self.runtime.block_on(self.client.ask(request, batch_size, None));
        self.require_alive().and(record)
    }

    fn serve_pass(&mut self, pass: &Pass) -> Result<Record> {
        let outcome = self.runtime.block_on(async {
            let proxy = self.client.proxy().await?;
            let failure = pass.run(proxy.address).await?;
            Ok::<_, Error>((proxy.stop().await?, failure))
        });
        let (exchanges, failure) = self.require_alive().and(outcome)?;
        let record = exchanges::record(&exchanges);
        if let Some(failure) = failure {
            console::warn(failure.in_full);
            let of_a_call = record.calls.iter().flatten().find_map(|call| call.fault.as_ref());
            let fault = of_a_call.map_or(failure.what.clone(), |fault| format!("{}, after {fault}", failure.what));
            return Ok(if record.succeeded() { Record::failure("error", fault) } else { record });
        }
        // No start empties a remote service's cache.
        let repeated = self.server.is_some() && exchanges::repeats(&record, &mut self.sent_in_passes);
        Ok(Record { repeated, ..record })
    }

    /// A request that finds no idle connection opens one at once, so nothing caps the load.
    fn open_dispatcher<'scope>(
        &'scope mut self,
        scope: &'scope Scope<'scope, '_>,
        answers: Sender<Answer>,
    ) -> Dispatcher {
        let (orders, mut inbox) = tokio::sync::mpsc::unbounded_channel();
        let (runtime, client) = (&self.runtime, &self.client);
        let serve = async move {
            let (mut tasks, mut by_id) = (tokio::task::JoinSet::new(), BTreeMap::new());
            while let Some(order) = inbox.recv().await {
                match order {
                    Order::Send(Ticket { id, request, batch_size, scheduled, due }) => {
                        let (client, answers) = (client.clone(), answers.clone());
                        let task = tasks.spawn(async move {
                            let send_lag_ms = Some(milliseconds(client.clock.since(due)));
                            let record = client.ask(&request, batch_size, Some(scheduled)).await;
                            let _ = answers.send(record.map(|record| (id, Record { send_lag_ms, ..record })));
                        });
                        by_id.insert(id, task);
                    }
                    Order::Cancel(id) => by_id.remove(&id).iter().for_each(tokio::task::AbortHandle::abort),
                    Order::Close => break,
                }
            }
            tasks.shutdown().await;
            // Lets the connections of cancelled requests close, so that the server stops working on them.
            tokio::time::sleep(Duration::from_millis(1)).await;
        };
        scope.spawn(move || runtime.block_on(serve));
        Dispatcher(Box::new(move |order| drop(orders.send(order))))
    }
}
