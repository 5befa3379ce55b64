// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Executable memory, and compiling into it.
 *
 * Linux exports no way for a module to allocate executable memory, or to change a page's rights.
 * So the module brings spare pages in its own text, which the loader maps read-only and
 * executable. To change one, it maps the same page a second time, writable and not executable,
 * for as long as one copy takes.
 */

#include <linux/genalloc.h>
#include <linux/mm.h>
#include <linux/random.h>
#include <linux/slab.h>
#include <linux/smp.h>
#include <linux/vmalloc.h>
#include <asm/text-patching.h>

#include "code.h"

/* Enough for most programs. Any other is compiled twice. */
#define BYTES_PER_INSTRUCTION 40

static struct gen_pool *area;

/* Fills whole pages of the area with @bytes, or with breakpoints if that is NULL. */
static int write_pages(void *start, const void *bytes, size_t size)
{
	size_t count = size / PAGE_SIZE;
	struct page **pages;
	void *alias;

	pages = kmalloc_array(count, sizeof(*pages), GFP_KERNEL);
	if (!pages)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		pages[i] = vmalloc_to_page(start + i * PAGE_SIZE);
	alias = vmap(pages, count, VM_MAP, PAGE_KERNEL);
	kfree(pages);
	if (!alias)
		return -ENOMEM;

	if (bytes)
		memcpy(alias, bytes, size);
	else
		memset(alias, INT3_INSN_OPCODE, size);

	/* vunmap() alone would leave the writable mapping in the TLBs for a while. */
	vunmap(alias);
	vm_unmap_aliases();
	/* The return from the interrupt makes each CPU forget what it has prefetched. */
	kick_all_cpus_sync();
	return 0;
}

static enum SpStatus lacks(const char *what, struct SpError *error)
{
	snprintf(error->message, sizeof(error->message), "there is no %s for its code", what);
	return SP_STATUS_OUT_OF_MEMORY;
}

static enum SpStatus compile_into(struct SpProgram *program, struct SpCompileOptions *options,
				  struct spm_code *code, size_t size, struct SpError *error)
{
	struct SpCodeBuffer buffer = { .size = PAGE_ALIGN(size) };
	unsigned long start = gen_pool_alloc(area, buffer.size);
	enum SpStatus status;

	if (!start)
		return lacks("room left in the module", error);

	buffer.executable = (void *)start;
	buffer.writable = kvmalloc(buffer.size, GFP_KERNEL_ACCOUNT);
	if (buffer.writable) {
		memset(buffer.writable, INT3_INSN_OPCODE, buffer.size);
		status = sp_compile(program, options, &buffer, error);
		if (!status && write_pages((void *)start, buffer.writable, buffer.size))
			status = lacks("memory", error);
		kvfree(buffer.writable);
	} else {
		status = lacks("memory", error);
	}

	if (status)
		gen_pool_free(area, start, buffer.size);
	else
		*code = (struct spm_code){ (void *)start, buffer.size };
	return status;
}

/**
 * spm_compile() - compiles a program, with the kernel's defences
 * @program: what to compile. After a failure it must not be run.
 * @options: the caller's choices, to which this adds the defences
 * @code: gets its pages, for spm_code_free()
 * @error: gets the cause of a failure
 *
 * Context: may sleep, and takes some 8 KiB of stack.
 * Return: the library's status.
 */
enum SpStatus spm_compile(struct SpProgram *program, struct SpCompileOptions *options,
			  struct spm_code *code, struct SpError *error)
{
	size_t instructions = sp_program_info(program).instructions;
	size_t guess = PAGE_SIZE / 2 + instructions * BYTES_PER_INSTRUCTION;
	enum SpStatus status;

	options->hardened = true;
	options->secret = get_random_u64() | 1;
	options->indirect_thunk = spm_indirect_thunk;
	options->return_thunk = spm_return_thunk;

	status = compile_into(program, options, code, guess, error);
	/* A guess that finds no room must not turn away a program that fits. */
	if (status == SP_STATUS_OUT_OF_MEMORY)
		status = compile_into(program, options, code, PAGE_SIZE, error);
	if (status == SP_STATUS_BUFFER_TOO_SMALL)
		status = compile_into(program, options, code, error->needed, error);
	return status;
}

/* No CPU may be in the code any more. Freeing what was never compiled does nothing. */
void spm_code_free(struct spm_code *code)
{
	if (!code->size)
		return;

	/* If this fails, the old code stays until the next program overwrites it. */
	write_pages(code->start, NULL, code->size);
	gen_pool_free(area, (unsigned long)code->start, code->size);
	code->size = 0;
}

size_t spm_code_held(void)
{
	return gen_pool_size(area) - gen_pool_avail(area);
}

int spm_code_init(void)
{
	/* The page with the prologue is left alone. */
	unsigned long function = (unsigned long)spm_compiled_code;
	unsigned long start = PAGE_ALIGN(function + L1_CACHE_BYTES);
	size_t size = PAGE_ALIGN_DOWN(function + spm_compiled_code_size) - start;
	int err;

	area = gen_pool_create(PAGE_SHIFT, NUMA_NO_NODE);
	if (!area)
		return -ENOMEM;

	err = write_pages((void *)start, NULL, size) ?:
	      gen_pool_add(area, start, size, NUMA_NO_NODE);
	if (err)
		gen_pool_destroy(area);
	return err;
}

void spm_code_exit(void)
{
	gen_pool_destroy(area);
}
