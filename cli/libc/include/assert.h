/* A failed assertion is the fault `trap`, whose backtrace shows its line. This header has no guard,
 * since each inclusion looks at NDEBUG again. */
#undef assert

#ifdef NDEBUG
#define assert(...) ((void)0)
#else
void abort(void) __attribute__((__noreturn__, __nomerge__));
#define assert(...) ((__VA_ARGS__) ? (void)0 : abort())
#endif

#if defined __STDC_VERSION__ && __STDC_VERSION__ >= 201112L && !defined static_assert
#define static_assert _Static_assert
#endif
