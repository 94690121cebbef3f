#include "client/files/checkpoint.h"

#include "client/files/names.h"

#include <stdlib.h>

bool checkpoint_add(struct checkpoint *checkpoint, FILE *file, int64_t bytes, struct error *error) {
    json_t *tensors;
    if (checkpoint->shard_count == MOST_SHARDS) {
        fclose(file);
        return fail(error, BSK_LIMIT, "a checkpoint has at most %d shards", MOST_SHARDS);
    }
    json_int_t shard = (json_int_t)checkpoint->shard_count++;
    checkpoint->shards[shard] = file;
    if (!checkpoint->tensors) {
        checkpoint->tensors = json_object();
        checkpoint->metadata = json_object();
    }
    if (!safetensors_read_header(file, bytes, checkpoint->metadata, &tensors, error))
        return false;
    bool ok = true;
    const char *name;
    json_t *entry;
    json_object_foreach (tensors, name, entry) {
        if (ok && strlen(name) > LONGEST_TENSOR_NAME)
            ok = fail(error, BSK_LIMIT, "the name of tensor \"%.60s...\" is longer than %d bytes",
                      name, LONGEST_TENSOR_NAME);
        if (ok && json_object_get(checkpoint->tensors, name))
            ok = fail(error, BSK_INVALID, "tensor \"%s\" is in another shard too", name);
        json_object_set_new(entry, "shard", json_integer(shard));
        json_object_set(checkpoint->tensors, name, entry);
    }
    json_decref(tensors);
    return ok;
}

void checkpoint_close(struct checkpoint *checkpoint) {
    while (checkpoint->shard_count)
        fclose(checkpoint->shards[--checkpoint->shard_count]);
    json_decref(checkpoint->tensors);
    json_decref(checkpoint->metadata);
    json_decref(checkpoint->elsewhere);
    json_decref(checkpoint->unlisted_files);
    config_free(&checkpoint->config);
}

bool checkpoint_is_one_array(const struct checkpoint *checkpoint) {
    return json_object_size(checkpoint->tensors) == 1 && !json_object_size(checkpoint->elsewhere) &&
           !strchr(json_object_iter_key(json_object_iter(checkpoint->tensors)), '.');
}

const json_t *checkpoint_entry(const struct checkpoint *checkpoint, const char *prefix,
                               const char *suffix) {
    return json_object_get(checkpoint->tensors, dotted(prefix, suffix).text);
}

bool checkpoint_has(const struct checkpoint *checkpoint, const char *prefix, const char *suffix) {
    struct tensor_name name = dotted(prefix, suffix);
    return json_object_get(checkpoint->tensors, name.text) ||
           json_object_get(checkpoint->elsewhere, name.text);
}

bool checkpoint_require(const struct checkpoint *checkpoint, const char *prefix, const char *suffix,
                        struct error *error) {
    struct tensor_name name = dotted(prefix, suffix);
    const char *shard = json_string_value(json_object_get(checkpoint->elsewhere, name.text));
    if (shard)
        return fail(error, BSK_NOT_FOUND,
                    "tensor \"%s\" is in another shard, %s; give the whole folder", name.text,
                    shard);
    return json_object_get(checkpoint->tensors, name.text) ||
           fail(error, BSK_NOT_FOUND, "there is no tensor \"%s\"", name.text);
}

static FILE *shard_of(const struct checkpoint *checkpoint, const json_t *entry) {
    return checkpoint->shards[json_integer_value(json_object_get(entry, "shard"))];
}

bool checkpoint_read(const struct checkpoint *checkpoint, const char *prefix, const char *suffix,
                     bsk_tensor *array, struct error *error) {
    const json_t *entry = checkpoint_entry(checkpoint, prefix, suffix);
    return checkpoint_require(checkpoint, prefix, suffix, error) &&
           (safetensors_read(shard_of(checkpoint, entry), entry, array, error) ||
            fail_within(error, "tensor \"%s\"", dotted(prefix, suffix).text));
}

bool checkpoint_read_bytes(const struct checkpoint *checkpoint, const char *tensor, int64_t first,
                           int64_t count, char *to, struct error *error) {
    const json_t *entry = checkpoint_entry(checkpoint, tensor, "");
    return safetensors_read_bytes(shard_of(checkpoint, entry), entry, first, count, to, error) ||
           fail_within(error, "tensor \"%s\"", tensor);
}

/* Those whose sizes are multiples of 8 come first, then of 4, and so on. It gives their bytes. */
static int64_t list_in_header(const struct checkpoint *checkpoint, const json_t *tensors,
                              json_t *header) {
    int64_t offset = 0;
    size_t i;
    const json_t *name;
    for (int unit = 8; unit; unit /= 2) {
        json_array_foreach (tensors, i, name) {
            const char *tensor = json_string_value(name);
            const json_t *entry = checkpoint_entry(checkpoint, tensor, "");
            if (entry_bytes(entry) % unit || json_object_get(header, tensor))
                continue;
            json_object_set_new(header, tensor,
                                entry_create(entry_type(entry), json_object_get(entry, "shape"),
                                             offset, entry_bytes(entry)));
            offset = min64(offset + entry_bytes(entry), INT64_MAX / 4); /* far past the limit */
        }
    }
    return offset;
}

bool checkpoint_extract(const struct checkpoint *checkpoint, const json_t *tensors,
                        struct contents *contents, struct error *error) {
    json_t *header = json_object();
    int64_t bytes = list_in_header(checkpoint, tensors, header);
    bool ok = safetensors_start(header, bytes, contents, error);
    const char *tensor;
    json_t *entry;
    json_object_foreach (header, tensor, entry) {
        if (ok && !checkpoint_read_bytes(checkpoint, tensor, 0, entry_bytes(entry),
                                         contents->data + contents->bytes - bytes, error)) {
            free(contents->data);
            ok = false;
        }
        bytes -= entry_bytes(entry);
    }
    json_decref(header);
    return ok;
}
