/* MLA beyond one good decode: appending, the whole step, growing sequences, and bad indices. */
#include "tests/support/daemon.h"
#include "verify/mla_reference.h"
#include "verify/number.h"

#include <math.h>

enum { ALL = 1 << 30, CACHES = 4 };

static struct memory_target target;

static void create(struct guarded_tensor *guarded, bsk_dtype dtype, int rank, const int64_t *shape,
                   uint64_t seed) {
    assert_works(
        guarded_create(target, dtype, rank, shape, (struct placement){0}, guarded, &error));
    if (seed)
        guarded_randomise(guarded, &(struct random){seed});
    assert_works(guarded_upload(guarded, &error));
}

/* `col` is the last index, and `row` the one before it. */
static void put(const struct guarded_tensor *guarded, int64_t row, int64_t col, double value) {
    number_store(guarded_at(guarded, 0, 0, row, col), guarded->host.dtype, value);
    assert_works(guarded_upload(guarded, &error));
}

static void assert_decodes(const struct mla_problem *problem) {
    assert_ok(bsk_run(target.client, &problem->job.job));
    assert_works(mla_problem_check(problem, ALL, NULL, &error));
}

static void check_appended(enum cache_kind kind, const struct channels *kv, int64_t token,
                           const void *stored) {
    double values[CHANNELS];
    _Alignas(float) uint8_t want[2 * CHANNELS];
    channels_read(kv, 0, 0, token, values);
    if (kind == CACHE_JOINED)
        memcpy(want, guarded_at(&kv->latent, 0, 0, token, 0), sizeof want);
    else
        token_encode(kind, values, want);
    assert_memory_equal(stored, want, (size_t)cache_token_bytes(kind));
}

/* The tokens' sizes run from zero through subnormal scales to saturation. */
static void append_case(enum cache_kind kind, bsk_dtype dtype) {
    enum { TOKENS = 32, SKIPPED = 5 };
    struct channels kv = {0};
    struct guarded_tensor slots;
    struct guarded_tensor cache;
    int64_t width = kind == CACHE_JOINED ? CHANNELS : cache_token_bytes(kind);
    create(&kv.latent, dtype, 2, (int64_t[]){TOKENS, CHANNELS}, 1);
    create(&slots, dtype == BSK_F16 ? BSK_I32 : BSK_I64, 1, (int64_t[]){TOKENS}, 0);
    create(&cache, kind == CACHE_JOINED ? dtype : BSK_U8, 3, (int64_t[]){2, 16, width}, 0);
    for (int t = 0; t < TOKENS; t++) {
        for (int c = 0; c < CHANNELS; c++)
            number_store(guarded_at(&kv.latent, 0, 0, t, c), dtype,
                         t ? ldexp(guarded_get(&kv.latent, 0, 0, t, c), t - 19) : 0);
        put(&slots, 0, t, t == SKIPPED ? -1 : TOKENS - 1 - t);
    }
    assert_works(guarded_upload(&kv.latent, &error));
    bsk_mla_append append = bsk_mla_append_job(kv.latent.shared, slots.shared, cache.shared);
    assert_ok(bsk_run(target.client, &append.job));
    assert_works(guarded_refresh(&cache, "the cache", &error));
    for (int t = 0; t < TOKENS; t++) {
        const uint8_t *stored =
            guarded_at(&cache, 0, (TOKENS - 1 - t) / 16, (TOKENS - 1 - t) % 16, 0);
        if (t == SKIPPED)
            assert_true(stored[0] == POISON &&
                        !memcmp(stored, stored + 1, (size_t)cache_token_bytes(kind) - 1));
        else
            check_appended(kind, &kv, t, stored);
    }

    put(&slots, 0, 7, TOKENS);
    assert_refused(bsk_run(target.client, &append.job), BSK_INVALID,
                   "token 7 has slot 32, outside the cache's 32 slots");
    put(&slots, 0, 7, -2);
    assert_refused(bsk_run(target.client, &append.job), BSK_INVALID, "slot -2");
    assert_works(guarded_refresh(&cache, "the cache", &error));
    guarded_destroy(&kv.latent);
    guarded_destroy(&slots);
    guarded_destroy(&cache);
}

