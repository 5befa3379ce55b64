/* Describes contexts, helpers and maps, bounds runs and uses many CPUs, on each engine. */
#include "assembly.h"

#include <errno.h>
#include <pthread.h>

enum { HASH = 1, ARRAY = 2, PERCPU_ARRAY = 6, SOCKMAP = 15, NOEXIST = 1, LOCK = 4 };

/* struct frame { u32 mark, data, data_end, id; }, of which a program may write the mark. */
static const SpContextLayout frame = {
    .size = 16,
    .fields = (SpField[]){ { SP_FIELD_KIND_WRITABLE, 0, 4 }, { SP_FIELD_KIND_DATA, 4, 4 }, { SP_FIELD_KIND_END, 8, 4 } },
    .field_count = 3,
};

static void runs_on_described_contexts(void)
{
    static const uint64_t registers[21] = { [14] = 77 };
    SpInput input = { .context = (void *)registers, .context_len = sizeof(registers), .read_only = true };
    SpSource source = assembly("ldxdw r0, [r1+112]\n exit");
    SpEntryInfo entry;

    describe(&source, &(SpContextLayout){ .size = sizeof(registers) });
    start(source, NULL);
    assert(!sp_run_with(instance, 0, &input, &result, &error) && result == 77);
    input.context_len--;
    assert(sp_run_with(instance, 0, &input, &result, &error) == SP_STATUS_INVALID);
    assert(sp_program_entry(program, 0, &entry) && !sp_program_entry(program, 1, &entry));
    assert(is_text(entry.name, "entry") && entry.kind == SP_ENTRY_KIND_DESCRIBED);
    assert(entry.context_size == sizeof(registers) && !entry.has_packet);

    source = assembly("stb [r1], 1\n exit");
    describe(&source, &(SpContextLayout){ .read_only = true });
    start(source, NULL);
    assert(sp_run_with(instance, 0, &input, &result, &error) == SP_STATUS_READ_ONLY);

    source = assembly("stw [r1], 9\n ldxw r2, [r1+4]\n ldxb r0, [r2]\n ldxw r3, [r1+12]\n add r0, r3\n exit");
    describe(&source, &frame);
    start(source, NULL);
    ((uint32_t *)sp_own_context(instance, 0))[3] = 40;
    assert(!run(&(char){ 2 }, 1) && result == 42 && *(uint32_t *)sp_own_context(instance, 0) == 9);

    describe(&source, &(SpContextLayout){ .size = 8, .fields = frame.fields, .field_count = 3 });
    assert(is_refused(source, "outside its size"));
    source.entry_count = 0;
    assert(is_refused(source, "name the entries"));
}

static void runs_batches_of_packets(void)
{
    SpSource source = assembly("ldxw r2, [r1]\n ldxb r0, [r2+1]\n ldxw r3, [r1+12]\n add r0, r3\n exit");
    SpRun runs[] = { { (char[]){ 0, 1 }, 2 }, { (char[]){ 0 }, 1 }, { NULL, 0 }, { (char[]){ 0, 2 }, 2 } };

    source.kind = SP_ENTRY_KIND_XDP;
    start(source, NULL);
    assert(sp_run(instance, SIZE_MAX, NULL, 0, &result, NULL) == SP_STATUS_INVALID);
    sp_set_ingress(instance, 10, 0);
    assert(sp_run_batch(instance, 0, runs, 4, &error) == SP_STATUS_OUT_OF_BOUNDS);
    assert(strstr(error.message, "object of 1 byte"));
    assert(!runs[0].status && runs[0].result == 11 && !runs[3].status && runs[3].result == 12);
    assert(runs[1].status == SP_STATUS_OUT_OF_BOUNDS && runs[2].status == SP_STATUS_OUT_OF_BOUNDS);
}

static uint64_t copy_in(void *context, SpCall *call, const uint64_t *arguments)
{
    memmove((void *)arguments[0], (void *)arguments[2], arguments[1] < 2 ? arguments[1] : 2);
    return arguments[1];
}

static uint64_t describe_key(void *context, SpCall *call, const uint64_t *arguments)
{
    return 1000 * sp_call_size(call, 1) + 100 * arguments[0] + *(uint8_t *)arguments[1];
}

