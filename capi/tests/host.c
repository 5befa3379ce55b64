/* Runs a managed program as a host in C would. It takes program.c's object file. */
#include "fixture.h"

#include <signal.h>
#include <sys/time.h>

enum { PUSH, COUNT, SPIN, DIGITS };

static char object[1 << 16], printed[64];
static SpInstance *instance;
static bool cancels_in_helper;
static SpLimits limits = { .cpus = 2, .gc_stress = 3 };

static uint64_t fill(void *context, SpCall *call, const uint64_t *arguments)
{
    void *bytes = sp_call_write(call, 0, arguments[1]);

    if (cancels_in_helper) {
        sp_cancel(instance);
        assert(sp_call_status(call) == SP_STATUS_OK && sp_call_poll(call) == SP_STATUS_CANCELLED);
    } else if (bytes && sp_call_poll(call) == SP_STATUS_OK) {
        memset(bytes, *(char *)context, arguments[1]);
        assert(sp_call_read(call, 0, arguments[1]) == bytes);
    }
    return 0;
}

static uint64_t add(void *context, SpCall *call, const uint64_t *arguments)
{
    return arguments[0] + arguments[1];
}

static SpHandle newest;
static SpObject stale;

/* A new node, which the host holds until the next. */
static uint64_t cons(void *context, SpCall *call, const uint64_t *arguments)
{
    SpObject node = sp_object_new(call, 16, 1);
    uint64_t *number = sp_object_write(call, node, 8, 8);

    if (!number)
        return 0;
    *number = arguments[0];
    sp_object_store(call, node, 0, sp_call_object(call, 1));
    if (*number > 1)
        sp_handle_release(call, &newest);
    newest = sp_handle_new(call, node);
    sp_call_return(call, node);
    return 0;
}

static uint64_t now_ns(void *context)
{
    return 12;
}

static void print(void *context, const char *message, size_t len)
{
    snprintf(printed, sizeof(printed), "%.*s", (int)len, message);
}

static uint64_t tick(void)
{
    static uint64_t ticks;

    return ticks += 5;
}

static void on_alarm(int signal)
{
    sp_cancel(instance);
}

static SpSource source = {
    .bytes = object,
    .entries = (const char *[]){ "push", "count", "spin", "digits" },
    .entry_count = 4,
    .helpers = (SpHelper[]){ { .name = "fill", .takes_pointers = true, .function = fill },
                             { .name = "cons", .takes_objects = true, .function = cons },
                             { .number = 100, .function = add } },
    .helper_count = 3,
    .platform = &(SpPlatform){ .now_ns = now_ns, .print = print },
};

/* Makes `instance`, interpreted if there are no options. The program is let go of at once. */
static SpStatus start(const SpCompileOptions *options)
{
    static char filler = 1;
    SpProgram *program;
    SpStatus status = load(&source, options, &program);

    instance = NULL;
    if (!status)
        status = sp_instance_new(program, &limits, &filler, &instance, &error);
    sp_program_free(program);
    return status;
}

static uint64_t result;

static SpStatus run(size_t entry, uint8_t byte)
{
    return sp_run(instance, entry, &byte, 1, &result, &error);
}

static void runs_faults_and_goes_on(void)
{
    SpLocation frames[4];

    assert(!run(PUSH, 1) && result == 1);
    sp_collect(instance);
    assert(run(PUSH, 9) == SP_STATUS_OUT_OF_BOUNDS && strstr(error.message, "program.c:27"));
    assert(sp_backtrace(instance, frames, LENGTH(frames)) == 1 && frames->line == 27);
    assert(frames->function.len == 4 && !memcmp(frames->function.start, "push", 4));
    assert(!run(PUSH, 2) && result == 0x102);
    assert(sp_heap_stats(instance).collections >= 1 && sp_verify_heap(instance));
    for (int moments = 0; sp_idle(instance); moments++)
        assert(moments < 1000);
    assert(run(DIGITS + 1, 0) == SP_STATUS_INVALID);
}

static void cut_after_second(void *second, SpCall *call)
{
    SpObject node = sp_object_load(call, sp_handle_get(call, &newest), 0);

    *(uint64_t *)second = *(const uint64_t *)sp_object_read(call, node, 8, 8);
    sp_object_store(call, node, 0, sp_object_number(call, 77));
    assert(sp_object_bits(sp_object_load(call, node, 0)) == 77);
    assert(sp_call_status(call) == SP_STATUS_OK);
    assert(!sp_object_read(call, node, 9, 8) && sp_call_status(call) == SP_STATUS_OUT_OF_BOUNDS);
    stale = node;
}

static void read_stale(void *context, SpCall *call)
{
    assert(!sp_object_read(call, stale, 0, 1));
}

static void release_newest(void *context, SpCall *call)
{
    sp_handle_release(call, &newest);
}

