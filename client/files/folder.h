/* Opens a checkpoint as it lies in a folder: its shards, their index, and its configuration. */
#pragma once

#include "client/files/checkpoint.h"

/* The shards that its model.safetensors.index.json lists, or with no index all of them. */
bool folder_open(const char *folder, struct checkpoint *checkpoint, struct error *error);

/* One file, and what its folder says about it. Takes the file, even on failure. */
bool folder_open_file(const char *path, FILE *file, int64_t bytes, struct checkpoint *checkpoint,
                      struct error *error);
