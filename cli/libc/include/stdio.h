/* Output only. `stdout` and `stderr` are the same stream, which goes to the host unbuffered. */
#ifndef _STDIO_H
#define _STDIO_H 1

#define __need_size_t
#define __need_NULL
#include <stddef.h>

/* The tag and the guard are glibc's, so that its other headers agree. */
#ifndef __FILE_defined
#define __FILE_defined 1
typedef struct _IO_FILE FILE;
#endif

extern FILE *const stdout, *const stderr;
#define stdout stdout
#define stderr stderr

#define EOF (-1)
#define BUFSIZ 8192

int putchar(int);
int putc(int, FILE *);
int fputc(int, FILE *);
int puts(const char *);
int fputs(const char *, FILE *);
size_t fwrite(const void *, size_t, size_t, FILE *);
int fflush(FILE *);
void perror(const char *);

#ifndef __STILLPOINT_EXPORT_PRINTF

int printf(const char *, ...) __attribute__((__format__(__printf__, 1, 2)));
int fprintf(FILE *, const char *, ...) __attribute__((__format__(__printf__, 2, 3)));
int sprintf(char *, const char *, ...) __attribute__((__format__(__printf__, 2, 3)));
int snprintf(char *, size_t, const char *, ...) __attribute__((__format__(__printf__, 3, 4)));

#ifndef __BPF_FEATURE_STACK_ARGUMENT
#include <bits/many_arguments.h>
#endif

#endif

/* For eBPF a `va_list` is a pointer. Here it points at an array with 64 bits for each argument. */
int vprintf(const char *, __builtin_va_list);
int vfprintf(FILE *, const char *, __builtin_va_list);
int vsprintf(char *, const char *, __builtin_va_list);
int vsnprintf(char *, size_t, const char *, __builtin_va_list);

#endif
