//! Counts the bytes that tree-sitter has allocated on each thread. A parser and its trees must stay on one thread.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Once;

/// The allocator's header for each block, which `malloc_usable_size` omits.
const BLOCK_OVERHEAD_BYTES: usize = 8;

thread_local! {
    static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// Must be called before each use of a tree-sitter parser.
pub fn install() {
    static INSTALL: Once = Once::new();
    let allocator = tree_sitter::Allocator { malloc, calloc, realloc, free };
    // SAFETY: the functions forward to libc's and never return null for a non-zero size. No tree-sitter object exists
    // before the first call, and `Once` blocks every other caller until it returns.
    INSTALL.call_once(|| unsafe { tree_sitter::set_allocator(Some(allocator)) });
}

/// Returns the bytes that tree-sitter currently holds on the calling thread.
pub fn get_allocated_bytes() -> usize {
    ALLOCATED_BYTES.get()
}

/// # Safety
/// `block` must be null or a live block of libc's allocator.
unsafe fn get_block_size(block: *mut c_void) -> usize {
    // SAFETY: guaranteed by the caller.
    if block.is_null() { 0 } else { BLOCK_OVERHEAD_BYTES + unsafe { libc::malloc_usable_size(block) } }
}

/// # Safety
/// `block` must be the result of an allocation of `size_bytes` by libc's allocator.
unsafe fn count_allocation(block: *mut c_void, size_bytes: usize) -> *mut c_void {
    if block.is_null() && size_bytes > 0 {
        // Tree-sitter cannot handle a failed allocation. Its default allocator aborts too.
        std::process::abort();
    }
    // SAFETY: guaranteed by the caller.
    ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + unsafe { get_block_size(block) });
    block
}

/// # Safety
/// `block` must be null or a live block of libc's allocator.
unsafe fn count_release(block: *mut c_void) {
    // SAFETY: guaranteed by the caller.
    ALLOCATED_BYTES.set(ALLOCATED_BYTES.get().saturating_sub(unsafe { get_block_size(block) }));
}

unsafe extern "C" fn malloc(size_bytes: usize) -> *mut c_void {
    // SAFETY: the block comes directly from libc.
    unsafe { count_allocation(libc::malloc(size_bytes), size_bytes) }
}

unsafe extern "C" fn calloc(count: usize, size_bytes: usize) -> *mut c_void {
    // SAFETY: the block comes directly from libc.
    unsafe { count_allocation(libc::calloc(count, size_bytes), count.saturating_mul(size_bytes)) }
}

unsafe extern "C" fn realloc(block: *mut c_void, size_bytes: usize) -> *mut c_void {
    // SAFETY: tree-sitter passes null or a live block from these functions.
    unsafe {
        count_release(block);
        count_allocation(libc::realloc(block, size_bytes), size_bytes)
    }
}

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: tree-sitter passes null or a live block from these functions.
    unsafe {
        count_release(block);
        libc::free(block);
    }
}
