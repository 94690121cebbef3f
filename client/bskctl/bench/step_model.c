#include "client/bskctl/bench/step_model.h"

#include <stdio.h>
#include <unistd.h>

enum { USUAL_CONTEXT = 1024 };

struct step_shape step_shape_for(const struct bench *bench) {
    struct step_shape shape = bench->small
                                  ? (struct step_shape){2, 128, 256, 4, 2, 32, 512}
                                  : (struct step_shape){32, 4096, 14336, 32, 8, 128, 128256};
    shape.context = given_or(bench->settings.context, USUAL_CONTEXT / bench_shrink(bench));
    return shape;
}

static struct layer layer_at(const struct step_shape *shape, size_t index) {
    const struct layer layers[LAYERS_A_MODEL] = {
        [WEIGHT_QKV] = {.features = (shape->heads + 2 * shape->kv_heads) * shape->channels,
                        shape->hidden},
        [WEIGHT_OUT] = {.features = shape->hidden, shape->heads * shape->channels},
        [WEIGHT_GATE_UP] = {.features = 2 * shape->inner, shape->hidden},
        [WEIGHT_DOWN] = {.features = shape->hidden, shape->inner},
    };
    return index == step_table_index(shape) ? (struct layer){.features = shape->ids, shape->hidden}
                                            : layers[index % LAYERS_A_MODEL];
}

bool step_pools_create(const struct bench *bench, struct pools *pools, struct error *error) {
    struct step_shape shape = step_shape_for(bench);
    struct pool_sizes sizes = {0};
    for (size_t i = 0; i <= step_table_index(&shape); i++)
        pool_sizes_include(&sizes, layer_at(&shape, i), 1, 1);
    return pools_create(bench, sizes, pools, error);
}

bool step_model_create(const struct bench *bench, const struct pools *pools,
                       const struct layer_format *format, struct step_model *model,
                       struct error *error) {
    *model = (struct step_model){step_shape_for(bench), {bench, pools, format, 1}};
    size_t table = step_table_index(&model->shape);
    bool ok = true;
    for (size_t i = 0; ok && i <= table; i++) {
        model->weights.format = i == table ? layer_format_named("dense") : format;
        ok = sequence_add(&model->weights, layer_at(&model->shape, i), error);
    }
    return ok;
}

void step_model_destroy(struct step_model *model) {
    sequence_destroy(&model->weights);
}

bool step_model_share(const struct step_model *model, bsk_client *client, bsk_weight *handles,
                      struct error *error) {
    bsk_client *owner = model->weights.bench->target.client;
    char name[64];
    snprintf(name, sizeof name, "bskctl-bench-step-%d", getpid());
    bool ok = true;
    for (size_t i = 0; ok && i < model->weights.count; i++) {
        ok = succeeded(bsk_weight_publish(owner, model->weights.products[i].job.weight, name, 0),
                       error) &&
             succeeded(bsk_weight_open(client, name, &handles[i]), error);
        bsk_weight_unload(owner, name);
    }
    return ok;
}
