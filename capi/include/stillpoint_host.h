/* Loads, compiles and runs managed eBPF. Link with libstillpoint_capi.a.
 *
 * In every struct that the host fills in, zero means the default. A pointer may be NULL only where
 * that is said. A program, a pool and a shared map may be used from many CPUs at once, and an instance
 * from one at a time.
 */

#ifndef STILLPOINT_HOST_H
#define STILLPOINT_HOST_H

/* Made by cbindgen: STILLPOINT_BLESS=1 cargo test -p stillpoint-capi header */

#ifdef __KERNEL__
#include <linux/types.h>
#else
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#endif

// In place of a CPU's number: all of them.
#define SP_EVERY_CPU 4294967295

// The room that Linux gives an XDP program before its packet.
#define SP_HEADROOM 216

// An ELF object, as `clang -target bpf -c` writes it.
#define SP_FORMAT_ELF 0

// Raw instructions.
#define SP_FORMAT_BYTECODE 1

// Assembly.
#define SP_FORMAT_ASSEMBLY 2

// How a call ended. Those from `OUT_OF_BOUNDS` to `TRAP` are faults of a running program.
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
    // The compile or the run was cancelled, or the run's fuel is spent.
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
    // The map has that key already.
    SP_STATUS_EXISTS,
    // The instance is in use, as are all that a pool has for the CPU, or a map's value stayed locked.
    SP_STATUS_BUSY,
} SpStatus;

// What an entry is called with.
typedef enum SpEntryKind {
    // Plain memory.
    SP_ENTRY_KIND_MEMORY,
    // A `struct xdp_md`.
    SP_ENTRY_KIND_XDP,
    // Another context.
    SP_ENTRY_KIND_DESCRIBED,
    // The `struct __sk_buff` of a tc program.
    SP_ENTRY_KIND_TC,
    // That of a socket filter.
    SP_ENTRY_KIND_SOCKET,
} SpEntryKind;

// What a helper does with one of its arguments. Each says what `arguments` then has, if that is not the
// program's own bits.
typedef enum SpTakes {
    // A number, unless the helper `takes_pointers` or `takes_objects`.
    SP_TAKES_DEFAULT,
    // It only looks at the bits.
    SP_TAKES_NUMBER,
    // A map that the program uses. The helper gets its index.
    SP_TAKES_MAP,
    // For `sp_call_read`, `sp_call_write` and `sp_call_string`.
    SP_TAKES_POINTER,
    // Also for `sp_call_object`.
    SP_TAKES_OBJECT,
    // The program's context, for `sp_call_packet` and `sp_call_resize_packet`.
    SP_TAKES_PACKET,
    // The start of what a helper lent earlier in the run, which is taken back. The helper gets its real
    // address.
    SP_TAKES_ENDED_LOAN,
    // A function to call back. See `sp_call_back`.
    SP_TAKES_CALLBACK,
    // This and the rest are for a direct helper, which gets their real addresses. It is `size` bytes, or
    // if that is 0 as many as the next argument says.
    SP_TAKES_BYTES,
    // A key of the map that is an earlier argument. The program chooses the map, and so the size: give the
    // least that will do as `size`, or ask `sp_call_size`.
    SP_TAKES_KEY,
    // The same for a value of that map.
    SP_TAKES_VALUE,
    // The same for the entry's context, and through `sp_call_packet` its packet. A helper that `writes` it
    // must leave its pointers alone.
    SP_TAKES_CONTEXT,
} SpTakes;

// What a helper returns.
typedef enum SpReturns {
    // A number, or an object if it `takes_objects`.
    SP_RETURNS_DEFAULT,
    // What its function returns.
    SP_RETURNS_NUMBER,
    // That, or what it gives `sp_call_return`.
    SP_RETURNS_OBJECT,
    // What it gives `sp_call_lend`. If it lends nothing, its function must return 0.
    SP_RETURNS_LOAN,
} SpReturns;

// Where an argument of a callback comes from.
typedef enum SpGets {
    // It has no more.
    SP_GETS_NOTHING,
    // From `sp_call_give_number`.
    SP_GETS_NUMBER,
    // From `sp_call_give_loan`.
    SP_GETS_LOAN,
    // It is one of the helper's own arguments, which that takes as a number. A pointer stays one.
    SP_GETS_PASSED,
} SpGets;

// The kinds of place to which a packet can be redirected.
typedef enum SpRedirectTo {
    // The packet is to be dropped, as it is if nothing is noted.
    SP_REDIRECT_TO_NOWHERE,
    // Out of `device`, or if `is_ingress` in through it.
    SP_REDIRECT_TO_DEVICE,
    // In through the other end of `device`, which is one of a pair.
    SP_REDIRECT_TO_PEER,
    // Out of `device`, with an Ethernet header for `next_hop`, or else for the one that the routes give.
    SP_REDIRECT_TO_NEIGHBOUR,
    // To the `value` that `map` has for `key`.
    SP_REDIRECT_TO_ENTRY,
    // To every device in `map`, or if it `excludes_ingress` to all but the one that it came in through.
    SP_REDIRECT_TO_BROADCAST,
} SpRedirectTo;

// What a field of a context is, other than a number that the program may read.
typedef enum SpFieldKind {
    // Numbers that it may also write.
    SP_FIELD_KIND_WRITABLE,
    // A pointer to the packet's metadata, of 4 or 8 bytes. The library fills it in.
    SP_FIELD_KIND_METADATA,
    // The same for its data.
    SP_FIELD_KIND_DATA,
    // The same for the end of that.
    SP_FIELD_KIND_END,
} SpFieldKind;

