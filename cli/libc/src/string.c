/* Strings are read a byte at a time, since a wider read could pass the end of their object. */
#include <stdlib.h>
#include <string.h>

#include "library.h"

__EXPORT void *memchr(const void *bytes, int byte, size_t n)
{
    for (const u8 *at = bytes; n; at++, n--)
        if (*at == (u8)byte)
            return (void *)at;
    return NULL;
}

/* clang calls this where only the equality of a `memcmp` matters. */
__EXPORT int bcmp(const void *left, const void *right, size_t n)
{
    return memcmp(left, right, n);
}

__EXPORT size_t strlen(const char *s)
{
    size_t n = 0;

    while (s[n])
        n++;
    return n;
}

__EXPORT size_t strnlen(const char *s, size_t most)
{
    size_t n = 0;

    while (n < most && s[n])
        n++;
    return n;
}

static inline int compare(const char *left, const char *right, size_t n, bool ignores_case)
{
    for (size_t i = 0; i < n; i++) {
        u8 a = left[i], b = right[i];

        if (ignores_case) {
            a |= (u8)(a - 'A') < 26 ? 0x20 : 0;
            b |= (u8)(b - 'A') < 26 ? 0x20 : 0;
        }
        if (a != b || !a)
            return a - b;
    }
    return 0;
}

__EXPORT int strcmp(const char *a, const char *b) { return compare(a, b, -1, false); }
__EXPORT int strncmp(const char *a, const char *b, size_t n) { return compare(a, b, n, false); }
__EXPORT int strcasecmp(const char *a, const char *b) { return compare(a, b, -1, true); }
__EXPORT int strncasecmp(const char *a, const char *b, size_t n) { return compare(a, b, n, true); }
__EXPORT int strcoll(const char *a, const char *b) { return strcmp(a, b); }

__EXPORT char *strchr(const char *s, int c)
{
    for (; *s != (char)c; s++)
        if (!*s)
            return NULL;
    return (char *)s;
}

__EXPORT char *strrchr(const char *s, int c)
{
    const char *last = NULL;

    do {
        if (*s == (char)c)
            last = s;
    } while (*s++);
    return (char *)last;
}

__EXPORT char *strstr(const char *text, const char *wanted)
{
    for (;; text++) {
        size_t n = 0;

        while (wanted[n] && text[n] == wanted[n])
            n++;
        if (!wanted[n])
            return (char *)text;
        if (!text[n])
            return NULL;
    }
}

/* The length of the start of `s` whose bytes are all in `set`, or all outside it. */
static size_t span(const char *s, const char *set, bool inside)
{
    size_t n = 0;

    while (s[n] && (strchr(set, s[n]) != NULL) == inside)
        n++;
    return n;
}

__EXPORT size_t strspn(const char *s, const char *set) { return span(s, set, true); }
__EXPORT size_t strcspn(const char *s, const char *set) { return span(s, set, false); }

__EXPORT char *strpbrk(const char *s, const char *set)
{
    s += span(s, set, false);
    return *s ? (char *)s : NULL;
}

__EXPORT void *mempcpy(void *to, const void *from, size_t n)
{
    return (char *)memcpy(to, from, n) + n;
}

__EXPORT char *stpcpy(char *to, const char *from)
{
    while ((*to = *from++))
        to++;
    return to;
}

__EXPORT char *strcpy(char *to, const char *from)
{
    stpcpy(to, from);
    return to;
}

__EXPORT char *strncpy(char *to, const char *from, size_t n)
{
    size_t len = strnlen(from, n);

    memcpy(to, from, len);
    memset(to + len, 0, n - len);
    return to;
}

__EXPORT char *strcat(char *to, const char *from)
{
    stpcpy(to + strlen(to), from);
    return to;
}

__EXPORT char *strncat(char *to, const char *from, size_t n)
{
    char *end = to + strlen(to);
    size_t len = strnlen(from, n);

    memcpy(end, from, len);
    end[len] = 0;
    return to;
}

__EXPORT size_t strxfrm(char *to, const char *from, size_t room)
{
    size_t len = strlen(from);

    if (len < room)
        memcpy(to, from, len + 1);
    return len;
}

__EXPORT char *strndup(const char *s, size_t most)
{
    size_t len = strnlen(s, most);
    char *copy = malloc(len + 1);

    if (!copy)
        return NULL;
    /* A program's own `malloc` need not give zeros. */
    copy[len] = 0;
    return memcpy(copy, s, len);
}

__EXPORT char *strdup(const char *s)
{
    return strndup(s, -1);
}

__EXPORT char *strtok_r(char *s, const char *separators, char **rest)
{
    char *token = s ? s : *rest, *end;

    if (!token)
        return NULL;
    token += span(token, separators, true);
    end = token + span(token, separators, false);
    *rest = *end ? end + 1 : NULL;
    if (*end)
        *end = 0;
    return end == token ? NULL : token;
}

__EXPORT char *strtok(char *s, const char *separators)
{
    static char *rest;

    return strtok_r(s, separators, &rest);
}
