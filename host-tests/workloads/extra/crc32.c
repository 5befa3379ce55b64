/* A table-driven CRC of the host's memory, with the table in that memory. */
#include <stillpoint.h>

static u64 rng_state = 31;

static u32 next_random(void)
{
    rng_state = rng_state * 6364136223846793005ull + 1442695040888963407ull;
    return rng_state >> 32;
}

u64 entry(u8 *mem, u64 len)
{
    u32 *table = (u32 *)mem;
    u64 result = 0;

    if (len < 2048)
        return 0;
    for (u32 i = 0; i < 256; i++) {
        u32 crc = i;

        for (u32 bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
        table[i] = crc;
    }
    for (u64 i = 1024; i < len; i++)
        mem[i] = next_random();
    for (u32 round = 0; round < 30; round++) {
        u32 crc = ~round;

        for (const u8 *p = mem + 1024; p < mem + len; p++)
            crc = table[(crc ^ *p) & 0xff] ^ crc >> 8;
        result = result * 31 + crc;
    }
    return result;
}
