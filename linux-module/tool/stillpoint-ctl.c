// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * stillpoint-ctl: drives /dev/stillpoint from a shell.
 */

#define _GNU_SOURCE
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <linux/bpf.h>
#include <net/if.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../stillpoint_ioctl.h"

enum { REFUSED = 1, WRONG_USAGE, FAULTED };
enum { DEFAULT_MEMORY = 1 << 20 };
/* More than an XDP program can add to its frame. */
enum { FRAME_GROWTH = 4096 };

static int device;
/* What the options have set. */
static struct stillpoint_load load_request = { .flags = STILLPOINT_LOAD_ALL_ENTRIES };
static struct stillpoint_run run_request;
static const char *memory_file, *saved_file;
static uint64_t awaited_events;

static void *allocate(size_t size)
{
	void *bytes = calloc(size ?: 1, 1);

	if (!bytes)
		err(REFUSED, "cannot allocate %zu bytes", size);
	return bytes;
}

static unsigned char *bytes_of(const struct stillpoint_buffer *buffer)
{
	return (unsigned char *)(uintptr_t)buffer->address;
}

static struct stillpoint_buffer new_buffer(size_t size)
{
	if (size > UINT32_MAX)
		errx(REFUSED, "%zu bytes are too many for one request", size);
	return (struct stillpoint_buffer){ (uintptr_t)allocate(size), size, 0 };
}

/* It reads one byte more than @limit, so that the kernel refuses a longer file. */
static struct stillpoint_buffer read_file(const char *path, size_t limit)
{
	struct stillpoint_buffer buffer = new_buffer(limit + 1);
	FILE *file = fopen(path, "rb");

	if (file)
		buffer.len = fread(bytes_of(&buffer), 1, buffer.size, file);
	if (!file || ferror(file))
		err(REFUSED, "%s", path);
	fclose(file);
	return buffer;
}

static struct stillpoint_buffer parse_hex(const char *text)
{
	size_t digits = strlen(text);
	struct stillpoint_buffer buffer = new_buffer(digits / 2);

	if (digits % 2 || strspn(text, "0123456789abcdefABCDEF") != digits)
		errx(WRONG_USAGE, "'%s' is not pairs of hex digits", text);
	for (; *text; text += 2)
		bytes_of(&buffer)[buffer.len++] =
			strtoul((char[]){ text[0], text[1], 0 }, NULL, 16);
	return buffer;
}

static void print_hex(const unsigned char *bytes, size_t len)
{
	while (len--)
		printf("%02x", *bytes++);
}

/* A number up to @most, in which K, M and G are powers of 1024. */
static uint64_t parse_number(const char *text, uint64_t least, uint64_t most)
{
	static const char units[] = "KMG";
	char *end;
	uint64_t number = strtoull(text, &end, 10);
	const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
	int shift = unit ? 10 * (unit - units + 1) : 0;

	if (!isdigit((unsigned char)*text) || end[!!unit] || number > most >> shift ||
	    number << shift < least)
		errx(WRONG_USAGE, "'%s' is no number from %ju to %ju", text, least, most);
	return number << shift;
}

static void set_name(char *to, const char *name)
{
	if (strlen(name ?: "") >= STILLPOINT_NAME_SIZE)
		errx(REFUSED, "the name %s has over %d bytes", name, STILLPOINT_NAME_SIZE - 1);
	strcpy(to, name ?: "");
}

/* Makes a request, and tells whether it worked. Any failure but @expected ends the process. */
static bool ask_expecting(unsigned long command, struct stillpoint_head *head, int expected)
{
	if (!ioctl(device, command, head))
		return true;
	if (errno != expected)
		errx(REFUSED, "%s: %s", head->program,
		     *head->message ? head->message : strerror(errno));
	return false;
}

static void ask(unsigned long command, struct stillpoint_head *head)
{
	ask_expecting(command, head, 0);
}

static void load(char **words)
{
	const char *extension = strrchr(words[1], '.') ?: "";

	if (!strcasecmp(extension, ".c"))
		errx(REFUSED, "%s: compile it first, with `stillpoint build`", words[1]);
	load_request.format = !strcasecmp(extension, ".s")   ? STILLPOINT_ASSEMBLY :
			      !strcasecmp(extension, ".bin") ? STILLPOINT_BYTECODE :
							       STILLPOINT_ELF;
	load_request.source = read_file(words[1], STILLPOINT_MAX_SOURCE);
	set_name(load_request.head.program, words[0]);
	ask(STILLPOINT_LOAD, &load_request.head);
}

