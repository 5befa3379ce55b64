/* The one stream, which is the host's helper. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "library.h"

/* Nothing reads it. It only gives the streams an address that is not null. */
static const struct _IO_FILE { char unused; } stream;

__EXPORT FILE *const stdout = (FILE *)&stream;
__EXPORT FILE *const stderr = (FILE *)&stream;

__EXPORT size_t fwrite(const void *items, size_t size, size_t count, FILE *file)
{
    (void)file;
    __stillpoint_write(items, size * count);
    return size ? count : 0;
}

__EXPORT int putchar(int c)
{
    u8 byte = c;

    __stillpoint_write(&byte, 1);
    return byte;
}

__EXPORT int putc(int c, FILE *file) { return (void)file, putchar(c); }
__EXPORT int fputc(int c, FILE *file) { return (void)file, putchar(c); }
__EXPORT int fflush(FILE *file) { return (void)file, 0; }

__EXPORT int fputs(const char *s, FILE *file)
{
    fwrite(s, 1, strlen(s), file);
    return 1;
}

__EXPORT int puts(const char *s)
{
    size_t len = strlen(s);

    __stillpoint_write(s, len);
    putchar('\n');
    return len + 1;
}

__EXPORT void perror(const char *subject)
{
    if (subject && *subject) {
        fputs(subject, stderr);
        fputs(": ", stderr);
    }
    puts(strerror(errno));
}
