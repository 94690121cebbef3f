/* Direct mode: jobs that run in the client give what served jobs give, and need no daemon. */
#include "tests/support/direct.h"
#include "client/bskctl/tune/choices.h"
#include "kernels/direct/library.h"
#include "tests/support/gemm_cases.h"
#include "tests/support/rowwise.h"
#include "verify/mla_reference.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

enum { SAME_BITS_TOKENS = 128, CACHES = 4, EFFORT = 1 << 16 };

static struct memory_target target;
static struct random draws = {1};

static const struct {
    enum weight_kind weight;
    struct format_case format;
    int64_t block;  /* if not the case's own */
    double density; /* of those blocks, over the case's */
} weight_formats[] = {
    {WEIGHT_IN_BUFFER},
    {WEIGHT_DENSE},
    {WEIGHT_BSR},
    {WEIGHT_BSR, .block = 16, 0.25},
    {WEIGHT_BSR, .block = 1, 0.5},
    {WEIGHT_BSR, .block = 1, 0.01},
    {WEIGHT_BSR, {.sparsity = GIVEN_2_4}},
    {WEIGHT_DENSE, {BSK_E4M3, .w_scales = ROW_SCALES, ROW_SCALES}},
    {WEIGHT_BSR, {BSK_E4M3, .w_scales = BLOCK_SCALES, BLOCK_SCALES}},
    {WEIGHT_DENSE, {BSK_I8, PRUNED_TO_2_4, .w_scales = ROW_SCALES, ROW_SCALES}},
    {WEIGHT_DENSE, {BSK_NVFP4, .quantised = true}},
    {WEIGHT_DENSE, {BSK_INT4, .quantised = true, .group_size = 32, .zero_points = true}},
    {WEIGHT_BSR, {BSK_INT4, PRUNED_TO_2_4, .quantised = true}},
    {WEIGHT_DENSE, {BSK_MXFP4, .quantised = true}},
    {WEIGHT_DENSE, {BSK_I8_A16}},
    {WEIGHT_BSR, {BSK_E4M3_A16, .w_scales = BLOCK_SCALES}},
};

/* Runs it served and then directly, which leaves its result in the output. */
static void assert_same_bits(const bsk_job *job, const struct guarded_tensor *output) {
    struct checksum direct;
    assert_ok(bsk_run(target.client, job));
    struct checksum served = take_checksum(output);
    assert_ok(run_direct(target.client, job));
    assert_works(guarded_checksum(output, &direct, &error));
    assert_string_equal(direct.text, served.text);
}

static void run_case(struct gemm_case shape, size_t format) {
    struct gemm_problem problem;
    shape.weight = weight_formats[format].weight;
    shape.format = weight_formats[format].format;
    shape.stays_sparse = true;
    if (weight_formats[format].block) {
        shape.block_rows = shape.block_cols = weight_formats[format].block;
        shape.density *= weight_formats[format].density;
    }
    if (dtype_is_8_bit(shape.format.dtype))
        shape.x = (struct placement){0, shape.x.padding, 0, shape.x.offset};
    assert_works(gemm_problem_create(target, &shape, format, &problem, &error));
    map_problem(&problem);
    if (shape.tokens <= SAME_BITS_TOKENS)
        assert_same_bits(&problem.job.job, &problem.y);
    else
        assert_ok(run_direct(target.client, &problem.job.job));
    assert_works(gemm_problem_check(&problem, 1, &error) ||
                 fail_within(&error, "format %zu", format));
    gemm_problem_destroy(&problem);
}

/* A cpu device runs the same code either way, so a sample is enough there. */
TEST(table_case) {
    size_t sample = (size_t)random_below(&draws, COUNT_OF(weight_formats));
    for (size_t format = 0; format < COUNT_OF(weight_formats); format++)
        if (backend_is_gpu() || format == sample)
            run_case(*(const struct gemm_case *)*state, format);
}

