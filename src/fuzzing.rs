//! The entry points of the fuzz targets in `tests/fuzz`, which define the properties to check.

#[cfg(feature = "analysis")]
pub use crate::analysis::list_symbol_lines;
use crate::cancel::CancellationToken;
use crate::edit::patch::{PatchBody, parse_patch, plan_hunks};
use crate::edit::{Document, Validation};
use crate::error::Error;
use crate::protocol::Fields;
use crate::protocol::analysis::*;
use crate::protocol::changes::*;
use crate::protocol::commands::*;
use crate::protocol::handshake::Paired;
use crate::protocol::reads::*;
use crate::protocol::search::*;
use crate::protocol::sessions::*;
pub use crate::search::{Pattern, is_block_selected, translate_regex};
pub use crate::session::markers;
use crate::text::Codec;
pub use crate::text::secrets;
pub use crate::workspace::GitIndex;

/// Parses a patch in either format, and returns the result of applying each file's entry to `original`.
pub fn apply_patch(original: &[u8], patch_text: &str) -> Result<Vec<Vec<u8>>, Error> {
    let patch = parse_patch(patch_text)?;
    let (source, size_bytes, cancel) = (original.to_vec(), original.len() as u64, CancellationToken::default());
    let mut results = Vec::new();
    for file in &patch.files {
        let mut result = Vec::new();
        let sink = &mut |bytes: &[u8]| {
            result.extend_from_slice(bytes);
            Ok(())
        };
        let mut apply_file = || match &file.body {
            PatchBody::Hunks(hunks) => {
                let document = Document::scan(&source, size_bytes, Codec::UTF_8, Validation::ValidText, &cancel)?;
                let edit = plan_hunks(document, hunks, patch.format)?;
                edit.write(Document { layout: edit.layout(), ..document }, sink)
            }
            PatchBody::Binary(binary) => binary.write(&source, size_bytes, sink),
            PatchBody::Empty | PatchBody::Omitted => Ok(sink(original)?),
        };
        apply_file().map_err(|error| error.into_error("file", size_bytes))?;
        results.push(result);
    }
    Ok(results)
}

/// Decodes `fields` as every request type, and returns each result.
pub fn decode_as_every_request(fields: &Fields<'_>) -> Vec<Result<(), Error>> {
    macro_rules! decode {
        ($($request:ty)*) => { vec![$(fields.decode::<$request>().map(drop)),*] };
    }
    decode! {
        Command Paired PtyStart PtyInput SessionAddress ReadFile StatFile ListDir SearchInFile SearchInFiles FindFiles
        WriteFile AppendFile ReplaceInFile ReplaceLineRange InsertAtLine ApplyUnifiedDiff ApplyPatch
        FileWriteStart FileWriteChunk FileWriteFinish FileWriteAbort Mkdir MovePath CopyPath DeletePath Batch BatchOp
        GetSymbols GetOutline GetReferences GetImportGraph GetCallGraph GetTestCoverage GetTypeHierarchy FindSimilar
    }
}
