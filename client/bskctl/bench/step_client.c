#include "client/bskctl/bench/step_client.h"

#include <math.h>

static const float EPSILON = 1e-5F;

static bool create_tensors(struct step_client *client, struct error *error) {
    const struct step_shape *s = &client->model->shape;
    int64_t pages = ceil_div(s->context, STEP_PAGE_SIZE);
    const bsk_tensor shapes[STEP_TENSORS] = {
        [STEP_TOKEN] = {NULL, BSK_I32, 1, {1}},
        [STEP_RESIDUAL] = {NULL, BSK_F32, 2, {1, s->hidden}},
        [STEP_NORMED] = {NULL, BSK_BF16, 2, {1, s->hidden}},
        [STEP_QKV] = {NULL, BSK_BF16, 2, {1, (s->heads + 2 * s->kv_heads) * s->channels}},
        [STEP_ATTENDED] = {NULL, BSK_BF16, 2, {1, s->heads * s->channels}},
        [STEP_GATE_UP] = {NULL, BSK_F32, 2, {1, 2 * s->inner}},
        [STEP_INNER] = {NULL, BSK_BF16, 2, {1, s->inner}},
        [STEP_LOGITS] = {NULL, BSK_F32, 2, {1, s->ids}},
        [STEP_GAINS] = {NULL, BSK_BF16, 2, {2 * s->blocks + 1, s->hidden}},
        [STEP_COS_SIN] = {NULL, BSK_F32, 2, {s->context, s->channels}},
        [STEP_CACHES] = {NULL,
                         BSK_BF16,
                         4,
                         {2 * s->blocks * pages, STEP_PAGE_SIZE, s->kv_heads, s->channels}},
        [STEP_PAGE_TABLE] = {NULL, BSK_I32, 2, {1, pages}},
        [STEP_LENGTH] = {NULL, BSK_I32, 1, {1}},
    };
    bool ok = true;
    for (int i = 0; ok && i < STEP_TENSORS; i++) {
        struct memory_target target = client->target;
        target.memory = i == STEP_TOKEN ? BSK_MEMORY_HOST : target.memory;
        ok = guarded_create(target, shapes[i].dtype, shapes[i].rank, shapes[i].shape,
                            (struct placement){0}, &client->tensors[i], error);
    }
    return ok;
}

static bool fill_tensors(const struct step_client *client, struct random *random,
                         struct error *error) {
    const struct guarded_tensor *tensors = client->tensors;
    const struct step_shape *shape = &client->model->shape;
    int32_t *table = tensors[STEP_PAGE_TABLE].host.data;
    int64_t pages = tensors[STEP_PAGE_TABLE].host.shape[1];
    for (int32_t page = 0; page < pages; page++)
        table[page] = page;
    random_shuffle(random, table, pages);
    *(int32_t *)tensors[STEP_LENGTH].host.data = (int32_t)shape->context;
    *(int32_t *)tensors[STEP_TOKEN].host.data = (int32_t)random_below(random, shape->ids);
    bool ok = true;
    for (int i = 0; ok && i < STEP_TENSORS; i++) {
        if (i == STEP_GAINS || i == STEP_COS_SIN || i == STEP_CACHES)
            guarded_randomise(&tensors[i], random);
        ok = guarded_upload(&tensors[i], error);
    }
    return ok;
}

struct guarded_tensor step_cache(const struct step_client *client, int64_t block, bool values) {
    int64_t pages = client->tensors[STEP_PAGE_TABLE].host.shape[1];
    return guarded_rows(&client->tensors[STEP_CACHES], (2 * block + values) * pages, pages);
}

static bsk_tensor shared(const struct step_client *client, enum step_tensor tensor) {
    return client->tensors[tensor].shared;
}

/* The caller fills in the job itself. */
static struct step_job *add_job(struct step_client *client, enum step_tensor from,
                                enum step_tensor to, int64_t index) {
    struct step_job *job = &client->jobs[client->job_count++];
    *job = (struct step_job){.from = from, to, index};
    return job;
}

static void add_norm(struct step_client *client, int64_t row) {
    bsk_tensor gains = guarded_rows(&client->tensors[STEP_GAINS], row, 1).shared;
    add_job(client, STEP_RESIDUAL, STEP_NORMED, row)->norm = bsk_rms_norm_job(
        shared(client, STEP_RESIDUAL), bsk_array(gains.data, gains.dtype, 1, &gains.shape[1]),
        EPSILON, shared(client, STEP_NORMED));
}