/* A GPU's kernels sum in different orders, so the bits show which one ran. */
TEST(a_tuned_handles_choices_are_used) {
    const struct gemm_case shape = {SIZE(200, 130, 2200), BLOCKS(64, 64, 0.6), .in = BSK_F16,
                                    .out = BSK_F32, .stays_sparse = true};
    struct gemm_problem problem;
    struct choices choices;
    bool some_differ = false;
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error) &&
                 choices_get(target.client, problem.job.weight, &choices, &error));
    assert_ok(bsk_weight_publish(target.client, problem.job.weight, "tuned", 0));
    assert_ok(bsk_run(target.client, &problem.job.job));
    struct checksum untuned = take_checksum(&problem.y);
    for (size_t i = 0; i < choices.candidate_count; i++) {
        bsk_gemm job = problem.job;
        assert_ok(bsk_weight_open(target.client, "tuned", &job.weight));
        assert_works(choices_force(target.client, job.weight, choices.candidates[i], &error));
        assert_ok(bsk_weight_map(target.client, job.weight));
        assert_same_bits(&job.job, &problem.y);
        some_differ |= strcmp(take_checksum(&problem.y).text, untuned.text) != 0;
        assert_ok(bsk_weight_close(target.client, job.weight));
    }
    assert_int_equal(some_differ, backend_is_gpu());
    gemm_problem_destroy(&problem);
}

/* ---- The other operations ---- */

static const struct placement plain, awkward = {.transposed = true, .padding = 1, .offset = 1};

static struct guarded_tensor output(bsk_dtype dtype, int rank, const int64_t *shape,
                                    struct placement placement) {
    struct guarded_tensor guarded;
    assert_works(guarded_create(target, dtype, rank, shape, placement, &guarded, &error) &&
                 guarded_upload(&guarded, &error));
    return guarded;
}

static struct guarded_tensor input(int rank, const int64_t *shape, struct placement placement) {
    struct guarded_tensor guarded = output(BSK_BF16, rank, shape, placement);
    guarded_randomise(&guarded, &draws);
    assert_works(guarded_upload(&guarded, &error));
    return guarded;
}

static void destroy_all(struct guarded_tensor *operands, size_t count) {
    while (count)
        guarded_destroy(&operands[--count]);
}

TEST(row_wise_jobs) {
    enum { X, GAIN, Y, Q, SCALES, OPERANDS };
    const int64_t shape[] = {5, 300};
    for (int is_awkward = 0; is_awkward < 2; is_awkward++) {
        struct placement placement = is_awkward ? awkward : plain;
        struct guarded_tensor m[OPERANDS] = {input(2, shape, placement),
                                             input(1, shape + 1, placement),
                                             output(BSK_F16, 2, shape, placement),
                                             output(is_awkward ? BSK_I8 : BSK_E4M3, 2, shape,
                                                    (struct placement){.offset = is_awkward}),
                                             output(BSK_F32, 2, (int64_t[]){5, 3}, placement)};
        bsk_rms_norm norm = bsk_rms_norm_job(m[X].shared, m[GAIN].shared, 0.25F, m[Y].shared);
        assert_same_bits(&norm.job, &m[Y]);
        assert_works(guarded_refresh(&m[Y], "y", &error));
        assert_normed(&m[X], &m[GAIN], &m[Y], norm.epsilon);

        bsk_quantise quantise = bsk_quantise_job(m[X].shared, m[Q].shared, m[SCALES].shared);
        assert_same_bits(&quantise.job, &m[Q]);
        assert_same_bits(&quantise.job, &m[SCALES]);
        destroy_all(m, OPERANDS);
    }
}

TEST(gated_gemm) {
    struct gemm_problem problem;
    small_problem(target, &problem);
    map_problem(&problem);
    struct guarded_tensor y =
        output(BSK_BF16, 2, (int64_t[]){problem.shape.tokens, problem.shape.features / 2}, awkward);
    bsk_gated_gemm gated = bsk_gated_gemm_job(&problem.job, y.shared);
    assert_ok(run_direct(target.client, &gated.job));
    assert_right(&problem);
    assert_works(guarded_upload(&y, &error));
    assert_same_bits(&gated.job, &y);
    guarded_destroy(&y);
    gemm_problem_destroy(&problem);
}

