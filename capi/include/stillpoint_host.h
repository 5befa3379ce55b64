/* Loads, compiles and runs managed eBPF. Link with libstillpoint_capi.a.
 *
 * In every struct that the host fills in, zero means the default. A pointer may be NULL only where
 * that is said. A program may be used from many CPUs at once, and an instance from one at a time.
 */

#ifndef STILLPOINT_HOST_H
#define STILLPOINT_HOST_H

/* Made by cbindgen: STILLPOINT_BLESS=1 cargo test -p stillpoint-capi header */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// An ELF object, as `clang -target bpf -c` writes it.
#define SP_FORMAT_ELF 0

// Raw instructions.
#define SP_FORMAT_BYTECODE 1

// Assembly.
#define SP_FORMAT_ASSEMBLY 2

// How a call ended. All from `OUT_OF_BOUNDS` on are faults of a running program.
typedef enum SpStatus {
    // It worked.
    SP_STATUS_OK,
    // An argument is wrong, and the message says which.
    SP_STATUS_INVALID,
    // The program was refused, and the message says where and why.
    SP_STATUS_REFUSED,
    // The allocator refused a request, or the heap or a compile is at its limit.
    SP_STATUS_OUT_OF_MEMORY,
    // The code buffer is too small, and the error has the size that is needed.
    SP_STATUS_BUFFER_TOO_SMALL,
    // The compile or the run was cancelled.
    SP_STATUS_CANCELLED,
    // The map has no such key.
    SP_STATUS_NOT_FOUND,
    // The map is full.
    SP_STATUS_MAP_FULL,
    // An access left the object that its pointer came from.
    SP_STATUS_OUT_OF_BOUNDS,
    // An address below 4096 was used.
    SP_STATUS_NULL_POINTER,
    // A number was used as a pointer.
    SP_STATUS_BAD_POINTER,
    // A constant was written.
    SP_STATUS_READ_ONLY,
    // Calls nested too deeply.
    SP_STATUS_STACK_OVERFLOW,
    // The verifier of `gc_stress` found a bug in Stillpoint.
    SP_STATUS_CORRUPT_HEAP,
    // The program called `abort`, failed an `assert`, or reached `__builtin_trap`.
    SP_STATUS_TRAP,
} SpStatus;

// One call of a helper, or of the function that `sp_visit` is given.
//
// Every access through it is checked as the program's own are. One that is refused gives NULL or
// zeros, and the first such is the fault with which the run or the visit ends.
typedef struct SpCall SpCall;

// A program with its globals, heap and maps, which last from one run to the next.
typedef struct SpInstance SpInstance;

// Validated code with its helpers. It is interpreted until it is compiled.
typedef struct SpProgram SpProgram;

// What an instance may use.
typedef struct SpLimits {
    // The bytes that the collector may take, as it needs them. The default is 256 MiB.
    size_t heap_bytes;
    // The bytes of the caller's stack that a run may use, which bounds recursion. The host's own
    // functions come on top. The default is 8 KiB.
    size_t stack_bytes;
    // How many values a per-CPU map has for each key. The default is 1.
    uint32_t cpus;
    // Keys the hash of the maps. With a random number nobody can choose keys that collide. With the
    // default, such keys make an operation look at about log2(n) of n entries.
    uint64_t secret;
    // For tests: verify the heap and move every object at every so many allocations and polls.
    uint32_t gc_stress;
    // The size of all the program's data sections. The default is 64 MiB.
    size_t globals_bytes;
    // All the memory that the maps may take. The default is 256 MiB.
    size_t maps_bytes;
    // The records of the different map values that one run looks up, at 256 bytes each. The default
    // is 64 MiB.
    size_t loans_bytes;
    // The records of the handles, and of the objects of one `SpCall`, at 128 bytes each. The default
    // is 64 MiB.
    size_t handles_bytes;
} SpLimits;

// What a call that failed has to say. Each function that takes one also takes NULL.
typedef struct SpError {
    // After `BUFFER_TOO_SMALL`, the bytes that are enough.
    size_t needed;
    // The cause and the place, or a fault with its backtrace. It is cut to fit, and ends with 0.
    char message[1024];
} SpError;

// What the collector of an instance has done so far.
typedef struct SpHeapStats {
    // The collections of any kind.
    uint64_t collections;
    // How often an object was moved.
    uint64_t moved_objects;
    // The bytes that objects take now, garbage included.
    size_t used_bytes;
    // The bytes that the collector holds now.
    size_t reserved_bytes;
} SpHeapStats;

// Where the library gets all its memory. Every CPU that uses the library may call it.
typedef struct SpAllocator {
    // The first argument of both functions.
    void *context;
    // Gives `size` bytes at a multiple of `align`, or NULL. The size is not 0. The alignment is a
    // power of two: up to 65536, which the collector's chunks take.
    void *(*allocate)(void *context, size_t size, size_t align);
    // Takes back a block, with the size and alignment that it was asked for.
    void (*free)(void *context, void *block, size_t size, size_t align);
} SpAllocator;

