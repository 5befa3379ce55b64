/* Decodes the JPEG in the memory with stb_image, and returns a checksum of the pixels. */
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#include "image.h"