TEST(mla_decode) {
    for (int i = 0; i < 2 * CACHES; i++) {
        const struct mla_case shape = {3,
                                       2,
                                       i % 2 ? 40 : 8,
                                       130,
                                       i % 3 ? BSK_BF16 : BSK_F16,
                                       (enum cache_kind)(i / 2),
                                       32,
                                       .uneven = true};
        struct mla_problem problem;
        assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
        assert_ok(run_direct(target.client, &problem.job.job));
        assert_works(mla_problem_check(&problem, EFFORT, NULL, &error));
        assert_same_bits(&problem.job.job, &problem.out);
        mla_problem_destroy(&problem);
    }
}

static struct guarded_tensor slots_from(int32_t first, int32_t step, int64_t count) {
    struct guarded_tensor slots = output(BSK_I32, 1, &count, plain);
    for (int32_t i = 0; i < count; i++)
        ((int32_t *)slots.host.data)[i] = first + i * step;
    assert_works(guarded_upload(&slots, &error));
    return slots;
}

TEST(mla_append) {
    enum { KV, SLOTS, CACHE, OPERANDS };
    const int64_t widths[] = {CHANNELS, cache_token_bytes(CACHE_FP8),
                              cache_token_bytes(CACHE_NVFP4)};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        struct guarded_tensor m[OPERANDS] = {
            input(2, (int64_t[]){6, CHANNELS}, plain), slots_from(-1, 5, 6),
            output(i ? BSK_U8 : BSK_BF16, 3, (int64_t[]){2, 16, widths[i]}, plain)};
        bsk_mla_append append = bsk_mla_append_job(m[KV].shared, m[SLOTS].shared, m[CACHE].shared);
        assert_same_bits(&append.job, &m[CACHE]);
        destroy_all(m, OPERANDS);
    }
}

static bsk_weight mapped_weight_of(const struct guarded_tensor *values) {
    bsk_weight weight;
    bsk_weight_spec spec = bsk_dense_spec(values->host);
    assert_ok(bsk_weight_create(target.client, &spec, &weight));
    assert_ok(bsk_weight_map(target.client, weight));
    return weight;
}

/* The direct step goes first, so that it finds nothing that the served one has left. */
TEST(mla_step) {
    enum { KV, SLOTS, Q, Y, W_UK, W_UV, OPERANDS };
    enum { HEADS = 3 };
    const struct mla_case shape = {1, 2, HEADS, 16, BSK_BF16, CACHE_APART, 16, .q_apart = true};
    struct mla_problem problem;
    assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
    struct guarded_tensor m[OPERANDS] = {input(2, (int64_t[]){2, CHANNELS}, plain),
                                         slots_from(14, 1, 2),
                                         input(4, (int64_t[]){1, 2, HEADS, 8}, plain),
                                         output(BSK_BF16, 4, (int64_t[]){1, 2, HEADS, 24}, plain),
                                         input(3, (int64_t[]){HEADS, LATENT, 8}, plain),
                                         input(3, (int64_t[]){HEADS, 24, LATENT}, plain)};
    bsk_mla_append append = bsk_mla_append_job(m[KV].shared, m[SLOTS].shared, problem.job.cache);
    append.cache_rope = problem.job.cache_rope;
    bsk_mla_step step = bsk_mla_step_job(&append, m[Q].shared, mapped_weight_of(&m[W_UK]),
                                         &problem.job, mapped_weight_of(&m[W_UV]), m[Y].shared);
    assert_ok(run_direct(target.client, &step.job));
    struct checksum direct = take_checksum(&m[Y]);
    assert_ok(bsk_run(target.client, &step.job));
    assert_string_equal(take_checksum(&m[Y]).text, direct.text);
    destroy_all(m, OPERANDS);
    mla_problem_destroy(&problem);
}

/* Every sequence is the first one's run of pages. */
TEST(a_decode_too_long_for_one_served_launch_is_done_whole) {
    enum { BATCH = 40 };
    const int32_t lengths[BATCH] = {backend_is_gpu() ? 1 << 18 : 256};
    const struct mla_case shape = {BATCH, 1, 2, 0, BSK_BF16, .page_size = 64, .lengths = lengths};
    struct mla_problem problem;
    assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
    problem.job.lengths.stride[0] = problem.lengths.host.stride[0] = 0;
    problem.job.page_table.stride[0] = problem.page_table.host.stride[0] = 0;
    problem.cached_tokens *= BATCH;
    assert_ok(run_direct(target.client, &problem.job.job));
    assert_works(mla_problem_check(&problem, 1 << 20, NULL, &error));

    int64_t launches = device_status("launches");
    assert_ok(bsk_run(target.client, &problem.job.job));
    assert_in_range(device_status("launches") - launches, 2, BATCH);
    mla_problem_destroy(&problem);
}