// A pointer or a number of the program's. It follows its object if that moves, and is good until
// its `SpCall` ends. After that, or if it is all zeros, using it is a bad pointer.
typedef struct SpObject {
    // The library's own.
    uint64_t opaque[4];
} SpObject;

// Keeps an object alive from one call to the next, until it is released or its instance is freed.
// It may be moved, and only one copy is to be used. All zeros is no handle.
typedef struct SpHandle {
    // The library's own.
    uint64_t opaque[2];
} SpHandle;

// A function that programs may call.
typedef struct SpHelper {
    // The extern that it is, or NULL.
    const char *name;
    // If it has no name, the number by which it is called.
    uint32_t number;
    // Whether it uses `sp_call_read` or `sp_call_write`. Without them, calls are cheaper.
    bool takes_pointers;
    // Whether it also uses `sp_call_object` or `sp_call_return`. All that its arguments reach then
    // keeps its checks and the general layout.
    bool takes_objects;
    // It gets the instance's context and r1 to r5, where a pointer is a virtual address. It must
    // not use its own instance, but for `sp_cancel`.
    uint64_t (*function)(void *context, struct SpCall *call, const uint64_t *arguments);
} SpHelper;

// What helpers 5 to 8 need. Each function gets the instance's context, and may be NULL: the helper
// then gives 0.
typedef struct SpPlatform {
    // Nanoseconds of a clock that never goes back.
    uint64_t (*now_ns)(void *context);
    // Shows a formatted message. The program chose the bytes, and they do not end with 0.
    void (*print)(void *context, const char *message, size_t len);
    // A random number.
    uint32_t (*random)(void *context);
    // The number of the current CPU.
    uint32_t (*cpu)(void *context);
} SpPlatform;

// What to load. None of it is needed once `sp_load` has returned.
typedef struct SpSource {
    // The input.
    const void *bytes;
    // Its length.
    size_t len;
    // One of the `SP_FORMAT` constants.
    uint32_t format;
    // The names of the functions that `sp_run` can call. With none, it is `entry` or the only one.
    const char *const *entries;
    // How many there are.
    size_t entry_count;
    // The host's functions.
    const struct SpHelper *helpers;
    // How many there are.
    size_t helper_count;
    // What helpers 5 to 8 do. With NULL there are none, unless they are among `helpers`.
    const struct SpPlatform *platform;
} SpSource;

// How to compile. The default is the optimising tier with every check, each masked.
typedef struct SpCompileOptions {
    // Uses the tier that makes code soonest.
    bool fast;
    // Leaves out the memory checks. The host must have verified the program.
    bool unchecked;
    // Adds `endbr64`, thunks for indirect calls and returns, and constant blinding.
    bool hardened;
    // With `hardened`, a random number that seeds the blinding. Draw a new one for each compile.
    uint64_t secret;
    // The host's thunk that jumps to r11, within 2 GiB of the code. With NULL, hardened code brings
    // its own.
    const void *indirect_thunk;
    // The host's thunk that returns. Give both or neither. On Linux it is a stub in the module that
    // jumps to `__x86_return_thunk`, and never that symbol itself, which warns and does not mitigate.
    const void *return_thunk;
    // NULL, or a flag that another CPU or an interrupt handler sets to end the compile.
    const bool *cancel;
    // The most bytes that the compile may work with at a time. 0 means 2 GiB.
    size_t memory;
    // Leaves out the masks that keep a mispredicted branch from reading out of bounds. The memory
    // checks stay.
    bool trusted;
} SpCompileOptions;

// Where compiled code goes. The library writes it only during `sp_compile`. Before the first run
// the host makes it executable, and it stays so until the program and its instances are freed.
typedef struct SpCodeBuffer {
    // Where the code is written. It may be NULL if the size is 0, to ask what size is needed.
    void *writable;
    // Where the same bytes will run, a multiple of 64. NULL means where they are written.
    const void *executable;
    // The size in bytes.
    size_t size;
} SpCodeBuffer;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The `len` bytes that `arguments[argument]` points at, until the helper returns or allocates.
const void *sp_call_read(struct SpCall *call, size_t argument, uint64_t len);

// As `sp_call_read`, for bytes that the helper writes.
void *sp_call_write(struct SpCall *call, size_t argument, uint64_t len);

// As `sp_call_status`, but it first looks whether the run has been cancelled. A helper whose work the
// program chooses calls this as it goes, and returns unless it gets `SP_STATUS_OK`.
enum SpStatus sp_call_poll(struct SpCall *call);

// `SP_STATUS_OK`, or the fault with which the call will end.
enum SpStatus sp_call_status(const struct SpCall *call);

// Makes an instance whose helpers get `context`, and stores it in `*instance`, or NULL on failure.
// The limits may be NULL.
enum SpStatus sp_instance_new(struct SpProgram *program,
                              const struct SpLimits *limits,
                              void *context,
                              struct SpInstance **instance,
                              struct SpError *error);

// Frees an instance, or NULL.
void sp_instance_free(struct SpInstance *instance);

