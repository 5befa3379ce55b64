// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Makes the requests that stillpoint-ctl never would. The program `counter` must be loaded, from
 * the file counter.o.
 */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../stillpoint_ioctl.h"
#include "check.h"

#define KERNEL_ADDRESS 0xffffffff81000000

static int device, failures;
static char object[1 << 16], bytes[1 << 12];
static struct stillpoint_load load;
static struct stillpoint_run run;
static struct stillpoint_heap heap;
static struct stillpoint_attach attach;
static struct stillpoint_map map;

/* Spoils a copy of a good request, which the expression calls `it`, and expects this error or 0. */
#define EXPECT(number, command, good, ...) do {						\
	typeof(good) it = good;								\
	__VA_ARGS__;									\
	expect(number, ioctl(device, STILLPOINT_##command, &it), #command ": " #__VA_ARGS__);	\
} while (0)

#define UNENDED(name) memset(name, 'a', sizeof(name))

static void expect(int number, int result, const char *what)
{
	if ((result ? errno : 0) != number) {
		printf("%s gives %s\n", what, result ? strerror(errno) : "no error");
		failures++;
	}
}

static void make_good_requests(void)
{
	ssize_t len = read(open("counter.o", O_RDONLY), object, sizeof(object));

	CHECK(len > 0 && len < sizeof(object));
	load = (typeof(load)){ { "counter" }, { (uintptr_t)object, 0, len }, .cpu_heap = 1 << 18,
			       .flags = STILLPOINT_LOAD_REPLACE | STILLPOINT_LOAD_ALL_ENTRIES };
	run = (typeof(run)){ { "counter" }, "count", { (uintptr_t)bytes, 64, 64 } };
	heap = (typeof(heap)){ { "counter" } };
	attach = (typeof(attach)){ { "counter" }, .ifindex = 1 };
	map = (typeof(map)){ { "counter" }, "packets", { (uintptr_t)bytes, 4, 4 },
			     { (uintptr_t)bytes + 64, 16, 8 } };
}

static void spoil_fields(void)
{
	expect(ENOTTY, ioctl(device, STILLPOINT_MAP_EVENT + 1, &map), "another number");
	expect(ENOTTY, ioctl(device, STILLPOINT_RUN + (8 << _IOC_SIZESHIFT), &run), "another size");
	expect(EFAULT, ioctl(device, STILLPOINT_RUN, KERNEL_ADDRESS), "a request in the kernel");

	EXPECT(0, LOAD, load);
	EXPECT(EEXIST, LOAD, load, it.flags = STILLPOINT_LOAD_ALL_ENTRIES);
	EXPECT(EINVAL, LOAD, load, it.flags = 0, strcpy(it.head.program, "a\n"));
	EXPECT(EINVAL, LOAD, load, it.flags = 0, it.head.program[0] = 0);
	EXPECT(ESRCH, LOAD, load, it.head.program[0]++);
	EXPECT(ENAMETOOLONG, LOAD, load, UNENDED(it.head.program));
	EXPECT(EINVAL, LOAD, load, it.flags |= 1 << 31);
	EXPECT(EINVAL, LOAD, load, it.format = 3);
	EXPECT(E2BIG, LOAD, load, it.source.len = -1);
	EXPECT(EFAULT, LOAD, load, it.source.address = KERNEL_ADDRESS);
	EXPECT(ENOEXEC, LOAD, load, it.source.len = 0);
	EXPECT(ENOEXEC, LOAD, load, it.source.len /= 2);
	EXPECT(E2BIG, LOAD, load, it.flags = STILLPOINT_LOAD_REPLACE, it.entries.len = -1);
	EXPECT(E2BIG, LOAD, load, it.flags = STILLPOINT_LOAD_REPLACE,
	       it.entries = (struct stillpoint_buffer){ (uintptr_t)bytes, 0, 1000 });
	EXPECT(ERANGE, LOAD, load, it.fuel = STILLPOINT_MAX_FUEL + 1);
	EXPECT(ERANGE, LOAD, load, it.cpu_heap = -1);
	EXPECT(ERANGE, LOAD, load, it.task_heap = -1);
	EXPECT(ERANGE, LOAD, load, it.maps = -1);
	/* Two of these are more than half of the guest's memory. */
	EXPECT(ENOMEM, LOAD, load, it.cpu_heap = STILLPOINT_MAX_CPU_HEAP);

	EXPECT(0, RUN, run);
	EXPECT(ENAMETOOLONG, RUN, run, UNENDED(it.entry));
	EXPECT(ENOENT, RUN, run, it.entry[0] = 0);
	EXPECT(EINVAL, RUN, run, it.flags = 2);
	EXPECT(EINVAL, RUN, run, it.reserved = 1);
	EXPECT(E2BIG, RUN, run, it.memory.len = -1);
	EXPECT(E2BIG, RUN, run, it.output.size = -1);
	EXPECT(EMSGSIZE, RUN, run, it.memory.len = 13);
	EXPECT(EFAULT, RUN, run, it.memory.address = KERNEL_ADDRESS);
	EXPECT(EINVAL, HEAP, heap, it.flags = 1ull << 32);

	EXPECT(EOPNOTSUPP, ATTACH, attach);
	EXPECT(ENODEV, ATTACH, attach, it.ifindex = -1);
	EXPECT(ENOENT, ATTACH, attach, strcpy(it.entry, "counted"));
	EXPECT(ENAMETOOLONG, ATTACH, attach, UNENDED(it.entry));
	EXPECT(ENOENT, DETACH, attach);
	EXPECT(ENODEV, DETACH, attach, it.ifindex = -1);

	EXPECT(0, MAP_UPDATE, map);
	EXPECT(ENAMETOOLONG, MAP_INFO, map, UNENDED(it.map));
	EXPECT(ENXIO, MAP_INFO, map, it.map[0]++);
	EXPECT(EINVAL, MAP_UPDATE, map, it.key.len = -1);
	EXPECT(EINVAL, MAP_UPDATE, map, it.value.len = 16);
	EXPECT(EINVAL, MAP_UPDATE, map, it.flags = 4);
	EXPECT(EFAULT, MAP_LOOKUP, map, it.value.address = KERNEL_ADDRESS);
	EXPECT(EFAULT, MAP_KEYS, map, it.key.address = KERNEL_ADDRESS);
	EXPECT(EINVAL, MAP_DELETE, map);
	EXPECT(EMSGSIZE, MAP_EVENT, map);
	EXPECT(EINVAL, MAP_EVENT, map, it.value.size = STILLPOINT_PERF_BUFFER);

	/* What finds no room is counted, and not written. */
	memset(bytes + 64, 0x55, 16);
	map.value.size = 9;
	CHECK(!ioctl(device, STILLPOINT_MAP_LOOKUP, &map) && map.value.len == 24);
	CHECK(bytes[64 + 8] == 0 && bytes[64 + 9] == 0x55);
}

/* Most such files are refused. The others are run, and either way the kernel has to go on. */
static void spoil_the_file(void)
{
	int loaded = 0;

	load.flags |= STILLPOINT_LOAD_DISCARD | STILLPOINT_LOAD_FAST;
	for (int round = 0; round < 30; round++) {
		char *byte = object + rand() % load.source.len, was = *byte;
		struct stillpoint_run call = run;

		*byte = rand();
		loaded += !ioctl(device, STILLPOINT_LOAD, &load) &&
			  !ioctl(device, STILLPOINT_RUN, &call);
		*byte = was;
	}
	CHECK(loaded > 0);
}

/* Not even the root of a user namespace opens it, whatever the file's mode. */
static void open_without_the_capability(void)
{
	int status;

	if (!fork()) {
		CHECK(!chmod("/dev/stillpoint", 0666) && !unshare(CLONE_NEWUSER));
		_exit(open("/dev/stillpoint", O_RDONLY) < 0 && errno == EPERM ? 0 : 1);
	}
	CHECK(wait(&status) > 0 && status == 0);
}

int main(void)
{
	device = open("/dev/stillpoint", O_RDWR);
	CHECK(device >= 0);
	make_good_requests();
	spoil_fields();
	spoil_the_file();
	open_without_the_capability();
	return failures;
}
