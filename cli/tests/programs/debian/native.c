/* Calls an `entry` natively, with the file that it is given, and prints the result as the command does. */
#include <stdio.h>

int entry(const void *memory, size_t len);

int main(int argc, char **argv)
{
    static char memory[1 << 20];
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;

    if (!file)
        return 1;
    fprintf(stderr, "0x%x\n", entry(memory, fread(memory, 1, sizeof memory, file)));
    return 0;
}
