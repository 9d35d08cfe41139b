//! Changes the state that the process inherits from its parent. Runs on the main thread, before any other starts.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::NonNull;

use super::procfs::list_numeric_entries;

/// Sets close-on-exec on every inherited descriptor above 2, so that no child receives one.
pub fn seal_inherited_descriptors() {
    let mut descriptors: Vec<c_int> = list_numeric_entries("/proc/self/fd").collect();
    if descriptors.is_empty() {
        descriptors.extend(0..1024);
    }
    for fd in descriptors {
        if fd > 2 {
            // SAFETY: the flag does not affect the descriptor's owner, and the call fails if `fd` is not open.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
}

/// Overwrites the value of `option` in `/proc/self/cmdline`, which `ps` prints.
///
/// # Safety
///
/// No other thread may exist: it could read the arguments concurrently.
pub unsafe fn redact_argv_value(option: &str) {
    unsafe extern "C" {
        static program_invocation_name: *mut u8;
    }
    let arguments: Vec<_> = std::env::args_os().map(|argument| argument.into_encoded_bytes()).collect();
    let mut offset = 0;
    let mut follows_option = false;
    for argument in &arguments {
        let inline_value = argument.strip_prefix(option.as_bytes()).and_then(|rest| rest.strip_prefix(b"="));
        if let Some(value) = inline_value.or(follows_option.then_some(argument)) {
            // SAFETY: glibc and musl point this at `argv[0]`, and the kernel stores the arguments contiguously in
            // writable memory.
            unsafe {
                program_invocation_name.add(offset + argument.len() - value.len()).write_bytes(b'*', value.len())
            };
        }
        follows_option = argument == option.as_bytes();
        offset += argument.len() + 1;
    }
}

/// Removes the variable `name` from the environment and from `/proc/self/environ`, and returns its value.
///
/// # Safety
///
/// No other thread may exist: it could read the environment concurrently.
pub unsafe fn take_env_var(name: &CStr) -> Option<String> {
    // SAFETY: the caller guarantees exclusive access to the environment, whose strings are writable.
    unsafe {
        let pointer = NonNull::new(libc::getenv(name.as_ptr()))?;
        let value = CStr::from_ptr(pointer.as_ptr()).to_owned();
        pointer.write_bytes(0, value.count_bytes());
        libc::unsetenv(name.as_ptr());
        value.into_string().ok()
    }
}

/// Unmaps the pages of the executable's read-only segments, most of which only the start needed: its relocations and
/// the code that parses the command line. They stay in the page cache, and are mapped again on access.
pub fn release_executable_pages() {
    unsafe extern "C" fn release_segments(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid description. The process never writes to these segments, so the kernel
        // restores their content from the file.
        unsafe {
            let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            for segment in std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()) {
                let start = ((*object).dlpi_addr + segment.p_vaddr) as usize;
                let (first_page, end) = (start.next_multiple_of(page_bytes), start + segment.p_memsz as usize);
                if segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_W == 0 && first_page < end {
                    libc::madvise(
                        first_page as *mut c_void,
                        (end - first_page) / page_bytes * page_bytes,
                        libc::MADV_DONTNEED,
                    );
                }
            }
        }
        // The first object is the executable.
        1
    }
    // SAFETY: the callback does not use its data pointer.
    unsafe { libc::dl_iterate_phdr(Some(release_segments), std::ptr::null_mut()) };
}
