#include "client/files/input.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { LONGEST_JSON = 256 << 20, LONGEST_CONTENTS_GIB = 16 /* as bsk_model_add_file() has it */ };

static bool is_lfs_pointer(FILE *file) {
    static const char signature[] = "version https://git-lfs";
    char start[sizeof signature - 1];
    return fread(start, sizeof start, 1, file) == 1 && !memcmp(start, signature, sizeof start);
}

bool open_regular_file(const char *path, FILE **file, int64_t *bytes, struct error *error) {
    struct stat status;
    if (stat(path, &status))
        return fail_errno(error, "cannot open it");
    if (!S_ISREG(status.st_mode))
        return fail(error, BSK_INVALID, "it is not a regular file");
    *bytes = status.st_size;
    *file = fopen(path, "rbe");
    if (!*file)
        return fail_errno(error, "cannot open it");
    bool ok = is_lfs_pointer(*file)
                  ? fail(error, BSK_INVALID,
                         "it is a Git LFS pointer, not the file itself; run \"git lfs pull\"")
                  : !fseek(*file, 0, SEEK_SET) || fail_errno(error, "cannot read it");
    if (!ok)
        fclose(*file);
    return ok;
}

bool open_in_folder(const char *folder, const char *name, FILE **file, int64_t *bytes,
                    struct error *error) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX
               ? open_regular_file(path, file, bytes, error)
               : fail(error, BSK_LIMIT, "its path is longer than %d bytes", PATH_MAX - 1);
}

bool folder_has(const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return !lstat(path, &status) || errno != ENOENT;
}

bool contents_create(int64_t bytes, struct contents *contents, struct error *error) {
    if (bytes > (int64_t)LONGEST_CONTENTS_GIB << 30)
        return fail(error, BSK_LIMIT, "it has %" PRId64 " bytes; a model's file has at most %d GiB",
                    bytes, LONGEST_CONTENTS_GIB);
    *contents = (struct contents){malloc((size_t)bytes + 1), (size_t)bytes};
    return contents->data || fail_no_memory(error);
}

bool contents_read(FILE *file, int64_t bytes, struct contents *contents, struct error *error) {
    bool ok = contents_create(bytes, contents, error);
    if (ok && fread(contents->data, 1, contents->bytes, file) != contents->bytes) {
        ok = ferror(file) ? fail_errno(error, "cannot read it")
                          : fail(error, BSK_INVALID, "it is shorter than its size says");
        free(contents->data);
    }
    fclose(file);
    return ok;
}

size_t byte_order_mark_length(const char *text) {
    static const char mark[] = "\xEF\xBB\xBF";
    return strncmp(text, mark, sizeof mark - 1) ? 0 : sizeof mark - 1;
}

/* Python writes Infinity and NaN, as in Mamba's config.json, though JSON has neither. bsk reads no
 * setting that can have those values, so they become zeros. */
static void zero_non_finite_numbers(char *text) {
    bool quoted = false;
    for (char *at = text; *at; at++) {
        size_t length = !strncmp(at, "Infinity", 8) ? 8 : !strncmp(at, "NaN", 3) ? 3 : 0;
        if (length && !quoted) {
            memset(at, ' ', length);
            *at = '0';
        }
        quoted ^= *at == '"';
        at += at[0] == '\\' && at[1];
    }
}

static bool parse_text(char *text, size_t length, json_t **object, struct error *error) {
    json_error_t problem;
    zero_non_finite_numbers(text);
    size_t start = byte_order_mark_length(text);
    json_t *value = json_loadb(text + start, length - start, 0, &problem);
    if (!value)
        return fail(error, BSK_INVALID, "it is not JSON: %s, on line %d", problem.text,
                    problem.line);
    if (!json_is_object(value)) {
        json_decref(value);
        return fail(error, BSK_INVALID, "it is not a JSON object");
    }
    *object = value;
    return true;
}

bool parse_json_object(FILE *file, size_t bytes, json_t **object, struct error *error) {
    if (bytes > LONGEST_JSON)
        return fail(error, BSK_LIMIT, "it has %zu bytes; the limit is %d", bytes, LONGEST_JSON);
    char *text = calloc(bytes + 1, 1);
    if (!text)
        return fail_no_memory(error);
    bool ok = fread(text, 1, bytes, file) == bytes ? parse_text(text, bytes, object, error)
                                                   : fail_errno(error, "cannot read it");
    free(text);
    return ok;
}

bool read_json_object(const char *folder, const char *name, json_t **object, struct error *error) {
    FILE *file;
    int64_t bytes;
    *object = NULL;
    if (!folder_has(folder, name))
        return true;
    if (!open_in_folder(folder, name, &file, &bytes, error))
        return fail_within(error, "%s", name);
    bool ok =
        parse_json_object(file, (size_t)bytes, object, error) || fail_within(error, "%s", name);
    fclose(file);
    return ok;
}