static uint64_t last_byte(void *context, SpCall *call, const uint64_t *arguments)
{
    SpPacket packet = sp_call_packet(call);

    *(uint32_t *)arguments[0] = 5;
    if (!packet.len)
        sp_call_fail(call, SP_STATUS_TRAP);
    return packet.len && !sp_call_poll(call) ? ((uint8_t *)packet.buffer)[packet.len - 1] : 0;
}

static uint64_t allocate_object(void *context, SpCall *call, const uint64_t *arguments)
{
    return sp_object_bits(sp_object_new(call, 8, 1));
}

static void calls_direct_helpers(void)
{
    SpHelper helpers[] = {
        { .name = "copy_in", .function = copy_in, .direct = true,
          .parameters = { { SP_TAKES_BYTES, .writes = true }, { SP_TAKES_NUMBER }, { SP_TAKES_BYTES, .size = 2 } } },
        { .name = "describe_key", .function = describe_key, .direct = true,
          .parameters = { { SP_TAKES_MAP }, { SP_TAKES_KEY, .size = 2 } } },
        { .number = 200, .function = last_byte, .direct = true, .parameters = { { SP_TAKES_CONTEXT, 4, true } } },
        { .name = "allocate", .function = allocate_object, .direct = true },
    };
    char memory[] = "....";
    SpSource source;

    start(with_helpers("sth [r10-2], 0x6968\n mov r3, r10\n add r3, -2\n add r1, 1\n mov r2, 3\n call copy_in\n exit", helpers, 4), NULL);
    assert(!run(memory, 4) && result == 3 && !strcmp(memory, ".hi."));
    assert(run(memory, 3) == SP_STATUS_OUT_OF_BOUNDS);

    start(with_helpers(".map a, hash, 1, 8, 1\n .map b, hash, 2, 8, 1\n mov r2, r1\n lddw r1, b\n call describe_key\n exit", helpers, 4), NULL);
    assert(!run((char[]){ 7, 0 }, 2) && result == 2107 && run(memory, 1) == SP_STATUS_OUT_OF_BOUNDS);
    start(with_helpers(".map a, hash, 1, 8, 1\n mov r2, r1\n lddw r1, a\n call describe_key\n exit", helpers, 4), NULL);
    assert(run(memory, 4) == SP_STATUS_OUT_OF_BOUNDS);

    source = with_helpers("call 200\n exit", helpers, 4);
    describe(&source, &frame);
    start(source, NULL);
    assert(!run(memory, 3) && result == 'i' && *(uint32_t *)sp_own_context(instance, 0) == 5);
    assert(run(NULL, 0) == SP_STATUS_TRAP);
    describe(&source, &(SpContextLayout){ .read_only = true });
    start(source, NULL);
    assert(run(memory, 3) == SP_STATUS_OUT_OF_BOUNDS && run(memory, 4) == SP_STATUS_READ_ONLY);

    start(with_helpers("call allocate\n exit", helpers, 4), NULL);
    assert(run(NULL, 0) == SP_STATUS_BAD_POINTER);

    helpers[0].direct = false;
    assert(is_refused(with_helpers("exit", helpers, 1), "`copy_in`: only a direct helper"));
    helpers[1].parameters[0].takes = SP_TAKES_NUMBER;
    assert(is_refused(with_helpers("exit", helpers + 1, 1), "after its map"));
    helpers[2].takes_pointers = true;
    assert(is_refused(with_helpers("exit", helpers + 2, 1), "a direct helper takes only"));
}

static uint8_t record[4];

static uint64_t reserve(void *context, SpCall *call, const uint64_t *arguments)
{
    sp_call_lend(call, arguments[0] ? record : NULL, sizeof(record), true);
    return arguments[1];
}

static uint64_t submit(void *context, SpCall *call, const uint64_t *arguments)
{
    return (void *)arguments[0] == record && sp_call_size(call, 0) == sizeof(record);
}

static uint64_t push_header(void *context, SpCall *call, const uint64_t *arguments)
{
    SpPacket packet = sp_call_packet(call);

    packet.offset -= arguments[1];
    packet.len += arguments[1];
    sp_call_resize_packet(call, &packet);
    return packet.buffer ? ((uint8_t *)packet.buffer)[0] : 0;
}

static uint64_t length(void *context, SpCall *call, const uint64_t *arguments)
{
    size_t len;

    return sp_call_string(call, 0, &len) ? len : 99;
}

