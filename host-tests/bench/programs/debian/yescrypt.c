/* Hashes the start of the memory as a password with libxcrypt's yescrypt, in 1 MiB. */
#include <assert.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* These stand in for the header that the library's own build makes. */
#define _CRYPT_PORT_H
#define INCLUDE_yescrypt 1
#define MIN_SIZE(size) static size
#define ARG_UNUSED(name) name __attribute__((unused))
#define explicit_bzero(memory, len) memset(memory, 0, len)

/* The native build too then takes the portable code, with no vectors and no `mmap`. */
#undef __SSE__
#undef __SSE2__
#undef __linux__
#undef __unix__
#include <libxcrypt/lib/alg-sha256.c>
#include <libxcrypt/lib/alg-yescrypt-opt.c>

unsigned long entry(const uint8_t *text, size_t len)
{
    yescrypt_params_t params = { .flags = YESCRYPT_DEFAULTS, .N = 256, .r = 32, .p = 1 };
    yescrypt_local_t local;
    uint8_t hash[32];
    unsigned long sum = 0;

    if (len < 80 || yescrypt_init_local(&local) ||
        yescrypt_kdf(NULL, &local, text, 64, text + 64, 16, &params, hash, sizeof hash))
        abort();
    yescrypt_free_local(&local);
    for (size_t i = 0; i < sizeof hash; i++)
        sum = sum * 31 + hash[i];
    return sum;
}
