//! Routes one MCP client's JSON-RPC messages. Runs on the poll thread.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::Options;
use super::arguments::Arguments;
use super::calls::CallTracker;
use super::handshake::{CACHE_POLICY, EmptyObject, InitializeResult, ToolList, VersionNegotiation};
use super::rpc::{self, BATCH_REVISIONS, Batch, HANDSHAKE_REVISIONS, Id, Message, REVISIONS, Reply, RpcError};
use super::schema::{get_argument_types, serialize_tool_list};
use super::sessions;
use super::tool_output::ToolOutput;
use super::tools::{Handler, Run, Tool};
use crate::error::Error;
use crate::protocol::{Fields, parse_string};
use crate::server::{ClientHandle, IncomingMessage, Job, PoolKind, Protocol, catch_handler_panic, log_outcome};
use crate::session::SessionOperation;
use crate::util::format::truncate_for_message;
use crate::workspace::RequestMetadata;
use crate::{bail, logging};

const MAX_BATCH_MESSAGES: usize = 100;
/// Less than the admission limit, because at that limit no input is read, and so no cancellation.
const MAX_QUEUED_COMMANDS: usize = 32;
/// How long commands can run after the end of input, so that a script that pipes in short ones gets their output.
const END_OF_INPUT_GRACE_PERIOD: Duration = Duration::from_millis(500);

pub struct McpProtocol {
    options: Options,
    /// The negotiated revision has batches.
    accepts_batches: bool,
    /// The client's revision requires an unknown `id` to be omitted, not `null`.
    omits_unknown_id: bool,
    tool_list: OnceCell<Box<RawValue>>,
    calls: CallTracker,
    has_called_tool: bool,
    grace_period_ends_at: Option<Instant>,
}

impl Protocol for McpProtocol {
    fn accepts_input(&self, client: &ClientHandle<'_>) -> bool {
        client.has_capacity()
    }

    fn handle_message(&mut self, client: &mut ClientHandle<'_>, message: IncomingMessage) {
        let id = message.rejected_ends.and_then(|ends| Id::find_in_fragments(&ends));
        let reply = Reply::new(id, self.omits_unknown_id);
        let response = match message.text {
            Ok(text) if text.trim_start().starts_with('[') => self.handle_batch(client, &text, reply),
            Ok(text) => self.handle_request(client, &text, reply),
            Err(error) => reject_message(reply, RpcError::invalid_request(error.message)),
        };
        if let Some(response) = response {
            client.send(response);
        }
    }

    fn handle_end_of_input(&mut self, now: Instant) {
        self.grace_period_ends_at = Some(now + END_OF_INPUT_GRACE_PERIOD);
    }

    fn tick(&mut self, client: &mut ClientHandle<'_>, now: Instant) {
        if self.grace_period_ends_at.take_if(|ends_at| *ends_at <= now).is_some() && !self.options.is_lingering {
            log::info!("The input has ended, so the commands that still run are ended.");
            self.calls.cancel_matching(|call| call.pool_kind == Some(PoolKind::Commands));
            client.submit_session_operation(SessionOperation::CloseAll, RequestMetadata::default());
        }
        self.calls.send_due_progress(client, now);
    }

    fn next_deadline(&self, _client: &ClientHandle<'_>) -> Option<Instant> {
        [self.calls.next_deadline(), self.grace_period_ends_at].into_iter().flatten().min()
    }

    fn is_finished(&self, client: &ClientHandle<'_>, has_input_ended: bool) -> bool {
        let stops_waiting_for_commands = self.options.is_lingering && self.grace_period_ends_at.is_none();
        has_input_ended && (client.is_idle() || stops_waiting_for_commands && !client.has_file_requests())
    }
}

