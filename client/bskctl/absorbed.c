#include "client/bskctl/absorbed.h"

#include "client/files/names.h"
#include "verify/status.h"

#define SOURCE "kv_b_proj"

static int64_t setting(const struct load *load, const char *key) {
    return json_integer_value(json_object_get(load->checkpoint.config.model, key));
}

static json_t *list_sources(const struct load *load) {
    json_t *sources = json_array();
    const char *layer;
    json_t *unused;
    json_object_foreach (load->weights, layer, unused)
        if (!strcmp(last_part(layer), SOURCE))
            json_array_append_new(sources, json_string(layer));
    return sources;
}

bool absorbed_check(const struct load *load, struct error *error) {
    json_t *sources = list_sources(load);
    size_t count = json_array_size(sources);
    json_decref(sources);
    if (!count)
        return fail(error, BSK_INVALID, "it has no layer named " SOURCE "; leave out --mla");
    return (setting(load, "num_attention_heads") > 0 && setting(load, "qk_nope_head_dim") > 0) ||
           fail(error, BSK_INVALID,
                "--mla needs a config.json with num_attention_heads and qk_nope_head_dim");
}

/* The weight's own type, or else the model's. */
static bsk_dtype half_type(const struct load *load, bsk_dtype own) {
    const json_t *config = load->checkpoint.config.model;
    const char *named = setting_text(config, "dtype", setting_text(config, "torch_dtype", ""));
    return dtype_is_half(own) ? own : !strcmp(named, "float16") ? BSK_F16 : BSK_BF16;
}

static bool add_half(const struct load *load, const char *source, const char *name,
                     bsk_tensor values, struct error *error) {
    struct tensor_name layer = dotted(module_of(source).text, name);
    bsk_weight_spec spec = bsk_dense_spec(values);
    if (json_object_get(load->weights, layer.text))
        return fail(error, BSK_INVALID, "it has a layer \"%s\" already; leave out --mla",
                    layer.text);
    json_object_set_new(load->weights, layer.text, json_array());
    return load_spec(load, layer.text, &spec, error);
}

/* Each head has rows for its keys, and then for its values. */
static bool add_halves(const struct load *load, const char *source, bsk_tensor rows,
                       struct error *error) {
    int64_t heads = setting(load, "num_attention_heads");
    int64_t keys = setting(load, "qk_nope_head_dim");
    int64_t each = rows.shape[0] / heads;
    int64_t latent = rows.shape[1];
    if (rows.shape[0] % heads || each <= keys)
        return fail(error, BSK_INVALID,
                    "it is %s, which does not fit config.json's num_attention_heads and "
                    "qk_nope_head_dim",
                    tensor_shape(&rows).text);
    bsk_tensor w_uk = {rows.data, rows.dtype, 3, {heads, latent, keys}, {each * latent, 1, latent}};
    bsk_tensor w_uv = {(uint16_t *)rows.data + keys * latent,
                       rows.dtype,
                       3,
                       {heads, each - keys, latent},
                       {each * latent, latent, 1}};
    return add_half(load, source, "w_uk", w_uk, error) &&
           add_half(load, source, "w_uv", w_uv, error);
}

/* The daemon unpacks it, so any format will do. */
static bool divide_weight(const struct load *load, const char *source, bsk_weight weight,
                          struct error *error) {
    bsk_weight_info info = {sizeof info};
    void *memory;
    if (!succeeded(bsk_weight_get_info(load->client, weight, &info), error) ||
        !succeeded(bsk_alloc(load->client, BSK_MEMORY_HOST,
                             (size_t)(info.rows * (4 + 2 * info.cols)), &memory),
                   error))
        return false;
    int32_t *ids = memory;
    for (int32_t row = 0; row < info.rows; row++)
        ids[row] = row;
    bsk_tensor rows = bsk_array(ids + info.rows, half_type(load, info.dtype), 2,
                                (int64_t[]){info.rows, info.cols});
    bsk_embedding lookup = bsk_embedding_job(weight, bsk_array(ids, BSK_I32, 1, &info.rows), rows);
    bool ok = succeeded(bsk_run(load->client, &lookup.job), error) &&
              add_halves(load, source, rows, error);
    bsk_status freed = bsk_free(load->client, memory);
    return ok && succeeded(freed, error);
}

static bool divide_layer(const struct load *load, const char *source, struct error *error) {
    bsk_weight weight;
    if (!succeeded(bsk_model_get_weight(load->client, load->model, source, &weight), error))
        return false;
    bool ok = divide_weight(load, source, weight, error);
    bsk_status closed = bsk_weight_close(load->client, weight);
    return ok && succeeded(closed, error);
}

bool absorbed_load(const struct load *load, struct error *error) {
    json_t *sources = list_sources(load);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(sources); i++) {
        const char *source = json_string_value(json_array_get(sources, i));
        ok = divide_layer(load, source, error) || fail_within(error, "\"%s\"", source);
    }
    json_decref(sources);
    return ok;
}
