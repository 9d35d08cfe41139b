//! Generates random requests, and checks each response against its expectation.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use super::file_model::{FileModel, Mutation};
use super::send_log::SendLog;
use super::workspace;
use crate::response::Response;
use crate::{Result, ensure};

/// Maximum pending requests per connection. Every queue of the runtime is longer, so none is rejected as busy.
const MAX_PENDING_REQUESTS: usize = 32;
/// After this time, a running mutation no longer blocks later reads.
const WRITE_BARRIER_TIMEOUT: Duration = Duration::from_secs(2);
/// Part of the response of a handler that panicked.
const PANIC_MESSAGE: &str = "hit a bug";

enum Expected {
    Contains(&'static str),
    Modeled(Mutation),
    /// A mutation that only marks a position in the order.
    Barrier,
    /// A read of the file `stamp`, which must observe the preceding write unless its response arrives after `until`.
    Stamp {
        at_least: u64,
        until: Instant,
    },
    /// A command that adds its number to the file `ledger`.
    Ledger,
    TimedOut,
    /// Succeeds if the runtime was built with analysis.
    Analysis,
    Anything,
}

#[derive(Default)]
pub struct Requests {
    pub file_model: FileModel,
    /// `None` until the runtime has shown whether it was built with analysis.
    has_analysis: Option<bool>,
    pending: BTreeMap<u64, Expected>,
    /// The pending mutations, with their send times.
    mutations: VecDeque<(u64, Instant)>,
    /// The hash of each response, by sequence number.
    completed: HashMap<u64, u64>,
    /// The commands that reported completion.
    pub completed_commands: BTreeSet<u64>,
    pub retransmissions: usize,
}

impl Requests {
    pub fn completed_count(&self) -> usize {
        self.completed.len()
    }

    pub fn lost_count(&self) -> usize {
        self.pending.len()
    }

    /// Returns a pending request that was or will be delivered.
    pub fn find_pending(&self, send_log: &SendLog) -> Option<u64> {
        self.pending.keys().copied().find(|&number| send_log.is_deliverable(number))
    }

    pub fn fill_window(&mut self, send_log: &mut SendLog, rng: &mut Rng) {
        for _ in self.pending.range(send_log.first_on_current_connection()..).count()..MAX_PENDING_REQUESTS {
            self.send_random_request(send_log, rng);
        }
    }

    /// Sends a mutation whose response follows those of all delivered mutations, and acknowledges all earlier messages
    /// on its connection.
    pub fn send_barrier(&mut self, send_log: &mut SendLog) {
        self.send_request(send_log, json!({"type": "mkdir", "path": "model"}), Expected::Barrier);
    }

    /// Sends the requests that are too rare to occur reliably at random, and that may trigger lazy initialization.
    pub fn send_rare_requests(&mut self, send_log: &mut SendLog) {
        let timed_out = json!({"type": "command", "command": "sleep 600 & sleep 600", "timeout_sec": 0.05});
        self.send_request(send_log, timed_out, Expected::TimedOut);
        self.send_request(send_log, json!({"type": "read_files", "paths": ["churn"]}), Expected::Anything);
        self.send_request(send_log, json!({"type": "interactive", "command": "true"}), Expected::Anything);
        self.send_request(send_log, json!({"type": "no_such_request"}), Expected::Anything);
        self.send_request(send_log, json!({"type": "read_file", "path": 7}), Expected::Anything);
        self.send_request(send_log, json!({"type": "get_symbols", "path": "fixed/helper.py"}), Expected::Analysis);
        send_log.enqueue(&json!({"type": "ping"}));
    }

    pub fn send_mutation(&mut self, send_log: &mut SendLog, mutation: Mutation) {
        self.send_request(send_log, mutation.to_request(), Expected::Modeled(mutation));
    }

