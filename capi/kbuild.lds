/* Gathers the library's sections into the few that a module of Linux has. */
SECTIONS
{
    .text 0 : {
        /* Call depth tracking patches the 16 bytes before each function that is called directly. The compiler
         * leaves those for all but the entry stubs, which are assembly. */
        FILL(0x90909090)
        . += 16; *(.text.*5stubs10enter_bareKb0_*)
        . = ALIGN(16) + 16; *(.text.*5stubs10enter_bareKb1_*)
        FILL(0xcccccccc)
        *(.text .text.*)
    }
    .rodata 0 : { *(.rodata .rodata.*) }
    .data 0 : { *(.data .data.*) }
    .bss 0 : { *(.bss .bss.*) }
    .discard.func_stack_frame_non_standard 0 : { KEEP(*(.discard.func_stack_frame_non_standard)) }
    /DISCARD/ : { *(__patchable_function_entries .eh_frame .llvmbc .llvmcmd .note.gnu.property .comment) }
}
