/* The `printf` family for <stdio.h>, where clang passes at most five arguments, as before version 23.
 *
 * A call with more, up to 20, puts them in an array for the `v` form of its function:
 *
 *     printf("...", a, b, c, d, e)    vprintf("...", (u64[]){ __WORD(a), ..., __WORD(e) })
 *
 * One with fewer is left as it is, so a program may still declare these functions by hand. */
#pragma clang system_header

#define printf(...) __BY_COUNT(__PACK_AFTER_1, __VA_ARGS__)(printf, __VA_ARGS__)
#define fprintf(...) __BY_COUNT(__PACK_AFTER_2, __VA_ARGS__)(fprintf, __VA_ARGS__)
#define sprintf(...) __BY_COUNT(__PACK_AFTER_2, __VA_ARGS__)(sprintf, __VA_ARGS__)
#define snprintf(...) __BY_COUNT(__PACK_AFTER_3, __VA_ARGS__)(snprintf, __VA_ARGS__)

/* `many` if over five arguments follow it, and else `__AS_IT_IS`. */
#define __BY_COUNT(many, ...) __AFTER_20(__VA_ARGS__, many, many, many, many, many, many, many, \
    many, many, many, many, many, many, many, many, __AS_IT_IS, __AS_IT_IS, __AS_IT_IS, \
    __AS_IT_IS, __AS_IT_IS, 0)
#define __AFTER_20(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, chosen, ...) chosen

#define __AS_IT_IS(name, ...) (name)(__VA_ARGS__)
#define __PACK_AFTER_1(name, a, ...) v##name(a, __ARRAY(__VA_ARGS__))
#define __PACK_AFTER_2(name, a, b, ...) v##name(a, b, __ARRAY(__VA_ARGS__))
#define __PACK_AFTER_3(name, a, b, c, ...) v##name(a, b, c, __ARRAY(__VA_ARGS__))

/* The bits of an argument, after the promotions that a variadic call makes. */
#define __WORD(x) __extension__({ \
    union { \
        unsigned long long __bits; \
        __typeof__(_Generic((x), float: 0.0, default: 1 ? (x) : (x))) __value; \
    } __word = { 0 }; \
    __word.__value = (x); \
    __word.__bits; \
})

#define __ARRAY(...) (__extension__(unsigned long long[]){ __WORDS(__VA_ARGS__)(__VA_ARGS__) })
#define __WORDS(...) __AFTER_20(__VA_ARGS__, 0, __W19, __W18, __W17, __W16, __W15, __W14, __W13, \
    __W12, __W11, __W10, __W9, __W8, __W7, __W6, __W5, __W4, __W3, __W2, __W1, 0)
#define __W1(x) __WORD(x)
#define __W2(x, ...) __WORD(x), __W1(__VA_ARGS__)
#define __W3(x, ...) __WORD(x), __W2(__VA_ARGS__)
#define __W4(x, ...) __WORD(x), __W3(__VA_ARGS__)
#define __W5(x, ...) __WORD(x), __W4(__VA_ARGS__)
#define __W6(x, ...) __WORD(x), __W5(__VA_ARGS__)
#define __W7(x, ...) __WORD(x), __W6(__VA_ARGS__)
#define __W8(x, ...) __WORD(x), __W7(__VA_ARGS__)
#define __W9(x, ...) __WORD(x), __W8(__VA_ARGS__)
#define __W10(x, ...) __WORD(x), __W9(__VA_ARGS__)
#define __W11(x, ...) __WORD(x), __W10(__VA_ARGS__)
#define __W12(x, ...) __WORD(x), __W11(__VA_ARGS__)
#define __W13(x, ...) __WORD(x), __W12(__VA_ARGS__)
#define __W14(x, ...) __WORD(x), __W13(__VA_ARGS__)
#define __W15(x, ...) __WORD(x), __W14(__VA_ARGS__)
#define __W16(x, ...) __WORD(x), __W15(__VA_ARGS__)
#define __W17(x, ...) __WORD(x), __W16(__VA_ARGS__)
#define __W18(x, ...) __WORD(x), __W17(__VA_ARGS__)
#define __W19(x, ...) __WORD(x), __W18(__VA_ARGS__)
