/* The jobs of a decoding step, in long plans and merged. The Python tests check their arithmetic.
 */
#include "tests/support/daemon.h"
#include "tests/support/jobs.h"
#include "verify/number.h"

enum { CLIENTS = 3, IDS = 16, PAGES = 2, PAGE_SIZE = 4, MOST_JOBS = 4096 };
enum { TOKENS, STATE, QKV, K_CACHE, V_CACHE, PAGE_TABLE, LENGTHS, CHOSEN, TENSORS };

static struct memory_target target;

/* One head of IDS channels, whose attention is its logits. */
struct step {
    bsk_client *client;
    struct guarded_tensor tensors[TENSORS];
    bsk_embedding embedding;
    bsk_gemm gemm;
    bsk_rope_append append;
    bsk_gqa_decode decode;
    bsk_sample sample;
};

static void set(const struct step *step, int tensor, int64_t row, int64_t col, double value) {
    const struct guarded_tensor *own = &step->tensors[tensor];
    number_store(guarded_at(own, 0, 0, row, col), own->host.dtype, value);
    assert_works(guarded_upload(own, &error));
}

static void publish_weight(const char *name, int64_t features) {
    const struct gemm_case shape = {WEIGHT_DENSE, 1, features, IDS, .in = BSK_F16, .out = BSK_F16};
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    assert_ok(bsk_weight_publish(target.client, problem.job.weight, name, 0));
    gemm_problem_destroy(&problem);
}

static bsk_weight weight_named(bsk_client *client, const char *name) {
    bsk_weight weight;
    assert_ok(bsk_weight_open(client, name, &weight));
    return weight;
}

static bsk_tensor head_of(bsk_tensor rows, int64_t index) {
    return (bsk_tensor){(uint16_t *)rows.data + index * IDS,
                        BSK_F16,
                        4,
                        {rows.shape[0], 1, 1, IDS},
                        {rows.stride[0], 0, 0, 1}};
}

static struct step step_create(int64_t batch) {
    const bsk_tensor shapes[TENSORS] = {
        [TOKENS] = {NULL, BSK_I32, 1, {batch}},
        [STATE] = {NULL, BSK_F16, 2, {batch, IDS}},
        [QKV] = {NULL, BSK_F16, 2, {batch, 3L * IDS}},
        [K_CACHE] = {NULL, BSK_F16, 4, {batch * PAGES, PAGE_SIZE, 1, IDS}},
        [V_CACHE] = {NULL, BSK_F16, 4, {batch * PAGES, PAGE_SIZE, 1, IDS}},
        [PAGE_TABLE] = {NULL, BSK_I32, 2, {batch, PAGES}},
        [LENGTHS] = {NULL, BSK_I32, 1, {batch}},
        [CHOSEN] = {NULL, BSK_I32, 1, {batch}}};
    struct memory_target own = connect_default();
    struct step step = {own.client};
    bsk_tensor t[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        assert_works(guarded_create(own, shapes[i].dtype, shapes[i].rank, shapes[i].shape,
                                    (struct placement){0}, &step.tensors[i], &error) &&
                     guarded_upload(&step.tensors[i], &error));
        t[i] = step.tensors[i].shared;
    }
    for (int64_t i = 0; i < batch * PAGES; i++) {
        set(&step, TOKENS, 0, i / PAGES, (double)(batch + i));
        set(&step, LENGTHS, 0, i / PAGES, 1);
        set(&step, PAGE_TABLE, i / PAGES, i % PAGES, (double)i);
    }
    step.embedding = bsk_embedding_job(weight_named(own.client, "table"), t[TOKENS], t[STATE]);
    step.gemm = bsk_gemm_job(weight_named(own.client, "qkv"), t[STATE], t[QKV]);
    step.gemm.flags = BSK_GEMM_STARTS_STEP;
    step.append =
        bsk_rope_append_job(head_of(t[QKV], 0), head_of(t[QKV], 1), head_of(t[QKV], 2),
                            (bsk_tensor){0}, t[K_CACHE], t[V_CACHE], t[PAGE_TABLE], t[LENGTHS]);
    step.decode = bsk_gqa_decode_job(step.append.q, t[K_CACHE], t[V_CACHE], t[PAGE_TABLE],
                                     t[LENGTHS], 1, head_of(t[STATE], 0));
    step.sample = bsk_sample_job(t[STATE], t[CHOSEN]);
    step.sample.temperature = 3;
    return step;
}