// Calls the entry that has the index `entry` in the source, and stores r0 in `*result`.
//
// The `len` bytes at `memory` are lent for the run: as r1 and r2, or to an XDP program as its
// packet. With a length of 0 it may be NULL. After a fault the instance can run again.
enum SpStatus sp_run(const struct SpInstance *instance,
                     size_t entry,
                     void *memory,
                     size_t len,
                     uint64_t *result,
                     struct SpError *error);

// Calls `visitor` with `context`, between runs, to allocate and to reach the objects that the host
// holds. It must not use the instance otherwise, but for `sp_cancel`.
enum SpStatus sp_visit(const struct SpInstance *instance,
                       void (*visitor)(void *context, struct SpCall *call),
                       void *context,
                       struct SpError *error);

// Stops the instance's run at its next poll. Any CPU may call this, from an interrupt handler too.
// The request stands until it has stopped a run.
void sp_cancel(const struct SpInstance *instance);

// Withdraws a request to cancel that came too late for the last run.
void sp_clear_cancel(const struct SpInstance *instance);

// Chooses which value of a per-CPU map the program and the host see from now on.
void sp_set_cpu(const struct SpInstance *instance, uint32_t cpu);

// Collects the instance's whole heap now.
void sp_collect(const struct SpInstance *instance);

// What the instance's collector has done so far.
struct SpHeapStats sp_heap_stats(const struct SpInstance *instance);

// Copies the value of `key` in the map `name` to `value`. Both lengths must be the map's.
enum SpStatus sp_map_get(const struct SpInstance *instance,
                         const char *name,
                         const void *key,
                         size_t key_len,
                         void *value,
                         size_t value_len,
                         struct SpError *error);

// Sets the value of `key` in the map `name`, for every CPU.
enum SpStatus sp_map_set(const struct SpInstance *instance,
                         const char *name,
                         const void *key,
                         size_t key_len,
                         const void *value,
                         size_t value_len,
                         struct SpError *error);

// Removes `key` from the map `name`.
enum SpStatus sp_map_remove(const struct SpInstance *instance,
                            const char *name,
                            const void *key,
                            size_t key_len,
                            struct SpError *error);

// An allocator for a host that has none. It hands out parts of the `size` bytes at `buffer`, which
// nothing else may use meanwhile. It takes a spin lock.
struct SpAllocator sp_buffer_allocator(void *buffer, size_t size);

// `arguments[argument]` of a helper that `takes_objects`.
struct SpObject sp_call_object(struct SpCall *call, size_t argument);

// Makes `object` the result of a helper that `takes_objects`, in place of what its function returns.
void sp_call_return(struct SpCall *call,
                    struct SpObject object);

// A new heap object of `count` zeroed elements of `size` bytes. This may move every object.
struct SpObject sp_object_new(struct SpCall *call, uint64_t size, uint64_t count);

// A value that is no pointer, such as null.
struct SpObject sp_object_number(struct SpCall *call, uint64_t bits);

// What the program sees: a virtual address, or a number.
uint64_t sp_object_bits(struct SpObject object);

// The `len` bytes at `offset` after `object`, until the call ends or allocates.
const void *sp_object_read(struct SpCall *call,
                           struct SpObject object,
                           uint64_t offset,
                           uint64_t len);

// As `sp_object_read`, for bytes that the host writes. Pointers wholly in them become numbers.
void *sp_object_write(struct SpCall *call, struct SpObject object, uint64_t offset, uint64_t len);

// The pointer or number in the 8 bytes at `offset` after `object`.
struct SpObject sp_object_load(struct SpCall *call, struct SpObject object, uint64_t offset);

// Stores a pointer or a number in the 8 bytes at `offset` after `object`.
void sp_object_store(struct SpCall *call,
                     struct SpObject object,
                     uint64_t offset,
                     struct SpObject value);

// Keeps `object` for later calls.
struct SpHandle sp_handle_new(struct SpCall *call, struct SpObject object);

// The object that `handle` keeps.
struct SpObject sp_handle_get(struct SpCall *call, const struct SpHandle *handle);

// Lets go of an object, and sets `*handle` to zeros.
void sp_handle_release(struct SpCall *call, struct SpHandle *handle);

// Validates and links a program, and stores it in `*program`, or NULL on failure. The allocator is
// copied, and serves the program and its instances.
enum SpStatus sp_load(const struct SpAllocator *allocator,
                      const struct SpSource *source,
                      struct SpProgram **program,
                      struct SpError *error);

// Compiles a program into `code`, for the instances that are made afterwards. The options may be
// NULL. After a failure the program is as it was. Nothing else may use it during this call. A tier
// that the library was built without gives `SP_STATUS_INVALID`.
enum SpStatus sp_compile(struct SpProgram *program,
                         const struct SpCompileOptions *options,
                         const struct SpCodeBuffer *code,
                         struct SpError *error);

// Lets go of a program, or of NULL. It lasts until its instances are freed too.
void sp_program_free(struct SpProgram *program);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* STILLPOINT_HOST_H */