static void allocates_and_holds_objects(void)
{
    uint64_t second = 0;

    assert(!run(DIGITS, 4) && result == 4321);
    sp_collect(instance);
    assert(sp_visit(instance, cut_after_second, &second, &error) == SP_STATUS_OUT_OF_BOUNDS);
    assert(second == 3 && strstr(error.message, "offset 9"));
    assert(sp_visit(instance, read_stale, NULL, NULL) == SP_STATUS_BAD_POINTER);
    sp_collect(instance);
    size_t held = sp_heap_stats(instance).used_bytes;

    assert(sp_visit(instance, release_newest, NULL, NULL) == SP_STATUS_OK);
    assert(sp_visit(instance, release_newest, NULL, NULL) == SP_STATUS_BAD_POINTER);
    sp_collect(instance);
    assert(sp_heap_stats(instance).used_bytes < held);
}

static void shares_maps(void)
{
    uint32_t key = 7, other = 8;
    uint64_t value = 41;

    assert(sp_set_cpu(instance, 2) == SP_STATUS_INVALID && !sp_set_cpu(instance, 1));
    assert(run(COUNT, 0) == SP_STATUS_NULL_POINTER && !strcmp(printed, "now 12"));
    assert(!sp_map_set(instance, "table", &key, 4, &value, 8, NULL));
    assert(sp_map_set(instance, "table", &other, 4, &value, 8, NULL) == SP_STATUS_MAP_FULL);
    assert(!run(COUNT, 0) && !sp_map_get(instance, "table", &key, 4, &value, 8, NULL) && value == 42);
    assert(sp_map_get(instance, "table", &key, 4, &value, 4, NULL) == SP_STATUS_INVALID);
    assert(sp_map_get(instance, "absent", &key, 4, &value, 8, NULL) == SP_STATUS_INVALID);
    assert(!sp_map_remove(instance, "table", &key, 4, NULL));
    assert(sp_map_get(instance, "table", &key, 4, &value, 8, NULL) == SP_STATUS_NOT_FOUND);
}

static void is_cancelled_from_a_signal(void)
{
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 5000 }, NULL);
    assert(run(SPIN, 0) == SP_STATUS_CANCELLED);
    sp_cancel(instance);
    sp_clear_cancel(instance);
    assert(!run(PUSH, 0));
    cancels_in_helper = true;
    assert(run(PUSH, 1) == SP_STATUS_CANCELLED);
    cancels_in_helper = false;
}

static void keeps_to_its_limits(const SpCompileOptions *options)
{
    const SpLimits usual = limits;
    uint32_t key = 7;
    uint64_t value = 0;

    limits = (SpLimits){ .globals_bytes = 1 };
    assert(start(options) == SP_STATUS_REFUSED && strstr(error.message, "limit on globals"));
    limits = (SpLimits){ .maps_bytes = 1 };
    assert(start(options) == SP_STATUS_REFUSED && strstr(error.message, "limit on maps"));
    limits = (SpLimits){ .loans_bytes = 1, .handles_bytes = 1 };
    assert(!start(options) && !sp_map_set(instance, "table", &key, 4, &value, 8, NULL));
    /* Compiled code keeps no record of a value that it only reads and writes. */
    assert(run(COUNT, 0) == (options ? SP_STATUS_OK : SP_STATUS_OUT_OF_MEMORY));
    assert(run(DIGITS, 1) == SP_STATUS_OUT_OF_MEMORY);
    sp_instance_free(instance);
    limits = usual;
}

static void survives_each_failed_allocation(const SpCompileOptions *options)
{
    bool has_failed = true;

    for (failing = 0; has_failed; failing++) {
        requests = 0;
        SpStatus status = start(options);

        status = status ? status : run(DIGITS, 3);
        status = status ? status : run(PUSH, 1);
        has_failed = requests > failing;
        assert(status ? status == SP_STATUS_OUT_OF_MEMORY && has_failed : result == 1);
        sp_instance_free(instance);
        assert(live == 0);
    }
    failing = SIZE_MAX;
}

static void count_refusal(void *count, const SpError *refusal)
{
    *(int *)count += strstr(refusal->message, "`fill`") || strstr(refusal->message, "`cons`");
}

static void sets_and_reads_globals(const SpCompileOptions *options)
{
    const SpSource usual = source;
    SpProgram *program;
    SpGlobalInfo global;
    SpMapInfo map;
    uint64_t counted;
    int refusals = 0;

    source.entries = (const char *[]){ "count_by_step" };
    source.entry_count = source.setting_count = 1;
    source.settings = &(SpSetting){ "step", &(uint32_t){ 3 }, 4 };
    source.map_sizes = (SpMapSize[]){ { "*", 1 }, { "table", 9 }, { "*", 3 } };
    source.map_size_count = 3;
    assert(!start(options) && !run(0, 0) && !sp_read_global(instance, "counted", &counted, 8, NULL));
    assert(counted == 3 * 16 && sp_read_global(instance, "counted", &counted, 4, NULL) == SP_STATUS_REFUSED);
    sp_instance_free(instance);
    assert(!load(&source, NULL, &program) && sp_program_map(program, 0, &map) && map.definition.max_entries == 9);
    assert(sp_program_map(program, 1, &map) && map.definition.max_entries == 3);
    assert(sp_program_global(program, 0, &global) && !memcmp(global.name.start, "counted", 7) && global.size == 8);
    sp_program_free(program);
    source.btf = "none";
    source.btf_len = 4;
    assert(start(options) == SP_STATUS_REFUSED);

    source = usual;
    source.helper_count = 0;
    assert(!sp_list_refusals(&allocator, &source, count_refusal, &refusals, NULL) && refusals == 2);
    source = usual;
}

