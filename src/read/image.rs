//! Reads an image for a frontend that can display one. Runs on the file pool.

use base64::Engine;

use crate::bail;
use crate::error::{Error, IoContext};
use crate::text::ByteSource;
use crate::util::memory::{Reservation, reserve};
use crate::workspace::RequestContext;

/// In base64 this is below the 5 MB that model APIs accept for one image.
const MAX_IMAGE_BYTES: usize = 3_500_000;
const SIGNATURE_BYTES: usize = 16;

pub struct Image {
    pub path: String,
    pub mime_type: &'static str,
    pub size_bytes: usize,
    pub base64_data: String,
    _reservation: Reservation,
}

/// Returns `None` unless the content is a PNG, JPEG, GIF or WebP image. The file's name does not matter.
pub fn read_image(path: &str, context: &RequestContext) -> Result<Option<Image>, Error> {
    let path = context.scope.check_readable(path)?;
    let (file, stat) = path.open_file()?;
    let signature = file.read_range(0, SIGNATURE_BYTES).with_path_context("read", &path)?;
    let Some(mime_type) = detect_mime_type(&signature) else { return Ok(None) };
    let size_bytes = stat.st_size as usize;
    if size_bytes > MAX_IMAGE_BYTES {
        bail!(
            LimitExceeded,
            "{path} is an image of {size_bytes} bytes, and the limit is {MAX_IMAGE_BYTES}. Scale it down with a command."
        );
    }
    // The base64 text and the message that contains it.
    let reservation = reserve(3 * size_bytes, "Reading this image")?;
    let bytes = file.read_range(0, size_bytes).with_path_context("read", &path)?;
    let base64_data = base64::engine::general_purpose::STANDARD.encode(bytes);
    Ok(Some(Image { path: path.to_string(), mime_type, size_bytes, base64_data, _reservation: reservation }))
}

fn detect_mime_type(signature: &[u8]) -> Option<&'static str> {
    if signature == b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" {
        Some("image/png")
    } else if signature.starts_with(b"\xff\xd8\xff") {
        Some("image/jpeg")
    } else if signature.starts_with(b"GIF87a") || signature.starts_with(b"GIF89a") {
        Some("image/gif")
    } else if signature.starts_with(b"RIFF") && signature.get(8..15) == Some(b"WEBPVP8") {
        Some("image/webp")
    } else {
        None
    }
}
