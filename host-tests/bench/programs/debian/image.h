/* The entry of the programs that decode an image. */
#define STBI_NO_STDIO
#define STBI_NO_SIMD
#include <stb/stb_image.h>

unsigned long entry(const unsigned char *file, size_t len)
{
    int width, height, channels;
    unsigned char *pixels = stbi_load_from_memory(file, len, &width, &height, &channels, 0);
    unsigned long sum = 0;

    if (!pixels)
        abort();
    for (int i = 0; i < width * height * channels; i += 7)
        sum = sum * 31 + pixels[i];
    stbi_image_free(pixels);
    return sum;
}
