/* Priorities, shares and slices, on a simulated device with a simulated clock. */
#include "daemon/scheduler/queue.h"
#include "base/clock.h"
#include "kernels/ops/op.h"
#include "tests/support/check.h"

#define SLICE_NS (250 * MICROSECOND)
#define PART_NS (10 * MICROSECOND)

enum { MAX_SHARE = 100, STEP_JOBS = 400 };

/* A client with one job, or a step of many. If it floods, the run is queued again as it ends. */
struct fake_client {
    struct user_share user;
    struct client_state client;
    struct job jobs[STEP_JOBS];
    struct run run;
    bool floods;
    const struct job *faulty; /* or NULL */
    int64_t parts_run, finished_at;
};

static struct world {
    struct queue queue;
    int64_t now, free_at, ends[BACKEND_SLOTS];
    int launches;
    struct device_launch last;
} world;

static struct fake_client *owner_of(const struct job *job) {
    return CONTAINER_OF(job - job->number, struct fake_client, jobs);
}

static int launch(struct backend_device *device, const struct device_launch *queued,
                  struct error *error) {
    (void)device;
    (void)error;
    int64_t parts = 0;
    for (int index = 0; index < queued->length; index++) {
        struct launch one = device_launch_at(queued, index);
        struct fake_client *fake = owner_of(one.jobs[0]);
        assert_int_equal(one.parts.begin, fake->parts_run % one.jobs[0]->parts);
        fake->parts_run += one.parts.end - one.parts.begin;
        parts += one.parts.end - one.parts.begin;
    }
    world.last = *queued;
    world.ends[queued->slot] = world.free_at = max64(world.free_at, world.now) + parts * PART_NS;
    world.launches++;
    return queued->length;
}

static enum launch_state poll(struct backend_device *device, const struct device_launch *queued,
                              struct launch_result *result) {
    (void)device;
    static struct kernel_status statuses[SEGMENT_MOST_JOBS];
    for (int index = 0; index < queued->length; index++) {
        const struct job *job = queued->launch.jobs[0] + index;
        statuses[index].fault.kind = job == owner_of(job)->faulty ? FAULT_ID : FAULT_NONE;
    }
    result->statuses = statuses;
    return world.now < world.ends[queued->slot] ? LAUNCH_RUNNING : LAUNCH_SUCCEEDED;
}

static void start(struct fake_client *fake) {
    fake->finished_at = NEVER;
    queue_add(&world.queue, &fake->run, world.now);
}

static void finished(struct queue *queue, struct run *run) {
    (void)queue;
    struct fake_client *fake = CONTAINER_OF(run, struct fake_client, run);
    fake->finished_at = world.now;
    if (fake->floods)
        start(fake);
}

static int setup(void **state) {
    (void)state;
    static const struct backend backend = {.launch = launch, .poll = poll};
    static struct backend_device device = {&backend, .speed = {1, 1, 1}};
    world = (struct world){.queue = {&device, SLICE_NS, finished}};
    scheduler_init(&world.queue.scheduler);
    cohorts_init(&world.queue.cohorts, (struct cohort_waits){0});
    return 0;
}

/* The job's stated cost is `understatement` times too low. */
static void join(struct fake_client *fake, bsk_priority priority, uint32_t share, int64_t parts,
                 double understatement) {
    static const struct op op = {0};
    *fake = (struct fake_client){
        .client.id = (uintptr_t)fake,
        .jobs[0] = {.op = &op,
                    .parts = parts,
                    .cost = {(double)(parts * PART_NS) / understatement, 0, 1}},
        .run = {.client = &fake->client, .jobs = fake->jobs, .count = 1}};
    user_share_init(&fake->user, MAX_SHARE);
    tenant_init(&fake->client.tenant, &fake->user, priority, share);
    world.queue.connected[priority]++;
}

/* Its jobs are short, may fault, and take twice their stated cost. */
static void join_with_step(struct fake_client *fake) {
    join(fake, BSK_PRIORITY_NORMAL, 1, 1, 2);
    fake->run.count = STEP_JOBS;
    for (size_t i = 0; i < STEP_JOBS; i++) {
        fake->jobs[i] = fake->jobs[0];
        fake->jobs[i].number = i;
        fake->jobs[i].may_fault = true;
    }
}

static void flood(struct fake_client *fake) {
    fake->floods = true;
    start(fake);
}

static void pass(int64_t ns) {
    for (int64_t end = world.now + ns; world.now < end; world.now += MICROSECOND)
        while (queue_poll(&world.queue, world.now) || queue_launch(&world.queue, world.now))
            continue;
}

static void assert_ratio(const struct fake_client *a, const struct fake_client *b, int ratio) {
    assert_in_range(100 * a->parts_run / b->parts_run, 95 * ratio, 105 * ratio);
}