// How an `lddw` names a map. The map's name is then `fd:`, `index:` or `variable:`, and the number.
typedef enum SpMapReference {
    // By a file descriptor: `src` 1 and 2.
    SP_MAP_REFERENCE_DESCRIPTOR,
    // By an index into the `fd_array`: `src` 5 and 6.
    SP_MAP_REFERENCE_INDEX,
    // It is a platform variable, `src` 3, for which the host gives an array of one value.
    SP_MAP_REFERENCE_VARIABLE,
} SpMapReference;

// One call of a helper, or of the function that `sp_visit` is given.
//
// Every access through it is checked as the program's own are. One that is refused gives NULL or
// zeros, and the first such is the fault with which the run or the visit ends.
typedef struct SpCall SpCall;

// Stops the runs of one instance, and may outlive it.
typedef struct SpCanceller SpCanceller;

// A program with its globals, heap and maps, which last from one run to the next.
//
// While a function uses it, another that is called from a helper or an interrupt handler gives
// `SP_STATUS_BUSY`, or else false, NULL or zeros.
typedef struct SpInstance SpInstance;

// An instance of a program for each CPU and each level of nesting on it, all with the same maps. Any CPU may
// use it, from an interrupt handler too.
typedef struct SpPool SpPool;

// Validated code with its helpers. It is interpreted until it is compiled.
typedef struct SpProgram SpProgram;

// A built-in map that any number of instances, CPUs and interrupt handlers use at once. No operation takes a
// lock or waits. A hash table calls the allocator as it grows, unless it was made `reserved`.
typedef struct SpSharedMap SpSharedMap;

// A packet in a buffer that may have room at both ends, for helpers that resize it.
typedef struct SpPacket {
    // The buffer.
    void *buffer;
    // Its size.
    size_t size;
    // Where the data starts in it.
    size_t offset;
    // The length of the data.
    size_t len;
    // That of the metadata, which lies right before it.
    size_t metadata_len;
    // Whether the buffer must not be written. Such a packet has no room and no metadata.
    bool read_only;
} SpPacket;

// How far a helper that calls back has come.
typedef struct SpRound {
    // What it last gave `sp_call_back`, or 0 in the first round.
    uint64_t cursor;
    // Whether the callback has been called, as it has from the second round on.
    bool has_result;
    // What that returned.
    uint64_t result;
} SpRound;

// What a call that failed has to say. Each function that takes one also takes NULL.
typedef struct SpError {
    // After `BUFFER_TOO_SMALL`, the bytes that are enough.
    size_t needed;
    // The cause and the place, or a fault with its backtrace. It is cut to fit, and ends with 0.
    char message[1024];
    // For a refusal, the line of C or assembly, counted from 1, or else 0.
    uint32_t line;
    // Whether the refusal is of one instruction.
    bool has_instruction;
    // Its number in its section, counted in 8-byte slots from 0.
    uint32_t instruction;
} SpError;

// What the collector of an instance has done so far. The times are 0 without `sp_set_clock`.
typedef struct SpHeapStats {
    // The collections of any kind.
    uint64_t collections;
    // How often an object was moved.
    uint64_t moved_objects;
    // The bytes that objects take now, garbage included.
    size_t used_bytes;
    // The bytes that the collector holds now.
    size_t reserved_bytes;
    // The collections of the old objects that were done in slices.
    uint64_t cycles;
    // Those that were done at once: because the host or the program asked, or memory ran short.
    uint64_t full_collections;
    // The longest pause.
    uint64_t max_pause_ns;
    // All pauses together.
    uint64_t total_pause_ns;
    // The 99th percentile of the collections of the nursery alone.
    uint64_t nursery_pause_p99_ns;
    // The last collection of the whole heap.
    uint64_t last_full_pause_ns;
} SpHeapStats;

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
    // Cancels each run after about this many instructions, at the same place each time. It needs no timer.
    // A compiled program must be `metered`. The default is no limit.
    uint64_t fuel;
    // Takes beforehand all the memory that runs can need, so that none calls the allocator: hash tables for
    // all their entries, and all of the bytes above for loans, handles and the heap. So lower those.
    bool reserved;
    // The most that the collector asks of the allocator at once, and so about the size of the largest object.
    // It is at least 64 KiB, and must be 132 KiB if the heap is `reserved`. The default is no limit.
    size_t largest_request;
    // Bounds the collector's pauses, in bytes of objects to copy or mark. The default is 1 MiB, and the least
    // 128 KiB.
    size_t pause_work;
} SpLimits;

// Gets an entry of a map, whose key and value last until it returns.
typedef void (*SpMapVisitor)(void *context, const void *key, const void *value);

// A map of the host's own, which must last as long as the instances that have it. Keys and values have the
// sizes that the program declares. A function may be NULL, for a map that cannot do that.
//
// Instances that share it call it at the same time. Each has a `borrower` of its own, which only tells them apart.
typedef struct SpHostMap {
    // The first argument of each function.
    void *context;
    // Gives the value of `key`, or NULL. It stays valid for reading and writing until this borrower's
    // `end_loans`, even if its entry is removed.
    void *(*lookup)(void *context, const void *key, uint32_t cpu, size_t borrower);
    // Sets the value of `key`, for one CPU or `SP_EVERY_CPU`. The flags are `BPF_ANY`, `BPF_NOEXIST` or
    // `BPF_EXIST`. It gives 0, or Linux's error number negated: `EPERM`, `ENOENT`, `E2BIG`, `ENOMEM`, `EBUSY`,
    // `EEXIST`, or any other for `EINVAL`.
    int (*update)(void *context, const void *key, const void *value, uint64_t flags, uint32_t cpu);
    // Removes the entry of `key`, and gives the same.
    int (*remove)(void *context, const void *key);
    // Calls `visitor` with `visitor_context` for each entry.
    void (*for_each)(void *context, uint32_t cpu, SpMapVisitor visitor, void *visitor_context);
    // Says that the borrower no longer uses any result of its lookups.
    void (*end_loans)(void *context, size_t borrower);
} SpHostMap;

