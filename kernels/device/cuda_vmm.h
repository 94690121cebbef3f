/* Memory from CUDA's virtual memory management, which only the driver's API has. */
#pragma once

#include "kernels/device/cuda_device.h"

bool cuda_reserve(struct backend_device *device, uint64_t bytes, struct memory *memory,
                  struct error *error);
bool cuda_import_vmm(struct backend_device *device, int fd, char *at, uint64_t bytes,
                     struct memory *memory, struct error *error);
/* Releases what either of those gave. */
bool cuda_release_vmm(const struct memory *memory, struct error *error);