/* ---- Errors ---- */

/* Runs the jobs served, and gives their error. */
static struct error served_error(const bsk_job *const *jobs, size_t count) {
    struct error error;
    bsk_ticket ticket;
    bsk_status status = bsk_submit(target.client, jobs, count, NULL, &ticket);
    status = status ? status : bsk_wait(target.client, ticket, BSK_FOREVER);
    assert_int_not_equal(status, BSK_OK);
    error_set(&error, status, "%s", bsk_last_error());
    return error;
}

static void assert_same_error(bsk_status status, struct error served) {
    assert_int_equal(status, served.code);
    assert_string_equal(bsk_last_error(), served.text);
}

static void assert_refused_alike(const bsk_job *const *jobs, size_t count) {
    struct error served = served_error(jobs, count);
    assert_same_error(bsk_enqueue_direct(target.client, jobs, count, NULL), served);
}

#define assert_gemm_refused(change)                                                                \
    do {                                                                                           \
        bsk_gemm job = problem.job;                                                                \
        change;                                                                                    \
        assert_refused_alike((const bsk_job *[]){&counter.job.job, &job.job}, 2);                  \
    } while (0)

TEST(refusals_are_the_same_and_run_nothing) {
    struct gemm_problem problem;
    struct counter counter;
    const bsk_job *too_many[DIRECT_MOST_JOBS + 1];
    counter_create(target, &counter);
    small_problem(target, &problem);
    assert_refused(enqueue_direct(target.client, &problem.job.job, NULL), BSK_NOT_FOUND,
                   "bsk_weight_map()");
    map_problem(&problem);
    assert_gemm_refused(job.x.shape[1]--);
    assert_gemm_refused(job.x.dtype = BSK_BF16);
    assert_gemm_refused(job.x.dtype = (bsk_dtype)99);
    assert_gemm_refused(job.x.rank = 9);
    assert_gemm_refused(job.x.shape[0] = -1);
    assert_gemm_refused(job.x.stride[0] = -1);
    assert_gemm_refused(job.x.data = NULL);
    assert_gemm_refused(job.y.stride[0] = 0);
    assert_gemm_refused(job.x.data = job.y.data);
    assert_gemm_refused(job.w = job.x);
    assert_gemm_refused(job.weight.id = 0);
    assert_gemm_refused(job.activation = (bsk_activation)99);
    assert_gemm_refused(job.flags = 1U << 20);
    assert_gemm_refused(job.job.size = 8);
    assert_gemm_refused(job.job.op = (bsk_op)99);
    bsk_gemm odd = problem.job; /* served, this one also gives the offset in its buffer */
    odd.x.data = (char *)odd.x.data + 1;
    assert_refused(enqueue_direct(target.client, &odd.job, NULL), BSK_INVALID,
                   "misaligned for f16");
    for (size_t i = 0; i < COUNT_OF(too_many); i++)
        too_many[i] = &counter.job.job;
    assert_refused_alike(too_many, COUNT_OF(too_many));
    assert_refused_alike(too_many, 0);
    assert_refused_alike(NULL, 1);
    assert_refused_alike((const bsk_job *[]){&counter.job.job, NULL}, 2);
    wait_for_stream();
    assert_int_equal(counter_read(&counter), 0);

    assert_ok(bsk_enqueue_direct(target.client, too_many, DIRECT_MOST_JOBS, NULL));
    wait_for_stream();
    assert_int_equal(counter_read(&counter), DIRECT_MOST_JOBS);
    assert_ok(bsk_weight_close(target.client, problem.job.weight));
    assert_refused(enqueue_direct(target.client, &problem.job.job, NULL), BSK_NOT_FOUND, "handle");
    gemm_problem_destroy(&problem);
    counter_destroy(&counter);
}

