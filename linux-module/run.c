// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Running a program, and giving its collectors idle time.
 *
 * A program has two kinds of instance, which share its maps.
 *
 * Each CPU has one, which is used with softirqs off. Its memory is reserved, so it never calls the
 * allocator, and its fuel ends a run even if interrupts are off too. What interrupts a run finds
 * the instance busy.
 *
 * The task instance is used under a mutex, and may sleep. It takes memory as it goes, and has no
 * limit of fuel. At its polls it yields, and a signal ends it.
 */

#include "run.h"

#include <linux/if_ether.h>
#include <linux/random.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <net/flow.h>

/*
 * The stack that a run must leave for what is called at its deepest point: the callbacks below and
 * the entry of an interrupt; an interrupt's handler, which stays on the stack of a softirq; and
 * the allocator, which may reclaim memory.
 */
#define STACK_FOR_CALLBACKS	SZ_2K
#define STACK_FOR_HANDLER	(3 * SZ_1K)
#define STACK_FOR_RECLAIM	(3 * SZ_1K)

/* An instance that has not run for this long is idle. */
#define QUIET_JIFFIES		msecs_to_jiffies(10)
/* A collector with nothing to do is asked this often again: in time it looks for garbage. */
#define IDLE_MOMENTS		1024

static struct spm_task *task_of(struct spm_context *context)
{
	struct spm_task *task = &context->program->task;

	return context == &task->context ? task : NULL;
}

/* A run cannot be suspended and go on later. So job control and the freezer wait until it ends. */
static noinline bool has_ending_signal(void)
{
	sigset_t pending;

	sigorsets(&pending, &current->pending.signal, &current->signal->shared_pending.signal);
	sigandnsets(&pending, &pending, &current->blocked);
	sigdelsetmask(&pending, SIG_KERNEL_STOP_MASK | sigmask(SIGCONT));
	return !sigisemptyset(&pending);
}

static __always_inline int reason_to_stop(struct spm_program *program)
{
	if (unlikely(task_sigpending(current)) && has_ending_signal())
		return -EINTR;
	return READ_ONCE(program->is_retired) ? -ESTALE : 0;
}

bool spm_on_poll(void *opaque)
{
	struct spm_context *context = opaque;

	if (!task_of(context))
		return true;
	cond_resched();
	context->interruption = reason_to_stop(context->program);
	return !context->interruption;
}

static void on_write(void *opaque, const char *text, size_t len)
{
	struct spm_context *context = opaque;
	struct spm_task *task = task_of(context);

	if (!task) {
		spm_log(&context->program->log, false, text, len);
		return;
	}
	if (task->output_len < task->output_size)
		memcpy(task->output + task->output_len, text,
		       min(len, task->output_size - task->output_len));
	task->output_len += len;
}

static void on_print(void *context, const char *message, size_t len)
{
	on_write(context, message, len);
	if (task_of(context) && (!len || message[len - 1] != '\n'))
		on_write(context, "\n", 1);
}

static void on_event(void *opaque, size_t map, bool wakes)
{
	struct spm_context *context = opaque;

	if (wakes && wq_has_sleeper(&context->program->event_readers))
		wake_up_interruptible_all(&context->program->event_readers);
}

static u64 now_ns(void *context)
{
	return ktime_get_mono_fast_ns();
}

static u64 boot_ns(void *context)
{
	return ktime_get_boot_fast_ns();
}

static u64 tai_ns(void *context)
{
	return ktime_get_tai_fast_ns();
}

static u32 random(void *context)
{
	return get_random_u32();
}

const struct SpPlatform spm_platform = {
	.linux_helpers = true,
	.now_ns = now_ns,
	.boot_ns = boot_ns,
	.tai_ns = tai_ns,
	.random = random,
	.print = on_print,
	.write = on_write,
	.submitted = on_event,
};

/*
 * Gives the next runs what is left of the stack below @here, less @spare, and tells whether that
 * is any. It is none on a stack that is not known.
 */
static bool set_stack(struct spm_context *context, unsigned long here, size_t spare)
{
	unsigned long left = here - (unsigned long)end_of_stack(current);

	if (left >= THREAD_SIZE) {
		void *top_word = raw_cpu_read(pcpu_hot.hardirq_stack_ptr);

		left = here - (unsigned long)(top_word + sizeof(long) - IRQ_STACK_SIZE);
		if (left >= IRQ_STACK_SIZE)
			left = 0;
		spare += STACK_FOR_HANDLER;
	}
	if (left <= spare) {
		/* The library would need some even to say so. */
		strscpy(context->fault.message, "stack overflow before the program started");
		return false;
	}
	sp_set_stack(context->instance, left - spare);
	return true;
}

void spm_note_fault(struct spm_context *context)
{
	const char *message = context->fault.message;

	if (context->interruption)
		return;
	context->faults++;
	spm_log(&context->program->log, true, message, strlen(message));
}

