/* `malloc` and its kin, for <stdlib.h>. They take from the collector's heap, and give NULL if it is full.
 *
 * They are inlined without lines of their own. So each call is an allocation site with its own layout,
 * and a fault names the caller's line. The library compiles this file too, for a program that takes the
 * address of one, or that declares it by hand. */
#ifndef __STILLPOINT_ALLOCATORS_H
#define __STILLPOINT_ALLOCATORS_H

#if defined STILLPOINT_OWN_MALLOC && __INCLUDE_LEVEL__ > 0

/* The program defines some of them itself, so none may be inlined. */
void *malloc(__SIZE_TYPE__);
void *calloc(__SIZE_TYPE__, __SIZE_TYPE__);
void *realloc(void *, __SIZE_TYPE__);
void *aligned_alloc(__SIZE_TYPE__, __SIZE_TYPE__);
void *alloca(__SIZE_TYPE__);
void free(void *);

#else

#pragma push_macro("__EXPORT")
#undef __EXPORT
#if defined __STILLPOINT_LIBRARY && __INCLUDE_LEVEL__ == 0
#define __EXPORT __attribute__((__weak__, __visibility__("hidden")))
#else
#define __EXPORT extern __inline__ __attribute__((__gnu_inline__, __always_inline__, __nodebug__))
#endif

void *gc_calloc(unsigned long long, unsigned long long) __attribute__((__nomerge__));
void *gc_try_calloc(unsigned long long, unsigned long long) __attribute__((__nomerge__));
unsigned long long gc_size(const void *) __attribute__((__pure__));
void *memcpy(void *, const void *, __SIZE_TYPE__);

/* This is `errno`. The reference is weak, so that a program that never looks at that links nothing. */
extern int __stillpoint_errno __attribute__((__weak__));

#define __FAIL_WITH(number) (&__stillpoint_errno ? __stillpoint_errno = (number) : 0, (void *)0)
#define __TRY_CALLOC(size, count) (__extension__(gc_try_calloc(size, count) ?: __FAIL_WITH(12 /* ENOMEM */)))

__EXPORT void *malloc(__SIZE_TYPE__ __size)
{
    return __TRY_CALLOC(1, __size);
}

__EXPORT void *calloc(__SIZE_TYPE__ __count, __SIZE_TYPE__ __size)
{
    return __TRY_CALLOC(__size, __count);
}

/* It always makes a new object, so that the bounds are exact. The old one stays as it was. */
__EXPORT void *realloc(void *__old, __SIZE_TYPE__ __size)
{
    void *__new = __TRY_CALLOC(1, __size);

    if (__new && __old) {
        __SIZE_TYPE__ __had = gc_size(__old);
        memcpy(__new, __old, __had < __size ? __had : __size);
    }
    return __new;
}

/* The object has some padding, which an access can overrun into. */
__EXPORT void *aligned_alloc(__SIZE_TYPE__ __align, __SIZE_TYPE__ __size)
{
    char *__start;

    if (__align == 0 || (__align & (__align - 1)))
        return __FAIL_WITH(22 /* EINVAL */);
    __start = (char *)__TRY_CALLOC(1, __size + __align < __size ? __size : __size + __align - 1);
    return __start ? __start + (-(__UINTPTR_TYPE__)__start & (__align - 1)) : __start;
}

/* A frame cannot grow, so this takes from the heap too. It faults if that is full. */
__EXPORT void *alloca(__SIZE_TYPE__ __size)
{
    return gc_calloc(1, __size);
}

/* The collector frees an object once nothing points at it. */
__EXPORT void free(void *__object)
{
    (void)__object;
}

#undef __FAIL_WITH
#undef __TRY_CALLOC
#pragma pop_macro("__EXPORT")

#endif
#endif
