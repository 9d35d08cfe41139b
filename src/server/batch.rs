//! `batch`: runs several requests of the registry in sequence, on one pool thread.

use serde_json::value::RawValue;

use super::pools::PoolKind;
use super::registry::{Request, RequestSpec};
use crate::bail;
use crate::error::{Error, ErrorDetail, ErrorKind};
use crate::protocol::changes::ApplyPatch;
use crate::protocol::changes::{Batch, BatchOp, BatchResults, CopyPath, DeletePath, MAX_BATCH_OPS, MovePath, OpResult};
use crate::protocol::{Envelope, Fields, MAX_PAYLOAD_BYTES, SerializedResponse};
use crate::server::JobContext;
use crate::util::format::truncate_for_message;
use crate::workspace::RequestContext;
use crate::workspace::RequestMetadata;

/// The response size that each op is guaranteed, however large the earlier responses are.
const MIN_OP_BYTES: usize = 32 << 10;

/// A batch that changes nothing must not block other requests.
pub fn select_pool_for_batch(fields: &Fields<'_>) -> PoolKind {
    let ops: Vec<BatchOp> =
        fields.get_raw("ops").and_then(|ops| serde_json::from_str(ops.get()).ok()).unwrap_or_default();
    let pool_kinds: Vec<_> = ops.iter().filter_map(|op| Some(RequestSpec::find(&op.operation)?.pool_kind)).collect();
    [PoolKind::Analysis, PoolKind::Search, PoolKind::Files]
        .into_iter()
        .find(|kind| pool_kinds.contains(kind) && !pool_kinds.contains(&PoolKind::Changes))
        .unwrap_or(PoolKind::Changes)
}

pub fn run_batch(batch: Batch, context: &JobContext) -> Result<BatchResults, Error> {
    let (total_ops, max_ops) = (batch.ops.len(), batch.max_ops.min(MAX_BATCH_OPS));
    if total_ops as u64 > max_ops {
        let error = Error::from_kind(
            ErrorKind::LimitExceeded,
            format!("The batch has {total_ops} ops, and the limit is {max_ops}. Split it."),
        );
        return Err(error.with_detail(ErrorDetail::TooManyOps { total_ops: total_ops as u64, max_ops }));
    }
    let (mut results, mut remaining_bytes) = (Vec::new(), MAX_PAYLOAD_BYTES - total_ops * MIN_OP_BYTES);
    for (index, op) in batch.ops.iter().enumerate() {
        let op = Fields::parse(op.get());
        let operation =
            op.as_ref().ok().and_then(|op| op.get_string("operation")).map(|name| truncate_for_message(&name));
        let max_payload_bytes = remaining_bytes + MIN_OP_BYTES / 4;
        let response = op.and_then(|op| {
            super::catch_handler_panic(|| run_op(&op, batch.allow_destructive, max_payload_bytes, context))
        });
        let response = response.unwrap_or_else(|error| SerializedResponse::from_error(error, Envelope::FsResult));
        let response = response.enforce_limit(remaining_bytes + MIN_OP_BYTES / 2, Envelope::FsResult);
        remaining_bytes = remaining_bytes.saturating_sub(response.fields.len());
        let data = RawValue::from_string(response.fields).unwrap_or_default();
        results.push(OpResult { index, operation, success: response.success, message: response.message, data });
        if !response.success && batch.stop_on_error {
            break;
        }
    }
    Ok(BatchResults {
        stop_on_error: batch.stop_on_error,
        allow_destructive: batch.allow_destructive,
        total_ops,
        executed_ops: results.len(),
        failed_index: results.iter().position(|result| !result.success),
        stopped_early: results.len() < total_ops,
        results,
    })
}

fn run_op(
    op: &Fields<'_>,
    allow_destructive: bool,
    max_payload_bytes: usize,
    context: &JobContext,
) -> Result<SerializedResponse, Error> {
    let BatchOp { operation } = op.decode()?;
    let is_allowed = |spec: &&RequestSpec| {
        spec.envelope() == Envelope::FsResult && spec.name != Batch::SPEC.name && !spec.name.starts_with("file_write_")
    };
    let Some(spec) = RequestSpec::find(&operation).filter(is_allowed) else {
        bail!(
            "\"{}\" cannot be an op. An op is a file request other than batch and the chunked writes.",
            truncate_for_message(&operation)
        );
    };
    let payload = op.get_raw("payload").map(|payload| Fields::parse(payload.get())).transpose();
    let payload = payload.map_err(|error| error.with_prefix("Bad field `payload`."))?.unwrap_or_default();
    let is_destructive = [DeletePath::SPEC.name, MovePath::SPEC.name].contains(&spec.name)
        || spec.name == CopyPath::SPEC.name && payload.decode::<CopyPath>()?.overwrite
        || spec.name == ApplyPatch::SPEC.name && !payload.decode::<ApplyPatch>()?.dry_run;
    if is_destructive && !allow_destructive {
        bail!("This {} can destroy files. Set allow_destructive on the batch to run it.", spec.name);
    }
    let metadata = RequestMetadata {
        operation: spec.name,
        max_payload_bytes: Some(max_payload_bytes),
        run_id: payload.get_string("run_id").or(context.metadata.run_id.clone()),
        call_id: payload.get_string("call_id").or(context.metadata.call_id.clone()),
        ..context.metadata.clone()
    };
    (spec.run)(
        &payload,
        &JobContext { services: context.services, request: RequestContext { metadata, ..context.request.clone() } },
    )
}
