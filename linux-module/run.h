/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * A run on a CPU's instance. Every packet takes this path, so it is inline, and all that seldom
 * changes from one packet to the next is left to spm_prepare().
 */
#ifndef SPM_RUN_H
#define SPM_RUN_H

#include "internal.h"

bool spm_prepare(struct spm_cpu *cpu, unsigned long stack_pointer, u32 ifindex, u32 queue);
__cold void spm_note_fault(struct spm_context *context);

/*
 * Only its own CPU uses an instance, with softirqs off. So this needs no atomic operation: an
 * interrupt that comes between the test and the store has left again before the store.
 */
static __always_inline bool spm_enter(struct spm_cpu *cpu)
{
	if (unlikely(READ_ONCE(cpu->is_busy)))
		return false;
	WRITE_ONCE(cpu->is_busy, true);
	barrier();
	return true;
}

static __always_inline void spm_leave(struct spm_cpu *cpu)
{
	barrier();
	WRITE_ONCE(cpu->is_busy, false);
}

/* Calls an entry, unless it has no stack at all. Plain memory is the data of a @frame. */
static __always_inline enum SpStatus spm_call(const struct spm_entry *entry,
					      struct spm_context *context, bool has_stack,
					      struct SpPacket *frame, u64 *result)
{
	enum SpStatus status;

	if (unlikely(!has_stack))
		status = SP_STATUS_STACK_OVERFLOW;
	else if (entry->resizes_packets)
		status = sp_run_frame(context->instance, entry->index, frame, NULL, result,
				      &context->fault);
	else
		status = sp_run(context->instance, entry->index, frame->buffer + frame->offset,
				frame->len, result, &context->fault);

	context->runs++;
	if (unlikely(status))
		spm_note_fault(context);
	return status;
}

/**
 * spm_run_frame() - calls an entry on this CPU's instance
 * @entry: what to call
 * @frame: its memory or its packet. The room around a packet must hold no secret.
 * @ifindex: where that came in
 * @queue: and through which queue
 * @result: gets what it returned
 *
 * Context: softirqs are off.
 * Return: the run's status, which is SP_STATUS_BUSY if this has interrupted another.
 */
static __always_inline enum SpStatus spm_run_frame(const struct spm_entry *entry,
						   struct SpPacket *frame, u32 ifindex, u32 queue,
						   u64 *result)
{
	struct spm_cpu *cpu = this_cpu_ptr(entry->program->cpus);
	bool has_stack = true;
	enum SpStatus status;

	if (!spm_enter(cpu))
		return SP_STATUS_BUSY;
	if (unlikely(current_stack_pointer != cpu->stack_pointer || ifindex != cpu->ifindex ||
		     queue != cpu->queue))
		has_stack = spm_prepare(cpu, current_stack_pointer, ifindex, queue);
	status = spm_call(entry, &cpu->context, has_stack, frame, result);
	spm_leave(cpu);
	return status;
}

#endif /* SPM_RUN_H */