static void lends_and_resizes(void)
{
    const SpHelper helpers[] = {
        { .name = "reserve", .function = reserve, .returns = SP_RETURNS_LOAN },
        { .name = "submit", .function = submit, .parameters = { { SP_TAKES_ENDED_LOAN } } },
        { .name = "push", .function = push_header, .parameters = { { SP_TAKES_PACKET } } },
        { .name = "length", .function = length, .parameters = { { SP_TAKES_POINTER } } },
    };
    uint8_t buffer[] = { 1, 2, 3, 4, 5 };
    SpPacket packet = { .buffer = buffer, .size = 5, .offset = 3, .len = 1 };
    SpInput input = { .context = (uint32_t[4]){ 0 }, .context_len = 16, .packet = &packet };
    SpSource source;

    start(with_helpers("mov r7, r2\n mov r2, 0\n call reserve\n mov r6, r0\n stb [r6+3], 8\n mov r1, r6\n call submit\n"
                       "jeq r7, 1, +1\n stb [r6], 9\n exit", helpers, 4), NULL);
    assert(!run(buffer, 1) && result == 1 && record[3] == 8);
    assert(run(buffer, 2) == SP_STATUS_OUT_OF_BOUNDS && record[0] == 0);

    /* A number other than 0 must not pass for a loan. */
    start(with_helpers("mov r1, 0\n call reserve\n exit", helpers, 4), NULL);
    assert(!run(NULL, 0) && result == 0 && run(buffer, 1) == SP_STATUS_BAD_POINTER);

    start(with_helpers("call length\n exit", helpers, 4), NULL);
    assert(!run((char[]){ "ab\0c" }, 4) && result == 2 && !run(buffer, 3) && result == 3);

    source = with_helpers("mov r6, r1\n mov r2, 2\n call push\n ldxw r2, [r6+4]\n ldxb r2, [r2]\n lsh r0, 4\n or r0, r2\n exit", helpers, 4);
    describe(&source, &frame);
    start(source, NULL);
    assert(!sp_run_with(instance, 0, &input, &result, &error) && result == 0x12);
    assert(packet.offset == 1 && packet.len == 3);
    assert(sp_run_with(instance, 0, &input, &result, &error) == SP_STATUS_OUT_OF_BOUNDS && packet.offset == 1);
    packet.len = SIZE_MAX;
    assert(sp_run_with(instance, 0, &input, &result, &error) == SP_STATUS_INVALID);
    packet.read_only = true;
    assert(sp_run_with(instance, 0, &input, &result, &error) == SP_STATUS_INVALID);

    source = with_helpers("mov r2, -1\n call push\n exit", helpers, 4);
    describe(&source, &(SpContextLayout){ .size = 16, .fields = frame.fields, .field_count = 3, .read_only_packet = true });
    start(source, NULL);
    packet.len = 3;
    assert(!sp_run_with(instance, 0, &input, &result, &error) && packet.offset == 2 && packet.len == 2);
}

/* Writes its object through an address that it took before it stored many pointers, and lent memory. */
static uint64_t store_and_lend(void *context, SpCall *call, const uint64_t *arguments)
{
    uint8_t *byte = sp_call_write(call, 0, 1);

    for (uint64_t at = 0; at < arguments[2]; at++)
        sp_object_store(call, sp_call_object(call, 1), 8 * at, sp_call_object(call, 0));
    sp_call_lend(call, record, sizeof(record), true);
    sp_call_lend(call, NULL, 0, false);
    *byte = 42;
    return 0;
}

static void keeps_addresses_good_until_a_helper_allocates(void)
{
    const SpHelper helper = {
        .name = "store", .function = store_and_lend, .parameters = { { SP_TAKES_OBJECT }, { SP_TAKES_OBJECT } },
        .returns = SP_RETURNS_LOAN,
    };
    SpSource source = with_helpers(
        "ldxw r8, [r1]\n mov r1, 8\n mov r2, r8\n call gc_calloc\n mov r7, r0\n mov r1, 8\n mov r2, 1\n call gc_calloc\n mov r6, r0\n"
        "mov r1, r6\n mov r2, r7\n mov r3, r8\n call store\n lddw r1, kept\n stxdw [r1], r0\n ldxb r0, [r0]\n ldxb r0, [r6]\n exit\n"
        ".data\n kept: .zero 8", &helper, 1);

    start(source, NULL);
    assert(!run(&(uint32_t){ 100000 }, 4) && result == 42);
    start(source, &(SpLimits){ .gc_stress = 1 });
    assert(!run(&(uint32_t){ 1 }, 4) && result == 42);
}