static void step_destroy(struct step *step) {
    for (int i = 0; i < TENSORS; i++)
        guarded_destroy(&step->tensors[i]);
    bsk_disconnect(step->client);
}

enum { STEP_JOBS = 5 };

/* The daemon has it once this returns. */
static bsk_ticket step_submit(const struct step *step) {
    const bsk_job *jobs[STEP_JOBS] = {&step->embedding.job, &step->gemm.job, &step->append.job,
                                      &step->decode.job, &step->sample.job};
    bsk_ticket ticket;
    assert_ok(bsk_submit(step->client, jobs, STEP_JOBS, NULL, &ticket));
    assert_ok(bsk_weight_get_info(step->client, step->gemm.weight,
                                  &(bsk_weight_info){sizeof(bsk_weight_info)}));
    return ticket;
}

static void publish_model(void) {
    publish_weight("table", IDS);
    publish_weight("qkv", 3L * IDS);
}

/* The second client's step has `value` in that tensor, and fails for `cause` until it is mended. */
static void assert_fails_alone(int tensor, double value, const char *cause) {
    struct step steps[CLIENTS];
    struct checksum alone[CLIENTS][2];
    bsk_ticket tickets[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) { /* each leaves the cohort before the next comes */
        steps[i] = step_create(i + 1);
        assert_ok(bsk_wait(steps[i].client, step_submit(&steps[i]), BSK_FOREVER));
        alone[i][0] = take_checksum(&steps[i].tensors[STATE]);
        alone[i][1] = take_checksum(&steps[i].tensors[CHOSEN]);
        step_destroy(&steps[i]);
    }
    for (int i = 0; i < CLIENTS; i++)
        steps[i] = step_create(i + 1);
    double good = number_load(guarded_at(&steps[1].tensors[tensor], 0, 0, 0, 0), BSK_I32);
    set(&steps[1], tensor, 0, 0, value);
    struct checksum ids = take_checksum(&steps[1].tensors[CHOSEN]);
    struct checksum cache = take_checksum(&steps[1].tensors[V_CACHE]);
    int64_t launches = device_status("launches");
    assert_ok(bsk_wait(steps[0].client, step_submit(&steps[0]), BSK_FOREVER)); /* so they wait */
    for (int i = CLIENTS; i--;)
        tickets[i] = step_submit(&steps[i]);
    assert_refused(bsk_wait(steps[1].client, tickets[1], BSK_FOREVER), BSK_INVALID, cause);
    assert_string_equal(take_checksum(&steps[1].tensors[CHOSEN]).text, ids.text);
    if (tensor == TOKENS) /* an append that itself fails may have written its other sequences */
        assert_string_equal(take_checksum(&steps[1].tensors[V_CACHE]).text, cache.text);
    for (int i = 0; i < CLIENTS; i += 2) {
        assert_ok(bsk_wait(steps[i].client, tickets[i], BSK_FOREVER));
        assert_string_equal(take_checksum(&steps[i].tensors[STATE]).text, alone[i][0].text);
        assert_string_equal(take_checksum(&steps[i].tensors[CHOSEN]).text, alone[i][1].text);
    }
    assert_int_equal(device_status("launches") - launches, 2 * STEP_JOBS); /* alone, then all */

    set(&steps[1], tensor, 0, 0, good);
    bsk_ticket again = step_submit(&steps[1]);
    for (int i = 0; i < CLIENTS; i += 2)
        step_destroy(&steps[i]);
    assert_ok(bsk_wait(steps[1].client, again, BSK_FOREVER));
    assert_string_equal(take_checksum(&steps[1].tensors[STATE]).text, alone[1][0].text);
    assert_string_equal(take_checksum(&steps[1].tensors[CHOSEN]).text, alone[1][1].text);
    step_destroy(&steps[1]);
}

