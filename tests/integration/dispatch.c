/* The plans that bsk_dispatch() keeps, and when it lets go of them. */
#include "tests/support/daemon.h"

#include <pthread.h>

enum { MOST_PLANS = 2048, THREADS = 4, RUNS = 50 };

static struct venue venue;

static bsk_status dispatch(const bsk_gemm *gemm) {
    return bsk_dispatch_and_wait(venue.client, (const bsk_job *[]){&gemm->job}, 1);
}

TEST(the_same_jobs_share_a_plan_until_their_memory_or_weight_goes) {
    struct gemm_problem problem;
    small_problem(venue, &problem);
    for (int i = 0; i < 3; i++) {
        assert_ok(dispatch(&problem.job));
        assert_right(&problem);
    }
    assert_int_equal(device_status("plans"), 1);
    mirror_destroy(&problem.y);
    problem.y = (struct mirror){0};
    assert_int_equal(device_status("plans"), 0);
    gemm_problem_destroy(&problem);

    small_problem(venue, &problem);
    assert_ok(dispatch(&problem.job));
    assert_ok(bsk_weight_close(venue.client, problem.job.weight));
    assert_int_equal(device_status("plans"), 0);
    assert_refused(dispatch(&problem.job), BSK_NOT_FOUND, "no weight handle");
    gemm_problem_destroy(&problem);
}

TEST(it_keeps_only_so_many) {
    struct counter counter;
    counter_create(venue, &counter);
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
        if (dispatch(&counter->job) || bsk_trim(venue.client))
            break;
    return NULL;
}

TEST(threads_share_it) {
    struct counter counters[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        counter_create(venue, &counters[i]);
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
    small_problem(venue, &problem);
    problem.job.x = problem.x.host;
    assert_refused(dispatch(&problem.job), BSK_INVALID, "is not CUDA device memory");
    gemm_problem_destroy(&problem);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_same_jobs_share_a_plan_until_their_memory_or_weight_goes),
        cmocka_unit_test(it_keeps_only_so_many),
        cmocka_unit_test(threads_share_it),
        cmocka_unit_test(memory_that_cannot_be_shared_is_refused),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "", &venue);
}