static void replace(char **words)
{
	load_request.flags |= STILLPOINT_LOAD_REPLACE;
	load(words);
}

static void unload(char **words)
{
	struct stillpoint_head head = {};

	set_name(head.program, words[0]);
	ask(STILLPOINT_UNLOAD, &head);
}

static void list(char **words)
{
	char text[4096];
	ssize_t len;

	while ((len = read(device, text, sizeof(text))) > 0)
		fwrite(text, 1, len, stdout);
	if (len < 0)
		err(REFUSED, "cannot read the list");
}

static void show_output(const struct stillpoint_buffer *output)
{
	bool is_terminal = isatty(STDERR_FILENO);

	for (size_t i = 0; i < output->len && i < output->size; i++) {
		int byte = bytes_of(output)[i];

		if (is_terminal && iscntrl(byte) && byte != '\n' && byte != '\t')
			fprintf(stderr, "\\x%02x", byte);
		else
			fputc(byte, stderr);
	}
	if (output->len > output->size)
		warnx("%u more bytes that it printed are left out", output->len - output->size);
	fflush(stderr);
}

static void save(const char *path, const struct stillpoint_buffer *buffer)
{
	FILE *file;

	if (buffer->len > buffer->size)
		errx(REFUSED, "%s: only %u of %u bytes have come back", path, buffer->size,
		     buffer->len);
	file = fopen(path, "wb");
	if (!file || fwrite(bytes_of(buffer), 1, buffer->len, file) != buffer->len || fclose(file))
		err(REFUSED, "%s", path);
}

static void run(char **words)
{
	struct stillpoint_run *request = &run_request;
	bool has_ended;

	set_name(request->head.program, words[0]);
	set_name(request->entry, words[1]);
	if (memory_file) {
		request->memory = read_file(memory_file, STILLPOINT_MAX_MEMORY + FRAME_GROWTH);
	} else {
		request->memory = new_buffer(DEFAULT_MEMORY + FRAME_GROWTH);
		request->memory.len = DEFAULT_MEMORY;
	}
	if (!saved_file)
		request->memory.size = 0;
	request->output = new_buffer(STILLPOINT_MAX_OUTPUT);

	has_ended = ask_expecting(STILLPOINT_RUN, &request->head, ESTALE);
	show_output(&request->output);
	if (!has_ended)
		errx(REFUSED, "%s: %s", words[0], request->head.message);
	if (saved_file)
		save(saved_file, &request->memory);
	if (request->faulted)
		errx(FAULTED, "%s: %s", words[0], request->head.message);
	if (request->repeat)
		fprintf(stderr, "%llu ns for each run\n", request->duration_ns / request->repeat);
	printf("0x%llx\n", request->result);
}

static void heap(char **words)
{
	struct stillpoint_heap request = { .flags = run_request.flags };

	set_name(request.head.program, words[0]);
	ask(STILLPOINT_HEAP, &request.head);
	printf("collections %llu moved %llu bytes %llu longest pause %llu us\n",
	       request.collections, request.moved_objects, request.used_bytes,
	       request.max_pause_ns / 1000);
}

static void change_attachment(unsigned long command, char **words)
{
	struct stillpoint_attach request = {};

	set_name(request.head.program, words[0]);
	if (words[1]) {
		request.ifindex = if_nametoindex(words[1]);
		if (!request.ifindex)
			err(REFUSED, "%s", words[1]);
		set_name(request.entry, words[2]);
	}
	ask(command, &request.head);
}

static void attach(char **words)
{
	change_attachment(STILLPOINT_ATTACH, words);
}

static void detach(char **words)
{
	change_attachment(STILLPOINT_DETACH, words);
}

static struct stillpoint_map *open_map(char **words)
{
	static struct stillpoint_map map;

	set_name(map.head.program, words[0]);
	set_name(map.map, words[1]);
	ask(STILLPOINT_MAP_INFO, &map.head);
	return &map;
}

static void print_values(const struct stillpoint_map *map)
{
	for (size_t cpu = 0; cpu < map->copies; cpu++) {
		print_hex(bytes_of(&map->value) + cpu * map->value_size, map->value_size);
		putchar(cpu + 1 < map->copies ? ' ' : '\n');
	}
}

static bool is_zero(const struct stillpoint_buffer *buffer)
{
	for (size_t i = 0; i < buffer->len; i++) {
		if (bytes_of(buffer)[i])
			return false;
	}
	return true;
}

