/* The only process of the Linux guest. It follows /script with libbpf, writes what came of each line to QEMU's
 * debug port, and turns the machine off. script.rs has the two formats. */
#define _GNU_SOURCE
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/io.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DEBUG_PORT = 0xe9, MAX_BYTES = 1 << 16, MAX_BUFFERS = 16, PERF_PAGES = 16, ETHERNET_BYTES = 14 };

/* The case that is being followed. */
static struct bpf_object *object;
static struct ring_buffer *rings[MAX_BUFFERS];
static struct perf_buffer *perf_buffers[MAX_BUFFERS];
static int buffers;

static ssize_t write_to_port(void *cookie, const char *bytes, size_t len) {
    outsb(DEBUG_PORT, bytes, len);
    return len;
}

static void power_off(void) {
    fflush(stdout);
    reboot(RB_POWER_OFF);
}

#define CHECK(holds) ((holds) ? (void)0 : (printf("failed: %s: %m\n", #holds), power_off()))

static int print_warning(enum libbpf_print_level level, const char *format, va_list arguments) {
    char *text;
    if (level == LIBBPF_WARN && vasprintf(&text, format, arguments) > 0) {
        for (char *rest, *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
            printf("# %s\n", line);
    }
    return 0;
}

static void print_hex(const void *bytes, size_t len) {
    putchar(' ');
    for (const unsigned char *byte = bytes; len--; byte++) {
        putchar("0123456789abcdef"[*byte >> 4]);
        putchar("0123456789abcdef"[*byte & 15]);
    }
}

static char *word(void) { return strtok(NULL, " \n"); }

/* Reads the next word, which is `=` and then hex. */
static size_t read_hex(unsigned char *to) {
    size_t len = 0;
    for (char *digits = word() + 1; *digits; digits += 2) {
        int high = digits[0] % 32 % 16 + digits[0] / 64 * 9, low = digits[1] % 32 % 16 + digits[1] / 64 * 9;
        to[len++] = high << 4 | low;
    }
    return len;
}

static struct bpf_map *read_map(void) {
    struct bpf_map *map = bpf_object__find_map_by_name(object, word());
    CHECK(map);
    return map;
}

static void open_case(const char *path) {
    while (buffers--) {
        ring_buffer__free(rings[buffers]);
        perf_buffer__free(perf_buffers[buffers]);
    }
    buffers = 0;
    bpf_object__close(object);
    CHECK(object = bpf_object__open(path));
    printf("case\n");
}

/* Where the global `name` is in its section's map. */
static const struct btf_var_secinfo *find_global(const char *name, struct bpf_map **map) {
    struct btf *btf = bpf_object__btf(object);
    for (unsigned id = 1; id < btf__type_cnt(btf); id++) {
        const struct btf_type *section = btf__type_by_id(btf, id);
        for (int i = 0; btf_is_datasec(section) && i < btf_vlen(section); i++) {
            const struct btf_var_secinfo *place = btf_var_secinfos(section) + i;
            if (strcmp(name, btf__name_by_offset(btf, btf__type_by_id(btf, place->type)->name_off)) == 0) {
                CHECK(*map = bpf_object__find_map_by_name(object, btf__name_by_offset(btf, section->name_off)));
                return place;
            }
        }
    }
    CHECK(!"there is such a global");
    return NULL;
}

static void set_global(void) {
    struct bpf_map *map;
    size_t size;
    const struct btf_var_secinfo *place = find_global(word(), &map);
    CHECK(read_hex((unsigned char *)bpf_map__initial_value(map, &size) + place->offset) == place->size);
}

static void show_global(const char *name) {
    struct bpf_map *map;
    const struct btf_var_secinfo *place = find_global(name, &map);
    char *section = malloc(bpf_map__value_size(map));
    CHECK(bpf_map_lookup_elem(bpf_map__fd(map), &(int){0}, section) == 0);
    printf("global %s", name);
    print_hex(section + place->offset, place->size);
    putchar('\n');
    free(section);
}

static void set_size(void) {
    struct bpf_map *map;
    char *name = word();
    int size = atoi(word());
    bpf_object__for_each_map(map, object) {
        bool is_meant = *name == '*' ? bpf_map__max_entries(map) == 0 : strcmp(name, bpf_map__name(map)) == 0;
        if (is_meant) CHECK(bpf_map__set_max_entries(map, size) == 0);
    }
}

static int print_record(void *map, void *bytes, size_t len) {
    printf("event %s", bpf_map__name(map));
    print_hex(bytes, len);
    putchar('\n');
    return 0;
}

static void print_sample(void *map, int cpu, void *bytes, __u32 len) { print_record(map, bytes, len); }

/* Linux has no test run for the programs of device maps and CPU maps, so they become plain XDP programs. Those
 * may not read `egress_ifindex`, and get `ingress_ifindex` for it. */
static void make_runnable(struct bpf_program *program) {
    struct bpf_insn *code = (struct bpf_insn *)bpf_program__insns(program);
    bool has_egress = bpf_program__expected_attach_type(program) == BPF_XDP_DEVMAP;
    for (size_t i = 0; has_egress && i < bpf_program__insn_cnt(program); i++) {
        if (code[i].code == (BPF_LDX | BPF_MEM | BPF_W) && code[i].off == offsetof(struct xdp_md, egress_ifindex))
            code[i].off = offsetof(struct xdp_md, ingress_ifindex);
    }
    bpf_program__set_expected_attach_type(program, BPF_XDP);
}

/* The rest of the line names the programs to load. */
static void load(void) {
    struct bpf_program *program;
    struct bpf_map *map;
    bpf_object__for_each_program(program, object) bpf_program__set_autoload(program, false);
    for (char *name; (name = word());) {
        CHECK(program = bpf_object__find_program_by_name(object, name));
        bpf_program__set_autoload(program, true);
        if (bpf_program__type(program) == BPF_PROG_TYPE_XDP) make_runnable(program);
    }
    bpf_object__for_each_map(map, object) bpf_map__set_pin_path(map, NULL);
    CHECK(bpf_object__load(object) == 0);
    bpf_object__for_each_map(map, object) {
        int type = bpf_map__type(map), fd = bpf_map__fd(map);
        if (type != BPF_MAP_TYPE_RINGBUF && type != BPF_MAP_TYPE_PERF_EVENT_ARRAY) continue;
        CHECK(buffers < MAX_BUFFERS);
        bool is_ring = type == BPF_MAP_TYPE_RINGBUF;
        rings[buffers] = is_ring ? ring_buffer__new(fd, print_record, map, NULL) : NULL;
        perf_buffers[buffers] = is_ring ? NULL : perf_buffer__new(fd, PERF_PAGES, print_sample, NULL, map, NULL);
        CHECK(rings[buffers] || perf_buffers[buffers]);
        buffers++;
    }
}

static void update(void) {
    static unsigned char key[MAX_BYTES], value[MAX_BYTES];
    struct bpf_map *map = read_map();
    size_t key_len = read_hex(key);
    read_hex(value);
    if (bpf_map__type(map) == BPF_MAP_TYPE_XSKMAP) *(int *)value = socket(AF_XDP, SOCK_RAW, 0);
    printf("result %d\n", bpf_map_update_elem(bpf_map__fd(map), key_len ? key : NULL, value, BPF_ANY));
}

static void delete(void) {
    static unsigned char key[MAX_BYTES];
    struct bpf_map *map = read_map();
    read_hex(key);
    printf("result %d\n", bpf_map_delete_elem(bpf_map__fd(map), key));
}

static void run(void) {
    static unsigned char in[MAX_BYTES], out[MAX_BYTES];
    struct bpf_program *program = bpf_object__find_program_by_name(object, word());
    /* Only with a context of the caller's does Linux set `wire_len`. */
    struct __sk_buff context = {};
    bool is_xdp = bpf_program__type(program) == BPF_PROG_TYPE_XDP;
    LIBBPF_OPTS(bpf_test_run_opts, test, .data_in = in, .data_out = out, .data_size_out = sizeof out,
                .ctx_in = is_xdp ? NULL : &context, .ctx_size_in = is_xdp ? 0 : sizeof context);
    test.data_size_in = read_hex(in);
    CHECK(bpf_prog_test_run_opts(bpf_program__fd(program), &test) == 0);
    /* The test run gives a socket filter's packet back behind an Ethernet header of zeros. */
    if (bpf_program__type(program) == BPF_PROG_TYPE_SOCKET_FILTER) memcpy(out, in, ETHERNET_BYTES);
    size_t len = test.data_size_out;
    while (len > 0 && out[len - 1] == 0) len--;
    printf("verdict %u %u", test.retval, test.data_size_out);
    print_hex(out, len);
    putchar('\n');
    for (int i = 0; i < buffers; i++) {
        CHECK((rings[i] ? ring_buffer__consume(rings[i]) : perf_buffer__consume(perf_buffers[i])) >= 0);
    }
}

static void print_entry(struct bpf_map *map, const void *key, const void *value) {
    printf("entry %s", bpf_map__name(map));
    print_hex(key, bpf_map__key_size(map));
    print_hex(value, bpf_map__value_size(map));
    putchar('\n');
}

/* One call for each of a large array's values would take seconds. */
static void show_array(struct bpf_map *map) {
    static const char zeros[MAX_BYTES];
    __u32 count = bpf_map__max_entries(map), size = bpf_map__value_size(map), next;
    size_t stride = bpf_map__type(map) == BPF_MAP_TYPE_ARRAY ? size : (size + 7) & -8;
    __u32 *keys = calloc(count, sizeof *keys);
    char *values = calloc(count, stride);
    CHECK(bpf_map_lookup_batch(bpf_map__fd(map), NULL, &next, keys, values, &count, NULL) == 0);
    for (__u32 i = 0; i < count; i++) {
        if (memcmp(values + i * stride, zeros, size) != 0) print_entry(map, &keys[i], values + i * stride);
    }
    free(keys);
    free(values);
}

static void show_map(struct bpf_map *map) {
    static char key[MAX_BYTES], value[MAX_BYTES];
    int fd = bpf_map__fd(map), type = bpf_map__type(map);
    if (type == BPF_MAP_TYPE_ARRAY || type == BPF_MAP_TYPE_PERCPU_ARRAY) {
        show_array(map);
    } else if (type == BPF_MAP_TYPE_QUEUE || type == BPF_MAP_TYPE_STACK) {
        while (bpf_map_lookup_and_delete_elem(fd, NULL, value) == 0) print_entry(map, key, value);
    } else {
        for (void *last = NULL; bpf_map_get_next_key(fd, last, key) == 0; last = key) {
            if (bpf_map_lookup_elem(fd, key, value) == 0) print_entry(map, key, value);
        }
    }
}

/* Adds a route to 10.`network`.0.0/16. A `gateway` is in 10.2.0.0/24, and an `mtu` of 0 is the device's. */
static void add_route(int network, int type, int tos, int gateway, __u32 metric, __u32 mtu) {
    struct attribute { struct rtattr head; __u32 value; };
    struct {
        struct nlmsghdr head;
        struct rtmsg route;
        struct attribute destination, metric, device, gateway;
        struct rtattr metrics;
        struct attribute mtu, lock;
    } request = {
        {sizeof request, RTM_NEWROUTE, NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE},
        {.rtm_family = AF_INET, .rtm_dst_len = 16, .rtm_tos = tos, .rtm_table = RT_TABLE_MAIN, .rtm_type = type,
         .rtm_scope = type == RTN_UNICAST && !gateway ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE},
        {{8, RTA_DST}, 10 | network << 8},
        {{8, RTA_PRIORITY}, metric},
        {{8, RTA_OIF}, type == RTN_UNICAST},
        {{8, RTA_GATEWAY}, gateway ? 10 | 2 << 8 | gateway << 24 : 0},
        {20, RTA_METRICS},
        {{8, RTAX_MTU}, mtu},
        /* Forwarding heeds only an MTU that is locked. */
        {{8, RTAX_LOCK}, 1 << RTAX_MTU},
    };
    struct { struct nlmsghdr head; struct nlmsgerr error; } reply;
    int link = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
    CHECK(send(link, &request, sizeof request, 0) > 0 && recv(link, &reply, sizeof reply, 0) > 0);
    CHECK((errno = -reply.error.error) == 0);
    close(link);
}

/* `TestHost` has the same. The device takes so little that some of the packets are too long. */
static void add_routes(void) {
    struct ifreq loopback = {.ifr_name = "lo", .ifr_mtu = 70};
    CHECK(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFMTU, &loopback) == 0);
    CHECK(write(open("/proc/sys/net/ipv4/ip_forward", O_WRONLY), "1", 1) == 1);
    add_route(2, RTN_UNICAST, 0, 0, 0, 0);
    add_route(3, RTN_UNICAST, 0, 9, 5, 68);
    add_route(4, RTN_BLACKHOLE, 0, 0, 0, 0);
    add_route(5, RTN_UNREACHABLE, 0, 0, 0, 0);
    add_route(6, RTN_PROHIBIT, 0, 0, 0, 0);
    add_route(7, RTN_UNICAST, 0x10, 0, 0, 0);
}

