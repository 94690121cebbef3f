#include "client/files/safetensors.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum { LONGEST_HEADER = 100000000 }; /* the format's own limit */

static const struct type {
    const char *name;
    bsk_dtype dtype;
} types[] = {{"F16", BSK_F16},      {"BF16", BSK_BF16},    {"F32", BSK_F32}, {"F64", FILE_F64},
             {"I32", BSK_I32},      {"I64", BSK_I64},      {"U8", BSK_U8},   {"I8", BSK_I8},
             {"F8_E4M3", BSK_E4M3}, {"F8_E8M0", FILE_E8M0}};

static bsk_dtype dtype_named(const char *name) {
    for (size_t i = 0; name && i < COUNT_OF(types); i++)
        if (!strcmp(types[i].name, name))
            return types[i].dtype;
    return BSK_NO_DTYPE;
}

const char *entry_type(const json_t *entry) {
    return json_string_value(json_object_get(entry, "dtype"));
}

bsk_dtype entry_dtype(const json_t *entry) {
    return dtype_named(entry_type(entry));
}

size_t entry_rank(const json_t *entry) {
    return json_array_size(json_object_get(entry, "shape"));
}

int64_t entry_length(const json_t *entry, size_t axis) {
    return json_integer_value(json_array_get(json_object_get(entry, "shape"), axis));
}

int64_t entry_bytes(const json_t *entry) {
    const json_t *offsets = json_object_get(entry, "data_offsets");
    return json_integer_value(json_array_get(offsets, 1)) -
           json_integer_value(json_array_get(offsets, 0));
}

bool safetensors_recognise(FILE *file) {
    char start[sizeof(uint64_t) + 1];
    bool found = fread(start, sizeof start, 1, file) == 1 && start[7] == 0 && start[8] == '{';
    return !fseek(file, 0, SEEK_SET) && found;
}

static bool count_elements(const json_t *shape, int64_t *elements) {
    size_t i;
    const json_t *length;
    *elements = 1;
    json_array_foreach (shape, i, length)
        if (!json_is_integer(length) || json_integer_value(length) < 0 ||
            __builtin_mul_overflow(*elements, json_integer_value(length), elements))
            return false;
    return json_is_array(shape);
}

/* The data lies between `start` and `end` in the file. This adds the entry's offset there. */
static bool check_entry(json_t *entry, int64_t start, int64_t end, struct error *error) {
    const char *type;
    json_t *shape;
    json_int_t from;
    json_int_t to;
    int64_t elements;
    if (json_unpack(entry, "{ss so s[II!]}", "dtype", &type, "shape", &shape, "data_offsets", &from,
                    &to))
        return fail(error, BSK_INVALID, "it needs a dtype, a shape and two data_offsets");
    if (!count_elements(shape, &elements))
        return fail(error, BSK_INVALID, "its shape is not a list of possible lengths");
    if (from < 0 || to < from || to > end - start)
        return fail(error, BSK_INVALID,
                    "it claims bytes %lld to %lld of the data, which has %" PRId64
                    "; is the file cut short?",
                    from, to, end - start);
    int size = file_dtype_size(dtype_named(type));
    if (size && ((to - from) % size || (to - from) / size != elements))
        return fail(error, BSK_INVALID,
                    "its shape has %" PRId64 " elements of %s, but it has %lld bytes", elements,
                    type, to - from);
    return !json_object_set_new(entry, "offset", json_integer(start + from)) ||
           fail_no_memory(error);
}

static bool parse_header(FILE *file, size_t length, json_t **header, struct error *error) {
    char *text = malloc(length + 1);
    json_error_t problem = {.text = "the file ends within it"};
    if (!text)
        return fail_no_memory(error);
    *header = fread(text, 1, length, file) == length
                  ? json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem)
                  : NULL;
    free(text);
    return *header || fail(error, BSK_INVALID, "its header is not JSON: %s, at byte %d",
                           problem.text, problem.position);
}

bool safetensors_read_header(FILE *file, int64_t bytes, json_t *metadata, json_t **tensors,
                             struct error *error) {
    uint64_t length;
    json_t *header;
    if (fread(&length, sizeof length, 1, file) != 1)
        return fail(error, BSK_INVALID, "its %" PRId64 " bytes are too few for safetensors", bytes);
    length = le64toh(length);
    if (length > (uint64_t)min64(bytes - (int64_t)sizeof length, LONGEST_HEADER))
        return fail(error, BSK_INVALID,
                    "it claims a header of %" PRIu64 " bytes, in a file of %" PRId64
                    "; it is cut short, or is not safetensors",
                    length, bytes);
    if (!parse_header(file, length, &header, error))
        return false;
    const char *name;
    json_t *entry;
    bool ok = json_is_object(header) || fail(error, BSK_INVALID, "its header is not a JSON object");
    json_object_update(metadata, json_object_get(header, "__metadata__"));
    json_object_del(header, "__metadata__");
    json_object_foreach (header, name, entry)
        ok = ok && (check_entry(entry, (int64_t)(sizeof length + length), bytes, error) ||
                    fail_within(error, "tensor \"%s\"", name));
    if (ok)
        *tensors = header;
    else
        json_decref(header);
    return ok;
}