static void print_entries(struct stillpoint_map *map)
{
	bool is_array = map->type == BPF_MAP_TYPE_ARRAY || map->type == BPF_MAP_TYPE_PERCPU_ARRAY;
	struct stillpoint_buffer keys;

	/* The first request has no room, and only counts. The map may grow before the next. */
	do {
		free(bytes_of(&map->key));
		map->key = new_buffer(2 * (size_t)map->key.len);
		ask(STILLPOINT_MAP_KEYS, &map->head);
	} while (map->key.len > map->key.size);

	keys = map->key;
	for (size_t at = 0; at < keys.len; at += map->key_size) {
		map->key = (struct stillpoint_buffer){ keys.address + at, 0, map->key_size };
		if (!ask_expecting(STILLPOINT_MAP_LOOKUP, &map->head, ENOENT) ||
		    (is_array && is_zero(&map->value)))
			continue;
		print_hex(bytes_of(&map->key), map->key_size);
		putchar('=');
		print_values(map);
	}
}

static void get(char **words)
{
	struct stillpoint_map *map = open_map(words);

	map->value = new_buffer((size_t)map->copies * map->value_size);
	if (!words[2] && map->key_size) {
		print_entries(map);
		return;
	}
	map->key = parse_hex(words[2] ?: "");
	ask(STILLPOINT_MAP_LOOKUP, &map->head);
	print_values(map);
}

static void set(char **words)
{
	struct stillpoint_map *map = open_map(words);

	map->key = parse_hex(words[2]);
	map->value = parse_hex(words[3]);
	ask(STILLPOINT_MAP_UPDATE, &map->head);
}

static void unset(char **words)
{
	struct stillpoint_map *map = open_map(words);

	map->key = parse_hex(words[2]);
	ask(STILLPOINT_MAP_DELETE, &map->head);
}

static void events(char **words)
{
	struct stillpoint_map *map = open_map(words);

	map->value = new_buffer(map->type == BPF_MAP_TYPE_RINGBUF ? map->max_entries :
								    STILLPOINT_PERF_BUFFER);
	map->flags = awaited_events ? STILLPOINT_MAP_WAIT : 0;
	for (uint64_t count = 0; !awaited_events || count < awaited_events;) {
		/* After a replacement, the name leads to the new version. */
		if (!ask_expecting(STILLPOINT_MAP_EVENT, &map->head,
				   awaited_events ? ESTALE : EAGAIN)) {
			if (awaited_events)
				continue;
			break;
		}
		print_hex(bytes_of(&map->value), map->value.len);
		putchar('\n');
		if (fflush(stdout))
			err(REFUSED, "cannot write");
		count++;
	}
	if (map->lost)
		warnx("%llu events have found no room", map->lost);
}

static const struct command {
	const char *name, *usage;
	int least, most;
	/* The letters that its options have in the table below. */
	const char *options;
	void (*serve)(char **words);
} commands[] = {
	{ "load", "PROGRAM FILE [LOAD OPTIONS]", 2, 2, "eMfGFHTP", load },
	{ "replace", "PROGRAM FILE [--discard] [LOAD OPTIONS]", 2, 2, "eMfGFHTPd", replace },
	{ "unload", "PROGRAM", 1, 1, "", unload },
	{ "list", "", 0, 0, "", list },
	{ "run", "PROGRAM [ENTRY] [--mem FILE] [--save FILE] [--cpu N] [--repeat N]",
	  1, 2, "mscr", run },
	{ "heap", "PROGRAM [--cpu N]", 1, 1, "c", heap },
	{ "attach", "PROGRAM DEVICE [ENTRY]", 2, 3, "", attach },
	{ "detach", "PROGRAM [DEVICE]", 1, 2, "", detach },
	{ "get", "PROGRAM MAP [KEY]", 2, 3, "", get },
	{ "set", "PROGRAM MAP KEY VALUE", 4, 4, "", set },
	{ "unset", "PROGRAM MAP KEY", 3, 3, "", unset },
	{ "events", "PROGRAM MAP [--wait N]", 2, 2, "w", events },
	{}
};

