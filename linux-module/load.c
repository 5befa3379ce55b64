// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * From a file to a program with its instances, and back to nothing.
 *
 * None of this takes a lock, so a long compile holds up nobody else.
 */

#include "internal.h"

#include <linux/ctype.h>
#include <linux/percpu.h>
#include <linux/random.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#define DEFAULT_FUEL		1000000
#define DEFAULT_CPU_HEAP	SZ_4M
#define COMPILE_MEMORY		SZ_256M
#define MAX_MAPS		1024
/* The instructions after which a task yields, and looks for a signal. */
#define POLL_INTERVAL		20000

#define KNOWN_FLAGS (STILLPOINT_LOAD_REPLACE | STILLPOINT_LOAD_DISCARD | STILLPOINT_LOAD_FAST | \
		     STILLPOINT_LOAD_ALL_ENTRIES | STILLPOINT_LOAD_SHARED_GLOBALS)

static_assert(STILLPOINT_ELF == SP_FORMAT_ELF && STILLPOINT_BYTECODE == SP_FORMAT_BYTECODE &&
	      STILLPOINT_ASSEMBLY == SP_FORMAT_ASSEMBLY);

/* What is needed only while loading. */
struct loader {
	struct spm_request *request;
	struct spm_program *program;
	struct SpSource source;
	struct SpCompileOptions options;
	struct SpLimits limits;
	int err;

	const char *entries[STILLPOINT_MAX_ENTRIES];
	char names[STILLPOINT_MAX_ENTRIES][STILLPOINT_NAME_SIZE];
	struct SpMapBinding bindings[MAX_MAPS];
};

/* A name from the program's file is listed and compared as it is, so it has to be plain. */
static int copy_name(struct spm_request *request, char *to, struct SpText name)
{
	if (name.len >= STILLPOINT_NAME_SIZE)
		return spm_refuse(request, -ENAMETOOLONG, "the name %.40s... has over %d bytes",
				  name.start, STILLPOINT_NAME_SIZE - 1);
	for (size_t i = 0; i < name.len; i++) {
		if (!isascii(name.start[i]) || !isgraph(name.start[i]))
			return spm_refuse(request, -EINVAL, "the name %*pE is not printable ASCII",
					  (int)name.len, name.start);
	}
	memcpy_and_pad(to, STILLPOINT_NAME_SIZE, name.start, name.len, 0);
	return 0;
}

static int add_entry(struct loader *loader, struct SpText name)
{
	size_t count = loader->source.entry_count;

	if (count == STILLPOINT_MAX_ENTRIES)
		return spm_refuse(loader->request, -E2BIG, "it has over %d entries: name fewer",
				  STILLPOINT_MAX_ENTRIES);
	loader->entries[count] = loader->names[count];
	loader->source.entry_count++;
	return copy_name(loader->request, loader->names[count], name);
}

static bool is_supported(enum SpEntryKind kind)
{
	return kind == SP_ENTRY_KIND_MEMORY || kind == SP_ENTRY_KIND_XDP;
}

static void add_function(void *context, struct SpText name, enum SpEntryKind kind)
{
	struct loader *loader = context;

	if (!loader->err && is_supported(kind))
		loader->err = add_entry(loader, name);
}

static int choose_entries(struct loader *loader)
{
	struct spm_request *request = loader->request;
	const struct stillpoint_buffer *wanted = &request->load.entries;
	char *names;
	int err = 0;

	if (request->load.flags & STILLPOINT_LOAD_ALL_ENTRIES) {
		enum SpStatus status = sp_list_functions(&spm_allocator, &loader->source,
							 add_function, loader, &request->error);

		return spm_outcome(request, status) ?: loader->err;
	}

	names = spm_copy_in(wanted, 0, 1);
	if (IS_ERR(names))
		return PTR_ERR(names);
	for (char *name = names; !err && name < names + wanted->len; name += strlen(name) + 1)
		err = add_entry(loader, (struct SpText){ name, strlen(name) });
	kvfree(names);
	return err;
}

static int link_program(struct loader *loader)
{
	struct spm_request *request = loader->request;
	struct SpSource *source = &loader->source;
	void *bytes = spm_copy_in(&request->load.source, 0, 0);
	int err;

	if (IS_ERR(bytes))
		return PTR_ERR(bytes);

	source->bytes = bytes;
	source->len = request->load.source.len;
	source->format = request->load.format;
	source->entries = loader->entries;
	source->platform = &spm_platform;
	source->shared_globals = request->load.flags & STILLPOINT_LOAD_SHARED_GLOBALS;
	source->on_poll = spm_on_poll;
	source->poll_interval = POLL_INTERVAL;

	err = choose_entries(loader);
	if (!err)
		err = spm_outcome(request, sp_load(&spm_allocator, source,
						   &loader->program->compiled, &request->error));
	kvfree(bytes);
	return err;
}

