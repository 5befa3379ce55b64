/* The half of a program whose other half is linked.sir. */

#include <stdint.h>
#include <stdio.h>
#include <unwind.h>

struct triple { int64_t a, b, c; };

double mixed(int64_t, int32_t, int64_t, int64_t, int64_t, int64_t, int64_t, double, struct triple);
int64_t survive(int64_t *);
int64_t area(int64_t, int64_t);
int main(void);

double weigh(double x, struct triple t, int32_t scale) { return x + scale * (t.a + t.b + t.c); }
void pause_here(void) {}

static int reached_main;

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *unused) {
    reached_main |= _Unwind_GetRegionStart(frame) == (uintptr_t)main;
    return _URC_NO_REASON;
}

void unwind(void) { _Unwind_Backtrace(visit, NULL); }

struct location { uint8_t kind, reserved; uint16_t size, reg, padding; int32_t offset; };
struct record { uint64_t id; uint32_t offset; uint16_t flags, count; struct location locations[]; };
struct maps { uint32_t version, functions, constants, records; uint64_t address, stack_size, count; struct record first; };
extern struct maps __LLVM_StackMaps;

static int64_t from = 42, to;
static int moved;

/* Moves the one object, and finds its roots as a collector written for LLVM would. */
void collect(void) {
    const struct maps *maps = &__LLVM_StackMaps;
    char *rbp = *(char **)__builtin_frame_address(0);
    char *rsp = (char *)__builtin_frame_address(0) + 16;
    if (maps->address + maps->first.offset != (uintptr_t)__builtin_return_address(0) || rsp + maps->stack_size != rbp + 8)
        return;
    to = from;
    from = -1;
    for (int i = 3; i < maps->first.count; i += 2, moved++)
        *(int64_t **)(rbp + maps->first.locations[i].offset) = &to;
}

/* Compiled code checks the stack against limits behind r15, and limits of zero always pass. */
register void *context __asm__("r15");

int main(void) {
    static uint64_t zeroed[16];
    void *saved = context;
    context = zeroed;
    printf("mixed %g\n", mixed(1, 2, 3, 4, 5, 6, 7, 11.5, (struct triple){10, 20, 30}));
    puts(reached_main ? "unwound to main" : "lost");
    int64_t read = survive(&from);
    printf("moved %d root, read %d\n", moved, (int)read);
    printf("area %d\n", (int)area(7, 3));
    context = saved;
}
