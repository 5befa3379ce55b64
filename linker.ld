/* The kernel's image. It runs where it is loaded, and every segment starts on a page of its own
 * so that the page tables can give each its own rights. */

ENTRY(pvh_start)

PHDRS {
    text   PT_LOAD FLAGS(5); /* read, execute */
    rodata PT_LOAD FLAGS(4); /* read */
    data   PT_LOAD FLAGS(6); /* read, write */
    note   PT_NOTE FLAGS(4);
}

SECTIONS {
    . = 2M;

    __text_start = .;
    .text : { KEEP(*(.text.boot)) *(.text .text.*) } :text

    . = ALIGN(4K);
    __rodata_start = .;
    .note.pvh : { KEEP(*(.note.pvh)) } :rodata :note
    .rodata : { *(.rodata .rodata.*) *(.data.rel.ro .data.rel.ro.*) } :rodata
    .got : { *(.got .got.*) } :rodata

    . = ALIGN(4K);
    __data_start = .;
    .data : { *(.data .data.*) } :data
    .bss : { *(.bss .bss.*) *(COMMON) } :data

    . = ALIGN(4K);
    __image_end = .;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table*) *(.note.gnu.*) }
}
