// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Reading and writing a program's maps, and taking its events.
 *
 * No program ever waits for an operation on a shared map, so all of this may sleep while packets
 * go on.
 */

#include "internal.h"

#include <linux/sched/signal.h>
#include <linux/slab.h>

/* A program can submit an event without waking its reader. */
#define EVENT_POLL_JIFFIES (HZ / 10)

/* Where a visitor writes. The library cannot be told to stop, so the first error stays here. */
struct sink {
	struct stillpoint_buffer *buffer;
	size_t key_size;
	int err;
};

static void put_key(void *context, const void *key, const void *value)
{
	struct sink *sink = context;

	sink->err = sink->err ?: spm_append(sink->buffer, key, sink->key_size);
	cond_resched();
}

static void put_record(void *context, const void *record, size_t len)
{
	struct sink *sink = context;

	sink->err = spm_append(sink->buffer, record, len);
}

static int list_keys(struct spm_request *request, struct SpSharedMap *map)
{
	struct sink sink = { &request->map.key, request->map.key_size };
	enum SpStatus status;

	request->map.key.len = 0;
	status = sp_shared_map_for_each(map, SP_EVERY_CPU, put_key, &sink, &request->error);
	return spm_outcome(request, status) ?: sink.err;
}

static int take_event(struct spm_request *request, struct spm_program *program,
		      struct SpSharedMap *map)
{
	DEFINE_WAIT_FUNC(wait, woken_wake_function);
	u32 capacity = request->map.type == BPF_MAP_TYPE_RINGBUF ? request->map.max_entries :
								   STILLPOINT_PERF_BUFFER;
	struct sink sink = { &request->map.value };
	enum SpStatus status;

	/* A record cannot be put back, so there has to be room for any. */
	if (request->map.value.size < capacity)
		return spm_refuse(request, -EMSGSIZE, "an event may have up to %u bytes", capacity);

	request->map.value.len = 0;
	add_wait_queue(&program->event_readers, &wait);
	for (;;) {
		status = sp_shared_map_take_record(map, put_record, &sink, &request->error);
		/* It is busy while another reader takes a record. */
		if (status != SP_STATUS_NOT_FOUND && status != SP_STATUS_BUSY)
			break;
		if (status == SP_STATUS_NOT_FOUND && !(request->map.flags & STILLPOINT_MAP_WAIT))
			sink.err = -EAGAIN;
		else if (signal_pending(current))
			sink.err = -ERESTARTSYS;
		else if (READ_ONCE(program->is_retired))
			sink.err = -ESTALE;
		if (sink.err)
			break;
		wait_woken(&wait, TASK_INTERRUPTIBLE,
			   status == SP_STATUS_BUSY ? 1 : EVENT_POLL_JIFFIES);
	}
	remove_wait_queue(&program->event_readers, &wait);
	return sink.err ?: spm_outcome(request, status);
}

static int look_up(struct spm_request *request, struct SpSharedMap *map, const void *key)
{
	struct stillpoint_map *use = &request->map;
	void *value = kvmalloc(use->value_size, GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	int err = value ? 0 : -ENOMEM;

	use->value.len = 0;
	for (u32 cpu = 0; !err && cpu < use->copies; cpu++) {
		enum SpStatus status = sp_shared_map_get(map, key, use->key_size, value,
							 use->value_size, cpu, &request->error);

		err = spm_outcome(request, status) ?:
		      spm_append(&use->value, value, use->value_size);
		cond_resched();
	}
	kvfree(value);
	return err;
}

static int update(struct spm_request *request, struct SpSharedMap *map, const void *key)
{
	struct stillpoint_map *use = &request->map;
	enum SpStatus status;
	void *value;

	if (use->value.len != use->value_size)
		return spm_refuse(request, -EINVAL, "a value of %s has %u bytes, and not %u",
				  use->map, use->value_size, use->value.len);
	value = spm_copy_in(&use->value, 0, 0);
	if (IS_ERR(value))
		return PTR_ERR(value);
	status = sp_shared_map_update(map, key, use->key_size, value, use->value_size, use->flags,
				      SP_EVERY_CPU, &request->error);
	kvfree(value);
	return spm_outcome(request, status);
}

static int use_key(struct spm_request *request, struct SpSharedMap *map, unsigned int command)
{
	struct stillpoint_map *use = &request->map;
	void *key;
	int err;

	if (use->key.len != use->key_size)
		return spm_refuse(request, -EINVAL, "a key of %s has %u bytes, and not %u",
				  use->map, use->key_size, use->key.len);
	key = spm_copy_in(&use->key, 0, 0);
	if (IS_ERR(key))
		return PTR_ERR(key);

	if (command == STILLPOINT_MAP_LOOKUP)
		err = look_up(request, map, key);
	else if (command == STILLPOINT_MAP_UPDATE)
		err = update(request, map, key);
	else
		err = spm_outcome(request,
				  sp_shared_map_remove(map, key, use->key_size, &request->error));
	kvfree(key);
	return err;
}

int spm_map_request(struct spm_request *request, struct spm_program *program, unsigned int command)
{
	struct stillpoint_map *use = &request->map;
	struct spm_map *map = spm_find_map(program, use->map);
	u32 known = command == STILLPOINT_MAP_UPDATE ? BPF_NOEXIST | BPF_EXIST :
		    command == STILLPOINT_MAP_EVENT ? STILLPOINT_MAP_WAIT : 0;

	if (use->flags & ~known)
		return spm_refuse(request, -EINVAL, "a flag is unknown");
	if (!map)
		return spm_refuse(request, -ENXIO, "it has no map %s", use->map);
	if (!map->shared)
		return spm_refuse(request, -ENXIO, "the map %s is unused, and cannot be made", use->map);

	use->type = map->definition.map_type;
	use->key_size = map->definition.key_size;
	use->value_size = map->definition.value_size;
	use->max_entries = map->definition.max_entries;
	use->copies = sp_shared_map_copies(map->shared);
	use->lost = sp_shared_map_lost_records(map->shared);

	switch (command) {
	case STILLPOINT_MAP_INFO:
		return 0;
	case STILLPOINT_MAP_KEYS:
		return list_keys(request, map->shared);
	case STILLPOINT_MAP_EVENT:
		return take_event(request, program, map->shared);
	default:
		return use_key(request, map->shared, command);
	}
}
