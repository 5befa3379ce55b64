/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The part of the module's text that holds compiled programs, and the thunks that they use.
 */

#include <linux/linkage.h>
#include <asm/nospec-branch.h>

#define AREA_BYTES	(4 << 20)
#define FILLER_BYTES	10

	.text

/*
 * The module loader rewrites these two as the processor needs. It knows nothing of compiled code,
 * which therefore must not use the kernel's thunks directly.
 */
SYM_FUNC_START(spm_return_thunk)
	RET
SYM_FUNC_END(spm_return_thunk)

SYM_FUNC_START(spm_indirect_thunk)
	JMP_NOSPEC r11
SYM_FUNC_END(spm_indirect_thunk)

/*
 * This is never called, and its whole pages are overwritten. It looks like one long function with
 * a frame pointer, so that objtool makes an ORC entry by which the kernel can unwind compiled
 * code. The filler is a long instruction because objtool keeps a record of each.
 */
SYM_FUNC_START(spm_compiled_code)
	push %rbp
	mov %rsp, %rbp
	.rept AREA_BYTES / FILLER_BYTES
	movabs $0xcccccccccccccccc, %rax
	.endr
	pop %rbp
	RET
SYM_FUNC_END(spm_compiled_code)

	.section .rodata
	.balign 8
SYM_DATA(spm_compiled_code_size, .quad AREA_BYTES / FILLER_BYTES * FILLER_BYTES)
