/* Uses a library that has no features, or with HAS_FAST only `fast`. scripts/check-features runs it. */
#define _DEFAULT_SOURCE
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include <stillpoint_host.h>

enum { CODE_SIZE = 1 << 16 };

static char memory[1 << 20];
static SpError error;

static void is_refused(SpStatus status, const char *feature)
{
    assert(status == SP_STATUS_INVALID);
    puts(error.message);
    assert(strstr(error.message, feature));
}

int main(void)
{
    /* ldxb %r0, [%r1]; exit */
    static const uint8_t bytecode[16] = { 0x71, 0x10, [8] = 0x95 };
    SpAllocator allocator = sp_buffer_allocator(memory, sizeof(memory));
    SpSource assembly = { .bytes = "exit", .len = 4, .format = SP_FORMAT_ASSEMBLY };
    SpSource source = { .bytes = bytecode, .len = sizeof(bytecode), .format = SP_FORMAT_BYTECODE };
    SpSource with_platform = source;
    SpCodeBuffer code = { .size = CODE_SIZE };
    SpCompileOptions fast = { .fast = true };
    SpProgram *program;
    SpInstance *instance;
    uint8_t byte = 42;
    uint64_t result;

    with_platform.platform = &(SpPlatform){ 0 };
    is_refused(sp_load(&allocator, &assembly, &program, &error), "`asm`");
    is_refused(sp_load(&allocator, &with_platform, &program, &error), "`linux`");

    code.writable = mmap(NULL, CODE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(!sp_load(&allocator, &source, &program, &error));
    is_refused(sp_compile(program, NULL, &code, &error), "`opt`");
#ifdef HAS_FAST
    assert(!sp_compile(program, &fast, &code, &error) && *(uint64_t *)code.writable);
    assert(!mprotect(code.writable, CODE_SIZE, PROT_READ | PROT_EXEC));
#else
    is_refused(sp_compile(program, &fast, &code, &error), "`fast`");
#endif

    assert(!sp_instance_new(program, NULL, NULL, &instance, &error));
    assert(!sp_run(instance, 0, &byte, 1, &result, &error) && result == 42);
    assert(sp_run(instance, 0, NULL, 0, &result, &error) == SP_STATUS_OUT_OF_BOUNDS);
    return 0;
}
