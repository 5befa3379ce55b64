#ifndef _STRING_H
#define _STRING_H 1

#define __need_size_t
#define __need_NULL
#include <stddef.h>

/* The engines have these four. Copies carry pointers along. */
void *memcpy(void *, const void *, size_t);
void *memmove(void *, const void *, size_t);
void *memset(void *, int, size_t);
int memcmp(const void *, const void *, size_t);

void *memchr(const void *, int, size_t) __attribute__((__pure__));
size_t strlen(const char *) __attribute__((__pure__));
size_t strnlen(const char *, size_t) __attribute__((__pure__));
int strcmp(const char *, const char *) __attribute__((__pure__));
int strncmp(const char *, const char *, size_t) __attribute__((__pure__));
int strcasecmp(const char *, const char *) __attribute__((__pure__));
int strncasecmp(const char *, const char *, size_t) __attribute__((__pure__));
int strcoll(const char *, const char *) __attribute__((__pure__));
char *strchr(const char *, int) __attribute__((__pure__));
char *strrchr(const char *, int) __attribute__((__pure__));
char *strstr(const char *, const char *) __attribute__((__pure__));
char *strpbrk(const char *, const char *) __attribute__((__pure__));
size_t strspn(const char *, const char *) __attribute__((__pure__));
size_t strcspn(const char *, const char *) __attribute__((__pure__));

void *mempcpy(void *, const void *, size_t);
char *strcpy(char *, const char *);
char *stpcpy(char *, const char *);
char *strncpy(char *, const char *, size_t);
char *strcat(char *, const char *);
char *strncat(char *, const char *, size_t);
size_t strxfrm(char *, const char *, size_t);
char *strdup(const char *);
char *strndup(const char *, size_t);
char *strtok(char *, const char *);
char *strtok_r(char *, const char *, char **);
char *strerror(int);

#endif
