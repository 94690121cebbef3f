/* The cuda backend's memory: its own, and what clients share with it. */
#pragma once

#include "kernels/device/cuda_device.h"

bool cuda_allocate(struct backend_device *device, uint64_t bytes, struct memory *memory,
                   struct error *error);
bool cuda_allocate_exported(struct backend_device *device, uint64_t bytes, uint64_t used,
                            struct memory *memory, struct error *error);
bool cuda_download(struct backend_device *device, void *to, const char *from, size_t bytes,
                   struct error *error);
bool cuda_upload(struct backend_device *device, char *to, const void *from, size_t bytes,
                 struct error *error);
bool cuda_import_exported(struct backend_device *device, int fd, uint64_t bytes,
                          struct memory *memory, struct error *error);
bool cuda_checksum(struct backend_device *device, const char *data, uint64_t bytes, uint64_t key,
                   uint64_t *sum, struct error *error);
bool cuda_import_host(struct backend_device *device, int memfd, uint64_t bytes,
                      struct memory *memory, struct error *error);
bool cuda_import_ipc(struct backend_device *device, const void *handle, struct memory *memory,
                     struct error *error);
bool cuda_reserve(struct backend_device *device, uint64_t bytes, struct memory *memory,
                  struct error *error);
bool cuda_import_vmm(struct backend_device *device, int fd, char *at, uint64_t bytes,
                     struct memory *memory, struct error *error);
bool cuda_release(struct backend_device *device, const struct memory *memory, struct error *error);