static void queue_idle_work(struct spm_cpu *cpu, unsigned long delay)
{
	WRITE_ONCE(cpu->is_idle_work_queued, true);
	queue_delayed_work_on(cpu->number, system_wq, &cpu->idle_work, delay);
}

/* Readies an instance for runs from this place, and tells whether they have any stack there. */
bool spm_prepare(struct spm_cpu *cpu, unsigned long stack_pointer, u32 ifindex, u32 queue)
{
	if (!set_stack(&cpu->context, stack_pointer, STACK_FOR_CALLBACKS))
		return false;
	cpu->stack_pointer = stack_pointer;

	if (ifindex != cpu->ifindex || queue != cpu->queue) {
		sp_set_ingress(cpu->context.instance, ifindex, queue);
		cpu->ifindex = ifindex;
		cpu->queue = queue;
	}
	if (!READ_ONCE(cpu->is_idle_work_queued))
		queue_idle_work(cpu, QUIET_JIFFIES);
	return true;
}

/*
 * Lets the collector make one short pause, unless the instance has run since the last call. Gives
 * the jiffies until the next call, or -1 if none is wanted before another run.
 */
static long give_idle_moment(struct spm_context *context)
{
	if (context->runs != context->runs_when_idle) {
		context->runs_when_idle = context->runs;
		context->idle_moments = IDLE_MOMENTS;
	} else if (sp_idle(context->instance)) {
		return 0;
	} else if (context->idle_moments) {
		context->idle_moments--;
	}
	return context->idle_moments ? (long)QUIET_JIFFIES : -1;
}

static void cpu_idle_work(struct work_struct *work)
{
	struct spm_cpu *cpu = container_of(work, struct spm_cpu, idle_work.work);

	local_bh_disable();
	/* Unless this goes on, the next run has to prepare, and so queues it again. */
	WRITE_ONCE(cpu->is_idle_work_queued, false);
	WRITE_ONCE(cpu->stack_pointer, 0);

	/* The work of a CPU that has gone offline runs on another. */
	if (cpu->number == smp_processor_id() && spm_enter(cpu)) {
		long delay = give_idle_moment(&cpu->context);

		if (delay >= 0)
			queue_idle_work(cpu, delay);
		spm_leave(cpu);
	}
	local_bh_enable();
}

static void task_idle_work(struct work_struct *work)
{
	struct spm_task *task = container_of(work, struct spm_task, idle_work.work);
	long delay;

	/* Whoever has the lock queues this again. */
	if (!mutex_trylock(&task->lock))
		return;
	delay = give_idle_moment(&task->context);
	if (delay >= 0)
		queue_delayed_work(system_unbound_wq, &task->idle_work, delay);
	mutex_unlock(&task->lock);
}

static void unlock_task(struct spm_task *task)
{
	mutex_unlock(&task->lock);
	queue_delayed_work(system_unbound_wq, &task->idle_work, QUIET_JIFFIES);
}

void spm_runs_init(struct spm_program *program)
{
	unsigned int number;

	for_each_possible_cpu(number) {
		struct spm_cpu *cpu = per_cpu_ptr(program->cpus, number);

		cpu->context.program = program;
		cpu->number = number;
		INIT_DELAYED_WORK(&cpu->idle_work, cpu_idle_work);
	}
	program->task.context.program = program;
	mutex_init(&program->task.lock);
	INIT_DELAYED_WORK(&program->task.idle_work, task_idle_work);
}

void spm_runs_exit(struct spm_program *program)
{
	unsigned int number;

	for_each_possible_cpu(number)
		cancel_delayed_work_sync(&per_cpu_ptr(program->cpus, number)->idle_work);
	cancel_delayed_work_sync(&program->task.idle_work);
	mutex_destroy(&program->task.lock);
}

static void report_fault(struct stillpoint_run *run, const struct spm_context *context)
{
	run->faulted = 1;
	run->result = 0;
	strscpy(run->head.message, context->fault.message);
}

static noinline int run_on_cpu(struct stillpoint_run *run, const struct spm_entry *entry,
			       struct SpPacket *frame)
{
	for (u32 left = run->repeat ?: 1;;) {
		enum SpStatus status;
		int err;

		local_bh_disable();
		status = spm_run_frame(entry, frame, LOOPBACK_IFINDEX, 0, &run->result);
		if (unlikely(status)) {
			if (status != SP_STATUS_BUSY)
				report_fault(run, &this_cpu_ptr(entry->program->cpus)->context);
			local_bh_enable();
			return run->faulted ? 0 : -EBUSY;
		}
		local_bh_enable();

		if (!--left)
			return 0;
		if (need_resched())
			cond_resched();
		err = reason_to_stop(entry->program);
		if (err)
			return err;
	}
}

