// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The table of programs.
 */

#include "internal.h"

#include <linux/netdevice.h>
#include <linux/rtnetlink.h>

static DEFINE_MUTEX(programs_lock);
/* It has one reference to each. */
static LIST_HEAD(programs);

static struct spm_program *find(const char *name)
{
	struct spm_program *program;

	list_for_each_entry(program, &programs, link) {
		if (!strcmp(program->name, name))
			return program;
	}
	return NULL;
}

struct spm_program *spm_program_get(const char *name)
{
	struct spm_program *program;

	guard(mutex)(&programs_lock);
	program = find(name);
	if (program)
		kref_get(&program->references);
	return program;
}

static void release(struct kref *references)
{
	spm_destroy(container_of(references, struct spm_program, references));
}

/* It may sleep. */
void spm_program_put(struct spm_program *program)
{
	kref_put(&program->references, release);
}

/* With an empty @name, it is the only candidate. */
struct spm_entry *spm_find_entry(struct spm_program *program, const char *name, bool only_xdp)
{
	struct spm_entry *found = NULL;

	for (size_t i = 0; i < program->entry_count; i++) {
		struct spm_entry *entry = &program->entries[i];

		if ((only_xdp && !entry->is_xdp) || (*name && strcmp(entry->name, name)))
			continue;
		if (found)
			return NULL;
		found = entry;
	}
	return found;
}

struct spm_map *spm_find_map(struct spm_program *program, const char *name)
{
	for (size_t i = 0; i < program->map_count; i++) {
		if (!strcmp(program->maps[i].name, name))
			return &program->maps[i];
	}
	return NULL;
}

/*
 * Takes a program out of the table. Its attachments go under the same hold of RTNL that sets
 * @is_retired, so it gets no new one. They move to @heir, if there is one.
 */
static int retire(struct spm_request *request, struct spm_program *program,
		  struct spm_program *heir)
{
	int err = 0;

	lockdep_assert_held(&programs_lock);
	if (program->is_retired)
		return spm_refuse(request, -ESTALE, "it was unloaded or replaced meanwhile");

	rtnl_lock();
	if (heir)
		err = spm_move_attachments(request, program, heir);
	else
		spm_detach_all(program);
	WRITE_ONCE(program->is_retired, !err);
	rtnl_unlock();
	if (err)
		return err;

	if (heir)
		list_add(&heir->link, &program->link);
	list_del(&program->link);
	wake_up_all(&program->event_readers);

	/* This also outlasts the packets of attachments that have gone earlier. */
	synchronize_net();
	spm_program_put(program);
	return 0;
}

/* Puts @new in the table, in the place of @old if any. Success takes the caller's reference. */
int spm_publish(struct spm_request *request, struct spm_program *new, struct spm_program *old)
{
	guard(mutex)(&programs_lock);
	if (old)
		return retire(request, old, new);
	if (find(new->name))
		return spm_refuse(request, -EEXIST, "there is a program %s already", new->name);
	if (list_count_nodes(&programs) == STILLPOINT_MAX_PROGRAMS)
		return spm_refuse(request, -ENOSPC, "there are %d programs already",
				  STILLPOINT_MAX_PROGRAMS);
	list_add_tail(&new->link, &programs);
	return 0;
}

int spm_unload(struct spm_request *request, struct spm_program *program)
{
	guard(mutex)(&programs_lock);
	return retire(request, program, NULL);
}

void spm_unload_all(void)
{
	struct spm_program *program, *next;

	guard(mutex)(&programs_lock);
	list_for_each_entry_safe(program, next, &programs, link)
		retire(NULL, program, NULL);
}

static void list_counters(struct seq_file *file, struct spm_program *program)
{
	u64 runs = READ_ONCE(program->task.context.runs);
	u64 faults = READ_ONCE(program->task.context.faults);
	u64 verdicts[XDP_TX + 1] = {}, missed = 0;
	unsigned int number;

	for_each_possible_cpu(number) {
		struct spm_cpu *cpu = per_cpu_ptr(program->cpus, number);

		runs += READ_ONCE(cpu->context.runs);
		faults += READ_ONCE(cpu->context.faults);
		missed += READ_ONCE(cpu->missed);
		for (int i = 0; i <= XDP_TX; i++)
			verdicts[i] += READ_ONCE(cpu->verdicts[i]);
	}
	seq_printf(file, "%s: runs %llu faults %llu\n", program->name, runs, faults);
	seq_printf(file, "  packets: pass %llu drop %llu tx %llu aborted %llu missed %llu\n",
		   verdicts[XDP_PASS], verdicts[XDP_DROP], verdicts[XDP_TX], verdicts[XDP_ABORTED],
		   missed);
}

int spm_list(struct seq_file *file, void *unused)
{
	struct spm_program *program;

	guard(mutex)(&programs_lock);
	list_for_each_entry(program, &programs, link) {
		list_counters(file, program);
		for (size_t i = 0; i < program->entry_count; i++)
			seq_printf(file, "  entry %s%s\n", program->entries[i].name,
				   program->entries[i].is_xdp ? " (xdp)" : "");
		for (size_t i = 0; i < program->map_count; i++)
			seq_printf(file, "  map %s\n", program->maps[i].name);
		spm_list_attachments(file, program);
	}
	seq_printf(file, "memory %zu code %zu\n", spm_memory_held(), spm_code_held());
	return 0;
}
