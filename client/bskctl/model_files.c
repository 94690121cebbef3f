#include "client/bskctl/model_files.h"

#include "client/bskctl/print.h"
#include "client/files/weight_map.h"
#include "verify/status.h"

#include <stdlib.h>

#define TENSORS_FILE "tensors.safetensors"
#define WEIGHT_MAP_FILE "weights.json"

static bool check_is_new(const struct model_files *files, const char *name, struct error *error) {
    for (size_t i = 0; i < json_array_size(files->stored); i++)
        if (!strcmp(json_text(json_array_get(files->stored, i), "name"), name))
            return fail(error, BSK_INVALID,
                        "the model would have two files of this name; rename or leave out the one "
                        "that --file gives");
    return true;
}

/* Frees the contents, even on failure. */
static bool store(struct model_files *files, const char *name, const struct contents *contents,
                  struct error *error) {
    bool ok = check_is_new(files, name, error) &&
              succeeded(bsk_model_add_file(files->client, files->model, name, contents->data,
                                           contents->bytes),
                        error);
    free(contents->data);
    if (ok)
        json_array_append_new(files->stored, json_pack("{ss sI}", "name", name, "bytes",
                                                       (json_int_t)contents->bytes));
    return ok;
}

/* Closes the file, even on failure. */
static bool store_copy(struct model_files *files, const char *name, FILE *file, int64_t bytes,
                       struct error *error) {
    struct contents contents;
    return contents_read(file, bytes, &contents, error) && store(files, name, &contents, error);
}

bool model_files_add_given(struct model_files *files, const struct options *options,
                           struct error *error) {
    int place = 0;
    for (const char *path; (path = option_next(options, OPTION_FILE, &place));) {
        const char *slash = strrchr(path, '/');
        FILE *file;
        int64_t bytes;
        if (!open_regular_file(path, &file, &bytes, error) ||
            !store_copy(files, slash ? slash + 1 : path, file, bytes, error))
            return fail_within(error, "--file %s", path);
    }
    return true;
}

bool model_files_add_config(struct model_files *files, const char *folder, struct error *error) {
    static const char *const names[] = {"config.json", "generation_config.json"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        FILE *file;
        int64_t bytes;
        if (folder_has(folder, names[i]) &&
            !(open_in_folder(folder, names[i], &file, &bytes, error) &&
              store_copy(files, names[i], file, bytes, error)))
            return fail_within(error, "%s", names[i]);
    }
    return true;
}

bool model_files_add_tensors(struct model_files *files, const struct checkpoint *checkpoint,
                             const json_t *tensors, struct error *error) {
    struct contents contents;
    return !json_array_size(tensors) ||
           (checkpoint_extract(checkpoint, tensors, &contents, error) &&
            store(files, TENSORS_FILE, &contents, error)) ||
           fail_within(error, TENSORS_FILE ", which has the tensors that are not weights");
}

bool model_files_add_weight_map(struct model_files *files, const struct checkpoint *checkpoint,
                                json_t *weights, const json_t *stacks, json_t *copies,
                                struct error *error) {
    struct contents contents;
    return (weight_map_write(checkpoint, weights, stacks, copies, &contents, error) &&
            store(files, WEIGHT_MAP_FILE, &contents, error)) ||
           fail_within(error, WEIGHT_MAP_FILE);
}
