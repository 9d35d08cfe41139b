//! Controls the allocator: mimalloc in a musl build, and otherwise glibc's.

/// Makes the allocator map memory as writable only when it is used, since `RLIMIT_DATA` counts all writable mappings.
pub fn enable_commit_on_demand() {
    #[cfg(target_env = "musl")]
    {
        mimalloc::option_set(mimalloc::sys::mi_option_arena_eager_commit, 0);
        mimalloc::option_set(mimalloc::sys::mi_option_page_commit_on_demand, 1);
    }
}

/// Returns the allocator's free pages to the kernel: the shared ones, and those of the calling thread.
pub fn release_free_memory() {
    // mimalloc skips the release while another thread runs it, and glibc's parameters are global.
    static RELEASE_LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _guard = RELEASE_LOCK.lock();
    #[cfg(target_env = "musl")]
    mimalloc::collect(true);
    #[cfg(target_env = "gnu")]
    trim_glibc_arenas();
}

/// `malloc_trim` skips the top of a thread's arena. Only `free` shrinks that: for a block of at least 64 KiB, and if
/// the top exceeds `M_TRIM_THRESHOLD`.
#[cfg(target_env = "gnu")]
fn trim_glibc_arenas() {
    // Setting a threshold disables glibc's adjustment of both, so these are the values that it would reach.
    const MMAP_THRESHOLD_BYTES: i32 = 32 << 20;
    const TRIM_THRESHOLD_BYTES: i32 = 2 * MMAP_THRESHOLD_BYTES;
    // SAFETY: these functions take the allocator's own locks, and touch no block that is in use.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 0);
        libc::free(std::hint::black_box(libc::malloc(64 << 10)));
        libc::mallopt(libc::M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES);
        libc::malloc_trim(0);
    }
}
