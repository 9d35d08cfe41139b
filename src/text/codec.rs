//! Text encodings and byte-order marks (BOMs): labels, decoding and encoding. Pure functions, used on any thread.

use std::borrow::Cow;
use std::fmt;

use encoding_rs::{CoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::TextError;
use crate::bail;
use crate::error::Error;
use crate::util::format::truncate_for_message;

const UTF_8_BOM: &str = "\u{feff}";

/// Removes a leading BOM.
pub fn strip_bom(text: &str) -> &str {
    text.trim_prefix(UTF_8_BOM)
}

/// Removes a leading UTF-8 BOM.
pub fn strip_bom_bytes(bytes: &[u8]) -> &[u8] {
    bytes.trim_prefix(UTF_8_BOM.as_bytes())
}

/// An encoding, and whether its text starts with a BOM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codec {
    scheme: Scheme,
    has_bom: bool,
}

/// encoding_rs implements the WHATWG standard, where `ascii` and `latin-1` mean Windows-1252 and UTF-32 does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scheme {
    Whatwg(&'static Encoding),
    Ascii,
    Latin1,
    Utf32 { big_endian: bool },
}

/// UTF-32 comes first, because its little-endian BOM starts with that of UTF-16.
const BOMS: [(&[u8], Scheme); 5] = [
    (b"\xff\xfe\0\0", Scheme::Utf32 { big_endian: false }),
    (b"\0\0\xfe\xff", Scheme::Utf32 { big_endian: true }),
    (UTF_8_BOM.as_bytes(), Scheme::Whatwg(UTF_8)),
    (b"\xff\xfe", Scheme::Whatwg(UTF_16LE)),
    (b"\xfe\xff", Scheme::Whatwg(UTF_16BE)),
];

impl Codec {
    pub const UTF_8: Self = Self { scheme: Scheme::Whatwg(UTF_8), has_bom: false };
    /// The length of the longest BOM.
    pub const MAX_BOM_BYTES: usize = 4;

    /// Accepts WHATWG labels and Python's.
    pub fn from_label(label: &str) -> Result<Self, Error> {
        let dashed = label.trim().to_ascii_lowercase().replace(['_', ' '], "-");
        let compact = dashed.replace('-', "");
        let scheme = match compact.as_str() {
            "utf8" | "u8" | "utf" | "cp65001" | "" | "utf8sig" => Scheme::Whatwg(UTF_8),
            "utf16" | "utf16le" => Scheme::Whatwg(UTF_16LE),
            "utf16be" => Scheme::Whatwg(UTF_16BE),
            "utf32" | "utf32le" | "utf32be" => Scheme::Utf32 { big_endian: compact == "utf32be" },
            "ascii" | "usascii" => Scheme::Ascii,
            "latin1" | "latin" | "l1" | "iso88591" | "8859" | "cp819" => Scheme::Latin1,
            "cp932" | "shiftjis" => Scheme::Whatwg(encoding_rs::SHIFT_JIS),
            "cp936" => Scheme::Whatwg(encoding_rs::GBK),
            "cp949" | "euckr" => Scheme::Whatwg(encoding_rs::EUC_KR),
            "cp950" => Scheme::Whatwg(encoding_rs::BIG5),
            "cp874" => Scheme::Whatwg(encoding_rs::WINDOWS_874),
            "latin9" => Scheme::Whatwg(encoding_rs::ISO_8859_15),
            "macroman" => Scheme::Whatwg(encoding_rs::MACINTOSH),
            "maccyrillic" => Scheme::Whatwg(encoding_rs::X_MAC_CYRILLIC),
            "eucjp" => Scheme::Whatwg(encoding_rs::EUC_JP),
            "iso2022jp" => Scheme::Whatwg(encoding_rs::ISO_2022_JP),
            _ => {
                match [&dashed, &compact].iter().find_map(|name| Encoding::for_label_no_replacement(name.as_bytes())) {
                    Some(encoding) => Scheme::Whatwg(encoding),
                    None => bail!(
                        "Unknown `encoding` \"{}\". Use a label such as utf-8, utf-16, latin-1, cp1252 or shift_jis.",
                        truncate_for_message(label)
                    ),
                }
            }
        };
        Ok(Self { scheme, has_bom: matches!(compact.as_str(), "utf8sig" | "utf16" | "utf32") })
    }

    /// Returns the codec of a file that starts with `head`: the one that its BOM names, or else `self`.
    pub fn for_file(self, head: &[u8]) -> Self {
        match BOMS.iter().find(|(bom, _)| head.starts_with(bom)) {
            Some(&(_, scheme)) => Self { scheme, has_bom: true },
            None => self.with_bom(self.has_bom && head.is_empty()),
        }
    }

    pub fn with_bom(self, has_bom: bool) -> Self {
        Self { has_bom, ..self }
    }