static noinline_for_stack int describe(struct spm_request *request, struct spm_program *program)
{
	struct SpProgramInfo info = sp_program_info(program->compiled);
	struct SpEntryInfo entry;
	struct SpMapInfo map;
	int err = 0;

	if (info.maps > MAX_MAPS)
		return spm_refuse(request, -E2BIG, "it has over %d maps", MAX_MAPS);
	program->entries = kvcalloc(info.entries, sizeof(*program->entries), GFP_KERNEL_ACCOUNT);
	program->maps = kvcalloc(info.maps, sizeof(*program->maps), GFP_KERNEL_ACCOUNT);
	if (!program->entries || !program->maps)
		return -ENOMEM;
	program->entry_count = info.entries;
	program->map_count = info.maps;

	for (size_t i = 0; !err && sp_program_entry(program->compiled, i, &entry); i++) {
		struct spm_entry *ours = &program->entries[i];

		ours->program = program;
		ours->index = i;
		ours->is_xdp = entry.kind == SP_ENTRY_KIND_XDP;
		ours->resizes_packets = ours->is_xdp && info.resizes_packets;
		err = copy_name(request, ours->name, entry.name);
		if (!err && !is_supported(entry.kind))
			err = spm_refuse(request, -EOPNOTSUPP,
					 "%s takes neither memory nor an xdp_md", ours->name);
	}
	for (size_t i = 0; !err && sp_program_map(program->compiled, i, &map); i++) {
		program->maps[i].definition = map.definition;
		program->has_spin_lock |= map.definition.has_lock;
		err = copy_name(request, program->maps[i].name, map.name);
	}
	return err;
}

static int compile(struct loader *loader)
{
	struct spm_request *request = loader->request;
	struct spm_program *program = loader->program;

	loader->options.fast = request->load.flags & STILLPOINT_LOAD_FAST;
	loader->options.metered = true;
	loader->options.memory = COMPILE_MEMORY;
	return spm_outcome(request, spm_compile(program->compiled, &loader->options, &program->code,
						&request->error));
}

/* Shared globals, and the ids of a program's own functions and maps, mean nothing to another. */
static bool can_be_inherited(const struct spm_map *map)
{
	u32 type = map->definition.map_type;

	return map->name[0] != '.' && type != BPF_MAP_TYPE_PROG_ARRAY &&
	       type != BPF_MAP_TYPE_ARRAY_OF_MAPS && type != BPF_MAP_TYPE_HASH_OF_MAPS;
}

static bool are_alike(const struct SpMapDefinition *a, const struct SpMapDefinition *b)
{
	return a->map_type == b->map_type && a->key_size == b->key_size &&
	       a->value_size == b->value_size && a->max_entries == b->max_entries &&
	       a->flags == b->flags && a->has_lock == b->has_lock &&
	       a->lock_offset == b->lock_offset;
}

/* Fills in a binding for each map that the program takes over from @old, and gives their number. */
static int inherit_maps(struct loader *loader, struct spm_program *old)
{
	struct spm_program *program = loader->program;
	int count = 0;

	for (size_t i = 0; old && i < program->map_count; i++) {
		struct spm_map *map = &program->maps[i], *was = spm_find_map(old, map->name);

		if (!was || !was->shared || !can_be_inherited(map))
			continue;
		if (are_alike(&map->definition, &was->definition))
			loader->bindings[count++] = (struct SpMapBinding){
				.index = i, .shared = was->shared
			};
		else if (!(loader->request->load.flags & STILLPOINT_LOAD_DISCARD))
			return spm_refuse(loader->request, -EINVAL,
					  "the map %s is defined otherwise, and would be emptied",
					  map->name);
	}
	return count;
}

/* Makes an instance with the first @bound bindings. Its values of per-CPU maps are at @slot. */
static int make_instance(struct loader *loader, struct spm_context *context, size_t bound, u32 slot)
{
	struct spm_request *request = loader->request;
	enum SpStatus status;

	/* The last value is the task instance's, which packets may interrupt. */
	loader->limits.cpus = nr_cpu_ids + 1;
	loader->limits.secret = get_random_u64();
	loader->limits.maps_bytes = request->load.maps;
	status = sp_instance_with_maps(loader->program->compiled, &loader->limits, context,
				       loader->bindings, bound, &context->instance,
				       &request->error);
	return spm_outcome(request, status ?: sp_set_cpu(context->instance, slot));
}

/* Fills in a binding for each map of @instance, and gives their number. */
static int share_maps(struct loader *loader, struct SpInstance *instance)
{
	struct spm_request *request = loader->request;
	struct spm_program *program = loader->program;
	int count = 0;

	for (size_t i = 0; i < program->map_count; i++) {
		struct spm_map *map = &program->maps[i];
		enum SpStatus status;

		/* A map that no code uses is made only now, and may be one that cannot be. */
		status = sp_map_share(instance, map->name, &map->shared, &request->error);
		if (status == SP_STATUS_OUT_OF_MEMORY)
			return spm_outcome(request, status);
		if (!status)
			loader->bindings[count++] = (struct SpMapBinding){
				.index = i, .shared = map->shared
			};
	}
	return count;
}

