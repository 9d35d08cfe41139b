//! Kiwi's protocol, which `connect` and `stdio` serve. The poll thread parses only the top level of a message; the
//! pool that serves it decodes the fields.

mod deduplication;

use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use serde_json::value::RawValue;
use tungstenite::Utf8Bytes;

use self::deduplication::{Deduplicator, Occurrence};
use crate::error::{Error, ErrorKind};
use crate::protocol::changes::Batch;
use crate::protocol::handshake::{Notice, Paired};
use crate::protocol::sessions::{SessionAddress, SessionEvent, SessionRequest};
use crate::protocol::{Envelope, Fields, SerializedResponse, to_json};
use crate::server::registry::{Request, RequestSpec};
use crate::server::{
    ClientHandle, IncomingMessage, Job, JobContext, Outgoing, PoolKind, Protocol, catch_handler_panic, log_outcome,
    select_pool_for_batch,
};
use crate::session::SessionOperation;
use crate::util::format::truncate_for_message;
use crate::workspace::RequestMetadata;
use crate::{bail, logging};

/// Ids are echoed in responses, and retained while those are queued.
const MAX_ID_BYTES: usize = 4096;

self_cell::self_cell! {
    /// A message's text, with the positions of its fields.
    struct Message {
        owner: Utf8Bytes,
        #[covariant]
        dependent: Fields,
    }
}

/// When the next message is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputPolicy {
    /// Always. A request that finds its queue full fails as busy.
    RejectWhenBusy,
    /// When every queue has capacity.
    Backpressure,
    /// When every earlier request has its response.
    InOrder,
}

pub struct KiwiProtocol {
    input_policy: InputPolicy,
    /// The run that checkpoints and edit records belong to.
    current_run: Option<Arc<str>>,
    /// Only a backend reconnects and repeats requests.
    deduplicator: Option<Deduplicator>,
}

impl KiwiProtocol {
    pub fn for_backend(run_id: Option<&str>) -> Self {
        let deduplicator = Some(Deduplicator::default());
        Self { input_policy: InputPolicy::RejectWhenBusy, current_run: run_id.map(Into::into), deduplicator }
    }

    pub fn for_stdio(is_in_order: bool) -> Self {
        let input_policy = if is_in_order { InputPolicy::InOrder } else { InputPolicy::Backpressure };
        Self { input_policy, current_run: None, deduplicator: None }
    }

    /// An error means that `text` is not a request, and so gets no response.
    fn route_message(&mut self, client: &mut ClientHandle<'_>, text: Utf8Bytes) -> Result<(), Error> {
        let message = match Message::try_new_or_recover(text, |text| Fields::parse(text)) {
            Ok(message) => message,
            Err((text, error)) => return reject_unparsed_message(client, &text, error),
        };
        let fields = message.borrow_dependent();
        for name in ["request_id", "session_id", "command_id", "consumer_id"] {
            if fields.get_raw(name).is_some_and(|id| id.get().len() > MAX_ID_BYTES) {
                bail!(LimitExceeded, "`{name}` has more than {MAX_ID_BYTES} bytes.");
            }
        }
        let message_type = fields.get_string("type").unwrap_or_default();
        if let Some(spec) = RequestSpec::find(&message_type) {
            self.submit_request(client, spec, message);
        } else if let Some(request) = SessionRequest::decode(&message_type, fields) {
            self.submit_session_request(client, request, &message);
        } else if message_type == "ping" {
            let pong = client.outbox().create_message(to_json(&Notice::Pong));
            client.outbox().push(Outgoing::Ephemeral(pong));
        } else if message_type == "paired" {
            self.set_current_run(fields.decode()?);
        } else {
            let error = Error::new(match message_type.as_str() {
                "" => "The message has no `type` that is a string.".into(),
                unknown => format!("Unknown `type`: \"{}\".", truncate_for_message(unknown)),
            });
            let Some(request_id) = fields.get_raw("request_id") else { return Err(error) };
            reject_request(client, "message", error, Envelope::FsResult, Some(request_id));
        }
        Ok(())
    }

    fn submit_request(&mut self, client: &mut ClientHandle<'_>, spec: &'static RequestSpec, message: Message) {
        let fields = message.borrow_dependent();
        let request_id = fields.get_raw("request_id").map(RawValue::to_owned);
        let pool_kind = if spec.name == Batch::SPEC.name { select_pool_for_batch(fields) } else { spec.pool_kind };
        let mut job = Job::new(spec.name, pool_kind, message.borrow_owner().len());
        // Without an id, equal requests are indistinguishable from repeated ones.
        if request_id.is_some() {
            match self.record_request(client, &message) {
                Occurrence::Repeated => return,
                Occurrence::First(token) => job.delivery_token = token,
            }
        }
        job.metadata.current_run = self.current_run.clone();
        job.metadata.run_id = fields.get_string("run_id");
        job.metadata.call_id = fields.get_string("call_id");
        let submitted = client.submit(job, move |context| {
            let fields = message.borrow_dependent();
            let request_id = fields.get_raw("request_id");
            let run_handler = || run_request(spec, fields, context);
            let response = logging::with_request_id(request_id.map_or("", RawValue::get), run_handler);
            Some(response.into_message(spec.envelope(), request_id))
        });
        if let Err(error) = submitted {
            reject_request(client, spec.name, error, spec.envelope(), request_id.as_deref());
        }
    }

