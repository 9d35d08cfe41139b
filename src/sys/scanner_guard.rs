//! Wraps the function with which a tree-sitter grammar serializes the state of its C scanner. Runs on the thread that
//! parses a file.
//!
//! Some scanners write past tree-sitter's buffer, or write a state that they cannot read. Either aborts the process.
//! The wrapper gives the scanner a larger buffer, and replaces such a state with the empty one, which resets the scanner.

use std::ffi::{c_char, c_uint, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::ptr;
use std::sync::OnceLock;

use tree_sitter::Language;

/// `TREE_SITTER_SERIALIZATION_BUFFER_SIZE`.
const BUFFER_BYTES: usize = 1024;

type Serialize = unsafe extern "C" fn(*mut c_void, *mut c_char) -> c_uint;

/// `TSLanguage` of ABI 15. That of ABI 14 ends before `name`.
#[repr(C)]
struct RawLanguage {
    version_and_counts: [u32; 9],
    max_alias_sequence_length: u16,
    tables_and_lexers: [*const c_void; 15],
    keyword_capture_token: u16,
    scanner_tables_and_functions: [*const c_void; 5],
    serialize: Option<Serialize>,
    deserialize: *const c_void,
    primary_state_ids: *const c_void,
    name: *const c_char,
    reserved_words: *const c_void,
    max_reserved_word_set_size: u16,
    supertype_count: u32,
    supertype_tables: [*const c_void; 3],
    metadata: [u8; 3],
}

/// A grammar whose scanner needs the wrapper. The scanner must write at most twice the size of tree-sitter's buffer.
pub trait GuardedGrammar {
    /// Returns a static that no other grammar uses.
    fn get_slot() -> &'static OnceLock<GuardedLanguage>;

    /// Whether the scanner can deserialize `state`.
    fn is_valid_state(_state: &[u8]) -> bool {
        true
    }
}

pub struct GuardedLanguage {
    language: Language,
    original_serialize: Serialize,
}

/// Returns a copy of the statically linked `language` with the wrapper.
pub fn guard_scanner<G: GuardedGrammar>(language: Language) -> Language {
    let guarded = G::get_slot().get_or_init(|| {
        let size_bytes = match language.abi_version() {
            14 => offset_of!(RawLanguage, name),
            15 => size_of::<RawLanguage>(),
            version => panic!("the layout of a grammar with ABI version {version} is unknown"),
        };
        let copy = Box::leak(Box::new(MaybeUninit::<RawLanguage>::zeroed()));
        // SAFETY: a grammar of this ABI version has `size_bytes` bytes, and zero is valid for the remaining fields. The
        // copy and the tables that it points to are never freed.
        unsafe {
            ptr::copy_nonoverlapping(language.into_raw().cast::<u8>(), copy.as_mut_ptr().cast(), size_bytes);
            let copy = copy.assume_init_mut();
            let original_serialize = copy.serialize.replace(serialize::<G>).expect("the grammar has a scanner");
            GuardedLanguage { language: Language::from_raw(ptr::from_ref(copy).cast()), original_serialize }
        }
    });
    guarded.language.clone()
}

unsafe extern "C" fn serialize<G: GuardedGrammar>(scanner: *mut c_void, buffer: *mut c_char) -> c_uint {
    let Some(guarded) = G::get_slot().get() else { return 0 };
    let mut state = MaybeUninit::<[u8; 2 * BUFFER_BYTES]>::uninit();
    // SAFETY: tree-sitter passes this grammar's scanner and a buffer of `BUFFER_BYTES`. The scanner initializes the
    // number of bytes that it returns.
    unsafe {
        let length = (guarded.original_serialize)(scanner, state.as_mut_ptr().cast()) as usize;
        if length > BUFFER_BYTES || !G::is_valid_state(std::slice::from_raw_parts(state.as_ptr().cast(), length)) {
            return 0;
        }
        ptr::copy_nonoverlapping(state.as_ptr().cast(), buffer, length);
        length as c_uint
    }
}
