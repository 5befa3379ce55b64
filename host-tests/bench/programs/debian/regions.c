/* Reads the memory as a maze, and keeps its regions up to date with stb_connected_components as walls move. */
#include <stdlib.h>

#define STBCC_GRID_COUNT_X_LOG2 7
#define STBCC_GRID_COUNT_Y_LOG2 7
#define STB_CONNECTED_COMPONENTS_IMPLEMENTATION
#include <stb/stb_connected_components.h>

#define SIDE 128

unsigned long entry(const unsigned char *text, size_t len)
{
    stbcc_grid *grid = malloc(stbcc_grid_sizeof());
    unsigned char *walls = malloc(SIDE * SIDE);
    unsigned long sum = 0;

    for (size_t i = 0; i < SIDE * SIDE; i++)
        walls[i] = text[i % len] % 4 == 0;
    stbcc_init_grid(grid, walls, SIDE, SIDE);
    for (unsigned i = 0; i < 100; i++) {
        stbcc_update_grid(grid, i * 37 % SIDE, i * 101 % SIDE, i & 1);
        for (unsigned x = 0; x < SIDE; x++)
            sum = sum * 31 + stbcc_query_grid_node_connection(grid, x, i, i, x);
    }
    free(walls);
    free(grid);
    return sum;
}
