/* The cuda backend's memory: its own, and what clients share with it. */
#pragma once

#include "kernels/device/cuda_device.h"

bool cuda_allocate(struct backend_device *device, uint64_t bytes, struct memory *memory,
                   struct error *error);
bool cuda_upload(struct backend_device *device, char *to, const void *from, size_t bytes,
                 struct error *error);
bool cuda_import_host(struct backend_device *device, int memfd, uint64_t bytes,
                      struct memory *memory, struct error *error);
bool cuda_import_ipc(struct backend_device *device, const void *handle, struct memory *memory,
                     struct error *error);
bool cuda_release(struct backend_device *device, const struct memory *memory, struct error *error);
