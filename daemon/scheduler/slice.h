/* Cuts a long job into slices, between which another client's job can run. */
#pragma once

#include "kernels/device/backend.h"

struct slice {
    struct range parts;
    int64_t ns; /* an estimate */
};

/* The least that a launch of such a cost can take on this device. */
double slice_least_ns(struct cost cost, bool on_host, const struct speed *speed);

/* The parts from `first` on that fit in `limit_ns`, but enough of them to fill the device. */
struct slice slice_cut(const struct job *job, const struct speed *speed, int64_t first,
                       double part_ns, int64_t limit_ns);
