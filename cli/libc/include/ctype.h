/* The classes of the "C" locale, which is the only one. */
#ifndef _CTYPE_H
#define _CTYPE_H 1

int isalnum(int) __attribute__((__const__));
int isalpha(int) __attribute__((__const__));
int isascii(int) __attribute__((__const__));
int isblank(int) __attribute__((__const__));
int iscntrl(int) __attribute__((__const__));
int isdigit(int) __attribute__((__const__));
int isgraph(int) __attribute__((__const__));
int islower(int) __attribute__((__const__));
int isprint(int) __attribute__((__const__));
int ispunct(int) __attribute__((__const__));
int isspace(int) __attribute__((__const__));
int isupper(int) __attribute__((__const__));
int isxdigit(int) __attribute__((__const__));
int tolower(int) __attribute__((__const__));
int toupper(int) __attribute__((__const__));

#endif
