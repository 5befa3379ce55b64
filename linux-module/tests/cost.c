// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Prints what a packet costs in Linux's JIT and in the module, as a table. The guest's clock has
 * to count instructions. It fails if the module's test run of xdp-filter takes more than Linux's.
 */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <linux/if_link.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

#include "../stillpoint_ioctl.h"
#include "check.h"

enum { RUNS = 10000, PACKETS = 2000, ADDRESS_RULES = 200 };
/* The flags in a rule of xdp-filter's. */
enum { DESTINATION = 2, UDP = 8 };

/* UDP from 192.0.2.200 to port 53 of 192.0.2.1. */
static const unsigned char frame[64] = {
	2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 200, 8, 0,
	0x45, 0, 0, 50, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, 200, 192, 0, 2, 1,
	0, 200, 0, 53, 0, 30,
};

static int device;
static struct bpf_object *object;

#define CTL(...) do {							\
	char *command;							\
	CHECK(asprintf(&command, "stillpoint-ctl " __VA_ARGS__) > 0);	\
	CHECK(!system(command));					\
} while (0)

static int load_both(const char *file)
{
	struct bpf_map *map;

	object = bpf_object__open(file);
	CHECK(object);
	bpf_object__for_each_map(map, object)
		bpf_map__set_pin_path(map, NULL);
	CHECK(!bpf_object__load(object));
	CTL("load it %s", file);
	return bpf_program__fd(bpf_object__next_program(object, NULL));
}

static void add_rule(const char *name, __u32 key, __u64 flags)
{
	struct stillpoint_map request = { { "it" }, "", { (uintptr_t)&key, 0, 4 },
					  { (uintptr_t)&flags, 0, 8 } };

	strcpy(request.map, name);
	CHECK(!ioctl(device, STILLPOINT_MAP_UPDATE, &request));
	CHECK(!bpf_map_update_elem(bpf_object__find_map_fd_by_name(object, name),
				    &key, &flags, 0));
}

/* All that it takes to send the frame into one end of a veth pair. */
static long send_cost(void)
{
	struct sockaddr_ll to = { AF_PACKET, .sll_ifindex = if_nametoindex("veth1") };
	int fd = socket(AF_PACKET, SOCK_RAW, 0);
	struct timespec start, end;

	CHECK(fd >= 0);
	clock_gettime(CLOCK_MONOTONIC, &start);
	for (int i = 0; i < PACKETS; i++)
		CHECK(sendto(fd, frame, sizeof(frame), 0, (void *)&to, sizeof(to)) == sizeof(frame));
	clock_gettime(CLOCK_MONOTONIC, &end);
	return ((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec) / PACKETS;
}

/* Tells whether the module's test run takes no more. */
static bool compare(const char *name, int program, __u32 verdict)
{
	LIBBPF_OPTS(bpf_test_run_opts, theirs, .data_in = frame, .data_size_in = sizeof(frame),
		    .repeat = RUNS);
	struct stillpoint_run ours = { { "it" }, "", { (uintptr_t)frame, 0, sizeof(frame) },
				       .repeat = RUNS };
	int receiver = if_nametoindex("veth0");
	long generic, hooked;

	CHECK(!bpf_prog_test_run_opts(program, &theirs) && theirs.retval == verdict);
	CHECK(!ioctl(device, STILLPOINT_RUN, &ours) && !ours.faulted && ours.result == verdict);

	CHECK(!bpf_xdp_attach(receiver, program, XDP_FLAGS_SKB_MODE, NULL));
	generic = send_cost();
	CHECK(!bpf_xdp_detach(receiver, XDP_FLAGS_SKB_MODE, NULL));
	CTL("attach it veth0");
	hooked = send_cost();
	CTL("detach it");

	printf("| %s | %u | %llu | %ld | %ld |\n", name, theirs.duration, ours.duration_ns / RUNS,
	       generic, hooked);
	return ours.duration_ns / RUNS <= theirs.duration;
}

int main(void)
{
	bool is_met;
	int program;

	device = open("/dev/stillpoint", O_RDWR);
	libbpf_set_print(NULL);
	puts("| program | Linux, test run | module, test run | Linux, sent | module, sent |");
	puts("| --- | ---: | ---: | ---: | ---: |");
	compare("`return XDP_PASS`", load_both("pass.o"), XDP_PASS);
	CTL("unload it");

	program = load_both("xdpfilt_alw_all.o");
	is_met = compare("xdp-filter, no rules", program, XDP_PASS);
	for (int i = 0; i < ADDRESS_RULES; i++)
		add_rule("filter_ipv4", htonl(0x0a000000 + i), DESTINATION);
	add_rule("filter_ports", htons(53), DESTINATION | UDP);
	is_met &= compare("xdp-filter, 201 rules, dropped", program, XDP_DROP);
	return !is_met;
}