    fn submit_session_request(
        &mut self,
        client: &mut ClientHandle<'_>,
        request: Result<SessionRequest, Error>,
        message: &Message,
    ) {
        let fields = message.borrow_dependent();
        let metadata = RequestMetadata {
            operation: "pty_input",
            current_run: self.current_run.clone(),
            run_id: fields.get_string("run_id"),
            call_id: fields.get_string("call_id"),
            ..RequestMetadata::default()
        };
        let session_id: Arc<str> = match fields.decode() {
            Ok(SessionAddress { session_id }) => session_id.into(),
            Err(error) => {
                return client.submit_session_operation(SessionOperation::Request("".into(), Err(error)), metadata);
            }
        };
        if let (Some(deduplicator), Ok(request)) = (&mut self.deduplicator, &request)
            && deduplicator.is_repeated_session_request(client, message.borrow_owner(), &session_id, request)
        {
            return;
        }
        client.submit_session_operation(SessionOperation::Request(session_id, request), metadata);
    }

    fn record_request(&mut self, client: &mut ClientHandle<'_>, message: &Message) -> Occurrence {
        match &mut self.deduplicator {
            Some(deduplicator) => deduplicator.record_request(client, message.borrow_owner()),
            None => Occurrence::First(None),
        }
    }

    fn set_current_run(&mut self, Paired { consumer_id, action_run_name }: Paired) {
        if self.current_run.as_deref() != consumer_id.as_deref() {
            let name = action_run_name.map_or_default(|name| format!(" ({name})"));
            log::info!(target: logging::SUCCESS, "Paired with run {}{name}.", consumer_id.as_deref().unwrap_or("none"));
            self.current_run = consumer_id.map(Into::into);
        }
    }
}

impl Protocol for KiwiProtocol {
    fn accepts_input(&self, client: &ClientHandle<'_>) -> bool {
        match self.input_policy {
            InputPolicy::RejectWhenBusy => true,
            InputPolicy::Backpressure => client.has_capacity(),
            InputPolicy::InOrder => client.has_capacity() && client.is_idle(),
        }
    }

    fn handle_message(&mut self, client: &mut ClientHandle<'_>, message: IncomingMessage) {
        let Err(error) = message.text.and_then(|text| self.route_message(client, text)) else { return };
        match message.line_number {
            Some(line) => {
                log::warn!("Line {line} is not a request. {error}");
                client.send(to_json(&Notice::Error { line, message: format!("Line {line}: {error}") }));
            }
            None => log::warn!("Ignored a message from the server. {error}"),
        }
    }

    fn handle_session_event(&mut self, client: &mut ClientHandle<'_>, session_id: Arc<str>, event: SessionEvent) {
        let token = self.deduplicator.as_mut().and_then(|state| state.take_session_token(&session_id, &event));
        client.outbox().push(Outgoing::Session { session_id, event, _delivery_token: token });
    }
}

/// Responds to an object that has too many fields, if it has a `request_id`. Otherwise returns `error`.
fn reject_unparsed_message(client: &mut ClientHandle<'_>, text: &str, error: Error) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Header<'a> {
        #[serde(rename = "type", default)]
        message_type: String,
        #[serde(borrow)]
        request_id: &'a RawValue,
    }
    let header = serde_json::from_str::<Header<'_>>(text).ok();
    let is_object = text.trim_start().starts_with('{');
    let Some(header) = header.filter(|header| is_object && header.request_id.get().len() <= MAX_ID_BYTES) else {
        return Err(error);
    };
    let envelope = RequestSpec::find(&header.message_type).map_or(Envelope::FsResult, RequestSpec::envelope);
    reject_request(client, "message", error, envelope, Some(header.request_id));
    Ok(())
}

fn reject_request(
    client: &mut ClientHandle<'_>,
    operation: &str,
    error: Error,
    envelope: Envelope,
    request_id: Option<&RawValue>,
) {
    logging::with_request_id(request_id.map_or("", RawValue::get), || log::error!("{operation}: {error}"));
    client.send(SerializedResponse::from_error(error, envelope).into_message(envelope, request_id));
}

/// Appends the remedy that only the backend's tools offer.
fn add_hint(error: Error, spec: &RequestSpec) -> Error {
    match (error.kind, spec.pool_kind) {
        (ErrorKind::NonTerminatingCommand | ErrorKind::TimedOut, PoolKind::Commands) => error.with_hint(
            "Run it with interactive=true if it needs the user's input, or in a session (session_id='new').",
        ),
        (ErrorKind::Unsupported, PoolKind::Interactive) => error.with_hint("session_id='new' starts a session."),
        _ => error,
    }
}

/// Runs on a pool thread.
fn run_request(spec: &RequestSpec, fields: &Fields<'_>, context: &JobContext) -> SerializedResponse {
    let started_at = Instant::now();
    log::debug!("{} started.", spec.name);
    let result = catch_handler_panic(|| {
        debug_assert!(fields.get_raw("debug_panic").is_none(), "a test requested this panic");
        (spec.run)(fields, context)
    });
    let response =
        result.unwrap_or_else(|error| SerializedResponse::from_error(add_hint(error, spec), spec.envelope()));
    log_outcome(spec.name, response.success, &response.message, started_at);
    response
}