/* Its alpha keeps the values near 1, since the weight's are standard normal. */
static void add_product(struct step_client *client, int64_t weight, enum step_tensor from,
                        enum step_tensor to) {
    bsk_gemm gemm = bsk_gemm_job(client->weights[weight], shared(client, from), shared(client, to));
    gemm.alpha = 1 / sqrtf((float)gemm.x.shape[1]);
    gemm.beta = to == STEP_RESIDUAL;
    gemm.flags = weight ? 0 : BSK_GEMM_STARTS_STEP;
    add_job(client, from, to, weight)->gemm = gemm;
}

static bsk_tensor heads_in(const struct step_client *client, enum step_tensor row, int64_t first,
                           int64_t count) {
    int64_t channels = client->model->shape.channels;
    return bsk_array((uint16_t *)shared(client, row).data + first * channels, BSK_BF16, 4,
                     (int64_t[]){1, 1, count, channels});
}

static void add_attention(struct step_client *client, int64_t block) {
    const struct step_shape *s = &client->model->shape;
    bsk_rope_append append = bsk_rope_append_job(
        heads_in(client, STEP_QKV, 0, s->heads), heads_in(client, STEP_QKV, s->heads, s->kv_heads),
        heads_in(client, STEP_QKV, s->heads + s->kv_heads, s->kv_heads),
        shared(client, STEP_COS_SIN), step_cache(client, block, false).shared,
        step_cache(client, block, true).shared, shared(client, STEP_PAGE_TABLE),
        shared(client, STEP_LENGTH));
    add_job(client, STEP_QKV, STEP_QKV, block)->append = append;
    add_job(client, STEP_QKV, STEP_ATTENDED, block)->decode = bsk_gqa_decode_job(
        append.q, append.k_cache, append.v_cache, append.page_table, append.lengths,
        1 / sqrtf((float)s->channels), heads_in(client, STEP_ATTENDED, 0, s->heads));
}

static void add_step(struct step_client *client) {
    const struct step_shape *shape = &client->model->shape;
    int64_t table = (int64_t)step_table_index(shape);
    add_job(client, STEP_TOKEN, STEP_RESIDUAL, table)->embedding = bsk_embedding_job(
        client->weights[table], shared(client, STEP_TOKEN), shared(client, STEP_RESIDUAL));
    for (int64_t block = 0; block < shape->blocks; block++) {
        int64_t first = block * LAYERS_A_MODEL;
        add_norm(client, 2 * block);
        add_product(client, first + WEIGHT_QKV, STEP_NORMED, STEP_QKV);
        add_attention(client, block);
        add_product(client, first + WEIGHT_OUT, STEP_ATTENDED, STEP_RESIDUAL);
        add_norm(client, 2 * block + 1);
        add_product(client, first + WEIGHT_GATE_UP, STEP_NORMED, STEP_GATE_UP);
        add_job(client, STEP_GATE_UP, STEP_INNER, block)->gate =
            bsk_gate_job(shared(client, STEP_GATE_UP), shared(client, STEP_INNER));
        add_product(client, first + WEIGHT_DOWN, STEP_INNER, STEP_RESIDUAL);
    }
    add_norm(client, 2 * shape->blocks);
    add_product(client, table, STEP_NORMED, STEP_LOGITS);
    add_job(client, STEP_LOGITS, STEP_TOKEN, 0)->sample =
        bsk_sample_job(shared(client, STEP_LOGITS), shared(client, STEP_TOKEN));
}

bool step_client_create(const struct step_model *model, uint64_t seed, struct step_client *client,
                        struct error *error) {
    const bsk_job *jobs[STEP_MOST_JOBS];
    client->model = model;
    if (!bench_connect(model->weights.bench, BSK_PRIORITY_NORMAL, 1, &client->target, error) ||
        !step_model_share(model, client->target.client, client->weights, error) ||
        !create_tensors(client, error) || !fill_tensors(client, &(struct random){seed}, error))
        return false;
    add_step(client);
    for (size_t i = 0; i < client->job_count; i++)
        jobs[i] = &client->jobs[i].job;
    return succeeded(bsk_plan_create(client->target.client, jobs, client->job_count, &client->plan),
                     error);
}

void step_client_destroy(struct step_client *client) {
    if (client->plan.id)
        bsk_plan_destroy(client->target.client, client->plan);
    for (int i = 0; i < STEP_TENSORS; i++)
        guarded_destroy(&client->tensors[i]);
    bsk_disconnect(client->target.client);
}
