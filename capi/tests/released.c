/* The examples in C of release 0.1.0, which must keep working. It prints the result of the object that it is given. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <stillpoint_host.h>

#define fail(message) (fprintf(stderr, "%s\n", message), exit(1))
#define make_executable(pages, len) mprotect(pages, len, PROT_READ | PROT_EXEC)

static char memory[128 << 20], object[1 << 16];
static uint8_t packet[64];

static uint64_t fill(void *context, SpCall *call, const uint64_t *arguments)
{
    void *bytes = sp_call_write(call, 0, arguments[1]);

    if (bytes)
        memset(bytes, 0xff, arguments[1]);
    return 0;
}

SpHelper helper = { .name = "fill", .takes_pointers = true, .function = fill };

static SpHandle newest;

static uint64_t cons(void *context, SpCall *call, const uint64_t *arguments)
{
    SpObject node = sp_object_new(call, 16, 1);

    sp_object_store(call, node, 0, sp_call_object(call, 0));
    sp_object_store(call, node, 8, sp_call_object(call, 1));
    newest = sp_handle_new(call, node);
    sp_call_return(call, node);
    return 0;
}

SpHelper object_helper = { .name = "cons", .takes_objects = true, .function = cons };

int main(int argc, char **argv)
{
    size_t object_len = fread(object, 1, sizeof(object), fopen(argv[1], "rb"));
    size_t packet_len = sizeof(packet), pages_len = 1 << 16;
    void *pages = mmap(NULL, pages_len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    SpAllocator allocator = sp_buffer_allocator(memory, sizeof(memory));
    SpSource source = { .bytes = object, .len = object_len };
    SpCodeBuffer code = { .writable = pages, .size = pages_len };
    SpProgram *program;
    SpInstance *instance;
    SpError error;
    uint64_t result;

    if (sp_load(&allocator, &source, &program, &error) || sp_compile(program, NULL, &code, &error))
        fail(error.message);
    make_executable(pages, pages_len);
    if (sp_instance_new(program, NULL, NULL, &instance, &error) ||
        sp_run(instance, 0, packet, packet_len, &result, &error))
        fail(error.message);
    sp_instance_free(instance);
    sp_program_free(program);

    printf("%#lx\n", result);
    return 0;
}