    pub fn bom(self) -> &'static [u8] {
        BOMS.iter().find(|(_, scheme)| self.has_bom && *scheme == self.scheme).map_or(&[], |(bom, _)| bom)
    }

    pub fn is_utf_8(self) -> bool {
        self.scheme == Scheme::Whatwg(UTF_8)
    }

    pub fn is_single_byte(self) -> bool {
        match self.scheme {
            Scheme::Whatwg(encoding) => encoding.is_single_byte(),
            Scheme::Ascii | Scheme::Latin1 => true,
            Scheme::Utf32 { .. } => false,
        }
    }

    pub fn has_scheme_of(self, other: Self) -> bool {
        self.scheme == other.scheme
    }

    /// The size of a code unit.
    pub fn unit_bytes(self) -> usize {
        match self.scheme {
            Scheme::Utf32 { .. } => 4,
            Scheme::Whatwg(encoding) if encoding == UTF_16LE || encoding == UTF_16BE => 2,
            _ => 1,
        }
    }

    /// Returns the first character boundary in `bytes` at or after `offset`. `bytes` starts at a whole code unit.
    pub fn find_next_boundary(self, bytes: &[u8], offset: usize) -> usize {
        let aligned = offset.next_multiple_of(self.unit_bytes());
        let rest = bytes.get(aligned..).unwrap_or_default();
        let boundary = match self.scheme {
            _ if self.is_utf_8() => aligned + rest.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count(),
            Scheme::Whatwg(encoding) if self.unit_bytes() == 2 => {
                let high_byte = rest.get(usize::from(encoding == UTF_16LE));
                aligned + if matches!(high_byte, Some(0xdc..=0xdf)) { 2 } else { 0 }
            }
            // Decode from the last byte that cannot be part of a multibyte character.
            Scheme::Whatwg(encoding) if !encoding.is_single_byte() && offset < bytes.len() => {
                let mut end = bytes[..offset].iter().rposition(|&byte| byte < b'0').map_or(0, |index| index + 1);
                let mut decoder = self.decoder();
                let mut text = String::new();
                let mut is_at_boundary = true;
                while end < bytes.len() && (end < offset || !is_at_boundary) {
                    text.clear();
                    decoder.decode(&bytes[end..=end], false, &mut text);
                    end += 1;
                    is_at_boundary = !text.is_empty();
                }
                end
            }
            _ => aligned,
        };
        boundary.min(bytes.len())
    }

    pub fn decoder(self) -> Decoder {
        let mut whatwg = None;
        if let Scheme::Whatwg(encoding) = self.scheme {
            whatwg = Some(encoding.new_decoder_without_bom_handling());
        }
        Decoder { scheme: self.scheme, whatwg, partial_unit: Vec::new() }
    }

    pub fn encoder(self) -> Encoder {
        let mut legacy = None;
        if let Scheme::Whatwg(encoding) = self.scheme
            && !self.is_utf_8()
            && self.unit_bytes() == 1
        {
            legacy = Some((encoding.new_encoder(), self.decoder()));
        }
        Encoder { codec: self, legacy }
    }

    /// Decodes the bytes that follow the BOM. A NUL, or a byte that does not decode, is an error.
    pub fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>, TextError> {
        if self.is_utf_8() {
            if memchr::memchr(0, bytes).is_some() {
                return Err(TextError::HasNul);
            }
            return simdutf8::basic::from_utf8(bytes).map(Cow::Borrowed).map_err(|_| TextError::Undecodable(self));
        }
        let mut text = String::new();
        let is_valid = self.decoder().decode(bytes, true, &mut text);
        if text.contains('\0') {
            return Err(TextError::HasNul);
        }
        if is_valid { Ok(text.into()) } else { Err(TextError::Undecodable(self)) }
    }

    /// Decodes a whole file. Also returns its codec, which a BOM can override.
    pub fn decode_file(self, bytes: &[u8]) -> Result<(Cow<'_, str>, Self), TextError> {
        let codec = self.for_file(bytes);
        Ok((codec.decode(bytes.get(codec.bom().len()..).unwrap_or_default())?, codec))
    }

    /// Encodes `text` without a BOM. A character that would not decode to itself is an error.
    pub fn encode(self, text: &str) -> Result<Cow<'_, [u8]>, Error> {
        self.encoder().encode(text, true)
    }

    /// Returns the number of bytes in the file from which the UTF-8 `text` was decoded.
    pub fn measure_source_bytes(self, text: &[u8]) -> usize {
        if self.is_utf_8() {
            return text.len();
        }
        if self.is_single_byte() {
            return bytecount::num_chars(text);
        }
        let text = String::from_utf8_lossy(text);
        self.encoder().try_encode(&text, true).map_or_else(|| text.chars().count(), |bytes| bytes.len())
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&match self.scheme {
            Scheme::Whatwg(encoding) => encoding.name().to_ascii_lowercase(),
            Scheme::Ascii => "ascii".into(),
            Scheme::Latin1 => "latin-1".into(),
            Scheme::Utf32 { big_endian } => format!("utf-32{}e", if big_endian { 'b' } else { 'l' }),
        })
    }
}