static const struct option options[] = {
	{ "entry", required_argument, NULL, 'e' },
	{ "default-entry", no_argument, NULL, 'M' },
	{ "fast", no_argument, NULL, 'f' },
	{ "shared-globals", no_argument, NULL, 'G' },
	{ "fuel", required_argument, NULL, 'F' },
	{ "cpu-heap", required_argument, NULL, 'H' },
	{ "heap", required_argument, NULL, 'T' },
	{ "max-maps", required_argument, NULL, 'P' },
	{ "discard", no_argument, NULL, 'd' },
	{ "mem", required_argument, NULL, 'm' },
	{ "save", required_argument, NULL, 's' },
	{ "cpu", required_argument, NULL, 'c' },
	{ "repeat", required_argument, NULL, 'r' },
	{ "wait", required_argument, NULL, 'w' },
	{}
};

static int usage(FILE *to, int status)
{
	for (const struct command *it = commands; it->name; it++)
		fprintf(to, "stillpoint-ctl %s %s\n", it->name, it->usage);
	fputs("\nLOAD OPTIONS: --entry NAME, --default-entry, --fast, --shared-globals, --fuel N,\n"
	      "              --cpu-heap SIZE, --heap SIZE, --max-maps SIZE\n"
	      "Keys and values are hex bytes in memory order.\n", to);
	return status;
}

static void add_entry(const char *name)
{
	struct stillpoint_buffer *names = &load_request.entries;

	if (!names->address)
		*names = new_buffer(STILLPOINT_MAX_ENTRIES * STILLPOINT_NAME_SIZE);
	if (names->size - names->len < STILLPOINT_NAME_SIZE)
		errx(REFUSED, "there are too many entries");
	set_name((char *)bytes_of(names) + names->len, name);
	names->len += strlen(name) + 1;
}

static void move_to_cpu(size_t cpu)
{
	size_t size = CPU_ALLOC_SIZE(cpu + 1);
	cpu_set_t *cpus = allocate(size);

	CPU_SET_S(cpu, size, cpus);
	if (sched_setaffinity(0, size, cpus))
		err(REFUSED, "cannot move to CPU %zu", cpu);
}

static void apply(int letter, const char *value)
{
	switch (letter) {
	case 'e':
		add_entry(value);
		load_request.flags &= ~STILLPOINT_LOAD_ALL_ENTRIES;
		break;
	case 'M':
		load_request.flags &= ~STILLPOINT_LOAD_ALL_ENTRIES;
		break;
	case 'f':
		load_request.flags |= STILLPOINT_LOAD_FAST;
		break;
	case 'G':
		load_request.flags |= STILLPOINT_LOAD_SHARED_GLOBALS;
		break;
	case 'd':
		load_request.flags |= STILLPOINT_LOAD_DISCARD;
		break;
	case 'F':
		load_request.fuel = parse_number(value, 1, STILLPOINT_MAX_FUEL);
		break;
	case 'H':
		load_request.cpu_heap = parse_number(value, 1, STILLPOINT_MAX_CPU_HEAP);
		break;
	case 'T':
		load_request.task_heap = parse_number(value, 1, INT64_MAX);
		break;
	case 'P':
		load_request.maps = parse_number(value, 1, INT64_MAX);
		break;
	case 'm':
		memory_file = value;
		break;
	case 's':
		saved_file = value;
		break;
	case 'c':
		move_to_cpu(parse_number(value, 0, UINT16_MAX));
		run_request.flags |= STILLPOINT_ON_CPU;
		break;
	case 'r':
		run_request.repeat = parse_number(value, 1, UINT32_MAX);
		break;
	case 'w':
		awaited_events = parse_number(value, 1, INT64_MAX);
		break;
	}
}

int main(int count, char **words)
{
	const struct command *command = commands;
	int letter;

	setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
	if (count > 1 && !strcmp(words[1], "--help"))
		return usage(stdout, 0);
	while (count > 1 && command->name && strcmp(command->name, words[1]))
		command++;
	if (count < 2 || !command->name)
		return usage(stderr, WRONG_USAGE);

	optind = 2;
	while ((letter = getopt_long(count, words, "", options, NULL)) != -1) {
		if (!strchr(command->options, letter))
			break;
		apply(letter, optarg);
	}
	if (letter != -1 || count - optind < command->least || count - optind > command->most)
		errx(WRONG_USAGE, "usage: %s %s", command->name, command->usage);

	device = open("/dev/stillpoint", O_RDWR);
	if (device < 0)
		err(REFUSED, "/dev/stillpoint");
	command->serve(words + optind);
	if (fflush(stdout) || ferror(stdout))
		err(REFUSED, "cannot write");
	return 0;
}
