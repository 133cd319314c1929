//! All that was measured of one side.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Record;
use super::usage::ProcessRecord;
use crate::observations::Observations;
use crate::route::Graph;

/// A file holds only requests. There, a process's figures stand with the first request that it served of a scenario.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Record>", into = "Vec<Record>")]
pub struct Records {
    pub requests: Vec<Record>,
    pub processes: Vec<ProcessRecord>,
}

impl Records {
    pub fn observe<'a>(&'a self, graphs: &'a BTreeMap<String, Graph>) -> Observations<'a> {
        Observations { records: &self.requests, processes: &self.processes, graphs }
    }

    pub fn append(&mut self, more: Self) {
        self.requests.extend(more.requests);
        self.processes.extend(more.processes);
    }

    /// Keeps the scenarios and rounds that are wanted.
    pub fn only(mut self, is_wanted: impl Fn(&str, usize) -> bool) -> Self {
        self.requests.retain(|record| is_wanted(&record.scenario, record.round));
        self.processes.retain(|process| is_wanted(&process.scenario, process.round));
        self
    }
}

impl From<Observations<'_>> for Records {
    fn from(side: Observations) -> Self {
        Self { requests: side.records.to_vec(), processes: side.processes.to_vec() }
    }
}

impl From<Vec<Record>> for Records {
    fn from(mut requests: Vec<Record>) -> Self {
        let process = |record: &mut Record| {
            let usage = *record.process_usage.take()?;
            Some(ProcessRecord {
                scenario: record.scenario.clone(),
                round: record.round,
                partial: record.partial,
                usage,
            })
        };
        Self { processes: requests.iter_mut().filter_map(process).collect(), requests }
    }
}

impl From<Records> for Vec<Record> {
    fn from(Records { mut requests, processes }: Records) -> Self {
        let mut usages: BTreeMap<_, _> =
            processes.into_iter().map(|process| ((process.scenario, process.round), process.usage)).collect();
        for record in &mut requests {
            record.process_usage = usages.remove(&(record.scenario.clone(), record.round)).map(Box::new);
        }
        requests
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::sample_record;
    use crate::record::usage::Usage;

    #[test]
    fn a_process_is_read_from_its_first_request_and_written_there() {
        let usage = Some(Box::new(Usage { memory_bytes: Some(9), ..Usage::default() }));
        let request = |round, process_usage| Record { round, process_usage, ..sample_record(1.0, &[]) };
        let lines = vec![request(0, None), request(1, usage), request(1, None)];
        let records = Records::from(lines.clone());
        assert!(records.processes[0].round == 1 && records.requests[1].process_usage.is_none());
        assert_eq!(Vec::from(records), lines);
    }
}