TEST(append_writes_each_format_byte_for_byte) {
    const enum cache_kind kinds[] = {CACHE_JOINED, CACHE_FP8, CACHE_NVFP4};
    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++)
        append_case(kinds[i / 2], i % 2 ? BSK_F16 : BSK_BF16);
}

TEST(the_same_job_follows_growing_sequences) {
    for (int64_t heads = 16; heads <= 64; heads *= 4) {
        const struct mla_case shape = {2, 1, heads, 200, BSK_BF16, .page_size = 16};
        struct mla_problem problem;
        assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
        for (int length = 0; length <= 200; length += 40) {
            put(&problem.lengths, 0, 1, length);
            assert_decodes(&problem);
        }
        mla_problem_destroy(&problem);
    }
}

TEST(a_bad_index_fails_only_its_job) {
    for (int i = 0; i < 2 * CACHES; i++) {
        const struct mla_case shape = {
            3, 1, i % 2 ? 128 : 8, 100, BSK_BF16, (enum cache_kind)(i / 2), 32};
        struct mla_problem problem;
        assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
        const bsk_job *job = &problem.job.job;
        double page = guarded_get(&problem.page_table, 0, 0, 1, 3);
        put(&problem.page_table, 1, 3, 12);
        assert_refused(bsk_run(target.client, job), BSK_INVALID,
                       "job 0: sequence 1 uses page 12, outside the cache's 12 pages");
        put(&problem.page_table, 1, 3, -1);
        assert_refused(bsk_run(target.client, job), BSK_INVALID, "page -1");
        put(&problem.page_table, 1, 3, INT32_MIN);
        assert_refused(bsk_run(target.client, job), BSK_INVALID, "page -2147483648");
        put(&problem.page_table, 1, 3, page);
        put(&problem.lengths, 0, 2, 129);
        assert_refused(bsk_run(target.client, job), BSK_INVALID,
                       "sequence 2 has length 129, outside the 0 to 128");
        put(&problem.lengths, 0, 2, -1);
        assert_refused(bsk_run(target.client, job), BSK_INVALID, "length -1");
        put(&problem.lengths, 0, 2, 100);
        assert_decodes(&problem); /* whose guards show that none of the above wrote outside */
        mla_problem_destroy(&problem);
    }
}

TEST(a_failed_job_skips_the_rest) {
    const struct mla_case shape = {1, 1, 4, 10, BSK_F16, .page_size = 16};
    struct mla_problem first;
    struct mla_problem second;
    bsk_ticket ticket;
    assert_works(mla_problem_create(target, &shape, 1, &first, &error) &&
                 mla_problem_create(target, &shape, 2, &second, &error));
    const bsk_job *jobs[] = {&first.job.job, &second.job.job};
    assert_ok(bsk_submit(target.client, jobs, 2, NULL, &ticket));
    assert_ok(bsk_wait(target.client, ticket, BSK_FOREVER));
    assert_works(mla_problem_check(&second, ALL, NULL, &error));

    put(&first.lengths, 0, 0, 17);
    assert_ok(bsk_submit(target.client, jobs, 2, NULL, &ticket));
    assert_refused(bsk_wait(target.client, ticket, BSK_FOREVER), BSK_INVALID, "job 0: sequence 0");
    assert_fails(mla_problem_check(&second, ALL, NULL, &error), BSK_SYSTEM, "not a number");
    mla_problem_destroy(&first);
    mla_problem_destroy(&second);
}

TEST(a_nan_in_use_is_not_hidden) {
    static const struct {
        enum cache_kind cache;
        int byte;
    } places[] = {{CACHE_FP8, 300}, {CACHE_NVFP4, 270}, {CACHE_NVFP4, 339}};
    for (size_t turn = 0; turn < 2 * COUNT_OF(places); turn++) {
        size_t i = turn / 2;
        const struct mla_case shape = {1, 1, turn % 2 ? 64 : 2, 10, BSK_BF16, places[i].cache, 16};
        struct mla_problem problem;
        assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
        *(uint8_t *)guarded_at(&problem.quantised, 0, 0, 4, places[i].byte) = 0x7F;
        assert_works(guarded_upload(&problem.quantised, &error));
        assert_ok(bsk_run(target.client, &problem.job.job));
        assert_works(guarded_refresh(&problem.out, "out", &error));
        assert_true(isnan(guarded_get(&problem.out, 0, 0, 1, 0)));
        mla_problem_destroy(&problem);
    }
}

