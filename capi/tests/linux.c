/* Answers Linux's helpers, and takes what they put out, on each engine. */
#include "assembly.h"

#include <errno.h>

enum { QUEUE = 22, TC_REDIRECT = 7, BLACKHOLE = 1 };

static SpRedirect noted;
static size_t submissions;
static uint8_t buffer[4096];
static SpPacket frame;

static void redirect(void *context, const SpRedirect *to)
{
    noted = *to;
}

static int send_copy(void *context, const void *bytes, size_t len, uint32_t device, bool is_ingress)
{
    return len == 60 && device == 5 && is_ingress ? 0 : -ENODEV;
}

static int route(void *context, const SpRouteQuery *query, SpRoute *route)
{
    if (query->destination.version != 4 || query->destination.bytes[0] != 10)
        return BLACKHOLE;
    *route = (SpRoute){ .device = query->device + 1, .mtu = 1500, .has_neighbour = true };
    return 0;
}

static int read_kernel(void *context, uint64_t address, void *to, size_t len)
{
    memset(to, 9, len);
    return address == 0x5000 ? 0 : -EFAULT;
}

static void submitted(void *context, size_t map, bool wakes)
{
    submissions++;
}

static uint64_t now_ns(void *context)
{
    return 12;
}

static const SpPlatform platform = {
    .now_ns = now_ns, .linux_helpers = true, .submitted = submitted, .redirect = redirect, .send_copy = send_copy,
    .route = route, .read_kernel = read_kernel, .tunnels = true,
};

/* Starts a tc program. */
static void start_tc(const char *text)
{
    SpSource source = assembly(text);

    source.kind = SP_ENTRY_KIND_TC;
    source.platform = &platform;
    start(source, NULL);
    frame = (SpPacket){ buffer, sizeof(buffer), SP_HEADROOM, 60 };
}

static int64_t run_frame(void *sk_buff)
{
    assert(!sp_run_frame(instance, 0, &frame, sk_buff, &result, &error));
    return result;
}

static void gives_frames_their_context(void)
{
    /* The third word is the mark. */
    _Alignas(8) uint32_t sk_buff[48];

    start_tc("ldxw r0, [r1]\n ldxw r2, [r1+8]\n add r0, r2\n stw [r1+8], 3\n exit");
    sp_sk_buff_init(sk_buff, buffer + frame.offset, frame.len);
    sk_buff[2] = 100;
    assert(run_frame(NULL) == 60 && run_frame(sk_buff) == 160 && sk_buff[2] == 3);
    assert(!sp_program_info(program).resizes_packets);
    start_tc("mov r2, 70\n mov r3, 0\n call 38\n exit");
    assert(sp_program_info(program).resizes_packets);
    assert(run_frame(NULL) == 0 && frame.len == 70 && sp_frame_buffer_size(SP_ENTRY_KIND_XDP, 60) == SP_HEADROOM + 3520);
}

static void asks_the_host(void)
{
    SpSource source = assembly("call 23\n exit");

    start_tc("mov r1, 5\n mov r2, 1\n call 23\n exit");
    assert(run_frame(NULL) == TC_REDIRECT && noted.to == SP_REDIRECT_TO_DEVICE && noted.device == 5 && noted.is_ingress);
    start_tc("mov r6, r1\n mov r2, 5\n mov r3, 1\n call 13\n jne r0, 0, +4\n mov r1, r6\n mov r2, 6\n mov r3, 0\n call 13\n exit");
    assert(run_frame(NULL) == -ENODEV);
    start_tc("ldxw r2, [r1+76]\n ldxb r2, [r2]\n stxb [r10-32], r2\n stb [r10-64], 2\n stw [r10-56], 3\n mov r2, r10\n add r2, -64\n"
             "mov r3, 64\n mov r4, 0\n call 69\n ldxw r1, [r10-56]\n lsh r0, 4\n or r0, r1\n exit");
    buffer[SP_HEADROOM] = 10;
    assert(run_frame(NULL) == 4);
    buffer[SP_HEADROOM] = 11;
    assert(run_frame(NULL) == (BLACKHOLE << 4 | 3));
    start_tc("mov r1, r10\n add r1, -1\n mov r2, 1\n mov r3, 0x5000\n call 113\n call 208\n ldxb r1, [r10-1]\n add r0, r1\n exit");
    assert(run_frame(NULL) == 21);
    source.platform = &(SpPlatform){ .linux_helpers = true };
    assert(is_refused(source, "redirect"));
    source.platform = &(SpPlatform){ .send_copy = send_copy };
    assert(is_refused(source, "redirect"));

    source = assembly("call 13\n exit");
    source.platform = &(SpPlatform){ .send_copy = send_copy };
    start(source, NULL);
    source.platform = &(SpPlatform){ .redirect = redirect };
    assert(is_refused(source, "clone_redirect"));
}