    fn send_random_request(&mut self, send_log: &mut SendLog, rng: &mut Rng) {
        let number = send_log.next_number();
        let expect_text = |(request, text)| (request, Expected::Contains(text));
        let (request, expected) = match rng.u16(..1000) {
            0 => return self.send_rare_requests(send_log),
            1..5 => return self.send_barrier(send_log),
            5..80 => return self.send_mutation(send_log, self.file_model.generate_mutation(rng, number)),
            80..90 => {
                let write = json!({"type": "write_file", "path": "stamp", "content": number.to_string()});
                self.send_request(send_log, write, Expected::Barrier);
                let expected = Expected::Stamp { at_least: number, until: self.mutations[0].1 + WRITE_BARRIER_TIMEOUT };
                (json!({"type": "read_file", "path": "stamp", "line_numbers": false}), expected)
            }
            90..110 => {
                let (command, key) =
                    (format!("echo {number} >> ledger; echo {number} $KEY"), format!("secret{number}"));
                (
                    json!({"type": "command", "command": command, "env": {"KEY": key}, "timeout_sec": 600}),
                    Expected::Ledger,
                )
            }
            110..200 => (workspace::build_churn_request(rng), Expected::Anything),
            200..260 if self.has_analysis == Some(true) => expect_text(workspace::build_analysis_request(rng)),
            _ => expect_text(workspace::build_fixed_read(rng)),
        };
        self.send_request(send_log, request, expected);
    }

    fn send_request(&mut self, send_log: &mut SendLog, mut request: Value, expected: Expected) {
        request["request_id"] = send_log.next_number().to_string().into();
        let number = send_log.enqueue(&request);
        if matches!(expected, Expected::Modeled(_) | Expected::Barrier) {
            self.mutations.push_back((number, Instant::now()));
        }
        self.pending.insert(number, expected);
    }

    pub fn on_response(&mut self, send_log: &mut SendLog, number: u64, response: &Response, text: &str) -> Result {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(text);
        if let Some(first) = self.completed.insert(number, hash) {
            ensure!(first == hash, "a request has two different responses");
            ensure!(number < send_log.first_on_current_connection(), "a response was received twice on one connection");
            self.retransmissions += 1;
            return Ok(());
        }
        let expected = self.pending.remove(&number).ok_or("a response matches no request")?;
        send_log.acknowledge(number);
        ensure!(!text.contains(PANIC_MESSAGE), "a handler panicked");
        match expected {
            Expected::Contains(substring) => {
                ensure!(response.succeeded() && text.contains(substring), "a response lacks {substring:?}");
            }
            Expected::Modeled(mutation) => {
                self.complete_mutation(send_log, number)?;
                self.file_model.on_response(&mutation, response)?;
            }
            Expected::Barrier => {
                self.complete_mutation(send_log, number)?;
                ensure!(response.succeeded(), "a mutation failed");
            }
            Expected::Stamp { at_least, until } => {
                let is_fresh = response.content.parse().is_ok_and(|stamp: u64| stamp >= at_least);
                ensure!(is_fresh || Instant::now() >= until, "a read missed the write of {at_least} before it");
            }
            Expected::Ledger => {
                ensure!(
                    response.succeeded() && response.stdout == format!("{number} [KEY]\n"),
                    "a command has an unexpected result"
                );
                self.completed_commands.insert(number);
            }
            Expected::TimedOut => {
                ensure!(response.exit_code == -1 && text.contains("timed out"), "a command did not time out");
            }
            Expected::Analysis => _ = self.has_analysis.get_or_insert(response.succeeded()),
            Expected::Anything => {}
        }
        Ok(())
    }

    /// Removes mutation `number` from the pending queue. Earlier pending mutations must have been lost in transit.
    fn complete_mutation(&mut self, send_log: &SendLog, number: u64) -> Result {
        while let Some((earlier, _)) = self.mutations.pop_front_if(|(earlier, _)| *earlier < number) {
            ensure!(
                !send_log.is_acknowledged(earlier),
                "a mutation completed before mutation {earlier}, which arrived first"
            );
        }
        ensure!(
            self.mutations.pop_front().is_some_and(|(front, _)| front == number),
            "mutations completed out of order"
        );
        Ok(())
    }
}