TEST(an_fp8_cache_may_be_typed_as_e4m3) {
    const struct mla_case shape = {1, 1, 4, 16, BSK_BF16, CACHE_FP8, 16};
    struct mla_problem problem;
    assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
    problem.job.cache.dtype = BSK_E4M3;
    assert_decodes(&problem);
    mla_problem_destroy(&problem);
}

/* Multiplies each of an FP8 cache's scales by 2^shift, and by 1 + `rest` times a random number. */
static void rescale_fp8(struct mla_problem *problem, int shift, float rest) {
    struct random random = {1};
    for (int64_t i = 0; i < problem->shape.length * 4; i++)
        *(float *)guarded_at(&problem->quantised, 0, 0, i / 4, LATENT + i % 4 * 4) *=
            ldexpf(1 + rest * (float)random_normal(&random), shift);
    assert_works(guarded_upload(&problem->quantised, &error));
}

/* The logits stay the same, but neither operand would fit F16 as it is. */
TEST(fp8_with_scales_far_from_one) {
    for (int turn = 0; turn < 4; turn++) {
        int shift = turn % 2 ? 40 : -40;
        const struct mla_case shape = {1, 1, turn / 2 ? 64 : 4, 16, BSK_BF16, CACHE_FP8, 16};
        struct mla_problem problem;
        assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
        rescale_fp8(&problem, shift, 0);
        for (int64_t i = 0; i < shape.heads * LATENT; i++)
            number_store(
                guarded_at(&problem.q.latent, 0, 0, i / LATENT, i % LATENT), BSK_BF16,
                ldexp(guarded_get(&problem.q.latent, 0, 0, i / LATENT, i % LATENT), -shift));
        assert_works(guarded_upload(&problem.q.latent, &error));
        assert_decodes(&problem);
        mla_problem_destroy(&problem);
    }
}

/* Some are negative. Peaked logits would show any rounding of the keys. */
TEST(fp8_with_scales_that_are_no_powers_of_two) {
    for (int64_t heads = 8; heads <= 128; heads *= 16) {
        const struct mla_case shape = {1,        1,         heads, 1200,
                                       BSK_BF16, CACHE_FP8, 1200,  .data = DATA_PEAKED};
        struct mla_problem problem;
        assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
        rescale_fp8(&problem, 0, 0.5F);
        *(float *)guarded_at(&problem.quantised, 0, 0, 5, LATENT + 4) = 0;
        assert_works(guarded_upload(&problem.quantised, &error));
        assert_decodes(&problem);
        mla_problem_destroy(&problem);
    }
}

#define assert_decode_refused(change, status, cause)                                               \
    do {                                                                                           \
        bsk_mla_decode job = problem.job;                                                          \
        change;                                                                                    \
        assert_refused(bsk_run(target.client, &job.job), status, cause);                           \
    } while (0)

