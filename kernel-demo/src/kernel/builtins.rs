//! What the host target's `core` and `alloc` expect of a C library and an unwinder.
//!
//! `x86_64-unknown-none` needs none of this. The memory functions are in assembly because the
//! compiler would turn the same loops in Rust into calls of themselves.

core::arch::global_asm!(
    r"
.global memcpy, memmove, memset, memcmp, bcmp, rust_eh_personality, _Unwind_Resume

memmove:
    mov rax, rdi
    sub rax, rsi
    cmp rax, rdx
    jae memcpy
    jmp 3f
2:  sub rdx, 8
    mov rax, [rsi + rdx]
    mov [rdi + rdx], rax
3:  cmp rdx, 8
    jae 2b
    jmp 5f
4:  dec rdx
    mov al, [rsi + rdx]
    mov [rdi + rdx], al
5:  test rdx, rdx
    jnz 4b
    mov rax, rdi
    ret

memcpy:
    mov rax, rdi
    mov rcx, rdx
    shr rcx, 3
    rep movsq
    mov ecx, edx
    and ecx, 7
    rep movsb
    ret

memset:
    mov r8, rdi
    movzx esi, sil
    mov rax, 0x0101010101010101
    imul rax, rsi
    mov rcx, rdx
    shr rcx, 3
    rep stosq
    mov ecx, edx
    and ecx, 7
    rep stosb
    mov rax, r8
    ret

memcmp:
bcmp:
    xor eax, eax
2:  sub rdx, 1
    jb 3f
    movzx eax, byte ptr [rdi]
    movzx ecx, byte ptr [rsi]
    inc rdi
    inc rsi
    sub eax, ecx
    jz 2b
3:  ret

rust_eh_personality:
_Unwind_Resume:
    ud2
"
);