/* Calls callback(index, &table[index], data) until that gives 0. Index 2 has no element. */
static uint64_t for_each(void *context, SpCall *call, const uint64_t *arguments)
{
    static uint8_t table[] = { 10, 20 };
    SpRound round = sp_call_round(call);

    if (round.has_result && !round.result)
        return round.cursor;
    sp_call_give_number(call, 0, round.cursor);
    if (round.cursor < LENGTH(table))
        sp_call_give_loan(call, 1, &table[round.cursor], 1, false);
    sp_call_back(call, round.cursor + 1);
    return 0;
}

static void calls_back(void)
{
    SpHelper helper = {
        .name = "for_each", .function = for_each, .parameters = { { SP_TAKES_CALLBACK } },
        .callback = { { SP_GETS_NUMBER }, { SP_GETS_LOAN }, { SP_GETS_PASSED, .from = 1 } },
    };
    uint8_t copies[2] = { 0 };

    start(with_helpers("mov r2, r1\n lddw r1, copy\n call for_each\n exit\n"
                       "copy: mov r0, 0\n jeq r2, 0, +4\n ldxb r0, [r2]\n add r3, r1\n stxb [r3], r0\n mov r0, 1\n exit", &helper, 1), NULL);
    assert(!run(copies, 2) && result == 3 && copies[0] == 10 && copies[1] == 20);
    assert(run(copies, 1) == SP_STATUS_OUT_OF_BOUNDS);
    helper.callback[2].from = 5;
    assert(is_refused(with_helpers("exit", &helper, 1), "as numbers"));
}

static bool count_poll(void *polls)
{
    assert(run(NULL, 0) == SP_STATUS_BUSY && sp_collect(instance) == SP_STATUS_BUSY);
    return ++*(int *)polls < 3;
}

static void bounds_its_runs(void)
{
    const SpCompileOptions *usual = engine;
    SpSource source = assembly("again: ldxdw r3, [r1]\n add r3, 1\n stxdw [r1], r3\n ja again");
    uint64_t trips[3] = { 0 };
    int polls = 0;

    start(source, NULL);
    assert(!engine || (sp_set_fuel(instance, 1, &error) == SP_STATUS_REFUSED && strstr(error.message, "metered")));
    engine = usual ? &(SpCompileOptions){ .fast = usual->fast, .metered = true } : NULL;
    start(source, &(SpLimits){ .fuel = 4000 });
    engine = usual;
    assert(run(&trips[0], 8) == SP_STATUS_CANCELLED && run(&trips[1], 8) == SP_STATUS_CANCELLED);
    assert(!sp_set_fuel(instance, 8000, NULL) && run(&trips[2], 8) == SP_STATUS_CANCELLED);
    assert(trips[0] == trips[1] && trips[0] / 100 == 10 && trips[2] / 100 == 20);

    source.on_poll = count_poll;
    source.poll_interval = 100;
    start(source, NULL);
    assert(!sp_set_context(instance, &polls) && sp_context(instance) == &polls);
    assert(run(trips, 8) == SP_STATUS_CANCELLED && polls == 3);

    start(assembly("entry: jeq r2, 0, +3\n sub r2, 1\n call local entry\n add r0, 1\n exit"), NULL);
    assert(run((char[2000]){ 0 }, 2000) == SP_STATUS_STACK_OVERFLOW);
    assert(!sp_set_stack(instance, 256) && (!engine || run(NULL, 0) == SP_STATUS_STACK_OVERFLOW));
    assert(!sp_set_stack(instance, 1 << 20) && !run((char[2000]){ 0 }, 2000) && result == 2000);

    start(assembly("mov r6, 5000\n again: mov r1, 100\n mov r2, 1\n call gc_calloc\n lddw r1, kept\n stxdw [r1], r0\n"
                   "sub r6, 1\n jne r6, 0, again\n exit\n .data\n kept: .zero 8"),
          &(SpLimits){ .reserved = true, .heap_bytes = 256 << 10, .loans_bytes = 1024, .handles_bytes = 1024 });
    requests = 0;
    assert(!run(NULL, 0) && sp_heap_stats(instance).collections > 0 && (!engine || requests == 0));
}

/* A map of the host's, with one entry. */
static struct cell {
    uint32_t key;
    uint64_t value;
    int ended;
    size_t borrower;
} cell;

