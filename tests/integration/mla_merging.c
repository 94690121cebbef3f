/* MLA's jobs of several clients in one launch. A cohort, with a long wait, makes them meet. */
#include "tests/support/daemon.h"
#include "tests/support/jobs.h"
#include "verify/mla_reference.h"

enum { CLIENTS = 4, PAGE = 16, KEY = 64, CHOSEN = 70, MOST_JOBS = 7, EFFORT = 1 << 14 };
enum { KV, SLOTS, COS_SIN, INDEX_Q, WEIGHTS, KEYS, SCORES, TENSORS };

static struct memory_target target;

/* A GEMM starts it. Then comes a dense decode, or all that leads to a sparse one. */
struct step {
    bsk_client *client;
    struct gemm_problem first;
    struct mla_problem problem;
    struct guarded_tensor tensors[TENSORS];
    bsk_mla_append append;
    bsk_mla_rope_append rope;
    bsk_indexer_scores indexer;
    bsk_top_k top;
    const bsk_job *jobs[MOST_JOBS];
    size_t count;
};

static void add_sparse_jobs(struct memory_target own, struct step *step) {
    const bsk_mla_decode *dense = &step->problem.job;
    int64_t batch = dense->q.shape[0];
    int64_t longest = dense->page_table.shape[1] * PAGE;
    const bsk_tensor shapes[TENSORS] = {
        [KV] = {NULL, BSK_BF16, 3, {batch, 1, CHANNELS}},
        [SLOTS] = {NULL, BSK_I32, 2, {batch, 1}}, /* which stay -1 */
        [COS_SIN] = {NULL, BSK_F32, 2, {longest, ROPE}},
        [INDEX_Q] = {NULL, BSK_BF16, 4, {batch, 1, 8, KEY}},
        [WEIGHTS] = {NULL, BSK_F32, 3, {batch, 1, 8}},
        [KEYS] = {NULL, BSK_BF16, 4, {dense->cache.shape[0], PAGE, 1, KEY}},
        [SCORES] = {NULL, BSK_F32, 3, {batch, 1, longest}}};
    bsk_tensor t[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        assert_works(guarded_create(own, shapes[i].dtype, shapes[i].rank, shapes[i].shape,
                                    (struct placement){0}, &step->tensors[i], &error));
        if (i != SLOTS)
            guarded_randomise(&step->tensors[i], &(struct random){(uint64_t)(batch + i)});
        assert_works(guarded_upload(&step->tensors[i], &error));
        t[i] = step->tensors[i].shared;
    }
    step->append = bsk_mla_append_job(t[KV], t[SLOTS], dense->cache);
    step->rope = bsk_mla_rope_append_job((bsk_tensor){0}, t[KV], t[COS_SIN], dense->cache,
                                         dense->page_table, dense->lengths);
    step->indexer = bsk_indexer_scores_job(t[INDEX_Q], t[WEIGHTS], t[KEYS], dense->page_table,
                                           dense->lengths, 1, t[SCORES]);
    step->top = bsk_top_k_job(t[SCORES], step->problem.indices.shared);
    step->top.page_table = dense->page_table;
    step->top.page_size = PAGE;
    step->jobs[step->count++] = &step->append.job;
    step->jobs[step->count++] = &step->rope.job;
    step->jobs[step->count++] = &step->indexer.job;
    step->jobs[step->count++] = &step->top.job;
}

/* The clients have different batches and lengths. */
static void step_create(struct mla_case shape, int index, struct step *step) {
    struct memory_target own = connect_default();
    *step = (struct step){own.client};
    small_problem(own, &step->first);
    if (index == 0)
        assert_ok(bsk_weight_publish(own.client, step->first.job.weight, "first", 0));
    assert_ok(bsk_weight_open(own.client, "first", &step->first.job.weight));
    step->jobs[step->count++] = &step->first.job.job;
    shape.batch = 1 + index % 3;
    shape.length = (backend_is_gpu() ? 1500 : 40) * index + 30;
    shape.page_size = PAGE;
    assert_works(mla_problem_create(own, &shape, (uint64_t)index, &step->problem, &error));
    if (shape.list)
        add_sparse_jobs(own, step);
    step->jobs[step->count++] = mla_problem_job(&step->problem);
}

