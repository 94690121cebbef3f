/*
 * Memory from CUDA's virtual memory management, which only the driver's API has. The device must be
 * the calling thread's. A call that fails may have set `memory` all the same, for vmm_release().
 */
#pragma once

#include "kernels/device/backend.h"

bool vmm_reserve(uint64_t bytes, struct memory *memory, struct error *error);

/* New memory, with a descriptor. `bytes` is whole pages. */
bool vmm_allocate(int ordinal, uint64_t bytes, struct memory *memory, struct error *error);

/* A free place in reserved memory. */
struct vmm_place {
    char *at;
    uint64_t bytes;
    bool writable;
};

/* Maps the allocation that another process has exported as `fd`. */
bool vmm_import(int ordinal, int fd, struct vmm_place place, struct memory *memory,
                struct error *error);

bool vmm_release(const struct memory *memory, struct error *error);
