#include <bits/allocators.h>