// A map that the host supplies, in place of one that an instance would make.
typedef struct SpMapBinding {
    // The program's name for it, or NULL.
    const char *name;
    // If it has no name, its index among the program's maps.
    size_t index;
    // A shared map, with the declared type and sizes, and values for as many CPUs as the instance has.
    struct SpSharedMap *shared;
    // Or else a map of the host's own. It is copied.
    const struct SpHostMap *own;
} SpMapBinding;

// An IP address, or none.
typedef struct SpAddress {
    // 4 or 6, or 0 for none.
    uint8_t version;
    // In the network's order. IPv4 has the first four.
    uint8_t bytes[16];
} SpAddress;

// The outer headers of a packet: those that it came with, or those that a program wants it to get.
typedef struct SpTunnel {
    // Whether a program has set it, for the packet to leave by.
    bool is_outgoing;
    // The key, or the network's identifier.
    uint32_t id;
    // Where the outer packet comes from.
    struct SpAddress source;
    // Where it goes, in the same version.
    struct SpAddress destination;
    // Its type of service.
    uint8_t tos;
    // Its time to live.
    uint8_t ttl;
    // Its flow label, in IPv6.
    uint32_t label;
    // The `TUNNEL_*` flags of Linux's `if_tunnel.h`, in the host's byte order.
    uint16_t flags;
    // Whether it has options, such as Geneve's.
    bool has_options;
    // How many bytes those are.
    uint8_t options_len;
    // The bytes.
    uint8_t options[255];
} SpTunnel;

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

// One parameter of a helper.
typedef struct SpParameter {
    // Its kind.
    enum SpTakes takes;
    // The number of bytes. With a smaller key, value or context the call is out of bounds.
    uint32_t size;
    // Whether the helper writes the bytes, the key, the value or the context.
    bool writes;
} SpParameter;

// One argument of a callback.
typedef struct SpCallbackArgument {
    // Where it comes from.
    enum SpGets gets;
    // For `SP_GETS_PASSED`, the position among the helper's arguments.
    uint8_t from;
} SpCallbackArgument;

// A function that programs may call.
typedef struct SpHelper {
    // The extern that it is, or NULL.
    const char *name;
    // If it has no name, the number by which it is called.
    uint32_t number;
    // Makes `SP_TAKES_POINTER` the default of its parameters. Without pointers, calls are cheaper.
    bool takes_pointers;
    // Makes `SP_TAKES_OBJECT` and `SP_RETURNS_OBJECT` the defaults. All that an object reaches keeps its
    // checks and the general layout.
    bool takes_objects;
    // It gets the instance's context and r1 to r5, where a pointer is a virtual address unless its
    // parameter says otherwise. Its own instance is busy meanwhile.
    uint64_t (*function)(void *context, struct SpCall *call, const uint64_t *arguments);
    // Has compiled code check the arguments itself and call the helper directly, which is far cheaper. It
    // then takes only numbers, bytes, a map and the context, returns a number, and cannot allocate.
    bool direct;
    // What it takes.
    struct SpParameter parameters[5];
    // What it returns.
    enum SpReturns returns;
    // What its callback takes, if it has one.
    struct SpCallbackArgument callback[5];
} SpHelper;

// Where a program wants its packet to go. Nothing has checked that a device exists.
typedef struct SpRedirect {
    enum SpRedirectTo to;
    uint32_t device;
    bool is_ingress;
    struct SpAddress next_hop;
    // An index among the program's maps.
    size_t map;
    uint32_t key;
    uint32_t value;
    bool excludes_ingress;
} SpRedirect;

// A packet that a program wants the route of.
typedef struct SpRouteQuery {
    // Where it comes from.
    struct SpAddress source;
    // Where it goes, in the same version.
    struct SpAddress destination;
    // The protocol above IP.
    uint8_t protocol;
    // Its source port and its destination port, in the host's order.
    uint16_t ports[2];
    // IPv4's type of service, or IPv6's traffic class and flow label.
    uint32_t flow;
    // The device that it came in through, or if it `is_output` is to leave by.
    uint32_t device;
    // Whether the host itself sends it.
    bool is_output;
    // Whether to look straight in a table, and not at the rules that choose one.
    bool is_direct;
    // Whether that is `table`, and not the device's own.
    bool has_table;
    // See `has_table`.
    uint32_t table;
    // Its mark, for the rules.
    uint32_t mark;
} SpRouteQuery;

// How a packet is forwarded. It starts as zeros.
typedef struct SpRoute {
    // The device that it leaves by.
    uint32_t device;
    // The router that it goes to, unless its destination is on that link.
    struct SpAddress gateway;
    // The address that the host would send from.
    struct SpAddress source;
    // The route's metric.
    uint32_t metric;
    // The longest packet that fits, from its IP header on.
    uint16_t mtu;
    // The same for its device, if that takes longer ones than the route does. Else 0.
    uint16_t device_mtu;
    // The device's Ethernet address.
    uint8_t source_mac[6];
    // Whether that of the next hop is known.
    bool has_neighbour;
    // That address.
    uint8_t destination_mac[6];
} SpRoute;