static void passes_tunnels(void)
{
    SpTunnel tunnel = { .id = 41, .source = { 4, { 1 } }, .destination = { 4, { 2 } } };

    start_tc("mov r6, r1\n mov r2, r10\n add r2, -48\n mov r7, r2\n mov r3, 28\n mov r4, 0\n call 20\n jne r0, 0, +8\n ldxw r1, [r7]\n add r1, 1\n"
             "stxw [r7], r1\n mov r1, r6\n mov r2, r7\n mov r3, 28\n mov r4, 0\n call 21\n exit");
    assert(!sp_set_tunnel(instance, &tunnel) && run_frame(NULL) == 0);
    assert(sp_tunnel(instance, &tunnel) && tunnel.is_outgoing && tunnel.id == 42 && tunnel.destination.bytes[0] == 1);
    assert(!sp_set_tunnel(instance, NULL) && run_frame(NULL) < 0 && !sp_tunnel(instance, &tunnel));
    assert(sp_set_tunnel(instance, &(SpTunnel){ 0 }) == SP_STATUS_INVALID);
}

static void note_record(void *first, const void *record, size_t len)
{
    *(int *)first = 100 * len + *(uint8_t *)record;
}

static void takes_records_and_values(void)
{
    SpSharedMap *map;
    int first = 0;

    start_tc(".map events, ringbuf, 0, 0, 4096\n stb [r10-2], 7\n lddw r1, events\n mov r2, r10\n add r2, -2\n mov r3, 2\n mov r4, 0\n call 130\n exit");
    submissions = 0;
    assert(!sp_map_share(instance, "events", &map, NULL) && run_frame(NULL) == 0 && submissions == 1);
    assert(!sp_shared_map_take_record(map, note_record, &first, NULL) && first == 207);
    assert(sp_shared_map_take_record(map, note_record, &first, NULL) == SP_STATUS_NOT_FOUND);
    while (run_frame(NULL) == 0)
        assert(sp_shared_map_lost_records(map) == 0);
    assert(sp_shared_map_lost_records(map) == 1);
    sp_shared_map_free(map);

    assert(!sp_shared_map_new(&allocator, &(SpMapDefinition){ QUEUE, 0, 4, 2 }, NULL, &map, NULL));
    assert(!sp_shared_map_update(map, NULL, 0, &(int){ 5 }, 4, 0, SP_EVERY_CPU, NULL));
    assert(!sp_shared_map_pop(map, &first, 4, NULL) && first == 5 && sp_shared_map_pop(map, &first, 4, NULL));
    sp_shared_map_free(map);
}

static void fills_maps_of_maps(void)
{
    SpSource source = assembly(".map outer, array_of_maps, 4, 4, 2\n .map inner, array, 4, 8, 1\n mov r2, r1\n lddw r1, outer\n call 1\n exit");
    uint32_t keys[] = { 0, 1 }, id;

    source.members = &(SpMember){ "outer", &keys[0], 4, "inner" };
    source.member_count = 1;
    start(source, NULL);
    assert(!run(&keys[0], 4) && result != 0 && !run(&keys[1], 4) && result == 0);
    assert(sp_member_id(program, "outer", "absent", &id, NULL) == SP_STATUS_INVALID);
    assert(!sp_member_id(program, "outer", "inner", &id, NULL) && !sp_map_set(instance, "outer", &keys[1], 4, &id, 4, NULL));
    assert(!run(&keys[1], 4) && result != 0);
}

int main(void)
{
    for (size_t i = 0; i < LENGTH(engines); i++) {
        engine = engines[i];
        gives_frames_their_context();
        asks_the_host();
        passes_tunnels();
        fills_maps_of_maps();
        takes_records_and_values();
    }
    stop();
    assert(live == 0);
    puts("passed");
}