/* An array for an entry that has been checked. */
static bool create_array(const json_t *entry, bsk_tensor *array, struct error *error) {
    int64_t lengths[BSK_MAX_RANK] = {1};
    size_t rank = entry_rank(entry);
    bool fits = rank <= BSK_MAX_RANK;
    for (size_t i = 0; fits && i < rank; i++) {
        lengths[i] = entry_length(entry, i);
        fits = lengths[i] <= GEMM_MAX_LENGTH;
    }
    bsk_dtype dtype = entry_dtype(entry);
    if (!dtype)
        return fail(error, BSK_UNSUPPORTED, "its type, %s, is not supported", entry_type(entry));
    if (!fits)
        return fail(error, BSK_LIMIT, "it has more than %d axes, or one longer than %d",
                    BSK_MAX_RANK, GEMM_MAX_LENGTH);
    return array_create_huge(dtype, rank ? (int)rank : 1, lengths, array, error);
}

/* A mapping would save this copy, but a file that is cut short meanwhile would raise SIGBUS. */
bool safetensors_read_bytes(FILE *file, const json_t *entry, int64_t first, int64_t count, char *to,
                            struct error *error) {
    int64_t offset = json_integer_value(json_object_get(entry, "offset")) + first;
    for (int64_t done = 0; done < count;) {
        ssize_t got = pread(fileno(file), to + done, (size_t)(count - done), offset + done);
        if (got <= 0)
            return got ? fail_errno(error, "cannot read it")
                       : fail(error, BSK_INVALID, "the file ends within it");
        done += got;
    }
    return true;
}

bool safetensors_read(FILE *file, const json_t *entry, bsk_tensor *array, struct error *error) {
    if (!create_array(entry, array, error))
        return false;
    if (safetensors_read_bytes(file, entry, 0, entry_bytes(entry), array->data, error))
        return true;
    free(array->data);
    array->data = NULL;
    return false;
}

json_t *entry_create(const char *type, json_t *shape, int64_t offset, int64_t bytes) {
    return json_pack("{ss sO s[II]}", "dtype", type, "shape", shape, "data_offsets",
                     (json_int_t)offset, (json_int_t)offset + bytes);
}

/* Spaces after the header make the data start at a multiple of 8. */
bool safetensors_start(const json_t *header, int64_t data_bytes, struct contents *contents,
                       struct error *error) {
    size_t used = json_dumpb(header, NULL, 0, JSON_COMPACT);
    int64_t padded = round_up((int64_t)used, 8);
    uint64_t length = htole64((uint64_t)padded);
    if (!used)
        return fail_no_memory(error);
    if (padded > LONGEST_HEADER)
        return fail(error, BSK_LIMIT, "its header would have %" PRId64 " bytes; the limit is %d",
                    padded, LONGEST_HEADER);
    if (!contents_create((int64_t)sizeof length + padded + data_bytes, contents, error))
        return false;
    char *text = mempcpy(contents->data, &length, sizeof length);
    memset(text, ' ', (size_t)padded);
    json_dumpb(header, text, used, JSON_COMPACT);
    return true;
}

static json_t *header_for(const char *name, const bsk_tensor *array, size_t bytes) {
    const struct type *type = types;
    while (type->dtype != array->dtype)
        type++;
    json_t *shape = json_array();
    for (int i = 0; i < array->rank; i++)
        json_array_append_new(shape, json_integer(array->shape[i]));
    json_t *header = json_pack("{so}", name, entry_create(type->name, shape, 0, (int64_t)bytes));
    json_decref(shape);
    return header;
}

bool safetensors_write(const char *path, const char *name, const bsk_tensor *array,
                       struct error *error) {
    size_t bytes = (size_t)(tensor_elements(array) * dtype_size(array->dtype));
    json_t *header = header_for(name, array, bytes);
    struct contents start;
    bool ok = safetensors_start(header, 0, &start, error);
    json_decref(header);
    if (!ok)
        return false;
    FILE *file = fopen(path, "wbe");
    ok = file && fwrite(start.data, start.bytes, 1, file) == 1 &&
         fwrite(array->data, 1, bytes, file) == bytes;
    ok = ((!file || !fclose(file)) && ok) || fail_errno(error, "cannot write %s", path);
    free(start.data);
    return ok;
}
