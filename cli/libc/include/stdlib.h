#ifndef _STDLIB_H
#define _STDLIB_H 1

#define __need_size_t
#define __need_wchar_t
#define __need_NULL
#include <stddef.h>

#include <bits/allocators.h>

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 0x7fffffff

/* `exit` ends the host's call, with the status as its result. `abort` is the fault `trap`. */
void exit(int) __attribute__((__noreturn__));
void _Exit(int) __attribute__((__noreturn__));
void abort(void) __attribute__((__noreturn__, __nomerge__));

/* The sort is stable. */
void qsort(void *, size_t, size_t, int (*)(const void *, const void *));
void *bsearch(const void *, const void *, size_t, size_t, int (*)(const void *, const void *));

long strtol(const char *, char **, int);
long long strtoll(const char *, char **, int);
unsigned long strtoul(const char *, char **, int);
unsigned long long strtoull(const char *, char **, int);
int atoi(const char *);
long atol(const char *);
long long atoll(const char *);

int abs(int) __attribute__((__const__));
long labs(long) __attribute__((__const__));
long long llabs(long long) __attribute__((__const__));

int rand(void);
void srand(unsigned);

/* There is no environment, so this gives NULL. */
char *getenv(const char *);

#endif
