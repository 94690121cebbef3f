/* Compares pack_on_device() with the host's packer. */
#pragma once

#include "kernels/packing/device.h"
#include "tests/support/packing.h"

struct test_device {
    struct pack_device calls; /* with upload() and download() alone */
    void *(*allocate)(size_t bytes);
    void (*release)(void *memory);
    bool (*launch)(const struct launch *launch, struct error *error); /* and wait */
};

/*
 * Packs from host memory and from the device's, with each job cut into uneven ranges of parts. The
 * bytes and the errors must be the host's, and the bytes around the memory must stay as they were.
 */
void assert_packs_as_host(const struct test_device *device, const struct packing_case *wanted,
                          uint64_t seed);

/* The same for every case in the table, and for so many random ones. */
void assert_cases_pack_as_host(const struct test_device *device);
void assert_random_cases_pack_as_host(const struct test_device *device, uint64_t count);
