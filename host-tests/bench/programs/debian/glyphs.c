/* Looks up the glyphs, the metrics and the kerning of the font in the memory with stb_truetype. */
#define STB_TRUETYPE_IMPLEMENTATION
#define STBTT_STATIC
#include <stb/stb_truetype.h>

unsigned long entry(const unsigned char *file, size_t len)
{
    stbtt_fontinfo font;
    unsigned long sum = 0;

    if (!stbtt_InitFont(&font, file, 0))
        abort();
    for (int left = ' '; left < 0x180; left++) {
        int advance, bearing, box[4] = { 0 };

        stbtt_GetCodepointHMetrics(&font, left, &advance, &bearing);
        stbtt_GetCodepointBox(&font, left, &box[0], &box[1], &box[2], &box[3]);
        sum = sum * 31 + advance + bearing + box[0] + box[1] + box[2] + box[3];
        for (int right = ' '; right < 0x80; right++)
            sum += stbtt_GetCodepointKernAdvance(&font, left, right);
    }
    return sum;
}
