/* Every operation on floats, on seeded operands that crowd around the edges of each format. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#ifndef ROUNDS
#define ROUNDS 400
#endif

typedef unsigned long long u64;

static u64 state = 1, sums[20];

static u64 next(void)
{
    state ^= state << 13, state ^= state >> 7;
    return state ^= state << 17;
}

static u64 operand(unsigned fraction_bits, unsigned exponent_bits)
{
    u64 top = (1 << exponent_bits) - 1, fraction = next();
    u64 exponents[] = { 0, 1, top, top - 1, top / 2, top / 2 + next() % 66, top / 2 - next() % 66, next() & top };
    u64 fractions[] = { 0, 1, -1, fraction, fraction, fraction, fraction << next() % 64, fraction >> next() % 64 };
    u64 sign = next() & 1, exponent = exponents[next() % 8];

    return (sign << exponent_bits | exponent) << fraction_bits |
           (fractions[next() % 8] & ((1ULL << fraction_bits) - 1));
}

static void note(unsigned kind, u64 bits) { sums[kind] = (sums[kind] ^ bits ^ bits >> 32) * 0x100000001b3; }

/* Which NaN an operation gives is up to the machine. */
static void note_float(unsigned kind, double value)
{
    u64 bits = 1;

    if (value == value)
        memcpy(&bits, &value, 8);
    note(kind, bits);
}

#define TRY(T, fraction_bits, exponent_bits) do { \
    u64 x = operand(fraction_bits, exponent_bits), y = operand(fraction_bits, exponent_bits), n = next(); \
    __int128 wide = (unsigned __int128)next() << 64; \
    T a, b; \
    int exponent; \
    memcpy(&a, &x, sizeof a), memcpy(&b, &y, sizeof b); \
    n >>= next() % 64, n <<= next() % 64, wide = (wide | n) >> next() % 128; \
    note_float(0, a + b), note_float(1, a - b), note_float(2, a * b), note_float(3, a / b); \
    note(4, (a < b) + 2 * (a <= b) + 4 * (a == b) + 8 * (a != b) + 16 * (a >= b) + 32 * (a > b)); \
    note_float(5, (float)a), note_float(6, (T)n), note_float(6, (T)(long)n); \
    note_float(7, (T)(int)n), note_float(7, (T)(unsigned)n); \
    note_float(8, (T)wide), note_float(8, (T)(unsigned __int128)wide); \
    note_float(14, floor(a)), note_float(14, ceil(a)), note_float(15, round(a)), note_float(15, trunc(a)); \
    note_float(16, sqrt(a)), note_float(16, sqrtf(a)), note_float(17, fmod(a, b)); \
    note_float(18, ldexp(a, (int)(next() % 2200) - 1100)), note_float(18, frexp(a, &exponent)); \
    note(18, exponent), note_float(19, fmin(a * 1.5, 1) + fmax(1, b * 1.5)); \
    if (a > -0x1p31 && a < 0x1p31) note(9, (int)a); \
    if (a > -0x1p63 && a < 0x1p63) note(10, (long)a); \
    if (a > -1 && a < 0x1p64) note(11, (u64)a); \
    if (a > -0x1p127 && a < 0x1p127) note(12, (__int128)a), note(12, (__int128)a >> 64); \
} while (0)

int main(void)
{
    volatile double one = 1, infinite = __builtin_inf(), kept;
    _Complex double z = __builtin_complex(3 * one, 4 * one), far = __builtin_complex(infinite, infinite);
    _Complex double results[] = { z * z, z * z / z, z / (z - z), z / far, far * z };

    for (unsigned turn = 0; turn < ROUNDS; turn++) {
        TRY(double, 52, 11);
        TRY(float, 23, 8);
    }
    for (unsigned i = 0; i < 5; i++)
        note_float(13, __real__ results[i]), note_float(13, __imag__ results[i]);
    for (unsigned kind = 0; kind < 20; kind++)
        printf("%u %llx\n", kind, sums[kind]);
#define ERRNO_OF(call) (errno = 0, kept = call, printf("%s: %d\n", #call, errno))
    ERRNO_OF(sqrt(one)), ERRNO_OF(sqrt(-one)), ERRNO_OF(fmod(one, one - one)), ERRNO_OF(fmod(infinite, one));
    ERRNO_OF(ldexp(one, 1024)), ERRNO_OF(ldexp(one, -1080)), ERRNO_OF(ldexpf(one, 128)), ERRNO_OF(ldexp(infinite, 1));
    return 0;
}
