#include "client/files/embeddings.h"

#include "client/files/harmless.h"
#include "client/files/layer.h"

#include <inttypes.h>

enum {
    SMALL_TABLE_BYTES = 1 << 20, /* below it, rounding to 16 bits saves too little for its loss */
    COMPARED_BYTES = 16 << 10,   /* at a time */
};

/* ---- Choosing ---- */

static bool is_table(const struct checkpoint *checkpoint, const char *tensor,
                     struct tensor_name *name) {
    const char *kind = harmless_by_name(checkpoint, tensor);
    const json_t *entry = checkpoint_entry(checkpoint, tensor, "");
    bool is_wide = file_dtype_is_float(entry_dtype(entry)) && !dtype_is_half(entry_dtype(entry));
    struct error ignored;
    return kind && !strcmp(kind, KIND_EMBEDDINGS) && entry_rank(entry) == 2 &&
           !(is_wide && entry_bytes(entry) < SMALL_TABLE_BYTES) &&
           convention_holds_values(checkpoint, tensor, name) &&
           !convention_unsupported(name->text) && layer_check(checkpoint, name->text, &ignored);
}

bool embeddings_use(const struct checkpoint *checkpoint, const json_t *tables, const char *tensor) {
    struct tensor_name module = module_of(tensor);
    if (!json_object_get(tables, module.text))
        return false;
    struct layer layer = convention_match(checkpoint, module.text);
    return convention_uses(&layer, last_part(tensor));
}

/* A table whose module has some other tensor is not chosen, since that might change its meaning. */
void embeddings_choose(const struct checkpoint *checkpoint, json_t *tables) {
    struct tensor_name name;
    const char *tensor;
    json_t *entry;
    json_object_foreach (checkpoint->tensors, tensor, entry)
        if (is_table(checkpoint, tensor, &name))
            json_object_set_new(tables, name.text, json_null());
    json_object_foreach (checkpoint->tensors, tensor, entry)
        if (!embeddings_use(checkpoint, tables, tensor))
            json_object_del(tables, module_of(tensor).text);
}

/* ---- Copies ---- */

struct matrix_type {
    char text[64];
};

/* The type of its elements and its shape, or "" unless it is a plain matrix of floats. */
static struct matrix_type type_of(const struct checkpoint *checkpoint, const char *layer) {
    const json_t *entry = checkpoint_entry(checkpoint, layer, "weight");
    struct matrix_type type = {""};
    if (entry_rank(entry) == 2 && file_dtype_is_float(entry_dtype(entry)) &&
        !layer_plain_tensor(checkpoint, layer).is_transposed)
        snprintf(type.text, sizeof type.text, "%s %" PRId64 " %" PRId64, entry_type(entry),
                 entry_length(entry, 0), entry_length(entry, 1));
    return type;
}

/* For layers with one type. */
static bool compare(const struct checkpoint *checkpoint, const char *a, const char *b,
                    bool *are_equal, struct error *error) {
    int64_t bytes = layer_bytes(checkpoint, a);
    char ours[COMPARED_BYTES];
    char theirs[COMPARED_BYTES];
    *are_equal = true;
    for (int64_t first = 0; *are_equal && first < bytes; first += COMPARED_BYTES) {
        int64_t count = min64(COMPARED_BYTES, bytes - first);
        if (!checkpoint_read_bytes(checkpoint, dotted(a, "weight").text, first, count, ours,
                                   error) ||
            !checkpoint_read_bytes(checkpoint, dotted(b, "weight").text, first, count, theirs,
                                   error))
            return false;
        *are_equal = !memcmp(ours, theirs, (size_t)count);
    }
    return true;
}

/* For each type, the table with the shortest name, such as T5's "shared". */
static json_t *choose_originals(const struct checkpoint *checkpoint, json_t *tables) {
    json_t *originals = json_object();
    const char *table;
    json_t *unused;
    json_object_foreach (tables, table, unused) {
        struct matrix_type type = type_of(checkpoint, table);
        const json_t *known = json_object_get(originals, type.text);
        if (*type.text && (!known || strlen(table) < json_string_length(known)))
            json_object_set_new(originals, type.text, json_string(table));
    }
    return originals;
}

/* Sets, in `equals`, each of the layers that has the same floats as an original to that original.
 */
static bool find_equals(const struct checkpoint *checkpoint, const json_t *originals,
                        json_t *layers, json_t *equals, struct error *error) {
    const char *layer;
    json_t *unused;
    json_object_foreach (layers, layer, unused) {
        json_t *original = json_object_get(originals, type_of(checkpoint, layer).text);
        bool are_equal = false;
        if (original && strcmp(layer, json_string_value(original)) != 0 &&
            !compare(checkpoint, layer, json_string_value(original), &are_equal, error))
            return false;
        if (are_equal)
            json_object_set(equals, layer, original);
    }
    return true;
}

/* A head keeps its name, so it takes the place of its original. */
static void prefer_heads(json_t *tied_heads, json_t *copies) {
    const char *layer;
    json_t *original;
    json_object_foreach (tied_heads, layer, original)
        json_object_set_new(copies, json_string_value(original), json_string(layer));
    json_object_foreach (copies, layer, original) {
        json_t *head = json_object_get(copies, json_string_value(original));
        if (head)
            json_object_set(copies, layer, head);
    }
}

bool embeddings_find_copies(const struct checkpoint *checkpoint, json_t *tables, json_t *heads,
                            json_t *copies, struct error *error) {
    json_t *originals = choose_originals(checkpoint, tables);
    json_t *tied_heads = json_object();
    bool ok = find_equals(checkpoint, originals, tables, copies, error) &&
              (!config_may_tie_head(&checkpoint->config) ||
               find_equals(checkpoint, originals, heads, tied_heads, error));
    prefer_heads(tied_heads, copies);
    json_decref(tied_heads);
    json_decref(originals);
    return ok;
}