TEST(shares_hold_whatever_the_jobs_sizes_and_stated_costs) {
    static struct fake_client three[4]; /* one client's, so that some are always waiting */
    struct fake_client one;
    join(&one, BSK_PRIORITY_NORMAL, 1, 1000, 3);
    flood(&one);
    for (size_t i = 0; i < COUNT_OF(three); i++) {
        join(&three[i], BSK_PRIORITY_NORMAL, 3, 7, 1);
        three[i].run.client = &three[0].client;
        flood(&three[i]);
    }
    pass(SECOND);
    three[0].parts_run *= (int64_t)COUNT_OF(three);
    assert_ratio(three, &one, 3);
}

/* One user's clients, against another user with one client and half of the greatest share. */
static void assert_users_ratio(size_t count, uint32_t share, int ratio) {
    static struct fake_client many[40];
    struct fake_client other;
    setup(NULL);
    join(&other, BSK_PRIORITY_NORMAL, MAX_SHARE / 2, 1000, 1);
    flood(&other);
    for (size_t i = 0; i < count; i++) {
        join(&many[i], BSK_PRIORITY_NORMAL, share, 1000, 1);
        many[i].client.tenant.user = &many[0].user;
        flood(&many[i]);
    }
    pass(SECOND);
    assert_ratio(&many[0], &many[count - 1], 1);
    for (size_t i = 1; i < count; i++)
        many[0].parts_run += many[i].parts_run;
    assert_ratio(many, &other, ratio);
}

TEST(a_users_shares_add_up_to_no_more_than_its_max_share) {
    assert_users_ratio(2, MAX_SHARE / 4, 1);
    assert_users_ratio(4, MAX_SHARE / 4, 2);
    assert_users_ratio(40, MAX_SHARE, 2);
}

TEST(the_lowest_class_never_starves) {
    struct fake_client clients[3];
    for (int i = 0; i < 3; i++) {
        join(&clients[i], (bsk_priority)(BSK_PRIORITY_LOW + i), 1, 100000, 1);
        flood(&clients[i]);
    }
    pass(4 * SECOND);
    assert_ratio(&clients[2], &clients[1], 16);
    assert_ratio(&clients[1], &clients[0], 16);
}

TEST(an_urgent_job_gets_into_a_long_one) {
    struct fake_client long_one;
    struct fake_client urgent;
    join(&long_one, BSK_PRIORITY_NORMAL, 100, 100000, 1);
    join(&urgent, BSK_PRIORITY_HIGH, 1, 1, 1);
    start(&long_one);
    for (int i = 0; i < 200; i++) {
        int64_t asked_at = world.now;
        start(&urgent);
        pass(1013 * MICROSECOND);
        assert_in_range(urgent.finished_at - asked_at, PART_NS, SLICE_NS * 5 / 4);
    }
    assert_true(long_one.finished_at == NEVER);
    assert_in_range((long_one.parts_run + urgent.parts_run) * PART_NS, world.now * 99 / 100,
                    world.now + 2 * SLICE_NS);
}

TEST(an_urgent_job_gets_into_a_step_whose_jobs_follow_without_a_wait) {
    struct fake_client step;
    struct fake_client urgent;
    join_with_step(&step);
    join(&urgent, BSK_PRIORITY_HIGH, 1, 1, 1);
    flood(&step);
    pass(10 * MILLISECOND); /* it learns how long they take */
    for (int i = 0; i < 100; i++) {
        int64_t asked_at = world.now;
        start(&urgent);
        pass(1013 * MICROSECOND);
        assert_in_range(urgent.finished_at - asked_at, PART_NS, SLICE_NS * 3 / 2);
        assert_false(world.last.may_stall);
    }
    assert_in_range((step.parts_run + urgent.parts_run) * PART_NS, world.now * 99 / 100,
                    world.now + 2 * SLICE_NS);
    assert_in_range(world.launches, 100, 100 + step.parts_run / 15);
}

TEST(a_step_is_not_launched_behind_an_urgent_job) {
    struct fake_client step;
    struct fake_client urgent;
    join_with_step(&step);
    join(&urgent, BSK_PRIORITY_HIGH, 1, 1, 1);
    start(&urgent);
    start(&step);
    pass(PART_NS);
    assert_int_equal(world.launches, 1);
    pass(MICROSECOND);
    assert_int_equal(urgent.finished_at, PART_NS);
    assert_int_equal(world.launches, 2);
}