TEST(steps_merge_at_every_job_and_a_bad_one_fails_alone) {
    publish_model();
    assert_fails_alone(TOKENS, IDS, "job 0: token 0 has id 16");
    assert_fails_alone(PAGE_TABLE, 4, "job 2: sequence 0 uses page 4");
    assert_fails_alone(LENGTHS, 9, "job 2: sequence 0 has length 9");
}

/* A GPU replays such a plan as a graph after a few runs. */
TEST(a_plan_that_runs_again_and_again_sees_its_operands_and_its_faults) {
    enum { ROUNDS = 12 };
    struct checksum expected[2];
    bsk_plan plan;
    publish_model();
    struct step step = step_create(2);
    const bsk_job *jobs[] = {&step.embedding.job, &step.gemm.job,      &step.append.job,
                             &step.decode.job,    &step.embedding.job, &step.gemm.job,
                             &step.append.job,    &step.decode.job,    &step.sample.job};
    for (int token = 0; token < 2; token++) {
        set(&step, TOKENS, 0, 1, token);
        assert_ok(bsk_wait(step.client, step_submit(&step), BSK_FOREVER));
        expected[token] = take_checksum(&step.tensors[STATE]);
    }
    assert_string_not_equal(expected[0].text, expected[1].text);
    take_checksum(&step.tensors[CHOSEN]); /* which puts back its first values */
    struct checksum unwritten = take_checksum(&step.tensors[CHOSEN]);
    assert_ok(bsk_plan_create(step.client, jobs, COUNT_OF(jobs), &plan));
    for (int round = 0; round < ROUNDS; round++) {
        set(&step, TOKENS, 0, 1, round % 2);
        assert_ok(bsk_plan_run(step.client, plan));
        assert_string_equal(take_checksum(&step.tensors[STATE]).text, expected[round % 2].text);
        assert_string_not_equal(take_checksum(&step.tensors[CHOSEN]).text, unwritten.text);
        set(&step, TOKENS, 0, 1, -1);
        assert_refused(bsk_plan_run(step.client, plan), BSK_INVALID, "job 0: token 1 has id -1");
        assert_string_equal(take_checksum(&step.tensors[CHOSEN]).text, unwritten.text);
    }
    assert_ok(bsk_plan_destroy(step.client, plan));
    step_destroy(&step);
}

TEST(a_plan_holds_thousands_of_jobs) {
    static const bsk_job *jobs[MOST_JOBS];
    struct counter counter;
    bsk_plan plan;
    publish_model();
    struct step step = step_create(1);
    counter_create(step.tensors->target, &counter);
    for (size_t i = 0; i < MOST_JOBS; i++)
        jobs[i] = i % 8 ? &counter.job.job : i % 16 ? &step.decode.job : &step.append.job;
    assert_ok(bsk_plan_create(step.client, jobs, MOST_JOBS, &plan));
    assert_ok(bsk_plan_run(step.client, plan));
    assert_int_equal(counter_read(&counter), MOST_JOBS / 8 * 7);
    assert_ok(bsk_plan_destroy(step.client, plan));

    /* So many of a job with many operands are more than one message holds. */
    size_t count = MOST_JOBS;
    for (size_t i = 0; i < MOST_JOBS; i++)
        jobs[i] = &step.append.job;
    for (bsk_status made; (made = bsk_plan_create(step.client, jobs, count, &plan)); count -= 128)
        assert_refused(made, BSK_LIMIT, "over the limit of 1048576");
    assert_in_range(count, 2048, MOST_JOBS - 1);
    counter_destroy(&counter);
    step_destroy(&step);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_merge_at_every_job_and_a_bad_one_fails_alone),
        cmocka_unit_test(a_plan_that_runs_again_and_again_sees_its_operands_and_its_faults),
        cmocka_unit_test(a_plan_holds_thousands_of_jobs),
    };
    return run_with_daemon(tests, COUNT_OF(tests),
                           "[daemon]\ncohort_step_wait_us = 1000000\nslice_us = 1000000", &target);
}
