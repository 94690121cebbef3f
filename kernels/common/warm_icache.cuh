// Loads a kernel's code while it waits for the kernel before it.
#pragma once

#include "kernels/common/ptx.cuh"

// Calls body(false) and then body(true), from one copy of its code. The first call must have no
// effect: it pulls that code into the instruction cache while the block is waiting anyway. Those
// misses would otherwise hold up the end of a short kernel by microseconds.
template <class Body>
DEVICE void warm_icache(Body body, bool warms = true) {
#pragma unroll 1
    for (int pass = !warms; pass < 2; pass++) {
        asm volatile("" : "+r"(pass));
        body(uniform(pass) != 0);
    }
}