/* Two clients take turns at a step. Returns the launches of the last. */
static int launches_of_a_step(uint64_t first_cohort, uint64_t second_cohort) {
    static struct fake_client steps[2];
    setup(NULL);
    for (int turn = 0; turn < 4; turn++) {
        struct fake_client *step = &steps[turn % 2];
        if (turn < 2)
            join_with_step(step);
        step->jobs[0].cohort = turn % 2 ? second_cohort : first_cohort;
        step->jobs[STEP_JOBS - 1].ends_step = true;
        world.launches = 0;
        start(step);
        pass(5 * MILLISECOND);
    }
    cohorts_free(&world.queue.cohorts);
    return world.launches;
}

TEST(a_cohort_of_whole_steps_gets_the_long_slices_of_a_lone_client) {
    assert_in_range(launches_of_a_step(1, 1), 1, 2);
    assert_in_range(launches_of_a_step(1, 2), 15, 20);
}

TEST(a_plan_that_is_alone_is_launched_in_the_same_way_each_time) {
    struct fake_client step;
    struct device_launch lasts[4];
    join_with_step(&step);
    for (size_t i = 0; i < COUNT_OF(lasts); i++) {
        start(&step);
        pass(5 * MILLISECOND);
        lasts[i] = world.last;
        assert_int_equal(lasts[i].recurs, i > 0);
    }
    assert_true(lasts[3].may_stall);
    assert_ptr_equal(lasts[2].launch.jobs[0], lasts[3].launch.jobs[0]);
    assert_int_equal(lasts[2].slot, lasts[3].slot);
    assert_int_equal(lasts[2].flags[0], lasts[3].flags[0]);
    assert_in_range(world.launches, 4, 8);
}

TEST(a_fault_names_its_job_and_its_flag_is_cleared_before_the_next_run) {
    struct fake_client step;
    struct fake_client other;
    join_with_step(&step);
    join(&other, BSK_PRIORITY_HIGH, 1, 1, 1);
    step.faulty = &step.jobs[70];
    start(&step);
    pass(5 * MILLISECOND);
    assert_contains(step.run.error.text, "job 70: token 0");
    assert_int_equal(step.client.jobs, 70);
    assert_in_range(step.parts_run, 71, 150);
    start(&other);
    pass(MILLISECOND);
    assert_int_equal(world.last.flags_to_clear, UINT64_C(1) << step.run.flag);
    assert_int_equal(other.run.error.code, BSK_OK);
}

TEST(idling_earns_no_credit) {
    struct fake_client early;
    struct fake_client late;
    join(&early, BSK_PRIORITY_NORMAL, 1, 100000, 1);
    join(&late, BSK_PRIORITY_NORMAL, 1, 100000, 1);
    flood(&early);
    pass(300 * MILLISECOND);
    int64_t head_start = early.parts_run;
    flood(&late);
    pass(300 * MILLISECOND);
    early.parts_run -= head_start;
    assert_ratio(&early, &late, 1);
}

TEST(a_lone_client_gets_long_slices) {
    struct fake_client alone;
    join(&alone, BSK_PRIORITY_NORMAL, 1, 1000, 1);
    start(&alone);
    pass(11 * MILLISECOND);
    assert_int_equal(alone.finished_at, 1000 * PART_NS);
    assert_int_equal(world.launches, 3);
}

TEST(a_client_that_has_gone_is_dropped_midway) {
    struct fake_client fake;
    join(&fake, BSK_PRIORITY_NORMAL, 1, 100000, 1);
    start(&fake);
    pass(MILLISECOND);
    fake.client.gone = true;
    pass(10 * MILLISECOND);
    assert_int_equal(fake.run.error.code, BSK_UNAVAILABLE);
    assert_true(queue_is_empty(&world.queue));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(shares_hold_whatever_the_jobs_sizes_and_stated_costs, setup),
        cmocka_unit_test(a_users_shares_add_up_to_no_more_than_its_max_share),
        cmocka_unit_test_setup(the_lowest_class_never_starves, setup),
        cmocka_unit_test_setup(an_urgent_job_gets_into_a_long_one, setup),
        cmocka_unit_test_setup(an_urgent_job_gets_into_a_step_whose_jobs_follow_without_a_wait,
                               setup),
        cmocka_unit_test_setup(a_step_is_not_launched_behind_an_urgent_job, setup),
        cmocka_unit_test(a_cohort_of_whole_steps_gets_the_long_slices_of_a_lone_client),
        cmocka_unit_test_setup(a_plan_that_is_alone_is_launched_in_the_same_way_each_time, setup),
        cmocka_unit_test_setup(a_fault_names_its_job_and_its_flag_is_cleared_before_the_next_run,
                               setup),
        cmocka_unit_test_setup(idling_earns_no_credit, setup),
        cmocka_unit_test_setup(a_lone_client_gets_long_slices, setup),
        cmocka_unit_test_setup(a_client_that_has_gone_is_dropped_midway, setup),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