static void *cell_lookup(void *context, const void *key, uint32_t cpu, size_t borrower)
{
    cell.borrower = borrower;
    return *(uint32_t *)key == cell.key ? &((struct cell *)context)->value : NULL;
}

static int cell_update(void *context, const void *key, const void *value, uint64_t flags, uint32_t cpu)
{
    if (flags == NOEXIST)
        return -EEXIST;
    cell.key = *(uint32_t *)key;
    memcpy(&cell.value, value, 8);
    return 0;
}

static void cell_for_each(void *context, uint32_t cpu, SpMapVisitor visitor, void *visitor_context)
{
    visitor(visitor_context, &cell.key, &cell.value);
}

static void cell_end_loans(void *context, size_t borrower)
{
    cell.ended += borrower == cell.borrower;
}

static void add_up(void *total, const void *key, const void *value)
{
    *(uint64_t *)total += value ? *(uint64_t *)value : 1000;
}

/* Increments the value of the key in its memory, and gives what that was. */
#define COUNT "mov r2, r1\n lddw r1, m\n call 1\n jeq r0, 0, +3\n mov r1, r0\n mov r0, 1\n lock fetch add [r1], r0\n exit\n"

static void uses_the_hosts_maps(void)
{
    const SpHostMap own = { &cell, cell_lookup, cell_update, NULL, cell_for_each, cell_end_loans };
    uint32_t key = 3;
    uint64_t value = 41, total = 0;

    start(assembly(".map m, hash, 4, 8, 1\n" COUNT), NULL);
    assert(sp_map_plug(instance, "absent", &own, NULL) == SP_STATUS_INVALID);
    assert(!sp_map_plug(instance, "m", &own, NULL) && !sp_map_set(instance, "m", &key, 4, &value, 8, NULL));
    cell.ended = 0;
    assert(!run(&key, 4) && result == 41 && cell.value == 42 && cell.ended == 1);
    assert(!sp_map_for_each(instance, "m", add_up, &total, NULL) && total == 42);
    assert(sp_map_remove(instance, "m", &key, 4, NULL) == SP_STATUS_INVALID);

    start(assembly(".map m, hash, 4, 8, 1\n mov r2, r1\n mov r3, r1\n mov r4, 1\n lddw r1, m\n call 2\n exit"), NULL);
    sp_instance_free(instance);
    assert(!sp_instance_with_maps(program, NULL, NULL, &(SpMapBinding){ .own = &own }, 1, &instance, NULL));
    assert(!run(&value, 8) && result == (uint64_t)-EEXIST);
}

static bool describe_map(void *type, SpMapReference by, uint32_t id, SpMapDefinition *definition)
{
    *definition = (SpMapDefinition){ *(uint32_t *)type, 4, 8, 1 };
    return by == SP_MAP_REFERENCE_DESCRIPTOR && id == 3;
}

static void resolves_bytecode_from_bpf(void)
{
    /* lddw r1, the value of map 3; ldxdw r0, [r1]; exit */
    uint8_t bytecode[32] = { 0x18, 0x21, [4] = 3, [16] = 0x79, 0x10, [24] = 0x95 };
    uint32_t type = ARRAY;
    SpSource source = { .bytes = bytecode, .len = 32, .format = SP_FORMAT_BYTECODE,
                        .describe_map = describe_map, .describe_context = &type };
    SpSharedMap *map, *again;
    SpMapInfo info;

    start(source, NULL);
    assert(sp_program_map(program, 0, &info) && is_text(info.name, "fd:3") && !sp_program_map(program, 1, &info));
    assert(!sp_shared_map_new(&allocator, &info.definition, NULL, &map, NULL));
    assert(!sp_shared_map_update(map, &(uint32_t){ 0 }, 4, &(uint64_t){ 42 }, 8, 0, SP_EVERY_CPU, NULL));
    sp_instance_free(instance);
    assert(sp_instance_with_maps(program, NULL, NULL, &(SpMapBinding){ "fd:4", .shared = map }, 1, &instance, NULL));
    assert(!sp_instance_with_maps(program, NULL, NULL, &(SpMapBinding){ "fd:3", .shared = map }, 1, &instance, NULL));
    sp_shared_map_free(map);
    assert(!run(NULL, 0) && result == 42 && !sp_map_share(instance, "fd:3", &again, NULL));
    assert(!sp_map_plug(instance, "fd:3", &(SpHostMap){ 0 }, NULL) && sp_map_share(instance, "fd:3", &map, NULL));
    stop();
    assert(!sp_shared_map_get(again, &(uint32_t){ 0 }, 4, &result, 8, 0, NULL) && result == 42);
    sp_shared_map_free(again);

    bytecode[4] = 4;
    assert(is_refused(source, "`fd:4`: the host has no such map"));
    /* lddw r1, map 3, of a type that is not built in */
    bytecode[1] = 0x11;
    bytecode[4] = 3;
    type = SOCKMAP;
    assert(is_refused(source, "SOCKMAP"));
    source.map_types = &type;
    source.map_type_count = 1;
    start(source, NULL);
}

