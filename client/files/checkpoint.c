#include "client/files/checkpoint.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define INDEX "model.safetensors.index.json"

bool open_regular_file(const char *path, FILE **file, int64_t *bytes, struct error *error) {
    struct stat status;
    if (stat(path, &status))
        return fail_errno(error, "cannot open it");
    if (!S_ISREG(status.st_mode))
        return fail(error, BSK_INVALID, "it is not a regular file");
    *bytes = status.st_size;
    *file = fopen(path, "rbe");
    return *file || fail_errno(error, "cannot open it");
}

bool checkpoint_add(struct checkpoint *checkpoint, FILE *file, int64_t bytes, struct error *error) {
    json_t *tensors;
    if (checkpoint->shard_count == MOST_SHARDS) {
        fclose(file);
        return fail(error, BSK_LIMIT, "a checkpoint has at most %d shards", MOST_SHARDS);
    }
    json_int_t shard = (json_int_t)checkpoint->shard_count++;
    checkpoint->shards[shard] = file;
    if (!checkpoint->tensors)
        checkpoint->tensors = json_object();
    if (!safetensors_read_header(file, bytes, &tensors, error))
        return false;
    bool ok = true;
    const char *name;
    json_t *entry;
    json_object_foreach (tensors, name, entry) {
        if (ok && json_object_get(checkpoint->tensors, name))
            ok = fail(error, BSK_INVALID, "tensor \"%s\" is in another shard too", name);
        json_object_set_new(entry, "shard", json_integer(shard));
        json_object_set(checkpoint->tensors, name, entry);
    }
    json_decref(tensors);
    return ok;
}

static bool add_shard(struct checkpoint *checkpoint, const char *folder, const char *name,
                      struct error *error) {
    char path[PATH_MAX];
    FILE *file;
    int64_t bytes;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return (open_regular_file(path, &file, &bytes, error) &&
            checkpoint_add(checkpoint, file, bytes, error)) ||
           fail_within(error, "%s", name);
}

static bool add_listed(struct checkpoint *checkpoint, const char *folder, json_t *shards,
                       struct error *error) {
    json_t *added = json_object();
    bool ok = json_is_object(shards) || fail(error, BSK_INVALID, INDEX " has no weight_map");
    const char *tensor;
    json_t *entry;
    json_object_foreach (shards, tensor, entry) {
        const char *shard = json_string_value(entry);
        if (ok && (!shard || strchr(shard, '/')))
            ok = fail(error, BSK_INVALID, INDEX " gives no file of this folder for \"%s\"", tensor);
        if (ok && !json_object_get(added, shard))
            ok = !json_object_set(added, shard, entry) &&
                 add_shard(checkpoint, folder, shard, error);
        if (ok && !json_object_get(checkpoint->tensors, tensor))
            ok = fail(error, BSK_INVALID, "%s lacks tensor \"%s\", which the index lists", shard,
                      tensor);
    }
    json_decref(added);
    return ok;
}

static int is_shard(const struct dirent *entry) {
    return !fnmatch("*.safetensors", entry->d_name, FNM_PERIOD | FNM_CASEFOLD);
}

static bool add_all(struct checkpoint *checkpoint, const char *folder, struct error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_shard, alphasort);
    if (count < 0)
        return fail_errno(error, "cannot list it");
    bool ok = count > 0 || fail(error, BSK_NOT_FOUND, "it holds no .safetensors file");
    for (int i = 0; i < count; free(entries[i++]))
        ok = ok && add_shard(checkpoint, folder, entries[i]->d_name, error);
    free((void *)entries);
    return ok;
}

bool checkpoint_add_folder(struct checkpoint *checkpoint, const char *folder, struct error *error) {
    char path[PATH_MAX];
    json_error_t problem;
    snprintf(path, sizeof path, "%s/" INDEX, folder);
    if (access(path, F_OK))
        return add_all(checkpoint, folder, error);
    json_t *index = json_load_file(path, 0, &problem);
    bool ok = index ? add_listed(checkpoint, folder, json_object_get(index, "weight_map"), error)
                    : fail(error, BSK_INVALID, INDEX ", line %d: %s", problem.line, problem.text);
    json_decref(index);
    return ok;
}

void checkpoint_close(struct checkpoint *checkpoint) {
    while (checkpoint->shard_count)
        fclose(checkpoint->shards[--checkpoint->shard_count]);
    json_decref(checkpoint->tensors);
}

static json_t *join(const char *prefix, const char *suffix) {
    return json_sprintf("%s%s%s", prefix, *prefix && *suffix ? "." : "", suffix);
}

static const json_t *entry_of(const struct checkpoint *checkpoint, const json_t *name) {
    return json_object_get(checkpoint->tensors, json_string_value(name));
}

bool checkpoint_has(const struct checkpoint *checkpoint, const char *prefix, const char *suffix) {
    json_t *name = join(prefix, suffix);
    const json_t *entry = entry_of(checkpoint, name);
    json_decref(name);
    return entry != NULL;
}

bool checkpoint_read(const struct checkpoint *checkpoint, const char *prefix, const char *suffix,
                     bsk_tensor *array, struct error *error) {
    json_t *name = join(prefix, suffix);
    const json_t *entry = entry_of(checkpoint, name);
    bool ok = entry ? safetensors_read(
                          checkpoint->shards[json_integer_value(json_object_get(entry, "shard"))],
                          entry, array, error) ||
                          fail_within(error, "tensor \"%s\"", json_string_value(name))
                    : fail(error, BSK_NOT_FOUND, "there is no tensor \"%s\"",
                           name ? json_string_value(name) : suffix);
    json_decref(name);
    return ok;
}
