//! `memcpy`, `memmove` and `memcmp` for musl on x86_64. They run on every thread.
//!
//! musl copies even a few bytes with `rep movs`, and compares byte by byte. Measured per call, musl against these: a
//! copy of 8 bytes takes 13.8 and 2.6 ns, and of 40 bytes 14.8 and 5.8 ns; a comparison of 200 bytes takes 73 and 16 ns.
//! Serializing a response and comparing paths consist mostly of such calls.
//!
//! They are in assembly because the compiler would turn their loops into recursive calls. They use only SSE2, which
//! every x86_64 processor has.

use std::arch::naked_asm;
use std::ffi::c_void;

/// `memmove` is at least as strict, and costs one comparison more.
#[unsafe(naked)]
#[cfg_attr(target_env = "musl", unsafe(no_mangle))]
unsafe extern "C" fn memcpy(destination: *mut c_void, source: *const c_void, length: usize) -> *mut c_void {
    naked_asm!("jmp {}", sym memmove)
}

/// Both ends are loaded before anything is stored, so overlap matters only to the middle.
#[unsafe(naked)]
#[cfg_attr(target_env = "musl", unsafe(no_mangle))]
unsafe extern "C" fn memmove(destination: *mut c_void, source: *const c_void, length: usize) -> *mut c_void {
    naked_asm!(
        "mov rax, rdi",
        "cmp rdx, 16; jae 4f",
        "cmp edx, 8; jae 3f",
        "cmp edx, 4; jae 2f",
        "test edx, edx; jz 9f",
        // 1 to 3 bytes: the first, the middle and the last.
        "movzx ecx, byte ptr [rsi]; movzx r8d, byte ptr [rsi + rdx - 1]",
        "mov r9d, edx; shr r9d, 1; movzx esi, byte ptr [rsi + r9]",
        "mov [rdi], cl; mov [rdi + r9], sil; mov [rdi + rdx - 1], r8b",
        "9: ret",
        "2: mov ecx, [rsi]; mov esi, [rsi + rdx - 4]; mov [rdi], ecx; mov [rdi + rdx - 4], esi; ret",
        "3: mov rcx, [rsi]; mov rsi, [rsi + rdx - 8]; mov [rdi], rcx; mov [rdi + rdx - 8], rsi; ret",
        "4: movups xmm0, [rsi]; movups xmm3, [rsi + rdx - 16]",
        "cmp rdx, 32; jbe 8f",
        "movups xmm1, [rsi + 16]; movups xmm2, [rsi + rdx - 32]",
        "cmp rdx, 64; jbe 7f",
        "mov rcx, rdi; sub rcx, rsi; cmp rcx, rdx; jb 6f",
        // `rep movsb` is the fastest for long ranges that do not overlap closely.
        "cmp rdx, 1024; jb 5f",
        "neg rcx; cmp rcx, 64; jb 5f",
        "mov rcx, rdx; rep movsb; ret",
        // The middle, ascending.
        "5: mov ecx, 32; lea r8, [rdx - 32]",
        "55: movups xmm4, [rsi + rcx]; movups xmm5, [rsi + rcx + 16]",
        "movups [rdi + rcx], xmm4; movups [rdi + rcx + 16], xmm5",
        "add rcx, 32; cmp rcx, r8; jb 55b",
        "jmp 7f",
        // The middle, descending, since `destination` lies within the source.
        "6: lea rcx, [rdx - 64]",
        "66: movups xmm4, [rsi + rcx]; movups xmm5, [rsi + rcx + 16]",
        "movups [rdi + rcx], xmm4; movups [rdi + rcx + 16], xmm5",
        "sub rcx, 32; ja 66b",
        "7: movups [rdi + 16], xmm1; movups [rdi + rdx - 32], xmm2",
        "8: movups [rdi], xmm0; movups [rdi + rdx - 16], xmm3; ret",
    )
}

#[unsafe(naked)]
#[cfg_attr(target_env = "musl", unsafe(no_mangle))]
unsafe extern "C" fn memcmp(left: *const c_void, right: *const c_void, length: usize) -> i32 {
    naked_asm!(
        "xor ecx, ecx",
        // Skips equal 16-byte blocks, then compares single bytes.
        "2: lea r8, [rcx + 16]; cmp r8, rdx; ja 3f",
        "movups xmm0, [rdi + rcx]; movups xmm1, [rsi + rcx]; pcmpeqb xmm0, xmm1; pmovmskb eax, xmm0",
        "xor eax, 0xffff; jnz 5f",
        "mov rcx, r8; jmp 2b",
        "5: bsf eax, eax; add rcx, rax",
        "3: xor eax, eax",
        "4: cmp rcx, rdx; jae 9f",
        "movzx eax, byte ptr [rdi + rcx]; movzx r8d, byte ptr [rsi + rcx]",
        "inc rcx; sub eax, r8d; jz 4b",
        "9: ret",
    )
}

#[cfg(test)]
mod tests {
    const LENGTHS: [std::ops::Range<usize>; 2] = [0..200, 1020..1030];

    #[test]
    fn memcpy_writes_only_destination_for_any_length_and_overlap() {
        let bytes: Vec<u8> = (0..=250).cycle().take(3400).collect();
        for length in LENGTHS.into_iter().flatten() {
            for offset in (1030..1170).chain([0, 2300]) {
                let (mut actual, mut expected) = (bytes.clone(), bytes.clone());
                expected[offset..][..length].copy_from_slice(&bytes[1100..][..length]);
                let start = actual.as_mut_ptr().cast::<super::c_void>();
                // SAFETY: both ranges are inside `actual`.
                unsafe { assert_eq!(super::memcpy(start.add(offset), start.add(1100), length), start.add(offset)) };
                assert!(actual == expected, "{length} bytes to offset {offset}");
            }
        }
    }

    #[test]
    fn memcmp_orders_by_first_difference_within_length() {
        for length in LENGTHS.into_iter().flatten() {
            for index in 0..=length {
                let (mut low, mut high) = (vec![7; length + 2], vec![7; length + 2]);
                (high[index], low[index + 1]) = (200, 255);
                // SAFETY: both are longer than `length`.
                let sign = |left: &[u8], right: &[u8]| {
                    unsafe { super::memcmp(left.as_ptr().cast(), right.as_ptr().cast(), length) }.signum()
                };
                let expected = i32::from(index < length);
                assert_eq!((sign(&high, &low), sign(&low, &high)), (expected, -expected), "at {index} of {length}");
            }
        }
    }
}
