/* A model's files: sealed memfds that the daemon keeps and hands out, and never reads. */
#pragma once

#include "daemon/core/core.h"

struct model_file {
    struct model_file *next;
    uint64_t id;
    char *name;
    int fd;
    uint64_t bytes;
    struct quota_charges charges;
    uv_fs_t closing;
};

/* Adds a file to a list. Success takes `fd`. */
bool model_files_add(struct model_file **files, struct account *owner, uint64_t id,
                     const char *name, int fd, struct error *error);

/* NULL if there is none. */
const struct model_file *model_files_find(const struct model_file *files, const char *name);

void model_files_free(struct core *core, struct model_file *files);
