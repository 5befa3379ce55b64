/* 128-bit integers, pairs and stack arguments, by direct calls and through pointers. */
#include <stdio.h>

typedef unsigned __int128 u128;

struct span { unsigned long len; const char *text; };

static unsigned long state = 1;

static u128 next(void)
{
    unsigned long high = state = state * 6364136223846793005 + 1;

    state = state * 6364136223846793005 + 1;
    return ((u128)high << 64 | state) >> (state >> 57);
}

static void show(u128 n) { printf("%lx:%lx ", (unsigned long)(n >> 64), (unsigned long)n); }

__attribute__((noinline)) struct span skip(int a, char b, short c, long d, u128 e, struct span in, int *out)
{
    *out = a + b + c + d + (e >> 64);
    return in.len > 3 ? skip(a + 1, b, c, d, e * 3, (struct span){ in.len - 1, in.text + 1 }, out) : in;
}

/* clang 23 extends such arguments only to 32 bits, and then relies on 64. */
__attribute__((noinline)) long narrow(int a, int b, int c, int d, int e, signed char f, short g, unsigned char h)
{
    return (long)a + b + c + d + e + f + g + h;
}

int main(void)
{
    __typeof__(skip) *volatile indirect = skip;
    char local[] = "in the frame";
    int sum;

    for (int round = 0; round < 40; round++) {
        u128 a = next(), b = next() | 1;
        __int128 c = round & 1 ? -a : a, d = round & 2 ? -b : b;

        show(a * b), show(a / b), show(a % b), show(c / d), show(c % d), show(c >> round * 3);
        printf("%d\n", __builtin_mul_overflow(a, b, &a));
    }
    puts(skip(1, -2, -3, 4, (u128)5 << 63, (struct span){ 12, local }, &sum).text);
    puts(indirect(sum, 1, 2, 3, 4, (struct span){ 7, "a literal" }, &sum).text);
    printf("%ld\n", narrow(1, 2, 3, 4, 5, -60, -700, state << 32 | 200));
    return sum & 0x7f;
}