static int run_in_task(struct stillpoint_run *run, const struct spm_entry *entry,
		       struct SpPacket *frame)
{
	struct spm_task *task = &entry->program->task;
	char *output = kvmalloc(run->output.size, GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	bool has_stack;
	size_t printed;
	int err = 0;

	if (!output)
		return -ENOMEM;
	if (mutex_lock_interruptible(&task->lock)) {
		kvfree(output);
		return -ERESTARTSYS;
	}

	task->output = output;
	task->output_size = run->output.size;
	task->output_len = 0;
	task->context.interruption = 0;
	has_stack = set_stack(&task->context, current_stack_pointer,
			      STACK_FOR_CALLBACKS + STACK_FOR_RECLAIM);
	for (u32 left = run->repeat ?: 1; left && !err && !run->faulted; left--) {
		enum SpStatus status = spm_call(entry, &task->context, has_stack, frame,
						&run->result);

		err = task->context.interruption;
		if (status && !err)
			report_fault(run, &task->context);
		if (!status && left > 1)
			err = reason_to_stop(entry->program);
		cond_resched();
	}
	printed = task->output_len;
	task->output_size = 0;
	unlock_task(task);

	if (spm_append(&run->output, output, min_t(size_t, printed, run->output.size)))
		err = -EFAULT;
	run->output.len = min_t(size_t, printed, U32_MAX);
	kvfree(output);
	return err;
}

static struct spm_entry *entry_to_run(struct spm_program *program, const char *name)
{
	if (*name)
		return spm_find_entry(program, name, false);
	return spm_find_entry(program, "entry", false) ?: spm_find_entry(program, "main", false) ?:
	       spm_find_entry(program, "", false);
}

static int check_run(struct spm_request *request, const struct spm_entry *entry)
{
	const struct stillpoint_run *run = &request->run;

	if (run->flags & ~STILLPOINT_ON_CPU || run->reserved)
		return spm_refuse(request, -EINVAL, "a flag is unknown");
	if (!entry && *run->entry)
		return spm_refuse(request, -ENOENT, "it has no entry %s", run->entry);
	if (!entry)
		return spm_refuse(request, -ENOENT, "it has several entries: name one");
	if (run->memory.len > STILLPOINT_MAX_MEMORY || run->output.size > STILLPOINT_MAX_OUTPUT)
		return spm_refuse(request, -E2BIG, "the memory or the output has over %d bytes",
				  STILLPOINT_MAX_MEMORY);
	if (entry->is_xdp && run->memory.len < ETH_HLEN)
		return spm_refuse(request, -EMSGSIZE, "%s takes a frame of at least %d bytes",
				  entry->name, ETH_HLEN);
	return 0;
}

int spm_run(struct spm_request *request, struct spm_program *program)
{
	struct stillpoint_run *run = &request->run;
	const struct spm_entry *entry = entry_to_run(program, run->entry);
	struct SpPacket frame = { .size = run->memory.len, .len = run->memory.len };
	int err = check_run(request, entry);
	u64 start;

	if (err)
		return err;
	if (entry->is_xdp) {
		frame.offset = SP_HEADROOM;
		frame.size = sp_frame_buffer_size(SP_ENTRY_KIND_XDP, frame.len);
	}
	frame.buffer = spm_copy_in(&run->memory, frame.offset,
				   frame.size - frame.offset - frame.len);
	if (IS_ERR(frame.buffer))
		return PTR_ERR(frame.buffer);

	run->faulted = 0;
	run->output.len = 0;
	start = ktime_get_ns();
	/* A packet would wait in vain for a lock whose holder sleeps, or is interrupted. */
	if (run->flags & STILLPOINT_ON_CPU || entry->is_xdp || program->has_spin_lock)
		err = run_on_cpu(run, entry, &frame);
	else
		err = run_in_task(run, entry, &frame);
	run->duration_ns = ktime_get_ns() - start;

	run->memory.len = 0;
	err = err ?: spm_append(&run->memory, frame.buffer + frame.offset, frame.len);
	kvfree(frame.buffer);
	if (err == -ESTALE)
		return spm_refuse(request, err, "it was unloaded or replaced meanwhile");
	return err;
}

int spm_heap(struct spm_request *request, struct spm_program *program)
{
	struct stillpoint_heap *heap = &request->heap;
	struct SpHeapStats stats = {};
	int err = 0;

	if (heap->flags & ~(u64)STILLPOINT_ON_CPU)
		return spm_refuse(request, -EINVAL, "a flag is unknown");

	if (heap->flags) {
		struct spm_cpu *cpu;

		local_bh_disable();
		cpu = this_cpu_ptr(program->cpus);
		if (spm_enter(cpu)) {
			stats = sp_heap_stats(cpu->context.instance);
			spm_leave(cpu);
		} else {
			err = -EBUSY;
		}
		local_bh_enable();
	} else {
		if (mutex_lock_interruptible(&program->task.lock))
			return -ERESTARTSYS;
		stats = sp_heap_stats(program->task.context.instance);
		unlock_task(&program->task);
	}

	heap->collections = stats.collections;
	heap->moved_objects = stats.moved_objects;
	heap->used_bytes = stats.used_bytes;
	heap->max_pause_ns = stats.max_pause_ns;
	return err;
}
