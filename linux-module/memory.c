// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The library's allocator, with one limit for all that it holds.
 */

#include <linux/atomic.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "memory.h"

#define SPM_GFP (GFP_KERNEL_ACCOUNT | __GFP_NOWARN)

static unsigned int max_memory_mb;
module_param(max_memory_mb, uint, 0644);
MODULE_PARM_DESC(max_memory_mb, "The memory of all programs together (default: half of RAM)");

static atomic_long_t held;

size_t spm_memory_held(void)
{
	return atomic_long_read(&held);
}

static bool charge(size_t bytes)
{
	size_t limit = (size_t)READ_ONCE(max_memory_mb) * SZ_1M ?: totalram_pages() * PAGE_SIZE / 2;

	if (bytes > limit)
		return false;
	if (atomic_long_add_return(bytes, &held) <= limit)
		return true;
	atomic_long_sub(bytes, &held);
	return false;
}

/*
 * kmalloc() aligns a block to the largest power of two that divides its size, and vmalloc() to a
 * page. For more than that the block is cut out of a larger one, whose address is kept before it.
 * Neither sum wraps, since the library asks for no more than half of the address space.
 */
static size_t padded(size_t size, size_t align)
{
	return align <= PAGE_SIZE ? ALIGN(size, align) : ALIGN(size, PAGE_SIZE) + align;
}

static void *spm_allocate(void *context, size_t size, size_t align)
{
	size_t bytes = padded(size, align);
	unsigned int flags;
	void **block;
	void *start;

	if (WARN_ON_ONCE(in_interrupt() || irqs_disabled()))
		return NULL;

	/* A load or a compile has no other point at which it yields, or can be killed. */
	cond_resched();
	if (fatal_signal_pending(current) || !charge(bytes))
		return NULL;

	/* Most of the stack may be in use, and swapping out could need more than is left. */
	flags = memalloc_noio_save();
	start = kvmalloc(bytes, SPM_GFP);
	memalloc_noio_restore(flags);
	if (!start) {
		atomic_long_sub(bytes, &held);
		return NULL;
	}
	if (align <= PAGE_SIZE)
		return start;

	block = PTR_ALIGN(start + 1, align);
	block[-1] = start;
	return block;
}

static void spm_free(void *context, void *block, size_t size, size_t align)
{
	kvfree(align <= PAGE_SIZE ? block : ((void **)block)[-1]);
	atomic_long_sub(padded(size, align), &held);
}

const struct SpAllocator spm_allocator = { .allocate = spm_allocate, .free = spm_free };
