/* Plans, with their doorbells rung by the CPU. */
#include "tests/support/daemon.h"
#include "tests/support/raw.h"

#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

enum { THREADS = 4, RUNS = 250 };

static struct memory_target target_of(void **state) {
    return ((struct daemon *)*state)->target;
}

TEST(each_run_reads_its_operands_anew) {
    struct memory_target target = target_of(state);
    struct gemm_problem problem;
    struct random random = {1};
    small_problem(target, &problem);
    bsk_plan plan = plan_of(target.client, &problem.job.job);
    for (int i = 0; i < 3; i++) {
        guarded_randomise(&problem.x, &random);
        assert_works(guarded_upload(&problem.x, &error));
        assert_ok(bsk_plan_run(target.client, plan));
        assert_right(&problem);
    }
    assert_ok(bsk_plan_destroy(target.client, plan));
    assert_refused(bsk_plan_run(target.client, plan), BSK_NOT_FOUND, "no plan");
    gemm_problem_destroy(&problem);
}

static void *count(void *argument) {
    const struct counter *counter = argument;
    for (int i = 0; i < RUNS; i++)
        assert_ok(bsk_plan_run(counter->one.target.client, counter->plan));
    return NULL;
}

TEST(each_ring_is_one_run_even_from_many_threads) {
    struct counter counter;
    pthread_t threads[THREADS];
    counter_create(target_of(state), &counter);
    for (int i = 0; i < THREADS; i++)
        assert_false(pthread_create(&threads[i], NULL, count, &counter));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(counter_read(&counter), THREADS * RUNS);
    counter_destroy(&counter);
}

TEST(a_plan_holds_its_weights_and_buffers) {
    struct memory_target target = target_of(state);
    struct gemm_problem problem;
    target.cuda_malloc = false;
    small_problem(target, &problem);
    bsk_plan plan = plan_of(target.client, &problem.job.job);
    assert_ok(bsk_weight_close(target.client, problem.job.weight));
    assert_refused(bsk_free(target.client, problem.x.shared_base), BSK_IN_USE, "used by 1 plan");
    assert_ok(bsk_plan_run(target.client, plan));
    assert_right(&problem);
    assert_int_equal(device_status("plans"), 1);

    assert_ok(bsk_plan_destroy(target.client, plan));
    gemm_problem_destroy(&problem);
    assert_eventually(device_status("weights") + device_status("buffers") == 0);
    assert_int_equal(device_status("plans"), 0);
}

TEST(a_failed_run_skips_the_rest_and_spoils_no_other) {
    struct memory_target target = target_of(state);
    struct counter counter;
    struct failing_job failing;
    bsk_plan plan;
    counter_create(target, &counter);
    failing_job_create(target, &failing);
    const bsk_job *jobs[] = {&counter.job.job, &failing.job.job, &counter.job.job};
    assert_ok(bsk_plan_create(target.client, jobs, COUNT_OF(jobs), &plan));
    for (int i = 1; i <= 2; i++) {
        assert_refused(bsk_plan_run(target.client, plan), BSK_INVALID, FAILING_JOB_CAUSE);
        assert_contains(bsk_last_error(), "job 1");
        assert_ok(bsk_plan_run(target.client, counter.plan));
        assert_int_equal(counter_read(&counter), 2 * i);
    }
    assert_ok(bsk_check(target.client));
    assert_ok(bsk_plan_destroy(target.client, plan));

    counter.job.x.shape[1] = 0;
    assert_refused(bsk_plan_create(target.client, jobs, 1, &plan), BSK_INVALID, "x is [1, 0]");
    counter_destroy(&counter);
    failing_job_destroy(&failing);
}

TEST(quotas_refuse_and_are_given_back) {
    struct daemon *daemon = daemon_start("[quota]\nplans = 2\nplanned_jobs = 3\ndoorbells = 1", "");
    bsk_client *client = daemon->target.client;
    struct counter counter;
    bsk_plan plan;
    counter_create(daemon->target, &counter);
    const bsk_job *jobs[] = {&counter.job.job, &counter.job.job, &counter.job.job};
    assert_refused(bsk_plan_create(client, jobs, 3, &plan), BSK_LIMIT, "planned_jobs");
    bsk_plan second = plan_of(client, jobs[0]);
    assert_refused(bsk_plan_create(client, jobs, 1, &plan), BSK_LIMIT, "plans");
    assert_ok(bsk_plan_run(client, second));
    assert_refused(bsk_plan_run(client, counter.plan), BSK_LIMIT, "doorbells");

    assert_ok(bsk_plan_destroy(client, second));
    assert_ok(bsk_plan_run(client, counter.plan));
    assert_int_equal(counter_read(&counter), 2);
    counter_destroy(&counter);
    daemon_stop(daemon);
}

/* How often the daemon's own threads have slept, and whether any is running now. */
struct activity {
    long sleeps;
    bool running;
};