/* Whether `text` is refused as assembly, on `platform`, for a reason that has the words `why`. */
static bool is_refused(const char *text, const SpPlatform *platform, const char *why)
{
    SpSource assembly = { .bytes = text, .len = strlen(text), .format = SP_FORMAT_ASSEMBLY, .platform = platform };
    SpProgram *none;

    return sp_load(&allocator, &assembly, &none, &error) == SP_STATUS_REFUSED && !none && strstr(error.message, why);
}

static void tells_what_is_wrong(void)
{
    static char buffer[1 << 20];
    SpAllocator in_buffer = sp_buffer_allocator(buffer + 1, sizeof(buffer) - 1);
    SpAllocator none = sp_buffer_allocator(buffer, 3);
    SpSource text = { .bytes = "exit", .len = 4 };
    SpCodeBuffer exact = { .writable = code.writable };
    SpProgram *program;

    assert(is_refused("mov %r0, 1\nexti", NULL, "line 2") && error.line == 2);
    assert(is_refused(".section lsm\nexit", NULL, "`lsm`: programs of this section's type"));
    assert(is_refused("call 5\ncall 7\nexit", &(SpPlatform){ .now_ns = now_ns }, "get_prandom_u32"));
    assert(is_refused("call 5\ncall 7\nexit", &(SpPlatform){ 0 }, "ktime_get_ns"));
    assert(is_refused("call 6\nexit", &(SpPlatform){ 0 }, "trace_printk"));
    assert(is_refused("call __stillpoint_write\nexit", &(SpPlatform){ 0 }, "__stillpoint_write"));
    text.format = 9;
    assert(sp_load(&in_buffer, &text, &program, NULL) == SP_STATUS_INVALID);
    assert(sp_load(&none, &source, &program, NULL) == SP_STATUS_OUT_OF_MEMORY);

    assert(!sp_load(&in_buffer, &source, &program, NULL));
    assert(sp_compile(program, &(SpCompileOptions){ .cancel = &(bool){ true } }, &code, NULL) == SP_STATUS_CANCELLED);
    assert(sp_compile(program, &(SpCompileOptions){ .memory = 1000 }, &code, &error) == SP_STATUS_OUT_OF_MEMORY);
    assert(strstr(error.message, "the compile needs over 1000 bytes"));
    assert(sp_compile(program, &(SpCompileOptions){ .hardened = true }, &code, NULL) == SP_STATUS_INVALID);
    assert(sp_compile(program, &(SpCompileOptions){ .blinding = true }, &code, &error) == SP_STATUS_INVALID);
    assert(strstr(error.message, "`secret`"));
    assert(sp_compile(program, NULL, &(SpCodeBuffer){ 0 }, &error) == SP_STATUS_BUFFER_TOO_SMALL);
    mprotect(code.writable, CODE_SIZE, PROT_READ | PROT_WRITE);
    exact.size = error.needed - 1;
    assert(sp_compile(program, NULL, &exact, &error) == SP_STATUS_BUFFER_TOO_SMALL);
    exact.size = error.needed;
    assert(!sp_compile(program, NULL, &exact, NULL));
    assert(sp_compile(program, NULL, &exact, NULL) == SP_STATUS_INVALID);
    sp_program_free(program);
}

int main(int argc, char **argv)
{
    const SpCompileOptions *engines[] = {
        NULL,
        &(SpCompileOptions){ .fast = true },
        &(SpCompileOptions){ .hardened = true, .secret = 99 },
    };

    source.len = fread(object, 1, sizeof(object), fopen(argv[1], "rb"));
    sp_set_clock(tick);
    for (size_t i = 0; i < LENGTH(engines); i++) {
        assert(!start(engines[i]));
        runs_faults_and_goes_on();
        assert(!engines[i] || sp_heap_stats(instance).last_full_pause_ns >= 5);
        allocates_and_holds_objects();
        shares_maps();
        is_cancelled_from_a_signal();
        sp_instance_free(instance);
        keeps_to_its_limits(engines[i]);
        sets_and_reads_globals(engines[i]);
        survives_each_failed_allocation(engines[i]);
    }
    tells_what_is_wrong();
    puts("passed");
}
