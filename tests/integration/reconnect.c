/* bsk_reconnect(), to a daemon that has kept nothing. The Python tests have one that does. */
#include "tests/support/daemon.h"
#include "tests/support/raw.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

enum { THREADS = 3, RESTARTS = 10, STRANGER = 12345 };

static void restart(struct daemon *daemon) {
    daemon_kill(daemon, SIGKILL);
    daemon_restart(daemon, "");
}

static uint64_t instance_of(bsk_client *client) {
    bsk_info info = {.size = sizeof info};
    assert_ok(bsk_get_info(client, &info));
    return info.instance;
}

TEST(memory_and_plans_stay_valid) {
    struct memory_target target = connect_default();
    struct counter counter;
    counter_create(target, &counter);
    uint64_t first = instance_of(target.client);
    assert_ok(bsk_reconnect(target.client, 0));
    assert_int_equal(instance_of(target.client), first);
    for (int round = 0; round < 3; round++) {
        assert_ok(bsk_plan_run(target.client, counter.plan));
        assert_ok(bsk_dispatch_and_wait(target.client, (const bsk_job *[]){&counter.job.job}, 1));
        restart(*state);
        assert_refused(bsk_plan_run(target.client, counter.plan), BSK_UNAVAILABLE, "closed");
        assert_ok(bsk_reconnect(target.client, 0));
        assert_ok(bsk_check(target.client));
    }
    assert_int_equal(counter_read(&counter), 6);
    assert_int_not_equal(instance_of(target.client), first);
    assert_int_equal(device_status("plans"), 1);
    counter_destroy(&counter);
    assert_eventually(device_status("buffers") + device_status("plans") == 0);
    bsk_disconnect(target.client);
}

TEST(what_was_lost_says_so_and_can_be_closed) {
    struct daemon *daemon = *state;
    struct memory_target target = connect_default();
    struct gemm_problem problem;
    struct pollfd completions = {.events = POLLIN};
    small_problem(target, &problem);
    bsk_plan plan = plan_of(target.client, &problem.job.job);
    assert_ok(bsk_completion_fd(target.client, &completions.fd));
    kill(daemon->pid, SIGSTOP);
    bsk_ticket ticket = submit(target.client, &problem.job.job);
    restart(daemon);
    assert_ok(bsk_reconnect(target.client, 0));

    assert_int_equal(poll(&completions, 1, 0), 1);
    assert_refused(bsk_wait(target.client, ticket, 0), BSK_RESTARTED, "cut the request off");
    assert_int_equal(poll(&completions, 1, 0), 0);
    assert_refused(bsk_run(target.client, &problem.job.job), BSK_RESTARTED,
                   "weight handle did not");
    assert_refused(bsk_plan_run(target.client, plan), BSK_RESTARTED, "plan did not outlive");
    ticket = submit(target.client, &problem.job.job);
    assert_int_equal(poll(&completions, 1, 30000), 1);
    assert_int_equal(bsk_wait(target.client, ticket, 0), BSK_RESTARTED);
    assert_ok(bsk_plan_destroy(target.client, plan));
    assert_ok(bsk_weight_close(target.client, problem.job.weight));
    gemm_problem_destroy(&problem);
    assert_serves(target);
    bsk_disconnect(target.client);
}

TEST(it_tries_until_its_time_is_up_and_a_failure_changes_nothing) {
    struct memory_target target = connect_default();
    struct counter counter;
    counter_create(target, &counter);
    daemon_kill(*state, SIGTERM);
    int64_t start = clock_now();
    assert_refused(bsk_reconnect(target.client, 100), BSK_UNAVAILABLE, "no daemon is listening");
    assert_true(clock_now() - start >= 100 * MILLISECOND);
    daemon_restart(*state, "");
    assert_ok(bsk_reconnect(target.client, BSK_FOREVER));
    assert_ok(bsk_plan_run(target.client, counter.plan));
    assert_int_equal(counter_read(&counter), 1);
    counter_destroy(&counter);
    bsk_disconnect(target.client);
}

struct worker {
    pthread_t thread;
    struct counter counter;
    atomic_bool *goes_on;
    atomic_int succeeded;
    int cut_off;
};

static void *count(void *argument) {
    struct worker *worker = argument;
    bsk_client *client = worker->counter.one.target.client;
    const bsk_job *job = &worker->counter.job.job;
    for (int turn = 0; *worker->goes_on; turn++) {
        bsk_status status = turn % 3 == 0   ? bsk_plan_run(client, worker->counter.plan)
                            : turn % 3 == 1 ? bsk_run(client, job)
                                            : bsk_dispatch_and_wait(client, &job, 1);
        worker->succeeded += status == BSK_OK;
        worker->cut_off += status != BSK_OK;
        assert_true(!status || status == BSK_UNAVAILABLE || status == BSK_RESTARTED);
        if (status)
            assert_ok(bsk_reconnect(client, BSK_FOREVER));
    }
    return NULL;
}

