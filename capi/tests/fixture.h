/* What the hosts in this folder share: an allocator that counts and can fail, and a buffer for code. */
#define _DEFAULT_SOURCE
#include <assert.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <stillpoint_host.h>

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))

enum { CODE_SIZE = 1 << 16 };

static atomic_size_t live, requests;
/* The request that is refused. */
static size_t failing = SIZE_MAX;
static SpError error;
static SpCodeBuffer code = { .size = CODE_SIZE };

static void *allocate(void *context, size_t size, size_t align)
{
    void *block;

    assert(context == &live && size > 0);
    if (requests++ == failing || posix_memalign(&block, align < 8 ? 8 : align, size))
        return NULL;
    live += size;
    return block;
}

static void release(void *context, void *block, size_t size, size_t align)
{
    live -= size;
    /* So that a use of it shows. */
    memset(block, 0xdd, size);
    free(block);
}

static const SpAllocator allocator = { (void *)&live, allocate, release };

/* Loads a program, and compiles it into `code` unless there are no options. */
static SpStatus load(const SpSource *source, const SpCompileOptions *options, SpProgram **program)
{
    SpStatus status = sp_load(&allocator, source, program, &error);

    if (!code.writable)
        code.writable = mmap(NULL, CODE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(code.writable, CODE_SIZE, PROT_READ | PROT_WRITE);
    if (!status && options)
        status = sp_compile(*program, options, &code, &error);
    mprotect(code.writable, CODE_SIZE, PROT_READ | PROT_EXEC);
    return status;
}