/* The first instance makes the maps that are not inherited, and the others are given them. */
static int make_instances(struct loader *loader, struct spm_program *old)
{
	const struct stillpoint_load *load = &loader->request->load;
	struct spm_program *program = loader->program;
	int bound = inherit_maps(loader, old);
	unsigned int cpu;

	if (bound < 0)
		return bound;

	loader->limits = (struct SpLimits){
		.fuel = load->fuel ?: DEFAULT_FUEL,
		.reserved = true,
		.heap_bytes = load->cpu_heap ?: DEFAULT_CPU_HEAP,
		.loans_bytes = SZ_256K,
		.handles_bytes = SZ_16K,
		.pause_work = SZ_256K,
	};
	for_each_possible_cpu(cpu) {
		struct spm_context *context = &per_cpu_ptr(program->cpus, cpu)->context;
		int err = make_instance(loader, context, bound, cpu);

		if (err)
			return err;
		if (cpu == cpumask_first(cpu_possible_mask))
			bound = share_maps(loader, context->instance);
		if (bound < 0)
			return bound;
	}

	loader->limits = (struct SpLimits){ .heap_bytes = load->task_heap };
	return make_instance(loader, &program->task.context, bound, nr_cpu_ids);
}

static struct spm_program *create(const char *name)
{
	struct spm_program *program = kvzalloc(sizeof(*program), GFP_KERNEL_ACCOUNT);

	if (!program)
		return NULL;
	program->cpus = alloc_percpu_gfp(struct spm_cpu, GFP_KERNEL_ACCOUNT);
	if (!program->cpus) {
		kvfree(program);
		return NULL;
	}
	strscpy(program->name, name);
	kref_init(&program->references);
	init_waitqueue_head(&program->event_readers);
	spm_log_init(&program->log);
	spm_runs_init(program);
	return program;
}

/* Frees a program that nothing runs any more, however far its load has come. */
void spm_destroy(struct spm_program *program)
{
	unsigned int cpu;

	spm_runs_exit(program);
	spm_log_exit(&program->log);

	sp_instance_free(program->task.context.instance);
	for_each_possible_cpu(cpu)
		sp_instance_free(per_cpu_ptr(program->cpus, cpu)->context.instance);
	for (size_t i = 0; i < program->map_count; i++)
		sp_shared_map_free(program->maps[i].shared);
	sp_program_free(program->compiled);
	spm_code_free(&program->code);

	kvfree(program->maps);
	kvfree(program->entries);
	free_percpu(program->cpus);
	kvfree(program);
}

static int check(struct spm_request *request)
{
	const struct stillpoint_load *load = &request->load;
	const char *name = request->head.program;

	while (isascii(*name) && (isalnum(*name) || *name == '_' || *name == '-' || *name == '.'))
		name++;
	if (*name || name == request->head.program)
		return spm_refuse(request, -EINVAL, "a name has letters, digits, '_', '-' and '.'");
	if (load->flags & ~KNOWN_FLAGS || load->format > STILLPOINT_ASSEMBLY)
		return spm_refuse(request, -EINVAL, "a flag or the format is unknown");
	if (load->flags & STILLPOINT_LOAD_ALL_ENTRIES && load->entries.len)
		return spm_refuse(request, -EINVAL, "it asks for all entries, and names some");
	if (load->source.len > STILLPOINT_MAX_SOURCE)
		return spm_refuse(request, -E2BIG, "the file has over %d bytes",
				  STILLPOINT_MAX_SOURCE);
	if (load->entries.len > STILLPOINT_MAX_ENTRIES * STILLPOINT_NAME_SIZE)
		return spm_refuse(request, -E2BIG, "it names too many entries");
	if (load->fuel > STILLPOINT_MAX_FUEL)
		return spm_refuse(request, -ERANGE, "the most fuel is %d", STILLPOINT_MAX_FUEL);
	if (load->cpu_heap > STILLPOINT_MAX_CPU_HEAP)
		return spm_refuse(request, -ERANGE, "the largest heap for a CPU is %d bytes",
				  STILLPOINT_MAX_CPU_HEAP);
	if (load->task_heap > SZ_1T || load->maps > SZ_1T)
		return spm_refuse(request, -ERANGE, "no limit may be over 1 TiB");
	return 0;
}

/* Loads a program, in the place of @old unless that is NULL. A failure changes nothing. */
int spm_load(struct spm_request *request, struct spm_program *old)
{
	struct spm_program *program;
	struct loader *loader;
	int err = check(request);

	if (err)
		return err;
	program = create(request->head.program);
	if (!program)
		return -ENOMEM;

	loader = kvzalloc(sizeof(*loader), GFP_KERNEL_ACCOUNT);
	if (loader) {
		loader->request = request;
		loader->program = program;
		err = link_program(loader) ?: describe(request, program) ?: compile(loader) ?:
		      make_instances(loader, old) ?: spm_publish(request, program, old);
		kvfree(loader);
	} else {
		err = -ENOMEM;
	}
	if (err)
		spm_program_put(program);
	return err;
}