static void obey(const char *command) {
    if (strcmp(command, "case") == 0) {
        open_case(word());
    } else if (strcmp(command, "size") == 0) {
        set_size();
    } else if (strcmp(command, "setting") == 0) {
        set_global();
    } else if (strcmp(command, "load") == 0) {
        load();
    } else if (strcmp(command, "update") == 0) {
        update();
    } else if (strcmp(command, "delete") == 0) {
        delete();
    } else if (strcmp(command, "run") == 0) {
        run();
    } else if (strcmp(command, "routes") == 0) {
        add_routes();
    } else if (strcmp(command, "map") == 0) {
        show_map(read_map());
    } else {
        CHECK(strcmp(command, "global") == 0);
        show_global(word());
    }
}

int main(void) {
    ioperm(DEBUG_PORT, 1, 1);
    stdout = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_to_port});
    libbpf_set_print(print_warning);
    CHECK(mount("sysfs", "/sys", "sysfs", 0, NULL) == 0);
    CHECK(mkdir("/proc", 0) == 0 && mount("proc", "/proc", "proc", 0, NULL) == 0);
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    CHECK(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &loopback) == 0);

    FILE *script = fopen("/script", "r");
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, script) > 0;) obey(strtok(line, " \n"));
    printf("end\n");
    power_off();
}
