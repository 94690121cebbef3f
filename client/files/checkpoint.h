/* The tensors of one safetensors file, or of a folder's shards, by name. */
#pragma once

#include "client/files/safetensors.h"

enum { MOST_SHARDS = 1000 };

/* All zeros is an empty one. */
struct checkpoint {
    FILE *shards[MOST_SHARDS];
    size_t shard_count;
    json_t *tensors;
};

/* For reading, with its size. */
bool open_regular_file(const char *path, FILE **file, int64_t *bytes, struct error *error);

/* Takes the file, even on failure. */
bool checkpoint_add(struct checkpoint *checkpoint, FILE *file, int64_t bytes, struct error *error);

/* The shards that its model.safetensors.index.json lists, or with no index all of them. */
bool checkpoint_add_folder(struct checkpoint *checkpoint, const char *folder, struct error *error);

void checkpoint_close(struct checkpoint *checkpoint);

/* These take a name in two parts, joined by a dot unless one is empty. */

bool checkpoint_has(const struct checkpoint *checkpoint, const char *prefix, const char *suffix);

/* free() takes the array's data. */
bool checkpoint_read(const struct checkpoint *checkpoint, const char *prefix, const char *suffix,
                     bsk_tensor *array, struct error *error);