TEST(threads_reconnect_at_once_and_each_success_is_one_run) {
    struct memory_target target = connect_default();
    struct worker workers[THREADS] = {0};
    atomic_bool goes_on = true;
    for (struct worker *worker = workers; worker < workers + THREADS; worker++) {
        counter_create(target, &worker->counter);
        worker->goes_on = &goes_on;
        assert_false(pthread_create(&worker->thread, NULL, count, worker));
    }
    for (int i = 0; i < RESTARTS; i++) {
        restart(*state);
        int before = workers[0].succeeded;
        assert_eventually(workers[0].succeeded > before);
    }
    goes_on = false;
    for (struct worker *worker = workers; worker < workers + THREADS; worker++) {
        pthread_join(worker->thread, NULL);
        assert_in_range(counter_read(&worker->counter), worker->succeeded,
                        worker->succeeded + worker->cut_off);
        counter_destroy(&worker->counter);
    }
    bsk_disconnect(target.client);
}

TEST(host_buffers_leave_the_program_its_descriptors) {
    enum { LIMIT = 256 };
    struct rlimit before;
    void *memory;
    assert_false(getrlimit(RLIMIT_NOFILE, &before));
    assert_false(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, before.rlim_max}));
    for (int i = 0; i < 2 * LIMIT; i++)
        assert_ok(bsk_alloc(client_of(state), BSK_MEMORY_HOST, 1, &memory));
    assert_false(setrlimit(RLIMIT_NOFILE, &before));
}

TEST(a_program_with_many_open_files_keeps_its_first_buffers) {
    enum { LIMIT = 256 };
    struct rlimit before;
    struct counter counter;
    int files[LIMIT / 2];
    assert_false(getrlimit(RLIMIT_NOFILE, &before));
    assert_false(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, before.rlim_max}));
    for (int i = 0; i < LIMIT / 2; i++)
        files[i] = dup(STDERR_FILENO);
    struct memory_target target = connect_default();
    counter_create(target, &counter);
    for (int i = 0; i < LIMIT / 2; i++)
        assert_false(close(files[i]));
    assert_false(setrlimit(RLIMIT_NOFILE, &before));
    restart(*state);
    assert_ok(bsk_reconnect(target.client, 0));
    assert_ok(bsk_plan_run(target.client, counter.plan));
    assert_int_equal(counter_read(&counter), 1);
    counter_destroy(&counter);
    bsk_disconnect(target.client);
}

static uint64_t weight_id, model_id;

static const Wire__Reply *reopen_weight(struct raw *raw, uint64_t handle) {
    Wire__ReopenWeight message = {MESSAGE(reopen_weight), weight_id};
    Wire__Request request = REQUEST(REOPEN_WEIGHT, reopen_weight, &message);
    request.has_former_id = true;
    request.former_id = handle;
    return raw_call(raw, request, -1);
}

static void reopen_in_vain(void *unused) {
    (void)unused;
    struct raw raw;
    raw_open(&raw);
    assert_error(reopen_weight(&raw, 1), BSK_NOT_FOUND, "does not have that weight");
    Wire__Id model = {MESSAGE(id), model_id};
    assert_error(raw_call(&raw, REQUEST(REOPEN_MODEL, reopen_model, &model), -1), BSK_NOT_FOUND,
                 "does not have that version");
    raw_close(&raw);
}

TEST(an_id_opens_nothing_that_a_name_would_not) {
    struct daemon *daemon = daemon_start("[daemon]\nsocket_mode = 0666", "");
    bsk_client *client = daemon->target.client;
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix((uint16_t[8]){0}, BSK_F16, 1, 8));
    bsk_model_info info = {.size = sizeof info};
    bsk_weight weight;
    bsk_model model;
    struct raw raw;
    assert_ok(bsk_weight_create(client, &spec, &weight));
    assert_ok(bsk_model_create(client, "private", 0, &model));
    assert_ok(bsk_model_add_weight(client, model, "w", weight));
    assert_ok(bsk_model_get_info(client, model, &info));
    raw_open(&raw);
    Wire__Id start = {MESSAGE(id)};
    weight_id =
        raw_call(&raw, REQUEST(LIST_WEIGHTS, list_weights, &start), -1)->weights->weights[0]->id;
    model_id = info.id;
    reopen_in_vain(NULL); /* a draft, and a weight with no name */

    assert_ok(bsk_model_publish(client, model));
    assert_int_equal(reopen_weight(&raw, 7)->created->id, 7);
    assert_error(reopen_weight(&raw, 7), BSK_INVALID, "uses the id 7 already");
    raw_close(&raw);
    as_user(STRANGER, reopen_in_vain);
    daemon_stop(daemon);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        WITH_DAEMON(memory_and_plans_stay_valid),
        WITH_DAEMON(what_was_lost_says_so_and_can_be_closed),
        WITH_DAEMON(it_tries_until_its_time_is_up_and_a_failure_changes_nothing),
        WITH_DAEMON(threads_reconnect_at_once_and_each_success_is_one_run),
        WITH_DAEMON(host_buffers_leave_the_program_its_descriptors),
        WITH_DAEMON(a_program_with_many_open_files_keeps_its_first_buffers),
        cmocka_unit_test(an_id_opens_nothing_that_a_name_would_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