static void step_destroy(struct step *step) {
    for (int i = 0; i < TENSORS; i++)
        guarded_destroy(&step->tensors[i]);
    gemm_problem_destroy(&step->first);
    mla_problem_destroy(&step->problem);
    bsk_disconnect(step->client);
}

/* The daemon has it once this returns. */
static bsk_ticket step_submit(const struct step *step) {
    bsk_ticket ticket;
    assert_ok(bsk_submit(step->client, step->jobs, step->count, NULL, &ticket));
    assert_ok(bsk_weight_get_info(step->client, step->first.job.weight,
                                  &(bsk_weight_info){sizeof(bsk_weight_info)}));
    return ticket;
}

/* Of its result, which it checks. */
static struct checksum checked_bits(struct step *step) {
    struct mla_problem *problem = &step->problem;
    struct checksum bits;
    if (problem->shape.list)
        assert_works(
            guarded_refresh(&problem->indices, "the indices", &error) &&
            guarded_refresh(problem->shape.cache ? &problem->quantised : &problem->plain.latent,
                            "the cache", &error));
    assert_works(guarded_checksum(&problem->out, &bits, &error) &&
                 mla_problem_check(problem, EFFORT, NULL, &error));
    return bits;
}

/* With a `cause`, one client has a bad page. */
static void check_merging(struct mla_case shape, const char *cause) {
    enum { BAD = 1 };
    static struct step steps[CLIENTS];
    struct checksum alone[CLIENTS];
    bsk_ticket tickets[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        step_create(shape, i, &steps[i]);
        assert_ok(bsk_wait(steps[i].client, step_submit(&steps[i]), BSK_FOREVER));
        alone[i] = checked_bits(&steps[i]);
        steps[i].first.job.flags = BSK_GEMM_STARTS_STEP;
    }
    if (cause) {
        *(int32_t *)guarded_at(&steps[BAD].problem.page_table, 0, 0, 1, 0) = -7;
        assert_works(guarded_upload(&steps[BAD].problem.page_table, &error));
    }
    assert_ok(bsk_run(steps[0].client, steps[0].jobs[0])); /* so that the others wait for it */
    int64_t launches = device_status("launches");
    for (int i = CLIENTS; i--;)
        tickets[i] = step_submit(&steps[i]);
    for (int i = 0; i < CLIENTS; i++) {
        bsk_status status = bsk_wait(steps[i].client, tickets[i], BSK_FOREVER);
        if (cause && i == BAD) {
            assert_refused(status, BSK_INVALID, cause);
            continue;
        }
        assert_ok(status);
        assert_string_equal(checked_bits(&steps[i]).text, alone[i].text);
    }
    assert_int_equal(device_status("launches") - launches, steps->count);
    for (int i = 0; i < CLIENTS; i++)
        step_destroy(&steps[i]);
}

TEST(decodes_merge_on_every_kernel_and_no_bit_changes) {
    const int64_t heads[] = {16, 32, 128};
    for (int i = 0; i < 12; i++)
        check_merging((struct mla_case){.tokens = 1,
                                        heads[i % 3],
                                        .dtype = i % 2 ? BSK_F16 : BSK_BF16,
                                        (enum cache_kind)(i / 3),
                                        .flags = i % 4 < 2 ? 0 : BSK_MLA_NO_WAIT},
                      NULL);
}

TEST(sparse_attention_merges_at_every_job) {
    check_merging((struct mla_case){.tokens = 1, 128, .dtype = BSK_BF16, CACHE_FP8, .list = CHOSEN},
                  NULL);
    check_merging((struct mla_case){.tokens = 1, 16, .dtype = BSK_BF16, .list = CHOSEN}, NULL);
}

TEST(a_bad_page_fails_one_client) {
    struct mla_case shape = {.tokens = 1, 64, .dtype = BSK_BF16};
    check_merging(shape, "job 1: sequence 1 uses page -7");
    shape.list = CHOSEN;
    check_merging(shape, "job 3: sequence 1 uses page -7");
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decodes_merge_on_every_kernel_and_no_bit_changes),
        cmocka_unit_test(sparse_attention_merges_at_every_job),
        cmocka_unit_test(a_bad_page_fails_one_client),
    };
    return run_with_daemon(tests, COUNT_OF(tests),
                           "[daemon]\ncohort_step_wait_us = 1000000\nslice_us = 1000000", &target);
}
