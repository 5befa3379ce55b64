#include <ctype.h>

#include "library.h"

static bool within(int c, int first, int last)
{
    return (unsigned)c - first <= (unsigned)last - first;
}

static bool letter(int c) { return within(c | 0x20, 'a', 'z'); }
static bool digit(int c) { return within(c, '0', '9'); }

__EXPORT int isalnum(int c) { return letter(c) || digit(c); }
__EXPORT int isalpha(int c) { return letter(c); }
__EXPORT int isascii(int c) { return within(c, 0, 0x7f); }
__EXPORT int isblank(int c) { return c == ' ' || c == '\t'; }
__EXPORT int iscntrl(int c) { return within(c, 0, 0x1f) || c == 0x7f; }
__EXPORT int isdigit(int c) { return digit(c); }
__EXPORT int isgraph(int c) { return within(c, '!', '~'); }
__EXPORT int islower(int c) { return within(c, 'a', 'z'); }
__EXPORT int isprint(int c) { return within(c, ' ', '~'); }
__EXPORT int ispunct(int c) { return within(c, '!', '~') && !letter(c) && !digit(c); }
__EXPORT int isspace(int c) { return c == ' ' || within(c, '\t', '\r'); }
__EXPORT int isupper(int c) { return within(c, 'A', 'Z'); }
__EXPORT int isxdigit(int c) { return digit(c) || within(c | 0x20, 'a', 'f'); }
__EXPORT int tolower(int c) { return within(c, 'A', 'Z') ? c | 0x20 : c; }
__EXPORT int toupper(int c) { return within(c, 'a', 'z') ? c & ~0x20 : c; }