TEST(wrong_operands_are_named) {
    const struct mla_case shape = {2, 2, 4, 40, BSK_BF16, .page_size = 32, .padding = 8};
    struct mla_problem problem;
    assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
    assert_decode_refused(job.scale = 0, BSK_INVALID, "softmax scale");
    assert_decode_refused(job.q.shape[3] = 512, BSK_INVALID,
                          "needs 576 channels, or 512 beside q_rope");
    assert_decode_refused(job.q.data = (char *)job.q.data + 2, BSK_INVALID, "aligned to 16 bytes");
    assert_decode_refused((job.q.shape[2] = 129, job.q.stride[2] = 0), BSK_LIMIT, "1 to 128 heads");
    assert_decode_refused(job.cache.shape[1] = 24, BSK_UNSUPPORTED, "1 token or a multiple of 16");
    assert_decode_refused(job.cache.dtype = BSK_F16, BSK_INVALID, "must be bf16 or u8");
    assert_decode_refused(job.cache.dtype = BSK_E4M3, BSK_INVALID, "656 bytes a token for FP8");
    assert_decode_refused(job.cache.dtype = BSK_U8, BSK_INVALID, "656 bytes a token for FP8");
    assert_decode_refused(job.cache.shape[0] = 5, BSK_INVALID, "past the end of its buffer");
    assert_decode_refused(job.lengths.shape[0] = 1, BSK_INVALID, "lengths is [1], but must be [2]");
    assert_decode_refused(job.lse = bsk_transpose(job.lse, 1, 2), BSK_INVALID,
                          "batch, heads, tokens");
    assert_decode_refused(job.out.data = job.q.data, BSK_INVALID, "out overlaps q");
    assert_decodes(&problem);
    mla_problem_destroy(&problem);
}

/* Checks y[token, head] = x[token, head] * transpose(w[head]) for [2, 2, heads, width] tensors. */
static void check_by_head(const struct guarded_tensor *x, const struct guarded_tensor *w,
                          const struct guarded_tensor *y) {
    const int64_t *shape = w->host.shape;
    for (int64_t i = 0; i < 4 * shape[0] * shape[1]; i++) {
        int64_t token = i % 4;
        int64_t head = i / 4 % shape[0];
        int64_t feature = i / 4 / shape[0];
        double want = 0;
        for (int64_t k = 0; k < shape[2]; k++)
            want +=
                guarded_get(x, token / 2, token % 2, head, k) * guarded_get(w, 0, head, feature, k);
        assert_true(fabs(guarded_get(y, token / 2, token % 2, head, feature) - want) <=
                    number_rounding(BSK_BF16, want) + 1e-4);
    }
}

/* For NVFP4, it first rounds the values to some that quantising keeps. */
static bsk_weight weight_of(const struct guarded_tensor *values, bsk_dtype dtype) {
    bsk_weight weight;
    bsk_weight_spec spec = bsk_dense_spec(values->host);
    uint16_t *data = values->host.data;
    for (int64_t i = 0; dtype == BSK_NVFP4 && i < tensor_elements(&values->host); i++)
        number_store(&data[i], BSK_BF16, e2m1_decode(i % 8 ? data[i] % 16 : 7) / 4);
    spec.dtype = dtype;
    assert_ok(bsk_weight_create(target.client, &spec, &weight));
    return weight;
}

