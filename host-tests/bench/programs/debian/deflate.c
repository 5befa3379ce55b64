/* Compresses the memory with stb_image_write's zlib, and returns a checksum of the stream. */
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
/* This leaves out the other formats, some of which define functions with `...`. */
#define STB_IMAGE_WRITE_STATIC
#include <stb/stb_image_write.h>

unsigned long entry(unsigned char *text, size_t len)
{
    int size;
    unsigned char *stream = stbi_zlib_compress(text, len, &size, 8);
    unsigned long sum = 0;

    if (!stream)
        abort();
    for (int i = 0; i < size; i++)
        sum = sum * 31 + stream[i];
    free(stream);
    return sum;
}
