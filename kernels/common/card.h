/* What tells one device from another. */
#pragma once

#include <stdbool.h>

struct card {
    bool hopper; /* it runs Hopper's own kernels */
    bool fp8;    /* cuBLASLt has E4M3 for it */
    int multiprocessors;
};

#define CPU_CARD ((struct card){.fp8 = true, .multiprocessors = 132})
