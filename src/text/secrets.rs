//! Recognizes credentials, and masks them in text. Command output, the log and error messages all use this
//! implementation. Runs on the calling thread.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use aho_corasick::AhoCorasick;
use serde_json::value::RawValue;

use super::ansi::strip_colors;
use crate::protocol::parse_string;

/// A shorter value would match ordinary words.
const MIN_SECRET_CHARS: usize = 6;
const MIN_JSON_MEMBER_CHARS: usize = 16;
/// Replaces a secret that belongs to no variable.
pub const ANONYMOUS_LABEL: &str = "secret";

/// A name indicates a credential if one of its words ends in one of these,
const CREDENTIAL_SUFFIXES: &[&str] = &[
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
    "APIKEY",
    "COOKIE",
];
/// or is one of these,
const CREDENTIAL_WORDS: &[&str] =
    &["KEY", "PASS", "PW", "AUTH", "AUTHORIZATION", "CREDS", "PAT", "DSN", "JWT", "WEBHOOK"];
/// unless its last word says that the value only describes the credential.
const DESCRIPTIVE_WORDS: &[&str] =
    &["FILE", "PATH", "DIR", "SOCK", "NAME", "TYPE", "MODE", "METHOD", "PROVIDER", "TTL"];
const TOKEN_PREFIXES: &[&str] = &[
    "Bearer ",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "sk-",
    "sk_live_",
    "sk_test_",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "ASIA",
    "AIza",
    "pypi-",
    "hf_",
    "eyJ",
];
const MIN_PREFIXED_TOKEN_BYTES: usize = 16;

/// Whether the name or the value of an environment variable indicates a credential.
pub fn is_credential(name: &str, value: &str) -> bool {
    let has_token_prefix = TOKEN_PREFIXES.iter().any(|prefix| value.starts_with(prefix));
    is_credential_name(name)
        || has_token_prefix && value.len() >= MIN_PREFIXED_TOKEN_BYTES
        || value.contains("PRIVATE KEY-----")
        || value.to_ascii_lowercase().contains("password=")
        || find_url_password(value).is_some()
        || parse_json_members(value).keys().any(|member_name| is_credential_name(member_name))
}

fn is_credential_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    if name.rsplit_once('_').is_some_and(|(_, last_word)| DESCRIPTIVE_WORDS.contains(&last_word)) {
        return false;
    }
    let is_credential_word = |word: &str| {
        CREDENTIAL_WORDS.contains(&word) || CREDENTIAL_SUFFIXES.iter().any(|suffix| word.ends_with(suffix))
    };
    name.ends_with("_PWD") || name.split('_').any(is_credential_word)
}

fn find_url_password(value: &str) -> Option<&str> {
    let (_, after_scheme) = value.split_once("://")?;
    // A password may contain an unescaped `/`, `?` or `#`.
    let authority = after_scheme.split(['/', '?', '#']).next().filter(|authority| authority.contains('@'));
    let (user_info, _) = authority.unwrap_or(after_scheme).rsplit_once('@')?;
    Some(user_info.split_once(':')?.1)
}

fn parse_json_members(value: &str) -> BTreeMap<String, &RawValue> {
    serde_json::from_str(value).unwrap_or_default()
}

/// Lists the forms in which a credential, or the secret part of it, can appear in output.
pub fn list_secret_forms(value: &str) -> Vec<String> {
    let mut forms = vec![value.to_owned(), value.trim().to_owned()];
    if let Some((_scheme, token)) = value.split_once(' ') {
        forms.push(token.to_owned());
    }
    if let Some(password) = find_url_password(value) {
        forms.push(password.to_owned());
        forms.push(percent_encoding::percent_decode_str(password).decode_utf8_lossy().into());
    }
    for member in parse_json_members(value).into_values().filter_map(parse_string) {
        if member.chars().count() >= MIN_JSON_MEMBER_CHARS {
            forms.extend([member.replace('\n', "\\n"), member]);
        }
    }
    forms.retain(|form| form.chars().count() >= MIN_SECRET_CHARS);
    // A terminal inserts a CR before each LF.
    for index in 0..forms.len() {
        if forms[index].contains('\n') {
            forms.push(forms[index].replace('\n', "\r\n"));
        }
    }
    forms
}

/// Replaces each of `secrets` in `text` with `[secret]`.
pub fn redact<'a, 'b>(text: &'a str, secrets: impl IntoIterator<Item = &'b str>) -> Cow<'a, str> {
    let present = secrets.into_iter().filter(|secret| text.contains(secret));
    let redactor = Redactor::new(present.map(|secret| Secret { text: secret.into(), label: ANONYMOUS_LABEL.into() }));
    if redactor.is_empty() { text.into() } else { redactor.mask(text).into() }
}

