/* Prints the bytes of a painted stack that each step takes on each file, a line for each.
 *
 *   stack compile|run FILE...
 */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <stillpoint_host.h>

enum { PAINT = 0xa5, INPUT_SIZE = 64 << 20, CODE_SIZE = 64 << 20 };

static void *allocate(void *context, size_t size, size_t align)
{
    void *block;

    return posix_memalign(&block, align < 8 ? 8 : align, size) ? NULL : block;
}

static void release(void *context, void *block, size_t size, size_t align)
{
    free(block);
}

static void print(void *context, const char *message, size_t len) {}

static char input[INPUT_SIZE];
static const SpAllocator allocator = { NULL, allocate, release };
static SpSource source = { .bytes = input, .platform = &(SpPlatform){ .print = print } };
static SpCodeBuffer code = { .size = CODE_SIZE };
static const SpCompileOptions *options;
static SpLimits limits;
static SpProgram *program;
static SpInstance *instance;
static SpPool *pool;
static SpStatus status;
static SpError error;
static uint64_t result;

static void load(void) { status = sp_load(&allocator, &source, &program, &error); }
static void compile(void) { status = sp_compile(program, options, &code, &error); }
static void instantiate(void) { status = sp_instance_new(program, &limits, NULL, &instance, &error); }
static void make_pool(void) { status = sp_pool_new(program, NULL, &pool, &error); }
static void run(void) { status = sp_run(instance, 0, NULL, 0, &result, &error); }

static void measure(const char *name, void (*step)(void), SpStatus expected, const char *file)
{
    static unsigned char stack[256 << 10];
    ucontext_t caller, callee;
    size_t unused = 0;

    memset(stack, PAINT, sizeof(stack));
    getcontext(&callee);
    callee.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
    callee.uc_link = &caller;
    makecontext(&callee, step, 0);
    swapcontext(&caller, &callee);
    if (status != expected) {
        fprintf(stderr, "%s: %s gave the status %d: %s\n", file, name, status, error.message);
        exit(1);
    }
    while (stack[unused] == PAINT)
        unused++;
    printf("%zu %s: %s\n", sizeof(stack) - unused, name, file);
}

int main(int argc, char **argv)
{
    const SpCompileOptions tiers[] = { { .fast = true }, { .hardened = true, .secret = 7 }, { 0 } };

    code.writable = mmap(NULL, CODE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (char **file = argv + 2; *file; file++) {
        FILE *stream = fopen(*file, "rb");

        source.len = fread(input, 1, sizeof(input), stream);
        source.format = input[0] == 0x7f ? SP_FORMAT_ELF : SP_FORMAT_ASSEMBLY;
        fclose(stream);
        for (options = tiers; options < tiers + 3; options++) {
            measure("load", load, SP_STATUS_OK, *file);
            measure("compile", compile, SP_STATUS_OK, *file);
            for (limits.gc_stress = 0; limits.gc_stress < 2; limits.gc_stress++) {
                measure("instantiate", instantiate, SP_STATUS_OK, *file);
                if (!strcmp(argv[1], "run"))
                    measure("run", run, SP_STATUS_STACK_OVERFLOW, *file);
                sp_instance_free(instance);
            }
            measure("instantiate", make_pool, SP_STATUS_OK, *file);
            sp_pool_free(pool);
            sp_program_free(program);
        }
    }
}