/* Each stage is checked from the stored output of the one before. */
static void check_whole_step(bsk_dtype weights) {
    enum { KV, SLOTS, Q, Y, W_UK, W_UV, OPERANDS };
    enum { HEADS = 3, LENGTH = 20 };
    const struct mla_case shape = {2, 2, HEADS, LENGTH, BSK_BF16, CACHE_APART, 16, .q_apart = true};
    struct mla_problem problem;
    struct guarded_tensor m[OPERANDS];
    assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
    create(&m[KV], BSK_BF16, 3, (int64_t[]){2, 2, CHANNELS}, 2);
    create(&m[SLOTS], BSK_I32, 2, (int64_t[]){2, 2}, 0);
    create(&m[Q], BSK_BF16, 4, (int64_t[]){2, 2, HEADS, 8}, 3);
    create(&m[Y], BSK_BF16, 4, (int64_t[]){2, 2, HEADS, 24}, 0);
    create(&m[W_UK], BSK_BF16, 3, (int64_t[]){HEADS, LATENT, 8}, 4);
    create(&m[W_UV], BSK_BF16, 3, (int64_t[]){HEADS, 24, LATENT}, 5);
    for (int i = 0; i < 4; i++) { /* only the reference's copy of the cache gets the new tokens */
        int64_t page = (int64_t)guarded_get(&problem.page_table, 0, 0, i / 2, 1);
        int64_t place = LENGTH - 16 - 2 + i % 2;
        put(&m[SLOTS], i / 2, i % 2, (double)(page * 16 + place));
        memcpy(guarded_at(&problem.plain.latent, 0, page, place, 0),
               guarded_at(&m[KV], 0, i / 2, i % 2, 0), 2 * LATENT);
        memcpy(guarded_at(&problem.plain.rope, 0, page, place, 0),
               guarded_at(&m[KV], 0, i / 2, i % 2, LATENT), 2 * ROPE);
    }

    bsk_mla_append append = bsk_mla_append_job(m[KV].shared, m[SLOTS].shared, problem.job.cache);
    append.cache_rope = problem.job.cache_rope;
    bsk_mla_step step = bsk_mla_step_job(&append, m[Q].shared, weight_of(&m[W_UK], weights),
                                         &problem.job, weight_of(&m[W_UV], weights), m[Y].shared);
    double seconds[] = {-1, -1};
    bsk_ticket ticket;
    assert_ok(bsk_submit(target.client, (const bsk_job *[]){&step.job}, 1,
                         &(bsk_submit_options){sizeof(bsk_submit_options), seconds}, &ticket));
    assert_ok(bsk_wait(target.client, ticket, BSK_FOREVER));
    assert_true(seconds[0] > 0 && seconds[1] == -1);

    struct guarded_tensor attended;
    assert_works(guarded_refresh(&problem.q.latent, "q", &error) &&
                 guarded_refresh(&m[Y], "y", &error) &&
                 guarded_download(&problem.out, "out", &attended, &error));
    check_by_head(&m[Q], &m[W_UK], &problem.q.latent);
    assert_works(mla_problem_check(&problem, ALL, NULL, &error));
    check_by_head(&attended, &m[W_UV], &m[Y]);

    put(&problem.lengths, 0, 1, 33);
    assert_refused(bsk_run(target.client, &step.job), BSK_INVALID,
                   "job 0: sequence 1 has length 33");
    guarded_destroy(&attended);
    for (int i = 0; i < OPERANDS; i++)
        guarded_destroy(&m[i]);
    mla_problem_destroy(&problem);
}

TEST(the_whole_step) {
    check_whole_step(BSK_BF16);
}

TEST(the_whole_step_with_nvfp4_projections) {
    check_whole_step(BSK_NVFP4);
}

/* One page repeats through a million tokens, so the answer is that page's, with a larger lse. */
TEST(the_longest_sequence) {
    enum { PAGE = 1024, LONGEST = 1 << 20 };
    const struct mla_case shape = {1, 1, 1, PAGE, BSK_BF16, .page_size = PAGE};
    struct mla_problem problem;
    assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
    problem.job.page_table.shape[1] = 2 * LONGEST / PAGE;
    problem.job.page_table.stride[1] = 0;
    put(&problem.lengths, 0, 0, LONGEST + 1);
    assert_refused(bsk_run(target.client, &problem.job.job), BSK_INVALID, "0 to 1048576");
    put(&problem.lengths, 0, 0, LONGEST);
    assert_ok(bsk_run(target.client, &problem.job.job));

    put(&problem.lengths, 0, 0, PAGE);
    assert_works(guarded_refresh(&problem.lse, "lse", &error));
    put(&problem.lse, 0, 0, guarded_get(&problem.lse, 0, 0, 0, 0) - log((double)LONGEST / PAGE));
    assert_works(mla_problem_check(&problem, ALL, NULL, &error));
    mla_problem_destroy(&problem);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(append_writes_each_format_byte_for_byte),
        cmocka_unit_test(the_same_job_follows_growing_sequences),
        cmocka_unit_test(a_bad_index_fails_only_its_job),
        cmocka_unit_test(a_failed_job_skips_the_rest),
        cmocka_unit_test(a_nan_in_use_is_not_hidden),
        cmocka_unit_test(an_fp8_cache_may_be_typed_as_e4m3),
        cmocka_unit_test(fp8_with_scales_far_from_one),
        cmocka_unit_test(fp8_with_scales_that_are_no_powers_of_two),
        cmocka_unit_test(wrong_operands_are_named),
        cmocka_unit_test(the_whole_step),
        cmocka_unit_test(the_whole_step_with_nvfp4_projections),
        cmocka_unit_test(the_longest_sequence),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
