/* Fuzzes the readers of safetensors and Matrix Market, and the regrouping of what they read. */
#include "client/files/blocks.h"
#include "client/files/layer.h"
#include "client/files/matrix_market.h"

#include <stdlib.h>

enum { LONGEST_REGROUPED = 1 << 12 };

static void use(bsk_weight_spec *spec) {
    struct error error;
    if (max64(max64(spec->rows, spec->cols), max64(spec->values.shape[0], spec->values.shape[1])) <
            LONGEST_REGROUPED &&
        (!file_dtype_is_float(spec->values.dtype) || array_convert(&spec->values, BSK_F16, &error)))
        spec_regroup(spec, 2, 3, &error);
}

static void read_checkpoint(FILE *file, int64_t bytes) {
    struct checkpoint checkpoint = {0};
    struct error error;
    json_t *layers =
        checkpoint_add(&checkpoint, file, bytes, &error) ? layer_list(&checkpoint, false) : NULL;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        bsk_weight_spec spec;
        if (layer_read(&checkpoint, json_string_value(json_array_get(layers, i)), &spec, &error))
            use(&spec);
        spec_free(&spec);
    }
    json_decref(layers);
    checkpoint_close(&checkpoint);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    FILE *file = size ? fmemopen((void *)bytes, size, "rb") : NULL;
    bsk_weight_spec spec;
    struct error error;
    if (!file)
        return 0;
    if (safetensors_recognise(file)) {
        read_checkpoint(file, (int64_t)size);
        return 0;
    }
    if (matrix_market_read(file, (int64_t)size, BSK_F16, &spec, &error))
        use(&spec);
    spec_free(&spec);
    fclose(file);
    return 0;
}
