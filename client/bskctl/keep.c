#include "client/bskctl/keep.h"

#include "client/files/layer.h"

#include <fnmatch.h>

static bool keep_matches(const char *pattern, json_t *weights, json_t *kept, struct error *error) {
    bool found = false;
    const char *weight;
    json_t *parts;
    json_object_foreach (weights, weight, parts) {
        for (size_t i = 0; i < json_array_size(parts); i++) {
            const char *layer = json_string_value(json_array_get(parts, i));
            if (!fnmatch(pattern, layer_title(layer), 0) ||
                (*weight && !fnmatch(pattern, weight, 0))) {
                json_object_set_new(kept, layer, json_null());
                found = true;
            }
        }
    }
    return found || fail(error, BSK_NOT_FOUND,
                         "--keep \"%s\" matches no layer that becomes a weight; a pattern must "
                         "match a whole name, as \"*.down_proj\" does",
                         pattern);
}

static bool check_weight(const struct checkpoint *checkpoint, const char *weight,
                         const json_t *parts, const json_t *kept, struct error *error) {
    const char *first = json_string_value(json_array_get(parts, 0));
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const char *layer = json_string_value(json_array_get(parts, i));
        bool is_kept = json_object_get(kept, layer) != NULL;
        if (is_kept && !layer_has_floats(checkpoint, layer))
            return fail(error, BSK_UNSUPPORTED,
                        "\"%s\" is quantised already, so --keep cannot leave it in 16 bits",
                        layer_title(layer));
        if (is_kept != (json_object_get(kept, first) != NULL))
            return fail(error, BSK_INVALID,
                        "--keep matches \"%s\" but not \"%s\", and they become one weight; keep "
                        "all of \"%s\"",
                        is_kept ? layer : first, is_kept ? first : layer, weight);
    }
    return true;
}

bool keep_choose(const struct options *options, const struct checkpoint *checkpoint,
                 json_t *weights, json_t *kept, struct error *error) {
    int place = 0;
    for (const char *pattern; (pattern = option_next(options, OPTION_KEEP, &place));)
        if (!keep_matches(pattern, weights, kept, error))
            return false;
    const char *weight;
    json_t *parts;
    json_object_foreach (weights, weight, parts)
        if (!check_weight(checkpoint, weight, parts, kept, error))
            return false;
    return true;
}
