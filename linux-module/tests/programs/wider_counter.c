/* A version whose map cannot be that of the other. */
#define COUNTERS 2
#include "counter.c"