static struct activity activity_of(pid_t pid) {
    char pattern[64];
    glob_t threads;
    struct activity activity = {0};
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/status", pid);
    assert_false(glob(pattern, 0, NULL, &threads));
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        static const char sleeps[] = "\nvoluntary_ctxt_switches:";
        const char *status = process_run("cat %s", threads.gl_pathv[i])->out;
        if (!strstr(status, "Name:\tbskd")) /* one of the driver's */
            continue;
        assert_contains(status, sleeps);
        activity.sleeps += strtol(strstr(status, sleeps) + strlen(sleeps), NULL, 10);
        activity.running |= strstr(status, "State:\tR") != NULL;
    }
    globfree(&threads);
    return activity;
}

/* After a second of quiet its sleeps last 10 ms. A busy machine can only make them longer. */
TEST(a_daemon_with_quiet_doorbells_rests) {
    const struct daemon *daemon = *state;
    struct counter counter;
    counter_create(daemon->target, &counter);
    assert_ok(bsk_plan_run(daemon->target.client, counter.plan));
    assert_eventually(!activity_of(daemon->pid).running);
    clock_sleep(SECOND);
    int64_t start = clock_now();
    long before = activity_of(daemon->pid).sleeps;
    assert_eventually(activity_of(daemon->pid).sleeps >= before + 50);
    long sleeps = activity_of(daemon->pid).sleeps - before;
    assert_in_range(sleeps, 50, (clock_now() - start) / (8 * MILLISECOND));
    assert_ok(bsk_plan_run(daemon->target.client, counter.plan));
    assert_int_equal(counter_read(&counter), 2);
    counter_destroy(&counter);
}

TEST(no_old_id_means_anything_after_a_restart) {
    struct daemon *daemon = *state;
    struct memory_target old = connect_default();
    struct gemm_problem before;
    struct gemm_problem after;
    small_problem(old, &before);
    bsk_plan old_plan = plan_of(old.client, &before.job.job);
    bsk_ticket old_ticket = submit(old.client, &before.job.job);
    assert_ok(bsk_plan_run(old.client, old_plan));
    daemon_kill(daemon, SIGKILL);
    assert_refused(bsk_plan_run(old.client, old_plan), BSK_UNAVAILABLE, "closed the connection");
    assert_refused(bsk_check(old.client), BSK_UNAVAILABLE, "closed the connection");

    daemon_restart(daemon, "");
    struct memory_target new = connect_default();
    small_problem(new, &after);
    bsk_plan plan = plan_of(new.client, &after.job.job);
    bsk_ticket ticket = submit(new.client, &after.job.job);
    bsk_gemm stale = after.job;
    stale.weight = before.job.weight;
    assert_refused(bsk_plan_run(new.client, old_plan), BSK_NOT_FOUND, "no plan");
    assert_refused(bsk_wait(new.client, old_ticket, 0), BSK_NOT_FOUND, "not this client's");
    assert_refused(bsk_run(new.client, &stale.job), BSK_NOT_FOUND, "weight");
    assert_ok(bsk_wait(new.client, ticket, BSK_FOREVER));
    assert_right(&after);
    assert_ok(bsk_plan_destroy(new.client, plan));
    gemm_problem_destroy(&before);
    gemm_problem_destroy(&after);
    bsk_disconnect(old.client);
    bsk_disconnect(new.client);
}

TEST(another_clients_plan) {
    struct counter counter;
    struct raw raw;
    counter_create(target_of(state), &counter);
    raw_open(&raw);
    Wire__BindDoorbell bind = {MESSAGE(bind_doorbell), .plan = counter.plan.id,
                               .target_case = WIRE__BIND_DOORBELL__TARGET_PLAN};
    Wire__DestroyPlan destroy = {MESSAGE(destroy_plan), .plan = counter.plan.id};
    assert_error(raw_call(&raw, REQUEST(BIND_DOORBELL, bind_doorbell, &bind), -1), BSK_NOT_FOUND,
                 "no plan");
    assert_error(raw_call(&raw, REQUEST(DESTROY_PLAN, destroy_plan, &destroy), -1), BSK_NOT_FOUND,
                 "no plan");
    bind.doorbell = UINT32_MAX;
    assert_error(raw_call(&raw, REQUEST(BIND_DOORBELL, bind_doorbell, &bind), -1), BSK_LIMIT,
                 "none is number 4294967295");
    raw_close(&raw);
    counter_destroy(&counter);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        WITH_DAEMON(each_run_reads_its_operands_anew),
        WITH_DAEMON(each_ring_is_one_run_even_from_many_threads),
        WITH_DAEMON(a_plan_holds_its_weights_and_buffers),
        WITH_DAEMON(a_failed_run_skips_the_rest_and_spoils_no_other),
        cmocka_unit_test(quotas_refuse_and_are_given_back),
        WITH_DAEMON(a_daemon_with_quiet_doorbells_rests),
        WITH_DAEMON(no_old_id_means_anything_after_a_restart),
        WITH_DAEMON(another_clients_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