// What Linux's helpers need, of which a program by default gets 5 to 8. Each function gets the instance's
// context, and may be NULL.
typedef struct SpPlatform {
    // Nanoseconds of a clock that never goes back. With NULL, a program that asks is refused.
    uint64_t (*now_ns)(void *context);
    // Shows a formatted message. The program chose the bytes, and they do not end with 0.
    // With NULL, a program that prints is refused.
    void (*print)(void *context, const char *message, size_t len);
    // A random number. With NULL, a program that asks is refused.
    uint32_t (*random)(void *context);
    // The number of the current CPU. The default is that from the pool or `sp_set_cpu`.
    uint32_t (*cpu)(void *context);
    // Shows a part of what a program writes through libc. The default is `print`.
    void (*write)(void *context, const char *bytes, size_t len);
    // Gives programs all the other helpers of Linux's that are built in: those for packets, events, maps, locks,
    // clocks and text.
    bool linux_helpers;
    // As `now_ns`, which is the default, but it goes on while the machine is suspended.
    uint64_t (*boot_ns)(void *context);
    // As `now_ns`, which is the default, but it may lag by a tick.
    uint64_t (*coarse_ns)(void *context);
    // Atomic time since 1970. The default is `boot_ns`.
    uint64_t (*tai_ns)(void *context);
    // Hears of a new record in the ring buffer or perf event array with this index, and whether the program asks
    // to wake its reader. A discarded record counts too, because only its reader frees its room.
    void (*submitted)(void *context, size_t map, bool wakes);
    // Notes where the packet goes if the verdict is to redirect it. The last note counts. With NULL, a program
    // that calls `bpf_redirect` or its kin is refused.
    void (*redirect)(void *context, const struct SpRedirect *to);
    // Sends a copy of a frame out of a device, or in through it, for `bpf_clone_redirect`. It gives 0, or
    // Linux's error number negated. With NULL, a program that calls that is refused.
    int (*send_copy)(void *context, const void *frame, size_t len, uint32_t device, bool is_ingress);
    // Fills in a route for `bpf_fib_lookup`, which needs this, and gives 0. Or else it gives `-ENODEV`, or one of
    // `BPF_FIB_LKUP_RET_BLACKHOLE` to `BPF_FIB_LKUP_RET_UNSUPP_LWT`.
    int (*route)(void *context, const struct SpRouteQuery *query, struct SpRoute *route);
    // Fills `to` from an address that the program chose, for `bpf_probe_read_kernel` and its string form, which
    // need this. It gives 0, or Linux's error number negated.
    int (*read_kernel)(void *context, uint64_t address, void *to, size_t len);
    // Gives programs the helpers for tunnels. See `sp_set_tunnel`.
    bool tunnels;
} SpPlatform;

// A multiple of 4 bytes, at a multiple of 4, in the first 256 of a context.
typedef struct SpField {
    // What it is.
    enum SpFieldKind kind;
    // Where it starts.
    uint32_t offset;
    // Its bytes.
    uint32_t size;
} SpField;

// What an entry gets in r1. The default is plain memory: any number of bytes, with that number in r2.
typedef struct SpContextLayout {
    // Makes it a struct of this size, which is read-only but for its `fields`.
    uint32_t size;
    // Makes plain memory read-only.
    bool read_only;
    // There may be four pointers among them, and one of those to the end.
    const struct SpField *fields;
    // How many there are.
    size_t field_count;
    // Lets the program only read the packet.
    bool read_only_packet;
    // One of Linux's contexts, in place of all the above.
    enum SpEntryKind kind;
} SpContextLayout;

// A map as a program declares it.
typedef struct SpMapDefinition {
    // Linux's number for its type, such as `BPF_MAP_TYPE_HASH`.
    uint32_t map_type;
    // The bytes of a key.
    uint32_t key_size;
    // The bytes of a value, for one CPU.
    uint32_t value_size;
    // The most entries that it holds.
    uint32_t max_entries;
    // Linux's `map_flags`.
    uint32_t flags;
    // Whether a value has a `struct bpf_spin_lock`.
    bool has_lock;
    // Its offset.
    uint32_t lock_offset;
} SpMapDefinition;

// The bytes that a global starts with.
typedef struct SpSetting {
    // Its name.
    const char *name;
    // The bytes, in memory order.
    const void *bytes;
    // Their number, which must be its size.
    size_t len;
} SpSetting;

// The size of a map.
typedef struct SpMapSize {
    // Its name, or `*` for every map that states no size.
    const char *name;
    // The most entries that it holds.
    uint32_t max_entries;
} SpMapSize;

// An entry of a program array or of a map of maps.
typedef struct SpMember {
    // The name of that map.
    const char *map;
    // The key.
    const void *key;
    // Its length.
    size_t key_len;
    // The name of the function or the map that is there.
    const char *name;
} SpMember;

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
    // What Linux's helpers do. With NULL there are none, unless they are among `helpers`.
    const struct SpPlatform *platform;
    // NULL, or what each of the `entries` is called with, whatever its section. The first function of
    // bytecode or assembly is named `entry`.
    const struct SpContextLayout *contexts;
    // What the entries are whose sections name no type of program.
    enum SpEntryKind kind;
    // Makes each writable section a map of one value, as in Linux, which instances can then share.
    bool shared_globals;
    // For bytecode whose `lddw` name maps, as they do in `bpf()`. It is asked once for each, in the order of
    // the program's maps, fills in the definition, and tells whether there is such a map.
    bool (*describe_map)(void *context,
                         enum SpMapReference by,
                         uint32_t id,
                         struct SpMapDefinition *definition);
    // The first argument of `describe_map`.
    void *describe_context;
    // The types of map that programs may declare although they are not built in. The host supplies each
    // such map as an `SpHostMap`.
    const uint32_t *map_types;
    // How many there are.
    size_t map_type_count;
    // NULL, or a function that each run calls with the instance's context, about every `poll_interval`
    // instructions. It may yield the CPU, and it cancels the run by giving false. The program is `metered`.
    bool (*on_poll)(void *context);
    // The default is 1,000,000.
    uint64_t poll_interval;
    // NULL, or the host's types for CO-RE: raw BTF, or an ELF file that has it. Linux's packet contexts are
    // built in. This and the rest need the feature `linux`.
    const void *btf;
    // Its length.
    size_t btf_len;
    // The globals, `const volatile` settings and `__kconfig` externs that the host sets.
    const struct SpSetting *settings;
    // How many there are.
    size_t setting_count;
    // The maps to which it gives a size.
    const struct SpMapSize *map_sizes;
    // How many there are.
    size_t map_size_count;
    // What its program arrays and maps of maps start with, besides what the source says.
    const struct SpMember *members;
    // How many there are.
    size_t member_count;
} SpSource;