/* A GPU finds it after the call has returned, so bsk_check() or the next call reports it. */
static void assert_fails_alike(const bsk_job *good, const bsk_job *bad) {
    const bsk_job *jobs[] = {good, bad};
    struct error served = served_error(jobs, 2);
    for (int by_check = 0; by_check < 2; by_check++) {
        bsk_status status = bsk_enqueue_direct(target.client, jobs, 2, NULL);
        if (backend_is_gpu()) {
            assert_ok(status);
            wait_for_stream();
            status =
                by_check ? bsk_check(target.client) : enqueue_direct(target.client, good, NULL);
        }
        assert_same_error(status, served);
        assert_ok(run_direct(target.client, good));
    }
}

TEST(a_bad_index_gives_the_same_error_once) {
    const struct mla_case shape = {3, 1, 8, 100, BSK_BF16, .page_size = 32};
    struct mla_problem problem;
    struct failing_job failing;
    struct counter counter;
    counter_create(target, &counter);
    failing_job_create(target, &failing);
    assert_fails_alike(&counter.job.job, &failing.job.job);

    assert_works(mla_problem_create(target, &shape, 1, &problem, &error));
    *(int32_t *)guarded_at(&problem.page_table, 0, 0, 1, 3) = 12;
    assert_works(guarded_upload(&problem.page_table, &error));
    assert_fails_alike(&counter.job.job, &problem.job.job);
    mla_problem_destroy(&problem);
    failing_job_destroy(&failing);
    counter_destroy(&counter);
}

/* ---- Calls ---- */

typedef bsk_status enqueuer(bsk_client *, const bsk_job *const *, size_t, bsk_stream);

static void assert_goes_either_way(enqueuer *enqueue, const struct gemm_problem *mapped,
                                   const struct gemm_problem *unmapped) {
    const bsk_job *jobs[] = {&mapped->job.job, &unmapped->job.job};
    int64_t served = device_status("jobs");
    assert_ok(enqueue(target.client, jobs, 1, NULL));
    wait_for_stream();
    assert_right(mapped);
    assert_int_equal(device_status("jobs"), served);
    if (!backend_is_gpu()) { /* a served job's stream is CUDA's */
        struct error no_stream;
        bsk_status status = enqueue(target.client, jobs + 1, 1, NULL);
        error_set(&no_stream, status, "%s", bsk_last_error());
        assert_contains(no_stream.text, "CUDA");
        assert_same_error(enqueue(target.client, jobs, 2, NULL), no_stream);
        return;
    }
    assert_ok(enqueue(target.client, jobs, 2, NULL));
    wait_for_stream();
    assert_right(mapped);
    assert_right(unmapped);
    assert_eventually(device_status("jobs") == served + 2);
}

TEST(only_lists_whose_weights_are_all_mapped_go_direct) {
    struct gemm_problem mapped;
    struct gemm_problem unmapped;
    small_problem(target, &mapped);
    small_problem(target, &unmapped);
    map_problem(&mapped);
    assert_goes_either_way(bsk_enqueue, &mapped, &unmapped);
    assert_goes_either_way(bsk_dispatch, &mapped, &unmapped);
    assert_ok(bsk_check(target.client));
    gemm_problem_destroy(&mapped);
    gemm_problem_destroy(&unmapped);
}

enum { THREADS = 4, ROUNDS = 30 };

/* Each round has a handle of its own, so mappings come and go beside other threads' jobs. */
static void *map_run_and_close(void *problem) {
    bsk_gemm job = ((struct gemm_problem *)problem)->job;
    for (int round = 0; round < ROUNDS; round++)
        if (bsk_weight_open(target.client, "common", &job.weight) ||
            bsk_weight_map(target.client, job.weight) ||
            enqueue_direct(target.client, &job.job, NULL) ||
            bsk_weight_close(target.client, job.weight))
            return strdup(bsk_last_error());
    return NULL;
}

