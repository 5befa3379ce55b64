/* The note by which a PVH loader finds the entry point. */
.pushsection .note.pvh, "a", @note
.balign 4
    .long 4, 8, 18              /* the sizes of name and value; XEN_ELFNOTE_PHYS32_ENTRY */
    .asciz "Xen"
    .quad pvh_start
.popsection

.pushsection .text.boot, "ax"
.code32
.global pvh_start
pvh_start:
    cld
    movl $boot_level3 + {table}, boot_level4
    movl $boot_level2 + {table}, boot_level3
    movl ${huge_page}, %eax
    xorl %ecx, %ecx
2:  movl %eax, boot_level2(, %ecx, 8)
    addl $0x200000, %eax
    incl %ecx
    cmpl $512, %ecx
    jb 2b

    movl $boot_level4, %eax
    movl %eax, %cr3
    movl ${cr4}, %eax
    movl %eax, %cr4
    movl $0xc0000080, %ecx      /* EFER */
    rdmsr
    orl ${efer}, %eax
    wrmsr
    movl ${cr0}, %eax
    movl %eax, %cr0
    lgdt boot_gdt_pointer
    ljmp $8, $boot_long_mode

.code64
boot_long_mode:
    leaq {stack} + {stack_size}(%rip), %rsp
    xorl %ebp, %ebp
    movl %ebx, %edi
    call {main}
.popsection

.pushsection .rodata.boot, "a"
.balign 8
boot_gdt:
    .quad 0, {code_segment}
boot_gdt_pointer:
    .word boot_gdt_pointer - boot_gdt - 1
    .long boot_gdt
.popsection

.pushsection .bss.boot, "aw", @nobits
.balign 4096
boot_level4: .skip 4096
boot_level3: .skip 4096
boot_level2: .skip 4096
.popsection