// Text of a program's, which lasts as long as that. It is UTF-8, and does not end with 0.
typedef struct SpText {
    // The first byte.
    const char *start;
    // How many there are.
    size_t len;
} SpText;

// One global variable of a program.
typedef struct SpGlobalInfo {
    // Its name.
    struct SpText name;
    // Its bytes.
    size_t size;
} SpGlobalInfo;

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

// How to make a pool.
typedef struct SpPoolOptions {
    // Those of each instance, or NULL. Its `cpus` are the pool's.
    const struct SpLimits *limits;
    // The instances of each CPU: one for each run that may interrupt another there. The default is 1.
    uint32_t levels;
    // NULL, or for each CPU the context that its helpers get.
    void *const *contexts;
    // The maps that the host supplies. The instances share the others too.
    const struct SpMapBinding *maps;
    // How many there are.
    size_t map_count;
} SpPoolOptions;

// How to compile. The default is the optimising tier with every check, each masked.
typedef struct SpCompileOptions {
    // Uses the tier that makes code soonest.
    bool fast;
    // Leaves out the memory checks. The host must have verified the program.
    bool unchecked;
    // Adds `endbr64`, thunks for indirect calls and returns, and constant blinding.
    bool hardened;
    // A random number that seeds the blinding, which refuses 0. Draw a new one for each compile.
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
    // Has the code count its instructions, so that it can run on `fuel`.
    bool metered;
    // The `stack_bytes` that instances will have, if that is not the default. A program whose optimised
    // frames do not fit in it, and whose fast ones do, gets the fast tier.
    size_t stack_bytes;
    // Uses only what every x86-64 has, and not all that this processor has.
    bool baseline;
    // This and the next two are the defences of `hardened`, one by one.
    bool endbr;
    // Brings thunks for indirect calls and returns, unless the host gives its own.
    bool retpoline;
    // Blinds constants with `secret`.
    bool blinding;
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

// What a program has.
typedef struct SpProgramInfo {
    // The number of its entries.
    size_t entries;
    // The number of its maps.
    size_t maps;
    // The instructions of the functions that the entries reach, where `lddw` is one.
    size_t instructions;
    // Where its machine code runs. This and the next four are 0 unless it is compiled.
    const void *code;
    // The bytes of that.
    size_t code_bytes;
    // The bytes of its stack maps.
    size_t stackmap_bytes;
    // The places at which a collection may happen.
    size_t safepoints;
    // The memory checks that the analysis left in.
    size_t checks;
    // Whether it may move the ends of a packet. If not, `sp_run` serves an XDP program as well as `sp_run_frame`,
    // and is faster.
    bool resizes_packets;
} SpProgramInfo;

// One entry of a program.
typedef struct SpEntryInfo {
    // Its name.
    struct SpText name;
    // What it is called with.
    enum SpEntryKind kind;
    // The size of its context, or 0 if the host chooses that for each run.
    uint32_t context_size;
    // Whether the context points into a packet.
    bool has_packet;
} SpEntryInfo;

// One map of a program.
typedef struct SpMapInfo {
    // Its name.
    struct SpText name;
    // What the program declares.
    struct SpMapDefinition definition;
} SpMapInfo;

// What `sp_run_with` lends to an entry. If it does not suit the entry's context, the run is `INVALID`.
typedef struct SpInput {
    // The entry's context, whose pointers the library fills in. With NULL, a packet gets `sp_own_context`.
    void *context;
    // Its size, which is at least that in its layout.
    size_t context_len;
    // Whether it must not be written. It then has no pointers and no writable field.
    bool read_only;
    // The packet that the context points into, or NULL. Afterwards it says where that is now.
    struct SpPacket *packet;
} SpInput;

// One run of a batch.
typedef struct SpRun {
    // What is lent, as by `sp_run`.
    void *memory;
    // Its length.
    size_t len;
    // Afterwards, r0.
    uint64_t result;
    // Afterwards, how it ended.
    enum SpStatus status;
} SpRun;

// An instruction's place in the source. What that does not say is empty or 0.
typedef struct SpLocation {
    // The function's name.
    struct SpText function;
    // The instruction's number in its section, counted in 8-byte slots from 0.
    uint32_t instruction;
    // The C file, as clang was given it.
    struct SpText file;
    // The line of C or assembly, counted from 1.
    uint32_t line;
    // The text of that line.
    struct SpText source;
} SpLocation;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// How many bytes are at `arguments[argument]`, if that is a real address, or else 0.
size_t sp_call_size(const struct SpCall *call, size_t argument);

// The `len` bytes that `arguments[argument]` points at, until the helper returns or allocates.
const void *sp_call_read(struct SpCall *call, size_t argument, uint64_t len);

// As `sp_call_read`, for bytes that the helper writes.
void *sp_call_write(struct SpCall *call, size_t argument, uint64_t len);

// As `sp_call_read`, for the bytes up to the first zero or the end of their object. Their number goes in
// `*len`, and they need not be followed by a zero.
const char *sp_call_string(struct SpCall *call,
                           size_t argument,
                           size_t *len);

// Makes the `len` bytes at `memory` the result of a helper that has `SP_RETURNS_LOAN`. They must stay
// valid until the run ends, or until a helper takes them back. With NULL it does nothing.
void sp_call_lend(struct SpCall *call,
                  void *memory,
                  size_t len,
                  bool writable);

// The packet of a helper that takes it, or the context. A direct helper gets the data alone, with no room
// around it. The other gets the whole buffer, or NULL if that is read-only.
struct SpPacket sp_call_packet(struct SpCall *call);

// Moves the ends of the packet to the `offset`, `len` and `metadata_len` of `to`. No byte moves. A pointer
// that the program kept has the same offset from the new start, and is checked against the new size.
void sp_call_resize_packet(struct SpCall *call,
                           const struct SpPacket *to);

// How far a helper that takes a callback has come.
struct SpRound sp_call_round(struct SpCall *call);

// Has the callback called once the helper's function returns, and then that function again, with the same
// arguments and this `cursor`. In a round that does not call this, its result is the helper's.
void sp_call_back(struct SpCall *call,
                  uint64_t cursor);

// Chooses a number for the callback. The `index` counts only those of its arguments that are not passed on.
void sp_call_give_number(struct SpCall *call,
                         size_t index,
                         uint64_t number);

// The same for memory, which is lent as by `sp_call_lend`.
void sp_call_give_loan(struct SpCall *call, size_t index, void *memory, size_t len, bool writable);

// Ends the run with the fault of this `SpStatus` once the helper returns. A status that is no fault counts as `TRAP`.
void sp_call_fail(struct SpCall *call,
                  uint32_t status);

// As `sp_call_status`, but it first looks whether the run has been cancelled. A helper whose work the
// program chooses calls this as it goes, and returns unless it gets `SP_STATUS_OK`.
enum SpStatus sp_call_poll(struct SpCall *call);

// `SP_STATUS_OK`, or the fault with which the call will end.
enum SpStatus sp_call_status(const struct SpCall *call);

// Stops the instance's run at its next poll. Any CPU may call this, from an interrupt handler too.
// The request stands until it has stopped a run.
void sp_cancel(const struct SpInstance *instance);

// Withdraws a request to cancel that came too late for the last run.
void sp_clear_cancel(const struct SpInstance *instance);

// A canceller for the instance, or NULL if the allocator refuses. It suits a timer that may fire while the
// instance is being freed.
struct SpCanceller *sp_canceller_new(const struct SpInstance *instance);

// Does `sp_cancel`, unless the instance has been freed.
void sp_canceller_cancel(const struct SpCanceller *canceller);

// Frees a canceller, or NULL.
void sp_canceller_free(struct SpCanceller *canceller);

// Calls `visitor` with `context`, between runs, to allocate and to reach the objects that the host
// holds. The instance is busy meanwhile.
enum SpStatus sp_visit(const struct SpInstance *instance,
                       void (*visitor)(void *context, struct SpCall *call),
                       void *context,
                       struct SpError *error);

// Gives the collector a moment in which the host has nothing else to do. It makes at most one short pause,
// which a run is then spared, and tells whether it has use for another moment now.
bool sp_idle(const struct SpInstance *instance);

// Collects the instance's whole heap now, in one pause that has no bound.
enum SpStatus sp_collect(const struct SpInstance *instance);

// Checks the heap and the collector's records. It is false after a bug in Stillpoint or a broken promise of
// the host's, and if the allocator refuses its working memory.
bool sp_verify_heap(const struct SpInstance *instance);

// What the instance's collector has done so far.
struct SpHeapStats sp_heap_stats(const struct SpInstance *instance);

// Makes an instance whose helpers get `context`, and stores it in `*instance`, or NULL on failure.
// The limits may be NULL.
enum SpStatus sp_instance_new(struct SpProgram *program,
                              const struct SpLimits *limits,
                              void *context,
                              struct SpInstance **instance,
                              struct SpError *error);

// The same, where the host supplies `map_count` of its maps.
enum SpStatus sp_instance_with_maps(struct SpProgram *program,
                                    const struct SpLimits *limits,
                                    void *context,
                                    const struct SpMapBinding *maps,
                                    size_t map_count,
                                    struct SpInstance **instance,
                                    struct SpError *error);

// Frees an instance, or NULL. One of a pool's is left to that.
void sp_instance_free(struct SpInstance *instance);

// The context that the instance's helpers get.
void *sp_context(const struct SpInstance *instance);

// Changes that for later runs.
enum SpStatus sp_set_context(const struct SpInstance *instance, void *context);

// Chooses which value of a per-CPU map the program and the host see from now on. It is `INVALID`
// unless `cpu` is below the limits' `cpus`.
enum SpStatus sp_set_cpu(const struct SpInstance *instance, uint32_t cpu);

// Changes `fuel` for later runs, where 0 is no limit.
enum SpStatus sp_set_fuel(const struct SpInstance *instance, uint64_t fuel, struct SpError *error);

// Changes `stack_bytes` for later runs. It is cheap, so a host whose hooks are at different depths can call
// it before each. Here 0 is no default: with 4 KiB or less, compiled code overflows before it starts.
enum SpStatus sp_set_stack(const struct SpInstance *instance,
                           size_t bytes);

// Sets an XDP program's `ingress_ifindex` and `rx_queue_index` for later packets. They start as 1 and 0.
enum SpStatus sp_set_ingress(const struct SpInstance *instance,
                             uint32_t ifindex,
                             uint32_t queue);

// The context that an entry gets when it is given only a packet, or NULL if it takes none. It starts as
// zeros, and keeps what is written to it. Ask for it again after each run.
void *sp_own_context(const struct SpInstance *instance,
                     size_t entry);

// Gives the collectors of all instances a clock in nanoseconds, with which they time their pauses. Call it
// before any instance is made.
void sp_set_clock(uint64_t (*now_ns)(void));

// The size of a buffer in which a frame of `len` bytes, after `SP_HEADROOM`, can grow as far as Linux lets it
// for an entry of this kind. In a smaller one the helpers fail sooner.
size_t sp_frame_buffer_size(enum SpEntryKind kind,
                            size_t len);

// Fills in a `struct __sk_buff` of 192 bytes for the `len` bytes of a frame, as Linux's test run does. The host
// may then change what a tc program can read, but for the length and the pointers.
void sp_sk_buff_init(void *sk_buff,
                     const void *frame,
                     size_t len);

// As `sp_run_with`, for an XDP program, a tc program or a socket filter, and an Ethernet frame. For the last two
// `sk_buff` may be from `sp_sk_buff_init`, and otherwise is NULL. A program can grow its packet over what the rest
// of the buffer holds, so leave no secret there.
enum SpStatus sp_run_frame(const struct SpInstance *instance,
                           size_t entry,
                           struct SpPacket *frame,
                           void *sk_buff,
                           uint64_t *result,
                           struct SpError *error);

// Says which tunnel the next packet came through, or with NULL that it came through none. Call it before each
// run of a program that uses tunnels.
enum SpStatus sp_set_tunnel(const struct SpInstance *instance,
                            const struct SpTunnel *tunnel);

// Describes the packet's tunnel as the last run left it, and tells whether it has one.
bool sp_tunnel(const struct SpInstance *instance, struct SpTunnel *tunnel);

// Calls `visitor` with `context` for each reason for which `sp_load` would refuse to link the source, where
// that names only the first. A source that cannot be read at all is this function's own failure.
enum SpStatus sp_list_refusals(const struct SpAllocator *allocator,
                               const struct SpSource *source,
                               void (*visitor)(void *context, const struct SpError *refusal),
                               void *context,
                               struct SpError *error);

// Describes the global that has this index, in the order of their names, and tells whether there is one.
bool sp_program_global(const struct SpProgram *program,
                       size_t index,
                       struct SpGlobalInfo *info);

// Copies the global `name` to the `len` bytes at `bytes`, which must be its size. A pointer reads as a number
// that means nothing to the host.
enum SpStatus sp_read_global(const struct SpInstance *instance,
                             const char *name,
                             void *bytes,
                             size_t len,
                             struct SpError *error);

// Stores in `*id` the value that stands for the function or the map `member` in `map`, which is a program array
// or a map of maps. It is `SP_STATUS_INVALID` if the program could not use that there.
enum SpStatus sp_member_id(const struct SpProgram *program,
                           const char *map,
                           const char *member,
                           uint32_t *id,
                           struct SpError *error);

// Takes the next record out of a ring buffer or a perf event array, and calls `visitor` with `context` and its
// bytes. If there is none, that is `SP_STATUS_NOT_FOUND`.
enum SpStatus sp_shared_map_take_record(const struct SpSharedMap *map,
                                        void (*visitor)(void *context,
                                                        const void *record,
                                                        size_t len),
                                        void *context,
                                        struct SpError *error);

// How many records programs have found no room for.
uint64_t sp_shared_map_lost_records(const struct SpSharedMap *map);

// Takes the next value out of a queue or a stack. The length must be the map's.
enum SpStatus sp_shared_map_pop(const struct SpSharedMap *map,
                                void *value,
                                size_t value_len,
                                struct SpError *error);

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

// Calls `visitor` with `context` for each entry of the map `name`. The instance is busy meanwhile.
enum SpStatus sp_map_for_each(const struct SpInstance *instance,
                              const char *name,
                              SpMapVisitor visitor,
                              void *context,
                              struct SpError *error);

// Replaces the map `name` with one of the host's own. It is copied.
enum SpStatus sp_map_plug(const struct SpInstance *instance,
                          const char *name,
                          const struct SpHostMap *map,
                          struct SpError *error);

// An allocator for a host that has none. It hands out parts of the `size` bytes at `buffer`, which
// nothing else may use meanwhile. It takes a spin lock.
struct SpAllocator sp_buffer_allocator(void *buffer, size_t size);

// `arguments[argument]` of a helper that takes it as an object.
struct SpObject sp_call_object(struct SpCall *call, size_t argument);

// Makes `object` the result of a helper that returns one, in place of what its function returns.
void sp_call_return(struct SpCall *call, struct SpObject object);

// A new heap object of `count` zeroed elements of `size` bytes. This may move every object, and so ends the
// addresses that the helper has got.
struct SpObject sp_object_new(struct SpCall *call,
                              uint64_t size,
                              uint64_t count);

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

// Makes a pool, and stores it in `*pool`, or NULL on failure. The options may be NULL.
enum SpStatus sp_pool_new(struct SpProgram *program,
                          const struct SpPoolOptions *options,
                          struct SpPool **pool,
                          struct SpError *error);

// Frees a pool that is idle, or NULL.
void sp_pool_free(struct SpPool *pool);

// Stores in `*instance` one of `cpu` that is not in use, for the caller to have until `sp_pool_leave`. It
// never waits: it gives `SP_STATUS_BUSY` if there is none, or `SP_STATUS_INVALID` if there is no such CPU.
enum SpStatus sp_pool_enter(const struct SpPool *pool,
                            uint32_t cpu,
                            struct SpInstance **instance);

// Gives an instance back to its pool. Until that is freed, `sp_cancel` can still be given it. It is
// `SP_STATUS_BUSY` if the instance is running, and `SP_STATUS_INVALID` if it is in no pool.
enum SpStatus sp_pool_leave(struct SpInstance *instance);

// As `sp_map_share`, for a built-in map that the program's code uses or the host has supplied.
enum SpStatus sp_pool_map(const struct SpPool *pool,
                          const char *name,
                          struct SpSharedMap **map,
                          struct SpError *error);

// Does `sp_cancel` for each of its instances.
void sp_pool_cancel(const struct SpPool *pool);

// Whether no instance was in use when this looked at it. Once a host has stopped entering a pool, this tells
// it that the last run has left.
bool sp_pool_is_idle(const struct SpPool *pool);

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

// Lets go of a program, or of NULL. It lasts until its instances, pools and maps are freed too.
void sp_program_free(struct SpProgram *program);

// What the program has.
struct SpProgramInfo sp_program_info(const struct SpProgram *program);

// Describes the entry that has this index, and tells whether there is one.
bool sp_program_entry(const struct SpProgram *program, size_t index, struct SpEntryInfo *info);

// Describes the map that has this index, and tells whether there is one.
bool sp_program_map(const struct SpProgram *program, size_t index, struct SpMapInfo *info);

// Calls the entry that has the index `entry` in the source, and stores r0 in `*result`.
//
// The `len` bytes at `memory` are lent for the run: as its packet if the entry's context points into one, as
// an XDP program's does, and otherwise as the context. With a length of 0 it may be NULL. After a fault the
// instance can run again.
enum SpStatus sp_run(const struct SpInstance *instance,
                     size_t entry,
                     void *memory,
                     size_t len,
                     uint64_t *result,
                     struct SpError *error);

// The same with a context of the host's, a packet that has room to grow, or both.
enum SpStatus sp_run_with(const struct SpInstance *instance,
                          size_t entry,
                          const struct SpInput *input,
                          uint64_t *result,
                          struct SpError *error);

// Does each of the `count` runs in turn, as `sp_run` would. A fault or a cancel ends only its own. The status and the
// error are those of the first that faulted.
enum SpStatus sp_run_batch(const struct SpInstance *instance,
                           size_t entry,
                           struct SpRun *runs,
                           size_t count,
                           struct SpError *error);

// Where the fault was that the instance last reported, and then the calls that led there. It stores at most
// `capacity` of the innermost 16, and gives their number.
size_t sp_backtrace(const struct SpInstance *instance,
                    struct SpLocation *frames,
                    size_t capacity);

// Makes an empty map, and stores it in `*map`, or NULL on failure. The allocator is copied. Of the limits,
// which may be NULL, `maps_bytes`, `cpus`, `secret` and `reserved` apply.
enum SpStatus sp_shared_map_new(const struct SpAllocator *allocator,
                                const struct SpMapDefinition *definition,
                                const struct SpLimits *limits,
                                struct SpSharedMap **map,
                                struct SpError *error);

// The same for an instance's built-in map `name`, which others may then use too.
enum SpStatus sp_map_share(const struct SpInstance *instance,
                           const char *name,
                           struct SpSharedMap **map,
                           struct SpError *error);

// Lets go of a map, or of NULL. It lasts until the instances that have it are freed too.
void sp_shared_map_free(struct SpSharedMap *map);

// Its type and sizes.
struct SpMapDefinition sp_shared_map_definition(const struct SpSharedMap *map);

// How many values each key has: one for each CPU, or just one.
uint32_t sp_shared_map_copies(const struct SpSharedMap *map);

// Copies the value of `key` to `value`. In a per-CPU map it is that of `cpu`. Both lengths must be the map's.
enum SpStatus sp_shared_map_get(const struct SpSharedMap *map,
                                const void *key,
                                size_t key_len,
                                void *value,
                                size_t value_len,
                                uint32_t cpu,
                                struct SpError *error);

// The same under the value's spin lock, which it must have.
enum SpStatus sp_shared_map_get_locked(const struct SpSharedMap *map,
                                       const void *key,
                                       size_t key_len,
                                       void *value,
                                       size_t value_len,
                                       struct SpError *error);

// Sets the value of `key`, in a per-CPU map for `cpu` or `SP_EVERY_CPU`. The flags are Linux's: 0 is
// `BPF_ANY`, 1 `BPF_NOEXIST` and 2 `BPF_EXIST`, and 4 `BPF_F_LOCK` alone. An empty key pushes a value
// onto a queue or a stack.
enum SpStatus sp_shared_map_update(const struct SpSharedMap *map,
                                   const void *key,
                                   size_t key_len,
                                   const void *value,
                                   size_t value_len,
                                   uint64_t flags,
                                   uint32_t cpu,
                                   struct SpError *error);

// Removes the entry of `key`.
enum SpStatus sp_shared_map_remove(const struct SpSharedMap *map,
                                   const void *key,
                                   size_t key_len,
                                   struct SpError *error);

// Calls `visitor` with `context` for each key, with a copy of its value for `cpu`, for which the allocator
// gives the room. With `SP_EVERY_CPU` the value is NULL, and nothing is allocated. A key that is there
// throughout comes exactly once.
enum SpStatus sp_shared_map_for_each(const struct SpSharedMap *map,
                                     uint32_t cpu,
                                     SpMapVisitor visitor,
                                     void *context,
                                     struct SpError *error);

// Calls `visitor` with `context` for each function of the source that can be an entry. The name lasts only
// as long as that call.
enum SpStatus sp_list_functions(const struct SpAllocator *allocator,
                                const struct SpSource *source,
                                void (*visitor)(void *context,
                                                struct SpText name,
                                                enum SpEntryKind kind),
                                void *context,
                                struct SpError *error);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* STILLPOINT_HOST_H */