TEST(threads_run_at_once) {
    const struct gemm_case shape = {SIZE(THREADS, 130, 2200), BLOCKS(16, 16, 0.2), F16};
    struct gemm_problem problem;
    struct gemm_problem tokens[THREADS];
    pthread_t threads[THREADS];
    void *failures[THREADS];
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    assert_ok(bsk_weight_publish(target.client, problem.job.weight, "common", 0));
    for (int i = 0; i < THREADS; i++) {
        tokens[i] = gemm_problem_tokens(&problem, i, 1);
        assert_false(pthread_create(&threads[i], NULL, map_run_and_close, &tokens[i]));
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], &failures[i]);
    for (int i = 0; i < THREADS; i++)
        if (failures[i])
            fail_test("thread %d: %s", i, (char *)failures[i]);
    wait_for_stream();
    assert_right(&problem);
    gemm_problem_destroy(&problem);
}

static void use_the_parents_client(void *problem) {
    const bsk_gemm *job = &((struct gemm_problem *)problem)->job;
    assert_refused(enqueue_direct(target.client, &job->job, NULL), BSK_UNAVAILABLE, "fork");
    assert_refused(bsk_enqueue(target.client, &(const bsk_job *){&job->job}, 1, NULL),
                   BSK_UNAVAILABLE, "fork");
    assert_refused(bsk_weight_map(target.client, job->weight), BSK_UNAVAILABLE, "fork");
}

TEST(a_forked_child_is_refused) {
    struct gemm_problem problem;
    small_problem(target, &problem);
    map_problem(&problem);
    assert_int_equal(child_wait(child_start(geteuid(), use_the_parents_client, &problem)), 0);
    assert_right_directly(&problem);
    gemm_problem_destroy(&problem);
}

/* ---- With a daemon of their own ---- */

static bool kernels_are_loaded(void) {
    return dlopen(DIRECT_LIBRARY_FILE, RTLD_NOW | RTLD_NOLOAD) != NULL;
}

TEST(the_kernels_are_loaded_only_when_they_are_needed) {
    struct memory_target own = ((struct daemon *)*state)->target;
    struct gemm_problem problem;
    assert_serves(own);
    assert_ok(bsk_check(own.client));
    assert_ok(bsk_trim(own.client));
    small_problem(own, &problem);
    assert_false(kernels_are_loaded());
    map_problem(&problem);
    assert_true(kernels_are_loaded());
    gemm_problem_destroy(&problem);
}

static void outlive_the_daemon(int signal) {
    struct daemon *daemon = daemon_start("", "");
    struct gemm_problem problem;
    small_problem(daemon->target, &problem);
    map_problem(&problem);
    daemon_kill(daemon, signal);
    assert_right_directly(&problem);
    assert_ok(bsk_dispatch(daemon->target.client, &(const bsk_job *){&problem.job.job}, 1, NULL));
    wait_for_stream();
    assert_right(&problem);
    assert_int_equal(bsk_run(daemon->target.client, &problem.job.job), BSK_UNAVAILABLE);
    assert_right_directly(&problem);
    gemm_problem_destroy(&problem);
    daemon_forget(daemon);
}

TEST(jobs_go_on_without_the_daemon) {
    outlive_the_daemon(SIGTERM);
    outlive_the_daemon(SIGKILL);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest first[] = {
        WITH_DAEMON(the_kernels_are_loaded_only_when_they_are_needed),
        cmocka_unit_test(jobs_go_on_without_the_daemon),
    };
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tuned_handles_choices_are_used),
        cmocka_unit_test(row_wise_jobs),
        cmocka_unit_test(gated_gemm),
        cmocka_unit_test(mla_decode),
        cmocka_unit_test(mla_append),
        cmocka_unit_test(mla_step),
        cmocka_unit_test(a_decode_too_long_for_one_served_launch_is_done_whole),
        cmocka_unit_test(refusals_are_the_same_and_run_nothing),
        cmocka_unit_test(a_bad_index_gives_the_same_error_once),
        cmocka_unit_test(only_lists_whose_weights_are_all_mapped_go_direct),
        cmocka_unit_test(threads_run_at_once),
        cmocka_unit_test(a_forked_child_is_refused),
    };
    int failures = cmocka_run_group_tests(first, NULL, NULL);
    return run_with_table(table_case, tests, COUNT_OF(tests), &target) || failures;
}