static SpPool *pool;

static void *count_on(void *cpu)
{
    for (int i = 0; i < 1000; i++) {
        SpInstance *entered;
        uint64_t before;

        assert(!sp_pool_enter(pool, (uintptr_t)cpu, &entered));
        assert(!sp_run(entered, 0, &(uint32_t){ 0 }, 4, &before, NULL) && !sp_pool_leave(entered));
    }
    return NULL;
}

static void shares_maps_between_cpus(void)
{
    SpSource source = assembly(".map m, percpu_array, 4, 8, 1\n lddw r2, all\n mov r3, 1\n lock add [r2], r3\n" COUNT ".data\n all: .zero 8");
    SpPoolOptions options = { &(SpLimits){ .cpus = 2 }, .levels = 2, .contexts = (void *[]){ NULL, &pool } };
    SpInstance *first, *second, *third;
    SpSharedMap *map, *globals;
    SpCanceller *canceller;
    pthread_t threads[2];
    uint32_t key = 0;
    uint64_t total = 0;

    stop();
    source.shared_globals = true;
    assert(!load(&source, engine, &program) && !sp_pool_new(program, &options, &pool, NULL));
    stop();
    for (uintptr_t cpu = 0; cpu < 2; cpu++)
        pthread_create(&threads[cpu], NULL, count_on, (void *)cpu);
    for (int cpu = 0; cpu < 2; cpu++)
        pthread_join(threads[cpu], NULL);

    assert(!sp_pool_enter(pool, 1, &first) && !sp_pool_enter(pool, 1, &second) && sp_context(second) == &pool);
    assert(sp_pool_enter(pool, 1, &third) == SP_STATUS_BUSY && sp_pool_enter(pool, 2, &third) == SP_STATUS_INVALID);
    assert(!sp_pool_leave(first) && !sp_pool_is_idle(pool) && sp_run(first, 0, &key, 4, &result, NULL) == SP_STATUS_BUSY);
    assert(!sp_pool_leave(second) && sp_pool_is_idle(pool));
    assert(!sp_pool_map(pool, "m", &map, NULL) && !sp_pool_map(pool, ".data", &globals, NULL));
    sp_pool_free(pool);

    assert(sp_shared_map_copies(map) == 2 && sp_shared_map_definition(map).map_type == PERCPU_ARRAY);
    assert(!sp_shared_map_get(map, &key, 4, &result, 8, 1, NULL) && result == 1000);
    assert(!sp_shared_map_for_each(globals, 0, add_up, &total, NULL) && total == 2000);
    assert(!sp_shared_map_for_each(globals, SP_EVERY_CPU, add_up, &total, NULL) && total == 3000);
    assert(sp_shared_map_update(map, &key, 4, &total, 8, NOEXIST, 0, NULL) == SP_STATUS_EXISTS);
    assert(sp_shared_map_remove(map, &key, 4, NULL) == SP_STATUS_INVALID);
    sp_shared_map_free(map);
    sp_shared_map_free(globals);

    source = assembly("again: ja again");
    assert(!load(&source, engine, &program) && !sp_pool_new(program, NULL, &pool, NULL));
    sp_pool_cancel(pool);
    assert(!sp_pool_enter(pool, 0, &first) && sp_run(first, 0, NULL, 0, &result, NULL) == SP_STATUS_CANCELLED);
    canceller = sp_canceller_new(first);
    sp_canceller_cancel(canceller);
    assert(sp_run(first, 0, NULL, 0, &result, NULL) == SP_STATUS_CANCELLED);
    sp_pool_leave(first);
    sp_pool_free(pool);
    stop();
    sp_canceller_cancel(canceller);
    sp_canceller_free(canceller);

    source = assembly(".map .data, array, 4, 8, 1\n lddw r1, count\n exit\n .data\n count: .zero 8");
    source.shared_globals = true;
    assert(is_refused(source, "another has its name"));
}