pub struct Secret {
    pub text: String,
    /// `[label]` replaces the text.
    pub label: Arc<str>,
}

/// A set of secrets, compiled for one pass over the output. Cloning it is cheap.
#[derive(Clone, Default)]
pub struct Redactor(Option<Arc<CompiledSecrets>>);

struct CompiledSecrets {
    secrets: Vec<Secret>,
    finder: AhoCorasick,
}

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Self {
        let mut secrets: Vec<_> = secrets.into_iter().filter(|secret| !secret.text.is_empty()).collect();
        if secrets.is_empty() {
            return Self(None);
        }
        secrets.sort_by(|left, right| left.text.cmp(&right.text));
        secrets.dedup_by(|left, right| left.text == right.text);
        let finder = AhoCorasick::new(secrets.iter().map(|secret| &secret.text))
            .expect("the limits on secrets keep the automaton far below its state limit");
        Self(Some(Arc::new(CompiledSecrets { secrets, finder })))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn mask(&self, text: &str) -> String {
        let mut masker = self.create_masker();
        let mut masked = String::new();
        masker.push_text(text, &mut masked);
        masker.flush_text(&mut masked);
        masked
    }

    /// Masks the secrets that color sequences split, as those of `grep` do. The text then loses all its colors.
    pub fn mask_across_colors(&self, text: String) -> String {
        if self.is_empty() || !text.contains('\x1b') {
            return text;
        }
        let plain = strip_colors(&text);
        let masked = self.mask(&plain);
        if masked == plain { text } else { masked }
    }

    pub fn create_masker(&self) -> Masker {
        Masker { redactor: self.clone(), ..Masker::default() }
    }
}

/// Masks the secrets in one stream. It buffers only a suffix that may start a secret, and leaves no part of two
/// secrets that overlap.
#[derive(Default)]
pub struct Masker {
    redactor: Redactor,
    pending: Vec<u8>,
    /// This prefix of `pending` is inside a secret whose label has been emitted.
    masked_bytes: usize,
    last_secret_index: usize,
}

impl Masker {
    pub fn push(&mut self, bytes: &[u8], mut emit: impl FnMut(&[u8])) {
        let Some(compiled) = &self.redactor.0 else { return emit(bytes) };
        self.pending.extend_from_slice(bytes);
        let partial_matches =
            compiled.secrets.iter().filter_map(|secret| find_partial_match(&self.pending, secret.text.as_bytes()));
        let end = partial_matches.min().unwrap_or(self.pending.len());
        self.emit_prefix(end, emit);
    }

    /// Emits the buffered suffix.
    pub fn flush(&mut self, emit: impl FnMut(&[u8])) {
        self.emit_prefix(self.pending.len(), emit);
    }

    pub fn push_text(&mut self, text: &str, output: &mut String) {
        if self.redactor.is_empty() {
            return output.push_str(text);
        }
        self.push(text.as_bytes(), |bytes| output.push_str(&String::from_utf8_lossy(bytes)));
    }

    pub fn flush_text(&mut self, output: &mut String) {
        self.flush(|bytes| output.push_str(&String::from_utf8_lossy(bytes)));
    }

    /// Every secret that starts before `end` must be complete in `pending`.
    fn emit_prefix(&mut self, end: usize, mut emit: impl FnMut(&[u8])) {
        let Some(compiled) = &self.redactor.0 else { return };
        let matches = compiled.finder.find_overlapping_iter(&self.pending);
        let mut matches: Vec<_> = matches.filter(|occurrence| occurrence.start() < end).collect();
        matches.sort_unstable_by_key(|occurrence| (occurrence.start(), std::cmp::Reverse(occurrence.end())));
        for occurrence in matches {
            if occurrence.end() <= self.masked_bytes {
                continue;
            }
            let secret_index = occurrence.pattern().as_usize();
            let label = &compiled.secrets[secret_index].label;
            if occurrence.start() >= self.masked_bytes || *label != compiled.secrets[self.last_secret_index].label {
                emit(&self.pending[self.masked_bytes..occurrence.start().max(self.masked_bytes)]);
                emit(format!("[{label}]").as_bytes());
            }
            self.masked_bytes = occurrence.end();
            self.last_secret_index = secret_index;
        }
        emit(&self.pending[self.masked_bytes.min(end)..end]);
        self.masked_bytes = self.masked_bytes.saturating_sub(end);
        self.pending.drain(..end);
    }
}

/// Returns the start of the longest suffix of `bytes` that is a proper prefix of `secret`.
fn find_partial_match(bytes: &[u8], secret: &[u8]) -> Option<usize> {
    let window_start = bytes.len().saturating_sub(secret.len() - 1);
    let mut starts = memchr::memchr_iter(secret[0], &bytes[window_start..]).map(|offset| window_start + offset);
    starts.find(|&start| secret.starts_with(&bytes[start..]))
}
