#include "client/files/folder.h"

#include "client/files/input.h"
#include "client/files/names.h"

#include <dirent.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>

#define INDEX "model.safetensors.index.json"

/* 3 for model-00001-of-00003.safetensors, and 0 for a name of any other form. */
static long shards_in_set(const char *name) {
    return matches_any("*[0-9]-of-[0-9]*", name) ? strtol(strrchr(name, '-') + 1, NULL, 10) : 0;
}

/* `shards` gets the file of each tensor, or NULL if there is no index. */
static bool read_index(const char *folder, json_t **shards, struct error *error) {
    json_t *index;
    if (!read_json_object(folder, INDEX, &index, error))
        return false;
    *shards = json_incref(json_object_get(index, "weight_map"));
    bool ok =
        !index || json_object_size(*shards) || fail(error, BSK_INVALID, INDEX " has no weight_map");
    const char *tensor;
    json_t *shard;
    json_object_foreach (*shards, tensor, shard)
        if (ok && (!json_is_string(shard) || strchr(json_string_value(shard), '/')))
            ok = fail(error, BSK_INVALID, INDEX " gives no file of this folder for \"%s\"", tensor);
    json_decref(index);
    return ok;
}

static bool check_listed(const struct checkpoint *checkpoint, const char *tensor, const char *shard,
                         json_int_t place, struct error *error) {
    const json_t *found = json_object_get(checkpoint_entry(checkpoint, tensor, ""), "shard");
    return (found && json_integer_value(found) == place) ||
           fail(error, BSK_INVALID, "%s lacks tensor \"%s\", which the index lists", shard, tensor);
}

/* ---- A whole folder ---- */

static int is_safetensors(const struct dirent *entry) {
    return entry->d_name[0] != '.' && matches_any("*.safetensors", entry->d_name);
}

static bool list_files(const char *folder, json_t *files, struct error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_safetensors, alphasort);
    if (count < 0)
        return fail_errno(error, "cannot list it");
    for (int i = 0; i < count; free(entries[i++]))
        json_array_append_new(files, json_string_nocheck(entries[i]->d_name));
    free((void *)entries);
    return true;
}

static bool add_shard(struct checkpoint *checkpoint, const char *folder, const char *name,
                      struct error *error) {
    FILE *file;
    int64_t bytes;
    return (open_in_folder(folder, name, &file, &bytes, error) &&
            checkpoint_add(checkpoint, file, bytes, error)) ||
           fail_within(error, "%s", name);
}

/* transformers reads these two whatever the index says, so the folder holds two models. */
static bool note_unlisted(struct checkpoint *checkpoint, const char *name, struct error *error) {
    if (matches_any("model.safetensors adapter_model.safetensors", name))
        return fail(error, BSK_INVALID,
                    "it holds %s, which " INDEX " does not list; move one of the two away", name);
    json_array_append_new(checkpoint->unlisted_files, json_string(name));
    return true;
}

static bool add_listed(struct checkpoint *checkpoint, const char *folder, json_t *shards,
                       const json_t *files, struct error *error) {
    json_t *places = json_object(); /* of each file among the checkpoint's shards */
    bool ok = true;
    const char *tensor;
    json_t *entry;
    json_object_foreach (shards, tensor, entry) {
        const char *shard = json_string_value(entry);
        if (ok && !json_object_get(places, shard)) {
            json_object_set_new(places, shard, json_integer((json_int_t)checkpoint->shard_count));
            ok = add_shard(checkpoint, folder, shard, error);
        }
        ok = ok && check_listed(checkpoint, tensor, shard,
                                json_integer_value(json_object_get(places, shard)), error);
    }
    checkpoint->unlisted_files = json_array();
    size_t i;
    json_array_foreach (files, i, entry)
        if (ok && !json_object_get(places, json_string_value(entry)))
            ok = note_unlisted(checkpoint, json_string_value(entry), error);
    json_decref(places);
    return ok;
}

static bool add_all(struct checkpoint *checkpoint, const char *folder, const json_t *files,
                    struct error *error) {
    long numbered = 0;
    size_t i;
    const json_t *file;
    json_array_foreach (files, i, file)
        numbered += shards_in_set(json_string_value(file)) > 0;
    json_array_foreach (files, i, file) {
        const char *name = json_string_value(file);
        if (shards_in_set(name) > numbered)
            return fail(error, BSK_NOT_FOUND, "%s is one of %ld shards, but the folder holds %ld",
                        name, shards_in_set(name), numbered);
        if (!add_shard(checkpoint, folder, name, error))
            return false;
    }
    return json_array_size(files) || fail(error, BSK_NOT_FOUND, "it holds no .safetensors file");
}

bool folder_open(const char *folder, struct checkpoint *checkpoint, struct error *error) {
    json_t *files = json_array();
    json_t *shards = NULL;
    bool ok = list_files(folder, files, error) && read_index(folder, &shards, error) &&
              (shards ? add_listed(checkpoint, folder, shards, files, error)
                      : add_all(checkpoint, folder, files, error)) &&
              config_read(folder, &checkpoint->config, error);
    json_decref(shards);
    json_decref(files);
    return ok;
}

/* ---- One file of it ---- */

static bool note_other_shards(struct checkpoint *checkpoint, const char *name, json_t *shards,
                              struct error *error) {
    bool listed = false;
    const char *tensor;
    json_t *shard;
    checkpoint->elsewhere = json_object();
    json_object_foreach (shards, tensor, shard) {
        bool here = !strcmp(json_string_value(shard), name);
        if (here && !check_listed(checkpoint, tensor, name, 0, error))
            return false;
        if (!checkpoint_entry(checkpoint, tensor, ""))
            json_object_set(checkpoint->elsewhere, tensor, shard);
        listed |= here;
    }
    if (!listed) /* the index is about other files */
        json_object_clear(checkpoint->elsewhere);
    checkpoint->may_lack_tensors = !listed && shards_in_set(name) > 1;
    return true;
}

bool folder_open_file(const char *path, FILE *file, int64_t bytes, struct checkpoint *checkpoint,
                      struct error *error) {
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    const char *folder = dirname(copy);
    const char *slash = strrchr(path, '/');
    json_t *shards = NULL;
    bool ok = checkpoint_add(checkpoint, file, bytes, error) &&
              read_index(folder, &shards, error) &&
              note_other_shards(checkpoint, slash ? slash + 1 : path, shards, error) &&
              config_read(folder, &checkpoint->config, error);
    json_decref(shards);
    return ok;
}
