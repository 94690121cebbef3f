#include "tests/support/models.h"

#include "verify/number.h"

static bsk_status create_from(bsk_client *client, bsk_weight_spec spec, double value,
                              bsk_weight *weight) {
    uint16_t half;
    number_store(&half, BSK_F16, value);
    spec.size = sizeof spec;
    spec.structure = BSK_DENSE;
    spec.values = bsk_matrix(&half, BSK_F16, 1, 1);
    return bsk_weight_create(client, &spec, weight);
}

bsk_status create_valued(bsk_client *client, const char *name, uint32_t flags, double value,
                         bsk_weight *weight) {
    return create_from(client, (bsk_weight_spec){.name = name, flags}, value, weight);
}

int value_of(bsk_client *client, bsk_weight weight) {
    uint16_t *memory;
    assert_ok(bsk_alloc(client, BSK_MEMORY_HOST, 4, (void **)&memory));
    number_store(memory, BSK_F16, 1);
    bsk_gemm gemm = bsk_gemm_job(weight, bsk_matrix(memory, BSK_F16, 1, 1),
                                 bsk_matrix(memory + 1, BSK_F16, 1, 1));
    assert_ok(bsk_run(client, &gemm.job));
    int value = (int)number_load(memory + 1, BSK_F16);
    assert_ok(bsk_free(client, memory));
    return value;
}

int value_named(bsk_client *client, const char *name) {
    bsk_weight weight;
    if (bsk_weight_open(client, name, &weight) == BSK_NOT_FOUND)
        return 0;
    int value = value_of(client, weight);
    assert_ok(bsk_weight_close(client, weight));
    return value;
}

void add_layers(bsk_client *client, bsk_model draft, const char *layers, double value,
                double step) {
    for (int i = 0; layers[i]; i++) {
        const char layer[] = {layers[i], '\0'};
        bsk_weight weight;
        assert_ok(create_from(client, (bsk_weight_spec){.model = draft, .layer = layer},
                              value + i * step, &weight));
        assert_ok(bsk_model_add_weight(client, draft, layer, weight));
        assert_ok(bsk_weight_close(client, weight));
    }
}

bsk_model draft_model(bsk_client *client, const char *name, const char *layers, double value) {
    bsk_model model;
    assert_ok(bsk_model_create(client, name, BSK_WEIGHT_SHARED, &model));
    add_layers(client, model, layers, value, 0);
    return model;
}

void publish_model(bsk_client *client, const char *name, const char *layers, double value) {
    bsk_model model = draft_model(client, name, layers, value);
    assert_ok(bsk_model_publish(client, model));
    assert_ok(bsk_model_close(client, model));
}

bsk_model open_layers(bsk_client *client, const char *name, const char *layers,
                      bsk_weight *weights) {
    bsk_model model;
    assert_ok(bsk_model_open(client, name, &model));
    for (int i = 0; layers[i]; i++)
        assert_ok(bsk_model_get_weight(client, model, (char[]){layers[i], '\0'}, &weights[i]));
    return model;
}

void close_layers(bsk_client *client, bsk_model model, const bsk_weight *weights, size_t count) {
    for (size_t i = 0; i < count; i++)
        assert_ok(bsk_weight_close(client, weights[i]));
    assert_ok(bsk_model_close(client, model));
}

int open_daemon_setup(void **state) {
    *state = daemon_start("[daemon]\nsocket_mode = 0666\n", "");
    return 0;
}
