/* A kernel that compiles a garbage-collected program and runs it, on a stack of 16 KiB. The code,
 * the heap and the stack are in the top 2 GiB, and the kernel itself is not. */
#include <stillpoint_host.h>

#define HIGH(address) ((char *)((uintptr_t)(address) - (1UL << 31)))
#define PAGE(n) HIGH((n) << 21)
enum { CODE_PAGE = 4, HEAP_PAGE = 5, HEAP_PAGES = 8, RUN_PAGE = 100 };
enum { PRESENT = 0x01, LARGE = 0x80, CONSOLE_PORT = 0xe9, EXIT_PORT = 0xf4 };

extern const char program_start[], program_end[], indirect_thunk[], return_thunk[];
extern volatile uint64_t page_directory[];

/* All that the library needs. */

void *memmove(void *to, const void *from, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        size_t at = to < from ? i : n - 1 - i;
        ((volatile char *)to)[at] = ((const char *)from)[at];
    }
    return to;
}

void *memcpy(void *to, const void *from, size_t n) __attribute__((alias("memmove")));

void *memset(void *to, int byte, size_t n)
{
    while (n--)
        ((volatile char *)to)[n] = byte;
    return to;
}

int memcmp(const void *left, const void *right, size_t n)
{
    for (const unsigned char *l = left, *r = right; n--; l++, r++)
        if (*l != *r)
            return *l - *r;
    return 0;
}

static void out(uint16_t port, uint8_t byte)
{
    __asm__ volatile("outb %0, %1" : : "a"(byte), "d"(port));
}

static void print(const char *text)
{
    while (*text)
        out(CONSOLE_PORT, *text++);
}

static void print_number(const char *label, uint64_t number)
{
    char digits[22] = { [20] = '\n' }, *first = &digits[20];

    do
        *--first = '0' + number % 10;
    while (number /= 10);
    print(label);
    print(first);
}

static SpError error;

static void check(SpStatus status)
{
    if (status != SP_STATUS_OK) {
        print(error.message);
        out(EXIT_PORT, 1);
    }
}

void kernel_main(void)
{
    SpAllocator allocator = sp_buffer_allocator(PAGE(HEAP_PAGE), HEAP_PAGES << 21);
    SpSource source = { .bytes = program_start, .len = program_end - program_start };
    SpCodeBuffer code = { .writable = PAGE(CODE_PAGE), .executable = PAGE(RUN_PAGE), .size = 1 << 21 };
    SpCompileOptions options = { .hardened = true, .secret = __builtin_ia32_rdtsc(), /* no real secret */
                                 .indirect_thunk = HIGH(indirect_thunk), .return_thunk = HIGH(return_thunk) };
    SpProgram *program;
    SpInstance *instance;
    uint64_t result;

    check(sp_load(&allocator, &source, &program, &error));
    check(sp_compile(program, &options, &code, &error));

    /* The code's page goes from writable at one address to read-only at another. */
    page_directory[CODE_PAGE] = 0;
    page_directory[RUN_PAGE] = CODE_PAGE << 21 | PRESENT | LARGE;
    __asm__ volatile("invlpg (%0)" : : "r"(code.writable) : "memory");

    check(sp_instance_new(program, &(SpLimits){ .heap_bytes = 8 << 20 }, NULL, &instance, &error));
    check(sp_run(instance, 0, NULL, 0, &result, &error));
    print_number("result: ", result);
    print_number("collections: ", sp_heap_stats(instance).collections);
    print_number("objects moved: ", sp_heap_stats(instance).moved_objects);

    sp_instance_free(instance);
    sp_program_free(program);
    out(EXIT_PORT, 0);
}
