/* For glibc's headers, which would take eBPF for i386 and make `uintptr_t` 32 bits wide. */
#define __WORDSIZE 64
#define __WORDSIZE_TIME64_COMPAT32 0
