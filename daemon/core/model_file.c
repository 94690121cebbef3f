#include "daemon/core/model_file.h"

#include "kernels/device/memfd.h"

#include <fcntl.h>
#include <stdlib.h>

const struct model_file *model_files_find(const struct model_file *files, const char *name) {
    while (files && strcmp(files->name, name) != 0)
        files = files->next;
    return files;
}

static bool check_has_room(const struct model_file *files, const char *name, struct error *error) {
    if (model_files_find(files, name))
        return fail(error, BSK_INVALID, "the model has a file \"%s\" already", name);
    int count = 0;
    for (; files; files = files->next)
        count++;
    return count < PROTOCOL_MAX_FILES ||
           fail(error, BSK_LIMIT, "the model has %d files, which is the limit", count);
}

static bool check_sealed(int fd, struct error *error) {
    enum { NEEDED = F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK };
    int seals = fcntl(fd, F_GET_SEALS);
    return (seals >= 0 && (seals & NEEDED) == NEEDED) ||
           fail(error, BSK_INVALID,
                "a file must be a memfd sealed with F_SEAL_WRITE, F_SEAL_GROW and F_SEAL_SHRINK");
}

static void file_free(struct model_file *file) {
    charges_refund(&file->charges);
    free(file->name);
    free(file);
}

bool model_files_add(struct model_file **files, struct account *owner, uint64_t id,
                     const char *name, int fd, struct error *error) {
    uint64_t bytes;
    if (!check_has_room(*files, name, error) || !check_sealed(fd, error) ||
        !memfd_measure(fd, &bytes, error) || !protocol_check_file_bytes(bytes, error))
        return false;
    struct model_file *file = malloc(sizeof *file);
    if (!file)
        return fail_no_memory(error);
    *file = (struct model_file){*files, id, strdup(name), fd, bytes, {owner}};
    if (!(file->name || fail_no_memory(error)) ||
        !charges_add(&file->charges, QUOTA_HOST_BUFFERS, 1, error) ||
        !charges_add(&file->charges, QUOTA_HOST_MEMORY, bytes, error)) {
        file_free(file);
        return false;
    }
    *files = file;
    return true;
}

static void on_closed(uv_fs_t *closing) {
    struct core *core = closing->data;
    uv_fs_req_cleanup(closing);
    file_free(CONTAINER_OF(closing, struct model_file, closing));
    core_end_work(core);
}

/* The last close frees a file's pages, which is too slow for the event loop. */
void model_files_free(struct core *core, struct model_file *files) {
    for (struct model_file *file = files; file; file = file->next) {
        file->closing.data = core;
        core_begin_work(core);
        uv_fs_close(core->loop, &file->closing, file->fd, on_closed);
    }
}