/// Each method that returns `Option<String>` returns the response to send now, if any.
impl McpProtocol {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            accepts_batches: false,
            omits_unknown_id: false,
            tool_list: OnceCell::new(),
            calls: CallTracker::default(),
            has_called_tool: false,
            grace_period_ends_at: None,
        }
    }

    fn handle_batch(&mut self, client: &mut ClientHandle<'_>, text: &str, reply: Reply) -> Option<String> {
        // Counted first, because an array of millions of elements would take much memory.
        let error = match serde_json::from_str::<Vec<IgnoredAny>>(text) {
            Err(error) => RpcError::parse_error(&error),
            Ok(_) if !self.accepts_batches => RpcError::invalid_request(
                "Only revisions up to 2025-03-26 have batches. Send one message on each line.",
            ),
            Ok(messages) if !(1..=MAX_BATCH_MESSAGES).contains(&messages.len()) => {
                RpcError::invalid_request(format!("A batch has from 1 to {MAX_BATCH_MESSAGES} messages."))
            }
            Ok(_) => {
                let batch = Batch::default();
                for message in serde_json::from_str::<Vec<&RawValue>>(text).unwrap_or_default() {
                    self.handle_request(client, message.get(), reply.clone().into_batch_member(&batch));
                }
                return batch.finish_member(None);
            }
        };
        reject_message(reply, error)
    }

    fn handle_request(&mut self, client: &mut ClientHandle<'_>, text: &str, mut reply: Reply) -> Option<String> {
        self.route_request(client, text, &mut reply).unwrap_or_else(|error| reject_message(reply, error))
    }

    /// Fills in `reply` as far as the message can be parsed.
    fn route_request(
        &mut self,
        client: &mut ClientHandle<'_>,
        text: &str,
        reply: &mut Reply,
    ) -> Result<Option<String>, RpcError> {
        let message = Message::parse(text)?;
        reply.id = message.id.and_then(Id::new);
        // This server sends no requests, so it ignores responses. Rejecting one could cause an endless exchange.
        if message.method.is_none() && message.result.or(message.error).is_some() {
            return Ok(None);
        }
        if message.jsonrpc.is_none_or(|version| version.get() != r#""2.0""#) {
            return Err(RpcError::invalid_request("`jsonrpc` must be \"2.0\"."));
        }
        let Some(method) = message.method.and_then(parse_string) else {
            return Err(RpcError::invalid_request("`method` must be a string."));
        };
        let params = rpc::parse_optional_object("params", message.params);
        if message.id.is_none() {
            if let ("notifications/cancelled", Ok(params)) = (method.as_str(), params)
                && let Some(id) = params.get_raw("requestId").and_then(Id::new)
            {
                self.calls.cancel_matching(|call| call.id.as_ref() == Some(&id));
            }
            return Ok(None);
        }
        if reply.id.is_none() {
            return Err(RpcError::invalid_request("`id` must be a number, or a string of at most 4096 bytes."));
        }
        let params = params?;
        let meta = rpc::parse_optional_object("_meta", params.get_raw("_meta"))?;
        reply.is_stateless = rpc::is_stateless(&meta)?;
        if reply.is_stateless {
            self.omits_unknown_id = true;
            set_client_name(client, meta.get_raw(rpc::CLIENT_INFO_KEY));
        }
        let reply = reply.clone();
        let scope = client.services().scope;
        match method.as_str() {
            "tools/call" => self.call_tool(client, &params, meta.get_raw("progressToken").and_then(Id::new), reply),
            "tools/list" if params.get_raw("cursor").is_some() => {
                Err(RpcError::invalid_params("Bad `cursor`: the list of tools has one page."))
            }
            "tools/list" => {
                let tools = self.tool_list.get_or_init(|| serialize_tool_list(Tool::list_enabled(&self.options)));
                let cache_policy = reply.is_stateless.then_some(CACHE_POLICY);
                Ok(reply.into_result(ToolList { tools, cache_policy }))
            }
            "initialize" => {
                let Some(requested) = params.get_string("protocolVersion") else {
                    return Err(RpcError::invalid_params("`protocolVersion` must be a string."));
                };
                let supported = HANDSHAKE_REVISIONS.iter().find(|revision| **revision == requested);
                let protocol_version = *supported.unwrap_or(&HANDSHAKE_REVISIONS[0]);
                self.accepts_batches = BATCH_REVISIONS.contains(&protocol_version);
                self.omits_unknown_id = protocol_version >= rpc::FIRST_REVISION_WITHOUT_NULL_ID;
                set_client_name(client, params.get_raw("clientInfo"));
                let negotiation = VersionNegotiation::Agreed { protocol_version, server_info: rpc::IDENTITY };
                Ok(reply.into_result(InitializeResult::new(negotiation, scope, &self.options)))
            }
            "server/discover" if !reply.is_stateless => Err(RpcError::missing_meta(None)),
            "server/discover" => {
                let negotiation =
                    VersionNegotiation::Offered { supported_versions: &REVISIONS, cache_policy: CACHE_POLICY };
                Ok(reply.into_result(InitializeResult::new(negotiation, scope, &self.options)))
            }
            "ping" => Ok(reply.into_result(EmptyObject {})),
            unknown => Err(RpcError::unknown_method(unknown)),
        }
    }

    fn call_tool(
        &mut self,
        client: &mut ClientHandle<'_>,
        params: &Fields<'_>,
        progress_token: Option<Id>,
        mut reply: Reply,
    ) -> Result<Option<String>, RpcError> {
        let name =
            params.get_string("name").ok_or_else(|| RpcError::invalid_params("`name` must be a tool's name."))?;
        let Some(tool) = Tool::list_enabled(&self.options).find(|tool| tool.name == name) else {
            let reason = if self.options.read_only { " This server is read-only." } else { "" };
            let name = truncate_for_message(&name);
            return Err(RpcError::invalid_params(format!("Unknown tool \"{name}\".{reason}")));
        };
        let arguments = params.get_raw("arguments").map_or("{}", RawValue::get);
        if !arguments.starts_with('{') {
            return Err(RpcError::invalid_params("`arguments` must be an object."));
        }
        client.confirm_session_reports();
        if !std::mem::replace(&mut self.has_called_tool, true) && !self.options.read_only {
            reply.notice = sessions::describe_waiting_sessions(&client.list_sessions());
        }
        let result = match tool.handler {
            Handler::Pool(pool_kind, run) => {
                reply.cancel = self.calls.register(reply.id.clone(), Some(pool_kind), progress_token);
                self.submit_call(client, tool, pool_kind, run, arguments, reply.clone())
            }
            Handler::Session(decode) => {
                reply.cancel = self.calls.register(reply.id.clone(), None, progress_token);
                let call = with_arguments(tool, arguments, |fields| decode(&fields));
                call.and_then(|call| sessions::submit_call(client, call, self.create_metadata(tool), reply.clone()))
            }
        };
        let Err(error) = result else { return Ok(None) };
        log::warn!("{name}: {error}");
        Ok(reply.into_tool_result(&error.message, true))
    }

    fn create_metadata(&self, tool: &Tool) -> RequestMetadata {
        let records_undo = !self.options.no_undo;
        RequestMetadata { operation: tool.name, includes_diff: true, records_undo, ..RequestMetadata::default() }
    }

    fn submit_call(
        &mut self,
        client: &mut ClientHandle<'_>,
        tool: &'static Tool,
        pool_kind: PoolKind,
        run: Run,
        arguments: &str,
        reply: Reply,
    ) -> Result<(), Error> {
        let max_commands = self.options.command_threads + MAX_QUEUED_COMMANDS;
        if pool_kind == PoolKind::Commands && client.get_request_count(PoolKind::Commands) >= max_commands {
            bail!(Busy, "The runtime is busy: {MAX_QUEUED_COMMANDS} commands are waiting. Retry later.");
        }
        let mut job = Job::new(tool.name, pool_kind, arguments.len());
        job.cancel = reply.cancel.clone();
        job.metadata = self.create_metadata(tool);
        let arguments = arguments.to_owned();
        client.submit(job, move |context| {
            let mut output = ToolOutput::new(context.scope);
            logging::with_request_id(reply.id.as_ref().map_or("", Id::as_json), || {
                let started_at = Instant::now();
                log::debug!("{} started.", context.metadata.operation);
                let result = catch_handler_panic(|| {
                    context.cancel.check()?;
                    with_arguments(tool, &arguments, |fields| run(fields, context, &mut output))
                });
                if let Err(error) = result {
                    output.set_error(error);
                }
                log_outcome(context.metadata.operation, !output.is_error, &output.summary, started_at);
            });
            if context.cancel.is_cancelled() { reply.into_no_response() } else { output.into_response(reply) }
        })
    }
}

/// Parses and normalizes the JSON object `json`, and passes it to `decode`.
fn with_arguments<T>(tool: &Tool, json: &str, decode: impl FnOnce(Fields<'_>) -> Result<T, Error>) -> Result<T, Error> {
    decode(Arguments::normalize(&Fields::parse(json)?, get_argument_types(tool)).as_fields())
}

fn reject_message(reply: Reply, error: RpcError) -> Option<String> {
    log::warn!("{}", error.message);
    reply.into_error(error)
}

/// Records the first name that the client reports in an `Implementation` object.
fn set_client_name(client: &mut ClientHandle<'_>, implementation: Option<&RawValue>) {
    if client.info().name.is_none()
        && let Some(Ok(fields)) = implementation.map(|object| Fields::parse(object.get()))
    {
        client.info_mut().name = fields.get_string("name").map(|name| truncate_for_message(&name));
    }
}
