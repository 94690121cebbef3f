/* The tensors of one safetensors file, or of several shards, by name. */
#pragma once

#include "client/files/config.h"
#include "client/files/safetensors.h"

enum { MOST_SHARDS = 1000 };

/* All zeros is an empty one. */
struct checkpoint {
    FILE *shards[MOST_SHARDS];
    size_t shard_count;
    json_t *tensors;        /* each one's entry in its shard's header */
    json_t *metadata;       /* of all the headers */
    json_t *elsewhere;      /* for each tensor that the index puts in an unread shard, that shard */
    json_t *unlisted_files; /* an array of the folder's safetensors files that the index omits */
    bool may_lack_tensors; /* it is one shard of several, with no index to say what the rest hold */
    struct config config;
};

/* Takes the file, even on failure. */
bool checkpoint_add(struct checkpoint *checkpoint, FILE *file, int64_t bytes, struct error *error);

void checkpoint_close(struct checkpoint *checkpoint);

/* True if it is no model, but one tensor with a plain name. */
bool checkpoint_is_one_array(const struct checkpoint *checkpoint);

/* These take a name in two parts, as dotted() does. */

/* NULL unless it can be read. */
const json_t *checkpoint_entry(const struct checkpoint *checkpoint, const char *prefix,
                               const char *suffix);

/* True for a tensor of an unread shard too. */
bool checkpoint_has(const struct checkpoint *checkpoint, const char *prefix, const char *suffix);

/* Fails unless it can be read. */
bool checkpoint_require(const struct checkpoint *checkpoint, const char *prefix, const char *suffix,
                        struct error *error);

/* free() takes the array's data. */
bool checkpoint_read(const struct checkpoint *checkpoint, const char *prefix, const char *suffix,
                     bsk_tensor *array, struct error *error);

/* Some of the bytes of a tensor that can be read. */
bool checkpoint_read_bytes(const struct checkpoint *checkpoint, const char *tensor, int64_t first,
                           int64_t count, char *to, struct error *error);

/* A safetensors file of the tensors that an array names, unchanged, and each aligned to its type.
 */
bool checkpoint_extract(const struct checkpoint *checkpoint, const json_t *tensors,
                        struct contents *contents, struct error *error);