static void locks_values(void)
{
    SpMapDefinition definition = { ARRAY, 4, 8, 1, .has_lock = true, .lock_offset = 4 };
    uint32_t key = 0, value[2] = { 7, 9 };
    SpSharedMap *map;

    assert(!sp_shared_map_new(&allocator, &definition, NULL, &map, NULL) && sp_shared_map_definition(map).lock_offset == 4);
    assert(!sp_shared_map_update(map, &key, 4, value, 8, LOCK, SP_EVERY_CPU, NULL));
    assert(!sp_shared_map_get_locked(map, &key, 4, value, 8, NULL) && value[0] == 7 && value[1] == 0);
    sp_shared_map_free(map);
    definition.lock_offset = 8;
    assert(sp_shared_map_new(&allocator, &definition, NULL, &map, NULL) == SP_STATUS_REFUSED);
}

static void survives_each_failed_allocation(void)
{
    SpSource source = assembly(".map m, hash, 4, 8, 1\n .map own, array, 4, 8, 1\n lddw r2, own\n" COUNT);
    bool has_failed = true;

    stop();
    assert(!load(&source, engine, &program));
    for (size_t before = live, refused = 0; has_failed; refused++) {
        SpMapBinding binding = { "m" };
        SpSharedMap *own = NULL;
        SpStatus status;

        requests = 0;
        failing = refused;
        pool = NULL;
        status = sp_shared_map_new(&allocator, &(SpMapDefinition){ HASH, 4, 8, 1 }, NULL, &binding.shared, NULL);
        status = status ? status : sp_pool_new(program, &(SpPoolOptions){ .maps = &binding, .map_count = 1 }, &pool, NULL);
        status = status ? status : sp_pool_map(pool, "own", &own, NULL);
        has_failed = requests > failing;
        assert(status == (has_failed ? SP_STATUS_OUT_OF_MEMORY : SP_STATUS_OK));
        sp_shared_map_free(binding.shared);
        sp_pool_free(pool);
        sp_shared_map_free(own);
        assert(live == before);
    }
    failing = SIZE_MAX;
}

static void note_function(void *names, SpText name, SpEntryKind kind)
{
    strncat(names, name.start, name.len);
    strcat(names, kind == SP_ENTRY_KIND_XDP ? "(xdp) " : " ");
}

static bool has_bytes(const char *bytes)
{
    SpProgramInfo info = sp_program_info(program);

    for (size_t at = 0; at + 4 <= info.code_bytes; at++)
        if (!memcmp((const char *)info.code + at, bytes, 4))
            return true;
    return false;
}

static void describes_programs_and_takes_each_defence(void)
{
    const char *endbr = "\xf3\x0f\x1e\xfa", *constant = "\x78\x56\x34\x12", *trap = "\xf3\x90\x0f\xae";
    SpSource source = assembly("entry: mov r0, 0x12345678\n exit\n .section xdp\n filter: exit");
    const SpCompileOptions options[] = {
        { .baseline = true }, { .endbr = true }, { .blinding = true, .secret = 5 }, { .retpoline = true },
    };
    char names[64] = "";

    assert(!sp_list_functions(&allocator, &source, note_function, names, NULL));
    assert(!strcmp(names, "entry filter(xdp) "));
    for (size_t i = 0; i < LENGTH(options); i++) {
        engine = &options[i];
        start(source, NULL);
        assert(!run(NULL, 0) && result == 0x12345678);
        assert(has_bytes(endbr) == (i == 1) && has_bytes(constant) == (i != 2) && has_bytes(trap) == (i == 3));
    }
    assert(sp_program_info(program).entries == 1 && sp_program_info(program).instructions == 2);
}

int main(void)
{
    for (size_t i = 0; i < LENGTH(engines); i++) {
        engine = engines[i];
        runs_on_described_contexts();
        runs_batches_of_packets();
        calls_direct_helpers();
        lends_and_resizes();
        keeps_addresses_good_until_a_helper_allocates();
        calls_back();
        bounds_its_runs();
        uses_the_hosts_maps();
        resolves_bytecode_from_bpf();
        shares_maps_between_cpus();
        survives_each_failed_allocation();
    }
    locks_values();
    describes_programs_and_takes_each_defence();
    stop();
    assert(live == 0);
    puts("passed");
}
