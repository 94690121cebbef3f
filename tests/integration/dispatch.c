/* The plans that bsk_dispatch() keeps, and when it lets go of them. */
#include "tests/support/daemon.h"

#include <pthread.h>

#ifdef BSK_CUDA
#include "tests/support/cuda.h"
#endif

enum { MOST_PLANS = 2048, THREADS = 4, RUNS = 50, SHAPES = 20 };

static struct memory_target target;

static bsk_status dispatch(const bsk_gemm *gemm) {
    return bsk_dispatch_and_wait(target.client, (const bsk_job *[]){&gemm->job}, 1);
}

TEST(the_same_jobs_share_a_plan_until_their_memory_or_weight_goes) {
    struct gemm_problem problem;
    small_problem(target, &problem);
    for (int i = 0; i < 3; i++) {
        assert_ok(dispatch(&problem.job));
        assert_right(&problem);
    }
    assert_int_equal(device_status("plans"), 1);
    guarded_destroy(&problem.y);
    problem.y = (struct guarded_tensor){0};
    assert_int_equal(device_status("plans"), 0);
    gemm_problem_destroy(&problem);

    small_problem(target, &problem);
    assert_ok(dispatch(&problem.job));
    assert_ok(bsk_weight_close(target.client, problem.job.weight));
    assert_int_equal(device_status("plans"), 0);
    assert_refused(dispatch(&problem.job), BSK_NOT_FOUND, "no weight handle");
    gemm_problem_destroy(&problem);
}

TEST(it_keeps_only_so_many) {
    struct counter counter;
    counter_create(target, &counter);
    bsk_gemm job = counter.job;
    for (int i = 0; i < MOST_PLANS + 10; i++) {
        job.x.stride[0] = i; /* of an axis of length 1 */
        assert_ok(dispatch(&job));
    }
    assert_int_equal(counter_read(&counter), MOST_PLANS + 10);
    assert_int_equal(device_status("plans"), MOST_PLANS + 1);
    counter_destroy(&counter);
}

static void *count_up(void *argument) {
    const struct counter *counter = argument;
    for (int i = 0; i < RUNS; i++)
        if (dispatch(&counter->job) || bsk_trim(target.client))
            break;
    return NULL;
}

TEST(threads_share_it) {
    struct counter counters[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        counter_create(target, &counters[i]);
        assert_false(pthread_create(&threads[i], NULL, count_up, &counters[i]));
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(counter_read(&counters[i]), RUNS);
        counter_destroy(&counters[i]);
    }
}

TEST(memory_that_cannot_be_shared_is_refused) {
    struct gemm_problem problem;
    small_problem(target, &problem);
    problem.job.x = problem.x.host;
    assert_refused(dispatch(&problem.job), BSK_INVALID, "is not CUDA device memory");
    gemm_problem_destroy(&problem);
}

/* ---- At a quota. Each of these has a daemon of its own ---- */

static int start_with_quota(void **state) {
    struct daemon *daemon = daemon_start(*state, "");
    target = daemon->target;
    *state = daemon;
    return 0;
}

#define WITH_QUOTA(test, quota)                                                                    \
    cmocka_unit_test_prestate_setup_teardown(test, start_with_quota, daemon_teardown,              \
                                             "[quota]\n" quota)

static void count_in_many_shapes(bsk_client *client, const struct counter *counter) {
    bsk_gemm job = counter->job;
    int expected = counter_read(counter);
    for (int i = 0; i < SHAPES; i++, expected++) {
        job.x.stride[0] = i;
        assert_ok(bsk_dispatch_and_wait(client, (const bsk_job *[]){&job.job}, 1));
    }
#ifdef BSK_CUDA
    for (int i = 0; backend_is_gpu() && i < SHAPES; i++, expected++) {
        job.x.stride[0] = i;
        assert_ok(bsk_dispatch(client, (const bsk_job *[]){&job.job}, 1, NULL));
    }
    if (backend_is_gpu())
        assert_cuda(cudaStreamSynchronize(NULL));
#endif
    assert_ok(bsk_check(client));
    assert_int_equal(counter_read(counter), expected);
}

TEST(it_evicts_and_tries_again) {
    struct counter counter;
    counter_create(target, &counter);
    count_in_many_shapes(target.client, &counter);
    assert_ok(bsk_plan_destroy(target.client, plan_of(target.client, &counter.job.job)));
    counter_destroy(&counter);
}

TEST(it_does_without_a_plan_when_it_has_none_to_evict) {
    struct counter counter;
    counter_create(target, &counter);
    count_in_many_shapes(target.client, &counter);
    assert_int_equal(device_status("plans"), 1);
    counter_destroy(&counter);
}

#ifdef BSK_CUDA
TEST(it_unregisters_what_earlier_calls_registered) {
    enum { BYTES = 2 << 20 };
    struct counter counter;
    void *totals[SHAPES];
    if (!backend_is_gpu())
        skip();
    counter_create(target, &counter);
    bsk_gemm job = counter.job;
    for (int i = 0; i < SHAPES; i++) {
        assert_cuda(cudaMalloc(&totals[i], BYTES));
        assert_cuda(cudaMemset(totals[i], 0, BYTES));
        job.y.data = totals[i];
        assert_ok(bsk_dispatch(target.client, (const bsk_job *[]){&job.job}, 1, NULL));
    }
    for (int i = 0; i < SHAPES; i++) {
        float total;
        assert_cuda(cudaMemcpy(&total, totals[i], sizeof total, cudaMemcpyDefault));
        assert_true(total == 1);
    }
    assert_ok(bsk_check(target.client));
    counter_destroy(&counter);
    for (int i = 0; i < SHAPES; i++)
        assert_cuda(cudaFree(totals[i]));
    assert_ok(bsk_trim(target.client));
}
#endif

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_same_jobs_share_a_plan_until_their_memory_or_weight_goes),
        cmocka_unit_test(it_keeps_only_so_many),
        cmocka_unit_test(threads_share_it),
        cmocka_unit_test(memory_that_cannot_be_shared_is_refused),
    };
    const struct CMUnitTest quota_tests[] = {
        WITH_QUOTA(it_evicts_and_tries_again, "plans = 5"),
        WITH_QUOTA(it_evicts_and_tries_again, "planned_jobs = 5"),
        WITH_QUOTA(it_evicts_and_tries_again, "doorbells = 5"),
        WITH_QUOTA(it_does_without_a_plan_when_it_has_none_to_evict, "plans = 1"),
#ifdef BSK_CUDA
        WITH_QUOTA(it_unregisters_what_earlier_calls_registered, "buffers = 5"),
#endif
    };
    int status = run_with_daemon(tests, COUNT_OF(tests), "", &target);
    return cmocka_run_group_tests(quota_tests, NULL, NULL) || status;
}