/// Decodes a stream whose chunks may end inside a character.
pub struct Decoder {
    scheme: Scheme,
    whatwg: Option<encoding_rs::Decoder>,
    partial_unit: Vec<u8>,
}

impl Decoder {
    /// Appends to `text`, with U+FFFD for each invalid sequence. Returns whether all of `bytes` was valid.
    pub fn decode(&mut self, bytes: &[u8], is_last: bool, text: &mut String) -> bool {
        if let Some(decoder) = &mut self.whatwg {
            text.reserve(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
            return !decoder.decode_to_string(bytes, text, is_last).2;
        }
        let mut is_valid = true;
        let mut push_character = |character: Option<char>| {
            is_valid &= character.is_some();
            text.push(character.unwrap_or(char::REPLACEMENT_CHARACTER));
        };
        match self.scheme {
            Scheme::Utf32 { big_endian } => {
                self.partial_unit.extend(bytes);
                let (units, remainder) = self.partial_unit.as_chunks();
                for &unit in units {
                    let code_point = if big_endian { u32::from_be_bytes(unit) } else { u32::from_le_bytes(unit) };
                    push_character(char::from_u32(code_point));
                }
                if is_last && !remainder.is_empty() {
                    push_character(None);
                }
                self.partial_unit = remainder.to_vec();
            }
            Scheme::Ascii => {
                for &byte in bytes {
                    push_character(byte.is_ascii().then_some(byte.into()));
                }
            }
            _ => text.push_str(&encoding_rs::mem::decode_latin1(bytes)),
        }
        is_valid
    }
}

/// Encodes a stream of text, without a BOM. It keeps the shift state of ISO-2022-JP between chunks.
pub struct Encoder {
    codec: Codec,
    /// The decoder verifies the output: some legacy encoders substitute a similar character.
    legacy: Option<(encoding_rs::Encoder, Decoder)>,
}

impl Encoder {
    /// A character that would not decode to itself is an error.
    pub fn encode<'t>(&mut self, text: &'t str, is_last: bool) -> Result<Cow<'t, [u8]>, Error> {
        if let Some(bytes) = self.try_encode(text, is_last) {
            return Ok(bytes);
        }
        let codec = self.codec;
        let is_unmappable = |character: &char| {
            !character.is_ascii_graphic() && codec.encoder().try_encode(&character.to_string(), true).is_none()
        };
        let character = text.chars().find(is_unmappable).unwrap_or(char::REPLACEMENT_CHARACTER);
        bail!(
            "The character {character:?} (U+{:04X}) cannot be encoded in {codec}. Nothing was changed. Omit it, or \
             write the whole file with `encoding` utf-8.",
            u32::from(character)
        )
    }

    /// Like [`Encoder::encode`], without the search for the character that fails.
    pub fn try_encode<'t>(&mut self, text: &'t str, is_last: bool) -> Option<Cow<'t, [u8]>> {
        if self.codec.is_utf_8() {
            return Some(text.as_bytes().into());
        }
        let mut bytes = Vec::with_capacity(text.len() * self.codec.unit_bytes());
        if let Some((encoder, decoder)) = &mut self.legacy {
            bytes.reserve(encoder.max_buffer_length_from_utf8_if_no_unmappables(text.len())?);
            let (result, _, has_unmappable) = encoder.encode_from_utf8_to_vec(text, &mut bytes, is_last);
            let mut decoded = String::new();
            decoder.decode(&bytes, is_last, &mut decoded);
            return (result == CoderResult::InputEmpty && !has_unmappable && decoded == text).then_some(bytes.into());
        }
        match self.codec.scheme {
            Scheme::Ascii => return text.is_ascii().then_some(text.as_bytes().into()),
            Scheme::Latin1 => {
                return encoding_rs::mem::is_str_latin1(text).then(|| encoding_rs::mem::encode_latin1_lossy(text));
            }
            Scheme::Utf32 { big_endian } => {
                for code_point in text.chars().map(u32::from) {
                    bytes.extend(if big_endian { code_point.to_be_bytes() } else { code_point.to_le_bytes() });
                }
            }
            Scheme::Whatwg(encoding) => {
                let big_endian = encoding == UTF_16BE;
                for unit in text.encode_utf16() {
                    bytes.extend(if big_endian { unit.to_be_bytes() } else { unit.to_le_bytes() });
                }
            }
        }
        Some(bytes.into())
    }
}
