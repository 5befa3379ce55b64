/* From the PVH entry point, in 32-bit protected mode, to C in long mode. */

    .section .note.pvh, "a", @note
    .long 4, 4, 18
    .asciz "Xen"
    .long pvh_start

    .section .text.boot, "ax"
    .code32
    .global pvh_start
pvh_start:
    mov $pml4, %eax
    mov %eax, %cr3
    mov $0x620, %eax            /* PAE, and SSE for a library built for a hosted target */
    mov %eax, %cr4
    mov $0xc0000080, %ecx
    mov $0x900, %eax            /* long mode, and no-execute pages */
    xor %edx, %edx
    wrmsr
    mov $0x80010003, %eax       /* paging, with write protection in ring 0 */
    mov %eax, %cr0
    lgdt gdt
    ljmp $8, $1f
    .code64
1:  mov $stack_top - 0x80000000, %rsp
    call kernel_main

    .global indirect_thunk, return_thunk
indirect_thunk:                 /* a real kernel has the forms that its processor needs */
    lfence
    jmp *%r11
return_thunk:
    ret

    .data
    .balign 4096
pml4:                           /* the same memory is at 0 and at the start of the top 2 GiB */
    .quad pdpt + 3
    .skip 510 * 8
    .quad pdpt + 3
pdpt:
    .quad page_directory + 3
    .skip 509 * 8
    .quad page_directory + 3
    .balign 4096
    .global page_directory
page_directory:                 /* the first 32 MiB, in pages of 2 MiB */
    .rept 16
    .quad (. - page_directory) / 8 << 21 | 0x83
    .endr
    .balign 4096
gdt:                            /* the unused first entry holds the table's limit and address */
    .word 15
    .long gdt
    .word 0
    .quad 0x00af9b000000ffff

    .section .rodata
    .global program_start, program_end
program_start:
    .incbin "program.o"
program_end:

    .bss
    .balign 16
    .skip 16384
stack_top:

    .section .note.GNU-stack, "", @progbits
