/*
 * Runs each of the release's operations, with every argument in use, and prints a hash of each
 * output. It needs only the release's header.
 */
#include <bsk/bsk.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 3, WIDTH = 32, HEADS = 2, LATENT = 512, ROPE = 64, PAGE = 16 };

#define SHAPE(...) sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), ((int64_t[]){__VA_ARGS__})
#define TENSOR(dtype, ...) random_tensor(dtype, SHAPE(__VA_ARGS__))

static bsk_client *client;

static void require(bsk_status status) {
    if (status != BSK_OK) {
        fprintf(stderr, "%s\n", bsk_last_error());
        exit(1);
    }
}

static size_t bytes_of(bsk_tensor tensor) {
    size_t size = tensor.dtype == BSK_E4M3 ? 1 : tensor.dtype == BSK_BF16 ? 2 : 4;
    return size * (size_t)(tensor.shape[0] * tensor.stride[0]);
}

/* As BF16 or F32, its values have either sign and lie between 1/8 and 1/2. */
static bsk_tensor random_tensor(bsk_dtype dtype, int rank, const int64_t *shape) {
    static uint32_t state = 1;
    bsk_tensor tensor = bsk_array(NULL, dtype, rank, shape);
    require(bsk_alloc(client, BSK_MEMORY_HOST, bytes_of(tensor), &tensor.data));
    for (size_t i = 0; i < bytes_of(tensor) / 2; i++) {
        state = state * 69069 + 1;
        ((uint16_t *)tensor.data)[i] = (uint16_t)(0x3E00 | (state >> 16 & 0x80FF));
    }
    return tensor;
}

/* They count up from `first`. */
static bsk_tensor indices(int32_t first, int rank, const int64_t *shape) {
    bsk_tensor tensor = random_tensor(BSK_I32, rank, shape);
    for (size_t i = 0; i < bytes_of(tensor) / sizeof first; i++)
        ((int32_t *)tensor.data)[i] = first++;
    return tensor;
}

static bsk_weight weight_of(bsk_tensor values, bsk_dtype dtype) {
    bsk_weight weight;
    bsk_weight_spec spec = bsk_dense_spec(values);
    spec.dtype = dtype;
    require(bsk_weight_create(client, &spec, &weight));
    return weight;
}

static uint64_t hash_of(bsk_tensor tensor) {
    uint64_t hash = 0;
    for (size_t i = 0; i < bytes_of(tensor); i++)
        hash = hash * 1000003 + ((const uint8_t *)tensor.data)[i];
    return hash;
}

static void run(const char *name, const bsk_job *job, bsk_tensor output) {
    uint64_t before = hash_of(output);
    require(bsk_run(client, job));
    if (hash_of(output) == before) {
        fprintf(stderr, "%s left its output as it was\n", name);
        exit(1);
    }
    printf("%s: %016" PRIx64 "\n", name, hash_of(output));
}

static void run_gemms(bsk_tensor x) {
    bsk_gemm gemm = bsk_gemm_job((bsk_weight){0}, x, TENSOR(BSK_F32, TOKENS, WIDTH));
    gemm.w = TENSOR(BSK_BF16, WIDTH, WIDTH);
    run("gemm", &gemm.job, gemm.y);

    gemm = bsk_gemm_job(weight_of(gemm.w, BSK_BF16), x, gemm.y);
    gemm.bias = TENSOR(BSK_F32, WIDTH);
    gemm.alpha = 0.5F;
    gemm.beta = 2;
    gemm.activation = BSK_GELU_TANH;
    gemm.flags = BSK_GEMM_STARTS_STEP;
    run("gemm with an epilogue", &gemm.job, gemm.y);
    gemm.alpha = 0; /* which is not the released message's default */
    run("gemm with an alpha of 0", &gemm.job, gemm.y);

    gemm = bsk_gemm_job(gemm.weight, x, gemm.y);
    bsk_gated_gemm gated = bsk_gated_gemm_job(&gemm, TENSOR(BSK_BF16, TOKENS, WIDTH / 2));
    run("gated_gemm", &gated.job, gated.y);
    gated.activation = BSK_IDENTITY;
    run("gated_gemm with no activation", &gated.job, gated.y);
}

static void run_rowwise(bsk_tensor x) {
    bsk_rms_norm norm =
        bsk_rms_norm_job(x, TENSOR(BSK_F32, WIDTH), 0.25F, TENSOR(BSK_F32, TOKENS, WIDTH));
    run("rms_norm", &norm.job, norm.y);
    norm = bsk_rms_norm_job(x, (bsk_tensor){0}, 0, norm.y);
    run("rms_norm with no gain or epsilon", &norm.job, norm.y);

    bsk_quantise quantise =
        bsk_quantise_job(x, TENSOR(BSK_E4M3, TOKENS, WIDTH), TENSOR(BSK_F32, TOKENS, 1));
    run("quantise", &quantise.job, quantise.q);
    *(float *)quantise.scales.data = 1;
    quantise.flags = BSK_QUANTISE_GIVEN_SCALES;
    run("quantise with given scales", &quantise.job, quantise.q);

    bsk_gemm gemm =
        bsk_gemm_job(weight_of(TENSOR(BSK_BF16, WIDTH, WIDTH), BSK_E4M3), quantise.q, norm.y);
    gemm.x_scales = quantise.scales;
    run("gemm in FP8", &gemm.job, gemm.y);
}

static void run_mla(void) {
    bsk_mla_append append =
        bsk_mla_append_job(TENSOR(BSK_BF16, TOKENS, LATENT), indices(PAGE - TOKENS, SHAPE(TOKENS)),
                           TENSOR(BSK_BF16, 1, PAGE, LATENT));
    append.kv_rope = TENSOR(BSK_BF16, TOKENS, ROPE);
    append.cache_rope = TENSOR(BSK_BF16, 1, PAGE, ROPE);
    run("mla_append", &append.job, append.cache);

    bsk_mla_decode decode = bsk_mla_decode_job(
        TENSOR(BSK_BF16, 1, TOKENS, HEADS, LATENT), append.cache, indices(0, SHAPE(1, 1)),
        indices(PAGE, SHAPE(1)), 0.125F, TENSOR(BSK_BF16, 1, TOKENS, HEADS, LATENT));
    decode.q_rope = TENSOR(BSK_BF16, 1, TOKENS, HEADS, ROPE);
    decode.cache_rope = append.cache_rope;
    decode.lse = TENSOR(BSK_F32, 1, HEADS, TOKENS);
    run("mla_decode", &decode.job, decode.out);
    decode.flags = 0;
    run("mla_decode that sees every token", &decode.job, decode.lse);

    bsk_tensor q = TENSOR(BSK_BF16, 1, TOKENS, HEADS, WIDTH);
    bsk_tensor y = TENSOR(BSK_BF16, 1, TOKENS, HEADS, WIDTH);
    bsk_weight w_uk = weight_of(TENSOR(BSK_BF16, HEADS, LATENT, WIDTH), BSK_BF16);
    bsk_weight w_uv = weight_of(TENSOR(BSK_BF16, HEADS, WIDTH, LATENT), BSK_BF16);
    append.kv = TENSOR(BSK_BF16, TOKENS, LATENT);
    bsk_mla_step step = bsk_mla_step_job(&append, q, w_uk, &decode, w_uv, y);
    run("mla_step", &step.job, y);
}

int main(void) {
    require(bsk_connect(NULL, &client));
    bsk_tensor x = TENSOR(BSK_BF16, TOKENS, WIDTH);
    run_gemms(x);
    run_rowwise(x);
    run_mla();
    bsk_disconnect(client);
    return 0;
}
