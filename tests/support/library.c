#include "tests/support/library.h"

#include "kernels/ops/gemm/signature.h"
#include "kernels/ops/gemm/variant.h"
#include "kernels/ops/rms_norm/signature.h"
#include "kernels/packing/pack.h"
#include "tests/support/check.h"
#include "tests/support/rowwise.h"
#include "verify/gemm_generator.h"
#include "verify/gemm_reference.h"

enum { TOKENS = 5, FEATURES = 256, DEPTH = 16384, BLOCK = 32 };

static struct error last_error;

static struct memory_target target_of(bsk_client *client) {
    return (struct memory_target){client, client->memory};
}

static bool reserve_weight(struct weight_sink *sink, uint64_t bytes, struct error *error) {
    bsk_client *client = CONTAINER_OF(sink, bsk_client, sink);
    return guarded_create(target_of(client), BSK_U8, 1, &(int64_t){(int64_t)bytes},
                          (struct placement){0}, &client->bytes, error);
}

static bool write_weight(struct weight_sink *sink, const void *bytes, size_t count,
                         struct error *error) {
    bsk_client *client = CONTAINER_OF(sink, bsk_client, sink);
    (void)error;
    memcpy((char *)client->bytes.host.data + client->written, bytes, count);
    client->written += count;
    return true;
}

static bool find_weight(struct check_context *context, bsk_weight handle,
                        struct bound_weight *weight, struct error *error) {
    static const struct tuning untuned;
    bsk_client *client = CONTAINER_OF(context, bsk_client, context);
    *weight = (struct bound_weight){&client->packed, &untuned, handle.id};
    return handle.id == 1 || fail(error, BSK_NOT_FOUND, "the caller has no such weight");
}

const char *bsk_last_error(void) {
    return last_error.text;
}

bsk_status bsk_alloc(bsk_client *client, bsk_memory kind, size_t bytes, void **pointer) {
    assert_int_equal(kind, client->memory);
    *pointer = client->allocate(bytes);
    assert_non_null(*pointer);
    return BSK_OK;
}

bsk_status bsk_free(bsk_client *client, void *pointer) {
    client->release(pointer);
    return BSK_OK;
}

bsk_status bsk_register(bsk_client *client, const void *pointer) {
    fail_test("%p has no daemon to register %p with", (void *)client, pointer);
}

bsk_status bsk_unregister(bsk_client *client, const void *pointer) {
    return bsk_register(client, pointer);
}

bsk_status bsk_weight_create(bsk_client *client, const bsk_weight_spec *spec, bsk_weight *weight) {
    struct weight_source source = {
        spec->structure, spec->batch,
        spec->rows,      spec->cols,
        spec->values,    spec->row_offsets,
        spec->columns,   .stays_sparse = spec->flags & BSK_WEIGHT_STAYS_SPARSE};
    client->sink = (struct weight_sink){reserve_weight, write_weight};
    if (!weight_source_check(&source, &last_error) ||
        !weight_pack(&source, &client->sink, &client->packed, &last_error) ||
        !guarded_upload(&client->bytes, &last_error))
        return last_error.code;
    assert_int_equal(client->written, client->packed.bytes);
    client->packed.data = client->bytes.shared.data;
    *weight = (bsk_weight){1};
    return BSK_OK;
}

bsk_status bsk_weight_close(bsk_client *client, bsk_weight weight) {
    assert_int_equal(weight.id, 1);
    guarded_destroy(&client->bytes);
    return BSK_OK;
}

void layer_create(struct layer *layer, uint64_t seed) {
    const struct gemm_case shape = {
        WEIGHT_BSR, TOKENS,         FEATURES,       DEPTH,           BLOCK,
        BLOCK,      .density = 0.5, .in = BSK_BF16, .out = BSK_BF16, .stays_sparse = true};
    const struct memory_target target = target_of(&layer->owner);
    const int64_t size[] = {TOKENS, DEPTH};
    const struct placement plain = {0};
    assert_works(gemm_problem_create(target, &shape, seed, &layer->gemm, &error) &&
                 guarded_create(target, BSK_F16, 1, size + 1, plain, &layer->gain, &error) &&
                 guarded_create(target, BSK_F16, 2, size, plain, &layer->normed, &error));
    guarded_randomise(&layer->gain, &(struct random){~seed});
    assert_works(guarded_upload(&layer->gain, &error) && guarded_upload(&layer->normed, &error));
    layer->norm =
        bsk_rms_norm_job(layer->gemm.x.shared, layer->gain.shared, 0.25F, layer->normed.shared);

    struct check_context *context = &layer->owner.context;
    context->find_weight = find_weight;
    assert_works(job_check(&rms_norm_signature, &layer->norm.job, context, layer->jobs, &error));
    assert_works(
        job_check(&gemm_signature, &layer->gemm.job.job, context, layer->jobs + 1, &error));
    assert_false(layer->owner.packed.form.dense);
    assert_true(layer->owner.packed.split_k.split_groups > 0);
    /* A cluster adds up so few K chunks without scratch memory. */
    assert_not_in_range(layer->owner.packed.split_k.splits, 1, 8);
}

void layer_destroy(struct layer *layer) {
    gemm_problem_destroy(&layer->gemm);
    guarded_destroy(&layer->gain);
    guarded_destroy(&layer->normed);
}

void assert_layer_is_right(const struct layer *layer) {
    struct guarded_tensor result;
    assert_works(guarded_download(&layer->normed, "normed", &result, &error));
    assert_normed(&layer->gemm.x, &layer->gain, &result, layer->norm.epsilon);
    guarded_destroy(&result);
    assert_works(guarded_upload(&layer->normed, &error));
    assert_works(gemm_problem_check(&layer->gemm, 1, &error));
}
