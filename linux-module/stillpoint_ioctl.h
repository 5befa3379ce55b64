/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * The interface of /dev/stillpoint. Reading the device gives a listing of the programs, as text.
 *
 * In every request zero means the default, a name ends with a zero, and unknown flags are refused.
 */
#ifndef STILLPOINT_IOCTL_H
#define STILLPOINT_IOCTL_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define STILLPOINT_NAME_SIZE		128
#define STILLPOINT_MAX_PROGRAMS		256
#define STILLPOINT_MAX_ENTRIES		256
#define STILLPOINT_MAX_SOURCE		(16 << 20)
#define STILLPOINT_MAX_MEMORY		(16 << 20)
#define STILLPOINT_MAX_OUTPUT		(16 << 20)
#define STILLPOINT_MAX_FUEL		10000000
#define STILLPOINT_MAX_CPU_HEAP		(256 << 20)
#define STILLPOINT_PERF_BUFFER		(1 << 20)

/**
 * struct stillpoint_head - how each request starts
 * @program: the program's name, of letters, digits, '_', '-' and '.'
 * @message: afterwards, why the request failed or the run faulted, if there is more to say than
 *	errno does
 */
struct stillpoint_head {
	char program[STILLPOINT_NAME_SIZE];
	char message[1024];
};

/**
 * struct stillpoint_buffer - bytes of the caller's
 * @address: where they are
 * @size: the room for what the kernel writes
 * @len: how many the kernel is to read. After it has written, how many it had. If that is more
 *	than @size, the rest was left out.
 */
struct stillpoint_buffer {
	__aligned_u64 address;
	__u32 size;
	__u32 len;
};

/* Take the place of the program of this name, with its attachments and its maps. */
#define STILLPOINT_LOAD_REPLACE		(1 << 0)
/* Let a map start empty if its definition has changed, rather than refuse the replacement. */
#define STILLPOINT_LOAD_DISCARD		(1 << 1)
/* Make every global function an entry. */
#define STILLPOINT_LOAD_ALL_ENTRIES	(1 << 2)
/* Compile with the fast tier. */
#define STILLPOINT_LOAD_FAST		(1 << 3)
/* Give all instances the same globals, as Linux does. Those then keep no pointers. */
#define STILLPOINT_LOAD_SHARED_GLOBALS	(1 << 4)

enum stillpoint_format { STILLPOINT_ELF, STILLPOINT_BYTECODE, STILLPOINT_ASSEMBLY };

/**
 * struct stillpoint_load - loads and compiles a program
 * @head: names it
 * @source: its file
 * @entries: the names of its entries, one after the other. The default is `entry`, `main` or the
 *	only function.
 * @format: an enum stillpoint_format
 * @flags: STILLPOINT_LOAD_*
 * @fuel: the instructions of a run on a CPU's instance. The default is 1,000,000.
 * @cpu_heap: the bytes that are reserved for the heap of each such instance. The default is 4 MiB.
 * @task_heap: the most that the heap of the task instance may take. The default is 256 MiB.
 * @maps: the most that the maps may take. The default is 256 MiB.
 */
struct stillpoint_load {
	struct stillpoint_head head;
	struct stillpoint_buffer source;
	struct stillpoint_buffer entries;
	__u32 format;
	__u32 flags;
	__aligned_u64 fuel;
	__aligned_u64 cpu_heap;
	__aligned_u64 task_heap;
	__aligned_u64 maps;
};

/* Use the instance of the caller's CPU, as its packets do, and not the task instance. */
#define STILLPOINT_ON_CPU		(1 << 0)

/**
 * struct stillpoint_run - calls an entry
 * @head: names the program
 * @entry: by default `entry`, `main` or the only one
 * @memory: what the entry gets, or an XDP program's frame. It is written back.
 * @output: gets what a run of the task instance prints
 * @flags: STILLPOINT_ON_CPU. An XDP program implies it, and so does a map with a spin lock.
 * @repeat: how often to call it, unless it faults. The default is once.
 * @result: afterwards, what the last call returned
 * @duration_ns: afterwards, the time of all calls
 * @faulted: afterwards, 1 if the last call faulted. The request itself then succeeds.
 * @reserved: zero
 *
 * A signal ends it with EINTR, and unloading or replacing the program with ESTALE. One that would
 * only stop the caller waits until it has ended.
 */
