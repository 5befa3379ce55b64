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

    movl ${stack} + {stack_size}, %esp
    movl ${main}, %esi

/* Calls the function at esi in long mode, on the stack at esp and with ebx as its argument. */
boot_call:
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
    movl %esp, %esp             /* the upper halves are undefined after the switch */
    movl %esi, %eax
    xorl %ebp, %ebp
    movl %ebx, %edi
    call *%rax

/* Where the other CPUs come from the trampoline. The id of a CPU's local APIC is its number. */
.code32
boot_secondary:
    movl $24, %eax
    movl %eax, %ds
    movl %eax, %es
    movl %eax, %ss
    movl $1, %eax
    cpuid
    shrl $24, %ebx
    movl {stack_tops}(, %ebx, 4), %esp
    movl ${secondary_main}, %esi
    jmp boot_call
.code64
.popsection

.pushsection .rodata.boot, "a"
.balign 8
boot_gdt:
    .quad 0, {code_segment}, {code_segment_32}, {data_segment}
boot_gdt_end:

/* It is copied to a page below 1 MiB, and run there in real mode. */
.global trampoline_start, trampoline_end
.code16
trampoline_start:
    lgdtl %cs:boot_gdt_pointer - trampoline_start
    movl %cr0, %eax
    orl $1, %eax                /* protected mode */
    movl %eax, %cr0
    ljmpl $16, $boot_secondary
boot_gdt_pointer:
    .word boot_gdt_end - boot_gdt - 1
    .long boot_gdt
trampoline_end:
.code64
.popsection

.pushsection .bss.boot, "aw", @nobits
.balign 4096
boot_level4: .skip 4096
boot_level3: .skip 4096
boot_level2: .skip 4096
.popsection
