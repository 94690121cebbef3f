/* Packs a weight on a device, with the same bytes and the same errors as pack_on_host(). */
#pragma once

#include "kernels/packing/op.h"

/* Neither memory need start as zeros. Each function returns once its work has ended. */
struct pack_device {
    char *weight;              /* aligned to 1024 bytes */
    char *workspace;           /* aligned to 256 bytes. No client may be able to write it */
    bool values_are_on_device; /* and with U8 codes, their block scales and zero points */
    bool (*upload)(struct pack_device *device, char *to, const void *from, size_t bytes,
                   struct error *error);
    bool (*download)(struct pack_device *device, void *to, const char *from, size_t bytes,
                     struct error *error);
    bool (*run)(struct pack_device *device, const struct job *job, struct error *error);
};

/* One thread adds up a block's repeats, so without a limit one part could hold up the device. */
enum { PACK_DEVICE_MOST_REPEATS = 16 };

/* Fails if only the host can pack the weight. */
bool pack_suits_device(const struct pack_plan *plan, struct error *error);

/* It has room for a copy of any values that are not on the device. */
uint64_t pack_workspace_bytes(const struct pack_plan *plan, bool values_are_on_device);

/* Writes every byte of the weight. */
bool pack_on_device(const struct pack_plan *plan, struct pack_device *device, struct error *error);