struct stillpoint_run {
	struct stillpoint_head head;
	char entry[STILLPOINT_NAME_SIZE];
	struct stillpoint_buffer memory;
	struct stillpoint_buffer output;
	__u32 flags;
	__u32 repeat;
	__aligned_u64 result;
	__aligned_u64 duration_ns;
	__u32 faulted;
	__u32 reserved;
};

/**
 * struct stillpoint_heap - asks what the collector of one instance has done
 * @head: names the program
 * @flags: STILLPOINT_ON_CPU
 * @collections: afterwards, how many it has made
 * @moved_objects: afterwards, how often it has moved an object
 * @used_bytes: afterwards, what the objects take
 * @max_pause_ns: afterwards, its longest pause
 */
struct stillpoint_heap {
	struct stillpoint_head head;
	__aligned_u64 flags;
	__aligned_u64 collections;
	__aligned_u64 moved_objects;
	__aligned_u64 used_bytes;
	__aligned_u64 max_pause_ns;
};

/**
 * struct stillpoint_attach - attaches a program to a device's ingress, or detaches it
 * @head: names the program
 * @entry: for attaching. The default is the only XDP program.
 * @ifindex: a device in the caller's network namespace. To detach from every device, 0.
 * @reserved: zero
 */
struct stillpoint_attach {
	struct stillpoint_head head;
	char entry[STILLPOINT_NAME_SIZE];
	__u32 ifindex;
	__u32 reserved;
};

/* For STILLPOINT_MAP_EVENT: wait until there is one. */
#define STILLPOINT_MAP_WAIT		(1 << 8)

/**
 * struct stillpoint_map - uses a map
 * @head: names the program
 * @map: names the map
 * @key: a key, or all of them
 * @value: a value, or an event
 * @flags: BPF_NOEXIST or BPF_EXIST for an update, or STILLPOINT_MAP_WAIT
 * @type: afterwards, its BPF_MAP_TYPE_*
 * @key_size: afterwards, the bytes of a key
 * @value_size: afterwards, the bytes of a value
 * @max_entries: afterwards, how many keys it can hold
 * @copies: afterwards, how many values each key has: one, or one for each possible CPU and then
 *	that of the task instance
 * @lost: afterwards, how many events have found no room
 */
struct stillpoint_map {
	struct stillpoint_head head;
	char map[STILLPOINT_NAME_SIZE];
	struct stillpoint_buffer key;
	struct stillpoint_buffer value;
	__u32 flags;
	__u32 type;
	__u32 key_size;
	__u32 value_size;
	__u32 max_entries;
	__u32 copies;
	__aligned_u64 lost;
};

#define STILLPOINT_IOCTL(number, type)	_IOWR(0xBF, number, struct type)

#define STILLPOINT_LOAD		STILLPOINT_IOCTL(0, stillpoint_load)
#define STILLPOINT_UNLOAD	STILLPOINT_IOCTL(1, stillpoint_head)
#define STILLPOINT_RUN		STILLPOINT_IOCTL(2, stillpoint_run)
#define STILLPOINT_HEAP		STILLPOINT_IOCTL(3, stillpoint_heap)
#define STILLPOINT_ATTACH	STILLPOINT_IOCTL(4, stillpoint_attach)
#define STILLPOINT_DETACH	STILLPOINT_IOCTL(5, stillpoint_attach)
/* Only describes the map, as all of these do. */
#define STILLPOINT_MAP_INFO	STILLPOINT_IOCTL(6, stillpoint_map)
/* Writes every key to @key. */
#define STILLPOINT_MAP_KEYS	STILLPOINT_IOCTL(7, stillpoint_map)
/* Writes all @copies of the key's value to @value. */
#define STILLPOINT_MAP_LOOKUP	STILLPOINT_IOCTL(8, stillpoint_map)
/* Sets all @copies to the one @value. */
#define STILLPOINT_MAP_UPDATE	STILLPOINT_IOCTL(9, stillpoint_map)
#define STILLPOINT_MAP_DELETE	STILLPOINT_IOCTL(10, stillpoint_map)
/*
 * Moves the oldest record of a ring buffer or a perf event array to @value, or gives EAGAIN. That
 * needs room for @max_entries bytes, or for STILLPOINT_PERF_BUFFER.
 */
#define STILLPOINT_MAP_EVENT	STILLPOINT_IOCTL(11, stillpoint_map)

#endif /* STILLPOINT_IOCTL_H */
